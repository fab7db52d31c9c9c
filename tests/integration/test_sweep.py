"""`mcm sweep` as a process, with a real API server as its witness."""

import json
import os
import re
import signal
import subprocess

import pytest
import yaml

from mcm.kube.resources import GUARDED_CLUSTERS, MACHINE_CLASSES
from tests.integration.garden import SHOOTS, shoot_crd
from tests.integration.process import COMMAND, run_mcm
from tests.integration.relay import Relay
from tests.support.clouds.ec2 import action
from tests.support.sweep_scene import add_keep

NONE = "--kubeconfig=none"


def mode(arguments):
    return () if {"--stop", "--delete", "--undo"} & set(arguments) else ("--now",)


@pytest.fixture
def sweep(shoot, tmp_path, monkeypatch):
    monkeypatch.setenv("MCM_PROBE_TIMEOUT", "200ms")
    monkeypatch.setenv("MCM_PRICES", "none")
    (tmp_path / "class.yaml").write_text(shoot.kubectl("get", "machineclasses,secrets", "-o=yaml").stdout)
    return lambda *arguments, **options: shoot.mcm(
        "sweep", "--from-file", tmp_path / "class.yaml", *mode(arguments), *arguments, **options
    )


def test_sweep_clears_a_cluster_that_is_gone(shoot, sweep, tmp_path):
    """karpenter aws 1134."""
    shoot.vm("tagged", tags={"mcm-safety-keep": ""})
    shoot.vm("grouped", tags={"aws:autoscaling:groupName": "group"})
    shoot.vm("foreign", "another-cluster")
    shoot.vm("shared", tags={"kubernetes.io/cluster/another-cluster": "owned"})
    shoot.mcm("keep", shoot.vm("kept").provider_id)
    with open(tmp_path / "class.yaml", "a") as saved:
        saved.write("---\n" + shoot.kubectl("get", "orphanvms", "-o=yaml").stdout)
    locked = shoot.vm("locked", termination_protection=True)

    wrong = sweep(NONE, input="yes\n")
    assert (wrong.returncode, shoot.deleted) == (1, [])
    assert "3 VMs, 3 disks, 3 NICs to delete, 12 to spare." in wrong.stdout

    partly = sweep(NONE, input=f"{shoot.namespace}\n")
    assert (partly.returncode, shoot.deleted) == (1, ["crashing", "healthy"])
    assert f"still has 1 VM, 1 disk, 1 NIC ({locked.id}" in partly.stderr

    shoot.ec2.update(locked.id, termination_protection=False)
    shoot.ec2.state_on_delete = "shutting-down"
    assert sweep("--confirm", shoot.namespace, "--timeout=0s", NONE).returncode == 1

    shoot.ec2.update(locked.id, state="terminated")
    assert sweep("--confirm", shoot.namespace, NONE).returncode == 0
    assert sorted(each.name for each in shoot.ec2.alive()) == [
        "foreign",
        "grouped",
        "kept",
        "shared",
        "tagged",
    ]


def test_sweep_refuses_while_the_kubeconfig_shows_any_sign_of_life_or_will_not_tell(shoot, sweep, tmp_path):
    def refusal(*arguments):
        result = sweep("--confirm", shoot.namespace, *arguments)
        assert (result.returncode, shoot.ec2.calls("TerminateInstances")) == (1, [])
        return result.stderr

    assert "shows its MachineClasses" in refusal()
    shoot.plane.client.delete(MACHINE_CLASSES, "pool", shoot.namespace)
    shoot.scene.remove_machine("healthy")
    assert "shows Machine crashing" in refusal()
    shoot.scene.remove_machine("crashing")
    shoot.scene.add_node("node-1", provider_id=shoot.healthy.node_provider_id)
    assert "shows Node node-1" in refusal()
    shoot.scene.remove_node("node-1")
    (tmp_path / "expired").write_text(shoot.plane.kubeconfig_text("expired"))
    assert "cannot see that the cluster is gone" in refusal(f"--kubeconfig={tmp_path / 'expired'}")
    (tmp_path / "other-ca").write_text(
        shoot.plane.kubeconfig_text().replace("certificate-authority-data", "x")
    )
    assert "cannot see that the cluster is gone" in refusal(f"--kubeconfig={tmp_path / 'other-ca'}")
    shoot.ec2.drop(times=None, when=action("DescribeInstances"))
    assert "MachineClass" in refusal()
    shoot.ec2.clear_faults()

    (tmp_path / "gone").write_text(shoot.plane.kubeconfig_text(url="https://127.0.0.1:9"))
    both = f"--kubeconfig={shoot.plane.kubeconfig}", f"--kubeconfig={tmp_path / 'gone'}"
    assert "cannot see that the cluster is gone" in refusal(*both)
    assert "without a witness" in refusal(f"--kubeconfig={os.devnull}")

    result = sweep("--confirm", shoot.namespace)
    assert (result.returncode, shoot.deleted) == (0, ["crashing", "healthy"])


