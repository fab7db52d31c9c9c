"""Works out which conditions for a VM's deletion hold, without the cloud. It does no I/O.

It has no rule of its own. The vetoes are asked about what can be read now, and the record's verdict answers
for what only a pass can see. Whatever neither shows is unknown.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum
from functools import cached_property
from types import MappingProxyType
from typing import NamedTuple

from mcm.api.guarded_cluster import ConditionType, GuardedStatus
from mcm.api.orphan_vm import Keeps, OrphanVM, OrphanVMStatus, State, Stop
from mcm.commands.explain.subject import Machines, Subject
from mcm.commands.status.overview import Overview, Presence
from mcm.controllers.orphans.judging.verdicts import KEPT_MESSAGE, OWNED, VETO_REASONS, Kind, Reason
from mcm.controllers.orphans.policy import Deletion
from mcm.controllers.orphans.quarantine import describe_quarantine, next_step
from mcm.controllers.orphans.recording.plan import WHY_IT_WAITS
from mcm.driver import VM, PowerState, Resource, ResourceKind
from mcm.kube.api import Wire
from mcm.model import Snapshot
from mcm.safety.paths import APPROVED, DELETE_ORPHAN, Step
from mcm.safety.vetoes import Evidence, Objection, Veto
from mcm.text import format_time, parse_duration, parse_time


class Basis(StrEnum):
    NOW = "now"
    LAST_PASS = "last pass"


class Condition(Wire, frozen=True):
    name: str
    text: str
    holds: bool | None
    """None if it cannot be known."""
    as_of: Basis | None
    detail: str


class _Answer(NamedTuple):
    holds: bool | None
    as_of: Basis | None = None
    detail: str = ""


_ABSENCE_OF = MappingProxyType(
    {
        Veto.MACHINE: ("Unclaimed", "no Machine claims it"),
        Veto.NODE: ("NoLiveNode", "it has no live Node"),
        Veto.KEEP: ("NotKept", "nobody keeps it"),
        Veto.QUARANTINE: ("QuarantineOver", "its quarantine is over"),
        Veto.APPROVAL: ("Approved", "it is approved, or need not be"),
        Veto.PAUSE: ("NotPaused", "the cluster is not paused"),
        Veto.PROTECTION: ("NotProtected", "the cloud does not protect it"),
        Veto.OWNER: ("NoOtherOwner", "it has no other owner"),
    }
)
"""The name and wording of each veto's condition. A veto that has none is still listed."""
_COVERED_BY = MappingProxyType(
    {
        Veto.TERMINATING_MACHINE: Veto.MACHINE,
        Veto.CORDONED_NODE: Veto.NODE,
        Veto.KEEP_TAG: Veto.PROTECTION,
    }
)
_NOT_FOR_VMS = frozenset((Veto.PERSISTENT_VOLUME, Veto.SERVICE))
_DOUBTS = frozenset(
    each for each in Reason if each.kind == Kind.HOLD and each not in VETO_REASONS.values()
) - {Reason.UNKNOWN_PROVIDER_ID}
"""The holds that come from no veto, and that an approval lifts."""


def _unknown(cause: str) -> _Answer:
    return _Answer(None, None, cause)


