"""Leader election, and API servers that go away."""

import signal

from mcm.api.crds import own_crds
from mcm.kube.resources import NAMESPACES
from mcm.runtime.clock import SystemClock
from mcm.testing.control_plane import ControlPlane
from mcm.testing.machine_crds import machine_crds
from mcm.testing.scenery import Scenery
from tests.integration.process import run_mcm
from tests.integration.shoot import NOW, OFTEN, Shoot
from tests.support.clouds.ec2 import EC2, action

SHORT_LEASE = (
    "--leader-elect-lease-duration=4s",
    "--leader-elect-renew-deadline=3s",
    "--leader-elect-retry-period=200ms",
)
PROBES = (
    "--machine-safety-apiserver-statuscheck-period=200ms",
    "--machine-safety-apiserver-statuscheck-timeout=1s",
)


def test_a_standby_does_nothing_until_the_leader_is_killed_or_stops(shoot):
    first = shoot.start(NOW, *SHORT_LEASE)
    first.wait_for_log("pass")
    shoot.vm("leak")
    second = shoot.start(NOW, "--leader-elect-retry-period=200ms", "--leader-elect-lease-duration=1h")
    second.wait_for_log("standing by")
    assert (second.get("/readyz")[0], second.metric("mcm_safety_leader")) == (200, 0)
    assert (shoot.ec2.listings, shoot.deleted) == (1, [])

    first.kill()
    second.wait(lambda: shoot.deleted == ["leak"])
    assert second.metric("mcm_safety_leader") == 1

    third = shoot.start(*SHORT_LEASE)
    third.wait_for_log("standing by")
    assert second.stop() == 0
    third.wait_for_log("leading")  # the lease is for an hour, so only its release can have done this


def test_a_leader_that_wakes_from_a_pause_begins_no_deletion(shoot):
    for name in "ab":
        shoot.vm(name)
    slow = shoot.ec2.hang(when=action("TerminateInstances"))
    sleeper = shoot.start(NOW, "--concurrent-deletions=1", *SHORT_LEASE)
    sleeper.wait(slow.reached.is_set)  # with the second deletion next in line, on a read that is still fresh

    sleeper.process.send_signal(signal.SIGSTOP)
    # The heir writes no record, so nothing but the lease can stop the sleeper.
    heir = shoot.start("--controllers=overshooting", *SHORT_LEASE)
    heir.wait_for_log("leading")
    slow.release()
    sleeper.process.send_signal(signal.SIGCONT)
    sleeper.wait_for_log("standing by")
    sleeper.wait_for_log("outcome not recorded")
    assert len(shoot.ec2.calls("TerminateInstances")) == len(sleeper.logged("deleting")) == 1

    assert heir.stop() == 0
    sleeper.wait(lambda: shoot.deleted == ["a", "b"])


def test_once_does_not_work_beside_a_leader(shoot):
    leader = shoot.start("--deletion=approved", *SHORT_LEASE)
    leader.wait_for_log("pass")  # if it saw the leak, that would wait for an approval
    shoot.vm("leak")
    brief = (
        "--leader-elect-lease-duration=1s",
        "--leader-elect-renew-deadline=900ms",
        "--leader-elect-retry-period=100ms",
    )

    refused = shoot.mcm("run", "--once", NOW, *brief)
    assert (refused.returncode, shoot.deleted) == (1, [])
    assert "is held by" in refused.stderr

    leader.stop()
    assert (shoot.mcm("run", "--once", NOW).returncode, shoot.deleted) == (0, ["leak"])


def test_a_second_cluster_from_empty_through_an_outage(shoot, start_mcm):
    """One test, as a control plane of its own is slow to start. It is `shoot`'s target, and a control too."""
    with ControlPlane(crds=False) as plane, EC2() as ec2:
        config = f"--kubeconfig={plane.kubeconfig}"
        assert "neither Gardener's nor Cluster API's CRDs" in run_mcm("scan", config).stderr
        plane.install(machine_crds())
        plane.client.create(NAMESPACES, {"metadata": {"name": "own"}})
        own = Shoot(plane, Scenery(plane.client, SystemClock(), "own"), ec2, start_mcm)
        own.vm("leak")
        no_ledger = own.mcm("run", "--once", NOW)
        assert (no_ledger.returncode, own.deleted) == (1, [])
        assert "mcm crds | kubectl apply -f -" in no_ledger.stderr
        own.kubectl("apply", "-f", "-", input=run_mcm("crds").stdout)
        own.kubectl(
            "wait", "--for=condition=Established", *(f"crd/{each['metadata']['name']}" for each in own_crds())
        )

        live = shoot.vm("live", id="i-0123456789abcdef0")
        own.scene.add_node("live", provider_id=live.node_provider_id)
        clusters = (
            f"--control-kubeconfig={shoot.plane.kubeconfig}",
            f"--target-kubeconfig={plane.kubeconfig}",
        )
        split = shoot.start(NOW, OFTEN, *PROBES, *clusters)
        split.wait(lambda: shoot.state(live) == "Held")
        stale = own.start("--deletion=approved", OFTEN, *PROBES, *SHORT_LEASE)
        stale.wait_for_log("pass")

        plane.stop_api_server()
        # MCM 657: a start during the outage. MCM 718: `stale` has seen Machines, and sees none now.
        late = own.start(NOW, OFTEN, *PROBES, "--leader-elect=false")
        split.wait_for_log("frozen", cluster=shoot.namespace)
        shoot.vm("leak")
        split.wait_for_passes()
        assert split.metric("mcm_safety_frozen", cluster=shoot.namespace) == 1
        stale.wait(
            lambda: stale.metric("mcm_safety_frozen", cluster="own") and not stale.metric("mcm_safety_leader")
        )
        late.wait(lambda: late.metric("mcm_safety_frozen"))
        assert (late.get("/readyz")[0], late.get("/healthz")[0]) == (503, 200)
        assert shoot.deleted == own.deleted == []

        plane.start_api_server()
        split.wait(lambda: shoot.deleted == ["leak"])
        stale.wait(lambda: stale.logged("thawed", cluster="own") and stale.metric("mcm_safety_leader"))
        assert stale.stop() == 0  # only one of the two may have the cluster
        own.vm("later")
        late.wait(lambda: own.deleted == ["later"] and late.get("/readyz")[0] == 200)
        assert split.metric("mcm_safety_frozen") == 0
