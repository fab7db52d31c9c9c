"""Describes and deletes Cloud NAT gateways. Each is an entry in the configuration of a router."""

from collections.abc import Iterator
from dataclasses import replace

import msgspec

from mcm.driver import Charge, Resource, ResourceKind, confirm_deletion
from mcm_gcp.compute import names
from mcm_gcp.compute.client import Client
from mcm_gcp.compute.documents import Address, Router, Subnetwork
from mcm_gcp.inventory import ownership
from mcm_gcp.inventory.networks import describe_part
from mcm_gcp.inventory.project import Project
from mcm_gcp.marks import Marks

_MAX_BILLED_VMS = 32


class _Source(msgspec.Struct):
    name: str


class _Nat(msgspec.Struct, rename="camel"):
    name: str
    nat_ip_allocate_option: str = ""
    nat_ips: tuple[str, ...] = ()
    source_subnetwork_ip_ranges_to_nat: str = ""
    subnetworks: tuple[_Source, ...] = ()


def describe_nats(router: Router, project: Project) -> Iterator[Resource]:
    nats = msgspec.convert(router.nats, list[_Nat])
    automatic = [nat for nat in nats if nat.nat_ip_allocate_option == "AUTO_ONLY"]
    for nat in nats:
        subnets = [names.path_of(source.name) for source in nat.subnetworks]
        serves_all = nat.source_subnetwork_ip_ranges_to_nat != "LIST_OF_SUBNETWORKS"
        vms, running = project.find_vms_in([router.network] if serves_all else subnets, router.link.region)
        amounts = {
            "uptime": min(running, _MAX_BILLED_VMS),
            "address": _count_automatic_addresses(router, project) / len(automatic)
            if nat in automatic
            else 0,
        }
        marks, maker = _read_marks(nat, router, project)
        yield replace(
            describe_part(router, ResourceKind.NAT_GATEWAY, marks, router.network, project),
            id=f"{router.path}/nats/{nat.name}",
            name=nat.name,
            created=maker.created,
            attached_to=vms,
            uses=(router.path, *subnets, *map(names.path_of, nat.nat_ips)),
            charges=tuple(Charge(item, amount) for item, amount in amounts.items() if amount),
        )


def delete_nat(client: Client[Router], listed: Resource) -> None:
    # A router has no fingerprint, so its other gateways are read at the last moment, and sent back whole.
    others = [nat for nat in client.read().nats if nat.get("name") != listed.name]
    confirm_deletion()
    client.change("delete", "patch", body={"nats": others})


def _read_marks(nat: _Nat, router: Router, project: Project) -> tuple[Marks, Router | Subnetwork]:
    """A gateway's marks, and what was made along with it, as it has no creation time of its own."""
    if nat.name == f"{names.last_part(router.network)}-nat":  # Cluster API's
        return ownership.of_subnet_or_router(router), router
    # Gardener's may be on a router that the shoot's owner brought.
    shoot, sources = nat.name.removesuffix("-cloud-nat"), [names.last_part(s.name) for s in nat.subnetworks]
    if shoot != nat.name and sources == [f"{shoot}-nodes"]:
        subnet = project.documents(f"{router.link.place}/subnetworks", Subnetwork).get(sources[0])
        if subnet:
            return ownership.of_subnet_or_router(subnet), subnet
    return Marks(), router


def _count_automatic_addresses(router: Router, project: Project) -> int:
    addresses = project.documents(f"{router.link.place}/addresses", Address).values()
    return sum(
        each.purpose == "NAT_AUTO" and router.path in map(names.path_of, each.users) for each in addresses
    )
