"""mcm sweep"""

import os
import sys
from collections.abc import Callable, Mapping
from contextlib import redirect_stdout
from dataclasses import replace
from enum import StrEnum
from functools import partial
from typing import Annotated, Any

import typer

from mcm.cli import audit_flags, flags
from mcm.cli.output import ask, complain, progress
from mcm.cli.reports.sweep import print_json, print_plan, print_result
from mcm.cloud.inventory import AccountLimits, CloudAccount
from mcm.cloud.plugins import Plugins
from mcm.commands.sweep.changes import Pace, count_items
from mcm.commands.sweep.from_files import SavedCluster
from mcm.commands.sweep.plan import Action, SweepPlan, SweepResult
from mcm.commands.sweep.rules import OPTIONAL_ROLES, Mode, SweepRequest
from mcm.commands.sweep.search import Selector
from mcm.commands.sweep.sweep import Sweep
from mcm.commands.sweep.witnesses import Witnesses, connect_target, connect_witnesses
from mcm.errors import Failure
from mcm.runtime.clock import SystemClock
from mcm.sources.connection import ConnectionOptions, FileConnection


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"


def _text(flag: str, help: str) -> Any:
    return typer.Option(flag, metavar="NAME", help=help, show_default=False)


def sweep(
    from_file: flags.FromFile = None,
    provider: Annotated[str, _text("--provider", "aws, gcp, azure, or a plugin's.")] = "",
    clusters: Annotated[
        list[str] | None, audit_flags.repeated("--cluster", "NAME", "The cluster, as `mcm audit` spells it.")
    ] = None,
    regions: audit_flags.Regions = None,
    account_names: audit_flags.Accounts = None,
    role_name: audit_flags.RoleName = "",
    profiles: audit_flags.Profiles = None,
    projects: audit_flags.Projects = None,
    subscriptions: audit_flags.Subscriptions = None,
    networks: audit_flags.Networks = None,
    stop: Annotated[bool, typer.Option("--stop", help="Only stop the VMs.")] = False,
    undo: Annotated[bool, typer.Option("--undo", help="Start the stopped VMs again.")] = False,
    now: Annotated[bool, typer.Option("--now", help="Delete without stopping first.")] = False,
    leftovers: Annotated[
        bool, typer.Option("--leftovers", help="Also delete disks, NICs, addresses and load balancers.")
    ] = False,
    include: Annotated[
        list[str] | None, audit_flags.repeated("--include", "ROLES", "Also control-plane, bastion, volumes.")
    ] = None,
    confirm: Annotated[str, _text("--confirm", "The cluster's name, for scripts.")] = "",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show what would be done.")] = False,
    output: Annotated[Format, typer.Option("--output", "-o", help="The report's format.")] = Format.TABLE,
    kubeconfigs: audit_flags.Kubeconfigs = None,
    context: flags.ContextName = "",
    target: flags.TargetKubeconfig = "",
    known_names: audit_flags.Known = None,
    probe_timeout: Annotated[
        float, flags.duration_option("--probe-timeout", help="How long to try an API server that is down.")
    ] = flags.default("30s"),
    wait: Annotated[
        float, flags.duration_option("--timeout", zero=True, help="How long to wait for the cloud to finish.")
    ] = flags.default("10m"),
    namespace: flags.Namespace = "",
    machine_api: flags.Api = flags.MachineApi.AUTO,
    ambient: flags.Ambient = False,
    deletions: flags.Deletions = 32,
    list_timeout: flags.ListTimeout = flags.default("2m"),
    delete_timeout: flags.DeleteTimeout = flags.default("10m"),
    cloud_qps: flags.CloudQps = 20,
) -> None:
    """Remove what a cluster that is gone has left in the cloud.

    The first run stops the VMs, and a later run deletes those that are still stopped. It refuses if a
    kubeconfig shows the cluster alive, and spares what is kept, protected, shared or another owner's.

    \b
    Examples:
      mcm sweep --provider=aws --cluster=shoot--dev--web --leftovers --dry-run
      mcm sweep --provider=gcp --project=P --cluster=ci-1234 --now --confirm=ci-1234
      mcm sweep --from-file class.yaml --from-file secret.yaml
    """
    mode = _choose_mode({Mode.STOP: stop, Mode.UNDO: undo, Mode.NOW: now})
    if context and len(kubeconfigs or ()) > 1:
        raise typer.BadParameter("it goes with one --kubeconfig, not several", param_hint="--context")
    options = ConnectionOptions(
        namespace=namespace, machine_api=machine_api, context=context, ambient=ambient
    )
    clock, pace = SystemClock(), Pace(workers=deletions, timeout=wait)

    def connect() -> Witnesses:
        if mode is Mode.UNDO:
            return Witnesses([], clock)
        servers = connect_witnesses(kubeconfigs or (), options, required=not from_file)
        if control := os.environ.get("MCM_CONTROL_KUBECONFIG"):  # where the other commands find the Machines
            servers += connect_witnesses([control], replace(options, context=""), required=not from_file)
        servers += connect_target(target, clock)
        return Witnesses(servers, clock, probe_timeout, partial(complain, "warning"))

    roles = flags.parse_list("--include", include or (), list(OPTIONAL_ROLES))
    request = SweepRequest(mode=mode, leftovers=leftovers, include={OPTIONAL_ROLES[name] for name in roles})
    limits = AccountLimits(list_timeout=list_timeout, change_timeout=delete_timeout, qps=cloud_qps)
    provider, places = provider.lower(), audit_flags.parse_networks(networks)
    accounts = audit_flags.choose_accounts(provider, account_names, profiles, projects, subscriptions)
    if from_file and (provider or clusters or role_name or any(accounts)):
        raise typer.BadParameter(
            "it gives the cluster and the account, so name neither", param_hint="--from-file"
        )
    name = "" if from_file else _choose_cluster(provider, clusters or [])

    def build() -> Sweep:
        witnesses, plugins = connect(), Plugins.discover()
        if from_file:
            saved = SavedCluster(FileConnection(options, from_file), limits)
            selector = saved.select(regions or (), places)
            if mode is not Mode.UNDO:
                saved.inform(witnesses)
        else:
            opened = [
                CloudAccount.open(plugins, provider, each, clock, limits, role_name) for each in accounts
            ]
            selector = Selector(accounts=opened, cluster=name, regions=regions or (), networks=places)
        known = map(str.lower, audit_flags.split_names(known_names))
        if selector.cluster.lower() in known and mode is not Mode.UNDO:
            raise Failure(f"cluster {selector.cluster}", "is alive: --known says so; use `mcm run` instead")
        return Sweep(selector, request, witnesses, clock, pace)

    _run(build, output, confirm, dry_run=dry_run, can_ask="-" not in (from_file or ()))


