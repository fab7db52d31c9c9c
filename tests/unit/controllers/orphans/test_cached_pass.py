"""A pass that can change nothing reads no Machines and no Nodes."""

import pytest

from mcm.api.guarded_cluster import guarded_name
from mcm.kube.resources import GUARDED_CLUSTERS, MACHINE_CLASSES, NODES
from mcm.testing import FakeCloudDriver
from tests.support.cluster_api_bench import Bench
from tests.support.world import GRACE, World, deliver_events

CHECK = 1800


class Cached(World):
    def __init__(self, driver=None, **options):
        super().__init__(driver, cache_check_period=CHECK, **options)
        self._calls = []
        self.cluster.on_call(lambda *call: self._calls.append(call))

    def reads(self, after=1, *, watching=True):
        """Makes a pass, and returns the kinds that it listed of Machines and Nodes."""
        if watching:
            self.deliver_events()
        self._calls.clear()
        self.run(after)
        return {kind for verb, kind in self._calls if verb == "list" and kind in ("Machine", "Node")}


@pytest.mark.parametrize("watching", [True, False])
def test_a_cluster_whose_vms_are_all_claimed_is_never_listed(watching):
    world = Cached()

    assert [world.reads(watching=watching) for _ in range(3)] == [set()] * 3
    assert world.reason("anchor") == "Claimed"


@pytest.mark.parametrize("watching", [True, False])
def test_opening_a_record_and_counting_grace_read_the_server(watching):
    world = Cached()
    world.vm("leak")

    reads = [world.reads(after, watching=watching) for after in (0, GRACE / 2, GRACE / 2)]

    assert (reads, world.deleted) == ([{"Machine", "Node"}] * 3, ["leak"])


@pytest.mark.parametrize("waiting", ["for approval", "for the breaker"])
def test_suspects_that_wait_for_a_person_cost_no_read_until_one_is_approved(waiting):
    world = Cached(approval_only=waiting == "for approval")
    for name in "a" if waiting == "for approval" else "abcd":
        world.vm(name)
    world.reads()
    writes = world.cluster.writes

    assert (world.reads(), world.reads(), world.cluster.writes) == (set(), set(), writes)

    world.approve("a")
    assert (world.reads(), world.deleted) == ({"Machine", "Node"}, ["a"])


def test_a_live_node_is_read_in_every_pass():
    world = Cached(grace=0)
    world.vm("leak"), world.cluster.add_node("n", provider_id="fake:///leak")
    world.reads(), world.reads()
    world.cluster.remove_node("n")

    world.reads()

    assert world.deleted == ["leak"]


def test_a_stalled_watch_hides_a_leak_only_until_the_next_check():
    world = Cached(grace=0)
    world.healthy("worker")
    world.reads()
    world.cluster.remove_machine("worker")

    assert (world.reads(CHECK / 2, watching=False), world.deleted) == (set(), [])
    world.reads(CHECK / 2, watching=False)
    assert world.deleted == ["worker"]


def test_a_stalled_watch_that_lacks_a_machine_opens_no_record():
    world = Cached(grace=0)
    world.reads()
    world.healthy("new"), world.vm("leak")

    world.reads(watching=False)

    assert (world.deleted, [each.spec.vm_id for each in world.records]) == (["leak"], ["leak"])


def test_a_stale_claim_starts_no_quarantined_vm_and_closes_no_record():
    world = Cached(FakeCloudDriver(), grace=0, quarantine=3600)
    world.healthy("worker")
    world.reads()
    world.cluster.remove_machine("worker")
    world.reads(CHECK, watching=False)

    world.reads(watching=False), world.reads(watching=False)

    assert (world.state("worker"), world.driver.started) == ("Quarantined", ())


@pytest.mark.parametrize("passes", [1, 2])
def test_another_namespaces_claim_on_a_waiting_suspect_is_noticed(passes):
    world = Cached(approval_only=True, connection={"namespace": "", "all_namespaces": True})
    world.vm("adopted")
    for _ in range(passes):
        world.reads()

    world.cluster.in_namespace("other").add_machine("m", provider_id="fake:///adopted")
    world.reads()

    assert world.state("adopted") == "Reclaimed"


def test_a_failed_read_is_repeated_and_not_replaced_by_the_cache():
    world = Cached(approval_only=True)
    world.vm("leak")
    world.reads()
    world.cluster.fail("list", "Node", times=None)

    world.reads(CHECK), world.reads()

    assert "cannot be read" in world.outcome.policy.blocked


