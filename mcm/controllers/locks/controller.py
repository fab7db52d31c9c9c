"""The controller `vm-locks`. It has a loop each for listing, locking, releasing and reporting.

They are separate so that a release never waits for a listing, a lock or a status write.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import structlog
from prometheus_client import Counter

from mcm.api.orphan_vm import OrphanVM, State
from mcm.controllers.base import Context
from mcm.controllers.locks.coverage import Coverage
from mcm.controllers.locks.evidence import EvidenceReader
from mcm.controllers.locks.listing import LISTING_GAP, Lister
from mcm.controllers.locks.locker import Locker
from mcm.controllers.locks.presence import announce_presence
from mcm.controllers.locks.releaser import LONGEST_BACKOFF, Releaser
from mcm.controllers.locks.rules import LockMode
from mcm.controllers.locks.table import Entry, LockTable
from mcm.controllers.locks.watched import WatchedCluster
from mcm.driver import Lock
from mcm.errors import Failure, Problem
from mcm.kube.api import Reader
from mcm.kube.lease import LeaseSettings
from mcm.model import Key
from mcm.runtime.deadlines import in_parallel
from mcm.runtime.pool import Pool
from mcm.runtime.ratelimit import backoff
from mcm.runtime.tasks import Loop, Tasks, log_failure
from mcm.runtime.workqueue import WorkQueue
from mcm.safety.executor import Executor
from mcm.sources import events
from mcm.sources.base import Cluster

_LOCK_WORKERS = 16
_MOST_NAMED = 20
_RELEASE_GAP = 0.2
"""Machines that are deleted within this time share one read."""


@dataclass(frozen=True, slots=True, kw_only=True)
class LockSettings:
    mode: LockMode = LockMode.ALL
    period: float = 300
    release_workers: int = 32
    lease: LeaseSettings | None = None


class VMLocks:
    def __init__(
        self,
        context: Context,
        cluster: Cluster,
        settings: LockSettings,
        executor: Executor,
        everywhere: Reader,
        pool: Pool,
        left_behind: Counter,
    ) -> None:
        """`cluster` need not read Nodes. `everywhere` reads all namespaces. Listings take turns in `pool`.

        `left_behind` belongs to the process, because it must outlast the cluster's own metrics.
        """
        self._pool, self._left_behind = pool, left_behind
        self._context, self._settings, self._runner = context, settings, executor.calls.runner
        mode, period = settings.mode, settings.period
        self._listing = self._loop("lock listing", self._list, period, LISTING_GAP)
        self._locking = self._loop("lock decisions", self._decide_locks, period, 0.5)
        self._releasing = self._loop("release decisions", self._decide_releases, period, _RELEASE_GAP)
        self._reporting = self._loop("lock report", self._report, period, 1)
        self._table, self._watched = LockTable(), WatchedCluster(context)
        self._lister = Lister(cluster, executor.calls, self._table, context.clock, self._report_left_behind)
        self._coverage = Coverage(context, self._table, mode)
        shared = (context, executor, self._table, self._watched)
        self._locker = Locker(*shared, mode=mode, period=period, on_result=self._wake)
        self._releaser = Releaser(
            *shared,
            EvidenceReader(context, cluster, everywhere),
            mode=mode,
            locking=self._locker.under_way,
            on_result=self._wake,
            on_first_failure=self._listing.wake,  # the class may have new credentials
        )
        self._lock_queue = WorkQueue("locks", self._locker.lock)
        self._release_queue = WorkQueue("releases", self._releaser.release)
        self._failed_listings = self._failed_reads = 0
        self._announced = False

    def start(self, tasks: Tasks) -> None:
        self._watched.watch(tasks, self._on_change)
        # A shutdown waits for the calls that have begun, so none is under way once the lease is released.
        self._release_queue.start(tasks, self._settings.release_workers)
        self._lock_queue.start(tasks, _LOCK_WORKERS)
        pooled = tasks.pooled(self._pool)
        pooled.start(self._listing, join=False)
        pooled.start(self._reporting, join=False)
        tasks.start(self._releasing, join=False)
        tasks.start(self._locking, join=False)

    def run_once(self) -> Sequence[Problem]:
        problems = list(self._lister.list())
        self._table.expire_checks()  # a single run ends before any VM's turn in the rotation
        try:
            self._watched.read()
        except Failure as failure:
            return [*problems, failure.problem]
        for step in (self._release_all, self._lock_all, self._report):
            try:
                step()
            except Failure as failure:
                problems.append(failure.problem)
        return [*problems, *self._releaser.retries.problems(), *self._locker.retries.problems()]

    def notify(self, event: events.Event) -> None:
        match event:
            case events.MachineSeen(cluster, machines):
                self._releaser.gate.notice_machines(machines, own=cluster == self._context.cluster)
            case events.RequestChanged(_, record):
                self._notice_record(record)
            case events.PauseChanged() | events.OutageEnded():
                paused = isinstance(event, events.PauseChanged)
                cause = "the pause has changed" if paused else "an API server was down"
                self._releaser.gate.call_off_everything(cause)
                self._releaser.retries.retain(())
                self._wake()
            case events.ClusterEdited():
                self._listing.wake()

    def leave(self) -> None:
        """Report the locks that stay, now that this process no longer looks after the cluster."""
        self._report_left_behind(self._table.entries().values())

    def _report_left_behind(self, entries: Iterable[Entry]) -> None:
        """A shoot that migrates loses its Machines without terminating them, so nothing releases its VMs."""
        deleted = {each.key for each in self._watched.records() if each.status.state == State.DELETED}
        locked = [
            each.listed for each in entries if each.lock is Lock.OURS and each.listed.key not in deleted
        ]
        if locked:
            self._left_behind.inc(len(locked))
            structlog.get_logger().error(
                "locks left behind, so Gardener cannot delete these VMs",
                cluster=self._context.cluster,
                count=len(locked),
                vms=sorted(each.vm.provider_id for each in locked)[:_MOST_NAMED],
                fix=f"unless vm-locks runs where the cluster is now, run `mcm unlock --all -n "
                f"{self._context.namespace}` there, or `mcm unlock --all --from-file` with its classes",
            )

    def _loop(self, name: str, step: Callable[[], None], period: float, gap: float) -> Loop:
        loop: Loop = Loop(name, lambda: step() if self._context.leading() else loop.wake(1), period, gap)
        return loop

    def _on_change(self, record: OrphanVM | None) -> None:
        if record:
            self._notice_record(record)
        self._wake()

    def _notice_record(self, record: OrphanVM) -> None:
        if record.quarantined or record.is_kept(self._context.clock.now()):
            self._releaser.gate.call_off_vm(record.key, "it has been kept or quarantined since the read")

    def _wake(self) -> None:
        for loop in (self._releasing, self._locking, self._reporting):
            loop.wake()

    def _list(self) -> None:
        self._announce_presence()
        problems = self._lister.list()
        for problem in problems:
            structlog.get_logger().error("lock listing failed", error=str(problem))
        self._coverage.listing_errors.set(len(problems))
        self._failed_listings = 0 if self._lister.complete else self._failed_listings + 1
        if self._failed_listings:
            self._listing.wake(backoff(self._failed_listings, LISTING_GAP, self._settings.period))
        self._coverage.doubt_status()
        self._wake()

    def _announce_presence(self) -> None:
        lease = self._settings.lease
        if lease and not self._announced and not self._context.dry_run:
            try:
                announce_presence(self._context.control, lease.name, lease.namespace)
                self._announced = True
            except Failure as failure:
                log_failure("`mcm unlock` will not see this controller", failure)

    def _decide_locks(self) -> None:
        if not self._watched.has_machines:  # a kept VM's Machine may be terminating
            self._locking.wake(1)
            return
        state = self._watched.state()
        keys, retry_in = self._locker.due(state)
        for key in keys:
            self._lock_queue.add(key)
        _wake_in(self._locking, retry_in)
        _wake_in(self._listing, self._lister.next_in(state, self._settings.mode))

    def _decide_releases(self) -> None:
        try:
            keys, retry_in = self._releaser.decide()
            self._failed_reads = 0
        except Failure as failure:  # the loop's own backoff would grow to a whole period
            self._failed_reads += 1
            keys, retry_in = [], backoff(self._failed_reads, 0.5, LONGEST_BACKOFF)
            log_failure("no VM can be unlocked", failure)
        for key in keys:
            self._release_queue.add(key)
        _wake_in(self._releasing, retry_in)

    def _report(self) -> None:
        counts = self._coverage.measure(self._watched.state())
        if self._settings.mode is LockMode.KEPT and not self._context.dry_run:
            self._watched.update_keep_labels(self._table)
        if self._lister.complete and self._lister.has_scopes:
            if self._watched.synced:
                self._coverage.publish(counts)
            else:
                self._reporting.wake(LISTING_GAP)

    def _release_all(self) -> None:
        """A long queue can outlast its read. What is called off for that gets a fresh one."""
        left = float("inf")
        while 0 < len(keys := self._releaser.decide()[0]) < left:
            left = len(keys)
            self._run_all(self._releaser.release, keys, self._settings.release_workers)
            if self._releaser.retries.problems() or self._context.dry_run:
                return
            self._releaser.retries.retain(())

    def _lock_all(self) -> None:
        self._watched.read()  # the releases may have taken a while
        self._run_all(self._locker.lock, self._locker.due(self._watched.state())[0], _LOCK_WORKERS)

    def _run_all(self, handle: Callable[[Key], None], keys: Iterable[Key], workers: int) -> None:
        in_parallel([partial(handle, key) for key in keys], workers, self._runner)


def _wake_in(loop: Loop, seconds: float | None) -> None:
    if seconds is not None and seconds < math.inf:
        loop.wake(seconds)
