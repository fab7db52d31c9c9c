"""What saved classes, or a saved Cluster, give a sweep: the selector, the credentials and their keeps."""

from collections.abc import Sequence
from contextlib import suppress

from mcm.api.orphan_vm import OrphanVM
from mcm.cloud.calls import CloudCalls, Timeouts
from mcm.cloud.driver_inventory import DriverInventory
from mcm.cloud.inventory import AccountLimits, CloudAccount
from mcm.cloud.listing import list_cloud
from mcm.commands.sweep.search import Selector
from mcm.commands.sweep.witnesses import ClusterView, Witnesses
from mcm.driver import Inventory, InventoryDriver
from mcm.errors import Failure
from mcm.kube.api import NotFound
from mcm.kube.resources import ORPHAN_VMS
from mcm.kube.secrets import SecretKubeconfig, read_secret
from mcm.kube.server import ApiServer
from mcm.model import Binding, ScopeListing
from mcm.runtime.metrics import MetricSet
from mcm.runtime.ratelimit import RateLimits
from mcm.sources.base import DiscoveredCluster
from mcm.sources.connection import FileConnection, no_cluster_found


class SavedCluster:
    """Raises Failure unless the files hold one cluster, and all its classes can be listed."""

    def __init__(self, files: FileConnection, limits: AccountLimits) -> None:
        self._files, self._limits, self._found = files, limits, _find_only_cluster(files)
        self._cluster, self._clock = self._found.open(None), files.clock
        timeouts = Timeouts(listing=limits.list_timeout)
        self._calls = CloudCalls(files.clock, RateLimits(files.clock, limits.qps), MetricSet(), timeouts)
        self._scopes = self._list_scopes()

    def select(self, regions: Sequence[str] = (), networks: Sequence[str] = ()) -> Selector:
        bindings = [each.binding for each in self._scopes]
        # The name in the tags comes first. A namespace is a poor name: it may be `default`.
        name = _require_one({each.location.cluster for each in bindings} - {""})
        name = name or self._found.name.rpartition("/")[2]
        accounts = []
        for each in {(each.provider, each.location.account): each for each in bindings}.values():
            inventory: Inventory = DriverInventory(each.provider, name, self._list_scopes)
            if isinstance(each.driver, InventoryDriver):
                inventory = each.driver.inventory()
            if inventory.lists_by_region and not regions:
                regions = sorted({binding.location.region for binding in bindings} - {""})
            accounts.append(
                CloudAccount(inventory, each.provider, "", self._clock, self._limits, each.redactor)
            )
        return Selector(
            accounts=accounts,
            cluster=name,
            aliases=(self._found.name,),
            regions=regions,
            networks=networks,
            list_scopes=self._list_scopes,
            find_cluster=self._find_in,
        )

    def inform(self, witnesses: Witnesses) -> None:
        """Hand over the saved OrphanVMs and the cluster's own kubeconfig. Refuses a paused cluster."""
        control, clock, found = self._files.control, self._clock, self._found
        if paused := self._cluster.snapshot(wide=False).paused:
            raise Failure(
                "the input", f"{paused}, as after a move; if it is really gone, remove the pause there"
            )
        witnesses.remember("the input", control.list(ORPHAN_VMS, OrphanVM).items)
        if secret := found.kubeconfig_secret:
            with suppress(NotFound):
                read_secret(control, secret, found.namespace)
                kubeconfig = SecretKubeconfig(control, clock, secret, found.namespace)
                witnesses.own_servers["its saved kubeconfig"] = ApiServer(kubeconfig, clock)

    def _list_scopes(self) -> Sequence[ScopeListing]:
        listing = list_cloud(self._cluster.bindings, self._calls)
        if not listing.complete:
            raise Failure(listing.problems[0].object, listing.problems[0].message)
        self._scopes = listing.scopes
        return listing.scopes

    def _find_in(self, view: ClusterView) -> str:
        """A plugin's tags and provider IDs mean nothing to mcm, so its drivers compare them."""
        ours = {each.binding.scope for each in self._scopes}
        for source in (each for each in view.witness.sources if each.installed()):
            for other in source.discover(frozenset()).clusters:
                if other.name == self._found.name or ours & _read_scopes(other):
                    return "its MachineClasses" if other.name == other.namespace else "its Cluster"
        claims = (view.find_claim((vm for _, vm in each.vms), each.binding.vm_id) for each in self._scopes)
        return next(filter(None, claims), "")


def _find_only_cluster(files: FileConnection) -> DiscoveredCluster:
    fleet = files.finder.find()
    clusters = [each for each in fleet.clusters if not each.gone]
    _require_one({each.name for each in clusters})
    for problem in (*fleet.problems, *(() if clusters else (*fleet.skipped, no_cluster_found(files.finder)))):
        raise Failure(problem.object, problem.message)
    return clusters[0]


def _require_one(names: set[str]) -> str:
    if len(names) > 1:
        raise Failure(
            "the input", f"holds several clusters ({', '.join(sorted(names))}); sweep one at a time"
        )
    return next(iter(names), "")


def _read_scopes(found: DiscoveredCluster) -> set[str]:
    try:
        return {each.scope for each in found.open(None).bindings() if isinstance(each, Binding)}
    except NotFound:  # another cluster, which is half made or half gone
        return set()
