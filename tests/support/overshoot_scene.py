"""Deployments, sets and Machines for the overshooting tests, in a fake cluster or a real one."""

from mcm.controllers.guards.overshooting import Overshooting
from mcm.kube.resources import EVENTS, MACHINE_DEPLOYMENTS, MACHINE_SETS, MACHINES
from mcm.runtime.metrics import MetricSet
from tests.support.contexts import new_context

UNFREEZE = "safety.machine.sapcloud.io/unfreeze"
FROZEN = ("True", [("True", "OverShootingReplicaCount")])
THAWED = (None, [])
CONDITIONS = {MACHINE_SETS: "machineSetCondition", MACHINE_DEPLOYMENTS: "conditions"}


def value(metrics, name):
    samples = (sample for family in metrics.collect() for sample in family.samples)
    return sum(sample.value for sample in samples if sample.name == f"mcm_safety_{name}")


class Pools:
    def __init__(self, client, scene, clock):
        self.client, self.scene, self.clock = client, scene, clock
        self.metrics = MetricSet()
        self._sizes = {}

    def guard(self, *, period=60, up=2, down=1, dry_run=False, client=None):
        context = new_context(
            cluster=self.scene.namespace,
            namespace=self.scene.namespace,
            control=client or self.client,
            target=None,
            clock=self.clock,
            metrics=self.metrics,
            dry_run=dry_run,
        )
        return Overshooting(context, period=period, up=up, down=down)

    def add_deployment(self, name, *, replicas, strategy=None):
        spec = {
            "replicas": replicas,
            "strategy": strategy or {"rollingUpdate": {"maxSurge": 1}},
            "selector": {"matchLabels": {"pool": name}},
            "template": {"metadata": {"labels": {"pool": name}}},
        }
        self.scene.put(MACHINE_DEPLOYMENTS, name, {"spec": spec})

    def add_set(self, name, *, machines, replicas=1, deployment=None):
        metadata = {}
        if deployment:
            metadata = {"labels": {"pool": deployment}, **self._owned_by(MACHINE_DEPLOYMENTS, deployment)}
        spec = {"replicas": replicas, "template": {"metadata": {"labels": {"set": name}}}}
        self.scene.put(MACHINE_SETS, name, {"metadata": metadata, "spec": spec})
        self.scale(name, machines)

    def scale(self, name, machines):
        had, self._sizes[name] = self._sizes.get(name, 0), machines
        metadata = {"labels": {"set": name, "extra": "x"}, **self._owned_by(MACHINE_SETS, name)}
        for index in range(had, machines):
            self.scene.put(MACHINES, f"{name}-{index}", {"metadata": metadata})
        for index in range(machines, had):
            self.scene.remove_machine(f"{name}-{index}")

    def _owned_by(self, resource, name):
        uid = self.read(resource, name)["metadata"]["uid"]
        owner = {"apiVersion": resource.api_version, "kind": resource.kind, "name": name, "uid": uid}
        return {"ownerReferences": [owner | {"controller": True}]}

    def set_markers(self, resource, name, label, condition, reason="OverShootingReplicaCount"):
        conditions = [{"type": "Frozen", "status": "True", "reason": reason}] if condition else None
        body = {
            "metadata": {"labels": {"freeze": "True" if label else None}},
            "status": {CONDITIONS[resource]: conditions},
        }
        self.scene.put(resource, name, body)

    def ask_to_thaw(self, resource, name):
        self.scene.put(resource, name, {"metadata": {"annotations": {UNFREEZE: "True"}}})

    def read(self, resource, name):
        return self.client.get(resource, dict, name, self.scene.namespace)

    def asks(self, resource, name):
        return UNFREEZE in self.read(resource, name)["metadata"].get("annotations", {})

    def markers(self, resource, name):
        body = self.read(resource, name)
        conditions = body.get("status", {}).get(CONDITIONS[resource], [])
        frozen = [(each["status"], each["reason"]) for each in conditions if each["type"] == "Frozen"]
        return body["metadata"].get("labels", {}).get("freeze"), frozen

    def both(self, machine_set, deployment):
        return self.markers(MACHINE_SETS, machine_set), self.markers(MACHINE_DEPLOYMENTS, deployment)

    def events(self):
        return [each["reason"] for each in self.client.list(EVENTS, dict, self.scene.namespace).items]
