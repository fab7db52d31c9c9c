"""The sweep of one cluster that is gone: the first run stops the VMs, a later one deletes."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from mcm.cloud.calls import CallFailed
from mcm.commands.sweep.changes import Changes, Pace
from mcm.commands.sweep.marks import Census, Mark, Phase, find_gained
from mcm.commands.sweep.plan import Action, Item, Progress, SweepPlan, SweepResult
from mcm.commands.sweep.rules import Mode, SweepRequest, choose_actions, was_stopped_by_sweep
from mcm.commands.sweep.search import FoundCluster, Selector, find_cluster
from mcm.commands.sweep.witnesses import ClusterView, Witnesses
from mcm.driver import VM, InUseError, PowerState, Resource, ResourceKind, UnstoppableError
from mcm.errors import Failure
from mcm.runtime.clock import Clock
from mcm.safety.claims import short_id
from mcm.safety.executor import AccountExecutor
from mcm.safety.gate import Gate, Refused
from mcm.safety.paths import SWEEP_DELETE, SWEEP_STOP
from mcm.safety.vetoes import Evidence


class Sweep:
    def __init__(
        self, selector: Selector, request: SweepRequest, witnesses: Witnesses, clock: Clock, pace: Pace
    ) -> None:
        self._selector, self._request, self._witnesses = selector, request, witnesses
        self._clock, self._pace = clock, pace
        self._subject, self._undo = f"cluster {selector.cluster}", request.mode is Mode.UNDO
        self._gate = Gate(clock, reread=self._read_witnesses)

    def plan(self, progress: Progress = lambda _: None) -> SweepPlan:
        """List the cloud and ask the witnesses, changing nothing. Raises Failure to refuse the sweep."""
        request, witnesses = self._request, self._witnesses
        found = self._found = find_cluster(self._selector, progress, undo=self._undo)
        evidence = self._read_witnesses()
        warnings = found.warnings + (() if self._undo else witnesses.warnings)
        if not self._undo and (gained := find_gained(found.vms)):
            if request.mode is not Mode.STOP:
                raise self._gained_vm_failure(gained, "since the sweep stopped its VMs")
            warnings += (f"{self._subject} has gained a VM since the sweep stopped its VMs",)

        def find_objection(resource: Resource) -> str:
            objection = evidence.objection(resource)
            return objection.cause if objection else found.excluded.get(resource.id, "")

        step, choices = choose_actions(found.resources, found.users, request, find_objection, evidence.now)
        self._plan = SweepPlan(
            cluster=self._selector.cluster,
            aliases=self._selector.aliases,
            step=step,
            searched=found.searched,
            items=tuple(Item(r, *choices[r.id]) for r in found.resources if r.id in choices),
            checked=witnesses.checked,
            unchecked=() if self._undo else witnesses.unchecked,
            warnings=warnings,
        )
        return self._plan

    def carry_out(self, progress: Progress = lambda _: None) -> SweepResult:
        """Check the last plan again and act on it. Raises Failure only before the first change."""
        shown = self._extent()
        plan = self.plan()  # the answer may have taken a while
        if not self._extent() <= shown:
            raise Failure(self._subject, "has changed since it was shown, so nothing was done; sweep again")
        self._executor = AccountExecutor(self._found.account)
        changes = self._changes = Changes(plan, self._gate, self._clock, self._pace, progress)
        steps = {Action.STOP: self._stop_vms, Action.START: self._start_vms, Action.DELETE: self._delete_all}
        try:
            return changes.result(steps[plan.step](), self._found.problems)
        except Failure as failure:
            return changes.result([], [failure.problem])

    def _read_witnesses(self) -> Evidence:
        vms = [
            VM(provider_id=vm.provider_id, machine_name=vm.name, node_names=(short_id(vm.provider_id),))
            for vm in self._found.vms
        ]

        def find_live_object(view: ClusterView) -> str:
            by_class = self._selector.find_cluster(view)
            return by_class or view.find_cluster(self._selector.cluster) or view.find_claim(vms, short_id)

        if self._undo:  # a cluster that is alive is the reason to undo a sweep
            return Evidence(now=self._clock.now())
        return self._witnesses.read(self._selector.cluster, find_live_object)

    def _extent(self) -> set[tuple[str, ...]]:
        targets = {(self._plan.step, each.id, each.uid) for each in self._plan.targets}
        return targets | {(vm.id, vm.uid) for vm in self._found.vms}

    def _gained_vm_failure(self, vms: Sequence[Resource], when: str) -> Failure:
        newest = sorted(vms, key=lambda vm: -vm.created.timestamp() if vm.created else 0)
        names = ", ".join(vm.id for vm in newest[:5]) + (", ..." if len(vms) > 5 else "")
        names = f"among {names}" if len(vms) > 1 else names
        return Failure(
            self._subject,
            f"has gained a VM {when} ({names}), so something still manages it. "
            "--undo starts the stopped VMs. If you have removed what manages it, begin again with --stop",
        )

    def _stop_vms(self) -> list[Resource]:
        targets = self._plan.targets
        ids = {vm.id for vm in targets}
        present = [vm for vm in self._found.vms if not vm.deleting]
        spared = [vm for vm in present if vm.id not in ids and not Mark.read(vm)]
        self._changes.make(partial(self._stop, Census.take(present, spared, self._clock.now())), targets)
        return self._wait(targets, lambda now: not now or now.state is PowerState.STOPPED)

    def _stop(self, census: Census, vm: Resource) -> None:
        """Tag the VM before stopping it, so that an undo finds it however the run ends."""
        permit = self._gate.request(vm, SWEEP_STOP)

        def mark(phase: Phase) -> None:
            self._executor.mark(permit, Mark(phase, census).value_for(vm))

        if vm.state in (PowerState.STOPPED, PowerState.STOPPING):
            mark(Phase.STOPPED if was_stopped_by_sweep(vm) else Phase.OFF)
            return
        mark(Phase.STOPPING)
        try:
            self._executor.stop(permit)
        except CallFailed as failure:
            if not failure.caused_by(UnstoppableError):
                raise
            mark(Phase.UNSTOPPABLE)
            raise Failure(vm.id, f"{failure.problem.message}. Only --now deletes it") from None
        mark(Phase.STOPPED)

    def _start_vms(self) -> list[Resource]:
        """A tag goes only once its VM runs, as the cloud can accept a start that then fails."""
        changes, targets = self._changes, self._plan.targets
        stopped = list(filter(was_stopped_by_sweep, targets))
        changes.make(self._executor.start, stopped)
        left = self._wait(stopped, lambda now: bool(now and now.state is PowerState.RUNNING))
        changes.make(self._executor.unmark, [each for each in targets if each not in left])
        return left

    def _delete_all(self) -> list[Resource]:
        """Delete the VMs with their parts, and then each leftover once its users are gone."""
        found, changes = self._found, self._changes
        doomed = {each.id: each for each in self._plan.targets}
        wave = [vm for vm in found.vms if vm.id in doomed]
        along = {vm.id: [doomed[id] for id in vm.parts if id in doomed] for vm in wave}
        parts = {part for vm in found.vms for part in vm.parts}
        leftovers = [r for r in doomed.values() if r.kind != ResourceKind.VM and r.id not in parts]
        while True:
            changes.make(lambda each: self._delete(each, along.get(each.id, ())), wave)
            changes.done |= {part.id for vm in changes.done & along.keys() for part in along[vm]}
            left = self._wait(self._plan.with_action(Action.DELETE, Action.WAIT), lambda now: now is None)
            blocking = {each.id for each in left}
            wave = [
                each
                for each in leftovers
                if each.id in blocking and blocking.isdisjoint(found.users[each.id])
                if each.id not in changes.done and each.id not in changes.failed
            ]
            if self._gate.halt or not wave:
                changes.done -= parts & blocking  # the last look spared them
                return left

    def _delete(self, resource: Resource, along: Sequence[Resource]) -> None:
        """A cloud may take minutes to release what a deleted resource used, so `in use` is tried again."""
        permit, parts = self._gate.request(resource, SWEEP_DELETE), []
        for each in along:
            with suppress(Refused):
                parts.append(self._gate.request(each, SWEEP_DELETE))
        for _ in self._changes.attempts():
            try:
                return self._executor.delete(permit, parts)
            except CallFailed as failure:
                if not failure.caused_by(InUseError):
                    raise
                in_use = failure
        raise in_use

    def _wait(
        self, resources: Sequence[Resource], is_finished: Callable[[Resource | None], bool]
    ) -> list[Resource]:
        """List until the cloud has finished what it accepted, and return the unfinished `resources`.

        Raises Failure if a listing is incomplete, or shows that the cluster has gained a VM.
        """
        left: list[Resource] = []
        for _ in self._changes.attempts() if resources else ():
            current = self._list_again(self._found)
            left = [each for each in resources if not is_finished(current.get((each.id, each.uid)))]
            if not any(each.id in self._changes.done or each.deleting for each in left):
                break
        return left

    def _list_again(self, found: FoundCluster) -> dict[tuple[str, str], Resource]:
        listing = found.account.list_resources(sorted({each.region for each in found.resources}))
        for each in listing.problems:
            raise Failure(each.problem.object, f"{each.problem.message}. Then run the sweep again")
        current = {(each.id, each.uid): each for each in listing.resources}
        gained = [
            each
            for key, each in current.items()
            if each.kind == ResourceKind.VM and self._selector.cluster in each.clusters
            if key not in found.listed_vms
            and each.network in ("", *(self._selector.networks or [each.network]))
        ]
        if gained and not self._undo:
            raise self._gained_vm_failure(gained, "during the sweep")
        return current
