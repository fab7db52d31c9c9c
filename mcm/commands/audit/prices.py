"""Monthly list prices in USD: from a cloud's price API through a cache on disk, or from a user's file.

A price's key is `REGION/KIND/ITEM`, such as `eu-west-1/vm/m5.large`.
"""

import json
import math
import os
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path
from typing import NamedTuple, Protocol, TypeGuard
from urllib.parse import quote

import msgspec

from mcm.cloud.calls import CallFailed
from mcm.cloud.inventory import CloudAccount
from mcm.driver import PermissionDeniedError, PowerState, Resource, ResourceKind, UnavailableError
from mcm.errors import Failure, Problem
from mcm.runtime.clock import Clock
from mcm.runtime.deadlines import in_parallel

_PRICE_LIFETIME = timedelta(days=7)
_NO_PRICE_LIFETIME = timedelta(hours=1)
_PARALLEL_REQUESTS = 8


class PriceKey(NamedTuple):
    region: str
    kind: str
    item: str

    def __str__(self) -> str:
        return "/".join(self)


@dataclass(frozen=True, slots=True)
class PriceList:
    prices: Mapping[PriceKey, float] = field(default_factory=dict)
    warnings: tuple[Problem, ...] = ()

    def monthly_cost(self, resource: Resource) -> float | None:
        """None unless every one of its charges has a price."""
        if resource.state is PowerState.STOPPED:
            return 0.0
        if resource.charges is None:
            return None
        total = 0.0
        for charge in resource.charges:
            price = self.prices.get(PriceKey(resource.region, resource.kind, charge.item))
            if price is None:
                return None
            total += price * charge.quantity
        return round(total, 4)


class PriceSource(Protocol):
    @property
    def description(self) -> str:
        """Where the prices come from, for the report."""

    def look_up(self, account: CloudAccount, keys: Set[PriceKey]) -> PriceList:
        """Never fails: a price that cannot be had is left out."""


def needed_prices(resources: Iterable[Resource]) -> set[PriceKey]:
    return {
        PriceKey(each.region, each.kind, charge.item)
        for each in resources
        if each.charges and each.state is not PowerState.STOPPED
        for charge in each.charges
    }


class PriceFile:
    """A YAML or JSON map from `REGION/KIND/ITEM`, or `KIND/ITEM` for any region, to a price."""

    def __init__(self, path: str) -> None:
        import yaml

        self.description = f"prices from {Path(path).name}"
        self._subject = subject = f"--prices={path}"
        try:
            text = Path(path).read_bytes()
            is_json = text.lstrip().startswith(b'{"') or path.endswith(".json")  # YAML takes 1e-5 for text
            prices = json.loads(text) if is_json else yaml.safe_load(text)
        except OSError as error:
            raise Failure(subject, f"it cannot be read ({error.strerror}); give a file, or none") from None
        except (yaml.YAMLError, ValueError, RecursionError) as error:
            cause = f"it is neither YAML nor JSON ({' '.join(str(error).split()):.200})"
            raise Failure(subject, f"{cause}; write lines like vm/m5.large: 70.08") from None
        if not isinstance(prices, dict):
            raise Failure(subject, "it is not a map; write lines like vm/m5.large: 70.08")
        for key, price in prices.items():
            if not isinstance(key, str) or "/" not in key:
                raise Failure(subject, f"{key!r:.80} is not KIND/ITEM or REGION/KIND/ITEM; write vm/m5.large")
            if not _is_price(price):
                raise Failure(subject, f"the price of {key} is not a number of 0 or more; give USD a month")
        self._prices: Mapping[str, float] = prices

    def look_up(self, account: CloudAccount, keys: Set[PriceKey]) -> PriceList:
        found = {key: self._prices.get(str(key), self._prices.get(f"{key.kind}/{key.item}")) for key in keys}
        kinds = {*ResourceKind, *account.kinds}  # only the driver knows the kinds of its own
        warnings = (
            Problem(self._subject, f"{key!r:.80} names no kind, so it is not used; write vm/m5.large")
            for key in self._prices
            if kinds.isdisjoint(key.split("/")[:-1][:2])
        )
        return PriceList({key: price for key, price in found.items() if price is not None}, tuple(warnings))


