"""Lists and deletes load balancers: classic ones, and the application, network and gateway ones of v2."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from dataclasses import replace
from functools import partial
from types import MappingProxyType
from typing import Any

from mcm.driver import Protection, Resource, ResourceKind, check_deletion, confirm_deletion
from mcm_aws.ec2 import EC2
from mcm_aws.errors import NotFoundError
from mcm_aws.marks import read_marks
from mcm_aws.resources import UNKNOWN_USER, Place
from mcm_aws.targets import TargetFinder

CLASSIC = "elb"
V2 = "elbv2"
_TAGS_PER_REQUEST = 20
_THREADS = 4


class LoadBalancers:
    """Serves one inventory call in one region. With `retry`, it waits out transient failures."""

    def __init__(self, aws: EC2, place: Place, *, retry: bool) -> None:
        self._aws = aws
        self._place = place
        self._list: Callable[..., Iterator[Any]] = partial(aws.list_parsed, retry=retry)
        self._targets = TargetFinder(aws, retry=retry)

    def list_all(self) -> Iterator[Resource]:
        for service in (CLASSIC, V2):
            yield from self._describe(service)

    def delete(self, listed: Resource) -> None:
        service = CLASSIC if listed.size == "classic" else V2
        current = self._read(service, listed)
        if current is not None:
            check_deletion(listed, current)
            confirm_deletion()
            name = {"LoadBalancerName": listed.name} if service == CLASSIC else {"LoadBalancerArn": listed.id}
            with suppress(NotFoundError):
                self._aws.change("DeleteLoadBalancer", listed.name, service=service, **name)
        # Target groups outlive their load balancer. After InUseError, the next call gets here again.
        for arn in sorted({*_group_arns(listed), *_group_arns(current)}):
            with suppress(NotFoundError):
                self._delete_target_group(arn, listed)

    def _read(self, service: str, listed: Resource) -> Resource | None:
        """The load balancer as it is now, with its deletion protection; None if it is gone."""
        only = (
            {"LoadBalancerNames": [listed.name]} if service == CLASSIC else {"LoadBalancerArns": [listed.id]}
        )
        with suppress(NotFoundError):
            for current in self._describe(service, **only):
                if (current.id, current.uid) == (listed.id, listed.uid):
                    if service == V2 and not current.protection and self._is_protected(current.id):
                        return replace(current, protection=Protection.DELETION_PROTECTION)
                    return current
        return None

    def _is_protected(self, arn: str) -> bool:
        attributes = self._list(V2, "DescribeLoadBalancerAttributes", "Attributes", LoadBalancerArn=arn)
        return {"Key": "deletion_protection.enabled", "Value": "true"} in attributes

    def _delete_target_group(self, arn: str, balancer: Resource) -> None:
        """Delete it if it has the same cluster mark as the load balancer, and serves no other."""
        for group in self._list(V2, "DescribeTargetGroups", "TargetGroups", TargetGroupArns=[arn]):
            tags = self._tags(V2, [arn]).get(arn)
            if tags is None or set(group.get("LoadBalancerArns", ())) - {balancer.id}:
                continue
            marks = read_marks(tags)
            if marks["clusters"] == balancer.clusters and not (marks["shared"] or marks["protection"]):
                confirm_deletion()
                self._aws.change("DeleteTargetGroup", arn, service=V2, TargetGroupArn=arn)

    def _describe(self, service: str, **only: object) -> list[Resource]:
        list_name = "LoadBalancerDescriptions" if service == CLASSIC else "LoadBalancers"
        id_name = "LoadBalancerName" if service == CLASSIC else "LoadBalancerArn"
        found = list(self._list(service, "DescribeLoadBalancers", list_name, **only))
        with self._aws.translating("elasticloadbalancing:DescribeLoadBalancers"):
            tags = self._tags(service, [item[id_name] for item in found])
            # Each marked one takes requests of its own.
            with ThreadPoolExecutor(_THREADS) as pool:
                futures = [
                    pool.submit(copy_context().run, self._build, service, item, tags[item[id_name]])
                    for item in found
                    if item[id_name] in tags
                ]
                try:
                    return [future.result() for future in futures]
                finally:
                    pool.shutdown(cancel_futures=True)

    def _build(self, service: str, item: Mapping[str, Any], tags: Mapping[str, str]) -> Resource:
        marks = read_marks(tags)
        marks["name"] = name = item["LoadBalancerName"]
        users: Sequence[str] = UNKNOWN_USER
        groups: list[Mapping[str, Any]] = []
        if marks["clusters"] and service == CLASSIC:
            users = self._targets.existing([each["InstanceId"] for each in item.get("Instances", ())])
        elif marks["clusters"]:
            with suppress(NotFoundError):  # It was deleted just now, or has no target group.
                groups += self._list(
                    V2, "DescribeTargetGroups", "TargetGroups", LoadBalancerArn=item["LoadBalancerArn"]
                )
            users = [user for group in groups for user in self._targets.of_group(group)]
        return Resource(
            id=self._place.load_balancer_arn(name) if service == CLASSIC else item["LoadBalancerArn"],
            kind=ResourceKind.LOAD_BALANCER,
            region=self._place.region,
            # A classic one's ARN holds only its name, which can be used again.
            uid=f"{item.get('DNSName', '')} {item['CreatedTime'].isoformat()}",
            created=item["CreatedTime"],
            size="classic" if service == CLASSIC else item["Type"],
            network=item.get("VPCId") or item.get("VpcId", ""),
            attached_to=tuple(dict.fromkeys(users)),
            original=tuple(group["TargetGroupArn"] for group in groups),
            **marks,
        )

    def _tags(self, service: str, ids: Sequence[str]) -> dict[str, Mapping[str, str]]:
        """The tags of these load balancers or target groups, except those that are gone."""
        if len(ids) > _TAGS_PER_REQUEST:
            batches = (
                ids[start : start + _TAGS_PER_REQUEST] for start in range(0, len(ids), _TAGS_PER_REQUEST)
            )
            return {key: tags for batch in batches for key, tags in self._tags(service, batch).items()}
        if not ids:
            return {}
        id_name = "LoadBalancerName" if service == CLASSIC else "ResourceArn"
        try:
            found = list(self._list(service, "DescribeTags", "TagDescriptions", **{f"{id_name}s": list(ids)}))
        except NotFoundError:  # One that is gone fails its whole batch.
            singles = [[each] for each in ids] if len(ids) > 1 else []
            return {key: tags for single in singles for key, tags in self._tags(service, single).items()}
        with self._aws.translating("elasticloadbalancing:DescribeTags"):
            pairs = {each[id_name]: each.get("Tags", ()) for each in found}
            return {
                each: MappingProxyType({tag["Key"]: tag.get("Value", "") for tag in pairs.get(each, ())})
                for each in ids
            }


def _group_arns(balancer: Resource | None) -> tuple[str, ...]:
    return balancer.original if balancer and isinstance(balancer.original, tuple) else ()
