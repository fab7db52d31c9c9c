"""Makes a sweep's changes in parallel, and collects what came of them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from mcm.commands.sweep.plan import Action, Progress, SweepPlan, SweepResult
from mcm.driver import Resource, ResourceKind
from mcm.errors import Failure, Problem
from mcm.runtime.clock import Clock
from mcm.runtime.deadlines import in_parallel
from mcm.runtime.ratelimit import backoff
from mcm.safety.gate import Gate
from mcm.text import count


@dataclass(frozen=True, slots=True, kw_only=True)
class Pace:
    workers: int = 32
    timeout: float = 600
    """How long to wait for the cloud to finish what it has accepted."""


class Changes:
    def __init__(self, plan: SweepPlan, gate: Gate, clock: Clock, pace: Pace, progress: Progress) -> None:
        self._plan, self._gate, self._clock, self._pace, self._progress = plan, gate, clock, pace, progress
        self.done: set[str] = set()
        self.failed: dict[str, str] = {}

    def make(self, change: Callable[[Resource], object], resources: Sequence[Resource]) -> None:
        in_parallel([partial(self._make_one, change, each) for each in resources], self._pace.workers)

    def attempts(self) -> Iterator[None]:
        """Yield at once, and then after growing pauses, until the time is up or the sweep halts."""
        deadline, pauses = self._clock.monotonic() + self._pace.timeout, 0
        yield
        while not self._gate.halt and (rest := deadline - self._clock.monotonic()) > 0:
            pauses += 1
            self._clock.sleep(min(backoff(pauses, 0.5, 15), rest))
            yield

    def result(self, unfinished: Sequence[Resource], problems: Sequence[Problem] = ()) -> SweepResult:
        """`unfinished` is what a fresh listing shows that the step has not dealt with."""
        items = {each.resource.id: each.resource for each in self._plan.items}
        verb = {Action.STOP: "stopped", Action.START: "started"}.get(self._plan.step, "deleted")
        found = [
            Problem(f"{describe_kind(items[id].kind)} {id}", f"was not {verb}: {cause}")
            for id, cause in sorted(self.failed.items())
        ]
        found += [*filter(None, [self._gate.halt]), *problems]
        if unfinished:
            names = ", ".join(each.id for each in unfinished[:5]) + (", ..." if len(unfinished) > 5 else "")
            state = "" if self._plan.step is Action.DELETE else f" not {verb}"
            message = f"still has {count_items(unfinished)}{state} ({names}); run the sweep again"
            found.append(Problem(f"cluster {self._plan.cluster}", message))
        return SweepResult(
            plan=self._plan, done=frozenset(self.done), failed=dict(self.failed), problems=tuple(found)
        )

    def _make_one(self, change: Callable[[Resource], object], resource: Resource) -> None:
        try:
            change(resource)
            self.done.add(resource.id)
        except Failure as failure:
            if not self._gate.halt:
                self.failed[resource.id] = failure.problem.message
        finally:
            self._progress(1)


def describe_kind(kind: str) -> str:
    names: dict[str, str] = {ResourceKind.VM: "VM", ResourceKind.NIC: "NIC", ResourceKind.IP: "address"}
    return names.get(kind, kind.replace("-", " "))


def count_items(items: Sequence[Resource]) -> str:
    """For example, `2 VMs, 1 disk`."""
    numbers = {kind: sum(each.kind == kind for each in items) for kind in ResourceKind}
    return ", ".join(count(n, describe_kind(kind)) for kind, n in numbers.items() if n) or "0 VMs"
