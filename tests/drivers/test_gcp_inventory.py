"""What the inventory lists. What it changes is in test_gcp_sweeping.py."""

import json
import re
from pathlib import Path

import pytest

import mcm_gcp
from mcm.driver import (
    BASIC_KINDS,
    GLOBAL,
    KEEP_TAG,
    ConfigurationError,
    PermissionDeniedError,
    Protection,
    Resource,
    Role,
    ThrottledError,
    UnavailableError,
    UnreachableRegion,
)
from mcm.testing.contract.inventory import InventoryContract
from tests.support.clouds import gce_wire as wire
from tests.support.clouds.gce import PROJECT, PROJECT_NUMBER, REGION, cluster_api_labels, gardener_tags
from tests.support.clouds.gce_drivers import (  # noqa: F401
    by_name,
    class_driver,
    cloud_fixture,
    cluster_driver,
    documented_role,
    inventory_fixture,
)

VM, DISK, NIC, IP, BALANCER = BASIC_KINDS
SNAPSHOT, NAT, ROUTER, SUBNET = "snapshot", "nat-gateway", "router", "subnet"
SHOOT = "shoot--dev--a"
NETWORK = "projects/my-project/global/networks/cluster"


class TestContract(InventoryContract):
    page_size = 3
    kinds = (VM, DISK, IP, BALANCER, SNAPSHOT, NAT, ROUTER, SUBNET)

    @pytest.fixture(autouse=True)
    def name_the_secrets(self, cloud):
        self.secrets = cloud.accounts.service_account()["private_key"].splitlines()[1:-2]

    @pytest.fixture
    def break_cloud(self, cloud):
        return lambda: setattr(cloud, "permissions", set())

    @pytest.fixture
    def add_resource(self, cloud):
        def add(kind, name, *, cluster="", part_of=""):
            labels = {"k8s-cluster-name": cluster} if cluster else {}
            if kind is VM:
                return cloud.add_instance(name, tags=gardener_tags(cluster) if cluster else ()).resource_id
            if kind is BALANCER:
                return cloud.resources.add_service_load_balancer(name, f"kubernetes-io-cluster-{cluster}")
            if kind == SNAPSHOT:
                return cloud.resources.add_snapshot(name, labels=labels)
            if kind in (NAT, ROUTER, SUBNET):
                path = f"regions/{REGION}/{'subnetworks' if kind == SUBNET else 'routers'}/{kind}-{name}"
                part = cloud.networks.add_part(path, "net", description=cluster and f"capg-cluster-{cluster}")
                return cloud.networks.add_nat(part, "net-nat") if kind == NAT else part
            if kind is IP:
                return cloud.resources.add_address(name, labels=labels)
            for instance in cloud.instances():
                if instance.resource_id == part_of:
                    cloud.update_instance(instance, disks=instance.disks | {name: True})
            taken = name in cloud.names()  # A VM's boot disk has the VM's name.
            return cloud.resources.add_disk(f"{name}-data" if taken else name, labels=labels)

        return add

    @pytest.fixture
    def set_tag(self, cloud):
        def set_tag(id, key, value):
            if "/disks/" in id:
                labels = cloud.resources.documents[id.split("/", 2)[2]]["labels"]
                return cloud.resources.put(id, labels=labels | {key: value})
            instance = next(each for each in cloud.instances() if each.resource_id == id)
            return cloud.update_instance(instance, labels=instance.labels | {key: value})

        return set_tag


