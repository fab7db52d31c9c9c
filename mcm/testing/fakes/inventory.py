"""A cloud account in memory, for tests of audits and sweeps."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import Any

from mcm.driver import (
    KEEP_TAG,
    SWEEP_TAG,
    InUseError,
    ManagedCluster,
    PowerState,
    Protection,
    RefusedError,
    Resource,
    ResourceKind,
    UnreachableRegion,
    check_deletion,
    check_resource,
    confirm_deletion,
    hookimpl,
    parts_to_spare,
)

_KINDS = MappingProxyType({each.value: each for each in ResourceKind})


@dataclass
class _Fault:
    member: str
    error: BaseException
    times: int | None
    about: Mapping[str, str]


class FakeInventory:
    """An `Inventory`, and the plugin that offers it as the provider `fake`: `Plugins({"fake": inventory})`.

    Changes take effect at once. Deleting a resource detaches whatever was attached to it, and deleting a VM
    also deletes those of its `parts` that were not spared, as a cloud does. What another resource `uses`,
    and a network that holds anything, cannot be deleted.
    """

    def __init__(
        self,
        account: str = "fake-account",
        regions: Sequence[str] = ("north", "south"),
        *,
        lists_by_region: bool = True,
    ) -> None:
        self.lists_by_region = lists_by_region
        self.kinds: Sequence[str] = tuple(ResourceKind)
        self.prices: dict[str, float] = {}
        """The monthly price of each item, in every region."""
        self.managed_service = ""
        """Set it, as to `EKS`, to give the cloud a Kubernetes service, which has `managed_clusters`."""
        self.managed_clusters: list[ManagedCluster] = []
        self.unreachable: set[str] = set()
        """The regions that listings report as unreachable."""
        self.calls: list[tuple[str, dict[str, str]]] = []
        """Every call's member, and its `id`, `kind` and `region` where it has them."""
        self.changes: list[tuple[str, str]] = []
        """What happened to the cloud, in order: `delete`, `stop`, `start`, `tag` or `untag`, and an ID."""
        self._account, self._regions = account, tuple(regions)
        self._resources: dict[str, Resource] = {}
        self._added = 0
        self._faults: list[_Fault] = []
        self._callbacks: list[Callable[[str, Mapping[str, str]], object]] = []
        self._lock = threading.RLock()
        self._faults_lock = threading.Lock()
        """Apart from the other, since `confirm_deletion` may ask the managed service in another thread."""

    @hookimpl
    def mcm_inventory(self, provider: str) -> "FakeInventory | None":
        return self if provider == "fake" else None

    def account_id(self) -> str:
        self._begin("account_id")
        return self._account

    def list_regions(self) -> Sequence[str]:
        self._begin("list_regions")
        return self._regions

    def list_resources(self, kind: str, region: str) -> Iterator[Resource | UnreachableRegion]:
        self._begin("list_resources", kind=kind, region=region)
        for name in sorted(self.unreachable):
            if region in ("", name):
                yield UnreachableRegion(region=name, cause="the region does not answer; try again later")
        for each in self.resources.values():
            if each.kind == kind and region in ("", each.region) and each.region not in self.unreachable:
                yield each

    def list_managed_clusters(self, region: str) -> list[ManagedCluster]:
        self._begin("list_managed_clusters", region=region)
        return [each for each in self.managed_clusters if region in ("", each.region)]

    def list_prices(self, kind: str, region: str, items: Set[str]) -> Mapping[str, float]:
        self._begin("list_prices", kind=kind, region=region)
        return {item: self.prices[item] for item in items if item in self.prices}

    def delete_resource(self, resource: Resource, along: Sequence[Resource] = ()) -> None:
        self._begin("delete_resource", id=resource.id, kind=resource.kind)
        with self._lock:
            if (current := self._read(resource)) is None or current.deleting:
                return
            check_deletion(resource, current)
            self._refuse_if_used(current, along)
            spared = parts_to_spare(current, along, self._read)
            confirm_deletion()
            for doomed in (current.id, *(part for part in current.parts if part not in spared)):
                self.changes.append(("delete", doomed))
                self.remove(doomed)

    def stop_resource(self, vm: Resource) -> None:
        self._begin("stop_resource", id=vm.id)
        with self._lock:
            if (current := self._read(vm)) is None:
                return
            check_resource(vm, current)
            if current.state not in (PowerState.STOPPED, PowerState.STOPPING):
                self._write("stop", vm, state=PowerState.STOPPED)

    def start_resource(self, vm: Resource) -> None:
        self._begin("start_resource", id=vm.id)
        with self._lock:
            if (current := self._read(vm)) is None or current.state is PowerState.STOPPING:
                raise RefusedError(f"VM {vm.id} is gone or still stopping, so it cannot be started")
            if current.state is not PowerState.RUNNING:
                self._write("start", vm, state=PowerState.RUNNING)

    def set_sweep_tag(self, vm: Resource, value: str) -> None:
        self._begin("set_sweep_tag", id=vm.id)
        with self._lock:
            if (current := self._read(vm)) is None:
                return
            if not current.can_be_marked:
                raise RefusedError(f"{vm.kind} {vm.id} cannot carry a tag")
            if value:
                check_resource(vm, current)
                self._write("tag", vm, tags={**current.tags, SWEEP_TAG: value})
            elif SWEEP_TAG in current.tags:
                self._write("untag", vm, tags={k: v for k, v in current.tags.items() if k != SWEEP_TAG})

    def add(self, kind: str, id: str, cluster: str = "", **fields: Any) -> Resource:
        """Add a resource, or re-create the one of this ID. It is in the first region unless told otherwise.

        It can be marked. A VM is running, and its provider ID is `fake:///ID`.
        """
        with self._lock:
            self._added += 1
            defaults: dict[str, Any] = {"name": id, "uid": f"uid-{self._added}", "region": self._regions[0]}
            defaults |= {"clusters": (cluster,) if cluster else (), "taggable": True}
            if kind == ResourceKind.VM:
                defaults |= {"state": PowerState.RUNNING, "provider_id": f"fake:///{id}"}
            return self._store(Resource(id=id, kind=_KINDS.get(kind, kind), **(defaults | fields)))

    def attach(self, id: str, to: str, *, part: bool = False) -> None:
        """Attach a resource to another. A `part` is deleted along with its VM."""
        with self._lock:
            self.change(id, attached_to=(*self._resources[id].attached_to, to))
            if part:
                self.change(to, parts=(*self._resources[to].parts, id))

    def change(self, id: str, **fields: Any) -> Resource:
        """Change a resource as somebody other than mcm would."""
        with self._lock:
            return self._store(replace(self._resources[id], **fields))

    def remove(self, id: str) -> None:
        """Make one resource vanish, and detach the others from it."""
        with self._lock:
            self._resources.pop(id, None)
            for other in self.resources.values():
                if id in other.attached_to or id in other.parts:
                    attached_to = tuple(each for each in other.attached_to if each != id)
                    parts = tuple(each for each in other.parts if each != id)
                    self.change(other.id, attached_to=attached_to, parts=parts)

    @property
    def resources(self) -> Mapping[str, Resource]:
        """A copy of what exists now, by ID."""
        with self._lock:
            return dict(self._resources)

    def fail(self, member: str, error: BaseException, *, times: int | None = 1, **about: str) -> None:
        """Have a member raise `error`, always if `times` is None. `id`, `kind` and `region` narrow it."""
        with self._faults_lock:
            self._faults.append(_Fault(member, error, times, about))

    def clear_faults(self) -> None:
        with self._faults_lock:
            self._faults.clear()

    def on_call(self, callback: Callable[[str, Mapping[str, str]], object]) -> None:
        """Call back with each new entry of `calls`, before the last look. It may change the fake."""
        self._callbacks.append(callback)

    def _begin(self, member: str, **about: str) -> None:
        self.calls.append((member, about))
        for callback in self._callbacks:
            callback(member, about)
        with self._faults_lock:
            for fault in self._faults:
                if fault.member == member and fault.times != 0 and fault.about.items() <= about.items():
                    fault.times = fault.times and fault.times - 1
                    raise fault.error.with_traceback(None)

    def _refuse_if_used(self, resource: Resource, along: Sequence[Resource]) -> None:
        revoked = {each.id for each in along if each.kind == resource.kind == ResourceKind.SECURITY_GROUP}
        for other in self._resources.values():
            is_inside = other.network == resource.id and resource.id not in (other.id, *other.attached_to)
            if is_inside or (resource.id in other.uses and other.id not in revoked):
                raise InUseError(f"{resource.kind} {resource.id} is used by {other.id}")

    def _read(self, listed: Resource) -> Resource | None:
        current = self._resources.get(listed.id)
        return current if current and current.uid == listed.uid else None

    def _write(self, change: str, vm: Resource, **fields: Any) -> None:
        confirm_deletion()
        self.changes.append((change, vm.id))
        self.change(vm.id, **fields)

    def _store(self, resource: Resource) -> Resource:
        protection = Protection.KEEP_TAG if KEEP_TAG in resource.tags else resource.protection
        stored = replace(resource, tags=MappingProxyType(dict(resource.tags)), protection=protection)
        self._resources[resource.id] = stored
        return stored
