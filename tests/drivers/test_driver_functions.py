"""The functions that mcm.driver offers to all drivers."""

import itertools
from dataclasses import replace

import pytest

from mcm.driver import (
    KEEP_TAG,
    VM,
    PowerState,
    Protection,
    RefusedError,
    UnavailableError,
    check_last_look,
    confirm_deletion,
    paginate,
    read_reply,
)
from mcm.driver.calls import MAX_PAGES, MAX_REPLY_BYTES, CallControl, current_call

LISTED = VM(provider_id="fake:///1", machine_name="leaked", uid="1")


@pytest.fixture
def in_call():
    """Makes the rest of the test a driver call under mcm's control."""
    tokens = []
    yield lambda **control: tokens.append(current_call.set(CallControl(**control)))
    for token in reversed(tokens):
        current_call.reset(token)


def endless_pages(fetched):
    return lambda token: (fetched.append(token) or [], str(len(fetched)))


@pytest.mark.parametrize("last_token", ["", None])
def test_only_an_empty_token_ends_a_list(last_token):
    pages = {"": ([1, 2], "a"), "a": ([], "b"), "b": ([3], last_token)}
    assert list(paginate(pages.__getitem__)) == [1, 2, 3]


def test_each_page_after_the_first_waits_for_the_rate_limit(in_call):
    steps, tokens = [], {"": "a", "a": "b", "b": ""}
    in_call(wait_for_rate_limit=lambda: steps.append("wait"))
    steps.extend(paginate(lambda token: ([f"page {token}"], tokens[token])))
    assert steps == ["page ", "wait", "page a", "wait", "page b"]


@pytest.mark.parametrize("tokens", [{"": "a", "a": "a"}, {"": "a", "a": "b", "b": "a"}])
def test_a_repeated_token_fails_the_list(tokens):
    with pytest.raises(UnavailableError, match="circle"):
        list(paginate(lambda token: ([], tokens[token])))


def test_ever_new_tokens_fail_the_list_at_the_page_limit():
    fetched = []
    with pytest.raises(UnavailableError, match="over 10,000 pages"):
        list(paginate(endless_pages(fetched)))
    assert len(fetched) == MAX_PAGES


def test_no_page_is_fetched_after_the_deadline(in_call):
    fetched = []
    in_call(expired=lambda: len(fetched) >= 3)
    with pytest.raises(UnavailableError, match="deadline"):
        list(paginate(endless_pages(fetched)))
    assert len(fetched) == 3


def test_a_reply_is_the_sum_of_its_chunks():
    assert (read_reply([b"a", b"", b"bc"]), read_reply([])) == (b"abc", b"")


def test_a_reply_that_never_ends_fails_at_the_size_limit():
    chunk, count = bytes(2**20), itertools.count()
    with pytest.raises(UnavailableError, match="larger than 64 MiB"):
        read_reply(chunk for _ in count)
    assert next(count) == MAX_REPLY_BYTES // len(chunk) + 1


def test_a_reply_that_trickles_fails_at_the_deadline(in_call):
    read = []
    in_call(expired=lambda: len(read) >= 3)
    with pytest.raises(UnavailableError, match="deadline"):
        read_reply(read.append(number) or b"." for number in itertools.count())
    assert len(read) == 3


@pytest.mark.parametrize(
    ("control", "cause"),
    [
        ({"refusal": lambda: "the lease is lost"}, "the lease is lost"),
        ({"expired": lambda: True}, "deadline"),
    ],
)
def test_mcm_can_call_a_deletion_off(in_call, control, cause):
    confirm_deletion()
    in_call(**control)
    with pytest.raises(RefusedError, match=cause):
        confirm_deletion()


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        (None, "no longer has the cluster's tags"),
        ({"protected": True}, "is protected"),
        ({"protected": True, "protection": Protection.KEEP_TAG}, f"has the keep tag {KEEP_TAG}"),
        ({"protected": True, "protection": Protection.DELETION_PROTECTION}, "has the cloud's deletion prot"),
        ({"protected": True, "protection": Protection.NOT_A_WORKER}, "is not a worker"),
        ({"owner": "a scaling group"}, "belongs to a scaling group"),
        ({"machine_name": "worker-1"}, "was renamed to 'worker-1'"),
    ],
)
def test_the_last_look_refuses_only_a_change_that_matters(changes, cause):
    check_last_look(LISTED, replace(LISTED, size="large", state=PowerState.STOPPED, tags={"team": "a"}))
    with pytest.raises(RefusedError, match=f"VM fake:///1 {cause}"):
        check_last_look(LISTED, changes and replace(LISTED, **changes))
