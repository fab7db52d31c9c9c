"""Leaks stay visible, and records stay right and bounded."""

import pytest
from structlog.testing import capture_logs

from mcm.api.guarded_cluster import read_guarded_cluster
from mcm.controllers.orphans.judging.breaker import Limits
from mcm.controllers.orphans.recording.plan import MAX_CLOSED, MAX_OPEN
from mcm.driver import Protection, UnavailableError
from mcm.kube.api import ApiError, Unreachable
from mcm.kube.resources import MACHINE_CLASSES, ORPHAN_VMS
from mcm.testing import FakeDriver
from tests.support.cluster_api_bench import Bench
from tests.support.cluster_api_scene import CORE, INFRA
from tests.support.world import GRACE, NO_BREAKER, World, deliver_events


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"protected": True, "protection": Protection.NOT_A_WORKER}, "it is not a worker"),
        ({"protected": True, "protection": Protection.KEEP_TAG}, "it has the keep tag mcm-safety-keep"),
        (
            {"protected": True, "protection": Protection.DELETION_PROTECTION},
            "it has the cloud's deletion protection",
        ),
        ({"owner": "a group"}, "it belongs to a group"),
    ],
)
def test_unclaimed_vms_that_are_never_deleted_are_counted_and_say_why(fields, message):
    world = World(grace=0)
    world.vm("odd", **fields), world.vm("anchor", **fields), world.vm("leak")

    verdicts = [each.verdict for each in world.run().assessment.findings.values()]

    assert [each.message for each in verdicts if each.unclaimed] == [message]
    assert (world.series("unclaimed_vms"), world.deleted) == ([1], ["leak"])


@pytest.mark.parametrize(
    ("kind", "status"),
    [((CORE, "Machine"), {"phase": "Failed"}), ((INFRA, "AzureMachine"), {"failureReason": "CreateError"})],
)
def test_the_parts_of_a_machine_that_failed_without_a_vm_are_shown(kind, status):
    bench = Bench()
    prod = bench.cluster(provider="Azure")
    for name in ("failed", "starting"):
        prod.add_machine(name)
        bench.cloud.add_machine(f"fake:///{name}", name, parts_only=True)
    prod.put(*kind, "machine-of-failed" if kind[0] == CORE else "failed", {"status": status})

    findings = bench.run_pass().assessment.findings.values()

    assert [(each.verdict.reason, each.verdict.unclaimed) for each in findings] == [
        ("InFlight", True),
        ("InFlight", False),
    ]


def test_parts_without_a_vm_have_a_breaker_count_of_their_own():
    world = World(grace=0)
    for number in range(10):
        world.vm(f"nic-{number}", parts_only=True)
    world.vm("leak")

    world.run()

    assert (world.deleted, world.reason("nic-0"), world.series("breaker_tripped")) == (
        ["leak"],
        "MassDeletion",
        [1],
    )


def test_parts_are_held_while_the_breaker_of_vms_is_tripped():
    world = World(grace=0)
    for name in "abcd":
        world.vm(name)
    world.vm("nic", parts_only=True)

    world.run()
    assert world.deleted == []

    world.driver.remove_machine("fake:///d")
    world.run(), world.approve("nic"), world.run()
    assert (world.deleted, world.waiting) == (["nic"], ["a", "b", "c"])


def test_unreachable_records_leave_room_for_new_orphans():
    world = World(limits=NO_BREAKER)
    other = world.add_class("other", FakeDriver("other"))
    for number in range(MAX_OPEN):
        world.vm(f"lost-{number}", driver=other)
    world.run()
    world.cluster.delete(MACHINE_CLASSES, "other", "default")
    world.run()
    world.vm("leak")

    world.run_past_grace()

    assert world.deleted == ["leak"]


def test_reaching_the_limit_on_records_is_an_error_with_a_metric():
    world = World(limits=NO_BREAKER)
    for number in range(MAX_OPEN + 7):
        world.vm(f"leak-{number}")

    (problem,) = world.run().problems

    assert "7 suspects got no record" in problem.message
    assert world.series("unrecorded_vms") == [7]
    assert read_guarded_cluster(world.cluster, "default").status.unrecorded == 7


