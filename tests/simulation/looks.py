"""The records in which the oracle notes what each collector has been shown."""

import math
from dataclasses import dataclass, field

from tests.simulation.facts import Pause


@dataclass(eq=False)
class Look:
    """What was true at each read of one pass. A field is None until that read is answered."""

    started: float
    listed: dict = field(default_factory=dict)
    scopes: set = field(default_factory=set)
    machines: list | None = None
    """The cluster's own."""
    claims: list = field(default_factory=list)
    """The Machines of all reads. A pass can read twice, and must honour both reads."""
    latest_claims: dict = field(default_factory=dict)
    unread: list = field(default_factory=list)
    """The Machines that existed but that no read asked for."""
    covered: set = field(default_factory=set)
    """The APIs whose Machines were read in all namespaces, or that this process has never been shown."""
    nodes: dict | None = None
    keeps: list | None = None
    once_kept: frozenset = frozenset()
    approvals: dict = field(default_factory=dict)
    stored_approvals: set = field(default_factory=set)
    """The VMs whose approval no earlier pass has removed from the record."""
    recorded_suspects: dict = field(default_factory=dict)
    without_status: set = field(default_factory=set)
    twin_records: dict = field(default_factory=dict)
    """The records of the other cluster that lists the same VMs."""
    paused: bool = False
    """Cluster API has paused the Cluster."""
    pause: Pause | None = None
    pause_read: bool = False
    policies: tuple | None = None
    env: str | None = None
    """The cluster's label."""
    failed: bool = False
    news: list = field(default_factory=list)
    """What watches and probes have reported since the read began."""
    began: float = math.inf
    machines_at: float = math.inf
    ended: float = math.inf
    newest_vm: int = 0

    # What follows, once the pass has read everything
    concluded: bool = False
    suspects: dict = field(default_factory=dict)
    claimed: list = field(default_factory=list)
    restarted: set = field(default_factory=set)
    stopped: set = field(default_factory=set)
    accounted_for: set = field(default_factory=set)
    unwritten: set = field(default_factory=set)
    """VMs whose record somebody else changed under this pass."""
    disturbed: bool = False
    """It may not have been able to write what it saw."""

    @property
    def complete(self):
        return not self.failed and self.machines is not None and self.keeps is not None


@dataclass(eq=False)
class View:
    """What one collector has been shown. A new term as leader, or a cluster that returns, gets a new one."""

    identity: str
    once: bool
    cluster: object
    current: Look | None = None
    last: Look | None = None
    """The latest look that has begun to read the cluster."""
    orphan_since: dict | None = None
    suspects: dict = field(default_factory=dict)
    ended_approvals: set = field(default_factory=set)
    listed: dict = field(default_factory=dict)
    """The last good listing of each scope."""
    seen_owned: set = field(default_factory=set)
    """The VMs that it has seen owned since it last stopped them."""
    waiting: set = field(default_factory=set)
    """The VMs that have needed a person since a Machine last claimed them."""
    requests: list = field(default_factory=list)
    """The keeps and the pause of its last complete look."""
    doubts_target: bool = False
    down_since: float | None = None
    outage: bool = False
    keeps_hidden: bool = False
    """This process has never been allowed to read other namespaces' keeps."""
    working: int = 0
    earlier: list = field(default_factory=list)
    """Of `vm-locks`: its recent looks, each of which can justify an unlock."""
    collector: "View | None" = None
    """Of `vm-locks`: the view of its cluster's collector, with which it shares the probe."""

    def tell(self, news):
        for look in self.earlier or filter(None, [self.last]):
            look.news.append(news)

    def disturb(self):
        if self.current:
            self.current.disturbed = True


@dataclass(frozen=True)
class Removal:
    """A deletion or a stop that took effect."""

    vm: object
    at: float
    by: View
    approved: bool
    ledger: int


@dataclass
class Stored:
    """What a later process can be held to: only what a pass was able to write into the records."""

    since: dict = field(default_factory=dict)
    suspects: dict = field(default_factory=dict)
    waiting: set = field(default_factory=set)
    doubts_target: set = field(default_factory=set)
    stop_recorded: set = field(default_factory=set)
    """The VMs whose stop is in a record that no person has deleted since."""
    quarantined_at: dict = field(default_factory=dict)
    longest_grace: dict = field(default_factory=dict)
    longest_quarantine: dict = field(default_factory=dict)
    """By the serial and the recorded beginning."""
    seen_stopped: set = field(default_factory=set)
    restarted: set = field(default_factory=set)
    listed_in: dict = field(default_factory=dict)
    """The scope and number of the last listing that had each VM."""
