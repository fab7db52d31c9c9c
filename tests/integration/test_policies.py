"""OrphanPolicies on a real API server: the schema, the chart and its roles, and the pause of the fleet."""

import json
import re

import pytest

from mcm.api.guarded_cluster import read_guarded_cluster
from mcm.kube.api import ApiError, Named
from mcm.kube.resources import GUARDED_CLUSTERS, ORPHAN_POLICIES, ORPHAN_VMS
from mcm.runtime.clock import SystemClock
from mcm.text import format_time
from tests.integration.chart import Release, names
from tests.integration.shoot import NOW, Shoot
from tests.support.policies import label_namespace, put_policy
from tests.support.waiting import eventually

AT_ONCE = {"deletion": "auto", "gracePeriod": "0s", "quarantine": "0s"}


@pytest.fixture(autouse=True)
def no_policy_is_left(plane):
    yield
    for name in names(plane, ORPHAN_POLICIES):
        plane.client.delete(ORPHAN_POLICIES, name)


def expression(operator, *values):
    requirement = {"key": "env", "operator": operator, "values": list(values)}
    return {"clusterSelector": {"matchExpressions": [requirement]}}


def test_the_schema_refuses_bad_values_and_takes_good_ones(plane):
    bad = [
        ({"deletion": "never"}, "spec.deletion"),
        *(({"gracePeriod": each}, "spec.gracePeriod") for each in ("30", 30, "", "-1h", "1 h", "99999d")),
        ({"quarantine": "1w"}, "spec.quarantine"),
        ({"pause": {}}, "spec.pause.reason"),
        ({"pause": {"reason": "why", "until": "tomorrow"}}, "spec.pause.until"),
        ({"clusterSelecter": {"matchLabels": {"env": "dev"}}, "deletion": "auto"}, "unknown field"),
        ({"clusterSelector": {"env": "dev"}}, "unknown field"),
        ({"clusterSelector": {"matchLabels": {"env": "dev, prod"}}}, "matchLabels.env"),
        ({"clusterSelector": None}, "blank"),
        ({"clusterSelector": {"matchLabels": None}}, "blank"),
        ({"clusterSelector": {"matchExpressions": None}}, "blank"),
        ({"clusterSelector": {"matchLabels": {"env": None, "team": "web"}}}, "blank"),
        (expression("In"), "need values"),
        (expression("Exists", "dev"), "take none"),
        (expression("Equals", "dev"), "operator"),
    ]
    for spec, cause in bad:
        with pytest.raises(ApiError, match=cause):
            plane.client.create(ORPHAN_POLICIES, {"metadata": {"name": "bad"}, "spec": spec})
    with pytest.raises(ApiError, match="holds only a pause"):
        put_policy(plane.client, "mcm-pause", deletion="auto", pause={"reason": "why"})

    good = [{}, {"clusterSelector": {}}, expression("NotIn", "prod") | AT_ONCE, {"quarantine": "3d1h30m5s"}]
    for number, spec in enumerate(good):
        put_policy(plane.client, f"good-{number}", **spec)
    assert len(plane.client.list(ORPHAN_POLICIES, Named).items) == len(good)

    put_policy(plane.client, "dev", {"env": "dev"})
    with pytest.raises(ApiError, match="blank"):
        put_policy(plane.client, "dev", {"env": None})


def test_a_namespaced_release_obeys_its_policies_and_its_namespaces_labels(shoot, tmp_path, start_mcm):
    def status():
        stored = read_guarded_cluster(shoot.plane.client, shoot.namespace)
        return stored and (stored.status.mode, stored.status.mode_source, stored.status.grace_period)

    policies = {"dev": {"clusterSelector": {"matchLabels": {"env": "dev"}}, **AT_ONCE}}
    # With a period of an hour, only the watches can bring a pass forward.
    values = {"policies": policies, "extraArgs": ["--machine-safety-orphan-vms-period=1h"]}
    values |= {"rbac": {"readAllMachines": False}}
    waiting = shoot.vm("waiting")
    with Release(shoot.plane, tmp_path, shoot.namespace) as release:
        release.install(values)
        mcm = release.start(start_mcm, shoot.ec2.env)
        mcm.wait(lambda: status() == ("approved", "default", "10m"), "the defaults")

        shoot.vm("leak"), label_namespace(shoot.plane.client, shoot.namespace, env="dev")
        mcm.wait(lambda: shoot.deleted == ["leak"], "a deletion")
        assert (status(), shoot.state(waiting)) == (("auto", "OrphanPolicy dev", "0s"), "AwaitingApproval")

        release.upgrade({"policies": {"slow": policies["dev"] | {"gracePeriod": "2h"}}})
        mcm.wait(lambda: status()[2] == "2h", "the longer grace period")
        (shown,) = json.loads(shoot.mcm("status", "-o=json").stdout)["clusters"]
        assert (shown["gracePeriod"], shown["gracePeriodSource"]) == ("2h", "OrphanPolicy slow")
        assert (mcm.stop(), mcm.logged("watch failed"), mcm.logged("pass error")) == (0, [], [])


