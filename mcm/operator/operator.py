"""The Operator. `mcm run`, `--once`, the demo, ManualCollector and the simulation all construct it."""

import socket
import threading
import uuid
from concurrent.futures import Future, wait

from mcm.controllers.base import Controller
from mcm.kube.lease import Elector
from mcm.operator.config import Config
from mcm.operator.controllers import Shared
from mcm.operator.custody import Process
from mcm.operator.leadership import Leadership, Refusal
from mcm.operator.probe import ApiServerProbe
from mcm.operator.supervisor import Supervisor
from mcm.runtime.metrics import Metrics
from mcm.runtime.pool import Pool
from mcm.runtime.ratelimit import RateLimits
from mcm.runtime.tasks import STUCK_AFTER, Tasks
from mcm.sources.connection import Connection

_PASSES_AT_ONCE = (24, 6)
_GUARDS_AT_ONCE = (12, 3)
_PROBES_AT_ONCE = (6, 4)
_CUSTODY_AT_ONCE = (4, 2)
"""The sizes of each pool's quick and slow lanes. A pass also takes a thread for each scope that it lists."""
DRAIN = 20.0
"""How long a shutdown waits for begun deletions. A pod has 30 s from SIGTERM to SIGKILL by default."""


class Operator:
    """Runs the configured controllers for every cluster of a connection, while it holds the lease.

    The connection brings the API clients, the clock, the plugins and the runner of tasks.
    """

    def __init__(self, config: Config, connection: Connection, *, identity: str = "") -> None:
        self._config, self._connection = config, connection
        clock, runner = connection.clock, connection.runner
        identity = identity or f"{socket.gethostname()}_{uuid.uuid4().hex[:12]}"
        self.metrics = Metrics()
        self._own_metrics = self.metrics.add()
        self._shared = Shared(
            config=config,
            connection=connection,
            process=Process(identity, config.lease, config.orphans.period),
            runner=runner,
            cloud_rates=RateLimits(clock, config.cloud_qps),
            passes=Pool(*_PASSES_AT_ONCE, runner),
            guards=Pool(*_GUARDS_AT_ONCE, runner),
            probes=Pool(*_PROBES_AT_ONCE, runner),
            custody=Pool(*_CUSTODY_AT_ONCE, runner),
            locks_left_behind=self._own_metrics.counter(
                "locks_left_behind_total",
                "Locked VMs whose cluster or class has gone.",
            ),
        )
        self._tasks = Tasks(clock, runner)
        elector = None
        if config.lease and not config.dry_run:
            client = connection.lease_client(timeout=min(5, config.lease.renew_deadline / 2))
            elector = Elector(client, clock, identity, config.lease)
        # A pass may wait for three listings of one scope in a row.
        stall_limit = min(max(300, 3 * config.orphans.timeouts.listing + 60), STUCK_AFTER * 2 / 3)
        self._leadership = Leadership(self._tasks, clock, elector, self._own_metrics, stall_limit=stall_limit)
        self.supervisor: Supervisor | None = None
        """The supervisor of the current or the last term as leader."""
        self._was_ready = False

    def start(self) -> None:
        """Start working in the background, until `stop`."""
        # Each cluster has a probe. This one reports outages on a standby, and before any cluster is found.
        ApiServerProbe(
            {"control": self._connection.control},
            self._connection.clock,
            self._own_metrics,
            period=self._config.probe_period,
            timeout=self._config.probe_timeout,
        ).start(self._tasks)
        self._leadership.start(lambda tasks, lease: self._supervise(tasks, lease).start())

    def stop(self, wait: float = DRAIN) -> None:
        """Begin nothing new, give begun deletions `wait` seconds, and release the lease."""
        self._leadership.stop(wait)
        if self.supervisor and not self._config.lease:  # with one, releasing that frees every cluster
            self.supervisor.release_clusters()

    def run_once(self, stop: threading.Event) -> bool:
        """Take the lease, run every controller once, and release it. Returns whether nothing failed.

        Setting `stop` ends the run early. Raises Failure if another replica holds the lease.
        """
        runs: list[Future[bool]] = []
        began = threading.Event()

        def lead(tasks: Tasks, lease: Refusal) -> None:
            if not began.is_set():
                began.set()
                supervisor = self._supervise(tasks, lease)
                tasks.on_stop(stop.set)
                runs.append(self._shared.runner.submit(lambda: not supervisor.run_once()))
                runs[0].add_done_callback(lambda _: stop.set())

        if not self._leadership.acquire(stop):
            return False
        try:
            self._leadership.start(lead)
            stop.wait()
            return bool(runs) and runs[0].done() and runs[0].result()
        finally:
            if self.supervisor:
                self.supervisor.stop()
            wait(runs, DRAIN)
            self.stop(0)

    def controller(self, cluster: str, name: str) -> Controller | None:
        """A running controller, by the name of its cluster and its own."""
        found = self.supervisor and self.supervisor.clusters.get(cluster)
        return found.controllers.get(name) if found else None

    def unhealthy(self) -> str:
        """What is wrong, for /healthz; empty if nothing is."""
        stuck = self._tasks.stuck()
        return f"stuck: {', '.join(stuck)}" if stuck else ""

    def unready(self) -> str:
        """What is missing, for /readyz. Once ready it stays so, or an outage would take /metrics away."""
        if self._was_ready or self._leadership.standing_by:
            missing = ""
        else:
            missing = self.supervisor.unready() if self.supervisor else "the lease has not been read yet"
        self._was_ready = not missing
        return missing

    def _supervise(self, tasks: Tasks, lease: Refusal) -> Supervisor:
        self.supervisor = Supervisor(self._shared, self.metrics, tasks, lease)
        return self.supervisor
