"""VMs that look like orphans and must stay, seen through the real drivers."""

import pytest

from tests.integration.accounts import Azure
from tests.integration.process import AT_ONCE, run_mcm
from tests.integration.shoot import NOW
from tests.support.clouds.arm import Arm
from tests.support.clouds.arm_resources import DISKS, VMS


def test_a_namesakes_vms_in_another_vpc_are_held(shoot):
    theirs = [shoot.vm(name, vpc="vpc-other") for name in ("theirs-1", "theirs-2")]
    shoot.vm("leak")

    shoot.mcm("run", "--once", NOW)

    assert shoot.deleted == ["leak"]
    assert [shoot.records[each.id].status.reason for each in theirs] == ["Lookalike"] * 2


@pytest.mark.parametrize("vm_was_listed", [True, False])
def test_a_keep_covers_what_is_left_of_an_azure_machine(plane, scene, vm_was_listed):
    with Arm() as arm:
        env = (
            arm.environment()
            | AT_ONCE
            | {"KUBECONFIG": str(plane.kubeconfig), "MCM_NAMESPACE": scene.namespace}
        )
        Azure(arm).add_class(scene)
        scene.add_machine("elsewhere", phase="")
        arm.add_machine("kept", cluster=scene.namespace, delete_option="Detach")
        losses = [(VMS, "kept"), (DISKS, "kept-os-disk")]
        if not vm_was_listed:
            arm.remove(*losses.pop(0))
        assert run_mcm("keep", "kept", env=env).returncode == 0

        for loss in losses:
            arm.remove(*loss)
            left = arm.names()
            arm.add_machine("leak", cluster=scene.namespace)
            run_mcm("run", "--once", NOW, env=env)
            assert arm.names() == left

        assert left == ["kept-nic"]


def test_the_status_shows_a_refused_stop_and_suggests_no_restore(shoot):
    protected = shoot.vm("protected", stop_protection=True)

    shoot.mcm("run", "--once", NOW, "--quarantine=1h")
    shown = shoot.mcm("status").stdout
    assert f"{protected.provider_id} still runs: " in shown
    assert ("StopFailed" in shown, "mcm restore" in shown) == (True, False)

    shoot.vm("stoppable")
    shoot.mcm("run", "--once", NOW, "--quarantine=1h")
    assert "mcm restore" in shoot.mcm("status").stdout
