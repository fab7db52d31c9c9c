"""mcm audit"""

import gc
import sys
from collections.abc import Iterable, Iterator, Mapping, Set
from contextlib import contextmanager
from dataclasses import replace
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from mcm.cli import audit_flags, flags
from mcm.cli.output import complain, progress
from mcm.cli.reports.audit import print_report
from mcm.cloud.inventory import AccountLimits, CloudAccount, find_accounts
from mcm.cloud.plugins import Plugins
from mcm.commands.audit.auditor import Auditor
from mcm.commands.audit.changes import EarlierReport
from mcm.commands.audit.formats.documents import render_csv, render_json
from mcm.commands.audit.formats.folder import prepare_folder, write_folder
from mcm.commands.audit.formats.markdown import render_markdown
from mcm.commands.audit.formats.page import render_html
from mcm.commands.audit.formats.sentences import describe_kinds
from mcm.commands.audit.orphans import scan_known_clusters
from mcm.commands.audit.report import FLAGGED, AuditReport, Finding, Status
from mcm.commands.audit.scope import BY_ACCOUNT, AuditRequest
from mcm.errors import Failure, Problem
from mcm.kube.api import Reader
from mcm.kube.resources import PERSISTENT_VOLUMES
from mcm.runtime.clock import SystemClock
from mcm.runtime.deadlines import in_parallel
from mcm.sources.connection import ConnectionOptions
from mcm.sources.known import read_known_clusters
from mcm.sources.references import References, read_references


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"
    CSV = "csv"
    MARKDOWN = "markdown"
    HTML = "html"


