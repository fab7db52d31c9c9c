"""A sweep of one cluster by its name in a cloud account: the first run stops the VMs, a later one deletes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from mcm.cloud.calls import CallFailed, Refusal
from mcm.cloud.inventory import CloudAccount
from mcm.commands.sweep.changes import Changes, Pace
from mcm.commands.sweep.marks import Census, Mark, Phase, find_gained
from mcm.commands.sweep.plan import Action, Item, Progress, SweepPlan, SweepResult
from mcm.commands.sweep.rules import (
    Choice,
    Mode,
    SweepRequest,
    choose_actions,
    find_keep,
    short_id,
    was_stopped_by_sweep,
)
from mcm.commands.sweep.search import FoundCluster, find_cluster
from mcm.commands.sweep.witnesses import ClusterView, Witnesses
from mcm.driver import VM, InUseError, PowerState, Resource, ResourceKind, UnstoppableError
from mcm.errors import Failure
from mcm.runtime.clock import Clock


@dataclass(frozen=True, slots=True)
class _Assessment:
    """One listing of the cluster, and the plan that follows from it."""

    found: FoundCluster
    plan: SweepPlan

    def with_action(self, *actions: Action) -> list[Resource]:
        ids = {each.id for each in self.plan.items if each.action in actions}
        return [each for each in self.found.resources if each.id in ids]


class AccountSweep:
    """A `Sweep` of the resources that have one cluster's mark."""

    def __init__(
        self,
        accounts: Sequence[CloudAccount],
        request: SweepRequest,
        witnesses: Witnesses,
        clock: Clock,
        pace: Pace,
        known: Sequence[str] = (),
    ) -> None:
        """`known` names the clusters that a person says exist."""
        # Two profiles can lead to one account, which must not count as two places.
        self._accounts = list({each.id: each for each in accounts}.values())
        self._request, self._witnesses, self._clock, self._pace = request, witnesses, clock, pace
        self._subject, self._undo = f"cluster {request.cluster}", request.mode is Mode.UNDO
        self._shown: _Assessment | None = None
        if request.cluster.lower() in map(str.lower, known) and not self._undo:
            raise Failure(self._subject, "is alive: --known says so; use `mcm run` instead")

    def plan(self, progress: Progress = lambda _: None) -> SweepPlan:
        self._shown = self._assess(progress)
        return self._shown.plan

    def carry_out(self, progress: Progress = lambda _: None) -> SweepResult:
        assessment = self._assess()  # the answer may have taken a while
        self._require_nothing_new(assessment)
        resources = {each.id: each for each in assessment.found.resources}
        changes = Changes(
            assessment.plan,
            self._clock,
            self._pace,
            progress,
            ask_witnesses=partial(self._ask_witnesses, assessment.found),
            find_keep=lambda id: find_keep(resources[id], self._witnesses.keeps),
        )
        steps = {Action.STOP: self._stop_vms, Action.START: self._start_vms, Action.DELETE: self._delete_all}
        try:
            unfinished = {each.id for each in steps[assessment.plan.step](assessment, changes)}
        except Failure as failure:
            return changes.result([], [failure.problem])
        items = [each for each in assessment.plan.items if each.id in unfinished]
        return changes.result(items, assessment.found.problems)

    def _assess(self, progress: Progress = lambda _: None) -> _Assessment:
        request, witnesses = self._request, self._witnesses
        found = find_cluster(self._accounts, request, progress)
        self._ask_witnesses(found)
        warnings = found.warnings + (() if self._undo else witnesses.warnings)
        if not self._undo and (gained := find_gained(found.vms)):
            if request.mode is not Mode.STOP:
                raise self._gained_vm_failure(gained, "since the sweep stopped its VMs")
            warnings += (f"{self._subject} has gained a VM since the sweep stopped its VMs",)
        step, choices = choose_actions(
            found.resources, found.users, request, witnesses.keeps, self._clock.now()
        )
        plan = SweepPlan(
            cluster=request.cluster,
            step=step,
            searched=found.searched,
            items=_list_items(found.resources, choices),
            checked=witnesses.checked,
            unchecked=() if self._undo else witnesses.unchecked,
            warnings=warnings,
        )
        return _Assessment(found, plan)

    def _ask_witnesses(self, found: FoundCluster) -> None:
        vms = [
            VM(provider_id=vm.provider_id, machine_name=vm.name, node_names=(short_id(vm.provider_id),))
            for vm in found.vms
        ]

        def find_live_object(statement: ClusterView) -> str:
            return statement.find_cluster(self._request.cluster) or statement.find_claim(vms, short_id)

        if not self._undo:  # a cluster that is alive is the reason to undo a sweep
            self._witnesses.require_gone(self._request.cluster, find_live_object)

    def _require_nothing_new(self, assessment: _Assessment) -> None:
        """Refuse to do more than the plan that a person has seen."""

        def extent(of: _Assessment) -> set[tuple[str, ...]]:
            targets = {(of.plan.step, each.id, each.uid) for each in of.with_action(of.plan.step)}
            return targets | {(vm.id, vm.uid) for vm in of.found.vms}

        if self._shown is None or not extent(assessment) <= extent(self._shown):
            raise Failure(self._subject, "has changed since it was shown, so nothing was done; sweep again")

    def _gained_vm_failure(self, vms: Sequence[Resource], when: str) -> Failure:
        newest = sorted(vms, key=lambda vm: -vm.created.timestamp() if vm.created else 0)
        names = ", ".join(vm.id for vm in newest[:5]) + (", ..." if len(vms) > 5 else "")
        names = f"among {names}" if len(vms) > 1 else names
        return Failure(
            self._subject,
            f"has gained a VM {when} ({names}), so something still manages it. "
            "--undo starts the stopped VMs. If you have removed what manages it, begin again with --stop",
        )

    def _stop_vms(self, assessment: _Assessment, changes: Changes) -> list[Resource]:
        account, targets = assessment.found.account, assessment.with_action(Action.STOP)
        ids = {vm.id for vm in targets}
        present = [vm for vm in assessment.found.vms if not vm.deleting]
        spared = [vm for vm in present if vm.id not in ids and not Mark.read(vm)]
        census = Census.take(present, spared, self._clock.now())
        changes.make({vm.id: partial(_stop, account, vm, census) for vm in targets})
        return self._wait(
            assessment, changes, targets, lambda now: not now or now.state is PowerState.STOPPED
        )

    def _start_vms(self, assessment: _Assessment, changes: Changes) -> list[Resource]:
        targets = assessment.with_action(Action.START)
        changes.make({vm.id: partial(_start, assessment.found.account, vm) for vm in targets})
        stopped = list(filter(was_stopped_by_sweep, targets))
        return self._wait(
            assessment, changes, stopped, lambda now: bool(now and now.state is PowerState.RUNNING)
        )

    def _delete_all(self, assessment: _Assessment, changes: Changes) -> list[Resource]:
        """Delete the VMs with their parts, and then each leftover once its users are gone."""
        found, going = assessment.found, assessment.with_action(Action.DELETE, Action.WAIT)
        doomed = {each.id: each for each in assessment.with_action(Action.DELETE)}
        wave = [vm for vm in found.vms if vm.id in doomed]
        along = {vm.id: [doomed[id] for id in vm.parts if id in doomed] for vm in wave}
        parts = {part for vm in found.vms for part in vm.parts}
        leftovers = [r for r in doomed.values() if r.kind != ResourceKind.VM and r.id not in parts]
        while True:
            changes.make(
                {r.id: partial(_delete, found.account, r, along.get(r.id, ()), changes) for r in wave}
            )
            changes.done |= {part.id for vm in changes.done & along.keys() for part in along[vm]}
            left = self._wait(assessment, changes, going, lambda now: now is None)
            blocking = {each.id for each in left}
            wave = [
                each
                for each in leftovers
                if each.id in blocking and blocking.isdisjoint(found.users[each.id])
                if each.id not in changes.done and each.id not in changes.failed
            ]
            if changes.halt or not wave:
                changes.done -= parts & blocking  # the last look spared them
                return left

    def _wait(
        self,
        assessment: _Assessment,
        changes: Changes,
        resources: Sequence[Resource],
        is_finished: Callable[[Resource | None], bool],
    ) -> list[Resource]:
        """List until the cloud has finished what it accepted, and return the unfinished `resources`.

        Raises Failure if a listing is incomplete, or shows that the cluster has gained a VM.
        """
        left: list[Resource] = []
        for _ in changes.attempts() if resources else ():
            current = self._list_again(assessment.found)
            left = [each for each in resources if not is_finished(current.get((each.id, each.uid)))]
            if not any(each.id in changes.done or each.deleting for each in left):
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
            if each.kind == ResourceKind.VM and self._request.cluster in each.clusters
            if key not in found.listed_vms
            and each.network in ("", *(self._request.networks or [each.network]))
        ]
        if gained and not self._undo:
            raise self._gained_vm_failure(gained, "during the sweep")
        return current


