"""What the API client does when the server is busy."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import urllib3

from mcm.kube.api import ApiError, Named, Throttled
from mcm.kube.fenced import FencedClient
from mcm.kube.lease import Elector, LeaseSettings
from mcm.kube.resources import MACHINES
from mcm.kube.server import ApiServer
from mcm.kube.transport import Connection
from mcm.runtime.ratelimit import RateLimit
from mcm.testing import FakeClock
from tests.support.clouds.server import Reply, Server

CALLS = {
    "get": lambda client: client.get(MACHINES, Named, "a", "default"),
    "list": lambda client: client.list(MACHINES, Named),
    "create": lambda client: client.create(MACHINES, {"metadata": {"name": "a"}}, "default"),
    "patch": lambda client: client.patch(MACHINES, "a", {}, "default"),
    "delete": lambda client: client.delete(MACHINES, "a", "default"),
}


class BusyServer(Server):
    def handle(self, request):
        body = {
            "kind": "MachineList",
            "metadata": {"name": "a"},
            "items": [],
            "spec": {"holderIdentity": "us"},
        }
        return Reply(200, json.dumps(body))

    def connect(self, *, renew):
        return Connection(self.url, urllib3.PoolManager(), str)

    def throttle(self, retry_after, **options):
        self.fail(Reply(429, "{}", {"Retry-After": retry_after}), **options)


@pytest.fixture
def server():
    with BusyServer() as started:
        yield started


@pytest.fixture
def clock():
    return FakeClock()


@pytest.mark.parametrize("verb", CALLS)
def test_a_request_is_sent_again_after_the_time_that_the_server_names(server, clock, verb):
    server.throttle("7", times=2)

    CALLS[verb](ApiServer(server, clock))

    assert (len(server.requests), clock.monotonic()) == (3, 14)


@pytest.mark.parametrize(
    ("retry_after", "requests", "waited"), [("20", 2, 20), ("9" * 400, 1, 0), ("0", 5, 2), ("soon", 5, 2)]
)
def test_waits_and_attempts_are_bounded(server, clock, retry_after, requests, waited):
    server.throttle(retry_after, times=None)

    with pytest.raises(Throttled, match="answered 429"):
        CALLS["get"](ApiServer(server, clock))

    assert (len(server.requests), clock.monotonic()) == (requests, waited)


@pytest.mark.parametrize("verb", ["create", "patch", "delete"])
@pytest.mark.parametrize("wait", ["Retry-After", "rate limit"])
def test_no_write_is_sent_once_the_lease_has_lapsed_during_a_wait(server, clock, verb, wait):
    limit = RateLimit(clock, 0.05, 1) if wait == "rate limit" else None
    client = FencedClient(
        ApiServer(server, clock, limit), lambda: "lapsed" if clock.monotonic() > 10 else "", dry_run=False
    )
    CALLS[verb](client) if limit else server.throttle("11")

    with pytest.raises(ApiError, match="was not written: lapsed"):
        CALLS[verb](client)

    assert len(server.requests) == 1
    assert CALLS["get"](client).metadata.name == "a"


def new_elector(server, clock):
    return Elector(ApiServer(server, clock, timeout=5), clock, "us", LeaseSettings(namespace="default"))


def test_a_throttled_renewal_succeeds_and_its_wait_does_not_extend_the_term(server, clock):
    elector = new_elector(server, clock)
    server.throttle("4", when=lambda request: request.method == "PATCH")

    elector.step()

    assert (clock.monotonic(), elector.term.refusal()) == (4, "")
    clock.advance(6)
    assert elector.term.refusal()


def test_renewals_pause_for_a_wait_that_is_longer_than_their_time_out(server, clock):
    elector = new_elector(server, clock)
    elector.step()
    server.throttle("12")

    for _ in range(6):
        with pytest.raises(Throttled):
            elector.step()
        clock.advance(2)
    assert len(server.requests) == 3
    assert elector.term.refusal()

    elector.step()
    assert elector.term.refusal() == ""


@pytest.mark.parametrize(("installed", "searches"), [(True, 1), (False, 4)])
def test_callers_at_one_time_share_the_discovery_of_a_kind_only_if_it_exists(server, installed, searches):
    served = [{"kind": "Node", "name": "nodes", "namespaced": False}] * installed
    slow = server.hang()
    server.handle = lambda _: Reply(200, json.dumps({"resources": served}))
    client, started = ApiServer(server, FakeClock()), threading.Barrier(5)

    def find(_):
        started.wait()
        return client.find("", "Node")

    with ThreadPoolExecutor(4) as pool:
        found = pool.map(find, range(4))
        started.wait(), slow.reached.wait(), slow.release()

    assert [bool(each) for each in found] == [installed] * 4
    assert len(server.requests) == searches
