"""Replies and listings that never end."""

import itertools
from contextlib import contextmanager

import pytest

from mcm.driver import UnavailableError
from mcm.driver.calls import CallControl, current_call
from tests.support.clouds.ec2 import EC2, action
from tests.support.clouds.ec2_drivers import TAGS, gardener_driver, names
from tests.support.clouds.ec2_xml import ec2_reply

TOKEN = "aGVhZGVy.Y2xhaW1z.c2lnbmF0dXJl"


@pytest.fixture
def ec2(ec2):
    ec2.add_instance("worker", TAGS)
    return ec2


@contextmanager
def controlled(**control):
    reset = current_call.set(CallControl(**control))
    try:
        yield
    finally:
        current_call.reset(reset)


def test_a_reply_that_trickles_ends_at_the_deadline(ec2):
    driver = gardener_driver(ec2.secret)
    [vm] = driver.list_vms()
    for call in (lambda: names(driver), lambda: driver.delete_vm(vm)):
        fault = ec2.trickle(interval=0.05)
        with controlled(expired=fault.reached.is_set), pytest.raises(UnavailableError, match="deadline"):
            call()
    assert names(driver) == ["worker"]


@pytest.mark.parametrize("ambient", [False, True])
def test_a_reply_of_sts_that_trickles_ends_at_the_deadline(ec2, ambient, monkeypatch, tmp_path):
    arn = ec2.add_role("mcm", trusts=TOKEN)
    (tmp_path / "token").write_text(TOKEN)
    monkeypatch.setenv("AWS_ROLE_ARN", arn)
    monkeypatch.setenv("AWS_WEB_IDENTITY_TOKEN_FILE", str(tmp_path / "token"))
    driver = gardener_driver({} if ambient else {"roleARN": arn, "token": TOKEN}, ambient=ambient)
    fault = ec2.trickle(interval=0.05, when=action("AssumeRoleWithWebIdentity"))

    with controlled(expired=fault.reached.is_set), pytest.raises(UnavailableError, match="deadline"):
        names(driver)
    assert ec2.listings == 0
    assert names(driver) == ["worker"]


@pytest.mark.parametrize("status", [200, 503])
def test_a_reply_without_end_is_cut_off_at_the_size_limit(ec2, status):
    driver = gardener_driver(ec2.secret)
    ec2.endless(status=status)
    with pytest.raises(UnavailableError, match="larger than 64 MiB"):
        names(driver)
    assert names(driver) == ["worker"]


def test_empty_pages_with_ever_new_tokens_are_rate_limited_and_end_at_the_deadline(ec2, monkeypatch):
    tokens, waits = itertools.count(), []
    page = b"<reservationSet/><nextToken>%d</nextToken>"
    monkeypatch.setattr(ec2, "handle", lambda request: ec2_reply("DescribeInstances", page % next(tokens)))

    with (
        controlled(wait_for_rate_limit=lambda: waits.append(1), expired=lambda: len(waits) >= 5),
        pytest.raises(UnavailableError, match="deadline"),
    ):
        names(gardener_driver(ec2.secret))
    assert len(ec2.requests) == 5


def test_uses_the_proxy_of_the_environment(ec2, monkeypatch):
    with EC2() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        assert names(gardener_driver(proxy.secret)) == []
        assert (proxy.listings, ec2.listings) == (1, 0)
