"""mcm sweep."""

import re

import pytest

from mcm.kube.resources import MACHINE_CLASSES
from tests.clouds.ec2 import action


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
