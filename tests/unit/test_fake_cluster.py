import pytest

from mcm.kube.api import Named, Unreachable
from mcm.kube.resources import MACHINES
from mcm.testing import FakeClock, FakeCluster
from tests.cluster_contract import ClusterContract


class TestFake(ClusterContract):
    @pytest.fixture
    def client(self):
        return FakeCluster()

    @pytest.fixture
    def scene(self, client):
        return client

    @pytest.fixture
    def other_scene(self, client):
        return client.in_namespace("other")


def test_two_fakes_share_nothing():
    one, other = FakeCluster(), FakeCluster()
    one.add_machine("a"), one.fail(times=None), one.on_call(lambda *call: pytest.fail("shared"))
    one.uninstall(MACHINES)
    clock, other_clock = FakeClock(), FakeClock()
    clock.advance(5)

    assert other.list(MACHINES, Named).items == ()
    assert (clock.now() - other_clock.now()).total_seconds() == clock.monotonic() == 5


@pytest.mark.parametrize("takes_effect", [False, True])
def test_a_write_can_fail_before_or_after_it_takes_effect(takes_effect):
    cluster = FakeCluster()
    cluster.fail("create", "Machine", takes_effect=takes_effect)

    with pytest.raises(Unreachable):
        cluster.create(MACHINES, {"metadata": {"name": "a"}}, "default")

    assert len(cluster.list(MACHINES, Named).items) == takes_effect
