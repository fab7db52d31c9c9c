"""Fakes, and the contract that a driver must meet."""

import sys
from importlib import import_module
from typing import TYPE_CHECKING

from mcm.testing.fakes.clock import FakeClock
from mcm.testing.fakes.cloud_driver import FakeCloudDriver
from mcm.testing.fakes.cluster import FakeCluster
from mcm.testing.fakes.driver import FakeDriver
from mcm.testing.fakes.inventory import FakeInventory
from mcm.testing.loop import ManualCollector

if TYPE_CHECKING:
    from mcm.testing.contract.driver import DriverContract
    from mcm.testing.contract.inventory import InventoryContract

__all__ = [
    "DriverContract",
    "FakeClock",
    "FakeCloudDriver",
    "FakeCluster",
    "FakeDriver",
    "FakeInventory",
    "InventoryContract",
    "ManualCollector",
]


def __getattr__(name: str) -> object:
    """Import a contract at its first use, because it needs pytest and the fakes do not."""
    if name not in ("DriverContract", "InventoryContract"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    import pytest

    module = f"{__name__}.contract"
    if module not in sys.modules:  # pytest warns about one that is already imported
        pytest.register_assert_rewrite(module)
    return getattr(import_module(module), name)