def test_the_project_comes_from_the_flag_the_environment_or_the_credentials(inventory, monkeypatch, tmp_path):
    assert mcm_gcp.mcm_inventory("aws", "") is None
    assert mcm_gcp.mcm_inventory("gcp", "").account_id() == PROJECT
    with pytest.raises(ConfigurationError, match="--project is not valid"):
        mcm_gcp.mcm_inventory("gcp", "a/../b")

    key = Path(tmp_path, "gcp-key.json")
    key.write_text(json.dumps(json.loads(key.read_text()) | {"project_id": ""}))
    with pytest.raises(ConfigurationError, match="pass --project"):
        mcm_gcp.mcm_inventory("gcp", "").account_id()

    monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "other")
    assert (mcm_gcp.mcm_inventory("gcp", "").account_id(), inventory.account_id()) == ("other", PROJECT)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"labels": {"k8s-cluster-name": "shoot"}}, {"clusters": ("shoot",), "role": Role.WORKER}),
        ({"tags": gardener_tags(role="bastion")}, {"role": Role.BASTION}),
        (
            {"labels": cluster_api_labels("b", "control-plane")},
            {"clusters": ("b", "shoot"), "role": "control-plane"},
        ),
        ({"tags": (), "labels": {"capg-cluster-b": "shared"}}, {"clusters": ("b",), "shared": True}),
        ({"tags": (), "labels": {"kubernetes-io-cluster-b": "owned"}}, {"clusters": ("b",), "shared": False}),
        ({"tags": (), "labels": {"goog-k8s-cluster-name": "b"}}, {"clusters": ("b",), "managed_by": "GKE"}),
        ({"tags": ("shoot", "b-node"), "labels": {"name": "b"}}, {"clusters": (), "role": Role.UNSPECIFIED}),
        ({"tags": (*gardener_tags(), KEEP_TAG)}, {"protection": Protection.KEEP_TAG}),
        ({"deletion_protection": True}, {"protection": Protection.DELETION_PROTECTION}),
        ({"metadata": {"created-by": "a/instanceGroupManagers/g"}}, {"owner": "managed instance group g"}),
        ({"labels": {"karpenter-sh-nodepool": "p"}}, {"owner": "Karpenter node pool p"}),
        ({"labels": {"karpenter-sh-nodepool": "p", "goog-gke-node": ""}}, {"owner": "", "managed_by": "GKE"}),
        ({"zone": "us-central1-a"}, {"region": "us-central1", "network": NETWORK, "size": "n2-standard-4"}),
    ],
)
def test_reads_a_vms_marks(cloud, inventory, fields, expected):
    cloud.add_instance("worker", **fields)

    vm = by_name(inventory, VM)["worker"]

    assert {name: getattr(vm, name) for name in expected} == expected


def test_a_vm_has_the_ids_that_its_driver_gives_it_and_our_lock_is_no_protection(cloud, inventory):
    cloud.add_instance("gardener")
    cloud.add_cluster_api_instance("capi", "capi")
    driver = class_driver(cloud)
    vms = [*driver.list_vms(), *cluster_driver(cloud).list_vms()]
    driver.lock_vm(vms[0])

    listed = {(each.provider_id, each.uid, each.protection) for each in by_name(inventory, VM).values()}

    assert listed == {(vm.provider_id, vm.uid, None) for vm in vms}


def test_a_project_given_by_number_has_the_same_ids(cloud, inventory):
    cloud.add_instance("worker")
    by_number = mcm_gcp.mcm_inventory("gcp", PROJECT_NUMBER)

    assert by_name(by_number, DISK) == by_name(inventory, DISK)
    by_number.delete_resource(by_name(by_number, VM)["worker"])
    assert cloud.names() == []


def test_tells_volumes_from_other_disks(cloud, inventory):
    cloud.resources.add_volume("csi", SHOOT)
    cloud.resources.add_disk("pvc-0b6f3f0e-52a1-4c57-9d0a-3f1e2d4c5b6a")
    cloud.resources.add_disk("gke", labels={"goog-gke-volume": "", "goog-k8s-cluster-name": "b"})
    cloud.resources.add_disk("data", region=REGION, labels={"k8s-cluster-name": SHOOT})

    assert [(each.clusters, each.role, each.managed_by) for each in by_name(inventory, DISK).values()] == [
        ((SHOOT,), Role.UNSPECIFIED, ""),
        ((SHOOT,), Role.VOLUME, ""),
        (("b",), Role.VOLUME, "GKE"),
        ((), Role.VOLUME, ""),
    ]


def test_only_a_disk_that_was_made_as_a_boot_disk_is_one(cloud, inventory):
    add = cloud.resources.add_disk
    for name in ("left-5d4f7", "left-5d4f7-1", "rescued", "pvc-0b6f3f0e-52a1-4c57"):
        add(name, **wire.OS_IMAGE)
    add("from-a-data-image", sourceImage="global/images/models")
    cloud.add_instance("worker-1", disks={"rescued": True, "blank": True})

    boot_disks = [name for name, each in by_name(inventory, DISK).items() if each.boot_disk]

    assert boot_disks == ["left-5d4f7", "worker-1"]


def test_a_backup_tool_owns_what_it_restored(cloud, inventory):
    cloud.resources.add_disk("restore-1", description='{"velero.io/backup":"nightly"}')
    cloud.resources.add_disk("labelled", labels={"velero-io-backup": "nightly"})
    cloud.resources.add_disk("plain", description="Not velero.io/backup", labels={"app": "velero"})

    assert {name: each.owner for name, each in by_name(inventory, DISK).items()} == {
        "restore-1": "the backup tool Velero",
        "labelled": "the backup tool Velero",
        "plain": "",
    }


