"""The one gate. It issues a permit where a read shows no veto, and voids it when that read no longer holds.

A controller reads by itself, and tells the gate what its watches report:

    read = gate.begin_read()
    permits, objections = read.decide(evidence, [(vm, DELETE_ORPHAN)])

A command has no watches, so its gate repeats the read for as long as the permits are in use:

    gate = Gate(clock, reread=read_evidence)
    permit = gate.request(resource, SWEEP_DELETE)
"""

import threading
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from mcm.driver import Resource
from mcm.errors import Failure, Problem
from mcm.model import Key, ListedVM, Machine, Neighbours, Snapshot
from mcm.runtime.clock import Clock
from mcm.safety.paths import Path, Step
from mcm.safety.vetoes import Evidence, Objection, Target, Veto

T = TypeVar("T", ListedVM, Resource)

FRESH_FOR = 30.0
"""For how many seconds from its start a read can justify a deletion, a stop or an unlock."""
BEGIN_WITHIN = 25.0
"""A controller begins no change after this much of that time. The rest is for the driver's last look."""
_REREAD_AFTER = 15.0
_ALL_BUT_CLAIMS = frozenset(Veto) - {Veto.MACHINE, Veto.TERMINATING_MACHINE}


class Refused(Failure):
    """The gate has refused a change, and the driver was not called."""

    def __init__(self, target: Target, cause: str) -> None:
        name = f"VM {target.vm.provider_id}" if isinstance(target, ListedVM) else f"{target.kind} {target.id}"
        super().__init__(name, cause)


@dataclass(slots=True)
class _News:
    """What the watches have reported. A read that was under way may have missed it."""

    own: set[Machine] = field(default_factory=set)
    neighbours: set[Machine] = field(default_factory=set)
    vms: dict[tuple[str, str], str] = field(default_factory=dict)
    """Why the VMs of these names must be left alone."""


@dataclass(slots=True)
class _Grant:
    """The latest decision about one target."""

    target: Target
    path: Path | None
    """None for a VM that is only watched."""
    read: "Read"
    voided: str = ""


class Gate:
    def __init__(
        self,
        clock: Clock,
        *,
        refusal: Callable[[], str] = str,
        wake: Callable[[], object] = str,
        reread: Callable[[], Evidence] | None = None,
    ) -> None:
        """`refusal` gives the process's own reason to do nothing. `wake` is told when news voids a decision.

        `reread` makes a command's read. If it raises Failure, the gate permits nothing from then on.
        """
        self._clock, self._refusal, self._wake, self._reread = clock, refusal, wake, reread
        self._lock, self._rereading = threading.Lock(), threading.Lock()
        self._grants: dict[Hashable, _Grant] = {}
        self._reading: Read | None = None
        self._latest: tuple[Read, Evidence, float] | None = None
        """A command's latest read, with its result and the time at which it ended."""
        self.halt: Problem | None = None
        """Why `reread` failed, if it has."""

    def begin_read(self, *, partial: bool = False) -> "Read":
        """Call it just before reading. Earlier permits can then no longer begin.

        A `partial` read concerns only some VMs, and leaves the permits of the others as they are.
        """
        with self._lock:
            read = self._reading = Read(self, self._clock.monotonic(), partial)
            if not partial:
                for grant in self._grants.values():
                    grant.read.replaced = True
        return read

    def request(self, target: T, path: Path) -> "Permit[T]":
        """A permit for a command. Raises Refused."""
        self._renew()
        with self._rereading:
            if self.halt or not self._latest:
                raise Refused(target, f"the read failed ({self.halt})")
            read, evidence, _ = self._latest
            if objection := evidence.objection(target, path.overrides):
                raise Refused(target, objection.cause)
            with self._lock:
                self._grants[_identify(target)] = _Grant(target, path, read)
        return Permit(self, read, target, path.step)

    def call_off_everything(self, cause: str) -> None:
        """Void all permits, including those of a read that is under way."""
        with self._lock:
            if self._reading:
                self._reading.called_off = cause
            for grant in self._grants.values():
                grant.voided = cause

    def call_off_vm(self, key: Key, cause: str) -> None:
        """Void the permits for a VM of this name, whatever its uid."""
        self._notice(_News(vms={key.without_uid: cause}))

    def notice_machines(self, machines: Iterable[Machine], *, own: bool) -> None:
        """Void the permits for the VMs that these Machines claim."""
        self._notice(_News(own=set(machines)) if own else _News(neighbours=set(machines)))

    def _notice(self, news: _News) -> None:
        with self._lock:
            if (read := self._reading) and read.age <= FRESH_FOR:  # an older one permits nothing anyway
                read.news.own |= news.own
                read.news.neighbours |= news.neighbours
                read.news.vms |= news.vms
            self._void(self._grants.values(), news)

    def _void(self, grants: Iterable[_Grant], news: _News) -> None:
        """Void the grants that the news contradicts. Needs the lock."""
        valid = [
            (each, each.target) for each in grants if isinstance(each.target, ListedVM) and not each.voided
        ]
        if not valid:
            return
        nodes = tuple(node for _, listed in valid for node in listed.nodes)
        seen = Snapshot(machines=tuple(news.own), neighbours=(Neighbours(news.neighbours),), nodes=nodes)
        evidence = Evidence(now=self._clock.now(), snapshot=seen)
        for grant, listed in valid:
            grant.voided = news.vms.get(listed.key.without_uid, "")
            if not grant.voided and (news.own or news.neighbours):
                grant.voided = _find_claim(evidence, listed, grant.path)
        if any(grant.voided for grant, _ in valid):
            self._wake()

    def _renew(self) -> None:
        """Repeat a command's read if it is getting old, and decide about every permit again."""
        if self._reread is None:
            return
        with self._rereading:
            if self.halt or (self._latest and self._is_recent(self._latest[0], self._latest[2])):
                return
            read = self.begin_read()
            try:
                evidence = self._reread()
                if too_slow := read.too_slow():
                    raise Failure("the API servers", f"{too_slow}; check the way to them")
                read.decide(evidence, [(g.target, g.path) for g in self._grants.values() if g.path])
                self._latest = read, evidence, self._clock.monotonic()
            except Failure as failure:
                self.halt = failure.problem
                self.call_off_everything(f"the read failed ({self.halt})")

    def _is_recent(self, read: "Read", ended: float) -> bool:
        return self._clock.monotonic() - ended < _REREAD_AFTER and read.age <= BEGIN_WITHIN


