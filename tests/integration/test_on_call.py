"""mcm status, pause, resume and restore, and the admission policy, on a real API server."""

import json
from contextlib import contextmanager

import msgspec
import pytest

from mcm.api.crds import crd_texts
from mcm.api.guarded_cluster import GuardedCluster
from mcm.api.orphan_vm import MAX_REQUESTS, PREFIX, Action, OrphanVMStatus, Signature
from mcm.api.signatures import SignedRecord
from mcm.commands.requests import keeps
from mcm.commands.requests.lookup import RecordFinder
from mcm.commands.requests.requester import Requester, read_user
from mcm.controllers.orphans.recording.store import OrphanVMStore
from mcm.errors import Failure
from mcm.kube.kubeconfig import Kubeconfig
from mcm.kube.resources import GUARDED_CLUSTERS, ORPHAN_VMS
from mcm.kube.server import ApiServer
from mcm.model import Key
from mcm.runtime.clock import SystemClock
from mcm.sources.connection import ConnectionOptions, LiveConnection
from tests.integration.chart import CHART, render
from tests.integration.shoot import NOW
from tests.support.waiting import eventually

OURS = "orphanvms.safety.mcm.internal,guardedclusters.safety.mcm.internal"


def account(shoot, tmp_path, name, verbs, *more):
    """The kubeconfig of a user who may do only this, to mcm's own kinds and `more` in the namespace."""
    shoot.kubectl("create", "serviceaccount", name)
    shoot.kubectl("create", "role", name, f"--verb={verbs}", f"--resource={','.join((OURS, *more))}")
    shoot.kubectl(
        "create", "rolebinding", name, f"--role={name}", f"--serviceaccount={shoot.namespace}:{name}"
    )
    path = tmp_path / name
    path.write_text(shoot.plane.kubeconfig_text(shoot.kubectl("create", "token", name).stdout.strip()))
    return path


def test_a_pause_holds_runs_and_restore_starts_a_vm_without_a_controller(shoot, tmp_path):
    viewer = f"--kubeconfig={account(shoot, tmp_path, 'viewer', 'get,list')}"
    approver = f"--kubeconfig={account(shoot, tmp_path, 'approver', 'get,list,patch')}"
    wanted, leak = shoot.vm("wanted"), shoot.vm("leak")

    paused = shoot.mcm("pause", "--reason=restoring etcd")
    assert (paused.returncode, f"until `mcm resume -n {shoot.namespace}`" in paused.stdout) == (0, True)
    assert shoot.mcm("run", "--once", NOW).returncode == 0
    assert shoot.deleted == []
    row = shoot.kubectl("get", "guardedclusters", "--no-headers").stdout.split()
    assert row[:8] == [shoot.namespace, "auto", "4", "2", "False", "True", "Paused", "True"]
    shown = shoot.mcm("status", viewer).stdout
    assert "paused by admin (restoring etcd)" in shown
    assert f"mcm resume {shoot.namespace} -n {shoot.namespace} {viewer}" in shown
    assert leak.provider_id in shown
    refused = shoot.mcm("resume", viewer)
    assert (refused.returncode, "grant `patch` on guardedclusters" in refused.stderr) == (1, True)

    assert shoot.mcm("resume").returncode == 0
    assert shoot.mcm("run", "--once", NOW, "--quarantine=1h").returncode == 0
    without_secret = shoot.mcm("restore", "wanted", approver)
    assert (without_secret.returncode, shoot.ec2.instance(wanted.id).state) == (1, "stopped")
    assert "could not start it" in without_secret.stderr
    assert "kept for good and started" in shoot.mcm("restore", "wanted", "--reason=in use").stdout
    assert [shoot.ec2.instance(each.id).state for each in (wanted, leak)] == ["running", "stopped"]

    (cluster,) = json.loads(shoot.mcm("status", "-o=json").stdout)["clusters"]
    keeps_by_vm = {each["providerID"]: each["keep"] for each in cluster["records"]}
    assert keeps_by_vm == {
        wanted.provider_id: {"signed": True, "user": "admin", "reason": "in use"},
        leak.provider_id: None,
    }
    assert (cluster["controller"]["presence"], cluster["quarantine"]) == ("Absent", "1h")


