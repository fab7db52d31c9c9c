"""What mcm relies on in an `Inventory`, as pytest tests for its author to inherit."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from typing import Protocol

import pytest

from mcm.driver import (
    BASIC_KINDS,
    KEEP_TAG,
    SWEEP_TAG,
    DriverError,
    InUseError,
    Inventory,
    PowerState,
    Protection,
    RefusedError,
    Resource,
    ResourceKind,
    SweepingInventory,
)
from mcm.driver.calls import CallControl, current_call

VM, DISK = ResourceKind.VM, ResourceKind.DISK
SetTag = Callable[[str, str, str], object]

_SWEPT = "stopped-20260101t000000z"


class AddResource(Protocol):
    def __call__(self, kind: str, name: str, *, cluster: str = "", part_of: str = "") -> str: ...


class InventoryContract:
    """Subclass this under a name that starts with `Test`, and give four fixtures:

    `inventory`
        The inventory, on an account that is empty at the start of each test.
    `add_resource(kind, name, *, cluster="", part_of="") -> its Resource.id`
        Puts a resource into the account, with the mark of `cluster` if one is named. A VM is running; the
        others are unattached. `part_of` attaches a disk to that VM, to be deleted along with it.
    `set_tag(id, key, value)`
        Sets a tag or label on a VM or disk.
    `break_cloud()`
        Makes every later call to the cloud fail. Pick a failure that is not retried, such as a 403.

    Set the attributes below where they apply.
    """

    page_size: int = 10
    """The most resources on one page of the test cloud's listings."""
    regions: Sequence[str] = ()
    """The regions that `add_resource` uses, if listing all of them would be slow."""
    kinds: Sequence[str] = BASIC_KINDS
    """The kinds that the cloud has."""
    unmarked_kinds: Sequence[str] = ()
    """The kinds that can carry no cluster mark in this cloud."""
    patience: float = 0
    """For how many seconds a stop or a start may go on after the cloud has accepted it."""
    secrets: Sequence[str] = ()
    """The credentials, which no error may show."""

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        if metafunc.function.__module__ == __name__ and "any_kind" in metafunc.fixturenames:
            metafunc.parametrize("any_kind", self.kinds)

    @pytest.fixture
    def sweeper(self, inventory: Inventory) -> SweepingInventory:
        if not isinstance(inventory, SweepingInventory):
            assert not hasattr(inventory, "delete_resource"), "it lacks a member of SweepingInventory"
            pytest.skip("the inventory is read-only")
        return inventory

    def test_lists_nothing_of_a_kind_that_the_cloud_lacks(self, inventory: Inventory) -> None:
        stated = getattr(inventory, "kinds", BASIC_KINDS)
        assert set(self.kinds) <= set(stated), "the inventory's `kinds` leaves out a kind that the cloud has"
        assert [
            each for kind in stated for each in self._list(inventory, kind) if kind not in self.kinds
        ] == []

    def test_names_its_account_and_regions(self, inventory: Inventory) -> None:
        assert isinstance(inventory, Inventory), "it lacks a member of the protocol"
        assert inventory.account_id().strip(), "the account has no ID"
        assert inventory.list_regions(), "the account has no regions"

    def test_lists_marked_and_unmarked_resources(
        self, inventory: Inventory, add_resource: AddResource, any_kind: str
    ) -> None:
        cluster = "" if any_kind in self.unmarked_kinds else "dead"
        ids = add_resource(any_kind, "marked", cluster=cluster), add_resource(any_kind, "plain")
        marked, plain = (self._find(inventory, any_kind, each) for each in ids)
        assert (marked.kind, marked.clusters, plain.clusters) == (any_kind, (cluster,) if cluster else (), ())
        assert marked.region in inventory.list_regions(), f"{marked.region} is not one of its regions"
        assert marked.created is None or marked.created.utcoffset() is not None, "`created` has no time zone"
        obstacles = (marked.shared, marked.managed_by, marked.owner, marked.protection, marked.attached_to)
        assert not any(obstacles), f"{marked} could never be swept"
        assert self._find(inventory, any_kind, marked.id) == marked, "it changed between two listings"

    def test_describes_a_vm(self, inventory: Inventory, add_resource: AddResource) -> None:
        vm_id = add_resource(VM, "worker", cluster="dead")
        disk = self._find(inventory, DISK, add_resource(DISK, "data", cluster="dead", part_of=vm_id))
        vm = self._find(inventory, VM, vm_id)
        assert vm.state is PowerState.RUNNING
        assert vm.provider_id and vm.uid, "a VM needs `provider_id` and `uid` to be matched with a verdict"
        assert disk.id in vm.parts, "the disk is missing from the VM's `parts`"
        assert (disk.attached_to, vm.attached_to) == ((vm.id,), ())

    def test_lists_every_page(self, inventory: Inventory, add_resource: AddResource) -> None:
        added = [add_resource(DISK, f"disk-{n}", cluster="dead") for n in range(2 * self.page_size + 1)]
        assert sorted(each.id for each in self._list(inventory, DISK)) == sorted(added)

    def test_deletes_only_what_it_is_given_and_may_repeat_that(
        self, inventory: Inventory, sweeper: SweepingInventory, add_resource: AddResource, any_kind: str
    ) -> None:
        first, second = (add_resource(any_kind, name, cluster="dead") for name in ("left-1", "left-10"))
        listed = self._find(inventory, any_kind, first)
        sweeper.delete_resource(listed)
        sweeper.delete_resource(listed)
        assert not self._exists(inventory, any_kind, first)
        assert self._exists(inventory, any_kind, second)

    @pytest.mark.parametrize("kind", [VM, DISK])
    def test_spares_a_later_resource_of_the_same_name(
        self, inventory: Inventory, sweeper: SweepingInventory, add_resource: AddResource, kind: str
    ) -> None:
        old = self._find(inventory, kind, add_resource(kind, "again", cluster="dead"))
        sweeper.delete_resource(old)
        new = add_resource(kind, "again", cluster="dead")
        with suppress(RefusedError):
            sweeper.delete_resource(old)
        assert self._exists(inventory, kind, new), "a re-created resource needs a new `id` or `uid`"

    def test_a_vm_takes_along_only_the_parts_that_may_go(
        self, inventory: Inventory, sweeper: SweepingInventory, add_resource: AddResource, set_tag: SetTag
    ) -> None:
        vm_id = add_resource(VM, "worker", cluster="dead")
        ids = [add_resource(DISK, name, cluster="dead", part_of=vm_id) for name in ("goes", "kept", "spared")]
        along = [self._find(inventory, DISK, each) for each in ids[:2]]
        vm = self._find(inventory, VM, vm_id)
        set_tag(ids[1], KEEP_TAG, "yes")
        sweeper.delete_resource(vm, along)
        assert not self._exists(inventory, VM, vm_id)
        assert [self._exists(inventory, DISK, each) for each in ids] == [False, True, True]

    def test_refuses_an_attached_disk(
        self, inventory: Inventory, sweeper: SweepingInventory, add_resource: AddResource
    ) -> None:
        disk = add_resource(DISK, "data", cluster="dead", part_of=add_resource(VM, "worker"))
        with pytest.raises(InUseError):
            sweeper.delete_resource(self._find(inventory, DISK, disk))
        assert self._exists(inventory, DISK, disk)

    def test_refuses_what_was_tagged_to_keep_since_it_was_listed(
        self, inventory: Inventory, sweeper: SweepingInventory, add_resource: AddResource, set_tag: SetTag
    ) -> None:
        vm, disk = (self._find(inventory, k, add_resource(k, "kept", cluster="dead")) for k in (VM, DISK))
        for each in (vm, disk):
            set_tag(each.id, KEEP_TAG, "yes")
            with pytest.raises(RefusedError):
                sweeper.delete_resource(each)
            assert self._find(inventory, each.kind, each.id).protection is Protection.KEEP_TAG
        with pytest.raises(RefusedError):
            sweeper.stop_resource(vm)
        with pytest.raises(RefusedError):
            sweeper.set_sweep_tag(vm, _SWEPT)

    def test_stops_and_starts_a_vm(
        self, inventory: Inventory, sweeper: SweepingInventory, add_resource: AddResource
    ) -> None:
        vm = self._find(inventory, VM, add_resource(VM, "worker", cluster="dead"))
        for change, state in (
            (sweeper.stop_resource, PowerState.STOPPED),
            (sweeper.start_resource, PowerState.RUNNING),
        ):
            change(vm)
            change(vm)
            self._await_state(inventory, vm.id, state)

    def test_refuses_to_delete_a_vm_that_was_started_since_it_was_listed(
        self, inventory: Inventory, sweeper: SweepingInventory, add_resource: AddResource
    ) -> None:
        vm = self._find(inventory, VM, add_resource(VM, "worker", cluster="dead"))
        sweeper.stop_resource(vm)
        stopped = self._await_state(inventory, vm.id, PowerState.STOPPED)
        sweeper.start_resource(vm)
        with pytest.raises(RefusedError):
            sweeper.delete_resource(stopped)
        assert self._exists(inventory, VM, vm.id)

    def test_sets_and_removes_the_sweep_tag(
        self, inventory: Inventory, sweeper: SweepingInventory, add_resource: AddResource, set_tag: SetTag
    ) -> None:
        vm = self._find(inventory, VM, add_resource(VM, "worker", cluster="dead"))
        set_tag(vm.id, "team", "blue")
        tags = {**vm.tags, "team": "blue"}
        sweeper.set_sweep_tag(vm, _SWEPT)
        assert dict(self._find(inventory, VM, vm.id).tags) == {**tags, SWEEP_TAG: _SWEPT}
        sweeper.set_sweep_tag(vm, "")
        sweeper.set_sweep_tag(vm, "")
        assert dict(self._find(inventory, VM, vm.id).tags) == tags

    def test_marks_what_it_calls_taggable(
        self, inventory: Inventory, sweeper: SweepingInventory, add_resource: AddResource, any_kind: str
    ) -> None:
        listed = self._find(inventory, any_kind, add_resource(any_kind, "marked", cluster="dead"))
        if not listed.taggable:
            pytest.skip(f"a {any_kind} is not `taggable`")
        sweeper.set_sweep_tag(listed, _SWEPT)
        assert dict(self._find(inventory, any_kind, listed.id).tags) == {**listed.tags, SWEEP_TAG: _SWEPT}
        sweeper.set_sweep_tag(listed, "")
        assert self._find(inventory, any_kind, listed.id).tags == listed.tags

    def test_asks_before_every_change(
        self, inventory: Inventory, sweeper: SweepingInventory, add_resource: AddResource
    ) -> None:
        added = [(kind, add_resource(kind, "reprieved", cluster="dead")) for kind in self.kinds]
        listed = [self._find(inventory, *each) for each in added]
        vm = next(each for each in listed if each.kind == VM)
        call = copy_context()
        call.run(current_call.set, CallControl(refusal=lambda: "the test says so"))
        for each in listed:
            with pytest.raises(RefusedError):
                call.run(sweeper.delete_resource, each)
        with pytest.raises(RefusedError):
            call.run(sweeper.stop_resource, vm)
        with pytest.raises(RefusedError):
            call.run(sweeper.set_sweep_tag, vm, _SWEPT)
        assert [self._find(inventory, *each) for each in added] == listed, "it wrote before it asked"

    def test_failures_raise_and_show_no_secret(
        self, inventory: Inventory, add_resource: AddResource, break_cloud: Callable[[], object]
    ) -> None:
        vm = self._find(inventory, VM, add_resource(VM, "worker", cluster="dead"))
        region = vm.region if inventory.lists_by_region else ""
        break_cloud()
        calls: list[Callable[[], object]] = [lambda: list(inventory.list_resources(VM, region))]
        if isinstance(inventory, SweepingInventory):
            changes = (inventory.delete_resource, inventory.stop_resource, inventory.start_resource)
            calls += [*(partial(each, vm) for each in changes), partial(inventory.set_sweep_tag, vm, _SWEPT)]
        for call in calls:
            with pytest.raises(DriverError) as raised:
                call()
            assert len(str(raised.value).splitlines()) == 1, f"{raised.value!r} is not one line"
            shown = f"{raised.value} {inventory!r} {vm!r}"
            assert not any(secret in shown for secret in self.secrets), "an error or a repr shows a secret"

    def test_serves_several_threads(
        self, inventory: Inventory, sweeper: SweepingInventory, add_resource: AddResource
    ) -> None:
        disks = [add_resource(DISK, f"disk-{number}", cluster="dead") for number in range(8)]
        with ThreadPoolExecutor(8) as pool:
            # The first use is on all threads at once, where lazy set-up can go wrong.
            listed = list(pool.map(lambda disk: self._find(inventory, DISK, disk), disks))
            list(pool.map(sweeper.delete_resource, listed[1:]))
        assert [each.id for each in self._list(inventory, DISK) if not each.deleting] == disks[:1]

    def _list(self, inventory: Inventory, kind: str) -> list[Resource]:
        regions = (self.regions or inventory.list_regions()) if inventory.lists_by_region else [""]
        listed = [each for region in regions for each in inventory.list_resources(kind, region)]
        resources = [each for each in listed if isinstance(each, Resource)]
        assert len(resources) == len(listed), "a healthy cloud has no unreachable region"
        return resources

    def _find(self, inventory: Inventory, kind: str, id: str) -> Resource:
        found = [each for each in self._list(inventory, kind) if each.id == id]
        assert len(found) == 1, f"{kind} {id} was listed {len(found)} times"
        return found[0]

    def _await_state(self, inventory: Inventory, id: str, state: PowerState) -> Resource:
        """A real cloud stops and starts a VM after it has accepted the request."""
        deadline = time.monotonic() + self.patience
        while (vm := self._find(inventory, VM, id)).state is not state:
            assert time.monotonic() < deadline, f"{id} is {vm.state}, and not {state}"
            time.sleep(0.05)
        return vm

    def _exists(self, inventory: Inventory, kind: str, id: str) -> bool:
        return any(each.id == id and not each.deleting for each in self._list(inventory, kind))
