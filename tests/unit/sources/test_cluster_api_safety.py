"""Pauses, moves, namesakes and faults."""

import itertools

import pytest

from mcm.kube.api import Unreachable
from tests.support.cluster_api_bench import Bench, reasons
from tests.support.cluster_api_scene import CORE, INFRA, PAUSED, Workload


@pytest.fixture
def bench():
    return Bench()


@pytest.fixture
def prod(bench):
    """With one worker and one orphan."""
    cluster = bench.cluster()
    cluster.add_machine("worker", "fake:///worker")
    bench.vms("worker", "leaked")
    return cluster


def before_call(bench, number, action):
    """Acts just before the control cluster's call of this number; the list says whether that came."""
    calls, happened = itertools.count(), []
    bench.control.on_call(lambda *_: next(calls) == number and (happened.append(True), action()))
    return happened


@pytest.mark.parametrize(
    ("group", "kind", "name", "on", "off"),
    [
        (CORE, "Cluster", "prod", {"spec": {"paused": True}}, {"spec": {"paused": False}}),
        *(
            (*where, {"metadata": {"annotations": {PAUSED: ""}}}, {"metadata": {"annotations": None}})
            for where in ((CORE, "Cluster", "prod"), (INFRA, "GCPCluster", "prod-infra"))
        ),
    ],
)
def test_a_paused_cluster_is_reported_and_its_grace_starts_when_it_resumes(
    bench, prod, group, kind, name, on, off
):
    collector = bench.collector(grace=600)
    collector.run_pass()
    prod.put(group, kind, name, on)
    bench.clock.advance(601)

    outcome = collector.run_pass()
    assert (outcome.assessment.blocked, outcome.problems) == ("Cluster team/prod is paused", ())
    assert reasons(outcome)["leaked"] == "NoMachine"
    prod.put(group, kind, name, off)
    collector.run_pass()
    assert bench.deleted == []

    bench.clock.advance(601)
    collector.run_pass()
    assert bench.deleted == ["leaked"]


def move_away(cluster):
    cluster.pause()
    cluster.delete(CORE, "Machine", "machine-of-moved")
    cluster.delete(INFRA, "GCPMachine", "moved")


def test_a_move_that_begins_at_any_moment_of_a_pass_costs_no_vm():
    orphans_deleted = 0
    for number in itertools.count():
        bench = Bench()
        source = bench.cluster()
        for name in ("moved", "not-yet"):
            source.add_machine(name, f"fake:///{name}")
        bench.vms("moved", "not-yet", "leaked")
        collector = bench.collector()
        happened = before_call(bench, number, lambda source=source: move_away(source))

        collector.run_pass()

        assert bench.deleted in ([], ["leaked"])
        orphans_deleted += len(bench.deleted)
        if not happened:
            break
    assert 0 < orphans_deleted < number


def test_a_move_that_ends_at_any_moment_of_a_pass_costs_no_vm():
    for number in itertools.count():
        bench = Bench()
        target = bench.cluster(paused=True)
        target.add_machine("first", "fake:///first", phase="")
        bench.vms("first", "last", "leaked")
        collector = bench.collector()

        def finish(target=target):
            target.add_machine("last", "fake:///last", phase="")
            target.pause(False)

        happened = before_call(bench, number, finish)
        collector.run_pass()
        if not happened:
            break
        collector.run_pass()

        assert bench.deleted == ["leaked"]
    assert number > 10


def test_nothing_is_deleted_once_the_cluster_has_moved_away(bench, prod):
    collector = bench.collector()
    bench.cloud.on_list(lambda: (prod.pause(), prod.remove_machines(), prod.remove()))

    outcome = collector.run_pass()

    assert "Cluster team/prod: does not exist" in outcome.assessment.blocked
    assert bench.deleted == []


def test_a_move_leaves_no_record_that_asks_to_delete_a_moved_vm(bench, prod):
    collector = bench.collector(grace=600)
    collector.run_pass()
    prod.pause()
    prod.remove_machines()
    collector.run_pass()
    prod.remove()

    bench.run_pass()

    assert {name: each["state"] for name, each in bench.records().items()} == {"leaked": "Unreachable"}


def test_a_listing_does_not_serve_the_next_cluster_of_that_name(bench, prod):
    collector = bench.collector()

    def replace_once():
        if bench.cloud.listings == 1:
            prod.remove()
            prod.remove_machines()
            bench.cluster(infra={"region": "two"}).add_machine("new", "fake:///new")

    bench.cloud.on_list(replace_once)

    assert "was replaced" in collector.run_pass().assessment.blocked
    assert bench.deleted == []
    bench.cloud.remove_machine("fake:///worker")
    collector.run_pass()
    assert bench.deleted == ["leaked"]


