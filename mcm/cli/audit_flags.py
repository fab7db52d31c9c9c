"""The flags that choose cloud accounts and say which clusters are known, for an audit or a sweep."""

import os
from collections.abc import Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import Annotated, Any

import typer

from mcm.sources.connection import NONE, Connection, ConnectionOptions, LiveConnection

_ACCOUNT_FLAGS = MappingProxyType({"aws": "--profile", "gcp": "--project", "azure": "--subscription"})
_DEFAULT_KUBECONFIG = "~/.kube/config"


def _not_empty(values: list[str] | None) -> list[str] | None:
    # An unset shell variable must not change what is audited or swept.
    if values and not all(each.strip() for each in values):
        raise typer.BadParameter("it is empty; give a value, or leave the flag out")
    return values


def repeated(flag: str, metavar: str, help: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=help, show_default=False, callback=_not_empty)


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
RoleName = Annotated[
    str,
    typer.Option(
        "--role-name", metavar="NAME", help="The AWS role to assume in each account.", show_default=False
    ),
]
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


def connect_kubeconfigs(paths: Sequence[str] | None, options: ConnectionOptions) -> dict[str, Connection]:
    """Connect to all namespaces of each kubeconfig, by the name that messages give it. Raises Failure.

    With no path, kubectl's default is used if it exists. A pod's own service account is used only on request.
    """
    options = replace(options, all_namespaces=True)
    if paths:
        chosen = [path for path in paths if path not in (NONE, os.devnull)]
        return {f"kubeconfig {path}": LiveConnection(replace(options, kubeconfig=path)) for path in chosen}
    if listed := os.environ.get("KUBECONFIG"):
        exists = bool(set(listed.split(os.pathsep)) - {"", os.devnull})  # connecting refuses a wrong path
    else:
        path = os.path.expanduser(_DEFAULT_KUBECONFIG)
        exists = os.path.isfile(path) and os.path.getsize(path) > 0
    return {f"kubeconfig {listed or _DEFAULT_KUBECONFIG}": LiveConnection(options)} if exists else {}
