"""Optional: stopping a VM and starting it again, for a quarantine."""

from typing import Protocol, runtime_checkable

from mcm.driver.errors import RefusedError
from mcm.driver.vms import VM


class UnstoppableError(RefusedError):
    """The cloud cannot stop this kind of VM, or not without losing data. Trying again will not help."""


@runtime_checkable
class StoppingDriver(Protocol):
    """A driver with these members must also fill in `VM.state`."""

    def stop_vm(self, vm: VM) -> None:
        """Stop this very VM so that its compute is no longer billed, keeping its disks.

        Takes the same last look as `delete_vm`, and calls `confirm_deletion()` before the request. Returns
        once the cloud has accepted it. A VM that is stopped or gone is a success.
        """

    def start_vm(self, vm: VM) -> None:
        """Start this very VM, whatever its tags are now. A VM that is running is a success.

        Raises RefusedError if the VM is gone, or cannot be started yet because it is still stopping.
        """
