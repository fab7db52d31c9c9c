"""`mcm run --controllers=node-readiness` at 1,000 Nodes: time from condition to untaint, and writes.

The command runs with its default rate limit. Writes are counted by the API server, refused ones too.
"""

import json
import statistics
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from mcm.controllers.readiness.evaluation import Node
from mcm.kube.resources import NODES
from mcm.kube.watches import Watches
from mcm.runtime.clock import SystemClock
from mcm.runtime.tasks import Tasks
from tests.benchmarks.costs import Controller
from tests.benchmarks.plane import Plane
from tests.support.readiness_scene import TAINT, Scene
from tests.support.waiting import eventually

WORKERS = 16


class Stopwatch:
    """Times each Node from just before its condition is sent until a watch shows it untainted."""

    def __init__(self, scene, tasks):
        self._scene, self._freed, self._changed = scene, {}, threading.Condition()
        eventually(Watches(scene.client, tasks).subscribe(tasks, NODES, Node, self._note).synced.is_set)

    def _note(self, old, new):
        if new and not new.spec.taints:
            with self._changed:
                self._freed.setdefault(new.metadata.name, time.monotonic())
                self._changed.notify_all()

    def report_ready(self, name):
        began = time.monotonic()
        self._scene.report(name, Net="True")
        return began

    def seconds(self, name, began):
        with self._changed:
            assert self._changed.wait_for(lambda: name in self._freed, 300), f"{name} is still tainted"
            return self._freed[name] - began


def writes(plane):
    """By resource. The benchmark itself writes only Nodes' status, which is left out."""
    written = plane.traffic().writes
    return Counter(
        node=written["nodes"], event=written["events"], status=written["nodereadinessrules/status"]
    )


def summary(seconds, written):
    return {
        "changes": len(seconds),
        "untaint_p50_ms": round(statistics.median(seconds) * 1000, 1),
        "untaint_p99_ms": round(statistics.quantiles(seconds, n=100, method="inclusive")[98] * 1000, 1),
        **{f"{name}_writes_per_change": round(written[name] / len(seconds), 3) for name in written},
    }


def measure(nodes=1000) -> dict:
    """A tenth of the Nodes become ready one after another, then the rest at once."""
    names = [f"node-{number:04}" for number in range(nodes)]
    singly, at_once = names[: nodes // 10], names[nodes // 10 :]
    tasks = Tasks(SystemClock())
    with Plane() as plane, tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(8) as pool:
        scene = Scene(plane.client, SystemClock())
        scene.add_rule()
        list(pool.map(lambda name: scene.add_node(name, taints=[TAINT], Net="False"), names))
        mcm = Controller(
            Path(folder) / "mcm.log",
            "--controllers=node-readiness",
            f"--node-concurrent-reconciles={WORKERS}",
            env={"KUBECONFIG": str(plane.kubeconfig)},
        )

        def settle(tainted):
            """Until the status and the Events have caught up. Returns the writes so far."""
            mcm.wait(
                lambda: list(scene.evaluated().values()).count("Present") == tainted, "the status", pause=0.2
            )
            mcm.wait(lambda: writes(plane)["event"] >= 2 * nodes - tainted, "the Events", pause=0.5)
            return writes(plane)

        try:
            before = settle(nodes)
            stopwatch = Stopwatch(scene, tasks)
            time.sleep(2)  # for the rate limit's bucket to fill

            list(pool.map(lambda name: scene.report(name, at="2026-01-01T00:05:00Z", Net="False"), names))
            time.sleep(3)  # longer than a status batch
            after_heartbeats = writes(plane)

            single = [stopwatch.seconds(name, stopwatch.report_ready(name)) for name in singly]
            after_single = settle(len(at_once))
            time.sleep(2)

            starts = list(pool.map(stopwatch.report_ready, at_once))
            burst = list(map(stopwatch.seconds, at_once, starts))
            after_burst = settle(0)
        finally:
            tasks.stop()
            mcm.kill()
    return {
        "nodes": nodes,
        "workers": WORKERS,
        "writes_per_heartbeat": (after_heartbeats - before).total() / nodes,
        "one_at_a_time": summary(single, after_single - after_heartbeats),
        "all_at_once": summary(burst, after_burst - after_single),
    }


if __name__ == "__main__":
    print(json.dumps(measure(), indent=2))
