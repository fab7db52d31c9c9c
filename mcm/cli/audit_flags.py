"""The flags that choose cloud accounts and say which clusters are known, for an audit or a sweep."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any

import typer

from mcm.errors import Failure
from mcm.sources.connection import NONE, Connection, ConnectionOptions, LiveConnection

_ACCOUNT_FLAGS = (("aws", "--profile"), ("gcp", "--project"), ("azure", "--subscription"))


def _not_empty(values: list[str] | None) -> list[str] | None:
    # An unset shell variable must not turn a check after a teardown into one that finds nothing.
    if values and not all(each.strip() for each in values):
        raise typer.BadParameter("it is empty; give a value, or leave the flag out")
    return values


def repeated(flag: str, metavar: str, help: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=help, show_default=False, callback=_not_empty)


Regions = Annotated[list[str] | None, repeated("--region", "NAME", "Default: every enabled region.")]
Profiles = Annotated[list[str] | None, repeated("--profile", "NAME", "An AWS profile. Default: the SDK's.")]
Projects = Annotated[list[str] | None, repeated("--project", "ID", "A GCP project. Default: the SDK's.")]
Subscriptions = Annotated[
    list[str] | None, repeated("--subscription", "ID", "An Azure subscription. Default: the environment's.")
]
Networks = Annotated[
    list[str] | None,
    typer.Option("--network", metavar="ID", show_default=False, help="Only clusters in this network."),
]
Kubeconfigs = Annotated[
    list[str] | None,
    repeated("--kubeconfig", "FILE", "Shows which clusters exist, or none. Default: kubectl's, if any."),
]
Known = Annotated[list[str] | None, repeated("--known", "NAME", "A cluster that you know to exist.")]


def choose_accounts(
    provider: str, profiles: list[str] | None, projects: list[str] | None, subscriptions: list[str] | None
) -> tuple[str, tuple[str, ...]]:
    """Return the flag that names this provider's accounts, and its values. Other providers take any one."""
    values = dict(zip(dict(_ACCOUNT_FLAGS).values(), (profiles, projects, subscriptions), strict=True))
    given = [flag for flag in values if values[flag]]
    own = dict(_ACCOUNT_FLAGS).get(provider) or next(iter(given), "--project")
    if wrong := [flag for flag in given if flag != own]:
        raise typer.BadParameter(f"it does not go with --provider={provider}; use {own}", param_hint=wrong[0])
    return own, tuple(dict.fromkeys(values[own] or [""]))


def connect_kubeconfigs(paths: Sequence[str] | None, options: ConnectionOptions) -> dict[str, Connection]:
    """Connect to all namespaces of each kubeconfig, by the name that messages give it. Raises Failure.

    With no path, kubectl's default is used if it exists. A pod's own service account is used only on request.
    """
    options = replace(options, all_namespaces=True)
    if paths:
        chosen = [path for path in paths if path != NONE]
        return {f"kubeconfig {path}": LiveConnection(replace(options, kubeconfig=path)) for path in chosen}
    default = os.environ.get("KUBECONFIG") or "~/.kube/config"
    files = [os.path.expanduser(each) for each in default.split(os.pathsep) if each]
    if any(os.path.isfile(each) and os.path.getsize(each) for each in files):
        return {f"kubeconfig {default}": LiveConnection(options)}
    if os.environ.get("KUBECONFIG") and not any(map(os.path.exists, files)):
        raise Failure(f"kubeconfig {default}", "KUBECONFIG names it, but it does not exist; correct the path")
    return {}
