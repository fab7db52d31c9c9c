"""Lists and deletes load balancers, both classic ones and those of v2, and their target groups."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from operator import itemgetter
from typing import Any

from mcm.driver import Charge, Protection, Resource, ResourceKind
from mcm_aws.connection import Connection
from mcm_aws.errors import NotFoundError
from mcm_aws.inventory.region import UNKNOWN_USER, Region
from mcm_aws.inventory.targets import TargetFinder
from mcm_aws.marks import read_marks
from mcm_aws.parsing.instances import tags_from_botocore

CLASSIC = "elb"
V2 = "elbv2"
_TAGS_PER_REQUEST = 20
_THREADS = 4


def find(region: Region, only: Resource | None) -> Iterator[Resource]:
    if only is None or only.size == "classic":
        names = {"LoadBalancerNames": [only.name]} if only else {}
        yield from _describe(region, CLASSIC, "LoadBalancerDescriptions", "LoadBalancerName", names)
    if only is None or only.size != "classic":
        arns = {"LoadBalancerArns": [only.id]} if only else {}
        yield from _describe(region, V2, "LoadBalancers", "LoadBalancerArn", arns)


def delete(region: Region, balancer: Resource, along: Sequence[Resource]) -> None:
    if balancer.size == "classic":
        region.delete("elb:DeleteLoadBalancer", balancer.name, LoadBalancerName=balancer.name)
    else:
        region.delete("elbv2:DeleteLoadBalancer", balancer.name, LoadBalancerArn=balancer.id)


def find_target_groups(region: Region, only: Resource | None) -> Iterator[Resource]:
    arns = {"TargetGroupArns": [only.id]} if only else {}
    found = dict(
        region.list_parsed(
            "elbv2:DescribeTargetGroups", "TargetGroups", lambda item: (item["TargetGroupArn"], item), **arns
        )
    )
    for arn, tags in _read_tags(region, V2, list(found)).items():
        marks, users = read_marks(tags, name=arn.split("/")[1]), found[arn].get("LoadBalancerArns", ())
        if marks["clusters"]:  # It can name a load balancer that has been deleted.
            users = [each for each in users if each in region.once(_list_arns)]
        yield Resource(
            id=arn,
            kind=ResourceKind.TARGET_GROUP,
            region=region.name,
            network=found[arn].get("VpcId", ""),
            attached_to=tuple(users),
            charges=(),
            **marks,
        )


def set_tag(aws: Connection, arn: str, key: str, value: str) -> None:
    """Set a tag on a load balancer or a target group. An empty value removes it."""
    name = arn.partition("/")[2]
    is_classic = "/" not in name
    subject = {"LoadBalancerNames": [name]} if is_classic else {"ResourceArns": [arn]}
    if value:
        aws.change(
            f"{CLASSIC if is_classic else V2}:AddTags", name, Tags=[{"Key": key, "Value": value}], **subject
        )
    elif is_classic:
        aws.change("elb:RemoveTags", name, Tags=[{"Key": key}], **subject)
    else:
        aws.change("elbv2:RemoveTags", name, TagKeys=[key], **subject)


def _list_arns(region: Region) -> set[str]:
    return set(
        region.list_parsed("elbv2:DescribeLoadBalancers", "LoadBalancers", itemgetter("LoadBalancerArn"))
    )


def _describe(
    region: Region, service: str, list_name: str, id_name: str, only: Mapping[str, object]
) -> list[Resource]:
    items = region.list_parsed(
        f"{service}:DescribeLoadBalancers", list_name, lambda item: (item[id_name], item), **only
    )
    found, targets = dict(items), TargetFinder(region)
    # Each marked one takes requests of its own.
    with ThreadPoolExecutor(_THREADS) as pool:
        futures = [
            pool.submit(copy_context().run, _read_balancer, region, targets, found[key], tags)
            for key, tags in _read_tags(region, service, list(found)).items()
        ]
        try:
            return [future.result() for future in futures]
        finally:
            pool.shutdown(cancel_futures=True)


def _read_balancer(
    region: Region, targets: TargetFinder, item: Mapping[str, Any], tags: Mapping[str, str]
) -> Resource:
    marks, arn = read_marks(tags), item.get("LoadBalancerArn")
    marks["name"] = name = item["LoadBalancerName"]
    users: Sequence[str] = UNKNOWN_USER
    groups: list[Mapping[str, Any]] = []
    if marks["clusters"] and not arn:
        users = targets.existing([each["InstanceId"] for each in item.get("Instances", ())])
    elif marks["clusters"]:
        with suppress(NotFoundError):  # It was deleted just now, or has no target group.
            attributes = region.list_parsed(
                "elbv2:DescribeLoadBalancerAttributes", "Attributes", dict, LoadBalancerArn=arn
            )
            if {"Key": "deletion_protection.enabled", "Value": "true"} in attributes:
                marks["protection"] = marks["protection"] or Protection.DELETION_PROTECTION
            groups += region.list_parsed(
                "elbv2:DescribeTargetGroups", "TargetGroups", dict, LoadBalancerArn=arn
            )
        users = [user for group in groups for user in targets.of_group(group)]
    zones = item.get("AvailabilityZones", ()) if arn else ()
    subnets = [*item.get("Subnets", ()), *(each["SubnetId"] for each in zones if "SubnetId" in each)]
    return Resource(
        id=arn or region.load_balancer_arn(name),
        kind=ResourceKind.LOAD_BALANCER,
        region=region.name,
        # A classic one's ARN holds only its name, which can be used again.
        uid=f"{item.get('DNSName', '')} {item['CreatedTime'].isoformat()}",
        created=item["CreatedTime"],
        size=item.get("Type", "classic"),
        aliases=tuple(filter(None, (item.get("DNSName", "").lower(), name))),
        network=item.get("VPCId") or item.get("VpcId", ""),
        attached_to=tuple(dict.fromkeys(users)),
        uses=(*subnets, *item.get("SecurityGroups", ())),
        charges=(Charge(item.get("Type", "classic")),),
        **marks,
    )


def _read_tags(region: Region, service: str, ids: Sequence[str]) -> dict[str, Mapping[str, str]]:
    """The tags of these load balancers or target groups, except those that are gone."""
    id_name = "LoadBalancerName" if service == CLASSIC else "ResourceArn"

    def read(item: Mapping[str, Any]) -> tuple[str, Mapping[str, str]]:
        return item[id_name], tags_from_botocore(item.get("Tags", ()))

    tags: dict[str, Mapping[str, str]] = {}
    for start in range(0, len(ids), _TAGS_PER_REQUEST):
        batch = list(ids[start : start + _TAGS_PER_REQUEST])
        try:
            found = dict(
                region.list_parsed(
                    f"{service}:DescribeTags", "TagDescriptions", read, **{f"{id_name}s": batch}
                )
            )
            tags |= {each: found.get(each) or tags_from_botocore(()) for each in batch}
        except NotFoundError:  # One that is gone fails its whole batch.
            for each in batch if len(batch) > 1 else ():
                tags |= _read_tags(region, service, [each])
    return tags
