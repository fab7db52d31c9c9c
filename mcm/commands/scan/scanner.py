"""Judges clusters as a pass would, and changes nothing."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from functools import cached_property, partial

from mcm.api.guarded_cluster import read_pause
from mcm.api.orphan_vm import OrphanVM
from mcm.cloud.calls import CloudCalls, Timeouts
from mcm.cloud.listing import list_cloud
from mcm.cloud.locks import BackgroundLockListing
from mcm.commands.scan.saved_input import (
    describe_staleness,
    find_classless_namespaces,
    find_creation_times,
    find_newest_time,
)
from mcm.controllers.orphans.judging.assessment import LEFT_STOPPED, WRONG_ACCOUNT, Assessment, assess_cluster
from mcm.controllers.orphans.judging.breaker import Limits
from mcm.controllers.orphans.judging.findings import Finding
from mcm.controllers.orphans.judging.history import PassHistory
from mcm.controllers.orphans.judging.verdicts import Kind, Reason
from mcm.controllers.orphans.reading import read_cluster
from mcm.controllers.orphans.recording.store import read_records
from mcm.driver import Lock
from mcm.errors import Failure, Problem
from mcm.kube.api import Forbidden, NotInstalled
from mcm.model import Key
from mcm.runtime.deadlines import in_parallel
from mcm.runtime.metrics import MetricSet
from mcm.runtime.ratelimit import RateLimits
from mcm.sources import gardener
from mcm.sources.base import DiscoveredCluster
from mcm.sources.connection import Connection, FileConnection, no_cluster_found

_PARALLEL_CLUSTERS = 16
_WAIT_FOR_LOCKS = 3.0
"""Seconds that a scan waits for the locks after it has read the cluster."""
ClusterProblems = list[tuple[str, Problem]]
"""Problems, each with the name of its cluster or an empty string."""
Progress = Callable[[int], object]


class Concern(StrEnum):
    """What a script can ask a scan to fail on."""

    ORPHANS = "orphans"
    """Including those that the breaker holds, so that a mass leak fails as a small one does."""
    HOLDS = "holds"
    UNCLAIMED = "unclaimed"
    SKIPPED = "skipped"


@dataclass(frozen=True, slots=True)
class ScanResult:
    assessments: dict[str, Assessment] = field(default_factory=dict)
    errors: ClusterProblems = field(default_factory=list)
    warnings: ClusterProblems = field(default_factory=list)
    skipped: list[Problem] = field(default_factory=list)
    locks: dict[str, Mapping[Key, Lock]] = field(default_factory=dict)
    """For each Gardener cluster, the locks that could be read."""
    lock_problems: list[Problem] = field(default_factory=list)
    """Why the others could not. That is no error, as only those who use vm-locks grant the permission."""

    @property
    def findings(self) -> list[Finding]:
        return [each for assessment in self.assessments.values() for each in assessment.findings.values()]

    @property
    def scanned_nothing(self) -> bool:
        """Whether no scope was listed and judged. An empty report then does not mean that all is well."""
        return not any(each.listing.scopes for each in self.assessments.values())

    def concerns(self) -> set[Concern]:
        verdicts = [each.verdict for each in self.findings]
        found = {
            Concern.ORPHANS: any(v.kind == Kind.ORPHAN or v.reason == Reason.MASS_DELETION for v in verdicts),
            Concern.HOLDS: any(each.kind == Kind.HOLD for each in verdicts),
            Concern.UNCLAIMED: any(each.unclaimed for each in verdicts),
            Concern.SKIPPED: bool(self.skipped),
        }
        return {concern for concern in Concern if found[concern]}


class Scan:
    """One scan. The constructor finds the clusters, and raises Failure if there is none."""

    def __init__(
        self,
        connection: Connection | FileConnection,
        limits: Limits,
        timeouts: Timeouts,
        cloud_qps: float,
        *,
        with_locks: bool = False,
    ) -> None:
        self._with_locks = with_locks
        self._connection, self._limits, self._timeouts = connection, limits, timeouts
        self._rates = RateLimits(connection.clock, cloud_qps)
        self._fleet = fleet = connection.finder.find()
        self.clusters: Sequence[DiscoveredCluster] = sorted(fleet.clusters, key=lambda each: each.name)
        if not (fleet.clusters or fleet.skipped or fleet.problems):
            problem = no_cluster_found(connection.finder)
            raise Failure(problem.object, problem.message)

    def run(
        self, cluster_done: Progress = lambda _: None, vms_listed: Progress = lambda _: None
    ) -> ScanResult:
        result = ScanResult(
            errors=[("", each) for each in self._fleet.problems],
            warnings=[("", each) for each in self._connection.plugins.problems],
            skipped=[*self._fleet.skipped, *self._classless_namespaces()],
        )
        scans = [partial(self._assess, each, result, cluster_done, vms_listed) for each in self.clusters]
        for found, assessment in zip(self.clusters, in_parallel(scans, _PARALLEL_CLUSTERS), strict=True):
            result.assessments[found.name] = assessment
            result.errors.extend((found.name, each) for each in assessment.problems)
            caveats = self._list_caveats(found, assessment)
            result.warnings.extend((found.name, Problem(f"cluster {found.name}", each)) for each in caveats)
        return result

    def _classless_namespaces(self) -> list[Problem]:
        access, apis = self._connection.finder.access, {each.api for each in self._fleet.sources}
        if not access.from_files or access.selector or gardener.API not in apis:
            return []
        scanned = {each.namespace for each in self.clusters if each.api == gardener.API}
        return find_classless_namespaces(self._connection.control, access.namespace, scanned)

    @cached_property
    def _newest_time_in_input(self) -> datetime | None:
        return find_newest_time(self._connection.control)

    def _assess(
        self, found: DiscoveredCluster, result: ScanResult, done: Progress, listed: Progress
    ) -> Assessment:
        cluster, clock = self._connection.open(found), self._connection.clock
        policies = self._connection.finder.policies.of(found)
        pause = read_pause(self._connection.control, found.name, policies.read, clock.now(), dry_run=True)
        if pause.refusal:
            effect = (
                "a controller may delete nothing of it" if pause.problem else "nothing of it would be deleted"
            )
            result.warnings.append(
                (found.name, Problem(f"cluster {found.name}", f"{effect}: {pause.refusal}"))
            )
        history = PassHistory(wrong_target=pause.status.wrong_target)
        calls = CloudCalls(clock, self._rates, MetricSet(), self._timeouts)
        listing = list_cloud(cluster.bindings, calls, listed)
        locks = (
            BackgroundLockListing(calls, listing.scopes)
            if self._with_locks and found.api == gardener.API
            else None
        )
        reading = read_cluster(cluster, listing, partial(self._read_records, found, result), history, clock)
        if locks:
            result.locks[found.name], problems = locks.result(_WAIT_FOR_LOCKS)
            result.lock_problems.extend(problems)
        done(1)
        return assess_cluster(found.name, reading, history, self._limits)

    def _read_records(self, found: DiscoveredCluster, result: ScanResult) -> Mapping[Key, OrphanVM]:
        try:
            return read_records(self._connection.control, found.name, found.namespace)
        except NotInstalled:
            return {}
        except Forbidden as failure:
            message = f"{failure.problem.message}, or keeps, approvals and recent deletions do not show"
            result.warnings.append((found.name, Problem(failure.problem.object, message)))
            return {}

    def _list_caveats(self, found: DiscoveredCluster, assessment: Assessment) -> list[str]:
        if assessment.breaker is None:
            return []
        files, caveats = isinstance(self._connection, FileConnection), []
        if not assessment.machines and files:
            group = next(each.machine_group for each in self._fleet.sources if each.api == found.api)
            fix = f"add the output of `kubectl get machines.{group} -o yaml`"
            caveats.append(f"the input has no Machines, so all VMs look orphaned; {fix}")
        elif not assessment.machines and assessment.findings:
            caveats.append("it has no Machines, so all VMs look orphaned")
        if assessment.wrong_account:
            caveats.append(WRONG_ACCOUNT)
        caveats += [f"{each.vm.provider_id}: {LEFT_STOPPED}" for each in assessment.left_stopped]
        created = find_creation_times(assessment.findings.values()) if files else []
        if created and (stale := describe_staleness(created, self._newest_time_in_input)):
            caveats.append(stale)
        if self._connection.target(found) is None:
            effect = "so a VM with a live Node shows as an orphan instead of being held"
            if files:
                caveats.append(
                    f"the input has no Nodes, {effect}; add the output of `kubectl get nodes -o yaml`"
                )
            else:
                fix = "pass --target-kubeconfig or --target-kubeconfig-secret"
                caveats.append(f"it has no target cluster, {effect}; {fix}")
        if assessment.blocked:
            caveats.append(f"nothing of it would be deleted: {assessment.blocked}")
        return caveats
