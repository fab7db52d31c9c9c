import threading

import pytest
from structlog.testing import capture_logs

from mcm.cloud.calls import Timeouts
from mcm.driver import PermissionDeniedError, RefusedError, ThrottledError
from mcm.kube.resources import EVENTS
from mcm.testing import FakeDriver
from tests.support.waiting import eventually
from tests.support.world import NO_BREAKER, World


@pytest.mark.parametrize("moment", ["queued", "recorded"])
@pytest.mark.parametrize("change", ["time passes", "a probe fails", "a thaw"])
def test_a_deletion_does_not_begin_on_a_read_that_no_longer_holds(moment, change):
    world = World(grace=0)
    world.vm("leak")
    happen = {
        "time passes": lambda: world.clock.advance(31),
        "a probe fails": lambda: world.probe(down=True),
        "a thaw": world.collector.restart_clocks,
    }[change]
    world.run(wait=False)
    pending = [happen]
    if moment == "queued":
        pending.pop()()
    world.cluster.on_call(lambda verb, kind: verb == "patch" and pending and pending.pop()())

    world.finish()
    assert (world.deleted, world.state("leak"), world.record("leak").status.attempts) == ([], "Pending", 0)

    world.probe()
    world.run()
    assert world.deleted == ["leak"]


def test_a_later_read_that_sees_an_owner_voids_the_waiting_deletion():
    world = World(grace=0)
    world.vm("leak"), world.vm("owned")
    world.run(wait=False)
    world.cluster.add_machine("owned", phase="CrashLoopBackOff")
    world.cluster.fail("patch", "OrphanVM")

    world.run()

    assert world.deleted == ["leak"]


def test_a_keep_that_arrives_after_the_read_still_counts():
    world = World(grace=0)
    world.vm("leak"), world.vm("wanted")
    world.run(wait=False)
    world.edit("wanted", spec={"keep": True})

    world.finish()

    assert world.deleted == ["leak"]


def test_a_failed_deletion_backs_off_to_the_period_and_holds_nobody_up():
    world, calls = World(grace=0, period=10), []
    world.vm("locked"), world.vm("leak")
    world.driver.fail_delete(RefusedError("termination protection"), times=None, provider_id="fake:///locked")
    world.driver.on_delete(lambda vm: vm.machine_name == "locked" and calls.append(world.clock.monotonic()))

    for _ in range(36):
        world.run()
        world.clock.advance(1)

    assert calls == [0, 1, 3, 7, 15, 25, 35]
    status = world.record("locked").status
    assert (status.state, status.attempts, status.message) == ("DeleteFailed", 7, "termination protection")
    assert (world.deleted, world.series("deletion_failures_total")) == (["leak"], [7])


def test_a_retry_starts_from_a_fresh_verdict():
    world = World(grace=0)
    world.vm("a"), world.vm("b")
    world.driver.fail_delete(ThrottledError("slow down"), times=2)
    world.run()
    world.cluster.add_machine("a", provider_id="fake:///a")

    world.run(after=1)

    assert (world.deleted, world.state("a")) == (["b"], "Reclaimed")


def test_many_slow_deletions_use_few_threads_and_delay_no_pass():
    """MCM 74."""
    world = World(grace=0, limits=NO_BREAKER, workers=4, threads=True)
    for number in range(1100):
        world.vm(f"leak-{number}")
    begun, release = [], threading.Event()
    world.driver.on_delete(lambda vm: (begun.append(vm.provider_id), release.wait()))

    world.run(wait=False)
    eventually(lambda: len(begun) == 4)
    world.run(wait=False)
    assert len(begun) == 4

    release.set()
    for _ in range(2):
        world.finish()
        world.run()
    world.finish()
    assert len(begun) == len(set(begun)) == len(world.deleted) == 1100


def test_each_deletion_logs_its_evidence():
    world = World()
    vm = world.vm("leak")

    with capture_logs() as logs:
        world.run_past_grace()

    (line,) = (each for each in logs if each["event"] == "deleting")
    assert (line["vm"], line["uid"], line["reason"]) == (vm.provider_id, vm.uid, "NoMachine")
    assert (line["orphanSince"], line["breaker"][:10]) == ("2026-01-01T00:00:00Z", "1 of 2 VMs")


class Garbling(FakeDriver):
    def list_vms(self):
        return [*super().list_vms(), None]


class Choking(FakeDriver):
    def vm_id(self, provider_id):
        if provider_id == "fake:///anchor":
            raise IndexError("oops")
        return super().vm_id(provider_id)


@pytest.mark.parametrize("fault", ["raises", "exits", "hangs", "garbles", "chokes", "foreign ID"])
def test_a_bad_driver_fails_its_own_class_only(fault):
    world = World(grace=0, threads=True, timeouts=Timeouts(listing=1 if fault == "hangs" else 120))
    bad = world.add_class("bad", {"garbles": Garbling, "chokes": Choking}.get(fault, FakeDriver)("bad"))
    world.vm("spared", driver=bad), world.vm("leak")
    release = threading.Event()
    if fault in ("raises", "exits"):
        bad.fail_list(KeyError("x") if fault == "raises" else SystemExit(0), after=1)
    if fault == "hangs":
        bad.on_list(release.wait)
    if fault == "foreign ID":
        bad.vm_id = lambda provider_id: None

    (problem,) = world.run().problems
    release.set()

    assert (problem.object, world.deleted) == ("MachineClass default/bad", ["leak"])
    assert "driver" in problem.message


