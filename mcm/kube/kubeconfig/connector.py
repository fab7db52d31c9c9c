"""Connections from the operator's own kubeconfig, or from the pod's service account."""

import os
import stat
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from mcm.errors import OUT_OF_FILES, Failure
from mcm.kube.api import Unreachable
from mcm.kube.kubeconfig.context import Context, Incomplete, merge_files, pod_context, read_context
from mcm.kube.kubeconfig.exec_plugin import PluginFailed
from mcm.kube.transport import Connection
from mcm.runtime.descriptors import is_out_of_files

IN_CLUSTER = "inClusterConfig"
_DEFAULT_PATH = "~/.kube/config"
_RENEW_EARLY = 10.0


class NoKubeconfig(Failure):
    """No kubeconfig was given, or /dev/null was. A path that is wrong is a plain Failure."""


class Kubeconfig:
    """`path` is a file, IN_CLUSTER, or empty for kubectl's defaults and then the pod's account."""

    def __init__(self, path: str = "", context: str = "") -> None:
        self._paths = _find_files(path)
        self._name = f"kubeconfig {os.pathsep.join(self._paths) or IN_CLUSTER}"
        self._lock = threading.Lock()
        self._connection: Connection | None = None
        self._renew_at = float("inf")
        self._last_failure: Failure | None = None
        with _explained(self._name, Failure):
            first = self._read(context)
            # Fixed now, so that a later `kubectl config use-context` cannot point us at another cluster.
            self._context, self._host, self.namespace = first.name, first.host, first.namespace
            if not first.plugin:
                self._open(first)

    @property
    def place(self) -> str:
        """The context and the server, for a person to check."""
        return f"context {self._context or IN_CLUSTER}, server {self._host}"

    def connect(self, *, renew: bool) -> Connection:
        """Return the connection. A credential plugin runs at the first call, and again if it failed."""
        earlier_failure = self._last_failure
        with self._lock:
            if self._connection and not renew and time.time() < self._renew_at:
                return self._connection
            # Threads that waited for a hanging plugin share its failure, and do not each run it again.
            if self._last_failure and self._last_failure is not earlier_failure:
                raise Unreachable(self._name, self._last_failure.problem.message)
            try:
                with _explained(self._name, Unreachable):
                    context = self._read(self._context)
                    if context.host != self._host:
                        raise Unreachable(
                            self._name, "now names another server; restart mcm if that is meant"
                        )
                    return self._open(context)
            except Failure as failure:
                self._last_failure = failure
                raise

    def _read(self, context: str) -> Context:
        return read_context(self._paths, context) if self._paths else pod_context()

    def _open(self, context: Context) -> Connection:
        try:
            opened, expires = context.connect()
        except PluginFailed as error:
            self._connection = None
            raise Unreachable(
                self._name,
                f"its {context.plugin} plugin gave no credentials ({error}); "
                "run `kubectl version` with it to see why",
            ) from None
        self._connection = replace(opened, authorization=partial(self._authorize, opened.authorization))
        self._renew_at = expires.timestamp() - _RENEW_EARLY if expires else float("inf")
        return self._connection

    def _authorize(self, authorization: Callable[[], str]) -> str:
        with self._lock, _explained(self._name, Unreachable):  # an auth-provider may refresh its token
            return authorization()


def list_contexts(path: str = "") -> tuple[str, dict[str, str]]:
    """Return the current context, and the name of each context's cluster. A pod has none. Runs no plugin."""
    if not (paths := _find_files(path)):
        return "", {}
    with _explained(f"kubeconfig {os.pathsep.join(paths)}", Failure):
        config, current = merge_files(paths)
        entries = (each.value for each in config["contexts"].value)
        return current, {str(each["name"]): str(each["context"].get("cluster") or "") for each in entries}


@contextmanager
def _explained(name: str, kind: type[Failure]) -> Iterator[None]:
    """Raise any error in the block as `kind`, with a message that never quotes the file."""
    try:
        yield
    except Unreachable:
        raise
    except Exception as error:
        if is_out_of_files(error):
            raise kind(name, f"cannot be read: {OUT_OF_FILES}") from None
        if isinstance(error, OSError) and error.filename:
            cause = f"{error.filename}: {error.strerror}"
        elif isinstance(error, UnicodeDecodeError):
            cause = "it is not saved as UTF-8"
        else:
            cause = str(error) if isinstance(error, Incomplete) else "it is not a valid kubeconfig"
        raise kind(name, f"cannot be used ({cause}); check it with `kubectl config view`") from None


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
        # An empty default file, or `KUBECONFIG=:` from unset variables, is probably a mistake.
        none_wanted = os.devnull in entries if listed else not candidates
        raise (NoKubeconfig if none_wanted else Failure)(
            f"kubeconfig {listed or _DEFAULT_PATH}",
            "is missing or empty, and this is no pod; pass --kubeconfig or set KUBECONFIG",
        )
    return found


def _may_exist(path: str) -> bool:
    try:
        os.lstat(path)
    except OSError as error:
        # A container's user often may not even look into HOME. In a pod, the service account serves.
        is_missing = isinstance(error, FileNotFoundError | NotADirectoryError)
        return not is_missing and not os.environ.get("KUBERNETES_SERVICE_HOST")
    return os.path.realpath(path) != os.devnull


def _file_size(path: str) -> int:
    try:
        status = os.stat(path)
    except OSError as error:
        raise Failure(f"kubeconfig {path}", f"is not a file ({error.strerror}); correct the path") from None
    if not stat.S_ISREG(status.st_mode):
        raise Failure(f"kubeconfig {path}", "is not a file; correct the path")
    return status.st_size
