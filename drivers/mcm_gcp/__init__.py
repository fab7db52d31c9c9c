"""The Google Compute Engine driver: reads a project, a selector and credentials out of a class or cluster."""

import os
from collections.abc import Mapping, Sequence

from mcm.driver import (
    ConfigurationError,
    Driver,
    HealthCheckDriver,
    InfraCluster,
    Inventory,
    MachineClass,
    References,
    hookimpl,
    only_tag,
    require_extra,
    secret_text,
)
from mcm_gcp.compute import names
from mcm_gcp.connection import Connection
from mcm_gcp.credentials import Identity, default_project, read_identity
from mcm_gcp.driver import GCPDriver
from mcm_gcp.health_checks.driver import GCPHealthChecks
from mcm_gcp.inventory.account import GCPInventory
from mcm_gcp.inventory.accounts import list_projects
from mcm_gcp.marks import CLUSTER_TAG, ROLE_TAG
from mcm_gcp.selection import ClusterAPISelector, GardenerSelector

VARIABLES = (
    "MCM_GCP_BILLING_ENDPOINT",
    "MCM_GCP_CONTAINER_ENDPOINT",
    "MCM_GCP_ENDPOINT",
    "MCM_GCP_IAM_ENDPOINT",
    "MCM_GCP_PROJECTS_ENDPOINT",
    "MCM_GCP_STS_ENDPOINT",
    "MCM_GCP_TOKEN_DIRECTORY",
)
_CREDENTIAL_KEYS = ("serviceAccountJSON", "serviceaccount.json", "credentialsConfig")


@hookimpl
def mcm_driver(machine_class: MachineClass, secret: Mapping[str, bytes], ambient: bool) -> Driver | None:
    if machine_class.provider != "GCP":
        return None
    _require_sdk()
    selector = _class_selector(machine_class)
    return GCPDriver(_class_connection(secret, ambient), selector)


@hookimpl
def mcm_health_check_driver(
    machine_class: MachineClass, secret: Mapping[str, bytes], ambient: bool
) -> HealthCheckDriver | None:
    if machine_class.provider != "GCP":
        return None
    _require_sdk()
    selector = _class_selector(machine_class)
    interfaces = machine_class.provider_spec.get("networkInterfaces")
    return GCPHealthChecks(_class_connection(secret, ambient), selector, interfaces)


@hookimpl
def mcm_cluster_api_driver(cluster: InfraCluster, references: References, ambient: bool) -> Driver | None:
    if cluster.kind != "GCPCluster":
        return None
    _require_sdk()
    project = names.PROJECT.check(cluster.spec.get("project"), "spec.project")
    selector = ClusterAPISelector(
        region=names.REGION.check(cluster.spec.get("region"), "spec.region"),
        cluster=names.CLUSTER.check(cluster.cluster_name, "the Cluster's name"),
    )
    return GCPDriver(Connection(project, _cluster_identity(cluster, references, ambient)), selector)


@hookimpl
def mcm_inventory(provider: str, account: str) -> Inventory | None:
    if provider != "gcp":
        return None
    _require_sdk()
    project = account and names.PROJECT.check(account, "--project")
    return GCPInventory(lambda: Connection(project or default_project(), Identity()))


@hookimpl
def mcm_accounts(provider: str) -> Sequence[str] | None:
    if provider != "gcp":
        return None
    _require_sdk()
    return list_projects()


def _require_sdk() -> None:
    require_extra("mcm-safety[gcp]", "google.auth", "requests")


def _class_selector(machine_class: MachineClass) -> GardenerSelector:
    spec = machine_class.provider_spec
    tags = spec.get("tags") or ()
    if not isinstance(tags, tuple | list):
        raise ConfigurationError("providerSpec.tags is not a list; give the network tags as a list")
    return GardenerSelector(
        zone=names.ZONE.check(spec.get("zone"), "providerSpec.zone"),
        cluster_tag=names.TAG.check(only_tag(tags, CLUSTER_TAG), "the cluster tag in providerSpec.tags"),
        role_tag=names.TAG.check(only_tag(tags, ROLE_TAG), "the role tag in providerSpec.tags"),
    )


def _class_connection(secret: Mapping[str, bytes], ambient: bool) -> Connection:
    identity = read_identity(secret, *_CREDENTIAL_KEYS)
    if identity is None and not ambient:
        raise ConfigurationError(
            f"the Secret has none of the keys {', '.join(_CREDENTIAL_KEYS)}; "
            "add one, or pass --ambient-credentials"
        )
    # The order is that of Gardener's provider, which decides where the VMs were made.
    project = (identity and identity.project) or secret_text(secret, "projectID")
    if not project and identity is None:
        project = os.environ.get("GOOGLE_CLOUD_PROJECT", "")
    if not project:
        alternative = ", or set GOOGLE_CLOUD_PROJECT" if identity is None else ""
        raise ConfigurationError(f"the Secret names no project; add the key projectID{alternative}")
    where = "the project (project_id or projectID in the Secret, or GOOGLE_CLOUD_PROJECT)"
    return Connection(names.PROJECT.check(project, where), identity or Identity())


def _cluster_identity(cluster: InfraCluster, references: References, ambient: bool) -> Identity:
    reference = cluster.spec.get("credentialsRef")
    if reference is None:
        if not ambient:
            raise ConfigurationError("spec.credentialsRef is not set; set it, or pass --ambient-credentials")
        return Identity()
    if not isinstance(reference, Mapping) or not reference.get("name"):
        raise ConfigurationError("spec.credentialsRef has no name; name the Secret with the credentials")
    name, namespace = str(reference["name"]), str(reference.get("namespace") or cluster.namespace)
    identity = read_identity(references.secret(name, namespace), "credentials")
    if identity is None:
        raise ConfigurationError(
            f"the Secret {namespace}/{name} has no key credentials; store the credentials JSON under it"
        )
    return identity
