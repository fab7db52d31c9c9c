"""The real finder and collectors over a fake management cluster and one fake cloud account."""

import contextlib
from types import SimpleNamespace

from mcm.cloud.plugins import Plugins
from mcm.controllers.orphans.collector import Settings
from mcm.controllers.orphans.policy import Deletion, Rules
from mcm.driver import hookimpl
from mcm.errors import Failure
from mcm.kube.api import guess_resource
from mcm.kube.resources import ORPHAN_VMS
from mcm.operator.config import Config
from mcm.sources.base import Access
from mcm.sources.connection import ConnectionOptions
from mcm.sources.finder import Finder
from mcm.testing.fakes.clock import FakeClock
from mcm.testing.fakes.cluster import FakeCluster
from mcm.testing.fakes.driver import FakeDriver
from mcm.testing.loop import ManualOperator
from tests.support.cluster_api_scene import Workload, management_cluster


class Rbac:
    """The control cluster, less the lists in `denied`: (resource, namespace) -> the error."""

    def __init__(self, client):
        self._client, self.denied = client, {}

    def __getattr__(self, name):
        return getattr(self._client, name)

    def watch(self, resource, namespace, since, seconds):
        return self._client.watch(resource, namespace, since, 0)

    def list(self, resource, into, namespace="", **options):
        if error := self.denied.get((resource.qualified, namespace)):
            raise error
        return self._client.list(resource, into, namespace, **options)


class Bench:
    def __init__(self, version="v1beta2"):
        self.clock = FakeClock()
        self.control = management_cluster(self.clock, version)
        self.rbac = Rbac(self.control)
        self.target = FakeCluster(self.clock)
        self.cloud = FakeDriver()

    @hookimpl
    def mcm_cluster_api_driver(self, cluster, references):
        if cluster.kind not in ("AWSCluster", "GCPCluster", "AzureCluster", "AWSManagedControlPlane"):
            return None
        if identity := cluster.spec.get("identityRef"):
            references.identity(identity["kind"], identity["name"], identity.get("namespace", ""))
        return self.cloud

    @hookimpl
    def mcm_driver(self, machine_class):
        return self.cloud

    def cluster(self, namespace="team", name="prod", provider="GCP", infra=None, **spec):
        return Workload(self.control, namespace, name, provider).create(infra or {"region": "one"}, **spec)

    def install(self, group, kind):
        self.control.install(resource := guess_resource(group, "v1beta2", kind))
        return resource

    def vms(self, *names):
        for name in names:
            self.cloud.add_machine(f"fake:///{name}", name)

    @property
    def deleted(self):
        return sorted(vm.provider_id.removeprefix("fake:///") for vm in self.cloud.deleted)

    def records(self):
        return {
            each["status"]["machine"]: each["status"] for each in self.control.list(ORPHAN_VMS, dict).items
        }

    def finder(self, api="auto", **access):
        return Finder(Access(control=self.rbac, plugins=Plugins({"bench": self}), **access), api)

    def collector(self, name="team/prod", *, grace=0, cache=0, api="auto", namespace="", **options):
        config = Config(
            rules=Rules(deletion=Deletion.AUTO, grace=grace, quarantine=0),
            orphans=Settings(cache_check_period=cache),
            cloud_qps=1e6,
        )
        where = ConnectionOptions(
            namespace=namespace, all_namespaces=not namespace, machine_api=api, **options
        )
        plugins = Plugins({"bench": self})
        manual = ManualOperator(self.rbac, self.clock, plugins, config, where, target=self.target)
        with contextlib.suppress(Failure):  # the other machine API may be unreadable
            manual.operator.supervisor.sync()
        return SimpleNamespace(run_pass=lambda: manual.run_pass(str(name)), manual=manual)

    def run_pass(self, name="team/prod", **options):
        return self.collector(name, **options).run_pass()


def reasons(outcome):
    findings = outcome.assessment.findings.values()
    return {each.vm.provider_id.removeprefix("fake:///"): each.verdict.reason for each in findings}
