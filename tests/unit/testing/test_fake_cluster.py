import pytest

from mcm.kube import resources
from mcm.kube.api import Expired, Named, Resource, Unreachable
from mcm.kube.resources import MACHINES, NODES
from mcm.testing import FakeClock, FakeCluster
from mcm.testing.cluster_api_scene import CORE, INFRA
from tests.support.cluster_contract import ClusterContract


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


def test_a_watch_of_no_seconds_gives_only_the_pending_changes():
    cluster = FakeCluster()
    since = cluster.list(MACHINES, Named).resource_version
    assert list(cluster.watch(MACHINES, "", since, 0)) == []

    cluster.create(MACHINES, {"metadata": {"name": "a"}}, "default")
    cluster.add_node("a")
    cluster.remove_machine("a")
    assert [change.type for change in cluster.watch(MACHINES, "", since, 0)] == [
        "ADDED",
        "DELETED",
        "BOOKMARK",
    ]

    cluster.compact()
    with pytest.raises(Expired):
        list(cluster.watch(MACHINES, "", since, 0))


@pytest.mark.parametrize(
    "resource",
    [each for each in vars(resources).values() if isinstance(each, Resource)],
    ids=lambda r: r.kind,
)
def test_a_status_is_a_new_generation_only_where_it_is_no_subresource(resource):
    cluster, apart = FakeCluster(), resource.status_subresource
    cluster.create(resource, {"metadata": {"name": "a"}}, "default")
    cluster.patch(resource, "a", {"metadata": {"labels": {"a": "b"}}}, "default")
    cluster.patch(resource, "a", {"spec": {"size": 1}}, "default")

    last = cluster.patch(resource, "a", {"status": {"size": 1}}, "default", status=apart)

    assert (last["status"], last["metadata"]["generation"]) == ({"size": 1}, 2 if apart else 3)


def objects(cluster, group, kind):
    return {each["metadata"]["name"]: each for each in cluster.list(cluster.find(group, kind), dict).items}


def test_holds_a_cluster_api_cluster():
    cluster = FakeCluster()
    prod = cluster.add_cluster_api_cluster("prod", namespace="team", spec={"region": "north"})
    prod.add_machine("worker", "fake:///1", node="node-1")
    prod.add_machine("removed")
    prod.remove_machine("removed")
    prod.pause()

    spec = objects(cluster, CORE, "Cluster")["prod"]["spec"]
    reference = spec["infrastructureRef"]
    (machine,) = objects(cluster, CORE, "Machine").values()
    assert (str(prod), spec["paused"], reference["kind"], cluster.writes) == (
        "team/prod",
        True,
        "FakeCluster",
        0,
    )
    assert objects(cluster, INFRA, "FakeCluster")[reference["name"]]["spec"] == {"region": "north"}
    assert list(objects(cluster, INFRA, "FakeMachine")) == [machine["spec"]["infrastructureRef"]["name"]]
    assert machine["spec"]["providerID"] == "fake:///1"
    assert machine["status"] == {"phase": "Running", "nodeRef": {"name": "node-1"}}


def test_cluster_api_clusters_have_their_own_machines_and_may_have_their_own_nodes():
    cluster, target = FakeCluster(), FakeCluster()
    one, other = (
        cluster.add_cluster_api_cluster("one"),
        cluster.add_cluster_api_cluster("other", target=target),
    )
    for scene in (one, other):
        scene.add_machine(scene.name)
        scene.add_node(scene.name)

    one.remove_machines()

    assert list(objects(cluster, INFRA, "FakeMachine")) == ["other"]
    assert [list(objects(each, "", NODES.kind)) for each in (cluster, target)] == [["one"], ["other"]]
