"""Builds, signs and parses requests with botocore's parts, and without its clients.

A stock EC2 client takes 0.3 s and 30 MB, and an audit would need one for each service, region and account.
tests/drivers/test_aws_botocore.py holds these requests against a stock client's.
"""

import gzip
import os
from contextlib import suppress
from functools import cache
from typing import Any

import botocore.session
import msgspec
from botocore.auth import SigV4Auth
from botocore.awsrequest import create_request_object, prepare_request_dict
from botocore.config import Config
from botocore.configprovider import ConfiguredEndpointProvider
from botocore.credentials import Credentials
from botocore.endpoint_provider import EndpointProvider
from botocore.exceptions import ClientError
from botocore.loaders import JSONFileLoader, Loader
from botocore.model import ServiceModel
from botocore.parsers import create_parser
from botocore.serialize import create_serializer
from botocore.utils import is_valid_endpoint_url, is_valid_ipv6_endpoint_url

from mcm.driver import ConfigurationError
from mcm_aws.identities import Keys
from mcm_aws.transport import Transport

_USER_AGENT = f"mcm-safety Botocore/{botocore.__version__}"


class _LazyDefinitions(dict[str, Any]):
    """Decodes an operation or a shape only when it is looked up. The driver needs few of EC2's thousands."""

    def __getitem__(self, name: str) -> Any:
        return msgspec.json.decode(super().__getitem__(name))


class _Model(msgspec.Struct):
    metadata: dict[str, Any]
    operations: dict[str, msgspec.Raw]
    shapes: dict[str, msgspec.Raw]


class _FileLoader(JSONFileLoader):  # type: ignore[misc]
    def load_file(self, file_path: str) -> Any:
        for extension, open_file in ((".json", open), (".json.gz", gzip.open)):
            if os.path.isfile(file_path + extension):
                with open_file(file_path + extension, "rb") as file:
                    if os.path.basename(file_path) != "service-2":
                        return msgspec.json.decode(file.read())
                    model = msgspec.json.decode(file.read(), type=_Model)
                operations, shapes = _LazyDefinitions(model.operations), _LazyDefinitions(model.shapes)
                return {"metadata": model.metadata, "operations": operations, "shapes": shapes}
        return None


# One loader for the process. It caches only the content of botocore's files.
_LOADER = Loader(
    extra_search_paths=[Loader.BUILTIN_DATA_PATH],
    file_loader=_FileLoader(),
    include_default_search_paths=False,
    include_default_extras=False,
)


@cache
def _load_service(name: str) -> tuple[Any, Any]:
    """The service's model, and the rules that give its endpoints."""
    rules = _LOADER.load_service_model(name, "endpoint-rule-set-1")
    model = ServiceModel(_LOADER.load_service_model(name, "service-2"), name)
    return model, EndpointProvider(rules, _LOADER.load_data("partitions"))


_load_service("ec2")  # at import, so that threads that start together read the largest model once


class Settings:
    """What the environment and the AWS config file say for one profile. Thread-safe."""

    def __init__(self, profile: str) -> None:
        session = botocore.session.Session(include_builtin_handlers=False, profile=profile or None)
        setting = session.get_config_variable
        self.region: str = os.environ.get("AWS_REGION") or setting("region") or ""
        self.ca_bundle: str | None = setting("ca_bundle")
        self.profiles: list[str] = session.available_profiles
        self._configs = session.full_config, session.get_scoped_config()
        self._ignores_endpoints = setting("ignore_configured_endpoint_urls")
        self._variant = {
            "UseFIPS": bool(setting("use_fips_endpoint")),
            "UseDualStack": bool(setting("use_dualstack_endpoint")),
        }

    def build_request(
        self, service: str, action: str, arguments: dict[str, Any], region: str, keys: Keys | None
    ) -> Any:
        """A request that is ready to send. Without keys it is not signed."""
        model, endpoints = _load_service(service)
        url = not self._ignores_endpoints and ConfiguredEndpointProvider(*self._configs, service).provide()
        if not url:
            endpoint = endpoints.resolve_endpoint(Region=region, **self._variant)
            # A global service is signed for a region of its own.
            [scheme, *_] = endpoint.properties.get("authSchemes", [{}])
            url, region = endpoint.url, scheme.get("signingRegion", region)
        elif not (is_valid_endpoint_url(url) or is_valid_ipv6_endpoint_url(url)):
            raise ConfigurationError(
                "the endpoint is no URL; check the AWS_* variables and the AWS config files"
            )
        fields = create_serializer(model.protocol).serialize_to_request(
            arguments, model.operation_model(action)
        )
        prepare_request_dict(fields, url, user_agent=_USER_AGENT)
        request = create_request_object(fields)
        if keys:
            signer = SigV4Auth(Credentials(keys.id, keys.secret, keys.token), model.signing_name, region)
            signer.add_auth(request)
        return request.prepare()


def raise_for_status(service: str, action: str, response: Any) -> None:
    if response.status_code != 200:
        reply = {}
        with suppress(Exception):  # A proxy's error page has only its status to tell.
            reply = parse(service, action, response, response.content)
        metadata = {"HTTPStatusCode": response.status_code, "HTTPHeaders": response.headers}
        raise ClientError({**reply, "ResponseMetadata": metadata}, action)


def parse(service: str, action: str, response: Any, body: bytes) -> Any:
    model, _ = _load_service(service)
    fields = {"body": body, "headers": response.headers, "status_code": response.status_code}
    return create_parser(model.protocol).parse(fields, model.operation_model(action).output_shape)


def find_default_credentials(profile: str, region: str, transport: Transport) -> Any:
    """What the SDK's default chain finds, or None. Its calls to STS and SSO go through `transport`."""
    session = botocore.session.Session(profile=profile or None)
    session.register_component("data_loader", _LOADER)
    session.set_config_variable("region", region)
    # The mode `auto` would ask the instance metadata service where we run.
    session.set_config_variable("defaults_mode", "legacy")
    session.set_default_client_config(Config(retries={"mode": "standard", "total_max_attempts": 1}))
    session.register("before-send", transport.send)
    return session.get_credentials()
