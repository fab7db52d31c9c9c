"""The driver's own errors, apart from the code that needs botocore to raise them."""

from mcm.driver import UnavailableError


class NotFoundError(UnavailableError):
    """The resource does not exist. Only a call about that one resource may count this as a success."""


class UnreadableReplyError(Exception):
    """Says what was wrong with a reply without quoting it, because it could echo a credential."""
