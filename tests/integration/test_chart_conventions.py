"""Names, labels, the network policy, people's roles and the unlock Job, as the chart renders them."""

import pytest

from tests.integration.chart import (
    ALL,
    EVERYTHING,
    MONITORED,
    alerts,
    container,
    granting,
    grants,
    only,
    render,
    template,
)

LOCKING = {"controllers": ["orphan-vms", "vm-locks"]}
FULL = EVERYTHING | {"monitoring": MONITORED, "networkPolicy": {"enabled": True}}
POLICIES = "orphanpolicies.safety.mcm.internal"
RECORDS, CLUSTERS = "orphanvms.safety.mcm.internal", "guardedclusters.safety.mcm.internal"


@pytest.mark.parametrize(
    ("values", "name"),
    [
        ({}, "mcm-web"),
        ({"nameOverride": "guard"}, "guard-web"),
        ({"nameOverride": "guard", "fullnameOverride": "x" * 63}, "x" * 63),
    ],
)
def test_an_override_renames_objects_and_changes_no_selector(values, name):
    objects = render(FULL | values, name="web", hooks=True)
    deployment = only(objects, "Deployment")

    assert deployment["metadata"]["name"] == only(objects, "Service")["metadata"]["name"] == name
    assert f'job="{name}"' in alerts(objects)["McmNoLeader"]["expr"]
    assert len(only(objects, "Job")["metadata"]["name"]) <= 63
    assert deployment["spec"]["selector"] == {
        "matchLabels": {"app.kubernetes.io/name": "mcm-safety", "app.kubernetes.io/instance": "web"}
    }


def test_common_labels_reach_every_object_and_pod_and_yield_to_the_charts_own():
    labels = {"team": "platform", "app.kubernetes.io/instance": "other"}
    objects = render(FULL | {"commonLabels": labels, "admissionPolicy": {"enabled": True}}, hooks=True)
    pods = [only(objects, kind)["spec"]["template"] for kind in ("Deployment", "Job")]

    found = {tuple(each["metadata"]["labels"].get(name) for name in labels) for each in [*objects, *pods]}
    assert found == {("platform", "mcm")}


def test_the_network_policy_admits_only_metrics_and_leaves_egress_alone_unless_it_has_rules():
    peers, egress = [{"podSelector": {"matchLabels": {"app": "prometheus"}}}], [{"ports": [{"port": 443}]}]
    plain = only(render({"networkPolicy": {"enabled": True}}), "NetworkPolicy")["spec"]
    objects = render(
        {"port": 9000, "networkPolicy": {"enabled": True, "metricsFrom": peers, "egress": egress}}
    )

    assert "NetworkPolicy" not in {each["kind"] for each in render()}
    assert plain["policyTypes"] == ["Ingress"]
    assert only(objects, "NetworkPolicy")["spec"] == {
        "podSelector": only(objects, "Deployment")["spec"]["selector"],
        "policyTypes": ["Ingress", "Egress"],
        "ingress": [{"ports": [{"protocol": "TCP", "port": 9000}], "from": peers}],
        "egress": egress,
    }


def test_a_fleets_roles_can_be_limited_to_named_secrets():
    values = {
        "allNamespaces": True,
        "target": {"kubeconfigSecret": "target"},
        "rbac": {"secretNames": ["cloud"]},
    }
    objects = render(LOCKING | values, hooks=True)

    for holder in ("", "unlock"):
        secrets = {each for each in grants(objects, holder) if each[1].startswith("secrets")}
        assert secrets == {(ALL, "secrets:cloud:target", "get")}


