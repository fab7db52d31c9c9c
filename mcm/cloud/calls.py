"""Deadlines, rate limits, metrics and redaction around every driver call, so that drivers hold none."""

import contextvars
import threading
from collections.abc import Callable, Iterator, Set
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime

from mcm.driver import VM, DriverError, ThrottledError, UnavailableError
from mcm.driver.calls import CallControl, current_call
from mcm.errors import Failure
from mcm.model import Binding
from mcm.orphans.records import Key
from mcm.runtime.clock import Clock
from mcm.runtime.deadlines import Deadline, Overdue
from mcm.runtime.metrics import MetricSet
from mcm.runtime.ratelimit import RateLimit, RateLimits


@dataclass(frozen=True, slots=True, kw_only=True)
class Timeouts:
    listing: float = 120
    deletion: float = 600


class CallFailed(Failure):
    """Its message is free of secrets."""

    def __init__(self, binding: Binding, error: Exception) -> None:
        if isinstance(error, Overdue):
            error = UnavailableError(f"the driver hangs ({error}); check the way to the cloud's API")
        super().__init__(binding.object, binding.redactor.describe(error))
        self.throttled = isinstance(error, ThrottledError)
        self.outage = isinstance(error, UnavailableError)


@dataclass(frozen=True, slots=True)
class _Guards:
    limit: RateLimit
    listing: Deadline
    deletion: Deadline


class CloudCalls:
    """One a cluster; `limits` is shared by all."""

    def __init__(self, clock: Clock, limits: RateLimits, metrics: MetricSet, timeouts: Timeouts) -> None:
        self._clock, self._limits, self._metrics, self._timeouts = clock, limits, metrics, timeouts
        self._scopes: dict[str, _Guards] = {}
        self._lock = threading.Lock()
        labels = ("scope", "call")
        self._calls = metrics.counter("driver_calls_total", "Driver calls.", (*labels, "result"))
        self._seconds = metrics.histogram("driver_call_duration_seconds", "Time of a driver call.", labels)

    def list(self, binding: Binding, progress: Callable[[int], object]) -> list[tuple[Key, VM]]:
        abandoned = threading.Event()

        def drain() -> list[tuple[Key, VM]]:
            found = []
            for vm in binding.driver.list_vms():
                if abandoned.is_set():
                    break
                found.append((_key(binding, vm), vm))
                progress(1)
            return found

        self.admit(binding)
        try:
            with self._measured(binding, "list"):
                return self._guards(binding).listing.call(drain)
        finally:
            abandoned.set()

    def admit(self, binding: Binding) -> None:
        """Waits for the account's rate limit. Apart from `delete`, so that the last checks come after it."""
        self._guards(binding).limit.wait()

    def delete(self, binding: Binding, vm: VM, refusal: Callable[[], str] = lambda: "") -> None:
        """`refusal` answers the driver's `confirm_deletion`."""
        abandoned = threading.Event()

        def call() -> None:
            context = contextvars.copy_context()
            context.run(current_call.set, CallControl(refusal=refusal, expired=abandoned.is_set))
            context.run(binding.driver.delete_vm, vm)

        try:
            with self._measured(binding, "delete"):
                self._guards(binding).deletion.call(call)
        finally:
            abandoned.set()

    def retain(self, scopes: Set[str]) -> None:
        """Forgets all other scopes, their metric series included."""
        with self._lock:
            for scope in self._scopes.keys() - scopes:
                del self._scopes[scope]
                self._metrics.forget("scope", scope)

    def _guards(self, binding: Binding) -> _Guards:
        with self._lock:
            if binding.scope not in self._scopes:
                self._scopes[binding.scope] = _Guards(
                    self._limits.of(binding.scope.partition(" ")[0]),
                    Deadline(self._timeouts.listing, most_hung=8),
                    Deadline(self._timeouts.deletion, most_hung=64),
                )
            return self._scopes[binding.scope]

    @contextmanager
    def _measured(self, binding: Binding, call: str) -> Iterator[None]:
        began, result = self._clock.monotonic(), "ok"
        try:
            yield
        except (Exception, SystemExit) as error:
            failure = CallFailed(binding, error if isinstance(error, Exception) else RuntimeError("exit"))
            result = "throttled" if failure.throttled else "error"
            raise failure from None
        finally:
            with self._lock:
                if binding.scope in self._scopes:
                    self._calls.labels(binding.scope, call, result).inc()
                    self._seconds.labels(binding.scope, call).observe(self._clock.monotonic() - began)


def _key(binding: Binding, vm: VM) -> Key:
    """A listing is only as good as its worst entry."""
    well_formed = (
        isinstance(vm, VM)
        and all(
            isinstance(text, str) for text in (vm.provider_id, vm.machine_name, vm.uid, vm.size, vm.owner)
        )
        and not isinstance(vm.node_names, str)
        and all(isinstance(name, str) for name in vm.node_names)
        and isinstance(vm.created, datetime | None)
    )
    if not well_formed:
        raise DriverError("the driver listed something that is not a valid VM; report this to its authors")
    vm_id = binding.driver.vm_id(vm.provider_id)
    if not vm_id or not isinstance(vm_id, str):
        raise DriverError(f"the driver cannot read its own ID {vm.provider_id}; report this to its authors")
    return Key(binding.provider, vm_id, vm.uid)
