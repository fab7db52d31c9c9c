"""What OrphanPolicies do to a cluster's collector."""

import pytest

from mcm.api.guarded_cluster import ConditionType, read_guarded_cluster
from mcm.controllers.orphans.policy import Deletion, Rules
from mcm.kube.api import Forbidden
from mcm.kube.resources import NAMESPACES, ORPHAN_POLICIES
from mcm.sources.cluster_api.machines import CORE
from mcm.testing import FakeCloudDriver
from tests.support.cluster_api_bench import Bench
from tests.support.policies import label_namespace, put_policy
from tests.support.world import World

HOUR, DAY = 3600, 86400
AT_ONCE = {"deletion": "auto", "gracePeriod": "0s", "quarantine": "0s"}
NO_FLAGS = Rules()


def governed(flags=NO_FLAGS, leaks=("leak",), **policies):
    world = World(FakeCloudDriver(), rules=flags)
    label_namespace(world.cluster, "default", env="dev")
    for name, spec in policies.items():
        put_policy(world.cluster, name, **spec)
    for name in leaks:
        world.vm(name, uid=name)
    return world


def status(world):
    return read_guarded_cluster(world.cluster, "default").status


def in_force(world):
    each = status(world)
    return [
        (each.mode, each.mode_source),
        (each.grace_period, each.grace_period_source),
        (each.quarantine, each.quarantine_source),
    ]


def test_each_field_takes_the_strictest_value_and_the_status_says_whose_it_is():
    world = governed(
        Rules(grace=60, quarantine=2 * HOUR),
        dev={"labels": {"env": "dev"}, **AT_ONCE},
        slow={"gracePeriod": "30m", "quarantine": "1h"},
        prod={"labels": {"env": "prod"}, "deletion": "approved", "gracePeriod": "9h"},
    )
    world.run(), world.run(after=1799)
    assert world.state("leak") == "Pending"
    assert in_force(world) == [
        ("auto", "OrphanPolicy dev"),
        ("30m", "OrphanPolicy slow"),
        ("2h", "--quarantine"),
    ]

    world.run(after=1), world.run(after=2 * HOUR - 1)
    assert world.state("leak") == "Quarantined"
    world.run(after=1)
    assert world.deleted == ["leak"]


def test_a_default_applies_only_where_nobody_gives_a_value():
    world = governed(empty={})
    world.run()
    assert in_force(world) == [("approved", "default"), ("10m", "default"), ("", "default")]

    world = governed(empty={}, fast=AT_ONCE)
    world.run()
    assert world.deleted == ["leak"]


@pytest.mark.parametrize(
    ("flag", "policy", "source"),
    [(Deletion.APPROVED, "auto", "--deletion"), (Deletion.AUTO, "approved", "OrphanPolicy one")],
)
def test_approval_wins_whoever_asks_for_it(flag, policy, source):
    world = governed(Rules(deletion=flag), ("leak", "approved"), one=AT_ONCE | {"deletion": policy})
    world.run(), world.approve("approved"), world.run()

    assert (world.deleted, world.waiting, status(world).mode_source) == (["approved"], ["leak"], source)


@pytest.mark.parametrize(
    ("quarantine", "state"), [(None, "Deleted"), ("0s", "Deleted"), ("1h", "Quarantined")]
)
def test_an_approved_vm_is_quarantined_only_if_somebody_asks_for_that(quarantine, state):
    world = governed(silent={}, one={"quarantine": quarantine})
    world.run(), world.approve("leak"), world.run()

    assert world.state("leak") == state


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("wait", [{"gracePeriod": "2h"}, {"quarantine": "2h"}], ids=str)
def test_a_policy_that_goes_shortens_no_wait_that_has_begun(wait, restarts):
    world = governed(fast=AT_ONCE, strict=wait)
    world.run()
    world.cluster.delete(ORPHAN_POLICIES, "strict")
    if restarts:
        world.restart(rules=NO_FLAGS)
    world.vm("later", uid="later")

    world.run(), world.run(after=2 * HOUR - 1)
    assert world.deleted == ["later"]
    world.run(after=1)
    assert world.deleted == ["later", "leak"]


def test_a_longer_grace_period_outlasts_its_policy_through_a_pause():
    world = governed(fast=AT_ONCE, strict={"gracePeriod": "2h"})
    world.run()
    put_policy(world.cluster, "strict", pause={"reason": "why"}), world.run()
    put_policy(world.cluster, "strict")
    world.vm("later", uid="later")
    world.run()

    assert world.deleted == ["later"]


def test_a_policy_that_goes_releases_no_vm_that_waits_for_a_person():
    world = governed(fast=AT_ONCE, strict={"deletion": "approved"})
    world.run()
    world.cluster.delete(ORPHAN_POLICIES, "strict")
    world.restart(rules=NO_FLAGS)
    world.vm("later", uid="later")
    world.run(), world.run(after=DAY)

    assert (world.deleted, world.waiting) == (["later"], ["leak"])


def test_a_longer_quarantine_reaches_a_vm_that_is_stopped_already_and_outlasts_its_policy():
    world = governed(fast=AT_ONCE | {"quarantine": "1h"})
    world.run()
    put_policy(world.cluster, "strict", quarantine="3h"), world.run(after=HOUR)
    world.cluster.delete(ORPHAN_POLICIES, "strict")

    world.run(after=2 * HOUR - 1)
    assert world.deleted == []
    world.run(after=1)
    assert world.deleted == ["leak"]


def test_an_approval_does_not_end_a_default_quarantine_that_a_policy_has_since_asked_for():
    world = governed(fast=AT_ONCE | {"quarantine": None})
    world.run()
    put_policy(world.cluster, "strict", quarantine="1h"), world.run()
    world.cluster.delete(ORPHAN_POLICIES, "strict")

    world.approve("leak"), world.run()
    assert world.deleted == []
    world.run(after=DAY)
    assert world.deleted == ["leak"]


