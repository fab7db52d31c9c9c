"""Locks that stay when a shoot migrates away: its Machines and classes vanish, and none terminates."""

import pytest
from structlog.testing import capture_logs

from mcm.kube.resources import MACHINE_CLASSES
from tests.support.locks_scene import Scene


def remove_class(scene):
    """Returns the reports of locks that are left behind."""
    scene.cluster.delete(MACHINE_CLASSES, "pool", "default")
    with capture_logs() as logs:
        scene.run(700, step=5)
    return [each for each in logs if each["event"].startswith("locks left behind")]


@pytest.mark.parametrize("everywhere", [True, False])
def test_the_locks_of_a_shoot_that_migrated_away_are_reported_once_with_the_command(everywhere):
    scene = Scene("a", "b").start(everywhere=everywhere)
    scene.cluster.remove_machine("a"), scene.cluster.remove_machine("b")
    scene.run()

    (report,) = remove_class(scene)

    assert scene.locked == {"a", "b"}
    assert (report["cluster"], report["vms"]) == ("default", ["fake:///a", "fake:///b"])
    assert "`mcm unlock --all -n default`" in report["fix"]
    assert scene.metric("locks_left_behind_total") == 2


@pytest.mark.parametrize("everywhere", [True, False])
def test_a_shoot_that_is_deleted_in_the_ordinary_way_leaves_no_lock(everywhere):
    scene = Scene("a").start(everywhere=everywhere)
    scene.terminate("a")
    scene.run()

    assert remove_class(scene) == []
    assert scene.metric("locks_left_behind_total") == 0


def test_neither_a_vm_that_has_gone_nor_a_shutdown_counts():
    scene = Scene("a", "gone").start()
    scene.driver.remove_machine("fake:///gone")
    scene.run(400, step=5)
    scene.manual.operator.stop(0)

    assert scene.locked == {"a"}
    assert scene.metric("locks_left_behind_total") == 0
