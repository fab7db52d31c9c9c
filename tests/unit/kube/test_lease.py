import threading

import pytest

from mcm.kube.api import Unreachable
from mcm.kube.lease import Elector, LeaseSettings
from mcm.kube.resources import LEASES
from mcm.operator.leadership import Leadership
from mcm.runtime.metrics import MetricSet
from mcm.runtime.tasks import Tasks
from mcm.testing import FakeClock, FakeCluster


class Pair:
    def __init__(self):
        self.clock = FakeClock()
        self.cluster = FakeCluster(self.clock)
        self.a, self.b = (
            Elector(self.cluster, self.clock, name, LeaseSettings(namespace="default")) for name in "ab"
        )
        self.a.step(), self.b.step()
        self.term = self.a.term


@pytest.fixture
def pair():
    return Pair()


def test_a_leader_that_renews_keeps_the_lease_whatever_the_wall_clock_does(pair):
    for jump in (86400, -86400) * 10:
        pair.clock.advance(2), pair.clock.jump(jump)
        pair.b.step(), pair.a.step()

    assert (pair.a.term, pair.term.refusal(), pair.b.term) == (pair.term, "", None)


def test_a_silent_leader_stops_before_another_can_start(pair):
    pair.clock.advance(10), pair.b.step()
    assert pair.term.refusal()
    assert pair.b.term is None

    pair.clock.advance(5), pair.b.step(), pair.a.step()
    assert (pair.b.term.refusal(), pair.a.term, pair.a.holder) == ("", None, "b")


def test_a_slow_renewal_counts_from_when_it_began(pair):
    pair.cluster.on_call(lambda verb, kind: verb == "patch" and pair.clock.advance(11))

    pair.a.step()

    assert pair.term.refusal()


def test_a_lapse_is_mended_if_nobody_took_over(pair):
    pair.cluster.fail("patch", "Lease", takes_effect=True)
    with pytest.raises(Unreachable):
        pair.a.step()
    pair.clock.advance(60)
    assert pair.term.refusal()

    pair.a.step()

    assert pair.term.refusal() == ""


def test_a_term_stays_over_when_the_lease_comes_back(pair):
    pair.clock.advance(15), pair.b.step(), pair.b.release()

    pair.a.step()

    assert pair.term.refusal()
    assert pair.a.term.refusal() == ""


def test_a_release_hands_over_at_once(pair):
    pair.b.release()
    assert pair.term.refusal() == ""

    pair.a.release(), pair.b.step()

    assert pair.term.refusal()
    assert pair.b.term.refusal() == ""


def test_a_deleted_lease_does_not_make_two_leaders(pair):
    pair.clock.advance(9), pair.a.step()
    pair.cluster.delete(LEASES, "mcm-safety", "default")

    for _ in range(20):
        pair.b.step()
        assert pair.term.refusal() or pair.b.term is None
        pair.clock.advance(1)

    assert pair.b.term


def test_work_begins_on_a_lease_just_won_even_if_no_renewal_follows():
    cluster, clock, refusals = FakeCluster(), FakeClock(), []
    manager = Leadership(
        Tasks(clock),
        clock,
        Elector(cluster, clock, "a", LeaseSettings(namespace="default")),
        MetricSet(),
        stall_limit=300,
    )
    assert manager.acquire(threading.Event())
    cluster.fail(times=None)

    manager.start(lambda tasks, refusal: refusals.append(refusal))
    (refusal,) = refusals
    assert refusal() == ""
    manager.stop(10)

    assert refusal()
