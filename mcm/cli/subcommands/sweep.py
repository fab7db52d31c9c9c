"""mcm sweep"""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from datetime import timedelta
from enum import StrEnum
from functools import partial
from typing import Annotated

import typer

from mcm.cli import audit_flags, flags
from mcm.cli.audit_flags import repeated, single
from mcm.cli.output import ask, complain, progress
from mcm.cli.reports.sweep import SweepReport
from mcm.cloud.inventory import AccountLimits, CloudAccount
from mcm.cloud.plugins import Plugins
from mcm.commands.audit.prices import PriceSource, needed_prices
from mcm.commands.sweep.connect import connect_witnesses
from mcm.commands.sweep.from_files import SavedCluster
from mcm.commands.sweep.plan import Action, Mode, Progress, SweepPlan, SweepRequest, SweepResult, count_kinds
from mcm.commands.sweep.rules import INCLUDES
from mcm.commands.sweep.search import Selector
from mcm.commands.sweep.sweep import Sweep
from mcm.commands.sweep.witnesses import Probe, Witnesses
from mcm.driver import ResourceKind
from mcm.errors import Failure
from mcm.runtime.clock import Clock, SystemClock
from mcm.sources.connection import ConnectionOptions, FileConnection
from mcm.text import format_duration

_NOT_REPEATED = frozenset(("stop", "delete", "undo", "now", "confirm", "dry_run", "output"))
_PROGRESS_INTERVAL = 10.0


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"


