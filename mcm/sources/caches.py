"""The reads that can lag. They may show that a VM is claimed, but never that it is not."""

from typing import Any

from mcm.kube.api import CheapReads, Resource, T
from mcm.kube.watches import Watches
from mcm.model import RUNNING, Machine, Snapshot


class Caches:
    def __init__(self, server: object = None) -> None:
        self._server = server
        self.watches: Watches | None = None
        """Those of the current term as leader."""

    def has(self, group: str, kind: str) -> bool:
        """Whether a watch has listed this kind."""
        return self.watches is not None and self.watches.has_listed(group, kind)

    def watched(self, resource: Resource, into: type[T], namespace: str) -> tuple[T, ...] | None:
        """A namespace's objects in the watch's cache; None if there is no such cache."""
        listing = self.watches.cached(resource, into, namespace) if self.watches else None
        return listing.items if listing else None

    def claims_by_id(self, resource: Resource, namespace: str, labels: str = "") -> Snapshot | None:
        """The Machines that have a provider ID, from columns of the server's cache. Raises Failure.

        That costs the server a fiftieth of a list. It is None if the CRD lacks the ID's or the Node's.
        """
        if not isinstance(self._server, CheapReads):
            return None
        rows: list[dict[str, Any]] = self._server.cached_columns(resource, namespace, labels=labels)
        machines = tuple(
            Machine(
                name=str(row.get("name", "")),
                provider_id=row["providerid"].strip(),
                phase=RUNNING,
                node_name=str(row.get("node") or row.get("nodename") or ""),
            )
            for row in rows
            if row.get("providerid")
            and isinstance(row["providerid"], str)
            and row.keys() & {"node", "nodename"}
        )
        return Snapshot(machines=machines, nodes=None, complete=False) if machines else None
