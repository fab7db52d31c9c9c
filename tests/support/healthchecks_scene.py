"""The scene of the health-check tests, on a fake or a real API server."""

from types import MappingProxyType

from mcm.cloud.calls import CloudCalls
from mcm.cloud.health_checks import HEALTH_CHECK_TIMEOUTS, HealthCheckBinder
from mcm.cloud.plugins import Plugins
from mcm.controllers.healthchecks.controller import L4HealthChecks
from mcm.driver import MachineClass
from mcm.immutable import read_only
from mcm.kube.api import NotFound
from mcm.kube.fenced import FencedClient
from mcm.kube.resources import EVENTS, NAMESPACES, SERVICES
from mcm.model import ClassWithSecret
from mcm.runtime.clock import SystemClock
from mcm.runtime.metrics import MetricSet
from mcm.runtime.ratelimit import RateLimits
from mcm.testing.fakes.cluster import FakeCluster
from tests.support.contexts import new_context

# Spelled out, since they are a stored format.
OPT_IN = "safety.mcm.internal/health-check"
LINK = "safety.mcm.internal/health-check-link"
OWNER = "safety.mcm.internal/health-check-owner"
FINALIZER = "safety.mcm.internal/health-check-"


def a_class(name="pool", *, provider="Fake", spec=None, secret=None):
    machine_class = MachineClass(
        name=name, namespace="shoot", provider=provider, provider_spec=read_only(spec or {})
    )
    return ClassWithSecret(
        object=f"MachineClass shoot/{name}",
        machine_class=machine_class,
        secret=MappingProxyType(secret or {}),
    )


def fake_cluster():
    cluster = FakeCluster()
    cluster.put(NAMESPACES, "kube-system", {})
    return cluster


class Services:
    def __init__(self, plugin, classes, lock, client=None, namespace="default"):
        self.client, self.namespace = client or fake_cluster(), namespace
        self.plugins, self.classes, self.lock = Plugins({"cloud": plugin}), classes, lock
        self.metrics = MetricSet()
        self.refusal, self.rates = "", RateLimits(SystemClock(), 1e6)
        self._controller = self.controller()

    def controller(self, *, lock=None, dry_run=False, period=3600, client=None):
        client = FencedClient(client or self.client, lambda: "", dry_run=dry_run)
        context = new_context(
            cluster="shoot",
            namespace="shoot",
            control=client,
            target=client,
            clock=SystemClock(),
            metrics=self.metrics,
            dry_run=dry_run,
            refusal=lambda: self.refusal,
        )
        calls = CloudCalls(context.clock, self.rates, self.metrics, HEALTH_CHECK_TIMEOUTS)
        return L4HealthChecks(
            context,
            binder=HealthCheckBinder(calls, self.plugins, ambient=False),
            classes=lambda: self.classes,
            lock=lock or self.lock,
            period=period,
        )

    def run(self):
        return [str(problem) for problem in self._controller.run_once()]

    def settle(self):
        assert self.run() == []

    def add(self, name, kind="internal", *, metadata=None, **spec):
        annotations = {OPT_IN: kind} if kind else {}
        spec = {"type": "LoadBalancer", "ports": [{"port": 80}], **spec}
        metadata = {"name": name, "annotations": annotations, **(metadata or {})}
        self.client.create(SERVICES, {"metadata": metadata, "spec": spec}, self.namespace)

    def add_local(self, name, kind="internal", port=31000):
        self.add(name, kind, externalTrafficPolicy="Local", healthCheckNodePort=port)

    def edit(self, name, **spec):
        self.client.patch(SERVICES, name, {"spec": spec}, self.namespace)

    def annotate(self, name, key, value):
        self.client.patch(SERVICES, name, {"metadata": {"annotations": {key: value}}}, self.namespace)

    def drop_finalizers(self, name):
        self.client.patch(SERVICES, name, {"metadata": {"finalizers": None}}, self.namespace)

    def delete(self, name):
        self.client.delete(SERVICES, name, self.namespace)

    def get(self, name):
        try:
            return self.client.get(SERVICES, dict, name, self.namespace)
        except NotFound:
            return None

    def annotations(self, name):
        return self.get(name)["metadata"].get("annotations", {})

    def link(self, name):
        return self.annotations(name).get(LINK)

    def claims(self, name):
        return [each.removeprefix(FINALIZER) for each in self.get(name)["metadata"].get("finalizers", [])]

    def events(self, name, reason):
        events = self.client.list(EVENTS, dict, self.namespace).items
        return [e["message"] for e in events if (e["involvedObject"]["name"], e["reason"]) == (name, reason)]

    def states(self):
        gauge = next(each for each in self.metrics.collect() if each.name == "mcm_safety_l4_services")
        return {sample.labels["state"]: sample.value for sample in gauge.samples if sample.value}
