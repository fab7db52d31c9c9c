"""Decides what a sweep does with each of one cluster's resources. Does no I/O.

A resource goes if no veto holds it, the flags ask for it, and nothing that stays needs it. Without --now it
must also have been marked a full wait ago.
"""

from collections.abc import Mapping
from datetime import datetime
from functools import cached_property

from mcm.commands.sweep.dependencies import NETWORK_KINDS, find_foreign_parts, find_needed
from mcm.commands.sweep.marks import Mark, Phase, VMCensus, was_stopped_by_sweep
from mcm.commands.sweep.plan import Action, Item, Mode, SweepRequest, count_kinds, list_ids
from mcm.commands.sweep.search import FoundCluster
from mcm.driver import SWEEP_TAG, PowerState, Resource, ResourceKind, Role
from mcm.safety.vetoes import Evidence
from mcm.text import format_duration, format_time

ALL = "all"
INCLUDES = ("control-plane", "bastion", "volumes", "addresses", "snapshots", "network", ALL)
"""What is spared unless `--include` names it. So is each kind of a plugin's own."""
_OFF = (PowerState.STOPPED, PowerState.STOPPING)


class Planner:
    def __init__(
        self,
        found: FoundCluster,
        marks: Mapping[str, Mark],
        request: SweepRequest,
        evidence: Evidence,
        *,
        garden_asked: bool,
    ) -> None:
        """`marks` are those that still count, by ID."""
        self._found, self._marks, self._request, self._evidence = found, marks, request, evidence
        self._garden_asked = garden_asked
        self._vm_of = {part: vm for vm in found.vms for part in vm.parts}
        self._going = {each.id: each for each in found.resources}
        self._settled: dict[str, Item] = {}
        self.problems: list[str] = []
        """What was asked for and cannot be done yet, each as the rest of a sentence about the cluster."""
        self.due: datetime | None = None
        self.unmarked = False

    def choose(self) -> list[Item]:
        mode = self._request.mode
        if mode is Mode.UNDO:
            return [self._choose_undo(each) for each in self._found.resources]
        self._settle(Action.SPARE, self._find_spared())
        leaving = [each for each in self._going.values() if each.deleting]
        self._settle(Action.WAIT, {each.id: "the cloud is deleting it" for each in leaving})
        if mode is not Mode.NOW:
            self._spare_what_takes_now()
            times = [self._marks[id].time for id in self._going if id in self._marks]
            self.due = max(times) + self._request.wait if times else None
        if mode is Mode.DELETE:
            self._hold_back_what_is_not_due()
        choose = self._choose_first_step if mode is Mode.STOP else self._choose_deletion
        return [*map(choose, self._going.values()), *self._settled.values()]

    def _settle(self, action: Action, reasons: Mapping[str, str]) -> None:
        """Take these resources out of the run, and with them all that they need."""
        rest, found = self._going.keys() - reasons.keys(), self._found
        needed = find_needed(rest, found.listed, found.users, self._evidence.cluster)
        for id, reason in {**reasons, **needed}.items():
            self._settled[id] = Item(self._going.pop(id), action, reason)

    def _find_spared(self) -> dict[str, str]:
        found, evidence = self._found, self._evidence
        foreign = find_foreign_parts(found.listed, found.users, evidence.cluster)

        def find_reason(resource: Resource) -> str:
            if objection := evidence.objection(resource):
                return objection.cause
            id = resource.id
            return found.excluded.get(id) or foreign.get(id) or self._find_missing_flag(resource)

        return {each.id: reason for each in found.resources if (reason := find_reason(each))}

    def _find_missing_flag(self, resource: Resource) -> str:
        request = self._request
        name, nature = _find_include(resource)
        needs = {name: nature} if name else {}
        if resource.role in (Role.CONTROL_PLANE, Role.BASTION) and resource.kind not in NETWORK_KINDS:
            needs[resource.role] = f"its role is {resource.role}"
        if missing := [each for each in needs if request.include.isdisjoint((each, ALL))]:
            return f"{needs[missing[0]]}; --include={','.join(missing)} adds it"
        if name or request.leftovers or resource.kind == ResourceKind.VM or resource.id in self._vm_of:
            return ""
        if resource.kind == ResourceKind.TARGET_GROUP and not request.include.isdisjoint(("network", ALL)):
            return ""
        return "it is a leftover; --leftovers adds it"

    def _spare_what_takes_now(self) -> None:
        """Spare each resource for which the wait would prove nothing."""
        going = list(self._going.values())
        if going and not self._marks and not any(each.can_be_marked for each in going):
            self.problems.append(f"has nothing that can carry a mark; --now deletes its {count_kinds(going)}")
        if runner := self._find_undisturbed_vm():
            cause = f"{runner.id} still runs, and the sweep stops no other node; --now deletes this anyway"
            leftovers = (r.id for r in going if r.kind != ResourceKind.VM and not self._is_own_part(r))
            self._settle(Action.SPARE, dict.fromkeys(leftovers, cause))
        times = [mark.time for mark in self._marks.values()]
        if self._request.mode is Mode.STOP and any(map(self._needs_mark, self._going.values())):
            times.append(self._evidence.now)
        latest = max(times, default=None)
        causes = {id: self._find_why_no_wait_helps(each, latest) for id, each in self._going.items()}
        self._settle(
            Action.SPARE, {id: f"{cause}; --now deletes it" for id, cause in causes.items() if cause}
        )

    def _find_undisturbed_vm(self) -> Resource | None:
        """A node that runs on, if the sweep stops none. A live cluster would not even notice the wait."""

        def is_stopped_by_sweep(vm: Resource) -> bool:
            is_next = vm.id not in self._marks and vm.state not in _OFF
            return vm.id in self._going and (is_next or was_stopped_by_sweep(vm))

        nodes = [vm for vm in self._found.vms if vm.role is not Role.BASTION and not vm.deleting]
        if any(map(is_stopped_by_sweep, nodes)):
            return None
        return next((vm for vm in nodes if vm.state not in _OFF), None)

    def _find_why_no_wait_helps(self, resource: Resource, marked: datetime | None) -> str:
        mark = self._marks.get(resource.id)
        if mark and mark.phase is Phase.RUNNING:
            return "the cloud cannot stop it"
        if self._request.mode is Mode.DELETE and (doubt := self._find_hibernation_doubt(resource)):
            return doubt
        if resource.can_be_marked or self._is_own_part(resource):
            return ""
        if resource.state is PowerState.RUNNING:
            return "it runs, and cannot carry a mark"
        return (
            "" if _is_older(resource, marked) else "it cannot carry a mark, and no mark is known to be newer"
        )

    def _find_hibernation_doubt(self, resource: Resource) -> str:
        if not _holds_data(resource) or self._garden_asked or not self._may_be_hibernated:
            return ""
        return "a hibernated shoot looks like this, and no garden cluster is a witness"

    @cached_property
    def _may_be_hibernated(self) -> bool:
        is_shoot = self._evidence.cluster.lower().startswith("shoot-")
        nodes = (vm for vm in self._found.vms if vm.role is not Role.BASTION)
        return is_shoot and all(vm.state in _OFF and not was_stopped_by_sweep(vm) for vm in nodes)

    def _hold_back_what_is_not_due(self) -> None:
        """Nothing is due while a VM is not, since only a cluster that has been stopped can be missed."""
        ripe = [mark.time for mark in self._marks.values() if self._is_ripe(mark)]
        causes = {
            id: self._find_why_not_due(each, max(ripe, default=None)) for id, each in self._going.items()
        }
        held = [self._going[id] for id, cause in causes.items() if cause]
        self.due = self.due if held else None
        if unmarked := [each for each in held if self._needs_mark(each)]:
            self.unmarked = True
            self.problems.append(
                f"is not wholly marked and stopped ({list_ids(unmarked)}); "
                "run the same command without --delete first"
            )
        elif held and self.due and self.due > self._evidence.now:
            rest = format_duration((self.due - self._evidence.now).total_seconds())
            self.problems.append(
                f"was marked too recently; --delete works for {count_kinds(held)} "
                f"from {format_time(self.due)}, in {rest}"
            )
        elif held:
            self.problems.append(f"is not ready yet ({list_ids(held)}); run the same command again later")
        if first := next((r for r in held if r.kind == ResourceKind.VM or self._is_own_part(r)), None):
            causes = {id: cause or f"it waits for {first.id}" for id, cause in causes.items()}
        self._settle(Action.WAIT, {id: cause for id, cause in causes.items() if cause})

    def _find_why_not_due(self, resource: Resource, latest_ripe: datetime | None) -> str:
        mark = self._marks.get(resource.id)
        if self._is_own_part(resource):
            vm_mark = self._marks.get(self._vm_of[resource.id].id)
            if not resource.can_be_marked or (vm_mark and isinstance(vm_mark.census, VMCensus)):
                return ""  # it shares the fate of its VM
        if not resource.can_be_marked:
            return "" if _is_older(resource, latest_ripe) else "it goes with the resources that are marked"
        if mark is None:
            return "no earlier run has marked it"
        if not self._is_ripe(mark):
            return f"it is due at {format_time(mark.time + self._request.wait)}"
        is_stopped = resource.kind != ResourceKind.VM or resource.state is PowerState.STOPPED
        return "" if is_stopped else "it is not stopped yet"

    def _is_ripe(self, mark: Mark) -> bool:
        """A mark's time is rounded up, so without a wait it can lie a moment ahead."""
        return not self._request.wait or self._evidence.now >= mark.time + self._request.wait

    def _is_own_part(self, resource: Resource) -> bool:
        """Whether it is a VM's boot disk or NIC, which holds nothing that outlasts the VM."""
        return resource.id in self._vm_of and not _find_include(resource)[0]

    def _needs_mark(self, resource: Resource) -> bool:
        mark = self._marks.get(resource.id)
        return resource.can_be_marked and (mark is None or mark.phase is Phase.STOPPING)

    def _choose_first_step(self, resource: Resource) -> Item:
        if self._needs_mark(resource):
            doubt = self._find_hibernation_doubt(resource)
            action = Action.STOP if resource.kind == ResourceKind.VM else Action.MARK
            return Item(resource, action, doubt and f"deleting it takes --now, as {doubt}")
        return Item(resource, Action.WAIT, self._describe_mark(resource))

    def _choose_deletion(self, resource: Resource) -> Item:
        if resource.id in self._vm_of:
            return Item(resource, Action.DELETE, "with its VM")
        is_now = self._request.mode is Mode.NOW
        return Item(resource, Action.DELETE, "" if is_now else self._describe_mark(resource))

    def _describe_mark(self, resource: Resource) -> str:
        if mark := self._marks.get(resource.id):
            return f"marked {format_duration((self._evidence.now - mark.time).total_seconds())} ago"
        return "it cannot carry a mark, and goes with those that do"

    def _choose_undo(self, resource: Resource) -> Item:
        if resource.deleting:
            return Item(resource, Action.SPARE, "the cloud is deleting it")
        if Mark.read(resource) is None:
            copied = f"; its tag {SWEEP_TAG} is a copy" if SWEEP_TAG in resource.tags else ""
            return Item(resource, Action.SPARE, f"no sweep has marked it{copied}")
        return Item(resource, Action.START if was_stopped_by_sweep(resource) else Action.UNMARK)


def _find_include(resource: Resource) -> tuple[str, str]:
    """The value of `--include` that a resource takes for what it is, and why; empty for none."""
    if resource.kind == ResourceKind.DISK and _holds_data(resource):
        return "volumes", "it holds data"
    if resource.kind == ResourceKind.IP:
        return "addresses", "it is a reserved address"
    if resource.kind == ResourceKind.SNAPSHOT:
        return "snapshots", "it holds data"
    if resource.kind in NETWORK_KINDS:
        return "network", "it is part of the network"
    return ("", "") if resource.kind in tuple(ResourceKind) else (resource.kind, "it is a plugin's own kind")


def _holds_data(resource: Resource) -> bool:
    if resource.kind == ResourceKind.DISK:
        return not resource.boot_disk or resource.role is Role.VOLUME
    return resource.kind == ResourceKind.SNAPSHOT


def _is_older(resource: Resource, time: datetime | None) -> bool:
    return resource.created is not None and time is not None and resource.created <= time
