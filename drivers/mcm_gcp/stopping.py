"""Stops an instance and starts it again, for the collector and the sweep alike."""

from collections.abc import Callable
from contextlib import suppress

from mcm.driver import PowerState, RefusedError, UnstoppableError, confirm_deletion
from mcm_gcp.compute.client import Client, GoneError
from mcm_gcp.compute.instance import Instance


def stop_instance(client: Client[Instance], last_look: Callable[[Instance], None]) -> None:
    """Stop an instance unless `last_look` raises. One that is stopped or gone is a success."""
    with suppress(GoneError):
        last_look(instance := client.read())
        if instance.power_state is not PowerState.RUNNING:
            return
        if any(disk.type == "SCRATCH" for disk in instance.disks):
            raise UnstoppableError(
                f"{client.subject} has a Local SSD, whose data a stop would discard; it is left running"
            )
        confirm_deletion()
        # While the operation is queued, the VM still reads as running, and a start would wrongly do nothing.
        client.change("stop", "stop", or_until=lambda: client.read().power_state is not PowerState.RUNNING)


def start_instance(client: Client[Instance], confirm: Callable[[], None] = lambda: None) -> None:
    """Start an instance, and return only if it runs: a start can still fail for lack of capacity."""
    instance = client.read()
    if instance.power_state is PowerState.STOPPED:
        confirm()
        client.change("start", "resume" if instance.status == "SUSPENDED" else "start")
        instance = client.read()
    if instance.power_state is PowerState.STOPPING:
        raise RefusedError(f"{client.subject} is still stopping; start it once it has stopped")
    if instance.status != "RUNNING":
        raise RefusedError(f"{client.subject} is {instance.status} and does not run yet; try again")
