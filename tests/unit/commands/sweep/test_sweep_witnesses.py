"""The cluster's own API server as a witness, and a sweep from files with a driver of four members."""

import json
from dataclasses import replace
from types import SimpleNamespace

import pytest

from mcm.cloud.inventory import AccountLimits
from mcm.cloud.plugins import Plugins
from mcm.commands.sweep.connect import connect_witnesses
from mcm.commands.sweep.from_files import SavedCluster
from mcm.commands.sweep.plan import Mode, SweepRequest
from mcm.commands.sweep.sweep import Sweep
from mcm.commands.sweep.witnesses import Probe, Witnesses
from mcm.driver import Resource, ResourceKind
from mcm.errors import Failure
from mcm.kube.api import Absent, Forbidden, Unreachable
from mcm.kube.manifests import load_manifests
from mcm.kube.resources import GUARDED_CLUSTERS, MACHINE_CLASSES
from mcm.sources.connection import ConnectionOptions
from mcm.testing import FakeClock, FakeCluster, FakeDriver
from mcm.testing.loop import FixedDrivers
from tests.support.policies import put_policy
from tests.support.sweep_scene import add_keep, witness_of

ABSENT = Absent("API server", "refuses the connection")


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture
def seed(clock):
    return FakeCluster(clock)


@pytest.fixture
def own(clock):
    return FakeCluster(clock)


@pytest.fixture
def witnesses(seed, own, clock):
    witnesses = Witnesses([witness_of(seed)], clock)
    witnesses.own_servers["its address"] = own
    return witnesses


def ask(witnesses):
    witnesses.read("old", lambda view: "")


def test_the_own_server_is_gone_only_after_thirty_seconds_and_is_tried_again_later(witnesses, own, clock):
    own.fail("ping", error=ABSENT, times=None)

    ask(witnesses), ask(witnesses)
    assert clock.monotonic() == 30 and "its address, where no API server answers" in witnesses.checked[1]

    own.clear_faults()
    with pytest.raises(Failure, match="is alive: its API server answers at its address"):
        ask(witnesses)


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (Unreachable("API server", "answered 503"), "cannot see"),
        (Forbidden("API server", "denied"), "is alive"),
    ],
)
def test_an_own_server_that_gave_any_answer_is_not_gone(witnesses, own, error, message):
    own.fail("ping", error=error, times=1)
    own.fail("ping", error=ABSENT, times=None)

    with pytest.raises(Failure, match=message):
        ask(witnesses)


def test_an_own_server_that_is_gone_is_no_witness(own, clock):
    witnesses = Witnesses([], clock)
    witnesses.own_servers["its address"] = own
    own.fail("ping", error=ABSENT, times=None)

    with pytest.raises(Failure, match="without a witness"):
        ask(witnesses)


@pytest.fixture
def driver():
    return FakeDriver()


@pytest.fixture
def sweep(seed, clock, driver, tmp_path):
    """Runs a sweep from files. `meanwhile` happens after the first deletion, which takes a long time."""
    saved = {"apiVersion": "machine.sapcloud.io/v1alpha1", "kind": "MachineClass", "provider": "Fake"}
    (tmp_path / "class.json").write_text(json.dumps(saved | {"metadata": {"name": "a", "namespace": "old"}}))
    control = load_manifests([str(tmp_path / "class.json")], "")
    finder = ConnectionOptions().finder(control, "", Plugins({"fake": FixedDrivers({"a": driver})}))
    files = SimpleNamespace(control=control, clock=clock, finder=finder)

    def run(meanwhile=lambda: None, mode=Mode.NOW):
        selector, witnesses = (
            SavedCluster(files, AccountLimits()).select(),
            Witnesses([witness_of(seed)], clock),
        )
        job = Sweep(selector, SweepRequest(mode=mode, workers=1), witnesses, clock)
        job.plan()
        return job.carry_out(lambda _: (meanwhile(), clock.advance(15)))

    return run


def names(driver):
    return [vm.machine_name for vm in driver.list_vms()]


def test_a_keep_that_is_made_during_the_deletions_holds(sweep, seed, driver):
    for name in "abc":
        driver.add_machine(f"fake:///{name}", name)
    kept = list(driver.list_vms())[1]

    sweep(lambda: add_keep(seed, "fake", driver.vm_id(kept.provider_id), kept.uid))

    assert names(driver) == ["b"]


