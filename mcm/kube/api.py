"""The client interface and its errors. A real API server, manifest files and the fake implement it."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, Protocol, TypedDict, TypeVar, Unpack, runtime_checkable

import msgspec

from mcm.errors import Failure

T = TypeVar("T")
NAMESPACE_NAME = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")


@dataclass(frozen=True, slots=True)
class Resource:
    group: str
    version: str
    plural: str
    kind: str
    namespaced: bool = True
    status_subresource: bool = False
    only: str = ""
    """The name of the one object to list and watch, where RBAC may allow no more; empty for all."""
    fields: frozenset[str] | None = field(default=None, compare=False, repr=False)
    """The paths that the server's schema has. `find` reads them only for mcm's own group."""

    @property
    def api_version(self) -> str:
        return f"{self.group}/{self.version}" if self.group else self.version

    @property
    def qualified(self) -> str:
        return f"{self.plural}.{self.group}" if self.group else self.plural

    def describe(self, name: str = "", namespace: str = "") -> str:
        namespace = namespace if self.namespaced else ""
        if name:
            return f"{self.kind} {namespace}/{name}" if namespace else f"{self.kind} {name}"
        return f"{self.qualified} in namespace {namespace}" if namespace else self.qualified


class Wire(msgspec.Struct, frozen=True, rename="camel", gc=False):
    """Base of the types that objects are decoded into. Declare only the fields that you use."""


class OwnerReference(Wire, frozen=True):
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool | None = None


class Identity(Wire, frozen=True):
    name: str
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""


class Meta(Identity, frozen=True):
    generation: int = 0
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None
    labels: Mapping[str, str] = {}
    annotations: Mapping[str, str] = {}
    finalizers: tuple[str, ...] = ()
    owner_references: tuple[OwnerReference, ...] = ()


class Named(Wire, frozen=True):
    """Any object, when only its identity matters."""

    metadata: Identity


class Object(Wire, frozen=True):
    """Any object, when only its metadata matters."""

    metadata: Meta


@dataclass(frozen=True, slots=True)
class Listing(Generic[T]):
    items: tuple[T, ...]
    resource_version: str


@dataclass(frozen=True, slots=True)
class Change:
    type: str
    """ADDED, MODIFIED, DELETED or BOOKMARK."""
    resource_version: str
    body: bytes


class ApiError(Failure):
    """The API server refused a request, or gave no usable answer."""


class NotFound(ApiError):
    """The object does not exist."""


class NotInstalled(ApiError):
    """The kind is not served. This must never be taken to mean that it has no objects."""


class Forbidden(ApiError):
    """Access is denied. Rejected credentials raise the subclass `Unauthorized`."""


class Conflict(ApiError):
    """The object exists already, or changed since it was read."""


class Expired(ApiError):
    """The resource version is too old: list again."""


class Unreachable(ApiError):
    """The server gave no answer, or is unable to serve the request for now."""


class Throttled(Unreachable):
    """The server answered 429, and waiting within the request's time-out did not help."""

    def __init__(self, object: str, retry_after: float) -> None:
        super().__init__(
            object, f"the API server answered 429 (retry after {retry_after:g}s); check its load"
        )
        self.retry_after = retry_after


class Absent(Unreachable):
    """No connection to the server's address could be made."""


class Undecodable(ApiError):
    """A reply or an object does not have the expected form."""


class ListOptions(TypedDict, total=False):
    labels: str
    not_older_than: str
    """A resource version of this kind. The list need show only the writes up to that one.

    The server can then answer from its cache.
    """


class Reader(Protocol):
    """A read is consistent: it shows every write that ended before it began."""

    def find(self, group: str, kind: str) -> Resource | None:
        """Return the served version of a kind, or None if it is not installed."""

    def list(
        self, resource: Resource, into: type[T], namespace: str = "", **options: Unpack[ListOptions]
    ) -> Listing[T]:
        """Return every page, or raise. An empty `namespace` means all namespaces."""

    def get(self, resource: Resource, into: type[T], name: str, namespace: str = "") -> T: ...


class Client(Reader, Protocol):
    def ping(self) -> None:
        """Raises ApiError unless the server answers and can reach its storage."""

    def create(self, resource: Resource, body: Mapping[str, Any], namespace: str = "") -> dict[str, Any]: ...

    def patch(
        self,
        resource: Resource,
        name: str,
        patch: Mapping[str, Any],
        namespace: str = "",
        *,
        version: str = "",
        status: bool = False,
    ) -> dict[str, Any]:
        """Apply a JSON merge patch, to the status subresource if `status` is set.

        With `version` it raises Conflict unless the object still has that resource version. A merge
        patch replaces lists whole, so one that touches a list needs `version`.
        """

    def delete(self, resource: Resource, name: str, namespace: str = "", *, version: str = "") -> None: ...

    def watch(self, resource: Resource, namespace: str, since: str, seconds: int) -> Iterator[Change]:
        """Yield the changes after the resource version `since`, for about `seconds`. Raises Expired."""


@dataclass(frozen=True, slots=True)
class Size:
    count: int
    version: str


@runtime_checkable
class CheapReads(Protocol):
    """Optional for a client: reads that cost the server almost nothing."""

    def size(self, resource: Resource, namespace: str = "") -> Size | None:
        """A consistent read of the number of objects and the resource version; None if it does not say."""

    def cached_columns(
        self, resource: Resource, namespace: str = "", *, labels: str = ""
    ) -> list[dict[str, Any]]:
        """The columns that `kubectl get -o wide` shows, from the server's cache, which can lag.

        The keys are the columns' names in lower case and without spaces.
        """


def decode(body: bytes | msgspec.Raw, into: type[T], resource: Resource) -> T:
    try:
        return msgspec.json.decode(body, type=into)
    except msgspec.DecodeError as error:
        try:
            meta = msgspec.json.decode(body, type=Named).metadata
            name = resource.describe(meta.name, meta.namespace)
        except msgspec.DecodeError:
            name = f"a {resource.kind}"
        raise Undecodable(name, f"cannot be decoded ({error}); correct the object") from None


def schema_fields(schema: Mapping[str, Any], path: str = "") -> frozenset[str]:
    """The paths of all fields of an OpenAPI schema, such as `.status.actions.at`."""
    fields = {
        f"{path}.{name}": each for name, each in schema.get("items", schema).get("properties", {}).items()
    }
    return frozenset(fields).union(*(schema_fields(each, name) for name, each in fields.items()))


def guess_resource(group: str, version: str, kind: str) -> Resource:
    """Make up a Resource for a store that has no discovery and identifies kinds by group and kind."""
    lower = kind.lower()
    plural = (
        lower + "es" if lower.endswith("s") else lower[:-1] + "ies" if lower.endswith("y") else lower + "s"
    )
    return Resource(group, version, plural, kind)
