"""mcm scan"""

from collections.abc import Mapping
from enum import StrEnum
from functools import partial
from typing import Annotated

import typer

from mcm.cli import flags
from mcm.cli.connect import Files, Live, Where, nothing_found
from mcm.cli.output import Advance, progress
from mcm.cli.report import Report, print_document, print_notes, print_tables
from mcm.cloud.calls import CloudCalls, Timeouts
from mcm.cloud.listing import list_cloud
from mcm.errors import Failure, Problem
from mcm.kube.api import Forbidden, NotInstalled
from mcm.kube.resources import GARDENER
from mcm.orphans.assessment import Memory
from mcm.orphans.breaker import Limits
from mcm.orphans.ledger import read_records
from mcm.orphans.records import Key, Record
from mcm.orphans.survey import Survey, survey
from mcm.orphans.verdicts import ORPHAN, Reason
from mcm.runtime.clock import SystemClock
from mcm.runtime.deadlines import in_parallel
from mcm.runtime.metrics import MetricSet
from mcm.runtime.ratelimit import RateLimits
from mcm.sources import gardener
from mcm.sources.base import Found
from mcm.sources.cluster_api_machines import CORE

_PARALLEL_CLUSTERS = 16


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"
    YAML = "yaml"


def scan(
    namespace: flags.Namespace = "",
    all_namespaces: flags.AllNamespaces = False,
    output: Annotated[
        Format, typer.Option("--output", "-o", help="JSON and YAML list every VM.")
    ] = Format.TABLE,
    everything: Annotated[bool, typer.Option("--all", help="List kept VMs too.")] = False,
    fail_on_orphans: Annotated[
        bool, typer.Option("--fail-on-orphans", help="Exit 3 if there are any, held by the breaker or not.")
    ] = False,
    from_file: flags.FromFile = None,
    machine_api: flags.Api = flags.MachineApi.AUTO,
    cluster_selector: flags.ClusterSelector = "",
    kubeconfig: flags.KubeconfigPath = "",
    context: flags.ContextName = "",
    control_kubeconfig: flags.ControlKubeconfig = "",
    target_kubeconfig: flags.TargetKubeconfig = "",
    target_secret: flags.TargetSecret = "",
    ambient: flags.Ambient = False,
    require_all: flags.RequireAll = False,
    count: flags.BreakerCount = 3,
    percent: flags.BreakerPercent = 20,
    limit: flags.BreakerLimit = 50,
    list_timeout: flags.ListTimeout = flags.default("2m"),
    cloud_qps: flags.CloudQps = 20,
    qps: flags.KubeQps = 100,
    burst: flags.KubeBurst = 200,
) -> None:
    """Report what is orphaned or held, and why. Changes nothing.

    \b
    Examples:
      mcm scan -n shoot--dev--web --control-kubeconfig seed.yaml --target-kubeconfig shoot.yaml
      mcm scan -A -o json
      kubectl get machineclasses,machines.machine.sapcloud.io,secrets,nodes -o yaml | mcm scan -f -
    """
    where = Where(
        namespace=namespace,
        all_namespaces=all_namespaces,
        machine_api=machine_api,
        selector=cluster_selector,
        kubeconfig=kubeconfig,
        context=context,
        control=control_kubeconfig,
        target=target_kubeconfig,
        target_secret=target_secret,
        ambient=ambient,
        require_all=require_all,
        qps=qps,
        burst=burst,
        build_timeout=list_timeout,
    )
    report = Report()
    try:
        world = Files(where, from_file) if from_file else Live(where)
        limits = Limits(count=count, percent=percent, limit=limit)
        _Scan(world, report, limits, Timeouts(listing=list_timeout), cloud_qps).run()
    except Failure as failure:
        report.errors.append(("", failure.problem))
    if output == Format.TABLE:
        print_tables(report, everything=everything, fleet=all_namespaces or len(report.surveys) > 1)
    else:
        print_document(report, output)
    print_notes(report)
    if report.errors:
        raise typer.Exit(1)
    verdicts = (each.verdict for seen in report.surveys.values() for each in seen.findings.values())
    if fail_on_orphans and any(
        each.kind == ORPHAN or each.reason == Reason.MASS_DELETION for each in verdicts
    ):
        raise typer.Exit(3)


class _Scan:
    def __init__(
        self, world: Live | Files, report: Report, limits: Limits, timeouts: Timeouts, qps: float
    ) -> None:
        self._world, self._report, self._limits, self._timeouts = world, report, limits, timeouts
        self._clock = SystemClock()
        self._rates = RateLimits(self._clock, qps)

    def run(self) -> None:
        report, fleet = self._report, self._world.finder.find()
        report.warnings.extend(("", each) for each in self._world.plugins.problems)
        report.errors.extend(("", each) for each in fleet.problems)
        report.skipped.extend(fleet.skipped)
        clusters = sorted((each for each in fleet.clusters if not each.gone), key=lambda each: each.name)
        if not clusters and not fleet.skipped and not fleet.problems:
            raise Failure(*nothing_found(self._world))
        with progress(("Clusters", len(clusters)), ("VMs listed", None)) as (done, listed):
            surveys = in_parallel(
                [partial(self._survey, each, listed, done) for each in clusters], _PARALLEL_CLUSTERS
            )
        for found, seen in zip(clusters, surveys, strict=True):
            report.surveys[found.name] = seen
            report.errors.extend((found.name, each) for each in seen.problems)
            report.warnings.extend(
                (found.name, Problem(f"cluster {found.name}", each)) for each in self._caveats(found, seen)
            )

    def _survey(self, found: Found, listed: Advance, done: Advance) -> Survey:
        cluster = self._world.open(found)
        inventory = list_cloud(
            cluster, CloudCalls(self._clock, self._rates, MetricSet(), self._timeouts), listed
        )
        seen = survey(cluster, inventory, partial(self._records, found), self._clock, self._limits, Memory())
        done(1)
        return seen

    def _records(self, found: Found) -> Mapping[Key, Record]:
        try:
            return read_records(self._world.control, found.name, found.namespace)
        except NotInstalled:
            return {}
        except Forbidden as failure:
            message = f"{failure.problem.message}, or keeps, approvals and recent deletions do not show"
            self._report.warnings.append((found.name, Problem(failure.problem.object, message)))
            return {}

    def _caveats(self, found: Found, seen: Survey) -> list[str]:
        if seen.breaker is None:
            return []
        files, caveats = isinstance(self._world, Files), []
        group = GARDENER if found.api == gardener.API else CORE
        if not seen.machines and (files or seen.findings):
            caveats.append(
                f"{'the input' if files else 'it'} has no Machines, so all VMs look orphaned"
                + (f"; add the output of `kubectl get machines.{group} -o yaml`" if files else "")
            )
        if self._world.target(found) is None:
            caveats.append(
                f"{'the input has no Nodes' if files else 'it has no target cluster'}, "
                "so a VM with a live Node shows as an orphan instead of being held; "
                + (
                    "add the output of `kubectl get nodes -o yaml`"
                    if files
                    else "pass --target-kubeconfig or --target-kubeconfig-secret"
                )
            )
        if seen.blocked:
            caveats.append(f"nothing of it would be deleted: {seen.blocked}")
        return caveats
