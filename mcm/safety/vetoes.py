"""The one list of what forbids a deletion, a stop or an unlock. It does no I/O."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple, Protocol

from mcm.api.orphan_vm import Keeps, OrphanVM, State
from mcm.driver import KEEP_TAG, VM, Resource, ResourceKind
from mcm.driver.last_look import describe_protection, has_keep_tag
from mcm.model import Key, ListedVM, Node, Snapshot, short_id
from mcm.safety.claims import Claim, Claims
from mcm.text import format_time, parse_time

NODE_MEMORY = timedelta(hours=1)
"""How long a Node that was Ready still counts as live."""

Target = ListedVM | Resource
"""What is to be changed: a VM of a `Driver`, or a resource of an inventory."""


class Veto(StrEnum):
    MACHINE = "a Machine claims it, or may do so"
    TERMINATING_MACHINE = "a Machine that is being deleted claims it"
    NODE = "it has a live Node"
    CORDONED_NODE = "it has a live Node that is cordoned"
    PERSISTENT_VOLUME = "a PersistentVolume or a VolumeSnapshotContent names it"
    SERVICE = "a Service names it"
    KEEP = "a person keeps it"
    QUARANTINE = "it is in quarantine"
    ENDED_QUARANTINE = "its quarantine is over, and its collector has yet to delete it"
    APPROVAL = "it waits for an approval"
    PAUSE = "its cluster is paused"
    KEEP_TAG = "it has the keep tag"
    PROTECTION = "a person has protected it in the cloud, or it is not a worker"
    OWNER = "it has another owner"


class Objection(NamedTuple):
    """A veto that applies to one target."""

    veto: Veto
    cause: str
    claim: Claim | None = None
    record: OrphanVM | None = None


class Referrers(Protocol):
    """One API server's PersistentVolumes, VolumeSnapshotContents and Services."""

    def find(self, resource: Resource) -> str: ...

    def find_unread(self, resource: Resource) -> str: ...


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """What one read has shown. Its methods raise Failure if a driver fails on a provider ID."""

    now: datetime
    cluster: str = ""
    """The cluster whose resources are to be changed, as their marks spell it."""
    snapshot: Snapshot = field(default_factory=lambda: Snapshot(machines=(), nodes=None))
    records: Sequence[OrphanVM] = ()
    paused: str = ""
    """Why that cluster must be left alone; empty if it is known not to be paused."""
    pauses: Mapping[str, str] = field(default_factory=dict)
    """Other clusters' pauses, by cluster. Each covers the VMs that its cluster has a record of."""
    references: Mapping[str, Referrers] = field(default_factory=dict)
    """By the name of each API server."""
    _claims: dict[object, Claims] = field(default_factory=dict, init=False, repr=False, compare=False)

    def objection(self, target: Target, overridden: Container[Veto] = ()) -> Objection | None:
        """The first veto that applies to the target and is not overridden."""
        if (paused := self.paused or self.snapshot.paused) and Veto.PAUSE not in overridden:
            return Objection(Veto.PAUSE, paused)
        terminating = Veto.TERMINATING_MACHINE not in overridden
        if isinstance(target, ListedVM):
            claims = self.claims(target.binding.vm_id, terminating=terminating)
            found = objections_to_vm(target.vm, target.key.vm_id, claims, self.now, self._holds_on(target))
        else:
            found = self._objections_to_resource(target, self.claims(short_id, terminating=terminating))
        return next((each for each in found if each.veto not in overridden), None)

    def claims(self, vm_id: Callable[[str], str | None], *, terminating: bool = True) -> Claims:
        """The Machines and Nodes, indexed by one driver's reading of provider IDs."""
        if (vm_id, terminating) not in self._claims:
            self._claims[vm_id, terminating] = Claims.index(self.snapshot, vm_id, terminating=terminating)
        return self._claims[vm_id, terminating]

    @cached_property
    def keeps(self) -> Keeps:
        return Keeps(self.records, self.now)

    @cached_property
    def _records_by_key(self) -> Mapping[Key, Sequence[OrphanVM]]:
        by_key = defaultdict(list)
        for record in self.records:
            by_key[record.key].append(record)
        return by_key

    @cached_property
    def _holds_by_record(self) -> Sequence[tuple[str, OrphanVM, Objection]]:
        """All that the records forbid, each with its VM's short ID and its record."""
        holds = [_kept(each) for each in self.records if each.is_kept(self.now)]
        holds += [hold for each in self.records for hold in self._waits_of(each)]
        return [(short_id(each.record.spec.vm_id), each.record, each) for each in holds if each.record]

    def _holds_on(self, listed: ListedVM) -> Iterator[Objection]:
        if record := self.keeps.covering(listed.key, listed.vm):
            yield _kept(record)
        for record in self._records_by_key.get(listed.key, ()):
            yield from self._waits_of(record)

    def _waits_of(self, record: OrphanVM) -> Iterator[Objection]:
        if record.suspect and (
            record.status.needs_approval or record.status.state == State.AWAITING_APPROVAL
        ):
            yield _held_by(record, Veto.APPROVAL, "needs an approval of its own")
        if record.quarantined:
            until = parse_time(record.status.quarantined_until)
            ended = until is not None and until <= self.now
            yield _held_by(record, Veto.ENDED_QUARANTINE if ended else Veto.QUARANTINE, "is in quarantine")
        if not record.closed and (pause := self.pauses.get(record.spec.cluster)):
            yield Objection(Veto.PAUSE, f"cluster {record.spec.cluster} lists it, and {pause}", record=record)

    def _objections_to_resource(self, resource: Resource, claims: Claims) -> Iterator[Objection]:
        if resource.kind == ResourceKind.VM:
            vm_id = short_id(resource.provider_id)
            vm = VM(provider_id=resource.provider_id, machine_name=resource.name, node_names=(vm_id,))
            holds = (
                hold
                for id, record, hold in self._holds_by_record
                if id == vm_id or "" != record.spec.uid == resource.uid
            )
            yield from objections_to_vm(vm, vm_id, claims, self.now, holds)
        elif not resource.attached_to:  # a loose part that is named after its machine
            name = _words(resource.name)
            for id, record, hold in self._holds_by_record:
                if any(_words(each) in name for each in (id, record.status.machine) if each):
                    yield hold
        yield from self._find_users(resource)
        if has_keep_tag(resource):
            yield Objection(Veto.KEEP_TAG, f"it has the keep tag {KEEP_TAG}")
        elif resource.protection is not None:
            yield Objection(Veto.PROTECTION, "it has the cloud's deletion protection")
        if resource.shared:
            yield Objection(Veto.OWNER, "it is marked as shared")
        if others := [name for name in resource.clusters if name != self.cluster]:
            yield Objection(Veto.OWNER, f"it also has the mark of cluster {others[0]}")
        if owner := resource.owner or ("" if resource.abandoned_by else resource.managed_by):
            yield Objection(Veto.OWNER, f"it belongs to {owner}")

    def _find_users(self, resource: Resource) -> Iterator[Objection]:
        """The PersistentVolumes and Services that name a resource, or that may do so unseen."""
        holds_data = resource.kind in (ResourceKind.DISK, ResourceKind.SNAPSHOT)
        veto = Veto.PERSISTENT_VOLUME if holds_data else Veto.SERVICE
        for server, referrers in self.references.items():
            if user := referrers.find(resource):
                yield Objection(veto, f"{user} names it, in {server}")
            if (kind := referrers.find_unread(resource)) and not (
                resource.boot_disk and resource.attached_to
            ):
                yield Objection(veto, f"a {kind} may name it, and {server} may not list those")


