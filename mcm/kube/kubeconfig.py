"""Connections from the operator's own kubeconfig, or from the pod's service account."""

import os
import ssl
import stat
import threading
from pathlib import Path
from typing import Any

import yaml

from mcm.errors import OUT_OF_FILES, Failure
from mcm.kube.api import Unreachable
from mcm.kube.proxies import open_pool
from mcm.kube.server import Connection
from mcm.runtime.descriptors import is_out_of_files

IN_CLUSTER = "inClusterConfig"
_DEFAULT_PATH = "~/.kube/config"
_POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


class NoKubeconfig(Failure):
    """No kubeconfig was given, or /dev/null was. A path that is wrong is a plain Failure."""


class Kubeconfig:
    """`path` is a file, IN_CLUSTER, or empty for kubectl's defaults and then the pod's account."""

    def __init__(self, path: str = "", context: str = "") -> None:
        self._paths = _find_files(path)
        self._name = f"kubeconfig {os.pathsep.join(self._paths) or IN_CLUSTER}"
        # Fixed now, so that a later `kubectl config use-context` cannot point us at another cluster.
        self._context = context or self._current_context()
        self.namespace = "default"
        self._lock = threading.Lock()
        self._connection, self._failed_plugin = self._load()

    def connect(self, *, renew: bool) -> Connection:
        """Return the connection. A credential plugin that has failed is run again first."""
        with self._lock:
            if renew or self._failed_plugin:
                try:
                    renewed, failed_plugin = self._load()
                except Failure as failure:
                    raise Unreachable(self._name, failure.problem.message) from None
                if renewed.host != self._connection.host:
                    raise Unreachable(self._name, "now names another server; restart mcm if that is meant")
                self._connection, self._failed_plugin = renewed, failed_plugin
            if self._failed_plugin:
                raise Unreachable(
                    self._name,
                    f"its {self._failed_plugin} plugin gave no credentials; "
                    "run `kubectl version` with it to see why",
                )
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

    def _load(self) -> tuple[Connection, str]:
        """Return a new connection, and the kind of credential plugin that failed, if one did."""
        from kubernetes import config
        from kubernetes.client import Configuration

        settings, failed_plugin = Configuration(proxy=""), ""
        try:
            if self._paths:
                merged = config.kube_config.KubeConfigMerger(os.pathsep.join(self._paths)).config
                loader = config.kube_config.KubeConfigLoader(merged, self._context, config_base_path=None)
                loader.load_and_set(settings)
                context = loader.current_context["context"]
                self.namespace = context.get("namespace") or "default"
                # The loader hides a plugin's failure, and would leave the client anonymous for good.
                if not settings.api_key and not settings.cert_file:
                    failed_plugin = _credential_plugin(merged, context.get("user"))
            else:
                config.load_incluster_config(settings)
                if _POD_NAMESPACE.exists():
                    self.namespace = _POD_NAMESPACE.read_text().strip()
            pool = open_pool(
                settings.host,
                settings.proxy or "",
                maxsize=32,
                cert_reqs=ssl.CERT_REQUIRED if settings.verify_ssl else ssl.CERT_NONE,
                ca_certs=settings.ssl_ca_cert,
                cert_file=settings.cert_file,
                key_file=settings.key_file,
                server_hostname=settings.tls_server_name or None,
            )
        except Failure:
            raise
        except Exception as error:
            raise self._unusable(error) from None
        return Connection(settings.host, pool, lambda: self._authorization(settings)), failed_plugin

    def _authorization(self, settings: Any) -> str:
        try:
            with self._lock:  # a refresh may run the user's exec plugin
                return "".join(each["value"] or "" for each in settings.auth_settings().values()).strip()
        except Exception as error:
            raise Unreachable(self._name, self._unusable(error).problem.message) from None

    def _unusable(self, error: Exception) -> Failure:
        if is_out_of_files(error):
            return Failure(self._name, f"cannot be read: {OUT_OF_FILES}")
        if isinstance(error, OSError):
            cause = f"{error.filename}: {error.strerror}"
        elif type(error).__name__ == "ConfigException":
            cause = str(error).partition("{")[0].strip(" ./")
        else:  # the error's text could quote the file, and with it a token
            cause = "it is not a valid kubeconfig"
        return Failure(self._name, f"cannot be used ({cause}); check it with `kubectl config view`")


def _credential_plugin(merged: Any, user_name: str | None) -> str:
    entry = user_name and merged.safe_get("users") and merged["users"].get_with_name(user_name, safe=True)
    user = (entry and entry.safe_get("user")) or {}
    return next((kind for kind in ("exec", "auth-provider") if user.get(kind)), "")


def _find_files(path: str) -> list[str]:
    """Return the files to read; none means the pod's service account.

    kubectl skips a missing entry of KUBECONFIG. Here it is an error: a typing mistake would otherwise
    select another cluster, or none, and a sweep would take the live cluster for gone.
    """
    if path == IN_CLUSTER:
        return []
    listed = path or os.environ.get("KUBECONFIG", "")
    entries = [path] if path else listed.split(os.pathsep)
    named = [os.path.expanduser(each) for each in entries if each not in ("", os.devnull)]
    default = os.path.expanduser(_DEFAULT_PATH)
    candidates = [default] if not listed and _may_exist(default) else named
    found = [each for each in candidates if _file_size(each)]
    if named and not found:
        raise Failure(f"kubeconfig {listed}", "is empty; write the kubeconfig again, or correct the path")
    if not found and (path or not os.environ.get("KUBERNETES_SERVICE_HOST")):
        raise NoKubeconfig(
            f"kubeconfig {listed or _DEFAULT_PATH}",
            "is missing or empty, and this is no pod; pass --kubeconfig or set KUBECONFIG",
        )
    return found


def _may_exist(path: str) -> bool:
    try:
        os.lstat(path)
    except OSError as error:
        # A container's user often may not even look into HOME. In a pod, the service account serves.
        return not isinstance(error, FileNotFoundError | NotADirectoryError) and not os.environ.get(
            "KUBERNETES_SERVICE_HOST"
        )
    return os.path.realpath(path) != os.devnull


def _file_size(path: str) -> int:
    try:
        status = os.stat(path)
    except OSError as error:
        raise Failure(f"kubeconfig {path}", f"is not a file ({error.strerror}); correct the path") from None
    if not stat.S_ISREG(status.st_mode):
        raise Failure(f"kubeconfig {path}", "is not a file; correct the path")
    return status.st_size
