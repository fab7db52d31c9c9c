"""Makes a sweep's changes in parallel, and keeps asking the witnesses while it does."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from mcm.cloud.calls import Refusal
from mcm.commands.sweep.plan import Action, Item, Progress, SweepPlan, SweepResult
from mcm.driver import ResourceKind
from mcm.errors import Failure, Problem
from mcm.runtime.clock import Clock
from mcm.runtime.deadlines import in_parallel
from mcm.runtime.ratelimit import backoff
from mcm.text import count

EVIDENCE_LIFE = 15.0
"""Seconds after which the witnesses are read again before the next change."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Pace:
    workers: int = 32
    timeout: float = 600
    """How long to wait for the cloud to finish what it has accepted."""


class Changes:
    def __init__(
        self,
        plan: SweepPlan,
        clock: Clock,
        pace: Pace,
        progress: Progress,
        *,
        ask_witnesses: Callable[[], object],
        find_keep: Callable[[str], str],
    ) -> None:
        """Create it just after reading the witnesses, as their evidence ages from now.

        `ask_witnesses` raises Failure to halt the sweep. `find_keep` says why an ID must now be left alone.
        """
        self._plan, self._clock, self._pace, self._progress = plan, clock, pace, progress
        self._ask_witnesses, self._find_keep = ask_witnesses, find_keep
        self._asked = clock.monotonic()
        self._lock = threading.Lock()
        self.done: set[str] = set()
        self.failed: dict[str, str] = {}
        self.halt: Problem | None = None
        """Once it is set, nothing more is changed."""

    def make(self, changes: Mapping[str, Callable[[Refusal], object]]) -> None:
        """Make each ID's change. It must pass its Refusal on to the driver call."""
        in_parallel([partial(self._make_one, *each) for each in changes.items()], self._pace.workers)

    def attempts(self) -> Iterator[None]:
        """Yield at once, and then after growing pauses, until the time is up or the sweep halts."""
        deadline, pauses = self._clock.monotonic() + self._pace.timeout, 0
        yield
        while not self.halt and (rest := deadline - self._clock.monotonic()) > 0:
            pauses += 1
            self._clock.sleep(min(backoff(pauses, 0.5, 15), rest))
            yield

    def result(self, unfinished: Sequence[Item], problems: Sequence[Problem] = ()) -> SweepResult:
        """`unfinished` is what a fresh listing shows that the step has not dealt with."""
        items = {each.id: each for each in self._plan.items}
        verb = {Action.STOP: "stopped", Action.START: "started"}.get(self._plan.step, "deleted")
        found = [
            Problem(f"{describe_kind(items[id].kind)} {id}", f"was not {verb}: {cause}")
            for id, cause in sorted(self.failed.items())
        ]
        found += [*filter(None, [self.halt]), *problems]
        if unfinished:
            names = ", ".join(each.id for each in unfinished[:5]) + (", ..." if len(unfinished) > 5 else "")
            state = "" if self._plan.step is Action.DELETE else f" not {verb}"
            message = f"still has {count_items(unfinished)}{state} ({names}); run the sweep again"
            found.append(Problem(f"cluster {self._plan.cluster}", message))
        return SweepResult(
            plan=self._plan, done=frozenset(self.done), failed=dict(self.failed), problems=tuple(found)
        )

    def _make_one(self, id: str, change: Callable[[Refusal], object]) -> None:
        try:
            # Asked here too, because an outside driver need not call `confirm_deletion`.
            if not (refusal := self._find_refusal(id)):
                change(partial(self._find_refusal, id))
                self.done.add(id)
            elif not self.halt:
                self.failed[id] = refusal
        except Failure as failure:
            self.failed[id] = failure.problem.message
        finally:
            self._progress(1)

    def _find_refusal(self, id: str) -> str:
        with self._lock:
            if not self.halt and self._clock.monotonic() - self._asked >= EVIDENCE_LIFE:
                try:
                    self._ask_witnesses()
                except Failure as failure:
                    self.halt = failure.problem
                self._asked = self._clock.monotonic()
            return "the sweep has halted" if self.halt else self._find_keep(id)


def describe_kind(kind: str) -> str:
    names: dict[str, str] = {ResourceKind.VM: "VM", ResourceKind.NIC: "NIC", ResourceKind.IP: "address"}
    return names.get(kind, kind.replace("-", " "))


def count_items(items: Sequence[Item]) -> str:
    """For example, `2 VMs, 1 disk`."""
    numbers = {kind: sum(each.kind == kind for each in items) for kind in ResourceKind}
    return ", ".join(count(n, describe_kind(kind)) for kind, n in numbers.items() if n) or "0 VMs"
