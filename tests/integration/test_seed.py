"""One release for a seed, from the chart's examples. One server plays both seed and shoot."""

import json

import yaml

from mcm.kube.api import Resource
from tests.integration.chart import CHART, MONITORED, Release, call, token_of
from tests.support.seed import GARDENER_CLUSTERS, TOKEN_FILE, publish_generic_kubeconfig

ACCOUNTS = Resource("", "v1", "serviceaccounts", "ServiceAccount")
ANY_OBJECT = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
CLUSTER_CRD = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": GARDENER_CLUSTERS.qualified},
    "spec": {
        "group": GARDENER_CLUSTERS.group,
        "scope": "Cluster",
        "names": {"kind": "Cluster", "plural": "clusters"},
        "versions": [{"name": "v1alpha1", "served": True, "storage": True, "schema": ANY_OBJECT}],
    },
}
VALUES = {
    "priorityClassName": "",
    "monitoring": {part: {"enabled": False} for part in MONITORED},
    "deletion": "auto",
    "gracePeriod": "0s",
    "quarantine": "0s",
    "extraArgs": ["--machine-safety-orphan-vms-period=1s"],
}


def test_a_seeds_release_reaches_a_shoot_through_rotations(plane, shoot, new_scene, start_mcm, tmp_path):
    access, managed, _ = yaml.safe_load_all((CHART / "examples" / "shoot-access.yaml").read_text())
    account = access["metadata"]["annotations"]["serviceaccount.resources.gardener.cloud/name"]
    kubectl = ("kubectl", f"--kubeconfig={plane.kubeconfig}")
    call(*kubectl, "apply", "--validate=false", "-f-", input=managed["stringData"]["rbac.yaml"])
    plane.install([CLUSTER_CRD])
    generic = json.loads(plane.kubeconfig_text())
    generic["users"][0]["user"] = TOKEN_FILE

    def rotate(suffix):
        """A new ServiceAccount makes the server reject the old one's tokens."""
        call(*kubectl, "delete", "-n", "kube-system", "serviceaccount", account, "--ignore-not-found")
        plane.client.create(ACCOUNTS, {"metadata": {"name": account}}, "kube-system")
        publish_generic_kubeconfig(plane.client, shoot.scene, suffix, json.dumps(generic))
        token = token_of(plane, "kube-system", account)
        shoot.scene.add_secret(access["metadata"]["name"], {"token": token})
        return token

    first_token = rotate("a")
    shoot.scene.add_node("live", provider_id=(live := shoot.vm("live")).node_provider_id)
    shoot.scene.add_node("healthy", provider_id=shoot.healthy.node_provider_id)
    shoot.vm("leaked")
    with Release(plane, tmp_path, new_scene().namespace) as release:
        release.install(VALUES, f"--values={CHART / 'examples' / 'gardener-seed.yaml'}")
        mcm = release.start(start_mcm, shoot.ec2.env)
        mcm.wait(lambda: shoot.deleted == ["leaked"], "a deletion")

        rotate("b")
        shoot.kubectl("delete", "secret", "generic-token-kubeconfig-a")
        as_before = ("get", "nodes", f"--token={first_token}")
        mcm.wait(lambda: shoot.kubectl(*as_before, check=False).returncode, "the old token's end")
        shoot.vm("later")
        mcm.wait(lambda: shoot.deleted == ["later", "leaked"], "a deletion with the new token")
        assert shoot.state(live) == "Held"
        assert mcm.stop() == 0
