import threading
from collections import Counter

import pytest

from mcm.errors import Failure
from mcm.runtime import workqueue
from mcm.runtime.tasks import Tasks
from mcm.runtime.workqueue import WorkQueue
from mcm.testing.fakes.clock import FakeClock
from tests.support.waiting import eventually

NEVER = 3600


@pytest.fixture
def tasks():
    started = Tasks(FakeClock())
    yield started
    started.stop()
    started.join(30)


def test_a_key_waits_once_and_keys_keep_their_order(tasks):
    handled = []
    queue = WorkQueue("test", handled.append)
    for key in ("a", "b", "a", None, "a", "end"):
        queue.add(key)

    queue.start(tasks, 1)

    eventually(lambda: "end" in handled)
    assert handled == ["a", "b", None, "end"]


def test_a_key_added_while_it_is_handled_waits_for_that_and_holds_up_no_other(tasks):
    handled, release = [], threading.Event()

    def handle(key):
        handled.append(key)
        if key == "slow":
            release.wait(60)

    queue = WorkQueue("test", handle)
    queue.start(tasks, 2)
    queue.add("slow")
    eventually(lambda: handled)

    for key in ("slow", "slow", "other"):
        queue.add(key)
    eventually(lambda: "other" in handled)
    assert handled == ["slow", "other"]

    release.set()
    eventually(lambda: handled == ["slow", "other", "slow"])


def test_all_workers_work_at_once(tasks):
    together, passed = threading.Barrier(8), []
    queue = WorkQueue("test", lambda key: passed.append(together.wait(60)))
    queue.start(tasks, 8)

    for key in range(8):
        queue.add(key, 0.01)

    eventually(lambda: len(passed) == 8)


def test_the_earliest_time_of_a_key_counts(tasks):
    handled = []
    queue = WorkQueue("test", handled.append)
    queue.add("waits", NEVER)
    queue.add("hurried", NEVER)
    queue.add("not put off", 0.01)
    queue.add("not put off", NEVER)
    queue.start(tasks, 1)

    queue.add("hurried")

    eventually(lambda: len(handled) >= 2)
    assert sorted(handled) == ["hurried", "not put off"]


def test_a_failing_key_backs_off_and_starts_afresh_after_a_success(tasks, monkeypatch):
    waits, script = [], [False, False, False, True, False, True]
    monkeypatch.setattr(
        workqueue, "backoff", lambda failures, first, most: waits.append((failures, most)) or 0
    )

    def handle(key):
        if not script.pop(0):
            raise Failure(key, "failed")

    queue = WorkQueue("test", handle, longest_backoff=7)
    queue.start(tasks, 2)

    queue.add("a")
    eventually(lambda: len(script) == 2)
    queue.add("a")
    eventually(lambda: not script)

    assert waits == [(1, 7), (2, 7), (3, 7), (1, 7)]


def test_no_add_is_lost_and_no_key_overlaps_under_load(tasks):
    latest, seen, busy, overlaps = Counter(), Counter(), set(), []

    def handle(key):
        if key in busy:
            overlaps.append(key)
        busy.add(key)
        value = latest[key]
        threading.Event().wait(0.0001)
        seen[key] = value
        busy.discard(key)

    queue = WorkQueue("test", handle)
    queue.start(tasks, 16)
    for number in range(3000):
        latest[number % 7] += 1
        queue.add(number % 7)
        if number % 10 == 0:
            threading.Event().wait(0.0001)

    eventually(lambda: seen == latest)
    assert overlaps == []


def test_stopping_ends_the_workers_and_drops_what_waits(tasks):
    handled = []
    queue = WorkQueue("worker of the stop test", lambda key: (handled.append(key), tasks.stop()))
    queue.add("first")
    queue.add("second")

    queue.start(tasks, 1)

    assert tasks.stopping.wait(60)
    eventually(lambda: all(each.name != "worker of the stop test" for each in threading.enumerate()))
    assert handled == ["first"]
