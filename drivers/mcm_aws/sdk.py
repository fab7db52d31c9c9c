"""Makes botocore clients that are cheap enough to build for each listing and each deletion.

A stock EC2 client takes 0.3 s and 30 MB, nearly all of it for operations that the driver never calls. An idle
one also holds its sockets and its own copy of the CA bundle, which adds up over a fleet.

tests/drivers/test_aws_botocore.py checks each thing that this package assumes of botocore.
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
from botocore.handlers import BUILTIN_HANDLERS, REGISTER_FIRST, REGISTER_LAST
from botocore.hooks import EventAliaser, HierarchicalEmitter
from botocore.loaders import JSONFileLoader, Loader

from mcm_aws.identities import Keys
from mcm_aws.transport import Transport

EC2_OPERATIONS = (
    "CreateTags",
    "DeleteNetworkInterface",
    "DeleteTags",
    "DeleteVolume",
    "DescribeAddresses",
    "DescribeInstanceAttribute",
    "DescribeInstanceTypes",
    "DescribeInstances",
    "DescribeNetworkInterfaces",
    "DescribeRegions",
    "DescribeVolumes",
    "ModifyInstanceAttribute",
    "ModifyNetworkInterfaceAttribute",
    "ReleaseAddress",
    "StartInstances",
    "StopInstances",
    "TerminateInstances",
)
# How the names begin of the services that the driver calls, and those that the default credential chain may.
_SERVICES = ("*", "ec2", "elastic-load-balancing", "elb", "pricing", "signin", "sso", "sts")


class _ServiceModel(msgspec.Struct):
    metadata: dict[str, Any]
    operations: dict[str, msgspec.Raw]
    shapes: dict[str, msgspec.Raw]


def _trim_ec2_model(text: bytes) -> dict[str, Any]:
    """Decode only the operations that the driver calls, and the shapes that they refer to."""
    model = msgspec.json.decode(text, type=_ServiceModel)
    operations = {name: msgspec.json.decode(model.operations[name]) for name in EC2_OPERATIONS}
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


class _FileLoader(JSONFileLoader):  # type: ignore[misc]
    """Decodes botocore's data files with msgspec, and trims EC2's model."""

    def load_file(self, file_path: str) -> Any:
        for extension, open_file in ((".json", open), (".json.gz", gzip.open)):
            if os.path.isfile(file_path + extension):
                with open_file(file_path + extension, "rb") as file:
                    text = file.read()
                service, _, name = file_path.split(os.sep)[-3:]
                is_ec2_model = (service, name) == ("ec2", "service-2")
                return _trim_ec2_model(text) if is_ec2_model else msgspec.json.decode(text)
        return None


def _replace_proxy_error(response_dict: dict[str, Any], **_: object) -> None:
    """Empty an error page that is not AWS's. botocore would fail on it and lose the HTTP status."""
    if response_dict["status_code"] >= 300 and b"</Code>" not in response_dict["body"]:
        response_dict["body"] = b"<Response/>"


def _build_handlers() -> Any:
    """botocore's event handlers, less those for docstrings and other services, so that a copy is cheap."""
    handlers = HierarchicalEmitter()
    by_alias = EventAliaser(handlers)
    register = {REGISTER_FIRST: by_alias.register_first, REGISTER_LAST: by_alias.register_last}
    for event, handler, *place in BUILTIN_HANDLERS:
        kind, service = f"{event}.*".split(".")[:2]
        if kind != "docs" and service.startswith(_SERVICES):
            (register[place[0]] if place else by_alias.register)(event, handler)
    for service in ("ec2", "sts", "elastic-load-balancing", "elastic-load-balancing-v2"):
        handlers.register(f"before-parse.{service}", _replace_proxy_error)
    return handlers


# One loader for the process, since a copy for each driver would not fit in memory. It caches only the content
# of botocore's files. The large ones are read at import, so that threads that start together read them once.
_LOADER = Loader(
    extra_search_paths=[Loader.BUILTIN_DATA_PATH],
    file_loader=_FileLoader(),
    include_default_search_paths=False,
    include_default_extras=False,
)
_LOADER.load_data_with_path("endpoints")
_LOADER.load_service_model("ec2", "service-2", api_version=None)
_LOADER.load_service_model("ec2", "endpoint-rule-set-1", api_version=None)

_HANDLERS = _build_handlers()
"""Only ever copied, once for each session, because registering handlers is most of a session's cost."""


def configured_region(profile: str) -> str:
    """The default region of the environment or the profile; empty if neither has one."""
    session = botocore.session.Session(include_builtin_handlers=False, profile=profile or None)
    return os.environ.get("AWS_REGION") or session.get_config_variable("region") or ""


class Session:
    """A botocore session for one region. Its clients are thread-safe, but making them is not."""

    def __init__(self, region: str, profile: str = "") -> None:
        session = self._session = botocore.session.Session(
            event_hooks=copy.copy(_HANDLERS), include_builtin_handlers=False, profile=profile or None
        )
        session.register_component("data_loader", _LOADER)
        session.set_config_variable("region", region)
        # The mode `auto` would ask the instance metadata service where we run.
        session.set_config_variable("defaults_mode", "legacy")
        # Listings retry by themselves, and deletions must not.
        retries = {"mode": "standard", "total_max_attempts": 1}
        # Transport finds the proxies. Without `proxies`, each client would search the environment again.
        session.set_default_client_config(Config(retries=retries, proxies={}, user_agent_extra="mcm-safety"))
        self._transport = Transport(session.get_config_variable("ca_bundle"))
        session.register("before-send", self._transport.send)

    def client(self, service: str, keys: Keys | None) -> Any:
        """A client that signs with these keys, or not at all. It never uses the default credential chain."""
        if keys is None:
            return self._session.create_client(service, config=Config(signature_version=UNSIGNED))
        return self._session.create_client(
            service,
            aws_access_key_id=keys.id,
            aws_secret_access_key=keys.secret,
            aws_session_token=keys.token or None,
        )

    def default_credentials(self) -> Any:
        """What the SDK's default chain finds, or None."""
        return self._session.get_credentials()

    def close(self) -> None:
        """Close the sockets. A later request opens new ones."""
        self._transport.close()
