"""Readiness rules and Nodes, in a fake cluster or a real one."""

from typing import Any

from mcm.controllers.readiness.controller import NodeReadiness
from mcm.kube.api import ApiError, NotFound
from mcm.kube.fenced import FencedClient
from mcm.kube.resources import EVENTS, NODES
from mcm.kube.resources import NODE_READINESS_RULES as RULES
from mcm.runtime.metrics import MetricSet
from tests.support.contexts import new_context

KEY = "readiness.k8s.io/net"
TAINT = {"key": KEY, "effect": "NoSchedule"}
FINALIZER = "readiness.node.x-k8s.io/cleanup-taints"
BOOTSTRAPPED = "readiness.k8s.io/bootstrap-completed-"
REFUSED = ApiError("Node a", "patch was refused (422)")


def needs(*types, **fields):
    return [{"type": each, "requiredStatus": "True", **fields} for each in types]


class Scene:
    """By default a rule wants condition Net of the Nodes in pool a, and a Node is in that pool."""

    def __init__(self, client, clock):
        self.client, self.clock, self.metrics = client, clock, MetricSet()

    def controller(self, client=None, *, workers=2, dry_run=False):
        fenced = FencedClient(client or self.client, lambda: "", dry_run=dry_run)
        context = new_context(
            cluster="test",
            namespace="default",
            control=fenced,
            target=fenced,
            clock=self.clock,
            metrics=self.metrics,
            dry_run=dry_run,
        )
        return NodeReadiness(context, workers=workers)

    def run(self):
        assert self.controller().run_once() == []

    def add_rule(self, name="net", **spec):
        usual = {
            "conditions": needs("Net"),
            "enforcementMode": "continuous",
            "nodeSelector": {"matchLabels": {"pool": "a"}},
            "taint": TAINT,
        }
        return self.client.create(RULES, {"metadata": {"name": name}, "spec": usual | spec})["metadata"][
            "uid"
        ]

    def add_node(self, name, *, pool="a", taints=(), annotations=None, **conditions):
        metadata = {"name": name, "labels": {"pool": pool}, "annotations": annotations or {}}
        status = {"conditions": [{"type": type, "status": status} for type, status in conditions.items()]}
        self.client.create(NODES, {"metadata": metadata, "spec": {"taints": list(taints)}, "status": status})

    def report(self, name, at="2026-01-01T00:00:00Z", **conditions):
        listed = [
            {"type": key, "status": value, "lastHeartbeatTime": at} for key, value in conditions.items()
        ]
        self.client.patch(NODES, name, {"status": {"conditions": listed}}, status=True)

    def relabel(self, name, pool):
        self.client.patch(NODES, name, {"metadata": {"labels": {"pool": pool}}})

    def node(self, name):
        return self.client.get(NODES, dict[str, Any], name)

    def taints(self, name):
        return self.node(name)["spec"].get("taints", [])

    def annotations(self, name):
        return self.node(name)["metadata"].get("annotations", {})

    def tainted(self, key=KEY):
        nodes = self.client.list(NODES, dict[str, Any]).items
        return {
            node["metadata"]["name"]
            for node in nodes
            if any(taint["key"] == key for taint in node["spec"].get("taints", ()))
        }

    def rule(self, name="net"):
        try:
            return self.client.get(RULES, dict[str, Any], name)
        except NotFound:
            return None

    def status(self, rule="net"):
        return self.rule(rule).get("status", {})

    def evaluated(self, rule="net"):
        return {
            each["nodeName"]: each["taintStatus"] for each in self.status(rule).get("nodeEvaluations", ())
        }

    def failed(self, rule="net"):
        return {each["nodeName"]: each["reason"] for each in self.status(rule).get("failedNodes", ())}

    def events(self, reason):
        found = self.client.list(EVENTS, dict[str, Any], "default").items
        return [each for each in found if each["reason"] == reason]

    def samples(self, name="", **labels):
        found = (sample for family in self.metrics.collect() for sample in family.samples)
        return [
            each.value for each in found if each.name.endswith(name) and labels.items() <= each.labels.items()
        ]