def test_closed_records_are_capped_oldest_first():
    world = World(limits=NO_BREAKER)
    for batch, size in (("old", 5), ("new", MAX_CLOSED)):
        names = [world.vm(f"{batch}-{number}").provider_id for number in range(size)]
        world.run(after=1)
        for name in names:
            world.driver.remove_machine(name)
        world.run(), world.run(), world.run()

    assert {each.spec.vm_id[:3] for each in world.records} == {"new"}
    assert (len(world.records), world.series("records_evicted_total")) == (MAX_CLOSED, [5])


def test_a_pass_does_not_read_the_other_clusters_records():
    bench = Bench()
    for name in ("a", "b"):
        bench.cluster(name, name).add_machine(name, f"fake:///{name}")
    bench.vms("a", "b", "theirs")
    bench.run_pass("b/b", grace=600)
    bench.cloud.remove_machine("fake:///theirs"), bench.vms("ours")
    collector, read, list_ = bench.collector("a/a"), [], bench.rbac.list

    def spy(resource, *arguments, **options):
        listing = list_(resource, *arguments, **options)
        read.extend(each.spec.vm_id for each in listing.items if resource == ORPHAN_VMS)
        return listing

    bench.rbac.list = spy
    collector.run_pass()

    assert (bench.deleted, set(read)) == (["ours"], {"ours"})


@pytest.mark.parametrize("fault", ["omitted", "failed listing", "failed read", "restart"])
def test_the_age_of_the_oldest_suspect_outlasts_what_restarts_its_grace(fault):
    world = World()
    world.vm("leak", uid="1")
    first_seen = world.clock.now().timestamp()

    for _ in range(4):
        world.run(after=0), world.run(after=GRACE / 2)
        if fault == "omitted":
            world.driver.remove_machine("fake:///leak")
        elif fault == "failed listing":
            world.driver.fail_list(UnavailableError("down"))
        elif fault == "failed read":
            world.cluster.fail("list", "Machine")
        else:
            world.restart()
        world.run(after=GRACE / 2)
        assert (world.state("leak"), world.series("oldest_suspect_timestamp_seconds")) == (
            "Pending",
            [first_seen],
        )
        world.vm("leak", uid="1")

    world.run_past_grace(), world.run()
    assert (world.deleted, world.series("oldest_suspect_timestamp_seconds")) == (["leak"], [0])


def test_no_control_or_bidi_character_reaches_a_record():
    world, odd = World(), "a\x00b\x1b[2J\u202ec\ud800"
    world.vm("anchor", tags={"team": "web"})
    world.vm("odd\x07", odd, uid=odd, size=odd, tags={"team": odd}), world.vm("leak")

    world.run_past_grace()

    stored = [each for each in world.cluster.list(ORPHAN_VMS, dict).items if "odd" in each["spec"]["vmID"]]
    texts = [
        value for part in ("spec", "status") for value in stored[0][part].values() if isinstance(value, str)
    ]
    assert all(map(str.isprintable, texts))
    assert world.deleted == ["leak"]


@pytest.mark.parametrize("error", [ApiError, Unreachable])
def test_a_record_that_the_server_refuses_does_not_stop_the_others(error):
    world = World(grace=0)
    world.vm("a"), world.vm("b")
    world.cluster.fail("create", "OrphanVM", error("OrphanVM a", "a webhook refused it"))

    (problem,) = world.run().problems

    assert (problem.object, world.deleted) == ("OrphanVM a", ["b"])


def test_deleted_vms_do_not_dilute_the_share_of_parts():
    world = World(grace=0, limits=Limits(count=1, percent=60))
    world.vm("leak")
    world.run()
    world.vm("a", parts_only=True), world.vm("b", parts_only=True)

    world.run()

    assert (world.deleted, world.reason("a")) == (["leak"], "MassDeletion")


@pytest.mark.parametrize("check_period", [0, 1800])
def test_running_machines_without_any_listed_vm_get_a_warning(check_period):
    world = World(cache_check_period=check_period)
    deliver_events(world.manual)
    with capture_logs() as logs:
        world.run()
        world.driver.remove_machine("fake:///anchor")
        world.run()

    assert [each["event"] for each in logs if each["event"] != "verdict"] == ["pass", "no VM listed", "pass"]
