from concurrent.futures import ThreadPoolExecutor

import pytest

import mcm_azure
from mcm.driver import (
    KEEP_TAG,
    LOCK_MARK,
    ConfigurationError,
    InUseError,
    PermissionDeniedError,
    PowerState,
    Protection,
    RefusedError,
    ResourceKind,
    Role,
    ThrottledError,
    UnavailableError,
    UnreachableRegion,
    UnstoppableError,
)
from tests.support.clouds.arm import CAPZ_CLUSTER, CAPZ_ROLE, gardener_tags, scale_set_id
from tests.support.clouds.arm_api import GROUPS, SUBSCRIPTION, TAGS, call, throttled
from tests.support.clouds.arm_drivers import (  # noqa: F401
    arm_fixture,
    cluster_api,
    everything,
    gardener,
    inventory_fixture,
    listed,
)
from tests.support.clouds.arm_entra import json_reply
from tests.support.clouds.arm_locks import LOCKS
from tests.support.clouds.arm_resources import BALANCERS, DISKS, IPS, NICS, TYPES, VMS
from tests.support.clouds.server import Reply

SHOOT = "shoot--team--dead"
VOLUME = {"k8s-azure-created-by": "kubernetes-azure-dd", "kubernetes.io-created-for-pv-name": "pvc"}
AUDIT_ROLE = {
    f"{each}/read" for each in (*TYPES, GROUPS, LOCKS, "Microsoft.Resources/subscriptions/locations")
}
SWEEP_ROLE = AUDIT_ROLE | {f"{each}/delete" for each in (*TYPES, LOCKS)}
SWEEP_ROLE |= {f"{VMS}/deallocate/action", f"{VMS}/start/action", f"{LOCKS}/read", f"{TAGS}/write"}


def service_tags(cluster):
    return {"k8s-azure-cluster-name": cluster, "k8s-azure-service": "default/web"}


def test_names_the_subscription_or_the_flag(inventory, monkeypatch):
    assert mcm_azure.mcm_inventory("aws", "") is None
    assert inventory.account_id() == SUBSCRIPTION
    assert mcm_azure.mcm_inventory("azure", "Other").account_id() == "other"
    monkeypatch.delenv("AZURE_SUBSCRIPTION_ID")
    for account in ("", "a/../b"):
        with pytest.raises(ConfigurationError, match="--subscription"):
            mcm_azure.mcm_inventory("azure", account).list_regions()


@pytest.mark.parametrize("build", [gardener, cluster_api])
def test_a_driver_gives_the_inventory_of_its_own_credentials(arm, build):
    arm.add_machine("m") if build is gardener else arm.add_cluster_api_machine("m")
    driver = build(arm)

    inventory = driver.inventory()
    assert (inventory.account_id(), arm.requests) == (SUBSCRIPTION, [])

    vm = everything(inventory)["m"]
    assert (vm.clusters, vm.region) == ((driver.location.cluster,), driver.location.region)


def test_without_a_login_it_says_how_to_sign_in(arm, monkeypatch):
    monkeypatch.delenv("AZURE_CLIENT_ID", raising=False)

    with pytest.raises(ConfigurationError, match="az login"):
        mcm_azure.mcm_inventory("azure", SUBSCRIPTION).list_regions()


def test_reads_the_marks_of_a_gardener_cluster_with_the_read_only_role(arm, inventory):
    arm.actions = AUDIT_ROLE
    arm.add_machine("worker", cluster=SHOOT, group=SHOOT, scale_set="vmo")
    arm.add_vm("bastion", {"Type": "gardenctl"}, group=SHOOT)
    arm.add_disk("pvc", VOLUME, group=SHOOT)
    arm.add_public_ip("nat", {"managed-by-gardener": "true", "gardener-shoot-name": SHOOT}, group=SHOOT)
    arm.add_public_ip("web", service_tags(SHOOT), group="addresses")
    arm.add_load_balancer(f"{SHOOT}-internal", group=SHOOT)
    arm.add_disk("a-persons", {}, group=SHOOT)
    arm.add_load_balancer("by-hand", group=SHOOT, service=False)
    arm.add_disk("stray-pvc", VOLUME)

    found = everything(inventory)

    expected = {
        "worker": ((SHOOT,), Role.WORKER),
        "worker-nic": ((SHOOT,), Role.WORKER),
        "bastion": ((SHOOT,), Role.BASTION),
        "pvc": ((SHOOT,), Role.VOLUME),
        "nat": ((SHOOT,), Role.UNSPECIFIED),
        "web": ((SHOOT,), Role.UNSPECIFIED),
        f"{SHOOT}-internal": ((SHOOT,), Role.UNSPECIFIED),
        "a-persons": ((), Role.UNSPECIFIED),
        "by-hand": ((), Role.UNSPECIFIED),
        "stray-pvc": ((), Role.VOLUME),
    }
    assert {name: (found[name].clusters, found[name].role) for name in expected} == expected
    assert not any(each.owner or each.shared or each.managed_by for each in found.values())
    assert found["worker-nic"].network == found[f"{SHOOT}-internal"].network != ""
    assert "westeurope" in inventory.list_regions()


