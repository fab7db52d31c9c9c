from datetime import timedelta

import pytest

from mcm.commands.status.summary import read_status
from mcm.driver import PermissionDeniedError, PowerState
from mcm.testing import FakeCloudDriver, FakeDriver
from mcm.text import format_time
from tests.support.world import World, once

DAY = 86400


class Quarantining(World):
    def __init__(self, driver=None, **options):
        self.options = {"grace": 0, "quarantine": DAY} | options
        super().__init__(driver or FakeCloudDriver(), **self.options)
        self.vm("leak", uid="1")

    def power(self, name="leak"):
        (vm,) = (each for each in self.driver.list_vms() if each.provider_id == f"fake:///{name}")
        return vm.state

    def actions(self, name="leak"):
        return [each.action for each in self.record(name).status.actions]


@pytest.fixture(params=["run", "once"])
def world(request):
    """As `mcm run`, and as `--once`, where each pass is a new process."""

    class Once(Quarantining):
        def run(self, after=0, **options):
            self.restart(**self.options, trust_ledger=True)
            return super().run(after, **options)

    return Quarantining() if request.param == "run" else Once()


def test_a_due_orphan_is_stopped_and_deleted_only_when_the_time_is_over(world):
    world.run()
    assert (world.power(), world.state("leak")) == ("stopped", "Quarantined")
    assert world.record("leak").status.due_at == "2026-01-02T00:00:00Z"

    assert world.run(after=DAY - 1).next_in == 1
    assert world.deleted == []

    world.run(after=1)
    assert (world.deleted, world.actions()) == (["leak"], ["Quarantined", "Deleted"])


def test_a_quarantine_that_does_not_change_causes_no_writes(world):
    world.run(), world.run(), world.run()
    writes = world.cluster.writes

    world.run(after=3600)

    assert (world.cluster.writes, len(world.driver.stopped)) == (writes, 1)


@pytest.mark.parametrize("machine", [{"provider_id": "fake:///leak"}, {"phase": "CrashLoopBackOff"}])
def test_a_vm_that_a_machine_claims_is_started_again(world, machine):
    world.run()
    world.cluster.add_machine("leak", **machine)
    world.driver.fail_start(PermissionDeniedError("not yet"))

    world.run(), world.run(after=1), world.run(after=DAY)

    assert (world.power(), world.state("leak"), world.actions()) == (
        "running",
        "Reclaimed",
        ["Quarantined", "Started"],
    )


@pytest.mark.parametrize("seen_starting", [False, True])
def test_a_start_that_is_accepted_and_then_fails_is_shown_and_repeated(world, seen_starting):
    world.run()
    world.cluster.add_machine("leak", provider_id="fake:///leak")
    world.run()
    if seen_starting:  # a cloud lists a VM as running while it looks for capacity
        assert world.run(after=5).next_in == 60
    world.driver.set_state("fake:///leak", PowerState.STOPPED)

    world.run(after=60)
    assert (len(world.driver.started), "Started" in world.actions()) == (2, seen_starting)
    (shown,) = read_status(world.manual.connection).clusters[0].records
    assert shown.power_failure == "the cloud accepted its start, but it is stopped"

    world.run(after=600)
    assert read_status(world.manual.connection).clusters[0].records == []
    world.driver.set_state("fake:///leak", PowerState.STOPPED)
    world.run(after=600)
    assert (world.power(), world.actions()) == ("stopped", ["Quarantined", "Started"])


def test_the_claim_brings_the_next_pass_forward():
    world = Quarantining()
    world.deliver_events(), world.run(), world.run()
    world.manual.runner.run_due(lambda name: name == "default pass")
    world.clock.advance(1)

    world.cluster.add_machine("leak", provider_id="fake:///leak")
    world.deliver_events()
    world.manual.runner.run_due(lambda name: name == "default pass"), world.finish()

    assert world.power() == "running"


def test_a_keep_leaves_the_vm_stopped_and_a_restore_starts_it(world):
    world.run()
    world.edit("leak", spec={"keep": True})
    world.run(after=2 * DAY)
    assert (world.power(), world.state("leak")) == ("stopped", "Kept")

    world.edit("leak", spec={"restoreAt": format_time(world.clock.now())})
    world.run(), world.run(after=600)
    assert (world.power(), world.state("leak"), world.record("leak").spec.restore_at) == (
        "running",
        "Kept",
        None,
    )


def test_the_end_of_a_keep_is_followed_by_a_whole_quarantine(world):
    world.run()
    world.edit("leak", spec={"keepUntil": format_time(world.clock.now() + timedelta(days=2))})
    world.run(), world.run(after=2 * DAY), world.run(after=DAY - 1)
    assert world.deleted == []

    world.run(after=1)
    assert world.deleted == ["leak"]


