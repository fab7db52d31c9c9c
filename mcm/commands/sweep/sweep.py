"""The sweep of a cluster that is gone. One run marks and stops; a later one, if asked to, deletes.

search.py finds the cluster, witnesses.py asks whether it is gone, life.py compares it with its marks,
rules.py makes the plan, and changes.py carries that out.
"""

from contextlib import suppress
from dataclasses import replace
from functools import partial

from mcm.commands.sweep.changes import Changes, SignOfLife
from mcm.commands.sweep.life import MarkedCluster
from mcm.commands.sweep.marks import Mark
from mcm.commands.sweep.plan import Action, Mode, Progress, SweepPlan, SweepRequest, SweepResult
from mcm.commands.sweep.rules import Planner
from mcm.commands.sweep.search import FoundCluster, Selector, find_cluster
from mcm.commands.sweep.witnesses import ClusterView, Witnesses
from mcm.driver import VM, Resource
from mcm.errors import Failure, Problem
from mcm.model import short_id
from mcm.runtime.clock import Clock
from mcm.runtime.deadlines import in_parallel
from mcm.safety.executor import AccountExecutor
from mcm.safety.gate import Gate
from mcm.safety.paths import SWEEP_STOP
from mcm.safety.vetoes import Evidence


class Sweep:
    found: FoundCluster
    """The listing behind the latest plan."""

    def __init__(self, selector: Selector, request: SweepRequest, witnesses: Witnesses, clock: Clock) -> None:
        self._selector, self._request, self._witnesses, self._clock = selector, request, witnesses, clock
        self._subject, self._undo = f"cluster {selector.cluster}", request.mode is Mode.UNDO
        self._gate = Gate(clock, reread=self._read_witnesses)

    def plan(self, progress: Progress = lambda _: None) -> SweepPlan:
        """List the cloud and ask the witnesses. Raises Failure to refuse the sweep.

        It changes nothing, except that it records a sign of life in the marks.
        """
        mode, witnesses = self._request.mode, self._witnesses
        found = self.found = find_cluster(self._selector, progress, undo=self._undo)
        evidence, warnings = self._read_witnesses(), found.warnings
        cluster = self._cluster = MarkedCluster(found)
        sign = "" if self._undo else cluster.find_sign_of_life()
        if sign and mode is not Mode.STOP:
            self._void_marks()
            raise SignOfLife(self._selector.cluster, sign)
        if sign:
            warnings += (f"{self._subject} {sign}, so the sweep and its wait begin again",)
        self._begins_again, marks = bool(sign), {} if sign else cluster.marks
        planner = Planner(found, marks, self._request, evidence, garden_asked=witnesses.has_garden)
        self._plan = SweepPlan(
            cluster=self._selector.cluster,
            aliases=self._selector.aliases,
            step={Mode.STOP: Action.STOP, Mode.UNDO: Action.START}.get(mode, Action.DELETE),
            searched=found.searched,
            kinds=found.account.kinds,
            items=tuple(planner.choose()),
            checked=witnesses.checked,
            unchecked=() if self._undo else (*witnesses.unchecked, *map(str, found.listing.managed.problems)),
            warnings=warnings + (() if self._undo else witnesses.warnings),
            problems=(*found.problems, *(Problem(self._subject, each) for each in planner.problems)),
            due=planner.due,
            unmarked=planner.unmarked,
        )
        return self._plan

    def carry_out(self, progress: Progress = lambda _: None) -> SweepResult:
        """Check the last plan again and act on it. Raises Failure only before the first change."""
        shown = self._extent()
        plan = self.plan() if self._plan.targets else self._plan  # the answer may have taken a while
        if not self._extent() <= shown:
            raise Failure(
                self._subject,
                "has changed since it was shown, so nothing was done; run the same command again",
            )
        changes = Changes(plan, self.found, self._request, self._gate, self._clock, progress)
        try:
            if plan.step is Action.STOP:
                left = changes.mark_all(self._cluster, begin_again=self._begins_again)
            else:
                left = changes.undo_all() if self._undo else changes.delete_all()
        except Failure as failure:
            if isinstance(failure, SignOfLife) and plan.step is Action.DELETE:
                self._void_marks()
            return changes.result([], [failure.problem])
        except KeyboardInterrupt:
            return changes.interrupt()
        return changes.result(left, plan.problems)

    def _read_witnesses(self) -> Evidence:
        vms = [
            VM(provider_id=vm.provider_id, machine_name=vm.name, node_names=(short_id(vm.provider_id),))
            for vm in self.found.vms
        ]

        def find_live_object(view: ClusterView) -> str:
            by_class = self._selector.find_cluster(view)
            return by_class or view.find_cluster(self._selector.cluster) or view.find_claim(vms, short_id)

        if self._undo:  # a cluster that is alive is the reason to undo a sweep
            return Evidence(now=self._clock.now())
        return self._witnesses.read(self._selector.cluster, find_live_object, self._ask_managed_service())

    def _ask_managed_service(self) -> str:
        """Ask again if the sweep rests on the service's word. Returns its denial, if that is a witness."""
        found, name = self.found, self._selector.cluster
        if not found.group or not found.group.abandoned_by:
            return ""
        managed = found.account.list_managed_clusters(found.listing.regions)
        if managed.has(name):
            raise Failure(self._subject, f"is managed by {managed.service}; delete it there")
        if not managed.answered(found.group.region):
            raise Failure(self._subject, f"may be managed by {managed.service} ({managed.problems[0]})")
        # Karpenter gives the service's marks to the VMs of self-managed clusters too.
        is_whole = all(vm.managed_by for vm in found.vms)
        return f"{managed.service}, which has no cluster {name}" if is_whole else ""

    def _void_marks(self) -> None:
        """Record a sign of life, so that the sweep must begin again even if the sign goes away.

        One mark of a new round is enough, so a resource that refuses it does not matter.
        """
        executor, cluster = AccountExecutor(self.found.account), self._cluster

        def void(resource: Resource, mark: Mark) -> None:
            with suppress(Failure):
                value = replace(mark, round=mark.round + 1, census=None).value_for(resource)
                executor.mark(self._gate.request(resource, SWEEP_STOP), value)

        if not self._request.dry_run and all(mark.census for mark in cluster.marks.values()):
            marked = [each for each in self.found.resources if each.id in cluster.marks]
            in_parallel([partial(void, r, cluster.marks[r.id]) for r in marked], self._request.workers)

    def _extent(self) -> set[tuple[str, str, bool]]:
        """The VMs and the targets, none of which may be new to the person who has confirmed the plan."""
        targets = {(each.id, each.uid, True) for each in self._plan.targets}
        return targets | {(vm.id, vm.uid, False) for vm in self.found.vms}
