"""One cloud account, reached through a driver's `Inventory` with deadlines, retries and plain errors."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Self, TypeVar

from mcm.cloud.calls import CallFailed, CloudCalls, Refusal, Timeouts
from mcm.cloud.managed import ManagedClusters
from mcm.cloud.plugins import Plugins
from mcm.driver import (
    BASIC_KINDS,
    GLOBAL,
    DriverError,
    Inventory,
    Location,
    ManagedCluster,
    ManagedInventory,
    Resource,
    ResourceKind,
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
    managed: ManagedClusters


class CloudAccount:
    """Methods may be called from several threads. A failed call raises CallFailed."""

    def __init__(
        self,
        inventory: Inventory,
        provider: str,
        selector: str,
        clock: Clock,
        limits: AccountLimits,
        redactor: Redactor | None = None,
    ):
        """Asks the driver which account this is. `redactor` knows the secrets of a class's credentials."""
        self.provider = provider
        self.selector = selector
        """The value of `--account` or its like that led here; empty for the default."""
        self._inventory, self._clock, self._redactor = inventory, clock, redactor or Redactor()
        self.kinds: tuple[str, ...] = tuple(getattr(inventory, "kinds", BASIC_KINDS))
        self.is_read_only = not isinstance(inventory, SweepingInventory)
        timeouts = Timeouts(listing=limits.list_timeout, deletion=limits.change_timeout)
        self._calls = CloudCalls(clock, RateLimits(clock, limits.qps), MetricSet(), timeouts)
        self.id = self._read(f"{provider} account {selector}".strip(), "", inventory.account_id)

    @classmethod
    def open(
        cls,
        plugins: Plugins,
        provider: str,
        selector: str,
        clock: Clock,
        limits: AccountLimits,
        role_name: str = "",
    ) -> Self:
        subject = f"provider {provider}"
        try:
            inventory = plugins.ask("mcm_inventory", provider=provider, account=selector, role_name=role_name)
        except DriverError as error:
            raise Failure(f"{provider} account {selector}".strip(), Redactor().describe(error)) from None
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
        places = chosen if by_region else ("",)
        # Load balancers come first. They take several requests in a row, which then overlap with other work.
        kinds = sorted(self.kinds, key=lambda kind: kind != ResourceKind.LOAD_BALANCER)
        tasks = [(kind, region) for kind in kinds for region in places]
        progress(0, len(tasks))

        def list_one(kind: str, region: str) -> list[Resource | UnreachableRegion]:
            listing = self._list(Resource, region, partial(self._inventory.list_resources, kind, region))
            progress(1, 0)
            return listing

        listings = in_parallel([partial(list_one, *task) for task in tasks], _PARALLEL_LISTINGS)
        # Asked last, so that the service knows every live cluster whose resources were listed.
        managed = self.list_managed_clusters(chosen)
        resources: dict[str, Resource] = {}
        failed: dict[UnreachableRegion, set[str]] = defaultdict(set)
        for (kind, _), listing in zip(tasks, listings, strict=True):
            for each in listing:
                if regions and each.region and each.region not in chosen:
                    continue
                if isinstance(each, Resource):  # by ID, as pages can overlap while the account changes
                    resources[each.id] = managed.note_if_abandoned(each) if each.managed_by else each
                else:
                    failed[each].add(kind)
        return AccountListing(
            regions=chosen,
            resources=tuple(resources.values()),
            problems=tuple(self._describe(each, missing) for each, missing in failed.items()),
            managed=managed,
        )

    def list_managed_clusters(self, regions: Sequence[str]) -> ManagedClusters:
        """Ask the cloud's Kubernetes service in the regions of an AccountListing."""
        inventory = self._inventory
        regions = regions if inventory.lists_by_region else ("",)
        if not isinstance(inventory, ManagedInventory) or not inventory.managed_service:
            return ManagedClusters()
        service, ask = inventory.managed_service, inventory.list_managed_clusters
        calls = [partial(self._list, ManagedCluster, region, partial(ask, region)) for region in regions]
        names: dict[str, str] = {}
        failed: dict[str, list[str]] = defaultdict(list)
        for each in chain.from_iterable(in_parallel(calls, _PARALLEL_LISTINGS)):
            if isinstance(each, ManagedCluster):
                names |= {name.lower(): each.region for name in (each.name, *each.other_names)}
            else:
                failed[self._redactor.describe(DriverError(each.cause))].append(each.region)
        problems = (
            Problem(_join((str(self), *where, service)), f"its clusters were not checked: {cause}")
            for cause, where in failed.items()
        )
        return ManagedClusters(
            service=service,
            names=names,
            unanswered=frozenset(chain.from_iterable(failed.values())),
            problems=tuple(problems),
        )

    def list_prices(self, kind: str, region: str, items: Set[str]) -> Mapping[str, float]:
        call = partial(self._inventory.list_prices, kind, region, items)
        return self._read(f"{self.provider} prices", region, lambda: dict(call()))

    @property
    def sweeping(self) -> SweepingInventory:
        """For the executor, which alone calls its changing methods, through `change`."""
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

    def _list(
        self, expected: type[T], region: str, call: Callable[[], Iterable[T | UnreachableRegion]]
    ) -> list[T | UnreachableRegion]:
        """Read a listing to its end. If it fails, its region counts as unreachable."""

        def drain() -> list[T | UnreachableRegion]:
            listing = list(call())
            if not all(isinstance(each, (expected, UnreachableRegion)) for each in listing):
                raise DriverError(
                    f"the driver listed something that is not a {expected.__name__}; "
                    "report this to its authors"
                )
            return listing

        try:
            return self._read(str(self), region, drain)
        except CallFailed as failure:
            return [UnreachableRegion(region=region, cause=failure.problem.message)]

    def _describe(self, failure: UnreachableRegion, missing: Set[str]) -> ListingProblem:
        kinds = tuple(kind for kind in self.kinds if kind in missing)
        subject = _join((str(self), failure.region, "" if len(kinds) == len(self.kinds) else _join(kinds)))
        problem = Problem(subject, self._redactor.describe(DriverError(failure.cause)))
        return ListingProblem(region=failure.region, kinds=kinds, problem=problem)

    def _read(self, subject: str, region: str, call: Callable[[], T]) -> T:
        return self._retry(partial(self._calls.call, self._access(subject, region), "read", call))

    def change(self, resource: Resource, call: Callable[[], None], refusal: Refusal) -> None:
        access = self._access(f"{resource.kind} {resource.id}", resource.region)

        def attempt() -> None:
            self._calls.admit(access)
            self._calls.change(access, "change", call, refusal)

        self._retry(attempt)

    def _access(self, subject: str, region: str) -> CloudAccess:
        # The region stands in for the account, so that each region has a rate limit of its own.
        return CloudAccess(
            object=subject,
            provider=self.provider,
            scope=region,
            location=Location(account=region),
            redactor=self._redactor,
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


def find_accounts(plugins: Plugins, provider: str, role_name: str) -> tuple[str, ...]:
    """Every account that the person's login can see. Raises Failure, also if there is none."""
    subject = f"{provider} accounts"
    try:
        accounts = plugins.ask("mcm_accounts", provider=provider, role_name=role_name)
    except DriverError as error:
        raise Failure(subject, Redactor().describe(error)) from None
    if accounts is None:
        raise Failure(subject, "no installed driver can find them; name each one with --account")
    if not accounts:
        raise Failure(subject, "this login can see none; use another login, or name each one with --account")
    return tuple(dict.fromkeys(accounts))


def _join(words: Iterable[str]) -> str:
    return ", ".join(filter(None, words))
