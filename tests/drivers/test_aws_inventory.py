"""What is particular to AWS about the inventory. The contract covers the rest."""

from contextlib import suppress
from dataclasses import replace
from functools import partial

import pytest

import mcm_aws
from mcm.driver import (
    BASIC_KINDS,
    LOCK_MARK,
    SWEEP_TAG,
    Charge,
    ConfigurationError,
    DriverError,
    InUseError,
    ManagedInventory,
    PermissionDeniedError,
    Protection,
    RefusedError,
    Role,
    UnavailableError,
)
from mcm_aws.inventory.kinds import KINDS
from mcm_aws.inventory.prices import charge_volume
from tests.support.clouds.ec2 import ACCOUNT, REGION, REGIONS, action, cluster_api_tags, gardener_tags
from tests.support.clouds.ec2_drivers import ambient_inventory, gardener_driver
from tests.support.clouds.ec2_network import Endpoint, NatGateway, Snapshot
from tests.support.clouds.ec2_prices import BALANCER_HOURLY, json_error, product
from tests.support.clouds.ec2_resources import LoadBalancer, TargetGroup
from tests.support.clouds.ec2_xml import ec2_error, sts_error
from tests.support.clouds.server import Reply

VM, DISK, NIC, IP, BALANCER = BASIC_KINDS
OWNED = {"kubernetes.io/cluster/dead": "owned"}
LOGIN_PAGE = Reply(200, "<html><body>Sign in to the proxy</body></html>")


@pytest.fixture
def inventory(ec2, aws_waits, monkeypatch):
    return ambient_inventory(monkeypatch, ec2.ambient_env)


@pytest.fixture
def find(inventory):
    def find(kind, record_id):
        [found] = (each for each in inventory.list_resources(kind, REGION) if each.id == record_id)
        return found

    return find


def test_leaves_other_providers_alone():
    assert mcm_aws.mcm_inventory("gcp", "", "") is None


def test_a_profile_chooses_the_account(ec2, inventory, monkeypatch, tmp_path):
    key = ec2.add_key("222222222222")
    profile = f"[other]\naws_access_key_id={key.id}\naws_secret_access_key={key.secret}\n"
    (tmp_path / "credentials").write_text(profile)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))

    assert (inventory.account_id(), inventory.list_regions()) == (ACCOUNT, list(REGIONS))
    assert mcm_aws.mcm_inventory("aws", "other", "").account_id() == key.account
    with pytest.raises(ConfigurationError, match=r"profile absent.*ProfileNotFound"):
        mcm_aws.mcm_inventory("aws", "absent", "").account_id()


def test_a_class_gives_the_account_of_its_own_credentials(ec2, inventory):
    key = ec2.add_key("222222222222")
    theirs, _ = ec2.add_instance("theirs", {}, account=key.account), ec2.add_instance("ambient", {})
    listed = gardener_driver(key.secret_data).inventory().list_resources(VM, REGION)
    assert [(each.id, each.started) for each in listed] == [(theirs.id, theirs.created)]


def test_a_region_that_is_no_region_is_not_called(ec2, inventory):
    with pytest.raises(ConfigurationError, match="is not an AWS region"):
        list(inventory.list_resources(VM, "host.invalid/"))
    assert ec2.requests == []


@pytest.mark.parametrize("kind", KINDS)
def test_a_denied_region_fails_alone_and_names_the_permission(ec2, inventory, kind):
    ec2.denied_regions.add("us-west-2")
    with pytest.raises(PermissionDeniedError, match=r"(ec2|elasticloadbalancing):Describe"):
        list(inventory.list_resources(kind, "us-west-2"))
    assert list(inventory.list_resources(kind, REGION)) == []


@pytest.mark.parametrize("kind", KINDS)
def test_a_proxys_page_is_not_an_empty_list(ec2, inventory, kind):
    inventory.account_id()
    ec2.fail(LOGIN_PAGE)
    with pytest.raises(UnavailableError):
        list(inventory.list_resources(kind, REGION))


