"""What Gardener keeps on a seed for the way to a shoot."""

from contextlib import suppress

from mcm.kube.api import Conflict, Resource

GARDENER_CLUSTERS = Resource("extensions.gardener.cloud", "v1alpha1", "clusters", "Cluster", namespaced=False)
TOKEN_FILE = {"tokenFile": "/var/run/secrets/gardener.cloud/shoot/generic-kubeconfig/token"}


def publish_generic_kubeconfig(client, scene, suffix, text):
    """As gardenlet does for each CA: a new Secret beside the old ones, which the shoot's Cluster names."""
    name = f"generic-token-kubeconfig-{suffix}"
    scene.add_secret(name, {"kubeconfig": text})
    with suppress(Conflict):
        client.create(GARDENER_CLUSTERS, {"metadata": {"name": scene.namespace}})
    annotations = {"generic-token-kubeconfig.secret.gardener.cloud/name": name}
    client.patch(GARDENER_CLUSTERS, scene.namespace, {"metadata": {"annotations": annotations}})