@pytest.mark.parametrize(
    ("event", "message"),
    [
        (lambda seed: seed.add_machine("c", provider_id="fake:///c"), "shows Machine c"),
        (lambda seed: seed.fail("ping", error=ABSENT, times=None), "cannot see that the cluster is gone"),
    ],
)
def test_a_sign_of_life_or_a_lost_witness_halts_the_deletions(sweep, seed, driver, event, message):
    for name in "abc":
        driver.add_machine(f"fake:///{name}", name)

    result = sweep(lambda: event(seed))

    assert names(driver) == ["b", "c"]
    assert message in result.problems[0].message


def test_a_keep_covers_the_parts_of_a_machine_that_has_lost_its_vm(sweep, seed, driver):
    driver.add_machine("fake:///kept", "kept", parts_only=True)
    driver.add_machine("fake:///leak", "leak", parts_only=True)
    add_keep(seed, "fake", driver.vm_id("fake:///kept"), "the-uid-of-its-lost-vm")

    assert not sweep().problems
    assert names(driver) == ["kept"]


def test_a_driver_that_cannot_mark_takes_now_and_still_spares_what_is_protected(sweep, driver):
    driver.add_machine("fake:///leak", "leak")
    driver.add_machine("fake:///protected", "protected", protected=True)
    driver.add_machine("fake:///member", "member", owner="a scaling group")

    for mode in (Mode.STOP, Mode.DELETE):
        assert "--now deletes its 1 VM" in sweep(mode=mode).problems[0].message
    assert len(names(driver)) == 3

    assert not sweep().problems and sorted(names(driver)) == ["member", "protected"]


def test_the_pause_of_any_policy_on_a_witness_covers_a_dead_cluster(seed, clock):
    def veto():
        objection = Witnesses([witness_of(seed)], clock).read("old", lambda view: "").objection(disk)
        return objection and objection.cause

    disk = Resource(kind=ResourceKind.DISK, id="disk-1", name="disk-1", region="north", clusters=("old",))
    put_policy(seed, "dev", {"env": "dev"}, deletion="approved")
    assert veto() is None

    put_policy(seed, "dev", {"env": "dev"}, pause={"reason": "a freeze"})
    assert veto() == "it is paused (a freeze) through OrphanPolicy dev"

    seed.fail("list", "OrphanPolicy", Forbidden("orphanpolicies", "access is denied"))
    with pytest.raises(Failure, match="orphanpolicies"):
        veto()


@pytest.mark.parametrize("name", ["web", "team-web"])
def test_a_cluster_api_clusters_pause_covers_it_under_each_name_that_clouds_give_it(seed, clock, name):
    spec = {"cluster": "team/web", "pause": {"reason": "a move"}}
    seed.in_namespace("team").put(GUARDED_CLUSTERS, "team.web", {"spec": spec})
    witnesses = Witnesses([witness_of(seed)], clock)

    assert "a move" in witnesses.read(name, lambda view: "").paused
    assert not witnesses.read("other-web", lambda view: "").paused


def test_a_default_kubeconfig_that_could_show_no_cluster_is_no_witness(seed, clock):
    ask(Witnesses([replace(witness_of(seed), is_default=True)], clock))
    for each in filter(None, (MACHINE_CLASSES, seed.find("cluster.x-k8s.io", "Cluster"))):
        seed.uninstall(each)

    with pytest.raises(Failure, match=r"without a witness .*\(the seed manages no clusters\)"):
        ask(Witnesses([replace(witness_of(seed), is_default=True)], clock))
    ask(Witnesses([witness_of(seed)], clock))


@pytest.mark.parametrize("choice", ["", "path", "context"])
def test_only_a_kubeconfig_that_no_flag_chose_is_the_default(clock, tmp_path, monkeypatch, choice):
    path = tmp_path / "config"
    cluster = {"name": "c", "cluster": {"server": "https://127.0.0.1:1"}}
    context = {"name": "toy", "context": {"cluster": "c"}}
    path.write_text(json.dumps({"current-context": "toy", "clusters": [cluster], "contexts": [context]}))
    monkeypatch.setenv("KUBECONFIG", str(path))
    monkeypatch.setattr("mcm.commands.sweep.connect.Witnesses", lambda servers, *_, **__: spy(servers))
    seen = []

    def spy(servers):
        seen.extend(each.is_default for each in servers)
        return SimpleNamespace(own_servers={})

    paths, names = [str(path)] * (choice == "path"), ["toy"] * (choice == "context")
    connect_witnesses(
        "old", paths, names, all_contexts=False, target="", ambient=False, clock=clock, probe=Probe()
    )

    assert seen == [not choice]
