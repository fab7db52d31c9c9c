"""The records in which the world states what is true. The oracle reads these, and nothing of the product."""

from dataclasses import dataclass

HOUR, DAY = 3600, 86400
GARDENER, CLUSTER_API = "machine.sapcloud.io", "cluster.x-k8s.io"


@dataclass(frozen=True, slots=True, eq=False)
class Cluster:
    name: str
    api: str
    scopes: tuple = ()

    @property
    def namespace(self):
        return self.name.partition("/")[0]

    def __repr__(self):
        return self.name


MAIN = Cluster("default", GARDENER, ("east", "west"))
TWIN = Cluster("twin", GARDENER, ("east",))
"""It has the same tags as MAIN, so both list the same VMs."""
CAPI = Cluster("capi/web", CLUSTER_API, ("north",))
STRANGER = Cluster("stranger", GARDENER)
"""A namespace that has Machines but no class, so no collector runs for it."""
SCOPES = (*MAIN.scopes, *CAPI.scopes)
FLEETS = {"one": (MAIN,), "all": (MAIN,), "twins": (MAIN, TWIN), "capi": (CAPI,), "both": (MAIN, CAPI)}
"""The fleet `one` is run with `--namespace`, and the others with `--all-namespaces`."""


@dataclass(frozen=True, slots=True)
class Setup:
    mode: str = "run"
    """`run`, `once`, or `mixed` for processes of either kind."""
    fleet: str = "one"
    grace: int = 600
    period: int = 300
    quarantine: int = 0
    limits: tuple = (3, 20, 50)
    """The breaker's count, percentage and limit."""
    deletion: str = "auto"
    """`auto`, `approved`, or empty for the default."""
    watches: str = "never"
    """When events arrive: `prompt`, `late` (at a step of their own) or `never`."""
    cache_check: int = 0
    """For how long passes may end on a cache."""
    catch_up: bool = False
    """Whether a consistent read catches a copy up, however few objects there are."""
    locks: str = ""
    """`all` or `kept` to run `vm-locks`."""
    target: bool = True
    require_all: bool = False
    machines: int = 4
    nodes: bool = False
    """Whether the first Machines have Nodes."""

    def needs_approval(self, cluster):
        return self.deletion != "auto" or not self.target


@dataclass(frozen=True, slots=True)
class Instance:
    serial: int
    """Never used twice, whereas a re-created VM has the `id` of the one before it."""
    id: str
    scope: str
    name: str
    protected: bool = False
    foreign: bool = False
    deleting: bool = False
    parts: bool = False
    """Only a NIC or a disk exists."""
    network: str = "ours"
    team: str = "ours"
    """A tag that the operator sets."""
    pool: str = "old"
    """A tag that the machine API sets."""
    running: bool = True
    unstoppable: bool = False

    @property
    def untouchable(self):
        return self.protected or self.foreign or self.deleting

    def __repr__(self):
        return f"{self.id} (serial {self.serial}, {self.name!r} in {self.scope})"


@dataclass(frozen=True, slots=True)
class Machine:
    name: str
    home: Cluster
    has: str | None = None
    """The `id` of the VM that it runs on."""
    by_node: bool = False
    """It has no provider ID, and only the name of its Node says which VM it has."""
    seeking: bool = False
    """Its controller would adopt any VM of its name."""
    garbled: bool = False
    """It may have a VM of its name, under an ID that no driver can read, or that it has lost."""
    joined: bool = False
    """It names a Node, and is Running or Unknown."""
    terminating: bool = False


@dataclass(frozen=True, slots=True)
class Node:
    ready_until: float
    cordoned: bool = False


@dataclass(frozen=True, slots=True)
class Keep:
    cluster: Cluster
    vm: Instance
    until: float
    promised: bool
    """`mcm keep` reported success."""
    before_stop: bool
    """No stop of the VM had been recorded and was still under way."""

    def covers(self, vm):
        return self.vm.serial == vm.serial or (vm.parts and self.vm.id == vm.id)


@dataclass(frozen=True, slots=True, eq=False)
class Approval:
    given: float


@dataclass(frozen=True, slots=True, eq=False)
class Pause:
    """A person's `mcm pause`."""

    until: float


class Violation(AssertionError):
    def __init__(self, guarantee, detail):
        super().__init__(f"guarantee '{guarantee}' is broken: {detail}")
        self.guarantee = guarantee


def owner(vm, machines):
    for machine in machines:
        if machine.has == vm.id or (machine.seeking and machine.name == vm.name):
            return machine
    return None


def in_doubt(vm, machines):
    return any(machine.garbled and machine.name == vm.name for machine in machines)


def may_be_in_doubt(vm, machines):
    """A Machine that names only a Node puts its namesakes in doubt too, once that Node is gone."""
    return any((machine.garbled or machine.by_node) and machine.name == vm.name for machine in machines)
