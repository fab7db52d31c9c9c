import threading
from functools import partial

import pytest

from mcm.runtime.pool import Pool, lending_place
from mcm.runtime.runner import ThreadRunner
from mcm.testing import FakeClock
from mcm.testing.manual_runner import ManualRunner


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture
def runner(clock):
    return ManualRunner(clock)


@pytest.fixture
def run(runner):
    """Runs a step in a pool with one place in each lane."""
    pool = Pool(1, 1, runner)
    return lambda name, step: pool.turn(name, step)()


def test_steps_beyond_the_size_wait_for_a_running_one(run):
    log = []

    def first():
        run("b", partial(log.append, "b"))
        log.append("a ends")

    run("a", first)

    assert log == ["a ends", "b"]


def _order_beside_a_hanging_step(run, name):
    log = []

    def hang():
        run(name, partial(log.append, name))
        run("healthy", partial(log.append, "healthy"))
        log.append("hangs ends")

    run("hangs", hang)
    return log


def test_steps_that_were_slow_do_not_hold_up_the_others(run, clock):
    for name in ("hangs", "hangs too"):
        run(name, partial(clock.advance, 120))

    assert _order_beside_a_hanging_step(run, "hangs too") == ["healthy", "hangs ends", "hangs too"]


def test_waiting_for_shared_work_does_not_make_a_step_slow(run, clock):
    def wait():
        with lending_place():
            clock.advance(120)

    run("hangs", partial(clock.advance, 120))
    run("waited", wait)

    assert _order_beside_a_hanging_step(run, "waited") == ["waited", "healthy", "hangs ends"]


def test_a_place_is_lent_while_its_step_waits_but_only_once(run, runner):
    log = []

    def wait(name):
        with lending_place():
            log.append(f"{name} waits")
            runner.run_due()
        log.append(f"{name} ends")

    def first():
        run("b", partial(wait, "b"))
        run("c", partial(log.append, "c"))
        wait("a")

    run("a", first)

    assert log == ["a waits", "b waits", "b ends", "c", "a ends"]


def test_a_lent_place_is_taken_back(run, runner):
    log = []

    def first():
        with lending_place():
            pass
        run("b", partial(log.append, "b"))
        runner.run_due()
        log.append("a ends")

    run("a", first)

    assert log == ["a ends", "b"]


def test_steps_that_wait_for_their_turn_start_no_thread():
    runner, all_queued, all_done = ThreadRunner(), threading.Event(), threading.Event()
    pool, threads = Pool(1, 1, runner), threading.active_count()
    runner.schedule("first", pool.turn("first", partial(all_queued.wait, 60)))
    for number in range(200):
        runner.schedule("step", pool.turn(str(number), lambda: None))
    runner.schedule("last", pool.turn("last", all_done.set))
    runner.schedule("open", all_queued.set)

    assert all_done.wait(60)
    assert threading.active_count() - threads <= 3  # the timer, the pool's and the one for "open"
