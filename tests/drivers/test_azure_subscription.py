"""What a cluster leaves besides machines: networks, snapshots and scale sets. Also AKS and subscriptions."""

from dataclasses import replace

import pytest

import mcm_azure
from mcm.driver import (
    Charge,
    InUseError,
    ManagedCluster,
    ManagedInventory,
    PermissionDeniedError,
    PowerState,
    RefusedError,
    Role,
    UnreachableRegion,
)
from tests.support.clouds.arm import CAPZ_CLUSTER, LOCATION
from tests.support.clouds.arm_api import SUBSCRIPTION
from tests.support.clouds.arm_drivers import arm_fixture, everything, inventory_fixture  # noqa: F401
from tests.support.clouds.arm_resources import AKS, NETWORKS, SCALE_SETS

SHOOT = "shoot--team--dead"
OWNED = {f"{CAPZ_CLUSTER}dead": "owned"}
CSI = {"k8s-azure-created-by": "kubernetes-azure-dd"}


def add_shoot(arm):
    address = arm.add_public_ip("nat-ip", {"gardener-shoot-name": SHOOT}, group=SHOOT)
    serving = [
        arm.add_nat_gateway(f"{SHOOT}-nat-gateway-z1", public_ip=address, group=SHOOT),
        arm.add_security_group(f"{SHOOT}-workers", group=SHOOT),
        arm.add_route_table("worker_route_table", group=SHOOT),
    ]
    arm.add_network(SHOOT, served_by=serving, group=SHOOT)
    arm.add_machine("worker", cluster=SHOOT, group=SHOOT, network=SHOOT, delete_option="Detach")
    arm.add_snapshot("snapshot-1", CSI, group=SHOOT)
    return SHOOT


def add_cluster_api_cluster(arm):
    address = arm.add_public_ip("pip-natgw", OWNED, group="dead")
    serving = [
        arm.add_nat_gateway("natgw", OWNED, public_ip=address, group="dead"),
        arm.add_security_group("node-nsg", OWNED, group="dead"),
        arm.add_route_table("node-routetable", OWNED, group="dead"),
    ]
    arm.add_network("dead-vnet", OWNED, served_by=serving, group="dead")
    arm.add_cluster_api_machine("worker", cluster="dead", group="dead", network="dead-vnet")
    return "dead"


@pytest.mark.parametrize("add_cluster", [add_shoot, add_cluster_api_cluster])
def test_a_cluster_comes_apart_in_the_order_of_its_attachments(arm, inventory, add_cluster):
    cluster = add_cluster(arm)
    arm.add_network("neighbour", served_by=[arm.add_route_table("neighbours-routes")])
    order = []

    while marked := [each for each in everything(inventory).values() if each.clusters == (cluster,)]:
        free = [each for each in marked if not each.attached_to]
        order.append({each.kind for each in free} - {"snapshot"})
        assert free
        for each in marked:
            if each.attached_to:
                with pytest.raises(InUseError, match=each.attached_to[0]):
                    inventory.delete_resource(each)
        for each in free:
            inventory.delete_resource(each)

    assert order == [
        {"vm"},
        {"disk", "nic"},
        {"network"},
        {"nat-gateway", "security-group", "route-table"},
        {"ip"},
    ]
    assert (arm.names(group=cluster), arm.names()) == ([], ["neighbour", "neighbours-routes"])


def test_a_name_is_a_mark_only_if_gardener_would_give_it_in_that_group(arm, inventory):
    arm.add_network(SHOOT, group=SHOOT)
    arm.add_network("by-hand", group=SHOOT)
    arm.add_nat_gateway(f"{SHOOT}-nat-gateway-mine", group=SHOOT)
    arm.add_snapshot("before-upgrade", group=SHOOT)
    arm.add_security_group(f"{SHOOT}-workers", group="elsewhere")
    arm.add_route_table("worker_route_table", group="elsewhere")
    arm.add_network("elsewhere", group="elsewhere")

    assert [name for name, each in everything(inventory).items() if each.clusters] == [SHOOT]