def _stop(account: CloudAccount, vm: Resource, census: Census, refusal: Refusal) -> None:
    """Tag the VM before stopping it, so that an undo finds it however the run ends."""

    def mark(phase: Phase) -> None:
        account.set_sweep_tag(vm, Mark(phase, census).value_for(vm), refusal)

    if vm.state in (PowerState.STOPPED, PowerState.STOPPING):
        mark(Phase.STOPPED if was_stopped_by_sweep(vm) else Phase.OFF)
        return
    mark(Phase.STOPPING)
    try:
        account.stop(vm, refusal)
    except CallFailed as failure:
        if not failure.caused_by(UnstoppableError):
            raise
        mark(Phase.UNSTOPPABLE)
        raise Failure(failure.problem.object, f"{failure.problem.message}. Only --now deletes it") from None
    mark(Phase.STOPPED)


def _start(account: CloudAccount, vm: Resource, refusal: Refusal) -> None:
    """Remove the tag last, so that a failed undo can be repeated."""
    if was_stopped_by_sweep(vm):
        account.start(vm, refusal)
    account.set_sweep_tag(vm, "", refusal)


def _delete(
    account: CloudAccount, resource: Resource, along: Sequence[Resource], changes: Changes, refusal: Refusal
) -> None:
    """A cloud may take minutes to release what a deleted resource used, so `in use` is tried again."""
    in_use = None
    for _ in changes.attempts():
        try:
            account.delete(resource, along, refusal)
            return
        except CallFailed as failure:
            if not failure.caused_by(InUseError):
                raise
            in_use = failure
    if in_use:
        raise in_use


def _list_items(resources: Sequence[Resource], choices: Mapping[str, Choice]) -> tuple[Item, ...]:
    return tuple(
        Item(
            id=each.id,
            kind=each.kind,
            name=each.name,
            created=each.created,
            size=each.size,
            action=choices[each.id][0],
            reason=choices[each.id][1],
        )
        for each in resources
        if each.id in choices
    )
