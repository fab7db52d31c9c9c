"""The changes of a sweep to one listed resource, each after a last look at it."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from mcm.driver import (
    SWEEP_TAG,
    InUseError,
    RefusedError,
    Resource,
    ResourceKind,
    check_deletion,
    check_resource,
    confirm_deletion,
    parts_to_spare,
)
from mcm_gcp import deletion, stopping
from mcm_gcp.compute import names
from mcm_gcp.compute.client import Client, GoneError
from mcm_gcp.compute.documents import Document, ForwardingRule, Labelled
from mcm_gcp.compute.instance import Instance
from mcm_gcp.inventory.kinds import KINDS
from mcm_gcp.inventory.load_balancers import read_topology
from mcm_gcp.inventory.project import Project
from mcm_gcp.transport import API


class Target:
    def __init__(self, api: API, listed: Resource) -> None:
        """Refuses a resource that this project's inventory cannot have listed, before it reaches a URL."""
        kind = KINDS.get(listed.kind)
        link = names.match_link(listed.id.rsplit("/", 2)[0] if kind and kind.delete_entry else listed.id)
        known = link and kind and link.collection == kind.collection and api.serves(link.project)
        if not (link and kind and known and names.NUMBER.fits(listed.uid)):
            raise RefusedError(f"{listed.id!r} is not a {listed.kind} of {api.project}; list it again")
        self._listed, self._kind, self._project = listed, kind, Project(api)
        noun = f"{listed.kind} {listed.name} of" if kind.delete_entry else listed.kind.replace("vm", "VM")
        self._client: Client[Any] = Client(api, link, kind.shape, noun, listed.uid)

    def delete(self, along: Sequence[Resource]) -> tuple[names.Link, ...]:
        """Delete the resource. Returns the pieces that a forwarding rule leaves behind."""
        if self._listed.kind == ResourceKind.VM:
            self._delete_vm(along)
            return ()
        document = self._client.find()
        if (current := self._find_in(document)) is None or current.deleting:
            return ()
        check_deletion(self._listed, current)
        if self._kind.delete_entry:
            with suppress(GoneError):
                self._kind.delete_entry(self._client, current)
            return ()
        pieces = read_topology(document, self._project).pieces if isinstance(document, ForwardingRule) else ()
        confirm_deletion()
        self._client.delete()
        return pieces

    def stop(self) -> None:
        stopping.stop_instance(
            self._client, lambda found: check_resource(self._listed, self._describe(found))
        )

    def start(self) -> None:
        stopping.start_instance(self._client, confirm_deletion)

    def set_sweep_tag(self, value: str) -> None:
        if not issubclass(self._kind.shape, Labelled):
            raise RefusedError(f"{self._client.subject} cannot carry a label")
        with suppress(GoneError):
            document = self._client.read()
            if value:
                check_resource(self._listed, self._describe(document))
            if document.labels.get(SWEEP_TAG) != (value or None):
                confirm_deletion()
                self._client.set_label(document, SWEEP_TAG, value or None)

    def _delete_vm(self, along: Sequence[Resource]) -> None:
        def read_part(part: Resource) -> Resource | None:
            target = Target(self._client.api, part)
            return target._find_in(target._client.find())

        def last_look(instance: Instance) -> None:
            check_deletion(self._listed, self._describe(instance))

        def disks_to_spare(instance: Instance) -> list[str]:
            return parts_to_spare(self._describe(instance), along, read_part)

        deletion.delete_instance(self._client, last_look, disks_to_spare)

    def _describe(self, document: Document) -> Resource:
        if current := self._find_in(document):
            return current
        raise GoneError(f"{self._client.subject} no longer exists")

    def _find_in(self, document: Document | None) -> Resource | None:
        if document is None:
            return None
        if document.name != self._client.link.name:
            raise RefusedError(f"{self._client.subject} was renamed to {document.name}, so it is left alone")
        described = self._kind.describe(document, self._project)
        return next((each for each in described if each.id == self._listed.id), None)


def delete_pieces(api: API, pieces: Sequence[names.Link]) -> None:
    # If another forwarding rule uses a piece, it needs the later ones too.
    with suppress(InUseError):
        for piece in pieces:
            confirm_deletion()
            Client(api, piece, Document, f"{piece.collection} entry").delete()