def objections_to_vm(
    vm: VM, vm_id: str, claims: Claims, now: datetime, holds: Iterable[Objection]
) -> Iterator[Objection]:
    """The vetoes against one VM, the most certain first. `holds` are those that come from records."""
    if claim := claims.claim_on(vm, vm_id):
        yield Objection(Veto.MACHINE, claim.cause, claim)
    yield from holds
    if has_keep_tag(vm):
        yield Objection(Veto.KEEP_TAG, f"it has the keep tag {KEEP_TAG}")
    elif vm.protected:
        yield Objection(Veto.PROTECTION, f"it {describe_protection(vm)}")
    if vm.owner:
        yield Objection(Veto.OWNER, f"it belongs to {vm.owner}")
    if claim := claims.unreadable_claim_on(vm):
        yield Objection(Veto.MACHINE, claim.cause, claim)
    for node in claims.nodes_of(vm, vm_id):
        if life := _sign_of_life(node, now):
            veto = Veto.CORDONED_NODE if node.cordoned else Veto.NODE
            yield Objection(veto, f"no Machine claims it, but its Node {node.name} {life}")


def _kept(record: OrphanVM) -> Objection:
    return _held_by(record, Veto.KEEP, "is kept")


def _held_by(record: OrphanVM, veto: Veto, state: str) -> Objection:
    return Objection(veto, f"it {state} in cluster {record.spec.cluster}", record=record)


def _words(name: str) -> str:
    """A name with a dash around each word, so that `in` matches only whole words."""
    return f"-{name.lower().replace('_', '-')}-"


def _sign_of_life(node: Node, now: datetime) -> str:
    """Why a Node counts as live; empty if it does not."""
    if node.ready:
        return "is Ready"
    if node.unready_since is None:
        return "does not say since when it is not Ready"
    if now - node.unready_since < NODE_MEMORY:
        return f"may have been Ready until {format_time(node.unready_since)}"
    return ""