def test_sweep_finds_classes_and_keeps_when_the_file_names_no_namespace(shoot, sweep, tmp_path):
    saved = tmp_path / "class.yaml"
    saved.write_text(re.sub(r"(?m)^ +namespace: .*$", "", saved.read_text()))
    shoot.mcm("keep", shoot.healthy.provider_id)
    shoot.scene.remove_machine("healthy"), shoot.scene.remove_machine("crashing")
    env = shoot.env | {"MCM_NAMESPACE": "default"}

    assert "shows its MachineClasses" in sweep("--confirm", shoot.namespace, env=env).stderr

    shoot.plane.client.delete(MACHINE_CLASSES, "pool", shoot.namespace)
    assert (sweep("--confirm", shoot.namespace, env=env).returncode, shoot.deleted) == (0, ["crashing"])


@pytest.fixture
def gone(shoot, sweep):
    """The class is saved, and the API server no longer shows the cluster."""
    shoot.scene.remove_machine("healthy"), shoot.scene.remove_machine("crashing")
    shoot.plane.client.delete(MACHINE_CLASSES, "pool", shoot.namespace)


@pytest.fixture
def start_sweep(shoot, sweep, tmp_path):
    """Starts a sweep, and returns it once its standard error has shown `until`."""
    started = []

    def start(*arguments, until):
        command = [*COMMAND, "sweep", f"--from-file={tmp_path / 'class.yaml'}", *mode(arguments), *arguments]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        # A shell starts a background job with Ctrl-C ignored, and the sweep would inherit that.
        options = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL), "text": True}
        started.append(subprocess.Popen(command, env=os.environ | shoot.env, **options, **pipes))
        shown = ""
        while until not in shown:
            letter = started[-1].stderr.read(1)
            assert letter, shown
            shown += letter
        return started[-1]

    yield start
    for each in started:
        with each:
            each.kill()


def test_a_mistyped_kubeconfig_is_an_error_but_none_is_accepted(shoot, sweep, tmp_path):
    typo, confirm = str(tmp_path / "typo"), f"--confirm={shoot.namespace}"

    for flags, variable in (
        ([], typo),
        ([], f"{os.devnull}:{typo}"),
        ([f"--kubeconfig={typo}"], os.devnull),
        ([f"--target-kubeconfig={typo}"], os.devnull),
    ):
        result = sweep(confirm, *flags, env=shoot.env | {"KUBECONFIG": variable})
        assert (result.returncode, shoot.deleted) == (1, [])
        assert f"kubeconfig {typo}: is not a file" in result.stderr
    assert os.devnull not in sweep(confirm).stderr

    result = sweep(confirm, NONE)
    assert (result.returncode, shoot.deleted) == (0, ["crashing", "healthy"])
    assert "warning: nothing shows whether the cluster is gone" in result.stderr


def test_a_witness_that_was_meant_but_is_missing_refuses_the_sweep(shoot, sweep, tmp_path):
    (tmp_path / ".kube").mkdir()
    (tmp_path / ".kube" / "config").touch()

    for flags, variables, cause in (
        (["--context=prod"], {"KUBECONFIG": os.devnull}, "is in no kubeconfig"),
        ([], {"KUBECONFIG": ":"}, "without a witness"),
        ([], {"KUBECONFIG": "", "HOME": str(tmp_path)}, "without a witness"),
        ([], {"KUBECONFIG": os.devnull, "MCM_CONTROL_KUBECONFIG": shoot.env["KUBECONFIG"]}, "is alive"),
    ):
        result = sweep(f"--confirm={shoot.namespace}", *flags, env=shoot.env | variables)
        assert (result.returncode, shoot.deleted, cause in result.stderr) == (1, [], True), result.stderr


