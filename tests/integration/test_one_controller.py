"""Two processes that select one cluster, on the real API server."""

import json

from mcm.kube.resources import GUARDED_CLUSTERS
from tests.integration.chart import Release
from tests.integration.shoot import NOW, OFTEN

EAGER = ("--deletion=auto", NOW)
SHORT_LEASE = (
    "--leader-elect-lease-duration=4s",
    "--leader-elect-renew-deadline=3s",
    "--leader-elect-retry-period=500ms",
)


def entry(shoot):
    return shoot.plane.client.get(GUARDED_CLUSTERS, dict, shoot.namespace, shoot.namespace)


def test_a_single_run_names_the_controller_and_changes_nothing(shoot, new_scene):
    leaked, home = shoot.vm("leaked"), new_scene().namespace
    mcm = shoot.start("--deletion=approved", f"--leader-elect-resource-namespace={home}")
    mcm.wait(lambda: shoot.state(leaked) == "AwaitingApproval" and mcm.logged("pass"), "a record")
    before = entry(shoot)

    for flags in ((), ("--leader-elect=false",)):
        result = shoot.mcm("run", "--once", *EAGER, *flags)
        assert result.returncode == 1
        assert f"{before['status']['controller']['identity']} with Lease {home}/mcm-safety" in result.stderr
    assert shoot.mcm("run", "--once", "--dry-run", *EAGER).returncode == 0

    assert entry(shoot)["status"] == before["status"]
    (cluster,) = json.loads(shoot.mcm("status", "-o=json").stdout)["clusters"]
    assert cluster["controller"]["presence"] == "Running"
    assert mcm.stop() == 0
    shoot.vm("later")
    assert shoot.mcm("run", "--once", *EAGER).returncode == 0
    assert shoot.deleted == ["later"]


def test_a_release_that_may_not_read_the_others_lease_waits_and_takes_over_after_a_crash(
    plane, shoot, new_scene, start_mcm, tmp_path
):
    elsewhere = f"--leader-elect-resource-namespace={new_scene().namespace}"
    first = shoot.start("--deletion=approved", elsewhere, OFTEN, *SHORT_LEASE)
    first.wait_for_log("pass")
    values = {"deletion": "auto", "gracePeriod": "0s", "quarantine": "0s", "extraArgs": [OFTEN]}
    with Release(plane, tmp_path, shoot.namespace) as release:
        release.install(values)
        second = release.start(start_mcm, shoot.ec2.env)
        waiting = shoot.vm("waiting")
        second.wait(lambda: second.metric("mcm_safety_controller_conflict") == 1, "a conflict")
        first.wait(lambda: shoot.state(waiting) == "AwaitingApproval", "a record")
        second.wait(lambda: "rival" in entry(shoot)["status"], "a report")
        status = shoot.mcm("status")
        assert f"{shoot.namespace}/mcm-safety also selects it" in status.stdout + status.stderr
        assert (second.logged("pass"), shoot.deleted) == ([], [])

        first.kill()
        shoot.vm("later")

        second.wait(lambda: shoot.deleted == ["later"], "a deletion")
        assert second.metric("mcm_safety_controller_conflict") == 0
        assert second.stop() == 0
