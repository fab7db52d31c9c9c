"""The one gate for deleting and stopping VMs. It issues permits, and voids them when the evidence fails.

A pass goes through it in a fixed order, because each stage can only be had from the one before:

    listed = gate.list_cloud(...)       # the cloud first
    read = listed.read_cluster(...)     # then the cluster; earlier permits can no longer begin
    permits = read.permit(...)          # then the decision

A permit is checked again just before the driver is called, and once more when the driver confirms.
"""

import threading
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from mcm.controllers.orphans.judging.findings import Finding, contradicted_by
from mcm.controllers.orphans.quarantine import Step
from mcm.errors import Failure
from mcm.model import ClusterListing, Key, Machine
from mcm.runtime.clock import Clock
from mcm.safety.claims import BEGIN_WITHIN, FRESH_FOR

T = TypeVar("T")


@dataclass(slots=True, eq=False)
class _Round:
    """One pass, as the gate sees it."""

    read_began: float = 0
    called_off: bool = False
    steps: dict[Key, Step] = field(default_factory=dict)
    """What is still permitted."""
    watched: dict[Key, Finding] = field(default_factory=dict)
    """The VMs for which a new Machine is a reason for another pass."""


@dataclass(slots=True)
class _News:
    """What the watches have reported while a read was under way. The read may have missed it."""

    own: set[Machine] = field(default_factory=set)
    neighbours: set[Machine] = field(default_factory=set)
    vms: set[tuple[str, str]] = field(default_factory=set)
    """The VMs that a person has kept or no longer approves."""


class Gate:
    def __init__(self, clock: Clock, refusal: Callable[[], str], wake: Callable[[], object]) -> None:
        """`refusal` gives the process's own reason to do nothing, if any. `wake` asks for another pass."""
        self._clock, self._refusal, self._wake = clock, refusal, wake
        self._lock = threading.Lock()
        self._listing = self._reading = self._decided = _Round()
        """The latest rounds to have reached each stage."""
        self._news: _News | None = None

    def list_cloud(self, list_cloud: Callable[[], ClusterListing]) -> "Listed":
        with self._lock:
            this_round = self._listing = _Round()
        return Listed(self, this_round, list_cloud())

    def call_off_everything(self) -> None:
        """Void all permits, including those of a pass that is under way."""
        with self._lock:
            for each in (self._listing, self._reading, self._decided):
                each.called_off = True
                each.steps.clear()
            self._news = None

    def call_off_vm(self, key: Key) -> None:
        """Void the permits for a VM of this name, whatever its uid."""
        with self._lock:
            if self._news:
                self._news.vms.add(key.without_uid)
            self._void(self._decided, _News(vms={key.without_uid}))

    def notice_machines(self, machines: Iterable[Machine], *, own: bool) -> None:
        """Void the permits for the VMs that these Machines claim."""
        news = _News(own=set(machines)) if own else _News(neighbours=set(machines))
        with self._lock:
            if self._news:
                self._news.own |= news.own
                self._news.neighbours |= news.neighbours
            self._void(self._decided, news)

    def _void(self, decided: _Round, news: _News) -> None:
        """Withdraw the steps that the news contradicts, and ask for another pass. Needs the lock."""
        if not decided.watched:
            return
        affected = {key for key in decided.watched if key.without_uid in news.vms}
        if news.own or news.neighbours:
            try:
                affected |= contradicted_by(
                    decided.watched.values(), news.own, news.neighbours, self._clock.now()
                )
            except Failure:  # the provider ID that the driver failed on may claim any of them
                affected = set(decided.watched)
        for key in affected:
            del decided.watched[key]
            decided.steps.pop(key, None)
        if affected:
            self._wake()


@dataclass(frozen=True, slots=True)
class Listed:
    _gate: Gate
    _round: _Round
    listing: ClusterListing

    def read_cluster(self, read: Callable[[ClusterListing], T]) -> "Read[T]":
        gate = self._gate
        with gate._lock:
            self._round.read_began = gate._clock.monotonic()
            gate._reading, gate._news = self._round, _News()
        return Read(gate, self._round, self._round.read_began, read(self.listing))


@dataclass(frozen=True, slots=True)
class Read(Generic[T]):
    _gate: Gate
    _round: _Round
    began: float
    result: T

    def permit(
        self, findings: Mapping[Key, Finding], steps: Mapping[Key, Step], watched: Iterable[Key] = ()
    ) -> dict[Key, "Permit"]:
        """Permit these steps and no others, except those called off since the read began.

        A Machine that claims one of the `watched` VMs brings the next pass forward too.
        """
        gate, this_round = self._gate, self._round
        with gate._lock:
            if not this_round.called_off:
                this_round.steps = dict(steps)
                this_round.watched = {key: findings[key] for key in (*steps, *watched)}
                gate._void(this_round, gate._news or _News())
            gate._decided, gate._news = this_round, None
            return {key: Permit(gate, this_round, key, step) for key, step in this_round.steps.items()}


@dataclass(frozen=True, slots=True)
class Permit:
    """The right to delete or stop one VM, for as long as the read behind it holds."""

    _gate: Gate
    _round: _Round
    key: Key
    step: Step

    @property
    def read_age(self) -> float:
        return self._gate._clock.monotonic() - self._round.read_began

    def may_begin(self) -> bool:
        """Whether the driver may be called now. Ask last of all, as anything else can block for any time."""
        with self._gate._lock:
            current = self._round is self._gate._reading and self.key in self._round.steps
        return current and not self._gate._refusal() and self.read_age <= BEGIN_WITHIN

    def refusal(self) -> str:
        """Why a driver that has taken its last look must not go ahead. The latest decision counts."""
        gate = self._gate
        with gate._lock:
            latest = gate._decided
            if latest.steps.get(self.key) != self.step:
                return "the VM is no longer due"
        if gate._clock.monotonic() - latest.read_began > FRESH_FOR:
            return f"the last read is older than {FRESH_FOR:.0f}s"
        return gate._refusal()
