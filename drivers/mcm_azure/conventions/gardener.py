"""Gardener's Azure provider: its MachineClass, its Secret and its names."""

import os
import re
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from mcm.driver import ConfigurationError, only_tag, secret_text
from mcm_azure.conventions.convention import other_controller
from mcm_azure.conventions.fields import Fields, checked
from mcm_azure.credentials import Login, Method
from mcm_azure.model.place import CHINA, GOVERNMENT, GROUP, ID, LOCATION, PUBLIC, Place, choose_cloud
from mcm_azure.model.records import Attachment, AzureVM, Kind, Part, Tags

CLUSTER_PREFIX = "kubernetes.io-cluster-"
_ROLE_PREFIX = "kubernetes.io-role-"


@dataclass(frozen=True, slots=True)
class Gardener:
    cluster_tag: str
    role_tag: str
    scale_set: str
    data_disks: tuple[str, ...]
    """Each is LUN or NAME-LUN."""
    kinds: tuple[Kind, ...] = (Kind.NIC, Kind.DISK)

    @property
    def cluster(self) -> str:
        return self.cluster_tag.removeprefix(CLUSTER_PREFIX)

    @property
    def tags(self) -> tuple[str, ...]:
        return (self.cluster_tag, self.role_tag)

    @property
    def selector(self) -> str:
        return (
            f"cluster={self.cluster} role={self.role_tag.removeprefix(_ROLE_PREFIX)}"
            + (f" dataDisks={','.join(self.data_disks)}" if self.data_disks else "")
            + (f" scaleSet={self.scale_set}" if self.scale_set else "")
        )

    def provider_id(self, place: Place, name: str) -> str:
        return f"azure:///{place.location}/{name}"

    def selects(self, tags: Tags) -> bool:
        return self.cluster_tag in tags and self.role_tag in tags

    def lists(self, vm: AzureVM) -> bool:
        # Each pool may have a scale set, and a class knows only its own. A sibling pool's VM is left to the
        # class that names its set, because reporting it as another owner's would stop its deletion for good.
        # The name of the OS disk tells it from a VM that a scale set made itself.
        siblings = vm.os_disk_name == f"{vm.name}-os-disk" and any(
            manager != self.scale_set and "/virtualmachinescalesets/" in manager for manager in vm.managers
        )
        return self.selects(vm.tags) and not siblings

    def owner(self, resource: AzureVM | Part) -> str:
        for manager in resource.managers if isinstance(resource, AzureVM) else ():
            if manager != self.scale_set:
                return manager
        if others := [
            key for key in resource.tags if key.startswith(CLUSTER_PREFIX) and key != self.cluster_tag
        ]:
            return f"cluster {min(others).removeprefix(CLUSTER_PREFIX)} too"
        return other_controller(resource.tags, "sigs.k8s.io_cluster-api-provider-azure_")

    def is_worker(self, resources: Sequence[AzureVM | Part]) -> bool:
        return True

    def part_names(self, machine: str) -> list[tuple[Kind, str]]:
        disks = ["os-disk", *(f"{disk}-data-disk" for disk in self.data_disks)]
        return [(Kind.NIC, f"{machine}-nic"), *((Kind.DISK, f"{machine}-{disk}") for disk in disks)]

    def is_named_for(self, machine: str, name: str, attachment: Attachment) -> bool:
        if attachment.kind is Kind.NIC:
            return name == f"{machine}-nic"
        if attachment.lun is None:
            return name == f"{machine}-os-disk"
        # Any class of the cluster may be asked to delete the VM, so its own dataDisks are not enough.
        if attachment.created_with_vm:
            return bool(re.fullmatch(rf"{re.escape(machine)}-(.+-)?{attachment.lun}-data-disk", name))
        return any(name == f"{machine}-{disk}-data-disk" for disk in self.data_disks)

    def machine_of(self, part: Part, machines: Container[str] = ()) -> str:
        suffix = "-nic" if part.kind is Kind.NIC else "-os-disk"
        if part.name.endswith(suffix):
            return part.name.removesuffix(suffix)
        suffixes = [f"-{disk}-data-disk" for disk in self.data_disks] if part.kind is Kind.DISK else []
        names = [part.name.removesuffix(suffix) for suffix in suffixes if part.name.endswith(suffix)]
        if len(names) != 1:
            return ""
        others = self.possible_machines(part) - {names[0]}
        return "" if any(other in machines for other in others) else names[0]

    def possible_machines(self, part: Part) -> set[str]:
        if part.kind is Kind.DISK and re.fullmatch(r".+-[0-9]+-data-disk", part.name):
            # m-etcd-0-data-disk is m's to one class and m-etcd's to another.
            words = part.name.split("-")[:-3]
            return {"-".join(words[:count]) for count in range(1, len(words) + 1)}
        suffix = "-nic" if part.kind is Kind.NIC else "-os-disk"
        return {part.name.removesuffix(suffix)} if part.name.endswith(suffix) else set()


