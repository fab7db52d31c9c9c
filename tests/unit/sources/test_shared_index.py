"""The clusters that share a read of all Machines share its index too, if their drivers read IDs alike."""

import pytest

from mcm.model import Machine, Snapshot
from mcm.safety.claims import Claims
from mcm.sources.by_cluster import MachinesByCluster
from mcm.testing import FakeDriver
from tests.support.world import World


def _claims(fleet, cluster, vm_id):
    snapshot = Snapshot(machines=fleet.own(cluster), neighbours=fleet.neighbours(cluster), nodes=None)
    return Claims.index(snapshot, vm_id)


@pytest.fixture
def fleet():
    return MachinesByCluster((name, Machine(name=name, provider_id=f"X:{name}")) for name in "abc")


def test_the_fleet_is_indexed_once_for_one_way_of_reading_ids(fleet):
    read = []

    def vm_id(provider_id):
        read.append(provider_id)
        return provider_id

    for cluster in "abc":
        assert set(_claims(fleet, cluster, vm_id).by_id) == {"X:a", "X:b", "X:c"}

    assert len(read) == 3 + 3  # the fleet once, and each cluster's own Machine


def test_a_driver_that_reads_ids_in_another_way_gets_its_own_index(fleet):
    _claims(fleet, "a", str.upper)

    assert set(_claims(fleet, "b", str.lower).by_id) == {"x:a", "x:b", "x:c"}


class StaticDriver(FakeDriver):
    @staticmethod
    def vm_id(provider_id):
        return provider_id.removeprefix("fake:///")


@pytest.mark.parametrize(("driver", "ways"), [(StaticDriver, 1), (FakeDriver, 2)])
def test_only_a_static_vm_id_counts_as_the_same_for_two_drivers(driver, ways):
    world = World(driver(scope="one"))
    world.add_class("second", driver(scope="two"))

    scopes = world.collector.run_pass(lambda work: work()).assessment.listing.scopes

    assert (len(scopes), len({each.binding.vm_id for each in scopes})) == (2, ways)
