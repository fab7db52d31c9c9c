"""`scan` and `sweep` on saved Cluster API objects, with no API server."""

import json
import os
import pty
import subprocess

import pytest
import yaml

from tests.integration.accounts import PROVIDERS, add_cluster, three_accounts
from tests.integration.process import COMMAND, run_mcm
from tests.support.clouds.arm import CAPZ_CLUSTER
from tests.support.clouds.ec2 import cluster_api_tags
from tests.support.cluster_api_scene import KINDS, Workload, everything, management_cluster

SWEEP = "--now", "--confirm=prod", "--kubeconfig=none", "--prices=none", "--probe-timeout=200ms"


@pytest.fixture
def accounts():
    with three_accounts() as accounts:
        yield accounts


@pytest.fixture
def save(tmp_path):
    def write(control):
        items = [each for _, each in everything(control, (*KINDS, ("", "Secret"), ("", "Node")))]
        path = tmp_path / "export.yaml"
        path.write_text(yaml.safe_dump({"apiVersion": "v1", "kind": "List", "items": items}))
        return f"--from-file={path}"

    return write


@pytest.mark.parametrize("version", ["v1beta1", "v1beta2"])
def test_scan_gives_the_same_verdicts_on_every_cloud(accounts, save, version):
    control, expected = management_cluster(version=version), {}
    for account in accounts:
        name = account.provider.lower()
        cluster = add_cluster(control, account, "team", name)
        account.add_vm(cluster, f"{name}-bastion", "bastion")
        account.add_vm(cluster, f"{name}-master", "control-plane")
        account.add_vm(cluster, f"{name}-member", pool=True)
        account.add_vm(cluster, f"{name}-new")
        cluster.add_infra_machine(f"{name}-new")
        control.add_node(f"{name}-node", provider_id=account.add_vm(cluster, f"{name}-live"))
        reasons = {
            "worker": "Claimed",
            "leaked": "NoMachine",
            "bastion": "Protected",
            "master": "Protected",
            "member": "OtherOwner",
            "new": "InFlight",
            "live": "LiveNode",
        }
        expected |= {(f"team/{name}", f"{name}-{vm}"): reason for vm, reason in reasons.items()}
    Workload(control, "team", "gke", "GCPManaged").create()

    result = run_mcm("scan", save(control), "-o", "json", env=accounts.env)

    report = json.loads(result.stdout)
    assert (result.returncode, report["errors"], report["warnings"]) == (0, [], [])
    assert {(vm["cluster"], vm["machine"]): vm["reason"] for vm in report["vms"]} == expected
    assert [each["object"] for each in report["skipped"]] == ["Cluster team/gke"]
    assert len(accounts.names()) == len(expected)


def test_instances_with_one_name_tag_are_judged_by_their_machines(accounts, save):
    """cluster-api-provider-aws 4629: `additionalTags` replaces the Name tag."""
    control = management_cluster()
    add_cluster(control, accounts.aws, "team", "prod").add_machine("new", phase="Provisioning")
    vms = [
        accounts.aws.cloud.add_instance("prod-node", cluster_api_tags("prod", f"team/machine-of-{name}"))
        for name in ("new", "old")
    ]

    report = json.loads(run_mcm("scan", save(control), "-o=json", env=accounts.env).stdout)

    reasons = {vm["providerID"].rpartition("/")[2]: vm["reason"] for vm in report["vms"]}
    assert [reasons[each.id] for each in vms] == ["InFlight", "NoMachine"]


def test_scan_shows_the_unclaimed_vms_that_it_will_never_delete(accounts, save):
    control = management_cluster()
    aws = add_cluster(control, accounts.aws, "team", "aws")
    aws.add_machine("aws-master", accounts.aws.add_vm(aws, "aws-master", "control-plane"))
    accounts.aws.add_vm(aws, "aws-old-master", "control-plane")
    azure = add_cluster(control, accounts.azure, "team", "azure")
    for name, phase in (("failed", "Failed"), ("starting", "Provisioning")):
        azure.add_machine(name, phase=phase)
        accounts.azure.cloud.add_nic(f"{name}-nic", {CAPZ_CLUSTER + "azure": "owned", "Name": f"{name}-nic"})

    result = run_mcm("scan", save(control), "--fail-on=unclaimed", env=accounts.env)
    report = json.loads(run_mcm("scan", save(control), "-o=json", env=accounts.env).stdout)

    kept = {
        cells[2]: cells[4] for cells in map(str.split, result.stdout.splitlines()) if "keep" in cells[3:4]
    }
    assert kept == {"aws-old-master": "Protected", "failed": "InFlight"}
    assert "No Machine uses 2 of the kept VMs" in result.stdout
    assert result.returncode == 3
    assert {vm["machine"] for vm in report["vms"] if vm["unclaimed"]} == set(kept)
    assert [each["unclaimed"] for each in report["clusters"]] == [1, 1]


