"""What all three drivers do with the text of tags."""

import pytest

from mcm.driver import KEEP_TAG, RefusedError, ResourceKind
from tests.support.clouds import arm_drivers, ec2_drivers, ec2_xml, gce_drivers
from tests.support.clouds.arm_drivers import arm_fixture  # noqa: F401
from tests.support.clouds.ec2 import REGION, gardener_tags
from tests.support.clouds.gce_drivers import cloud_fixture  # noqa: F401

ODD = {"no\x01te": "bell\x07"}


class Aws:
    region = REGION

    def __init__(self, request, monkeypatch, tmp_path):
        self.cloud = request.getfixturevalue("ec2")
        self.driver = ec2_drivers.gardener_driver(self.cloud.secret)
        self.inventory = ec2_drivers.ambient_inventory(monkeypatch, self.cloud.ambient_env)

    def add(self, name, tags):
        return self.cloud.add_instance(name, gardener_tags("shoot") | tags)


class AwsWithReferences(Aws):
    """EC2 may also write a control character as a character reference."""

    def __init__(self, request, monkeypatch, tmp_path):
        super().__init__(request, monkeypatch, tmp_path)
        escape = ec2_xml.escape
        monkeypatch.setattr(ec2_xml, "escape", lambda text: escape(text, {"\x01": "&#1;", "\x07": "&#x7;"}))


class Gcp:
    region = ""

    def __init__(self, request, monkeypatch, tmp_path):
        self.cloud = request.getfixturevalue("cloud")
        self.driver = gce_drivers.class_driver(self.cloud)
        for name, value in self.cloud.login(tmp_path).items():
            monkeypatch.setenv(name, value)
        self.inventory = gce_drivers.mcm_gcp.mcm_inventory("gcp", self.cloud.project)

    def add(self, name, tags):
        self.cloud.add_instance(name, labels=tags)


class Azure:
    region = ""

    def __init__(self, request, monkeypatch, tmp_path):
        self.cloud = request.getfixturevalue("arm")
        self.driver = arm_drivers.gardener(self.cloud)
        for name, value in self.cloud.login_environment().items():
            monkeypatch.setenv(name, value)
        self.inventory = arm_drivers.mcm_azure.mcm_inventory("azure", "")

    def add(self, name, tags):
        self.cloud.add_machine(name, tags=tags)


@pytest.fixture(params=[Aws, AwsWithReferences, Gcp, Azure])
def account(request, monkeypatch, tmp_path):
    return request.param(request, monkeypatch, tmp_path)


def listed(account):
    return {vm.machine_name: vm for vm in account.driver.list_vms()}


def test_a_control_character_in_a_tag_fails_no_listing_and_no_deletion(account):
    for name, tags in (("plain", {}), ("odd", ODD), ("kept", ODD | {KEEP_TAG: "true"}), ("last", {})):
        account.add(name, tags)

    vms = listed(account)
    resources = account.inventory.list_resources(ResourceKind.VM, account.region)
    assert vms.keys() == {each.name for each in resources} == {"plain", "odd", "kept", "last"}

    account.driver.delete_vm(vms["plain"])
    account.driver.delete_vm(vms["odd"])
    with pytest.raises(RefusedError, match="keep tag"):
        account.driver.delete_vm(vms["kept"])
    assert listed(account).keys() == {"kept", "last"}


@pytest.mark.parametrize("kind", [Aws, AwsWithReferences])
def test_a_control_character_hides_no_other_resource_on_aws(kind, request, monkeypatch, tmp_path):
    account = kind(request, monkeypatch, tmp_path)
    cloud = account.cloud
    added = {
        ResourceKind.DISK: cloud.add_volume(ODD),
        ResourceKind.NIC: cloud.add_nic(ODD, description="bell\x07"),
        ResourceKind.IP: cloud.add_address(ODD),
        ResourceKind.LOAD_BALANCER: cloud.add_load_balancer("web", ODD),
    }

    for resource_kind, record in added.items():
        tags = {each.id: each.tags for each in account.inventory.list_resources(resource_kind, REGION)}
        assert tags[record.id].keys() == {"no\ufffdte"}


def test_vms_share_the_texts_that_they_have_in_common(account):
    for name in ("first", "second"):
        account.add(name, {"team": "blue"})

    first, second = (
        (vm.size, vm.zone, vm.network, *next(pair for pair in vm.tags.items() if pair[0] == "team"))
        for vm in listed(account).values()
    )

    assert list(map(id, first)) == list(map(id, second))
