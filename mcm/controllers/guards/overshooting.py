"""Freezes a MachineSet that has far more Machines than it should, so that Gardener makes no more."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import structlog

from mcm.controllers.base import Context
from mcm.controllers.guards import overshoot_markers as markers
from mcm.controllers.guards.overshoot_limits import Load, measure
from mcm.controllers.guards.overshoot_markers import Freezable
from mcm.errors import Failure, Problem
from mcm.kube.api import Conflict, Meta, NotFound, Object, Unreachable
from mcm.kube.events import Events
from mcm.kube.resources import MACHINE_DEPLOYMENTS, MACHINE_SETS, MACHINES
from mcm.runtime.tasks import Loop, Tasks, log_failure
from mcm.text import count, format_time

_ROUNDS = 3
_GAP = 1.0
"""Least seconds between passes, because Machines come in bursts and each pass lists them all."""


@dataclass(frozen=True, slots=True)
class _ManualThaw:
    """A thaw that a person asked for. It holds for one period, unless the set gains a Machine."""

    until: float
    machines: int


class Overshooting:
    def __init__(self, context: Context, *, period: float, up: int, down: int) -> None:
        self._context, self._period, self._up, self._down = context, period, up, down
        self._events = Events(context.control, context.clock)
        self._manual_thaws: dict[str, _ManualThaw] = {}
        self._frozen = context.metrics.gauge("machine_sets_frozen", "MachineSets that are frozen.")
        self._freezes = context.metrics.counter("machine_set_freezes_total", "Freezes of a MachineSet.")
        self._problems = context.metrics.gauge(
            "guard_problems", "What failed in a guard's last pass.", ["guard"]
        ).labels("overshooting")

    def start(self, tasks: Tasks) -> None:
        loop = Loop("overshooting", self._step, self._period, gap=_GAP)

        def on_change(old: Object | None, new: Object | None) -> None:
            if old is None or new is None or _relevant_fields(old.metadata) != _relevant_fields(new.metadata):
                loop.wake()

        tasks.start(loop)
        for resource in (MACHINES, MACHINE_SETS, MACHINE_DEPLOYMENTS):
            self._context.control_watches.subscribe(
                tasks, resource, Object, on_change, self._context.namespace
            )

    def run_once(self) -> Sequence[Problem]:
        for _ in range(_ROUNDS):
            try:
                problems, failures = self._pass()
            except Failure as failure:
                problems, failures = [], [failure]
            if not any(isinstance(each, Conflict) for each in failures):
                break
        problems += [each.problem for each in failures]
        self._problems.set(len(problems))
        return problems

    def _step(self) -> None:
        failures = [Failure(each.object, each.message) for each in self.run_once()]
        for failure in failures[:-1]:
            log_failure("overshooting failed", failure)
        if failures:
            raise failures[-1]  # the loop logs it, and tries again before the period is over

    def _pass(self) -> tuple[list[Problem], list[Failure]]:
        control, namespace = self._context.control, self._context.namespace
        # Machines are read first, so that those of a scale-up are never compared with the old limit.
        machines = [each.metadata for each in control.list(MACHINES, Object, namespace).items]
        sets = markers.read_all(control, MACHINE_SETS, namespace)
        deployments = markers.read_all(control, MACHINE_DEPLOYMENTS, namespace)
        loads, problems = measure(machines, sets, deployments, self._up)

        now = self._context.clock.monotonic()
        self._manual_thaws = {uid: each for uid, each in self._manual_thaws.items() if now < each.until}
        asking = {each.metadata.name for each in deployments if each.asks_to_thaw}
        frozen: defaultdict[str, list[str]] = defaultdict(list)
        unfinished: set[str] = set()
        failures: list[Failure | None] = []
        for load in loads:
            asked = load.machine_set.asks_to_thaw or load.deployment in asking
            if asked:
                self._manual_thaws[load.machine_set.metadata.uid] = _ManualThaw(
                    now + self._period, load.machines
                )
            freeze = not asked and self._should_be_frozen(load)
            failure = _attempt(partial(self._freeze, load) if freeze else partial(self._thaw, load, asked))
            failures.append(failure)
            if freeze or (failure and load.machine_set.frozen):
                frozen[load.deployment].append(load.machine_set.metadata.name)
            # After a lasting refusal the request is dropped, or the other sets would stay thawed for good.
            if isinstance(failure, Conflict | Unreachable):
                unfinished.add(load.deployment)
        for each in deployments:
            name = each.metadata.name
            failures.append(
                _attempt(partial(self._update_deployment, each, frozen[name], name not in unfinished))
            )
        self._frozen.set(sum(map(len, frozen.values())))
        return problems, [each for each in failures if each]

    def _should_be_frozen(self, load: Load) -> bool:
        if load.limit is None:
            return load.machine_set.frozen
        if load.machine_set.frozen:
            return load.machines >= load.limit or load.machines > load.limit - self._down
        manual = self._manual_thaws.get(load.machine_set.metadata.uid)
        return load.machines >= load.limit and (manual is None or load.machines > manual.machines)

    def _freeze(self, load: Load) -> None:
        target = load.machine_set
        if target.fully_frozen or self._skip_in_dry_run("freeze", target):
            return
        message = "Frozen until its limit can be worked out."
        if load.limit is not None:
            thaws_at = load.limit - max(self._down, 1)
            message = f"Has {count(load.machines, 'Machine')}; freezes at {load.limit}, thaws at {thaws_at}."
        markers.freeze(self._context.control, target, message, format_time(self._context.clock.now()))
        self._freezes.inc()
        structlog.get_logger().warning("froze", object=str(target), machines=load.machines, limit=load.limit)
        self._events.emit(MACHINE_SETS, target.metadata, "FrozeMachineSet", message, warning=True)

    def _thaw(self, load: Load, asked: bool) -> None:
        target = load.machine_set
        if not (target.frozen or target.asks_to_thaw) or self._skip_in_dry_run("thaw", target):
            return
        thawed = markers.thaw(self._context.control, target)
        if target.frozen:
            why = "the unfreeze annotation" if asked else f"it is down to {count(load.machines, 'Machine')}"
            structlog.get_logger().info("thawed", object=str(target), why=why)
            self._events.emit(MACHINE_SETS, target.metadata, "UnfrozeMachineSet", f"Thawed: {why}.")
        markers.remove_request(self._context.control, thawed)

    def _update_deployment(
        self, deployment: Freezable, frozen_sets: Sequence[str], request_served: bool
    ) -> None:
        """Freeze a deployment while any of its sets is frozen, and thaw it otherwise."""
        control = self._context.control
        if frozen_sets and not deployment.fully_frozen and not self._skip_in_dry_run("freeze", deployment):
            message = f"MachineSet {frozen_sets[0]} has too many Machines."
            written = markers.freeze(control, deployment, message, format_time(self._context.clock.now()))
            structlog.get_logger().warning("froze", object=str(deployment))
        elif not frozen_sets and deployment.frozen and not self._skip_in_dry_run("thaw", deployment):
            written = markers.thaw(control, deployment)
            structlog.get_logger().info("thawed", object=str(deployment))
        else:
            written = deployment
        if deployment.asks_to_thaw and request_served and not self._context.dry_run:
            markers.remove_request(control, written)

    def _skip_in_dry_run(self, verb: str, target: Freezable) -> bool:
        if self._context.dry_run:
            structlog.get_logger().info(f"dry run: would {verb}", object=str(target))
        return self._context.dry_run


def _attempt(write: Callable[[], None]) -> Failure | None:
    try:
        write()
    except NotFound:
        return None
    except Failure as failure:
        return failure
    return None


def _relevant_fields(metadata: Meta) -> object:
    """The fields whose change starts a pass. The status changes too often to be among them."""
    return metadata.uid, metadata.generation, metadata.labels, metadata.annotations, metadata.owner_references
