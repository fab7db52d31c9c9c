"""What happens between a pass's read and its deletions."""

import pytest

from mcm.api.orphan_vm import OrphanVMStatus
from mcm.controllers.orphans.recording.store import OrphanVMStore
from mcm.kube.api import Forbidden
from mcm.kube.calls import Unauthorized
from mcm.kube.resources import ORPHAN_VMS
from mcm.model import Key
from tests.support.cluster_api_bench import Bench
from tests.support.cluster_api_scene import CORE, INFRA
from tests.support.world import World, deliver_events, once

CLAIMS = {
    "by ID": {"name": "other", "provider_id": "fake:///zone/wanted"},
    "crash loop": {"name": "wanted", "phase": "CrashLoopBackOff"},
    "in flight": {"name": "wanted", "phase": ""},
    "by Node": {"name": "other", "phase": "Pending", "node": "node-wanted"},
    "unreadable ID": {"name": "wanted", "provider_id": "what://ever"},
}
MOMENTS = ("read", "queued", "last look")


def happen_at(world, moment, event):
    """Runs a pass and its deletions, with `event` and its watch events at that moment."""

    def happen(*_):
        event()
        world.deliver_events()

    world.deliver_events()
    if moment == "read":  # after the Machines were read
        read = []
        world.cluster.on_call(once(happen, lambda verb, kind: kind == "OrphanVM" and "Machine" in read))
        world.cluster.on_call(lambda verb, kind: read.append(kind))
    if moment == "last look":
        world.driver.on_delete(once(happen, lambda vm: vm.machine_name == "wanted"))
    world.run(wait=False)
    if moment == "queued":
        happen()
    world.finish()


def keep_elsewhere(world, vm):
    twin = OrphanVMStore(world.cluster, world.clock, "twin", "twin")
    return twin.create(
        Key("fake", "wanted", vm.uid), vm.provider_id, OrphanVMStatus(state="Kept"), {"keep": True}
    )


@pytest.mark.parametrize("moment", MOMENTS)
@pytest.mark.parametrize("claim", CLAIMS)
def test_a_machine_that_a_watch_reports_calls_the_deletion_off(claim, moment):
    world = World(grace=0)
    world.vm("wanted", node_names=("node-wanted",)), world.vm("leak")

    happen_at(world, moment, lambda: world.cluster.add_machine(**CLAIMS[claim]))

    assert world.deleted == ["leak"]


@pytest.mark.parametrize("moment", MOMENTS)
def test_another_namespaces_machine_calls_it_off_too(moment):
    world = World(grace=0, connection={"namespace": "", "all_namespaces": True})
    world.vm("wanted"), world.vm("leak")
    other = world.cluster.in_namespace("other")

    happen_at(world, moment, lambda: other.add_machine("adopter", provider_id="fake:///wanted"))

    assert world.deleted == ["leak"]


@pytest.mark.parametrize("kind", [(CORE, "Machine"), (INFRA, "GCPMachine")])
def test_either_of_cluster_apis_machines_calls_it_off(kind):
    bench = Bench()
    prod = bench.cluster()
    prod.add_machine("worker", "fake:///worker")
    bench.vms("worker", "wanted", "leak")
    manual = bench.collector().manual
    deliver_events(manual)
    manual.orphan_vms("team/prod").run_pass()

    prod.put(*kind, "adopter", {"spec": {"providerID": "fake:///wanted"}})
    deliver_events(manual)
    manual.run_workers()

    assert bench.deleted == ["leak"]


def test_a_watch_event_starts_no_deletion():
    world = World(grace=0)
    world.healthy("wanted"), world.vm("leak")
    world.run()
    world.deliver_events()

    world.cluster.remove_machine("wanted")
    world.deliver_events(), world.finish()

    assert world.deleted == ["leak"]


