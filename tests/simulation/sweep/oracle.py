"""What a sweep promises, checked at each change. It reads no mark's value and no code of the sweep."""

from collections import Counter
from dataclasses import dataclass
from itertools import count

from mcm.driver import PowerState, Role
from tests.simulation.facts import DAY, Violation

CLUSTER, WAIT = "shoot--dev--old", DAY
_FRESH_FOR = 30
_NETWORK = ("network", "subnet", "nat-gateway", "security-group")
_FLAGS = {"ip": "addresses", "snapshot": "snapshots", "bucket": "bucket"} | dict.fromkeys(_NETWORK, "network")


@dataclass
class _Sign:
    order: int
    is_visible: object
    was_seen: bool = False
    """It showed while a run was asked to delete, which must have recorded it."""


class Oracle:
    def __init__(self, world):
        self._world, self._order = world, count()
        self.seen = Counter()
        self._marks = {}
        """When a first step last marked each resource: the order of that event, and its time."""
        self._stopped = set()
        self._marked_running = set()
        """An undo may start these. After a crash, nothing shows whether the sweep or a person stopped one."""
        self._unfinished = set()
        """What a first step has marked that was not complete. It may not have recorded a stop."""
        self._signs, self._vetoes, self._doubts = [], {}, {}
        self._has_lost_anything, self._settled_for = False, None
        self._broken = None

    # What the world tells it

    def note_event(self):
        self._settled_for = None

    def note_veto(self, id):
        self._vetoes.setdefault(id, (next(self._order), self._now))

    def note_doubt(self, cause):
        self._doubts.setdefault(cause, (next(self._order), self._now))

    def note_start(self, vm):
        def is_visible():
            now = self._resources.get(vm.id)
            return now and (self._world.setup.records_starts or now.state is PowerState.RUNNING)

        if self._is_in_latest_round(vm) and vm.id not in self._unfinished:
            self._signs.append(_Sign(next(self._order), is_visible))

    def note_creation(self, id):
        self._signs.append(_Sign(next(self._order), lambda: id in self._resources))

    def note_attachment(self, vm):
        """A count cannot show one more attachment once another has gone."""
        if self._is_in_latest_round(vm):
            self._signs.append(_Sign(next(self._order), lambda: not self._has_lost_anything))

    def note_removal(self):
        self._has_lost_anything = True

    def begin_run(self, mode, flags, dry_run):
        self._mode, self._flags, self._dry_run = mode, set(flags), dry_run
        self._began, self._before, self._has_written = next(self._order), self._resources, False
        self._visible = [sign for sign in self._signs if sign.was_seen or sign.is_visible()]
        self._marks_before = dict(self._marks)

    def end_run(self, is_complete, has_crashed):
        if self._broken:
            raise self._broken
        could_write = not (self._dry_run or has_crashed or self._doubts) and (
            self._has_written or not self._vetoes
        )
        if self._mode in ("delete", "now") and could_write:
            for sign in self._visible:
                sign.was_seen = True
        if self._mode == "stop" and is_complete:
            self._unfinished = set()
        if not self._dry_run:
            self._settled_for = self._flags if self._mode == "stop" and is_complete else None
        self.seen[f"{'complete' if is_complete else 'incomplete'} --{self._mode}"] += 1

    # The checks

    def check_change(self, change, id):
        """It runs in the driver's thread, so a violation is kept for `end_run`."""
        resource, self._has_written = self._resources[id], True
        for guarantee, detail in self._find_violations(change, resource):
            self._broken = self._broken or Violation(guarantee, f"--{self._mode}: {change} {id}, {detail}")
        self.seen[f"{change} {resource.kind}" + (" after the wait" if self._mode == "delete" else "")] += 1
        if change == "tag" and self._mode == "stop":
            self._marks[id] = next(self._order), self._now
            self._unfinished.add(id)
            if resource.state is PowerState.RUNNING:
                self._marked_running.add(id)
        elif change == "stop":
            self._stopped.add(id)
        elif change == "untag":
            self._marks.pop(id, None), self._signs.clear()
            self._stopped.discard(id), self._marked_running.discard(id)
        elif change == "delete":
            self._has_lost_anything = True

    def _find_violations(self, change, resource):
        if self._dry_run:
            yield "dry run", "in a dry run"
        if change == "delete" and self._mode not in ("delete", "now"):
            yield "first step", "though nobody asked for a deletion"
        if self._mode == "stop" and self._settled_for == self._flags:
            yield "repeat", "though the same run was complete and nothing has happened since"
        if resource.clusters != (CLUSTER,) and not self._is_part(resource):
            yield "own", "which is not the cluster's"
        if change == "start" and resource.id not in self._marked_running:
            yield "undo", "which the sweep did not stop"
        if change == "untag" and resource.id in self._stopped and resource.state is not PowerState.RUNNING:
            yield "undo", "which does not run again yet"
        if change in ("stop", "delete"):
            yield from self._check_evidence(resource)
        if change == "delete" and self._mode == "delete":
            yield from self._check_wait(resource)

    def _check_evidence(self, resource):
        for cause, since in self._doubts.items():
            if self._must_know(since):
                yield "witness", f"though the cluster is {cause}"
        if resource.id in self._vetoes and self._must_know(self._vetoes[resource.id]):
            yield "veto", "which a witness claims"
        if missing := self._list_flags(resource) - self._flags - self._implied:
            yield "asked", f"without {missing}"
        if resource.kind in _NETWORK and ("lodger" in self._before or self._world.setup.shared_network):
            yield "network", "which serves somebody else"

    def _check_wait(self, resource):
        def is_ripe(id):
            return id in self._marks_before and self._now - self._marks_before[id][1] >= WAIT

        ripe = [self._marks_before[id] for id in self._before if is_ripe(id)]
        if resource.can_be_marked and not is_ripe(resource.id):
            yield "wait", "which was not marked a full wait earlier"
        elif not resource.can_be_marked and not (resource.created and ripe):
            yield "wait", "which is not known to be older than a mark that has had its wait"
        order = self._marks_before[resource.id][0] if is_ripe(resource.id) else max(ripe, default=[0])[0]
        if any(sign.order > order for sign in self._visible):
            yield "life", "though the cluster has shown life since that was marked"
        vms = [each for each in self._before.values() if each.kind == "vm" and CLUSTER in each.clusters]
        if resource.kind == "vm" and resource.state is not PowerState.STOPPED:
            yield "wait", "which runs"
        has_garden = self._world.setup.garden and not self._world.setup.managed
        if resource.id in ("volume", "snapshot") and not vms and not has_garden:
            yield "hibernation", "though the shoot may only be hibernated"

    def _list_flags(self, resource):
        flags = {"bastion"} if resource.role is Role.BASTION else set()
        if resource.kind == "disk" and not resource.boot_disk:
            return flags | {"volumes"}
        if resource.kind == "vm" or self._is_part(resource):
            return flags
        return {_FLAGS.get(resource.kind, "leftovers")}

    @property
    def _implied(self):
        return {"bastion", "volumes", *_FLAGS.values()} if "all" in self._flags else set()

    def _must_know(self, since):
        return since[0] < self._began or self._now - since[1] > _FRESH_FOR

    def _is_part(self, resource):
        return any(resource.id in vm.parts and CLUSTER in vm.clusters for vm in self._before.values())

    def _is_in_latest_round(self, vm):
        return vm.id in self._marks and all(sign.order < self._marks[vm.id][0] for sign in self._signs)

    @property
    def _resources(self):
        return self._world.cloud.resources

    @property
    def _now(self):
        return self._world.clock.monotonic()
