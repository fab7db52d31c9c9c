import json
import os
import pty
import re
import subprocess
from datetime import UTC, datetime, timedelta

import pytest
import yaml

from tests.integration.process import COMMAND, run_mcm
from tests.support.clouds.ec2 import REGION, action, gardener_tags


def test_says_what_is_orphaned_or_held_and_why_and_changes_nothing(shoot):
    leak, live = shoot.vm("[bold]leak\u202e\x9b2J"), shoot.vm("live")
    shoot.scene.add_node(live.private_dns_name)

    result = shoot.mcm("scan")

    header, first, second, _, summary, breaker = result.stdout.splitlines()
    assert header.split() == ["VM", "MACHINE", "VERDICT", "REASON", "AGE", "SIZE", "WHY"]
    assert first.split()[:4] == [leak.provider_id, "[bold]leak\\u202e\\x9b2J", "orphan", "NoMachine"]
    assert second.split()[:4] == [live.provider_id, "live", "hold", "LiveNode"]
    assert summary == "4 VMs: 1 orphaned, 1 held, 2 kept (--all lists them)"
    assert breaker == "2 of 4 VMs are unclaimed. The mass-deletion breaker would trip at 4."
    assert (result.returncode, result.stderr, shoot.deleted, shoot.records) == (0, "", [], {})
    everything = shoot.mcm("scan", "--all", "--fail-on-orphans")
    assert (everything.returncode, "CrashLoopBackOff" in everything.stdout) == (3, True)


def test_json_yaml_and_kubectls_output_agree(shoot):
    leak = shoot.vm("leak")
    shoot.scene.add_node("unrelated")
    shoot.add_class("bad", provider="Nimbus")

    report = shoot.scan()

    account = report["vms"][0]["account"]
    assert re.fullmatch("[0-9a-f]{12}", account)
    assert report["vms"][0] == {
        "cluster": shoot.namespace,
        "providerID": leak.provider_id,
        "machine": "leak",
        "verdict": "orphan",
        "reason": "NoMachine",
        "message": "no Machine refers to it or has its name",
        "unclaimed": False,
        "size": "m5.large",
        "created": "2024-05-01T12:00:00Z",
        "account": account,
        "region": REGION,
        "zone": f"{REGION}a",
        "state": "running",
        "lock": "unlocked",
        "partsOnly": False,
        "tags": gardener_tags(shoot.namespace) | {"Name": "leak"},
    }
    assert [(each["cluster"], each["object"]) for each in report["errors"]] == [
        (shoot.namespace, f"MachineClass {shoot.namespace}/bad")
    ]
    exported = shoot.kubectl(
        "get", "machineclasses,machines.machine.sapcloud.io,secrets,nodes", "-o=yaml"
    ).stdout
    from_files = run_mcm("scan", "-o", "yaml", "--from-file", "-", input=exported, env=shoot.ec2.env)
    assert (from_files.returncode, yaml.safe_load(from_files.stdout)) == (1, report)


def test_wide_and_verbose_show_more_and_no_secret(shoot):
    shoot.vm("leak")

    result = shoot.mcm(
        "-n", shoot.namespace, "-vv", "scan", "-o", "wide", env=shoot.env | {"MCM_NAMESPACE": "x"}
    )

    header, row = (line.split() for line in result.stdout.splitlines()[:2])
    cells = dict(zip(header, row, strict=False))
    assert [cells[each] for each in ("STATE", "REGION", "ZONE")] == ["running", REGION, f"{REGION}a"]
    logs = [json.loads(line) for line in result.stderr.splitlines()]
    assert {each["event"] for each in logs} == {"setting", "request", "listed", "verdict"}
    assert any(each.get("url", "").endswith(f"/{shoot.namespace}/machineclasses") for each in logs)
    assert shoot.ec2.key.secret not in result.stderr


