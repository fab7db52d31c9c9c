import itertools

import pytest

from mcm.driver import KEEP_TAG
from mcm.testing.contract import DriverContract
from tests.clouds.gce import PROJECT, PROJECT_NUMBER, ZONES, gardener_tags
from tests.clouds.gce_drivers import class_driver, cloud_fixture, cluster_driver  # noqa: F401


class GCPContract(DriverContract):
    page_size = 3

    @pytest.fixture(autouse=True)
    def name_the_secrets(self, cloud):
        self.secrets = cloud.accounts.service_account()["private_key"].splitlines()[1:-2]

    @pytest.fixture
    def break_cloud(self, cloud):
        return lambda: setattr(cloud, "permissions", set())

    def spellings(self, provider_id):
        path = provider_id.removeprefix("gce:").lstrip("/")
        for text in (f"gce://{path}", f"gce:///{path}"):
            yield from (text, text.upper(), f" {text}\n", f"{text}.c.{PROJECT}.internal")
            yield text.replace(PROJECT, PROJECT_NUMBER)


class TestGardenerClass(GCPContract):
    @pytest.fixture
    def driver(self, cloud):
        return class_driver(cloud)

    @pytest.fixture
    def add_vm(self, cloud):
        def add(name, *, foreign=False, stopped=False, keep=False):
            return cloud.add_instance(
                name,
                tags=gardener_tags("shoot-2" if foreign else "shoot"),
                status="TERMINATED" if stopped else "RUNNING",
                labels={KEEP_TAG: ""} if keep else {},
            ).provider_id

        return add


class TestClusterAPI(GCPContract):
    @pytest.fixture
    def driver(self, cloud):
        return cluster_driver(cloud)

    @pytest.fixture
    def add_vm(self, cloud):
        zones = itertools.cycle([ZONES[0], ZONES[0], ZONES[2]])

        def add(name, *, foreign=False, stopped=False, keep=False):
            return cloud.add_cluster_api_instance(
                name,
                "capi-2" if foreign else "capi",
                zone=next(zones),
                status="TERMINATED" if stopped else "RUNNING",
                labels={KEEP_TAG: ""} if keep else {},
            ).node_provider_id

        return add
