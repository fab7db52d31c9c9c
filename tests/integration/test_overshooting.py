import pytest

from mcm.kube.resources import MACHINE_DEPLOYMENTS, MACHINE_SETS
from mcm.runtime.clock import SystemClock
from mcm.runtime.tasks import Tasks
from tests.support.overshoot_scene import FROZEN, THAWED, Pools
from tests.support.restricted_client import GARDENER, client_with
from tests.support.waiting import eventually

SET, DEPLOYMENT = MACHINE_SETS, MACHINE_DEPLOYMENTS
READS = [
    {
        "apiGroups": GARDENER,
        "resources": ["machines", "machinesets", "machinedeployments"],
        "verbs": ["list", "watch"],
    }
]
WRITES = [
    {"apiGroups": GARDENER, "resources": ["machinesets", "machinedeployments"], "verbs": ["get", "patch"]},
    {
        "apiGroups": GARDENER,
        "resources": ["machinesets/status", "machinedeployments/status"],
        "verbs": ["patch"],
    },
    {"apiGroups": [""], "resources": ["events"], "verbs": ["create"]},
]


@pytest.fixture
def pools(plane, scene):
    made = Pools(plane.client, scene, SystemClock())
    made.add_deployment("pool", replicas=1, strategy={"rollingUpdate": {"maxSurge": "10%"}})
    made.add_set("a", deployment="pool", machines=3)
    return made


def test_watches_freeze_and_thaw_with_only_the_documented_permissions(plane, scene, pools, tmp_path):
    guard = pools.guard(period=3600, client=client_with(READS + WRITES, plane, scene, tmp_path))
    eventually(lambda: guard.run_once() == [])
    assert pools.both("a", "pool") == (THAWED, THAWED)
    tasks = Tasks(SystemClock())
    guard.start(tasks)
    try:
        pools.scale("a", 4)
        eventually(lambda: pools.both("a", "pool") == (FROZEN, FROZEN))

        pools.ask_to_thaw(DEPLOYMENT, "pool")
        eventually(lambda: not pools.asks(DEPLOYMENT, "pool"))
        assert pools.both("a", "pool") == (THAWED, THAWED)

        pools.scale("a", 5)
        eventually(lambda: pools.both("a", "pool") == (FROZEN, FROZEN))

        scene.put(DEPLOYMENT, "pool", {"spec": {"replicas": 5}})
        eventually(lambda: pools.both("a", "pool") == (THAWED, THAWED))
    finally:
        tasks.stop()
        tasks.join(30)
    assert sorted(pools.events()) == ["FrozeMachineSet"] * 2 + ["UnfrozeMachineSet"] * 2


def test_a_dry_run_needs_only_to_read(plane, scene, pools, tmp_path):
    pools.scale("a", 4)
    guard = pools.guard(dry_run=True, client=client_with(READS, plane, scene, tmp_path))
    eventually(lambda: guard.run_once() == [])
    assert pools.both("a", "pool") == (THAWED, THAWED)


@pytest.mark.parametrize("odd_one", range(4))
def test_mcm_250_all_four_markers_converge(pools, odd_one):
    guard = pools.guard()
    for machines, wanted in ((4, FROZEN), (3, THAWED)):
        pools.scale("a", machines)
        present = [(index == odd_one) == (wanted == THAWED) for index in range(4)]
        pools.set_markers(SET, "a", *present[:2])
        pools.set_markers(DEPLOYMENT, "pool", *present[2:])

        assert guard.run_once() == []

        assert pools.both("a", "pool") == (wanted, wanted)
        settled = pools.read(SET, "a"), pools.read(DEPLOYMENT, "pool")
        assert guard.run_once() == []
        assert (pools.read(SET, "a"), pools.read(DEPLOYMENT, "pool")) == settled


class Interrupted:
    """A client before whose first status patch another writer gets in."""

    def __init__(self, client, other_writer):
        self._client, self._pending = client, [other_writer]

    def __getattr__(self, name):
        return getattr(self._client, name)

    def patch(self, *arguments, status, **options):
        if status and self._pending:
            self._pending.pop()()
        return self._client.patch(*arguments, status=status, **options)


def test_keeps_what_another_wrote_between_its_read_and_its_write(plane, scene, pools):
    pools.scale("a", 4)
    theirs = {"type": "ReplicaFailure", "status": "True"}
    change = {"metadata": {"labels": {"team": "x"}}, "status": {"machineSetCondition": [theirs]}}

    assert pools.guard(client=Interrupted(plane.client, lambda: scene.put(SET, "a", change))).run_once() == []

    assert pools.both("a", "pool") == (FROZEN, FROZEN)
    assert pools.read(SET, "a")["metadata"]["labels"]["team"] == "x"
    assert theirs in pools.read(SET, "a")["status"]["machineSetCondition"]


def test_the_command_freezes_by_its_flags_and_thaws_on_request(plane, scene, pools, start_mcm):
    mcm = start_mcm(
        f"--kubeconfig={plane.kubeconfig}",
        f"--namespace={scene.namespace}",
        "--controllers=overshooting",
        "--machine-safety-overshooting-period=1h",
        "--safety-up=1",
    )
    mcm.wait(lambda: mcm.metric("mcm_safety_machine_sets_frozen") == 1, "a freeze")
    assert pools.both("a", "pool") == (FROZEN, FROZEN)

    pools.ask_to_thaw(SET, "a")

    mcm.wait(lambda: pools.both("a", "pool") == (THAWED, THAWED), "a thaw")
    assert not pools.asks(SET, "a")
    assert mcm.stop() == 0