def test_fails_on_the_named_kinds_only(shoot):
    shoot.scene.add_node(shoot.vm("live").private_dns_name)

    assert shoot.mcm("scan", "--fail-on=orphans,unclaimed,skipped").returncode == 0
    assert shoot.mcm("scan", "--fail-on=holds", "--fail-on-orphans").returncode == 3


def test_warns_of_vms_that_are_newer_than_the_input_and_of_machines_without_a_class(shoot):
    def scan_export(*more):
        kinds = "machineclasses,machines.machine.sapcloud.io,secrets,nodes"
        exported = "---\n".join([shoot.kubectl("get", kinds, "-o=yaml").stdout, *more])
        return json.loads(run_mcm("scan", "-ojson", "-f-", input=exported, env=shoot.ec2.env).stdout)

    shoot.scene.add_node("unrelated")
    for name in ("old-1", "old-2"):
        shoot.vm(name)
    assert scan_export()["warnings"] == []
    for name in ("new-1", "new-2", "new-3"):
        shoot.vm(name, created=datetime.now(UTC) + timedelta(hours=1))

    stray = "{apiVersion: machine.sapcloud.io/v1alpha1, kind: Machine, metadata: {name: a, namespace: other}}"
    report = scan_export(stray)

    (warning,) = report["warnings"]
    assert warning["message"].startswith("3 VMs without a Machine are newer than everything in the input")
    assert [each["object"] for each in report["skipped"]] == ["namespace other"]


def test_warns_of_input_without_machines_or_nodes(shoot, tmp_path):
    (tmp_path / "class.json").write_text(
        shoot.kubectl("get", "machineclasses,secrets", "-o=json").stdout, "utf-16"
    )

    result = shoot.mcm("scan", "--from-file", tmp_path, "--fail-on-orphans")

    machines, nodes = result.stderr.splitlines()
    assert "no Machines, so all VMs look orphaned" in machines
    assert "no Nodes, so a VM with a live Node shows as an orphan" in nodes
    assert (result.returncode, result.stdout.count("MassDeletion")) == (3, 2)


def test_shows_progress_on_a_terminal(shoot):
    shoot.ec2.page_size = 1
    second_page = shoot.ec2.hang(when=action("DescribeInstances"), skip=1)
    ours, theirs = pty.openpty()
    environment = os.environ | shoot.env | {"TERM": "xterm", "NO_COLOR": "1"}
    with subprocess.Popen(
        [*COMMAND, "scan", "-o=json"], env=environment, stdout=subprocess.PIPE, stderr=theirs
    ) as scan:
        os.close(theirs)
        shown = b""
        while b"1/?" not in shown:
            shown += os.read(ours, 4096)
        second_page.release()

        assert b"VMs listed" in shown
        assert len(json.load(scan.stdout)["vms"]) == 2
    os.close(ours)


@pytest.mark.parametrize(
    ("arguments", "code", "cause"),
    [
        (["scan"], 1, "pass --kubeconfig"),
        (["run", "--once", "--kubeconfig=nowhere"], 1, "kubeconfig nowhere: is not a file"),
        (["scan", "--from-file=nowhere.yaml"], 1, "nowhere.yaml: cannot be read"),
        (["scan", "--from-file=-"], 1, "has no MachineClass and no Cluster"),
        (["scan", "--fail-on=leaks"], 2, "not one of orphans, holds, unclaimed, skipped"),
        (["run", "--leader-elect-resource-name=My_Lease"], 2, "is not a Kubernetes name"),
        (["-n", "shoot"], 2, "Missing command"),
        (["run", "--controllers=orphans"], 2, "not one of orphan-vms"),
        (["run", "-A", "--controllers=node-readiness", "--target-kubeconfig=x"], 2, "for one namespace"),
    ],
)
def test_bad_input_gets_one_line(arguments, code, cause):
    result = run_mcm(*arguments)

    assert (result.returncode, result.stdout) == (code, "")
    assert cause in result.stderr.splitlines()[-1]
    assert code == 2 or len(result.stderr.splitlines()) == 1
