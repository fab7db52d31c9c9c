import uuid

import pytest

from mcm.driver import KEEP_TAG, RefusedError
from mcm.testing.contract.driver import DriverContract
from mcm.testing.moto_scene import start_moto
from tests.support.clouds.ec2 import EC2, REGION, cluster_api_tags, gardener_tags
from tests.support.clouds.ec2_drivers import (
    FakeReferences,
    cluster_api_driver,
    gardener_driver,
    moto_client,
    names,
)
from tests.support.clouds.ec2_xml import ec2_error


class AWSContract(DriverContract):
    page_size = 3

    @pytest.fixture
    def driver(self, neighbour_driver):
        return neighbour_driver("")

    def spellings(self, provider_id):
        instance_id = provider_id.rpartition("/")[2]
        prefixes = [f"aws:///{REGION}/", f"aws:///{REGION}b/", f"aws://{REGION}b/", "aws:////", "aws:///", ""]
        return [provider_id.upper(), *(prefix + instance_id for prefix in prefixes)]


class TestGardenerOnTheEmulator(AWSContract):
    def tags(self, name, suffix):
        return gardener_tags(f"shoot{suffix}")

    @pytest.fixture
    def ec2(self, monkeypatch):
        with EC2(page_size=self.page_size) as ec2:
            monkeypatch.setenv("AWS_ENDPOINT_URL", ec2.url)
            self.secrets = (ec2.key.id, ec2.key.secret)
            yield ec2

    @pytest.fixture
    def neighbour_driver(self, ec2):
        return lambda suffix: gardener_driver(ec2.secret, tags=self.tags("", suffix))

    @pytest.fixture
    def retag_vm(self, ec2, driver):
        def retag(provider_id, suffix):
            instance = ec2.instance(driver.vm_id(provider_id))
            others = {key: value for key, value in instance.tags.items() if "/cluster/" not in key}
            ec2.update(instance.id, tags=others | self.tags(instance.name, suffix))

        return retag

    @pytest.fixture
    def is_locked(self, ec2, driver):
        return lambda provider_id: ec2.instance(driver.vm_id(provider_id)).termination_protection

    @pytest.fixture
    def set_cloud_lock(self, ec2, driver):
        return lambda provider_id, on: ec2.update(driver.vm_id(provider_id), termination_protection=on)

    @pytest.fixture
    def add_vm(self, ec2):
        def add(name, *, foreign=False, stopped=False, keep=False):
            tags = self.tags(name, "-other" if foreign else "") | ({KEEP_TAG: ""} if keep else {})
            return ec2.add_instance(name, tags, state="stopped" if stopped else "running").provider_id

        return add

    @pytest.fixture
    def break_cloud(self, ec2):
        return lambda: ec2.fail(ec2_error(401, "AuthFailure", "\n".join(self.secrets)), times=None)


class TestClusterAPIOnTheEmulator(TestGardenerOnTheEmulator):
    def tags(self, name, suffix):
        return cluster_api_tags(f"prod{suffix}", f"team/{name}")

    @pytest.fixture
    def neighbour_driver(self, ec2):
        references = FakeReferences()
        identity = references.add_static(ec2.key)
        return lambda suffix: cluster_api_driver(references, cluster=f"prod{suffix}", identityRef=identity)


@pytest.fixture(scope="module")
def moto():
    with start_moto() as server:
        yield moto_client("ec2", server.url)


class TestGardenerOnMoto(AWSContract):
    page_size = 1

    @pytest.fixture
    def cluster(self):
        """moto's state outlives a test."""
        return uuid.uuid4().hex

    @pytest.fixture
    def neighbour_driver(self, moto, cluster, monkeypatch):
        monkeypatch.setenv("AWS_ENDPOINT_URL", moto.meta.endpoint_url)
        keys = {"accessKeyID": "test", "secretAccessKey": "test"}
        return lambda suffix: gardener_driver(keys, tags=gardener_tags(cluster + suffix))

    @pytest.fixture
    def retag_vm(self, moto, cluster, driver):
        def retag(provider_id, suffix):
            ids, key = [driver.vm_id(provider_id)], f"kubernetes.io/cluster/{cluster}"
            moto.delete_tags(Resources=ids, Tags=[{"Key": key}, {"Key": f"{key}-2"}])
            moto.create_tags(Resources=ids, Tags=[{"Key": key + suffix, "Value": "1"}])

        return retag

    @pytest.fixture
    def is_locked(self, moto, driver):
        def is_locked(provider_id):
            reply = moto.describe_instance_attribute(
                InstanceId=driver.vm_id(provider_id), Attribute="disableApiTermination"
            )
            return reply["DisableApiTermination"]["Value"]

        return is_locked

    @pytest.fixture
    def set_cloud_lock(self, moto, driver):
        return lambda provider_id, on: moto.modify_instance_attribute(
            InstanceId=driver.vm_id(provider_id), DisableApiTermination={"Value": on}
        )

    @pytest.fixture
    def add_vm(self, moto, cluster):
        def add(name, *, foreign=False, stopped=False, keep=False):
            tags = gardener_tags("other" if foreign else cluster) | {"Name": name}
            tags |= {KEEP_TAG: ""} if keep else {}
            tagging = {"ResourceType": "instance", "Tags": [{"Key": k, "Value": v} for k, v in tags.items()]}
            reply = moto.run_instances(
                ImageId="ami-12c6146b",
                InstanceType="m5.large",
                MinCount=1,
                MaxCount=1,
                TagSpecifications=[tagging],
            )
            instance_id = reply["Instances"][0]["InstanceId"]
            if stopped:
                moto.stop_instances(InstanceIds=[instance_id])
            return f"aws:///{REGION}/{instance_id}"

        return add

    @pytest.fixture
    def break_cloud(self, monkeypatch):
        """moto takes any key, so the endpoint moves to an EC2 that does not know ours."""
        with EC2() as stranger:
            yield lambda: monkeypatch.setenv("AWS_ENDPOINT_URL", stranger.url)

    def test_termination_protection_is_a_refusal(self, moto, driver, add_vm):
        add_vm("leaked")
        protected = driver.vm_id(add_vm("protected"))
        moto.modify_instance_attribute(InstanceId=protected, DisableApiTermination={"Value": True})
        vms = {vm.machine_name: vm for vm in driver.list_vms()}

        with pytest.raises(RefusedError, match="termination protection"):
            driver.delete_vm(vms["protected"])
        driver.delete_vm(vms["leaked"])

        assert names(driver) == ["protected"]
