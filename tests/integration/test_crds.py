"""mcm with CRDs that are missing or too old, on a real API server."""

import json
from pathlib import Path

import pytest

from mcm.kube.resources import NAMESPACES, ORPHAN_VMS
from mcm.runtime.clock import SystemClock
from mcm.testing.control_plane import ControlPlane
from mcm.testing.machine_crds import machine_crds
from mcm.testing.scenery import Scenery
from tests.integration.shoot import NOW, Shoot
from tests.support.clouds.ec2 import EC2
from tests.support.waiting import eventually

FIXTURES = Path(__file__).parents[1] / "fixtures"
RUN = ("run", "--once", NOW, "--deletion=auto", "--quarantine=0s")


@pytest.fixture
def shoot():
    """On a server of its own, which has never had one of mcm's CRDs."""
    with ControlPlane(crds=False) as plane, EC2() as ec2:
        plane.install(machine_crds())
        eventually(lambda: plane.client.get(NAMESPACES, dict, "default"), "the namespace")
        yield Shoot(plane, Scenery(plane.client, SystemClock(), "default"), ec2, None)


def test_nothing_is_deleted_or_dropped_until_the_crds_are_current(shoot):
    def refuses(*command, cause):
        result = shoot.mcm(*command)
        said = result.stdout + result.stderr
        return result.returncode == 1 and cause in said and "mcm crds | kubectl apply -f -" in said

    def stored():
        return shoot.plane.client.list(ORPHAN_VMS, dict, "default").items

    leak = shoot.vm("leak")
    assert refuses(*RUN, cause="not installed")
    assert (leak.id in shoot.mcm("scan").stdout, shoot.mcm(*RUN, "--dry-run").returncode) == (True, 0)

    shoot.kubectl("apply", "-f", FIXTURES / "orphanvms-crd-0.2.0.yaml")
    shoot.kubectl("apply", "-f", "-", input=shoot.mcm("crds", "guardedclusters", "orphanpolicies").stdout)
    shoot.kubectl("wait", "--for=condition=established", "crd", "--all")
    for record in json.loads((FIXTURES / "records-0.2.0.json").read_text())[:-1]:
        del record["metadata"]["resourceVersion"]
        shoot.plane.client.create(ORPHAN_VMS, record, "default")
    before = stored()
    eventually(lambda: refuses(*RUN, cause="too old, as it lacks"), "the schemas")
    assert refuses("keep", "leak", cause="too old")
    assert (shoot.deleted, stored()) == ([], before)
    assert "mcm, approved by alice" in shoot.mcm("status", "--history").stdout

    shoot.kubectl("apply", "-f", "-", input=shoot.mcm("crds").stdout)
    eventually(lambda: shoot.mcm(*RUN, "--mass-deletion-count=20").returncode == 0, "the new schemas")
    assert shoot.deleted == ["leak"]
    assert not any("annotations" in each["metadata"] for each in stored())
    assert "reading its logs" in shoot.mcm("status", "--history").stdout
