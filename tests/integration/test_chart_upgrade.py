"""A release takes over the records that 0.1.0 wrote, on a real API server."""

import json
import re
from datetime import UTC, datetime

import pytest
from prometheus_client.parser import text_string_to_metric_families

from mcm.kube.resources import NAMESPACES, ORPHAN_VMS
from mcm.runtime.clock import SystemClock
from mcm.testing.control_plane import ControlPlane
from mcm.testing.machine_crds import machine_crds
from mcm.testing.scenery import Scenery
from mcm.text import format_time, parse_time
from tests.integration.chart import ROOT, Release, assert_stops_and_was_never_refused
from tests.integration.shoot import NOW, OFTEN, Shoot
from tests.support.clouds.ec2 import EC2

TIME = r"\d{4}-\d\d-\d\dT[\d:]{8}Z"


@pytest.fixture(scope="module")
def plane():
    """A server of its own, which has never had one of mcm's CRDs."""
    with ControlPlane(crds=False) as started:
        started.install(machine_crds())
        yield started


@pytest.fixture
def shoot(plane):
    """The records name this namespace."""
    plane.client.create(NAMESPACES, {"metadata": {"name": "shoot"}})
    with EC2() as ec2:
        yield Shoot(plane, Scenery(plane.client, SystemClock(), "shoot"), ec2, None)


def store_old_records(shoot):
    """Stores the records and launches their VMs. Times are moved, so that the approval is fresh."""
    text = (ROOT / "tests/fixtures/orphanvms-0.1.0-shoot.json").read_text()
    shift = datetime.now(UTC) - parse_time(re.search(f'"approvedAt": "({TIME})"', text)[1])
    vms = {}
    for record in json.loads(re.sub(TIME, lambda found: format_time(parse_time(found[0]) + shift), text)):
        shoot.plane.client.create(ORPHAN_VMS, record, shoot.namespace)
        name = record["status"]["machine"]
        vms[name] = shoot.vm(name, id=record["spec"]["vmID"])
    return vms


def count_writes(shoot):
    """The API server's own count of the requests that would change a record, a GuardedCluster or an Event."""
    served = shoot.kubectl("get", "--raw=/metrics").stdout.splitlines()
    text = "\n".join(line for line in served if line.startswith("apiserver_request_total{"))
    return sum(
        sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
        if sample.labels["verb"] in ("POST", "PUT", "PATCH", "DELETE")
        if sample.labels["group"] == ORPHAN_VMS.group or sample.labels["resource"] == "events"
    )


def assert_writes_nothing(shoot, mcm):
    mcm.wait_for_passes(2)
    before = count_writes(shoot)
    mcm.wait_for_passes(3)
    assert count_writes(shoot) == before > 0


def test_old_approvals_and_keeps_hold_and_then_nothing_is_written(plane, shoot, tmp_path, start_mcm):
    release = Release(plane, tmp_path, shoot.namespace)
    release.install({"extraArgs": [NOW, OFTEN]})
    vms = store_old_records(shoot)

    mcm = release.start(start_mcm, shoot.ec2.env)

    mcm.wait(lambda: shoot.state(vms["approved"]) == "Deleted", "the old approval's deletion")
    assert_writes_nothing(shoot, mcm)
    assert shoot.deleted == ["approved"]
    states = [shoot.state(vms[name]) for name in ("waiting", "kept", "kept-until")]
    assert states == ["AwaitingApproval", "Kept", "Kept"]
    assert_stops_and_was_never_refused(mcm)
    assert "Helm does not upgrade CRDs" in release.upgrade({}).stdout
