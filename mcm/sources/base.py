"""What the machine APIs have in common."""

from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass, field
from typing import Protocol

from mcm.cloud.plugins import Plugins
from mcm.errors import Problem
from mcm.kube.api import Reader, Resource
from mcm.model import Cluster, Machine


@dataclass(frozen=True, slots=True, kw_only=True)
class Access:
    control: Reader
    plugins: Plugins
    namespace: str = ""
    """Empty for all."""
    selector: str = ""
    ambient: bool = False
    require_all: bool = False
    """Other namespaces' Machines must be readable."""
    from_files: bool = False
    build_timeout: float = 120


@dataclass(frozen=True, slots=True, kw_only=True)
class Found:
    """A cluster, before it has a target. Once two differ, what runs for the old one is started anew."""

    name: str
    namespace: str
    api: str
    uid: str = ""
    kubeconfig_secret: str = ""
    """Where its machine API keeps the target's kubeconfig, if it does."""
    gone: bool = False
    """Only its OrphanVM records are left."""
    open: Callable[[Reader | None], Cluster] = field(compare=False)


@dataclass(frozen=True, slots=True)
class Discovery:
    clusters: Sequence[Found] = ()
    skipped: Sequence[Problem] = ()


class Source(Protocol):
    @property
    def api(self) -> str: ...

    def installed(self) -> bool: ...

    def discover(self, recorded: Set[str]) -> Discovery:
        """`recorded` names the clusters that have OrphanVM records. Raises Failure."""

    def machines(self) -> Sequence[Machine]:
        """Of all clusters, also of those that `discover` does not find."""

    def watched(self) -> tuple[Resource, Resource]:
        """The kind that makes clusters come and go, and the kind whose deletion can leave a VM behind."""
