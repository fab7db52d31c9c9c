"""Whatever an account holds, a sweep touches nothing outside the named cluster.

The fake's last look would hide a mistake of the sweep's own, so a call counts even if the fake refuses it.
"""

from contextlib import suppress

from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from mcm.commands.sweep.plan import Mode
from mcm.driver import (
    BASIC_KINDS,
    KEEP_TAG,
    SWEEP_TAG,
    PowerState,
    Protection,
    ResourceKind,
    Role,
    UnavailableError,
)
from mcm.errors import Failure
from tests.support.sweep_scene import DAY, Account, add_keep

GUARDED_ROLES = (Role.CONTROL_PLANE, Role.BASTION)
PLAIN = {"clusters": ("old",), "region": "north", "network": "net-1", "tags": {}, "boot_disk": True}
ODDITIES = [
    *({"clusters": marks} for marks in ((), ("OLD",), ("old-2",), ("ol",), ("old", "web"), ("a", "old"))),
    *({"role": role} for role in GUARDED_ROLES),
    {"shared": True},
    {"boot_disk": False},
    {"tags": {KEEP_TAG: ""}},
    {"protection": Protection.DELETION_PROTECTION},
    {"owner": "a scaling group"},
    {"attached_to": ("something-unlisted",)},
    {"kept": True},
]
KINDS = [kind for kind in BASIC_KINDS if kind is not ResourceKind.VM]
places = st.sampled_from([{}] * 8 + [{"region": "south"}, {"network": "net-2"}])
oddity = st.builds(dict.__or__, places, st.one_of(st.just({}), st.sampled_from(ODDITIES)))
vms = st.lists(st.tuples(oddity, st.booleans()), min_size=1, max_size=4)
others = st.lists(st.tuples(st.sampled_from(KINDS), oddity, st.integers(0, 7), st.booleans()), max_size=5)
requests = st.fixed_dictionaries(
    {
        "regions": st.sampled_from([(), ("north",)]),
        "networks": st.sampled_from([(), ("net-1",)]),
        "leftovers": st.booleans(),
        "include": st.frozensets(st.sampled_from([*GUARDED_ROLES, "volumes", "addresses"]), max_size=2),
    }
)
modes = st.lists(st.sampled_from([Mode.NOW, Mode.STOP, Mode.DELETE, *Mode]), min_size=1, max_size=3)
troubles = st.sampled_from(["", "", "", "", "", "Machine", "managed", "unlisted"])

# Random accounts are small, so one fixed account has every oddity: on a VM, on a VM's part, and on its own.
EVERY_ODDITY = [{}, *ODDITIES, {"region": "south"}, {"network": "net-2"}]
EVERY_VM = [(each, False) for each in EVERY_ODDITY]
EVERY_OTHER = [(ResourceKind.DISK, each, user, True) for each in EVERY_ODDITY for user in (0, 1, 999)]
NARROW = {"regions": ("north",), "networks": ("net-1",), "leftovers": True, "include": frozenset()}


def build_account(vms, others, by_region):
    account, kept = Account(lists_by_region=by_region), set()
    cloud = account.cloud

    def add(kind, oddity):
        id, fields = f"r{len(cloud.resources)}", PLAIN | oddity
        if kind is ResourceKind.VM:
            fields.pop("attached_to", None)
        is_kept = fields.pop("kept", False) and kind is ResourceKind.VM
        resource = cloud.add(kind, id, **fields)
        if is_kept:
            kept.add(id), add_keep(account.seed, "fake", id, resource.uid)
        return id

    for oddity, stopped in vms:
        id = add(ResourceKind.VM, oddity)
        cloud.change(id, state=PowerState.STOPPED if stopped else PowerState.RUNNING)
    for kind, oddity, index, part in others:
        user = list(cloud.resources.values())[index : index + 1]
        id = add(kind, oddity)
        for each in user:
            cloud.change(id, region=each.region, network=each.network)
            cloud.attach(id, each.id, part=part and each.kind is ResourceKind.VM)
    return account, kept


def check_touched(touched, before, after, request, mode, kept):
    """The promises of the manual, written without any of the sweep's own code."""
    for each in (before[id] for id in touched):
        vms = [vm for vm in before.values() if each.id in vm.parts]
        assert each.clusters == ("old",) or (not each.clusters and vms and vms[0].id in touched)
        assert each.region in (request["regions"] or [each.region])
        assert each.network in (request["networks"] or [each.network])
        assert not (each.shared or each.protection or each.owner or each.id in kept)
        assert each.role not in GUARDED_ROLES or each.role in request["include"]
        assert all(user in touched or SWEEP_TAG in before[user].tags for user in each.attached_to)
        if each.kind is ResourceKind.IP or (each.kind is ResourceKind.DISK and not each.boot_disk):
            assert ("addresses" if each.kind is ResourceKind.IP else "volumes") in request["include"]
        else:
            assert each.kind is ResourceKind.VM or vms or request["leftovers"]
        if each.id not in after:
            assert mode is Mode.NOW or (mode is Mode.DELETE and SWEEP_TAG in each.tags)
            assert not any(user in after for user in each.attached_to)
        if each.id not in after and each.kind is ResourceKind.VM and mode is not Mode.NOW:
            assert each.state is PowerState.STOPPED
    places = {
        (each.region, each.network)
        for each in before.values()
        if "old" in each.clusters and each.region in (request["regions"] or [each.region])
        if each.network in (request["networks"] or [each.network])
    }
    assert len(places) == 1 or not touched


@settings(max_examples=200, deadline=None, derandomize=True, suppress_health_check=[HealthCheck.too_slow])
@given(vms, others, st.booleans(), requests, modes, troubles)
@example(EVERY_VM, EVERY_OTHER, True, NARROW, [Mode.STOP, Mode.DELETE], "")
@example(EVERY_VM, EVERY_OTHER, False, NARROW | {"leftovers": False}, [Mode.NOW], "")
@example([({"region": "south"}, False)], [], True, NARROW | {"regions": ()}, [Mode.NOW], "")
def test_a_sweep_never_touches_a_resource_outside_the_named_cluster(
    vms, others, by_region, request, modes, trouble
):
    account, kept = build_account(vms, others, by_region)
    cloud = account.cloud
    plain = cloud.add("vm", "plain", **PLAIN)
    if trouble == "Machine":
        account.seed.add_machine("machine", provider_id=plain.provider_id)
    elif trouble == "managed":
        cloud.add("nic", "managed", **PLAIN, managed_by="EKS")
    elif trouble == "unlisted":
        cloud.fail("list_resources", UnavailableError("the cloud is down"), times=None, kind="ip")
    offered, delete = [], cloud.delete_resource
    cloud.delete_resource = lambda resource, along=(): (offered.extend(along), delete(resource, along))

    for mode in modes:
        before, result = cloud.resources, None
        account.clock.advance(2 * DAY), cloud.calls.clear(), offered.clear()
        with suppress(Failure):
            result = account.sweep(mode=mode, **request)
        after = cloud.resources

        touched = {about["id"] for _, about in cloud.calls if "id" in about} | {each.id for each in offered}
        touched |= before.keys() - after.keys()
        check_touched(touched, before, after, request, mode, kept)
        assert not (trouble and touched)
        if not trouble and request["regions"] and request["networks"]:
            assert result and (mode is Mode.DELETE or not result.problems)
            assert mode is not Mode.NOW or "plain" not in after
