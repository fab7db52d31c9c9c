"""Gives the test API server a kind for a while, such as the Shoot that makes it a garden cluster."""

from contextlib import contextmanager

from mcm.kube.api import Resource
from mcm.kube.resources import CRDS

SHOOTS = Resource("core.gardener.cloud", "v1beta1", "shoots", "Shoot")


def shoot_crd(plane):
    return temporary_crd(plane, SHOOTS)


@contextmanager
def temporary_crd(plane, resource):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": resource.group,
        "scope": "Namespaced",
        "names": {"kind": resource.kind, "plural": resource.plural},
    }
    spec["versions"] = [{"name": resource.version, "served": True, "storage": True, "schema": schema}]
    crd = {"apiVersion": CRDS.api_version, "kind": CRDS.kind, "metadata": {"name": resource.qualified}}
    plane.install([crd | {"spec": spec}])
    try:
        yield
    finally:
        plane.client.delete(CRDS, resource.qualified)
