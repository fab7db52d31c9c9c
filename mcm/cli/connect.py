"""From flags to clusters: which kubeconfig is the control, and where each cluster's Nodes are."""

from collections.abc import Sequence
from dataclasses import dataclass

import typer

from mcm.cloud.plugins import Plugins
from mcm.kube.api import Client, Reader
from mcm.kube.kubeconfig import Kubeconfig
from mcm.kube.manifests import Manifests, load_manifests
from mcm.kube.secrets import SecretKubeconfig
from mcm.kube.server import ApiServer, Connector
from mcm.model import Cluster
from mcm.runtime.clock import Clock, SystemClock
from mcm.runtime.ratelimit import RateLimit
from mcm.sources.base import Access, Found
from mcm.sources.finder import AUTO, Finder

NONE = "none"


@dataclass(frozen=True, slots=True, kw_only=True)
class Where:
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
    require_all: bool = False
    qps: float = 100
    burst: int = 200
    build_timeout: float = 120

    def __post_init__(self) -> None:
        if self.namespace and self.all_namespaces:
            raise typer.BadParameter("pass --namespace or --all-namespaces, not both")
        if self.target and self.target_secret:
            raise typer.BadParameter("pass --target-kubeconfig or --target-kubeconfig-secret, not both")

    def finder(self, control: Reader, namespace: str, plugins: Plugins) -> Finder:
        access = Access(
            control=control,
            plugins=plugins,
            namespace=namespace,
            selector=self.selector,
            ambient=self.ambient,
            require_all=self.require_all,
            from_files=isinstance(control, Manifests),
            build_timeout=self.build_timeout,
        )
        return Finder(access, self.machine_api)


class Live:
    """Reads the kubeconfigs, and calls no server yet."""

    def __init__(self, where: Where) -> None:
        self.where = where
        self.clock: Clock = SystemClock()
        target_path = "" if where.target == NONE else where.target
        # --kubeconfig stands in for whichever is not named. But a named control never becomes the target.
        plain_is_target = not (where.target or where.target_secret or where.all_namespaces)
        plain_is_target &= bool(where.kubeconfig) or not where.control
        if where.control:
            self.config = Kubeconfig(where.control, "" if plain_is_target else where.context)
        else:
            self.config = Kubeconfig(where.kubeconfig or target_path, where.context)
        self.control = self._client(self.config)
        self._target: Client | None = None
        if not where.control and (plain_is_target or (target_path and not where.kubeconfig)):
            self._target = self.control
        elif target_path:
            self._target = self._client(Kubeconfig(target_path))
        elif plain_is_target:
            self._target = self._client(Kubeconfig(where.kubeconfig, where.context))
        self.namespace = "" if where.all_namespaces else where.namespace or self.config.namespace
        self.plugins = Plugins.discover()
        self.finder = where.finder(self.control, self.namespace, self.plugins)

    def _client(self, connector: Connector) -> Client:
        return ApiServer(connector, self.clock, RateLimit(self.clock, self.where.qps, self.where.burst))

    def target(self, found: Found) -> Client | None:
        if found.gone or self.where.target == NONE:
            return None
        if secret := found.kubeconfig_secret or self.where.target_secret:
            return self._client(SecretKubeconfig(self.control, self.clock, secret, found.namespace))
        return self._target

    def open(self, found: Found) -> Cluster:
        return found.open(self.target(found))


class Files:
    def __init__(self, where: Where, paths: Sequence[str]) -> None:
        self.control = load_manifests(paths, where.namespace)
        self.plugins = Plugins.discover()
        self.finder = where.finder(self.control, where.namespace, self.plugins)

    def target(self, found: Found) -> Reader | None:
        return self.control if self.control.has("Node") else None

    def open(self, found: Found) -> Cluster:
        return found.open(self.target(found))


def nothing_found(world: Live | Files) -> tuple[str, str]:
    """The object and the message for when there is no cluster at all."""
    access = world.finder.access
    what = "has no MachineClass and no Cluster" + (" that the selector matches" if access.selector else "")
    if isinstance(world, Files):
        where = f" in namespace {access.namespace}" if access.namespace else ""
        return "the input", f"{what}{where}; add one, with its Secret"
    if access.namespace:
        return f"namespace {access.namespace}", f"{what}; name another with --namespace, or pass -A"
    return "the control cluster", f"{what}; check the kubeconfig"
