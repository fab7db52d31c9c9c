"""Lists and reads servers, so that the outage of a cell is a failure and never "no servers".

Nova answers 200 and leaves out a cell that is down. Only a request with no filter, limit or marker shows that
cell's servers, as stubs without a name. So no listing here has a filter.
"""

import time
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime

import msgspec

from mcm.driver import UnavailableError, paginate
from mcm_openstack.connection import COMPUTE, Region
from mcm_openstack.wire import SERVER_NAMES, SERVERS, Server, Wire

_MOST_MISSED = 50
_PAUSES = (0.2, 0.2, 0.3, 0.5, 1, 1, 2, 2, 3, 5, 5, 10, 10, 10, 10)


def list_servers(region: Region) -> list[Server]:
    first, marker = region.fetch_page(SERVERS, {})
    _refuse_stubs(first)
    found = {each.id: each for each in first}
    if marker:
        rest = paginate(lambda later: region.fetch_page(SERVERS, {"marker": later or marker}))
        found |= {each.id: each for each in rest}
        found |= {each.id: each for each in _find_missed(region, found)}
    _refuse_stubs(found.values())
    return [each for each in found.values() if not each.is_gone]


def read_server(region: Region, id: str) -> Server | None:
    """Read one server of the project; None if it is gone. An admin can read other projects' too."""
    server = region.read(SERVERS, id)
    if server is None or server.is_gone:
        return None
    _refuse_stubs([server])
    return server if server.tenant_id == region.connection.project_id else None


def watch_server(region: Region, id: str) -> Iterator[Server | None]:
    """Read a server again and again, for up to a minute."""
    for pause in _PAUSES:
        yield read_server(region, id)
        time.sleep(pause)


class _Action(msgspec.Struct):
    action: str
    request_id: str
    start_time: datetime


class _Actions(msgspec.Struct, rename="camel"):
    instance_actions: list[_Action]
    links: list[object] = []


def read_last_start(region: Region, server: Server) -> datetime | None:
    """When a server was last started. Only the list of its actions shows that, the latest first."""

    def fetch(marker: str) -> tuple[list[_Action], str]:
        path = f"{SERVERS.path(server.id)}/os-instance-actions"
        page: _Actions = region.get(COMPUTE, path, _Actions, {"marker": marker} if marker else {})
        return page.instance_actions, page.instance_actions[-1].request_id if page.links else ""

    starts = (each for each in paginate(fetch) if each.action in ("start", "reboot", "unshelve", "rebuild"))
    return next((each.start_time.replace(tzinfo=UTC) for each in starts), None)


def _find_missed(region: Region, found: Iterable[str]) -> list[Server]:
    """A later page shows no stubs, so compare the pages with a second list, of the names alone."""
    names = list(region.list(SERVER_NAMES))
    _refuse_stubs(names)
    missed = {each.id for each in names}.difference(found)
    if len(missed) > _MOST_MISSED:
        raise UnavailableError(f"Nova left {len(missed)} servers out of its list; check its cells")
    return [server for id in missed if (server := read_server(region, id))]


def _refuse_stubs(servers: Iterable[Wire]) -> None:
    if any(each.name is None for each in servers):
        raise UnavailableError("a cell of Nova is down, so its servers cannot be read; wait until it is back")