def test_the_status_finds_any_lease_and_the_history_names_the_approver(shoot):
    leak, wanted = shoot.vm("leak"), shoot.vm("wanted")
    lease = (f"--leader-elect-resource-name={shoot.namespace}", "--leader-elect-resource-namespace=default")
    mcm = shoot.start("--deletion=approved", *lease)
    mcm.wait(lambda: len(shoot.records) == 2)

    dry = shoot.mcm("approve", leak.id, env=shoot.env | {"MCM_DRY_RUN": "true"})
    assert ("(dry run) would be approved" in dry.stdout, shoot.records[leak.id].spec.approved_at) == (
        True,
        None,
    )
    assert shoot.mcm("approve", leak.id, "--reason=failed join").stderr == ""
    mcm.wait(lambda: shoot.state(leak) == "Deleted")
    assert "approve by admin at" in shoot.kubectl("get", "orphanvms").stdout
    assert "mcm, approved by admin  failed join" in shoot.mcm("status", "--history").stdout

    shoot.mcm("keep", wanted.id)
    name = shoot.records[wanted.id].metadata.name
    for keep in (None, True):
        shoot.kubectl("patch", "orphanvm", name, "--type=merge", "-p", json.dumps({"spec": {"keep": keep}}))
    shown = shoot.mcm("status", "-o=wide").stdout
    assert shown.startswith("A controller is running") and f"Lease default/{shoot.namespace}" in shown
    assert "kept (unsigned)" in shown

    shoot.plane.client.patch(
        GUARDED_CLUSTERS, shoot.namespace, {"spec": {"pause": {"reason": "by hand"}}}, shoot.namespace
    )
    mcm.wait(lambda: mcm.metric("mcm_safety_paused") == 1)
    assert mcm.stop() == 0
    assert "no controller is running" in shoot.mcm("keep", wanted.id).stderr


def test_a_viewer_gets_an_explanation_of_a_claimed_a_waiting_and_a_deleted_vm(shoot, tmp_path):
    viewer = f"--kubeconfig={account(shoot, tmp_path, 'viewer', 'get,list', 'machines.machine.sapcloud.io')}"
    leak = shoot.vm("leak")
    assert shoot.mcm("run", "--once", NOW).returncode == 0
    waiting = shoot.vm("waiting")
    assert shoot.mcm("run", "--once", "--deletion=approved").returncode == 0

    claimed = shoot.mcm("explain", shoot.healthy.id, viewer)
    assert (claimed.returncode, claimed.stderr) == (0, "")
    assert "It is claimed: Machine healthy refers to it." in claimed.stdout

    shown = json.loads(shoot.mcm("explain", "waiting", "-o=json", viewer).stdout)
    holds = {each["name"]: each["holds"] for each in shown["conditions"]}
    assert (holds["Approved"], holds["NoLiveNode"], holds["NotHeldElsewhere"]) == (False, True, None)
    assert shown["next"][0]["command"] == f"mcm approve {waiting.provider_id} -n {shoot.namespace} {viewer}"

    deleted = shoot.mcm("explain", leak.provider_id, viewer).stdout
    assert "policy: deletion auto (--deletion), grace period 0s (--orphan-grace-period)" in deleted
    assert f"with Lease {shoot.namespace}/mcm-safety" in deleted

    mistyped = shoot.mcm("status", "--history", "-n=mistyped")
    assert (mistyped.returncode, mistyped.stdout, "namespace mistyped" in mistyped.stderr) == (1, "", True)


@contextmanager
def admission_policy(shoot):
    objects = render({"admissionPolicy": {"enabled": True}}, namespace=shoot.namespace)
    policy = json.dumps(
        {
            "apiVersion": "v1",
            "kind": "List",
            "items": [each for each in objects if each["kind"].startswith("Validating")],
        }
    )
    created = shoot.kubectl("create", "-f", "-", input=policy, check=False)
    assert created.returncode == 0, created.stderr
    try:
        yield
    finally:
        shoot.kubectl("delete", "-f", "-", input=policy)


