import pytest

from mcm.controllers.guards.unmanaged_nodes import UnmanagedNodes
from mcm.runtime.clock import SystemClock
from mcm.runtime.metrics import MetricSet
from mcm.runtime.tasks import Tasks
from tests.support.contexts import new_context
from tests.support.restricted_client import GARDENER, client_with
from tests.support.unmanaged_nodes import marks
from tests.support.waiting import eventually


@pytest.fixture
def new_guard(plane, scene):
    def make(control=None, creation_timeout=0):
        context = new_context(
            cluster=scene.namespace,
            namespace=scene.namespace,
            control=control or plane.client,
            target=plane.client,
            clock=SystemClock(),
            metrics=MetricSet(),
        )
        return UnmanagedNodes(context, period=3600, creation_timeout=creation_timeout)

    return make


@pytest.fixture
def names(scene):
    """Node names that no Machine left behind by another test has."""
    return tuple(f"{scene.namespace}-{letter}" for letter in "abc")


def test_mcm_863_marks_go_as_restored_machines_appear(plane, scene, names, new_guard, tmp_path):
    first, second, stray = names
    for name in names:
        scene.add_node(name)
    rules = [{"apiGroups": GARDENER, "resources": ["machines"], "verbs": ["list", "watch"]}]
    tasks = Tasks(SystemClock())
    new_guard(client_with(rules, plane, scene, tmp_path)).start(tasks)
    try:
        eventually(lambda: marks(plane.client) == dict.fromkeys(names, "1"))

        scene.add_machine("labelled-later", phase="Pending")
        scene.add_machine("first", node=first)
        eventually(lambda: marks(plane.client).keys() == {second, stray})

        scene.add_machine("labelled-later", node=second)
        eventually(lambda: marks(plane.client).keys() == {stray})
    finally:
        tasks.stop()
        tasks.join(30)


def test_marks_nothing_on_a_wrong_target_nor_a_young_node(plane, scene, names, new_guard):
    managed, stray, _ = names
    scene.add_machine("worker", node=managed)
    scene.add_node(stray)
    assert [each.object for each in new_guard().run_once()] == ["target cluster"]

    scene.add_node(managed)
    assert new_guard(creation_timeout=3600).run_once() == []
    assert marks(plane.client) == {}

    assert new_guard().run_once() == []
    assert marks(plane.client) == {stray: "1"}


def test_the_command_marks_and_unmarks(plane, scene, names, start_mcm):
    restored, stray, _ = names
    scene.add_node(restored)
    scene.add_node(stray)
    mcm = start_mcm(
        f"--kubeconfig={plane.kubeconfig}",
        f"--namespace={scene.namespace}",
        "--controllers=unmanaged-nodes",
        "--machine-safety-overshooting-period=1h",
        "--machine-creation-timeout=1ms",
    )
    mcm.wait(lambda: mcm.metric("mcm_safety_unmanaged_nodes") == 2, "two marks")

    scene.add_machine("worker", node=restored)

    mcm.wait(lambda: mcm.metric("mcm_safety_unmanaged_nodes") == 1, "one mark")
    assert marks(plane.client) == {stray: "1"}
    assert mcm.stop() == 0