def sweep(
    ctx: typer.Context,
    from_file: flags.FromFile = None,
    provider: Annotated[str, single("--provider", "NAME", "aws, gcp, azure, or a plugin's.")] = "",
    clusters: Annotated[
        list[str] | None, repeated("--cluster", "NAME", "The cluster, as `mcm audit` spells it.")
    ] = None,
    regions: audit_flags.Regions = None,
    account_names: audit_flags.Accounts = None,
    role_name: audit_flags.RoleName = "",
    profiles: audit_flags.Profiles = None,
    projects: audit_flags.Projects = None,
    subscriptions: audit_flags.Subscriptions = None,
    networks: audit_flags.Networks = None,
    stop: Annotated[bool, typer.Option("--stop", help="Mark, and stop the VMs. The default step.")] = False,
    delete: Annotated[bool, typer.Option("--delete", help="Delete what was marked --wait ago.")] = False,
    wait: Annotated[
        float, flags.duration_option("--wait", zero=True, help="How old a mark must be for --delete.")
    ] = flags.default("24h"),
    undo: Annotated[bool, typer.Option("--undo", help="Start the VMs and remove the marks.")] = False,
    now: Annotated[bool, typer.Option("--now", help="Delete at once, without a wait.")] = False,
    leftovers: Annotated[
        bool, typer.Option("--leftovers", help="Also loose boot disks, NICs and load balancers.")
    ] = False,
    include: Annotated[
        list[str] | None, repeated("--include", "ROLES", f"Also {', '.join(INCLUDES)}.")
    ] = None,
    confirm: Annotated[str, single("--confirm", "NAME", "The cluster's name, for scripts.")] = "",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show what would be done.")] = False,
    output: Annotated[Format, typer.Option("--output", "-o", help="The report's format.")] = Format.TABLE,
    kubeconfigs: audit_flags.Kubeconfigs = None,
    contexts: audit_flags.Contexts = None,
    all_contexts: audit_flags.AllContexts = False,
    target: flags.TargetKubeconfig = "",
    known_names: audit_flags.Known = None,
    probe_timeout: Annotated[
        float, flags.duration_option("--probe-timeout", help="How long to try an API server that is down.")
    ] = flags.default("30s"),
    timeout: Annotated[
        float, flags.duration_option("--timeout", zero=True, help="How long to wait for the cloud to finish.")
    ] = flags.default("10m"),
    prices: audit_flags.Prices = "",
    price_cache: audit_flags.PriceCache = "",
    namespace: flags.Namespace = "",
    machine_api: flags.Api = flags.MachineApi.AUTO,
    ambient: flags.Ambient = False,
    deletions: flags.Deletions = 32,
    list_timeout: flags.ListTimeout = flags.default("2m"),
    delete_timeout: flags.DeleteTimeout = flags.default("10m"),
    cloud_qps: flags.CloudQps = 20,
) -> None:
    """Remove what a cluster that is gone has left in the cloud.

    It marks what it would delete and stops the VMs, which --undo reverses. A day later, --delete deletes
    what is still marked. It refuses if a witness shows the cluster alive, and spares data and addresses
    unless --include names them.

    \b
    Examples:
      mcm sweep --provider=aws --cluster=shoot--dev--web --leftovers
      mcm sweep --provider=aws --cluster=shoot--dev--web --leftovers --delete
      mcm sweep --provider=gcp --cluster=ci-1234 --kubeconfig=none --now --confirm=ci-1234
      mcm sweep --from-file class.yaml --from-file secret.yaml --dry-run
    """
    request = SweepRequest(
        mode=_choose_mode({Mode.STOP: stop, Mode.DELETE: delete, Mode.UNDO: undo, Mode.NOW: now}),
        wait=timedelta(seconds=wait),
        leftovers=leftovers,
        include=frozenset(audit_flags.split_names(include)),
        dry_run=dry_run,
        workers=deletions,
        timeout=timeout,
    )
    limits = AccountLimits(list_timeout=list_timeout, change_timeout=delete_timeout, qps=cloud_qps)
    clock, provider, places = SystemClock(), provider.lower(), audit_flags.parse_networks(networks)
    accounts = audit_flags.choose_accounts(provider, account_names, profiles, projects, subscriptions)
    if from_file and (provider or clusters or role_name or any(accounts)):
        message = "it gives the cluster and the account, so name neither"
        raise typer.BadParameter(message, param_hint="--from-file")
    name = "" if from_file else _choose_cluster(provider, clusters or [])

    def build() -> Sweep:
        if from_file:
            options = ConnectionOptions(namespace=namespace, machine_api=machine_api, ambient=ambient)
            saved = SavedCluster(FileConnection(options, from_file), limits)
            selector = saved.select(regions or (), places)
        else:
            connect = partial(CloudAccount.open, Plugins.discover(), provider)
            opened = [connect(each, clock, limits, role_name) for each in accounts]
            selector = Selector(accounts=opened, cluster=name, regions=regions or (), networks=places)
        own_kinds = {kind for each in selector.accounts for kind in each.kinds} - set(ResourceKind)
        flags.parse_list("--include", include or (), (*INCLUDES, *sorted(own_kinds)))
        if undo:
            return Sweep(selector, request, Witnesses([], clock), clock)
        if selector.cluster.lower() in map(str.lower, audit_flags.split_names(known_names)):
            raise Failure(f"cluster {selector.cluster}", "is alive: --known says so; use `mcm run` instead")
        witnesses = connect_witnesses(
            selector.cluster,
            kubeconfigs or (),
            contexts or (),
            all_contexts=all_contexts,
            target=target,
            ambient=ambient,
            clock=clock,
            probe=Probe(probe_timeout, partial(complain, "warning")),
        )
        if from_file:
            saved.inform(witnesses)
        return Sweep(selector, request, witnesses, clock)

    report, result = SweepReport(request, _repeat_flags(ctx)), None
    try:
        # With JSON on standard output, a person must still see what the question is about.
        with redirect_stdout(sys.stderr if output is Format.JSON else sys.stdout):
            source, job = None if undo else audit_flags.choose_prices(prices, price_cache, clock), build()
            plan = _show_plan(job, source, report, clock)
            result = SweepResult(plan=plan, problems=plan.problems)
            if not dry_run:
                _confirm(plan, confirm, can_ask="-" not in (from_file or ()))
                with _showing_progress(len(plan.targets), clock) as changed:
                    result = job.carry_out(changed)
                report.print_result(plan, result)
            report.print_next(result)
        problems = result.problems
    except Failure as failure:
        problems = (failure.problem,)
    if output is Format.JSON:
        report.print_json(result, problems)
    for problem in problems:
        complain("error", problem)
    if problems:
        raise typer.Exit(130 if result and result.interrupted else 1)


