"""mcm's lock on a server: Nova's lock, with LOCK_MARK as its reason. A copy of a server inherits neither."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from mcm.driver import LOCK_MARK, DriverError, Lock, RefusedError
from mcm_openstack.connection import COMPUTE, Region
from mcm_openstack.listing import read_server
from mcm_openstack.wire import SERVERS, Server


def lock_of(server: Server) -> Lock:
    if not server.locked:
        return Lock.NONE
    return Lock.OURS if server.locked_reason == LOCK_MARK else Lock.FOREIGN


def lock(region: Region, server: Server) -> Lock:
    if server.locked:
        return lock_of(server)
    if server.status == "BUILD":  # Nova answers 500 until the server has a cell
        raise RefusedError(f"server {server.id} is still being built; it can be locked once that is done")
    _set_lock(region, server)
    # If a person has locked it meanwhile, Nova accepts the request and keeps their reason.
    current = read_server(region, server.id)
    return lock_of(current) if current else Lock.NONE


def unlock(region: Region, server: Server) -> None:
    run_action(region, server, "unlock")


@contextmanager
def lock_lifted(region: Region, server: Server, *, for_good: bool = False) -> Iterator[None]:
    """Lift mcm's lock, which refuses a member's every change, and set it again afterwards.

    With `for_good`, it is set again only after a failure. A person's lock is refused here, because Nova lets
    an admin through it.
    """
    if lock_of(server) is Lock.FOREIGN:
        raise RefusedError(f"server {server.id} has a lock that mcm did not set; ask who needs it")
    if not server.locked:
        yield
        return
    try:
        unlock(region, server)
        yield
    except BaseException:
        with suppress(DriverError):
            _set_lock(region, server)
        raise
    if not for_good:
        _set_lock(region, server)


def run_action(region: Region, server: Server, name: str, arguments: object = None) -> None:
    region.send(COMPUTE, "POST", f"{SERVERS.path(server.id)}/action", {name: arguments})


def _set_lock(region: Region, server: Server) -> None:
    run_action(region, server, "lock", {"locked_reason": LOCK_MARK})
