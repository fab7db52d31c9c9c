"""Gardener's freeze markers on a MachineSet or MachineDeployment: how to read and write them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import msgspec

from mcm.kube.api import Client, Conflict, Meta, Resource, Wire
from mcm.kube.resources import MACHINE_SETS
from mcm.kube.retry import retry_on_conflict

_LABEL = "freeze"
_UNFREEZE = "safety.machine.sapcloud.io/unfreeze"
_CONDITION = "Frozen"


class _Stored(Wire, frozen=True):
    """Untyped below the metadata, so that one malformed object cannot fail the listing of the rest."""

    metadata: Meta
    spec: Any = None
    status: Any = None


@dataclass(frozen=True, slots=True)
class Freezable:
    """A MachineSet or a MachineDeployment."""

    resource: Resource
    metadata: Meta
    spec: Any
    conditions: tuple[Mapping[str, Any], ...]

    def __str__(self) -> str:
        return self.resource.describe(self.metadata.name, self.metadata.namespace)

    @property
    def labelled(self) -> bool:
        return self.metadata.labels.get(_LABEL) == "True"

    @property
    def condition(self) -> Mapping[str, Any] | None:
        return next((each for each in self.conditions if each.get("type") == _CONDITION), None)

    @property
    def frozen(self) -> bool:
        """Whether either marker is present. Like Gardener, this ignores the condition's status."""
        return self.labelled or self.condition is not None

    @property
    def fully_frozen(self) -> bool:
        return self.labelled and (self.condition or {}).get("status") == "True"

    @property
    def asks_to_thaw(self) -> bool:
        return _UNFREEZE in self.metadata.annotations


def read_all(client: Client, resource: Resource, namespace: str) -> list[Freezable]:
    return [_freezable(resource, each) for each in client.list(resource, _Stored, namespace).items]


def freeze(client: Client, target: Freezable, message: str, now: str) -> Freezable:
    # The label goes first, as it alone stops Gardener from making more Machines.
    if not target.labelled:
        target = _write(client, target, lambda _: {"metadata": {"labels": {_LABEL: "True"}}})
    if target.fully_frozen:
        return target
    condition = {
        "type": _CONDITION,
        "status": "True",
        "reason": "OverShootingReplicaCount",
        "message": message,
        "lastTransitionTime": now,
    }
    if target.resource != MACHINE_SETS:
        condition["lastUpdateTime"] = now
    return _write(client, target, lambda current: _with_conditions(current, condition))


def thaw(client: Client, target: Freezable) -> Freezable:
    if target.condition is not None:
        target = _write(client, target, _with_conditions)
    if target.labelled:
        target = _write(client, target, lambda _: {"metadata": {"labels": {_LABEL: None}}})
    return target


def remove_request(client: Client, target: Freezable) -> None:
    """Remove the unfreeze annotation. Call it last, so that an interrupted thaw is resumed."""
    if target.asks_to_thaw:
        _write(client, target, lambda _: {"metadata": {"annotations": {_UNFREEZE: None}}})


def _write(client: Client, target: Freezable, patch_for: Callable[[Freezable], dict[str, Any]]) -> Freezable:
    """Patch the object. Raises Conflict if a field that the decision was based on has changed."""
    resource, name, namespace = target.resource, target.metadata.name, target.metadata.namespace

    def write(current: Freezable) -> dict[str, Any]:
        patch, version = patch_for(current), current.metadata.resource_version
        return client.patch(resource, name, patch, namespace, version=version, status="status" in patch)

    def read_again() -> Freezable:
        # The status of a set that overshoots changes all the time, which must not delay its freeze.
        current = _freezable(resource, client.get(resource, _Stored, name, namespace))
        if _decision_inputs(current) != _decision_inputs(target):
            raise Conflict(str(target), "was written by someone else meanwhile; it is read again")
        return current

    return _freezable(resource, msgspec.convert(retry_on_conflict(target, write, read_again), _Stored))


def _decision_inputs(target: Freezable) -> object:
    return target.metadata.uid, target.spec, target.labelled, target.condition, target.asks_to_thaw


def _with_conditions(target: Freezable, *ours: Mapping[str, Any]) -> dict[str, Any]:
    others = [each for each in target.conditions if each.get("type") != _CONDITION]
    return {"status": {_conditions_key(target.resource): [*others, *ours] or None}}


def _conditions_key(resource: Resource) -> str:
    return "machineSetCondition" if resource == MACHINE_SETS else "conditions"


def _freezable(resource: Resource, stored: _Stored) -> Freezable:
    found = stored.status.get(_conditions_key(resource)) if isinstance(stored.status, dict) else None
    conditions = tuple(each for each in found if isinstance(each, dict)) if isinstance(found, list) else ()
    return Freezable(resource, stored.metadata, stored.spec, conditions)
