"""Cluster API's servers, which carry no mark."""

import json

import pytest
import yaml

from mcm.driver import RefusedError
from mcm.runtime.clock import SystemClock
from mcm.testing.cluster_api_scene import CORE, INFRA, ClusterApiScene
from tests.integration.process import run_mcm
from tests.support.openstack.cloud import cluster_api_description
from tests.support.openstack.drivers import by_name, cluster_api_driver


def add(project, name, cluster="team-web", network=None, **fields):
    description = cluster_api_description(cluster) if cluster else ""
    port = project.add_port(f"{name}-0", network=network, description=description, **fields)
    return project.add_server(name, port=port), port


def standing(driver):
    return {name: "doubt" if vm.owner else vm.protection or "ours" for name, vm in by_name(driver).items()}


def test_a_server_is_the_clusters_only_if_port_and_network_agree(project):
    elsewhere = project.add_network("elsewhere")
    server, port = add(project, "web-md-0")
    add(project, "namesake", network=elsewhere)
    add(project, "undescribed", cluster="")
    add(project, "neighbour", cluster="team-web-2")
    add(project, "web-bastion")
    add(project, "web-control-plane-x")
    add(project, "web-x7k2p-abcde")
    driver = cluster_api_driver(project.clouds_yaml(), project.network)
    listed = by_name(driver)

    assert standing(driver) == {
        "web-md-0": "ours",
        "namesake": "doubt",
        "undescribed": "doubt",
        "web-bastion": "not-a-worker",
        "web-control-plane-x": "not-a-worker",
        "web-x7k2p-abcde": "not-a-worker",
    }
    with pytest.raises(RefusedError):
        driver.delete_vm(listed["namesake"])
    driver.delete_vm(listed["web-md-0"])
    assert not project.server(server) and not project.port(port)


def test_nothing_is_the_clusters_while_its_network_is_unknown(project):
    add(project, "web-md-0")

    assert standing(cluster_api_driver(project.clouds_yaml(), "")) == {"web-md-0": "doubt"}


def test_two_clusters_with_one_description_and_one_network_are_told_apart(project):
    add(project, "c-md-0", "a-b-c")
    add(project, "b-c-md-0", "a-b-c")
    made = {"managedSubnets": [{"cidr": "10.6.0.0/24"}]}

    driver = cluster_api_driver(project.clouds_yaml(), project.network, namespace="a-b", name="c", **made)

    assert standing(driver) == {"c-md-0": "ours", "b-c-md-0": "doubt"}


def test_where_the_provider_makes_groups_only_the_workers_group_makes_a_worker(project):
    for name, role in (("one", "worker"), ("two", "controlplane"), ("three", "custom")):
        group = project.member.make("neutron", "security_group", name=f"k8s-cluster-team-web-secgroup-{role}")
        add(project, name, security_groups=[group])

    driver = cluster_api_driver(project.clouds_yaml(), project.network, managedSecurityGroups={})

    assert standing(driver) == {"one": "ours", "two": "not-a-worker", "three": "not-a-worker"}


def test_a_scan_reads_a_cluster_identity_and_obeys_its_selector(project, plane, new_scene, request):
    home, namespace = new_scene(), new_scene({"cloud": "yes"}).namespace
    home.add_secret("cloud", {"clouds.yaml": "\ufeff" + project.clouds_yaml()})
    cluster = ClusterApiScene(plane.client, SystemClock(), namespace, "web", "OpenStack")
    reference = {"type": "ClusterIdentity", "name": namespace, "cloudName": "test"}
    cluster.create({"identityRef": reference})
    namesake = ClusterApiScene(plane.client, SystemClock(), home.namespace, "web", "OpenStack").create({})
    for finalizer in (cluster.remove, cluster.remove_machines, namesake.remove):
        request.addfinalizer(finalizer)
    cluster.put(INFRA, "OpenStackCluster", "web-infra", {"status": {"network": {"id": project.network}}})
    claimed, _ = add(project, "web-claimed", f"{namespace}-web")
    add(project, "web-md-leaked", f"{namespace}-web")
    cluster.add_infra_machine("web-claimed", f"openstack:///{claimed}")
    cluster.set_kubeconfig(plane.kubeconfig_text())

    def scan(label):
        spec = {"secretRef": {"name": "cloud", "namespace": home.namespace}}
        spec["namespaceSelector"] = {"matchLabels": {"cloud": label}}
        cluster.put(INFRA, "OpenStackClusterIdentity", namespace, {"spec": spec})
        return run_mcm("scan", f"--kubeconfig={plane.kubeconfig}", "-n", namespace, "--all", "-o=json")

    allowed = scan("yes")
    assert {each["machine"]: each["verdict"] for each in json.loads(allowed.stdout)["vms"]} == {
        "web-claimed": "keep",
        "web-md-leaked": "orphan",
    }
    assert "cannot tell" not in allowed.stdout + allowed.stderr
    explained = run_mcm("explain", claimed, f"--kubeconfig={plane.kubeconfig}", "-n", namespace)
    assert "It is claimed" in explained.stdout
    assert f"namespaceSelector does not admit {namespace}" in scan("no").stdout


def test_a_saved_cluster_that_names_no_region_is_swept_but_not_its_possible_control_plane(project, tmp_path):
    network = project.add_network("own", description=cluster_api_description("team-web"))
    for name in ("web-md-0", "web-x7k2p-abcde"):
        add(project, name, network=network)
    clouds = json.loads(project.clouds_yaml())
    del clouds["clouds"]["test"]["region_name"]
    reference = {"apiGroup": INFRA, "kind": "OpenStackCluster", "name": "web"}
    saved = [
        {"apiVersion": f"{CORE}/v1beta2", "kind": "Cluster", "spec": {"infrastructureRef": reference}},
        {"apiVersion": "v1", "kind": "Secret", "stringData": {"clouds.yaml": json.dumps(clouds)}},
        {
            "apiVersion": f"{INFRA}/v1beta1",
            "kind": "OpenStackCluster",
            "spec": {"identityRef": {"name": "web", "cloudName": "test"}},
            "status": {"network": {"id": network}},
        },
    ]
    file = tmp_path / "saved.yaml"
    file.write_text(
        yaml.dump_all(each | {"metadata": {"name": "web", "namespace": "team"}} for each in saved)
    )

    result = run_mcm("sweep", f"--from-file={file}", "--kubeconfig=none", "--now", "--confirm=team-web")

    assert result.returncode == 0, result.stdout + result.stderr
    assert [each["name"] for each in project.member.call("nova", "GET", "/servers")["servers"]] == [
        "web-x7k2p-abcde"
    ]
