"""One Gardener cluster on each cloud. The emulators run in this process; what is measured runs in others."""

from contextlib import contextmanager

from tests.benchmarks.plane import Plane, Worker
from tests.clouds import arm, ec2, gce

NAME = "shoot"
LEAKED = 2


class Aws:
    provider, emulator = "AWS", ec2.EC2

    def __init__(self, cloud, cluster=NAME, key=None):
        self.cloud, self.env, self.key = cloud, cloud.env, key or cloud.key
        self.secret = self.key.secret_data
        self.spec = {"region": ec2.REGION, "tags": ec2.gardener_tags(cluster)}

    def add_vm(self, name):
        tags = self.spec["tags"] | {"worker.gardener.cloud/pool": "pool", "node.kubernetes.io/role": "node"}
        vm = self.cloud.add_instance(name, tags, account=self.key.account)
        return Worker(name, vm.provider_id, vm.private_dns_name, vm.node_provider_id)


class Gcp:
    provider, emulator = "GCP", gce.GCE

    def __init__(self, cloud):
        self.cloud, self.env = cloud, cloud.environment()
        self.secret, self.spec = cloud.secret(), cloud.provider_spec(NAME)

    def add_vm(self, name):
        vm = self.cloud.add_instance(name)
        return Worker(name, vm.provider_id, name, vm.node_provider_id)


class Azure:
    provider, emulator = "Azure", arm.Arm

    def __init__(self, cloud):
        self.cloud, self.env = cloud, cloud.environment()
        self.secret, self.spec = cloud.secret(), cloud.provider_spec(NAME)

    def add_vm(self, name):
        return Worker(name, self.cloud.add_machine(name), name, arm.node_provider_id(name))


class Shoot:
    """Each VM has a Machine and a Node, but for a few leaked ones."""

    def __init__(self, plane, account):
        self.plane, self.account, self.cloud = plane, account, account.cloud
        self.env = account.env | {"KUBECONFIG": str(plane.kubeconfig)}
        self._scene = plane.namespace(NAME)
        self.owned, self.leaked, self.classes = [], [], 0

    @property
    def vms(self):
        return len(self.owned) + len(self.leaked)

    @property
    def verdicts(self):
        """What each pass must log."""
        return {"keep": len(self.owned), "hold": 0, "orphan": len(self.leaked), "errors": 0}

    def add_classes(self, total):
        """Each has a Secret of its own with the same credentials, as Gardener makes them."""
        account = self.account
        for number in range(self.classes, total):
            secret = account.secret | {"userData": f"#!/bin/sh\n# pool {number}\n" + "true\n" * 1000}
            self._scene.add_class(
                f"pool-{number}", provider=account.provider, provider_spec=account.spec, secret=secret
            )
        self.classes = total

    def grow(self, total):
        new = [self.account.add_vm(f"{NAME}-pool-z1-5d8f7-{n:05}") for n in range(len(self.owned), total)]
        self.plane.add_machines(NAME, new)
        self.plane.add_nodes(new)
        self.owned += new
        self.plane.wait_until_served(machines=total, nodes=total)

    def leak(self, total):
        self.leaked += [self.account.add_vm(f"leaked-{n}") for n in range(len(self.leaked), total)]


@contextmanager
def shoot_on(kind, workers, *, classes=1, leaked=LEAKED):
    with Plane() as plane, kind.emulator() as cloud:
        shoot = Shoot(plane, kind(cloud))
        shoot.add_classes(classes)
        shoot.grow(workers)
        shoot.leak(leaked)
        yield shoot
