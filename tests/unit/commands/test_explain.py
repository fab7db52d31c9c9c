"""mcm explain, held against what the collector then does."""

import pytest

from mcm.commands.explain.explanation import explain_vm
from mcm.commands.requests import keeps, pauses
from mcm.controllers.orphans.policy import Deletion, Rules
from mcm.controllers.orphans.recording.store import OrphanVMStore
from mcm.driver import PowerState, UnavailableError
from mcm.errors import Failure
from mcm.kube.api import Forbidden
from mcm.sources.connection import Connection, ConnectionOptions
from mcm.testing import FakeCloudDriver
from tests.support.cluster_api_bench import Bench
from tests.support.person import Person, leaky
from tests.support.policies import put_policy
from tests.support.world import GRACE, World

NEVER_KNOWN = {"ControllerRunning", "LastLook"}
"""A World's controller has no Lease."""


def explain(world, name, namespace="default"):
    return explain_vm(Person(world, namespace=namespace).connection, name)


def having(explanation, holds):
    return {each.name for each in explanation.conditions if each.holds is holds} - NEVER_KNOWN


def keep_elsewhere(world, **key):
    record = world.record("leak")
    status = type(record.status)(state="Kept")
    store = OrphanVMStore(world.cluster, world.clock, "other", "other")
    store.create(record.key._replace(**key), record.spec.provider_id, status, {"keep": True})


def change(world, **fields):
    world.vm("leak", uid=world.record("leak").spec.uid, **fields)
    world.run()


OBSTACLES = {
    "Unclaimed": lambda w: w.cluster.add_machine("leak", provider_id="fake:///leak"),
    "NoLiveNode": lambda w: (w.cluster.add_node("leak", provider_id="fake:///leak"), w.run()),
    "NotKept": lambda w: Person(w).ask(keeps.keep, "leak"),
    "QuarantineOver": lambda w: (put_policy(w.cluster, "slow", quarantine="1h"), w.run()),
    "Approved": lambda w: (put_policy(w.cluster, "prod", deletion="approved"), w.run()),
    "NotPaused": lambda w: pauses.pause(Person(w).requester),
    "NotProtected": lambda w: change(w, protected=True),
    "NoOtherOwner": lambda w: change(w, owner="a scaling group"),
    "NotHeld": lambda w: ([w.vm(f"lost-{n}") for n in range(5)], w.run()),
    "GraceOver": lambda w: (put_policy(w.cluster, "slow", gracePeriod="1h"), w.run()),
    "NotHeldElsewhere": keep_elsewhere,
    "NotBlocked": lambda w: (w.cluster.fail("list", "Node", times=None), w.run()),
}


def test_when_every_condition_holds_the_next_pass_deletes_the_vm():
    world = leaky("leak")
    assert having(explain(world, "leak"), False) == {"GraceOver"}
    world.clock.advance(GRACE)

    explanation = explain(world, "leak")

    assert having(explanation, True) == set(OBSTACLES)
    assert {each.name for each in explanation.conditions if each.holds is None} == NEVER_KNOWN
    world.run()
    assert world.deleted == ["leak"]


@pytest.mark.parametrize("name", OBSTACLES)
def test_the_condition_that_spares_a_vm_never_reads_as_holding(name):
    world = leaky("leak")
    OBSTACLES[name](world)
    world.clock.advance(GRACE)

    explanation = explain(world, "leak")

    world.run()
    assert world.deleted == []
    closed = name in ("NotProtected", "NoOtherOwner")  # nothing says whether that is still so
    assert name in having(explanation, None if closed else False)
    assert not closed or world.record("leak").status.message in explanation.summary


def test_an_approval_meets_the_conditions_that_it_lifts():
    world = leaky("a", "b", "c", "d", "e", approval_only=True)
    assert having(explain(world, "a"), False) == {"Approved", "NotHeld", "GraceOver"}
    Person(world).approve("a")

    explanation = explain(world, "a")

    assert having(explanation, True) == set(OBSTACLES)
    assert "mcm approve --undo fake:///a -n default" in [each.command for each in explanation.next]
    world.run()
    assert world.deleted == ["a"]


def test_a_wait_for_a_person_shows_through_a_keep_and_a_looser_policy():
    world = leaky("leak", approval_only=True)
    Person(world).ask(keeps.keep, "leak")
    world.restart(), world.run()

    assert {"NotKept", "Approved"} <= having(explain(world, "leak"), False)


def test_another_clusters_keep_of_an_earlier_vm_of_that_name_does_not_count():
    world = leaky("leak")
    keep_elsewhere(world, uid="earlier")

    assert "NotHeldElsewhere" in having(explain(world, "leak"), True)
    world.run(after=GRACE)
    assert world.deleted == ["leak"]


def test_a_quarantine_holds_until_its_end_and_suggests_a_restore():
    world = leaky("leak", rules=Rules(deletion=Deletion.AUTO))
    world.run(after=GRACE), world.run()

    explanation = explain(world, "leak")

    assert having(explanation, False) == {"QuarantineOver"}
    assert [each.command for each in explanation.next] == ["mcm restore fake:///leak -n default"]
    world.clock.advance(86400)
    assert having(explain(world, "leak"), False) == set()
    world.run()
    assert world.deleted == ["leak"]


