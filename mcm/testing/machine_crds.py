"""Stand-ins for the machine APIs' CRDs. They have the real names and versions, and accept any content."""

from typing import Any

from mcm.kube.api import guess_resource
from mcm.kube.resources import GARDENER
from mcm.testing.cluster_api_scene import CORE, INFRA


def machine_crds() -> list[dict[str, Any]]:
    paths = {
        "Status": ".status.currentStatus.phase",
        "Node": ".metadata.labels.node",
        "ProviderID": ".spec.providerID",
    }
    columns = [{"name": name, "type": "string", "jsonPath": path} for name, path in paths.items()]
    identities = ("AWSClusterControllerIdentity", "AWSClusterStaticIdentity", "AWSClusterRoleIdentity")
    return [
        _crd(GARDENER, "MachineClass", "v1alpha1", status=False),
        _crd(GARDENER, "Machine", "v1alpha1", columns=columns),
        *(_crd(GARDENER, kind, "v1alpha1") for kind in ("MachineSet", "MachineDeployment")),
        *(_crd(CORE, kind, "v1beta2", "v1beta1") for kind in ("Cluster", "Machine")),
        *(_crd(INFRA, kind, "v1beta2") for kind in ("AWSCluster", "AWSMachine")),
        *(_crd(INFRA, kind, "v1beta2", scope="Cluster", status=False) for kind in identities),
        *(_crd(INFRA, f"{cloud}Cluster", "v1beta1") for cloud in ("GCP", "Azure", "OpenStack")),
        *(_crd(INFRA, f"{cloud}Machine", "v1beta1") for cloud in ("GCP", "Azure", "OpenStack")),
        _crd(INFRA, "AzureClusterIdentity", "v1beta1"),
        _crd(INFRA, "OpenStackClusterIdentity", "v1alpha1", scope="Cluster", status=False),
    ]


def _crd(
    group: str,
    kind: str,
    *versions: str,
    scope: str = "Namespaced",
    status: bool = True,
    columns: list[dict[str, str]] | None = None,
) -> dict[str, Any]:
    plural = guess_resource(group, versions[0], kind).plural
    each = {
        "served": True,
        "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}},
        "subresources": {"status": {}} if status else {},
        "additionalPrinterColumns": columns or [],
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": scope,
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": name, "storage": name == versions[0], **each} for name in versions],
        },
    }
