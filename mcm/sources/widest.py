"""Reads claims in whichever namespaces RBAC lets us."""

from mcm.kube.api import Forbidden, Listing, Reader, Resource, T


class WidestReader:
    """Lists all namespaces, whichever is asked for; `home` alone if we may not; if `optional`, even none."""

    def __init__(self, control: Reader, home: str, *, optional: bool = False) -> None:
        self._control, self._optional = control, optional
        self._places = ("", home) if home else ("",)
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
            else:
                self._granted.add((resource.qualified, place))
                return listing
        return Listing((), "")