def test_a_deletion_that_hangs_is_given_up_and_recorded():
    world, release = World(grace=0, threads=True, timeouts=Timeouts(deletion=0.05)), threading.Event()
    world.vm("leak")
    world.driver.on_delete(lambda vm: release.wait())

    world.run()
    release.set()

    assert world.state("leak") == "DeleteFailed"
    assert "hangs" in world.record("leak").status.message


def test_classes_of_one_scope_are_listed_once_by_the_first_that_works():
    world = World(grace=0)
    broken, unused = world.add_class("a-broken", FakeDriver()), FakeDriver()
    broken.fail_list(PermissionDeniedError("bad key"))
    for name in ("a-broken", "z-unused"):
        world.add_class(name, broken if name == "a-broken" else unused, secret={"key": name})
    world.vm("leak")

    (problem,) = world.run().problems

    assert (problem.object, world.deleted) == ("MachineClass default/a-broken", ["leak"])
    assert (world.driver.listings, unused.listings) == (1, 0)


@pytest.mark.parametrize(
    "spelling", [str, repr, lambda text: repr(text.encode()), lambda text: f"a\n{text}\x1b[2J"]
)
def test_no_secret_reaches_a_log_a_record_or_an_event(spelling):
    world, secret = World(grace=0), "hunter2/+hunter2"
    world.cluster.add_secret(
        "pool", {"key": secret + "\n", "account": f'{{"private_key": "inner-{secret[::-1]}"}}'}
    )
    world.vm("leak")
    error = RuntimeError(spelling(secret) + f" inner-{secret[::-1]}")
    world.driver.fail_list(error), world.driver.fail_delete(error)

    with capture_logs() as logs:
        world.run(), world.run()

    everything = repr((logs, world.records, world.cluster.list(EVENTS, dict).items))
    assert everything.count("[redacted]") >= 8
    assert "hunter2" not in everything
    assert "2retnuh" not in everything
    assert world.record("leak").status.message.isprintable()


@pytest.mark.parametrize("change", ["a claim", "a keep", "a probe fails", "time passes", "the deadline"])
def test_a_driver_whose_last_look_stalls_is_stopped_by_what_happened_meanwhile(change):
    timeouts = Timeouts(deletion=0.01 if change == "the deadline" else 600)
    world = World(grace=0, timeouts=timeouts, threads=True)
    world.vm("leak")
    stalled, release = [], threading.Event()
    world.driver.on_delete(lambda vm: (stalled.append(threading.current_thread()), release.wait()))
    world.run(wait=False)
    (call,) = eventually(lambda: stalled)

    if change == "a claim":
        world.cluster.add_machine("leak", phase="CrashLoopBackOff"), world.run(wait=False)
    elif change == "a keep":
        world.edit("leak", spec={"keep": True}), world.run(wait=False)
    elif change == "a probe fails":
        world.probe(down=True)
    elif change == "time passes":
        world.clock.advance(31)
    else:
        world.finish()
    release.set(), call.join(), world.finish()

    assert (world.deleted, world.state("leak")) == ([], "DeleteFailed")


def test_a_pass_that_confirms_the_verdict_does_not_stop_a_stalled_driver():
    world = World(grace=0, threads=True)
    world.vm("leak")
    stalled, release = threading.Event(), threading.Event()
    world.driver.on_delete(lambda vm: (stalled.set(), release.wait()))
    world.run(wait=False), stalled.wait()

    world.run(after=60, wait=False), release.set(), world.finish()

    assert world.deleted == ["leak"]


def test_slow_events_do_not_use_up_the_read():
    world = World()
    world.vm("leak")
    world.cluster.on_call(lambda verb, kind: kind == "Event" and world.clock.advance(31))

    world.run_past_grace()

    assert world.deleted == ["leak"]


def test_a_read_that_is_too_slow_to_delete_on_is_an_error_and_backs_off():
    world = World(grace=0)
    world.vm("leak")
    world.cluster.on_call(lambda verb, kind: kind == "Node" and world.clock.advance(31))

    waits = [world.run().next_in for _ in range(3)]

    assert (waits, world.deleted, world.record("leak").status.attempts) == ([5, 10, 20], [], 0)
    assert "--kube-api-qps" in world.outcome.problems[0].message


def test_many_slow_scopes_do_not_make_a_pass_look_stalled():
    world = World(grace=0)
    world.vm("leak")
    for number in range(10):
        world.add_class(f"slow-{number}", FakeDriver(f"slow-{number}")).on_list(
            lambda: world.clock.advance(119)
        )

    problems = world.run().problems

    assert (world.clock.monotonic(), len(problems), world.deleted) == (238, 8, ["leak"])
