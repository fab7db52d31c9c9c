"""The CRDs that mcm ships."""

from importlib.resources import files
from typing import Any

from mcm.kube.documents import parse_documents


def crd_texts() -> dict[str, str]:
    """Return each CRD's YAML by its plural name."""
    found = {each.name: each for each in files("mcm.api").iterdir() if each.name.endswith(".crd.yaml")}
    return {name.partition(".")[0]: found[name].read_text() for name in sorted(found, reverse=True)}


def own_crds() -> list[dict[str, Any]]:
    return [crd for name, text in crd_texts().items() for crd in parse_documents(text.encode(), name)]