@dataclass(slots=True, eq=False)
class Read:
    """One read of the API servers, from the moment at which it began."""

    _gate: Gate
    began: float
    partial: bool
    news: _News = field(default_factory=_News)
    called_off: str = ""
    replaced: bool = False

    @property
    def age(self) -> float:
        return self._gate._clock.monotonic() - self.began

    def too_slow(self) -> str:
        """Why a read that has just ended is of no use; empty if it is."""
        if self.age <= BEGIN_WITHIN:
            return ""
        return f"reading it took {self.age:.0f}s, and a change must begin within {BEGIN_WITHIN:.0f}s"

    def decide(
        self, evidence: Evidence, wanted: Iterable[tuple[Any, Path]], watched: Iterable[ListedVM] = ()
    ) -> tuple[list["Permit[Any]"], list[tuple[Any, Objection]]]:
        """Permit each change that no veto and no news forbids. Also returns the objections to the others.

        News about a `watched` VM wakes the gate's owner too. Raises Failure if a driver does.
        """
        gate, objections = self._gate, []
        grants = {_identify(each): _Grant(each, None, self) for each in watched}
        for target, path in wanted:
            grant = grants[_identify(target)] = _Grant(target, path, self)
            if objection := evidence.objection(target, path.overrides):
                objections.append((target, objection))
                grant.voided = objection.cause
        with gate._lock:
            for grant in grants.values():
                grant.voided = grant.voided or self.called_off
            gate._void(grants.values(), self.news)
            others = {id: g for id, g in gate._grants.items() if self.partial and g.read.age <= FRESH_FOR}
            gate._grants, gate._reading = others | grants, None
            valid = [(each.target, each.path) for each in grants.values() if each.path and not each.voided]
        permits: list[Permit[Any]] = [Permit[Any](gate, self, target, path.step) for target, path in valid]
        return permits, objections


@dataclass(frozen=True)
class Permit(Generic[T]):
    """The right to take one step on one target, for as long as the latest read of it agrees and is fresh."""

    _gate: Gate
    read: Read
    target: T
    step: Step

    def refusal_to_begin(self) -> str:
        """Why a controller should not set about the change; empty if it should."""
        return "a later read has begun" if self.read.replaced else self.refusal(FRESH_FOR - BEGIN_WITHIN)

    def refusal(self, needed: float = 0) -> str:
        """Why the change must not be made now, or within the `needed` seconds; empty if it may."""
        gate = self._gate
        gate._renew()
        own_refusal = gate._refusal()
        with gate._lock:
            grant = gate._grants.get(_identify(self.target))
            if grant is None or grant.path is None or grant.path.step != self.step:
                return "the VM is no longer due"
            if grant.read.age > FRESH_FOR - needed:
                return grant.voided or f"the last read is older than {FRESH_FOR - needed:.0f}s"
            return grant.voided or own_refusal


def _identify(target: Target) -> Hashable:
    return target.key if isinstance(target, ListedVM) else (target.id, target.uid)


def _find_claim(evidence: Evidence, listed: ListedVM, path: Path | None) -> str:
    try:
        objection = evidence.objection(listed, _ALL_BUT_CLAIMS.union(path.overrides if path else ()))
    except Failure as failure:  # the provider ID that the driver failed on may claim it
        return str(failure)
    return objection.cause if objection else ""
