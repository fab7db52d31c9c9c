"""Reads and changes one instance by its numeric ID. A re-created instance has a new ID, so it is safe."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from mcm.driver import VM, RefusedError, check_last_look
from mcm_gcp import names, operations
from mcm_gcp.api import API, open_api
from mcm_gcp.connection import Connection
from mcm_gcp.errors import Call, NotFoundError, StaleFingerprintError
from mcm_gcp.instance import Instance
from mcm_gcp.operations import Operation
from mcm_gcp.selection import Selector, describe

_LABEL_ATTEMPTS = 3


class InstanceGoneError(RefusedError):
    """Compute Engine says that this very instance no longer exists."""


@contextmanager
def open_instance(connection: Connection, selector: Selector, vm: VM) -> Iterator[InstanceClient]:
    """Open a client for a VM that this selector has listed."""
    place = names.locate(vm.provider_id, connection.project)
    if place is None or place[0] != connection.project or not selector.covers(place[1]):
        raise RefusedError(f"{vm.provider_id!r} is outside this scope; change it through its own class")
    _, zone, name = place
    if not names.NUMBER.fits(vm.uid):
        raise RefusedError(f"VM {name} has no numeric ID; list it again")
    with open_api(connection) as api:
        yield InstanceClient(api, zone, name, vm.uid)


class InstanceClient:
    """Every method raises InstanceGoneError if the instance no longer exists."""

    def __init__(self, api: API, zone: str, name: str, numeric_id: str) -> None:
        self.name, self.zone, self.project = name, zone, api.project
        self._api, self._id = api, numeric_id
        self._path = f"zones/{zone}/instances/{numeric_id}"

    def read(self) -> Instance:
        call = Call(f"read VM {self.name}", "compute.instances.get")
        with self._detecting_gone():
            instance = self._api.request(call, "GET", self._path, Instance)
        if instance.id != self._id:
            raise call.untrusted("the reply is not that VM")
        try:
            instance.validate()
        except ValueError as error:
            raise call.untrusted(str(error)) from None
        return instance

    def change(
        self,
        verb: str,
        method: str,
        query: Mapping[str, str] | None = None,
        body: object = None,
        *,
        or_until: Callable[[], bool] | None = None,
    ) -> None:
        """Call one of the API's instance methods and wait for its operation. `verb` is for messages."""
        call = Call(f"{verb} VM {self.name}", f"compute.instances.{method}")
        deleting = method == "delete"
        http_method, path = ("DELETE", self._path) if deleting else ("POST", f"{self._path}/{method}")
        seconds = operations.DEADLINE if deleting else operations.SHORT_DEADLINE
        with self._detecting_gone():
            operation = self._api.change(call, http_method, path, Operation, query, body)
            operations.wait_until_done(
                self._api, operation, call, f"zones/{self.zone}", seconds=seconds, or_until=or_until
            )

    def set_label(self, instance: Instance, key: str, value: str | None) -> None:
        """Set a label, or remove it if `value` is None. A fingerprint protects the other labels."""
        for attempt in range(1, _LABEL_ATTEMPTS + 1):
            labels = {name: text for name, text in instance.labels.items() if name != key}
            if value is not None:
                labels[key] = value
            body = {"labels": labels, "labelFingerprint": instance.label_fingerprint}
            try:
                self.change("set the labels of", "setLabels", body=body)
                return
            except StaleFingerprintError:
                if attempt == _LABEL_ATTEMPTS:
                    raise
            instance = self.read()

    @contextmanager
    def _detecting_gone(self) -> Iterator[None]:
        try:
            yield
        except NotFoundError as error:
            if error.concerns("instances"):
                raise InstanceGoneError(f"VM {self.name} no longer exists; nothing can be done") from None
            raise


def take_last_look(client: InstanceClient, selector: Selector, listed: VM) -> Instance:
    """Read the instance again, and raise RefusedError if its verdict may have changed."""
    instance = client.read()
    selected = selector.selects(instance)
    check_last_look(listed, describe(instance, selector, client.project, client.zone) if selected else None)
    return instance