@pytest.mark.parametrize(
    ("tags", "clusters", "others"),
    [
        ({"team": "a", "karpenter.sh/discovery": "a", "kubernetes.io/cluster/": "x"}, (), {}),
        (gardener_tags("a"), ("a",), {"role": Role.WORKER}),
        (cluster_api_tags("a", "ns/cp", "control-plane"), ("a",), {"role": Role.CONTROL_PLANE}),
        (cluster_api_tags("a", None, "lb-apiserver"), ("a",), {"role": Role.CONTROL_PLANE}),
        (cluster_api_tags("a", None, "bastion"), ("a",), {"role": Role.BASTION}),
        ({"KubernetesCluster": "a", "k8s.io/role/master": "1"}, ("a",), {"role": Role.CONTROL_PLANE}),
        (gardener_tags("a") | {"CSIVolumeName": "pv"}, ("a",), {"role": Role.VOLUME}),
        ({"ebs.csi.aws.com/cluster": "true"}, (), {"role": Role.VOLUME}),
        ({"ebs.csi.aws.com/cluster-name": "a"}, ("a",), {}),
        ({"elbv2.k8s.aws/cluster": "b", "cluster.k8s.amazonaws.com/name": "a"}, ("a", "b"), {}),
        ({"io.cilium/cluster-name": "a"}, ("a",), {}),
        ({"io.cilium/cluster-name": "default"}, (), {}),
        ({"kubernetes.io/cluster/a": "shared"}, ("a",), {"shared": True}),
        ({"kubernetes.io/cluster/a": "owned", "aws:eks:cluster-name": "a"}, ("a",), {"managed_by": "EKS"}),
    ],
)
def test_reads_the_cluster_marks(ec2, find, tags, clusters, others):
    disk = find(DISK, ec2.add_volume(tags).id)
    expected = {"role": Role.UNSPECIFIED, "shared": False, "managed_by": ""} | others
    assert (disk.clusters, {name: getattr(disk, name) for name in expected}) == (clusters, expected)


def test_an_eks_control_planes_interface_marks_its_cluster_as_managed(ec2, find):
    nic = find(NIC, ec2.add_nic({}, description="Amazon EKS prod", requester="123456789012").id)
    assert (nic.clusters, nic.managed_by, nic.attached_to) == (("prod",), "EKS", ("unknown",))


def test_spells_a_provider_id_as_each_machine_api_does(ec2, find):
    gardener = ec2.add_instance("a", gardener_tags("a"))
    cluster_api = ec2.add_instance("b", cluster_api_tags("b", "team/b"))
    assert find(VM, gardener.id).provider_id == gardener.provider_id
    assert find(VM, cluster_api.id).provider_id == cluster_api.node_provider_id


@pytest.mark.parametrize("type", ["classic", "network", "application"])
def test_an_address_leads_through_its_interface_to_its_load_balancer(ec2, inventory, find, type):
    balancer = ec2.add_load_balancer("web", OWNED, type=type)
    [nic] = inventory.list_resources(NIC, REGION)
    address = find(IP, ec2.add_address(OWNED, nic=nic.id).id)

    assert (address.attached_to, nic.attached_to) == ((nic.id,), (balancer.id,))
    with pytest.raises(InUseError):
        inventory.delete_resource(address)
    inventory.delete_resource(find(BALANCER, balancer.id))
    inventory.delete_resource(address)
    assert (ec2.all(LoadBalancer), ec2.get(address.id)) == ([], None)


def test_lists_many_load_balancers_through_pages_and_throttling(ec2, inventory):
    ec2.page_size = 22
    made = [ec2.add_load_balancer(f"web-{n}", {"n": str(n)}, type="classic") for n in range(45)]
    made += [ec2.add_load_balancer(f"api-{n}", OWNED) for n in range(3)]
    for name in ("DescribeLoadBalancers", "DescribeTags", "DescribeTargetHealth"):
        ec2.fail(sts_error(400, "Throttling"), when=action(name), skip=1)

    listed = {each.id: each.tags for each in inventory.list_resources(BALANCER, REGION)}

    assert listed == {each.id: each.tags for each in made}
    assert ec2.call_counts()["DescribeTargetGroups"] == 3


