"""Stops and starts a server that has passed its last look. Nova answers 409 to a repeated request."""

from mcm.driver import PowerState, RefusedError, UnavailableError, UnstoppableError, confirm_deletion
from mcm_openstack.connection import Region
from mcm_openstack.listing import watch_server
from mcm_openstack.locking import lock_lifted, run_action
from mcm_openstack.wire import Server


def stop(region: Region, server: Server) -> None:
    if server.state is not PowerState.RUNNING or server.deleting:
        return
    if server.status in ("PAUSED", "SUSPENDED") or (server.status == "ERROR" and not server.launched_at):
        raise UnstoppableError(f"Nova cannot stop server {server.id} in the state {server.status}")
    if server.status == "BUILD":  # Nova would answer 404, as if it were gone
        raise RefusedError(f"server {server.id} is still being built; it can be stopped once that is done")
    confirm_deletion()
    with lock_lifted(region, server):
        confirm_deletion()
        run_action(region, server, "os-stop")


def start(region: Region, id: str, server: Server | None) -> None:
    """Return once the server runs. Nova can accept a start, and then leave the server shut off."""
    if server is None or server.deleting or server.state is PowerState.STOPPING:
        raise RefusedError(f"server {id} is gone or still stopping, so it cannot be started")
    if server.state is PowerState.STOPPED:
        confirm_deletion()
        with lock_lifted(region, server):
            run_action(region, server, "os-start")
    elif server.task != "powering-on":
        return
    ended = next((now for now in watch_server(region, id) if not now or now.task != "powering-on"), None)
    if ended is None or ended.status != "ACTIVE":
        raise UnavailableError(f"server {id} has not come up; see `openstack server event list {id}`")
