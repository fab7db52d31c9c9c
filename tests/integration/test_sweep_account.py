"""`mcm sweep --provider --cluster` as a process: on each cloud's emulator, and on moto."""

import json

import pytest

from mcm.testing.moto_scene import DELETED_CLUSTER, DELETED_CLUSTER_REGION, REGION, set_scene, start_moto
from tests.integration.process import run_mcm
from tests.support.clouds import gce, gce_wire
from tests.support.clouds.arm import Arm
from tests.support.clouds.arm_api import SUBSCRIPTION, call, error, throttled
from tests.support.clouds.arm_resources import DISKS, IPS
from tests.support.clouds.ec2 import EC2, action, gardener_tags
from tests.support.clouds.ec2_resources import NIC
from tests.support.sweep_scene import add_keep

OLD = "shoot--dev--old"
OWNED = {f"kubernetes.io/cluster/{OLD}": "owned"}
WORKERS = [f"old-{number}" for number in range(4)]


@pytest.fixture
def ec2():
    with EC2(page_size=3, regions=("eu-west-1", "sa-east-1")) as cloud:
        yield cloud


def sweep(provider, env, *flags, cluster=OLD, code=0):
    names = f"--cluster={cluster}", f"--confirm={cluster}"
    result = run_mcm("sweep", f"--provider={provider}", *names, "-o=json", "--timeout=5s", *flags, env=env)
    assert result.returncode == code, result.stderr
    return json.loads(result.stdout)


def done(report):
    return sorted(each["kind"] for each in report["resources"] if each["result"] == "done")


def test_aws_with_paging_throttling_and_a_denied_region(ec2):
    def states():
        return {each.name: each.state for each in ec2.alive()}

    workers = [ec2.add_instance(name, gardener_tags(OLD)) for name in WORKERS]
    neighbour = ec2.add_instance("neighbour", gardener_tags(f"{OLD}-2"))
    pv = {"kubernetes.io/created-for/pv/name": "pv"}
    staying = [
        ec2.add_volume(OWNED | pv, instance=workers[0].id, delete_on_termination=True),
        ec2.add_volume(OWNED, instance=neighbour.id),
        ec2.add_address({f"kubernetes.io/cluster/{OLD}": "shared"}),
        ec2.add_load_balancer("busy", OWNED, targets=[workers[0].id, neighbour.id]),
    ]
    balancer = ec2.add_load_balancer("ingress", OWNED, targets=[workers[1].id])
    nic = next(each for each in ec2.all(NIC) if each.description == balancer.nic_description)
    going = [balancer, ec2.add_address(OWNED, nic=nic.id), ec2.add_volume(OWNED), ec2.add_nic(OWNED)]
    ec2.denied_regions.add("sa-east-1")
    env, flags = ec2.ambient_env, ("--region=eu-west-1", "--leftovers")

    assert "sa-east-1" in sweep("aws", env, "--now", code=1)["errors"][0]["message"]
    assert sweep("aws", env | {"MCM_DRY_RUN": "true"}, *flags)["dryRun"] and not ec2.writes

    faults = [ec2.throttle(when=lambda r: "NextToken" in r.form), ec2.throttle(when=action("StopInstances"))]
    assert done(sweep("aws", env, *flags)) == ["vm"] * 4
    assert states() == dict.fromkeys(WORKERS, "stopped") | {"neighbour": "running"}

    faults.append(ec2.throttle(when=action("TerminateInstances")))
    report = sweep("aws", env, *flags)
    assert states() == {"neighbour": "running"}
    assert done(report) == ["disk"] * 5 + ["ip", "load-balancer"] + ["nic"] * 5 + ["vm"] * 4
    assert all(ec2.get(each.id) for each in staying) and not any(ec2.get(each.id) for each in going)
    assert all(each.reached.is_set() for each in faults)

    assert done(sweep("aws", env, *flags, "--include=volumes")) == ["disk"]
    assert ec2.get(staying[0].id) is None


def test_gcp_with_paging_throttling_and_an_unreachable_region(tmp_path):
    with gce.GCE(page_size=3) as cloud:
        workers = [cloud.add_instance(name, tags=gce.gardener_tags(OLD)) for name in WORKERS]
        neighbour = cloud.add_instance("neighbour", tags=gce.gardener_tags(f"{OLD}-2"))
        cloud.resources.add_volume("pv", OLD), cloud.resources.add_volume("foreign-pv", f"{OLD}-2")
        cloud.resources.unreachable.add("us-central1")
        env, project = cloud.login(tmp_path), f"--project={cloud.project}"
        flags = project, f"--region={gce.REGION}", "--leftovers", "--include=volumes"

        assert "us-central1" in sweep("gcp", env, project, "--now", code=1)["errors"][0]["message"]

        faults = [
            cloud.fail(gce_wire.throttled(429, 0), when=lambda request: request.query.get("pageToken")),
            cloud.fail(gce_wire.throttled(429, 0), when=lambda request: request.method == "DELETE"),
        ]
        sweep("gcp", env, *flags)
        assert [cloud.current(each).status for each in (*workers, neighbour)] == ["TERMINATED"] * 4 + [
            "RUNNING"
        ]

        sweep("gcp", env, *flags)
        assert cloud.names() == ["neighbour"]
        assert "pv" not in cloud.resources.names("disks") and "foreign-pv" in cloud.resources.names("disks")
        assert all(each.reached.is_set() for each in faults)


