from datetime import UTC, datetime

import pytest
from azure.identity import ClientSecretCredential
from azure.mgmt.compute import ComputeManagementClient
from azure.mgmt.network import NetworkManagementClient

from mcm.driver import (
    KEEP_TAG,
    VM,
    Location,
    PowerState,
    Protection,
)
from mcm_azure.connection import Connection
from mcm_azure.credentials import Login, Method
from mcm_azure.listing import list_resources
from mcm_azure.model.place import PUBLIC, Place
from mcm_azure.model.records import Kind
from tests.support.clouds.arm import (
    CAPZ_CLUSTER,
    GROUP,
    LOCATION,
    gardener_tags,
    node_provider_id,
    resource_id,
    scale_set_id,
)
from tests.support.clouds.arm_api import SUBSCRIPTION, call
from tests.support.clouds.arm_drivers import arm_fixture, gardener, listed  # noqa: F401
from tests.support.clouds.arm_entra import CLIENT, CLIENT_SECRET, TENANT, json_reply
from tests.support.clouds.arm_resources import DISKS, IPS, NICS, VMS

VM_LIST = call("GET", "/virtualMachines")


def test_describes_a_vm(arm):
    arm.add_machine("Worker-1", size="Standard_DS2_v2")
    with arm.edit(VMS, "worker-1") as vm:
        vm["properties"]["osProfile"]["computerName"] = "Host-1"

    assert list(gardener(arm).list_vms()) == [
        VM(
            provider_id="azure:///westeurope/worker-1",
            machine_name="worker-1",
            uid=vm["properties"]["vmId"],
            node_names=("worker-1", "host-1"),
            created=datetime(2025, 3, 4, 5, 6, 7, tzinfo=UTC),
            size="Standard_DS2_v2",
        )
    ]


def test_fills_the_optional_fields_from_three_lists(arm):
    arm.page_size = 100
    arm.add_machine("running", tags={"Team": "Blue"})
    arm.add_machine("deallocated", stopped=True, network="Other")
    arm.add_machine("ephemeral", ephemeral=True)
    arm.add_machine("off")
    arm.set_power("off", "stopped")
    arm.add_nic("failed-nic")
    driver = gardener(arm)

    vms = listed(driver)

    network = resource_id("Microsoft.Network/virtualNetworks", "").lower()
    assert {name: (vm.state, vm.network, vm.zone, vm.parts_only) for name, vm in vms.items()} == {
        "running": (PowerState.RUNNING, f"{network}cluster", "westeurope-1", False),
        "deallocated": (PowerState.STOPPED, f"{network}other", "westeurope-1", False),
        "ephemeral": (PowerState.RUNNING, f"{network}cluster", "westeurope-1", False),
        "off": (PowerState.RUNNING, f"{network}cluster", "westeurope-1", False),
        "failed": (PowerState.UNKNOWN, f"{network}cluster", "", True),
    }
    assert vms["running"].tags["team"] == "Blue"
    assert arm.calls == {f"{VMS}/read": 1, f"{NICS}/read": 1, f"{DISKS}/read": 1}
    tags = ("kubernetes.io-cluster-shoot", "kubernetes.io-role-node")
    assert driver.location == Location(account=SUBSCRIPTION, region=LOCATION, cluster="shoot", tags=tags)


def test_needs_both_tags_in_any_case_and_the_place(arm):
    arm.add_vm("shouting", {key.upper(): "" for key in gardener_tags()})
    arm.add_vm("no-role", {"kubernetes.io-cluster-shoot": "1"})
    arm.add_vm("other-role", gardener_tags(role="bastion"))
    arm.add_vm("untagged", {})
    arm.add_machine("longer-name", cluster="shoot-2")
    arm.add_machine("other-group", group="other")
    arm.add_machine("other-location", location="eastus")

    assert list(listed(gardener(arm))) == ["shouting"]


def test_ids_that_differ_only_in_case_are_one_vm_autoscaler_1711(arm):
    driver = gardener(arm)
    spellings = [
        "azure:///westeurope/worker-1",
        "azure:///WestEurope/Worker-1",
        "azure:///West Europe/worker-1",
        node_provider_id("worker-1"),
        node_provider_id("worker-1").upper(),
        node_provider_id("worker-1").replace(":///", "://"),
    ]

    assert {driver.vm_id(each) for each in spellings} == {spellings[3].lower().removeprefix("azure://")}


@pytest.mark.parametrize(
    "provider_id",
    [
        "azure:///eastus/worker-1",
        "azure:///westeurope/..",
        "azure:///westeurope/worker-1?x=1",
        "azure:///westeurope/worker-1/more",
        node_provider_id("worker-1", group="other"),
        node_provider_id("worker-1").replace(SUBSCRIPTION, "other"),
        f"azure://{scale_set_id('pool')}/virtualMachines/0",
    ],
)
def test_an_id_of_another_place_is_not_read_as_a_different_vm(arm, provider_id):
    assert gardener(arm).vm_id(provider_id) is None


def test_vms_of_one_name_in_two_groups_differ(arm):
    provider_id = "azure:///westeurope/worker-1"
    assert gardener(arm).vm_id(provider_id) != gardener(arm, group="other").vm_id(provider_id)