CHANGES = {
    "approval": lambda world: put_policy(world.cluster, "new", deletion="approved"),
    "grace": lambda world: put_policy(world.cluster, "new", gracePeriod="1h"),
    "quarantine": lambda world: put_policy(world.cluster, "new", quarantine="1h"),
    "pause": lambda world: put_policy(world.cluster, "new", pause={"reason": "why"}),
    "the default returns": lambda world: world.cluster.delete(ORPHAN_POLICIES, "fast"),
    "labels": lambda world: label_namespace(world.cluster, "default", env="prod"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_the_last_check_sees_a_stricter_policy_that_no_watch_has_reported(change):
    world = governed(leaks=["first"], fast={"labels": {"env": "dev"}, **AT_ONCE})
    world.run()
    world.vm("queued", uid="queued"), world.run(wait=False)
    CHANGES[change](world)
    world.finish()

    assert (world.deleted, world.state("queued")) == (["first"], "Pending")


@pytest.mark.parametrize("change", [*CHANGES, "another cluster's"])
def test_the_event_of_a_stricter_policy_calls_off_a_deletion_after_its_last_check(change):
    def others(world):
        put_policy(world.cluster, "new", {"env": "prod"}, pause={"reason": "why"})

    def happen(*_):
        CHANGES.get(change, others)(world)
        world.deliver_events()

    world = governed(fast={"labels": {"env": "dev"}, **AT_ONCE})
    world.deliver_events(), world.run(wait=False)
    delete = world.driver.delete_vm
    world.driver.delete_vm = lambda vm: (happen(), delete(vm))
    world.finish()

    assert world.deleted == ([] if change in CHANGES else ["leak"])


FAULTS = {
    "refused": lambda world: world.cluster.fail("list", "OrphanPolicy", Forbidden("them", "no"), times=None),
    "labels refused": lambda world: world.cluster.fail("get", "Namespace", Forbidden("it", "no"), times=None),
    "no Namespace": lambda world: world.cluster.delete(NAMESPACES, "default"),
    "bad duration": lambda world: put_policy(world.cluster, "bad", gracePeriod="soon"),
    "bad mode": lambda world: put_policy(world.cluster, "bad", deletion="never"),
    "unknown field": lambda world: put_policy(world.cluster, "bad", window="weekdays"),
    "bad selector": lambda world: put_policy(world.cluster, "bad", clusterSelector={"env": "prod"}),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_what_cannot_be_read_blocks_deletion_and_leaves_no_wait_behind(fault):
    world = governed(leaks=(), fast={"labels": {"env": "dev"}, **AT_ONCE})
    world.run()
    world.vm("leak", uid="leak")
    FAULTS[fault](world)

    assert world.run().problems
    assert (world.deleted, status(world).mode_source) == ([], "unknown")
    assert status(world).condition(ConditionType.AUTO_DELETION).reason == "Blocked"

    world.cluster.clear_faults(), label_namespace(world.cluster, "default", env="dev")
    put_policy(world.cluster, "bad"), world.cluster.delete(ORPHAN_POLICIES, "bad")
    world.run()
    assert world.deleted == ["leak"]


def test_a_policys_pause_holds_approved_vms_until_it_ends_by_itself():
    world = governed()
    world.run(), world.approve("leak")
    put_policy(
        world.cluster, "freeze", {"env": "dev"}, pause={"reason": "why", "until": "2026-01-01T00:01:00Z"}
    )

    assert (world.run().next_in, world.deleted, world.series("paused")) == (60, [], [1])
    assert "through OrphanPolicy freeze" in status(world).condition(ConditionType.PAUSED).message
    world.run(after=60)
    assert world.deleted == ["leak"]


def test_a_steady_pass_reads_no_policy_and_no_label_and_writes_nothing():
    def steady_calls(policies):
        world = governed(
            leaks=(), **{f"p{n}": {"labels": {"env": "dev"}, **AT_ONCE} for n in range(policies)}
        )
        world.restart(rules=NO_FLAGS, cache_check_period=HOUR)
        world.deliver_events(), world.run(), world.deliver_events()
        calls, writes = [], world.cluster.writes
        world.cluster.on_call(lambda *call: calls.append(call))
        world.run(after=60)
        assert world.cluster.writes == writes
        return calls

    assert steady_calls(50) == steady_calls(0)
    assert not {kind for _, kind in steady_calls(0)} & {"OrphanPolicy", "Namespace"}


def test_a_looser_policy_in_a_stale_cache_deletes_nothing():
    world = governed(leaks=["first"], fast=AT_ONCE)
    world.restart(rules=NO_FLAGS, cache_check_period=HOUR)
    world.deliver_events(), world.run()
    put_policy(world.cluster, "strict", deletion="approved")
    world.vm("second", uid="second"), world.run()

    assert (world.deleted, world.waiting) == (["first"], ["second"])


def test_a_cluster_api_cluster_follows_its_own_labels_and_losing_them_releases_no_vm():
    def label(env):
        bench.control.patch(
            bench.control.find(CORE, "Cluster"), "prod", {"metadata": {"labels": {"env": env}}}, "team"
        )

    bench = Bench()
    bench.cluster().add_machine("worker", "fake:///worker"), bench.vms("worker", "waiting")
    put_policy(bench.control, "prod", {"env": "prod"}, deletion="approved")
    label("prod"), label_namespace(bench.control, "team", env="dev"), bench.run_pass()

    label(None), bench.vms("leak"), bench.run_pass()

    assert (bench.records()["waiting"]["state"], bench.deleted) == ("AwaitingApproval", ["leak"])