def test_knows_what_persistent_volumes_and_services_call_a_resource(cloud, inventory):
    cloud.resources.add_volume("data", SHOOT)
    cloud.resources.add_address("ingress")
    cloud.resources.add_service_load_balancer("web", SHOOT, IPAddress="198.51.100.1")

    disk = by_name(inventory, DISK)["data"]

    assert disk.id == "projects/my-project/zones/europe-west1-b/disks/data"
    assert {"data", "projects/UNSPECIFIED/zones/europe-west1-b/disks/data"} <= set(disk.aliases)
    assert by_name(inventory, IP)["ingress"].aliases == ("ingress", "198.51.100.1")
    assert by_name(inventory, BALANCER)["web"].aliases == ("web", "198.51.100.1")


def test_a_drivers_inventory_has_the_credentials_of_its_class_and_no_others(cloud, inventory):
    cloud.add_instance("worker")
    driver = class_driver(cloud)

    vm = by_name(driver.inventory(), VM)["worker"]

    assert (vm.clusters, vm.region) == ((driver.location.cluster,), driver.location.region)
    with pytest.raises(PermissionDeniedError):
        by_name(class_driver(cloud, cloud.secret(valid=False)).inventory(), VM)


def test_an_address_is_attached_unless_the_cloud_calls_it_reserved(cloud, inventory):
    cloud.resources.add_address("free")
    cloud.resources.add_address("busy", status="IN_USE")
    cloud.resources.add_address("nat", users=[cloud.resources.link(f"regions/{REGION}/routers/r")])
    cloud.resources.add_address("peering", region=None, addressType="INTERNAL", purpose="VPC_PEERING")

    assert {name: (each.attached_to, bool(each.owner)) for name, each in by_name(inventory, IP).items()} == {
        "free": ((), False),
        "busy": (("unknown",), False),
        "nat": ((f"projects/{PROJECT}/regions/{REGION}/routers/r",), False),
        "peering": ((), True),
    }


def test_a_services_firewall_rule_names_the_cluster_of_its_load_balancer_and_address(cloud, inventory):
    cloud.resources.add_api_server_load_balancer("capi")
    tags = {"gardener": SHOOT, "capg": "capi-node", "gke": "gke-prod-0a1b2c3d-node", "unknown": "web-node"}
    for name, tag in tags.items():
        cloud.resources.add_service_load_balancer(name, tag)
    cloud.resources.add_service_load_balancer("no-firewall", SHOOT)
    cloud.balancing.remove("global/firewalls/k8s-fw-no-firewall")
    cloud.resources.add_address("gardener", description='{"kubernetes.io/service-name":"default/web"}')
    cloud.resources.add_address("capg", description="A person's address of the same name")
    cloud.resources.add_address("other-apiserver")

    balancers = by_name(inventory, BALANCER)

    assert {name: (each.clusters, each.managed_by, each.attached_to) for name, each in balancers.items()} == {
        "capi-apiserver": (("capi",), "", ()),
        "gardener": ((SHOOT,), "", ()),
        "capg": (("capi",), "", ()),
        "gke": (("prod",), "GKE", ()),
        "unknown": ((), "", ("unknown",)),
        "no-firewall": ((), "", ("unknown",)),
    }
    api_server = balancers["capi-apiserver"]
    assert (api_server.role, api_server.region, api_server.network) == (Role.CONTROL_PLANE, GLOBAL, NETWORK)
    assert {name: each.clusters for name, each in by_name(inventory, IP).items()} == {
        "capi-apiserver": ("capi",),
        "gardener": (SHOOT,),
        "capg": (),
        "other-apiserver": (),
    }


def test_a_load_balancer_is_attached_to_those_of_its_vms_that_exist(cloud, inventory):
    gone, *others = instances = [cloud.add_instance(f"worker-{number}") for number in range(5)]
    cloud.resources.add_service_load_balancer("external", SHOOT, instances)
    cloud.resources.add_service_load_balancer("internal", SHOOT, instances, internal=True)
    cloud.resources.add_api_server_load_balancer("capi", instances)
    cloud.remove_instance(gone)

    attached = [each.attached_to for each in by_name(inventory, BALANCER).values()]

    assert attached == [tuple(each.resource_id for each in others)] * 3