def test_a_network_that_is_peered_or_hosts_a_service_is_in_use(arm, inventory):
    hub = arm.add_network("hub")
    for name, state in (("peered", "Connected"), ("once-peered", "Disconnected")):
        arm.add_network(name, OWNED)
        with arm.edit(NETWORKS, name) as network:
            peering = {"remoteVirtualNetwork": {"id": hub}, "peeringState": state}
            network["properties"]["virtualNetworkPeerings"] = [{"properties": peering}]
    arm.add_network("delegated", OWNED)
    with arm.edit(NETWORKS, "delegated") as network:
        subnet = network["properties"]["subnets"][0]
        subnet["properties"]["serviceAssociationLinks"] = [
            {"id": f"{subnet['id']}/serviceAssociationLinks/db"}
        ]
    found = everything(inventory)

    inventory.delete_resource(found["once-peered"])
    for name, user in (("peered", "/hub"), ("delegated", "a service in subnet nodes")):
        with pytest.raises(InUseError, match=user):
            inventory.delete_resource(found[name])

    assert arm.names() == ["delegated", "hub", "peered"]


def test_a_loose_volume_of_no_cluster_has_its_role_and_a_price(arm, inventory):
    arm.add_disk("pvc-1", CSI)

    volume = everything(inventory)["pvc-1"]

    assert (volume.clusters, volume.role, volume.attached_to) == ((), Role.VOLUME, ())
    assert inventory.list_prices("disk", LOCATION, {volume.charges[0].item}) == {"StandardSSD_LRS/E6": 4.8}


def test_lists_the_instances_of_a_uniform_scale_set_and_never_changes_them(arm, inventory):
    scale_set = arm.add_scale_set("pool", OWNED, instances=4, priority="Spot").lower()
    arm.add_scale_set("flexible", OWNED, mode="Flexible")
    arm.add_cluster_api_machine("plain", cluster="dead")
    found = everything(inventory)
    instance, disk = found["pool_3"], found["pool_3_osdisk_1"]

    assert sum(each.kind == "vm" for each in found.values()) == 5
    assert (instance.clusters, instance.owner, instance.state) == (("dead",), scale_set, PowerState.RUNNING)
    assert instance.provider_id.lower() == f"azure://{scale_set}/virtualmachines/3"
    assert (instance.charges, disk.charges) == (
        (Charge("Standard_D4s_v5/spot"),),
        (Charge("StandardSSD_LRS/E6"),),
    )
    assert disk.attached_to == (instance.id,)
    for change in (inventory.stop_resource, inventory.delete_resource):
        change(found["plain"])
        with pytest.raises(RefusedError, match="belongs to"):
            change(instance)
    assert arm.deleted == ["plain"]


def test_scale_sets_that_cannot_be_read_make_the_listing_partial(arm, inventory):
    arm.add_machine("m")
    arm.denied = {f"{SCALE_SETS}/read"}

    vm, gap = inventory.list_resources("vm", "")

    assert (vm.name, type(gap)) == ("m", UnreachableRegion)


def test_aks_names_its_clusters_as_their_resources_do(arm, inventory):
    groups = {name: arm.add_aks_cluster(name) for name in ("Prod", "gone")}
    arm.remove(AKS, "gone", group="clusters")
    for name, group in groups.items():
        arm.add_vm(
            name, {"karpenter.azure.com_cluster": name, "karpenter.sh_nodepool": "default"}, group=group
        )
    found = everything(inventory)

    assert isinstance(inventory, ManagedInventory)
    assert list(inventory.list_managed_clusters("")) == [
        ManagedCluster(name="prod", region=LOCATION, other_names=(groups["Prod"].lower(),))
    ]
    for name in ("prod", "gone"):
        assert (found[name].clusters, found[name].managed_by) == ((name,), inventory.managed_service)

    inventory.delete_resource(replace(found["gone"], abandoned_by="AKS"))
    with pytest.raises(RefusedError, match="belongs to AKS"):
        inventory.delete_resource(found["prod"])
    assert [arm.vm_names(group=group) for group in groups.values()] == [["prod"], []]


@pytest.mark.parametrize(
    "hide", [lambda arm: arm.denied.add(f"{AKS}/read"), lambda arm: arm.hidden_groups.add("clusters")]
)
def test_an_aks_cluster_that_the_role_cannot_see_does_not_count_as_gone(arm, inventory, hide):
    arm.add_aks_cluster("prod")
    hide(arm)

    with pytest.raises(PermissionDeniedError, match=f"grant {AKS}/read"):
        list(inventory.list_managed_clusters(""))


def test_finds_the_active_subscriptions_on_every_page(arm, inventory):
    arm.subscriptions |= {"a": "Warned", "b": "Disabled", "c": "Deleted", "d": "PastDue", "e": "Enabled"}

    assert mcm_azure.mcm_accounts("azure") == [SUBSCRIPTION, "a", "d", "e"]
    assert mcm_azure.mcm_accounts("aws") is None
