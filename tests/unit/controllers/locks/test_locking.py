"""Which VMs the controller vm-locks locks, and what that costs."""

import threading

import pytest
from structlog.testing import capture_logs

from mcm.api.guarded_cluster import LockCounts
from mcm.controllers.locks.locker import DRIFT_ROTATION
from mcm.controllers.locks.rules import LockMode
from mcm.controllers.orphans.policy import Deletion, Rules
from mcm.driver import KEEP_TAG, Lock, PermissionDeniedError, UnavailableError
from mcm.kube.resources import GUARDED_CLUSTERS
from mcm.operator.config import ORPHAN_VMS, VM_LOCKS
from mcm.runtime.ratelimit import RateLimit
from mcm.testing import FakeClock, FakeCloudDriver, FakeDriver
from tests.support.locks_scene import Scene


class MarksOnly(FakeCloudDriver):
    """As on AWS, listings show mcm's mark but no lock."""

    def list_locks(self, vms):
        seen = {Lock.FOREIGN: Lock.NONE, Lock.INCOMPLETE: Lock.OURS}
        return {name: seen.get(lock, lock) for name, lock in super().list_locks(vms).items()}


def mixed_scene():
    scene = Scene("claimed", "leaving")
    scene.terminate("leaving")
    scene.cluster.add_machine("looping", phase="CrashLoopBackOff")
    for name in ("looping", "kept", "quarantined", "leak"):
        scene.vm(name)
    scene.vm("tagged", tags={KEEP_TAG: ""}, protected=True)
    scene.record("kept", keep=True)
    scene.record("quarantined", state="Quarantined")
    return scene


def test_locks_what_is_claimed_crash_looping_kept_or_quarantined():
    scene = mixed_scene().start()

    assert {vm.uid for vm in scene.driver.locked} == {"claimed", "looping", "kept", "tagged", "quarantined"}


def test_the_mode_kept_locks_only_what_is_kept_or_quarantined():
    assert mixed_scene().start(LockMode.KEPT).locked == {"kept", "tagged", "quarantined"}


def test_a_scale_up_is_locked_within_seconds_and_shares_listings():
    scene = Scene("first").start()
    before = scene.calls("list")

    for number in range(40):
        scene.healthy(f"new-{number}")
        scene.run(0.25)
    scene.run(6)

    assert len(scene.locked) == 41
    assert scene.calls("list") - before <= 3


def test_a_machine_that_the_running_listing_covers_costs_no_second_one():
    scene = Scene("a").start(settle=False)
    list_vms = scene.driver.list_vms
    scene.driver.list_vms = lambda: (scene.run(2), list_vms())[1]

    scene.run(30)

    assert (scene.calls("list"), len(scene.driver.locked)) == (1, 1)


def test_a_machine_whose_vm_is_listed_late_gets_its_lock_and_one_without_a_vm_stops_costing_listings():
    scene = Scene("first").start()
    scene.cluster.add_machine("late", provider_id="fake:///late")
    scene.cluster.add_machine("never", phase="CrashLoopBackOff")
    scene.run(3)
    scene.vm("late")
    scene.run(6)
    assert scene.locked == {"first", "late"}

    scene.run(1200, step=5)
    before = scene.calls("list")
    scene.run(900, step=5)
    assert scene.calls("list") - before == 3


def test_a_steady_cluster_causes_no_write_and_reads_each_lock_once_in_a_rotation():
    scene = Scene(*(f"vm-{number}" for number in range(60))).start()
    writes, requests = scene.cluster.writes, []
    scene.cluster.on_call(lambda verb, kind: requests.append((verb, kind)))

    scene.run(DRIFT_ROTATION / 6, step=60)
    assert 0 < scene.calls("lock") - 60 < 20
    scene.run(DRIFT_ROTATION * 5 / 6 + 300, step=60)

    assert 60 <= scene.calls("lock") - 60 <= 63
    assert (scene.cluster.writes, len(scene.driver.locked)) == (writes, 60)
    assert ("watch", "Machine") in requests
    assert ("list", "Machine") not in requests


def test_the_rotation_finds_a_lifted_lock_that_no_listing_shows():
    scene = Scene("a", driver=MarksOnly()).start()
    scene.driver.set_lock("fake:///a", Lock.INCOMPLETE)

    scene.run(DRIFT_ROTATION + 300, step=100)

    assert scene.locked == {"a"}


def test_a_persons_lock_is_asked_for_once_and_never_adopted_or_lifted():
    scene = Scene("theirs", "ours", driver=MarksOnly())
    scene.driver.set_lock("fake:///theirs", Lock.FOREIGN)
    scene.start().run(900, step=10)
    assert scene.calls("lock") == 2

    scene.terminate("theirs"), scene.terminate("ours")
    scene.run()

    assert scene.driver.lock_of("fake:///theirs") is Lock.FOREIGN
    assert [vm.uid for vm in scene.driver.unlocked] == ["ours"]
    assert scene.metric("terminating_machines_locked") == 1


def test_a_half_made_lock_is_completed():
    scene = Scene("a")
    scene.driver.set_lock("fake:///a", Lock.INCOMPLETE)

    assert scene.start().locked == {"a"}


