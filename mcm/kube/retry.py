"""Repeats a write that lost a race with another writer."""

from collections.abc import Callable
from typing import TypeVar

from mcm.kube.api import Conflict

Stored = TypeVar("Stored")
Result = TypeVar("Result")
ATTEMPTS = 10


def retry_on_conflict(
    stored: Stored, write: Callable[[Stored], Result], read_again: Callable[[], Stored]
) -> Result:
    """Call `write(stored)`, and after each Conflict call it with what `read_again` returns.

    Either may raise to give up. The Conflict of the last attempt is raised.
    """
    for _ in range(ATTEMPTS - 1):
        try:
            return write(stored)
        except Conflict:
            stored = read_again()
    return write(stored)