def test_reads_the_marks_of_a_cluster_api_cluster(arm, inventory):
    owned = {f"{CAPZ_CLUSTER}shoot": "owned"}
    arm.group_fields["shoot-group"] = {"tags": owned}
    arm.add_cluster_api_machine("node")
    arm.add_cluster_api_machine("control", role="control-plane")
    arm.add_load_balancer("api", owned | {CAPZ_ROLE: "apiserver"}, service=False)
    arm.add_disk("pvc", VOLUME)
    arm.add_load_balancer("kubernetes")
    arm.add_public_ip("web", service_tags("kubernetes"))

    found = everything(inventory)

    assert {each.clusters for each in found.values()} == {("shoot",)}
    roles = [found[name].role for name in ("node", "control", "api", "pvc")]
    assert roles == [Role.WORKER, Role.CONTROL_PLANE, Role.CONTROL_PLANE, Role.VOLUME]


def test_everything_in_an_aks_node_group_is_managed(arm, inventory):
    cluster = "/subscriptions/s/resourcegroups/g/providers/Microsoft.ContainerService/managedClusters/Prod"
    arm.group_fields["mc_g_prod"] = {"managedBy": cluster}
    arm.add_disk("pvc", VOLUME, group="MC_g_prod")
    arm.add_load_balancer("kubernetes", group="MC_g_prod")
    arm.add_public_ip("web", service_tags("kubernetes"), group="MC_g_prod")
    arm.add_nic("elsewhere", {"aks-managed-cluster-name": "Prod"})

    assert {(each.clusters, each.managed_by) for each in everything(inventory).values()} == {
        (("prod",), "AKS")
    }


def test_deletes_nothing_that_is_shared_or_has_another_owner(arm, inventory):
    arm.group_fields["workspace"] = {"managedBy": "/a/databricks/workspace"}
    arm.add_disk("in-managed-group", group="workspace")
    arm.add_disk("shared", {f"{CAPZ_CLUSTER}shoot": "shared"})
    arm.add_disk("two-clusters", gardener_tags() | gardener_tags("other"))
    arm.add_public_ip("a-users", {"k8s-azure-cluster-name": "shoot"})
    arm.add_vm("pool-0", gardener_tags(), scale_set="pool")
    arm.add_machine("karpenter", tags={"karpenter.sh_nodepool": "default"})
    arm.add_disk("plain")
    found = everything(inventory)

    for name in ("in-managed-group", "shared", "two-clusters", "a-users", "pool-0", "karpenter"):
        with pytest.raises(RefusedError):
            inventory.delete_resource(found[name])
    inventory.delete_resource(found["plain"])

    assert "plain" not in arm.names()
    assert arm.deleted == ["plain"]
    assert found["pool-0"].owner == scale_set_id("pool").lower()


def test_a_vm_has_the_ids_that_the_driver_lists_and_is_stopped_only_if_deallocated(arm, inventory):
    arm.add_machine("Off")
    arm.set_power("off", "stopped")
    arm.add_cluster_api_machine("deallocated", stopped=True)

    found = everything(inventory)

    for name, vm in (listed(gardener(arm)) | listed(cluster_api(arm))).items():
        assert (found[name].provider_id, found[name].uid) == (vm.provider_id, vm.uid)
    assert (found["off"].state, found["deallocated"].state) == (PowerState.RUNNING, PowerState.STOPPED)


def test_takes_a_cluster_apart_in_order_with_the_sweeps_role(arm, inventory):
    arm.actions = SWEEP_ROLE
    arm.add_machine("m", delete_option="Detach")
    arm.lock(VMS, "m", called=LOCK_MARK)
    arm.add_load_balancer("shoot", public_ip=arm.add_public_ip("web", service_tags("shoot")), nics=["m-nic"])
    found = everything(inventory)
    order = ["m", "m-nic", "shoot", "web"]
    assert [found[name].attached_to for name in order[1:]] == [(found[name].id,) for name in order[:-1]]

    for name in order[1:]:
        with pytest.raises(InUseError):
            inventory.delete_resource(found[name])
    inventory.set_sweep_tag(found["m"], "stopped")
    inventory.stop_resource(found["m"])
    assert arm.power("m") == "deallocated"
    for name in order:
        inventory.delete_resource(found[name])

    assert arm.names() == ["m-os-disk"]


