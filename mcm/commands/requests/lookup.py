"""Finds the OrphanVMs, or the VM, that a person means."""

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any

from mcm.api.orphan_vm import State
from mcm.api.signatures import SignedRecord
from mcm.cloud.calls import CloudCalls, Timeouts
from mcm.cloud.listing import list_cloud
from mcm.controllers.orphans.judging.findings import Finding, judge_without_cluster
from mcm.errors import Failure
from mcm.kube.resources import ORPHAN_VMS
from mcm.model import Binding, Key
from mcm.runtime.metrics import MetricSet
from mcm.runtime.ratelimit import RateLimits
from mcm.sources.base import Cluster
from mcm.sources.connection import Connection

_CLOUD_QPS = 20


def describe_place(connection: Connection) -> str:
    return f"namespace {connection.namespace}" if connection.namespace else "any namespace"


class RecordFinder:
    """A VM is named by its record, its provider ID in any spelling, the ID's last part, or its Machine."""

    def __init__(self, connection: Connection) -> None:
        self._connection, clock = connection, connection.clock
        self.place = describe_place(connection)
        self.records = connection.control.list(ORPHAN_VMS, SignedRecord, connection.namespace).items
        self.calls = CloudCalls(
            clock, RateLimits(clock, _CLOUD_QPS), MetricSet(), Timeouts(), connection.runner
        )

    def answering_to(self, name: str) -> list[SignedRecord]:
        """The records that have this name, or spell it as their VM's. It needs no driver."""
        found = [r for r in self.records if r.metadata.name == name]
        return found or [
            r for r in self.records if _answers_to(name, r.key, r.spec.provider_id, r.status.machine)
        ]

    def matching(self, name: str) -> list[SignedRecord]:
        found = self.answering_to(name)
        if not found and "://" in name and self.records:
            ids = {(cluster.name, each.provider, _vm_id(each, name)) for cluster, each in self._bindings}
            found = [r for r in self.records if (r.spec.cluster, r.spec.provider, r.spec.vm_id) in ids]
        return found

    def deleted(self, name: str) -> list[SignedRecord]:
        """The records of the VMs of this name that mcm has deleted, oldest first."""
        found = (each for each in self.matching(name) if each.status.state == State.DELETED)
        return sorted(found, key=lambda each: each.status.since or "")

    def records_of(self, name: str, fits: Callable[[SignedRecord], bool]) -> list[SignedRecord]:
        """The fitting records of one VM, of which each cluster has its own. Refuses an ambiguous name."""
        found = [each for each in self.matching(name) if fits(each)]
        refuse_several(
            name,
            {
                each.key[:2]: f"{each.metadata.name} ({each.spec.provider_id} in {each.spec.cluster})"
                for each in found
            },
        )
        return found

    def listed(self, name: str) -> list[tuple[Cluster, Finding]]:
        """Find one VM in the cloud, once for each cluster that lists it. Raises Failure if none does."""
        found, problems = [], list(self._connection.plugins.problems)
        closed = {record.key for record in self.records if record.metadata.name == name}
        for cluster in self._clusters:
            listing = list_cloud(cluster.bindings, self.calls)
            problems += listing.problems
            for key, each in judge_without_cluster(listing.scopes, {}, self._connection.clock.now()).items():
                named = _answers_to(name, key, each.vm.provider_id, each.vm.machine_name)
                if named or key in closed or _vm_id(each.binding, name) == key.vm_id:
                    found.append((cluster, each))
        refuse_several(
            name, {each.key[:2]: f"{each.vm.provider_id} in {cluster.name}" for cluster, each in found}
        )
        if not found:
            if not problems and (deleted := self.deleted(name)):
                raise Failure(
                    f"VM {name}", f"was deleted at {deleted[-1].status.since}; see `mcm status --history`"
                )
            cause = (
                f"and a listing failed ({problems[-1]})"
                if problems
                else "check the name with `mcm scan --all`"
            )
            raise Failure(f"VM {name}", f"is in no listing of {self.place}; {cause}")
        return found

    @cached_property
    def _clusters(self) -> list[Cluster]:
        fleet = self._connection.finder.find()
        if fleet.problems and not fleet.clusters:
            raise Failure(fleet.problems[0].object, fleet.problems[0].message)
        return [found.open(None) for found in fleet.clusters]

    @cached_property
    def _bindings(self) -> list[tuple[Cluster, Binding]]:
        return [(c, each) for c in self._clusters for each in c.bindings() if isinstance(each, Binding)]


def _answers_to(name: str, key: Key, provider_id: str, machine: str) -> bool:
    names: Iterable[str] = (provider_id, provider_id.rpartition("/")[2], key.vm_id, machine)
    return bool(name) and name.lower() in (each.lower() for each in names)


def _vm_id(binding: Binding, name: str) -> str | None:
    try:
        return binding.vm_id(name)
    except Failure:
        return None


def refuse_several(name: str, vms: Mapping[Any, str]) -> None:
    if len(vms) > 1:
        choices = " or ".join(sorted(vms.values())[:5])
        raise Failure(f"VM {name}", f"could be {choices}; name it by its provider ID or record")
