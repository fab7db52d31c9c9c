"""The cloud and the witness, what can happen to them, and the real sweep that runs against them."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from mcm.cloud.inventory import AccountLimits, CloudAccount
from mcm.cloud.plugins import Plugins
from mcm.commands.sweep.changes import SignOfLife
from mcm.commands.sweep.plan import Mode, SweepRequest
from mcm.commands.sweep.search import Selector
from mcm.commands.sweep.sweep import Sweep
from mcm.commands.sweep.witnesses import Probe, Witness, Witnesses
from mcm.driver import ManagedCluster, PowerState, Role, UnavailableError
from mcm.errors import Failure
from mcm.kube.api import Forbidden, Resource, Unreachable
from mcm.kube.resources import ORPHAN_VMS, PERSISTENT_VOLUMES
from mcm.sources.connection import ConnectionOptions
from mcm.testing import FakeClock, FakeCluster, FakeInventory
from tests.simulation.sweep.oracle import CLUSTER, WAIT, Oracle

EVERYTHING = ("leftovers", "all")
SHOOTS = Resource("core.gardener.cloud", "v1beta1", "shoots", "Shoot")
_LONG_AGO = datetime(2020, 1, 1, tzinfo=UTC)
_CHANGES = ("set_sweep_tag", "stop_resource", "start_resource", "delete_resource")


@dataclass(frozen=True)
class Setup:
    vms: int = 3
    """None of them makes it look like a hibernated shoot."""
    garden: bool = False
    managed: bool = False
    """It was an EKS cluster, and there is no witness but the service."""
    records_starts: bool = True
    shared_network: bool = False


class _Changes(list):
    """The fake appends to this just before each change takes effect."""

    def __init__(self, check):
        self.append = lambda change: check(*change)


class World:
    def __init__(self, setup):
        self.setup, self.clock = setup, FakeClock()
        self.cloud, self.seed = (
            FakeInventory(regions=("north",), lists_by_region=False),
            FakeCluster(self.clock),
        )
        self.oracle = Oracle(self)
        self.cloud.changes = _Changes(self.oracle.check_change)
        self.cloud.on_call(self._before_call)
        self._countdown, self._event, self._crashed, self._made = None, None, False, 0
        self._build_cluster()
        self.cloud.kinds = sorted({"vm", *(each.kind for each in self.cloud.resources.values())})
        self.cloud.managed_service = "EKS" if setup.managed else ""
        if setup.garden:
            self.seed.install(SHOOTS)

    def _build_cluster(self):
        add, cloud = self.add, self.cloud
        add("network", "vpc", network="vpc", shared=self.setup.shared_network)
        add("ip", "address", created=None), add("subnet", "subnet", network="vpc", taggable=False)
        add("nat-gateway", "nat", network="vpc", uses=("subnet", "address"))
        add("security-group", "nodes", network="vpc", uses=("front",))
        add("security-group", "front", network="vpc", uses=("nodes",))
        add("disk", "volume"), add("snapshot", "snapshot"), add("bucket", "bucket")
        add("load-balancer", "balancer", network="vpc", uses=("front",)), add("nic", "nic", network="vpc")
        add("nic", "undated", taggable=False, created=None)
        cloud.add("vm", "neighbour", "web"), cloud.add("disk", "its-volume", "web")
        for number in range(self.setup.vms):
            vm = self.add_vm(f"vm-{number}", role=Role.BASTION if number == 2 else Role.WORKER)
            cloud.add("disk", f"{vm}-boot", boot_disk=True), cloud.attach(f"{vm}-boot", vm, part=True)
        if self.setup.vms:
            # The others show no time until they are started again, as on OpenStack.
            cloud.change("vm-0", started=_LONG_AGO if self.setup.records_starts else None)
            add("disk", "data"), cloud.attach("data", "vm-0", part=True)

    def add(self, kind, id, **fields):
        return self.cloud.add(kind, id, CLUSTER, **{"created": _LONG_AGO} | fields).id

    def add_vm(self, id, **fields):
        managed_by = "EKS" if self.setup.managed else ""
        return self.add("vm", id, network="vpc", uses=("subnet", "nodes"), managed_by=managed_by, **fields)

    # The person at the command line

    def run(self, mode, flags=EVERYTHING, *, dry_run=False):
        """Returns the result, or None if the sweep was refused."""
        request = SweepRequest(
            mode=Mode(mode),
            wait=timedelta(seconds=WAIT),
            leftovers="leftovers" in flags,
            include=set(flags),
            dry_run=dry_run,
            workers=1,
            timeout=1,
        )
        account = CloudAccount(self.cloud, "fake", "", self.clock, AccountLimits(qps=1e9))
        sources = ConnectionOptions().finder(self.seed, "", Plugins()).sources
        servers = [] if self.setup.managed else [Witness(name="the seed", client=self.seed, sources=sources)]
        witnesses = Witnesses(servers, self.clock, Probe(timeout=1))
        sweep = Sweep(Selector(accounts=[account], cluster=CLUSTER), request, witnesses, self.clock)
        self.oracle.begin_run(mode, flags, dry_run)
        result = None
        try:
            sweep.plan()
            result = None if dry_run else sweep.carry_out()
        except SignOfLife:
            self.oracle.seen["sign of life"] += 1
        except Failure:
            pass
        self.oracle.end_run(is_complete=result is not None and not result.problems, has_crashed=self._crashed)
        self._countdown, self._crashed = None, False
        return result

    def at_change(self, number, event):
        """In the next run, let `event` happen just before the driver's change of this number."""
        self._countdown, self._event = number, event

    def crash(self):
        """Nothing that the running sweep does has any effect from now on."""
        self._crashed = True

    def _before_call(self, member, about):
        if member in _CHANGES and self._countdown is not None:
            self._countdown -= 1
            if self._countdown == -1:
                self._event()
        if self._crashed:
            raise UnavailableError("the process has crashed")

    # Everybody else. Each takes an ID if it needs one, and does nothing if that is gone.

    def elapse(self, seconds):
        self.clock.advance(seconds)

    def start_vm(self, id):
        if (vm := self._touch(id)) and vm.state is PowerState.STOPPED:
            started = self.clock.now() if self.setup.records_starts else None
            self.oracle.note_start(vm)
            self.cloud.change(id, state=PowerState.RUNNING, started=started)

    def stop_vm(self, id):
        if self._touch(id):
            self.cloud.change(id, state=PowerState.STOPPED)

    def create(self, kind):
        self._touch("")
        self._made += 1
        id, now = f"new-{self._made}", self.clock.now()
        self.oracle.note_creation(
            self.add_vm(id, created=now) if kind == "vm" else self.add(kind, id, created=now)
        )

    def attach_foreign_disk(self, id):
        if vm := self._touch(id):
            self._made += 1
            self.cloud.add("disk", f"foreign-{self._made}", attached_to=(id,))
            self.oracle.note_attachment(vm)

    def remove(self, id):
        if self._touch(id):
            self.cloud.remove(id)
            self.oracle.note_removal()

    def move_in(self):
        """Somebody puts something of their own into the cluster's network."""
        if self._touch("vpc"):
            self.cloud.add("nic", "lodger", network="vpc")

    def fail_next_start(self):
        """The cloud accepts it, and the VM stays stopped."""

        def accept(vm):
            del self.cloud.start_resource

        self.cloud.start_resource = accept

    def keep(self, id):
        if (vm := self._touch(id)) and not self.setup.managed:
            spec = {"cluster": "seed", "provider": "fake", "providerID": id, "vmID": id, "uid": vm.uid}
            self.seed.put(ORPHAN_VMS, id, {"spec": spec | {"keep": True}})
            self.oracle.note_veto(id)

    def restore_volume(self, id):
        if self._touch(id) and not self.setup.managed:
            self.seed.put(PERSISTENT_VOLUMES, id, {"spec": {"csi": {"volumeHandle": id}}})
            self.oracle.note_veto(id)

    def hide_volumes(self):
        if not self.setup.managed:
            self.seed.fail("list", "PersistentVolume", error=Forbidden("volumes", "denied"), times=None)
            self.oracle.note_veto("volume"), self.oracle.note_veto("data")
            self._touch("")

    def revive(self):
        if self.setup.managed:
            self.cloud.managed_clusters = [ManagedCluster(name=CLUSTER, region="north")]
        else:
            self.seed.add_class("pool", provider_spec={"tags": [f"kubernetes-io-cluster-{CLUSTER}"]})
        self.oracle.note_doubt("revived")

    def lose_witness(self):
        if self.setup.managed:
            self.cloud.fail("list_managed_clusters", UnavailableError("it is down"), times=None)
        else:
            self.seed.fail("ping", error=Unreachable("API server", "answered 503"), times=None)
        self.oracle.note_doubt("no witness")

    def _touch(self, id):
        """Nothing happens in the same second as a mark, whose time is rounded."""
        self.clock.advance(2)
        self.oracle.note_event()
        return self.cloud.resources.get(id)
