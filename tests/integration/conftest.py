import uuid

import pytest

from mcm.kube.api import Named
from mcm.kube.resources import GUARDED_CLUSTERS, MACHINE_CLASSES, MACHINES, NAMESPACES, NODES, ORPHAN_VMS
from mcm.runtime.clock import SystemClock
from mcm.testing.control_plane import ControlPlane
from mcm.testing.scenery import Scenery
from tests.integration.process import Running
from tests.integration.shoot import Shoot
from tests.support.clouds.ec2 import EC2


@pytest.fixture(scope="session")
def plane():
    """One for each test process, so a test has it to itself. Remove what you make outside a namespace."""
    with ControlPlane() as started:
        yield started


@pytest.fixture
def new_scene(plane):
    """Makes namespaces for scenes. Their Machines, classes and records, and all Nodes, go afterwards."""
    made = []

    def make(labels=None):
        name = f"test-{uuid.uuid4().hex[:8]}"
        plane.client.create(NAMESPACES, {"metadata": {"name": name, "labels": labels or {}}})
        made.append(name)
        return Scenery(plane.client, SystemClock(), name)

    yield make
    # The emulators reuse their IDs, so a Machine or a keep that stays would spare another test's VM.
    for namespace in made:
        for resource in (MACHINES, MACHINE_CLASSES, ORPHAN_VMS, GUARDED_CLUSTERS):
            for each in plane.client.list(resource, Named, namespace).items:
                plane.client.delete(resource, each.metadata.name, namespace)
    for node in plane.client.list(NODES, Named).items:
        plane.client.delete(NODES, node.metadata.name)


@pytest.fixture
def scene(new_scene):
    return new_scene()


@pytest.fixture
def start_mcm(tmp_path, new_scene):
    """Starts `mcm run` with these arguments, and kills it after the test."""
    started = []

    def start(*arguments, env=None):
        started.append(Running(tmp_path / f"mcm-{len(started)}.log", *arguments, env=env))
        return started[-1]

    yield start
    for each in started:
        each.kill()
    for each in started:
        assert "Traceback" not in each.output, each.output
        assert '"error": "unexpected' not in each.output, each.output


@pytest.fixture
def shoot(plane, scene, start_mcm):
    with EC2() as ec2:
        yield Shoot(plane, scene, ec2, start_mcm)
