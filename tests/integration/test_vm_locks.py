"""The controller vm-locks and `mcm unlock` as processes, on a real API server and all three emulators."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from mcm.api.guarded_cluster import GuardedCluster, LockCounts
from mcm.kube.resources import EVENTS, GUARDED_CLUSTERS, MACHINE_CLASSES, SECRETS
from tests.integration.accounts import three_accounts
from tests.integration.locked_shoot import LockedShoot
from tests.support.clouds import ec2
from tests.support.waiting import eventually

HOOK = ("unlock", "--all", "--yes", "--wait=2m")
"""What the chart runs when it is uninstalled, or when vm-locks is turned off."""


@pytest.fixture
def shoot(plane, scene, start_mcm):
    with three_accounts() as accounts:
        shoot = LockedShoot(plane, scene, accounts, start_mcm)
        yield shoot
        shoot.remove_finalizers()


def counts(shoot):
    stored = shoot.plane.client.list(GUARDED_CLUSTERS, GuardedCluster, shoot.scene.namespace).items
    return stored[0].status.locks if stored else None


def test_lost_machines_cost_no_vm_until_a_person_approves(shoot):
    shoot.add("lost"), shoot.add("leak", machine=False)
    spot = shoot.accounts.aws.cloud.add_instance(
        "spot", ec2.gardener_tags(shoot.scene.namespace), spot="one-time"
    )
    shoot.scene.add_machine("spot", provider_id=spot.provider_id)
    mcm = shoot.start("--deletion=approved")
    mcm.wait(lambda: counts(shoot) == LockCounts(locked=3, unlockable=1))
    assert mcm.metric("mcm_safety_vm_locks", state="unlockable") == 1
    scanned = {
        each["machine"]: each["lock"] for each in json.loads(shoot.mcm("scan", "-o=json").stdout)["vms"]
    }
    wanted = dict.fromkeys(shoot.names("lost"), "locked") | dict.fromkeys(shoot.names("leak"), "unlocked")
    assert scanned == wanted | {"spot": "unlockable"}

    shoot.lose("lost")
    mcm.wait(lambda: len(mcm.logged("recorded", reason="MassDeletion")) == 6)
    shoot.delete_as_gardener("lost", "leak")

    eventually(lambda: shoot.accounts.names() == [*shoot.names("lost"), "spot"])
    assert shoot.is_locked("lost")
    assert shoot.mcm("approve", *shoot.names("lost")).returncode == 0
    mcm.wait(lambda: shoot.accounts.names() == ["spot"], "mcm lifts its own locks to delete")


def test_a_scale_down_is_released_but_a_persons_lock_stays(shoot):
    shoot.add("stays"), shoot.add("theirs")
    for name, cloud in shoot.clouds.items():
        cloud.lock_by_hand(f"{name}-theirs")
    mcm = shoot.start()
    mcm.wait(lambda: counts(shoot) == LockCounts(locked=6))
    shoot.add("leaves")
    mcm.wait(lambda: shoot.is_locked("stays", "leaves"))

    shoot.scale_down("theirs"), shoot.scale_down("leaves")
    mcm.wait(lambda: shoot.is_unlocked("leaves"))

    events = shoot.plane.client.list(EVENTS, dict, shoot.scene.namespace).items
    told = sorted(each["involvedObject"]["name"] for each in events if each["reason"] == "Unlocking")
    assert told == shoot.names("leaves")
    mcm.wait(lambda: mcm.metric("mcm_safety_terminating_machines_locked") == 3)

    by_name = shoot.mcm("unlock", *shoot.names("theirs"))
    assert (by_name.returncode, "Unlocked" in by_name.stdout) == (0, False)
    assert "gcp-theirs has somebody else's lock" in by_name.stdout
    assert shoot.states("theirs") == {(True, False)}
    shoot.delete_as_gardener("stays", "theirs", "leaves")
    eventually(lambda: shoot.accounts.names() == shoot.names("stays", "theirs"))


def test_a_standby_finishes_a_scale_down_that_the_leader_died_in(shoot):
    quick = (
        "--leader-elect-lease-duration=6s",
        "--leader-elect-renew-deadline=5s",
        "--leader-elect-retry-period=300ms",
    )
    for role in ("stays", "first", "second"):
        shoot.add(role)
    leader = shoot.start(*quick)
    leader.wait(lambda: counts(shoot) == LockCounts(locked=9))
    standby = shoot.start(*quick)
    standby.wait_for_log("standing by")
    hangs = [each.cloud.hang(when=each.is_unlock) for each in shoot.clouds.values()]

    shoot.scale_down("first")
    leader.wait(lambda: all(each.reached.is_set() for each in hangs))
    leader.kill()
    shoot.scale_down("second")

    standby.wait(lambda: shoot.is_unlocked("first", "second"))
    assert shoot.is_locked("stays")


def test_missing_permissions_are_named_and_the_locks_follow_once_they_are_granted(shoot):
    shoot.add("worker"), shoot.add("leak", machine=False)
    for each in shoot.clouds.values():
        each.cloud.denied.add(each.permission)
    mcm = shoot.start("--orphan-grace-period=0s")

    for each in shoot.clouds.values():
        mcm.wait(lambda each=each: each.permission in str(mcm.logged("lock failed")), each.permission)
    mcm.wait(lambda: shoot.accounts.names() == shoot.names("worker"), "the collector carries on")
    mcm.wait(lambda: counts(shoot) == LockCounts(unlocked=3))
    assert mcm.get("/healthz")[0] == 200

    for each in shoot.clouds.values():
        each.cloud.denied.clear()
    mcm.wait(lambda: shoot.is_locked("worker"))


def test_the_uninstall_hook_waits_for_the_controller_and_lifts_all_of_mcms_locks(shoot):
    shoot.add("worker"), shoot.add("theirs")
    for name, cloud in shoot.clouds.items():
        cloud.lock_by_hand(f"{name}-theirs")
    mcm = shoot.start()
    mcm.wait(lambda: counts(shoot) == LockCounts(locked=6))

    dry = shoot.mcm("unlock", "--all", env=shoot.env | {"MCM_DRY_RUN": "true"})
    assert "would unlock 3 VMs" in dry.stdout
    assert "runs vm-locks, and will lock again" in dry.stderr
    assert shoot.mcm("unlock", "--all", "--yes", "--wait=1s").returncode == 1
    assert shoot.is_locked("worker")

    with ThreadPoolExecutor(1) as pool:
        hook = pool.submit(shoot.mcm, *HOOK)
        assert mcm.stop() == 0
        result = hook.result()

    assert (result.returncode, result.stderr) == (0, "")
    assert shoot.is_unlocked("worker")
    assert shoot.states("theirs") == {(True, False)}
    assert counts(shoot) is None


def test_a_single_run_locks_and_saved_files_are_enough_to_unlock(shoot, tmp_path):
    shoot.add("named"), shoot.add("other")
    assert shoot.mcm("run", "--once", "--controllers=vm-locks").returncode == 0
    assert shoot.is_locked("named", "other")
    saved = [
        {"apiVersion": kind.api_version, "kind": kind.kind} | each
        for kind in (MACHINE_CLASSES, SECRETS)
        for each in shoot.plane.client.list(kind, dict, shoot.scene.namespace).items
    ]
    (tmp_path / "saved.json").write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": saved}))

    offline = shoot.env | {"KUBECONFIG": "/dev/null"}
    result = shoot.mcm("unlock", *shoot.names("named"), "-f", tmp_path / "saved.json", env=offline)

    assert (result.returncode, result.stdout) == (0, "Unlocked 3 VMs.\n")
    assert shoot.is_unlocked("named")
    assert shoot.is_locked("other")


def test_a_keep_holds_against_gardener_until_it_ends_and_the_command_says_so(shoot):
    shoot.add("worker"), shoot.add("kept", machine=False)
    assert "does not honour this keep" in shoot.mcm("keep", *shoot.names("kept")).stderr
    mcm = shoot.start("--vm-locks=kept")
    mcm.wait(lambda: counts(shoot) == LockCounts(locked=3))

    again = shoot.mcm("keep", *shoot.names("kept"))
    assert (again.stdout.count("so the keep holds against Gardener"), again.stderr) == (3, "")
    shoot.delete_as_gardener("kept", "worker")
    eventually(lambda: shoot.accounts.names() == shoot.names("kept"))

    shoot.clouds["azure"].cloud.denied.add("Microsoft.Authorization/locks/read")
    scan = shoot.mcm("scan", "-o=wide")
    assert (scan.returncode, "locks/read" in scan.stderr) == (0, False)
    assert "Deletion locks: 2 locked, 0 unlocked, 0 unlockable, 1 unknown" in scan.stdout
    shoot.clouds["azure"].cloud.denied.clear()

    assert shoot.mcm("keep", "--undo", *shoot.names("kept")).returncode == 0
    mcm.wait(lambda: shoot.is_unlocked("kept"))
