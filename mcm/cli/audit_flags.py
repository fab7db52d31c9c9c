"""The flags that choose cloud accounts and say which clusters are known, for an audit or a sweep."""

from collections.abc import Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Annotated, Any

import typer

from mcm.commands.audit.prices import CloudPrices, PriceFile, PriceSource, default_cache_folder
from mcm.runtime.clock import Clock
from mcm.sources.connection import NONE, Connection, ConnectionOptions
from mcm.sources.contexts import find_contexts

_ACCOUNT_FLAGS = MappingProxyType({"aws": "--profile", "gcp": "--project", "azure": "--subscription"})


def _not_empty(values: list[str] | None) -> list[str] | None:
    # An unset shell variable must not change what is audited or swept.
    if values and not all(each.strip() for each in values):
        raise typer.BadParameter("it is empty; give a value, or leave the flag out")
    return values


def repeated(flag: str, metavar: str, help: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=help, show_default=False, callback=_not_empty)


def single(flag: str, metavar: str, help: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=help, show_default=False)


def split_names(values: Sequence[str] | None) -> tuple[str, ...]:
    """Split at commas, as other flags do. Each whole value is a name too, since a tag may hold a comma."""
    parts = (part.strip() for value in values or () for part in value.split(","))
    return tuple(dict.fromkeys(filter(None, (*(values or ()), *parts))))


def parse_networks(values: Sequence[str] | None) -> tuple[str, ...]:
    """`none` chooses the resources that have no network."""
    return tuple("" if value == NONE else value for value in values or ())


Regions = Annotated[list[str] | None, repeated("--region", "NAME", "Default: every enabled region.")]
Accounts = Annotated[
    list[str] | None, repeated("--account", "ID", "An account of any provider. Default: the SDK's.")
]
RoleName = Annotated[str, single("--role-name", "NAME", "The AWS role to assume in each account.")]
Profiles = Annotated[list[str] | None, repeated("--profile", "NAME", "An AWS profile. Default: the SDK's.")]
Projects = Annotated[list[str] | None, repeated("--project", "ID", "A GCP project. Default: the SDK's.")]
Subscriptions = Annotated[
    list[str] | None, repeated("--subscription", "ID", "An Azure subscription. Default: the environment's.")
]
Networks = Annotated[list[str] | None, repeated("--network", "ID", "Only clusters in this network, or none.")]
Kubeconfigs = Annotated[
    list[str] | None,
    repeated("--kubeconfig", "FILE", "Shows which clusters exist, or none. Default: kubectl's, if any."),
]
Contexts = Annotated[
    list[str] | None, repeated("--context", "NAME", "A context to read. Default: each file's current one.")
]
AllContexts = Annotated[bool, typer.Option("--all-contexts", help="Read every context of each kubeconfig.")]
Prices = Annotated[str, single("--prices", "FILE", "Your own, or none. Default: the price API.")]
PriceCache = Annotated[str, single("--price-cache", "FOLDER", "Default: ~/.cache/mcm.")]
Known = Annotated[list[str] | None, repeated("--known", "NAME", "A cluster that you know to exist.")]


def choose_accounts(
    provider: str,
    accounts: list[str] | None,
    profiles: list[str] | None,
    projects: list[str] | None,
    subscriptions: list[str] | None,
) -> tuple[str, ...]:
    """The accounts that the flags name, or one empty name for the default. Refuses another cloud's flag."""
    values = dict(zip(_ACCOUNT_FLAGS.values(), (profiles, projects, subscriptions), strict=True))
    own = _ACCOUNT_FLAGS.get(provider)
    if wrong := [flag for flag in values if values[flag] and own and flag != own]:
        message = f"it does not go with --provider={provider}; use {own} or --account"
        raise typer.BadParameter(message, param_hint=wrong[0])
    given = [each for names in (accounts, *values.values()) for each in names or ()]
    return tuple(dict.fromkeys(given or [""]))


def choose_prices(prices: str, cache: str, clock: Clock) -> PriceSource | None:
    if prices == NONE:
        return None
    return PriceFile(prices) if prices else CloudPrices(Path(cache or default_cache_folder()), clock)


def connect_kubeconfigs(
    paths: Sequence[str] | None,
    options: ConnectionOptions,
    contexts: Sequence[str] | None = None,
    all_contexts: bool = False,
) -> dict[str, Connection]:
    """Connect to each chosen context, by the name that messages give it. Raises Failure.

    With no path, kubectl's default is used if it exists. A pod's own service account is used only on request.
    """
    found = find_contexts(paths or (), contexts or (), everything=all_contexts)
    return {each.label: each.connect(options) for each in found if each.chosen}
