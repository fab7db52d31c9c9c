"""The CRDs that mcm ships, and the check that a cluster has them."""

from functools import cache
from importlib.resources import files
from typing import Any

from mcm.kube.api import NotInstalled, Reader, schema_fields
from mcm.kube.documents import parse_documents
from mcm.kube.resources import APPLY_CRDS, REQUIRED


def crd_texts() -> dict[str, str]:
    """Return each CRD's YAML by its plural name."""
    found = {each.name: each for each in files("mcm.api").iterdir() if each.name.endswith(".crd.yaml")}
    return {name.partition(".")[0]: found[name].read_text() for name in sorted(found, reverse=True)}


def own_crds() -> list[dict[str, Any]]:
    return [crd for name, text in crd_texts().items() for crd in parse_documents(text.encode(), name)]


def require_crds(reader: Reader) -> None:
    """Raise NotInstalled if a required CRD is missing, or so old that the server would drop fields."""
    for kind in REQUIRED:
        served = reader.find(kind.group, kind.kind)
        if served is None:
            raise NotInstalled(kind.qualified, f"the CRD is not installed; {APPLY_CRDS}")
        if served.fields is not None and (dropped := _shipped_fields(kind.plural) - served.fields):
            raise NotInstalled(
                kind.qualified, f"the CRD is too old, as it lacks {min(dropped)}; {APPLY_CRDS}"
            )


@cache
def _shipped_fields(plural: str) -> frozenset[str]:
    (crd,) = parse_documents(crd_texts()[plural].encode(), plural)
    return schema_fields(crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"])
