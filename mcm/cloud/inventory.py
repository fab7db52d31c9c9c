"""One cloud account, reached through a driver's `Inventory` with deadlines, retries and plain errors."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from functools import partial
from typing import Self, TypeVar

from mcm.cloud.calls import CallFailed, CloudCalls, Refusal, Timeouts
from mcm.cloud.plugins import Plugins
from mcm.driver import (
    BASIC_KINDS,
    GLOBAL,
    DriverError,
    Inventory,
    Location,
    Resource,
    SweepingInventory,
    ThrottledError,
    UnreachableRegion,
)
from mcm.errors import Failure, Problem
from mcm.model import CloudAccess
from mcm.redaction import Redactor
from mcm.runtime.clock import Clock
from mcm.runtime.deadlines import in_parallel
from mcm.runtime.metrics import MetricSet
from mcm.runtime.ratelimit import RateLimits, backoff

T = TypeVar("T")
ListingProgress = Callable[[int, int], object]
"""Is told how many more listings have finished, and how many more are planned."""

_PARALLEL_LISTINGS = 32
_ATTEMPTS = 4


@dataclass(frozen=True, slots=True, kw_only=True)
class AccountLimits:
    list_timeout: float = 120
    """For one kind in one region, or one request for prices."""
    change_timeout: float = 600
    qps: float = 20
    """Calls and pages a second in one region. The clouds count each region apart."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ListingProblem:
    """Part of an account could not be listed."""

    region: str
    """Empty for the whole account."""
    kinds: tuple[str, ...]
    problem: Problem


@dataclass(frozen=True, slots=True, kw_only=True)
class AccountListing:
    regions: tuple[str, ...]
    """The regions that were asked for. Empty if the cloud listed all of them at once."""
    resources: tuple[Resource, ...]
    problems: tuple[ListingProblem, ...]
    """With any of these, `resources` is only a part of the account."""


