"""Flags that several commands share, and Kubernetes' way of writing flags."""

import re
from enum import StrEnum
from typing import Annotated, Any

import durationpy
import typer
from typer.core import TyperCommand

from mcm.kube.api import NAMESPACE_NAME
from mcm.kube.selectors import Selector
from mcm.sources.connection import ConnectionOptions

_BOOLEANS = (("true", True), ("t", True), ("1", True), ("false", False), ("f", False), ("0", False))
_DURATION = re.compile(r"((\d+\.?\d*|\.\d+)(ms|s|m|h|d))+", re.ASCII)
_LONGEST = 100 * 365 * 86400


class KubeStyleCommand(TyperCommand):
    """Adds `--switch=false`, `-n=value`, and MCM_<FLAG> for every flag."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        for param in self.params:
            if long := next((name for name in param.opts if name.startswith("--")), None):
                param.envvar = "MCM_" + long[2:].upper().replace("-", "_")
                param.show_envvar = False  # type: ignore[attr-defined]

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        by_flag = {flag: param for param in self.params for flag in param.opts if flag.startswith("-")}
        switches: dict[str, bool] = {}
        rest: list[str] = []
        for argument in args:
            flag, equals, value = argument.partition("=")
            param = by_flag.get(flag)
            if param and getattr(param, "is_flag", False):
                state = dict(_BOOLEANS).get(value.lower()) if equals else True
                if state is None:
                    raise typer.BadParameter(f"{value!r} is neither true nor false", ctx, param_hint=flag)
                switches[str(param.name)] = state
            elif param and equals:
                rest += [flag, value]
            else:
                rest.append(argument)
        remaining = super().parse_args(ctx, rest)
        ctx.params.update(switches)
        return remaining


def duration(text: str | float) -> float:
    """Defaults are written as text too, so that the help shows them as they are typed."""
    if isinstance(text, int | float) or text == "0":
        return float(text)
    # durationpy by itself passes over what it does not understand.
    if _DURATION.fullmatch(text) and len(text) < 20:
        try:
            if (seconds := float(durationpy.from_str(text).total_seconds())) <= _LONGEST:
                return seconds
        except (ValueError, OverflowError):
            pass
    raise typer.BadParameter(f"{text!r} is not a duration; write it like 90s, 10m or 1h30m")


def period(text: str | float) -> float:
    if (seconds := duration(text)) <= 0:
        raise typer.BadParameter("it must be longer than 0s")
    return seconds


def duration_option(*flags: str, help: str, zero: bool = False) -> Any:
    return typer.Option(*flags, parser=duration if zero else period, metavar="DURATION", help=help)


def default(text: str) -> Any:
    """A duration's default, which the parser turns into seconds."""
    return text


def _selector(text: str) -> str:
    try:
        Selector.parse(text)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None
    return text.strip()


def _namespace(text: str) -> str:
    if text and not NAMESPACE_NAME.fullmatch(text):
        raise typer.BadParameter(f"{text!r} is not a namespace; use lower-case letters, digits and dashes")
    return text


def _percent(value: float) -> float:
    if not 0 <= value <= 100:  # also refuses nan, which would never trip
        raise typer.BadParameter("it must be from 0 to 100")
    return value


def positive(value: float) -> float:
    if not 0 < value < float("inf"):
        raise typer.BadParameter("it must be more than 0")
    return value


def check_connection(options: ConnectionOptions) -> ConnectionOptions:
    """Refuse flags that contradict each other."""
    if options.namespace and options.all_namespaces:
        raise typer.BadParameter("pass --namespace or --all-namespaces, not both")
    if options.target and options.target_secret:
        raise typer.BadParameter("pass --target-kubeconfig or --target-kubeconfig-secret, not both")
    return options


class MachineApi(StrEnum):
    AUTO = "auto"
    GARDENER = "gardener"
    CLUSTER_API = "cluster-api"


def _text(*flags: str, metavar: str, help: str, **options: Any) -> Any:
    return typer.Option(*flags, metavar=metavar, help=help, show_default=False, **options)


Namespace = Annotated[
    str, _text("--namespace", "-n", metavar="NAME", callback=_namespace, help="Default: the context's.")
]
AllNamespaces = Annotated[
    bool, typer.Option("--all-namespaces", "-A", help="Every cluster in every namespace.")
]
Api = Annotated[MachineApi, typer.Option("--machine-api", help="auto takes whichever are installed.")]
ClusterSelector = Annotated[
    str,
    _text(
        "--cluster-selector",
        metavar="LABELS",
        callback=_selector,
        help="Only Clusters, and Gardener namespaces, with these labels.",
    ),
]
KubeconfigPath = Annotated[
    str,
    _text(
        "--kubeconfig", metavar="FILE", help="Control and target in one. Default: KUBECONFIG, or in-cluster."
    ),
]
ContextName = Annotated[str, _text("--context", metavar="NAME", help="Default: the current one.")]
ControlKubeconfig = Annotated[
    str,
    _text(
        "--control-kubeconfig",
        metavar="FILE",
        help="Where the Machines are, or inClusterConfig. Default: the target.",
    ),
]
TargetKubeconfig = Annotated[
    str,
    _text("--target-kubeconfig", metavar="FILE", help="Where the Nodes are, or inClusterConfig, or none."),
]
TargetSecret = Annotated[
    str,
    _text(
        "--target-kubeconfig-secret",
        metavar="NAME",
        help="The Secret in each Gardener namespace that holds its target's kubeconfig.",
    ),
]
Ambient = Annotated[
    bool, typer.Option("--ambient-credentials", help="Let drivers use their SDK's default credentials.")
]
RequireAll = Annotated[
    bool,
    typer.Option("--require-all-machines", help="Fail if other namespaces' Machines may not be listed."),
]
FromFile = Annotated[
    list[str] | None,
    _text("--from-file", "-f", metavar="PATH", help="Manifests: a file, a folder or -. May be repeated."),
]
BreakerCount = Annotated[
    int,
    typer.Option(
        "--mass-deletion-count", min=0, help="The breaker trips above both this count and the percentage."
    ),
]
BreakerPercent = Annotated[
    float, typer.Option("--mass-deletion-percent", callback=_percent, help="Of the cluster's VMs.")
]
BreakerLimit = Annotated[
    int, typer.Option("--mass-deletion-limit", min=0, help="The breaker always trips above this count.")
]
ListTimeout = Annotated[
    float, duration_option("--cloud-list-timeout", help="Deadline of one scope's listing.")
]
DeleteTimeout = Annotated[float, duration_option("--cloud-delete-timeout", help="Deadline of one deletion.")]
Deletions = Annotated[
    int, typer.Option("--concurrent-deletions", min=1, help="Deletions under way at once in one cluster.")
]
CloudQps = Annotated[
    float,
    typer.Option(
        "--cloud-qps", callback=positive, help="Listings and deletions a second in one cloud account."
    ),
]
KubeQps = Annotated[
    float, typer.Option("--kube-api-qps", callback=positive, help="Calls a second to an API server.")
]
KubeBurst = Annotated[int, typer.Option("--kube-api-burst", min=1, help="Calls at once above that rate.")]
Verbosity = Annotated[int, typer.Option("--v", "-v", min=0, help="1 or more also logs every verdict.")]
