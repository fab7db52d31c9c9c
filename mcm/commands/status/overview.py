"""What the control cluster shows of the controllers: their GuardedClusters, and who holds their Leases."""

from enum import StrEnum

from mcm.api.guarded_cluster import (
    ConditionType,
    GuardedCluster,
    GuardedStatus,
    describe_process,
    guarded_name,
    namespace_of,
)
from mcm.api.orphan_vm import OrphanVM
from mcm.api.pause import Pause, PolicyPause
from mcm.controllers.orphans.policy import PolicyValues
from mcm.controllers.orphans.recording.plan import BLOCKED_NOTE
from mcm.errors import Failure, Problem
from mcm.kube.api import NotFound, Wire
from mcm.kube.lease import Lease, LeaseSettings, LeaseSpec
from mcm.kube.resources import GUARDED_CLUSTERS, LEASES
from mcm.sources.connection import Connection
from mcm.sources.policies import read_policy_pauses
from mcm.text import parse_time


class Presence(StrEnum):
    RUNNING = "Running"
    ABSENT = "Absent"
    UNKNOWN = "Unknown"


class ControllerState(Wire, frozen=True):
    presence: Presence
    message: str
    lease: str = ""
    holder: str = ""


def read_guarded_clusters(connection: Connection) -> dict[str, GuardedCluster]:
    """Read the objects that a controller would find, by cluster. Raises Failure."""
    stored = connection.control.list(GUARDED_CLUSTERS, GuardedCluster, connection.namespace).items
    return {
        each.spec.cluster: each
        for each in stored
        if (each.metadata.namespace, each.metadata.name)
        == (namespace_of(each.spec.cluster), guarded_name(each.spec.cluster))
    }


class Overview:
    """It only informs people, so a read that fails becomes `problem` or an unknown presence."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._leases: dict[str, ControllerState] = {}
        self.guarded: dict[str, GuardedCluster] = {}
        self.problem: Problem | None = None
        self._policy_pauses: dict[str, list[PolicyPause]] = {}
        self.policy_problem: Problem | None = None
        try:
            self.guarded = read_guarded_clusters(connection)
        except Failure as failure:
            self.problem = failure.problem
        try:
            self._policy_pauses = read_policy_pauses(connection.control, self.guarded, connection.clock.now())
        except Failure as failure:
            cause = f"{failure.problem.message}. A pause in an OrphanPolicy does not show"
            self.policy_problem = Problem(failure.problem.object, cause)

    def status(self, cluster: str) -> GuardedStatus:
        return self.guarded[cluster].status if cluster in self.guarded else GuardedStatus()

    def pauses(self, cluster: str) -> list[Pause]:
        """All that are in force: the cluster's own first, and then its policies'."""
        stored = self.guarded.get(cluster)
        own = stored and stored.pause_in_force(self._connection.clock.now())
        return [*([own] if own else []), *self._policy_pauses.get(cluster, ())]

    def pause(self, cluster: str) -> Pause | None:
        return next(iter(self.pauses(cluster)), None)

    def has_resumed(self, cluster: str) -> bool:
        """Whether the last pass was made in a pause that has ended since."""
        paused = self.status(cluster).condition(ConditionType.PAUSED)
        return bool(paused and paused.status == "True" and not (self.pause(cluster) or self.policy_problem))

    def message_of(self, record: OrphanVM) -> str:
        """A record's message, without its note of a pause that has ended."""
        message = record.status.message
        return message.partition(BLOCKED_NOTE)[0] if self.has_resumed(record.spec.cluster) else message

    def blocked(self, cluster: str) -> str:
        """Why the last pass could delete nothing, apart from a person's pause; empty if it could."""
        deletion = self.status(cluster).condition(ConditionType.AUTO_DELETION)
        return deletion.message if deletion and deletion.reason in ("Blocked", "NotJudged") else ""

    def breaker(self, cluster: str) -> str:
        """The breaker's message if it has tripped; empty if not."""
        condition = self.status(cluster).condition(ConditionType.BREAKER_TRIPPED)
        return condition.message if condition and condition.status == "True" else ""

    def policy(self, cluster: str) -> PolicyValues | None:
        status = self.status(cluster)
        return PolicyValues.of(status) if status.mode else None

    def conflict(self, cluster: str) -> str:
        """Names the two controllers that select the cluster; empty if there is only one."""
        holder, rival = self.status(cluster).holder, self.status(cluster).rival
        if not (holder and rival and rival.is_current(self._connection.clock.now())):
            return ""
        first, second = (describe_process(each.identity, each.lease) for each in (holder, rival))
        return f"{first} looks after it, and {second} also selects it. Narrow a selector, or stop one."

    def controller(self, cluster: str) -> ControllerState:
        """Whether a controller looks after this cluster now."""
        status = self.status(cluster)
        if status.lease:
            state = self._read_lease(status.lease)
            if not (status.once and state.presence == Presence.ABSENT):
                return state
        if status.once:
            return ControllerState(Presence.ABSENT, "the last run was `mcm run --once`", status.lease)
        if status.conditions:
            return ControllerState(Presence.UNKNOWN, "it runs without leader election, so it holds no Lease")
        # No status names a Lease, so try the one that `mcm run` takes by default.
        default = LeaseSettings(namespace=namespace_of(cluster))
        state = self._read_lease(f"{default.namespace}/{default.name}")
        if state.presence == Presence.RUNNING:
            return state
        if self.problem:
            return ControllerState(
                Presence.UNKNOWN, f"no GuardedCluster names its Lease, and {state.message}"
            )
        return ControllerState(Presence.ABSENT, "none has reported on this cluster")

    def _read_lease(self, lease: str) -> ControllerState:
        if lease not in self._leases:
            presence, message, holder = self._judge_lease(lease)
            self._leases[lease] = ControllerState(presence, message, lease, holder)
        return self._leases[lease]

    def _judge_lease(self, lease: str) -> tuple[Presence, str, str]:
        namespace, _, name = lease.partition("/")
        try:
            spec = self._connection.control.get(LEASES, Lease, name, namespace).spec
        except NotFound:
            spec = LeaseSpec()
        except Failure as failure:
            return Presence.UNKNOWN, str(failure), ""
        renewed, holder = parse_time(spec.renew_time), spec.holder_identity
        if not (holder and renewed):
            return Presence.ABSENT, f"nobody holds Lease {lease}", ""
        if spec.has_lapsed(self._connection.clock.now()):
            return Presence.ABSENT, f"Lease {lease} was last renewed at {spec.renew_time}", ""
        return Presence.RUNNING, f"{holder} holds Lease {lease}", holder