def test_backends_that_the_driver_cannot_see_into_count_as_attached(cloud, inventory):
    resources, group = cloud.resources, "zones/europe-west1-b/networkEndpointGroups/pods"
    resources.add_service_load_balancer("pods", SHOOT, internal=True)
    resources.put(f"regions/{REGION}/backendServices/pods", backends=[{"group": resources.link(group)}])
    http = resources.add_service_load_balancer("http", SHOOT)
    resources.put(http, target=resources.link("global/targetHttpProxies/http"))

    attached = {name: each.attached_to for name, each in by_name(inventory, BALANCER).items()}

    assert attached == {
        "pods": (f"projects/{PROJECT}/{group}",),
        "http": (f"projects/{PROJECT}/global/targetHttpProxies/http",),
    }


def test_the_requests_do_not_grow_with_the_load_balancers(cloud, inventory):
    cloud.page_size = 500
    worker = cloud.add_instance("worker")
    for number in range(20):
        cloud.resources.add_service_load_balancer(f"service-{number}", SHOOT, [worker])

    assert (len(by_name(inventory, BALANCER)), len(cloud.requests)) == (20, 5)


def test_an_unreachable_region_is_reported_once_and_the_rest_is_listed(cloud, inventory):
    for number in range(7):
        cloud.add_instance(f"near-{number}")
    cloud.add_instance("far", zone="us-central1-a")
    cloud.resources.unreachable.add("us-central1-a")

    listed = list(inventory.list_resources(VM, ""))

    [gap] = [each for each in listed if isinstance(each, UnreachableRegion)]
    assert (gap.region, len(listed)) == ("us-central1", 8)
    assert "zones/us-central1-a did not answer" in gap.cause


def test_a_denied_region_hides_only_its_own_load_balancers(cloud, inventory):
    cloud.resources.add_service_load_balancer("near", SHOOT)
    for name in ("far-1", "far-2"):
        cloud.resources.add_service_load_balancer(name, SHOOT, region="us-central1")
    denied = wire.error(403, "forbidden", "Location us-central1 is not allowed")
    cloud.fail(denied, when=lambda request: "us-central1" in request.path, times=None)

    near, gap = inventory.list_resources(BALANCER, "")

    assert (near.name, gap.region) == ("near", "us-central1")
    assert gap.cause.endswith("grant the credentials compute.targetPools.list")


@pytest.mark.parametrize(
    "fields",
    [
        {"warning": {"code": "PARTIAL_SUCCESS"}},
        {"items": {"zones/a": {"warning": {"code": "SOMETHING_NEW"}}}},
        {"items": {"zones/a": {"disks": [{"id": "1", "name": "a", "selfLink": "../a"}]}}},
    ],
)
def test_a_doubtful_page_is_a_gap(cloud, inventory, fields):
    cloud.fail(wire.reply({"kind": "compute#diskAggregatedList", **fields}))

    assert [type(each) for each in inventory.list_resources(DISK, "")] == [UnreachableRegion]


@pytest.mark.parametrize("body", ["{}", "<html>", '{"kind": "compute#diskList"}'])
def test_a_reply_that_is_no_list_is_not_an_empty_one(cloud, inventory, body):
    cloud.fail(wire.Reply(200, body))

    with pytest.raises(UnavailableError, match="cannot list the disks of my-project"):
        list(inventory.list_resources(DISK, ""))


def test_repeats_a_throttled_page_and_reports_lasting_throttling(cloud, inventory):
    for number in range(4):
        cloud.resources.add_service_load_balancer(f"service-{number}", SHOOT)
    cloud.fail(wire.throttled(403, 0), skip=1, times=2)
    assert len(by_name(inventory, BALANCER)) == 4

    cloud.fail(wire.throttled(429, 0), skip=1, times=None)
    with pytest.raises(ThrottledError):
        by_name(inventory, BALANCER)


def test_the_documented_read_only_role_suffices_and_a_missing_permission_is_named(cloud, inventory):
    worker = cloud.add_instance("worker")
    cloud.resources.add_service_load_balancer("external", SHOOT, [worker])
    cloud.resources.add_service_load_balancer("internal", SHOOT, [worker], internal=True)
    cloud.resources.add_api_server_load_balancer("capi", [worker])
    cloud.permissions = documented_role("AUDIT")

    listed = [each for kind in BASIC_KINDS for each in inventory.list_resources(kind, "")]

    assert [type(each) for each in listed] == [Resource] * 6
    assert REGION in inventory.list_regions()
    assert inventory.list_prices(VM, REGION, {"n2-standard-4"})
    assert all(re.fullmatch(r"\w+\.(\w+\.list|projects\.get)", each) for each in cloud.permissions)
    cloud.denied.add("compute.disks.list")
    with pytest.raises(PermissionDeniedError, match=r"grant the credentials compute.disks.list$"):
        by_name(inventory, DISK)
