"""The chart releases the locks. Helm's hooks run on a real API server, and their Job as a process."""

from functools import partial

from mcm.kube.api import Resource
from tests.integration.accounts import three_accounts
from tests.integration.chart import Release, assert_stops_and_was_never_refused, names
from tests.integration.locked_shoot import LockedShoot

CONFIG_MAPS = Resource("", "v1", "configmaps", "ConfigMap")
ACCOUNTS = Resource("", "v1", "serviceaccounts", "ServiceAccount")
ROLES = Resource("rbac.authorization.k8s.io", "v1", "roles", "Role")
LOCKING = {"controllers": ["orphan-vms", "vm-locks"]}


def test_uninstalling_releases_mcms_locks_on_three_clouds_and_leaves_nothing(
    plane, new_scene, tmp_path, start_mcm
):
    scene = new_scene({"pod-security.kubernetes.io/enforce": "restricted"})
    with three_accounts() as accounts, Release(plane, tmp_path, scene.namespace) as release:
        shoot = LockedShoot(plane, scene, accounts, start_mcm)
        shoot.add("worker")
        shoot.add("pet")
        for name, cloud in shoot.clouds.items():
            cloud.lock_by_hand(f"{name}-pet")
        release.install({"controllers": ["vm-locks"]})
        mcm = release.start(start_mcm, accounts.env)
        mcm.wait(lambda: shoot.is_locked("worker"), "the locks")
        assert "access is denied" not in mcm.output

        # The controller runs on without its rights, so the Job has to wait for its Lease to run out.
        _, job = release.with_job(release.uninstall, accounts.env)

        assert (job.returncode, job.stderr) == (0, "")
        assert shoot.is_unlocked("worker")
        assert shoot.states("pet") == {(True, False)}
        assert not release.jobs()
        assert [names(plane, each, scene.namespace) for each in (CONFIG_MAPS, ACCOUNTS, ROLES)] == [set()] * 3


def test_turning_the_controller_off_releases_the_locks_also_after_a_failed_try(shoot, tmp_path, start_mcm):
    def locked():
        return shoot.ec2.instance(shoot.healthy.id).termination_protection

    with Release(shoot.plane, tmp_path, shoot.namespace) as release:
        release.install(LOCKING)
        mcm = release.start(start_mcm, shoot.ec2.env)
        mcm.wait(locked, "a lock")
        assert_stops_and_was_never_refused(mcm)

        # These would wait for a Job if there were one.
        release.upgrade({"replicas": 0})
        assert "The locks that this release has set stay" in release.upgrade({"dryRun": True}).stdout

        turn_off = partial(release.upgrade, {"controllers": ["orphan-vms"], "dryRun": False}, check=False)
        shoot.scene.add_secret("pool", shoot.ec2.add_key(denied=["ModifyInstanceAttribute"]).secret_data)
        helm, job = release.with_job(turn_off, shoot.ec2.env)
        assert (helm.returncode, job.returncode, locked()) == (1, 1, True)
        assert "was not unlocked" in job.stderr

        shoot.scene.add_secret("pool", shoot.ec2.secret)
        helm, job = release.with_job(turn_off, shoot.ec2.env)
        assert (helm.returncode, job.returncode, job.stderr, locked()) == (0, 0, "", False)

        release.upgrade({"replicas": 2})
        assert "kind: Job" not in release.hooks()
