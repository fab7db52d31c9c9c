"""Get, insert, update and delete in one of Compute Engine's collections, through the stock SDK."""

from __future__ import annotations

import uuid
from dataclasses import dataclass
from typing import Any

import msgspec
from google.cloud import compute_v1

from mcm_gcp import operations
from mcm_gcp.api import TIMEOUT, open_api
from mcm_gcp.connection import Connection
from mcm_gcp.errors import Call, NotFoundError
from mcm_gcp.sdk_client import open_client

_OPERATION_SECONDS = 120.0  # Short, because mcm holds the health checks' mutex meanwhile.


@dataclass(frozen=True, slots=True)
class CollectionKind:
    """How the API, the SDK and IAM each name one collection."""

    noun: str
    client: Any
    field: str
    """The request field that holds a resource's name."""
    path: str
    iam: str
    also_needs: str = ""
    """A second permission that every change needs."""


GLOBAL_CHECKS = CollectionKind(
    "global health check", compute_v1.HealthChecksClient, "health_check", "healthChecks", "healthChecks"
)
REGIONAL_CHECKS = CollectionKind(
    "regional health check",
    compute_v1.RegionHealthChecksClient,
    "health_check",
    "healthChecks",
    "regionHealthChecks",
)
FIREWALLS = CollectionKind(
    "firewall rule",
    compute_v1.FirewallsClient,
    "firewall",
    "firewalls",
    "firewalls",
    "compute.networks.updatePolicy",
)


class Collection:
    def __init__(self, connection: Connection, kind: CollectionKind, region: str = "") -> None:
        self._connection, self._kind, self._region = connection, kind, region
        self._place = {"project": connection.project} | ({"region": region} if region else {})

    def get(self, name: str) -> Any:
        """Read a resource; None if Compute Engine says that it does not exist."""
        kind = self._kind
        call = Call(f"read {kind.noun} {name}", f"compute.{kind.iam}.get")
        try:
            with call.translated(), open_client(self._connection, kind.client) as client:
                found = client.get(self._place | {kind.field: name}, retry=None, timeout=TIMEOUT)
        except NotFoundError as error:
            if error.concerns(kind.path):
                return None
            raise
        if found.name != name or not found.self_link.endswith(f"/{kind.path}/{name}"):
            raise call.untrusted(f"the reply is not that {kind.noun}")
        return found

    def insert(self, body: Any) -> None:
        self._change("create", "insert_unary", body.name, {f"{self._kind.field}_resource": body})

    def update(self, body: Any) -> None:
        """Replaces the whole resource. A patch could not clear a list, as the SDK sends no empty ones."""
        field = self._kind.field
        self._change("update", "update_unary", body.name, {field: body.name, f"{field}_resource": body})

    def delete(self, name: str) -> None:
        try:
            self._change("delete", "delete_unary", name, {self._kind.field: name})
        except NotFoundError as error:
            if not error.concerns(self._kind.path):
                raise

    def _change(self, verb: str, method: str, name: str, fields: dict[str, Any]) -> None:
        kind = self._kind
        permissions = filter(None, (f"compute.{kind.iam}.{verb}", kind.also_needs))
        call = Call(f"{verb} {kind.noun} {name}", " and ".join(permissions))
        request = self._place | fields | {"request_id": str(uuid.uuid4())}
        with call.translated(), open_client(self._connection, kind.client) as client:
            started = getattr(client, method)(request, retry=None, timeout=TIMEOUT)
            text = compute_v1.Operation.to_json(started, use_integers_for_enums=False)
            operation = msgspec.json.decode(text, type=operations.Operation)
        place = f"regions/{self._region}" if self._region else "global"
        with open_api(self._connection) as api:
            operations.wait_until_done(api, operation, call, place, seconds=_OPERATION_SECONDS)
