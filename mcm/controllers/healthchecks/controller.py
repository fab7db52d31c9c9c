"""Maintains cloud health checks, and the firewall rules that let them in, for the Services that opt in."""

import math
import threading
from collections.abc import Callable, Sequence
from functools import partial

from mcm.cloud.health_checks import HealthCheckBinder
from mcm.controllers.base import Context
from mcm.controllers.healthchecks.cloud import Cloud, StillInUse
from mcm.controllers.healthchecks.memory import Memory
from mcm.controllers.healthchecks.reconciler import Busy, Reconciler
from mcm.controllers.healthchecks.reports import Reports
from mcm.controllers.healthchecks.service import Claim, Notice, Service, ServiceObject, parse
from mcm.errors import Failure, Problem
from mcm.kube.api import Conflict, Named, NotFound
from mcm.kube.events import Events
from mcm.kube.resources import NAMESPACES, SERVICES
from mcm.kube.watches import ALL_NAMESPACES
from mcm.model import ClassWithSecret
from mcm.runtime.deadlines import in_parallel
from mcm.runtime.ratelimit import backoff
from mcm.runtime.tasks import Loop, Tasks
from mcm.runtime.workqueue import WorkQueue

_NAME = "l4-health-checks"
_WORKERS = 4
_ROUNDS = 5
_CACHE_SECONDS = 15.0
"""Seconds for which one read of the classes, or of a shared check, serves a whole burst of Services."""
_LOCK_TIMEOUT = 0.5
"""A worker that has waited this long for the lock moves on, so that unshared work is not held up."""
_DUAL_STACK = Notice("IPv6NotSupported", "Health checks are IPv4 only; its IPv6 load balancer gets none.")

_Key = tuple[str, str]
_Prepare = Callable[[], Reconciler]


class L4HealthChecks:
    def __init__(
        self,
        context: Context,
        *,
        binder: HealthCheckBinder,
        classes: Callable[[], Sequence[ClassWithSecret | Problem]],
        lock: threading.Lock,
        period: float,
    ) -> None:
        """`lock` serialises work on shared resources: pass every instance in a process the same one."""
        if context.target is None or context.target_watches is None:
            raise Failure(_NAME, "needs a target cluster; give one with --target-kubeconfig")
        self._context, self._target, self._watches = context, context.target, context.target_watches
        self._binder, self._classes = binder, classes
        self._lock, self._period = lock, period
        self._memory = Memory(context.clock.monotonic)
        self._reports = Reports(Events(self._target, context.clock), context.metrics)

    def start(self, tasks: Tasks) -> None:
        cached = _CachedReconciler(partial(self._reconciler, _LOCK_TIMEOUT), self._context.clock.monotonic)

        def handle(key: _Key) -> None:
            try:
                self._serve(key, cached.get, lambda: queue.add(key, _CACHE_SECONDS))
            except Busy:
                queue.add(key, _LOCK_TIMEOUT)
                return
            if failures := self._reports.failures(key):
                queue.add(key, backoff(failures, 1, min(self._period, 60)))

        def on_change(old: ServiceObject | None, new: ServiceObject | None) -> None:
            before, after = old and parse(old), new and parse(new)
            for service in (before, after):
                if before != after and service and service.concerns_us:
                    queue.add(service.key)

        def look_for_drift() -> None:
            cached.expire()
            for service in map(parse, services.items()):
                if service.concerns_us:
                    queue.add(service.key)

        queue = WorkQueue(_NAME, handle)
        services = self._watches.subscribe(tasks, SERVICES, ServiceObject, on_change, ALL_NAMESPACES)
        queue.start(tasks, _WORKERS)
        tasks.start(Loop(f"{_NAME} drift", look_for_drift, self._period))

    def run_once(self) -> Sequence[Problem]:
        try:
            services = map(parse, self._target.list(SERVICES, ServiceObject).items)
        except Failure as failure:
            return [failure.problem]
        keys = sorted({each.key for each in services if each.concerns_us} | self._reports.keys())
        cached = _CachedReconciler(partial(self._reconciler, -1), self._context.clock.monotonic)

        def serve(key: _Key) -> Problem | None:
            try:
                return self._serve(key, cached.get, lambda: None)
            except Failure as failure:
                return failure.problem

        return list(filter(None, in_parallel([partial(serve, key) for key in keys], _WORKERS)))

    def _serve(self, key: _Key, prepare: _Prepare, look_again: Callable[[], None]) -> Problem | None:
        """Reconcile one Service and report the result on it. Raises Failure only if it cannot be read."""
        namespace, name = key
        attempt = 0
        while True:
            attempt += 1
            try:
                service = parse(self._target.get(SERVICES, ServiceObject, name, namespace))
            except NotFound:
                self._reports.forget(key)
                return None
            try:
                if service.wants or (service.claims and not service.is_paused):
                    reconciler = prepare()
                    reconciler.reconcile(service, self._reports.announce_link)
                    if reconciler.may_be_deleted(service):
                        look_again()
                return self._served(service)
            except Failure as failure:
                if attempt == _ROUNDS or not isinstance(failure, Conflict | NotFound):
                    return self._failed(service, failure)

    def _served(self, service: Service) -> Problem | None:
        if flaw := service.flaw:
            self._reports.record(service, "invalid", Notice(flaw.reason, f"{service.object} {flaw.message}"))
            return Problem(service.object, flaw.message)
        if service.wants:
            self._reports.record(service, "ready", _DUAL_STACK if service.has_ipv6 else None)
        else:
            self._reports.forget(service.key)
        return None

    def _failed(self, service: Service, failure: Failure) -> Problem:
        if isinstance(failure, StillInUse):
            state, notice = "waiting", Notice("HealthCheckInUse", failure.problem.message)
        else:
            state, notice = "failed", Notice("HealthCheckFailed", str(failure))
        self._reports.record(service, state, notice)
        return Problem(service.object, notice.message.removeprefix(f"{service.object}: "))

    def _reconciler(self, lock_timeout: float) -> Reconciler:
        calls = self._binder.bind(self._classes(), self._context.namespace)
        cluster_uid = self._target.get(NAMESPACES, Named, "kube-system").metadata.uid
        cloud = Cloud(self._context, calls, cluster_uid)
        self._memory.forget(*Claim)
        return Reconciler(self._target, cloud, self._memory, self._lock, lock_timeout)


class _CachedReconciler:
    """Caches a Reconciler, or the failure to build one, for a few seconds."""

    def __init__(self, build: _Prepare, now: Callable[[], float]) -> None:
        self._build, self._now = build, now
        self._lock = threading.Lock()
        self._built: Reconciler | Problem | None = None
        self._until = -math.inf

    def expire(self) -> None:
        self._until = -math.inf

    def get(self) -> Reconciler:
        with self._lock:
            if self._built is None or self._now() >= self._until:
                try:
                    self._built = self._build()
                except Failure as failure:
                    self._built = failure.problem
                self._until = self._now() + _CACHE_SECONDS
            if isinstance(self._built, Problem):
                raise Failure(self._built.object, self._built.message)
            return self._built