def test_a_load_balancer_that_goes_during_the_listing_does_not_hide_the_others(ec2, inventory):
    gone, stays = (ec2.add_load_balancer(name, OWNED) for name in ("gone", "stays"))

    def remove_before_tags(request):
        if action("DescribeTags")(request) and ec2.get(gone.id):
            ec2.forget(gone.id)

    ec2.fail(None, when=remove_before_tags)
    assert [each.id for each in inventory.list_resources(BALANCER, REGION)] == [stays.id]


@pytest.mark.parametrize("type", ["classic", "network"])
def test_only_instances_that_exist_hold_a_load_balancer(ec2, inventory, find, type):
    stopped = ec2.add_instance("stopped", OWNED, state="stopped")
    terminated = ec2.add_instance("terminated", OWNED, state="terminated")
    targets = {stopped.id: "healthy", terminated.id: "healthy", "i-0000000000000dead": "unused"}
    balancer = find(BALANCER, ec2.add_load_balancer("web", OWNED, type=type, targets=targets).id)

    assert balancer.attached_to == (stopped.id,)
    with pytest.raises(InUseError):
        inventory.delete_resource(balancer)
    ec2.update(stopped.id, state="terminated")
    inventory.delete_resource(balancer)
    assert ec2.get(balancer.id) is None


def test_a_last_look_has_the_xml_parser_read_every_item(ec2, inventory, find, monkeypatch):
    balancer = find(BALANCER, ec2.add_load_balancer("web", OWNED, targets={"i-0000dead": "unused"}).id)
    disk = find(DISK, ec2.add_volume(OWNED).id)
    monkeypatch.setattr("mcm_aws.parsing.replies.read_leading_items", None)
    for each in (balancer, disk):
        inventory.delete_resource(each)
        assert ec2.get(each.id) is None


@pytest.mark.parametrize("type", ["classic", "network"])
def test_a_load_balancer_takes_the_sweep_tag_and_is_known_by_its_dns_name(ec2, inventory, find, type):
    made = ec2.add_load_balancer("web", OWNED, type=type)
    balancer = find(BALANCER, made.id)
    assert balancer.taggable and made.dns_name in balancer.aliases
    for value, tags in (("swept", {SWEEP_TAG: "swept"}), ("", {})):
        inventory.set_sweep_tag(balancer, value)
        assert ec2.get(made.id).tags == OWNED | tags


def test_disks_and_addresses_have_the_names_that_kubernetes_gives_them(ec2, find):
    disk, address = ec2.add_volume(OWNED), ec2.add_address(OWNED)
    assert find(DISK, disk.id).aliases == (f"aws://eu-west-1a/{disk.id}",)
    assert find(IP, address.id).aliases == (address.public_ip,)


def test_a_resource_with_no_room_for_a_tag_is_not_taggable(ec2, find):
    tags = {f"tag-{number}": "" for number in range(49)}
    extras = ({"aws:any": ""}, {SWEEP_TAG: "swept"}, OWNED)
    assert [find(DISK, ec2.add_volume(tags | each).id).taggable for each in extras] == [True, True, False]


def test_only_a_root_volume_that_goes_with_its_instance_is_a_boot_disk(ec2, inventory):
    plain, keeping = (ec2.add_instance(name, gardener_tags("dead")) for name in ("plain", "keeping"))
    ec2.update(keeping.root_volume_id, delete_on_termination=False)
    ec2.add_volume(plain.tags, instance=plain.id, device="/dev/xvdaa", delete_on_termination=True)
    ec2.add_volume(plain.tags)
    assert [each.id for each in inventory.list_resources(DISK, REGION) if each.boot_disk] == [
        plain.root_volume_id
    ]


