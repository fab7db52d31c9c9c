"""The scene of the demo and the sandbox, on moto: a small AWS cluster, and what a deleted one left behind."""

import logging
import os
import re
import urllib.request
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlencode

from mcm.driver import ConfigurationError, require_extra
from mcm.errors import Failure
from mcm.testing.scenery import Scenery

REGION = "eu-west-1"
DELETED_CLUSTER = "shoot--dev--old"
DELETED_CLUSTER_REGION = "us-east-1"
_KEY_ID, _SECRET_KEY = "AKIADEMODEMODEMODEMO", "not-a-real-key"


class Moto:
    """A moto server. It is called over plain HTTP, because mcm itself imports no cloud SDK."""

    def __init__(self, url: str) -> None:
        self.url = url

    @property
    def environment(self) -> Mapping[str, str]:
        """Points mcm at this server, with credentials that no real account accepts."""
        return {
            "AWS_ACCESS_KEY_ID": _KEY_ID,
            "AWS_SECRET_ACCESS_KEY": _SECRET_KEY,
            "MCM_PRICES": str(Path(__file__).with_name("example_prices.yaml")),
            "AWS_ENDPOINT_URL": self.url,
            "AWS_ENDPOINT_URL_EC2": self.url,
            "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS": "false",
            "AWS_EC2_METADATA_DISABLED": "true",
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
        }

    def launch(self, name: str, cluster: str = "demo", size: str = "m5.large", region: str = REGION) -> str:
        """Launch a worker, and return its provider ID."""
        query = {"ImageId": "ami-12345678", "InstanceType": size, "MinCount": "1", "MaxCount": "1"}
        query |= _tag_query("instance", {**_worker_tags(cluster), "Name": name})
        (instance,) = re.findall("<instanceId>(.*?)<", self._call("RunInstances", query, region))[:1]
        return f"aws:///{region}/{instance}"

    def create_volume(self, tags: Mapping[str, str], gib: int, region: str) -> None:
        query = {"AvailabilityZone": f"{region}a", "Size": str(gib), "VolumeType": "gp2"}
        self._call("CreateVolume", query | _tag_query("volume", tags), region)

    def allocate_address(self, tags: Mapping[str, str], region: str) -> None:
        self._call("AllocateAddress", {"Domain": "vpc", **_tag_query("elastic-ip", tags)}, region)

    def running(self) -> set[str]:
        """The provider IDs of the running VMs in REGION."""
        reply = self._call(
            "DescribeInstances", {"Filter.1.Name": "instance-state-name", "Filter.1.Value.1": "running"}
        )
        return {f"aws:///{REGION}/{instance}" for instance in re.findall("<instanceId>(.*?)<", reply)}

    def reset(self) -> None:
        _send(urllib.request.Request(f"{self.url}/moto-api/reset", b""))

    def _call(self, action: str, query: Mapping[str, str], region: str = REGION) -> str:
        # moto takes service and region from the signature's scope, and checks nothing else.
        scope = f"Credential=demo/20260101/{region}/ec2/aws4_request"
        request = urllib.request.Request(
            self.url,
            urlencode({"Action": action, "Version": "2016-11-15", **query}).encode(),
            {"Authorization": f"AWS4-HMAC-SHA256 {scope}, SignedHeaders=host, Signature=0"},
        )
        return _send(request)


def _send(request: urllib.request.Request) -> str:
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=120) as reply:
        return str(reply.read().decode())


@contextmanager
def start_moto() -> Iterator[Moto]:
    try:
        require_extra("mcm-safety[testing]", "moto", "flask", "flask_cors")
    except ConfigurationError as error:
        raise Failure("the AWS emulator", str(error)) from None
    os.environ.setdefault("MOTO_EC2_LOAD_DEFAULT_AMIS", "false")  # seconds of start-up
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    try:
        cloud = Moto(f"http://127.0.0.1:{server.get_host_and_port()[1]}")
        cloud.reset()  # moto keeps its state in the process, so it outlives a server
        yield cloud
    finally:
        server.stop()


def set_scene(scenery: Scenery, cloud: Moto) -> dict[str, str]:
    """Return the provider IDs of healthy, crash-looping, duplicate, leaked and live-node."""
    scenery.add_class(
        "workers",
        provider="AWS",
        provider_spec={"region": REGION, "tags": _worker_tags("demo")},
        secret={"providerAccessKeyId": _KEY_ID, "providerSecretAccessKey": _SECRET_KEY},
    )
    names = {
        "healthy": "web-1",
        "duplicate": "web-1",
        "crash-looping": "web-2",
        "leaked": "web-old",
        "live-node": "db-1",
    }
    vms = {role: cloud.launch(name) for role, name in names.items()}
    scenery.add_machine("web-1", provider_id=vms["healthy"], node="web-1")
    scenery.add_node("web-1", provider_id=vms["healthy"])
    scenery.add_machine("web-2", phase="CrashLoopBackOff")
    scenery.add_node("db-1", provider_id=vms["live-node"])
    _leave_deleted_cluster(cloud)
    return vms


def _leave_deleted_cluster(cloud: Moto) -> None:
    """Add three VMs, a PersistentVolume's disk and an address, of a cluster that no object mentions."""
    region, mark = DELETED_CLUSTER_REGION, {f"kubernetes.io/cluster/{DELETED_CLUSTER}": "owned"}
    for number in range(1, 4):
        cloud.launch(f"{DELETED_CLUSTER}-worker-{number}", DELETED_CLUSTER, "m5.2xlarge", region)
    cloud.create_volume({**mark, "kubernetes.io/created-for/pv/name": "pv-data"}, 500, region)
    cloud.allocate_address(mark, region)


def _worker_tags(cluster: str) -> dict[str, str]:
    return {f"kubernetes.io/cluster/{cluster}": "1", "kubernetes.io/role/node": "1"}


def _tag_query(resource_type: str, tags: Mapping[str, str]) -> dict[str, str]:
    query = {"TagSpecification.1.ResourceType": resource_type}
    for number, (key, value) in enumerate(tags.items(), 1):
        query |= {
            f"TagSpecification.1.Tag.{number}.Key": key,
            f"TagSpecification.1.Tag.{number}.Value": value,
        }
    return query