def test_a_vm_that_somebody_else_stopped_is_never_started(world):
    world.driver.set_state("fake:///leak", PowerState.STOPPED)
    world.run()
    assert "stopped already" in world.record("leak").status.message

    world.cluster.add_machine("leak", provider_id="fake:///leak")
    world.run(), world.run()

    assert (world.power(), world.driver.started) == ("stopped", ())


@pytest.mark.parametrize("seen_stopped", [True, False])
def test_a_vm_that_somebody_else_starts_is_held_for_a_person(world, seen_stopped):
    world.options["approval_only"] = True
    world.restart(**world.options), world.run(), world.approve("leak"), world.run()
    if seen_stopped:
        world.run()
    world.driver.set_state("fake:///leak", PowerState.RUNNING)

    world.run(after=DAY), world.run(after=DAY)
    assert (world.power(), world.state("leak"), world.reason("leak")) == ("running", "Held", "Restarted")

    world.approve("leak"), world.run()
    assert world.power() == "stopped"
    world.run(after=DAY)
    assert world.deleted == ["leak"]


def test_a_vm_that_is_started_just_before_its_deletion_survives():
    world = Quarantining()
    world.run()
    world.driver.on_delete(once(lambda vm: world.driver.set_state(vm.provider_id, PowerState.RUNNING)))

    world.run(after=DAY), world.run(after=DAY)

    assert (world.deleted, world.reason("leak")) == ([], "Restarted")


@pytest.mark.parametrize("driver", [FakeDriver, FakeCloudDriver])
def test_a_vm_that_cannot_be_stopped_waits_running_and_says_so(driver):
    world = Quarantining(driver())
    if driver is FakeCloudDriver:
        world.driver.make_unstoppable("fake:///leak")

    world.run(), world.run(after=DAY - 1)
    assert (world.deleted, world.state("leak")) == ([], "Quarantined")
    assert "cannot be stopped, so it waits running" in world.record("leak").status.message

    world.run(after=1)
    assert world.deleted == ["leak"]


def test_the_quarantine_begins_only_with_a_stop_that_works(world):
    world.driver.fail_stop(PermissionDeniedError("grant StopInstances"), times=2)

    world.run(), world.run(after=2 * DAY)
    status = world.record("leak").status
    assert (status.state, status.due_at, "grant StopInstances" in status.message) == (
        "StopFailed",
        None,
        True,
    )
    world.run(after=DAY), world.run(after=DAY - 1)
    assert (world.deleted, world.power()) == ([], "stopped")

    world.run(after=1)
    assert world.deleted == ["leak"]


def test_a_stop_whose_answer_was_lost_still_obliges_mcm_to_start_the_vm(world):
    world.driver.fail_stop(PermissionDeniedError("no answer"), takes_effect=True)
    world.run()
    world.cluster.add_machine("leak", provider_id="fake:///leak")

    world.run(after=1)

    assert world.power() == "running"


def test_an_approval_lasts_through_the_quarantine_and_can_be_withdrawn():
    world = Quarantining(approval_only=True, quarantine=3 * DAY)
    world.vm("withdrawn")
    world.run(), world.approve("leak"), world.approve("withdrawn"), world.run()
    world.edit("withdrawn", spec={"approvedAt": None})

    world.run(after=2 * DAY), world.run(after=DAY)

    assert (world.deleted, world.state("withdrawn")) == (["leak"], "Quarantined")


def test_stops_count_in_the_breaker(world):
    for name in "abc":
        world.run()
        world.vm(name)

    world.run()

    assert (len(world.driver.stopped), world.reason("c"), world.power("c")) == (3, "MassDeletion", "running")


def test_a_stop_passes_the_same_gate():
    world = Quarantining()
    world.vm("wanted")
    world.deliver_events(), world.run(wait=False)

    world.cluster.add_machine("wanted", phase="CrashLoopBackOff")
    world.deliver_events(), world.finish()

    assert (world.power("wanted"), world.power("leak")) == ("running", "stopped")


def test_turning_it_off_shortens_no_quarantine_that_has_begun():
    world = Quarantining()
    world.run()
    world.restart(grace=0)
    world.vm("later")

    world.run(after=DAY - 1)

    assert world.deleted == ["later"]


def test_a_kept_vm_that_mcm_stopped_is_started_when_another_namespaces_machine_claims_it(world):
    world.run()
    world.edit("leak", spec={"keep": True})
    world.run()
    assert world.power() == "stopped"

    world.cluster.in_namespace("other").add_machine("m", provider_id="fake:///leak")
    world.run()

    assert world.power() == "running"
