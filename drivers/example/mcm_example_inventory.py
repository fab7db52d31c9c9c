"""A read-only inventory of the made-up cloud, for `mcm audit --provider=example`."""

import os
from collections.abc import Iterator, Mapping, Set
from types import MappingProxyType

from mcm_example import ExampleDriver

from mcm import driver as mcm


@mcm.hookimpl
def mcm_inventory(provider: str) -> mcm.Inventory | None:
    return ExampleInventory() if provider == "example" else None


class ExampleInventory:
    lists_by_region = False
    kinds = (mcm.ResourceKind.VM,)

    def __init__(self) -> None:
        endpoint, token = (os.environ.get(f"MCM_EXAMPLE_{name}", "") for name in ("ENDPOINT", "TOKEN"))
        self._api = ExampleDriver(endpoint, token, tag="")

    def account_id(self) -> str:
        return self._api.location.account

    def list_regions(self) -> list[str]:
        return ["main"]

    def list_resources(self, kind: str, region: str) -> Iterator[mcm.Resource]:
        for server in mcm.paginate(self._api.fetch_page):
            marks = (tag for tag in server["tags"] if tag.startswith("cluster/"))
            yield mcm.Resource(
                id=str(server["id"]),
                kind=kind,
                region="main",
                name=server["name"],
                uid=str(server["id"]),
                provider_id=f"example:///{server['id']}",
                tags=MappingProxyType(dict.fromkeys(server["tags"], "")),
                clusters=tuple(sorted(tag.removeprefix("cluster/") for tag in marks)),
                state=mcm.PowerState.RUNNING if server["running"] else mcm.PowerState.STOPPED,
                charges=(mcm.Charge("server"),),
            )

    def list_prices(self, kind: str, region: str, items: Set[str]) -> Mapping[str, float]:
        return {"server": 0.01 * mcm.HOURS_PER_MONTH}
