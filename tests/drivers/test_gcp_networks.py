"""A whole cluster down to its network, under the roles that the manual gives an audit and a sweep."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from google.cloud import compute_v1

from mcm.driver import InUseError, RefusedError, Resource, ResourceKind
from mcm_gcp.compute.pages import field_mask
from mcm_gcp.inventory.kinds import KINDS
from tests.support.clouds.gce import REGION
from tests.support.clouds.gce_drivers import (  # noqa: F401
    by_name,
    cloud_fixture,
    documented_role,
    inventory_fixture,
    under_control,
)

SHOOT, NEIGHBOUR = "shoot--dev--a", "shoot--dev--a-2"
NAT, RULE, ROUTE = ResourceKind.NAT_GATEWAY, ResourceKind.SECURITY_GROUP, ResourceKind.ROUTE_TABLE


@pytest.fixture(autouse=True)
def least_privilege(cloud):
    cloud.permissions = documented_role("AUDIT") | documented_role("SWEEP")


def list_all(inventory):
    listed = [each for kind in inventory.kinds for each in inventory.list_resources(kind, "")]
    assert all(isinstance(each, Resource) for each in listed)
    return listed


def sweep(inventory, cluster):
    """Mark and delete a cluster's resources, each once nothing else of it needs it."""
    listed = list_all(inventory)
    doomed = [each for each in listed if each.clusters == (cluster,)]
    for each in doomed:
        if each.taggable:
            inventory.set_sweep_tag(each, "marked")
    while doomed:
        left = {each.id for each in doomed}
        used = {id for each in doomed for id in (*each.uses, each.network) if id != each.id}
        # The last that is ready goes first, so that only the declared needs give the order.
        ready = [each for each in doomed if each.id not in used and not left & set(each.attached_to)][-1]
        inventory.delete_resource(ready, [each for each in listed if each.id in ready.parts])
        doomed.remove(ready)


def remaining(cloud):
    return sorted([*cloud.names(), *cloud.balancing.resources(), *cloud.resources.documents])


def add_two_shoots_in_their_owners_network(cloud):
    cloud.networks.add_network("shared")
    router = cloud.networks.add_part(f"regions/{REGION}/routers/shared", "shared")
    return router, [
        cloud.networks.add_shoot(each, network="shared", router=router) for each in (SHOOT, NEIGHBOUR)
    ]


@pytest.mark.parametrize("kind", KINDS)
def test_googles_sdk_knows_every_field_that_a_listing_asks_for(kind):
    shape = KINDS[kind].shape
    message = getattr(compute_v1, shape.__name__).pb().DESCRIPTOR

    assert set(field_mask(shape).split(",")) <= {field.json_name for field in message.fields}


def test_a_shoot_leaves_nothing(cloud, inventory):
    worker, resources = cloud.networks.add_shoot(SHOOT), cloud.resources
    resources.add_volume("volume", SHOOT)
    resources.add_snapshot("snapshot", labels={"k8s-cluster-name": SHOOT})
    resources.add_address("web", description='{"kubernetes.io/service-name":"default/web"}')
    address = resources.documents[f"regions/{REGION}/addresses/web"]["address"]
    resources.add_service_load_balancer(
        "web", SHOOT, [worker], internal=True, network=SHOOT, IPAddress=address
    )
    listed = list_all(inventory)
    assert {each.kind for each in listed} == set(KINDS)
    assert set(inventory.kinds) == set(ResourceKind)
    assert all(each.created for each in listed)

    sweep(inventory, SHOOT)

    assert remaining(cloud) == []


def test_a_cluster_api_cluster_leaves_nothing(cloud, inventory):
    vm = cloud.networks.add_cluster_api_cluster("capi")
    cloud.resources.add_service_load_balancer("web", "capi-node", [vm], internal=True, network=vm.network)
    cloud.resources.add_firewall(
        "capi-ssh", None, vm.network, description="Created by Cluster API GCP Provider"
    )

    sweep(inventory, "capi")

    assert remaining(cloud) == []


def test_the_command_removes_a_shoot_in_two_acts_and_leaves_another_cluster(
    cloud, inventory, monkeypatch, tmp_path
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    cloud.networks.add_cluster_api_cluster("capi")
    others = remaining(cloud)
    worker = cloud.networks.add_shoot(SHOOT)
    cloud.resources.add_service_load_balancer("web", SHOOT, [worker], internal=True, network=SHOOT)
    everything = remaining(cloud)
    command = [sys.executable, "-m", "mcm", "sweep", "--provider=gcp", "--kubeconfig=none", "--timeout=20s"]
    command += [f"--cluster={SHOOT}", f"--confirm={SHOOT}", "--leftovers", "--include=all"]

    for flags, expected in (([], everything), (["--delete", "--wait=0s"], others)):
        done = subprocess.run([*command, *flags], capture_output=True, text=True, check=False)
        assert (done.returncode, remaining(cloud)) == (0, expected), done.stdout + done.stderr


def test_a_neighbour_in_the_same_network_loses_nothing(cloud, inventory):
    router, _ = add_two_shoots_in_their_owners_network(cloud)
    neighbours_nat = cloud.networks.nats(router)[1]
    others = [each.id for each in list_all(inventory) if each.clusters != (SHOOT,)]

    sweep(inventory, SHOOT)

    assert [each.id for each in list_all(inventory)] == others
    assert {each.clusters for each in list_all(inventory)} == {(), (NEIGHBOUR,)}
    assert cloud.networks.nats(router) == [neighbours_nat]


def test_two_gateways_can_leave_one_router_at_once(cloud, inventory):
    router, workers = add_two_shoots_in_their_owners_network(cloud)
    for worker in workers:
        cloud.remove_instance(worker)
    cloud.operations.seconds = 0.05

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(inventory.delete_resource, by_name(inventory, NAT).values()))

    assert cloud.networks.nats(router) == []


