"""What `mcm status` prints."""

from datetime import timedelta

import pytest

from mcm.cli.output import wide_tables
from mcm.cli.reports.status import print_fleet, print_history
from mcm.commands.requests import pauses
from mcm.commands.requests.approvals import Outlook
from mcm.commands.status.summary import read_history, read_status
from mcm.controllers.orphans.policy import Rules
from mcm.errors import Failure
from mcm.kube.resources import GUARDED_CLUSTERS
from mcm.operator.config import ORPHAN_VMS, VM_LOCKS
from mcm.text import format_time
from tests.support.locks_scene import Scene
from tests.support.person import Person, leaky
from tests.support.policies import put_policy
from tests.support.world import GRACE


@pytest.fixture
def status(capsys):
    def run(world, *, wide=False, history=False):
        connection = Person(world, namespace="").connection
        capsys.readouterr()
        with wide_tables(wide):
            if history:
                print_history(read_history(connection))
            else:
                print_fleet(read_status(connection).clusters, ())
        return capsys.readouterr().out

    return run


def states(output):
    rows = (line.split("  ") for line in output.splitlines() if line.startswith(("default  ", "shoot-")))
    return {row[0]: next(cell.strip() for cell in row[1:] if cell) for row in rows if len(row) > 1}


def copy_status(world, name, **changes):
    stored = world.cluster.get(GUARDED_CLUSTERS, dict, "default", "default")["status"]
    world.cluster.create(GUARDED_CLUSTERS, {"metadata": {"name": name}, "spec": {"cluster": name}}, name)
    world.cluster.patch(GUARDED_CLUSTERS, name, {"status": stored | changes}, name, status=True)


def test_a_fleet_shows_what_needs_attention_and_counts_the_rest(status):
    world = leaky()
    for number in range(199):
        copy_status(world, f"shoot-{number}")
    world.cluster.fail("list", "Node", times=None)
    world.run()

    shown = status(world)
    assert states(shown) == {"default": "blocked"}
    assert "Clusters not shown: 199 ok." in shown
    assert "default: Nothing is deleted: " in shown
    assert len(shown.splitlines()) < 15
    assert len(states(status(world, wide=True))) == 200

    pauses.pause(Person(world, namespace="").requester)
    shown = status(world)
    assert next(iter(states(shown).items())) == ("default", "paused, blocked")
    assert "200 clusters: Nothing is deleted, because it is paused by ann" in shown
    assert "To end the fleet's pause: mcm resume -A" in shown
    assert len(shown.splitlines()) < 30


def test_each_value_in_force_is_shown_with_its_source(status):
    world = leaky(rules=Rules(grace=1800))
    put_policy(world.cluster, "dev", deletion="auto")
    world.run()

    expected = (
        "deletion auto (OrphanPolicy dev), grace period 30m (--orphan-grace-period), quarantine 1d (default)"
    )
    assert f"Policy: {expected}." in status(world)


def test_two_controllers_are_named_for_as_long_as_both_select_the_cluster(status):
    world = leaky()
    until = format_time(world.clock.now() + timedelta(minutes=5))
    rival = {"identity": "laptop", "lease": "ops/second", "until": until}
    copy_status(world, "shoot-a", controller={"identity": "pod"}, rival=rival)

    shown = status(world)
    assert states(shown) == {"default": "ok", "shoot-a": "conflict"}
    assert "pod without a Lease looks after it, and laptop with Lease ops/second also selects it" in shown
    world.clock.advance(301)
    assert states(status(world))["shoot-a"] == "ok"


@pytest.mark.parametrize("result_is_recorded", [True, False])
def test_an_automatic_deletion_keeps_its_reason_policy_and_controller(status, result_is_recorded):
    world = leaky(rules=Rules(quarantine=0))
    put_policy(world.cluster, "dev", deletion="auto")
    world.vm("leak"), world.run()
    controller = world.cluster.get(GUARDED_CLUSTERS, dict, "default", "default")["status"]["controller"]
    if not result_is_recorded:
        world.driver.on_delete(lambda _: world.cluster.fail("patch", "OrphanVM"))
    world.run(after=GRACE)
    put_policy(world.cluster, "dev", deletion="approved")
    world.run()

    (row,) = status(world, history=True).splitlines()[1:]
    assert "NoMachine: no Machine refers to it or has its name" in row
    assert (
        "deletion auto (OrphanPolicy dev), grace period 10m (default), quarantine none (--quarantine)" in row
    )
    assert f"controller: {controller['identity']} without a Lease" in row


@pytest.mark.parametrize("read", [read_status, read_history])
def test_a_mistyped_namespace_is_an_error_and_a_cluster_without_records_is_not(read):
    world = leaky()
    world.cluster.in_namespace("new").add_class("pool")
    read(Person(world).connection), read(Person(world, namespace="new").connection)

    with pytest.raises(Failure, match="namespace defualt: no controller has reported"):
        read(Person(world, namespace="defualt").connection)


def test_nothing_says_paused_between_a_resume_and_the_next_pass(status):
    world = leaky("leak", "served")
    world.cluster.add_node("served", provider_id="fake:///served")
    ann = Person(world)
    pauses.pause(ann.requester), world.run()
    assert "it is paused" in ann.sees("served").message

    pauses.resume(ann.requester)

    assert ann.approve("leak").outlook == Outlook.NOTHING
    shown = status(world, wide=True)
    assert ("paused" in shown, "Its pause has ended" in shown) == (False, True)
    world.run()
    assert world.deleted == ["leak"]


def test_a_pause_that_holds_up_a_locked_scale_down_says_so(status):
    scene = Scene("leaving", "staying").start(controllers=(ORPHAN_VMS, VM_LOCKS))
    requester = Person(scene).requester

    (warning,) = pauses.pause(requester).warnings
    assert "2 locked VMs" in warning.message
    scene.run(), scene.terminate("leaving"), scene.run(10)

    shown = status(scene)
    assert (states(shown), scene.locked) == ({"default": "paused, scale-down waits"}, {"leaving", "staying"})
    assert "Gardener cannot delete 1 terminating Machine" in shown
    pauses.resume(requester), scene.run(10)
    assert (states(status(scene)), scene.locked) == ({"default": "ok"}, {"staying"})