class _CachedPrice(msgspec.Struct, frozen=True):
    price: float | None
    fetched: datetime

    def is_fresh(self, now: datetime) -> bool:
        lifetime = _NO_PRICE_LIFETIME if self.price is None else _PRICE_LIFETIME
        return self.fetched.tzinfo is not None and timedelta(0) <= now - self.fetched < lifetime


class CloudPrices:
    """Asks the cloud for what the cache lacks. While the cloud cannot answer, expired prices still serve."""

    description = "on-demand list prices"

    def __init__(self, cache_folder: Path, clock: Clock) -> None:
        self._folder, self._clock = cache_folder, clock

    def look_up(self, account: CloudAccount, keys: Set[PriceKey]) -> PriceList:
        path = self._folder / f"prices-{quote(account.provider, safe='')}.json"
        cache, now = _read_cache(path), self._clock.now()
        wanted = {key for key in keys if str(key) not in cache or not cache[str(key)].is_fresh(now)}
        fetched, failures = _fetch(account, wanted)
        warnings = []
        if failures:
            expired = any(str(key) in cache for key in wanted - fetched.keys())
            effect = "Some costs rest on expired prices" if expired else "Some costs are unknown"
            message = (
                f"{failures[0].problem.message}. {effect}; --prices=FILE or --prices=none avoids the API"
            )
            warnings.append(Problem(failures[0].problem.object, message))
        if fetched:
            cache |= {str(key): _CachedPrice(price, now) for key, price in fetched.items()}
            try:
                _write_cache(path, cache)
            except OSError as error:
                message = f"it cannot be written ({error.strerror}); choose a folder with --price-cache"
                warnings.append(Problem(f"price cache {path}", message))
        found = {key: cache[str(key)].price for key in keys if str(key) in cache}
        return PriceList({key: price for key, price in found.items() if _is_price(price)}, tuple(warnings))


def default_cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "mcm"


def _fetch(
    account: CloudAccount, keys: Set[PriceKey]
) -> tuple[dict[PriceKey, float | None], list[CallFailed]]:
    """Ask for each region and kind. A key whose request failed is left out; one with no price is None."""
    batches: dict[tuple[str, str], set[str]] = defaultdict(set)
    for key in keys:
        batches[key.kind, key.region].add(key.item)
    fetched: dict[PriceKey, float | None] = {}
    failures: list[CallFailed] = []

    def fetch(kind: str, region: str, items: Set[str]) -> None:
        # An API that is down or forbidden would make the report wait for every batch in turn.
        if any(each.caused_by(UnavailableError, PermissionDeniedError) for each in failures):
            return
        try:
            prices = account.list_prices(kind, region, items)
        except CallFailed as failure:
            failures.append(failure)
            return
        for item in items:
            price = prices.get(item)  # A free resource has no charges, so zero here means unknown.
            fetched[PriceKey(region, kind, item)] = price if _is_price(price) and price else None

    in_parallel([partial(fetch, *batch, items) for batch, items in batches.items()], _PARALLEL_REQUESTS)
    return fetched, failures


def _is_price(value: object) -> TypeGuard[float]:
    return isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < math.inf


def _read_cache(path: Path) -> dict[str, _CachedPrice]:
    try:
        return msgspec.json.decode(path.read_bytes(), type=dict[str, _CachedPrice])
    except (OSError, ValueError):
        return {}


def _write_cache(path: Path, cache: Mapping[str, _CachedPrice]) -> None:
    """Replace the file in one step, as another audit may be reading it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder, path.name)
        draft.write_bytes(msgspec.json.encode(cache, order="sorted"))
        draft.replace(path)