def test_scan_shows_the_breaker_of_parts_without_a_vm_when_it_trips(accounts, save):
    control = management_cluster()
    add_cluster(control, accounts.azure, "team", "prod")
    for name in (f"failed-{number}-nic" for number in range(5)):
        accounts.azure.cloud.add_nic(name, {CAPZ_CLUSTER + "prod": "owned", "Name": name})

    result = run_mcm("scan", save(control), env=accounts.env)
    (cluster,) = json.loads(run_mcm("scan", save(control), "-o=json", env=accounts.env).stdout)["clusters"]

    assert "1 orphaned, 5 held" in result.stdout
    assert "5 of 7 are only NICs, disks or addresses that have no VM" in result.stdout
    assert (cluster["breaker"]["tripped"], cluster["partsBreaker"]["tripped"]) == (False, True)


def test_a_check_that_skipped_every_cluster_fails(accounts, save):
    control = management_cluster()
    Workload(control, "team", "gke", "GCPManaged").create()

    check = run_mcm("scan", save(control), "--fail-on-orphans")

    assert (check.returncode, "no cluster was scanned" in check.stderr) == (1, True)
    assert run_mcm("scan", save(control)).returncode == 0
    add_cluster(control, accounts.aws, "team", "prod")
    assert run_mcm("scan", save(control), "--fail-on=skipped", env=accounts.env).returncode == 3


def test_scan_shows_its_progress_on_a_terminal(accounts, save):
    control = management_cluster()
    for name in ("one", "two"):
        add_cluster(control, accounts.aws, "team", name)
    screen, terminal = pty.openpty()
    shown = b""
    with subprocess.Popen(
        [*COMMAND, "scan", "-A", save(control)],
        env=os.environ | accounts.env | {"TERM": "xterm"},
        stdout=subprocess.PIPE,
        stderr=terminal,
    ) as scan:
        os.close(terminal)
        with open(screen, "rb", buffering=0) as reader, pytest.raises(OSError):  # how a terminal ends
            while chunk := reader.read(4096):
                shown += chunk
        report = scan.stdout.read()

    assert b"Clusters" in shown and b"2/2" in shown
    assert report.startswith(b"CLUSTER ")


@pytest.mark.parametrize("provider", PROVIDERS)
def test_sweep_deletes_the_workers_of_a_cluster_that_is_gone_and_nothing_else(accounts, save, provider):
    control, account = management_cluster(), accounts[provider]
    cluster = add_cluster(control, account, "team", "prod")
    account.add_vm(cluster, "master", "control-plane")
    account.add_vm(cluster, "member", pool=True)
    account.add_vm(Workload(control, "team", "prod-2"), "neighbour")

    result = run_mcm("sweep", save(control), *SWEEP, env=accounts.env)

    assert result.returncode == 0, result.stderr
    assert account.names() == ["master", "member", "neighbour"]


def test_sweep_refuses_a_paused_cluster(accounts, save):
    control = management_cluster()
    cluster = add_cluster(control, accounts.aws, "team", "prod", paused=True)

    result = run_mcm("sweep", save(control), *SWEEP, env=accounts.env)

    assert (result.returncode, "paused" in result.stderr) == (1, True)
    assert accounts.names() == ["prod-leaked", "prod-worker"]
    cluster.pause(False)
    run_mcm("sweep", save(control), *SWEEP, env=accounts.env)
    assert accounts.names() == []


def test_sweep_refuses_a_cluster_whose_own_kubeconfig_shows_it_alive(accounts, save, plane):
    """As a dump that was made before a move would."""
    control = management_cluster()
    add_cluster(control, accounts.aws, "team", "prod")
    control.in_namespace("team").add_secret("prod-kubeconfig", {"value": plane.kubeconfig_text()})

    result = run_mcm("sweep", save(control), *SWEEP, env=accounts.env)

    assert "its API server answers at its saved kubeconfig" in result.stderr
    assert len(accounts.names()) == 2
    dead = plane.kubeconfig_text(url="https://127.0.0.1:9")
    control.in_namespace("team").add_secret("prod-kubeconfig", {"value": dead})
    run_mcm("sweep", save(control), *SWEEP, env=accounts.env)
    assert accounts.names() == []
