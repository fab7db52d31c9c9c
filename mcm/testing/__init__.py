"""Fakes, and the contract that a driver must meet."""

from typing import TYPE_CHECKING

from mcm.testing.fake_clock import FakeClock
from mcm.testing.fake_cloud_driver import FakeCloudDriver
from mcm.testing.fake_cluster import FakeCluster
from mcm.testing.fake_driver import FakeDriver
from mcm.testing.loop import ManualCollector

if TYPE_CHECKING:
    from mcm.testing.contract import DriverContract

__all__ = ["DriverContract", "FakeClock", "FakeCloudDriver", "FakeCluster", "FakeDriver", "ManualCollector"]


def __getattr__(name: str) -> object:
    """Import the contract at its first use, because it needs pytest and the fakes do not."""
    if name != "DriverContract":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    import pytest

    pytest.register_assert_rewrite("mcm.testing.contract")
    from mcm.testing.contract import DriverContract

    return DriverContract
