"""A client of the real API server that has only some permissions."""

from mcm.kube.api import Resource
from mcm.kube.kubeconfig import Kubeconfig
from mcm.kube.server import ApiServer
from mcm.runtime.clock import SystemClock

RBAC = "rbac.authorization.k8s.io"
GARDENER = ["machine.sapcloud.io"]


def client_with(rules, plane, scene, folder):
    """The client of a ServiceAccount that has these rules in the scene's namespace, and no others."""
    scene.put(Resource("", "v1", "serviceaccounts", "ServiceAccount"), "guard", {})
    scene.put(Resource(RBAC, "v1", "roles", "Role"), "guard", {"rules": rules})
    binding = {
        "roleRef": {"apiGroup": RBAC, "kind": "Role", "name": "guard"},
        "subjects": [{"kind": "ServiceAccount", "name": "guard", "namespace": scene.namespace}],
    }
    scene.put(Resource(RBAC, "v1", "rolebindings", "RoleBinding"), "guard", binding)
    request = {"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "spec": {}}
    tokens = Resource("", "v1", "serviceaccounts/guard/token", "TokenRequest")
    token = plane.client.create(tokens, request, scene.namespace)["status"]["token"]
    (folder / "kubeconfig").write_text(plane.kubeconfig_text(token))
    return ApiServer(Kubeconfig(str(folder / "kubeconfig")), SystemClock())
