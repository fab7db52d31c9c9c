import pytest

from mcm.driver import KEEP_TAG
from mcm.testing.contract import DriverContract
from tests.clouds.arm import CLUSTER, node_provider_id
from tests.clouds.arm_drivers import arm_fixture, cluster_api, gardener  # noqa: F401
from tests.clouds.arm_entra import CLIENT_SECRET


class AzureContract(DriverContract):
    page_size = 3
    secrets = (CLIENT_SECRET,)

    def spellings(self, provider_id):
        name = provider_id.rpartition("/")[2]
        return [provider_id.upper(), node_provider_id(name), node_provider_id(name).lower()]

    @pytest.fixture
    def break_cloud(self, arm):
        return lambda: setattr(arm, "actions", set())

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
    def add_machine(self, arm):
        return arm.add_machine


class TestClusterAPI(AzureContract):
    @pytest.fixture
    def driver(self, arm):
        return cluster_api(arm)

    @pytest.fixture
    def add_machine(self, arm):
        return arm.add_cluster_api_machine