def test_a_claimed_vm_without_a_record_is_found_by_each_of_its_names_and_without_the_cloud():
    world = leaky()
    world.cluster.add_machine("web", provider_id="fake:///zone/i-123")
    world.cluster.fail("get", "Secret", Forbidden("Secret", "denied"), times=None)
    listings = world.driver.listings

    for name in ("web", "i-123", "fake:///zone/i-123", "fake:///other-spelling/i-123"):
        explanation = explain(world, name)
        assert (explanation.provider_id, explanation.record) == ("fake:///zone/i-123", None)
        assert explanation.summary == "It is claimed: Machine web refers to it."
        assert {"NoLiveNode", "NotProtected", "NoOtherOwner", "NotHeld"} <= having(explanation, None)
        assert bool(explanation.notes) == ("other-spelling" in name)
    assert world.driver.listings == listings


def test_a_deleted_vm_has_its_grounds_and_no_conditions():
    world = leaky("leak")
    world.run(after=GRACE)

    explanation = explain(world, world.record("leak").metadata.name)

    assert explanation.summary.startswith("mcm deleted it at")
    assert explanation.conditions == []
    assert explanation.history[0].grounds.reason.startswith("NoMachine: no Machine refers")


def test_a_machines_name_means_its_leaked_twin_and_then_its_own_vm():
    world = World(FakeCloudDriver())
    world.vm("twin", machine="anchor"), world.run()
    before = explain(world, "anchor")
    world.run(after=GRACE)
    after = explain(world, "anchor")

    assert (before.provider_id, "Unclaimed" in having(before, True)) == ("fake:///twin", True)
    assert (after.provider_id, world.deleted) == ("fake:///anchor", ["twin"])
    assert ("fake:///anchor" in before.notes[0], "fake:///twin" in after.notes[0]) == (True, True)


def test_a_machine_of_the_same_name_in_another_zone_is_not_taken_for_a_claim():
    class Zonal(FakeCloudDriver):
        def vm_id(self, provider_id):
            return provider_id.removeprefix("fake:///")

    world = World(Zonal())
    world.vm("north/web", machine="web"), world.run()
    world.cluster.add_machine("web", provider_id="fake:///south/web")
    assert "Unclaimed" in having(explain(world, "fake:///north/web"), None)

    world.run()
    assert "Unclaimed" in having(explain(world, "fake:///north/web"), True)
    world.run(after=GRACE)
    assert world.deleted == ["north/web"]


@pytest.mark.parametrize(
    ("kind", "unknown"),
    [("Machine", "Unclaimed"), ("OrphanPolicy", "NotPaused"), ("GuardedCluster", "QuarantineOver")],
)
def test_a_refused_read_makes_its_condition_unknown(kind, unknown):
    world = leaky("leak")
    assert unknown in having(explain(world, "leak"), True)
    world.cluster.fail("list", kind, Forbidden(kind, "denied"), times=None)

    assert unknown in having(explain(world, "leak"), None)


def test_what_a_pass_could_not_see_is_unknown():
    world = leaky("leak", connection={"target": "none"})
    assert having(explain(world, "leak"), None) == {"NoLiveNode"}

    world.driver.fail_list(UnavailableError("down"))
    world.run()
    assert {"Unclaimed", "NotProtected", "NoOtherOwner"} <= having(explain(world, "leak"), None)


def test_a_vm_that_was_reclaimed_keeps_its_history():
    world = leaky("leak", quarantine=3600)
    world.run(after=GRACE)
    world.cluster.add_machine("new-owner", provider_id="fake:///leak")
    world.run(), world.run()

    explanation = explain(world, "new-owner")

    assert next(world.driver.list_vms()).state == PowerState.RUNNING
    assert explanation.summary == "It is claimed: Machine new-owner refers to it."
    assert [each.action for each in explanation.history] == ["Quarantined", "Started"]


def test_an_unknown_or_ambiguous_name_is_an_error_that_says_what_to_do():
    world = leaky()
    world.cluster.in_namespace("other").add_machine("anchor", provider_id="fake:///elsewhere")

    with pytest.raises(Failure, match=r"no OrphanVM or Machine in namespace default .* `mcm scan --all`"):
        explain(world, "typo")
    with pytest.raises(Failure, match=r"could be fake:///anchor .* or fake:///elsewhere"):
        explain(world, "anchor", namespace="")
    world.cluster.fail("list", "Machine", Forbidden("Machine", "grant `list`"))
    with pytest.raises(Failure, match=r"the Machines cannot be read .*grant `list`"):
        explain(world, "anchor")


def test_cluster_apis_vms_are_explained_with_their_own_cluster():
    bench = Bench()
    bench.cluster().add_machine("worker", "fake:///worker")
    bench.cluster(name="stage", infra={"region": "two"}).add_machine("coming")
    bench.vms("worker", "leak")
    bench.run_pass(grace=GRACE)
    options, plugins = ConnectionOptions(namespace="team"), bench.finder().access.plugins
    connection = Connection(
        options, control=bench.control, target_of=lambda _: None, clock=bench.clock, plugins=plugins
    )

    claimed, coming, leak = (explain_vm(connection, each) for each in ("machine-of-worker", "coming", "leak"))

    assert (claimed.cluster, claimed.provider_id, claimed.notes) == ("team/prod", "fake:///worker", [])
    assert (coming.cluster, "has not recorded its VM yet" in coming.summary) == ("team/stage", True)
    assert (leak.cluster, having(leak, False), leak.policy.mode) == ("team/prod", {"GraceOver"}, "auto")
