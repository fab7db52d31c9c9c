"""Each feature asks Azure for exactly the actions that docs/azure.md lists for it."""

import re
from contextlib import contextmanager
from pathlib import Path

import pytest

from mcm.driver import KEEP_TAG, LOCK_MARK, UnavailableError
from mcm_azure.inventory.kinds import KINDS
from tests.support.clouds.arm_drivers import (  # noqa: F401
    arm_fixture,
    cluster_api,
    collect,
    everything,
    gardener,
    inventory_fixture,
    listed,
)
from tests.support.clouds.arm_resources import IPS, NICS, VMS

PAGE = Path(__file__).parents[2] / "docs/azure.md"

SCAN, DELETING, CLUSTER_API = "`scan`, and all below", "deleting", "Cluster API"
OPERATIONS, DETACHING = "following operations (optional)", "setting `Detach` (optional)"
QUARANTINE, LOCKING = "quarantine", "locks"
AUDIT, SWEEP_STOPPING, SWEEP_DELETING = "`audit`", "`sweep`", "`sweep --delete`"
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


def test_every_documented_row_has_a_test():
    controller = {SCAN, DELETING, CLUSTER_API, OPERATIONS, DETACHING, QUARANTINE, LOCKING}

    assert documented_rows().keys() == controller | {*SWEEP}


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


def test_setting_a_disk_and_a_nic_to_detach(arm, inventory):
    for name in ("collected", "swept"):
        arm.add_machine(name)
    arm.attach_volume("collected", "pvc-1", delete_option="Delete")
    with arm.edit(NICS, "swept-nic") as nic:
        nic["tags"][KEEP_TAG] = ""
    driver, found = gardener(arm), everything(inventory)

    with role(arm, DETACHING, besides=SWEEP, optional=[OPERATIONS]):
        inventory.delete_resource(found["swept"], [found["swept-os-disk"]])
    with role(arm, besides=[SCAN, DELETING, DETACHING], optional=[OPERATIONS]):
        driver.delete_vm(listed(driver)["collected"])

    assert arm.names() == ["pvc-1", "swept-nic"]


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
    arm.add_scale_set("pool", instances=1, group=arm.add_aks_cluster("prod"))

    with role(arm, AUDIT):
        assert inventory.list_regions()
        assert [cluster.name for cluster in inventory.list_managed_clusters("")] == ["prod"]
        assert everything(inventory).keys() == {"m", "m-nic", "m-os-disk", "pool_0", "pool_0_osdisk_1"}


def test_a_sweep_stops_and_undoes(arm, inventory):
    arm.add_machine("m")

    with role(arm, QUARANTINE, SWEEP_STOPPING, besides=[AUDIT], optional=[OPERATIONS]):
        vm = everything(inventory)["m"]
        inventory.set_sweep_tag(vm, "stopped"), inventory.stop_resource(vm)
        assert arm.power("m") == "deallocated"
        inventory.start_resource(vm), inventory.set_sweep_tag(vm, "")

    assert arm.power("m") == "running"


def test_a_sweep_deletes_every_kind_and_a_locked_vm(arm, inventory):
    arm.add_machine("m", delete_option="Detach")
    arm.lock(VMS, "m", called=LOCK_MARK)
    arm.add_load_balancer("balancer", public_ip=arm.add_public_ip("address", {}))
    arm.add_snapshot("snapshot")
    serving = [arm.add_nat_gateway("gateway"), arm.add_security_group("rules"), arm.add_route_table("routes")]
    arm.add_network("cluster", served_by=serving)
    found = everything(inventory)
    assert {each.kind for each in found.values()} == set(KINDS)

    with role(arm, SWEEP_DELETING, LOCKING, besides=SWEEP, optional=[OPERATIONS]):
        arm.failing_operations["m"] = "InternalExecutionError"
        with pytest.raises(UnavailableError):
            inventory.delete_resource(found["m"])
        for each in sorted(found.values(), key=lambda each: each.kind == "ip"):
            inventory.delete_resource(each)

    assert arm.names() == []
