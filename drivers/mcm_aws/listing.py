"""Reads lists from AWS, page by page, for a listing or for a last look."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar
from xml.etree.ElementTree import Element

from mcm.driver import UnavailableError, paginate
from mcm_aws.connection import Connection
from mcm_aws.errors import NotFoundError, UnreadableReplyError, with_retries
from mcm_aws.parsing.instances import (
    LISTED_STATES,
    Instance,
    from_botocore,
    from_reservation,
    tags_from_botocore,
)
from mcm_aws.parsing.memo import Memo
from mcm_aws.parsing.replies import parse_page, required

T = TypeVar("T")


def as_filters(filters: Mapping[str, Sequence[str]]) -> list[dict[str, object]]:
    return [{"Name": name, "Values": list(values)} for name, values in filters.items()]


@dataclass
class Lister:
    aws: Connection
    last_look: bool = False
    """A last look never waits to retry, and has the XML parser read every item."""

    def list_ec2(
        self,
        action: str,
        list_name: str,
        read_item: Callable[[Element], Iterable[T]],
        memo: Memo[T] | None = None,
        /,
        **arguments: object,
    ) -> Iterator[T]:
        """Yield what `read_item` makes of each item of an EC2 list, at a fraction of botocore's cost."""

        def read(body: bytes) -> tuple[list[T], str]:
            return parse_page(body, action, list_name, read_item, reuse_trees=not self.last_look, memo=memo)

        return self._all_pages(
            partial(self.aws.read_xml, f"ec2:{action}", "", read, **arguments), "NextToken"
        )

    def list_parsed(
        self, call: str, list_name: str, read_item: Callable[[Any], T], **arguments: object
    ) -> Iterator[T]:
        """Yield what `read_item` makes of each item as botocore parses it, which suits short lists."""
        tokens = {"elb": ("Marker", "NextMarker"), "eks": ("nextToken", "nextToken")}
        sent, received = tokens.get(call[:3], ("NextToken", "NextToken"))

        def read(reply: Mapping[str, Any]) -> tuple[list[T], str]:
            if list_name not in reply:  # botocore makes an empty reply of what it does not know.
                raise UnreadableReplyError("it is not the list that was asked for")
            return list(map(read_item, reply[list_name])), reply.get(received, "")

        return self._all_pages(partial(self.aws.read, call, "", read, **arguments), sent)

    def list_instances(self, filters: Mapping[str, Sequence[str]], **arguments: object) -> Iterator[Instance]:
        """The instances that pass the filters and are not terminated."""
        return self.select_instances(filters, lambda instance: instance, None, **arguments)

    def select_instances(
        self,
        filters: Mapping[str, Sequence[str]],
        select: Callable[[Instance], T | None],
        memo: Memo[T] | None,
        /,
        **arguments: object,
    ) -> Iterator[T]:
        """What `select` makes of those instances. With a memo, it must depend on nothing but the instance."""

        def read(reservation: Element) -> Iterable[T]:
            alive = (each for each in from_reservation(reservation) if each.state != "terminated")
            return filter(None, map(select, alive))

        wanted = as_filters({**filters, "instance-state-name": LISTED_STATES})
        arguments = {"Filters": wanted, "MaxResults": 1000, **arguments}
        return self.list_ec2("DescribeInstances", "reservationSet", read, memo, **arguments)

    def _all_pages(self, request: Callable[..., tuple[list[T], str]], token_name: str) -> Iterator[T]:
        def fetch(token: str) -> tuple[list[T], str]:
            attempt = partial(request, **({token_name: token} if token else {}))
            return attempt() if self.last_look else with_retries(attempt)

        return paginate(fetch)


def list_persistent_spot_requests(lister: Lister) -> set[str]:
    """The IDs of the Spot requests that launch another instance when theirs is terminated."""
    filters = as_filters({"type": ["persistent"], "state": ["open", "active", "disabled"]})
    requests = lister.list_ec2(
        "DescribeSpotInstanceRequests",
        "spotInstanceRequestSet",
        lambda item: [required(item, "spotInstanceRequestId")],
        Filters=filters,
    )
    return set(requests)


def read_instance(aws: Connection, instance_id: str) -> Instance | None:
    """One instance, or None if it is gone or shutting down.

    botocore parses this reply, so that a deletion never rests on the driver's own parser alone.
    """

    def read(reply: Mapping[str, Any]) -> Instance | None:
        instances, token = from_botocore(reply)
        if token or [each.id for each in instances] not in ([], [instance_id]):
            raise UnreadableReplyError("it is not about that one instance")
        return next((each for each in instances if each.state not in ("shutting-down", "terminated")), None)

    with suppress(NotFoundError):
        return aws.read("ec2:DescribeInstances", instance_id, read, InstanceIds=[instance_id])
    return None


def read_parts(aws: Connection, instance: Instance) -> dict[str, Mapping[str, Any]]:
    """The volumes and NICs that would go with an instance, by ID, each with its `Tags` as a dict."""
    lister, parts = Lister(aws, last_look=True), dict[str, Mapping[str, Any]]()
    for prefix, kind, tags in (("vol-", "Volume", "Tags"), ("eni-", "NetworkInterface", "TagSet")):
        if ids := [part_id for part_id, _ in instance.parts if part_id.startswith(prefix)]:
            with suppress(NotFoundError):
                for part in lister.list_parsed(
                    f"ec2:Describe{kind}s", f"{kind}s", dict, **{f"{kind}Ids": ids}
                ):
                    parts[part[f"{kind}Id"]] = part | {"Tags": tags_from_botocore(part.get(tags, ()))}
    if missing := [part_id for part_id, _ in instance.parts if part_id not in parts]:
        raise UnavailableError(f"EC2 does not show {missing[0]} of {instance.id} just now; try again")
    return parts
