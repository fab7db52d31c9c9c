"""The command as a process, with a real API server and the real OpenStack."""

import json

import pytest

from tests.integration.process import run_mcm
from tests.support.openstack.cloud import gardener_marks
from tests.support.openstack.drivers import SHOOT, provider_spec
from tests.support.openstack.scenes import DEAD, PRICES, add_dead_shoot, add_live_shoot, provider_id
from tests.support.waiting import eventually

QUICKLY = (
    "--deletion=auto",
    "--quarantine=0s",
    "--orphan-grace-period=0s",
    "--machine-safety-orphan-vms-period=2s",
)


@pytest.fixture
def flags(plane, scene):
    return f"--kubeconfig={plane.kubeconfig}", "-n", scene.namespace


@pytest.fixture
def worker(project, scene):
    scene.add_class("pool", provider="OpenStack", provider_spec=provider_spec(), secret=project.secret())
    server = project.add_server("worker", gardener_marks(SHOOT))
    scene.add_machine("worker", provider_id=provider_id(server))
    return server


def test_a_leak_and_a_duplicate_are_deleted_and_nothing_else(project, scene, flags, start_mcm):
    live = add_live_shoot(project, scene, SHOOT)

    mcm = start_mcm(*flags, *QUICKLY, "--quarantine=0s")

    mcm.wait(lambda: len(mcm.logged("recorded", state="Deleted")) == 2)
    mcm.wait_for_passes()
    assert not (project.server(live.leak) or project.server(live.duplicate) or project.port(live.leak_port))
    eventually(lambda: not project.volume(live.leak_volume))
    stayed = [project.server(each) for each in (*live.workers, live.crashing, live.stranger)]
    stayed.append(live.neighbour.server(live.neighbours_server))
    assert [each["status"] for each in stayed] == ["ACTIVE"] * 5
    assert project.member.password not in mcm.output


def test_a_quarantine_is_undone_by_a_claim(project, scene, worker, flags, start_mcm):
    server = project.add_server("late", gardener_marks(SHOOT))
    mcm = start_mcm(*flags, *QUICKLY, "--quarantine=1h")
    mcm.wait(lambda: project.server(server)["status"] == "SHUTOFF")

    scene.add_machine("late", provider_id=provider_id(server))

    mcm.wait(lambda: project.server(server)["status"] == "ACTIVE")
    assert project.server(worker)["status"] == "ACTIVE"


def test_a_lock_refuses_a_members_delete_and_scan_says_that_it_binds_no_admin(
    project, worker, flags, start_mcm
):
    mcm = start_mcm(*flags, "--controllers=orphan-vms,vm-locks", "--vm-locks=all")
    mcm.wait(lambda: project.server(worker)["locked"])

    assert project.add_user("member").request("nova", "DELETE", f"/servers/{worker}").status_code == 409
    scan = run_mcm("scan", *flags)
    assert "a lock does not bind an admin's credentials" in scan.stdout + scan.stderr
    assert project.cloud.admin.request("nova", "DELETE", f"/servers/{worker}").status_code == 204


def test_a_dead_cluster_is_audited_and_swept(project, plane, worker, tmp_path):
    dead = add_dead_shoot(project)
    (tmp_path / "clouds.yaml").write_text(project.clouds_yaml())
    (tmp_path / "prices.yaml").write_text(PRICES)
    env = {"OS_CLIENT_CONFIG_FILE": str(tmp_path / "clouds.yaml"), "KUBECONFIG": str(plane.kubeconfig)}
    account = ("--provider=openstack", "--account=test", f"--cluster={DEAD}")

    def audit():
        result = run_mcm("audit", *account, f"--prices={tmp_path / 'prices.yaml'}", "-o=json", env=env)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    def left():
        return {each["id"] for each in audit()["resources"]}

    def sweep(*flags):
        result = run_mcm("sweep", *account, f"--confirm={DEAD}", "--leftovers", *flags, env=env)
        assert result.returncode == 0, result.stdout + result.stderr

    (cluster,) = audit()["clusters"]
    assert (cluster["status"], cluster["monthlyCost"]) == ("unknown", pytest.approx(23.25))
    sweep()
    project.settle(dead["vm"], "SHUTOFF")
    assert left() == set(dead.values())
    sweep("--delete", "--wait=0s")
    eventually(lambda: left() == set(dead.values()) - {dead["vm"], dead["nic"], dead["boot"]})
    sweep("--now", "--include=all")
    eventually(lambda: left() == set())
    assert project.server(worker)["status"] == "ACTIVE"