def test_the_admission_policy_refuses_forged_names_and_an_edited_history(shoot, tmp_path):
    admin, namespace, now = shoot.plane.client, shoot.namespace, "2030-01-01T00:00:00Z"
    kubeconfig = account(shoot, tmp_path, "bob", "get,list,patch,create")
    bob = ApiServer(Kubeconfig(str(kubeconfig)), SystemClock())
    ledger = OrphanVMStore(admin, SystemClock(), namespace, namespace)
    record = ledger.create(
        Key("AWS", "i-1", "i-1"),
        "aws:///i-1",
        OrphanVMStatus(state="Pending", suspect_since=now, needs_approval="MassDeletion"),
    )
    name, me = record.metadata.name, read_user(bob)

    def stored():
        return admin.get(ORPHAN_VMS, SignedRecord, name, namespace)

    def refusal(spec=None, status=None, annotations=None):
        try:
            bob.patch(
                ORPHAN_VMS,
                name,
                {"spec": spec or {}, "status": status or {}, "metadata": {"annotations": annotations or {}}},
                namespace,
            )
        except Failure as failure:
            return str(failure)
        return ""

    def approval(user):
        signature = Signature(now, "approve", now, user, "why")
        return {"approvedAt": now, "requests": [signature]}, {"lastSigned": str(signature)}

    with admission_policy(shoot):
        eventually(lambda: refusal({"approvedAt": None}) or refusal({"approvedAt": now}), "the policy")
        assert refusal({"approvedAt": None}) == ""
        assert "must be signed" in refusal({"approvedAt": now})
        assert f"your own user name, {me}" in refusal(*approval("admin"))
        assert "lastSigned" in refusal(None, {"lastSigned": "approve by admin"})
        assert "only the controller" in refusal(None, {"actions": [Action(now, "Deleted")]})
        assert "only the controller" in refusal(None, {"needsApproval": None})
        assert "no longer writes annotations" in refusal(annotations={PREFIX + "requests": "forged"})
        assert refusal(*approval(me)) == ""
        assert refusal({"keep": True}) == ""
        assert "only be ended or changed with a signature" in refusal({"keep": None})
        (first,) = stored().spec.requests
        for edited in (None, [msgspec.structs.replace(first, reason="other")], [first] * 3):
            assert "can only grow" in refusal({"requests": edited})

        # The controller's writes pass, its migration too, and so do the commands' once the history is full.
        old = {PREFIX + "requests": "2020-01-01T00:00:00Z\tkeep\tforever\talice\twhy"}
        admin.patch(ORPHAN_VMS, name, {"metadata": {"annotations": old}}, namespace)
        ledger.update(
            stored(), OrphanVMStatus(state="Kept").with_action(Action(now, "Started")), end_approval=True
        )
        assert ([each.user for each in stored().spec.requests], stored().unconverted) == (["alice", me], None)
        connection = LiveConnection(ConnectionOptions(kubeconfig=str(kubeconfig), namespace=namespace))
        for _ in range(MAX_REQUESTS // 2 + 1):
            for request in (keeps.keep, keeps.undo_keep):
                request(Requester(connection=connection, user=me), RecordFinder(connection), name)
        assert len(stored().spec.requests) == MAX_REQUESTS
        assert refusal(None, {"lastSigned": None}) == ""

        paused = {"cluster": namespace, "pause": {"reason": "why", "by": "admin"}}
        body = {"metadata": {"name": namespace}, "spec": paused}
        with pytest.raises(Failure, match="your own user name"):
            bob.create(GUARDED_CLUSTERS, body, namespace)
        admin.create(GUARDED_CLUSTERS, body, namespace)
        with pytest.raises(Failure, match="your own user name"):
            bob.patch(GUARDED_CLUSTERS, namespace, {"spec": {"pause": {"reason": "other"}}}, namespace)
        bob.patch(GUARDED_CLUSTERS, namespace, {"spec": {"pause": None}}, namespace)
        assert admin.get(GUARDED_CLUSTERS, GuardedCluster, namespace, namespace).spec.pause is None


def test_the_charts_copy_of_the_crd_is_the_commands():
    assert (CHART / "crds" / "guardedclusters.yaml").read_text() == crd_texts()["guardedclusters"]
