"""Makes the test API server a garden cluster for a while."""

from contextlib import contextmanager

from mcm.kube.api import Resource
from mcm.kube.resources import CRDS

SHOOTS = Resource("core.gardener.cloud", "v1beta1", "shoots", "Shoot")


@contextmanager
def shoot_crd(plane):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {"group": SHOOTS.group, "scope": "Namespaced", "names": {"kind": "Shoot", "plural": "shoots"}}
    spec["versions"] = [{"name": "v1beta1", "served": True, "storage": True, "schema": schema}]
    crd = {"apiVersion": CRDS.api_version, "kind": CRDS.kind, "metadata": {"name": SHOOTS.qualified}}
    plane.install([crd | {"spec": spec}])
    try:
        yield
    finally:
        plane.client.delete(CRDS, SHOOTS.qualified)
