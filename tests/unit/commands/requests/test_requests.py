"""What a person asks for: approve, keep, restore, pause and resume, and how the status tells it."""

from datetime import timedelta

import pytest

from mcm.api.orphan_vm import MAX_REQUESTS, VM_LABEL
from mcm.commands.requests import approvals, keeps, pauses
from mcm.commands.requests.approvals import Outlook
from mcm.commands.requests.keeps import Start
from mcm.commands.requests.lookup import RecordFinder
from mcm.commands.status.overview import Overview, Presence
from mcm.commands.status.summary import Request, read_history, read_status
from mcm.driver import PowerState, UnavailableError
from mcm.errors import Failure
from mcm.kube.api import Conflict, Forbidden
from mcm.kube.resources import GUARDED_CLUSTERS, LEASES, ORPHAN_VMS
from mcm.sources.vm_records import read_records_of
from mcm.testing import FakeCloudDriver
from mcm.text import format_time
from tests.support.person import Person, leaky
from tests.support.world import GRACE, World

UNSIGNED = Request(signed=False)


def quarantined(*names):
    world = leaky(*names, quarantine=3600)
    world.run(after=GRACE), world.run()
    return world


def hold_lease(world, namespace="mcm-system", name="shard-a"):
    spec = {
        "holderIdentity": "pod-1",
        "leaseDurationSeconds": 15,
        "renewTime": format_time(world.clock.now()),
    }
    world.cluster.create(LEASES, {"metadata": {"name": name}, "spec": spec}, namespace)
    world.cluster.patch(
        GUARDED_CLUSTERS, "default", {"status": {"lease": f"{namespace}/{name}"}}, "default", status=True
    )


def test_the_history_says_on_whose_word_each_vm_was_deleted():
    world = leaky("signed", "patched", "automatic")
    ann = Person(world)
    ann.approve("signed"), world.run(after=1)
    ann.approve("patched"), ann.ask(approvals.undo_approval, "patched")
    world.approve("patched")  # in the same second, so with the very time that ann signed
    assert ann.sees("patched").approval == UNSIGNED
    world.run(after=1), world.run(after=GRACE)

    deletions = {
        each.machine: each.request for each in read_history(ann.connection) if each.action == "Deleted"
    }
    assert deletions == {"signed": Request(True, "ann", "because"), "patched": UNSIGNED, "automatic": None}
    assert {"Approved", "ApprovalUndone"} <= set(world.events)


def test_the_history_of_one_second_is_in_the_order_of_cause_and_effect():
    world = leaky("wanted", approval_only=True, quarantine=3600)
    ann = Person(world)
    ann.ask(keeps.keep, "wanted"), ann.ask(keeps.undo_keep, "wanted"), ann.approve("wanted")
    world.run(), world.run()
    ann.restore("wanted")
    world.run(), world.run()

    history = read_history(ann.connection)
    assert len({each.at for each in history}) == 1
    told = ["keep", "undo-keep", "approve", "Quarantined", "restore", "start"]
    assert [each.action for each in history] == told


def test_a_later_unsigned_request_is_not_put_under_an_earlier_name():
    world = leaky("a", "b", approval_only=True)
    ann = Person(world)
    ann.approve("a"), ann.ask(keeps.keep, "b", 60)
    assert ann.sees("a").approval == ann.sees("b").keep == Request(True, "ann", "because")

    world.clock.advance(5)
    world.approve("a"), world.edit("b", spec={"keep": True})
    assert ann.sees("a").approval == ann.sees("b").keep == UNSIGNED


def test_the_history_is_bounded_and_outlives_the_controllers_writes():
    world = leaky("leak")
    for number in range(MAX_REQUESTS + 2):
        Person(world, user=f"user\t{number}").ask(keeps.keep, "leak")
        world.run(after=1)
    assert Person(world).history() == [("keep", f"user\t{number}") for number in range(2, MAX_REQUESTS + 2)]


@pytest.mark.parametrize("reason", ["two\nlines", "\x1b[2J", "\u202eevil", "x" * 201])
def test_a_reason_is_one_short_line(reason):
    with pytest.raises(ValueError, match="one line of plain text"):
        Person(World(), reason=reason)


def test_an_undone_approval_deletes_nothing_unless_the_deletion_had_begun():
    world = leaky("wanted", "late", approval_only=True)
    ann, refusals = Person(world), []
    ann.approve("wanted"), ann.approve("late")
    world.run(wait=False)
    ann.ask(approvals.undo_approval, "wanted")
    world.driver.on_delete(lambda *_: refusals.append(ann.refusal(approvals.undo_approval, "late")))
    world.finish()

    assert world.deleted == ["late"]
    assert "its deletion had begun" in refusals[0]


