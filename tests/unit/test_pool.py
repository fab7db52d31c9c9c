from functools import partial

from mcm.runtime.pool import Pool
from mcm.testing import FakeClock


def test_steps_beyond_the_size_wait_for_a_running_one():
    pool, log = Pool(1, 1, FakeClock().monotonic), []

    def first():
        pool.run("b", partial(log.append, "b"))
        log.append("a ends")

    pool.run("a", first)

    assert log == ["a ends", "b"]


def test_steps_that_were_slow_do_not_hold_up_the_others():
    clock, log = FakeClock(), []
    pool = Pool(1, 1, clock.monotonic)
    for name in ("hangs", "hangs too"):
        pool.run(name, partial(clock.advance, 120))

    def hang():
        pool.run("hangs too", partial(log.append, "hangs too"))
        pool.run("healthy", partial(log.append, "healthy"))
        log.append("hangs ends")

    pool.run("hangs", hang)

    assert log == ["healthy", "hangs ends", "hangs too"]
