"""The fields that the inventory reads from Azure's replies. A reply of another shape is an error."""

from __future__ import annotations

from typing import Generic, TypeVar

from msgspec import field

from mcm_azure.fast_listing import Reference, Text, Time, Wire

_T = TypeVar("_T")


class Child(Wire, Generic[_T], frozen=True):
    """A sub-resource, such as an IP configuration or a backend pool."""

    id: str = ""
    name: str = ""
    properties: _T | None = None


class DeleteOption(Wire, frozen=True):
    delete_option: str | None = None


class DiskReference(DeleteOption, frozen=True):
    name: str = ""
    os_type: str = ""
    managed_disk: Child[None] | None = None
    diff_disk_settings: dict[str, object] | None = None


class Storage(Wire, frozen=True):
    os_disk: DiskReference = DiskReference()
    data_disks: tuple[DiskReference, ...] = ()


class NetworkProfile(Wire, frozen=True):
    network_interfaces: tuple[Child[DeleteOption], ...] = ()


class Hardware(Wire, frozen=True):
    vm_size: str = ""


class Status(Wire, frozen=True):
    code: str = ""


class InstanceView(Wire, frozen=True):
    statuses: tuple[Status, ...] = ()


class IPConfiguration(Wire, frozen=True):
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


class Properties(Wire, frozen=True):
    """The properties of all five kinds. Their names do not clash."""

    provisioning_state: str = ""
    time_created: Time | None = None
    # VMs
    vm_id: str = ""
    priority: str = ""
    hardware_profile: Hardware = Hardware()
    storage_profile: Storage = Storage()
    network_profile: NetworkProfile = NetworkProfile()
    virtual_machine_scale_set: Reference | None = None
    instance_view: InstanceView | None = None
    # Disks
    unique_id: str = ""
    disk_state: str = ""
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
    ip_configuration: Reference | None = None
    nat_gateway: Reference | None = None
    ip_version: str = field(default="", name="publicIPAddressVersion")
    allocation: str = field(default="", name="publicIPAllocationMethod")
    # Load balancers
    frontends: tuple[Child[IPConfiguration], ...] = field(default=(), name="frontendIPConfigurations")
    backend_address_pools: tuple[Child[Pool], ...] = ()
    inbound_nat_rules: tuple[Child[NatRule], ...] = ()


class Sku(Wire, frozen=True):
    name: str = ""


class Item(Wire, frozen=True):
    """A resource, a resource group, a location, or a VM's status."""

    id: Text
    name: Text
    location: str = ""
    tags: dict[str, str | None] | None = None
    managed_by: str | None = None
    managed_by_extended: tuple[str, ...] | None = None
    sku: Sku = Sku()
    properties: Properties = Properties()

    @property
    def power(self) -> str:
        """Such as running or deallocated; empty unless the reply has the VM's instance view."""
        view = self.properties.instance_view
        codes = [status.code.lower() for status in view.statuses] if view else []
        return next((code.partition("/")[2] for code in codes if code.startswith("powerstate/")), "")
