"""mcm approve, keep and sweep."""

import re

import pytest

from mcm.kube.resources import MACHINE_CLASSES
from tests.clouds.ec2 import action
from tests.clouds.gce import GCE
from tests.integration.process import run_mcm
from tests.integration.shoot import NOW


def test_approve_says_what_will_happen_or_what_still_holds(shoot):
    leak, live, odd, other = (shoot.vm(name) for name in ("leak", "live", "odd", "other"))
    shoot.scene.add_node("node-1", provider_id=live.node_provider_id)
    shoot.scene.add_machine("odd", provider_id="aws:///damaged")
    mcm = shoot.start("--deletion=approved")
    mcm.wait(lambda: len(shoot.records) == 4)

    typo = shoot.mcm("approve", leak.provider_id, shoot.healthy.provider_id)
    assert (typo.returncode, shoot.records[leak.id].spec.approved_at) == (1, None)
    assert "has no OrphanVM" in typo.stderr

    result = shoot.mcm("approve", leak.node_provider_id, live.id, shoot.records[odd.id].metadata.name)
    first, second, third = result.stdout.splitlines()
    assert "deletes it in its next pass" in first
    assert "cordoned" in second
    assert "node-1" in second
    assert "correct or delete that Machine" in third
    mcm.wait(lambda: shoot.state(leak) == "Deleted")

    declined = shoot.mcm("approve", "--all", input="n\n")
    assert (declined.returncode, shoot.deleted) == (1, ["leak"])
    assert [line.split()[1] for line in declined.stdout.splitlines()[1:]] == [other.provider_id]
    shoot.kubectl("cordon", "node-1")
    assert shoot.mcm("approve", "--all", input="y\n").returncode == 0
    mcm.wait(lambda: shoot.deleted == ["leak", "live", "other"])


def test_keep_spares_a_vm_with_or_without_a_record_until_it_is_undone(shoot):
    recorded = shoot.vm("recorded")
    shoot.mcm("run", "--once")
    unrecorded, _ = shoot.vm("unrecorded"), shoot.vm("leak")

    kept = shoot.mcm("keep", recorded.provider_id, unrecorded.node_provider_id, "i-unknown", "--for", "48h")
    assert (kept.returncode, kept.stdout.count(": kept until 20")) == (1, 2)
    assert "VM i-unknown: is in no listing" in kept.stderr
    assert "Gardener's own machine controller" in kept.stderr
    assert "mcm keep --undo" in shoot.mcm("approve", recorded.id).stderr
    shoot.mcm("run", "--once", NOW)
    assert (shoot.deleted, shoot.state(recorded), shoot.state(unrecorded)) == (["leak"], "Kept", "Kept")

    assert shoot.mcm("keep", "--undo", "unrecorded").returncode == 0
    shoot.mcm("run", "--once", NOW)
    assert shoot.deleted == ["leak", "unrecorded"]


@pytest.fixture
def sweep(shoot, tmp_path):
    (tmp_path / "class.yaml").write_text(shoot.kubectl("get", "machineclasses,secrets", "-o=yaml").stdout)
    return lambda *arguments, **options: shoot.mcm(
        "sweep", "--from-file", tmp_path / "class.yaml", *arguments, **options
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

    wrong = sweep(input="yes\n", env=shoot.ec2.env)
    assert (wrong.returncode, shoot.deleted) == (1, [])
    assert "3 VMs to delete, 4 to spare." in wrong.stdout

    partly = sweep(input=f"{shoot.namespace}\n", env=shoot.ec2.env)
    assert (partly.returncode, shoot.deleted) == (1, ["crashing", "healthy"])
    assert f"still has 1 VM ({locked.provider_id})" in partly.stderr

    shoot.ec2.update(locked.id, termination_protection=False)
    shoot.ec2.state_on_delete = "shutting-down"
    assert sweep("--confirm", shoot.namespace, "--timeout=0s", env=shoot.ec2.env).returncode == 1

    shoot.ec2.update(locked.id, state="terminated")
    assert sweep("--confirm", shoot.namespace, env=shoot.ec2.env).returncode == 0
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
    result = sweep("--confirm", shoot.namespace, f"--kubeconfig={tmp_path / 'gone'}")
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


def test_keep_spares_the_vm_that_has_the_name_now(plane, scene):
    with GCE() as cloud:
        env = cloud.environment() | {"KUBECONFIG": str(plane.kubeconfig), "MCM_NAMESPACE": scene.namespace}
        scene.add_class("pool", provider="GCP", provider_spec=cloud.provider_spec(), secret=cloud.secret())
        scene.add_machine("elsewhere", phase="")
        first, _ = cloud.add_instance("again"), cloud.add_instance("leak")
        run_mcm("run", "--once", env=env)
        cloud.recreate_instance(first)

        assert run_mcm("keep", "again", env=env).returncode == 0
        run_mcm("run", "--once", NOW, env=env)

        assert list(cloud.names()) == ["again"]