def test_an_api_server_that_is_restarting_is_waited_for(shoot, start_sweep, tmp_path):
    with Relay(shoot.plane.url) as relay:
        (tmp_path / "relay").write_text(shoot.plane.kubeconfig_text(url=relay.url))
        flags = f"--kubeconfig={tmp_path / 'relay'}", f"--confirm={shoot.namespace}", "--probe-timeout=2m"
        process = start_sweep(*flags, until="trying for up to 2m")
        relay.up()
        _, errors = process.communicate()

    assert (process.returncode, shoot.deleted) == (1, [])
    assert "shows its MachineClasses" in errors


def test_an_api_server_that_answered_before_the_question_must_answer_after_it(
    shoot, gone, start_sweep, tmp_path
):
    with Relay(shoot.plane.url) as relay:
        (tmp_path / "relay").write_text(shoot.plane.kubeconfig_text(url=relay.url))
        relay.up()
        process = start_sweep(f"--kubeconfig={tmp_path / 'relay'}", until="Type the cluster's name")
        relay.down()
        _, errors = process.communicate(f"{shoot.namespace}\n")

    assert (process.returncode, shoot.deleted) == (1, [])
    assert "cannot see that the cluster is gone" in errors


def test_a_keep_that_is_made_while_the_question_waits_holds(shoot, gone, start_sweep):
    process = start_sweep(until="to delete 2 VMs")
    add_keep(shoot.scene, "aws", shoot.healthy.id, shoot.healthy.id)
    report, _ = process.communicate(f"{shoot.namespace}\n")

    assert (process.returncode, shoot.deleted) == (0, ["crashing"])
    assert f"Spared {shoot.healthy.id} after all" in report


def test_classes_with_two_cluster_tags_are_refused(shoot, sweep, tmp_path):
    shoot.add_class("other", "another-cluster")
    shoot.vm("foreign", "another-cluster")
    (tmp_path / "class.yaml").write_text(shoot.kubectl("get", "machineclasses,secrets", "-o=yaml").stdout)

    result = sweep(f"--confirm={shoot.namespace}", NONE)

    assert (result.returncode, shoot.deleted) == (1, [])
    assert f"several clusters (another-cluster, {shoot.namespace})" in result.stderr


def test_vms_in_two_networks_are_refused_until_one_is_chosen(shoot, sweep):
    shoot.vm("namesake", vpc="vpc-other")
    confirm = f"--confirm={shoot.namespace}"

    refused = sweep(confirm, NONE)
    assert (refused.returncode, shoot.deleted) == (1, [])
    assert "several places" in refused.stderr

    assert sweep(confirm, "--network=vpc-other", NONE).returncode == 0
    assert shoot.deleted == ["namesake"]


def test_a_shoot_that_moved_to_another_seed_is_seen_in_the_garden(shoot, gone, sweep):
    with shoot_crd(shoot.plane):
        shoot.scene.put(SHOOTS, "moved", {"status": {"technicalID": shoot.namespace}})
        assert f"shows Shoot {shoot.namespace}/moved" in sweep(f"--confirm={shoot.namespace}").stderr
    assert shoot.deleted == []


def test_a_cluster_whose_own_api_server_answers_is_alive_even_without_nodes(shoot, gone, sweep, tmp_path):
    (tmp_path / "dead").write_text(shoot.plane.kubeconfig_text(url="https://127.0.0.1:9"))
    confirm = f"--confirm={shoot.namespace}"

    assert "its API server answers" in sweep(confirm, f"--target-kubeconfig={shoot.plane.kubeconfig}").stderr
    assert shoot.deleted == []

    report = sweep(confirm, f"--target-kubeconfig={tmp_path / 'dead'}").stdout
    assert shoot.deleted == ["crashing", "healthy"]
    assert "where no API server answers" in report and "Not checked: Shoots" in report


def add_context(shoot, path, name, url):
    """Write the plane's kubeconfig with a second context, which is not the current one."""
    config = yaml.safe_load(shoot.plane.kubeconfig_text())
    config["clusters"].append(
        {"name": "second", "cluster": config["clusters"][0]["cluster"] | {"server": url}}
    )
    config["contexts"].append(
        {"name": name, "context": config["contexts"][0]["context"] | {"cluster": "second"}}
    )
    path.write_text(json.dumps(config))
    return f"--kubeconfig={path}", f"--confirm={shoot.namespace}"


def test_a_context_that_is_named_like_the_cluster_is_always_asked(shoot, gone, sweep, tmp_path):
    name = f"admin@{shoot.namespace}"

    refused = sweep(*add_context(shoot, tmp_path / "config", name, shoot.plane.url))
    assert f"answers at context {name}" in refused.stderr and shoot.deleted == []

    assert sweep(*add_context(shoot, tmp_path / "config", name, "https://127.0.0.1:9")).returncode == 0
    assert shoot.deleted == ["crashing", "healthy"]


