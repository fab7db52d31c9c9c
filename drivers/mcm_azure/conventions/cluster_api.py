"""Cluster API's Azure provider: its AzureCluster, its identity and its names."""

import os
import re
from collections.abc import Container, Sequence
from dataclasses import dataclass

from mcm.driver import ConfigurationError, InfraCluster, References, secret_text
from mcm_azure.conventions.convention import other_controller
from mcm_azure.conventions.fields import Fields, checked
from mcm_azure.credentials import Login, Method
from mcm_azure.model.place import CHINA, GOVERNMENT, GROUP, ID, LOCATION, PUBLIC, Place, choose_cloud
from mcm_azure.model.records import Attachment, AzureVM, Kind, Part, Tags

CLUSTER_PREFIX = "sigs.k8s.io_cluster-api-provider-azure_cluster_"
ROLE_TAG = "sigs.k8s.io_cluster-api-provider-azure_role"
_IDENTITY = "AzureClusterIdentity"
_PROJECTED_TOKEN = "/var/run/secrets/azure/tokens/azure-identity-token"


@dataclass(frozen=True, slots=True)
class ClusterAPI:
    cluster_tag: str
    kinds: tuple[Kind, ...] = (Kind.NIC, Kind.IP, Kind.DISK)

    @property
    def cluster(self) -> str:
        return self.cluster_tag.removeprefix(CLUSTER_PREFIX)

    @property
    def tags(self) -> tuple[str, ...]:
        return (f"{self.cluster_tag}=owned",)

    @property
    def selector(self) -> str:
        return f"cluster-api={self.cluster}"

    def provider_id(self, place: Place, name: str) -> str:
        return f"azure://{place.path(Kind.VM.resource_type)}/{name}"

    def selects(self, tags: Tags) -> bool:
        return tags.get(self.cluster_tag) == "owned"

    def lists(self, vm: AzureVM) -> bool:
        return self.selects(vm.tags)

    def owner(self, resource: AzureVM | Part) -> str:
        if isinstance(resource, AzureVM) and resource.managers:
            return resource.managers[0]
        return other_controller(resource.tags)

    def is_worker(self, resources: Sequence[AzureVM | Part]) -> bool:
        # NICs and public IPs get no role tag. An address alone is no proof of a machine, since the load
        # balancers' addresses are named and tagged in the same way.
        kinds = [resource.kind if isinstance(resource, Part) else Kind.VM for resource in resources]
        return any(kind is not Kind.IP for kind in kinds) and all(
            resource.tags.get(ROLE_TAG, "node" if kind in (Kind.NIC, Kind.IP) else "") == "node"
            for resource, kind in zip(resources, kinds, strict=True)
        )

    def part_names(self, machine: str) -> list[tuple[Kind, str]]:
        return [(Kind.NIC, f"{machine}-nic"), (Kind.IP, f"pip-{machine}"), (Kind.DISK, f"{machine}_osdisk")]

    def is_named_for(self, machine: str, name: str, attachment: Attachment) -> bool:
        if attachment.kind is Kind.NIC:
            return bool(re.fullmatch(rf"{re.escape(machine)}-nic(-[0-9]+)?", name))
        if attachment.lun is None:
            return name == f"{machine}_osdisk"
        return attachment.created_with_vm and name.startswith(f"{machine}_")

    def machine_of(self, part: Part, machines: Container[str] = ()) -> str:
        # An AzureMachine's name has no underscore; the names of a MachinePool's VMs and disks have more.
        pattern = {Kind.NIC: r"([^_]+)-nic(?:-[0-9]+)?", Kind.IP: r"pip-([^_]+)", Kind.DISK: r"([^_]+)_[^_]+"}
        match = re.fullmatch(pattern[part.kind], part.name)
        if not match:
            return ""
        # A disk has its VM's tags, Name included.
        return match[1] if part.tags.get("name", part.name).lower() in (match[1], part.name) else ""

    def possible_machines(self, part: Part) -> set[str]:
        return {self.machine_of(part)} - {""}


def read_settings(
    cluster: InfraCluster, references: References, ambient: bool
) -> tuple[Place, ClusterAPI, Login]:
    spec = Fields(cluster.spec, "spec")
    cloud = choose_cloud(
        spec.text("azureEnvironment"),
        "spec.azureEnvironment",
        {"AzurePublicCloud": PUBLIC, "AzureChinaCloud": CHINA, "AzureUSGovernmentCloud": GOVERNMENT},
    )
    subscription = spec.text("subscriptionID")
    if ambient and not subscription:
        subscription = os.environ.get("AZURE_SUBSCRIPTION_ID", "").strip()
    place = Place.of(
        cloud,
        checked(subscription, "spec.subscriptionID", ID),
        checked(spec.text("resourceGroup") or cluster.name, "spec.resourceGroup", GROUP),
        spec.required("location", LOCATION),
    )
    login = _login(spec.child("identityRef"), cluster.namespace, references, ambient)
    return place, ClusterAPI(CLUSTER_PREFIX + cluster.cluster_name.lower()), login


def _login(reference: Fields, namespace: str, references: References, ambient: bool) -> Login:
    if not reference.values:
        if not ambient:
            raise ConfigurationError("spec.identityRef is missing; set it, or pass --ambient-credentials")
        return Login(Method.AMBIENT)
    if reference.text("kind") not in ("", _IDENTITY):
        raise ConfigurationError(f"spec.identityRef.kind is not {_IDENTITY}; correct it")
    name, namespace = reference.required("name"), reference.text("namespace") or namespace
    identity = Fields(
        references.identity(_IDENTITY, name, namespace), f"{_IDENTITY} {namespace}/{name}: spec"
    )
    tenant, client = identity.required("tenantID", ID), identity.required("clientID", ID)

    match kind := identity.required("type"):
        case "ServicePrincipal" | "ManualServicePrincipal":
            return Login(Method.CLIENT_SECRET, tenant, client, _secret(identity, namespace, references, True))
        case "ServicePrincipalCertificate" if not identity.text("certPath"):
            return Login(Method.CERTIFICATE, tenant, client, _secret(identity, namespace, references, False))
        case "WorkloadIdentity" | "UserAssignedMSI" if not ambient:
            raise ConfigurationError(
                f"{identity.path}.type {kind} signs in as mcm's own pod or node; "
                "pass --ambient-credentials to allow that"
            )
        case "WorkloadIdentity":
            token_file = os.environ.get("AZURE_FEDERATED_TOKEN_FILE", "").strip() or _PROJECTED_TOKEN
            return Login(Method.TOKEN_FILE, tenant, client, token_file=token_file)
        case "UserAssignedMSI":
            return Login(Method.MANAGED_IDENTITY, tenant, client)
    raise ConfigurationError(
        f"{identity.path} has a type or a certPath that mcm cannot use; use ServicePrincipal, "
        "WorkloadIdentity, UserAssignedMSI, or ServicePrincipalCertificate with the certificate in a Secret"
    )


def _secret(identity: Fields, namespace: str, references: References, text: bool) -> bytes:
    reference = identity.child("clientSecret")
    name, namespace = reference.required("name"), reference.text("namespace") or namespace
    secret = references.secret(name, namespace)
    value = secret_text(secret, "clientSecret").encode() if text else secret.get("clientSecret")
    if not value:
        raise ConfigurationError(f"Secret {namespace}/{name} has no key clientSecret; add it")
    return value
