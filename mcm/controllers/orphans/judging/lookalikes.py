"""Holds the suspects that differ from all claimed VMs. It does no I/O.

A cluster's tag holds only its name, so the VMs of another cluster of that name look like orphans.
"""

import re
from collections.abc import Mapping, Sequence

from mcm.api.orphan_vm import OrphanVM
from mcm.controllers.orphans.judging.findings import Finding
from mcm.controllers.orphans.judging.verdicts import Reason
from mcm.driver import VM
from mcm.model import Key

_SET_BY_TOOLS = re.compile(
    r"""
      kubernetes[-_.]io | k8s[-_.]io | ^k8s[-_] | karpenter | cluster[-_]api  # Kubernetes and its tools
    | gardener[-_.]cloud | sapcloud[-_.]io | ^capg- | ^(machine)?name$       # the machine APIs
    | ^aws: | ^eks: | ^goog- | ^hidden- | ^ms-resource | ^aks-managed         # the clouds
    | ^mcm-safety-
    """,
    re.VERBOSE,
)
"""Tags that may differ from pool to pool or from VM to VM. Every other tag is the operator's own."""


def hold_lookalikes(
    findings: Mapping[Key, Finding],
    unlisted: Mapping[Key, Finding],
    records: Mapping[Key, OrphanVM],
    *,
    claimed_vms_hidden: bool,
) -> tuple[Mapping[Key, Finding], set[Key]]:
    """Returns the findings, and the VMs that were seen to differ. Others are held only for want of evidence.

    `claimed_vms_hidden` says that a scope which could not be listed may have claimed VMs.
    """
    orphans = [each for each in findings.values() if each.orphan and (each.vm.network or each.vm.tags)]
    held, differing = {}, set()
    for provider in {each.key.provider for each in orphans}:
        claimed = [
            each.vm
            for each in (*findings.values(), *unlisted.values())
            if each.key.provider == provider and each.verdict.reason == Reason.CLAIMED
        ]
        networks, common_tags = {vm.network for vm in claimed} - {""}, _common_tags(claimed)
        for each in (each for each in orphans if each.key.provider == provider):
            held_before = each.key in records and records[each.key].status.reason == Reason.LOOKALIKE
            if claimed:
                doubt = _difference(each.vm, networks, common_tags)
                if doubt:
                    differing.add(each.key)
            else:  # the hold lifts on evidence, and not because the claimed VMs are out of sight
                doubt = (
                    "there is no claimed VM to compare it with" if held_before or claimed_vms_hidden else ""
                )
            if doubt:
                held[each.key] = each.held(Reason.LOOKALIKE, f"it may be another cluster's: {doubt}")
    return {**findings, **held} if held else findings, differing


def _difference(vm: VM, networks: set[str], common_tags: Mapping[str, str]) -> str:
    if vm.network and networks and vm.network not in networks:
        return f"no claimed VM is in its network {vm.network}"
    for key, value in sorted(vm.tags.items()):
        if common_tags.get(key.lower(), value) != value:
            return f"its tag {key} is {value!r}, and all claimed VMs have {common_tags[key.lower()]!r}"
    return ""


def _common_tags(vms: Sequence[VM]) -> dict[str, str]:
    """The operator's own tags that all these VMs have with the same value. Keys are in lower case."""
    common: set[tuple[str, str]] | None = None
    for vm in vms:
        tags = {(key.lower(), value) for key, value in vm.tags.items()}
        common = tags if common is None else common & tags
    return {key: value for key, value in common or () if not _SET_BY_TOOLS.search(key)}
