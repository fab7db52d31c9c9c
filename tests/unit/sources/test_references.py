"""Which cloud resources a cluster's objects name, in each spelling."""

import pytest

from mcm.driver import Resource
from mcm.errors import Failure
from mcm.kube import api
from mcm.kube.resources import PERSISTENT_VOLUMES, SERVICES
from mcm.sources.references import read_references
from mcm.testing import FakeCluster

GCP_DISK = "projects/p/zones/europe-west1-b/disks/pv--1"
AZURE_DISK = "/subscriptions/s/resourcegroups/g/providers/microsoft.compute/disks/pv-1"
SNAPSHOTS = api.Resource(
    "snapshot.storage.k8s.io", "v1", "volumesnapshotcontents", "VolumeSnapshotContent", namespaced=False
)


def resource(kind, id, *aliases):
    return Resource(id=id, kind=kind, region="north", aliases=aliases)


@pytest.mark.parametrize(
    ("id", "spec"),
    [
        ("vol-1", {"csi": {"volumeHandle": "vol-1"}}),
        ("vol-1", {"awsElasticBlockStore": {"volumeID": "aws://eu-west-1a/vol-1"}}),
        ("vol-1", {"awsElasticBlockStore": {"volumeID": "aws:///vol-1"}}),
        (GCP_DISK, {"csi": {"volumeHandle": GCP_DISK}}),
        (GCP_DISK, {"csi": {"volumeHandle": "projects/UNSPECIFIED/regions/UNSPECIFIED/disks/pv--1"}}),
        (GCP_DISK, {"gcePersistentDisk": {"pdName": "pv--1"}}),
        (AZURE_DISK, {"csi": {"volumeHandle": AZURE_DISK.upper()}}),
        (AZURE_DISK, {"azureDisk": {"diskName": "other", "diskURI": AZURE_DISK}}),
        ("0a1b", {"cinder": {"volumeID": "0a1b"}}),
    ],
)
def test_a_persistent_volume_names_its_disk(id, spec):
    cluster = FakeCluster()
    cluster.put(PERSISTENT_VOLUMES, "data", {"spec": spec})

    references = read_references(cluster)

    assert references.find(resource("disk", id)) == "PersistentVolume data"
    assert references.find(resource("disk", f"{id}0")) == references.find(resource("vm", id)) == ""


@pytest.mark.parametrize(
    "body",
    [
        {"status": {"loadBalancer": {"ingress": [{"ip": "10.0.0.1"}, {"ip": "3.0.0.4"}]}}},
        {"status": {"loadBalancer": {"ingress": [{"hostname": "WEB.elb.example."}]}}},
        {"spec": {"loadBalancerIP": "3.0.0.4"}},
        {"spec": {"externalIPs": ["3.0.0.4"]}},
        {"metadata": {"annotations": {"x.io/aws-load-balancer-eip-allocations": "eipalloc-0, eipalloc-1"}}},
    ],
)
@pytest.mark.parametrize("kind", ["ip", "load-balancer"])
def test_a_service_names_its_address_and_load_balancer(kind, body):
    cluster = FakeCluster()
    cluster.put(SERVICES, "web", body)

    references = read_references(cluster)

    assert (
        references.find(resource(kind, "eipalloc-1", "3.0.0.4", "web.elb.example")) == "Service default/web"
    )
    assert references.find(resource(kind, "eipalloc-2", "3.0.0.5")) == ""


def test_a_snapshot_content_names_its_snapshot():
    cluster = FakeCluster()
    cluster.install(SNAPSHOTS)
    cluster.put(SNAPSHOTS, "backup", {"status": {"snapshotHandle": "snap-1"}})

    assert read_references(cluster).find(resource("snapshot", "snap-1")) == "VolumeSnapshotContent backup"


def test_a_refused_listing_is_reported_and_a_failed_one_raises():
    cluster = FakeCluster()
    cluster.fail("list", "PersistentVolume", error=api.Forbidden("volumes", "denied"))
    assert read_references(cluster).unread == {"PersistentVolume"}

    cluster.fail("list", "Service", error=api.Unreachable("API server", "answered 503"))
    with pytest.raises(Failure, match="503"):
        read_references(cluster)
