"""One Gardener cluster on each cloud. The emulators run in this process; what is measured runs in others."""

import itertools
import time
from collections import Counter
from contextlib import contextmanager

from mcm.api.orphan_vm import State
from mcm.kube.resources import MACHINE_CLASSES, SECRETS
from tests.benchmarks.plane import Plane, Worker
from tests.integration.process import AT_ONCE
from tests.support.clouds import arm, ec2, gce

NAME = "shoot"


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
    """A cluster in which each VM has a Machine and a Node, except for those that `leak` adds."""

    def __init__(self, plane, account):
        self.plane, self.account, self.cloud = plane, account, account.cloud
        self.env = account.env | AT_ONCE | {"KUBECONFIG": str(plane.kubeconfig)}
        self._scene = plane.namespace(NAME)
        self.owned, self.leaked, self.classes = [], [], 0
        self._numbers = itertools.count()

    @property
    def vms(self):
        return len(self.owned) + len(self.leaked)

    @property
    def verdicts(self):
        """What each pass must log."""
        return {"keep": len(self.owned), "hold": 0, "orphan": len(self.leaked), "errors": 0}

    def set_classes(self, total):
        """Each has a Secret of its own with the same credentials, as Gardener makes them."""
        account = self.account
        for number in range(self.classes, total):
            secret = account.secret | {"userData": f"#!/bin/sh\n# pool {number}\n" + "true\n" * 1000}
            self._scene.add_class(
                f"pool-{number}", provider=account.provider, provider_spec=account.spec, secret=secret
            )
        for number in range(total, self.classes):
            self.plane.client.delete(MACHINE_CLASSES, f"pool-{number}", NAME)
            self.plane.client.delete(SECRETS, f"pool-{number}", NAME)
        self.classes = total

    def grow(self, total):
        new = [self.account.add_vm(f"{NAME}-pool-z1-5d8f7-{n:05}") for n in range(len(self.owned), total)]
        self.plane.add_machines(NAME, new)
        self.plane.add_nodes(new)
        self.owned += new
        self.plane.wait_until_served(machines=total, nodes=total)

    def leak(self, count):
        self.leaked += [self.account.add_vm(f"leaked-{next(self._numbers)}") for _ in range(count)]

    def states(self):
        return Counter(record.status.state for record in self.plane.records(NAME))

    def wait_until_leaks_are_deleted(self, mcm):
        """Check that exactly the leaked VMs on AWS get deleted and recorded. Returns when the last went."""
        leaked = sorted(each.provider_id.rpartition("/")[2] for each in self.leaked)
        mcm.wait(lambda: len(self.cloud.terminated) >= len(leaked), "all deletions")
        finished = time.time()
        mcm.wait(lambda: self.states() == {State.DELETED: len(leaked)}, "a record of each deletion", pause=1)
        assert sorted(self.cloud.terminated) == leaked, "other VMs were deleted than the leaked ones"
        self.cloud.terminated.clear()
        self.leaked.clear()
        return finished


@contextmanager
def shoot_on(kind, workers, *, leaked=0):
    with Plane() as plane, kind.emulator() as cloud:
        shoot = Shoot(plane, kind(cloud))
        shoot.set_classes(1)
        shoot.grow(workers)
        shoot.leak(leaked)
        yield shoot
