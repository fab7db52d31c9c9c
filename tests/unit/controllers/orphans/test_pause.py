"""The pause, and the GuardedCluster that holds it."""

from dataclasses import replace
from datetime import timedelta

import pytest

from mcm.api.guarded_cluster import GuardedCluster, guarded_name
from mcm.kube.api import Forbidden, NotInstalled
from mcm.kube.resources import GUARDED_CLUSTERS, MACHINE_CLASSES, REQUIRED
from mcm.testing import FakeCloudDriver
from mcm.text import format_time
from tests.support.world import GRACE, World


def stored(world):
    return {each.spec.cluster: each for each in world.cluster.list(GUARDED_CLUSTERS, GuardedCluster).items}


def conditions(world):
    return {each.type: (each.status, each.reason) for each in stored(world)["default"].status.conditions}


def set_pause(world, pause, cluster="default"):
    if cluster not in stored(world):
        body = {"metadata": {"name": cluster}, "spec": {"cluster": cluster}}
        world.cluster.create(GUARDED_CLUSTERS, body, cluster)
    world.cluster.patch(GUARDED_CLUSTERS, cluster, {"spec": {"pause": pause}}, cluster)


@pytest.fixture
def world():
    world = World()
    world.vm("leak")
    return world


def test_the_status_counts_vms_and_is_written_only_when_it_changes(world):
    world.run()
    world.cluster.patch(
        GUARDED_CLUSTERS, "default", {"status": {"locks": {"locked": 1}}}, "default", status=True
    )
    status, writes = stored(world)["default"].status, world.cluster.writes
    assert (status.mode, status.vms, status.suspects) == ("auto", 2, 1)
    assert conditions(world)["AutoDeletion"] == ("True", "Allowed")

    world.run(after=60)
    assert world.cluster.writes == writes

    for name in "abcd":
        world.vm(name)
    world.run()
    assert conditions(world)["AutoDeletion"] == ("False", "BreakerTripped")
    assert stored(world)["default"].status.locks.locked == 1


def test_a_pause_holds_approved_vms_across_restarts_and_hides_no_suspect(world):
    set_pause(world, {"reason": "etcd restore", "by": "ann"})
    world.run()
    world.approve("leak")
    world.restart(trust_ledger=True)
    world.run_past_grace()
    writes = world.cluster.writes
    world.run(after=GRACE)

    assert (world.deleted, world.state("leak"), world.cluster.writes) == ([], "Held", writes)
    assert "paused by ann (etcd restore)" in world.record("leak").status.message
    assert (conditions(world)["Paused"][0], world.series("paused")) == ("True", [1])
    assert world.series("pause_start_timestamp_seconds") == [world.clock.now().timestamp() - 2 * GRACE]

    set_pause(world, None)
    world.run()
    assert (world.deleted, world.series("paused")) == (["leak"], [0])


def test_a_queued_deletion_reads_the_pause_again(world):
    world.run()
    world.run(after=GRACE, wait=False)
    set_pause(world, {"reason": "stop"})
    world.finish()
    assert world.deleted == []

    set_pause(world, None)
    world.run_past_grace()
    assert world.deleted == ["leak"]


def test_the_watch_calls_off_a_deletion_that_is_in_its_last_look():
    world = World(FakeCloudDriver())
    world.vm("leak")
    delete = world.driver.delete_vm

    def pause_then_delete(vm):
        set_pause(world, {"reason": "stop"})
        world.deliver_events()
        delete(vm)

    world.driver.delete_vm = pause_then_delete
    world.run_past_grace()
    assert world.deleted == []

    world.driver.delete_vm = delete
    set_pause(world, None)
    world.run_past_grace()
    world.run(after=GRACE)
    assert world.deleted == ["leak"]


def test_the_next_pass_comes_when_a_timed_pause_ends(world):
    set_pause(world, {"reason": "stop", "until": format_time(world.clock.now() + timedelta(seconds=70))})
    assert world.run().next_in == 70
    world.approve("leak")
    world.run(after=69)
    assert world.deleted == []
    world.run(after=1)
    assert world.deleted == ["leak"]


def test_a_pause_does_not_stop_the_start_of_a_claimed_vm():
    world = World(FakeCloudDriver(), quarantine=3600)
    world.vm("leak")
    world.run_past_grace()
    assert world.state("leak") == "Quarantined"

    set_pause(world, {"reason": "stop"})
    world.cluster.add_machine("leak", provider_id="fake:///leak")
    world.run(), world.run()
    assert [each.action for each in world.record("leak").status.actions] == ["Quarantined", "Started"]


@pytest.mark.parametrize("error", [None, Forbidden("GuardedCluster", "denied"), NotInstalled("it", "404")])
def test_a_pause_that_cannot_be_read_blocks_deletions_even_after_a_restart(world, error):
    world.cluster.fail("get", "GuardedCluster", error, times=None)
    world.restart()
    outcome = world.run_past_grace()
    assert world.deleted == []
    assert "not known whether the cluster is paused" in outcome.policy.blocked
    assert "not known whether another controller looks after" in str(outcome.problems[-1])

    world.cluster.clear_faults()
    world.run_past_grace()
    assert world.deleted == ["leak"]


@pytest.mark.parametrize("kind", REQUIRED, ids=lambda each: each.kind)
@pytest.mark.parametrize("fault", ["not installed", "too old"])
def test_nothing_is_deleted_until_the_crds_are_current(world, kind, fault):
    if fault == "too old":
        world.cluster.install(replace(kind, fields=frozenset([".spec"])))
    else:
        world.cluster.uninstall(kind)
    world.restart()

    problems = " ".join(map(str, world.run_past_grace().problems))
    assert (world.deleted, fault in problems, "`mcm crds | kubectl apply" in problems) == ([], True, True)

    world.cluster.install(kind)
    world.run_past_grace()
    assert world.deleted == ["leak"]


def test_the_object_of_a_cluster_that_is_gone_is_removed_unless_it_holds_a_pause():
    world = World(connection={"namespace": "", "all_namespaces": True})
    world.run()
    set_pause(world, {"reason": "moving"}, "paused")
    set_pause(world, None, "gone")
    set_pause(world, None, "foreign")
    status = {"lease": "other/release", "conditions": [{"type": "Ready", "status": "True"}]}
    world.cluster.patch(GUARDED_CLUSTERS, "foreign", {"status": status}, "foreign", status=True)
    world.deliver_events()
    world.manual.operator.supervisor.sync()
    assert sorted(stored(world)) == ["default", "foreign", "paused"]

    world.cluster.delete(MACHINE_CLASSES, "pool", "default")
    world.run()
    assert sorted(stored(world)) == ["foreign", "paused"]


def test_names_are_valid_and_tell_the_machine_apis_apart():
    assert [guarded_name("dev"), guarded_name("dev/dev")] == ["dev", "dev.dev"]
    assert len({guarded_name("a/" + "b" * 252), guarded_name("a/" + "b" * 253)}) == 2
    assert len(guarded_name("a/" + "b" * 253)) <= 253
