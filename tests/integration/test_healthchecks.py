"""`mcm run --controllers=l4-health-checks` as a process, with no more rights than its docs list."""

import threading

import pytest

import mcm_gcp
from mcm.kube.api import Named, Resource
from mcm.kube.resources import SERVICES
from tests.integration.process import run_mcm
from tests.support.clouds.gce import GCE, is_deletion
from tests.support.clouds.gce_health_checks import PERMISSIONS, assert_serves_exactly, paths
from tests.support.healthchecks_scene import Services

RBAC = "rbac.authorization.k8s.io"
ROLES = Resource(RBAC, "v1", "clusterroles", "ClusterRole", namespaced=False)
BINDINGS = Resource(RBAC, "v1", "clusterrolebindings", "ClusterRoleBinding", namespaced=False)
READS = [
    {"apiGroups": [""], "resources": ["services"], "verbs": ["get", "list", "watch"]},
    {"apiGroups": [""], "resources": ["namespaces"], "resourceNames": ["kube-system"], "verbs": ["get"]},
]
WRITES = [
    {"apiGroups": [""], "resources": ["services"], "verbs": ["patch"]},
    {"apiGroups": [""], "resources": ["events"], "verbs": ["create"]},
]


@pytest.fixture
def cloud(scene):
    with GCE() as cloud:
        cloud.permissions = PERMISSIONS
        scene.add_class("pool", provider="GCP", provider_spec=cloud.provider_spec(), secret=cloud.secret())
        yield cloud


@pytest.fixture
def services(plane, scene):
    made = Services(mcm_gcp, [], threading.Lock(), plane.client, scene.namespace)
    yield made
    # The controller reads every namespace, so none may be left for the next test.
    for each in plane.client.list(SERVICES, Named, scene.namespace).items:
        made.drop_finalizers(each.metadata.name)
        if made.get(each.metadata.name):
            made.delete(each.metadata.name)


@pytest.fixture
def arguments(plane, scene, tmp_path):
    """For a target cluster in which mcm has these rules and no others."""
    name = scene.namespace

    def grant(rules):
        scene.put(Resource("", "v1", "serviceaccounts", "ServiceAccount"), "l4", {})
        scene.put(ROLES, name, {"rules": rules})
        subject = {"kind": "ServiceAccount", "name": "l4", "namespace": name}
        role = {"apiGroup": RBAC, "kind": "ClusterRole", "name": name}
        scene.put(BINDINGS, name, {"roleRef": role, "subjects": [subject]})
        request = {"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "spec": {}}
        tokens = Resource("", "v1", "serviceaccounts/l4/token", "TokenRequest")
        token = plane.client.create(tokens, request, name)["status"]["token"]
        (tmp_path / "target").write_text(plane.kubeconfig_text(token))
        return (
            "--controllers=l4-health-checks",
            f"--namespace={name}",
            f"--control-kubeconfig={plane.kubeconfig}",
            f"--target-kubeconfig={tmp_path / 'target'}",
            "--leader-elect=false",
        )

    yield grant
    for kind in (BINDINGS, ROLES):
        plane.client.delete(kind, name)


def test_serves_services_through_a_change_of_policy_a_crash_and_their_deletion(
    cloud, services, arguments, start_mcm
):
    flags = arguments(READS + WRITES)
    services.add("inside", "internal")
    services.add("outside", "external")
    services.add("typo", "true")
    mcm = start_mcm(*flags, env=cloud.environment())
    mcm.wait(lambda: mcm.metric("mcm_safety_l4_services", state="ready") == 2)
    mcm.wait(lambda: services.events("typo", "InvalidHealthCheck"))
    assert_serves_exactly(cloud, services, "inside", "outside")
    assert mcm.metric("mcm_safety_l4_changes_total", action="create") == 3

    shared_check, _ = paths(services, "inside")
    cloud.balancing.used_by[shared_check] = "shop"
    services.edit("inside", externalTrafficPolicy="Local")
    mcm.wait(lambda: services.events("inside", "HealthCheckInUse"))
    own_check = cloud.balancing.resources()[paths(services, "inside")[0]]
    assert own_check["httpHealthCheck"]["port"] == services.get("inside")["spec"]["healthCheckNodePort"]
    cloud.balancing.used_by.clear()
    mcm.wait(lambda: services.claims("inside") == ["own-internal"])
    assert_serves_exactly(cloud, services, "inside", "outside")

    # Killed between the deletion of the check and that of its rule.
    lost = cloud.drop(when=lambda request: is_deletion(request) and "/firewalls/" in request.path, times=None)
    services.delete("outside")
    mcm.wait(lost.reached.is_set)
    mcm.kill()
    cloud.clear_faults()
    assert (len(cloud.balancing.resources()), services.claims("outside")) == (3, ["shared-external"])

    services.delete("inside")
    services.delete("typo")
    result = run_mcm("run", "--once", *flags, env=cloud.environment())
    assert result.returncode == 0, result.stderr
    assert (cloud.balancing.resources(), services.get("inside"), services.get("outside")) == ({}, None, None)


def test_a_dry_run_needs_only_reads_and_an_invalid_service_fails_it(cloud, services, arguments):
    cloud.permissions = {each for each in PERMISSIONS if each.endswith(".get") and "Operations" not in each}
    services.add("web")
    services.add("typo", "true")
    before = services.get("web")

    result = run_mcm("run", "--once", "--dry-run", *arguments(READS), env=cloud.environment())

    assert result.returncode == 1
    assert result.stderr.count("dry run: would create") == 2, result.stderr
    assert "set it to internal or external" in result.stderr
    assert (services.get("web"), cloud.balancing.changes()) == (before, [])
