"""Finds the subscriptions that a login can see."""

from mcm.driver import paginate
from mcm_azure.connection import LISTING_SECONDS, Connection
from mcm_azure.model.replies import Page, Text, Wire


class _Subscription(Wire, frozen=True):
    subscription_id: Text
    state: str = ""


class _Subscriptions(Page[_Subscription], forbid_unknown_fields=False):
    """This list also has a `count`."""


def list_subscriptions(connection: Connection) -> list[str]:
    """One that is past due or warned still runs and is billed, so it counts as active."""
    azure = connection.client(LISTING_SECONDS)

    def fetch(link: str) -> tuple[list[_Subscription], str | None]:
        url = link or azure.url("/subscriptions", "2022-12-01")
        page = azure.get(url, _Subscriptions, "list the subscriptions")
        return page.value, page.next_link

    active = (each for each in paginate(fetch) if each.state.lower() not in ("disabled", "deleted"))
    return sorted({each.subscription_id.lower() for each in active})