@pytest.mark.parametrize("watching", [True, False])
def test_cluster_api_takes_the_shortcut_too_and_still_reports_a_pause(watching):
    bench = Bench()
    prod = bench.cluster()
    prod.add_machine("worker", "fake:///worker"), bench.vms("worker")
    collector = bench.collector(cache=CHECK)
    if watching:
        deliver_events(collector.manual)
    assert not collector.run_pass().consistent

    prod.pause()
    assert "is paused" in collector.run_pass().policy.blocked


def test_a_pass_without_nodes_does_not_lift_the_doubt_about_a_wrong_target():
    world = Cached(grace=0)
    world.cluster.add_machine("anchor", provider_id="fake:///anchor", node="ours")
    world.reads(), world.reads(CHECK)
    world.cluster.delete(MACHINE_CLASSES, "pool", "default")
    world.reads()
    world.add_class("pool", world.driver)
    world.reads()

    world.cluster.add_machine("anchor", provider_id="fake:///anchor", phase="Failed", node="ours")
    world.vm("leak")
    world.reads()
    assert world.deleted == []

    world.cluster.add_node("ours"), world.vm("later")
    world.reads()
    assert (world.deleted, world.waiting) == (["later"], ["leak"])


def test_a_stalled_watch_of_the_records_does_not_revive_an_approval_that_a_claim_ended():
    world = Cached(approval_only=True)
    world.vm("adopted")
    world.reads()
    world.approve("adopted")
    world.cluster.add_machine("adopted", provider_id="fake:///adopted")
    (machines,) = (job for job in world.manual.runner.jobs if job.name.startswith("watch machines."))
    world.manual.runner.run(machines)
    world.cluster.fail("patch", "OrphanVM", times=None)
    world.reads(watching=False), world.reads(watching=False)
    world.cluster.clear_faults()

    world.cluster.remove_machine("adopted")
    world.vm("leak")
    world.reads(watching=False)
    world.approve("leak")
    world.reads(watching=False)

    assert world.deleted == ["leak"]


def test_a_stalled_watch_of_the_status_causes_no_writes_and_hides_no_pause_that_was_read():
    world = Cached()
    world.manual.operator.supervisor.sync()
    world.reads(), world.reads()
    name = guarded_name("default")
    world.cluster.patch(GUARDED_CLUSTERS, name, {"spec": {"pause": {"reason": "a restore"}}}, "default")
    world.reads(CHECK, watching=False)
    writes = world.cluster.writes

    world.reads(watching=False)

    assert "a restore" in world.outcome.policy.blocked
    assert world.cluster.writes == writes


def test_a_steady_pass_takes_the_status_from_the_watch():
    world = Cached()
    world.reads(), world.reads()

    world.reads()

    assert ("get", "GuardedCluster") not in world._calls


def test_records_that_have_not_changed_are_not_read_again():
    world = Cached(approval_only=True)
    world.vm("deleted"), world.vm("waiting")
    world.reads(), world.approve("deleted"), world.reads(), world.reads()

    world.reads()

    assert (world.deleted, ("list", "OrphanVM") in world._calls) == (["deleted"], False)


@pytest.mark.parametrize("watching", [True, False])
def test_a_wrong_target_is_noticed_in_the_first_pass_while_a_machine_still_names_a_node(watching):
    world = Cached(grace=0)
    world.cluster.add_machine("anchor", provider_id="fake:///anchor", node="ours")
    world.cluster.add_node("the-seeds")
    world.reads(watching=watching)
    assert "none of the Nodes" in world.outcome.policy.blocked

    world.cluster.remove_machine("anchor")
    world.restart(grace=0, cache_check_period=CHECK), world.reads(), world.reads()
    assert world.deleted == []

    world.cluster.add_machine("new", node="ours"), world.cluster.add_node("ours"), world.vm("leak")
    world.reads()
    assert world.deleted == ["leak"]


@pytest.mark.parametrize("labelled", [True, False])
def test_the_right_target_is_confirmed_once_and_by_its_host_names_if_it_has_them(labelled):
    world = Cached()
    world.cluster.add_machine("anchor", provider_id="fake:///anchor", node="ours")
    world.cluster.add_node("ours")
    if labelled:
        world.cluster.patch(NODES, "ours", {"metadata": {"labels": {"kubernetes.io/hostname": "ours"}}})

    assert (world.reads(), world.reads()) == ({"Node"} if labelled else {"Machine", "Node"}, set())
