import threading

import pytest

from mcm.kube.api import Named, Object, Throttled, Wire
from mcm.kube.resources import MACHINES
from mcm.kube.watches import ALL_NAMESPACES, Watches
from mcm.runtime.tasks import STUCK_AFTER, Tasks
from mcm.testing import FakeClock, FakeCluster
from mcm.testing.manual_runner import ManualRunner
from tests.support.waiting import eventually


class Spec(Wire, frozen=True):
    size: int = 0


class Sized(Named, frozen=True):
    spec: Spec = Spec()


class Bench(FakeCluster):
    """Its watch delivers what is pending and ends, so that each `step` is one round."""

    def __init__(self):
        self.time, self.calls = FakeClock(), []
        super().__init__(self.time)
        self.runner = ManualRunner(self.time)
        self.tasks = Tasks(self.time, self.runner)
        self.watches = Watches(self, self.tasks)
        self.on_call(lambda verb, kind: self.calls.append(verb))

    def watch(self, resource, namespace, since, seconds):
        return super().watch(resource, namespace, since, 0.05)

    def subscribe(self, into, namespace="", tasks=None):
        events = []

        def on_change(old, new):
            events.append(("+" if not old else "~" if new else "-") + (new or old).metadata.name)

        return self.watches.subscribe(tasks or self.tasks, MACHINES, into, on_change, namespace), events

    def step(self):
        (job,) = self.runner.jobs
        assert job.name == "watch machines.machine.sapcloud.io"
        self.runner.run(job)


@pytest.fixture
def bench():
    return Bench()


def test_subscribers_share_one_watch_and_each_hears_of_its_own_namespace(bench):
    bench.add_machine("ours")
    ours, our_events = bench.subscribe(Object, "default")
    theirs, their_events = bench.subscribe(Object, "other")
    _, all_events = bench.subscribe(Sized)
    assert not bench.watches.has_listed(MACHINES.group, MACHINES.kind)

    bench.step()
    bench.in_namespace("other").add_machine("theirs", phase="")
    bench.remove_machine("ours")
    bench.step()

    assert (our_events, their_events[0]) == (["+ours", "-ours"], "+theirs")
    assert [each for each in all_events if each[0] != "~"] == ["+ours", "+theirs", "-ours"]
    assert (ours.items(), ours.get("theirs", "other")) == ((), None)
    assert theirs.items() == (theirs.get("theirs", "other"),)
    assert bench.calls == ["list", "watch", "watch"]
    assert bench.watches.has_listed(MACHINES.group, MACHINES.kind)


def test_a_late_subscriber_gets_what_exists_and_needs_a_list_only_for_a_new_type(bench):
    bench.add_machine("a")
    _, first = bench.subscribe(Object)
    bench.step()

    same, same_events = bench.subscribe(Object)
    assert (same.synced.is_set(), same_events) == (True, ["+a"])
    other, other_events = bench.subscribe(Sized)
    assert not other.synced.is_set()

    bench.step()
    assert (other.synced.is_set(), other_events, first) == (True, ["+a"], ["+a"])
    assert bench.calls.count("list") == 2


def test_the_watch_ends_with_its_last_subscriber_and_can_begin_again(bench):
    first, second = bench.tasks.child(), bench.tasks.child()
    _, gone = bench.subscribe(Object, tasks=first)
    _, staying = bench.subscribe(Object, tasks=second)
    first.stop()
    bench.add_machine("a")
    bench.step()
    assert (gone, staying) == ([], ["+a"])

    second.stop()
    assert (bench.runner.jobs, bench.watches.has_listed(MACHINES.group, MACHINES.kind)) == ([], False)

    _, again = bench.subscribe(Object)
    bench.step()
    assert again == ["+a"]


@pytest.mark.parametrize("alone", [False, True])
def test_an_object_that_one_type_cannot_decode_hides_nothing_else(bench, alone):
    other = bench.in_namespace("other")
    other.put(MACHINES, "bad", {"spec": {"size": "big"}})
    bench.put(MACHINES, "spoilt", {"spec": {"size": 1}})
    sized, events = bench.subscribe(Sized)
    named = None if alone else bench.subscribe(Named)[0]
    bench.step()

    bench.put(MACHINES, "spoilt", {"spec": {"size": "big"}})
    other.put(MACHINES, "good", {})
    bench.step()

    assert (events, sized.get("spoilt", "default").spec.size) == (["+spoilt", "+good"], 1)
    assert [each.object for each in sized.undecodable()] == ["Machine other/bad", "Machine default/spoilt"]
    assert alone or len(named.items()) == 3

    other.remove_machine("bad"), bench.remove_machine("spoilt")
    bench.step()
    assert (events[-1], sized.undecodable()) == ("-spoilt", ())


def test_a_subscriber_that_raises_costs_no_other_its_event(bench):
    bench.watches.subscribe(bench.tasks, MACHINES, Object, lambda old, new: 1 / 0)
    _, events = bench.subscribe(Object)
    bench.add_machine("a")

    bench.step()

    assert events == ["+a"]


@pytest.mark.parametrize("fault", ["broken", "410"])
def test_nothing_is_missed_across_a_fault_and_objects_are_read_only(bench, fault):
    bench.add_machine("a"), bench.add_machine("b", node="n")
    view, events = bench.subscribe(Object)
    bench.step()

    bench.remove_machine("a")
    bench.compact() if fault == "410" else bench.fail("watch")
    bench.step(), bench.step()

    assert events == ["+a", "+b", "-a"]
    (left,) = view.items()
    with pytest.raises(TypeError):
        left.metadata.labels["node"] = "changed"


def test_a_throttled_watch_waits_as_long_as_it_was_asked(bench):
    bench.subscribe(Object)
    bench.fail("list", error=Throttled("machines", 20))

    bench.step()

    assert [job.due for job in bench.runner.jobs] == [20]


def test_a_watch_that_blocks_is_not_stuck_and_a_new_type_does_not_wait_for_it():
    clock, watching = FakeClock(), threading.Event()
    cluster, tasks = FakeCluster(clock), Tasks(clock)
    cluster.on_call(lambda verb, kind: verb == "watch" and watching.set())
    watches, seen = Watches(cluster, tasks), []
    watches.subscribe(tasks, MACHINES, Object, lambda old, new: old or seen.append(new.metadata.name))
    assert watching.wait(60)

    clock.advance(STUCK_AFTER + 1)
    assert tasks.stuck() == []
    late = watches.subscribe(tasks, MACHINES, Sized, lambda old, new: None)
    assert late.synced.wait(30)

    cluster.add_machine("a")
    eventually(late.items)
    tasks.stop()
    assert seen == ["a"]


def test_watches_of_one_namespace_look_further_only_for_a_subscriber_that_asks(bench):
    bench.watches = Watches(bench, bench.tasks, "default")
    bench.put(MACHINES, "ours", {}), bench.in_namespace("other").put(MACHINES, "theirs", {})
    events = [bench.subscribe(Object, namespace)[1] for namespace in ("", "default", ALL_NAMESPACES)]

    bench.runner.run_due()

    assert events == [["+ours"], ["+ours"], ["+ours", "+theirs"]]
    assert bench.calls.count("list") == 2