@pytest.mark.parametrize(
    ("key", "tool"), [("velero.io/backup", "Velero"), ("aws:backup:source-resource", "AWS Backup")]
)
def test_a_volume_that_a_backup_tool_restored_is_that_tools(ec2, inventory, find, key, tool):
    restored, plain = (find(DISK, ec2.add_volume(OWNED | tags).id) for tags in ({key: "a"}, {}))
    with pytest.raises(RefusedError, match=f"belongs to {tool}"):
        inventory.delete_resource(restored)
    inventory.delete_resource(plain)
    assert (restored.owner, bool(ec2.get(restored.id)), ec2.get(plain.id)) == (tool, True, None)


def test_a_persistent_spot_request_owns_its_instance_until_it_is_cancelled(ec2, inventory, find):
    made = [ec2.add_instance(spot, OWNED, spot=spot) for spot in ("persistent", "one-time", "cancelled")]
    listed = list(inventory.list_resources(VM, REGION))
    assert [each.owner for each in listed] == [f"the persistent Spot request sir-{made[0].id[2:]}", "", ""]
    assert ec2.call_counts()["DescribeSpotInstanceRequests"] == 1

    with pytest.raises(RefusedError, match="Spot request"):
        inventory.delete_resource(listed[0])
    inventory.delete_resource(listed[1])
    assert ec2.terminated == [made[1].id]


def test_a_refusal_names_what_blocks_the_deletion_and_quotes_nothing_else(ec2, inventory, find):
    disk = find(DISK, ec2.add_volume(OWNED).id)
    message = f"Volume {disk.id} is currently attached to i-0000dead. {ec2.key.secret}"
    ec2.fail(ec2_error(400, "VolumeInUse", message), when=action("DeleteVolume"))
    with pytest.raises(InUseError, match=r"in use by i-0000dead$"):
        inventory.delete_resource(disk)


def test_a_volume_of_unknown_size_has_an_unknown_cost():
    assert charge_volume("gp3", 0, 4000, 125) is None
    assert [each.item for each in charge_volume("gp3", 8, 4000, 125)] == ["gp3", "gp3/iops"]


def test_an_ip_target_counts_unless_it_fails_and_no_interface_has_its_address(ec2, find):
    nic, delegated = ec2.add_nic({}, private_ip="10.9.1.1"), ec2.add_nic({}, prefix="10.9.2.16/28")
    targets = dict.fromkeys(["10.9.1.1", "10.9.2.20", "10.9.3.3", "192.168.0.1"], "unhealthy")
    balancer = ec2.add_load_balancer(
        "web", OWNED, target_type="ip", targets=targets | {"10.9.4.4": "healthy"}
    )
    assert set(find(BALANCER, balancer.id).attached_to) == {nic.id, delegated.id, "192.168.0.1", "10.9.4.4"}


def test_a_protected_or_re_created_load_balancer_survives(ec2, inventory, find):
    protected = find(BALANCER, ec2.add_load_balancer("api", OWNED, deletion_protection=True).id)
    old = find(BALANCER, ec2.add_load_balancer("web", OWNED, type="classic").id)
    inventory.delete_resource(old)
    new = ec2.add_load_balancer("web", OWNED, type="classic")

    inventory.delete_resource(old)
    assert protected.protection is Protection.DELETION_PROTECTION
    with pytest.raises(RefusedError, match="deletion protection"):
        inventory.delete_resource(protected)

    assert [each.id for each in inventory.list_resources(BALANCER, REGION)] == [new.id, protected.id]
    assert ec2.writes == ["DeleteLoadBalancer"]


def test_a_target_group_waits_for_its_load_balancer(ec2, inventory, find):
    balancer = find(BALANCER, ec2.add_load_balancer("web", OWNED).id)
    [group] = inventory.list_resources("target-group", REGION)
    with pytest.raises(InUseError, match=balancer.id):
        inventory.delete_resource(group)
    for each in (balancer, group):
        inventory.delete_resource(each)
    assert ec2.all(TargetGroup) == []


