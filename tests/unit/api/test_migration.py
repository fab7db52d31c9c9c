"""Records as releases 0.1.0 and 0.2.0 wrote them, and as a backup tool restores them."""

import json
from pathlib import Path

import pytest

from mcm.api.guarded_cluster import read_guarded_cluster
from mcm.api.orphan_vm import PREFIX, VM_LABEL
from mcm.commands.requests import keeps
from mcm.commands.requests.lookup import RecordFinder
from mcm.commands.requests.requester import Requester
from mcm.commands.status.summary import read_history, read_status
from mcm.driver import PowerState
from mcm.kube.resources import GUARDED_CLUSTERS, ORPHAN_VMS
from mcm.testing import FakeCloudDriver
from mcm.text import format_time
from tests.support.world import NO_BREAKER, World

FIXTURES = Path(__file__).parents[2] / "fixtures"
SAVED_AFTER = 3721
"""Seconds on the fake clock when the records of 0.2.0 were saved."""


def open_records(fixture, *, edit=lambda record: None, **options):
    """A world with the fixture's records, and with the VMs that they describe."""
    world = World(FakeCloudDriver(), **{"limits": NO_BREAKER, "grace": 0} | options)
    for stored in json.loads((FIXTURES / fixture).read_text()):
        if stored.get("kind") == "GuardedCluster":
            continue
        state = stored["status"]["state"]
        if state != "Deleted":
            power = PowerState.STOPPED if state == "Quarantined" else PowerState.RUNNING
            world.vm(stored["spec"]["vmID"], uid=stored["spec"]["uid"], state=power)
        edit(stored)
        name = world.cluster.create(ORPHAN_VMS, stored, "default")["metadata"]["name"]
        if approved := stored["spec"].get("approvedAt"):  # or it would pass for a restore from a backup
            world.cluster.patch(ORPHAN_VMS, name, {"metadata": {"creationTimestamp": approved}}, "default")
    return world


def raw(world):
    return world.cluster.list(ORPHAN_VMS, dict).items


def history(world, vm):
    entries = (each for each in read_history(world.manual.connection) if each.machine == vm)
    return [(each.action, each.request and (each.request.user, each.request.reason)) for each in entries]


def test_records_of_0_1_0_are_obeyed_and_converted():
    world = open_records("orphanvms-0.1.0.json")
    assert world.record("approved").status.needs_approval == "MassDeletion"

    world.run()

    assert world.deleted == ["approved", "due"]
    assert (world.state("kept"), world.state("kept-until"), len(world.records)) == ("Kept", "Kept", 4)
    assert world.record("due").status.suspect_since == "2025-12-31T23:00:00Z"
    assert all(VM_LABEL in each["metadata"]["labels"] for each in raw(world))


@pytest.mark.parametrize("converted", [False, True])
def test_people_see_the_names_reasons_and_history_of_0_2_0(converted):
    world = open_records("records-0.2.0.json", quarantine=3600)
    world.clock.advance(SAVED_AFTER)
    if converted:
        world.run(wait=False)

    shown = {each.machine: each for each in read_status(world.manual.connection).clusters[0].records}

    assert (shown["kept"].keep.user, shown["kept"].keep.reason) == ("alice", "reading its logs")
    assert (shown["approved"].approval.user, shown["approved"].approval.reason) == ("alice", "left by a test")
    assert (shown["quarantined"].stop, shown["quarantined"].due_at) == ("confirmed", "2026-01-01T02:01:01Z")
    assert history(world, "kept") == [
        ("keep", ("alice", "a first look")),
        ("keep", ("alice", "reading its logs")),
    ]
    approval = ("alice", "a failed join")
    assert history(world, "deleted") == [(each, approval) for each in ("approve", "Quarantined", "Deleted")]