class CloudAccount:
    """Methods may be called from several threads. A failed call raises CallFailed."""

    def __init__(
        self, inventory: Inventory, provider: str, selector: str, clock: Clock, limits: AccountLimits
    ):
        """Asks the driver which account this is."""
        self.provider = provider
        self.selector = selector
        """The value of `--profile`, `--project` or `--subscription` that led here; empty for the default."""
        self._inventory, self._clock = inventory, clock
        self.kinds: tuple[str, ...] = tuple(getattr(inventory, "kinds", BASIC_KINDS))
        timeouts = Timeouts(listing=limits.list_timeout, deletion=limits.change_timeout)
        self._calls = CloudCalls(clock, RateLimits(clock, limits.qps), MetricSet(), timeouts)
        self.id = self._read(f"{provider} account {selector}".strip(), "", inventory.account_id)

    @classmethod
    def open(
        cls, plugins: Plugins, provider: str, selector: str, clock: Clock, limits: AccountLimits
    ) -> Self:
        subject = f"provider {provider}"
        try:
            inventory = plugins.ask("mcm_inventory", provider=provider, account=selector)
        except DriverError as error:
            raise Failure(subject, Redactor().describe(error)) from None
        if inventory is None:
            raise Failure(
                subject, "no installed driver can list its accounts; `mcm drivers` shows the drivers"
            )
        if not isinstance(inventory, Inventory):
            raise Failure(subject, "its driver built an incomplete Inventory; report this to its authors")
        return cls(inventory, provider, selector, clock, limits)

    def __str__(self) -> str:
        return f"{self.provider} account {self.id}"

    def list_resources(
        self, regions: Sequence[str] = (), progress: ListingProgress = lambda done, planned: None
    ) -> AccountListing:
        """List every kind in these regions, or in all. A listing that fails spoils no other."""
        by_region = self._inventory.lists_by_region
        chosen = self._choose_regions(regions) if regions or by_region else ()
        # Load balancers come first. They take several requests in a row, which then overlap with other work.
        kinds = reversed(self.kinds)
        tasks = [(kind, region) for kind in kinds for region in (chosen if by_region else ("",))]
        progress(0, len(tasks))

        def list_one(kind: str, region: str) -> list[Resource | UnreachableRegion]:
            try:
                return self._read(str(self), region, partial(self._drain, kind, region))
            except CallFailed as failure:
                return [UnreachableRegion(region=region, cause=failure.problem.message)]
            finally:
                progress(1, 0)

        resources: dict[str, Resource] = {}
        failed: dict[UnreachableRegion, dict[str, None]] = defaultdict(dict)
        listings = in_parallel([partial(list_one, *task) for task in tasks], _PARALLEL_LISTINGS)
        for (kind, _), listing in zip(tasks, listings, strict=True):
            for each in listing:
                if regions and each.region and each.region not in chosen:
                    continue
                if isinstance(each, Resource):
                    resources[each.id] = each  # pages can overlap while the account changes
                else:
                    failed[each][kind] = None
        problems = (self._describe(each, tuple(reversed(missing))) for each, missing in failed.items())
        return AccountListing(regions=chosen, resources=tuple(resources.values()), problems=tuple(problems))

    def list_prices(self, kind: str, region: str, items: Set[str]) -> Mapping[str, float]:
        call = partial(self._inventory.list_prices, kind, region, items)
        return self._read(f"{self.provider} prices", region, lambda: dict(call()))

    def delete(self, resource: Resource, along: Sequence[Resource] = (), refusal: Refusal = str) -> None:
        """`refusal` answers the driver's `confirm_deletion`, here and below: empty means go ahead."""
        self._change(resource, partial(self._sweeping.delete_resource, resource, along), refusal)

    def stop(self, vm: Resource, refusal: Refusal = str) -> None:
        self._change(vm, partial(self._sweeping.stop_resource, vm), refusal)

    def start(self, vm: Resource, refusal: Refusal = str) -> None:
        self._change(vm, partial(self._sweeping.start_resource, vm), refusal)

    def set_sweep_tag(self, vm: Resource, value: str, refusal: Refusal = str) -> None:
        self._change(vm, partial(self._sweeping.set_sweep_tag, vm, value), refusal)

    @property
    def _sweeping(self) -> SweepingInventory:
        if not isinstance(self._inventory, SweepingInventory):
            raise Failure(
                str(self), "its driver can only list it; remove what is left in the cloud's console"
            )
        return self._inventory

    def _choose_regions(self, asked: Sequence[str]) -> tuple[str, ...]:
        """Check the names, so that a mistyped region does not pass for an empty one."""
        enabled = self._read(str(self), "", lambda: sorted(self._inventory.list_regions()))
        if not enabled:
            raise Failure(str(self), "the cloud lists no enabled region; check the way to the cloud's API")
        valid = enabled if self._inventory.lists_by_region else [*enabled, GLOBAL]
        if wrong := [region for region in asked if region not in valid]:
            raise Failure(str(self), f"it has no enabled region {wrong[0]!r}; choose from {', '.join(valid)}")
        return tuple(dict.fromkeys(asked or enabled))

    def _drain(self, kind: str, region: str) -> list[Resource | UnreachableRegion]:
        listing = list(self._inventory.list_resources(kind, region))
        if not all(isinstance(each, Resource | UnreachableRegion) for each in listing):
            raise DriverError(
                "the driver listed something that is not a Resource; report this to its authors"
            )
        return listing

    def _describe(self, failure: UnreachableRegion, kinds: tuple[str, ...]) -> ListingProblem:
        subject = _join((str(self), failure.region, "" if len(kinds) == len(self.kinds) else _join(kinds)))
        problem = Problem(subject, Redactor().describe(DriverError(failure.cause)))
        return ListingProblem(region=failure.region, kinds=kinds, problem=problem)

    def _read(self, subject: str, region: str, call: Callable[[], T]) -> T:
        return self._retry(partial(self._calls.call, self._access(subject, region), "read", call))

    def _change(self, resource: Resource, call: Callable[[], None], refusal: Refusal) -> None:
        access = self._access(f"{resource.kind} {resource.id}", resource.region)

        def attempt() -> None:
            self._calls.admit(access)
            self._calls.change(access, "change", call, refusal)

        self._retry(attempt)

    def _access(self, subject: str, region: str) -> CloudAccess:
        # The region stands in for the account, so that each region has a rate limit of its own.
        return CloudAccess(
            object=subject, provider=self.provider, scope=region, location=Location(account=region)
        )

    def _retry(self, call: Callable[[], T]) -> T:
        """Repeat a throttled call a few times. A command has no next pass that would do so."""
        for attempt in range(1, _ATTEMPTS):
            try:
                return call()
            except CallFailed as failure:
                if not failure.caused_by(ThrottledError):
                    raise
            self._clock.sleep(backoff(attempt, first=1, longest=8))
        return call()


def _join(words: Iterable[str]) -> str:
    return ", ".join(filter(None, words))
