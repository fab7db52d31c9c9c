"""When the controller vm-locks lifts a lock, and when it must not."""

from datetime import timedelta

import pytest
from structlog.testing import capture_logs

from mcm.controllers.locks.rules import LockMode
from mcm.driver import KEEP_TAG, Lock, UnavailableError
from mcm.kube.lease import LeaseSettings
from mcm.kube.resources import LEASES, MACHINES
from mcm.operator.config import ORPHAN_VMS, VM_LOCKS
from mcm.text import format_time
from tests.support.locks_scene import Scene


def test_a_terminating_machine_is_released_without_a_listing_and_a_vanished_one_is_not():
    scene = Scene("leaves", "lost", "stays").start()
    listings = scene.calls("list")
    announced = []
    scene.driver.on_unlock(lambda vm: announced.extend(scene.events))

    scene.terminate("leaves"), scene.cluster.remove_machine("lost")
    scene.run(0.25)
    assert scene.locked == {"lost", "stays"}
    assert scene.calls("list") == listings
    assert [each["involvedObject"]["name"] for each in announced] == ["leaves"]

    scene.start().run(900, step=10)
    assert scene.locked == {"lost", "stays"}
    assert len(scene.driver.locked) == 3


def test_a_new_process_catches_up():
    scene = Scene("leaves", "stays").start()
    scene.terminate("leaves")

    assert scene.start().locked == {"stays"}


def test_a_terminating_machine_without_a_provider_id_releases_all_vms_of_its_name():
    scene = Scene("stays")
    scene.cluster.add_machine("looping", phase="CrashLoopBackOff")
    scene.vm("first", "looping"), scene.vm("second", "looping")
    assert scene.start().locked == {"stays", "first", "second"}

    scene.terminate("looping")
    scene.run()

    assert scene.locked == {"stays"}


def claim_here(scene):
    scene.cluster.add_machine("adopter", provider_id="fake:///held")


def claim_elsewhere(scene):
    scene.cluster.in_namespace("other").add_machine("adopter", provider_id="fake:///held")


def claim_through_its_node(scene):
    scene.cluster.add_node("node", provider_id="fake:///held")
    scene.cluster.in_namespace("other").add_machine("adopter", node="node")


def keep_here(scene):
    scene.record("held", keep=True)


def keep_elsewhere(scene):
    scene.record("held", namespace="other", keep=True)


def quarantine(scene):
    scene.record("held", state="Quarantined")


OBSTACLES = [claim_here, claim_elsewhere, keep_here, keep_elsewhere, quarantine]


@pytest.mark.parametrize("obstacle", [*OBSTACLES, claim_through_its_node])
def test_the_read_finds_what_no_watch_has_reported(obstacle):
    scene = Scene("held", "leaves").start()
    scene.terminate("held"), scene.terminate("leaves")
    scene.deliver_events()
    scene.watching = False

    obstacle(scene)
    scene.run(60, step=1)

    assert scene.locked == {"held"}
    assert scene.metric("terminating_machines_locked") == 1


@pytest.mark.parametrize("obstacle", [*OBSTACLES[:4], quarantine, lambda scene: scene.pause({"reason": "r"})])
def test_a_watch_event_calls_off_an_unlock_that_has_begun(obstacle):
    scene = Scene("held", "a-leaves").start(everywhere=True)
    scene.driver.on_unlock(lambda vm: vm.uid == "held" and (obstacle(scene), scene.deliver_events()))

    scene.terminate("held"), scene.terminate("a-leaves")
    scene.run(10)

    assert scene.locked == {"held"}


def test_a_cache_that_shows_a_machine_terminating_is_not_enough():
    scene = Scene("restored", "leaves").start()
    scene.terminate("restored"), scene.terminate("leaves")
    scene.deliver_events()
    scene.watching = False

    scene.cluster.patch(MACHINES, "restored", {"metadata": {"finalizers": None}}, "default")
    scene.run(60, step=1)

    assert scene.locked == {"restored"}


def test_a_keep_tag_that_no_listing_has_shown_yet_holds_against_a_scale_down():
    scene = Scene("tagged", "plain").start()
    scene.vm("tagged", tags={KEEP_TAG: ""}, protected=True)
    scene.driver.set_lock("fake:///tagged", Lock.OURS)

    scene.terminate("tagged"), scene.terminate("plain")
    scene.run(60)

    assert scene.locked == {"tagged"}


def test_the_keep_tag_holds_against_a_scale_down():
    scene = Scene("leaves")
    scene.healthy("tagged", tags={KEEP_TAG: ""}, protected=True)
    scene.start()

    scene.terminate("tagged"), scene.terminate("leaves")
    scene.run()

    assert scene.locked == {"tagged"}


def test_a_release_follows_the_end_of_the_keep_that_held_it():
    scene = Scene("a").start()
    scene.record("a", keepUntil=format_time(scene.clock.now() + timedelta(seconds=100)))
    scene.terminate("a")

    scene.run(99, step=1)
    assert scene.locked == {"a"}
    scene.run(4)
    assert scene.locked == set()


@pytest.mark.parametrize("kind", ["Machine", "OrphanVM", "GuardedCluster"])
def test_a_failed_read_delays_the_release(kind):
    scene = Scene("a").start()
    scene.terminate("a")
    scene.deliver_events()
    scene.cluster.fail("get" if kind == "GuardedCluster" else "list", kind, times=None)

    scene.run(200, step=1)
    assert scene.locked == {"a"}
    scene.cluster.clear_faults()
    scene.run(32, step=1)
    assert scene.locked == set()


