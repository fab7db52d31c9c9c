"""`mcm run` as a process."""

import json
import os
import signal
import sys
from datetime import UTC, datetime, timedelta

import pytest

from mcm.kube.api import Named
from mcm.kube.resources import EVENTS, LEASES
from mcm.testing.moto_scene import set_scene, start_moto
from mcm.text import format_time
from tests.integration.process import AT_ONCE
from tests.integration.shoot import NOW, OFTEN
from tests.support.clouds.ec2 import REGION, action
from tests.support.clouds.server import Reply


def test_deletes_the_leak_and_spares_the_crash_looping_vm_on_moto(plane, scene, start_mcm):
    with start_moto() as cloud:
        vms = set_scene(scene, cloud)

        mcm = start_mcm(
            f"--kubeconfig={plane.kubeconfig}",
            "-n",
            scene.namespace,
            "--orphan-grace-period=1s",
            env=cloud.environment | AT_ONCE,
        )

        # The period is five minutes: it is the end of grace that brings the second pass.
        mcm.wait(lambda: len(mcm.logged("recorded", state="Deleted")) == 2)
        assert cloud.running() == {vms["healthy"], vms["crash-looping"], vms["live-node"]}
    assert mcm.wait(lambda: mcm.get("/readyz") == (200, "ok\n"))
    assert mcm.get("/healthz") == (200, "ok\n")
    assert mcm.metric("mcm_safety_deletions_total", cluster=scene.namespace) == 2
    assert mcm.metric("mcm_safety_vms", verdict="keep", reason="CrashLoopBackOff") == 1
    assert mcm.metric("mcm_safety_driver_calls_total", call="delete", result="ok") == 2
    assert mcm.stop() == 0
    assert "holderIdentity" not in plane.client.get(LEASES, dict, "mcm-safety", scene.namespace)["spec"]
    assert all(json.loads(line)["level"] == "info" for line in mcm.output.splitlines())


def test_watches_bring_a_pass_for_a_deleted_machine_and_for_an_approval(shoot):
    mcm = shoot.start("--deletion=approved", NOW)
    mcm.wait(lambda: mcm.get("/readyz")[0] == 200 and mcm.logged("pass"))

    shoot.scene.remove_machine("healthy")
    mcm.wait(lambda: shoot.state(shoot.healthy) == "AwaitingApproval")
    header, row = (line.split() for line in shoot.kubectl("get", "orphanvms").stdout.splitlines())
    assert header[:6] == ["NAME", "VM", "MACHINE", "STATE", "REASON", "DUE"]
    assert row[1:5] == [shoot.healthy.provider_id, "healthy", "AwaitingApproval", "NoMachine"]
    retarget = shoot.kubectl(
        "patch", "ovm", row[0], "--type=merge", '-p={"spec":{"uid":"other"}}', check=False
    )
    assert "one VM only" in retarget.stderr
    assert shoot.deleted == []

    approval = json.dumps({"spec": {"approvedAt": format_time(datetime.now(UTC))}})
    shoot.kubectl("patch", "orphanvm", row[0], "--type=merge", "-p", approval)
    mcm.wait(lambda: len(shoot.plane.client.list(EVENTS, Named, shoot.namespace).items) == 3)
    assert (shoot.deleted, shoot.state(shoot.healthy)) == (["healthy"], "Deleted")


def test_a_dry_run_changes_nothing_and_once_counts_from_the_stored_sighting(shoot):
    leak = shoot.vm("leak")

    dry = shoot.mcm("run", "--once", "--dry-run", NOW)
    assert (dry.returncode, shoot.deleted, shoot.records) == (0, [], {})
    assert leak.provider_id in next(line for line in dry.stderr.splitlines() if "would delete" in line)
    assert not any(shoot.plane.client.list(each, Named, shoot.namespace).items for each in (LEASES, EVENTS))

    assert shoot.mcm("run", "--once").returncode == 0
    assert (shoot.deleted, shoot.state(leak)) == ([], "Pending")

    earlier = {"status": {"orphanSince": format_time(datetime.now(UTC) - timedelta(minutes=11))}}
    shoot.kubectl(
        "patch", "ovm", shoot.records[leak.id].metadata.name, "--type=merge", "-p", json.dumps(earlier)
    )
    assert shoot.mcm("run", "--once").returncode == 0
    assert shoot.deleted == ["leak"]


def test_termination_protection_is_recorded_and_retried(shoot):
    locked = shoot.vm("locked", termination_protection=True)
    shoot.vm("leak")

    once = shoot.mcm("run", "--once", NOW)
    assert (once.returncode, shoot.deleted, shoot.state(locked)) == (1, ["leak"], "DeleteFailed")
    assert "protection" in shoot.records[locked.id].status.message

    mcm = shoot.start(NOW)
    mcm.wait_for_log("deletion failed", retryInSeconds=2)
    shoot.ec2.update(locked.id, termination_protection=False)
    mcm.wait(lambda: shoot.deleted == ["leak", "locked"])


