"""The three calls to EC2, over a connection that lasts for one listing or one deletion."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from mcm.driver import PermissionDeniedError
from mcm_aws import sdk
from mcm_aws.credentials import Credentials
from mcm_aws.failures import NotFoundError, translated, with_retries
from mcm_aws.instances import LISTED_STATES, Instance, Page, UnreadableReplyError, from_stock, from_xml

_PAGE_SIZE = 1000
_BEFORE_PARSE = "before-parse.ec2.DescribeInstances"


class EC2:
    """For one thread at a time."""

    def __init__(self, region: str, credentials: Credentials) -> None:
        self._region = region
        self._credentials = credentials
        self._client: Any = None

    def __enter__(self) -> EC2:
        return self

    def __exit__(self, *exc_info: object) -> None:
        if self._client is not None:
            self._client.close()

    def instances(self, filters: Mapping[str, str]) -> Iterator[Instance]:
        wanted = [{"Name": name, "Values": [value]} for name, value in filters.items()]
        wanted.append({"Name": "instance-state-name", "Values": list(LISTED_STATES)})
        arguments: dict[str, Any] = {"Filters": wanted, "MaxResults": _PAGE_SIZE}
        tokens: set[str] = set()
        while True:
            page = with_retries(partial(self._page, arguments, tokens))
            yield from page.instances
            # A short or empty page is not the last one: only a missing token says so.
            if not page.next_token:
                return
            tokens.add(page.next_token)
            arguments["NextToken"] = page.next_token

    def instance(self, instance_id: str) -> Instance | None:
        """Read with botocore's parser, so that a deletion never rests on ours alone."""
        with suppress(NotFoundError), self._calling(f"ec2:DescribeInstances on {instance_id}") as client:
            page = from_stock(client.describe_instances(InstanceIds=[instance_id]))
            if page.next_token or [each.id for each in page.instances] not in ([], [instance_id]):
                raise UnreadableReplyError("it is not about that one instance")
            return page.instances[0] if page.instances else None
        return None

    def terminate(self, instance_id: str) -> None:
        with suppress(NotFoundError), self._calling(f"ec2:TerminateInstances on {instance_id}") as client:
            reply = client.terminate_instances(InstanceIds=[instance_id])
            if [each.get("InstanceId") for each in reply.get("TerminatingInstances", ())] != [instance_id]:
                raise UnreadableReplyError("it does not confirm the termination")

    def _page(self, arguments: Mapping[str, Any], earlier_tokens: set[str]) -> Page:
        with self._calling("ec2:DescribeInstances") as client:
            client.meta.events.register(_BEFORE_PARSE, _take_body)
            try:
                body = client.describe_instances(**arguments).pop("Body", b"")
            finally:
                client.meta.events.unregister(_BEFORE_PARSE, _take_body)
            page = from_xml(body)
            if page.next_token in earlier_tokens:
                raise UnreadableReplyError("its pages go round in a circle")
            return page

    @contextmanager
    def _calling(self, call: str) -> Iterator[Any]:
        try:
            with translated(call):
                if self._client is None:
                    self._client = sdk.client("ec2", self._region, self._credentials.keys())
                yield self._client
        except PermissionDeniedError:
            self._credentials.forget()
            raise


def _take_body(response_dict: dict[str, Any], customized_response_dict: dict[str, Any], **_: object) -> None:
    """Leaves botocore the signing, the transport and the errors, and nothing else to parse."""
    if response_dict["status_code"] == 200:
        customized_response_dict["Body"] = response_dict["body"]
        response_dict["body"] = b"<DescribeInstancesResponse/>"