def audit(
    provider: Annotated[str, audit_flags.single("--provider", "NAME", "aws, gcp, azure, or a plugin's.")],
    regions: audit_flags.Regions = None,
    account_names: audit_flags.Accounts = None,
    all_accounts: Annotated[
        bool, typer.Option("--all-accounts", help="Every account that your login can list.")
    ] = False,
    role_name: audit_flags.RoleName = "",
    profiles: audit_flags.Profiles = None,
    projects: audit_flags.Projects = None,
    subscriptions: audit_flags.Subscriptions = None,
    kubeconfigs: audit_flags.Kubeconfigs = None,
    contexts: audit_flags.Contexts = None,
    all_contexts: audit_flags.AllContexts = False,
    known_names: audit_flags.Known = None,
    clusters: Annotated[
        list[str] | None, audit_flags.repeated("--cluster", "NAME", "Only this cluster, with its resources.")
    ] = None,
    networks: audit_flags.Networks = None,
    output: Annotated[Format, typer.Option("--output", "-o", help="The report's format.")] = Format.TABLE,
    output_dir: Annotated[
        Path | None,
        audit_flags.single("--output-dir", "FOLDER", "Also save JSON, HTML, and Markdown for each share."),
    ] = None,
    group_by: Annotated[
        str, audit_flags.single("--group-by", "BY", "Split the cost by account or tag:KEY.")
    ] = "",
    compare: Annotated[
        Path | None, audit_flags.single("--compare", "FILE", "Show what has changed since this JSON report.")
    ] = None,
    fail_on: Annotated[
        list[str] | None,
        audit_flags.single("--fail-on", "FINDINGS", "Exit 3 for unknown-cluster, orphan, held, unattached."),
    ] = None,
    prices: audit_flags.Prices = "",
    price_cache: audit_flags.PriceCache = "",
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

    Each flag that names a region, account, kubeconfig, context, cluster or network may be repeated.

    \b
    Examples:
      mcm audit --provider=aws
      mcm audit --provider=gcp --project=P --kubeconfig=seed-a --kubeconfig=seed-b
      mcm audit --provider=azure --subscription=S -o html > leaks.html
      mcm audit --provider=aws --all-accounts --role-name=audit --compare=last-week.json
      mcm audit --provider=aws --cluster=ci-1234 --fail-on=unknown-cluster,unattached
    """
    provider, fatal = provider.lower(), _parse_findings(fail_on or [])
    accounts = audit_flags.choose_accounts(provider, account_names, profiles, projects, subscriptions)
    if all_accounts and any(accounts):
        raise typer.BadParameter(
            "it does not go with a flag that names an account", param_hint="--all-accounts"
        )
    request = AuditRequest(
        provider=provider,
        accounts=accounts,
        role_name=role_name,
        regions=tuple(regions or ()),
        networks=audit_flags.parse_networks(networks),
        clusters=audit_flags.split_names(clusters),
        group_by=_check_group_by(group_by),
        witness_flags=(
            *_repeat("--kubeconfig", kubeconfigs),
            *_repeat("--context", contexts),
            *["--all-contexts"] * all_contexts,
            *_repeat("--known", known_names),
        ),
    )
    # Nearly all that an audit allocates lives until its end, so collecting garbage often only costs time.
    gc.set_threshold(200_000)
    clock, plugins = SystemClock(), Plugins.discover()
    limits = AccountLimits(list_timeout=list_timeout, qps=cloud_qps)
    options = ConnectionOptions(target_secret=target_secret, ambient=ambient, build_timeout=list_timeout)
    try:
        price_source = audit_flags.choose_prices(prices, price_cache, clock)
        earlier = EarlierReport.read(compare, request) if compare else None
        if output_dir:
            prepare_folder(output_dir)
        with _suggesting_no_kubeconfig(not kubeconfigs):
            connections = audit_flags.connect_kubeconfigs(kubeconfigs, options, contexts, all_contexts)
            readers = {name: each.control for name, each in connections.items()}
            known = read_known_clusters(readers, audit_flags.split_names(known_names))
            references, unread = _read_references(readers)
        if all_accounts:
            request = replace(request, accounts=find_accounts(plugins, provider, role_name))
        scan = partial(scan_known_clusters, known=known, connections=connections, limits=limits)
        with progress(("Listings", None)) as (advance,):
            report = Auditor(
                open_account=lambda name: CloudAccount.open(
                    plugins, provider, name, clock, limits, role_name
                ),
                clock=clock,
                known=replace(known, warnings=(*plugins.problems, *known.warnings, *unread)),
                references=references,
                prices=price_source,
                find_orphans=partial(scan, required=Finding.HELD in fatal),
                earlier=earlier,
                progress=advance,
            ).audit(request)
    except Failure as failure:
        report = AuditReport(
            request=request, time=clock.now(), errors=(failure.problem,), warnings=tuple(plugins.problems)
        )
    if Finding.UNKNOWN_CLUSTER in fatal:
        report = replace(report, errors=(*report.errors, *_find_unchecked(report)))
    if output_dir and report.accounts:
        try:
            write_folder(report, output_dir)
        except Failure as failure:
            report = replace(report, errors=(*report.errors, failure.problem))
    place = (
        ["--all-accounts"] * all_accounts
        + _repeat("--account", accounts)
        + _repeat("--role-name", [role_name])
    )
    place += _repeat("--region", regions) + _repeat("--network", networks) + _repeat("--cluster", clusters)
    _print(report, output, place)
    gc.freeze()  # avoids a slow garbage collection at exit
    if report.errors:
        raise typer.Exit(1)
    if any(each.summary.findings[finding] for each in report.clusters for finding in fatal):
        raise typer.Exit(3)


def _check_group_by(group_by: str) -> str:
    kind, _, key = group_by.partition(":")
    if group_by not in ("", BY_ACCOUNT) and not (kind == "tag" and key):
        message = f"{group_by!r} is neither account nor tag:KEY; write it like tag:team"
        raise typer.BadParameter(message, param_hint="--group-by")
    return group_by


def _parse_findings(values: list[str]) -> Set[Finding]:
    """`orphan` takes in `held`, because no Machine claims such a VM either."""
    findings = set(map(Finding, flags.parse_list("--fail-on", values, FLAGGED)))
    return findings | {Finding.HELD} if Finding.ORPHAN in findings else findings


def _read_references(readers: Mapping[str, Reader]) -> tuple[list[References], list[Problem]]:
    references = in_parallel([partial(read_references, each) for each in readers.values()], 8)
    message = (
        "its PersistentVolumes were not checked, so a volume in use may have a finding; grant `list` on them"
    )
    refused = (
        name for name, each in zip(readers, references, strict=True) if PERSISTENT_VOLUMES.kind in each.unread
    )
    return references, [Problem(name, message) for name in refused]


def _find_unchecked(report: AuditReport) -> Iterator[Problem]:
    """A check for unknown clusters must not pass because a managed service could not be asked."""
    for each in report.clusters:
        if each.status is Status.MANAGED and each.unchecked and each.account.managed_service:
            fix = "correct that, or name it with --known"
            yield Problem(f"cluster {each.name}", f"{each.evidence} did not say whether it exists; {fix}")


def _repeat(flag: str, values: Iterable[str] | None) -> list[str]:
    return [f"{flag}={value}" for value in values or () if value]


@contextmanager
def _suggesting_no_kubeconfig(is_default: bool) -> Iterator[None]:
    """Somebody who passed no kubeconfig should learn how to audit without the default one."""
    try:
        yield
    except Failure as failure:
        hint = ". To audit without it, pass --kubeconfig=none" if is_default else ""
        raise Failure(failure.problem.object, failure.problem.message + hint) from None


def _print(report: AuditReport, output: Format, place: list[str]) -> None:
    """With no account listed, only JSON has a report, because an empty table would look like a clean one."""
    renderers = {Format.JSON: render_json, Format.CSV: render_csv}
    renderers |= {Format.MARKDOWN: render_markdown, Format.HTML: render_html}
    for warning in report.warnings:
        complain("warning", warning)
    if output is Format.TABLE and report.accounts:
        print_report(report, place)
    elif output is Format.JSON or report.accounts:
        sys.stdout.writelines(renderers[output](report))
        sys.stdout.flush()
    if output is Format.CSV and report.accounts and not report.clusters:  # no row could say it
        complain("note", " ".join(describe_kinds(report)))
    for error in report.errors:
        complain("error", error)
