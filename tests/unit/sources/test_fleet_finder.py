import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from mcm.kube.api import Forbidden
from mcm.kube.resources import MACHINE_CLASSES, NAMESPACES
from mcm.sources.shared_read import SharedRead
from tests.support.cluster_api_bench import Bench
from tests.support.cluster_api_scene import CORE, Workload
from tests.support.waiting import eventually


@pytest.fixture
def bench():
    bench = Bench()
    for name, shard in (("shoot-a", "a"), ("shoot-b", "b")):
        bench.control.create(NAMESPACES, {"metadata": {"name": name, "labels": {"shard": shard}}})
        bench.control.in_namespace(name).add_class("pool")
        bench.cluster("team", shard, labels={"shard": shard})
    return bench


def names(bench, **options):
    finder = bench.finder(**options)
    return [each.name + " (gone)" * each.gone for each in finder.find(finder.read_records()).clusters]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, ["shoot-a", "shoot-b", "team/a", "team/b"]),
        ({"api": "gardener"}, ["shoot-a", "shoot-b"]),
        ({"api": "cluster-api"}, ["team/a", "team/b"]),
        ({"namespace": "team"}, ["team/a", "team/b"]),
        ({"selector": "shard=a"}, ["shoot-a", "team/a"]),
        ({"selector": "shard notin (a)"}, ["shoot-b", "team/b"]),
    ],
)
def test_finds_the_clusters_that_are_asked_for(bench, options, expected):
    assert names(bench, **options) == expected


def test_auto_takes_whichever_apis_are_installed(bench):
    bench.control.uninstall(MACHINE_CLASSES)
    assert (names(bench), bench.finder().find().problems) == (["team/a", "team/b"], [])
    assert "not installed" in str(bench.finder("gardener").find().problems[0])

    bench.control.uninstall(bench.control.find(CORE, "Cluster"))
    assert "neither Gardener's nor Cluster API's" in str(bench.finder().find().problems[0])


def test_an_api_that_fails_leaves_the_other_and_is_not_taken_for_empty(bench):
    bench.rbac.denied[MACHINE_CLASSES.qualified, ""] = Forbidden("machineclasses", "access is denied")

    fleet = bench.finder().find()

    assert [each.name for each in fleet.clusters] == ["team/a", "team/b"]
    assert fleet.unknown == {"gardener"}
    assert "--machine-api" in str(fleet.problems[0])


def test_a_kind_that_no_driver_takes_is_skipped_and_no_error(bench):
    Workload(bench.control, "team", "eks", "AWSManaged").create()
    Workload(bench.control, "team", "new").put(CORE, "Cluster", "new", {"spec": {}})

    fleet = bench.finder().find()

    assert [str(each) for each in fleet.skipped] == [
        "Cluster team/eks: no driver takes its infrastructure kind AWSManagedCluster",
        "Cluster team/new: it has no infrastructureRef",
    ]
    assert (len(fleet.clusters), fleet.problems) == (4, [])


def test_records_outlive_their_cluster_but_stay_with_its_release(bench):
    bench.vms("leaked")
    bench.run_pass("team/b", grace=600)
    assert names(bench, selector="shard=a") == ["shoot-a", "team/a"]

    Workload(bench.control, "team", "b").remove()

    assert names(bench, api="cluster-api") == ["team/a", "team/b (gone)"]
    bench.run_pass("team/b")
    assert (bench.records()["leaked"]["state"], bench.cloud.listings) == ("Unreachable", 1)


@pytest.mark.parametrize("fails", [False, True])
def test_clusters_share_a_read_but_never_one_that_began_before_they_asked(fails):
    begun, release = [], threading.Event()

    def read():
        begun.append(number := len(begun) + 1)
        release.wait()
        if fails:
            raise LookupError(number)
        return number

    shared = SharedRead(read)
    with ThreadPoolExecutor(6) as pool:
        try:
            calls = [pool.submit(shared.get)]
            eventually(lambda: begun)
            calls += [pool.submit(shared.get) for _ in range(5)]
            eventually(lambda: shared._waiting == 6)
        finally:
            release.set()

    assert [each.exception().args[0] if fails else each.result() for each in calls] == [1, 2, 2, 2, 2, 2]