def test_a_viewer_only_reads_and_an_approver_neither_deletes_nor_reads_a_secret():
    objects = render({"rbac": {"approvers": [{"kind": "Group", "name": "on-call"}]}})
    bound = {each["metadata"]["name"]: each["subjects"][0]["name"] for each in objects if "subjects" in each}

    assert grants(objects, "viewer") == {
        *granting("home", RECORDS, "get list watch"),
        *granting("home", CLUSTERS, "get list watch"),
        *granting("home", "leases.coordination.k8s.io:mcm-safety", "get"),
        *granting("home", "namespaces", "get"),
        *granting("home", "clusters.cluster.x-k8s.io", "get"),
        *granting(ALL, POLICIES, "get list watch"),
        *granting("home", "machines.machine.sapcloud.io", "list"),
        *granting("home", "machines.cluster.x-k8s.io", "list"),
        *granting("home", "awsmachines.infrastructure.cluster.x-k8s.io", "list"),
        *granting("home", "azuremachines.infrastructure.cluster.x-k8s.io", "list"),
        *granting("home", "gcpmachines.infrastructure.cluster.x-k8s.io", "list"),
        *granting("home", "openstackmachines.infrastructure.cluster.x-k8s.io", "list"),
    }
    assert grants(objects, "approver") == grants(objects, "viewer") | {
        *granting("home", RECORDS, "create patch"),
        *granting("home", CLUSTERS, "create patch"),
        *granting("home", "events", "create"),
        *granting("home", "machineclasses.machine.sapcloud.io", "list"),
        *granting("home", "clusters.cluster.x-k8s.io", "list"),
        *granting(ALL, RECORDS, "list"),
    }
    assert bound == {
        "mcm": "mcm",
        "mcm-safety:home:mcm": "mcm",
        "mcm:approver": "on-call",
        "mcm-safety:home:mcm:approver": "on-call",
    }


def test_a_release_that_reads_only_its_namespace_sees_only_the_policies_outside_it():
    values = {"machineAPI": "gardener", "target": {"kubeconfig": "none"}, "rbac": {"readAllMachines": False}}
    objects = render(LOCKING | values, hooks=True)

    assert {each for each in grants(objects) | grants(objects, "unlock") if each[0] != "home"} == {
        *granting(ALL, POLICIES, "list watch"),
        *granting(ALL, "namespaces:home", "get list watch"),
    }


def test_only_a_release_for_all_namespaces_may_have_a_policy_that_selects_all():
    values = {"policies": {"all": {"deletion": "auto"}}}

    assert "policies.all would bind every" in template(values, check=False).stderr
    assert only(render(values | {"allNamespaces": True}), "OrphanPolicy")["spec"] == {"deletion": "auto"}


def test_values_become_flags():
    arguments = container(
        render(LOCKING | {"quarantine": "24h", "cacheCheckPeriod": "0s", "vmLocks": "kept"})
    )
    assert {"--quarantine=24h", "--cache-check-period=0s", "--vm-locks=kept"} <= set(arguments["args"])


@pytest.mark.parametrize("values", [{}, LOCKING | {"dryRun": True}])
def test_a_release_that_sets_no_lock_has_no_hook(values):
    assert render(values, hooks=True) == render(values)


def test_the_unlock_job_has_the_controllers_identity_and_scope_but_not_its_selector():
    values = {
        "allNamespaces": True,
        "clusterSelector": "shard=a",
        "ambientCredentials": True,
        "serviceAccount": {"annotations": {"eks.amazonaws.com/role-arn": "role"}},
        "podLabels": {"azure.workload.identity/use": "true"},
        "extraArgs": ["--cloud-qps=5", "--orphan-grace-period=1h"],
    }
    objects = render(LOCKING | values, hooks=True)
    pod = only(objects, "Job")["spec"]["template"]
    accounts = [each["metadata"] for each in objects if each["kind"] == "ServiceAccount"]
    flags, own = set(pod["spec"]["containers"][0]["args"]), set(container(objects)["args"])

    assert [(each["name"], each["annotations"]["eks.amazonaws.com/role-arn"]) for each in accounts] == [
        (pod["spec"]["serviceAccountName"], "role")
    ] * 2
    assert flags - own == {
        "unlock",
        "--all",
        "--yes",
        "--wait=2m",
        "--ignore-not-found",
        "--machine-api=gardener",
    }
    assert {
        "--all-namespaces",
        "--cluster-selector=shard=a",
        "--ambient-credentials",
        "--cloud-qps=5",
    } <= flags
    assert (ALL, "namespaces", "list") in grants(objects, "unlock")
    assert pod["metadata"]["labels"]["azure.workload.identity/use"] == "true"
    assert pod["metadata"]["labels"]["app.kubernetes.io/name"] != "mcm-safety"
