"""Everything that `mcm run` can be told, apart from where its clusters are."""

from dataclasses import dataclass, field

from mcm.controllers.locks.rules import LockMode
from mcm.controllers.orphans.collector import Settings
from mcm.controllers.orphans.policy import Rules
from mcm.kube.lease import LeaseSettings

ORPHAN_VMS, NODE_READINESS, HEALTH_CHECKS = "orphan-vms", "node-readiness", "l4-health-checks"
VM_LOCKS = "vm-locks"


@dataclass(frozen=True, slots=True, kw_only=True)
class Config:
    """Times are in seconds."""

    controllers: tuple[str, ...] = (ORPHAN_VMS,)
    dry_run: bool = False
    lease: LeaseSettings | None = None
    """None to act without leader election."""
    rules: Rules = field(default_factory=Rules)
    orphans: Settings = field(default_factory=Settings)
    vm_locks: LockMode = LockMode.ALL
    cloud_qps: float = 20
    probe_period: float = 60
    probe_timeout: float = 30
    guard_period: float = 60
    safety_up: int = 2
    safety_down: int = 1
    creation_timeout: float = 1200
    node_workers: int = 4
