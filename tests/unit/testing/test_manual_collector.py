"""The public ManualCollector."""

import pytest

from mcm.testing import FakeClock, FakeCloudDriver, FakeCluster, ManualCollector


class Scene:
    def __init__(self, *leaks, **options):
        self.clock, self.driver = FakeClock(), FakeCloudDriver()
        cluster = FakeCluster(self.clock)
        cluster.add_class("pool")
        cluster.add_machine("worker", provider_id="fake:///worker")
        for name in ("worker", *leaks):
            self.driver.add_machine(f"fake:///{name}", name)
        self.collector = ManualCollector(cluster, self.clock, {"pool": self.driver}, grace=0, **options)

    def states_after_a_pass(self):
        self.collector.run_pass()
        return {vm.removeprefix("fake:///"): each.state for vm, each in self.collector.records().items()}


def test_it_approves_keeps_pauses_and_resumes():
    scene = Scene("a", "b", "c", deletion="approved")
    collector = scene.collector
    collector.pause()
    collector.run_pass()
    collector.approve("a"), collector.keep("b"), collector.approve("c"), collector.approve("c", undo=True)
    assert scene.states_after_a_pass() == {"a": "Held", "b": "Kept", "c": "Held"}
    with pytest.raises(AssertionError, match="is kept"):
        collector.approve("b")

    collector.resume(), collector.keep("b", undo=True)
    assert scene.states_after_a_pass() == {"a": "Deleted", "b": "AwaitingApproval", "c": "AwaitingApproval"}


def test_it_quarantines_and_restores():
    scene = Scene("wanted", "leak", quarantine=3600)
    assert set(scene.states_after_a_pass().values()) == {"Quarantined"}
    scene.collector.restore("wanted")
    scene.clock.advance(3600)
    assert scene.states_after_a_pass() == {"wanted": "Kept", "leak": "Deleted"}
    assert [vm.machine_name for vm in scene.driver.started] == ["wanted"]


@pytest.mark.parametrize(
    ("limits", "state"),
    [
        ({}, "Deleted"),
        ({"mass_deletion_count": 1}, "Held"),
        ({"mass_deletion_limit": 1}, "Held"),
        ({"mass_deletion_count": 1, "mass_deletion_percent": 90}, "Deleted"),
    ],
)
def test_its_breaker_can_be_set(limits, state):
    assert Scene("a", "b", **limits).states_after_a_pass() == {"a": state, "b": state}


def test_it_serves_each_cluster_api_cluster_of_its_namespace():
    clock = FakeClock()
    cluster, drivers = FakeCluster(clock), {name: FakeCloudDriver(name) for name in ("dev", "prod")}
    for name, driver in drivers.items():
        cluster.add_cluster_api_cluster(name).add_machine(name, f"fake:///{name}")
        driver.add_machine(f"fake:///{name}", name), driver.add_machine(f"fake:///{name}-leak", "leak")
    collector = ManualCollector(cluster, clock, drivers, grace=0)

    assert collector.run_pass() == {
        "fake:///dev": "Claimed",
        "fake:///dev-leak": "NoMachine",
        "fake:///prod": "Claimed",
        "fake:///prod-leak": "NoMachine",
    }
    assert [len(driver.deleted) for driver in drivers.values()] == [1, 1]
