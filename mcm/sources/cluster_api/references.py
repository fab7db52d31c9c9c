"""The identities and Secrets that an infrastructure cluster refers to."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NoReturn

import msgspec

from mcm.driver import ConfigurationError
from mcm.errors import Failure
from mcm.immutable import read_only
from mcm.kube.api import NotFound, Object, Wire
from mcm.kube.documents import parse_documents
from mcm.kube.resources import NAMESPACES
from mcm.kube.secrets import read_secret
from mcm.kube.selectors import LabelSelector, Selector
from mcm.sources.base import Access
from mcm.sources.cluster_api.machines import require


class _Identity(Wire, frozen=True):
    spec: Mapping[str, Any] = {}


class _Allowed(Wire, frozen=True):
    names: tuple[str, ...] | None = msgspec.field(name="list", default=None)
    selector: LabelSelector | None = None


class NoReferences:
    """For asking whether a driver takes a kind at all."""

    def _refuse(self, *arguments: object, **options: object) -> NoReturn:
        raise ConfigurationError("there is nothing to read")

    identity = secret = parse_yaml = _refuse


class ClusterReferences:
    """Reads identities and Secrets for a driver, and remembers them to detect changes and redact errors."""

    def __init__(self, access: Access, group: str, namespace: str) -> None:
        self._access, self._group, self._namespace = access, group, namespace
        self.secrets: list[bytes] = []
        self.read: list[object] = []

    def identity(
        self, kind: str, name: str, namespace: str = "", *, admitted_by: str = ""
    ) -> Mapping[str, Any]:
        control = self._access.control
        with _for_drivers():
            resource = require(control, self._group, kind)
            spec = control.get(resource, _Identity, name, namespace).spec
            field = admitted_by or "allowedNamespaces"
            try:
                allowed = (
                    self._selects(spec.get(field)) if admitted_by else self._allowed(kind, spec.get(field))
                )
            except (ValueError, msgspec.ValidationError) as error:
                raise Failure(
                    resource.describe(name, namespace), f"{field} is invalid ({error}); correct it"
                ) from None
            if not allowed:
                message = f"{field} does not admit {self._namespace}; add it or use another identity"
                raise Failure(resource.describe(name, namespace), message)
        self.read.append(spec)
        immutable: Mapping[str, Any] = read_only(spec)
        return immutable

    def secret(self, name: str, namespace: str) -> Mapping[str, bytes]:
        with _for_drivers():
            try:
                secret = read_secret(self._access.control, name, namespace)
            except NotFound:
                if not (self._access.from_files and self._access.ambient):
                    raise
                secret = {}
        self.secrets += secret.values()
        self.read.append(list(secret))
        return secret

    def parse_yaml(self, data: bytes) -> Any:
        try:
            (document,) = parse_documents(data, "the file")
        except Failure:  # its message may quote a password
            raise ValueError("it is not valid YAML") from None
        return document

    def _allowed(self, kind: str, stated: object) -> bool:
        """Whether `allowedNamespaces` admits our namespace. If absent it admits none, and if empty all."""
        if stated is None:
            return False
        allowed = msgspec.convert(stated, _Allowed)
        selector = Selector.of(allowed.selector or LabelSelector())
        if allowed.names is None and not selector.requirements:
            # AWS's provider cannot tell an empty selector from none, and writes one itself. Azure's can.
            return allowed.selector is None or (
                kind.startswith("AWS") and allowed.selector == LabelSelector()
            )
        if self._namespace in (allowed.names or ()):
            return True
        return bool(selector.requirements) and self._matches(selector)

    def _selects(self, stated: object) -> bool:
        selector = Selector.of(msgspec.convert(stated or {}, LabelSelector))
        return not selector.requirements or self._matches(selector)

    def _matches(self, selector: Selector) -> bool:
        return selector.matches(self._access.control.get(NAMESPACES, Object, self._namespace).metadata.labels)


@contextmanager
def _for_drivers() -> Iterator[None]:
    try:
        yield
    except Failure as failure:
        raise ConfigurationError(str(failure)) from None
