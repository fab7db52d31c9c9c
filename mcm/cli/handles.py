"""Finds the OrphanVM, or the VM, that a person means."""

from collections.abc import Callable, Iterable
from functools import cached_property

from mcm.cloud.calls import CloudCalls, Timeouts
from mcm.cloud.listing import list_cloud
from mcm.errors import Failure
from mcm.kube.resources import ORPHAN_VMS
from mcm.model import Binding, Key
from mcm.orphans.findings import Finding, judge_without_cluster
from mcm.records import Record
from mcm.runtime.metrics import MetricSet
from mcm.runtime.ratelimit import RateLimits
from mcm.sources.base import Cluster
from mcm.sources.connection import LiveConnection


class Handles:
    """A VM is named by its record, its provider ID in any spelling, the ID's last part, or its Machine."""

    def __init__(self, live: LiveConnection) -> None:
        self._live = live
        self.records = live.control.list(ORPHAN_VMS, Record, live.namespace).items

    def matching(self, name: str) -> list[Record]:
        found = [r for r in self.records if r.metadata.name == name]
        found = found or [
            r for r in self.records if _answers_to(name, r.key, r.spec.provider_id, r.status.machine)
        ]
        if not found and "://" in name and self.records:
            ids = {(cluster.name, each.provider, _vm_id(each, name)) for cluster, each in self._bindings}
            found = [r for r in self.records if (r.spec.cluster, r.spec.provider, r.spec.vm_id) in ids]
        return found

    def record(self, name: str, fits: Callable[[Record], bool]) -> Record | None:
        found = [each for each in self.matching(name) if fits(each)]
        _unique(
            name, (f"{each.metadata.name} ({each.spec.provider_id} in {each.spec.cluster})" for each in found)
        )
        return found[0] if found else None

    def vm(self, name: str) -> tuple[Cluster, Finding]:
        """Lists the cloud, for a VM that has no open record."""
        clock, found, problems = self._live.clock, [], list(self._live.plugins.problems)
        rates = RateLimits(clock, 20)
        closed = {record.key for record in self.records if record.metadata.name == name}
        for cluster in self._clusters:
            inventory = list_cloud(
                cluster.bindings, CloudCalls(clock, rates, MetricSet(), Timeouts()), lambda _: None
            )
            problems += inventory.problems
            for key, each in judge_without_cluster(inventory.scopes, {}, clock.now()).items():
                named = _answers_to(name, key, each.vm.provider_id, each.vm.machine_name)
                if named or key in closed or _vm_id(each.binding, name) == key.vm_id:
                    found.append((cluster, each))
        _unique(name, (f"{each.vm.provider_id} in {cluster.name}" for cluster, each in found))
        if not found:
            cause = (
                f"and a listing failed ({problems[-1]})"
                if problems
                else "check the name with `mcm scan --all`"
            )
            raise Failure(f"VM {name}", f"is in no listing of {self.place}; {cause}")
        return found[0]

    @property
    def place(self) -> str:
        return f"namespace {self._live.namespace}" if self._live.namespace else "any namespace"

    @cached_property
    def _clusters(self) -> list[Cluster]:
        fleet = self._live.finder.find()
        if fleet.problems and not fleet.clusters:
            raise Failure(fleet.problems[0].object, fleet.problems[0].message)
        return [found.open(None) for found in fleet.clusters]

    @cached_property
    def _bindings(self) -> list[tuple[Cluster, Binding]]:
        return [(c, each) for c in self._clusters for each in c.bindings() if isinstance(each, Binding)]


def _answers_to(name: str, key: Key, provider_id: str, machine: str) -> bool:
    names = (provider_id, provider_id.rpartition("/")[2], key.vm_id, machine)
    return bool(name) and name.lower() in (each.lower() for each in names)


def _vm_id(binding: Binding, name: str) -> str | None:
    try:
        return binding.vm_id(name)
    except Failure:
        return None


def _unique(name: str, candidates: Iterable[str]) -> None:
    if len(found := sorted(candidates)) > 1:
        raise Failure(
            f"VM {name}", f"could be {' or '.join(found[:5])}; name it by its provider ID or record"
        )
