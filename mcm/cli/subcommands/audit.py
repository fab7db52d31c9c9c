"""mcm audit"""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from mcm.cli import audit_flags, flags
from mcm.cli.output import complain
from mcm.cli.reports.audit import Invocation, print_report
from mcm.cloud.inventory import AccountLimits, CloudAccount, ListingProgress
from mcm.cloud.plugins import Plugins
from mcm.commands.audit.auditor import Auditor, AuditRequest
from mcm.commands.audit.documents import render_csv, render_json
from mcm.commands.audit.markdown import render_markdown
from mcm.commands.audit.orphans import scan_known_clusters
from mcm.commands.audit.page import render_html
from mcm.commands.audit.prices import CloudPrices, PriceFile, PriceSource, default_cache_folder
from mcm.commands.audit.report import AuditReport, Finding
from mcm.errors import Failure
from mcm.runtime.clock import Clock, SystemClock
from mcm.sources.connection import ConnectionOptions
from mcm.sources.known import read_known_clusters


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"
    CSV = "csv"
    MARKDOWN = "markdown"
    HTML = "html"


def _option(flag: str, metavar: str, help: str) -> object:
    return typer.Option(flag, metavar=metavar, help=help, show_default=False)


def audit(
    provider: Annotated[str, _option("--provider", "NAME", "aws, gcp, azure, or a plugin's.")],
    regions: audit_flags.Regions = None,
    account_names: audit_flags.Accounts = None,
    profiles: audit_flags.Profiles = None,
    projects: audit_flags.Projects = None,
    subscriptions: audit_flags.Subscriptions = None,
    kubeconfigs: audit_flags.Kubeconfigs = None,
    known_names: audit_flags.Known = None,
    clusters: Annotated[
        list[str] | None, audit_flags.repeated("--cluster", "NAME", "Only this cluster, with its resources.")
    ] = None,
    networks: audit_flags.Networks = None,
    output: Annotated[Format, typer.Option("--output", "-o", help="The report's format.")] = Format.TABLE,
    group_by: Annotated[str, _option("--group-by", "tag:KEY", "Also split the cost by this tag.")] = "",
    fail_on: Annotated[
        list[str] | None, _option("--fail-on", "FINDINGS", "Exit 3 for unknown-cluster, orphan, unattached.")
    ] = None,
    prices: Annotated[str, _option("--prices", "FILE", "Your own, or none. Default: the price API.")] = "",
    price_cache: Annotated[str, _option("--price-cache", "FOLDER", "Default: ~/.cache/mcm.")] = "",
    target_secret: flags.TargetSecret = "",
    ambient: flags.Ambient = False,
    list_timeout: Annotated[
        float, flags.duration_option("--cloud-list-timeout", help="Deadline of one kind in one region.")
    ] = flags.default("2m"),
    cloud_qps: Annotated[
        float, typer.Option("--cloud-qps", callback=flags.positive, help="Requests a second in one region.")
    ] = 20,
) -> None:
    """Show what each cluster has in a cloud account, and what it costs. Changes nothing.

    The flags from --region to --network may be repeated.

    \b
    Examples:
      mcm audit --provider=aws
      mcm audit --provider=gcp --project=P --kubeconfig=seed-a --kubeconfig=seed-b
      mcm audit --provider=azure --subscription=S -o html > leaks.html
      mcm audit --provider=aws --cluster=ci-1234 --fail-on=unknown-cluster,unattached
    """
    provider, tag, fatal = provider.lower(), _parse_tag(group_by), _parse_findings(fail_on or [])
    account_flag = "--account"
    accounts = audit_flags.choose_accounts(provider, account_names, profiles, projects, subscriptions)
    request = AuditRequest(
        provider=provider,
        accounts=accounts,
        regions=tuple(regions or ()),
        networks=audit_flags.parse_networks(networks),
        clusters=audit_flags.split_names(clusters),
    )
    # Nearly all that an audit allocates lives until its end, so collecting garbage often only costs time.
    gc.set_threshold(200_000)
    clock, plugins = SystemClock(), Plugins.discover()
    limits = AccountLimits(list_timeout=list_timeout, qps=cloud_qps)
    options = ConnectionOptions(target_secret=target_secret, ambient=ambient, build_timeout=list_timeout)
    try:
        price_source = _choose_prices(prices, price_cache, clock)
        with _suggesting_no_kubeconfig(not kubeconfigs):
            connections = audit_flags.connect_kubeconfigs(kubeconfigs, options)
            readers = {name: each.control for name, each in connections.items()}
            known = read_known_clusters(readers, audit_flags.split_names(known_names))
        scan = partial(scan_known_clusters, known=known, connections=connections, limits=limits)
        with _progress_bar() as progress:
            report = Auditor(
                open_account=partial(CloudAccount.open, plugins, provider, clock=clock, limits=limits),
                clock=clock,
                known=known,
                prices=price_source,
                find_orphans=partial(scan, required=Finding.ORPHAN in fatal),
                progress=progress,
            ).audit(request)
    except Failure as failure:
        report = AuditReport(provider=provider, time=clock.now(), errors=(failure.problem,))
    report = replace(report, warnings=(*plugins.problems, *report.warnings))
    witnesses = _repeat("--kubeconfig", kubeconfigs) + _repeat("--known", known_names)
    place = _repeat(account_flag, list(filter(None, accounts))) + _repeat("--region", regions)
    place += _repeat("--network", networks) + _repeat("--cluster", clusters)
    _print(report, output, tag, Invocation(account_flag=account_flag, place=place, witnesses=witnesses))
    gc.freeze()  # avoids a slow garbage collection at exit
    if report.errors:
        raise typer.Exit(1)
    if any(each.summary.findings[finding] for each in report.clusters for finding in fatal):
        raise typer.Exit(3)