def test_a_selection_names_the_breaker_and_the_suspects_without_a_record():
    world = leaky(*"abcd")
    world.cluster.patch(GUARDED_CLUSTERS, "default", {"status": {"unrecorded": 7}}, "default", status=True)
    selection = Person(world).select()
    assert (len(selection.records), selection.unrecorded) == (4, {"default": 7})
    assert selection.breakers["default"].startswith("4 of 5 VMs are unclaimed")


def test_the_outlook_tells_of_a_quarantine_a_lifted_hold_and_a_pause():
    world = quarantined("stopped", "restarted")
    ann = Person(world)
    (seen,) = ann.select("restarted").records
    world.driver.set_state("fake:///restarted", PowerState.RUNNING), world.run()

    with pytest.raises(Failure, match="a new hold"):
        approvals.approve(ann.requester, Overview(ann.connection), seen)
    approved = ann.approve("restarted")
    assert (approved.outlook, approved.lifted) == (Outlook.QUARANTINE, "Restarted")
    assert ann.approve("stopped").outlook == Outlook.END_OF_QUARANTINE
    pauses.pause(ann.requester)
    assert ann.approve("stopped").outlook == Outlook.RESUME


@pytest.fixture
def twins():
    """The namespaces default and twin list the same VMs."""
    world = World(FakeCloudDriver(), connection={"namespace": "", "all_namespaces": True}, approval_only=True)
    world.cluster.in_namespace("twin").add_class("pool")
    world.cluster.in_namespace("twin").add_machine("anchor", provider_id="fake:///anchor")
    world.vm("wanted"), world.vm("leak"), world.run()
    return world


@pytest.mark.parametrize("namespace", ["twin", ""])
@pytest.mark.parametrize("recorded", [True, False])
def test_a_keep_in_another_namespace_stops_a_queued_deletion(twins, namespace, recorded):
    twins.approve("wanted"), twins.approve("leak"), twins.run(wait=False)
    if recorded:
        twins.manual.orphan_vms("twin").run_pass()

    kept = Person(twins, namespace=namespace).ask(keeps.keep, "wanted")
    twins.finish()

    assert (twins.deleted, bool(kept.records), kept.warnings) == (["leak"], True, [])


def test_a_keep_fails_if_another_namespace_has_begun_the_deletion(twins):
    twins.approve("leak")
    bob, refusals = Person(twins, namespace="twin"), []
    twins.driver.on_delete(lambda *_: refusals.append(bob.refusal(keeps.keep, "leak")))
    twins.run()
    assert "its deletion had begun in cluster default" in refusals[0]


def test_a_keep_is_written_despite_conflicts_and_says_what_it_could_not_check():
    world = leaky("wanted", "leak")
    ann = Person(world)
    finder = RecordFinder(ann.connection)
    world.cluster.fail("patch", "OrphanVM", Conflict("it", "changed"), times=3)
    world.cluster.fail("list", "OrphanVM", Forbidden("orphanvms", "denied"))
    (warning,) = keeps.keep(ann.requester, finder, "wanted").warnings
    assert "another namespace may list it too" in warning.message

    world.cluster.fail("list", "OrphanVM")
    with pytest.raises(Failure, match="is marked as kept, but it is not known"):
        keeps.keep(ann.requester, finder, "wanted")
    world.run(after=GRACE)
    assert world.deleted == ["leak"]


def test_restore_leaves_the_start_to_a_running_controller_and_a_keep_starts_nothing():
    world = quarantined("restored", "kept", "leak")
    hold_lease(world)
    ann = Person(world)
    assert ann.restore("restored").start == Start.LEFT_TO_CONTROLLER
    assert ann.ask(keeps.keep, "kept").stopped_by == ["default"]
    assert world.driver.started == ()

    world.cluster.delete(LEASES, "shard-a", "mcm-system")  # the world's own controller holds none
    world.run(after=3600)
    assert ([vm.machine_name for vm in world.driver.started], world.deleted) == (["restored"], ["leak"])


