"""The three emulated clouds behind one face: a cluster of either API, and VMs with its marks."""

import zlib
from contextlib import contextmanager

from mcm.runtime.clock import SystemClock
from mcm.testing.scenery import Scenery
from tests.support.clouds import ec2
from tests.support.clouds.arm import Arm
from tests.support.clouds.gce import GCE, gardener_tags
from tests.support.cluster_api_scene import INFRA, Workload

PROVIDERS = ("AWS", "GCP", "Azure")


class Aws:
    provider = "AWS"

    def __init__(self, cloud):
        self.cloud = cloud

    def add_class(self, scene):
        spec = {"region": ec2.REGION, "tags": ec2.gardener_tags(scene.namespace)}
        scene.add_class("aws", provider="AWS", provider_spec=spec, secret=self.cloud.secret)

    def add_gardener_vm(self, scene, name):
        return self._add(name, ec2.gardener_tags(scene.namespace)).provider_id

    def infra_spec(self, cluster, valid):
        """The namespace capa-system must exist."""
        name, key = f"{cluster.namespace}-{cluster.name}", self.cloud.key
        keys = {"AccessKeyID": key.id, "SecretAccessKey": key.secret if valid else "revoked-credential"}
        Scenery(cluster.client, SystemClock(), "capa-system").add_secret(name, keys)
        spec = {"secretRef": name, "allowedNamespaces": {"list": [cluster.namespace]}}
        cluster.put(INFRA, "AWSClusterStaticIdentity", name, {"spec": spec})
        return {"region": ec2.REGION, "identityRef": {"kind": "AWSClusterStaticIdentity", "name": name}}

    def add_vm(self, cluster, name, role="node", *, pool=False):
        machine = None if pool or role == "bastion" else f"{cluster.namespace}/machine-of-{name}"
        group = {"aws:autoscaling:groupName": "pool"} if pool else {}
        return self._add(name, ec2.cluster_api_tags(cluster.name, machine, role) | group).node_provider_id

    def names(self):
        return sorted(each.name for each in self.cloud.alive())

    def _add(self, name, tags):
        # Not the emulator's own numbers, which Machines that other tests left on the server may claim.
        unique = zlib.crc32(f"{name} {tags} {self.cloud.url} {len(self.names())}".encode())
        return self.cloud.add_instance(name, tags, id=f"i-0f{unique:015x}")


class Gcp:
    provider = "GCP"

    def __init__(self, cloud):
        self.cloud = cloud

    def add_class(self, scene):
        spec = self.cloud.provider_spec(scene.namespace)
        scene.add_class("gcp", provider="GCP", provider_spec=spec, secret=self.cloud.secret())

    def add_gardener_vm(self, scene, name):
        return self.cloud.add_instance(name, tags=gardener_tags(scene.namespace)).provider_id

    def infra_spec(self, cluster, valid):
        cluster.scenery.add_secret(f"{cluster.name}-gcp", self.cloud.secret("credentials", valid=valid))
        return self.cloud.cluster_spec(f"{cluster.name}-gcp", cluster.namespace)

    def add_vm(self, cluster, name, role="node", *, pool=False):
        metadata = {"created-by": "projects/1/zones/z/instanceGroupManagers/pool"} if pool else {}
        added = self.cloud.add_cluster_api_instance(name, cluster.name, role=role, metadata=metadata)
        return added.node_provider_id

    def names(self):
        return self.cloud.names()


class Azure:
    provider = "Azure"

    def __init__(self, cloud):
        self.cloud = cloud

    def add_class(self, scene, name="azure", **options):
        spec = self.cloud.provider_spec(scene.namespace, **options)
        scene.add_class(name, provider="Azure", provider_spec=spec, secret=self.cloud.secret())

    def add_gardener_vm(self, scene, name):
        return self.cloud.add_machine(name, cluster=scene.namespace)

    def infra_spec(self, cluster, valid):
        name = f"{cluster.name}-azure"
        cluster.scenery.add_secret(
            name, self.cloud.secret() if valid else {"clientSecret": "revoked-credential"}
        )
        identity = self.cloud.identity_spec(secret=name, namespace=cluster.namespace)
        cluster.put(INFRA, "AzureClusterIdentity", name, {"spec": identity})
        return self.cloud.cluster_spec(identity=name)

    def add_vm(self, cluster, name, role="node", *, pool=False):
        scale_set = "pool" if pool else None
        return self.cloud.add_cluster_api_machine(name, cluster=cluster.name, role=role, scale_set=scale_set)

    def names(self):
        return self.cloud.vm_names()


class Accounts:
    def __init__(self, aws, gcp, azure):
        self.aws, self.gcp, self.azure = self._all = Aws(aws), Gcp(gcp), Azure(azure)
        self.env = aws.env | gcp.environment() | azure.environment()

    def __iter__(self):
        return iter(self._all)

    def __getitem__(self, provider):
        return self._all[PROVIDERS.index(provider)]

    def names(self):
        return sorted(name for account in self for name in account.names())


@contextmanager
def three_accounts():
    with ec2.EC2(page_size=3) as aws, GCE(page_size=3) as gcp, Arm(page_size=3) as azure:
        yield Accounts(aws, gcp, azure)


def add_cluster(client, account, namespace, name, *, kubeconfig=None, valid=True, **spec):
    """A Cluster with its credentials, the claimed VM NAME-worker and the orphan NAME-leaked."""
    cluster = Workload(client, namespace, name, account.provider)
    infra_spec = account.infra_spec(cluster, valid)
    if kubeconfig:
        cluster.set_kubeconfig(kubeconfig)
    cluster.add_machine(f"{name}-worker", account.add_vm(cluster, f"{name}-worker"))
    account.add_vm(cluster, f"{name}-leaked")
    return cluster.create(infra_spec, **spec)
