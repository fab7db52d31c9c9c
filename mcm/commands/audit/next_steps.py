"""The commands that a report suggests. Each runs as it is printed, and none changes anything."""

import shlex
from collections.abc import Sequence
from typing import NamedTuple

from mcm.commands.audit.grouping import ClusterGroup
from mcm.commands.audit.report import AuditedCluster, AuditReport, Finding, Status
from mcm.commands.audit.scope import AuditedAccount, AuditRequest
from mcm.driver import ResourceKind
from mcm.sources.connection import NONE


class Step(NamedTuple):
    cluster: AuditedCluster
    purpose: str
    """Completes "Next, ..."."""
    command: str


def choose_flags(
    request: AuditRequest, account: AuditedAccount, group: ClusterGroup, namesakes: Sequence[ClusterGroup]
) -> tuple[str, ...]:
    """The fewest flags that pick this one of the `namesakes`, and avoid the regions that failed."""
    flags = [f"--account={account.selector}"] if account.selector else []
    if request.role_name:
        flags.append(f"--role-name={request.role_name}")
    if len(namesakes) > 1 or request.regions or account.gaps:
        flags += [f"--region={region}" for region in sorted({each.region for each in group.resources})]
    if request.networks or sum(each.region == group.region for each in namesakes) > 1:
        flags.append(f"--network={group.network or NONE}")
    return (*flags, f"--cluster={group.name}") if group.name else tuple(flags)


def format_command(report: AuditReport, name: str, *flags: str) -> str:
    request = report.request
    return shlex.join(["mcm", name, f"--provider={request.provider}", *flags, *request.witness_flags])


def suggest_steps(report: AuditReport) -> list[Step]:
    """A step for each unknown cluster that has left something, the most costly first."""
    unknown = [each for each in report.clusters if each.status is Status.UNKNOWN]
    unknown = [each for each in unknown if each.summary.findings[Finding.UNKNOWN_CLUSTER]]
    return [_suggest(report, each) for each in sorted(unknown, key=lambda each: each.flagged.rank)]


def _suggest(report: AuditReport, cluster: AuditedCluster) -> Step:
    """Suggest no sweep that would be refused."""
    audit = format_command(report, "audit", *cluster.flags)
    if not _has_witness(report) and not _service_is_witness(cluster):
        purpose = "get a kubeconfig that would show the cluster if it were alive, and pass it to this command"
        return Step(cluster, purpose, audit.replace(f" --kubeconfig={NONE}", ""))
    if cluster.summary.failed_kinds:
        return Step(cluster, "correct the listings that failed, which a sweep needs, and look again", audit)
    if cluster.account.is_read_only:
        return Step(cluster, "see what to remove in the cloud's console, as this driver cannot sweep", audit)
    sweep = format_command(report, "sweep", *cluster.flags)
    return Step(cluster, "see what a sweep would do", f"{sweep} --leftovers --dry-run")


def _has_witness(report: AuditReport) -> bool:
    """A sweep accepts kubectl's default only if that could show a cluster."""
    is_chosen = any(not flag.startswith("--known") for flag in report.request.witness_flags)
    return bool(report.checked) and (is_chosen or not report.is_blind)


def _service_is_witness(cluster: AuditedCluster) -> bool:
    """Whether a sweep accepts a managed service's denial. A self-managed cluster's VMs may have its marks."""
    vms = (each.resource for each in cluster.resources if each.resource.kind == ResourceKind.VM)
    return bool(cluster.evidence) and all(vm.managed_by for vm in vms)
