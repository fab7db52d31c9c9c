"""What every machine API offers: a Source that finds clusters, and a Cluster that can be read."""

from collections.abc import Callable, Iterable, Sequence, Set
from dataclasses import dataclass, field
from typing import Any, Protocol

from mcm.cloud.plugins import Plugins
from mcm.errors import Problem
from mcm.kube.api import Reader, Resource
from mcm.model import Binding, Machine, Snapshot
from mcm.runtime.runner import Runner
from mcm.sources.caches import Caches
from mcm.sources.events import Event


@dataclass(frozen=True, slots=True, kw_only=True)
class Access:
    """What a Source may read, and how it builds drivers."""

    control: Reader
    plugins: Plugins
    namespace: str = ""
    """Empty for all namespaces."""
    selector: str = ""
    ambient: bool = False
    require_all: bool | None = None
    """Whether other namespaces' Machines and keeps must be readable; None if nobody has said."""
    hidden: set[str] = field(default_factory=set, compare=False)
    """The kinds that this process may not list in all namespaces. Its readers keep it up to date."""
    from_files: bool = False
    build_timeout: float = 120
    runner: Runner | None = None
    caches: Caches = field(default_factory=Caches)

    def describe_hidden(self) -> str:
        """The hidden kinds, unless a person has accepted that they are."""
        return "" if self.require_all is False else " and ".join(sorted(self.hidden))


class Cluster(Protocol):
    @property
    def name(self) -> str:
        """Unique among all clusters of all machine APIs."""

    @property
    def namespace(self) -> str: ...

    def bindings(self) -> list[Binding | Problem]:
        """A driver for each class, or why it has none. Raises Failure if the classes cannot be read."""

    def snapshot(self, *, wide: bool) -> Snapshot:
        """Read Machines and Nodes now; with `wide`, other clusters' Machines too. Raises Failure."""

    def watched_snapshot(self) -> Snapshot | None:
        """The cluster's own Machines as the watches last saw them, and no Nodes. Call `bindings` first.

        It is None without a watch. Raises Failure.
        """

    def is_watched(self) -> bool:
        """Whether a watch has listed the Machines yet. It does no I/O."""

    def cheap_snapshot(self) -> Snapshot | None:
        """Its Machines' provider IDs from the API server's cache; None if they cannot be had cheaply."""


@dataclass(frozen=True, slots=True, kw_only=True)
class DiscoveredCluster:
    """The supervisor restarts a cluster's controllers when any of these fields changes."""

    name: str
    namespace: str
    api: str
    uid: str = ""
    kubeconfig_secret: str = ""
    """The Secret in which its machine API stores the target's kubeconfig, if it does."""
    gone: bool = False
    """Only its OrphanVM records are left."""
    open: Callable[[Reader | None], Cluster] = field(compare=False)
    """Takes the client of the target cluster, if there is one."""


@dataclass(frozen=True, slots=True)
class Discovery:
    clusters: Sequence[DiscoveredCluster] = ()
    skipped: Sequence[Problem] = ()


@dataclass(frozen=True, slots=True)
class Watch:
    """A kind to watch, the type to decode it into, and what each change from old to new means."""

    resource: Resource
    into: type[Any]
    translate: Callable[[Any, Any], Iterable[Event]]
    of_machines: bool = False


class Source(Protocol):
    @property
    def api(self) -> str: ...

    @property
    def machine_group(self) -> str:
        """The API group of its Machines, for messages."""

    def installed(self) -> bool: ...

    def discover(self, recorded: Set[str]) -> Discovery:
        """Find its clusters. `recorded` names those that have OrphanVM records. Raises Failure."""

    def cluster_of_namespace(self, namespace: str) -> DiscoveredCluster | None:
        """The cluster of this namespace, even if it is empty. None unless a cluster is a namespace."""

    def machines(self) -> Sequence[tuple[str, Machine]]:
        """Each Machine with the name of its cluster, also of clusters that `discover` does not find."""

    def watches(self) -> Sequence[Watch]:
        """What to watch for the clusters that `discover` last found. Raises Failure."""
