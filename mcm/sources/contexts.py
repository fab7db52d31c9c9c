"""Which contexts of which kubeconfigs an audit or a sweep reads."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from mcm.errors import Failure
from mcm.kube.kubeconfig import list_contexts
from mcm.sources.connection import NONE, ConnectionOptions, LiveConnection

_DEFAULT_KUBECONFIG = "~/.kube/config"


@dataclass(frozen=True, slots=True, kw_only=True)
class KubeContext:
    label: str
    """What messages call it."""
    path: str
    name: str
    cluster: str
    """The name of its entry under `clusters`."""
    chosen: bool

    def connect(self, options: ConnectionOptions) -> LiveConnection:
        """Connect to all its namespaces. Raises Failure."""
        return LiveConnection(replace(options, all_namespaces=True, kubeconfig=self.path, context=self.name))

    def is_named_like(self, cluster: str) -> bool:
        """Whether it has the cluster's name, bare or as the tools that write kubeconfigs decorate it."""
        # Gardener calls the contexts of shoot--PROJECT--NAME garden-PROJECT--NAME-external, and so on.
        stem = re.escape(cluster)
        if cluster.startswith("shoot--"):
            stem = f"(shoot--|garden-){re.escape(cluster.removeprefix('shoot--'))}"
        pattern = rf"(^|[@/:_]|^kind-){stem}(-external|-internal|-admin)?($|[@.])"
        return any(re.search(pattern, each, re.IGNORECASE) for each in (self.name, self.cluster))


def find_contexts(
    paths: Sequence[str], names: Sequence[str] = (), *, everything: bool = False
) -> list[KubeContext]:
    """Every context of these kubeconfigs, or of kubectl's default if it exists. Raises Failure.

    Those of these `names` are chosen, or with `everything` all of them, or else each file's current one.
    """
    files = {path: path for path in paths if path not in (NONE, os.devnull)} if paths else _find_default()
    found = []
    for path, shown in files.items():
        current, clusters = list_contexts(path)
        if not (names or everything) or not clusters:
            clusters = {current: "", **clusters}  # connecting explains a current context that is missing
        for name, cluster in clusters.items():
            is_implied = name == current and not (names or everything)
            label = f"kubeconfig {shown}" if is_implied else f"context {name} of kubeconfig {shown}"
            chosen = everything or is_implied or name in names
            found.append(KubeContext(label=label, path=path, name=name, cluster=cluster, chosen=chosen))
    for name in set(names) - {each.name for each in found}:
        raise Failure(f"context {name}", "is in no kubeconfig; `kubectl config get-contexts` lists them")
    return found


def _find_default() -> dict[str, str]:
    if listed := os.environ.get("KUBECONFIG"):
        exists = bool(set(listed.split(os.pathsep)) - {"", os.devnull})  # reading refuses a wrong path
    else:
        path = os.path.expanduser(_DEFAULT_KUBECONFIG)
        exists = os.path.isfile(path) and os.path.getsize(path) > 0
    return {"": listed or _DEFAULT_KUBECONFIG} if exists else {}