def test_what_was_under_way_in_0_2_0_goes_on_and_each_record_is_converted_once():
    world = open_records("records-0.2.0.json")

    world.run(after=SAVED_AFTER), world.run(after=600), world.run()
    assert (world.deleted, [each.machine_name for each in world.driver.started]) == (
        ["approved"],
        ["restored"],
    )
    assert world.waiting == [f"held-{number}" for number in range(6)]
    assert not any("annotations" in each["metadata"] for each in raw(world))

    writes = world.cluster.writes
    world.run(after=2939)
    assert (world.deleted, world.cluster.writes) == (["approved"], writes)
    world.run(after=1)
    assert (world.deleted, world.state("kept")) == (["approved", "quarantined"], "Kept")


def test_a_command_leaves_the_annotations_to_a_controller_of_0_2_0_that_still_runs():
    world = open_records("records-0.2.0.json")
    world.clock.advance(SAVED_AFTER)
    connection, before = world.manual.connection, world.record("quarantined").metadata.annotations

    keeps.keep(Requester(connection=connection, user="bob"), RecordFinder(connection), "quarantined")
    assert world.record("quarantined").metadata.annotations == before

    world.run()
    record = world.record("quarantined")
    assert ([each.user for each in record.spec.requests], record.unconverted) == (["alice", "bob"], None)
    assert record.status.last_signed.startswith("keep by bob")


def test_a_restore_by_a_command_of_0_2_0_starts_the_vm_of_a_converted_record():
    world = open_records("records-0.2.0.json")
    world.run(after=SAVED_AFTER)

    at = format_time(world.clock.now())
    notes = {PREFIX + "requests": f"{at}\trestore\tforever\tbob\t"}
    world.edit("quarantined", metadata={"annotations": notes}, spec={"keep": True, "approvedAt": None})
    world.run()

    assert [each.machine_name for each in world.driver.started] == ["restored", "quarantined"]


def test_annotations_that_cannot_be_read_shorten_no_wait():
    def garble(stored):
        notes = stored["metadata"]["annotations"]
        notes |= {
            PREFIX + name: "soon"
            for name in ("quarantined-until", "actions", "requests")
            if PREFIX + name in notes
        }

    world = open_records("records-0.2.0.json", edit=garble, quarantine=3600)

    world.run(after=SAVED_AFTER + 3600), world.run(after=3599)
    assert (world.deleted, "soon" in json.dumps(raw(world))) == ([], False)
    world.run(after=1)
    assert world.deleted == ["approved", "quarantined"]


@pytest.mark.parametrize("failing", [False, True])
def test_a_doubt_about_the_target_moves_to_the_guarded_cluster(failing):
    world = open_records("wrong-target-0.2.0.json")
    world.cluster.fail("patch", GUARDED_CLUSTERS.kind, times=2) if failing else None
    world.approve("leak")

    for _ in range(4):
        world.restart(grace=0), world.run()
    assert read_guarded_cluster(world.cluster, "default").status.wrong_target
    assert (world.deleted, world.record("leak").unconverted) == ([], None)

    world.cluster.add_machine("anchor", provider_id="fake:///anchor", node="ours")
    world.cluster.add_node("ours"), world.run()
    assert world.deleted == ["leak"]


@pytest.mark.parametrize("fixture", ["orphanvms-0.1.0.json", "records-0.2.0.json"])
def test_a_record_without_its_status_keeps_its_keep_and_needs_a_new_approval(fixture):
    world = open_records(fixture, edit=lambda stored: stored.pop("status"))
    world.vm("new")

    world.run(after=SAVED_AFTER), world.restart(grace=0, limits=NO_BREAKER), world.run()
    assert (world.deleted, world.state("kept"), "approved" in world.waiting) == (["new"], "Kept", True)
    assert "Unreachable" not in [each.status.state for each in world.records]

    world.edit("kept", spec={"keep": None}), world.approve("approved"), world.run()
    assert (world.deleted, world.state("kept")) == (["approved", "new"], "AwaitingApproval")
