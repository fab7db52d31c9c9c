"""A consistent read from an earlier copy and the changes since."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from mcm.kube.api import Change, Forbidden, Named, Size
from mcm.kube.resources import MACHINES
from mcm.kube.watches import Watches
from mcm.kube.watches.catch_up import CatchingUpReader
from mcm.runtime.tasks import Tasks
from mcm.testing import FakeClock, FakeCluster
from mcm.testing.manual_runner import ManualRunner
from tests.support.world import once


class Server(FakeCluster):
    def __init__(self):
        super().__init__(clock := FakeClock())
        self.clock, self.lists, self.lose = clock, 0, lambda change: False
        self.reader = CatchingUpReader(self, clock, large=3)
        for name in "abc":
            self.add_machine(name)

    def list(self, *arguments, **options):
        self.lists += 1
        return super().list(*arguments, **options)

    def watch(self, resource, namespace, since, seconds):
        return (each for each in super().watch(resource, namespace, since, 0) if not self.lose(each))

    def read(self, namespace=""):
        """Reads, checks the result against a list, and returns how many lists that took."""
        self.lists = 0
        items = self.reader.list(MACHINES, Named, namespace).items
        assert set(items) == set(self._store.list(MACHINES, Named, namespace).items)
        return self.lists

    def change(self):
        self.add_machine("new"), self.add_machine("a", phase="Failed"), self.remove_machine("b")
        self.add_secret("another-kind", {})


@pytest.fixture
def server():
    server = Server()
    assert server.read() == 1
    return server


def test_only_the_changes_are_read(server):
    assert server.read() == 0
    server.change()
    assert server.read() == 0


def test_a_small_kind_is_simply_listed(server):
    server.remove_machine("a"), server.read()
    assert server.read() == 1


def test_changes_after_the_version_that_was_asked_for_do_not_spoil_the_count(server):
    server.change()
    server.on_call(once(lambda *_: server.add_machine("later"), lambda verb, kind: verb == "watch"))
    server.lists = 0

    names = {each.metadata.name for each in server.reader.list(MACHINES, Named).items}

    assert (names, server.lists) == ({"a", "c", "new"}, 0)


FAULTS = {
    "compacted": lambda server: server.compact(),
    "no watch permission": lambda server: server.fail("watch", error=Forbidden("machines", "denied")),
    "stalled": lambda server: setattr(server, "lose", lambda change: True),
    "no bookmark": lambda server: setattr(server, "lose", lambda change: change.type == "BOOKMARK"),
    "a lost event": lambda server: setattr(server, "lose", lambda change: change.type == "DELETED"),
    "restored storage": lambda server: setattr(server, "size", lambda *_: Size(3, "2")),
    "no count": lambda server: setattr(server, "size", lambda *_: None),
    "odd versions": lambda server: setattr(server, "size", lambda *_: Size(3, "abc")),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_without_a_proof_the_objects_are_listed(server, fault):
    server.change()
    FAULTS[fault](server)

    assert server.read() == 1


def test_a_copy_that_is_not_used_is_dropped(server):
    server.clock.advance(901)
    server.reader.drop_copies()

    assert server.read() == 1


@pytest.mark.parametrize(
    ("watched", "elsewhere", "lists"), [("", 1, 0), ("default", 0, 0), ("default", 1, 1)]
)
def test_a_watchs_cache_serves_as_the_copy_even_if_it_has_stalled(watched, elsewhere, lists):
    server = Server()
    for number in range(20):
        server.add_machine(f"m{number}")
    tasks = Tasks(server.clock, runner := ManualRunner(server.clock))
    server.reader.watches = Watches(server, tasks, watched)
    server.reader.watches.subscribe(tasks, MACHINES, Named, lambda old, new: None)
    runner.run(runner.jobs[0])
    server.change()
    if elsewhere:
        server.in_namespace("other").add_machine("theirs")

    assert server.read() == lists


def test_a_change_whose_version_is_not_a_number_leads_to_a_list(server, monkeypatch):
    server.change()
    bookmark = Change(type="BOOKMARK", resource_version="", body=b"{}")
    monkeypatch.setattr(server, "watch", lambda *_: (each for each in [bookmark]))

    assert server.read() == 1


def test_a_read_waits_for_a_watchs_first_list_instead_of_listing_beside_it(monkeypatch):
    server, waiting = Server(), threading.Event()
    tasks = Tasks(server.clock, runner := ManualRunner(server.clock))
    server.reader.watches = Watches(server, tasks)
    server.reader.watches.subscribe(tasks, MACHINES, Named, lambda old, new: None)
    monkeypatch.setattr(server.clock, "sleep", lambda _: waiting.set())
    with ThreadPoolExecutor(1) as threads:
        reads = []
        server.on_call(once(lambda *_: (reads.append(threads.submit(server.read)), waiting.wait(60))))

        runner.run(runner.jobs[0])

        assert (waiting.is_set(), reads[0].result()) == (True, 0)
