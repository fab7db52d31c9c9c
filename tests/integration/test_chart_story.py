"""From a leak to its history, with the controller, an approver and a viewer under the chart's own roles."""

import json

from tests.integration.chart import Release, assert_stops_and_was_never_refused
from tests.integration.shoot import OFTEN


def test_a_leak_is_paused_approved_quarantined_and_restored_and_another_is_deleted(
    shoot, tmp_path, start_mcm
):
    def subject(name):
        shoot.kubectl("create", "serviceaccount", name)
        return [{"kind": "ServiceAccount", "name": name, "namespace": shoot.namespace}]

    def person(name):
        """Runs a command as this account. It must succeed and miss no permission, unless `check` is off."""
        kubeconfig = release.kubeconfig_of(name)

        def run(*arguments, check=True):
            result = shoot.mcm(*arguments, env=shoot.env | {"KUBECONFIG": str(kubeconfig)})
            assert not check or (result.returncode, "denied" in result.stderr) == (0, False), result.stderr
            return result

        return run

    def power(vm):
        return shoot.ec2.instance(vm.id).state

    values = {
        "quarantine": "1h",
        "admissionPolicy": {"enabled": True},
        "networkPolicy": {"enabled": True},
        "rbac": {"approvers": subject("approver"), "viewers": subject("viewer"), "secretNames": ["pool"]},
        "extraArgs": [OFTEN],
    }
    wanted, leak = shoot.vm("wanted"), shoot.vm("leak")
    with Release(shoot.plane, tmp_path, shoot.namespace) as release:
        assert "deletes it 1h later" in release.install(values).stdout
        approver, viewer = person("approver"), person("viewer")
        mcm = release.start(start_mcm, shoot.ec2.env)

        mcm.wait(lambda: shoot.state(wanted) == shoot.state(leak) == "AwaitingApproval", "two records")
        mcm.wait_for_passes()
        shown = viewer("status").stdout
        assert shown.startswith("A controller is running")
        assert wanted.provider_id in shown and leak.provider_id in shown
        assert "It is claimed" in viewer("explain", shoot.healthy.id).stdout
        for refused in (("approve", "leak"), ("pause", "--reason=no")):
            result = viewer(*refused, check=False)
            assert (result.returncode, "grant `patch`" in result.stderr) == (1, True), result.stderr

        approver("pause", "--reason=checking a backup")
        approver("approve", "wanted", "--reason=looks unused")
        mcm.wait_for_passes(2)
        assert "(checking a backup)" in viewer("status").stdout
        assert shoot.ec2.writes == []

        approver("resume")
        mcm.wait(lambda: (shoot.state(wanted), power(wanted)) == ("Quarantined", "stopped"), "a quarantine")
        approver("restore", "wanted", "--reason=it runs the build cache")
        mcm.wait(lambda: (shoot.state(wanted), power(wanted)) == ("Kept", "running"), "a start")
        mcm.wait_for_passes()
        assert_stops_and_was_never_refused(mcm)

        release.upgrade({"quarantine": "1s"})
        mcm = release.start(start_mcm, shoot.ec2.env)
        mcm.wait_for_log("pass")
        approver("approve", "leak", "--reason=left by a failed join")
        mcm.wait(lambda: shoot.state(leak) == "Deleted", "a deletion")
        assert_stops_and_was_never_refused(mcm)

        history = json.loads(viewer("status", "--history", "-o=json").stdout)["history"]

    assert (shoot.deleted, power(wanted)) == (["leak"], "running")
    user = f"system:serviceaccount:{shoot.namespace}:approver"

    def told(vm):
        entries = [each for each in history if each["providerID"] == vm.provider_id]
        assert {each["request"]["user"] for each in entries if each["request"]} == {user}
        return [(each["action"], each["request"] and each["request"]["reason"]) for each in entries]

    assert told(wanted) == [
        ("approve", "looks unused"),
        ("Quarantined", "looks unused"),
        ("restore", "it runs the build cache"),
        ("Started", None),
    ]
    assert told(leak) == [
        (action, "left by a failed join") for action in ("approve", "Quarantined", "Deleted")
    ]
