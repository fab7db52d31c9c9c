"""Finds what makes a scan of saved manifests misleading: their age, and Machines that have no class."""

from collections.abc import Iterable, Iterator, Set
from datetime import UTC, datetime
from typing import Any

from mcm.controllers.orphans.judging.findings import Finding
from mcm.errors import Problem
from mcm.kube.api import Reader, guess_resource
from mcm.kube.resources import MACHINE_CLASSES, MACHINES, NODES
from mcm.text import format_time, parse_time

_MANY_VMS = 2
_CLUSTER_API = (guess_resource("cluster.x-k8s.io", "v1", kind) for kind in ("Cluster", "Machine"))
_DATED_KINDS = (MACHINES, MACHINE_CLASSES, NODES, *_CLUSTER_API)


def find_newest_time(manifests: Reader) -> datetime | None:
    """The latest time that the Machines, classes, Clusters and Nodes state. They were saved after it."""
    objects = (each for kind in _DATED_KINDS for each in manifests.list(kind, dict).items)
    return max(filter(None, map(parse_time, _find_times(list(objects)))), default=None)


def _find_times(value: Any) -> Iterator[str]:
    if isinstance(value, list):
        for item in value:
            yield from _find_times(item)
    elif isinstance(value, dict):
        for key, item in value.items():
            if isinstance(item, str) and key.endswith(("Time", "creationTimestamp")):
                yield item
            elif key != "spec":
                yield from _find_times(item)


def find_creation_times(findings: Iterable[Finding]) -> list[datetime]:
    """When the suspects were created, if there are enough of them to suggest that the input is old."""
    times = [each.vm.created for each in findings if each.suspect and each.vm.created]
    return [each.replace(tzinfo=each.tzinfo or UTC) for each in times] if len(times) >= _MANY_VMS else []


def describe_staleness(created: Iterable[datetime], newest: datetime | None) -> str:
    """A warning if many VMs are newer than all of the input, and otherwise an empty string."""
    if newest is None or (newer := sum(each > newest for each in created)) < _MANY_VMS:
        return ""
    return (
        f"{newer} VMs without a Machine are newer than everything in the input ({format_time(newest)}), "
        "so their Machines may only be missing from it; export it again"
    )


def find_classless_namespaces(manifests: Reader, namespace: str, scanned: Set[str]) -> list[Problem]:
    """The Gardener namespaces whose Machines are in the input, but no class to list their VMs with."""
    having_machines = {
        each["metadata"]["namespace"] for each in manifests.list(MACHINES, dict, namespace).items
    }
    message = "the input has its Machines but no MachineClass; add the classes and their Secrets"
    return [Problem(f"namespace {name}", message) for name in sorted(having_machines - scanned)]