@dataclass(frozen=True, kw_only=True)
class Facts:
    """What has been read about one VM."""

    subject: Subject
    machines: Machines
    records: Sequence[OrphanVM]
    """Its cluster's."""
    elsewhere: Sequence[OrphanVM]
    """Other clusters' records of the VM."""
    elsewhere_unread: str
    overview: Overview
    now: datetime

    def conditions(self) -> Iterator[Condition]:
        """The vetoes that the collector obeys, and then what it asks for besides."""
        for veto in Veto:
            if not (veto in DELETE_ORPHAN.overrides or veto in _COVERED_BY or veto in _NOT_FOR_VMS):
                name, text = _ABSENCE_OF.get(veto, (veto.name, f"it is not so that {veto}"))
                yield Condition(name, text, *self._check_veto(veto))
        yield Condition("NotHeld", "no doubt or breaker holds it", *self._check_doubts())
        yield Condition("GraceOver", "its grace period is over", *self._check_grace())
        yield Condition("NotHeldElsewhere", "no other cluster holds it", *self._check_other_clusters())
        yield Condition("NotBlocked", "the cluster is not blocked", *self._check_block())
        yield Condition("ControllerRunning", "a controller is running", *self._check_controller())
        yield Condition("LastLook", "a last look finds it unchanged", *_unknown("only the cloud can tell"))

    @cached_property
    def _status(self) -> OrphanVMStatus:
        return self.subject.record.status if self.subject.record else OrphanVMStatus()

    @cached_property
    def _cluster(self) -> GuardedStatus:
        return self.overview.status(self.subject.cluster)

    @cached_property
    def _approved(self) -> bool:
        return self.subject.record is not None and self.subject.record.is_approved(self.now)

    @cached_property
    def _vm(self) -> VM:
        """The VM as far as its record describes it."""
        stopped = self._status.stop in (Stop.CONFIRMED, Stop.NOT_NEEDED)
        return VM(
            provider_id=self.subject.provider_id,
            machine_name=self.subject.machine,
            parts_only=self._status.parts_only,
            state=PowerState.STOPPED if stopped else PowerState.UNKNOWN,
        )

    def _check_veto(self, veto: Veto) -> _Answer:
        match veto:
            case Veto.MACHINE:
                return self._check_claims()
            case Veto.KEEP:
                return self._check_keep()
            case Veto.QUARANTINE:
                return self._check_quarantine()
            case Veto.APPROVAL:
                return self._check_approval()
            case Veto.PAUSE:
                return self._check_pause()
            case Veto.NODE if not self._cluster.has_target and self._status.reason != Reason.LIVE_NODE:
                return _unknown("no controller is known to read this cluster's Nodes")
            case Veto.PROTECTION if self._status.message.startswith(KEPT_MESSAGE):
                return _unknown("a pass does not look further than a keep")
        if veto in VETO_REASONS:
            return self._check_verdict(frozenset([VETO_REASONS[veto]]))
        return _unknown("only a pass can tell")

    def _objection(self, evidence: Evidence, *vetoes: Veto) -> Objection | None:
        """What these vetoes say. A Resource stands for the VM, because that needs no driver."""
        subject = self.subject
        vm = Resource(
            id=subject.provider_id,
            kind=ResourceKind.VM,
            region="",
            name=subject.machine,
            provider_id=subject.provider_id,
        )
        return evidence.objection(vm, frozenset(Veto) - frozenset(vetoes))

    def _check_verdict(self, against: frozenset[Reason]) -> _Answer:
        """Whether the last pass ruled these reasons out. It stops at the first that applies, safest first."""
        record, status, order = self.subject.record, self._status, list(Reason)
        if record is None:
            return _unknown("it has no record; `mcm scan --all` looks at the cloud")
        if record.closed:
            return _unknown("its record is closed; `mcm scan --all` looks at the cloud")
        if status.reason in against:
            return _Answer(False, Basis.LAST_PASS, self.overview.message_of(record))
        if status.reason not in order or status.missing_since or status.state == State.UNREACHABLE:
            return _unknown("the last pass did not list it")
        if order.index(Reason(status.reason)) < min(map(order.index, against)):
            return _unknown(f"a pass does not look further than {status.reason}")
        ready = self._cluster.condition(ConditionType.READY)
        if ready is None or ready.status != "True":
            return _unknown("the last pass is not known to have succeeded")
        return _Answer(True, Basis.LAST_PASS)

    def _check_claims(self) -> _Answer:
        snapshot = Snapshot(machines=tuple(each for _, each in self.machines.found), nodes=None)
        found = self._objection(
            Evidence(now=self.now, snapshot=snapshot), Veto.MACHINE, Veto.TERMINATING_MACHINE
        )
        theirs = found.claim.machine.provider_id if found and found.claim else ""
        if found and theirs.lower() in ("", self.subject.provider_id.lower()):
            return _Answer(False, Basis.NOW, found.cause)
        if self._status.reason == Reason.UNKNOWN_PROVIDER_ID:
            return self._check_verdict(frozenset([Reason.UNKNOWN_PROVIDER_ID]))
        judged = self._check_verdict(OWNED)
        # Only a driver knows whether two spellings are one VM. A verdict that names the other has asked it.
        if found and judged.holds is not False and theirs not in self._status.message:
            return _unknown(f"a Machine refers to {theirs}, which may be the same VM")
        if judged.holds and self.machines.unread:
            return _unknown(f"the Machines cannot be read ({self.machines.unread})")
        return judged

    def _check_keep(self) -> _Answer:
        record = self.subject.record
        kept = record and Keeps(self.records, self.now).covering(record.key, self._vm)
        if not kept:
            return _Answer(True, Basis.NOW)
        until = "for good" if kept.spec.keep else f"until {kept.spec.keep_until}"
        return _Answer(False, Basis.NOW, f"it is kept {until}")

    def _check_approval(self) -> _Answer:
        record, cluster = self.subject.record, self._cluster
        if record and self._approved:
            return _Answer(True, Basis.NOW, f"it was approved at {record.spec.approved_at}")
        if cluster.mode == Deletion.APPROVED:
            return _Answer(False, Basis.LAST_PASS, "only approved VMs are deleted")
        if wait := self._status.needs_approval:  # unlike its veto, this also shows during a keep
            cause = WHY_IT_WAITS.get(wait, "the breaker has held it")
            return _Answer(False, Basis.NOW, f"it needs an approval, because {cause}")
        if record and (found := self._objection(Evidence(now=self.now, records=[record]), Veto.APPROVAL)):
            return _Answer(False, Basis.NOW, found.cause)
        if cluster.mode == Deletion.AUTO:
            return _Answer(True, Basis.LAST_PASS, "deletion is automatic")
        return _unknown("the policy is not known")

    def _check_quarantine(self) -> _Answer:
        cluster, status = self._cluster, self._status
        if not cluster.mode:
            return _unknown("the policy is not known")
        waived = cluster.default_quarantine and (self._approved or status.needs_approval)
        seconds = parse_duration(cluster.quarantine) if cluster.quarantine and not waived else 0
        step = next_step(status, self._vm, self.now, seconds, approved=self._approved)
        if step == Step.DELETE:
            return _Answer(True, Basis.LAST_PASS, "" if status.quarantined_at else "none applies")
        if step is None or status.stop == Stop.REQUESTED:
            return _Answer(False, Basis.NOW, describe_quarantine(status))
        return _Answer(False, Basis.LAST_PASS, f"it is first stopped for {cluster.quarantine or 'a day'}")

    def _check_pause(self) -> _Answer:
        overview, cluster = self.overview, self.subject.cluster
        if pause := overview.pause(cluster):
            return _Answer(False, Basis.NOW, str(pause))
        if problem := overview.problem or overview.policy_problem:
            return _unknown(str(problem))
        return (
            _Answer(True, Basis.NOW) if cluster in overview.guarded else _unknown("it has no GuardedCluster")
        )

    def _check_doubts(self) -> _Answer:
        if self._approved:
            return _Answer(True, Basis.NOW, "the approval lifts these holds")
        if breaker := self.overview.breaker(self.subject.cluster):
            return _Answer(False, Basis.LAST_PASS, breaker)
        return self._check_verdict(_DOUBTS)

    def _check_grace(self) -> _Answer:
        if self._approved:
            return _Answer(True, Basis.NOW, "the approval lifts it")
        since, seconds = parse_time(self._status.orphan_since), self._status.grace_seconds
        if since is None or seconds is None:
            return _Answer(False, Basis.LAST_PASS, "it has not begun")
        end = since + timedelta(seconds=seconds)
        over = self.now >= end
        return _Answer(over, Basis.LAST_PASS, f"it {'ended' if over else 'ends'} at {format_time(end)}")

    def _check_other_clusters(self) -> _Answer:
        overridden = {*DELETE_ORPHAN.overrides, *(APPROVED if self._approved else ())}
        evidence = Evidence(now=self.now, records=self.elsewhere)
        if found := self._objection(evidence, *(each for each in Veto if each not in overridden)):
            return _Answer(False, Basis.NOW, found.cause)
        return _unknown(self.elsewhere_unread) if self.elsewhere_unread else _Answer(True, Basis.NOW)

    def _check_block(self) -> _Answer:
        if blocked := self.overview.blocked(self.subject.cluster):
            return _Answer(False, Basis.LAST_PASS, blocked)
        deletion = self._cluster.condition(ConditionType.AUTO_DELETION)
        if deletion is None:
            return _unknown("no pass is known")
        return (
            _unknown("the last pass was paused")
            if deletion.reason == "Paused"
            else _Answer(True, Basis.LAST_PASS)
        )

    def _check_controller(self) -> _Answer:
        controller = self.overview.controller(self.subject.cluster)
        if controller.presence == Presence.UNKNOWN:
            return _unknown(controller.message)
        return _Answer(controller.presence == Presence.RUNNING, Basis.NOW, controller.message)
