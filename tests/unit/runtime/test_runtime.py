import threading
import urllib.error
import urllib.request

import pytest
from structlog.testing import capture_logs

from mcm.errors import Failure
from mcm.kube.api import Named
from mcm.kube.fenced import FencedClient
from mcm.kube.resources import MACHINES
from mcm.runtime.deadlines import Deadline, Overdue
from mcm.runtime.endpoints import serve_endpoints
from mcm.runtime.metrics import Metrics
from mcm.runtime.ratelimit import RateLimits
from mcm.runtime.tasks import STUCK_AFTER, Loop, Tasks
from mcm.testing import FakeClock, FakeCluster
from tests.support.waiting import eventually


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture
def tasks(clock):
    tasks = Tasks(clock)
    yield tasks
    tasks.stop()


def test_wakes_during_a_step_make_one_more_step(tasks):
    steps, release = [], threading.Event()
    loop = Loop("loop", lambda: (steps.append(1), release.wait()), 3600)
    tasks.start(loop)
    eventually(lambda: steps)

    for _ in range(50):
        loop.wake()
    release.set()
    eventually(lambda: len(steps) > 1)
    tasks.stop(), tasks.join(60)

    assert len(steps) == 2


def test_a_step_that_raises_is_logged_without_its_text_and_runs_again(tasks):
    steps = []

    def step():
        steps.append(1)
        raise ValueError("hunter2")

    with capture_logs() as logs:
        tasks.start(Loop("loop", step, 0.01))
        eventually(lambda: len(steps) > 2)

    assert "unexpected ValueError at test_runtime.py" in repr(logs)
    assert "hunter2" not in repr(logs)


def test_healthz_fails_while_a_loop_is_stuck(tasks, clock):
    def status(port):
        try:
            return urllib.request.urlopen(f"http://127.0.0.1:{port}/healthz").status
        except urllib.error.HTTPError as error:
            return error.code, error.read()

    began, release = threading.Event(), threading.Event()
    tasks.child(cluster="shoot").start(Loop("pass", lambda: (began.set(), release.wait()), 3600))
    began.wait()
    with serve_endpoints("127.0.0.1", 0, Metrics(), lambda: ",".join(tasks.stuck()), str) as port:
        assert status(port) == 200
        clock.advance(STUCK_AFTER + 1)
        assert status(port) == (503, b"shoot pass\n")
        release.set()
        eventually(lambda: status(port) == 200)
        with pytest.raises(Failure, match="--port"), serve_endpoints("127.0.0.1", port, Metrics(), str, str):
            pass


def test_a_task_that_dies_counts_as_stuck(tasks):
    tasks.spawn("watch", lambda: 1 / 0)

    assert eventually(tasks.stuck) == ["watch"]


def test_hung_calls_do_not_pile_up():
    deadline, release, begun = Deadline(0.01, most_hung=2), threading.Event(), []

    for _ in range(5):
        with pytest.raises(Overdue):
            deadline.call(lambda: (begun.append(1), release.wait()))
    release.set()

    eventually(lambda: len(begun) >= 2)
    assert len(begun) == 2


def test_one_account_shares_one_rate(clock):
    limits = RateLimits(clock, 10)
    first, second, other = limits.of("a"), limits.of("a"), limits.of("b")

    for _ in range(20):
        first.wait(), other.wait()
    assert clock.monotonic() == 0

    for _ in range(10):
        second.wait()
    assert clock.monotonic() == pytest.approx(1)


def test_a_clusters_series_go_with_it():
    metrics = Metrics()
    sets = [metrics.add(cluster=name) for name in "ab"]
    for each in sets:
        each.counter("things_total", "Things.").inc()

    metrics.remove(sets[0])
    sets[0].counter("things_total", "Things.").inc()

    lines = [line for line in metrics.render().decode().splitlines() if line.startswith("mcm_safety_things")]
    assert lines == ['mcm_safety_things_total{cluster="b"} 1.0']


def test_a_fenced_client_writes_only_while_it_may():
    cluster, refusal = FakeCluster(), ["no lease"]
    body = {"metadata": {"name": "a"}}

    FencedClient(cluster, str, dry_run=True).create(MACHINES, body, "default")
    fenced = FencedClient(cluster, lambda: "".join(refusal), dry_run=False)
    with pytest.raises(Failure, match="no lease"):
        fenced.create(MACHINES, body, "default")
    assert cluster.writes == 0

    refusal.clear()
    fenced.create(MACHINES, body, "default")
    assert len(fenced.list(MACHINES, Named).items) == 1