def read_settings(
    provider_spec: Mapping[str, Any], secret: Mapping[str, bytes], ambient: bool
) -> tuple[Place, Gardener, Login]:
    spec = Fields(provider_spec, "providerSpec")
    cloud = choose_cloud(
        spec.child("cloudConfiguration").text("name"),
        "providerSpec.cloudConfiguration.name",
        {cloud.name: cloud for cloud in (PUBLIC, CHINA, GOVERNMENT)},
    )
    group, location = spec.required("resourceGroup", GROUP), spec.required("location", LOCATION)
    tags = [str(key).lower() for key in spec.child("tags").values]
    properties = spec.child("properties")
    convention = Gardener(
        only_tag(tags, CLUSTER_PREFIX),
        only_tag(tags, _ROLE_PREFIX),
        _scale_set(properties),
        tuple(
            sorted({_data_disk(disk) for disk in properties.child("storageProfile").children("dataDisks")})
        ),
    )
    subscription = secret_text(secret, "subscriptionID", "azureSubscriptionId")
    if ambient and not subscription:
        subscription = os.environ.get("AZURE_SUBSCRIPTION_ID", "").strip()
    checked(subscription, "the Secret's key subscriptionID (or azureSubscriptionId)", ID)
    return Place.of(cloud, subscription, group, location), convention, _login(secret, ambient)


def _scale_set(properties: Fields) -> str:
    machine_set = properties.child("machineSet")
    # Gardener decodes keys in any case, and its sample spells this one Kind.
    kind = machine_set.text("kind") or machine_set.text("Kind")
    older = machine_set.text("id") if kind.lower() == "vmo" else ""
    return (properties.child("virtualMachineScaleSet").text("id") or older).lower()


def _data_disk(disk: Fields) -> str:
    lun = disk.values.get("lun")
    if lun is not None and (type(lun) is not int or lun < 0):
        raise ConfigurationError(f"{disk.path}.lun is not a whole number; correct it")
    name = disk.text("name").lower()
    return f"{name}-{lun or 0}" if name else f"{lun or 0}"


def _login(secret: Mapping[str, bytes], ambient: bool) -> Login:
    client = secret_text(secret, "clientID", "azureClientId")
    password = secret_text(secret, "clientSecret", "azureClientSecret")
    token_file = secret_text(secret, "workloadIdentityTokenFile")
    # Gardener stores a workload identity's token here. The token file exists only in Gardener's own pod.
    token = secret_text(secret, "token") if token_file or (client and not password) else ""
    if not password and not token_file and not token:
        # A Secret that names a client is half filled in; it did not ask for mcm's own identity.
        if ambient and not client:
            return Login(Method.AMBIENT)
        raise ConfigurationError(
            "the Secret has no clientSecret, azureClientSecret or workloadIdentityTokenFile, and no clientID "
            "with a token; add one, or "
            + ("remove its clientID to use ambient credentials" if ambient else "pass --ambient-credentials")
        )
    tenant = secret_text(secret, "tenantID", "azureTenantId")
    checked(client, "the Secret's key clientID (or azureClientId)", ID)
    checked(tenant, "the Secret's key tenantID (or azureTenantId)", ID)
    if token:
        return Login(Method.TOKEN, tenant, client, secret=token.encode())
    if token_file:
        return Login(Method.TOKEN_FILE, tenant, client, token_file=token_file)
    return Login(Method.CLIENT_SECRET, tenant, client, secret=password.encode())
