"""The CPU of a listing on the real OpenStack, beside the stock SDK's."""

import json
import os
import time
from statistics import median
from unittest import mock

from tests.benchmarks.figures import Figure, scaled
from tests.support.openstack.cloud import Project, gardener_marks, run_openstack
from tests.support.openstack.drivers import SHOOT, gardener_driver
from tests.support.waiting import eventually

_BATCH = 25


def listing(run):
    import openstack

    size, marks = scaled(300, run.scale), gardener_marks(SHOOT)
    with (
        run_openstack(page_size=1000) as cloud,
        mock.patch.dict(os.environ, MCM_OPENSTACK_AUTH_URLS=cloud.auth_url),
    ):
        project = Project(cloud)
        _add_servers(project, size, marks)
        login = json.loads(project.clouds_yaml())["clouds"]["test"]
        sdk = openstack.connect(load_yaml_config=False, load_envvars=False, **login)
        driver = gardener_driver(project.secret())
        ours = _cpu(lambda: list(driver.list_vms()), size)
        stock = _cpu(
            lambda: [each for each in sdk.compute.servers() if marks.keys() <= each.metadata.keys()], size
        )
    figure = f"{ours / stock:.0%} ({ours * 1000:.0f} ms)"
    yield Figure(f"listing {size} servers", "50% of the SDK's CPU", figure, ours <= stock / 2)


def _add_servers(project, size, marks):
    """Nova is slow to bind a port, so each server gets its port afterwards, from Neutron alone."""

    def list_servers(query=""):
        return project.member.call("nova", "GET", f"/servers{query}")["servers"]

    for first in range(0, size, _BATCH):
        project.add_server(f"worker-{first}", marks, status=None, min_count=min(_BATCH, size - first))
        eventually(lambda: not list_servers("?status=BUILD"))
    port = {"network_id": project.network, "device_owner": "compute:nova"}
    ports = [port | {"name": each["name"], "device_id": each["id"]} for each in list_servers()]
    for first in range(0, size, _BATCH):
        project.member.call("neutron", "POST", "/ports", {"ports": ports[first : first + _BATCH]})


def _cpu(list_servers, size):
    """The median of five listings, after one that logs in."""
    seconds = []
    for _ in range(6):
        began = time.process_time()
        assert len(list_servers()) == size
        seconds.append(time.process_time() - began)
    return median(seconds[1:])