@pytest.mark.parametrize("kind", [NAT, RULE, ROUTE, ResourceKind.SUBNET])
def test_a_part_stays_while_a_vm_that_came_after_the_listing_needs_it(cloud, inventory, kind):
    worker = cloud.networks.add_shoot(SHOOT)
    cloud.remove_instance(worker)
    part = next(iter(by_name(inventory, kind).values()))
    fields = {"tags": worker.tags, "network": worker.network, "subnetwork": worker.subnetwork}
    worker = cloud.add_instance(worker.name, **fields)

    with pytest.raises(InUseError, match=worker.name):
        inventory.delete_resource(part)
    cloud.remove_instance(worker)
    with pytest.raises(RefusedError, match="paused"):
        under_control(inventory.delete_resource, part, refusal=lambda: "it is paused")
    sweep(inventory, SHOOT)

    assert remaining(cloud) == []


def test_a_gateway_for_the_whole_network_is_attached_to_a_strangers_vm(cloud, inventory):
    vm = cloud.networks.add_cluster_api_cluster("capi")
    stranger = cloud.add_instance("stranger", tags=(), network=vm.network, subnetwork="other")
    cloud.add_instance("far", tags=(), network=vm.network, zone="us-central1-a")

    [nat] = by_name(inventory, NAT).values()

    assert nat.attached_to == (vm.resource_id, stranger.resource_id)


def test_a_zone_that_does_not_answer_may_hold_a_user(cloud, inventory):
    worker = cloud.networks.add_shoot(SHOOT)
    parts = [*by_name(inventory, NAT).values(), *by_name(inventory, RULE).values()]
    cloud.resources.unreachable.add(worker.zone)

    for part in parts:
        with pytest.raises(InUseError, match="unknown"):
            inventory.delete_resource(part)


def test_a_router_keeps_a_strangers_gateway_and_a_network_its_peers(cloud, inventory):
    cloud.networks.add_shoot(SHOOT)
    [router] = by_name(inventory, ResourceKind.ROUTER).values()
    cloud.networks.add_nat(router.id, "hand-made")
    cloud.resources.put(router.network, peerings=[{"network": "projects/hub/global/networks/hub"}])

    assert by_name(inventory, NAT)["hand-made"].clusters == ()
    with pytest.raises(InUseError, match="nats/hand-made"):
        inventory.delete_resource(router)
    with pytest.raises(InUseError, match="networks/hub"):
        inventory.delete_resource(by_name(inventory, ResourceKind.NETWORK)[SHOOT])


def test_what_only_looks_like_a_clusters_has_no_mark(cloud, inventory):
    networks, place = cloud.networks, f"regions/{REGION}"
    networks.add_network(SHOOT, description="Made by the network team")
    subnet = networks.add_part(f"{place}/subnetworks/{SHOOT}-nodes", SHOOT)
    router = networks.add_part(f"{place}/routers/{SHOOT}-cloud-router", SHOOT)
    networks.add_nat(router, f"{SHOOT}-cloud-nat", [subnet])
    networks.add_part(f"global/routes/{SHOOT}-vpn", SHOOT, nextHopIp="10.0.0.1")
    cloud.resources.add_firewall("allow-my-cluster", ["web"], SHOOT)
    cloud.resources.add_firewall("ssh", [SHOOT], SHOOT)

    assert [each.clusters for each in list_all(inventory)] == [()] * 7


def test_in_a_shared_vpcs_host_project_every_part_is_shared(cloud, inventory):
    cloud.remove_instance(cloud.networks.add_shoot(SHOOT))
    listed = list_all(inventory)
    cloud.networks.shared_vpc_host = True

    assert all(each.shared for each in list_all(inventory))
    for each in listed:
        with pytest.raises(RefusedError, match="shared"):
            inventory.delete_resource(each)


def test_a_schedule_or_a_backup_tool_owns_its_snapshots(cloud, inventory):
    add = cloud.resources.add_snapshot
    add("nightly", sourceSnapshotSchedulePolicy=f"regions/{REGION}/resourcePolicies/daily")
    add("velero", description='{"velero.io/backup":"weekly"}')
    add("by-hand")

    assert {name: each.owner for name, each in by_name(inventory, ResourceKind.SNAPSHOT).items()} == {
        "nightly": "the snapshot schedule daily",
        "velero": "the backup tool Velero",
        "by-hand": "",
    }
