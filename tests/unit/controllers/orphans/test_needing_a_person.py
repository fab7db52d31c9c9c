"""Once a VM has needed a person, only an approval or a claim releases it."""

import pytest

from mcm.commands.requests import approvals, keeps, pauses
from mcm.commands.status.summary import read_status
from mcm.driver import PowerState
from mcm.kube.resources import GUARDED_CLUSTERS, ORPHAN_VMS
from mcm.testing import FakeCloudDriver
from tests.support.person import Person, leaky
from tests.support.world import GRACE, NO_BREAKER, World

LOOSE = {"grace": 0, "limits": NO_BREAKER}


def backup(world, resource=ORPHAN_VMS):
    saved = world.cluster.list(resource, dict).items
    return [
        each | {"metadata": {"name": each["metadata"]["name"], "labels": each["metadata"].get("labels", {})}}
        for each in saved
    ]


def replace_all(world, saved, resource=ORPHAN_VMS):
    for each in backup(world, resource):
        world.cluster.delete(resource, each["metadata"]["name"], "default")
    for each in saved:
        world.cluster.create(resource, each, "default")


def apply(world, saved):
    """As `kubectl apply`, which leaves the fields that the backup does not have."""
    for each in saved:
        world.cluster.patch(ORPHAN_VMS, each["metadata"]["name"], each, "default")


def test_replacements_that_clear_the_breaker_release_no_vm():
    world = World(grace=0)
    for number in range(29):
        world.healthy(f"worker-{number}")
    lost = [world.vm(f"lost-{number}").machine_name for number in range(10)]
    world.run()

    for number in range(10):
        world.healthy(f"replacement-{number}")
    assert not world.run().assessment.breaker.tripped
    world.restart(**LOOSE), world.vm("leak"), world.run()

    assert (world.waiting, world.deleted) == (lost, ["leak"])


def hold_as_a_lookalike(world):
    world.vm("anchor", uid="anchor", network="ours"), world.vm("held", uid="1", network="theirs")
    world.run()
    world.vm("anchor", uid="anchor", network="theirs")


def hold_for_approval(world):
    world.restart(approval_only=True), world.vm("held", uid="1"), world.run()


def hold_as_restarted(world):
    world.restart(grace=0, quarantine=60), world.vm("held", uid="1"), world.run(), world.run()
    world.driver.set_state("fake:///held", PowerState.RUNNING), world.run()


@pytest.mark.parametrize("hold", [hold_as_a_lookalike, hold_for_approval, hold_as_restarted])
@pytest.mark.parametrize("release", ["approval", "claim"])
def test_neither_a_looser_process_nor_a_keep_that_ends_releases_it(hold, release):
    world = World(FakeCloudDriver())
    hold(world)
    world.edit("held", spec={"keep": True}), world.run(), world.edit("held", spec={"keep": None})

    world.restart(**LOOSE), world.vm("leak"), world.run(), world.run(after=30 * 86400)
    assert (world.waiting, world.deleted) == (["held"], ["leak"])
    assert "it needs an approval, because" in world.record("held").status.message

    if release == "approval":
        world.approve("held")
    else:
        world.cluster.add_machine("held", provider_id="fake:///held"), world.run()
        world.cluster.remove_machine("held")
    world.run()
    assert world.deleted == ["held", "leak"]


@pytest.mark.parametrize("loss", ["deleted", "restored from before", "replaced in place", "CRD replaced"])
def test_a_keep_that_vanishes_with_its_record_leaves_the_vm_waiting(loss):
    world = leaky("kept", "undone")
    before, ann = backup(world), Person(world)
    ann.ask(keeps.keep, "kept"), ann.ask(keeps.keep, "undone"), world.run()
    ann.ask(keeps.undo_keep, "undone"), world.run()

    if loss == "replaced in place":
        world.edit("kept", spec={"keep": None, "requests": None})
    elif loss == "CRD replaced":
        world.cluster.uninstall(ORPHAN_VMS), world.run(), world.cluster.install(ORPHAN_VMS)
    else:
        replace_all(world, before if loss == "restored from before" else [])
    world.run_past_grace(), world.restart(**LOOSE), world.run()

    assert (world.waiting, world.deleted) == (["kept"], ["undone"])


