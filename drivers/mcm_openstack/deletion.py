"""Deletes a server that has passed its last look, and single ports and volumes."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from mcm.driver import DriverError, InUseError, RefusedError, confirm_deletion, was_made_with_vm
from mcm_openstack import marks
from mcm_openstack.connection import COMPUTE, Collection, Region
from mcm_openstack.errors import BadRequestError, ConflictError, NotFoundError
from mcm_openstack.listing import watch_server
from mcm_openstack.locking import lock_lifted
from mcm_openstack.wire import SERVERS, Port, Server, Volume

_CHANGES_ATTACHMENTS = "2.85"


def may_go_with(server: Server, volume: Volume) -> bool:
    """Gardener and Cluster API name a server's volumes after it. Those that Nova makes have no name."""
    if marks.is_kept(volume) or marks.is_persistent(volume):
        return False
    if volume.name:
        return f"{volume.name}-".startswith(f"{server.name}-")
    return was_made_with_vm(volume.created, server.created)


def delete_server(region: Region, server: Server, ports: Sequence[Port], spared: Iterable[str]) -> None:
    """Delete a server, but not the volumes in `spared`, which Nova would delete along with it."""
    if server.task == "scheduling":
        raise RefusedError(f"server {server.id} is being scheduled, and until then Nova hides its volumes")
    for port in ports:
        # Nova deletes the ports that it made itself, which have no name, and cannot be told not to.
        if not port.name and marks.is_kept(port):
            raise RefusedError(f"Nova would delete the kept port {port.id} too; remove the tag or the port")
    confirm_deletion()
    with lock_lifted(region, server, for_good=True):
        for volume in spared:
            _keep_volume(region, server, volume)
        confirm_deletion()
        with suppress(NotFoundError):
            region.send(COMPUTE, "DELETE", SERVERS.path(server.id))


def wait_until_gone(region: Region, server: Server) -> bool:
    """Wait up to a minute for a deletion, which Nova accepts long before it frees the ports and volumes."""
    return None in watch_server(region, server.id)


def delete(region: Region, kind: Collection[Any], id: str) -> None:
    confirm_deletion()
    try:
        with suppress(NotFoundError):
            region.send(kind.service, "DELETE", kind.path(id))
    except (BadRequestError, ConflictError):
        users = "an attachment or a snapshot" if kind.singular == "volume" else "another resource"
        raise InUseError(f"{kind.singular.replace('_', ' ')} {id} is still in use by {users}") from None


def _keep_volume(region: Region, server: Server, volume: str) -> None:
    body = {"volumeAttachment": {"volumeId": volume, "delete_on_termination": False}}
    path = f"{SERVERS.path(server.id)}/os-volume_attachments/{volume}"
    try:
        region.send(COMPUTE, "PUT", path, body, version=_CHANGES_ATTACHMENTS)
    except DriverError as error:
        raise RefusedError(
            f"volume {volume} must outlive server {server.id}, and Nova could not be told so ({error})"
        ) from None
