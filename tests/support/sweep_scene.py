"""Sweeps of a fake account, with a fake cluster as their witness."""

from mcm.cloud.plugins import Plugins
from mcm.commands.sweep.changes import Pace
from mcm.commands.sweep.rules import SweepRequest
from mcm.commands.sweep.search import Selector
from mcm.commands.sweep.sweep import Sweep
from mcm.commands.sweep.witnesses import Witness, Witnesses
from mcm.kube.resources import ORPHAN_VMS
from mcm.sources.connection import ConnectionOptions
from mcm.testing import FakeClock, FakeCluster, FakeInventory
from tests.support.audit_scene import open_account


def add_keep(scene, provider, vm_id, uid):
    spec = {"cluster": scene.namespace, "provider": provider, "providerID": vm_id, "vmID": vm_id, "uid": uid}
    scene.put(ORPHAN_VMS, f"keep-{vm_id.rpartition('/')[2]}", {"spec": spec | {"keep": True}})


def witness_of(cluster, **fields):
    sources = ConnectionOptions().finder(cluster, "", Plugins()).sources
    return Witness(name="the seed", client=cluster, sources=sources, **fields)


class Account:
    """The swept cluster is `old`. Changes are made one at a time, so that their order is fixed."""

    def __init__(self, **options):
        self.clock, self.cloud = FakeClock(), FakeInventory(**options)
        self.seed = FakeCluster(self.clock)

    def build(self, regions=(), networks=(), **request):
        witnesses = Witnesses([witness_of(self.seed)], self.clock)
        accounts = [open_account(self.cloud, self.clock)]
        selector = Selector(accounts=accounts, cluster="old", regions=regions, networks=networks)
        return Sweep(selector, SweepRequest(**request), witnesses, self.clock, Pace(workers=1, timeout=60))

    def sweep(self, **request):
        job = self.build(**request)
        job.plan()
        return job.carry_out()

    def changed(self, change):
        return [id for each, id in self.cloud.changes if each == change]
