"""Marks the Nodes that have no Machine, so that Gardener's controllers leave them alone."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

import msgspec
import structlog

from mcm.controllers.base import Context
from mcm.errors import Failure, Problem
from mcm.kube.api import Conflict, Forbidden, Identity, Meta, NotFound, Object, Wire
from mcm.kube.calls import Unauthorized
from mcm.kube.resources import MACHINES, NODES
from mcm.kube.watches import View
from mcm.model import RUNNING
from mcm.runtime.ratelimit import backoff
from mcm.runtime.tasks import Tasks, log_failure
from mcm.runtime.workqueue import WorkQueue
from mcm.text import parse_time

_MARK = "node.machine.sapcloud.io/not-managed-by-mcm"
_NODE_LABEL = "node"
_EVERY_NODE = ""
_ROUNDS = 3


class _Labelled(Identity, frozen=True):
    labels: Mapping[str, str] = {}


class _Machine(Wire, frozen=True):
    metadata: _Labelled

    @property
    def node(self) -> str:
        return self.metadata.labels.get(_NODE_LABEL, "")


class _Current(Wire, frozen=True):
    phase: str = ""


class _Status(Wire, frozen=True):
    current_status: _Current = _Current()


class _PhasedMachine(_Machine, frozen=True):
    status: msgspec.Raw = msgspec.Raw(b"{}")
    """Decoded separately, so that one malformed status cannot fail the listing."""

    @property
    def has_joined(self) -> bool:
        """Whether its Node has joined the cluster. An unreadable status counts as joined, to be safe."""
        try:
            return msgspec.json.decode(self.status, type=_Status).current_status.phase in (RUNNING, "Unknown")
        except msgspec.DecodeError:
            return True


class UnmanagedNodes:
    def __init__(self, context: Context, *, period: float, creation_timeout: float) -> None:
        if context.target is None:
            raise Failure("unmanaged-nodes", "needs a target cluster; give one with --target-kubeconfig")
        self._context, self._target = context, context.target
        self._period, self._creation_timeout = period, creation_timeout
        # One worker, so that a pass cannot mark a Node after the arrival of its Machine was handled.
        self._queue = WorkQueue("unmanaged-nodes", self._handle, longest_backoff=period)
        self._failed_passes = 0
        self._missing_node = ""
        self._has_read_all_namespaces = False
        self._unmanaged = context.metrics.gauge("unmanaged_nodes", "Nodes marked as having no Machine.")
        self._problems = context.metrics.gauge(
            "guard_problems", "What failed in a guard's last pass.", ["guard"]
        ).labels("unmanaged-nodes")

    def start(self, tasks: Tasks) -> None:
        view: View[_Machine] | None = None

        def on_change(old: _Machine | None, new: _Machine | None) -> None:
            if new and new.node and (old is None or old.node != new.node):
                # The first listing announces every Machine; one pass is cheaper than a read for each.
                self._queue.add(new.node if view and view.synced.is_set() else _EVERY_NODE)

        view = self._context.control_watches.subscribe(
            tasks, MACHINES, _Machine, on_change, self._context.namespace
        )
        self._queue.add(_EVERY_NODE)
        self._queue.start(tasks, workers=1)

    def run_once(self) -> Sequence[Problem]:
        for _ in range(_ROUNDS):
            try:
                failures = self._pass()
            except Failure as failure:
                failures = [failure]
            if not any(isinstance(each, Conflict) for each in failures):
                break
        self._problems.set(len(failures))
        return [each.problem for each in failures]

    def _handle(self, name: str) -> None:
        if name == _EVERY_NODE:
            problems = self.run_once()
            for each in problems:
                log_failure("unmanaged-nodes failed", Failure(each.object, each.message))
            self._failed_passes = self._failed_passes + 1 if problems else 0
            delay = backoff(self._failed_passes, 1, self._period) if problems else self._period
            self._queue.add(_EVERY_NODE, delay)
            return
        try:
            marked = _MARK in self._target.get(NODES, Object, name).metadata.annotations
        except NotFound:
            return
        except Failure:
            marked = True
        if marked:
            # The pass decides, on a fresh read, and reports what fails.
            self._queue.add(_EVERY_NODE, 0.2)

    def _pass(self) -> list[Failure]:
        # Nodes first, so that every Machine that was there when its Node was read is seen.
        nodes = [each.metadata for each in self._target.list(NODES, Object).items]
        machines = self._context.control.list(MACHINES, _PhasedMachine, self._context.namespace).items
        named = {each.node for each in machines}
        marked = {node.name for node in nodes if _MARK in node.annotations}
        unmanaged = [n for n in nodes if n.name not in named and n.name not in marked and self._is_old(n)]
        failures: list[Failure] = []
        try:
            self._check_target(machines, nodes)
            claimed = self._named_in_any_namespace() if unmanaged else set()
            unmanaged = [node for node in unmanaged if node.name not in claimed]
        except Failure as failure:
            failures, unmanaged = [failure], []

        total = len(marked)
        changes = [(node, False) for node in nodes if node.name in marked and node.name in named]
        for node, mark in changes + [(node, True) for node in unmanaged]:
            try:
                with suppress(NotFound):
                    self._write(node, mark)
                    total += 1 if mark else -1
            except Failure as failure:
                failures.append(failure)
        self._unmanaged.set(total)
        return failures

    def _is_old(self, node: Meta) -> bool:
        created = parse_time(node.creation_timestamp)
        if created is None:
            return False
        return (self._context.clock.now() - created).total_seconds() >= self._creation_timeout

    def _check_target(self, machines: Sequence[_PhasedMachine], nodes: Sequence[Meta]) -> None:
        """Raise Failure if the target seems to be another cluster.

        Only a Node that a Machine names lifts the doubt. It stays when the Machines change phase or go.
        """
        if not {each.node for each in machines}.isdisjoint(node.name for node in nodes):
            self._missing_node = ""
        elif expected := [each.node for each in machines if each.node and each.has_joined]:
            self._missing_node = min(expected)
        if self._missing_node:
            raise Failure(
                "target cluster",
                f"has none of the Nodes that Machines name, such as {self._missing_node}, so no Node is"
                " marked as unmanaged; check that --target-kubeconfig is the right one",
            )

    def _named_in_any_namespace(self) -> set[str]:
        """Return the Nodes that any Machine names, so that namespaces can share a target cluster."""
        try:
            machines = self._context.control.list(MACHINES, _Machine).items
        except Forbidden as refusal:
            # Access that was never granted is a choice. Lost access and rejected credentials are faults.
            if self._has_read_all_namespaces or isinstance(refusal, Unauthorized):
                raise
            return set()
        self._has_read_all_namespaces = True
        return {each.node for each in machines}

    def _write(self, node: Meta, mark: bool) -> None:
        log = structlog.get_logger().bind(object=NODES.describe(node.name))
        if self._context.dry_run:
            log.info("dry run: would mark" if mark else "dry run: would unmark")
            return
        # The version check prevents marking a new Node of the same name.
        patch = {"metadata": {"annotations": {_MARK: "1" if mark else None}}}
        self._target.patch(NODES, node.name, patch, version=node.resource_version if mark else "")
        log.info("marked as unmanaged" if mark else "unmarked")
