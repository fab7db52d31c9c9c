"""Audits of a fake account, for the tests of the auditor and of its reports."""

from datetime import UTC, datetime

from mcm.cloud.inventory import AccountLimits, CloudAccount
from mcm.cloud.plugins import Plugins
from mcm.commands.audit.auditor import Auditor
from mcm.commands.audit.prices import CloudPrices
from mcm.commands.audit.scope import AuditRequest
from mcm.driver import Charge
from mcm.sources.known import read_known_clusters
from mcm.testing import FakeClock, FakeInventory

HOSTILE = '=cmd|"</td><img src=x onerror=alert(1)><script>alert(1)</script>[a](http://x)\n\x1b[2J@team'


def open_account(inventory, clock, selector=""):
    return CloudAccount.open(Plugins({"fake": inventory}), "fake", selector, clock, AccountLimits())


def audit(inventory, *, known=(), cache=None, clock=None, auditor=None, **request):
    """Prices come from the fake if there is a `cache` folder. `auditor` holds further fields of Auditor."""
    clock = clock or FakeClock()
    fields = {
        "open_account": lambda selector: open_account(inventory, clock, selector),
        "known": read_known_clusters({}, known),
        "prices": CloudPrices(cache, clock) if cache else None,
    }
    return Auditor(clock=clock, **(fields | (auditor or {}))).audit(AuditRequest(provider="fake", **request))


def add_worker(inventory, name, cluster, size="small", **fields):
    """Add a VM with a 50 GiB disk and a NIC, neither of which has a mark of its own."""
    created = datetime(2026, 3, 1, tzinfo=UTC)
    vm = inventory.add("vm", name, cluster, size=size, charges=(Charge(size),), created=created, **fields)
    disk = inventory.add(
        "disk", f"{name}-disk", region=vm.region, size="50 GiB", boot_disk=True, charges=(Charge("ssd", 50),)
    )
    nic = inventory.add("nic", f"{name}-nic", region=vm.region, charges=())
    for part in (disk, nic):
        inventory.attach(part.id, vm.id, part=True)


def busy_account():
    """`web` is meant to be known, `eks` is managed, and `old` has a load balancer with no price."""
    inventory = FakeInventory()
    inventory.prices = {"small": 70.0, "large": 1000.0, "ssd": 0.1}
    add_worker(inventory, "web-1", "web", tags={"team": "blue"})
    inventory.add("disk", "web-data", "web", charges=(Charge("ssd", 90),), tags={"team": "blue"})
    add_worker(inventory, "old-1", "old", "large", tags={"team": "red"})
    inventory.add("load-balancer", "old-ingress", "old")
    inventory.add("vm", "eks-1", "eks", managed_by="EKS", region="south", charges=(Charge("small"),))
    inventory.add("vm", "database", charges=(Charge("huge"),))
    return inventory