def _show_plan(job: Sweep, source: PriceSource | None, report: SweepReport, clock: Clock) -> SweepPlan:
    with progress(("Listing", None)) as (listed,):
        plan = job.plan(listed)
        if source:
            report.prices = source.look_up(job.found.account, needed_prices(job.found.resources))
    for warning in (*plan.warnings, *(report.prices.warnings if report.prices else ())):
        complain("warning", warning)
    report.print_plan(plan, clock.now())
    return plan


@contextmanager
def _showing_progress(total: int, clock: Clock) -> Iterator[Progress]:
    """Show a bar on a terminal. A log, as in CI, gets a line now and then."""
    steps: list[int] = []
    began = said = clock.monotonic()

    def log(step: int) -> None:
        nonlocal said
        steps.append(step)
        if (now := clock.monotonic()) - said >= _PROGRESS_INTERVAL:
            said, state = now, "" if step else "; waiting for the cloud"
            complain(
                "progress", f"{min(sum(steps), total)} of {total} after {format_duration(now - began)}{state}"
            )

    with progress(("Sweeping", total)) as (advance,):
        yield advance if sys.stderr.isatty() else log


def _repeat_flags(ctx: typer.Context) -> list[str]:
    """The flags that were given, but for those that choose the step and those that only set a pace."""
    words = []
    for param in ctx.command.params:
        source = ctx.get_parameter_source(param.name)
        if param.name not in ctx.params.keys() - _NOT_REPEATED or not source or source.name != "COMMANDLINE":
            continue
        flag, value = max(param.opts, key=len), ctx.params[param.name]
        if param.name == "wait":
            value = f"{value:.0f}s" if value % 3600 else f"{value / 3600:.0f}h"
        for each in value if isinstance(value, list | tuple) else [value]:
            if each is True or isinstance(each, str):
                words.append(flag if each is True else f"{flag}={each}")
    return words


def _confirm(plan: SweepPlan, answer: str, *, can_ask: bool) -> None:
    if not plan.targets or plan.step is Action.START:
        return
    is_final = plan.step is Action.DELETE
    if not answer and can_ask:
        purpose = f"to {'delete' if is_final else 'mark and stop'} {count_kinds(plan.targets)}"
        warning = "This cannot be undone. " if is_final else ""
        answer = ask(f"{warning}Type the cluster's name, {plan.cluster}, {purpose}: ")
    if not plan.is_confirmed_by(answer):
        undone = "deleted" if is_final else "stopped"
        raise Failure(
            f"cluster {plan.cluster}",
            f"was not confirmed, so nothing was {undone}; type its name, or pass --confirm {plan.cluster}",
        )


def _choose_mode(switches: Mapping[Mode, bool]) -> Mode:
    chosen = [mode for mode, is_on in switches.items() if is_on]
    if len(chosen) > 1:
        raise typer.BadParameter(f"pass --{chosen[0]} or --{chosen[1]}, not both")
    return chosen[0] if chosen else Mode.STOP


def _choose_cluster(provider: str, clusters: list[str]) -> str:
    if not provider or not clusters:
        raise typer.BadParameter(
            "pass --provider and --cluster, or name the cluster's saved classes and Secrets with --from-file"
        )
    if len(set(clusters)) > 1:
        raise typer.BadParameter("sweep one cluster at a time", param_hint="--cluster")
    return clusters[0]
