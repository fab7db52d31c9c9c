"""Sweeps of a fake account, with a fake cluster as their witness."""

from datetime import UTC, datetime

from mcm.cloud.plugins import Plugins
from mcm.commands.sweep.plan import Mode, SweepRequest
from mcm.commands.sweep.search import Selector
from mcm.commands.sweep.sweep import Sweep
from mcm.commands.sweep.witnesses import Witness, Witnesses
from mcm.kube.api import Resource
from mcm.kube.resources import ORPHAN_VMS
from mcm.sources.connection import ConnectionOptions
from mcm.testing import FakeClock, FakeCluster, FakeInventory
from tests.support.audit_scene import open_account

DAY = 86400
LONG_AGO = datetime(2020, 1, 1, tzinfo=UTC)
SHOOTS = Resource("core.gardener.cloud", "v1beta1", "shoots", "Shoot")
EVERYTHING = {"leftovers": True, "include": {"all"}}


def add_keep(scene, provider, vm_id, uid, machine=""):
    spec = {"cluster": scene.namespace, "provider": provider, "providerID": vm_id, "vmID": vm_id, "uid": uid}
    body = {"spec": spec | {"keep": True}} | ({"status": {"machine": machine}} if machine else {})
    scene.put(ORPHAN_VMS, f"keep-{vm_id.rpartition('/')[2]}", body)


def witness_of(cluster):
    sources = ConnectionOptions().finder(cluster, "", Plugins()).sources
    return Witness(name="the seed", client=cluster, sources=sources)


class Account:
    """Changes are made one at a time, so that their order is fixed."""

    def __init__(self, cluster="old", **options):
        self.cluster, self.clock, self.cloud = cluster, FakeClock(), FakeInventory(**options)
        self.seed = FakeCluster(self.clock)
        self.witnesses = [witness_of(self.seed)]

    def add(self, kind, id, **fields):
        return self.cloud.add(kind, id, self.cluster, **{"created": LONG_AGO} | fields)

    def build(self, regions=(), networks=(), **request):
        accounts = [open_account(self.cloud, self.clock)]
        selector = Selector(accounts=accounts, cluster=self.cluster, regions=regions, networks=networks)
        request = SweepRequest(workers=1, timeout=60, **request)
        return Sweep(selector, request, Witnesses(self.witnesses, self.clock), self.clock)

    def sweep(self, **request):
        job = self.build(**request)
        job.plan()
        return job.carry_out()

    def delete(self, after=DAY + 1, **request):
        self.clock.advance(after)
        return self.sweep(mode=Mode.DELETE, **request)

    def now(self, **request):
        return self.sweep(mode=Mode.NOW, **request)

    def changed(self, change):
        return [id for each, id in self.cloud.changes if each == change]

    @property
    def deleted(self):
        return self.changed("delete")


def reasons(result):
    return {each.resource.id: each.reason for each in result.plan.items}
