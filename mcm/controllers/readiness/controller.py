"""The node-readiness controller: two watches feed a queue of Nodes and a queue of rules."""

import threading
from collections.abc import Callable, Sequence
from functools import partial

from mcm.controllers.base import Context
from mcm.controllers.readiness.evaluation import Leftover, Node, left_behind
from mcm.controllers.readiness.node_writer import NodeWriter
from mcm.controllers.readiness.results import Results
from mcm.controllers.readiness.rule import RuleObject
from mcm.controllers.readiness.rule_writer import RuleWriter
from mcm.errors import Failure, Problem
from mcm.kube.api import Client
from mcm.kube.events import Events
from mcm.kube.resources import NODE_READINESS_RULES as RULES
from mcm.kube.resources import NODES
from mcm.kube.watches import Watches
from mcm.runtime.deadlines import in_parallel
from mcm.runtime.tasks import Loop, Tasks
from mcm.runtime.workqueue import WorkQueue

_RULE_WORKERS = 2
_SYNC_POLL_SECONDS = 0.1
_EVENT_BACKLOG = 10_000
_BATCH_SECONDS = 1.0
"""How long results are collected before a status is written, for each 1,000 Nodes."""


class NodeReadiness:
    def __init__(self, context: Context, *, workers: int) -> None:
        if context.target is None or context.target_watches is None:
            raise Failure("node-readiness", "needs the cluster of the Nodes; set --target-kubeconfig")
        if workers < 1:
            raise Failure("--node-concurrent-reconciles", f"is {workers}; make it 1 or more")
        self._context, self._client, self._workers = context, context.target, workers
        self._watches = context.target_watches

    def start(self, tasks: Tasks) -> None:
        _Watcher(self._context, self._client, self._watches, tasks).start(tasks, self._workers)

    def run_once(self) -> Sequence[Problem]:
        try:
            sources = self._client.list(RULES, RuleObject).items
            nodes = {node.metadata.name: node for node in self._client.list(NODES, Node).items}
        except Failure as failure:
            return [failure.problem]
        results, node_writer, rule_writer = _build_writers(
            self._context, self._client, on_stale_status=lambda rule: None, defer=lambda work: work()
        )
        results.set_rules(lambda: sources, nodes.keys)

        def finish(source: RuleObject) -> None:
            if not rule_writer.reconcile(source):
                raise Failure(
                    RULES.describe(source.metadata.name), "a Node has its taint again; run once more"
                )

        per_node = [partial(_problem_of, node_writer.reconcile, name, node) for name, node in nodes.items()]
        problems = in_parallel(per_node, self._workers)
        problems += [_problem_of(finish, source) for source in sources]
        problems += [problem for rule in results.rules() for problem in rule_writer.problems(rule)]
        return list(dict.fromkeys(problem for problem in problems if problem))


class _Watcher:
    """Turns watch events into work for the queues."""

    def __init__(self, context: Context, client: Client, watches: Watches, tasks: Tasks) -> None:
        self._results, self._node_writer, self._rule_writer = _build_writers(
            context, client, self._status_is_due, self._defer
        )
        self._node_queue: WorkQueue[str] = WorkQueue("node readiness", self._write_node)
        self._rule_queue: WorkQueue[str] = WorkQueue("readiness rule", self._write_rule)
        self._event_queue: WorkQueue[Callable[[], object]] = WorkQueue("readiness event", self._write_event)
        self._event_slots = threading.Semaphore(_EVENT_BACKLOG)
        self._leftovers: dict[str, frozenset[Leftover]] = {}
        self._leftovers_lock = threading.Lock()
        self._node_count = 0
        self._synced = threading.Event()
        # Last, because events can arrive at once.
        self._nodes = watches.subscribe(tasks, NODES, Node, self._node_changed)
        self._rules = watches.subscribe(tasks, RULES, RuleObject, self._rule_changed)

    def start(self, tasks: Tasks, workers: int) -> None:
        def start_once_synced() -> None:
            # Before all rules are known, a taint could be mistaken for that of a deleted rule.
            if not (self._nodes.synced.is_set() and self._rules.synced.is_set()) or self._rules.undecodable():
                return
            self._synced.set()
            self._refresh_rules()
            self._node_queue.start(tasks, workers)
            self._rule_queue.start(tasks, _RULE_WORKERS)
            self._event_queue.start(tasks, 1)
            waiting.stop()

        waiting = Loop("node readiness start", start_once_synced, _SYNC_POLL_SECONDS)
        tasks.start(waiting)

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        # Heartbeats are queued too: evaluating costs no request, and a filter could miss a change.
        self._node_count += (new is not None) - (old is not None)
        if old and new:  # the workers see only the latest labels
            self._add_leftovers(new.metadata.name, left_behind(old, new, self._results.rules()))
        if node := new or old:
            self._node_queue.add(node.metadata.name)

    def _add_leftovers(self, name: str, leftovers: frozenset[Leftover]) -> None:
        if leftovers:
            with self._leftovers_lock:
                self._leftovers[name] = leftovers.union(self._leftovers.get(name, ()))

    def _write_node(self, name: str) -> None:
        # Read the leftovers first, so that the Node is at least as new as they are.
        with self._leftovers_lock:
            leftovers = self._leftovers.pop(name, frozenset())
        try:
            self._node_writer.reconcile(name, self._nodes.get(name), leftovers)
        except Failure:
            self._add_leftovers(name, leftovers)
            raise

    def _rule_changed(self, old: RuleObject | None, new: RuleObject | None) -> None:
        if self._synced.is_set():
            self._refresh_rules()
        if new and old and old.metadata.generation == new.metadata.generation:
            self._status_is_due(new.metadata.name)  # mostly the echo of our own write
        elif new:
            self._rule_queue.add(new.metadata.name)

    def _refresh_rules(self) -> None:
        if self._results.set_rules(self._rules.items, self._node_names):
            for name in self._node_names():
                self._node_queue.add(name)
            for rule in self._results.rules():
                self._status_is_due(rule.name)

    def _node_names(self) -> list[str]:
        return [node.metadata.name for node in self._nodes.items()]

    def _status_is_due(self, rule: str) -> None:
        self._rule_queue.add(rule, _BATCH_SECONDS * max(1, self._node_count / 1000))

    def _defer(self, work: Callable[[], object]) -> None:
        """Queue an Event. Events have one worker, so that in a burst taints get most of the rate limit."""
        if self._event_slots.acquire(blocking=False):
            self._event_queue.add(work)
        else:
            work()

    def _write_event(self, work: Callable[[], object]) -> None:
        self._event_slots.release()
        work()

    def _write_rule(self, name: str) -> None:
        if (source := self._rules.get(name)) and not self._rule_writer.reconcile(source):
            self._status_is_due(name)


def _build_writers(
    context: Context,
    client: Client,
    on_stale_status: Callable[[str], None],
    defer: Callable[[Callable[[], object]], object],
) -> tuple[Results, NodeWriter, RuleWriter]:
    results, events = Results(context.metrics), Events(client, context.clock)
    return (
        results,
        NodeWriter(client, events, results, on_stale_status, defer, dry_run=context.dry_run),
        RuleWriter(client, events, results, context.clock, dry_run=context.dry_run),
    )


def _problem_of(call: Callable[..., object], *arguments: object) -> Problem | None:
    try:
        call(*arguments)
    except Failure as failure:
        return failure.problem
    return None
