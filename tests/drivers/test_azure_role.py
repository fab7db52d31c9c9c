"""Each feature asks Azure for exactly the actions that docs/azure.md lists for it."""

import re
from contextlib import contextmanager
from pathlib import Path

from mcm.driver import BASIC_KINDS, KEEP_TAG, LOCK_MARK
from tests.support.clouds.arm_drivers import (  # noqa: F401
    arm_fixture,
    cluster_api,
    collect,
    gardener,
    inventory_fixture,
    listed,
)
from tests.support.clouds.arm_resources import IPS, NICS, VMS

PAGE = Path(__file__).parents[2] / "docs/azure.md"

SCAN, DELETING, CLUSTER_API = "`scan`, and all of the below", "deleting", "Cluster API"
OPERATIONS, DETACHING = "following an operation (optional)", "setting a disk to `Detach` (optional)"
QUARANTINE, LOCKING = "quarantine", "locks"
AUDIT, SWEEP_STOPPING, SWEEP_DELETING = "`audit`", "`sweep`: stopping and `--undo`", "`sweep`: deleting"
LEFTOVERS, SPARING = "`sweep --leftovers`", "`sweep`: sparing a VM's disk or NIC"
SWEEP = (AUDIT, QUARANTINE, SWEEP_STOPPING, SWEEP_DELETING)


def documented_rows():
    section = PAGE.read_text().partition("\n## Permissions\n")[2].partition("\n## ")[0]
    rows = re.findall(r"(?m)^\| (.+?) \| (.*`Microsoft\..*) \|$", section)
    return {feature: set(re.findall(r"`(Microsoft\.[\w./]+)`", actions)) for feature, actions in rows}


def actions_of(*features):
    rows = documented_rows()
    return set().union(*(rows[each] for each in features))


@contextmanager
def role(arm, *features, besides=(), optional=()):
    """Grant these rows. The block must use every action of `features`, and ask for none outside the rows.

    It need not use the rows in `besides`. It may ask for those in `optional`, which are refused.
    """
    arm.actions = actions_of(*features, *besides)
    arm.calls.clear()
    yield
    assert set(arm.calls) - arm.actions - actions_of(*optional) == set(), "asked for, but not documented"
    assert actions_of(*features) - set(arm.calls) == set(), "documented, but not asked for"


def everything(inventory):
    return {each.name: each for kind in BASIC_KINDS for each in inventory.list_resources(kind, "")}


def test_every_documented_row_has_a_test():
    controller = {SCAN, DELETING, CLUSTER_API, OPERATIONS, DETACHING, QUARANTINE, LOCKING}

    assert documented_rows().keys() == controller | {*SWEEP, LEFTOVERS, SPARING}


def test_scanning(arm):
    arm.add_machine("m")

    with role(arm, SCAN):
        assert list(listed(gardener(arm))) == ["m"]


def test_deleting_follows_the_operations_of_vms_disks_and_nics(arm):
    arm.add_machine("m", delete_option="Detach")

    with role(arm, SCAN, DELETING, OPERATIONS):
        collect(gardener(arm))

    assert arm.names() == []


def test_deleting_works_without_the_optional_rows(arm):
    arm.add_machine("m", delete_option="Detach")

    with role(arm, SCAN, DELETING, optional=[OPERATIONS]):
        collect(gardener(arm))

    assert arm.names() == []


def test_cluster_api(arm):
    arm.add_cluster_api_machine("m", data_disks=["etcd"], public_ip=True)
    driver = cluster_api(arm)
    arm.actions = actions_of(SCAN) | {f"{IPS}/read"}
    vm = listed(driver)["m"]

    with role(arm, SCAN, DELETING, CLUSTER_API, OPERATIONS):
        driver.delete_vm(vm)

    assert arm.names() == []


def test_setting_a_disk_to_detach(arm):
    arm.add_machine("m")
    arm.attach_volume("m", "pvc-1", delete_option="Delete")

    with role(arm, DETACHING, besides=[SCAN, DELETING], optional=[OPERATIONS]):
        collect(gardener(arm))

    assert arm.names() == ["pvc-1"]


def test_quarantine(arm):
    arm.add_machine("m")
    driver = gardener(arm)

    with role(arm, SCAN, QUARANTINE, optional=[OPERATIONS]):
        driver.stop_vm(listed(driver)["m"])
        assert arm.power("m") == "deallocated"
        driver.start_vm(listed(driver)["m"])

    assert arm.power("m") == "running"


def test_locking_and_deleting_a_locked_vm(arm):
    arm.add_machine("m")
    driver = gardener(arm)

    with role(arm, SCAN, LOCKING):
        vm = listed(driver)["m"]
        driver.list_locks([vm]), driver.lock_vm(vm), driver.unlock_vm(vm), driver.lock_vm(vm)
    assert arm.lock_names("m") == [LOCK_MARK]
    with role(arm, besides=[SCAN, DELETING, LOCKING], optional=[OPERATIONS]):
        driver.delete_vm(vm)

    assert arm.names() == []


def test_audit(arm, inventory):
    arm.add_machine("m")

    with role(arm, AUDIT):
        assert inventory.list_regions()
        assert everything(inventory).keys() == {"m", "m-nic", "m-os-disk"}


def test_a_sweep_stops_and_undoes(arm, inventory):
    arm.add_machine("m")

    with role(arm, QUARANTINE, SWEEP_STOPPING, besides=[AUDIT], optional=[OPERATIONS]):
        vm = everything(inventory)["m"]
        inventory.set_sweep_tag(vm, "stopped"), inventory.stop_resource(vm)
        assert arm.power("m") == "deallocated"
        inventory.start_resource(vm), inventory.set_sweep_tag(vm, "")

    assert arm.power("m") == "running"


def test_a_sweep_deletes_a_locked_vm_its_parts_and_the_leftovers(arm, inventory):
    arm.add_machine("m", delete_option="Detach")
    arm.lock(VMS, "m", called=LOCK_MARK)
    address = arm.add_public_ip("web", {"k8s-azure-cluster-name": "shoot", "k8s-azure-service": "a/web"})
    arm.add_load_balancer("shoot", public_ip=address)
    found = everything(inventory)

    with role(arm, SWEEP_DELETING, besides=SWEEP, optional=[OPERATIONS]):
        for name in ("m", "m-nic", "m-os-disk"):
            inventory.delete_resource(found[name])
    with role(arm, LEFTOVERS, besides=SWEEP):
        for name in ("shoot", "web"):
            inventory.delete_resource(found[name])

    assert arm.names() == []


def test_a_sweep_spares_a_nic(arm, inventory):
    arm.add_machine("m")
    with arm.edit(NICS, "m-nic") as nic:
        nic["tags"][KEEP_TAG] = ""
    found = everything(inventory)

    with role(arm, SPARING, besides=SWEEP, optional=[OPERATIONS]):
        inventory.delete_resource(found["m"], [found["m-os-disk"]])

    assert arm.names() == ["m-nic"]