def test_without_a_controller_restore_starts_the_vm_or_leaves_the_request_for_the_next():
    world = quarantined("first", "second")
    ann = Person(world)
    assert ann.restore("first").start == Start.DONE
    world.driver.set_state("fake:///first", PowerState.STOPPED)  # the start was accepted, and then failed
    assert ann.restore("first").start == Start.DONE
    world.driver.fail_start(UnavailableError("the cloud is down"))
    failed = ann.restore("second")
    assert (failed.start, "the cloud is down" in failed.problem.message) == (Start.FAILED, True)

    world.run()
    assert [vm.machine_name for vm in world.driver.started] == ["first", "first", "second"]


def test_restore_does_not_call_a_vm_started_that_the_cloud_leaves_stopped():
    world = quarantined("stopped")
    world.driver.start_vm = lambda vm: None

    assert Person(world).restore("stopped").start == Start.ACCEPTED


def test_a_dry_run_changes_nothing():
    world = quarantined("stopped")
    world.vm("waiting"), world.run(), world.vm("new")
    world.approve("waiting"), pauses.pause(Person(world).requester)
    ann, writes = Person(world, dry_run=True), world.cluster.writes

    ann.approve("waiting"), ann.ask(approvals.undo_approval, "waiting"), ann.ask(keeps.keep, "new")
    ann.restore("stopped"), pauses.pause(ann.requester), pauses.resume(ann.requester)

    assert (world.cluster.writes, world.driver.started) == (writes, ())


def test_a_cluster_can_be_paused_before_any_pass_and_a_short_pause_does_not_end_a_long_one():
    world = World()
    world.vm("leak")
    pauses.pause(Person(world).requester)
    (change,) = pauses.pause(Person(world, user="bob").requester, seconds=60).changes
    world.run_past_grace()
    assert (change.changed, change.pause.by, world.deleted) == (False, "ann", [])

    pauses.resume(Person(world).requester)
    world.run_past_grace()
    assert (world.deleted, world.events.count("Paused"), world.events.count("Resumed")) == (["leak"], 1, 1)


def test_a_new_pause_does_not_inherit_the_end_of_an_earlier_one():
    world = leaky("leak")
    pauses.pause(Person(world).requester, seconds=60)
    pauses.pause(Person(world, user="").requester)
    world.clock.advance(timedelta(days=9).total_seconds())
    pause = Overview(Person(world).connection).pause("default")
    assert (pause.until, pause.by) == (None, None)


def test_a_pause_that_would_reach_no_cluster_is_refused():
    world = leaky()
    writes = world.cluster.writes
    with pytest.raises(Failure, match="has no MachineClass and no Cluster"):
        pauses.pause(Person(world, namespace="typo").requester)
    with pytest.raises(Failure, match="cluster typo: is not in namespace default"):
        pauses.pause(Person(world).requester, ["default", "typo"])
    world.cluster.uninstall(GUARDED_CLUSTERS)
    with pytest.raises(Failure, match="the CRD is not installed"):
        pauses.pause(Person(world).requester)
    assert world.cluster.writes == writes


def test_the_status_follows_the_lease_that_the_controller_named():
    world = leaky("leak")

    def presence():
        return read_status(Person(world).connection).clusters[0].controller.presence

    assert presence() == Presence.UNKNOWN
    world.controller.run_once()
    assert presence() == Presence.ABSENT
    hold_lease(world)
    assert presence() == Presence.RUNNING
    world.cluster.fail("get", "Lease", Forbidden("Lease", "denied"))
    assert presence() == Presence.UNKNOWN
    world.clock.advance(60)
    assert presence() == Presence.ABSENT


def test_the_status_shows_the_records_of_the_first_release_and_names_the_missing_crd():
    world = leaky("waiting", "deleted")
    world.approve("deleted"), world.run()
    world.cluster.uninstall(GUARDED_CLUSTERS)
    for record in world.records:
        world.cluster.patch(ORPHAN_VMS, record.metadata.name, {"metadata": {"annotations": None}}, "default")
    ann = Person(world)

    assert "the CRD is not installed" in read_status(ann.connection).warnings[0]
    assert (ann.sees("waiting").state, ann.history()) == ("Pending", [("Deleted", "")])


def test_a_keep_labels_a_record_of_the_first_release_so_that_a_queued_deletion_finds_it():
    world = World()
    world.vm("leak"), world.run()
    world.edit("leak", metadata={"labels": {VM_LABEL: None}})

    person = Person(world)
    keeps.keep(person.requester, RecordFinder(person.connection), "leak")

    (record,) = read_records_of(world.cluster, [world.record("leak").key], unlabelled=False)
    assert record.spec.keep
