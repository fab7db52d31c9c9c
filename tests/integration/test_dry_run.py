"""The commands with which a person decides change nothing in a dry run."""

import json

import pytest

from tests.integration.shoot import NOW

REQUESTS = (
    ("approve", "waiting"),
    ("approve", "--all", "--yes"),
    ("approve", "--undo", "approved"),
    ("keep", "waiting"),
    ("keep", "unrecorded"),
    ("keep", "--undo", "kept"),
    ("restore", "stopped"),
    ("pause", "--reason=restore"),
)


@pytest.mark.parametrize(("flags", "variables"), [(["--dry-run"], {}), ([], {"MCM_DRY_RUN": "true"})])
def test_no_request_is_written_and_no_vm_is_started(shoot, flags, variables):
    def state():
        objects = json.loads(shoot.kubectl("get", "orphanvms,guardedclusters,events", "-o=json").stdout)
        return objects["items"], len(shoot.ec2.writes)

    def check(*request):
        before = state()
        result = shoot.mcm(*request, *flags, env=shoot.env | variables)
        assert state() == before, request
        assert (result.returncode, "dry run" in result.stdout) == (0, True), result

    stopped = shoot.vm("stopped")
    shoot.mcm("run", "--once", NOW, "--quarantine=1h")
    shoot.vm("waiting"), shoot.vm("approved"), shoot.vm("kept")
    shoot.mcm("run", "--once", "--quarantine=1h")
    shoot.mcm("approve", "approved"), shoot.mcm("keep", "kept"), shoot.vm("unrecorded")
    assert shoot.ec2.instance(stopped.id).state == "stopped"

    for request in REQUESTS:
        check(*request)
    shoot.mcm("pause", "--reason=restore")
    check("resume")