def _parse_tag(group_by: str) -> str:
    kind, _, key = group_by.partition(":")
    if group_by and not (kind == "tag" and key):
        raise typer.BadParameter(
            f"{group_by!r} is not tag:KEY; write it like tag:team", param_hint="--group-by"
        )
    return key


def _parse_findings(values: list[str]) -> set[Finding]:
    valid = [each for each in Finding if each is not Finding.IN_USE]
    return set(map(Finding, flags.parse_list("--fail-on", values, valid)))


def _choose_prices(prices: str, cache: str, clock: Clock) -> PriceSource | None:
    if prices == "none":
        return None
    return PriceFile(prices) if prices else CloudPrices(Path(cache or default_cache_folder()), clock)


def _repeat(flag: str, values: list[str] | None) -> list[str]:
    return [f"{flag}={value}" for value in values or ()]


@contextmanager
def _suggesting_no_kubeconfig(is_default: bool) -> Iterator[None]:
    """Somebody who passed no kubeconfig should learn how to audit without the default one."""
    try:
        yield
    except Failure as failure:
        hint = ". To audit without it, pass --kubeconfig=none" if is_default else ""
        raise Failure(failure.problem.object, failure.problem.message + hint) from None


@contextmanager
def _progress_bar() -> Iterator[ListingProgress]:
    """On a terminal, show a bar whose total grows as each account's regions become known."""
    if not sys.stderr.isatty():
        yield lambda done, planned: None
        return
    from rich import progress as bars
    from rich.console import Console

    columns = (bars.SpinnerColumn(), "Listings", bars.BarColumn(), bars.MofNCompleteColumn())
    with bars.Progress(
        *columns, bars.TimeElapsedColumn(), console=Console(stderr=True), transient=True
    ) as bar:
        task = bar.add_task("", total=None)
        totals: list[int] = []

        def advance(done: int, planned: int) -> None:
            totals.append(planned)
            bar.update(task, advance=done, total=sum(totals))

        yield advance


def _print(report: AuditReport, output: Format, tag: str, invocation: Invocation) -> None:
    """With no account listed, only JSON has a report, because an empty table would look like a clean one."""
    renderers = {Format.JSON: render_json, Format.CSV: render_csv}
    renderers |= {Format.MARKDOWN: render_markdown, Format.HTML: render_html}
    for warning in report.warnings:
        complain("warning", warning)
    if output is Format.TABLE and report.accounts:
        narrowed = any(flag.startswith("--cluster=") for flag in invocation.place)
        print_report(report, invocation, tag, with_resources=narrowed)
    elif output is Format.JSON or report.accounts:
        sys.stdout.writelines(renderers[output](report, tag))
        sys.stdout.flush()
    for error in report.errors:
        complain("error", error)
