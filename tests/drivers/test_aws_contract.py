import uuid

import boto3
import pytest

from mcm.driver import KEEP_TAG, RefusedError
from mcm.testing.contract import DriverContract
from tests.clouds.ec2 import EC2, REGION, cluster_api_tags, gardener_tags
from tests.clouds.ec2_drivers import FakeReferences, cluster_api_driver, gardener_driver, names
from tests.clouds.ec2_xml import ec2_error


class AWSContract(DriverContract):
    page_size = 3

    def spellings(self, provider_id):
        instance_id = provider_id.rpartition("/")[2]
        prefixes = [f"aws:///{REGION}/", f"aws:///{REGION}b/", f"aws://{REGION}b/", "aws:////", "aws:///", ""]
        return [provider_id.upper(), *(prefix + instance_id for prefix in prefixes)]


class TestGardenerOnTheEmulator(AWSContract):
    def tags(self, name, foreign):
        return gardener_tags("shoot-2" if foreign else "shoot")

    @pytest.fixture
    def ec2(self, monkeypatch):
        with EC2(page_size=self.page_size) as ec2:
            monkeypatch.setenv("AWS_ENDPOINT_URL", ec2.url)
            self.secrets = (ec2.key.id, ec2.key.secret)
            yield ec2

    @pytest.fixture
    def driver(self, ec2):
        return gardener_driver(ec2.secret)

    @pytest.fixture
    def add_vm(self, ec2):
        def add(name, *, foreign=False, stopped=False, keep=False):
            tags = self.tags(name, foreign) | ({KEEP_TAG: ""} if keep else {})
            return ec2.add_instance(name, tags, state="stopped" if stopped else "running").provider_id

        return add

    @pytest.fixture
    def break_cloud(self, ec2):
        return lambda: ec2.fail(ec2_error(401, "AuthFailure", "\n".join(self.secrets)), times=None)


class TestClusterAPIOnTheEmulator(TestGardenerOnTheEmulator):
    def tags(self, name, foreign):
        return cluster_api_tags("prod-2" if foreign else "prod", f"team/{name}")

    @pytest.fixture
    def driver(self, ec2):
        references = FakeReferences()
        return cluster_api_driver(references, identityRef=references.add_static(ec2.key))


@pytest.fixture(scope="module")
def moto():
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    url = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    yield boto3.client(
        "ec2", REGION, endpoint_url=url, aws_access_key_id="test", aws_secret_access_key="test"
    )
    server.stop()


class TestGardenerOnMoto(AWSContract):
    page_size = 1

    @pytest.fixture
    def cluster(self):
        """moto's state outlives a test."""
        return uuid.uuid4().hex

    @pytest.fixture
    def driver(self, moto, cluster, monkeypatch):
        monkeypatch.setenv("AWS_ENDPOINT_URL", moto.meta.endpoint_url)
        return gardener_driver(
            {"accessKeyID": "test", "secretAccessKey": "test"}, tags=gardener_tags(cluster)
        )

    @pytest.fixture
    def add_vm(self, moto, cluster):
        def add(name, *, foreign=False, stopped=False, keep=False):
            tags = gardener_tags("other" if foreign else cluster) | {"Name": name}
            tags |= {KEEP_TAG: ""} if keep else {}
            tagging = {"ResourceType": "instance", "Tags": [{"Key": k, "Value": v} for k, v in tags.items()]}
            reply = moto.run_instances(
                ImageId="ami-12c6146b", MinCount=1, MaxCount=1, TagSpecifications=[tagging]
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
