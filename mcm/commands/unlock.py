"""Lifts mcm's locks on a person's word, for `mcm unlock`. It needs no controller and ignores a pause.

A VM that is kept or quarantined is unlocked only if the person names it.
"""

from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from functools import partial

from mcm.api.guarded_cluster import guarded_name, read_guarded_cluster
from mcm.api.orphan_vm import record_name
from mcm.cloud.calls import CloudCalls, Timeouts
from mcm.cloud.listing import list_cloud
from mcm.cloud.locks import list_vms_with_locks
from mcm.controllers.locks.presence import leases_of, locking_holder
from mcm.controllers.locks.table import OURS_OR_MAYBE
from mcm.driver import Lock
from mcm.errors import Failure, Problem
from mcm.kube.api import NotInstalled
from mcm.kube.lease import LeaseSettings
from mcm.kube.resources import GUARDED_CLUSTERS, LEASES
from mcm.model import ListedVM
from mcm.runtime.deadlines import in_parallel
from mcm.runtime.metrics import MetricSet
from mcm.runtime.ratelimit import RateLimits
from mcm.safety.executor import Executor
from mcm.safety.gate import Gate, Refused
from mcm.safety.paths import UNLOCK_ALL, UNLOCK_NAMED
from mcm.safety.vetoes import Evidence
from mcm.sources import gardener
from mcm.sources.base import DiscoveredCluster
from mcm.sources.connection import Connection, FileConnection, no_cluster_found
from mcm.sources.vm_records import read_records_of

_PARALLEL_CLUSTERS = 16
_PARALLEL_UNLOCKS = 32
_QUIET_FOR = 5.0
"""A standby that also locks takes over a released Lease, and shows itself there, within this time."""


