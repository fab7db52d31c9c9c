"""Carries out a plan: each change takes a permit from the gate, and a fresh listing shows what came of it."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import partial

from mcm.cloud.calls import CallFailed
from mcm.commands.sweep.dependencies import find_ready, find_users
from mcm.commands.sweep.life import MarkedCluster, is_counted, last_run
from mcm.commands.sweep.marks import ClusterCensus, Mark, Phase, was_stopped_by_sweep
from mcm.commands.sweep.plan import (
    Action,
    Mode,
    Progress,
    SweepPlan,
    SweepRequest,
    SweepResult,
    count_kinds,
    describe_kind,
    list_ids,
)
from mcm.commands.sweep.search import FoundCluster
from mcm.driver import InUseError, PowerState, Resource, ResourceKind, UnstoppableError
from mcm.errors import Failure, Problem
from mcm.runtime.clock import Clock
from mcm.runtime.deadlines import in_parallel
from mcm.runtime.ratelimit import backoff
from mcm.safety.executor import AccountExecutor
from mcm.safety.gate import Gate, Refused
from mcm.safety.paths import SWEEP_DELETE, SWEEP_STOP
from mcm.text import round_up


class SignOfLife(Failure):
    def __init__(self, cluster: str, sign: str) -> None:
        super().__init__(
            f"cluster {cluster}",
            f"{sign}, so something may still need it. If so, --undo reverses the sweep. "
            "If not, begin again: run the command without --delete or --now, and wait anew",
        )


class Changes:
    def __init__(
        self,
        plan: SweepPlan,
        found: FoundCluster,
        request: SweepRequest,
        gate: Gate,
        clock: Clock,
        progress: Progress,
    ) -> None:
        self._plan, self._found, self._request = plan, found, request
        self._gate, self._clock, self._progress = gate, clock, progress
        self._executor = AccountExecutor(found.account)
        self._actions = {each.resource.id: each.action for each in plan.items}
        self._users = found.users
        self._current: dict[tuple[str, str], Resource] = {}
        """These two are as the latest listing shows them."""
        self._marked_at: list[datetime] = []
        self._begun: set[str] = set()
        self._done: set[str] = set()
        self._failed: dict[str, str] = {}

    def mark_all(self, cluster: MarkedCluster, *, begin_again: bool) -> list[Resource]:
        """Mark the targets and stop the VMs. Like the other steps, it returns what is left unfinished."""
        targets = self._plan.targets
        census = cluster.take_census({*(() if begin_again else cluster.marks), *(r.id for r in targets)})
        mark = partial(self._mark, cluster, cluster.round + begin_again, census)
        self._make(mark, targets)
        stopping = [
            each
            for each in self._plan.with_action(Action.STOP, Action.WAIT)
            if each.kind == ResourceKind.VM and each.can_be_marked and not each.deleting
        ]
        left = self._wait(stopping, lambda now: not now or now.state is PowerState.STOPPED)

        def record_last_run(vm: Resource) -> None:
            with suppress(Failure):  # the time of the earlier mark then stands in for it
                mark(vm)

        untimed = (self._current.get((r.id, r.uid), r) for r in targets if not last_run(r))
        timed = [r for r in untimed if r.id in self._done and r.state is PowerState.STOPPED and last_run(r)]
        in_parallel([partial(record_last_run, vm) for vm in timed], self._request.workers)
        return left

    def undo_all(self) -> list[Resource]:
        """A mark goes only once its VM runs, as the cloud can accept a start that then fails."""
        stopped = self._plan.with_action(Action.START)
        self._make(self._executor.start, stopped)
        left = self._wait(stopped, lambda now: bool(now and now.state is PowerState.RUNNING))
        self._done -= (keep_mark := {each.id for each in left})
        self._make(self._executor.unmark, [r for r in self._plan.targets if r.id not in keep_mark])
        return left

    def delete_all(self) -> list[Resource]:
        """Delete in waves: first the VMs with their parts, and then each resource once its users are gone."""
        doomed = {each.id: each for each in self._plan.targets}
        along = {vm.id: [doomed[id] for id in vm.parts if id in doomed] for vm in self._found.vms}
        parts = {part.id for each in along.values() for part in each}
        left = [*doomed.values(), *(each for each in self._plan.with_action(Action.WAIT) if each.deleting)]
        while True:
            present = {each.id for each in left}
            ready = find_ready(present & doomed.keys() - parts - self._begun, present, self._found.users)
            wave = [each for each in left if each.id in ready]
            if self._gate.halt or not (wave or any(each.deleting for each in left)):
                break
            self._make(lambda each: self._delete(each, along.get(each.id) or self._find_peers(each)), wave)
            self._done |= {part.id for vm in self._done & along.keys() for part in along[vm]}
            before, left = left, self._wait(left, lambda now: now is None)
            if not wave and left == before:
                break
        self._done -= parts & {each.id for each in left}  # the last look spared them
        return left

    def result(self, unfinished: Sequence[Resource], problems: Sequence[Problem]) -> SweepResult:
        kinds = {each.id: describe_kind(each.kind) for each in self._found.resources}
        found = [
            Problem(
                f"{kinds[id]} {id}", f"was not {self._describe_change(id)}: {cause}{self._name_users(id)}"
            )
            for id, cause in sorted(self._failed.items())
        ]
        found += [*filter(None, [self._gate.halt]), *problems]
        if unfinished:
            state = (
                "" if self._plan.step is Action.DELETE else f" not {self._describe_change(unfinished[0].id)}"
            )
            rest = f"{count_kinds(unfinished)}{state} ({list_ids(unfinished)})"
            found.append(
                Problem(f"cluster {self._plan.cluster}", f"still has {rest}; run the same command again")
            )
        due = max(self._marked_at) + self._request.wait if self._marked_at else self._plan.due
        return SweepResult(
            plan=replace(self._plan, due=due),
            done=frozenset(self._done),
            failed=dict(self._failed),
            problems=tuple(found),
        )

    def interrupt(self) -> SweepResult:
        """Let no further change begin, and say which ones were made."""
        self._gate.halt = Problem("the sweep", "was interrupted")
        self._gate.call_off_everything("the sweep was interrupted")
        done, begun = frozenset(self._done), self._begun - self._failed.keys()
        changes = defaultdict(list)
        for id in sorted(begun | done):
            changes[f"{'has' if id in done else 'may have'} {self._describe_change(id)}"].append(id)
        made = "; ".join(f"it {change} {', '.join(ids)}" for change, ids in changes.items())
        undo = ", and --undo reverses it" if self._plan.step is Action.STOP else ""
        message = f"was interrupted; {made or 'it has changed nothing'}. The same command finishes it{undo}"
        problem = Problem(f"the sweep of cluster {self._plan.cluster}", message)
        return SweepResult(plan=self._plan, done=done, problems=(problem,), interrupted=True)

    def _mark(self, cluster: MarkedCluster, round: int, census: ClusterCensus, resource: Resource) -> None:
        """A VM is marked before it is stopped, so that an undo finds it however the run ends."""
        permit = self._gate.request(resource, SWEEP_STOP)

        def mark(phase: Phase) -> None:
            written = Mark(phase, round_up(self._clock.now()), round, census, cluster.describe(resource))
            self._executor.mark(permit, written.value_for(resource))
            self._marked_at.append(written.time)

        if resource.kind != ResourceKind.VM:
            return mark(Phase.MARKED)
        if resource.state in (PowerState.STOPPED, PowerState.STOPPING):
            return mark(Phase.STOPPED if was_stopped_by_sweep(resource) else Phase.OFF)
        mark(Phase.STOPPING)
        try:
            self._executor.stop(permit)
        except CallFailed as failure:
            if not failure.caused_by(UnstoppableError):
                raise
            mark(Phase.RUNNING)
            raise Failure(resource.id, f"{failure.problem.message}. Only --now deletes it") from None
        return mark(Phase.STOPPED)

    def _delete(self, resource: Resource, along: Sequence[Resource]) -> None:
        """A cloud may take minutes to release what a deleted resource used, so `in use` is tried again."""
        permit, permits = self._gate.request(resource, SWEEP_DELETE), []
        for each in along:
            with suppress(Refused):
                permits.append(self._gate.request(each, SWEEP_DELETE))
        for _ in self._attempts():
            try:
                return self._executor.delete(permit, permits)
            except CallFailed as failure:
                if not failure.caused_by(InUseError):
                    raise
                in_use = failure
        raise in_use

    def _find_peers(self, resource: Resource) -> list[Resource]:
        """For a security group, the other doomed groups, whose rules about it may be revoked."""
        if resource.kind != ResourceKind.SECURITY_GROUP:
            return []
        return [each for each in self._plan.targets if each.kind == resource.kind and each is not resource]

    def _make(self, change: Callable[[Resource], object], resources: Sequence[Resource]) -> None:
        def make_one(resource: Resource) -> None:
            if self._gate.halt:
                return
            self._begun.add(resource.id)
            try:
                change(resource)
                self._done.add(resource.id)
            except Failure as failure:
                if not (self._gate.halt and isinstance(failure, Refused)):
                    self._failed[resource.id] = failure.problem.message
            self._progress(1)

        in_parallel([partial(make_one, each) for each in resources], self._request.workers)

    def _attempts(self) -> Iterator[None]:
        """Yield at once, and then after growing pauses, until the time is up or the sweep halts."""
        deadline, pauses = self._clock.monotonic() + self._request.timeout, 0
        yield
        while not self._gate.halt and (rest := deadline - self._clock.monotonic()) > 0:
            pauses += 1
            self._progress(0)
            self._clock.sleep(min(backoff(pauses, 0.5, 15), rest))
            yield

    def _wait(
        self, resources: Sequence[Resource], is_finished: Callable[[Resource | None], bool]
    ) -> list[Resource]:
        """List until the cloud has finished what it accepted, and return the unfinished `resources`."""
        left: list[Resource] = []
        for _ in self._attempts() if resources else ():
            current = self._list_again()
            left = [each for each in resources if not is_finished(current.get((each.id, each.uid)))]
            if not any(r.id in self._done or r.deleting or r.state is PowerState.STOPPING for r in left):
                break
        return left

    def _list_again(self) -> dict[tuple[str, str], Resource]:
        """Raises Failure if the listing is incomplete, or shows a sign of life."""
        found = self._found
        network = found.group.network if found.group else ""
        listing = found.account.list_resources(sorted({each.region for each in found.resources}))
        for each in listing.problems:
            raise Failure(each.problem.object, f"{each.problem.message}. Then run the same command again")
        self._users = find_users(listing.resources)
        current = self._current = {(each.id, each.uid): each for each in listing.resources}
        gained = [
            current[key]
            for key in sorted(current.keys() - {(each.id, each.uid) for each in found.listed})
            if self._plan.cluster in current[key].clusters and is_counted(current[key])
            if not network or current[key].network in ("", network)
        ]
        if gained and self._plan.step is not Action.START:
            raise SignOfLife(
                self._plan.cluster, f"has gained a resource during the sweep ({list_ids(gained)})"
            )
        started = [
            vm
            for vm in self._plan.with_action(Action.DELETE)
            if vm.state is PowerState.STOPPED and current.get((vm.id, vm.uid), vm).state is PowerState.RUNNING
        ]
        if started and self._request.mode is Mode.DELETE:
            sign = f"has a VM that was started during the sweep ({list_ids(started)})"
            raise SignOfLife(self._plan.cluster, sign)
        return current

    def _describe_change(self, id: str) -> str:
        words = {Action.STOP: "stopped", Action.MARK: "marked", Action.START: "started"}
        words |= {Action.UNMARK: "unmarked", Action.DELETE: "deleted", Action.WAIT: "stopped"}
        return words[self._actions[id]]

    def _name_users(self, id: str) -> str:
        users = sorted(self._users.get(id, ())) if self._plan.step is Action.DELETE else ()
        return f". It is used by {', '.join(users[:5])}" if users else ""
