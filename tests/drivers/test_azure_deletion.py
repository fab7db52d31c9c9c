from contextlib import suppress
from dataclasses import replace

import pytest

from mcm.driver import (
    KEEP_TAG,
    PermissionDeniedError,
    RefusedError,
    UnavailableError,
)
from tests.support.clouds.arm import gardener_tags, node_provider_id, scale_set_id
from tests.support.clouds.arm_api import call
from tests.support.clouds.arm_drivers import RUN_ROLE, arm_fixture, collect, gardener, listed, meanwhile  # noqa: F401
from tests.support.clouds.arm_entra import json_reply
from tests.support.clouds.arm_resources import DISKS, VMS


@pytest.mark.parametrize("delete_option", ["Delete", "Detach"])
def test_deletes_the_vm_with_its_own_parts_and_needs_no_write_permission(arm, delete_option):
    arm.actions = RUN_ROLE
    arm.add_machine("m-etcd", data_disks=[("", 0)])
    others = arm.names()
    arm.add_machine("m", data_disks=[("", 0), ("logs", 1)], delete_option=delete_option)
    arm.attach_volume("m", "pvc-1")
    driver = gardener(arm)

    driver.delete_vm(listed(driver)["m"])

    assert arm.names() == [*others, "pvc-1"]


@pytest.mark.parametrize("name", ["pvc-1", "m-1-data-disk"])
@pytest.mark.parametrize("origin", [{}, {"csi": False}, {"disk_group": "volumes"}])
def test_never_deletes_a_volume_even_with_the_tags_and_a_delete_option(arm, name, origin):
    arm.add_machine("m", data_disks=[("", 0)])
    arm.attach_volume("m", name, delete_option="Delete", **origin)
    driver = gardener(arm, data_disks=[("", 0)])

    collect(driver)
    collect(driver)

    assert sorted(arm.deleted) == ["m", "m-0-data-disk", "m-nic", "m-os-disk"]


def test_a_volume_named_as_the_class_names_its_disks_is_spared_by_its_tags(arm):
    arm.add_machine("m")
    arm.attach_volume("m", "m-0-data-disk", delete_option="Delete")
    driver = gardener(arm, data_disks=[("", 0)])

    collect(driver)
    collect(driver)

    assert arm.names() == ["m-0-data-disk"]


def test_deletes_a_data_disk_that_the_class_made_ahead_of_the_vm(arm):
    arm.add_machine("m")
    arm.attach_volume("m", "m-image-0-data-disk", csi=False)

    collect(gardener(arm, data_disks=[("image", 0)]))

    assert arm.names() == []


def test_deletes_a_vm_whose_os_disk_is_no_resource(arm):
    arm.add_machine("ephemeral")
    arm.remove(DISKS, "ephemeral-os-disk")

    collect(gardener(arm))

    assert arm.names() == []


@pytest.mark.parametrize(
    ("fault", "raised"),
    [
        (lambda arm: setattr(arm, "actions", RUN_ROLE), PermissionDeniedError),
        (lambda arm: arm.failing_operations.update(m="InternalExecutionError"), UnavailableError),
        (lambda arm: arm.fail(json_reply(200, {}), when=call("PATCH")), RefusedError),
    ],
)
def test_keeps_a_vm_whose_volume_cannot_be_set_to_detach(arm, fault, raised):
    arm.add_machine("m")
    arm.attach_volume("m", "pvc-1", delete_option="Delete")
    arm.add_machine("plain")
    driver = gardener(arm)
    vms = listed(driver)
    fault(arm)

    driver.delete_vm(vms["plain"])
    with pytest.raises(raised):
        driver.delete_vm(vms["m"])

    assert arm.names() == ["m", "m-nic", "m-os-disk", "pvc-1"]


@pytest.mark.parametrize("when", [call("PATCH"), call("GET", "m-os-disk"), call("GET", "m-nic")])
def test_spares_a_volume_that_is_attached_during_the_deletion(arm, when):
    arm.add_machine("m")
    arm.attach_volume("m", "pvc-1", delete_option="Delete")
    driver = gardener(arm)

    with suppress(RefusedError), meanwhile(arm, driver, listed(driver)["m"], when):
        arm.attach_volume("m", "pvc-2", delete_option="Delete")
    collect(driver)

    assert arm.names() == ["pvc-1", "pvc-2"]


