"""The fields that mcm reads from Azure's replies. The SDK's models would cost many times the CPU.

The fields are typed, so a reply of another shape is an error and never a shorter list.
"""

from collections.abc import Iterable
from datetime import datetime
from sys import intern
from typing import Annotated, Generic, TypeVar

from msgspec import Meta, Struct, field

from mcm.driver import UnavailableError

Text = Annotated[str, Meta(min_length=1)]
_T = TypeVar("_T")


class Wire(Struct, frozen=True, rename="camel", gc=False):
    """The base of the structs that replies are decoded into."""


class Page(Struct, Generic[_T], rename="camel", forbid_unknown_fields=True):
    value: list[_T]
    next_link: str | None = None


class Reference(Wire, frozen=True):
    id: Text


class Child(Wire, Generic[_T], frozen=True):
    """A sub-resource, such as an IP configuration or a backend pool."""

    id: str = ""
    name: str = ""
    properties: _T | None = None


class DeleteOption(Wire, frozen=True):
    delete_option: str | None = None


class ManagedDisk(Wire, frozen=True):
    id: str = ""
    storage_account_type: str = ""


class DiskReference(DeleteOption, frozen=True):
    name: str = ""
    lun: int | None = None
    os_type: str = ""
    create_option: str = ""
    gib: int = field(default=0, name="diskSizeGB")
    managed_disk: ManagedDisk | None = None
    ephemeral: dict[str, object] | None = field(default=None, name="diffDiskSettings")


class Storage(Wire, frozen=True):
    os_disk: DiskReference = DiskReference()
    data_disks: tuple[DiskReference, ...] = ()


class NetworkProfile(Wire, frozen=True):
    network_interfaces: tuple[Child[DeleteOption], ...] = ()


class Hardware(Wire, frozen=True):
    vm_size: str = ""


class OSProfile(Wire, frozen=True):
    computer_name: str = ""


class Status(Wire, frozen=True):
    code: str = ""


class InstanceView(Wire, frozen=True):
    statuses: tuple[Status, ...] = ()


class Creation(Wire, frozen=True):
    create_option: str = ""


class DNSSettings(Wire, frozen=True):
    fqdn: str = ""


class IPConfiguration(Wire, frozen=True):
    private_ip: str = field(default="", name="privateIPAddress")
    subnet: Reference | None = None
    public_ip: Child[DeleteOption] | None = field(default=None, name="publicIPAddress")


class Backend(Wire, frozen=True):
    ip_address: str = ""
    nic: Reference | None = field(default=None, name="networkInterfaceIPConfiguration")


class Pool(Wire, frozen=True):
    members: tuple[Reference, ...] = field(default=(), name="backendIPConfigurations")
    backends: tuple[Child[Backend], ...] = field(default=(), name="loadBalancerBackendAddresses")


class NatRule(Wire, frozen=True):
    member: Reference | None = field(default=None, name="backendIPConfiguration")


class Subnet(Wire, frozen=True):
    ip_configurations: tuple[Reference, ...] = ()
    ip_configuration_profiles: tuple[Reference, ...] = ()
    private_endpoints: tuple[Reference, ...] = ()
    service_association_links: tuple[Reference, ...] = ()
    resource_navigation_links: tuple[Reference, ...] = ()
    gateways: tuple[Reference, ...] = field(default=(), name="applicationGatewayIPConfigurations")


class Peering(Wire, frozen=True):
    remote_virtual_network: Reference
    peering_state: str = ""


class VMProfile(Wire, frozen=True):
    priority: str = ""