def test_finds_the_orphan_on_page_two_mcm_azure_207(arm):
    for number in range(arm.page_size):
        arm.add_machine(f"a-{number}", cluster="other")
    arm.add_machine("orphan")

    assert list(listed(gardener(arm))) == ["orphan"]


def test_follows_an_empty_page_and_lists_a_repeated_vm_once(arm):
    arm.add_machine("worker")
    link = f"{arm.url}{node_provider_id('').removeprefix('azure://').rstrip('/')}?api-version=2024-07-01"
    arm.fail(json_reply(200, {"value": [], "nextLink": f"{link}&page=2"}), when=VM_LIST)
    arm.fail(json_reply(200, {"value": [arm.get(VMS, "worker")], "nextLink": link}), when=VM_LIST)

    assert [vm.machine_name for vm in gardener(arm).list_vms()] == ["worker"]


def test_reports_other_owners(arm):
    arm.add_vm("set_0a1b2c3d", gardener_tags(), scale_set="theirs")
    arm.add_machine("karpenter", tags={"karpenter.sh_nodepool": "default"})
    arm.add_machine("aks", tags={"aks-managed-poolName": "default"})
    arm.add_machine("capz", tags={f"{CAPZ_CLUSTER}x": "owned"})
    arm.add_machine("shared", tags={"kubernetes.io-cluster-other": "1"})
    arm.add_machine("ours", tags={"karpenter.sh_discovery": "shoot"})

    assert {name: vm.owner for name, vm in listed(gardener(arm)).items()} == {
        "set_0a1b2c3d": scale_set_id("theirs").lower(),
        "karpenter": "karpenter.sh_nodepool",
        "aks": "aks-managed-poolname",
        "capz": f"{CAPZ_CLUSTER}x",
        "shared": "cluster other too",
        "ours": "",
    }


def test_each_pool_lists_its_own_scale_set_and_does_not_shield_its_siblings(arm):
    arm.add_machine("in-a", scale_set="vmo-a")
    arm.add_machine("in-b", scale_set="vmo-b")
    arm.add_machine("zoned")
    older = arm.provider_spec()
    older["properties"]["machineSet"] = {"id": scale_set_id("VMO-B"), "Kind": "vmo"}
    drivers = [gardener(arm, scale_set="vmo-a"), gardener(arm, older), gardener(arm)]

    assert [{name: vm.owner for name, vm in listed(driver).items()} for driver in drivers] == [
        {"in-a": "", "zoned": ""},
        {"in-b": "", "zoned": ""},
        {"zoned": ""},
    ]
    assert len({driver.scope for driver in drivers}) == 3


def test_the_keep_tag_on_any_part_protects_the_machine(arm):
    for name in ("by-vm", "by-disk", "with-kept-volume"):
        arm.add_machine(name)
    arm.attach_volume("with-kept-volume", "pvc-1")
    for resource_type, name in [(VMS, "by-vm"), (DISKS, "by-disk-os-disk"), (DISKS, "pvc-1")]:
        with arm.edit(resource_type, name) as resource:
            resource["tags"][KEEP_TAG.upper()] = "false"
    arm.add_nic("leftover-nic", gardener_tags() | {KEEP_TAG: ""})

    assert {name: vm.protected for name, vm in listed(gardener(arm)).items()} == {
        "by-vm": True,
        "by-disk": True,
        "leftover": True,
        "with-kept-volume": False,
    }
    assert {vm.protection for vm in listed(gardener(arm)).values() if vm.protected} == {Protection.KEEP_TAG}


def test_lists_as_leftovers_only_what_is_tagged_loose_and_without_a_vm(arm):
    arm.add_nic("leaked-nic")
    arm.add_disk("leaked-os-disk")
    arm.add_nic("untagged-nic", {})
    arm.add_nic("far-nic", location="eastus")
    arm.add_nic("unconventional")
    arm.add_nic("borrowed-nic", vm=node_provider_id("another"))
    arm.add_nic("endpoint-nic")
    with arm.edit(NICS, "endpoint-nic") as nic:
        nic["properties"]["privateEndpoint"] = {"id": "/endpoint"}
    arm.add_disk("exported-os-disk", state="ActiveSAS")
    arm.add_disk("restored-os-disk", source="Copy")
    arm.add_disk("volume-os-disk", gardener_tags() | {"kubernetes.io-created-for-pvc-name": "data"})
    arm.add_vm("stranger", {})
    arm.add_disk("stranger-os-disk")

    (vm,) = gardener(arm).list_vms()

    assert (vm.provider_id, vm.machine_name, vm.size) == ("azure:///westeurope/leaked", "leaked", "no VM")


@pytest.mark.parametrize(
    ("data_disks", "machines"),
    [
        ([("etcd", 0)], ["m"]),
        ([("", 0)], ["m-etcd"]),
        ([("", 0), ("etcd", 0)], []),
        ([("etcd", 1)], []),
        ([], []),
    ],
)
def test_the_class_says_whose_a_data_disk_is(arm, data_disks, machines):
    arm.add_disk("m-etcd-0-data-disk")

    assert list(listed(gardener(arm, data_disks=data_disks))) == machines


