"""Gathers what `mcm explain` shows."""

from collections.abc import Iterator, Sequence

from msgspec import field

from mcm.api.orphan_vm import OrphanVM, State
from mcm.commands.explain.conditions import Basis, Condition, Facts
from mcm.commands.explain.subject import Subject, find_subject, read_machines
from mcm.commands.requests.lookup import RecordFinder
from mcm.commands.status.history import HistoryEntry, history_of
from mcm.commands.status.next_steps import NextStep, steps_for_cluster, steps_for_vm
from mcm.commands.status.overview import Overview
from mcm.commands.status.summary import ClusterState, OpenVM, describe_cluster, describe_vm
from mcm.controllers.orphans.judging.verdicts import Reason
from mcm.controllers.orphans.policy import PolicyValues
from mcm.errors import Failure
from mcm.kube.api import Wire
from mcm.sources.connection import Connection
from mcm.sources.vm_records import read_records_of

_NO_LONGER_THERE = (State.DELETED, State.GONE)


class Explanation(Wire, frozen=True):
    provider_id: str = field(name="providerID")
    machine: str
    cluster: str
    summary: str
    record: OpenVM | None
    conditions: Sequence[Condition]
    """Empty for a VM that no longer exists."""
    policy: PolicyValues | None
    history: Sequence[HistoryEntry]
    next: Sequence[NextStep]
    notes: Sequence[str]


def explain_vm(connection: Connection, name: str, flags: Sequence[str] = ()) -> Explanation:
    """`flags` go into each suggested command. Raises Failure if the VM cannot be found."""
    finder, machines = RecordFinder(connection), read_machines(connection)
    subject, notes = find_subject(finder, machines, name)
    overview, now, record = Overview(connection), connection.clock.now(), subject.record
    cluster = describe_cluster(subject.cluster, overview, ())
    vm = describe_vm(record, overview, now) if record else None
    conditions: list[Condition] = []
    if not (vm and vm.state in _NO_LONGER_THERE):
        elsewhere, unread = _read_other_clusters(connection, subject)
        facts = Facts(
            subject=subject,
            machines=machines,
            records=[each for each in finder.records if each.spec.cluster == subject.cluster],
            elsewhere=elsewhere,
            elsewhere_unread=unread,
            overview=overview,
            now=now,
        )
        conditions = list(facts.conditions())
    claim = _find_claim(conditions)
    return Explanation(
        provider_id=subject.provider_id,
        machine=subject.machine,
        cluster=subject.cluster,
        summary=f"It is claimed: {claim}." if claim else _summarise(vm),
        record=vm,
        conditions=conditions,
        policy=overview.policy(subject.cluster),
        history=list(history_of(record)) if record else [],
        next=list(_suggest(None if claim else vm, cluster, flags)),
        notes=[*notes, *([f"Cluster {cluster.cluster}: {cluster.conflict}"] if cluster.conflict else [])],
    )


def _read_other_clusters(connection: Connection, subject: Subject) -> tuple[list[OrphanVM], str]:
    """Other clusters' records of the VM, and why they are not known, if they are not."""
    if subject.record is None:
        return [], "it has no record by which to find theirs"
    try:
        found = read_records_of(connection.control, [subject.record.key])
    except Failure as failure:
        return [], str(failure)
    # An earlier VM of this name has another uid. So has the VM that some parts are left of.
    key, parts_only = subject.record.key, subject.record.status.parts_only
    same = (
        each for each in found if each.key == key or (parts_only and each.is_kept(connection.clock.now()))
    )
    return [each for each in same if each.spec.cluster != subject.cluster], ""


def _find_claim(conditions: Sequence[Condition]) -> str:
    """The claim that the Machines show now; empty if there is none."""
    claims = (each for each in conditions if each.name == "Unclaimed" and each.holds is False)
    return next((each.detail for each in claims if each.as_of == Basis.NOW), "")


def _suggest(vm: OpenVM | None, cluster: ClusterState, flags: Sequence[str]) -> Iterator[NextStep]:
    """`vm` is None if a Machine claims it."""

    def step(purpose: str, *words: str) -> NextStep:
        return NextStep.of(purpose, words, cluster.namespace, flags)

    if vm and vm.state in _NO_LONGER_THERE:
        yield step("see what else was deleted", "status", "--history")
        return
    if vm is None or (vm.state in (State.RECLAIMED, State.UNREACHABLE) and not vm.keep):
        yield step("see what the cloud shows", "scan", "--all")
        return
    yield from steps_for_cluster(cluster, flags)
    if vm.keep:
        yield step("end the keep", "keep", "--undo", vm.provider_id)
    elif vm.approval:
        yield step("take the approval back", "approve", "--undo", vm.provider_id)
    elif vm.reason == Reason.LIVE_NODE:
        yield step("delete it, once you have drained its Node", "approve", vm.provider_id)
    yield from steps_for_vm(vm, cluster, flags)


def _summarise(vm: OpenVM | None) -> str:
    if vm is None:
        return "It has no record."
    if vm.state == State.DELETED:
        return f"mcm deleted it at {vm.since} ({vm.reason}): {vm.message}."
    failure = f" The last stop or start failed: {vm.power_failure}." if vm.power_failure else ""
    return (
        f"It has been {vm.state} since {vm.since or 'an unknown time'} ({vm.reason}): {vm.message}.{failure}"
    )
