"""Readers that fail when a kind or a permission disappears, instead of returning fewer objects."""

from typing import Unpack

import structlog

from mcm.kube.api import ApiError, Forbidden, Listing, ListOptions, Reader, Resource, T
from mcm.sources.base import Access


class KnownKinds:
    """Treats it as an error when a kind that was installed is no longer served.

    Discovery can answer 404 for a moment, and that must not hide the kind's Machines.
    """

    def __init__(self, control: Reader) -> None:
        self._control = control
        self._seen: set[tuple[str, str]] = set()

    def find(self, group: str, kind: str) -> Resource | None:
        if resource := self._control.find(group, kind):
            self._seen.add((group, kind))
        elif (group, kind) in self._seen:
            fix = "check the API server, or restart mcm if the CRD was removed on purpose"
            raise ApiError(f"{kind}.{group}", f"the CRD is not installed, but it was earlier; {fix}")
        return resource

    def get(self, resource: Resource, into: type[T], name: str, namespace: str = "") -> T:
        return self._control.get(resource, into, name, namespace)

    def list(
        self, resource: Resource, into: type[T], namespace: str = "", **options: Unpack[ListOptions]
    ) -> Listing[T]:
        return self._control.list(resource, into, namespace, **options)


class WidestReader(KnownKinds):
    """Lists all namespaces, whichever one is asked for.

    If RBAC has never allowed that, it lists our own namespace. If that is refused too and the reader is
    `optional`, the list is empty. Losing access that it once had is always an error.
    """

    def __init__(self, access: Access, *, optional: bool = False) -> None:
        super().__init__(access.control)
        self._optional = optional and not access.require_all
        self._places = ("", access.namespace) if access.namespace and not access.require_all else ("",)
        self._hidden = access.hidden
        self._granted: set[tuple[str, str]] = set()

    def list(
        self, resource: Resource, into: type[T], namespace: str = "", **options: Unpack[ListOptions]
    ) -> Listing[T]:
        for place in self._places:
            try:
                listing = self._control.list(resource, into, place, **options)
            except Forbidden as refusal:
                bad_credentials = type(refusal) is not Forbidden
                lost_access = (resource.qualified, place) in self._granted
                if bad_credentials or lost_access or (place == self._places[-1] and not self._optional):
                    raise
                if resource.qualified not in self._hidden:
                    self._hidden.add(resource.qualified)
                    structlog.get_logger().warning(
                        "other namespaces' claims are not seen", cause=str(refusal)
                    )
            else:
                self._granted.add((resource.qualified, place))
                if not place:
                    self._hidden.discard(resource.qualified)
                return listing
        return Listing((), "")
