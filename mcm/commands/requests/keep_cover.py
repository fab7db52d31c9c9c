"""Whether a keep holds against Gardener's own collector, for `mcm keep` and `mcm restore` to say."""

from contextlib import suppress
from enum import Enum, auto

from mcm.api.guarded_cluster import GuardedStatus
from mcm.api.orphan_vm import OrphanVM
from mcm.cloud.calls import CloudCalls, Timeouts
from mcm.cloud.listing import list_cloud
from mcm.cloud.locks import can_lock, list_locks
from mcm.controllers.locks.presence import locking_holder
from mcm.controllers.locks.table import LOCKED
from mcm.driver import Lock
from mcm.errors import Failure
from mcm.model import Key
from mcm.runtime.metrics import MetricSet
from mcm.runtime.ratelimit import RateLimits
from mcm.sources.connection import Connection

_TIMEOUTS = Timeouts(listing=15)
"""The keep is stored by now, so a cloud that does not answer must not hold the command up."""


class Cover(Enum):
    NO_CONTROLLER = auto()
    """No controller is known to run vm-locks for the cluster."""
    LOCKED = auto()
    UNLOCKABLE = auto()
    NOT_YET = auto()
    UNKNOWN = auto()
    """A controller runs vm-locks, but this command cannot read the VM's lock."""


class KeepCover:
    """It lists the cloud only where vm-locks runs, and once for each cluster."""

    def __init__(self, connection: Connection) -> None:
        self._connection, clock = connection, connection.clock
        self._calls = CloudCalls(clock, RateLimits(clock, 20), MetricSet(), _TIMEOUTS, connection.runner)
        self._locks: dict[str, dict[Key, Lock]] = {}

    def of(self, record: OrphanVM, status: GuardedStatus, lease: str) -> Cover:
        """`status` is the cluster's, and `lease` its controller's as namespace/name, if it has one."""
        cluster = record.spec.cluster
        if not self._runs_vm_locks(status, lease):
            return Cover.NO_CONTROLLER
        if cluster not in self._locks:
            self._locks[cluster] = self._list_locks(cluster)
        lock = self._locks[cluster].get(record.key)
        if lock is None:
            return Cover.UNKNOWN
        return (
            Cover.LOCKED
            if lock in LOCKED
            else Cover.UNLOCKABLE
            if lock is Lock.UNSUPPORTED
            else Cover.NOT_YET
        )

    def _runs_vm_locks(self, status: GuardedStatus, lease: str) -> bool:
        namespace, _, name = lease.partition("/")
        if name:
            with suppress(Failure):
                return bool(
                    locking_holder(self._connection.control, name, namespace, self._connection.clock.now())
                )
        return status.locks is not None and not status.once

    def _list_locks(self, cluster: str) -> dict[Key, Lock]:
        finder = self._connection.finder
        locks: dict[Key, Lock] = {}
        if found := finder.cluster_of_namespace(cluster, finder.sources):
            for scope in list_cloud(found.open(None).bindings, self._calls).scopes:
                if not can_lock(scope.binding):
                    locks |= {key: Lock.UNSUPPORTED for key, _ in scope.vms}
                    continue
                with suppress(Failure):
                    locks |= list_locks(self._calls, scope)
        return locks
