"""The Operator as a whole, with its tasks run by hand."""

from collections import Counter

import pytest

from mcm.cloud.plugins import Plugins
from mcm.errors import Failure
from mcm.kube.lease import LeaseSettings
from mcm.kube.resources import LEASES
from mcm.operator.config import Config
from mcm.operator.controllers import CONTROLLERS
from mcm.runtime.tasks import STUCK_AFTER
from mcm.sources.connection import ConnectionOptions
from mcm.testing import FakeClock, FakeCluster
from mcm.testing.loop import ManualOperator
from tests.support.world import World, once


def run_job(manual, name):
    (job,) = (each for each in manual.runner.jobs if each.name == name)
    manual.runner.run(job)


def test_each_kind_is_watched_once_however_many_controllers_and_clusters_use_it():
    cluster = FakeCluster()
    for namespace in ("a", "b"):
        cluster.in_namespace(namespace).add_class("pool")
    config, options = Config(controllers=tuple(CONTROLLERS)), ConnectionOptions(all_namespaces=True)
    manual = ManualOperator(cluster, FakeClock(), Plugins(), config, options)

    run_job(manual, "discovery")

    watches = Counter(job.name for job in manual.runner.jobs if "watch " in job.name)
    assert watches["watch machines.machine.sapcloud.io"] == watches["watch nodes"] == 1
    assert set(watches.values()) == {1}


def test_a_leader_that_makes_no_progress_gives_up_its_lease_before_healthz_fails():
    world, holders = World(grace=0), []
    config = Config(lease=LeaseSettings(namespace="default"))
    manual = ManualOperator(world.cluster, world.clock, world.plugins, config, ConnectionOptions())

    def holder():
        return world.cluster.get(LEASES, dict, "mcm-safety", "default")["spec"].get("holderIdentity")

    def hang():
        while world.clock.monotonic() < STUCK_AFTER / 2 and holder():
            world.clock.advance(2)
            run_job(manual, "leader election")
        holders.append((holder(), manual.operator.unhealthy()))

    run_job(manual, "leader election"), run_job(manual, "discovery")
    world.driver.on_list(once(hang))
    run_job(manual, "default pass")
    assert holders == [(None, "")]

    world.clock.advance(15)
    run_job(manual, "leader election")
    assert holder()


def test_a_worker_that_cannot_be_started_leaks_no_slot():
    world = World(grace=0, workers=1)
    world.vm("leak")

    def no_thread(work):
        raise Failure("this process", "cannot start a thread")

    with pytest.raises(Failure, match="cannot start a thread"):
        world.collector.run_pass(no_thread)
    world.run()

    assert world.deleted == ["leak"]


def test_a_cluster_whose_start_fails_halfway_does_not_run_twice(monkeypatch):
    cluster = FakeCluster()
    cluster.add_class("pool")
    manual = ManualOperator(cluster, FakeClock(), Plugins(), Config(), ConnectionOptions())
    schedule = manual.runner.schedule

    def fail(*_):
        raise Failure("this process", "cannot start a thread")

    fail_once = once(fail, lambda name, *_: name == "default pass")
    monkeypatch.setattr(manual.runner, "schedule", lambda *job: fail_once(*job) or schedule(*job))
    with pytest.raises(Failure, match="cannot start a thread"):
        manual.operator.supervisor.sync()
    manual.operator.supervisor.sync()

    names = [job.name for job in manual.runner.jobs]
    assert (names.count("default API server probe"), names.count("default pass")) == (1, 1)


def test_a_burst_of_approvals_gets_a_pass_at_once_and_no_other_while_deletions_are_queued():
    world = World(approval_only=True)
    for number in range(20):
        world.vm(f"leak-{number}")
    world.run(), world.deliver_events()
    listings = world.driver.listings

    for batch in (world.records[:10], world.records[10:]):
        for record in batch:
            world.approve(record)
        world.deliver_events(), run_job(world.manual, "default pass")
    assert world.driver.listings == listings + 1

    run_job(world.manual, "default pass"), world.finish()
    assert len(world.deleted) == 20
