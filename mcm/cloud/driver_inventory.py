"""Lets a sweep from files use drivers that have no inventory. It knows only VMs, and cannot mark them."""

from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from typing import NoReturn, cast

from mcm.driver import GLOBAL, VM, Driver, RefusedError, Resource, ResourceKind
from mcm.model import ScopeListing


class DriverInventory:
    lists_by_region = False
    kinds = (ResourceKind.VM,)

    def __init__(
        self, provider: str, cluster: str, list_scopes: Callable[[], Sequence[ScopeListing]]
    ) -> None:
        self._provider, self._cluster, self._list_scopes = provider, cluster, list_scopes

    def account_id(self) -> str:
        return "of the saved classes"

    def list_regions(self) -> Sequence[str]:
        return (GLOBAL,)

    def list_prices(self, kind: str, region: str, items: Set[str]) -> Mapping[str, float]:
        return {}

    def list_resources(self, kind: str, region: str) -> Iterator[Resource]:
        for scope in self._list_scopes():
            for _, vm in scope.vms if scope.binding.provider == self._provider else ():
                yield Resource(
                    id=vm.provider_id,
                    kind=ResourceKind.VM,
                    region=GLOBAL,
                    name=vm.machine_name,
                    uid=vm.uid,
                    created=vm.created,
                    size=vm.size,
                    clusters=(self._cluster,),
                    network=vm.network,
                    state=vm.state,
                    provider_id=vm.provider_id,
                    protection=vm.protection if vm.protected else None,
                    owner=vm.owner,
                    deleting=vm.deleting,
                    taggable=False,
                    original=(scope.binding.driver, vm),
                )

    def delete_resource(self, resource: Resource, along: Sequence[Resource] = ()) -> None:
        driver, vm = cast(tuple[Driver, VM], resource.original)
        driver.delete_vm(vm)

    def _refuse(self, *_: object) -> NoReturn:
        raise RefusedError("its driver cannot mark VMs, so a stop could not be undone; --now deletes it")

    stop_resource = start_resource = set_sweep_tag = _refuse
