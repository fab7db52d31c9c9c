"""The scene of the demo and the sandbox: a small AWS cluster on moto, with one VM of each kind of trouble."""

import logging
import os
import re
import urllib.request
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from urllib.parse import urlencode

from mcm.driver import ConfigurationError, require_extra
from mcm.errors import Failure
from mcm.testing.scenery import Scenery

REGION = "eu-west-1"
_TAGS = (("kubernetes.io/cluster/demo", "1"), ("kubernetes.io/role/node", "1"))


class Moto:
    """Spoken to over plain HTTP, as mcm itself imports no cloud SDK."""

    def __init__(self, url: str) -> None:
        self.url = url

    @property
    def environment(self) -> Mapping[str, str]:
        return {
            "AWS_ENDPOINT_URL": self.url,
            "AWS_ENDPOINT_URL_EC2": self.url,
            "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS": "false",
            "AWS_EC2_METADATA_DISABLED": "true",
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
        }

    def launch(self, name: str) -> str:
        """Returns the VM's provider ID."""
        query = {"ImageId": "ami-12345678", "InstanceType": "m5.large", "MinCount": "1", "MaxCount": "1"}
        query["TagSpecification.1.ResourceType"] = "instance"
        for number, (key, value) in enumerate((*_TAGS, ("Name", name)), 1):
            query |= {
                f"TagSpecification.1.Tag.{number}.Key": key,
                f"TagSpecification.1.Tag.{number}.Value": value,
            }
        (instance,) = re.findall("<instanceId>(.*?)<", self._call("RunInstances", query))[:1]
        return f"aws:///{REGION}/{instance}"

    def running(self) -> set[str]:
        reply = self._call(
            "DescribeInstances", {"Filter.1.Name": "instance-state-name", "Filter.1.Value.1": "running"}
        )
        return {f"aws:///{REGION}/{instance}" for instance in re.findall("<instanceId>(.*?)<", reply)}

    def _call(self, action: str, query: Mapping[str, str]) -> str:
        # moto takes service and region from the signature's scope, and checks nothing else.
        scope = f"Credential=demo/20260101/{REGION}/ec2/aws4_request"
        request = urllib.request.Request(
            self.url,
            urlencode({"Action": action, "Version": "2016-11-15", **query}).encode(),
            {"Authorization": f"AWS4-HMAC-SHA256 {scope}, SignedHeaders=host, Signature=0"},
        )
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
        yield Moto(f"http://127.0.0.1:{server.get_host_and_port()[1]}")
    finally:
        server.stop()


def set_scene(scenery: Scenery, cloud: Moto) -> dict[str, str]:
    """Returns the provider IDs of healthy, crash-looping, duplicate, leaked and live-node."""
    scenery.add_class(
        "workers",
        provider="AWS",
        provider_spec={"region": REGION, "tags": dict(_TAGS)},
        secret={"providerAccessKeyId": "AKIADEMODEMODEMODEMO", "providerSecretAccessKey": "not-a-real-key"},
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
    return vms
