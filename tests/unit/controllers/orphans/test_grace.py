import pytest

from mcm.driver import UnavailableError
from mcm.kube.resources import MACHINES
from mcm.text import parse_time
from tests.support.world import GRACE, World


@pytest.fixture(params=["run", "once"])
def world(request):
    """As `mcm run`, and as `--once`: a new process each pass, which has only the ledger to go by."""

    class Once(World):
        def run(self, after=0):
            self.restart(trust_ledger=True)
            return super().run(after)

    world = World() if request.param == "run" else Once()
    world.vm("leak")
    return world


def assert_takes_a_whole_grace_period(world):
    world.run()
    world.run(after=GRACE - 1)
    assert world.deleted == []
    world.run(after=1)
    assert world.deleted == ["leak"]


def test_an_orphan_goes_when_its_grace_ends_and_not_before(world):
    assert_takes_a_whole_grace_period(world)


def test_the_record_says_when_and_the_next_pass_comes_then(world):
    world.run()

    outcome = world.run(after=GRACE - 100)

    assert world.record("leak").status.due_at == "2026-01-01T00:10:00Z"
    assert outcome.next_in == 100


@pytest.mark.parametrize(
    "fault",
    [
        lambda world: world.driver.fail_list(UnavailableError("page 2 failed"), after=2),
        lambda world: world.cluster.fail("list", "Machine"),
        lambda world: world.cluster.fail("list", "Node"),
        lambda world: world.cluster.fail("list", "MachineClass"),
        lambda world: world.cluster.fail("get", "Secret"),
    ],
)
def test_a_failed_listing_or_read_restarts_the_clock(world, fault):
    world.run()
    fault(world)

    assert world.run(after=GRACE).problems
    assert_takes_a_whole_grace_period(world)


def test_any_other_verdict_restarts_the_clock(world):
    world.run()
    world.cluster.add_node("n", provider_id="fake:///leak")
    world.run(after=GRACE - 1)
    world.cluster.remove_node("n")

    assert_takes_a_whole_grace_period(world)


def test_a_vm_that_is_made_again_starts_from_nothing(world):
    world.run()
    world.clock.advance(GRACE)
    world.vm("leak")

    assert_takes_a_whole_grace_period(world)
    assert sorted(each.status.state for each in world.records) == ["Deleted", "Gone"]


def test_a_machine_that_claims_one_suspect_restarts_all_clocks(world):
    world.vm("restored")
    world.run()
    world.clock.advance(GRACE)
    world.cluster.add_machine("restored", provider_id="fake:///restored")

    assert_takes_a_whole_grace_period(world)
    assert world.state("restored") == "Reclaimed"


def test_a_restore_that_trickles_in_loses_no_vm(world):
    """gardener 8742."""
    world.cluster.remove_machine("anchor")
    names = [f"vm-{number}" for number in range(30)]
    for name in names:
        world.vm(name)
    world.run_past_grace()
    assert world.reason("vm-0") == "MassDeletion"

    for name in ("anchor", *names):
        world.cluster.add_machine(name, provider_id=f"fake:///{name}")
        world.run(after=GRACE / 2)
        assert world.deleted == []

    world.approve("leak"), world.run()
    assert world.deleted == ["leak"]


def test_a_missing_machine_crd_is_not_taken_for_no_machines(world):
    world.cluster.uninstall(MACHINES)

    (problem,) = world.run_past_grace().problems

    assert "not installed" in problem.message
    world.cluster.install(MACHINES)
    world.healthy("anchor")
    assert_takes_a_whole_grace_period(world)


@pytest.mark.parametrize("jump", [86400, -86400])
def test_a_running_controller_ignores_the_wall_clock(jump):
    world = World()
    world.vm("leak")
    world.run()
    world.clock.jump(jump)

    assert_takes_a_whole_grace_period(world)


def test_a_restarted_controller_counts_anew():
    world = World()
    world.vm("leak")
    world.run()
    world.clock.advance(GRACE)
    world.restart()

    assert_takes_a_whole_grace_period(world)


@pytest.mark.parametrize(
    "stored", ["2020-01-01", "2020-01-01T00:00:00", "2020-13-01T00:00:00Z", "long ago", ""]
)
def test_a_stored_time_that_is_not_complete_is_never_due(stored):
    """cloud-custodian 1608."""
    world = World()
    world.vm("leak")
    world.run()
    world.edit("leak", status={"orphanSince": stored}, spec={"approvedAt": stored})
    world.restart(trust_ledger=True)

    assert parse_time(stored) is None
    assert_takes_a_whole_grace_period(world)
