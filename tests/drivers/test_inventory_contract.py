"""The fake inventory meets the contract, and the shared last look refuses what it must."""

from dataclasses import replace

import pytest

from mcm.driver import (
    KEEP_TAG,
    SWEEP_TAG,
    PermissionDeniedError,
    PowerState,
    Protection,
    RefusedError,
    Resource,
    ResourceKind,
    Role,
    check_deletion,
    parts_to_spare,
)
from mcm.testing import FakeInventory, InventoryContract


class TestFakeInventory(InventoryContract):
    @pytest.fixture(params=[True, False], ids=["by-region", "at-once"])
    def inventory(self, request):
        return FakeInventory(lists_by_region=request.param)

    @pytest.fixture
    def add_resource(self, inventory):
        def add(kind, name, *, cluster="", part_of=""):
            added = inventory.add(kind, f"{kind}-{name}", cluster)
            if part_of:
                inventory.attach(added.id, part_of, part=True)
            return added.id

        return add

    @pytest.fixture
    def set_tag(self, inventory):
        return lambda id, key, value: inventory.change(id, tags={**inventory.resources[id].tags, key: value})

    @pytest.fixture
    def break_cloud(self, inventory):
        members = ("list_resources", "delete_resource", "stop_resource", "start_resource", "set_sweep_tag")
        return lambda: [inventory.fail(each, PermissionDeniedError("denied"), times=None) for each in members]


LISTED = Resource(
    id="vm-1",
    kind=ResourceKind.VM,
    region="north",
    clusters=("dead",),
    role=Role.WORKER,
    network="net-1",
    state=PowerState.STOPPED,
    tags={SWEEP_TAG: "stopped"},
)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"protection": Protection.KEEP_TAG}, "keep tag"),
        ({"tags": {SWEEP_TAG: "stopped", KEEP_TAG.upper(): ""}}, "keep tag"),
        ({"protection": Protection.DELETION_PROTECTION}, "deletion protection"),
        ({"shared": True}, "shared"),
        ({"clusters": ("alive", "dead")}, "several clusters"),
        ({"clusters": ("alive",)}, "other cluster marks"),
        ({"clusters": ()}, "other cluster marks"),
        ({"managed_by": "EKS"}, "belongs to EKS"),
        ({"owner": "a scale set"}, "belongs to a scale set"),
        ({"role": Role.CONTROL_PLANE}, "another role"),
        ({"network": "net-2"}, "net-2"),
        ({"state": PowerState.RUNNING}, "was started"),
        ({"tags": {}}, "undone"),
        ({"attached_to": ("vm-2",)}, "attached to vm-2"),
    ],
)
def test_the_last_look_refuses_a_change(change, cause):
    check_deletion(LISTED, LISTED)
    with pytest.raises(RefusedError, match=cause):
        check_deletion(LISTED, replace(LISTED, **change))


def test_a_part_is_spared_unless_it_was_allowed_and_is_unchanged():
    along = [replace(LISTED, id=name, kind=ResourceKind.DISK) for name in ("same", "new", "shared", "unread")]
    now = {"same": along[0], "new": replace(along[1], uid="2"), "shared": replace(along[2], shared=True)}
    vm = replace(LISTED, parts=("same", "new", "shared", "unread", "other"))

    assert parts_to_spare(vm, along, lambda part: now.get(part.id)) == ["new", "shared", "unread", "other"]