def test_missing_permissions_cost_no_call_for_each_vm_and_locking_resumes():
    scene = Scene(*(f"vm-{number}" for number in range(50)))
    scene.driver.fail_lock(PermissionDeniedError("grant it"), times=10)
    scene.start().run(120, step=1)
    assert scene.calls("lock") < 10
    assert scene.metric("vm_locks", state="unlocked") == 50

    scene.run(600, step=1)
    assert len(scene.locked) == 50


def test_one_vm_that_fails_does_not_hold_up_the_others():
    scene = Scene("a", "b")
    scene.driver.fail_lock(UnavailableError("down"), times=None, provider_id="fake:///a")

    assert scene.start().locked == {"b"}
    assert scene.metric("lock_failures_total") > 1


def test_coverage_is_published_beside_the_rest_of_the_status():
    scene = Scene("a", "spot", "denied")
    scene.vm("leak")
    scene.driver.set_lock("fake:///spot", Lock.UNSUPPORTED)
    scene.driver.fail_lock(UnavailableError("down"), times=None, provider_id="fake:///denied")
    scene.start(controllers=(ORPHAN_VMS, VM_LOCKS))

    assert scene.status.locks == LockCounts(locked=1, unlocked=1, unlockable=1)
    assert scene.status.vms == 4
    assert [scene.metric("vm_locks", state=each) for each in ("locked", "unlocked", "unlockable")] == [
        1,
        1,
        1,
    ]

    scene.cluster.delete(GUARDED_CLUSTERS, "default", "default")
    scene.run(310, step=5)
    assert scene.status.locks == LockCounts(locked=1, unlocked=1, unlockable=1)


def test_a_driver_without_locks_has_unlocked_vms():
    with capture_logs() as logs:
        scene = Scene("a", driver=FakeDriver()).start()

    assert scene.status.locks == LockCounts(unlocked=1)
    assert [each["event"] for each in logs if each["log_level"] != "info"] == ["its driver cannot lock VMs"]


def test_a_quarantined_vm_is_locked_and_then_deleted_by_the_collector():
    scene = Scene("a")
    scene.vm("leak")
    rules = Rules(deletion=Deletion.AUTO, grace=0, quarantine=60)
    scene.start(controllers=(ORPHAN_VMS, VM_LOCKS), rules=rules)
    assert not scene.driver.try_delete("fake:///leak")

    scene.run(400, step=1)

    assert [vm.uid for vm in scene.driver.deleted] == ["leak"]
    assert scene.locked == {"a"}


def test_no_lock_is_set_in_the_middle_of_a_deletion():
    scene = Scene("a")
    scene.vm("leak")
    rules = Rules(deletion=Deletion.AUTO, grace=0, quarantine=60)
    scene.start(controllers=(ORPHAN_VMS, VM_LOCKS), rules=rules)

    def lift_and_stall(vm):
        scene.driver.set_lock(vm.provider_id, Lock.NONE)
        scene.watching = False  # so the record still says Quarantined
        (listing,) = (each for each in scene.manual.runner.jobs if each.name.endswith("lock listing"))
        scene.manual.runner.run(listing)
        scene.run(2)

    scene.driver.on_delete(lift_and_stall)
    scene.run(400, step=1)

    assert scene.metric("lock_failures_total") > 0
    assert [vm.uid for vm in scene.driver.locked] == ["a", "leak"]
    assert [vm.uid for vm in scene.driver.deleted] == ["leak"]


@pytest.mark.parametrize("dry_run", [False, True])
def test_a_single_run_locks_and_releases_unless_it_is_a_dry_run(dry_run):
    scene = Scene("stays", "leaves").start()
    scene.healthy("new"), scene.terminate("leaves")
    scene.start(settle=False, dry_run=dry_run)
    writes = scene.cluster.writes

    with capture_logs() as logs:
        assert scene.manual.operator.run_once(threading.Event())

    assert scene.locked == ({"stays", "leaves"} if dry_run else {"stays", "new"})
    if dry_run:
        assert [each["event"] for each in logs] == ["dry run: would unlock", "dry run: would lock"]
        assert scene.cluster.writes == writes


def test_a_single_run_finds_a_lifted_lock_that_no_listing_shows():
    scene = Scene("lifted", "locked", driver=MarksOnly()).start()
    scene.driver.set_lock("fake:///lifted", Lock.INCOMPLETE)

    assert scene.start(settle=False).manual.operator.run_once(threading.Event())

    assert scene.locked == {"lifted", "locked"}


def test_a_single_run_fails_if_a_lock_does():
    scene = Scene("a").start(settle=False)
    scene.driver.fail_lock(UnavailableError("down"))

    assert not scene.manual.operator.run_once(threading.Event())


def test_urgent_calls_overtake_waiting_ones_within_the_same_rate():
    clock, urgent_at = FakeClock(), []
    limit, sleep = RateLimit(clock, 10, 1), clock.sleep
    limit.wait()

    def overtake(seconds):
        clock.sleep = sleep
        for _ in range(5):
            limit.wait(urgent=True)
            urgent_at.append(clock.monotonic())

    clock.sleep = overtake
    limit.wait()

    assert urgent_at == pytest.approx([0, 0.1, 0.2, 0.3, 0.4])
    assert clock.monotonic() >= 0.6
