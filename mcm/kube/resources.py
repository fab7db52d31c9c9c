"""The kinds whose version is fixed. Cluster API's are discovered."""

from mcm.kube.api import Resource

EVENTS = Resource("", "v1", "events", "Event")
NAMESPACES = Resource("", "v1", "namespaces", "Namespace", namespaced=False, status_subresource=True)
NODES = Resource("", "v1", "nodes", "Node", namespaced=False, status_subresource=True)
PERSISTENT_VOLUMES = Resource("", "v1", "persistentvolumes", "PersistentVolume", namespaced=False)
SECRETS = Resource("", "v1", "secrets", "Secret")
SERVICES = Resource("", "v1", "services", "Service", status_subresource=True)
LEASES = Resource("coordination.k8s.io", "v1", "leases", "Lease")
CRDS = Resource(
    "apiextensions.k8s.io", "v1", "customresourcedefinitions", "CustomResourceDefinition", namespaced=False
)

GARDENER = "machine.sapcloud.io"
MACHINES = Resource(GARDENER, "v1alpha1", "machines", "Machine", status_subresource=True)
MACHINE_CLASSES = Resource(GARDENER, "v1alpha1", "machineclasses", "MachineClass")
MACHINE_SETS = Resource(GARDENER, "v1alpha1", "machinesets", "MachineSet", status_subresource=True)
MACHINE_DEPLOYMENTS = Resource(
    GARDENER, "v1alpha1", "machinedeployments", "MachineDeployment", status_subresource=True
)

ORPHAN_VMS = Resource("safety.mcm.internal", "v1alpha1", "orphanvms", "OrphanVM")
GUARDED_CLUSTERS = Resource(
    ORPHAN_VMS.group, "v1alpha1", "guardedclusters", "GuardedCluster", status_subresource=True
)
ORPHAN_POLICIES = Resource(ORPHAN_VMS.group, "v1alpha1", "orphanpolicies", "OrphanPolicy", namespaced=False)
NODE_READINESS_RULES = Resource(
    "readiness.node.x-k8s.io",
    "v1alpha1",
    "nodereadinessrules",
    "NodeReadinessRule",
    namespaced=False,
    status_subresource=True,
)

REQUIRED = (ORPHAN_VMS, GUARDED_CLUSTERS, ORPHAN_POLICIES)
"""Without the current CRD of each of these, nothing is deleted, stopped or unlocked."""
APPLY_CRDS = "run `mcm crds | kubectl apply -f -`"
OURS = (*REQUIRED, NODE_READINESS_RULES)
"""The kinds whose CRDs `mcm crds` prints."""