def test_an_approver_pauses_the_fleet_and_a_later_cluster_and_lifts_only_that(shoot, new_scene, tmp_path):
    shoot.kubectl("create", "serviceaccount", "ann")
    approvers = [{"kind": "ServiceAccount", "name": "ann", "namespace": shoot.namespace}]
    values = {"allNamespaces": True, "admissionPolicy": {"enabled": True}, "rbac": {"approvers": approvers}}
    with Release(shoot.plane, tmp_path, shoot.namespace) as release:
        release.install(values)
        kubeconfig = release.kubeconfig_of("ann")

        def ann(*arguments):
            result = shoot.mcm(*arguments, env=shoot.ec2.env | {"KUBECONFIG": str(kubeconfig)})
            assert (result.returncode, result.stderr) == (0, "")
            return result.stdout

        def refusal(name, spec):
            body = {"apiVersion": ORPHAN_POLICIES.api_version, "kind": "OrphanPolicy", "spec": spec}
            text = json.dumps(body | {"metadata": {"name": name}})
            create = (f"--kubeconfig={kubeconfig}", "create", "--dry-run=server", "-f-")
            return shoot.kubectl(*create, input=text, check=False).stderr

        eventually(lambda: "who may also patch" in refusal("mine", AT_ONCE), "the admission policy")
        assert "your own user name" in refusal("mcm-pause", {"pause": {"reason": "why", "by": "bob"}})

        ann("pause", "--reason=restoring etcd")
        assert "all clusters: paused until `mcm resume -A`" in ann("pause", "-A", "--reason=an upgrade")
        later = Shoot(shoot.plane, new_scene(), shoot.ec2, None)
        later.vm("leak"), shoot.vm("wanted")
        for each in (later, shoot):
            assert each.mcm("run", "--once", NOW).returncode == 0
        assert later.deleted == []
        assert "through OrphanPolicy mcm-pause" in ann("status", "-n", later.namespace)
        assert "through OrphanPolicy mcm-pause" in later.mcm("scan").stderr
        assert "to end that, run `mcm resume -A`" in ann("resume", "-n", later.namespace)

        said = ann("resume", "-A")
        assert re.search(rf"{shoot.namespace}: still paused, .*\(restoring etcd\)", said)
        for each in (later, shoot):
            assert each.mcm("run", "--once", NOW).returncode == 0
        assert later.deleted == ["leak"]

        assert f"{shoot.namespace}: resumed" in ann("resume", "-A", "--all")
        assert shoot.plane.client.get(GUARDED_CLUSTERS, dict, shoot.namespace, shoot.namespace)["spec"] == {
            "cluster": shoot.namespace
        }


@pytest.mark.parametrize(
    ("flags", "cause"),
    [(("--deletion=approved",), "needs an approval"), (("--quarantine=1d",), "in quarantine")],
)
def test_the_schema_refuses_an_earlier_releases_deletion_of_a_vm_that_waits(shoot, flags, cause):
    leak = shoot.vm("leak")
    assert shoot.mcm("run", "--once", NOW, *flags).returncode == 0
    name, now = shoot.records[leak.id].metadata.name, format_time(SystemClock().now())
    attempt = {"status": {"state": "Deleting", "attempts": 1, "attemptedAt": now}}

    with pytest.raises(ApiError, match=cause):
        shoot.plane.client.patch(ORPHAN_VMS, name, attempt, shoot.namespace)

    for patch in ({"spec": {"approvedAt": now}}, attempt, {"spec": {"approvedAt": None}}):
        shoot.plane.client.patch(ORPHAN_VMS, name, patch, shoot.namespace)
    assert shoot.state(leak) == "Deleting"
