"""The CPU of a listing on the real OpenStack, beside the stock SDK's."""

import json
import os
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import median
from unittest import mock

from tests.benchmarks.figures import Figure, scaled
from tests.support.openstack.cloud import Project, gardener_marks, run_openstack
from tests.support.openstack.drivers import SHOOT, gardener_driver


def listing(run):
    import openstack

    size, marks = scaled(300, run.scale), gardener_marks(SHOOT)
    with (
        run_openstack(page_size=1000) as cloud,
        mock.patch.dict(os.environ, MCM_OPENSTACK_AUTH_URLS=cloud.auth_url),
    ):
        project = Project(cloud)
        network = project.network

        def add(number):
            name = f"worker-{number}"
            project.add_server(name, marks, port=project.add_port(name, network=network))

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(add, range(size)))
        login = json.loads(project.clouds_yaml())["clouds"]["test"]
        sdk = openstack.connect(load_yaml_config=False, load_envvars=False, **login)
        driver = gardener_driver(project.secret())
        ours = _cpu(lambda: list(driver.list_vms()), size)
        stock = _cpu(
            lambda: [each for each in sdk.compute.servers() if marks.keys() <= each.metadata.keys()], size
        )
    figure = f"{ours / stock:.0%} ({ours * 1000:.0f} ms)"
    yield Figure(f"listing {size} servers", "50% of the SDK's CPU", figure, ours <= stock / 2)


def _cpu(list_servers, size):
    """The median of five listings, after one that logs in."""
    seconds = []
    for _ in range(6):
        began = time.process_time()
        assert len(list_servers()) == size
        seconds.append(time.process_time() - began)
    return median(seconds[1:])
