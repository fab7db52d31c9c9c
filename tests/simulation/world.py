"""What is really so: the clusters, the VMs, who owns them, and which faults last.

The fakes get a rendering of it for the product to read. The oracle reads only what is stored here.
"""

import math
from collections import Counter
from dataclasses import replace

from mcm.driver import PowerState
from mcm.kube.api import Named
from mcm.kube.resources import MACHINE_CLASSES, MACHINES, SERVICES
from mcm.testing.cluster_api_scene import ClusterApiScene
from mcm.testing.fakes.clock import FakeClock
from mcm.testing.fakes.cloud_driver import FakeCloudDriver
from mcm.testing.fakes.cluster import FakeCluster
from mcm.testing.scenery import Scenery
from tests.simulation.facts import CAPI, CLUSTER_API, FLEETS, GARDENER, SCOPES, Instance, Machine, Node, owner


class World:
    def __init__(self, setup):
        self.clock = FakeClock()
        self.cluster = FakeCluster(self.clock)
        """The API server. It holds the Nodes too."""
        self.changes = Counter()
        """The number of writes to each kind."""
        self.cluster.on_call(self._count_change)
        self.news = {}
        """What a watch event tells whoever gets it, by its resource version."""
        self.clusters = FLEETS[setup.fleet]
        self.scopes = tuple(dict.fromkeys(scope for each in self.clusters for scope in each.scopes))
        self.present, self.paused = set(), set()
        self.drivers = {scope: FakeCloudDriver(scope) for scope in SCOPES}
        self.vms, self.machines, self.nodes = {}, {}, {}
        self.serial = self._names = 0
        self.parts = set()
        """The serials that are, or were, only parts."""
        self.vm_names, self.ever_terminating = set(), []
        """Each serial with each name that it has had, and each state of a terminating Machine."""
        self.lease_holder = None
        self.unusual = set()
        """What has happened so far that can make a VM wait for a person."""
        self._earlier = dict.fromkeys(SCOPES, ())

        # The faults that last
        self._lagging, self.omitted = {}, set()
        self.silent = False
        """The watches that reads make to catch up deliver nothing."""
        self.down = set()
        """`control` or `target`, for the API servers that do not answer."""
        self.targets = {}
        """`wrong` or `missing`, for the clusters whose kubeconfig is so."""
        self.refused = {}
        """The error that a list of all namespaces gets, by kind."""
        self.unserved = set()
        """The API groups for which discovery answers 404."""

        if CAPI in self.clusters:
            self.cluster.add_cluster_api_cluster("web", namespace=CAPI.namespace)
            self._scene = ClusterApiScene(self.cluster, self.clock, CAPI.namespace, "web")
        for cluster in self.clusters:
            self.add_cluster(cluster)
        places = [(cluster, scope) for cluster in self.clusters for scope in cluster.scopes]
        for number in range(setup.machines):
            self.add_healthy(*places[number % len(places)], node=setup.nodes)

    @property
    def now(self):
        return self.clock.monotonic()

    def new_name(self):
        self._names += 1
        return f"m{self._names}"

    def end_faults(self):
        self.catch_up()
        self.silent = False
        for fault in (self.down, self.targets, self.refused, self.unserved):
            fault.clear()
        for cluster in self.clusters:
            self.add_cluster(cluster)
            self.pause(cluster, False)

    def announce(self, news):
        """Say what the last write means."""
        self.news[self.cluster.list(SERVICES, Named).resource_version] = news

    def _count_change(self, verb, kind):
        if verb in ("create", "patch", "delete"):
            self.changes[kind] += 1

    # Clusters

    def listing_it(self, vm):
        return [each for each in self.clusters if vm.scope in each.scopes]

    def add_cluster(self, cluster):
        if cluster in self.present:
            return
        self.present.add(cluster)
        if cluster.api == CLUSTER_API:
            self._scene.create()
            return
        for scope in cluster.scopes:
            self._scenery(cluster).add_class(scope, provider_spec={"zone": scope})

    def remove_cluster(self, cluster):
        """Delete its classes or its Cluster. Its Machines, VMs and records stay."""
        if cluster not in self.present:
            return
        self.present.remove(cluster)
        self.paused.discard(cluster)
        if cluster.api == CLUSTER_API:
            self._scene.remove()
            return
        for scope in cluster.scopes:
            self.cluster.delete(MACHINE_CLASSES, scope, cluster.namespace)

    def pause(self, cluster, paused=True):
        """Set a Cluster's `spec.paused`."""
        if cluster.api == CLUSTER_API and cluster in self.present and paused != (cluster in self.paused):
            self.paused ^= {cluster}
            self._scene.pause(paused)
            if paused:
                self.announce(cluster)

    def _scenery(self, cluster):
        return Scenery(self.cluster, self.clock, cluster.namespace)

    # The cloud

    def launch(self, name, scope=None, id=None, **fields):
        self.serial += 1
        if fields.get("parts"):
            self.parts.add(self.serial)
        if fields.keys() & {"network", "team"}:
            self.unusual.add("lookalike")
        return self._put(
            Instance(self.serial, id or f"vm{self.serial}", scope or self.scopes[0], name, **fields)
        )

    def recreate(self, vm, **fields):
        return self.launch(vm.name, vm.scope, vm.id, **fields)

    def change(self, vm, **fields):
        if fields.get("protected"):
            self.unusual.add("request")
        return self._put(replace(self.vms[vm.id], **fields))

    def vanish(self, vm):
        del self.vms[vm.id]
        self.drivers[vm.scope].remove_machine(spell(vm.id))

    def exists(self, vm):
        return vm.id in self.vms and self.vms[vm.id].serial == vm.serial

    def runs(self, vm):
        return self.exists(vm) and self.vms[vm.id].running

    def unowned(self):
        return [vm for vm in self.vms.values() if not owner(vm, self.machines.values())]

    def lag(self, scope, *, backwards=False):
        """The scope's listing stands still from now on, or goes back to when it last began to lag."""
        present = tuple(self.drivers[scope].list_vms())
        self._lagging[scope] = self._earlier[scope] if backwards else present
        self._earlier[scope] = present
        self.unusual.add("restart")  # a stopped VM can seem to run

    def catch_up(self):
        self._lagging.clear()
        self.omitted.clear()

    def listing(self, scope):
        """The VMs as the driver shows them. The `original` of each is its Instance at that time."""
        vms = self._lagging[scope] if scope in self._lagging else self.drivers[scope].list_vms()
        return [vm for vm in vms if vm.original.serial not in self.omitted]

    def _put(self, vm):
        self.vms[vm.id] = vm
        self.vm_names.add((vm.serial, vm.name))
        driver = self.drivers[vm.scope]
        driver.add_machine(
            spell(vm.id),
            vm.name,
            uid=f"{vm.serial:04}",
            node_names=(f"node-{vm.id}",),
            protected=vm.protected,
            owner="a scaling group" if vm.foreign else "",
            deleting=vm.deleting,
            parts_only=vm.parts,
            network=vm.network,
            tags={"team": vm.team, "worker.gardener.cloud/pool": vm.pool},
            state=PowerState.RUNNING if vm.running else PowerState.STOPPED,
            original=vm,
        )
        if vm.unstoppable:
            driver.make_unstoppable(spell(vm.id))
        return vm

    # Machines and Nodes

    def add_healthy(self, cluster, scope, *, node):
        vm = self.launch(self.new_name(), scope, pool="new")
        self.claim(vm.name, vm, home=cluster, node=node)

    def create_machine(self, name, phase="", home=None):
        self._write(Machine(name, home or self._home(name), seeking=True), phase=phase)

    def crash_loop(self, name):
        """Cluster API has no such phase. Its nearest state is a machine that has no provider ID yet."""
        home = self._home(name)
        has = None if home.api == CLUSTER_API else self.machines[name].has
        self._write(Machine(name, home, has, seeking=True), phase="CrashLoopBackOff", provider_id=spell(has))

    def claim(self, name, vm, *, phase="Running", spelling=0, home=None, node=False):
        """Without a phase it is as a restore leaves it, and its controller has yet to look at it."""
        home = home or self._home(name, vm)
        phase = phase or ("Provisioned" if home.api == CLUSTER_API else "")
        if node:
            self.join(vm)
            self.unusual.add("node")
        machine = Machine(
            name, home, vm.id, seeking=not phase, joined=node and phase in ("Running", "Unknown")
        )
        self._write(machine, phase=phase, provider_id=spell(vm.id, spelling), node=f"node-{vm.id}" * node)

    def claim_by_node(self, name, vm, home=None):
        home = home or self._home(name, vm)
        self.join(vm)
        self.unusual.add("node")
        seeking = home.api == CLUSTER_API
        machine = Machine(name, home, vm.id, by_node=True, seeking=seeking, joined=not seeking)
        self._write(machine, node=f"node-{vm.id}")

    def change_phases(self, cluster, phase):
        """Move the cluster's Machines that have joined it to this phase."""
        for machine in list(self.machines.values()):
            if machine.home is cluster and machine.joined and not machine.by_node:
                wire = {"provider_id": spell(machine.has), "node": f"node-{machine.has}"}
                self._write(replace(machine, joined=phase in ("Running", "Unknown")), phase=phase, **wire)

    def garble(self, name):
        self._write(Machine(name, self._home(name), garbled=True), provider_id="other://?")

    def disown(self, name):
        home = self._home(name)
        self._write(Machine(name, home, garbled=home.api == GARDENER, seeking=home.api == CLUSTER_API))

    def terminate(self, name):
        """Delete a Gardener Machine in the ordinary way: its finalizer holds it until its VM is gone."""
        machine = self.machines[name]
        if machine.home.api != CLUSTER_API:
            self._set_finalizers(machine, ["machine.sapcloud.io/machine-controller-manager"])
            self._scenery(machine.home).remove_machine(name)
            self.machines[name] = replace(machine, terminating=True)
            self.ever_terminating.append(self.machines[name])

    def _set_finalizers(self, machine, finalizers):
        self.cluster.patch(
            MACHINES, machine.name, {"metadata": {"finalizers": finalizers}}, machine.home.namespace
        )

    def delete_machine(self, name):
        """The Machine vanishes at once, as in a restore of etcd."""
        machine = self.machines.pop(name)
        home = machine.home
        if machine.terminating:
            self._set_finalizers(machine, None)
            return
        (self._scene if home.api == CLUSTER_API else self._scenery(home)).remove_machine(name)

    def _home(self, name, vm=None):
        if name in self.machines:
            return self.machines[name].home
        return self.listing_it(vm)[0] if vm else self.clusters[0]

    def _write(self, machine, *, phase="Running", provider_id="", node=""):
        name, earlier = machine.name, self.machines.get(machine.name)
        if earlier and earlier.home is not machine.home:
            self.delete_machine(name)
        elif earlier and earlier.terminating:
            self.ever_terminating.append(machine := replace(machine, terminating=True))
        self.machines[name] = machine
        if machine.home.api == CLUSTER_API:
            self._scene.add_machine(name, provider_id, phase=phase or "Pending", node=node)
        else:
            self._scenery(machine.home).add_machine(name, phase=phase, provider_id=provider_id, node=node)
        if machine != earlier:
            self.announce(machine)

    def join(self, vm, *, ready=True, cordoned=False, with_id=True):
        self.nodes[vm.id] = Node(math.inf if ready else self.now, cordoned)
        provider_id = spell(vm.id, 1) if with_id else ""
        self.cluster.add_node(f"node-{vm.id}", provider_id=provider_id, ready=ready, cordoned=cordoned)

    def leave(self, vm):
        # A Machine that names its Node keeps it, or the cluster would look like the wrong one.
        if vm.id in self.nodes and not any(each.has == vm.id for each in self.machines.values()):
            del self.nodes[vm.id]
            self.cluster.remove_node(f"node-{vm.id}")


def spell(id, spelling=0):
    """One of the spellings of a VM's provider ID."""
    return (f"fake:///{id}", f"fake:///zone/{id}", f"FAKE:///{id.upper()}")[spelling % 3] if id else ""
