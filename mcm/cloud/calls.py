"""Adds a deadline, the rate limit, metrics and redaction to every driver call, so that drivers need none.

What changes a VM or another resource comes here only through `mcm/safety/executor.py`.
"""

import contextvars
import threading
from collections.abc import Callable, Mapping, Set
from dataclasses import dataclass
from datetime import datetime
from itertools import repeat
from operator import attrgetter
from typing import TypeVar

from mcm.driver import VM, DriverError, ThrottledError, UnavailableError
from mcm.driver.calls import CallControl, current_call
from mcm.errors import Failure
from mcm.model import Binding, CloudAccess, Key
from mcm.runtime.clock import Clock
from mcm.runtime.deadlines import Deadline, Overdue
from mcm.runtime.metrics import MetricSet
from mcm.runtime.ratelimit import RateLimit, RateLimits
from mcm.runtime.runner import Runner
from mcm.text import printable

T = TypeVar("T")
Refusal = Callable[[], str]
"""Returns why a change must not be made right now, or an empty string if it may."""
_texts_of = attrgetter("provider_id", "machine_name", "uid", "size", "owner", "network", "zone")


@dataclass(frozen=True, slots=True, kw_only=True)
class Timeouts:
    listing: float = 120
    """Also the deadline of locking and unlocking, as a scale-down waits for those."""
    deletion: float = 600
    """Also the deadline of every other call that changes something."""


class CallFailed(Failure):
    """A driver call failed. The message is free of secrets."""

    def __init__(self, access: CloudAccess, error: BaseException) -> None:
        if isinstance(error, Overdue):
            error = UnavailableError(f"the driver hangs ({error}); check the way to the cloud's API")
        super().__init__(access.object, access.redactor.describe(error))
        self._cause = type(error)

    def caused_by(self, *kinds: type[DriverError]) -> bool:
        return issubclass(self._cause, kinds)


@dataclass(frozen=True, slots=True)
class _ScopeLimits:
    rate: RateLimit
    reads: Deadline
    changes: Deadline
    locks: Deadline


class CloudCalls:
    """Makes one cluster's driver calls. All clusters share `rates`. Calls raise CallFailed."""

    def __init__(
        self,
        clock: Clock,
        rates: RateLimits,
        metrics: MetricSet,
        timeouts: Timeouts,
        runner: Runner | None = None,
    ) -> None:
        self._clock, self._rates, self._metrics, self._timeouts = clock, rates, metrics, timeouts
        self.runner = runner
        self._scopes: dict[str, _ScopeLimits] = {}
        self._lock = threading.Lock()
        labels = ("scope", "call")
        self._calls = metrics.counter("driver_calls_total", "Driver calls.", (*labels, "result"))
        self._seconds = metrics.histogram("driver_call_duration_seconds", "Time of a driver call.", labels)

    def admit(self, access: CloudAccess, *, urgent: bool = False) -> None:
        """Wait for the account's rate limit. An urgent call goes ahead of all that are not."""
        self._limits(access).rate.wait(urgent=urgent)

    def call(self, access: CloudAccess, name: str, function: Callable[[], T]) -> T:
        """Wait for the rate limit, and run a driver call that only reads. `name` labels its metrics."""
        self.admit(access)
        return self._run(access, name, function, self._limits(access).reads, lambda: "")

    def follow_listing(self, access: CloudAccess, name: str, function: Callable[[], T]) -> T:
        """Like `call`, for a read that completes a listing and shares its turn at the rate limit."""
        return self._run(access, name, function, self._limits(access).reads, lambda: "")

    def change(self, access: CloudAccess, name: str, function: Callable[[], T], refusal: Refusal) -> T:
        """Run a driver call that changes something. `refusal` answers the driver's `confirm_deletion()`.

        Call `admit` first. It is a separate step so that the caller's last checks come after the wait.
        """
        return self._run(access, name, function, self._limits(access).changes, refusal)

    def change_lock(self, access: CloudAccess, name: str, function: Callable[[], T], refusal: Refusal) -> T:
        """Like `change`, with the shorter deadline of a listing."""
        return self._run(access, name, function, self._limits(access).locks, refusal)

    def start_listing(self) -> Callable[[], bool]:
        """Return a function that says when a cluster's listing should begin no further call.

        Without this bound, a cluster with many hanging scopes would look like a stalled leader.
        """
        deadline = self._clock.monotonic() + 1.5 * self._timeouts.listing
        return lambda: self._clock.monotonic() > deadline

    def list_vms(self, binding: Binding, progress: Callable[[int], object]) -> list[tuple[Key, VM]]:
        def collect() -> list[tuple[Key, VM]]:
            found, expired = [], current_call.get().expired
            for vm in binding.driver.list_vms():
                if expired():
                    break
                found.append((_key(binding, vm), vm))
                progress(1)
            return found

        return self.call(binding, "list", collect)

    def retain(self, scopes: Set[str]) -> None:
        """Forget all other scopes, and remove their metric series."""
        with self._lock:
            for scope in self._scopes.keys() - scopes:
                del self._scopes[scope]
                self._metrics.forget("scope", scope)

    def _limits(self, access: CloudAccess) -> _ScopeLimits:
        with self._lock:
            if access.scope not in self._scopes:
                self._scopes[access.scope] = _ScopeLimits(
                    self._rates.of(f"{access.provider} {access.location.account}"),
                    Deadline(self._timeouts.listing, 8, self.runner),
                    Deadline(self._timeouts.deletion, 64, self.runner),
                    Deadline(self._timeouts.listing, 64, self.runner),
                )
            return self._scopes[access.scope]

    def _run(
        self, access: CloudAccess, name: str, function: Callable[[], T], deadline: Deadline, refusal: Refusal
    ) -> T:
        given_up = threading.Event()
        control = CallControl(
            refusal=refusal, expired=given_up.is_set, wait_for_rate_limit=self._limits(access).rate.wait
        )
        context = contextvars.copy_context()
        context.run(current_call.set, control)
        began, result = self._clock.monotonic(), "error"
        try:
            answer = deadline.call(lambda: context.run(function))
            result = "ok"
            return answer
        except Failure:  # mcm's own, and not the driver's
            raise
        except (Exception, SystemExit) as error:
            result = "throttled" if isinstance(error, ThrottledError) else "error"
            raise CallFailed(access, error) from None
        finally:
            given_up.set()
            with self._lock:
                if access.scope in self._scopes:
                    self._calls.labels(access.scope, name, result).inc()
                    self._seconds.labels(access.scope, name).observe(self._clock.monotonic() - began)


def _key(binding: Binding, vm: VM) -> Key:
    """Check a listed VM and return its key. One invalid entry fails the whole listing."""
    well_formed = (
        isinstance(vm, VM)
        and not isinstance(vm.node_names, str)
        and not isinstance(vm.other_names, str)
        and all(map(isinstance, (*_texts_of(vm), *vm.node_names, *vm.other_names), repeat(str)))
        and isinstance(vm.created, datetime | None)
        and isinstance(vm.tags, Mapping)
    )
    if not well_formed:
        raise DriverError("the driver listed something that is not a valid VM; report this to its authors")
    vm_id = binding.vm_id(vm.provider_id)
    if not vm_id:
        raise DriverError(f"the driver cannot read its own ID {vm.provider_id}; report this to its authors")
    return Key(binding.provider, vm_id, printable(vm.uid))
