"""What EC2 bills for a resource, as the items that prices.py looks up and a user's price file names."""

from __future__ import annotations

import sys

from mcm.driver import Charge
from mcm_aws.instances import Instance

PUBLIC_ADDRESS = "public"
LINUX = "RunInstances"
WINDOWS = "RunInstances:0002"

_GP3_FREE_IOPS = 3000
_GP3_FREE_THROUGHPUT = 125
_IO2_TIER = 32_000


def of_instance(instance: Instance) -> tuple[Charge, ...]:
    """The item is the type, followed by whatever changes its price: `m5.large/windows/spot`."""
    words = [instance.type]
    if instance.usage_operation not in ("", LINUX):
        words.append("windows" if instance.usage_operation == WINDOWS else instance.usage_operation)
    if instance.tenancy not in ("", "default"):
        words.append(instance.tenancy)
    if instance.spot:
        words.append("spot")
    return (Charge(sys.intern("/".join(words))),)


def of_volume(volume_type: str, gibibytes: int, iops: int, throughput: int) -> tuple[Charge, ...] | None:
    if not gibibytes:
        return None
    amounts = {"": gibibytes}
    if volume_type == "gp3":
        amounts |= {"/iops": iops - _GP3_FREE_IOPS, "/throughput": throughput - _GP3_FREE_THROUGHPUT}
    elif volume_type == "io1":
        amounts["/iops"] = iops
    elif volume_type == "io2":
        amounts["/iops"] = min(iops, _IO2_TIER)
        amounts["/iops-tier2"] = min(iops - _IO2_TIER, _IO2_TIER)
        amounts["/iops-tier3"] = iops - 2 * _IO2_TIER
    return tuple(
        Charge(sys.intern(volume_type + suffix), amount) for suffix, amount in amounts.items() if amount > 0
    )
