"""One cluster's servers in one project and region, and the ports and boot volumes that they left."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from urllib.parse import quote

from mcm.driver import (
    VM,
    Location,
    Lock,
    Protection,
    RefusedError,
    UnstoppableError,
    check_last_look,
    check_unlock,
    confirm_deletion,
)
from mcm_openstack import deletion, locking, marks, stopping
from mcm_openstack.connection import Connection, Region
from mcm_openstack.inventory.account import OpenStackInventory
from mcm_openstack.listing import list_servers, read_server
from mcm_openstack.selection import Part, Selector
from mcm_openstack.wire import PORTS, VOLUMES, Port, Server

_UUID = "[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_PROVIDER_ID = re.compile(rf"openstack://(?:/?[^/]*/)?({_UUID}|parts:[^/]+)", re.IGNORECASE)


class OpenStackDriver:
    lock_limit = "On OpenStack, a lock does not bind an admin's credentials."

    def __init__(self, connection: Connection, account: str, region: str, selector: Selector) -> None:
        self._region, self._selector = Region(connection, region), selector
        self.location = Location(account=account, region=region, cluster=selector.cluster, tags=selector.tags)
        self.scope = " ".join(filter(None, (f"openstack:{account}", region, *selector.tags)))

    @staticmethod
    def vm_id(provider_id: str) -> str | None:
        match = _PROVIDER_ID.fullmatch(provider_id)
        return match[1].lower() if match else None

    def list_vms(self) -> Iterator[VM]:
        # Parts are listed first, so that one made just before its server does not pass for a leftover.
        ports = list(self._region.list(PORTS))
        volumes = list(self._region.list(VOLUMES)) if self._selector.collects_parts else []
        servers = list_servers(self._region)
        by_server = defaultdict(list)
        for port in ports:
            by_server[port.device_id].append(port)
        yield from filter(None, (self._describe(each, by_server[each.id]) for each in servers))
        if self._selector.collects_parts:
            yield from self._find_leftovers([*ports, *volumes], servers)

    def delete_vm(self, vm: VM) -> None:
        if vm.parts_only:
            return self._delete_leftovers(vm)
        if not (found := self._look_again(vm)):
            return
        server, ports = found
        volumes = {each.id: self._region.read(VOLUMES, each.id) for each in server.volumes}
        # A volume that cannot be read may be another project's.
        ours = {id: each for id, each in volumes.items() if each and deletion.may_go_with(server, each)}
        spared = [each.id for each in server.volumes if each.delete_on_termination and each.id not in ours]
        deletion.delete_server(self._region, server, ports, spared)
        parts: list[Part] = [*ports, *ours.values()]
        supplied = [each for each in parts if self._was_made_for(server, each)]
        if supplied and deletion.wait_until_gone(self._region, server):
            self._delete_free_parts(supplied)

    def stop_vm(self, vm: VM) -> None:
        if vm.parts_only:
            raise UnstoppableError("only ports or a boot volume are left, and no server")
        if found := self._look_again(vm):
            stopping.stop(self._region, found[0])

    def start_vm(self, vm: VM) -> None:
        stopping.start(self._region, vm.uid, self._read(vm))

    def list_locks(self, vms: Sequence[VM]) -> Mapping[str, Lock]:
        return {vm.provider_id: Lock.UNSUPPORTED if vm.parts_only else Lock(str(vm.original)) for vm in vms}

    def lock_vm(self, vm: VM) -> Lock:
        if vm.parts_only:
            return Lock.UNSUPPORTED
        server = self._read(vm)
        if server is None or server.deleting or not self._selector.select(server, self._read_ports(server)):
            return Lock.NONE
        return locking.lock(self._region, server)

    def unlock_vm(self, vm: VM) -> None:
        server = self._read(vm)
        if server and locking.lock_of(server) is Lock.OURS:
            check_unlock(vm, tagged_to_keep=marks.is_kept(server))
            confirm_deletion()
            locking.unlock(self._region, server)

    def inventory(self) -> OpenStackInventory:
        return OpenStackInventory(self._region.connection)

    def _read(self, vm: VM) -> Server | None:
        return None if vm.parts_only else read_server(self._region, vm.uid)

    def _read_ports(self, server: Server) -> list[Port]:
        return list(self._region.list(PORTS, device_id=server.id))

    def _look_again(self, vm: VM) -> tuple[Server, list[Port]] | None:
        """Take the last look. Returns the server and its ports, or None if it is gone or going."""
        if (server := self._read(vm)) is None or server.deleting:
            return None
        ports = self._read_ports(server)
        check_last_look(vm, self._describe(server, ports))
        return server, ports

    def _describe(self, server: Server, ports: Sequence[Port]) -> VM | None:
        if (member := self._selector.select(server, ports)) is None:
            return None
        lock, name = locking.lock_of(server), server.name or ""
        causes = {
            Protection.KEEP_TAG: marks.is_kept(server),
            Protection.DELETION_PROTECTION: lock is Lock.FOREIGN,
            Protection.NOT_A_WORKER: not member.is_worker,
        }
        protection = next((cause for cause, applies in causes.items() if applies), Protection.UNSPECIFIED)
        first_port = min(ports, key=lambda each: (str(each.created), each.network_id), default=None)
        return VM(
            provider_id=self._provider_id(server.id),
            machine_name=name,
            uid=server.id,
            node_names=(name,),
            created=server.created,
            size=server.size,
            owner=marks.find_owner(server) or member.doubt,
            protected=any(causes.values()),
            protection=protection,
            deleting=server.deleting,
            tags=server.labels,
            network=first_port.network_id if first_port else "",
            zone=server.zone or "",
            state=server.state,
            original=lock,
        )

    def _find_leftovers(self, parts: Sequence[Part], servers: Sequence[Server]) -> Iterator[VM]:
        """The free parts of each name that no server has, whether that server is the cluster's or not."""
        taken = {(each.name or "").lower() for each in servers}
        by_name = defaultdict(list)
        for part in parts:
            if part.name and part.name.lower() not in taken and _is_free(part) and self._selector.made(part):
                by_name[part.name].append(part)
        for name, left in by_name.items():
            kept = any(map(marks.is_kept, left))
            yield VM(
                provider_id=self._provider_id(f"parts:{quote(name, safe='')}"),
                machine_name=name,
                uid=hashlib.sha256(" ".join(sorted(each.id for each in left)).encode()).hexdigest()[:16],
                node_names=(name,),
                created=min(filter(None, (each.created for each in left)), default=None),
                protected=kept,
                protection=Protection.KEEP_TAG if kept else Protection.UNSPECIFIED,
                network=next((each.network_id for each in left if isinstance(each, Port)), ""),
                parts_only=True,
                original=tuple(left),
            )

    def _delete_leftovers(self, vm: VM) -> None:
        assert isinstance(vm.original, tuple)
        if not (parts := [part for each in vm.original if (part := self._read_part(each))]):
            return
        current = list(self._find_leftovers(parts, list_servers(self._region)))
        if len(current) != 1 or not isinstance(left := current[0].original, tuple) or len(left) < len(parts):
            raise RefusedError(
                f"the parts of {vm.machine_name} have changed; the next pass judges them afresh"
            )
        check_last_look(vm, current[0])
        self._delete_free_parts(parts)

    def _was_made_for(self, server: Server, part: Part) -> bool:
        named = re.fullmatch(rf"{re.escape(server.name or '')}(-[0-9]+)?", part.name or "")
        return bool(named) and self._selector.made(part)

    def _delete_free_parts(self, parts: Sequence[Part]) -> None:
        for listed in parts:
            part = self._read_part(listed)
            if part and _is_free(part) and self._selector.made(part) and not marks.is_kept(part):
                deletion.delete(self._region, PORTS if isinstance(part, Port) else VOLUMES, part.id)

    def _read_part(self, part: Part) -> Part | None:
        if isinstance(part, Port):
            return self._region.read(PORTS, part.id)
        volume = self._region.read(VOLUMES, part.id)
        return None if volume is None or volume.status == "deleting" else volume

    def _provider_id(self, id: str) -> str:
        with_region = self._selector.collects_parts  # only Gardener's Machines name the region
        return f"openstack:///{self._region.name}/{id}" if with_region else f"openstack:///{id}"


def _is_free(part: Part) -> bool:
    if isinstance(part, Port):
        return not part.device_id and not part.device_owner
    return part.status in ("available", "error") and not part.attachments
