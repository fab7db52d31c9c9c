"""How a driver keeps in touch with mcm during a call: before it destroys anything, and before each page.

mcm cannot interrupt a thread. These functions let it end a call that it has given up or no longer wants.
"""

from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeVar

from mcm.driver.errors import RefusedError, UnavailableError

T = TypeVar("T")

MAX_PAGES = 10_000
MAX_REPLY_BYTES = 64 * 2**20


@dataclass(frozen=True, slots=True, kw_only=True)
class CallControl:
    """mcm's side of one driver call. Drivers use it only through the functions below."""

    refusal: Callable[[], str] = lambda: ""
    """Why the call must not destroy anything any more; empty if it may."""
    expired: Callable[[], bool] = lambda: False
    wait_for_rate_limit: Callable[[], None] = lambda: None


current_call: ContextVar[CallControl] = ContextVar("current_call")
"""mcm sets it in the thread that makes the call. A driver's own threads need a copy of the context."""

_OUTSIDE_MCM = CallControl()


def confirm_deletion() -> None:
    """Ask mcm whether to go ahead, just before the first request that deletes, stops or unlocks anything.

    A last look can stall. This raises RefusedError if mcm has meanwhile given the call up, lost its lease or
    changed its verdict. Outside mcm it does nothing.
    """
    call = current_call.get(_OUTSIDE_MCM)
    if refusal := "its deadline has passed" if call.expired() else call.refusal():
        raise RefusedError(f"the deletion was called off, as {refusal}; the next pass judges the VM afresh")


def paginate(fetch: Callable[[str], tuple[Iterable[T], str | None]]) -> Iterator[T]:
    """Yield the items of all pages. `fetch(token)` returns a page's items and the next page's token.

    The first token is empty, and only an empty token ends the list: a short or empty page does not. Each
    further page waits for the account's rate limit. A list that repeats a token, has more than MAX_PAGES
    pages or outlasts mcm's deadline raises UnavailableError.
    """
    call, token = current_call.get(_OUTSIDE_MCM), ""
    seen: set[int] = set()  # hashes, because a token can be of any size
    while True:
        items, next_token = fetch(token)
        yield from items
        if not next_token:
            return
        if hash(next_token) in seen:
            raise UnavailableError("the cloud's pages go round in a circle; check for a proxy in between")
        seen.add(hash(next_token))
        if len(seen) >= MAX_PAGES:
            raise UnavailableError(
                f"the cloud's list has over {MAX_PAGES:,} pages; check for a proxy in between"
            )
        call.wait_for_rate_limit()
        _require_in_time(call)
        token = next_token


def read_reply(chunks: Iterable[bytes]) -> bytes:
    """Join the chunks of one reply. Raises UnavailableError past MAX_REPLY_BYTES or mcm's deadline.

    A socket's time-out applies to each read, so it does not end a reply that trickles. Pass chunks as they
    arrive, for example from `read1`.
    """
    call, body = current_call.get(_OUTSIDE_MCM), bytearray()
    for chunk in chunks:
        body += chunk
        if len(body) > MAX_REPLY_BYTES:
            raise UnavailableError(
                f"the cloud's reply is larger than {MAX_REPLY_BYTES >> 20} MiB; check for a proxy in between"
            )
        _require_in_time(call)
    return bytes(body)


def _require_in_time(call: CallControl) -> None:
    if call.expired():
        raise UnavailableError("the call has outlasted its deadline; check the way to the cloud's API")
