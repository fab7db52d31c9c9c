"""Reads claims in whichever namespaces RBAC lets us."""

import structlog

from mcm.kube.api import Forbidden, Listing, Resource, T
from mcm.sources.base import Access


class WidestReader:
    """Lists all namespaces, whichever is asked for; our own alone if we may not; if `optional`, even none."""

    def __init__(self, access: Access, *, optional: bool = False) -> None:
        self._control, self._optional = access.control, optional and not access.require_all
        self._places = ("", access.namespace) if access.namespace and not access.require_all else ("",)
        self._refused: set[str] = set()
        self._granted: set[tuple[str, str]] = set()

    def find(self, group: str, kind: str) -> Resource | None:
        return self._control.find(group, kind)

    def get(self, resource: Resource, into: type[T], name: str, namespace: str = "") -> T:
        return self._control.get(resource, into, name, namespace)

    def list(self, resource: Resource, into: type[T], namespace: str = "", *, labels: str = "") -> Listing[T]:
        for place in self._places:
            try:
                listing = self._control.list(resource, into, place, labels=labels)
            except Forbidden as refusal:
                # Rejected credentials (a subclass), and access that we once had, are faults. A fault must
                # not hide a claim.
                fault = type(refusal) is not Forbidden or (resource.qualified, place) in self._granted
                if fault or (place == self._places[-1] and not self._optional):
                    raise
                if resource.qualified not in self._refused:
                    self._refused.add(resource.qualified)
                    structlog.get_logger().warning(
                        "other namespaces' claims are not seen", cause=str(refusal)
                    )
            else:
                self._granted.add((resource.qualified, place))
                return listing
        return Listing((), "")
