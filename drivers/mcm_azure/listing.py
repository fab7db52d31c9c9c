"""Lists a resource group's VMs and their parts, as compact records."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

from mcm.driver import paginate
from mcm_azure.connection import Client
from mcm_azure.model.place import Place
from mcm_azure.model.records import AzureVM, Kind, Part, part_record, vm_record
from mcm_azure.model.replies import Item, Page, lower_tags


def list_resources(azure: Client, place: Place, kinds: Sequence[Kind]) -> Iterator[AzureVM | Part]:
    """Yield the resources of each kind in turn."""
    # All resources of a pool have the same tags, so they can share one copy.
    shared_tags = lru_cache(maxsize=256)(lower_tags)

    def record(kind: Kind, item: Item) -> AzureVM | Part:
        tags = shared_tags(tuple((item.raw_tags or {}).items()))
        return vm_record(item, tags) if kind is Kind.VM else part_record(kind, item, tags)

    # All kinds are one run of pages, so that each request counts against the rate limit. A token is the
    # index of a kind and a link.
    def fetch(token: str) -> tuple[list[AzureVM | Part], str]:
        number, _, link = token.partition(" ")
        index = int(number or 0)
        kind = kinds[index]
        url = link or azure.url(place.path(kind.resource_type), kind.api_version)
        page = azure.get(url, Page[Item], f"list the {kind.noun}s of resource group {place.group}")
        records = [record(kind, item) for item in page.value]
        if page.next_link:
            return records, f"{index} {page.next_link}"
        return records, str(index + 1) if index + 1 < len(kinds) else ""

    return paginate(fetch)