def test_a_carrier_address_is_listed_and_released_in_its_own_zone(ec2, inventory, find):
    made = ec2.add_address(OWNED, carrier_zone="eu-west-1-wl1-lon-wlz-1")
    address = find(IP, made.id)
    assert (address.size, address.charges) == (made.public_ip, None)
    inventory.delete_resource(address)
    assert ec2.get(made.id) is None


def test_what_eks_auto_mode_hides_is_listed_and_never_deleted(ec2, inventory, find):
    vm = find(VM, ec2.add_instance("auto", OWNED, operator="eks.amazonaws.com").id)
    with pytest.raises(RefusedError, match=r"belongs to eks\.amazonaws\.com"):
        inventory.delete_resource(vm)


def test_karpenters_vms_may_go_once_eks_has_no_such_cluster_and_a_groups_may_not(ec2, inventory):
    eks = OWNED | {"eks:eks-cluster-name": "dead"}
    karpenter = {"karpenter.sh/nodepool": "default", "aws:ec2:fleet-id": "fleet-1"}
    for tags in (eks | karpenter, eks | {"aws:autoscaling:groupName": "web"}, OWNED | karpenter):
        ec2.add_instance("worker", tags)
    listed = list(inventory.list_resources(VM, REGION))
    assert [each.owner for each in listed] == ["", "Auto Scaling group web", "Karpenter node pool default"]

    abandoned = [replace(each, abandoned_by="EKS") for each in listed]
    for refused in (listed[0], *abandoned[1:]):
        with pytest.raises(RefusedError, match="belongs to"):
            inventory.delete_resource(refused)
    inventory.delete_resource(abandoned[0])
    assert ec2.terminated == [listed[0].id]


def test_lists_every_page_of_the_clusters_that_eks_has_in_a_region(ec2, inventory):
    ec2.page_size = 2
    ec2.eks_clusters[ACCOUNT, REGION] += ["a", "b", "c"]
    ec2.eks_clusters[ACCOUNT, "us-east-1"] += ["elsewhere"]
    assert isinstance(inventory, ManagedInventory)
    assert [each.name for each in inventory.list_managed_clusters(REGION)] == ["a", "b", "c"]


@pytest.mark.parametrize("reply", [LOGIN_PAGE, Reply(200, "{}"), json_error(403, "AccessDeniedException")])
def test_an_answer_that_is_not_ekss_is_not_an_empty_list(ec2, inventory, reply):
    ec2.fail(reply, when=action("ListClusters"))
    with pytest.raises(DriverError, match="eks:ListClusters"):
        list(inventory.list_managed_clusters(REGION))


@pytest.mark.parametrize("kind", [DISK, BALANCER])
def test_a_proxys_page_does_not_confirm_a_deletion(ec2, inventory, find, kind):
    record = ec2.add_volume(OWNED) if kind is DISK else ec2.add_load_balancer("web", OWNED, type="classic")
    ec2.fail(LOGIN_PAGE, when=lambda request: request.form["Action"].startswith("Delete"))
    with pytest.raises(UnavailableError):
        inventory.delete_resource(find(kind, record.id))


def test_a_vm_goes_with_our_lock_and_without_a_nic_that_must_stay(ec2, inventory, find):
    vm = ec2.add_instance("worker", OWNED, termination_protection=True)
    ec2.update(vm.id, tags=vm.tags | {LOCK_MARK: f"locked-{vm.id}"})
    inventory.delete_resource(find(VM, vm.id), [find(DISK, vm.root_volume_id)])
    assert (ec2.terminated, ec2.get(vm.root_volume_id), ec2.get(vm.nic_id).instance) == ([vm.id], None, "")


def test_a_persons_lock_or_a_part_that_cannot_be_spared_stops_the_deletion(ec2, inventory, find):
    locked = find(VM, ec2.add_instance("locked", OWNED, termination_protection=True).id)
    with pytest.raises(RefusedError, match="mcm did not set"):
        inventory.delete_resource(locked)
    assert ec2.writes == []

    plain = find(VM, ec2.add_instance("plain", OWNED).id)
    ec2.denied.add("ModifyInstanceAttribute")
    with pytest.raises(PermissionDeniedError):
        inventory.delete_resource(plain)
    assert ec2.terminated == []
    ec2.denied.clear()
    inventory.delete_resource(plain)
    assert ec2.terminated == [plain.id]


