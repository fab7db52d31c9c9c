"""Finds the VM that a person asks about, among the OrphanVMs and the Machines."""

from collections.abc import Sequence
from dataclasses import dataclass

from mcm.api.orphan_vm import State
from mcm.api.signatures import SignedRecord
from mcm.commands.requests.lookup import RecordFinder, refuse_several
from mcm.errors import Failure
from mcm.model import Machine, short_id
from mcm.sources.connection import Connection

_MAX_NAMESAKES = 5


@dataclass(frozen=True, slots=True)
class Subject:
    """One VM, as one cluster knows it."""

    cluster: str
    provider_id: str
    """Empty for a Machine that has not recorded its VM."""
    machine: str
    record: SignedRecord | None = None

    def __str__(self) -> str:
        if record := self.record:
            return f"{record.metadata.name} ({self.provider_id} in {self.cluster}, {record.status.state})"
        return f"{self.provider_id or 'the coming VM'} (of Machine {self.machine} in {self.cluster})"


@dataclass(frozen=True, slots=True)
class Machines:
    """The Machines in reach, each with its cluster."""

    found: Sequence[tuple[str, Machine]]
    unread: str
    """Why some may be missing; empty if none is."""


def read_machines(connection: Connection) -> Machines:
    found: list[tuple[str, Machine]] = []
    failures = []
    for source in connection.finder.sources:
        try:
            found += source.machines() if source.installed() else ()
        except Failure as failure:
            failures.append(str(failure))
    return Machines(found, "; ".join(failures))


def find_subject(finder: RecordFinder, machines: Machines, name: str) -> tuple[Subject, list[str]]:
    """Returns the VM that a name means, and notes on that choice. Raises Failure.

    As for `mcm approve`, a VM with an open record comes first. Next is one that a Machine has now, and last
    the one whose record closed most recently.
    """
    notes, subjects = [], _answering_to(finder, machines, name)
    if not subjects and "/" in name and (subjects := _answering_to(finder, machines, short_id(name))):
        notes.append(f"Nothing has the ID {name}, but this VM's ID has the same last part.")
    if not subjects and machines.unread:
        cause = f"has no OrphanVM in {finder.place}, and the Machines cannot be read ({machines.unread})"
        raise Failure(f"VM {name}", cause)
    if not subjects:
        advice = (
            "check the name, search all namespaces with -A, or see what the cloud lists with `mcm scan --all`"
        )
        raise Failure(f"VM {name}", f"no OrphanVM or Machine in {finder.place} names it; {advice}")
    current = [each for each in subjects if each.record and not each.record.closed]
    current = current or [each for each in subjects if not each.record or _has_machine(each, machines)]
    refuse_several(name, {each.provider_id or each.cluster: str(each) for each in current})
    chosen = current[0] if current else max(subjects, key=_last_change)
    namesakes = [each for each in subjects if each is not chosen][:_MAX_NAMESAKES]
    return chosen, notes + [f"The name also fits {each}." for each in namesakes]


def _answering_to(finder: RecordFinder, machines: Machines, name: str) -> list[Subject]:
    """A Machine's VM is left out if a record stands for it."""
    own = {
        (cluster, each.provider_id or each.name): Subject(cluster, each.provider_id, each.name)
        for cluster, each in machines.found
        if name and name.lower() in (each.name.lower(), each.provider_id.lower(), short_id(each.provider_id))
    }
    records = finder.answering_to(name)
    records += [
        each
        for each in finder.records
        if each not in records and (each.spec.cluster, each.spec.provider_id) in own
    ]
    recorded = [Subject(r.spec.cluster, r.spec.provider_id, r.status.machine, r) for r in records]
    return recorded + [each for each in own.values() if not any(_stands_for(r, each) for r in recorded)]


def _stands_for(recorded: Subject, other: Subject) -> bool:
    """A Machine that has the ID of a deleted VM may have a new VM of that name."""
    gone = recorded.record and recorded.record.status.state in (State.DELETED, State.GONE)
    return not gone and recorded.cluster == other.cluster and recorded.provider_id == other.provider_id


def _has_machine(recorded: Subject, machines: Machines) -> bool:
    vms = (Subject(cluster, each.provider_id, each.name) for cluster, each in machines.found)
    return any(_stands_for(recorded, each) for each in vms)


def _last_change(subject: Subject) -> str:
    return (subject.record and subject.record.status.since) or ""