CHANGES = {
    "keep tag": (VMS, "m", lambda vm: vm["tags"].update({KEEP_TAG: ""})),
    "keep tag on a disk": (DISKS, "m-os-disk", lambda disk: disk["tags"].update({KEEP_TAG: ""})),
    "another cluster": (VMS, "m", lambda vm: vm.update(tags=gardener_tags("other"))),
    "no tags": (VMS, "m", lambda vm: vm.pop("tags")),
    "scale set": (
        VMS,
        "m",
        lambda vm: vm["properties"].update(virtualMachineScaleSet={"id": scale_set_id("x")}),
    ),
    "manager": (VMS, "m", lambda vm: vm.update(managedBy="/another/manager")),
    "owner tag": (VMS, "m", lambda vm: vm["tags"].update({"karpenter.sh_nodepool": "x"})),
}


@pytest.mark.parametrize("change", CHANGES)
def test_refuses_a_vm_that_changed_since_it_was_listed(arm, change):
    arm.add_machine("m")
    arm.add_machine("plain")
    driver = gardener(arm)
    vms = listed(driver)
    resource_type, name, edit = CHANGES[change]
    with arm.edit(resource_type, name) as resource:
        edit(resource)

    driver.delete_vm(vms["plain"])
    with pytest.raises(RefusedError, match=r"/m .*; the next pass judges it afresh"):
        driver.delete_vm(vms["m"])

    assert arm.names() == ["m", "m-nic", "m-os-disk"]


def test_deletes_a_member_of_the_scale_set_of_its_class(arm):
    arm.add_machine("ours", scale_set="vmo-a")
    arm.add_machine("sibling", scale_set="vmo-b")

    collect(gardener(arm, scale_set="vmo-a"))

    assert arm.vm_names() == ["sibling"]


@pytest.mark.parametrize(
    "when", [call("GET", "/m"), call("GET", "m-os-disk"), lambda request: "/operations/" in request.path]
)
def test_spares_a_machine_that_is_re_created_during_the_deletion(arm, when):
    arm.add_machine("m", delete_option="Detach")
    driver = gardener(arm)

    with suppress(RefusedError), meanwhile(arm, driver, listed(driver)["m"], when):
        if arm.vm_names():
            arm.remove(VMS, "m")
        arm.add_machine("m")

    assert arm.names() == ["m", "m-nic", "m-os-disk"]
    assert arm.deleted == ["m"]


@pytest.mark.parametrize("change", [{"uid": ""}, {"provider_id": node_provider_id("m", group="other")}])
def test_refuses_a_vm_that_it_cannot_have_listed(arm, change):
    arm.add_machine("m")
    driver = gardener(arm)

    with pytest.raises(RefusedError):
        driver.delete_vm(replace(listed(driver)["m"], **change))
    assert arm.vm_names() == ["m"]


@pytest.mark.parametrize(
    ("scope", "left"),
    [
        ((), ["m", "m-nic", "m-os-disk"]),
        ((VMS, "m"), ["m", "m-nic", "m-os-disk"]),
        ((DISKS, "m-os-disk"), ["m-os-disk"]),
    ],
)
def test_a_lock_refuses_the_deletion_until_it_is_lifted(arm, scope, left):
    arm.add_machine("m", delete_option="Detach")
    arm.lock(*scope)
    driver = gardener(arm)

    with pytest.raises(RefusedError, match="ScopeLocked; remove the lock"):
        collect(driver)
    assert arm.names() == left

    arm.locks.clear()
    collect(driver)
    assert arm.names() == []


def test_deletes_the_nic_of_a_vm_that_never_came_to_be_mcm_544(arm):
    arm.add_nic("failed-nic")
    arm.add_machine("worker")
    driver = gardener(arm)
    vm = listed(driver)["failed"]

    driver.delete_vm(vm)
    driver.delete_vm(vm)

    assert arm.deleted == ["failed-nic"]


