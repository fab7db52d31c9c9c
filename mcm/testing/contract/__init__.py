"""The tests that every driver must pass."""

from mcm.testing.contract.driver import DriverContract
from mcm.testing.contract.inventory import InventoryContract

__all__ = ["DriverContract", "InventoryContract"]