def test_whatever_else_uses_a_resource_counts_as_an_attachment(arm, inventory):
    arm.add_disk("exported", state="ActiveSAS")
    arm.add_public_ip("nat", {})
    with arm.edit(IPS, "nat") as address:
        address["properties"]["natGateway"] = {"id": "/gateway"}
    arm.add_load_balancer("by-ip")
    with arm.edit(BALANCERS, "by-ip") as balancer:
        pool = balancer["properties"]["backendAddressPools"][0]["properties"]
        pool["loadBalancerBackendAddresses"] = [{"properties": {"ipAddress": "10.0.0.4"}}]

    assert {name: each.attached_to for name, each in everything(inventory).items()} == {
        "exported": ("unknown",),
        "nat": ("/gateway",),
        "by-ip": ("10.0.0.4",),
    }


@pytest.mark.parametrize(("resource_type", "spared"), [(NICS, "m-nic"), (DISKS, "m-os-disk")])
def test_a_kept_nic_or_os_disk_outlives_its_vm(arm, inventory, resource_type, spared):
    arm.add_machine("m")
    found = everything(inventory)
    with arm.edit(resource_type, spared) as part:
        part["tags"][KEEP_TAG] = ""

    inventory.delete_resource(found["m"], [found["m-nic"], found["m-os-disk"]])

    assert arm.names() == [spared]


def test_leaves_a_vm_that_would_take_something_else_with_it(arm, inventory):
    for name in ("address", "volume"):
        arm.add_cluster_api_machine(name, public_ip=True)
    arm.add_machine("plain", ephemeral=True)
    arm.attach_volume("volume", "pvc-1", delete_option="Delete")
    with arm.edit(NICS, "address-nic") as nic:
        address = nic["properties"]["ipConfigurations"][0]["properties"]["publicIPAddress"]
        address["properties"] = {"deleteOption": "Delete"}
    arm.fail(json_reply(200, {}), when=call("PATCH"))
    found = everything(inventory)

    for name in ("address", "volume"):
        with pytest.raises(RefusedError, match="delete option to Detach"):
            inventory.delete_resource(found[name])
    with pytest.raises(UnstoppableError):
        inventory.stop_resource(found["plain"])
    inventory.delete_resource(found["plain"], [found["plain-nic"]])

    assert arm.vm_names() == ["address", "volume"]


def test_a_persons_lock_refuses_a_stop_and_a_deletion(arm, inventory):
    for name in ("locked", "plain"):
        arm.add_machine(name, delete_option="Detach")
    found = everything(inventory)
    arm.lock(VMS, "locked")

    for change in (inventory.stop_resource, inventory.delete_resource):
        change(found["plain"])
        with pytest.raises(RefusedError, match="deletion protection"):
            change(found["locked"])

    assert (arm.vm_names(), arm.power("locked")) == (["locked"], "running")


def test_a_persons_lock_shows_as_protection_and_mcms_own_does_not(arm, inventory):
    arm.add_machine("ours")
    arm.lock(VMS, "ours", called=LOCK_MARK)
    for name in ("locked", "locked-2"):
        arm.add_load_balancer(name)
    arm.lock(BALANCERS, "locked")
    arm.add_disk("in-locked-group", group="vault")
    arm.lock(group="vault")

    def protected():
        found = everything(inventory).values()
        return {each.name for each in found if each.protection is Protection.DELETION_PROTECTION}

    assert protected() == {"locked", "in-locked-group"}
    arm.lock(group=None)
    assert protected() == everything(inventory).keys()


def test_locks_that_cannot_be_read_make_the_listing_partial(arm, inventory):
    arm.add_disk("disk")
    arm.denied = {f"{LOCKS}/read"}

    gap, disk = inventory.list_resources(ResourceKind.DISK, "")

    assert isinstance(gap, UnreachableRegion)
    assert f"grant {LOCKS}/read" in gap.cause
    assert disk.name == "disk"


def test_only_a_disk_that_was_made_to_boot_from_is_not_data(arm, inventory):
    arm.add_machine("m", data_disks=[("etcd", 0)])
    arm.add_cluster_api_machine("capz", data_disks=["etcddisk"])
    arm.attach_volume("m", "static", csi=False)
    arm.add_disk("loose-os-disk", source="FromImage")
    arm.add_disk("m-image-1-data-disk", source="FromImage")
    arm.add_disk("copied-os-disk", source="Copy")
    with arm.edit(DISKS, "copied-os-disk") as disk:
        disk["properties"]["osType"] = "Linux"

    boot_disks = {name for name, each in everything(inventory).items() if each.boot_disk}

    assert boot_disks == {"m-os-disk", "capz_osdisk", "loose-os-disk"}


