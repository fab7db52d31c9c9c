"""Cluster API's objects in a fake or real management cluster, valid under the providers' own CRDs."""

from dataclasses import replace

from mcm.kube.api import guess_resource
from mcm.runtime.clock import SystemClock
from mcm.testing.cluster_api_scene import CORE, INFRA, ClusterApiScene
from mcm.testing.fakes.cluster import FakeCluster
from mcm.testing.machine_crds import machine_crds

__all__ = ["CORE", "INFRA", "KINDS", "PAUSED", "Workload", "everything", "management_cluster", "remove_all"]

PAUSED = "cluster.x-k8s.io/paused"
KINDS = tuple(
    (crd["spec"]["group"], crd["spec"]["names"]["kind"])
    for crd in machine_crds()
    if crd["spec"]["group"].endswith(CORE)
)
_MACHINE_SPECS = {
    "AWS": {"instanceType": "m5.large"},
    "GCP": {"instanceType": "n2-standard-4"},
    "Azure": {"vmSize": "Standard_D4s_v5", "osDisk": {"osType": "Linux"}},
}


def management_cluster(clock=None, version="v1beta2"):
    fake = FakeCluster(clock)
    for group, kind in KINDS:
        resource = guess_resource(group, version if group == CORE else "v1beta1", kind)
        fake.install(replace(resource, namespaced=not (kind.startswith("AWS") and kind.endswith("Identity"))))
    return fake


def everything(client, kinds=KINDS):
    """Each object with its resource."""
    resources = filter(None, (client.find(*kind) for kind in kinds))
    return [
        (resource, {"apiVersion": resource.api_version, "kind": resource.kind} | each)
        for resource in resources
        for each in client.list(resource, dict).items
    ]


def remove_all(client, kinds=KINDS):
    for resource, each in everything(client, kinds):
        client.delete(resource, each["metadata"]["name"], each["metadata"].get("namespace", ""))


class Workload(ClusterApiScene):
    """A Cluster of a real provider."""

    def __init__(self, client, namespace, name, provider="AWS"):
        super().__init__(client, SystemClock(), namespace, name, provider)

    def _required_machine_spec(self):
        return _MACHINE_SPECS[self.provider]
