"""Compares a cluster with what its marks recorded, to find signs of life between the steps. Does no I/O.

Whatever is new counts: a start, a resource, an attachment. What has gone does not, as far as a hash can tell,
since a deletion that was interrupted must be able to go on.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence, Set
from datetime import datetime, timedelta
from functools import cached_property

from mcm.commands.sweep.dependencies import ATTACHABLE
from mcm.commands.sweep.marks import ClusterCensus, Mark, OwnCensus, Phase, VMCensus, hash_vms, short_hash
from mcm.commands.sweep.plan import list_ids
from mcm.commands.sweep.search import FoundCluster
from mcm.driver import PowerState, Resource, ResourceKind

_NO_TIME = short_hash(None)
_LONGEST_STOP = timedelta(minutes=15)
"""How long after a mark the stop that it announces may end."""


class MarkedCluster:
    def __init__(self, found: FoundCluster) -> None:
        self._found = found
        self._counted = [each for each in found.resources if is_counted(each)]
        marks = {each.id: mark for each in found.resources if not each.deleting and (mark := Mark.read(each))}
        self.round = max((mark.round for mark in marks.values()), default=0)
        self.marks: Mapping[str, Mark] = {id: mark for id, mark in marks.items() if mark.round == self.round}
        """The marks of the latest round, by ID. Earlier ones matter only to an undo."""

    def take_census(self, marked: Set[str]) -> ClusterCensus:
        """`marked` holds the IDs of all that has a mark, or is about to get one."""
        unmarked = [each for each in self._counted if each.id not in marked]
        return ClusterCensus(
            unmarked_count=len(unmarked),
            everything=self._hash(self._counted, frozenset(), stops=False),
            unmarked=self._hash(unmarked, marked),
            undated=self._hash((each for each in unmarked if not each.created), marked),
        )

    def describe(self, resource: Resource) -> OwnCensus:
        links = {*self._found.users[resource.id], *self._attached.get(resource.id, ())} - {"unknown"}
        return OwnCensus(len(links), short_hash(sorted(links)), short_hash(last_run(resource)))

    def find_sign_of_life(self) -> str:
        """What has happened since the marks were written, as the rest of a sentence about the cluster."""
        if not self.marks:
            return ""
        marked = [(each, self.marks[each.id]) for each in self._found.resources if each.id in self.marks]
        if any(mark.census is None for _, mark in marked):
            return "showed a sign of life to an earlier run"
        if started := [each for each, mark in marked if self._was_started(each, mark)]:
            return f"has a VM that was started since it was marked ({list_ids(started)})"
        latest = max(mark.time for _, mark in marked)
        censuses = {mark.census for _, mark in marked if mark.census and mark.time == latest}
        unmarked = [each for each in self._counted if each.id not in self.marks]
        if not any(self._explains(each, unmarked, latest) for each in censuses):
            if new := [each for each in unmarked if each.created and each.created > latest]:
                return f"has gained a resource since it was marked ({list_ids(new)})"
            among = list_ids(sorted(unmarked, key=lambda each: each.created is not None))
            return f"has gained a resource or an attachment, or run a VM, since it was marked (among {among})"
        if attached := [each for each, mark in marked if self._has_new_link(each, mark)]:
            return f"has gained an attachment since it was marked ({list_ids(attached)})"
        return ""

    def _explains(
        self, census: ClusterCensus | VMCensus, unmarked: Sequence[Resource], time: datetime
    ) -> bool:
        """Whether the run that took this census saw all of today's unmarked resources."""
        are_older = all(each.created <= time for each in unmarked if each.created)
        if isinstance(census, VMCensus):
            vms = [each for each in self._counted if each.kind == ResourceKind.VM]
            rest = [vm for vm in vms if vm.id not in self.marks]
            fewer = len(rest) < census.unmarked_count and all(vm.created for vm in rest)
            same = hash_vms(vms) == census.everything or hash_vms(rest) == census.unmarked
            return are_older and (same or fewer)
        now = self.take_census(self.marks.keys())
        # A run can be interrupted before it has marked all.
        is_unfinished = census.everything == now.everything and now.unmarked_count != census.unmarked_count
        if not unmarked or is_unfinished or census.unmarked == now.unmarked:
            return True
        # If some have gone since, the hash of them all says nothing.
        undated_are_old = census.undated == now.undated or all(each.created for each in unmarked)
        return now.unmarked_count < census.unmarked_count and are_older and undated_are_old

    def _hash(self, resources: Iterable[Resource], marked: Set[str], *, stops: bool = True) -> str:
        """A marked user is left out of the attachments, as its own mark covers them.

        Without `stops`, the hash is the same after the sweep has stopped the VMs.
        """

        def attachments(resource: Resource) -> list[str]:
            is_own = resource.kind in ATTACHABLE and not resource.shared and len(resource.clusters) == 1
            users = self._found.users[resource.id] if is_own else ()
            return sorted(id for id in users if id in self._present and id not in marked)

        rows = ((r.id, r.uid, str(last_run(r) if stops else r.started), attachments(r)) for r in resources)
        return short_hash(sorted(rows))

    def _was_started(self, resource: Resource, mark: Mark) -> bool:
        if resource.state is PowerState.RUNNING and mark.phase in (Phase.STOPPED, Phase.OFF):
            return True
        if mark.own and mark.own.started != _NO_TIME:
            return self.describe(resource).started != mark.own.started
        if resource.stopped:
            return resource.stopped > mark.time + _LONGEST_STOP
        # A mark's time is rounded up.
        return resource.started is not None and resource.started > mark.time - timedelta(seconds=1)

    def _has_new_link(self, resource: Resource, mark: Mark) -> bool:
        then, now = mark.own, self.describe(resource)
        return then is not None and now.links != then.links and now.link_count >= then.link_count

    @cached_property
    def _present(self) -> Set[str]:
        return {each.id for each in self._found.listed if not each.deleting}

    @cached_property
    def _attached(self) -> Mapping[str, Sequence[str]]:
        """The disks, NICs and addresses on each resource, whoever's they are."""
        attached = defaultdict(list)
        for each in self._found.listed:
            for user in self._found.users[each.id] if each.kind in ATTACHABLE else ():
                attached[user].append(each.id)
        return attached


def last_run(resource: Resource) -> datetime | None:
    """A time that changes whenever a stopped VM runs. Some clouds give it only once the VM has stopped."""
    return resource.started or resource.stopped


def is_counted(resource: Resource) -> bool:
    """Whether the cluster is alive if this is new. Clouds replace their own NICs, and backups go on."""
    comes_by_itself = resource.owner and resource.kind in (ResourceKind.NIC, ResourceKind.SNAPSHOT)
    return bool(resource.clusters) and not resource.deleting and not comes_by_itself