def test_gives_the_names_that_volumes_and_services_use(arm, inventory):
    disk = arm.add_disk("PVC-1", VOLUME)
    arm.add_load_balancer("shoot", public_ip=arm.add_public_ip("web", service_tags("shoot")))
    arm.add_load_balancer("shoot-internal")
    with arm.edit(IPS, "web") as address:
        address["properties"]["dnsSettings"] = {"fqdn": "Web.example.com"}

    found = everything(inventory)

    assert found["pvc-1"].id == disk.lower()
    assert {name: each.aliases for name, each in found.items()} == {
        "pvc-1": ("pvc-1",),
        "web": ("192.0.2.1", "web.example.com", "web"),
        "shoot": ("192.0.2.1", "web.example.com"),
        "shoot-internal": ("10.250.0.100",),
    }


@pytest.mark.parametrize(
    "tags", [{"velero.io-backup": "nightly"}, {"RSVaultBackup": "1"}, {"CreatedBy": "AzureBackup"}]
)
def test_a_disk_with_a_backup_tools_tags_has_an_owner(arm, inventory, tags):
    arm.add_disk("restored", gardener_tags() | VOLUME | tags)
    arm.add_disk("plain", gardener_tags() | VOLUME | {"velero.io_exclude-from-backup": "true"})
    found = everything(inventory)

    inventory.delete_resource(found["plain"])
    with pytest.raises(RefusedError, match=r"belongs to .*[Bb]ackup"):
        inventory.delete_resource(found["restored"])

    assert arm.names() == ["restored"]


def test_cluster_apis_addresses_get_their_role_from_their_names(arm, inventory):
    roles = {
        "pip-shoot-apiserver": Role.CONTROL_PLANE,
        "shoot-azure-bastion-pip": Role.BASTION,
        "pip-shoot-node-outbound": Role.UNSPECIFIED,
    }
    for name in roles:
        arm.add_public_ip(name, {f"{CAPZ_CLUSTER}shoot": "owned", "Name": name})

    assert {name: each.role for name, each in everything(inventory).items()} == roles


def test_names_what_has_begun_to_use_a_resource_after_the_last_look(arm, inventory):
    address = arm.add_public_ip("web", service_tags("shoot"))
    web = everything(inventory)["web"]
    request = arm.hang(when=call("DELETE"))

    with ThreadPoolExecutor(1) as pool, pytest.raises(InUseError, match="in use by loadBalancers/newcomer,"):
        deletion = pool.submit(inventory.delete_resource, web)
        assert request.reached.wait(30)
        arm.add_load_balancer("newcomer", public_ip=address)
        request.release()
        deletion.result()


def test_retries_a_throttled_page_and_reports_lasting_throttling(arm, inventory, monkeypatch):
    for number in range(7):
        arm.add_disk(f"disk-{number}", group=f"group-{number}")
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    arm.fail(throttled(), when=call("GET", DISKS), skip=1)

    assert len(list(inventory.list_resources(ResourceKind.DISK, ""))) == 7
    arm.fail(throttled(), when=call("GET", DISKS), skip=1, times=None)
    with pytest.raises(ThrottledError):
        list(inventory.list_resources(ResourceKind.DISK, ""))


@pytest.mark.parametrize("action", [f"{DISKS}/read", f"{GROUPS}/read"])
def test_a_denied_list_is_an_error_that_names_the_action(arm, inventory, action):
    arm.add_disk("disk")
    arm.denied = {action}

    with pytest.raises(PermissionDeniedError, match=f"grant {action}"):
        list(inventory.list_resources(ResourceKind.DISK, ""))


def test_a_reply_of_another_shape_is_not_a_shorter_list(arm, inventory):
    disk = arm.get(DISKS, arm.add_disk("disk").rpartition("/")[2])
    pages = [{}, {"value": [disk | {"properties": {}}]}, {"value": [disk | {"id": "x"}]}]
    for reply in [Reply(200, "<html></html>"), *(json_reply(200, page) for page in pages)]:
        arm.fail(reply, when=call("GET", DISKS))
        with pytest.raises(UnavailableError, match="proxy"):
            list(inventory.list_resources(ResourceKind.DISK, ""))


def test_a_resource_with_fifty_tags_has_no_room_for_a_mark(arm, inventory):
    for count in (49, 50):
        arm.add_disk(f"has-{count}", {f"tag-{number}": "" for number in range(count)})

    assert {name: each.taggable for name, each in everything(inventory).items() if "has-" in name} == {
        "has-49": True,
        "has-50": False,
    }