@dataclass(frozen=True, slots=True)
class FoundVM:
    cluster: str
    listed: ListedVM
    lock: Lock
    executor: Executor = field(repr=False, compare=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class Selection:
    named: bool
    ours: Sequence[FoundVM] = ()
    """The VMs to unlock, which have mcm's lock or its mark."""
    spared: Sequence[tuple[FoundVM, str]] = ()
    """Those that have it and stay locked, each with the cause."""
    others: Sequence[FoundVM] = ()
    """The named VMs that have neither."""
    problems: Sequence[Problem] = ()
    """What could not be listed. It may hide further locks."""


class Unlock:
    """The constructor finds the Gardener clusters, and raises Failure if that fails."""

    def __init__(
        self,
        connection: Connection | FileConnection,
        timeouts: Timeouts,
        cloud_qps: float,
        lease: LeaseSettings | None,
        *,
        ignore_not_found: bool = False,
    ) -> None:
        """`lease` is where to look for a controller, besides the Leases that the clusters' status names.

        Files, a namespace or a selector without any cluster are a mistake, unless `ignore_not_found` is set.
        """
        self._connection, self._timeouts, self._lease = connection, timeouts, lease
        self._rates = RateLimits(connection.clock, cloud_qps)
        self._runner = connection.finder.access.runner
        self.clusters: Sequence[DiscoveredCluster] = ()
        finder = connection.finder
        if any(each.api == gardener.API and each.installed() for each in finder.sources):
            fleet = finder.find()
            if gardener.API in fleet.unknown:
                raise Failure(fleet.problems[0].object, fleet.problems[0].message)
            self.clusters = [each for each in fleet.clusters if each.api == gardener.API]
        access = finder.access
        if (access.from_files or access.namespace or access.selector) and not (
            self.clusters or ignore_not_found
        ):
            problem = no_cluster_found(finder)
            raise Failure(problem.object, problem.message.replace(" and no Cluster", ""))

    def select(self, names: Sequence[str] = (), *, dry_run: bool = False) -> Selection:
        """List the cloud, for the named VMs or for all. Raises Failure if a name fits none or several."""
        results = in_parallel(
            [partial(self._list, each) for each in self.clusters], _PARALLEL_CLUSTERS, self._runner
        )
        # Two clusters with the same tags list the same VMs.
        found = list({each.listed.key: each for vms, _ in results for each in vms}.values())
        problems = [each for _, problems in results for each in problems]
        if names:
            named = (_find_one(name, found, problems) for name in names)
            found, problems = list({each.listed.key: each for each in named}.values()), []
        found.sort(key=lambda each: (each.cluster, each.listed.vm.machine_name, each.listed.key))
        locked = [each for each in found if each.lock in OURS_OR_MAYBE]
        path, evidence = UNLOCK_NAMED if names else UNLOCK_ALL, Evidence(now=self._connection.clock.now())
        with suppress(NotInstalled) if dry_run else nullcontext():  # a dry run needs no CRD
            evidence = self._read_evidence(locked, bool(names))
        judged = [(each, evidence.objection(each.listed, path.overrides)) for each in locked]
        return Selection(
            named=bool(names),
            ours=[each for each, objection in judged if not objection],
            spared=[(each, objection.cause) for each, objection in judged if objection],
            others=[each for each in found if names and each.lock not in OURS_OR_MAYBE],
            problems=problems,
        )

    def unlock(
        self, selection: Selection, progress: Callable[[int], object] = lambda _: None
    ) -> list[Problem]:
        """Lift the locks, and return a Problem for each VM that failed. One does not stop the others."""
        # The gate reads the keeps again, because the person may have taken a while to answer.
        reread = partial(self._read_evidence, selection.ours, selection.named)
        gate = Gate(self._connection.clock, reread=reread)

        def unlock_one(found: FoundVM) -> Problem | None:
            try:
                found.executor.calls.admit(found.listed.binding)
                found.executor.unlock(
                    gate.request(found.listed, UNLOCK_NAMED if selection.named else UNLOCK_ALL)
                )
            except Failure as failure:
                cause = failure.problem.message if isinstance(failure, Refused) else failure
                return Problem(f"VM {found.listed.vm.provider_id}", f"was not unlocked: {cause}")
            finally:
                progress(1)
            return None

        unlocks = [partial(unlock_one, each) for each in selection.ours]
        return list(filter(None, in_parallel(unlocks, _PARALLEL_UNLOCKS, self._runner)))

    def locking_controller(self) -> Problem | None:
        """A running controller that will lock VMs again, if a Lease shows one. Raises Failure."""
        control, now = self._connection.control, self._connection.clock.now()
        if self._lease is None or not self.clusters:
            return None
        leases = {(self._lease.namespace, self._lease.name)}
        leases |= leases_of(
            control, self._connection.finder.access.namespace, {each.name for each in self.clusters}
        )
        for namespace, name in sorted(leases):
            if holder := locking_holder(control, name, namespace, now):
                return Problem(
                    LEASES.describe(name, namespace),
                    f"its holder {holder} runs vm-locks, and will lock again what it wants locked; "
                    "take vm-locks out of its --controllers first",
                )
        return None

    def wait_for_controller(self, seconds: float) -> None:
        """Wait until no controller locks VMs. Raises Failure if one still does after `seconds`."""
        clock = self._connection.clock
        began = last_seen = clock.monotonic()
        while self.clusters:
            if controller := self.locking_controller():
                last_seen = clock.monotonic()
                if last_seen - began >= seconds:
                    raise Failure(controller.object, controller.message)
            elif clock.monotonic() - last_seen >= _QUIET_FOR:
                return
            clock.sleep(1)

    def clear_status(self) -> None:
        """Remove `status.locks`, which no controller maintains any more. Raises Failure."""
        connection = self._connection
        if not isinstance(connection, Connection):
            return
        for found in self.clusters:
            try:
                stored = read_guarded_cluster(connection.control, found.name)
            except Failure:  # the locks are lifted, and stale counts must not fail an uninstall
                continue
            if stored and stored.status.locks is not None:
                name, patch = guarded_name(found.name), {"status": {"locks": None}}
                connection.control.patch(GUARDED_CLUSTERS, name, patch, found.namespace, status=True)

    def _read_evidence(self, vms: Sequence[FoundVM], named: bool) -> Evidence:
        """Read the VMs' records. Named VMs need no read, as they override all that it could show."""
        keys = [each.listed.key for each in vms if not named]
        records = read_records_of(self._connection.finder.everywhere, keys) if keys else []
        return Evidence(now=self._connection.clock.now(), records=records)

    def _list(self, found: DiscoveredCluster) -> tuple[list[FoundVM], list[Problem]]:
        calls = CloudCalls(self._connection.clock, self._rates, MetricSet(), self._timeouts, self._runner)
        listing = list_cloud(found.open(None).bindings, calls)
        locks, problems = list_vms_with_locks(calls, listing)
        vms = [FoundVM(found.name, listed, lock, Executor(calls)) for listed, lock in locks if lock]
        return vms, problems if listing.complete else [*listing.problems, *problems]


def _find_one(name: str, found: Sequence[FoundVM], problems: Sequence[Problem]) -> FoundVM:
    matches = [each for each in found if _answers_to(name, each.listed)]
    if len(matches) > 1:
        choices = " or ".join(sorted(each.listed.vm.provider_id for each in matches)[:5])
        raise Failure(f"VM {name}", f"could be {choices}; name it by its provider ID")
    if not matches:
        fix = f"a listing failed ({problems[0]})" if problems else "check the name with `mcm scan --all`"
        raise Failure(f"VM {name}", f"is in no listing of a Gardener cluster; {fix}")
    return matches[0]


def _answers_to(name: str, listed: ListedVM) -> bool:
    vm, key = listed.vm, listed.key
    names = (vm.provider_id, vm.provider_id.rpartition("/")[2], key.vm_id, vm.machine_name, record_name(key))
    if name and name.lower() in (each.lower() for each in names):
        return True
    return "://" in name and listed.binding.vm_id(name) == key.vm_id
