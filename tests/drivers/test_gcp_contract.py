import itertools

import pytest

from mcm.driver import KEEP_TAG
from mcm.testing.contract.driver import DriverContract
from tests.support.clouds.gce import PROJECT, PROJECT_NUMBER, ZONES, cluster_api_labels, gardener_tags
from tests.support.clouds.gce_drivers import class_driver, cloud_fixture, cluster_driver  # noqa: F401


def instance_of(cloud, provider_id):
    return next(
        each for each in cloud.instances() if provider_id in (each.provider_id, each.node_provider_id)
    )


class GCPContract(DriverContract):
    page_size = 3

    @pytest.fixture(autouse=True)
    def name_the_secrets(self, cloud):
        self.secrets = cloud.accounts.service_account()["private_key"].splitlines()[1:-2]

    @pytest.fixture
    def break_cloud(self, cloud):
        return lambda: setattr(cloud, "permissions", set())

    @pytest.fixture
    def is_locked(self, cloud):
        return lambda provider_id: instance_of(cloud, provider_id).deletion_protection

    @pytest.fixture
    def set_cloud_lock(self, cloud):
        def set_lock(provider_id, locked):
            cloud.update_instance(instance_of(cloud, provider_id), deletion_protection=locked)

        return set_lock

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
    def neighbour_driver(self, cloud):
        return lambda suffix: class_driver(cloud, tags=list(gardener_tags(f"shoot{suffix}")))

    @pytest.fixture
    def retag_vm(self, cloud):
        def retag(provider_id, suffix):
            cloud.update_instance(instance_of(cloud, provider_id), tags=gardener_tags(f"shoot{suffix}"))

        return retag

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
    def neighbour_driver(self, cloud):
        return lambda suffix: cluster_driver(cloud, cluster=f"capi{suffix}")

    @pytest.fixture
    def retag_vm(self, cloud):
        def retag(provider_id, suffix):
            instance = instance_of(cloud, provider_id)
            others = {key: value for key, value in instance.labels.items() if not key.startswith("capg-")}
            cloud.update_instance(instance, labels=others | cluster_api_labels(f"capi{suffix}"))

        return retag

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