def _run(build: Callable[[], Sweep], output: Format, answer: str, *, dry_run: bool, can_ask: bool) -> None:
    result = None
    try:
        # With JSON on standard output, a person must still see what the question is about.
        with redirect_stdout(sys.stderr if output is Format.JSON else sys.stdout):
            job = build()
            with progress(("Listing", None)) as (listed,):
                plan = job.plan(listed)
            result = SweepResult(plan=plan)
            for warning in plan.warnings:
                complain("warning", warning)
            print_plan(plan, SystemClock().now())
            if not dry_run:
                _confirm(plan, answer, can_ask=can_ask)
                with progress(("Sweeping", len(plan.targets))) as (changed,):
                    result = job.carry_out(changed)
                print_result(plan, result)
        problems = result.problems
    except Failure as failure:
        problems = (failure.problem,)
    if output is Format.JSON:
        print_json(result, problems, dry_run=dry_run)
    for problem in problems:
        complain("error", problem)
    if problems:
        raise typer.Exit(1)


def _confirm(plan: SweepPlan, answer: str, *, can_ask: bool) -> None:
    if not plan.targets or plan.step is Action.START:
        return
    if not answer and can_ask:
        warning = "This cannot be undone. " if plan.step is Action.DELETE else ""
        purpose = f"to {plan.step} {count_items(plan.targets)}"
        answer = ask(f"{warning}Type the cluster's name, {plan.cluster}, {purpose}: ")
    if not plan.is_confirmed_by(answer):
        undone = "deleted" if plan.step is Action.DELETE else "stopped"
        raise Failure(
            f"cluster {plan.cluster}",
            f"was not confirmed, so nothing was {undone}; type its name, or pass --confirm {plan.cluster}",
        )


def _choose_mode(switches: Mapping[Mode, bool]) -> Mode:
    chosen = [mode for mode, is_on in switches.items() if is_on]
    if len(chosen) > 1:
        raise typer.BadParameter(f"pass --{chosen[0]} or --{chosen[1]}, not both")
    return chosen[0] if chosen else Mode.TWO_STEPS


def _choose_cluster(provider: str, clusters: list[str]) -> str:
    if not provider or not clusters:
        raise typer.BadParameter(
            "pass --provider and --cluster, or name the cluster's saved classes and Secrets with --from-file"
        )
    if len(set(clusters)) > 1:
        raise typer.BadParameter("sweep one cluster at a time", param_hint="--cluster")
    return clusters[0]