def test_a_reserved_nic_is_tried_once_and_holds_up_nothing_else_karpenter_azure_92(arm):
    arm.add_nic("failed-nic")
    arm.add_disk("failed-os-disk")
    arm.reserved_nics.add("failed-nic")
    arm.add_machine("leaked")
    driver = gardener(arm)
    vms = listed(driver)

    with pytest.raises(RefusedError, match="NicReservedForAnotherVm"):
        driver.delete_vm(vms["failed"])
    driver.delete_vm(vms["leaked"])

    assert len([request for request in arm.requests if call("DELETE", "failed-nic")(request)]) == 1
    assert listed(driver) == {"failed": vms["failed"]}
    arm.reserved_nics.clear()
    collect(driver)
    assert arm.names() == []


LEFTOVER_CHANGES = {
    "its VM came": lambda arm: arm.add_vm("m", {}, os_disk="another"),
    "an untagged VM came": lambda arm: (arm.add_vm("x", {}), rename(arm, "x", "m")),
    "NIC made anew": lambda arm: arm.add_nic("m-nic"),
    "keep tag": lambda arm: edit(arm, lambda disk: disk["tags"].update({KEEP_TAG: ""})),
    "other tags": lambda arm: edit(arm, lambda disk: disk.update(tags=gardener_tags("other"))),
    "attached": lambda arm: edit(arm, lambda disk: disk.update(managedBy="/another/vm")),
}


def edit(arm, change):
    with arm.edit(DISKS, "m-os-disk") as disk:
        change(disk)


def rename(arm, old, new):
    with arm.edit(VMS, old) as vm:
        vm.update(name=new, id=vm["id"].removesuffix(old) + new)


@pytest.mark.parametrize("change", LEFTOVER_CHANGES)
def test_refuses_leftovers_that_changed_since_they_were_listed(arm, change):
    arm.add_nic("m-nic")
    arm.add_disk("m-os-disk")
    arm.add_nic("plain-nic")
    driver = gardener(arm)
    vms = listed(driver)
    LEFTOVER_CHANGES[change](arm)

    driver.delete_vm(vms["plain"])
    with pytest.raises(RefusedError):
        driver.delete_vm(vms["m"])

    assert arm.deleted == ["plain-nic"]


def test_deletes_only_the_leftovers_that_were_listed(arm):
    arm.add_disk("m-os-disk")
    driver = gardener(arm)
    vm = listed(driver)["m"]
    arm.add_nic("m-nic")

    assert listed(driver)["m"].uid != vm.uid
    driver.delete_vm(vm)

    assert arm.names() == ["m-nic"]


@pytest.mark.parametrize("has_vm", [True, False])
def test_a_keep_tag_on_a_detached_part_protects_the_rest_even_after_the_listing(arm, has_vm):
    for name in ("m", "plain"):
        arm.add_machine(name) if has_vm else arm.add_nic(f"{name}-nic")
    driver = gardener(arm, data_disks=[("etcd", 0)])
    vms = listed(driver)
    # `az resource tag` replaces all other tags.
    arm.add_disk("m-etcd-0-data-disk", {KEEP_TAG: ""})

    driver.delete_vm(vms["plain"])
    with pytest.raises(RefusedError, match="keep tag"):
        driver.delete_vm(vms["m"])

    assert {name: vm.protected for name, vm in listed(driver).items()} == {"m": True}
    assert "m-nic" in arm.names()


@pytest.mark.parametrize("change", ["made anew", "keep tag", "other tags"])
def test_spares_a_part_that_changes_while_its_vm_is_being_deleted(arm, change):
    arm.add_machine("m", delete_option="Detach")
    driver = gardener(arm)

    with suppress(RefusedError), meanwhile(arm, driver, listed(driver)["m"], call("DELETE", "m-nic")):
        if change == "made anew":
            arm.add_disk("m-os-disk")
        else:
            LEFTOVER_CHANGES[change](arm)

    assert arm.names() == ["m-os-disk"]