def test_each_bad_class_gets_one_line_and_harms_no_other(shoot):
    def asks_for(cluster):
        return lambda request: f"kubernetes.io/cluster/{cluster}" in "".join(request.form.values())

    shoot.add_class("unknown", provider="Nimbus")
    shoot.add_class("untagged", provider_spec={"region": REGION, "tags": {"team": "a"}})
    shoot.add_class("secretless")
    shoot.kubectl("delete", "secret", "secretless")
    shoot.add_class("bad-key", "a", secret=shoot.ec2.secret | {"secretAccessKey": "hunter2hunter2"})
    for name in ("throttled", "garbled", "hanging"):
        shoot.add_class(name, name)
    shoot.ec2.throttle(retry_after=0, times=None, when=asks_for("throttled"))
    shoot.ec2.fail(Reply(200, "<html>hunter2hunter2</html>"), times=None, when=asks_for("garbled"))
    shoot.ec2.hang(times=None, when=asks_for("hanging"))
    for cluster in ("a", "throttled", "garbled", "hanging"):
        shoot.vm(f"unseen-{cluster}", cluster)
    shoot.vm("leak")

    result = shoot.mcm("run", "--once", NOW, "--cloud-list-timeout=8s")

    errors = [
        line["error"] for line in map(json.loads, result.stderr.splitlines()) if line["level"] == "error"
    ]
    causes = {line.partition(": ")[0].rpartition("/")[2]: line for line in errors}
    assert (result.returncode, shoot.deleted, len(errors)) == (1, ["leak"], 7)
    assert "mcm drivers" in causes["unknown"]
    assert "kubernetes.io/cluster/<name>" in causes["untagged"]
    assert f"Secret {shoot.namespace}/secretless: does not exist" in causes["secretless"]
    assert "credentials" in causes["bad-key"]
    assert "hangs" in causes["hanging"]
    assert {"throttled", "garbled"} < causes.keys()
    assert "hunter2" not in result.stderr
    assert shoot.ec2.key.secret not in result.stderr


def test_an_rbac_denial_names_what_to_grant(shoot, tmp_path):
    shoot.vm("leak")
    shoot.kubectl("create", "serviceaccount", "mcm")
    rules = (
        "--verb=get,list,create,patch",
        "--resource=machineclasses,secrets,orphanvms,guardedclusters,guardedclusters/status,leases,events",
    )
    shoot.kubectl("create", "role", "mcm", *rules)
    shoot.kubectl("create", "rolebinding", "mcm", "--role=mcm", f"--serviceaccount={shoot.namespace}:mcm")
    (tmp_path / "config").write_text(
        shoot.plane.kubeconfig_text(shoot.kubectl("create", "token", "mcm").stdout.strip())
    )

    result = shoot.mcm("run", "--once", NOW, "--machine-api=gardener", f"--kubeconfig={tmp_path / 'config'}")

    assert (result.returncode, shoot.deleted) == (1, [])
    assert "grant `list` on machines.machine.sapcloud.io" in result.stderr

    shoot.kubectl("create", "role", "more", "--verb=list", "--resource=machines.machine.sapcloud.io")
    shoot.kubectl("create", "rolebinding", "more", "--role=more", f"--serviceaccount={shoot.namespace}:mcm")
    name, account = f"{shoot.namespace}-policies", f"--serviceaccount={shoot.namespace}:mcm"
    shoot.kubectl("create", "clusterrole", name, "--verb=list", "--resource=orphanpolicies")
    shoot.kubectl("create", "clusterrolebinding", name, f"--clusterrole={name}", account)
    own = (
        "run",
        "--once",
        NOW,
        "--machine-api=gardener",
        "--target-kubeconfig=none",
        f"--kubeconfig={tmp_path / 'config'}",
    )
    assert (shoot.mcm(*own, "--require-all-machines").returncode, shoot.deleted) == (1, [])
    shoot.vm("later")
    assert "other namespaces' claims are not seen" in shoot.mcm(*own, "--require-all-machines=false").stderr
    assert shoot.deleted == ["later", "leak"]

    hidden = shoot.vm("a-neighbours")
    assert (shoot.mcm(*own).returncode, shoot.state(hidden)) == (0, "AwaitingApproval")


def test_sigterm_lets_a_begun_deletion_finish_and_begins_no_other(shoot):
    vms = [shoot.vm(name) for name in ("a", "b")]
    slow = shoot.ec2.hang(when=action("TerminateInstances"))
    mcm = shoot.start(NOW, OFTEN, "--concurrent-deletions=1")
    mcm.wait(slow.reached.is_set)

    mcm.process.terminate()
    mcm.wait_for_log("stopping")
    slow.release()

    assert mcm.process.wait(60) == 0
    # A pass that was under way records the other VM as Held.
    assert sorted(map(shoot.state, vms)) in (["Deleted", "Pending"], ["Deleted", "Held"])


def test_without_a_target_only_an_explicit_none_deletes_unasked(shoot):
    leak, control = shoot.vm("leak"), f"--control-kubeconfig={shoot.plane.kubeconfig}"

    shoot.mcm("run", "--once", NOW, control)
    assert (shoot.deleted, shoot.state(leak)) == ([], "AwaitingApproval")

    shoot.vm("later")
    shoot.mcm("run", "--once", NOW, control, "--target-kubeconfig=none")
    assert shoot.deleted == ["later"]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can signal one thread of another process")
def test_stops_on_a_signal_that_another_thread_receives(shoot):
    mcm = shoot.start()
    mcm.wait_for_log("pass")
    threads = sorted(int(each) for each in os.listdir(f"/proc/{mcm.process.pid}/task"))

    os.kill(next(each for each in threads if each != mcm.process.pid), signal.SIGTERM)

    assert mcm.process.wait(60) == 0