def test_a_fault_in_any_call_to_the_control_cluster_costs_no_claimed_vm():
    for number in itertools.count():
        bench = Bench()
        cluster = bench.cluster()
        cluster.add_core_machine("core", "fake:///core")
        cluster.add_infra_machine("infra", "fake:///infra")
        Workload(bench.control, "elsewhere", "other", "GCP").add_infra_machine("far", "fake:///far")
        bench.control.in_namespace("shoot").add_machine("gardener", provider_id="fake:///gardener")
        bench.vms("core", "infra", "far", "gardener", "leaked")
        collector = bench.collector(namespace="team")
        happened = before_call(bench, number, bench.control.fail)

        collector.run_pass()
        if not happened:
            break
        bench.clock.advance(60)
        collector.run_pass()

        assert bench.deleted == ["leaked"]
    assert number > 10


@pytest.mark.parametrize("kind", [(CORE, "Machine"), (INFRA, "GCPMachine")])
def test_a_missing_machine_crd_is_not_taken_for_no_machines(bench, prod, kind):
    collector, resource = bench.collector(), bench.control.find(*kind)
    bench.control.uninstall(resource)
    assert "the CRD is not installed" in collector.run_pass().assessment.blocked
    assert bench.deleted == []

    bench.control.install(resource)
    collector.run_pass()
    assert bench.deleted == ["leaked"]


def test_a_machine_that_cannot_be_decoded_is_named_and_stops_deletion(bench, prod):
    prod.put(INFRA, "GCPMachine", "odd", {"spec": {"providerID": 7}})
    assert "GCPMachine team/odd: cannot be decoded" in bench.run_pass().assessment.blocked
    assert bench.deleted == []

    prod.delete(INFRA, "GCPMachine", "odd")
    bench.run_pass()
    assert bench.deleted == ["leaked"]


def test_an_unreachable_cluster_is_reported_and_loses_nothing(bench, prod):
    bench.target.fail("list", "Node", Unreachable("API server", "no answer"), times=None)
    outcome = bench.run_pass()
    assert reasons(outcome) == {"worker": "Claimed", "leaked": "NoMachine"}
    assert "Nodes cannot be read" in outcome.assessment.blocked
    assert bench.deleted == []

    bench.target.clear_faults()
    bench.run_pass()
    assert bench.deleted == ["leaked"]


def test_a_kubeconfig_of_another_cluster_stops_deletion(bench, prod):
    prod.add_machine("worker", "fake:///worker", node="node-1")
    assert "has none of the Nodes" in bench.run_pass().assessment.blocked
    assert bench.deleted == []

    bench.target.add_node("node-1"), bench.vms("later")
    bench.run_pass()
    assert bench.deleted == ["later"]


@pytest.mark.parametrize("namespace", ["", "team"])
@pytest.mark.parametrize(
    ("provider", "ours", "theirs"),
    [
        ("GCP", {"project": "p", "region": "r"}, {"project": "p", "region": "r"}),
        ("GCP", {"project": "p", "region": "r"}, None),
        (
            "Azure",
            {"subscriptionID": "s", "resourceGroup": "Prod", "location": "West Europe"},
            {"resourceGroup": "prod", "location": "westeurope"},
        ),
    ],
)
def test_a_namesake_in_the_same_place_stops_deletion(bench, provider, ours, theirs, namespace):
    bench.cluster(provider=provider, infra=ours).add_machine("worker", "fake:///worker")
    twin = Workload(bench.control, "other", "prod", provider).create(theirs, paused=True)
    bench.vms("worker", "arriving", "leaked")

    assert "from those of other/prod" in bench.run_pass(namespace=namespace).assessment.blocked
    assert bench.deleted == []

    twin.remove()
    bench.cloud.remove_machine("fake:///arriving")
    bench.run_pass(namespace=namespace)
    assert bench.deleted == ["leaked"]


@pytest.mark.parametrize(
    ("name", "provider", "infra"),
    [
        ("prod", "GCP", {"project": "another", "region": "r"}),
        ("prod", "GCP", {"project": "p", "region": "another"}),
        ("prod", "Azure", {"location": "r"}),
        ("stage", "GCP", {"project": "p", "region": "r"}),
    ],
)
def test_a_cluster_of_another_name_or_place_is_no_twin(bench, name, provider, infra):
    bench.cluster(infra={"project": "p", "region": "r"}).add_machine("worker", "fake:///worker")
    bench.cluster("other", name, provider, infra, paused=True)
    bench.vms("worker", "leaked")

    bench.run_pass()

    assert bench.deleted == ["leaked"]
