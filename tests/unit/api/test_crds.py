import msgspec.inspect
import pytest

from mcm.api.crds import own_crds
from mcm.api.guarded_cluster import GuardedCluster
from mcm.api.orphan_policy import OrphanPolicy
from mcm.api.orphan_vm import OrphanVM
from mcm.kube.api import schema_fields


def schema_of(kind):
    (crd,) = (each for each in own_crds() if each["spec"]["names"]["kind"] == kind.__name__)
    return crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]


def paths(info, path=""):
    for inner in (*getattr(info, "types", ()), getattr(info, "item_type", None)):
        yield from paths(inner, path) if inner else ()
    for field in getattr(info, "fields", ()):
        yield f"{path}.{field.encode_name}"
        yield from paths(field.type, f"{path}.{field.encode_name}")


@pytest.mark.parametrize("kind", [OrphanVM, GuardedCluster, OrphanPolicy])
def test_the_crd_has_just_the_fields_that_the_code_stores(kind):
    def stored(names):
        return {each for each in names if each.startswith((".spec", ".status"))}

    assert stored(paths(msgspec.inspect.type_info(kind))) == stored(schema_fields(schema_of(kind)))


def test_kubectl_explain_describes_each_field_of_an_orphan_vm():
    parts = schema_of(OrphanVM)["properties"]
    fields = parts["spec"]["properties"] | parts["status"]["properties"]

    assert [name for name, each in fields.items() if "description" not in each] == []
