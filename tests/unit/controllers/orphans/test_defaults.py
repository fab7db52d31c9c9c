"""What `mcm run` does when it is told nothing, or only `--deletion=auto`."""

import pytest

from mcm.controllers.orphans.policy import Deletion, Rules
from mcm.driver import PermissionDeniedError
from mcm.kube.api import Forbidden
from mcm.testing import FakeCloudDriver
from tests.support.world import GRACE, World

DAY = 86400
AUTO = Rules(deletion=Deletion.AUTO)


def leaky(rules, *names):
    world = World(FakeCloudDriver(), rules=rules)
    for name in names:
        world.vm(name, uid=name)
    return world


def stopped(world):
    return sorted(vm.machine_name for vm in world.driver.stopped)


def test_vms_whose_machines_a_restore_lost_wait_for_a_person():
    world = leaky(Rules(), "a", "b", "c")
    for number in range(6):
        world.healthy(f"worker-{number}")

    world.run_past_grace(), world.run(after=7 * DAY)
    assert (world.waiting, stopped(world), world.deleted) == (["a", "b", "c"], [], [])

    world.approve("a"), world.run()
    assert (stopped(world), world.deleted) == ([], ["a"])


def test_auto_stops_a_vm_after_ten_minutes_and_deletes_it_a_day_later():
    world = leaky(AUTO, "leak")

    world.run(), world.run(after=GRACE - 1)
    assert stopped(world) == []
    world.run(after=1), world.run(after=DAY - 1)
    assert (stopped(world), world.deleted) == (["leak"], [])

    world.run(after=1)
    assert world.deleted == ["leak"]


def test_a_quarantine_of_zero_deletes_at_once():
    world = leaky(Rules(deletion=Deletion.AUTO, quarantine=0), "leak")

    world.run_past_grace()

    assert (stopped(world), world.deleted) == ([], ["leak"])


def test_a_vm_that_cannot_be_stopped_waits_out_the_day_and_the_status_says_why():
    world = leaky(AUTO, "leak")
    world.driver.make_unstoppable("fake:///leak")

    world.run_past_grace(), world.run(after=DAY - 1)
    assert (world.deleted, "the cloud cannot stop VM" in world.record("leak").status.message) == ([], True)

    world.run(after=1)
    assert world.deleted == ["leak"]


@pytest.mark.parametrize("stop", ["works", "is refused"])
def test_an_approval_cuts_short_a_quarantine_that_nobody_asked_for(stop):
    world = leaky(AUTO, "approved", "other")
    if stop == "is refused":
        world.driver.fail_stop(PermissionDeniedError("it has stop protection"), times=None)
    world.run_past_grace()

    world.approve("approved"), world.run(after=1)

    assert world.deleted == ["approved"]


def test_an_approval_waits_for_a_quarantine_that_was_asked_for_even_under_a_later_process():
    world = leaky(Rules(deletion=Deletion.AUTO, quarantine=DAY), "leak")
    world.run_past_grace()
    world.restart(rules=Rules())

    world.approve("leak"), world.run(after=DAY - 1)
    assert world.deleted == []

    world.run(after=1)
    assert world.deleted == ["leak"]


def test_a_quarantine_whose_end_cannot_be_read_begins_again_even_if_quarantines_are_off():
    world = leaky(Rules(deletion=Deletion.AUTO, quarantine=60), "leak")
    world.run_past_grace()
    world.edit("leak", status={"quarantinedUntil": "soon"})
    world.restart(quarantine=0)

    world.run_past_grace(), world.run(after=DAY - 1)
    assert world.deleted == []

    world.run(after=1)
    assert world.deleted == ["leak"]


@pytest.mark.parametrize("kind", ["Machine", "OrphanVM"])
@pytest.mark.parametrize("require_all", [None, False])
def test_approval_is_needed_while_rbac_hides_the_neighbours_unless_that_was_accepted(kind, require_all):
    world = World(grace=0, connection={"require_all": require_all})
    world.vm("a"), world.vm("b")
    size, listing = world.cluster.size, world.cluster.list

    def own_namespace_only(read):
        def guarded(resource, *arguments, **options):
            if resource.kind == kind and "default" not in arguments:
                raise Forbidden(kind, "access is denied")
            return read(resource, *arguments, **options)

        return guarded

    world.cluster.size, world.cluster.list = own_namespace_only(size), own_namespace_only(listing)
    world.run(), world.run()
    assert world.deleted == ([] if require_all is None else ["a", "b"])

    world.approve("a"), world.run()
    assert world.deleted == (["a"] if require_all is None else ["a", "b"])