@pytest.mark.parametrize("lost", ["keep", "wait"])
def test_a_lost_record_is_written_again_at_once_so_that_a_restart_releases_no_vm(lost):
    def run_due_passes(after):
        world.deliver_events(), world.clock.advance(after)
        world.manual.runner.run_due(lambda name: name == "default pass")

    world = leaky("held", approval_only=lost == "wait")
    if lost == "keep":
        Person(world).ask(keeps.keep, "held")
    run_due_passes(after=2), run_due_passes(after=2)

    replace_all(world, []), run_due_passes(after=2)
    world.restart(**LOOSE), world.vm("leak"), world.run()

    assert (world.waiting, world.deleted) == (["held"], ["leak"])


@pytest.mark.parametrize("end", ["resumed", "deleted", "restored from before"])
def test_a_pause_that_vanishes_with_its_object_leaves_the_suspects_waiting(end):
    world = leaky("covered")
    before, ann = backup(world, GUARDED_CLUSTERS), Person(world)
    pauses.pause(ann.requester), world.run()

    if end == "resumed":
        pauses.resume(ann.requester)
    else:
        replace_all(world, before if end == "restored from before" else [], GUARDED_CLUSTERS)
    world.run(), world.vm("later"), world.run_past_grace()

    assert world.deleted == (["covered", "later"] if end == "resumed" else ["later"])


@pytest.mark.parametrize("restore", [apply, replace_all])
@pytest.mark.parametrize("by", ["the commands", "kubectl", "a keep"])
def test_a_backup_does_not_bring_back_an_approval_that_was_withdrawn(by, restore):
    world = leaky("withdrawn", approval_only=True)
    ann = Person(world)
    pauses.pause(ann.requester)
    world.approve("withdrawn") if by == "kubectl" else ann.approve("withdrawn")
    world.run(after=1)
    saved = backup(world)
    if by == "kubectl":
        world.edit("withdrawn", spec={"approvedAt": None}), world.run()
    elif by == "a keep":
        ann.ask(keeps.keep, "withdrawn"), ann.ask(keeps.undo_keep, "withdrawn")
    else:
        ann.ask(approvals.undo_approval, "withdrawn")

    restore(world, saved), pauses.resume(ann.requester)
    world.restart(approval_only=True), world.run(), world.run()
    assert (world.deleted, world.waiting) == ([], ["withdrawn"])

    ann.approve("withdrawn"), world.run()
    assert world.deleted == ["withdrawn"]


def test_a_backup_from_an_earlier_release_does_not_bring_back_its_approval():
    world = leaky("restored", approval_only=True)
    world.approve("restored"), world.edit("restored", status={"recordUID": None})
    saved = backup(world)

    world.clock.advance(3600), replace_all(world, saved)
    world.restart(approval_only=True), world.run(), world.run()
    assert (world.deleted, world.waiting) == ([], ["restored"])

    Person(world).approve("restored"), world.run()
    assert world.deleted == ["restored"]


def test_approving_all_leaves_the_waits_of_vms_that_need_no_person():
    world = leaky("waiting", approval_only=True, limits=NO_BREAKER)
    world.restart(quarantine=None, limits=NO_BREAKER), world.vm("stopped"), world.run_past_grace()
    world.vm("pending"), world.run()
    ann = Person(world)

    assert [each.spec.vm_id for each in ann.select().records] == ["waiting"]
    assert [each.spec.vm_id for each in ann.select("stopped", "pending").ends_quarantine] == ["stopped"]


def test_a_claimed_vm_that_stays_stopped_because_its_record_was_lost_is_reported():
    world = leaky("lost", "recorded", grace=0, quarantine=GRACE)
    world.cluster.delete(ORPHAN_VMS, world.record("lost").metadata.name, "default")
    for name in ("lost", "recorded"):
        world.cluster.add_machine(name, provider_id=f"fake:///{name}")

    world.restart(), world.run()

    assert [each.machine_name for each in world.driver.started] == ["recorded"]
    assert read_status(world.manual.connection).clusters[0].stopped_vms == ("fake:///lost",)


def test_a_keep_covers_parts_that_have_only_the_machines_name_in_common():
    world = leaky("server", grace=0, approval_only=True)
    world.edit("server", spec={"keep": True}), world.run()
    world.driver.remove_machine("fake:///server")
    world.vm("parts-1", machine="Server", parts_only=True), world.vm("parts-2", parts_only=True)

    world.restart(grace=0), world.run(), world.run(), world.run()

    assert world.deleted == ["parts-2"]
