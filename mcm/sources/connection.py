"""Connects to clusters: which kubeconfig is the control cluster, and where each cluster's Nodes are."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from mcm.cloud.plugins import Plugins
from mcm.errors import Problem
from mcm.kube.api import Client, Reader
from mcm.kube.kubeconfig import Kubeconfig
from mcm.kube.manifests import Manifests, load_manifests
from mcm.kube.secrets import SecretKubeconfig
from mcm.kube.server import ApiServer
from mcm.kube.transport import Connector
from mcm.kube.watches import Watches
from mcm.kube.watches.catch_up import CatchingUpReader
from mcm.runtime.clock import Clock, SystemClock
from mcm.runtime.ratelimit import RateLimit
from mcm.runtime.runner import Runner, ThreadRunner
from mcm.sources.base import Access, Cluster, DiscoveredCluster
from mcm.sources.caches import Caches
from mcm.sources.finder import AUTO, Finder

NONE = "none"
"""The value of --target-kubeconfig that says that there is no target."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ConnectionOptions:
    namespace: str = ""
    all_namespaces: bool = False
    machine_api: str = AUTO
    selector: str = ""
    kubeconfig: str = ""
    context: str = ""
    control: str = ""
    target: str = ""
    target_secret: str = ""
    ambient: bool = False
    require_all: bool | None = None
    qps: float = 200
    burst: int = 400
    build_timeout: float = 120
    large_list: int = 2000
    """From this many Machines or Nodes, a consistent read catches an earlier copy up instead of listing."""

    @property
    def target_waived(self) -> bool:
        """Whether a person has said, of one namespace, that it has no target cluster."""
        return self.target == NONE and not self.all_namespaces

    def finder(
        self,
        control: Reader,
        namespace: str,
        plugins: Plugins,
        runner: Runner | None = None,
        caches: Caches | None = None,
    ) -> Finder:
        access = Access(
            control=control,
            plugins=plugins,
            namespace=namespace,
            selector=self.selector,
            ambient=self.ambient,
            require_all=self.require_all,
            from_files=isinstance(control, Manifests),
            build_timeout=self.build_timeout,
            runner=runner,
            caches=caches or Caches(),
        )
        return Finder(access, self.machine_api)


class Connection:
    """A control cluster, the targets of its clusters, and the drivers. It calls no server by itself."""

    place = ""
    """The control cluster's context and server, if it comes from a kubeconfig."""

    def __init__(
        self,
        options: ConnectionOptions,
        *,
        control: Client,
        target_of: Callable[[DiscoveredCluster], Client | None],
        clock: Clock,
        plugins: Plugins,
        shared_target: Client | None = None,
        default_namespace: str = "default",
        runner: Runner | None = None,
    ) -> None:
        self.options, self.control, self._target_of = options, control, target_of
        self.clock, self.plugins, self.runner = clock, plugins, runner or ThreadRunner()
        self._shared_target = shared_target
        self.default_namespace = default_namespace
        self.namespace = "" if options.all_namespaces else options.namespace or default_namespace
        """Empty for all namespaces."""
        self.caches, self.control_reader = Caches(control), self.reader_for(control)
        self.finder = options.finder(self.control_reader, self.namespace, plugins, self.runner, self.caches)

    def reader_for(self, client: Client) -> CatchingUpReader:
        return CatchingUpReader(client, self.clock, self.options.large_list)

    def use_watches(self, watches: Watches) -> None:
        """Let reads of the control cluster draw on the caches of these watches."""
        self.caches.watches = self.control_reader.watches = watches

    def target(self, found: DiscoveredCluster) -> Client | None:
        return None if found.gone or self.options.target == NONE else self._target_of(found)

    def open(self, found: DiscoveredCluster) -> Cluster:
        return found.open(self.target(found))

    def is_shared_target(self, client: Client) -> bool:
        return client is self._shared_target

    def lease_client(self, timeout: float) -> Client:
        return self.control


class LiveConnection(Connection):
    """A Connection made from kubeconfigs, with the installed drivers."""

    def __init__(self, options: ConnectionOptions) -> None:
        clock = SystemClock()

        def connect(connector: Connector) -> Client:
            return ApiServer(connector, clock, RateLimit(clock, options.qps, options.burst))

        target_path = "" if options.target == NONE else options.target
        # The plain kubeconfig (--kubeconfig or the default) is the target unless a target is named or there
        # are many. Beside --control-kubeconfig it must be given, as the default may be any cluster's.
        plain_is_target = not (options.target or options.target_secret or options.all_namespaces)
        plain_is_target &= bool(options.kubeconfig) or not options.control
        if options.control:
            self._kubeconfig = Kubeconfig(options.control, "" if plain_is_target else options.context)
        else:
            self._kubeconfig = Kubeconfig(options.kubeconfig or target_path, options.context)
        control, self.place = connect(self._kubeconfig), self._kubeconfig.place
        shared_target: Client | None = None
        if not options.control and (plain_is_target or (target_path and not options.kubeconfig)):
            shared_target = control
        elif target_path:
            shared_target = connect(Kubeconfig(target_path))
        elif plain_is_target:
            shared_target = connect(Kubeconfig(options.kubeconfig, options.context))

        def target_of(found: DiscoveredCluster) -> Client | None:
            if secret := found.kubeconfig_secret or options.target_secret:
                return connect(SecretKubeconfig(control, clock, secret, found.namespace))
            return shared_target

        super().__init__(
            options,
            control=control,
            target_of=target_of,
            clock=clock,
            plugins=Plugins.discover(),
            shared_target=shared_target,
            default_namespace=self._kubeconfig.namespace,
        )

    def lease_client(self, timeout: float) -> Client:
        """A client without the rate limit, so that a renewal does not wait behind other writes."""
        return ApiServer(self._kubeconfig, self.clock, timeout=timeout)


class FileConnection:
    """Manifest files in place of a control cluster and its targets."""

    def __init__(self, options: ConnectionOptions, paths: Sequence[str]) -> None:
        self.control = load_manifests(paths, options.namespace)
        self.clock: Clock = SystemClock()
        self.plugins = Plugins.discover()
        self.finder = options.finder(self.control, options.namespace, self.plugins)

    def target(self, found: DiscoveredCluster) -> Reader | None:
        return self.control if self.control.has("Node") else None

    def open(self, found: DiscoveredCluster) -> Cluster:
        return found.open(self.target(found))


def no_cluster_found(finder: Finder) -> Problem:
    """Describe a search that found no cluster at all."""
    access = finder.access
    what = "has no MachineClass and no Cluster" + (" that the selector matches" if access.selector else "")
    if access.from_files:
        where = f" in namespace {access.namespace}" if access.namespace else ""
        return Problem("the input", f"{what}{where}; add one, with its Secret")
    if access.namespace:
        return Problem(f"namespace {access.namespace}", f"{what}; name another with --namespace, or pass -A")
    return Problem("the control cluster", f"{what}; check the kubeconfig")