@pytest.mark.parametrize("moment", ["read", "queued"])
def test_a_keep_in_a_namespace_that_is_not_watched_stops_a_queued_deletion(moment):
    world = World(grace=0)
    vm, _ = world.vm("wanted"), world.vm("leak")

    happen_at(world, moment, lambda: keep_elsewhere(world, vm))

    assert (world.deleted, world.record("wanted").status.attempts) == (["leak"], 0)


@pytest.mark.parametrize("request_", [{"keep": True}, {"approvedAt": None}])
def test_a_keep_or_a_withdrawn_approval_stops_a_deletion_in_its_last_look(request_):
    world = World(approval_only=True)
    world.vm("wanted"), world.vm("leak")
    world.run()
    world.approve("wanted"), world.approve("leak")

    happen_at(world, "last look", lambda: world.edit("wanted", spec=request_))

    assert world.deleted == ["leak"]


def test_a_keep_that_another_namespace_wrote_without_the_vm_label_counts():
    world = World(grace=0)
    vm, _ = world.vm("wanted"), world.vm("leak")
    unlabel = {"metadata": {"labels": {"safety.mcm.internal/vm": None}}}
    world.cluster.patch(ORPHAN_VMS, keep_elsewhere(world, vm).metadata.name, unlabel, "twin")

    world.run()

    assert world.deleted == ["leak"]


@pytest.mark.parametrize("refusal", [Forbidden, Unauthorized])
def test_losing_access_to_other_namespaces_keeps_is_an_error(refusal):
    bench = Bench()
    bench.cluster().add_machine("worker", "fake:///worker")
    bench.vms("worker", "first")
    collector = bench.collector(namespace="team")
    collector.run_pass()
    bench.vms("second")
    bench.rbac.denied[ORPHAN_VMS.qualified, ""] = refusal("orphanvms", "access is denied")

    (problem,) = collector.run_pass().problems
    assert (problem.message, bench.deleted) == ("access is denied", ["first"])

    bench.rbac.denied.clear()
    collector.run_pass()
    assert bench.deleted == ["first", "second"]


@pytest.mark.parametrize("call", [("list", "Machine"), ("list", "Node"), ("create", "OrphanVM")])
def test_a_pause_or_thaw_in_the_middle_of_a_pass_is_not_overwritten(call):
    world = World(grace=0)
    world.vm("leak")
    world.cluster.on_call(once(lambda *_: world.collector.restart_clocks(), lambda *made: made == call))

    world.run()
    assert world.deleted == []

    world.run()
    assert world.deleted == ["leak"]


def test_a_pass_that_overtakes_the_end_of_an_outage_does_not_use_the_old_grace_period(monkeypatch):
    world = World()
    world.vm("leak")
    world.run()
    world.clock.advance(600)
    call_off = world.collector.gate.call_off_everything
    monkeypatch.setattr(world.collector.gate, "call_off_everything", lambda why: (call_off(why), world.run()))

    world.collector.restart_clocks()
    assert world.deleted == []

    world.run(after=600)


def test_a_pause_or_thaw_in_the_middle_of_a_pass_stops_a_deletion_in_its_last_look():
    world = World(grace=0)
    world.vm("leak")

    def next_pass_is_interrupted(vm):
        thaw = once(lambda *_: world.collector.restart_clocks(), lambda *call: call == ("list", "Machine"))
        world.cluster.on_call(thaw)
        world.run(wait=False)

    world.driver.on_delete(once(next_pass_is_interrupted))
    world.run()
    assert world.deleted == []

    world.run(after=1)
    assert world.deleted == ["leak"]


def test_a_controller_of_all_namespaces_must_be_able_to_read_all_keeps():
    bench = Bench()
    bench.cluster().add_machine("worker", "fake:///worker")
    bench.vms("worker", "leak")
    bench.rbac.denied[ORPHAN_VMS.qualified, ""] = Forbidden("orphanvms", "access is denied")
    collector = bench.collector()

    (problem,) = collector.run_pass().problems
    assert (problem.message, bench.deleted) == ("access is denied", [])

    bench.rbac.denied.clear()
    collector.run_pass()
    assert bench.deleted == ["leak"]
