"""`mcm unlock`, as a function and as a command, over the fakes."""

import io

import pytest
import typer

from mcm.cli.subcommands import unlock as command
from mcm.cloud.calls import Timeouts
from mcm.commands.unlock import Unlock
from mcm.driver import KEEP_TAG, Lock, PermissionDeniedError
from mcm.errors import Failure
from mcm.kube.api import Forbidden
from mcm.kube.lease import LeaseSettings
from mcm.kube.resources import MACHINE_CLASSES
from mcm.kube.resources import ORPHAN_VMS as ORPHAN_VM_KIND
from mcm.operator.config import ORPHAN_VMS, VM_LOCKS
from mcm.sources.connection import Connection, ConnectionOptions
from tests.support.locks_scene import Scene

LEASE = LeaseSettings(namespace="default")


def job_for(scene):
    return Unlock(scene.manual.connection, Timeouts(), 1e6, LEASE)


@pytest.fixture
def run(monkeypatch):
    """Calls the command for a scene, and returns its exit code."""

    def run(scene, *vms, answer="", **options):
        monkeypatch.setattr(command, "LiveConnection", lambda _: scene.manual.connection)
        monkeypatch.setattr("sys.stdin", io.StringIO(answer))
        try:
            values = {"everything": not vms, "wait": 0, "list_timeout": 60} | options
            command.unlock.__wrapped__(list(vms), options=ConnectionOptions(), **values)
        except typer.Exit as exit:
            return exit.exit_code
        return 0

    return run


def test_unlocks_named_vms_even_if_they_are_kept_and_the_cluster_is_paused(run):
    scene = Scene("a", "b", "c").start()
    scene.record("a", keep=True), scene.pause({"reason": "restore"})

    assert run(scene, "a", "FAKE:///b") == 0
    assert scene.locked == {"c"}


def test_a_name_that_fits_no_vm_or_two_changes_nothing(run):
    scene = Scene("a")
    scene.vm("first", "twin"), scene.vm("second", "twin")
    scene.start()

    with pytest.raises(Failure, match="VM typo: is in no listing"):
        run(scene, "a", "typo")
    with pytest.raises(Failure, match="could be fake:///first or fake:///second"):
        run(scene, "a", "twin")
    assert scene.locked == {"a"}


def test_all_asks_first_and_removes_half_made_locks_too(run):
    scene = Scene("a", "half").start()
    scene.driver.set_lock("fake:///half", Lock.INCOMPLETE)

    with pytest.raises(Failure, match="was not confirmed"):
        run(scene, answer="n\n")
    assert run(scene, dry_run=True, yes=True) == 0
    assert not scene.driver.unlocked

    assert run(scene, answer="y\n") == 0
    assert {vm.uid for vm in scene.driver.unlocked} == {"a", "half"}


def test_all_spares_kept_and_quarantined_vms_and_says_why(run, capsys):
    scene = Scene("worker", "kept", "kept-elsewhere", "quarantined")
    scene.healthy("tagged", tags={KEEP_TAG: ""})
    scene.start()
    scene.record("kept", keep=True), scene.record("kept-elsewhere", namespace="twin", keep=True)
    scene.record("quarantined", state="Quarantined")

    assert run(scene, yes=True) == 0

    assert scene.locked == {"kept", "kept-elsewhere", "quarantined", "tagged"}
    shown = capsys.readouterr().out
    assert "fake:///kept-elsewhere stays locked, as it is kept in cluster twin." in shown
    assert "Unlocked 1 VM." in shown
    assert run(scene, "kept", "kept-elsewhere", "quarantined", "tagged") == 0
    assert not scene.locked


def test_a_keep_that_is_made_while_the_person_answers_still_counts():
    scene = Scene("worker", "kept").start()
    job = job_for(scene)
    selection = job.select()
    scene.record("kept", keep=True)

    (problem,) = job.unlock(selection)

    assert str(problem) == "VM fake:///kept: was not unlocked: it is kept in cluster default"
    assert scene.locked == {"kept"}


def test_all_unlocks_nothing_if_the_keeps_cannot_be_read_but_a_named_vm_needs_no_read(run, monkeypatch):
    scene = Scene("a", "b").start()
    real_list = scene.cluster.list

    def refuse_records(resource, *args, **options):
        if resource.kind == "OrphanVM":
            raise Forbidden("orphanvms", "may not be listed")
        return real_list(resource, *args, **options)

    monkeypatch.setattr(scene.cluster, "list", refuse_records)

    with pytest.raises(Failure, match="may not be listed"):
        run(scene, yes=True)
    assert run(scene, "a") == 0
    assert scene.locked == {"b"}


def test_a_missing_crd_does_not_show_that_nothing_is_kept(run):
    scene = Scene("a").start()
    scene.cluster.uninstall(ORPHAN_VM_KIND)

    with pytest.raises(Failure, match="the CRD is not installed"):
        run(scene, yes=True)
    assert run(scene, dry_run=True) == 0
    assert scene.locked == {"a"}


def test_a_mistyped_namespace_is_an_error():
    scene = Scene("a").start()
    connection = Connection(
        ConnectionOptions(namespace="defualt"),
        control=scene.cluster,
        target_of=lambda _: None,
        clock=scene.clock,
        plugins=scene.manual.connection.plugins,
    )

    with pytest.raises(Failure, match="namespace defualt: has no MachineClass; name another"):
        Unlock(connection, Timeouts(), 1e6, LEASE)


def test_one_failure_fails_the_command_but_not_the_other_unlocks(run, capsys):
    scene = Scene("a", "b").start()
    scene.driver.fail_unlock(PermissionDeniedError("grant it"), provider_id="fake:///a")

    assert run(scene, yes=True) == 1
    assert scene.locked == {"a"}
    assert "VM fake:///a: was not unlocked" in capsys.readouterr().err


def test_locks_that_cannot_be_listed_are_not_taken_for_none(run, capsys):
    scene = Scene("a").start()
    scene.driver.fail_list_locks(PermissionDeniedError("grant it"))

    assert run(scene, yes=True) == 1
    assert "Nothing to unlock" not in capsys.readouterr().out


@pytest.mark.parametrize("missing", ["locks", "classes", "Gardener"])
def test_the_hook_succeeds_where_there_is_nothing_to_unlock(run, missing, capsys):
    scene = Scene("a").start(settle=False)
    if missing == "classes":
        scene.cluster.delete(MACHINE_CLASSES, "pool", "default")
    elif missing == "Gardener":
        scene.cluster.uninstall(MACHINE_CLASSES)

    assert run(scene, yes=True, wait=120, ignore_not_found=True) == 0
    assert "Nothing to unlock" in capsys.readouterr().out


def test_finds_a_controller_that_locks_by_the_lease_that_the_status_names():
    lease = LeaseSettings(name="release", namespace="elsewhere")
    scene = Scene("a").start(controllers=(ORPHAN_VMS, VM_LOCKS), lease=lease)
    assert job_for(scene).locking_controller().object == "Lease elsewhere/release"

    scene.start(controllers=(ORPHAN_VMS,), lease=lease)
    assert job_for(scene).locking_controller() is None


def test_waits_out_the_lease_of_a_controller_that_has_crashed():
    scene = Scene("a").start(lease=LEASE)
    began = scene.clock.monotonic()

    with pytest.raises(Failure, match="runs vm-locks"):
        job_for(scene).wait_for_controller(5)
    job_for(scene).wait_for_controller(120)

    assert LEASE.duration < scene.clock.monotonic() - began < 60
