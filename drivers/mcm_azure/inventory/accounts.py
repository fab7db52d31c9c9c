"""Finds the subscriptions that a login can see."""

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
    url = azure.url("/subscriptions", "2022-12-01")
    listed = azure.list_pages(url, _Subscriptions, "list the subscriptions")
    active = (each for each in listed if each.state.lower() not in ("disabled", "deleted"))
    return sorted({each.subscription_id.lower() for each in active})
