import re

import pytest

from mcm.driver import KEEP_TAG, ResourceKind
from mcm.testing.contract.driver import DriverContract
from mcm.testing.contract.inventory import InventoryContract
from mcm_azure.inventory.kinds import KINDS
from tests.support.clouds.arm import CLUSTER, gardener_tags, node_provider_id, resource_id
from tests.support.clouds.arm_drivers import arm_fixture, cluster_api, gardener, inventory_fixture  # noqa: F401
from tests.support.clouds.arm_entra import CLIENT_SECRET
from tests.support.clouds.arm_resources import DISKS, NICS, VMS


@pytest.fixture
def break_cloud(arm):
    return lambda: setattr(arm, "actions", set())


def name_of(any_id):
    return any_id.rpartition("/")[2]


class AzureContract(DriverContract):
    page_size = 3
    secrets = (CLIENT_SECRET,)

    def spellings(self, provider_id):
        name = provider_id.rpartition("/")[2]
        return [provider_id.upper(), node_provider_id(name), node_provider_id(name).lower()]

    @pytest.fixture
    def is_locked(self, arm):
        return lambda provider_id: bool(arm.lock_names(name_of(provider_id)))

    @pytest.fixture
    def set_cloud_lock(self, arm):
        def set_lock(provider_id, locked):
            name = name_of(provider_id)
            for called in arm.lock_names(name):
                del arm.locks[resource_id(VMS, name).lower(), called]
            if locked:
                arm.lock(VMS, name)

        return set_lock

    @pytest.fixture
    def retag_vm(self, arm):
        def retag(provider_id, suffix):
            name = name_of(provider_id)
            disk = arm.get(VMS, name)["properties"]["storageProfile"]["osDisk"]["name"]
            for where in [(VMS, name), (NICS, f"{name}-nic"), (DISKS, disk)]:
                with arm.edit(*where) as resource:
                    tags = resource["tags"].items()
                    resource["tags"] = {
                        re.sub(f"{CLUSTER}.*", CLUSTER + suffix, key): value for key, value in tags
                    }

        return retag

    @pytest.fixture
    def add_vm(self, add_machine):
        def add(name, *, foreign=False, stopped=False, keep=False):
            tags = {KEEP_TAG: ""} if keep else {}
            return add_machine(name, cluster="other" if foreign else CLUSTER, stopped=stopped, tags=tags)

        return add


class TestGardener(AzureContract):
    @pytest.fixture
    def driver(self, arm):
        return gardener(arm)

    @pytest.fixture
    def neighbour_driver(self, arm):
        return lambda suffix: gardener(arm, cluster=CLUSTER + suffix)

    @pytest.fixture
    def add_machine(self, arm):
        return arm.add_machine


class TestClusterAPI(AzureContract):
    @pytest.fixture
    def driver(self, arm):
        return cluster_api(arm)

    @pytest.fixture
    def neighbour_driver(self, arm):
        return lambda suffix: cluster_api(arm, cluster_name=CLUSTER + suffix)

    @pytest.fixture
    def add_machine(self, arm):
        return arm.add_cluster_api_machine


class TestInventory(InventoryContract):
    kinds = tuple(KINDS)
    page_size = 3
    secrets = (CLIENT_SECRET,)

    @pytest.fixture
    def add_resource(self, arm):
        def add_vm(name, tags):
            arm.add_vm(name, tags)
            return resource_id(VMS, name)

        adders = {
            ResourceKind.VM: add_vm,
            ResourceKind.DISK: arm.add_disk,
            ResourceKind.NIC: arm.add_nic,
            ResourceKind.IP: arm.add_public_ip,
            ResourceKind.LOAD_BALANCER: lambda name, tags: arm.add_load_balancer(name, tags, service=False),
            ResourceKind.SNAPSHOT: arm.add_snapshot,
            ResourceKind.NETWORK: arm.add_network,
            ResourceKind.NAT_GATEWAY: arm.add_nat_gateway,
            ResourceKind.SECURITY_GROUP: arm.add_security_group,
            ResourceKind.ROUTE_TABLE: arm.add_route_table,
        }

        def add(kind, name, *, cluster="", part_of=""):
            if part_of:
                return arm.attach_volume(name_of(part_of), name, delete_option="Delete", csi=False).lower()
            return adders[kind](name, gardener_tags(cluster) if cluster else {}).lower()

        return add

    @pytest.fixture
    def set_tag(self, arm):
        def set_tag(any_id, key, value):
            with arm.edit(DISKS if "/disks/" in any_id else VMS, name_of(any_id)) as resource:
                resource.setdefault("tags", {})[key] = value

        return set_tag