def test_each_chosen_context_must_answer(shoot, gone, sweep, tmp_path):
    flags = add_context(shoot, tmp_path / "config", "down", "https://127.0.0.1:9")
    current = yaml.safe_load(shoot.plane.kubeconfig_text())["current-context"]

    for choice in (["--all-contexts"], [f"--context={current}", "--context=down"]):
        assert "error: context down of kubeconfig" in sweep(*flags, *choice).stderr and shoot.deleted == []
    assert sweep(*flags, f"--context={current}").returncode == 0 and len(shoot.deleted) == 2


def test_a_variable_cannot_skip_the_wait(shoot, gone, sweep):
    result = sweep("--stop", f"--confirm={shoot.namespace}", env=shoot.env | {"MCM_NOW": "true"})

    assert (result.returncode, "MCM_NOW" in result.stderr, shoot.ec2.writes) == (2, True, [])


def test_ctrl_c_says_what_was_stopped(shoot, gone, start_sweep):
    hanging = shoot.ec2.hang(when=action("StopInstances"), skip=1)
    process = start_sweep("--stop", f"--confirm={shoot.namespace}", "--concurrent-deletions=1", until="")
    assert hanging.reached.wait(120)

    process.send_signal(signal.SIGINT)
    _, errors = process.communicate()

    vms = {each.state: each.id for each in shoot.ec2.alive()}
    assert process.returncode == 130 and f"it has stopped {vms['stopped']}" in errors
    assert f"it may have stopped {vms['running']}" in errors


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--provider=aws"], "pass --provider and --cluster"),
        (["--provider=aws", "--cluster=a", "--cluster=b"], "one cluster at a time"),
        (["--provider=aws", "--cluster=a", "--now", "--delete"], "not both"),
        (["--from-file=class.yaml", "--cluster=a"], "so name neither"),
    ],
)
def test_bad_flags_are_named(flags, message):
    result = run_mcm("sweep", *flags)

    assert (result.returncode, message in result.stderr) == (2, True)


def test_an_input_that_matches_no_vm_says_where_it_searched(shoot, sweep):
    shoot.ec2.forget(shoot.healthy.id), shoot.ec2.forget(shoot.crashing.id)

    result = sweep(NONE)

    assert f"regions eu-west-1, for the marks of cluster {shoot.namespace}" in result.stdout
    assert (result.returncode, "Nothing matches" in result.stdout) == (0, True)


def test_a_dry_run_changes_nothing_and_an_undo_asks_no_witness(shoot, sweep):
    confirm = f"--confirm={shoot.namespace}"

    assert "2 NICs to delete" in sweep(confirm, NONE, env=shoot.env | {"MCM_DRY_RUN": "true"}).stdout
    assert "2 VMs to stop" in sweep(confirm, NONE, "--stop", "--dry-run").stdout
    assert not shoot.ec2.writes

    assert sweep(confirm, NONE, "--stop").stdout.endswith(f"{NONE} --delete\n")
    assert {each.state for each in shoot.ec2.alive()} == {"stopped"}
    assert sweep("--undo").returncode == 0  # with the kubeconfig that shows the cluster alive
    assert {each.state for each in shoot.ec2.alive()} == {"running"}


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--deletion=approved"], "needs an approval"),
        (["--deletion=auto", "--quarantine=1h"], "is in quarantine"),
    ],
)
def test_a_vm_that_the_collector_holds_is_spared_and_so_is_a_paused_cluster(shoot, sweep, flags, cause):
    held = shoot.vm("held")
    assert shoot.mcm("run", "--once", "--orphan-grace-period=0s", *flags).returncode == 0
    shoot.mcm("pause", "--reason=a restore")
    shoot.scene.remove_machine("healthy"), shoot.scene.remove_machine("crashing")
    shoot.plane.client.delete(MACHINE_CLASSES, "pool", shoot.namespace)

    assert "paused" in sweep(f"--confirm={shoot.namespace}").stdout and shoot.deleted == []
    shoot.plane.client.delete(GUARDED_CLUSTERS, shoot.namespace, shoot.namespace)
    report = json.loads(sweep(f"--confirm={shoot.namespace}", "-o=json").stdout)

    assert shoot.deleted == ["crashing", "healthy"]
    assert cause in next(each["reason"] for each in report["resources"] if each["id"] == held.id)