class Properties(Wire, frozen=True):
    """The properties of every type of resource. Their names do not clash."""

    provisioning_state: str = ""
    time_created: Annotated[datetime, Meta(tz=True)] | None = None
    # VMs
    vm_id: Text | None = None
    priority: str = ""
    hardware_profile: Hardware = Hardware()
    os_profile: OSProfile = OSProfile()
    storage_profile: Storage = Storage()
    network_profile: NetworkProfile = NetworkProfile()
    virtual_machine_scale_set: Reference | None = None
    instance_view: InstanceView = InstanceView()
    # Scale sets
    orchestration_mode: str = ""
    virtual_machine_profile: VMProfile = VMProfile()
    # Disks and snapshots
    unique_id: str = ""
    disk_state: str = ""
    owned_since: Annotated[datetime, Meta(tz=True)] | None = field(
        default=None, name="LastOwnershipUpdateTime"
    )
    os_type: str = ""
    creation_data: Creation = Creation()
    tier: str = ""
    gib: int = field(default=0, name="diskSizeGB")
    iops: int = field(default=0, name="diskIOPSReadWrite")
    mbps: int = field(default=0, name="diskMBpsReadWrite")
    # NICs
    resource_guid: str = ""
    virtual_machine: Reference | None = None
    private_endpoint: Reference | None = None
    private_link_service: Reference | None = None
    hosted_workloads: tuple[str, ...] | None = None
    ip_configurations: tuple[Child[IPConfiguration], ...] = ()
    # Public IPs
    ip_address: str = ""
    dns_settings: DNSSettings = DNSSettings()
    ip_configuration: Reference | None = None
    nat_gateway: Reference | None = None
    ip_version: str = field(default="", name="publicIPAddressVersion")
    allocation: str = field(default="", name="publicIPAllocationMethod")
    # Load balancers
    frontends: tuple[Child[IPConfiguration], ...] = field(default=(), name="frontendIPConfigurations")
    backend_address_pools: tuple[Child[Pool], ...] = ()
    inbound_nat_rules: tuple[Child[NatRule], ...] = ()
    load_balancing_rules: tuple[Child[Wire], ...] = ()
    outbound_rules: tuple[Child[Wire], ...] = ()
    # Virtual networks, and what serves their subnets
    subnets: tuple[Child[Subnet], ...] = ()
    virtual_network_peerings: tuple[Child[Peering], ...] = ()
    network_interfaces: tuple[Reference, ...] = ()
    # AKS clusters
    node_resource_group: str = ""
    # Locks
    level: str = ""
    notes: str | None = None


class Sku(Wire, frozen=True):
    name: str = ""
    tier: str = ""


def lower_tags(pairs: Iterable[tuple[str, str | None]]) -> dict[str, str]:
    return {intern(key.lower()): intern(value or "") for key, value in pairs}


class Item(Wire, frozen=True):
    """A resource, a resource group, a lock, a location, or a VM's status.

    Its derived texts are in lower case, since Azure ignores case. Those that many resources repeat are
    interned, which halves the memory of a listing.
    """

    id: Text
    name: Text
    location: str = ""
    raw_tags: dict[str, str | None] | None = field(default=None, name="tags")
    zones: tuple[str, ...] | None = None
    managed_by: str | None = None
    managed_by_extended: tuple[str, ...] | None = None
    sku: Sku = Sku()
    properties: Properties = Properties()

    @property
    def uid(self) -> str:
        own = self.properties
        uid = own.vm_id or own.unique_id or own.resource_guid
        if not uid or not self.location:
            raise UnavailableError(
                f"Azure describes {self.name!r} without its unique ID or location; "
                "check for a proxy in between"
            )
        return uid.lower()

    @property
    def tags(self) -> dict[str, str]:
        return lower_tags((self.raw_tags or {}).items())

    @property
    def created(self) -> datetime | None:
        return self.properties.time_created and self.properties.time_created.replace(microsecond=0)

    @property
    def deleting(self) -> bool:
        return self.properties.provisioning_state.lower() == "deleting"

    @property
    def updating(self) -> bool:
        return self.properties.provisioning_state.lower() == "updating"

    @property
    def power(self) -> str:
        """Such as running or deallocated; empty unless the reply has the VM's instance view."""
        for status in self.properties.instance_view.statuses:
            if status.code.lower().startswith("powerstate/"):
                return status.code.lower().partition("/")[2]
        return ""

    @property
    def managers(self) -> tuple[str, ...]:
        """The IDs of a VM's scale set and of whatever else manages it."""
        scale_set = self.properties.virtual_machine_scale_set
        return tuple([each.lower() for each in (scale_set and scale_set.id, self.managed_by) if each])

    @property
    def network(self) -> str:
        """The ID of the virtual network of a NIC or an internal load balancer."""
        for each in self.properties.ip_configurations or self.properties.frontends:
            if each.properties and each.properties.subnet:
                return intern(each.properties.subnet.id.lower().partition("/subnets/")[0])
        return ""