@pytest.mark.parametrize("add", [lambda arm: arm.add_machine("m"), lambda arm: arm.add_nic("m-nic")])
def test_leaves_a_data_disk_that_another_class_may_have_made_for_another_machine(arm, add):
    add(arm)
    arm.add_disk("m-etcd-0-data-disk")

    assert list(listed(gardener(arm, data_disks=[("", 0)]))) == ["m"]


def test_the_listing_reads_each_field_as_the_sdks_models_do(arm):
    arm.add_machine("Plain", data_disks=[("etcd", 0)])
    arm.add_machine("stopped", stopped=True, size="Standard_Unheard_Of", tags={"Ünï": 'q"\\', "none": None})
    arm.add_machine("member", scale_set="set", created="2024-12-31T23:59:59.9000000-08:00")
    arm.add_cluster_api_machine("capz", public_ip=True, location="West Europe")
    arm.add_vm("bare", {}, ephemeral=True)
    with arm.edit(VMS, "bare") as vm:
        vm["properties"]["provisioningState"] = "Deleting"
        del vm["properties"]["osProfile"], vm["properties"]["timeCreated"]
    arm.attach_volume("plain", "pvc-1")
    for name, state in [("loose", None), ("exported", "ActiveSAS"), ("future", "Unheard")]:
        arm.add_disk(name, state=state, source="Copy")
    arm.add_disk("shared")
    with arm.edit(DISKS, "shared") as disk:
        disk["managedByExtended"] = ["/vm"]
    for field in ("privateEndpoint", "privateLinkService", "hostedWorkloads", "unknown"):
        arm.add_nic(field)
        with arm.edit(NICS, field) as nic:
            nic["properties"][field] = ["/x"] if field == "hostedWorkloads" else {"id": "/x"}
    for field in ("natGateway", "unknown"):
        arm.add_public_ip(field, {})
        with arm.edit(IPS, field) as address:
            address["properties"][field] = {"id": "/x"}

    credential = ClientSecretCredential(
        TENANT, CLIENT, CLIENT_SECRET, authority=arm.url, disable_instance_discovery=True
    )
    options = {"base_url": arm.url, "credential_scopes": [f"{arm.url}/.default"]}
    compute = ComputeManagementClient(credential, SUBSCRIPTION, **options)
    network = NetworkManagementClient(credential, SUBSCRIPTION, **options)
    place = Place.of(PUBLIC.with_overrides(), SUBSCRIPTION, GROUP, LOCATION)
    connection = Connection(place.cloud, Login(Method.CLIENT_SECRET, TENANT, CLIENT, CLIENT_SECRET.encode()))

    def parsed(kind):
        return list(list_resources(connection.client(60), place, [kind]))

    def text(value):
        return str(getattr(value, "value", value) or "").lower()

    def common(record):
        return record.name, record.uid, dict(record.tags), record.deleting

    def common_of(model, uid):
        tags = {key.lower(): value or "" for key, value in (model.tags or {}).items()}
        return model.name.lower(), uid, tags, text(model.provisioning_state) == "deleting"

    vms = list(compute.virtual_machines.list(GROUP))
    assert [vm.name.lower() for vm in vms] == arm.vm_names()
    for record, vm in zip(parsed(Kind.VM), vms, strict=True):
        os_disk, scale_set = vm.storage_profile.os_disk, vm.virtual_machine_scale_set
        assert common(record) == common_of(vm, vm.vm_id)
        assert record.created == (vm.time_created and vm.time_created.replace(microsecond=0))
        assert record.size.lower() == text(vm.hardware_profile.vm_size)
        assert record.computer_name == text(vm.os_profile and vm.os_profile.computer_name)
        assert record.os_disk_name == os_disk.name.lower()
        assert record.ephemeral == (os_disk.diff_disk_settings is not None)
        assert set(record.managers) == {text(scale_set and scale_set.id), text(vm.managed_by)} - {""}
    for record, disk in zip(parsed(Kind.DISK), compute.disks.list_by_resource_group(GROUP), strict=True):
        assert common(record) == common_of(disk, disk.unique_id)
        assert (record.vm, record.source) == (text(disk.managed_by), text(disk.creation_data.create_option))
        assert record.in_use == bool(disk.managed_by_extended or text(disk.disk_state) != "unattached")
    for record, nic in zip(parsed(Kind.NIC), network.network_interfaces.list(GROUP), strict=True):
        users = (nic.virtual_machine, nic.private_endpoint, nic.private_link_service, nic.hosted_workloads)
        assert (common(record), record.in_use) == (common_of(nic, nic.resource_guid), any(users))
        assert nic.ip_configurations[0].subnet.id.lower() == f"{record.network}/subnets/nodes"
    for record, address in zip(parsed(Kind.IP), network.public_ip_addresses.list(GROUP), strict=True):
        assert common(record) == common_of(address, address.resource_guid)
        assert record.in_use == bool(address.ip_configuration or address.nat_gateway)
