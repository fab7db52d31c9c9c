"""Scripted sweeps. The oracle judges each change, and each story ends with a deletion that must happen."""

import pytest

from mcm.driver import UnavailableError
from tests.simulation.sweep.oracle import WAIT
from tests.simulation.sweep.world import Setup, World


def left(world):
    return set(world.cloud.resources) - {"neighbour", "its-volume", "undated"}


def finish(world):
    """Take both steps, and return what they leave."""
    world.run("stop"), world.elapse(WAIT + 2), world.run("delete")
    return left(world)


def marked(**setup):
    world = World(Setup(**setup))
    world.run("stop"), world.elapse(WAIT + 2)
    return world


@pytest.mark.parametrize("crash_at", range(0, 27, 2))
def test_no_sequence_of_plain_sweeps_crashes_and_retries_deletes_anything(crash_at):
    world = World(Setup())
    world.at_change(crash_at, world.crash)
    for _ in range(3):
        world.run("stop"), world.elapse(2 * WAIT)

    assert finish(world) == set()


def test_a_sweep_deletes_nothing_unmarked_and_nothing_early():
    world = World(Setup(garden=True))
    world.run("delete"), world.run("stop", ()), world.elapse(WAIT - 60), world.run("delete", ())
    world.elapse(120), world.run("stop", dry_run=True), world.run("delete")

    assert "vm-0" in left(world)  # the bastion is asked for now, and is not marked
    world.run("delete", ("leftovers", "volumes"))
    assert "vm-0" not in left(world) and finish(world) == set()


def test_a_sweep_deletes_no_vm_whose_stop_never_reached_the_cloud():
    world = World(Setup(vms=1, garden=True))
    world.cloud.fail("stop_resource", UnavailableError("the cloud is down"))
    world.run("stop"), world.elapse(WAIT + 2), world.run("delete")

    assert finish(world) == set()


@pytest.mark.parametrize(
    ("records_starts", "events"),
    [
        (False, [("start_vm", "vm-0"), ("run", "delete", ("snapshots",)), ("stop_vm", "vm-0")]),
        (True, [("start_vm", "vm-0"), ("stop_vm", "vm-0")]),
        (True, [("start_vm", "vm-1"), ("stop_vm", "vm-1")]),
        (True, [("create", "disk")]),
        (True, [("attach_foreign_disk", "vm-1")]),
    ],
)
def test_after_a_sign_of_life_a_sweep_begins_again(records_starts, events):
    world = marked(records_starts=records_starts)
    for name, *arguments in events:
        getattr(world, name)(*arguments)

    world.run("delete"), world.run("stop", ()), world.elapse(WAIT + 2), world.run("delete", ("snapshots",))

    assert "snapshot" in left(world) and "vm-0" not in left(world)


def test_a_sweep_that_begins_anew_voids_the_marks_that_it_does_not_renew():
    world = marked()
    world.create("disk")

    world.run("stop", ()), world.elapse(WAIT + 2), world.run("delete", ("snapshots",))

    assert "snapshot" in left(world) and "vm-0" not in left(world)


def test_a_sweep_takes_only_the_kinds_that_were_asked_for():
    world = marked(garden=True)

    for flag in ("leftovers", "bastion", "snapshots", "network", "bucket", "addresses"):
        world.run("delete", ("leftovers", flag))

    assert left(world) == {"volume", "data"}


@pytest.mark.parametrize("managed", [False, True])
@pytest.mark.parametrize("event", ["revive", "lose_witness"])
def test_a_sweep_halts_when_its_witness_changes(event, managed):
    world = marked(managed=managed)
    before = left(world)
    world.at_change(1, lambda: (getattr(world, event)(), world.elapse(40)))

    world.run("delete"), world.run("now")

    assert len(before - left(world)) == 1


@pytest.mark.parametrize(
    ("event", "spared"),
    [(("keep", "vm-1"), "vm-1"), (("restore_volume", "data"), "data"), (("hide_volumes",), "volume")],
)
def test_a_sweep_spares_what_a_witness_claims(event, spared):
    world = marked()
    getattr(world, event[0])(*event[1:])

    world.run("delete")

    assert spared in left(world) and "vm-0" not in left(world)


def test_a_sweep_leaves_the_data_of_a_shoot_that_may_be_hibernated():
    assert finish(World(Setup(vms=0))) == {"volume", "snapshot"}


@pytest.mark.parametrize("shared", [False, True])
def test_a_sweep_leaves_a_network_that_serves_somebody_else(shared):
    world = World(Setup(shared_network=shared))
    if not shared:
        world.move_in()

    assert finish(world) - {"lodger"} == {"vpc", "subnet", "nat", "address", "nodes", "front"}


def test_an_undone_sweep_starts_its_own_vms_and_keeps_a_mark_until_one_runs():
    world = World(Setup())
    world.stop_vm("vm-2"), world.run("stop"), world.fail_next_start()

    world.run("undo"), world.run("undo")

    assert world.oracle.seen["start vm"] == 2 and finish(world) == set()
