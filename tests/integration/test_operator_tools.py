"""mcm approve and keep."""

from mcm.controllers.orphans.recording.plan import MAX_OPEN
from tests.integration.process import AT_ONCE, run_mcm
from tests.integration.shoot import NOW
from tests.support.clouds.gce import GCE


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
    first, second, third = result.stdout.splitlines()[-3:]
    assert "deletes it in its next pass" in first
    assert "cordoned" in second
    assert "node-1" in second
    assert "correct or delete that Machine" in third
    mcm.wait(lambda: shoot.state(leak) == "Deleted")

    declined = shoot.mcm("approve", "--all", input="n\n")
    assert (declined.returncode, shoot.deleted) == (1, ["leak"])
    assert [line.split()[1] for line in declined.stdout.splitlines()[2:]] == [other.provider_id]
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


def test_keep_spares_the_vm_that_has_the_name_now(plane, scene):
    with GCE() as cloud:
        env = (
            cloud.environment()
            | AT_ONCE
            | {"KUBECONFIG": str(plane.kubeconfig), "MCM_NAMESPACE": scene.namespace}
        )
        scene.add_class("pool", provider="GCP", provider_spec=cloud.provider_spec(), secret=cloud.secret())
        scene.add_machine("elsewhere", phase="")
        first = cloud.add_instance("again")
        run_mcm("run", "--once", env=env)
        cloud.recreate_instance(first), cloud.add_instance("leak")

        assert run_mcm("keep", "again", env=env).returncode == 0
        run_mcm("run", "--once", NOW, env=env)

        assert list(cloud.names()) == ["again"]


def test_approve_shows_the_breakers_message_before_it_asks(shoot):
    shoot.scene.remove_machine("healthy"), shoot.scene.remove_machine("crashing")
    shoot.mcm("run", "--once")

    declined = shoot.mcm("approve", "--all", input="n\n")
    assert (
        0
        < declined.stderr.index("the cluster has no Machine")
        < declined.stderr.index("Approve the deletion")
    )

    named = shoot.mcm("approve", "healthy", "crashing")
    assert "the cluster has no Machine" in named.stderr
    assert "no controller is running" in named.stderr
    assert "no longer approved" in shoot.mcm("approve", "--undo", "healthy").stdout
    shoot.mcm("run", "--once", NOW)
    assert shoot.deleted == ["crashing"]


def test_approve_all_says_how_many_suspects_have_no_record(shoot):
    for number in range(MAX_OPEN + 7):
        shoot.vm(f"leak-{number}")
    full = shoot.mcm("run", "--once", "--kube-api-qps=5000")

    declined = shoot.mcm("approve", "--all", input="n\n")

    assert "--all leaves out 7 suspects without a record" in declined.stderr
    assert (full.returncode, "7 suspects got no record" in full.stderr) == (1, True)
