"""Connections from the operator's own kubeconfig, or from the pod's service account."""

import os
import threading
from pathlib import Path
from typing import Any

import yaml

from mcm.errors import Failure
from mcm.kube.api import Unreachable
from mcm.kube.server import Connection

IN_CLUSTER = "inClusterConfig"
_POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


class NoKubeconfig(Failure):
    pass


class Kubeconfig:
    """`path` is a file, IN_CLUSTER, or empty for kubectl's defaults and then the pod's account."""

    def __init__(self, path: str = "", context: str = "") -> None:
        self._paths = _files(path)
        self._name = f"kubeconfig {os.pathsep.join(self._paths) or IN_CLUSTER}"
        # Fixed now, so that a later `kubectl config use-context` cannot turn us on another cluster.
        self._context = context or self._current_context()
        self.namespace = "default"
        self._lock = threading.Lock()
        self._connection = self._load()

    def connect(self, *, renew: bool) -> Connection:
        with self._lock:
            if renew:
                try:
                    renewed = self._load()
                except Failure as failure:
                    raise Unreachable(self._name, failure.problem.message) from None
                if renewed.host != self._connection.host:
                    raise Unreachable(self._name, "now names another server; restart mcm if that is meant")
                self._connection = renewed
            return self._connection

    def _current_context(self) -> str:
        # In kubectl the first file wins; in the kubernetes package the last would.
        for path in self._paths:
            try:
                current = yaml.safe_load(Path(path).read_bytes()).get("current-context")
            except Exception as error:
                raise self._unusable(error) from None
            if current:
                return str(current)
        if self._paths:
            raise Failure(self._name, "has no current context; pass --context")
        return ""

    def _load(self) -> Connection:
        from kubernetes import config
        from kubernetes.client import Configuration, rest

        settings = Configuration()
        settings.connection_pool_maxsize = 32
        try:
            if self._paths:
                merged = config.kube_config.KubeConfigMerger(os.pathsep.join(self._paths)).config
                loader = config.kube_config.KubeConfigLoader(merged, self._context, config_base_path=None)
                loader.load_and_set(settings)
                self.namespace = loader.current_context["context"].get("namespace") or "default"
            else:
                config.load_incluster_config(settings)
                if _POD_NAMESPACE.exists():
                    self.namespace = _POD_NAMESPACE.read_text().strip()
            pool = rest.RESTClientObject(settings).pool_manager
        except Exception as error:
            raise self._unusable(error) from None
        return Connection(settings.host, pool, lambda: self._authorization(settings))

    def _authorization(self, settings: Any) -> str:
        try:
            with self._lock:  # a refresh may run the user's exec plugin
                return "".join(each["value"] or "" for each in settings.auth_settings().values()).strip()
        except Exception as error:
            raise Unreachable(self._name, self._unusable(error).problem.message) from None

    def _unusable(self, error: Exception) -> Failure:
        # Other errors' texts can quote the file, and with it a token.
        if isinstance(error, OSError):
            cause = f"{error.filename}: {error.strerror}"
        elif type(error).__name__ == "ConfigException":
            cause = str(error).partition("{")[0].strip(" ./")
        else:
            cause = "it is not a valid kubeconfig"
        return Failure(self._name, f"cannot be used ({cause}); check it with `kubectl config view`")


def _files(path: str) -> list[str]:
    if path == IN_CLUSTER:
        return []
    if path:
        if not os.path.isfile(os.path.expanduser(path)):
            raise Failure(f"kubeconfig {path}", "is not a file; correct the path")
        return [os.path.expanduser(path)]
    listed = os.environ.get("KUBECONFIG") or "~/.kube/config"
    paths = [os.path.expanduser(each) for each in listed.split(os.pathsep) if each]
    found = [each for each in paths if os.path.isfile(each) and os.path.getsize(each)]
    if not found and not os.environ.get("KUBERNETES_SERVICE_HOST"):
        raise NoKubeconfig(
            f"kubeconfig {listed}",
            "is missing or empty, and this is no pod; pass --kubeconfig or set KUBECONFIG",
        )
    return found
