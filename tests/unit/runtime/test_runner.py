import contextlib
import contextvars
import threading
from functools import partial

import pytest
from structlog.testing import capture_logs

from mcm.errors import Failure
from mcm.runtime.deadlines import Deadline, in_parallel
from mcm.runtime.runner import ThreadRunner
from mcm.runtime.tasks import Loop, Tasks
from mcm.runtime.workqueue import WorkQueue
from mcm.testing import FakeClock
from mcm.testing.manual_runner import ManualRunner
from tests.support.waiting import eventually


class Crash(BaseException):
    pass


def crash(*arguments):
    raise Crash


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture
def manual(clock):
    return ManualRunner(clock)


@pytest.fixture
def tasks(clock):
    started = Tasks(clock, ThreadRunner(idle_seconds=0.01))
    yield started
    started.stop()


@pytest.fixture
def no_threads(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    @contextlib.contextmanager
    def limited():
        with monkeypatch.context() as patch:
            patch.setattr(threading.Thread, "start", refuse)
            yield

    return limited


def queued(runner):
    return [(job.name, job.due) for job in runner.jobs]


def test_a_loop_is_one_job_that_follows_its_period_wakes_and_gap(clock, manual):
    tasks, loop = Tasks(clock, manual), Loop("pass", lambda: None, 60, gap=5)
    tasks.child(cluster="default").start(loop)
    assert queued(manual) == [("default pass", 0)]

    manual.run_due()
    assert queued(manual) == [("default pass", 60)]
    loop.wake(20), loop.wake(30)
    assert queued(manual) == [("default pass", 20)]
    loop.wake()
    assert queued(manual) == [("default pass", 5)]

    tasks.stop()
    loop.wake()
    assert queued(manual) == []


def test_a_job_can_run_other_jobs_but_a_loop_never_overlaps_itself(clock, manual):
    tasks, seen = Tasks(clock, manual), []

    def outer():
        loop.wake()
        manual.run_due()
        seen.append("outer")

    loop = Loop("outer", outer, 60)
    tasks.start(loop)
    tasks.spawn("inner", lambda: seen.append("inner"))

    manual.run(manual.jobs[0])

    assert (seen, queued(manual)) == (["inner", "outer"], [("outer", 0)])


def test_a_crash_passes_through_the_manual_runner_and_leaves_the_loop_dead(clock, manual):
    tasks = Tasks(clock, manual)
    tasks.start(Loop("pass", crash, 60))

    with pytest.raises(Crash):
        manual.run_due()

    assert (tasks.stuck(), manual.jobs) == (["pass"], [])
    assert isinstance(manual.submit(crash).exception(), Crash)


def test_join_runs_a_task_that_has_not_begun_exactly_once(clock, manual):
    tasks, runs = Tasks(clock, manual), []
    tasks.spawn("drain", lambda: runs.append(1))

    tasks.stop(), tasks.join(3600), manual.run_due()

    assert runs == [1]


def test_a_loop_a_task_or_a_worker_that_dies_is_reported_as_stuck(tasks):
    queue = WorkQueue("worker", crash)
    queue.add("key")
    queue.start(tasks, 1)
    tasks.start(Loop("loop", crash, 60))
    tasks.spawn("task", crash)

    eventually(lambda: tasks.stuck() == ["loop", "task", "worker"])


def test_a_submitted_call_sees_the_callers_context_and_a_scheduled_one_does_not(tasks):
    variable, seen = contextvars.ContextVar("variable", default="unset"), []
    variable.set("set")

    assert tasks.runner.submit(variable.get).result(60) == "set"
    tasks.runner.schedule("job", lambda: seen.append(variable.get()))
    assert eventually(lambda: seen) == ["unset"]


def test_waiting_loops_and_queues_hold_only_the_timer_thread(tasks):
    before, steps = set(threading.enumerate()), []
    queue = WorkQueue("queue", steps.append)
    queue.start(tasks, 8)
    for number in range(20):
        tasks.start(Loop("loop", partial(steps.append, number), 3600))
        queue.add(number)

    def new_threads():
        return [each.name for each in set(threading.enumerate()) - before]

    eventually(lambda: len(steps) == 40 and new_threads() == ["timer"], new_threads)
    tasks.stop()
    eventually(lambda: not new_threads(), new_threads)


def test_work_that_gets_no_thread_is_reported_and_runs_once_later(tasks, no_threads):
    tasks.schedule("holds the timer", lambda: None, 3600)
    steps = []
    queue = WorkQueue("queue", steps.append)
    queue.start(tasks, 1)

    with capture_logs() as logs, no_threads():
        tasks.start(Loop("pass", partial(steps.append, "pass"), 3600))
        queue.add("key")
        eventually(lambda: "cannot start a thread" in repr(logs))
        assert steps == []

    eventually(lambda: len(steps) >= 2)
    assert (sorted(steps), tasks.stuck()) == (["key", "pass"], [])


def test_a_loop_that_cannot_even_be_scheduled_counts_as_dead(tasks, no_threads):
    with no_threads(), pytest.raises(Failure, match="cannot start a thread"):
        tasks.start(Loop("pass", lambda: None, 60))

    assert tasks.stuck() == ["pass"]


def test_calls_that_get_no_thread_leak_no_slot(no_threads):
    deadline = Deadline(60, most_hung=1)
    with capture_logs() as logs, no_threads():
        assert in_parallel([partial(str, number) for number in range(3)], 1) == ["0", "1", "2"]
        for _ in range(2):
            with pytest.raises(Failure, match="cannot start a thread"):
                deadline.call(str)

    assert repr(logs).count("cannot start a thread") == 1
    assert deadline.call(lambda: "done") == "done"