def test_a_read_that_has_aged_unlocks_nothing_and_is_made_again():
    scene = Scene("a").start()
    stalls = [31]
    scene.driver.on_unlock(lambda vm: stalls and scene.clock.advance(stalls.pop()))

    scene.terminate("a")
    scene.run(0.25)
    assert scene.locked == {"a"}
    scene.run(3)
    assert scene.locked == set()


def test_a_replica_that_loses_its_lease_during_the_call_unlocks_nothing():
    scene = Scene("a", "b").start(lease=LeaseSettings(namespace="default"))

    def lose_the_lease(vm):
        if vm.uid == "b":
            scene.cluster.patch(LEASES, "mcm-safety", {"spec": {"holderIdentity": "other"}}, "default")
            scene.clock.advance(11)

    scene.driver.on_unlock(lose_the_lease)
    scene.terminate("a"), scene.terminate("b")
    scene.run(14)

    assert scene.locked == {"b"}


def test_a_pause_holds_releases_but_not_locks_and_says_so():
    scene = Scene("leaves").start()
    scene.pause({"reason": "restore"})
    scene.terminate("leaves"), scene.healthy("new")

    with capture_logs() as logs:
        scene.run(100, step=1)

    assert scene.locked == {"leaves", "new"}
    (warning,) = (each for each in logs if each["log_level"] == "warning")
    assert "Gardener cannot delete it" in warning["event"]
    assert "paused (restore)" in warning["cause"]
    scene.pause(None)
    scene.run(0.5)
    assert scene.locked == {"new"}


def test_a_machine_that_is_deleted_while_its_vm_is_being_locked_is_released_afterwards():
    scene = Scene("stays").start()
    scene.driver.on_lock(lambda vm: (scene.terminate(vm.uid), scene.run(2)))

    scene.healthy("brief")
    scene.run(10)

    assert [vm.uid for vm in scene.driver.unlocked] == ["brief"]
    assert scene.locked == {"stays"}


def test_a_lock_whose_answer_was_lost_is_released_too():
    scene = Scene("stays").start()
    scene.driver.fail_lock(UnavailableError("no answer"), times=None, takes_effect=True)
    scene.healthy("brief")
    scene.run(6)
    assert scene.locked == {"stays", "brief"}

    scene.terminate("brief")
    scene.run(0.5)

    assert scene.locked == {"stays"}


def test_a_failed_unlock_is_tried_again():
    scene = Scene("a").start()
    scene.driver.fail_unlock(UnavailableError("down"), times=2)

    scene.terminate("a")
    scene.run(5)

    assert scene.locked == set()
    assert (scene.metric("unlock_failures_total"), scene.metric("unlocks_total")) == (2, 1)


def test_releases_work_while_locks_cannot_be_listed():
    scene = Scene("leaves", "stays").start()
    scene.driver.fail_list_locks(UnavailableError("down"), times=None)
    scene.terminate("leaves")

    assert scene.start().locked == {"stays"}
    assert scene.metric("lock_listing_errors") == 1


def kept_scene(mode=LockMode.KEPT, **config):
    scene = Scene("anchor")
    for name in ("undone", "expires", "lost"):
        scene.vm(name)
    scene.record("undone", keep=True), scene.record("lost", keep=True)
    scene.record("expires", keepUntil=format_time(scene.clock.now() + timedelta(seconds=100)))
    return scene.start(mode, **config)


@pytest.mark.parametrize("restart", [False, True])
def test_under_kept_a_keep_that_ends_unlocks_and_one_that_vanishes_does_not(restart):
    scene = kept_scene(controllers=(ORPHAN_VMS, VM_LOCKS))
    assert scene.locked == {"undone", "expires", "lost"}

    scene.edit_record("undone", spec={"keep": None})
    scene.remove_record("lost")
    if restart:
        scene.start(LockMode.KEPT, controllers=(ORPHAN_VMS, VM_LOCKS))
    scene.run(2)
    assert scene.locked == {"expires", "lost"}

    scene.run(400, step=1)  # the collector has given the lost one a new record, without a keep
    assert scene.locked == {"lost"}
    assert scene.status.suspects == 3


def test_under_kept_an_ended_keep_unlocks_only_once():
    scene = kept_scene()
    scene.edit_record("undone", spec={"keep": None})
    scene.run(4)
    assert "undone" not in scene.locked

    scene.driver.set_lock("fake:///undone", Lock.OURS)

    assert "undone" in scene.start(LockMode.KEPT).locked


def test_under_all_the_end_of_a_keep_unlocks_nothing():
    scene = kept_scene(LockMode.ALL)
    scene.edit_record("undone", spec={"keep": None})
    scene.terminate("anchor")

    scene.run(400, step=5)

    assert scene.locked == {"undone", "expires", "lost"}


def test_under_kept_a_lock_from_the_mode_all_is_released_only_with_its_machine():
    scene = Scene("leaves", "lost", "stays").start()
    scene.terminate("leaves"), scene.cluster.remove_machine("lost")

    assert scene.start(LockMode.KEPT).locked == {"lost", "stays"}