@pytest.mark.parametrize(
    ("kind", "fields", "monthly"),
    [
        (VM, {}, 0.096 * 730),
        (VM, {"windows": True}, 0.188 * 730),
        (VM, {"spot": "one-time"}, None),
        (VM, {"type": "z9.unknown"}, None),
        (DISK, {}, 50 * 0.08),
        (DISK, {"iops": 4000, "throughput": 225}, 50 * 0.08 + 1000 * 0.005 + 100 * 0.04),
        (DISK, {"type": "gp2"}, 50 * 0.1),
        (DISK, {"type": "io1"}, 50 * 0.125 + 3000 * 0.065),
        (DISK, {"type": "io2", "iops": 70_000}, 50 * 0.125 + 32_000 * (0.065 + 0.0455) + 6000 * 0.03185),
        *((BALANCER, {"type": name}, usd * 730) for name, usd in BALANCER_HOURLY.items()),
        ("nat-gateway", {}, 0.048 * 730),
        ("snapshot", {"size": 2000}, 2000 * 0.05),
        ("snapshot", {"full_bytes": 8 * 2**30, "tier": "archive"}, 8 * 0.0125),
        ("vpc-endpoint", {}, 0),
        ("vpc-endpoint", {"type": "Interface", "subnets": ("subnet-a", "subnet-b")}, 2 * 0.011 * 730),
        (IP, {}, 0.005 * 730),
        (IP, {"pool": "ipv4pool-ec2-1"}, 0),
    ],
)
def test_prices_a_resource(ec2, inventory, find, kind, fields, monthly):
    ec2.page_size = 1
    add = {
        VM: lambda tags, **more: ec2.add_instance("a", tags, **more),
        DISK: ec2.add_volume,
        IP: ec2.add_address,
        BALANCER: partial(ec2.add_load_balancer, "web"),
        "nat-gateway": partial(ec2.add, NatGateway),
        "snapshot": partial(ec2.add, Snapshot),
        "vpc-endpoint": partial(ec2.add, Endpoint),
    }
    charges = find(kind, add[kind]({}, **fields).id).charges
    prices = inventory.list_prices(kind, REGION, {each.item for each in charges})

    total = None
    with suppress(KeyError):
        total = sum(prices[each.item] * each.quantity for each in charges)
    assert total == pytest.approx(monthly)


def test_names_what_changes_an_instances_price(ec2, find):
    vm = find(VM, ec2.add_instance("a", {}, windows=True, spot="one-time").id)
    assert vm.charges == (Charge("m5.large/windows/spot"),)


def test_an_item_with_two_prices_or_a_price_of_zero_has_none(ec2, inventory):
    ec2.products += [
        product("Storage", "GB-Mo", usd, volumeApiName=name) for name, usd in (("gp3", 1), ("sc1", 0))
    ]
    ec2.fail(json_error(400, "ThrottlingException"), when=action("GetProducts"))
    assert inventory.list_prices(DISK, REGION, {"gp2", "gp3", "sc1"}) == {"gp2": 0.1}


@pytest.mark.parametrize(
    ("reply", "kind", "message"),
    [
        (json_error(400, "AccessDeniedException"), PermissionDeniedError, "pricing:GetProducts"),
        (Reply(200, '{"PriceList": ["{}"]}'), UnavailableError, "malformed"),
        (LOGIN_PAGE, UnavailableError, "cannot be trusted"),
    ],
)
def test_a_failing_price_list_is_an_error(ec2, inventory, reply, kind, message):
    ec2.fail(reply, when=action("GetProducts"))
    with pytest.raises(kind, match=message):
        inventory.list_prices(VM, REGION, {"m5.large"})
