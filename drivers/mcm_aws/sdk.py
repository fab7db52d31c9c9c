"""Makes botocore clients that are cheap enough to build for each listing and each deletion.

A stock EC2 client takes 0.3 s and 30 MB, nearly all of it for operations we never call. An idle one also
holds its sockets and its own copy of the CA bundle, which adds up over a fleet.
"""

from __future__ import annotations

import copy
import gzip
import os
from typing import Any

import botocore.session
import msgspec
from botocore import UNSIGNED
from botocore.config import Config
from botocore.hooks import HierarchicalEmitter
from botocore.loaders import Loader

from mcm_aws.identities import Keys

CONNECT_TIMEOUT = 5
READ_TIMEOUT = 30

_OPERATIONS = ("DescribeInstances", "TerminateInstances")


class _Model(msgspec.Struct):
    metadata: dict[str, Any]
    operations: dict[str, msgspec.Raw]
    shapes: dict[str, msgspec.Raw]


def _ec2_model(text: bytes) -> dict[str, Any]:
    """botocore's own description of our operations, and of the shapes they reach."""
    model = msgspec.json.decode(text, type=_Model)
    operations = {name: msgspec.json.decode(model.operations[name]) for name in _OPERATIONS}
    shapes: dict[str, Any] = {}
    pending: list[Any] = [operations]
    while pending:
        node = pending.pop()
        if isinstance(node, list):
            pending += node
        elif isinstance(node, dict):
            pending += node.values()
            if isinstance(name := node.get("shape"), str) and name not in shapes:
                shapes[name] = msgspec.json.decode(model.shapes[name])
                pending.append(shapes[name])
    return {"metadata": model.metadata, "operations": operations, "shapes": shapes}


def _read(name: str) -> bytes:
    path = os.path.join(Loader.BUILTIN_DATA_PATH, f"{name}.json")
    with open(path, "rb") if os.path.exists(path) else gzip.open(f"{path}.gz") as file:
        return file.read()


class _Loader(Loader):  # type: ignore[misc]
    """Has EC2's data at hand. That of other services, which credentials may need, is found as usual."""

    def __init__(self) -> None:
        super().__init__()
        self._ec2 = {
            "service-2": _ec2_model(_read("ec2/2016-11-15/service-2")),
            "endpoint-rule-set-1": msgspec.json.decode(_read("ec2/2016-11-15/endpoint-rule-set-1")),
        }
        self._endpoints = msgspec.json.decode(_read("endpoints"))

    def load_service_model(self, service_name: str, type_name: str, api_version: str | None = None) -> Any:
        if service_name == "ec2":
            return self._ec2[type_name]
        return super().load_service_model(service_name, type_name, api_version)

    def load_data_with_path(self, name: str) -> Any:
        if name == "endpoints":
            return self._endpoints, os.path.join(self.BUILTIN_DATA_PATH, name)
        return super().load_data_with_path(name)


def _drop_foreign_error(response_dict: dict[str, Any], **_: object) -> None:
    """botocore fails on a proxy's error page, and loses the status that says whether to retry."""
    if response_dict["status_code"] >= 300 and b"</Code>" not in response_dict["body"]:
        response_dict["body"] = b"<Response/>"


# One for the process, since a copy for each driver would not fit in memory. It holds only the content of
# botocore's files, which nothing changes. Built at import, so that threads that start together build one.
_LOADER = _Loader()

# Registering botocore's handlers is most of a session's cost. This set is only ever copied.
_HANDLERS = HierarchicalEmitter()
botocore.session.Session(event_hooks=_HANDLERS)
_HANDLERS.register("before-parse.ec2", _drop_foreign_error)
_HANDLERS.register("before-parse.sts", _drop_foreign_error)


def session(region: str) -> Any:
    """A session of its own for each caller: they are not thread-safe."""
    made = botocore.session.Session(event_hooks=copy.copy(_HANDLERS), include_builtin_handlers=False)
    made.register_component("data_loader", _LOADER)
    made.set_config_variable("region", region)
    # The mode `auto` would ask the instance metadata service where we run.
    made.set_config_variable("defaults_mode", "legacy")
    made.set_default_client_config(
        Config(
            connect_timeout=CONNECT_TIMEOUT,
            read_timeout=READ_TIMEOUT,
            # Listings retry by themselves, and deletions must not.
            retries={"mode": "standard", "total_max_attempts": 1},
            user_agent_extra="mcm-safety",
        )
    )
    return made


def client(service: str, region: str, keys: Keys | None) -> Any:
    """Signs with these keys, or not at all: it never turns to the default chain."""
    if keys is None:
        return session(region).create_client(service, config=Config(signature_version=UNSIGNED))
    return session(region).create_client(
        service,
        aws_access_key_id=keys.id,
        aws_secret_access_key=keys.secret,
        aws_session_token=keys.token or None,
    )
