"""Puts Machines, Nodes and classes into a cluster, fake or real, the way their controllers would."""

import base64
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from mcm.kube.api import Client, NotFound, Resource
from mcm.kube.resources import MACHINE_CLASSES, MACHINES, NODES, SECRETS
from mcm.runtime.clock import Clock
from mcm.text import format_time


class Scenery:
    """Adds and removes objects in one namespace. Adding a name again updates that object."""

    def __init__(self, client: Client, clock: Clock, namespace: str = "default") -> None:
        self._client, self._clock, self.namespace = client, clock, namespace

    def put(self, resource: Resource, name: str, body: Mapping[str, Any]) -> None:
        """Create or patch any object, status included."""
        try:
            self._client.patch(resource, name, body, self.namespace)
        except NotFound:
            named = {**body, "metadata": {**body.get("metadata", {}), "name": name}}
            self._client.create(resource, _without_nulls(named), self.namespace)
        if resource.status_subresource and "status" in body:
            self._client.patch(resource, name, {"status": body["status"]}, self.namespace, status=True)

    def add_machine(
        self, name: str, *, phase: str = "Running", provider_id: str = "", node: str = ""
    ) -> None:
        body = {
            "metadata": {"labels": {"node": node or None}},
            "spec": {"providerID": provider_id or None},
            "status": {"currentStatus": {"phase": phase or None}},
        }
        self.put(MACHINES, name, body)

    def remove_machine(self, name: str) -> None:
        self._client.delete(MACHINES, name, self.namespace)

    def add_node(
        self,
        name: str,
        *,
        provider_id: str = "",
        ready: bool = True,
        since: datetime | None = None,
        cordoned: bool = False,
    ) -> None:
        """Add a Node. `since` is the time of its last change of readiness, by default now."""
        condition = {
            "type": "Ready",
            "status": "True" if ready else "Unknown",
            "lastTransitionTime": format_time(since or self._clock.now()),
        }
        spec = {"providerID": provider_id or None, "unschedulable": cordoned or None}
        self.put(NODES, name, {"spec": spec, "status": {"conditions": [condition]}})

    def remove_node(self, name: str) -> None:
        self._client.delete(NODES, name)

    def add_secret(self, name: str, data: Mapping[str, str | bytes]) -> None:
        raw = {key: value.encode() if isinstance(value, str) else value for key, value in data.items()}
        self.put(
            SECRETS, name, {"data": {key: base64.b64encode(value).decode() for key, value in raw.items()}}
        )

    def add_class(
        self,
        name: str,
        *,
        provider: str = "Fake",
        provider_spec: Mapping[str, Any] | None = None,
        secret: Mapping[str, str | bytes] | None = None,
    ) -> None:
        """Add a MachineClass, and a Secret of the same name."""
        self.add_secret(name, secret or {})
        reference = {"name": name, "namespace": self.namespace}
        body = {"provider": provider, "providerSpec": provider_spec or {}, "secretRef": reference}
        self.put(MACHINE_CLASSES, name, body)


def _without_nulls(value: Any) -> Any:
    if not isinstance(value, Mapping):
        return value
    return {key: _without_nulls(item) for key, item in value.items() if item is not None}
