"""Cluster API's objects in a fake or real management cluster, valid under the providers' own CRDs."""

from dataclasses import replace

from mcm.kube.api import Named, guess_resource
from mcm.kube.resources import SECRETS
from mcm.runtime.clock import SystemClock
from mcm.testing.fake_cluster import FakeCluster
from mcm.testing.machine_crds import machine_crds
from mcm.testing.scenery import Scenery

CORE = "cluster.x-k8s.io"
INFRA = "infrastructure.cluster.x-k8s.io"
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


class Workload:
    """One Cluster. As ClusterClass does it, no infrastructure object has the name of its owner."""

    def __init__(self, client, namespace, name, provider="AWS"):
        self.client, self.namespace, self.name, self.provider = client, namespace, name, provider
        self.scenery = Scenery(client, SystemClock(), namespace)

    def __str__(self):
        return f"{self.namespace}/{self.name}"

    def create(self, infra_spec=None, *, labels=None, **spec):
        kind = f"{self.provider}Cluster"
        if infra_spec is not None:
            self.put(INFRA, kind, f"{self.name}-infra", {"spec": infra_spec})
        spec["infrastructureRef"] = self._reference(kind, f"{self.name}-infra")
        self.put(CORE, "Cluster", self.name, {"metadata": {"labels": labels or {}}, "spec": spec})
        return self

    def put(self, group, kind, name, body):
        self.scenery.put(self.client.find(group, kind), name, body)

    def delete(self, group, kind, name):
        self.client.delete(self.client.find(group, kind), name, self.namespace)

    def pause(self, paused=True):
        self.put(CORE, "Cluster", self.name, {"spec": {"paused": paused}})

    def remove(self):
        self.delete(CORE, "Cluster", self.name)

    def set_kubeconfig(self, text):
        self.scenery.add_secret(f"{self.name}-kubeconfig", {"value": text})

    def remove_kubeconfig(self):
        self.client.delete(SECRETS, f"{self.name}-kubeconfig", self.namespace)

    def add_machine(self, name, provider_id="", *, phase="Running", node=""):
        """A Machine and its infrastructure machine, whose name is `name`."""
        self.add_infra_machine(name, provider_id)
        self.add_core_machine(name, provider_id, phase=phase, node=node)

    def add_core_machine(self, name, provider_id="", *, phase="Running", node=""):
        spec = {
            "clusterName": self.name,
            "bootstrap": {"dataSecretName": "bootstrap"},
            "infrastructureRef": self._reference(f"{self.provider}Machine", name),
            "providerID": provider_id or None,
        }
        status = {"phase": phase or None, "nodeRef": {"name": node} if node else None}
        body = {"metadata": self._labelled(), "spec": spec} | ({"status": status} if phase or node else {})
        self.put(CORE, "Machine", f"machine-of-{name}", body)

    def add_infra_machine(self, name, provider_id=""):
        spec = _MACHINE_SPECS[self.provider] | {"providerID": provider_id or None}
        self.put(INFRA, f"{self.provider}Machine", name, {"metadata": self._labelled(), "spec": spec})

    def remove_machines(self):
        for resource in (
            self.client.find(CORE, "Machine"),
            self.client.find(INFRA, f"{self.provider}Machine"),
        ):
            ours = f"{CORE}/cluster-name={self.name}"
            for each in self.client.list(resource, Named, self.namespace, labels=ours).items:
                self.client.delete(resource, each.metadata.name, self.namespace)

    def _labelled(self):
        return {"labels": {f"{CORE}/cluster-name": self.name}}

    def _reference(self, kind, name):
        if self.client.find(CORE, "Cluster").version == "v1beta1":
            return {"apiVersion": f"{INFRA}/v1beta1", "kind": kind, "name": name, "namespace": self.namespace}
        return {"apiGroup": INFRA, "kind": kind, "name": name}
