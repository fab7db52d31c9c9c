"""The vetoes of each path, and the life of a permit."""

from dataclasses import replace

import pytest

from mcm.cloud.calls import CloudCalls, Timeouts
from mcm.driver import KEEP_TAG, Location
from mcm.errors import Failure
from mcm.model import Binding, Key, ListedVM, Machine, Node, Snapshot
from mcm.runtime.metrics import MetricSet
from mcm.runtime.ratelimit import RateLimits
from mcm.safety.executor import Executor
from mcm.safety.gate import Gate, Refused
from mcm.safety.paths import DELETE_ORPHAN, RELEASE, SWEEP_DELETE, SWEEP_STOP, UNLOCK_ALL, UNLOCK_NAMED
from mcm.safety.vetoes import Evidence
from mcm.testing import FakeClock, FakeDriver


class Bench:
    """A command's gate, whose reads show `self.shows` and take `self.takes` seconds."""

    def __init__(self):
        self.clock, self.driver = FakeClock(), FakeDriver()
        self.shows, self.takes, self.reads = {}, 0, 0
        self.gate = Gate(self.clock, reread=self.read)
        self.executor = Executor(CloudCalls(self.clock, RateLimits(self.clock, 100), MetricSet(), Timeouts()))

    def read(self):
        self.reads += 1
        self.clock.advance(self.takes)
        if isinstance(self.shows, Failure):
            raise self.shows
        return Evidence(now=self.clock.now(), **self.shows)

    def vm(self, name, **fields):
        driver = self.driver
        place = {"object": "pool", "provider": "fake", "scope": "fake", "location": Location(account="a")}
        binding = Binding(**place, fingerprint="", vm_id=driver.vm_id, driver=driver)
        return ListedVM(Key("fake", name, ""), driver.add_machine(f"fake:///{name}", name, **fields), binding)


def showing(*machines, nodes=None):
    return {"snapshot": Snapshot(machines=machines, nodes=nodes)}


def machine(name, **fields):
    return Machine(name=name, provider_id=f"fake:///{name}", phase="Running", **fields)


NODE = Node(name="a", provider_id="fake:///a", ready=True)
PATHS = {"collector": DELETE_ORPHAN, "sweep": SWEEP_DELETE, "release": RELEASE}
PATHS |= {"all": UNLOCK_ALL, "named": UNLOCK_NAMED}


@pytest.mark.parametrize(
    ("shows", "fields", "allowed"),
    [
        ({}, {}, "collector sweep release all named"),
        (showing(machine("a")), {}, "all named"),
        (showing(machine("a", terminating=True)), {}, "release all named"),
        (showing(nodes=(NODE,)), {}, "release all named"),
        (showing(nodes=(replace(NODE, cordoned=True),)), {}, "release all named"),
        ({"paused": "it is paused"}, {}, "all named"),
        ({}, {"tags": {KEEP_TAG: ""}}, "named"),
        ({}, {"protected": True}, "release all named"),
        ({}, {"owner": "a scaling group"}, "release all named"),
    ],
)
def test_each_path_obeys_the_vetoes_that_it_does_not_override(shows, fields, allowed):
    bench = Bench()
    vm, evidence = bench.vm("a", **fields), Evidence(now=bench.clock.now(), **shows)

    permitted = [name for name, path in PATHS.items() if not evidence.objection(vm, path.overrides)]

    assert permitted == allowed.split()


def test_a_command_reads_again_during_a_long_run_and_obeys_what_it_finds():
    bench = Bench()
    claimed, leaked = (bench.gate.request(bench.vm(name), SWEEP_DELETE) for name in ("claimed", "leaked"))
    bench.clock.advance(600)
    bench.shows = showing(machine("claimed"))

    bench.executor.delete(leaked)
    with pytest.raises(Refused, match="VM fake:///claimed: Machine claimed refers to it"):
        bench.executor.delete(claimed)

    assert ([vm.machine_name for vm in bench.driver.deleted], bench.reads) == (["leaked"], 2)


def test_a_last_look_that_stalls_is_followed_by_a_fresh_read():
    bench = Bench()
    permit = bench.gate.request(bench.vm("a"), SWEEP_DELETE)
    bench.shows = showing(machine("a"))
    bench.driver.on_delete(lambda _: bench.clock.advance(31))

    with pytest.raises(Failure, match="called off, as Machine a refers to it"):
        bench.executor.delete(permit)
    assert not bench.driver.deleted


@pytest.mark.parametrize("fault", ["fails", "is slow"])
def test_a_read_that_fails_or_outlasts_a_permit_halts_the_command_for_good(fault):
    bench = Bench()
    permit = bench.gate.request(bench.vm("a"), SWEEP_DELETE)
    bench.clock.advance(15)
    bench.shows, bench.takes = (Failure("the server", "is down"), 0) if fault == "fails" else ({}, 26)

    with pytest.raises(Refused, match=r"is down|took 26s"):
        bench.executor.delete(permit)
    bench.shows, bench.takes = {}, 0
    with pytest.raises(Refused, match=r"is down|took 26s"):
        bench.gate.request(bench.vm("b"), SWEEP_DELETE)


def test_a_permit_is_for_one_step():
    bench = Bench()

    with pytest.raises(Refused, match="its permit is to stop it"):
        bench.executor.delete(bench.gate.request(bench.vm("a"), SWEEP_STOP))
    assert not bench.driver.deleted


def test_the_age_of_a_permit_counts_from_the_start_of_its_read():
    bench = Bench()
    read = Gate(bench.clock).begin_read()
    bench.clock.advance(20)
    (permit,), _ = read.decide(bench.read(), [(bench.vm("a"), DELETE_ORPHAN)])

    bench.clock.advance(10)
    assert (permit.refusal(), permit.refusal_to_begin()) == ("", "the last read is older than 25s")
    bench.clock.advance(1)
    assert permit.refusal() == "the last read is older than 30s"


@pytest.mark.parametrize(("partial", "refusal"), [(False, "a later read has begun"), (True, "")])
def test_no_change_begins_while_a_later_read_of_its_vm_is_under_way(partial, refusal):
    bench = Bench()
    gate = Gate(bench.clock)
    (permit,), _ = gate.begin_read().decide(bench.read(), [(bench.vm("a"), DELETE_ORPHAN)])

    gate.begin_read(partial=partial)

    assert permit.refusal_to_begin() == refusal