def test_azure_with_paging_throttling_and_a_denied_listing():
    with Arm(page_size=3) as arm:
        arm.add_machine("neighbour", cluster=f"{OLD}-2")
        staying = arm.names()
        for name, option in zip(WORKERS, ("Delete", "Delete", "Delete", "Detach"), strict=True):
            arm.add_machine(name, cluster=OLD, delete_option=option)
        arm.attach_volume("old-0", "pv", delete_option="Delete")
        arm.fail(error(403, "AuthorizationFailed", "denied"), when=call("GET", IPS), times=None)
        env, flags = arm.login_environment(), (f"--subscription={SUBSCRIPTION}", "--leftovers")

        assert "everything is listed" in sweep("azure", env, *flags, "--now", code=1)["errors"][0]["message"]

        arm.clear_faults()
        faults = [
            arm.fail(throttled(), when=call("GET", DISKS), skip=1),
            arm.fail(throttled(), when=call("DELETE", "/old-1")),
        ]
        sweep("azure", env, *flags)
        assert [arm.power(name) for name in (*WORKERS, "neighbour")] == ["deallocated"] * 4 + ["running"]

        sweep("azure", env, *flags)
        assert arm.names() == sorted([*staying, "pv"])
        assert all(each.reached.is_set() for each in faults)


def test_the_sandboxs_deleted_cluster_is_swept_on_moto_and_its_live_one_is_refused(plane, scene):
    with start_moto() as cloud:
        vms = set_scene(scene, cloud)
        env = {**cloud.environment, "KUBECONFIG": str(plane.kubeconfig)}
        flags = f"--region={REGION}", f"--region={DELETED_CLUSTER_REGION}", "--leftovers"

        refused = sweep("aws", env, *flags, cluster="demo", code=1)
        first, second, third = (sweep("aws", env, *flags, cluster=DELETED_CLUSTER) for _ in range(3))

        assert cloud.running() == set(vms.values())
    assert "shows MachineClass" in refused["errors"][0]["message"]
    assert (first["step"], done(first)) == ("stop", ["vm"] * 3)
    assert (second["step"], done(second).count("vm"), "ip" in done(second)) == ("delete", 3, True)
    assert [(each["kind"], each["action"]) for each in third["resources"]] == [("disk", "spare")]


def test_a_gained_vm_refuses_the_second_run_and_undo_starts_the_vms(ec2):
    worker = ec2.add_instance("worker", gardener_tags(OLD))
    command = "sweep", "--provider=aws", f"--cluster={OLD}"

    declined = run_mcm(*command, env=ec2.ambient_env, input="yes\n")
    assert (declined.returncode, ec2.writes) == (1, [])
    assert "to stop 1 VM" in declined.stderr and "Not checked: Shoots" in declined.stdout

    assert "start them with --undo" in run_mcm(*command, env=ec2.ambient_env, input=f"{OLD}\n").stdout
    new = ec2.add_instance("replacement", gardener_tags(OLD))
    refused = sweep("aws", ec2.ambient_env, code=1)
    assert "has gained a VM" in refused["errors"][0]["message"] and new.id in refused["errors"][0]["message"]

    assert run_mcm(*command, "--undo", env=ec2.ambient_env).returncode == 0
    assert (ec2.get(worker.id).state, ec2.get(worker.id).tags) == ("running", worker.tags)


def test_every_named_kubeconfig_must_answer_and_a_keep_in_any_of_them_holds(ec2, plane, scene, tmp_path):
    kept, leak = (ec2.add_instance(name, gardener_tags(OLD)) for name in ("kept", "leak"))
    add_keep(scene, "aws", kept.id, kept.id)
    (tmp_path / "down").write_text(plane.kubeconfig_text(url="https://127.0.0.1:9"))
    seed, flags = f"--kubeconfig={plane.kubeconfig}", ("--now", "--probe-timeout=200ms")

    refused = sweep("aws", ec2.ambient_env, seed, f"--kubeconfig={tmp_path / 'down'}", *flags, code=1)
    assert "cannot see that the cluster is gone" in refused["errors"][0]["message"] and not ec2.writes

    sweep("aws", ec2.ambient_env, "--kubeconfig=/dev/null", seed, *flags)
    assert ec2.terminated == [leak.id]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--provider=aws"], "pass --provider and --cluster"),
        (["--provider=aws", "--cluster=a", "--cluster=b"], "one cluster at a time"),
        (["--provider=aws", "--cluster=a", "--now", "--undo"], "not both"),
        (["--provider=aws", "--cluster=a", "--include=volume"], "'volume' is not one of"),
        (["--from-file=class.yaml", "--cluster=a"], "so name neither"),
    ],
)
def test_bad_flags_are_named(flags, message):
    result = run_mcm("sweep", *flags)

    assert (result.returncode, message in result.stderr) == (2, True)
