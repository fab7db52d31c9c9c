"""Which objects show that a cluster exists."""

import json

import pytest

from mcm.errors import Failure
from mcm.kube.api import Forbidden, Listing, decode, guess_resource
from mcm.sources.known import read_known_clusters

CLASS = "machine.sapcloud.io/v1alpha1", "MachineClass"
SHOOT = "core.gardener.cloud/v1beta1", "Shoot"


class OneObject:
    """A Reader of a cluster that has one object, and no other kind installed."""

    def __init__(self, api_version, kind, namespace="ns", **fields):
        group, _, version = api_version.rpartition("/")
        self._resource = guess_resource(group, version, kind)
        self._body = json.dumps({"metadata": {"name": "web", "namespace": namespace}, **fields})

    def find(self, group, kind):
        return self._resource if (group, kind) == (self._resource.group, self._resource.kind) else None

    def list(self, resource, into):
        return Listing((decode(self._body, into, resource),), "1")


@pytest.mark.parametrize(
    ("kind", "fields", "name"),
    [
        (CLASS, {"providerSpec": {"tags": {"kubernetes.io/cluster/aws-1": "1"}}}, "aws-1"),
        (CLASS, {"providerSpec": {"tags": {"Kubernetes.io-cluster-Azure-1": "1"}}}, "azure-1"),
        (CLASS, {"providerSpec": {"tags": ["kubernetes-io-cluster-gcp-1"]}}, "gcp-1"),
        (CLASS, {"providerSpec": {"disks": [{"labels": {"k8s-cluster-name": "gcp-2"}}]}}, "gcp-2"),
        (CLASS, {"namespace": "shoot--dev--web"}, "shoot--dev--web"),
        (("cluster.x-k8s.io/v1beta2", "Cluster"), {}, "web ns-web"),
        (("extensions.gardener.cloud/v1alpha1", "Cluster"), {}, "web"),
        (
            ("controlplane.cluster.x-k8s.io/v1beta2", "AWSManagedControlPlane"),
            {"spec": {"eksClusterName": "ns_web"}},
            "ns_web",
        ),
        (SHOOT, {"status": {"technicalID": "shoot-old-web", "hibernated": True}}, "shoot-old-web"),
        (SHOOT, {"namespace": "garden-dev"}, "shoot--dev--web"),
    ],
)
def test_an_object_shows_its_cluster_and_no_other(kind, fields, name):
    known = read_known_clusters({"kubeconfig a": OneObject(*kind, **fields)})

    assert list(known.evidence) == name.split()
    for each in name.split():
        assert known.find(each.upper()).startswith(kind[1]) and known.find(each).endswith("in kubeconfig a")
    assert known.checked[0].startswith("kubeconfig a (") and not known.warnings


def test_a_kubeconfig_that_shows_no_cluster_is_a_warning():
    known = read_known_clusters({"kubeconfig a": OneObject("v1", "Secret")}, ["named"])

    assert [each.object for each in known.warnings] == ["kubeconfig a"]
    assert known.evidence == {"named": "--known"}


def test_one_refused_read_fails_the_whole_check():
    class Refusing:
        def find(self, group, kind):
            raise Forbidden("shoots", "may not be listed")

    with pytest.raises(Failure, match=r"kubeconfig b: .*shoots: may not be listed"):
        read_known_clusters({"kubeconfig a": OneObject(*SHOOT), "kubeconfig b": Refusing()})
