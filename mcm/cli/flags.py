"""The flags that several commands share, and the checks of their values."""

import ipaddress
import re
from collections.abc import Callable, Iterable, Sequence
from enum import StrEnum
from functools import partial, wraps
from inspect import Parameter, Signature, signature
from types import MappingProxyType
from typing import TYPE_CHECKING, Annotated, Any

import typer

from mcm.cli.command import Verbosity as Verbosity
from mcm.immutable import digest
from mcm.kube.api import NAMESPACE_NAME
from mcm.kube.lease import LeaseSettings
from mcm.kube.selectors import Selector
from mcm.sources.connection import Connection, ConnectionOptions
from mcm.sources.finder import AUTO
from mcm.sources.registry import MACHINE_APIS
from mcm.text import format_duration, parse_duration

# The sections of `--help`.
CONNECTION, BREAKER, LIMITS = "Connection", "Mass-deletion breaker", "Deadlines and rate limits"

MOST_WORKERS = 10_000
_SHORTEST_PERIOD = 0.01
_LONGEST_DEADLINE = 7 * 86400
"""For the flags that become a socket's timeout, which cannot exceed 24 days."""
_SLOWEST, _FASTEST = 0.0001, 1_000_000
_OBJECT_NAME = re.compile(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*")
_LONGEST_NAME = 253


def duration(text: str | float) -> float:
    """Parse a duration such as `1h30m` into seconds."""
    if isinstance(text, int | float) or text == "0":
        return float(text)
    try:
        return parse_duration(text)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None


def period(text: str | float) -> float:
    """Parse a duration that may not be zero, or so short that a loop would spin."""
    if (seconds := duration(text)) < _SHORTEST_PERIOD:
        raise typer.BadParameter(
            f"it must be longer than 0s, and at least {format_duration(_SHORTEST_PERIOD)}"
        )
    return seconds


def _deadline(text: str | float) -> float:
    if (seconds := period(text)) > _LONGEST_DEADLINE:
        raise typer.BadParameter(f"it must be at most {format_duration(_LONGEST_DEADLINE)}")
    return seconds


def duration_option(*flags: str, help: str, zero: bool = False, section: str | None = None) -> Any:
    is_deadline = flags[0].startswith(("--cloud-", "--leader-elect-"))
    parser = duration if zero else _deadline if is_deadline else period
    return typer.Option(*flags, parser=parser, metavar="DURATION", help=help, rich_help_panel=section)


def default(text: str) -> Any:
    """A duration's default. It is text so that the help shows it as it is typed."""
    return text


def _check_selector(text: str) -> str:
    try:
        Selector.parse(text)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None
    return text.strip()


def check_namespace(text: str) -> str:
    if text and not NAMESPACE_NAME.fullmatch(text):
        fix = "use up to 63 lower-case letters, digits and dashes"
        raise typer.BadParameter(f"{text!r} is not a namespace; {fix}")
    return text


def check_object_name(text: str) -> str:
    if text and (len(text) > _LONGEST_NAME or not _OBJECT_NAME.fullmatch(text)):
        fix = f"use up to {_LONGEST_NAME} lower-case letters, digits, dashes and dots"
        raise typer.BadParameter(f"{text!r} is not a Kubernetes name; {fix}")
    return text


def check_address(text: str) -> str:
    """Accept an IP address, a host name, or nothing, which means every interface."""
    try:
        ipaddress.ip_address(text)
    except ValueError:
        is_host = all(map(NAMESPACE_NAME.fullmatch, text.lower().split("."))) and re.search("[^0-9.]", text)
        if text and not is_host:
            fix = "write it like 127.0.0.1 or ::, and give the port with --port"
            raise typer.BadParameter(f"{text!r} is not an address; {fix}") from None
    return text


def _check_percent(value: float) -> float:
    if not 0 <= value <= 100:  # also refuses nan, with which the breaker would never trip
        raise typer.BadParameter("it must be from 0 to 100")
    return value


def positive(value: float) -> float:
    """Check a rate, in calls a second."""
    if not _SLOWEST <= value <= _FASTEST:
        raise typer.BadParameter(f"it must be from {_SLOWEST} to {_FASTEST}")
    return value


def parse_list(flag: str, values: Iterable[str], choices: Sequence[str]) -> tuple[str, ...]:
    """Split a flag's comma-separated values, and refuse any that is not among the choices."""
    names = tuple(dict.fromkeys(name.strip() for value in values for name in value.split(",")))
    if unknown := [name for name in names if name not in choices]:
        raise typer.BadParameter(f"{unknown[0]!r} is not one of {', '.join(choices)}", param_hint=flag)
    return names


def complete_list(choices: Sequence[str]) -> Callable[[str], list[str]]:
    """Return the shell completion of a comma-separated list."""

    def complete(incomplete: str) -> list[str]:
        chosen = incomplete.split(",")[:-1]
        return [",".join([*chosen, each]) for each in choices if each not in chosen]

    return complete


def choose_lease(connection: Connection, name: str, namespace: str) -> LeaseSettings:
    """Releases with different selectors look after different clusters, so each has a Lease of its own."""
    selector = connection.options.selector
    return LeaseSettings(
        name=name or "mcm-safety" + (f"-{digest(selector)[:8]}" if selector else ""),
        namespace=namespace or connection.namespace or connection.default_namespace,
    )


if TYPE_CHECKING:

    class MachineApi(StrEnum):
        AUTO = "auto"

else:
    MachineApi = StrEnum("MachineApi", {api.upper().replace("-", "_"): api for api in (AUTO, *MACHINE_APIS)})


_connection = partial(typer.Option, rich_help_panel=CONNECTION)


def _breaker(flag: str, help: str, **options: Any) -> Any:
    return typer.Option(flag, help=help, rich_help_panel=BREAKER, **options)


def _limit(flag: str, help: str, **options: Any) -> Any:
    return typer.Option(flag, help=help, rich_help_panel=LIMITS, **options)


def lease_name_option(section: str, help: str) -> Any:
    flag = "--leader-elect-resource-name"
    return typer.Option(flag, metavar="NAME", callback=check_object_name, rich_help_panel=section, help=help)


def lease_namespace_option(section: str) -> Any:
    flag, help = "--leader-elect-resource-namespace", "Default: --namespace, or the context's."
    return typer.Option(flag, metavar="NAME", callback=check_namespace, rich_help_panel=section, help=help)


Namespace = Annotated[
    str,
    _connection(
        "--namespace", "-n", metavar="NAME", callback=check_namespace, help="Default: the context's."
    ),
]
AllNamespaces = Annotated[
    bool, _connection("--all-namespaces", "-A", help="Every cluster in every namespace.")
]
Api = Annotated[MachineApi, _connection("--machine-api", help="auto takes whichever are installed.")]
ClusterSelector = Annotated[
    str,
    _connection(
        "--cluster-selector",
        metavar="LABELS",
        callback=_check_selector,
        help="Only Clusters, and Gardener namespaces, with these labels.",
    ),
]
KubeconfigPath = Annotated[
    str,
    _connection(
        "--kubeconfig", metavar="FILE", help="Control and target in one. Default: KUBECONFIG, or in-cluster."
    ),
]
ContextName = Annotated[str, _connection("--context", metavar="NAME", help="Default: the current one.")]
ControlKubeconfig = Annotated[
    str,
    _connection(
        "--control-kubeconfig",
        metavar="FILE",
        help="Where the Machines are, or inClusterConfig. Default: the target.",
    ),
]
TargetKubeconfig = Annotated[
    str,
    _connection(
        "--target-kubeconfig", metavar="FILE", help="Where the Nodes are, or inClusterConfig, or none."
    ),
]
TargetSecret = Annotated[
    str,
    _connection(
        "--target-kubeconfig-secret",
        metavar="NAME",
        callback=check_object_name,
        help="The Secret in each Gardener namespace that holds its target's kubeconfig.",
    ),
]
Ambient = Annotated[
    bool, _connection("--ambient-credentials", help="Let drivers use their SDK's default credentials.")
]
RequireAll = Annotated[
    bool | None,
    _connection(
        "--require-all-machines",
        help="If RBAC hides other namespaces' Machines, fail; with =false, go on. Default: ask for approval.",
    ),
]
FromFile = Annotated[
    list[str] | None,
    typer.Option(
        "--from-file", "-f", metavar="PATH", help="Manifests: a file, a folder or -. May be repeated."
    ),
]
BreakerCount = Annotated[
    int, _breaker("--mass-deletion-count", "It trips above both this count and the percentage.", min=0)
]
BreakerPercent = Annotated[
    float,
    _breaker("--mass-deletion-percent", "That percentage, of the cluster's VMs.", callback=_check_percent),
]
BreakerLimit = Annotated[int, _breaker("--mass-deletion-limit", "It always trips above this count.", min=0)]
ListTimeout = Annotated[
    float, duration_option("--cloud-list-timeout", help="Deadline of one scope's listing.", section=LIMITS)
]
DeleteTimeout = Annotated[
    float, duration_option("--cloud-delete-timeout", help="Deadline of one deletion.", section=LIMITS)
]
Deletions = Annotated[
    int,
    _limit("--concurrent-deletions", "Deletions under way at once in one cluster.", min=1, max=MOST_WORKERS),
]
CloudQps = Annotated[float, _limit("--cloud-qps", "Calls a second in one cloud account.", callback=positive)]
KubeQps = Annotated[float, _limit("--kube-api-qps", "Calls a second to an API server.", callback=positive)]
KubeBurst = Annotated[int, _limit("--kube-api-burst", "Calls at once above that rate.", min=1)]

_CONNECTION_FLAGS = MappingProxyType(
    {
        "namespace": Namespace,
        "all_namespaces": AllNamespaces,
        "machine_api": Api,
        "selector": ClusterSelector,
        "kubeconfig": KubeconfigPath,
        "context": ContextName,
        "control": ControlKubeconfig,
        "target": TargetKubeconfig,
        "target_secret": TargetSecret,
        "ambient": Ambient,
        "require_all": RequireAll,
    }
)
"""The flag of each field of ConnectionOptions, in the order of `--help`."""
_BASIC_FIELDS = ("namespace", "all_namespaces", "kubeconfig", "context", "control")
_Command = Callable[..., None]


def connecting(*fields: str) -> Callable[[_Command], _Command]:
    """Fill a command's parameter `options` from the flags that find the control cluster, and these others."""
    defaults = ConnectionOptions()
    added = [
        Parameter(name, Parameter.KEYWORD_ONLY, default=getattr(defaults, name), annotation=flag)
        for name, flag in _CONNECTION_FLAGS.items()
        if name in (*_BASIC_FIELDS, *fields)
    ]

    def decorate(command: _Command) -> _Command:
        @wraps(command)
        def call(**values: Any) -> None:
            options = ConnectionOptions(**{each.name: values.pop(each.name) for each in added})
            if options.namespace and options.all_namespaces:
                raise typer.BadParameter("pass --namespace or --all-namespaces, not both")
            if options.target and options.target_secret:
                raise typer.BadParameter("pass --target-kubeconfig or --target-kubeconfig-secret, not both")
            command(options=options, **values)

        parameters: list[Parameter] = []
        for own in signature(command).parameters.values():
            parameters += added if own.name == "options" else [own.replace(kind=own.KEYWORD_ONLY)]
        call.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
        return call

    return decorate
