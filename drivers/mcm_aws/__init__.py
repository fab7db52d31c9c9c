"""The AWS driver. botocore is imported at the first call to the cloud, and not before."""

from collections.abc import Mapping, Sequence
from functools import partial

from mcm.driver import (
    ConfigurationError,
    Driver,
    InfraCluster,
    Inventory,
    MachineClass,
    References,
    hookimpl,
    only_tag,
    require_extra,
)
from mcm_aws import identities
from mcm_aws.connection import check_region
from mcm_aws.driver import AWSDriver
from mcm_aws.inventory import accounts
from mcm_aws.inventory.account import AWSInventory
from mcm_aws.marks import CLUSTER_PREFIX, ROLE_PREFIX
from mcm_aws.selection import ClusterAPISelector, GardenerSelector

VARIABLES = ("MCM_AWS_IDENTITY_NAMESPACE",)


@hookimpl
def mcm_driver(machine_class: MachineClass, secret: Mapping[str, bytes], ambient: bool) -> Driver | None:
    if machine_class.provider != "AWS":
        return None
    require_extra("mcm-safety[aws]", "boto3")
    spec = machine_class.provider_spec
    region = check_region(spec.get("region"), "providerSpec.region")
    tags = spec.get("tags") or {}
    if not isinstance(tags, Mapping):
        raise ConfigurationError("providerSpec.tags is not a map; write each tag as key: value")
    selector = GardenerSelector(only_tag(tags, CLUSTER_PREFIX), only_tag(tags, ROLE_PREFIX))
    return AWSDriver(region, selector, identities.from_secret(secret, ambient))


@hookimpl
def mcm_cluster_api_driver(cluster: InfraCluster, references: References, ambient: bool) -> Driver | None:
    if cluster.kind not in ("AWSCluster", "AWSManagedControlPlane"):
        return None
    require_extra("mcm-safety[aws]", "boto3")
    region = check_region(cluster.spec.get("region"), "spec.region")
    name = cluster.cluster_name if cluster.kind == "AWSCluster" else _eks_cluster_name(cluster)
    selector = ClusterAPISelector(cluster.namespace, name, cluster.cluster_name)
    identity = identities.from_reference(cluster.spec.get("identityRef"), references, ambient)
    return AWSDriver(region, selector, identity)


@hookimpl
def mcm_inventory(provider: str, account: str, role_name: str) -> Inventory | None:
    if provider != "aws":
        return None
    require_extra("mcm-safety[aws]", "boto3")
    return AWSInventory(partial(accounts.log_in, account, role_name))


@hookimpl
def mcm_accounts(provider: str, role_name: str) -> Sequence[str] | None:
    if provider != "aws":
        return None
    require_extra("mcm-safety[aws]", "boto3")
    return accounts.list_accounts(role_name)


def _eks_cluster_name(control_plane: InfraCluster) -> str:
    """The provider tags an EKS cluster's instances with this name, and not with the Cluster's."""
    name = control_plane.spec.get("eksClusterName")
    if not name or not isinstance(name, str):
        raise ConfigurationError(
            "spec.eksClusterName is missing; the provider fills it in, so read the object from the cluster"
        )
    return name
