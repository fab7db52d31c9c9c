"""Lists a resource group's VMs and their parts, as compact records."""

from collections.abc import Iterator, Sequence

from mcm.driver import paginate
from mcm_azure.connection import Client
from mcm_azure.model.place import Place
from mcm_azure.model.records import AzureVM, Kind, Part, part_record, vm_record
from mcm_azure.model.replies import Item, Page


def list_resources(azure: Client, place: Place, kinds: Sequence[Kind]) -> Iterator[AzureVM | Part]:
    """Yield the resources of each kind in turn."""

    # All kinds are one run of pages, so that each request counts against the rate limit. A token is the
    # index of a kind and a link.
    def fetch(token: str) -> tuple[list[AzureVM | Part], str]:
        number, _, link = token.partition(" ")
        index = int(number or 0)
        kind = kinds[index]
        url = link or azure.url(place.path(kind.resource_type), kind.api_version)
        page = azure.get(url, Page[Item], f"list the {kind.noun}s of resource group {place.group}")
        records = [vm_record(item) if kind is Kind.VM else part_record(kind, item) for item in page.value]
        if page.next_link:
            return records, f"{index} {page.next_link}"
        return records, str(index + 1) if index + 1 < len(kinds) else ""

    return paginate(fetch)
