"""A Gardener shoot that is gone, on each cloud's emulator, behind one face."""

from contextlib import contextmanager
from datetime import UTC, datetime

from mcm.driver import KEEP_TAG, SWEEP_TAG
from tests.support.clouds import arm, ec2, gce, gce_wire
from tests.support.clouds.arm_api import SUBSCRIPTION, call, error
from tests.support.clouds.arm_resources import BALANCERS, DISKS, IPS, VMS
from tests.support.clouds.ec2_resources import Address, LoadBalancer, Volume
from tests.support.clouds.server import Reply

OLD = "shoot--dev--old"
PROVIDERS = ("aws", "gcp", "azure")
BACKUP = {"velero.io/backup": "nightly"}


class Aws:
    provider, flags = "aws", ()

    def __init__(self, cloud, folder):
        self.cloud, self.env, self._vms = cloud, cloud.ambient_env, {}
        spec = {"region": ec2.REGION, "tags": ec2.gardener_tags(OLD)}
        self.machine_class = {"provider": "AWS", "provider_spec": spec, "secret": cloud.secret}

    def add_vm(self, name, cluster=OLD):
        self._vms[name] = self.cloud.add_instance(name, ec2.gardener_tags(cluster)).id

    def set_running(self, name, running):
        started = {"started": datetime.now(UTC)} if running else {}
        self.cloud.update(self._vms[name], state="running" if running else "stopped", **started)

    def fail_stops(self):
        self.cloud.fail(Reply(400, "refused"), when=ec2.action("StopInstances"), skip=1, times=None)

    def fail_starts(self, name):
        self.cloud.state_on_start = "stopped"

    def heal(self):
        self.cloud.clear_faults()
        self.cloud.state_on_start = "running"

    def add_disk(self, name, *, vm="", keep=False, backup=False):
        """A disk with a worker's tags, which `vm` would take along. Returns a volume handle for it."""
        tags = ec2.gardener_tags(OLD) | {"Name": name} | (BACKUP if backup else {})
        tags |= {KEEP_TAG: ""} if keep else {}
        place = {"instance": self._vms[vm], "device": f"/dev/{name}"} if vm else {}
        return self.cloud.add_volume(tags, delete_on_termination=bool(vm), **place).id

    def add_address(self, name):
        self.cloud.add_address({f"kubernetes.io/cluster/{OLD}": "1", "Name": name})

    def add_balancer(self, name, *, protected=False):
        tags = {f"kubernetes.io/cluster/{OLD}": "owned"}
        self.cloud.add_load_balancer(name, tags, deletion_protection=protected)

    def running(self):
        return {each.name: each.state == "running" for each in self.cloud.alive()}

    def others(self):
        found = (each for kind in (Volume, Address, LoadBalancer) for each in self.cloud.all(kind))
        return sorted(each.name for each in found if each.name not in self._vms)

    def mark_of(self, name):
        return self.cloud.get(self._vms[name]).tags.get(SWEEP_TAG)

    def identify(self, name):
        return self._vms[name]

    def restore(self, name, identity, mark):
        added = self.cloud.add_instance(name, ec2.gardener_tags(OLD) | {SWEEP_TAG: mark}, id=identity)
        self._vms[name] = added.id
        self.set_running(name, False)


class Gcp:
    provider = "gcp"

    def __init__(self, cloud, folder):
        self.cloud, self.env, self.flags = cloud, cloud.login(folder), (f"--project={cloud.project}",)
        self.machine_class = {"provider": "GCP", "provider_spec": cloud.provider_spec(OLD)}
        self.machine_class["secret"], self._vms = cloud.secret(), set()

    def add_vm(self, name, cluster=OLD):
        self._vms.add(name)
        self.cloud.add_instance(name, tags=gce.gardener_tags(cluster))

    def set_running(self, name, running):
        self.cloud.update_instance(self._vm(name), status="RUNNING" if running else "TERMINATED")

    def fail_stops(self):
        self.cloud.fail(gce_wire.throttled(429, 0), when=gce.is_call("stop"), skip=1, times=None)

    def heal(self):
        self.cloud.clear_faults()

    def add_disk(self, name, *, vm="", keep=False, backup=False):
        labels = {"k8s-cluster-name": OLD} | ({KEEP_TAG: ""} if keep else {})
        description = '{"velero.io/backup":"nightly"}' if backup else None
        disk = self.cloud.resources.add_disk(name, labels=labels, description=description)
        if vm:
            self.cloud.update_instance(self._vm(vm), disks=self._vm(vm).disks | {name: True})
        return disk

    def add_address(self, name):
        self.cloud.resources.add_address(name, labels={"k8s-cluster-name": OLD})

    def add_balancer(self, name):
        self.cloud.resources.add_service_load_balancer(name, OLD, labels={"k8s-cluster-name": OLD})

    def running(self):
        return {each.name: each.status == "RUNNING" for each in self.cloud.instances()}

    def others(self):
        names = map(self.cloud.resources.names, ("disks", "addresses", "forwardingRules"))
        return sorted(name for each in names for name in each if name not in self._vms)

    def mark_of(self, name):
        return self._vm(name).labels.get(SWEEP_TAG)

    def identify(self, name):
        return self._vm(name).id

    def restore(self, name, identity, mark):
        self.add_vm(name)
        self.cloud.update_instance(self._vm(name), id=identity, labels={SWEEP_TAG: mark}, status="TERMINATED")

    def _vm(self, name):
        return next(each for each in self.cloud.instances() if each.name == name)


class Azure:
    provider, flags = "azure", (f"--subscription={SUBSCRIPTION}",)

    def __init__(self, cloud, folder):
        self.cloud, self.env = cloud, cloud.login_environment()
        self.machine_class = {"provider": "Azure", "provider_spec": cloud.provider_spec(OLD)}
        self.machine_class["secret"] = cloud.secret()

    def add_vm(self, name, cluster=OLD):
        self.cloud.add_machine(name, cluster=cluster)

    def set_running(self, name, running):
        self.cloud.set_power(name, "running" if running else "deallocated")

    def fail_stops(self):
        self.cloud.fail(
            error(400, "BadRequest", "refused"), when=call("POST", "/deallocate"), skip=1, times=None
        )

    def fail_starts(self, name):
        self.cloud.failing_operations[name] = "AllocationFailed"

    def heal(self):
        self.cloud.clear_faults()

    def add_disk(self, name, *, vm="", keep=False, backup=False):
        if vm:
            disk = self.cloud.attach_volume(vm, name, delete_option="Delete", csi=False)
        else:
            disk = self.cloud.add_disk(name, arm.gardener_tags(OLD))
        with self.cloud.edit(DISKS, name) as stored:
            stored["tags"] |= ({KEEP_TAG: ""} if keep else {}) | ({"velero.io-backup": "1"} if backup else {})
        return disk

    def add_address(self, name):
        """As Cluster API tags the address of an API server, which is without a role."""
        self.cloud.add_public_ip(name, {arm.CAPZ_CLUSTER + OLD: "owned"})

    def add_balancer(self, name, *, protected=False):
        self.cloud.add_load_balancer(name, {arm.CAPZ_CLUSTER + OLD: "owned"}, service=False)
        if protected:
            self.cloud.lock(BALANCERS, name)

    def running(self):
        return {name: self.cloud.power(name) == "running" for name in self.cloud.vm_names()}

    def others(self):
        return [name for name in self.cloud.names(DISKS, IPS, BALANCERS) if not name.endswith("-os-disk")]

    def mark_of(self, name):
        return self.cloud.get(VMS, name)["tags"].get(SWEEP_TAG)

    def identify(self, name):
        return self.cloud.get(VMS, name)["properties"]["vmId"]

    def restore(self, name, identity, mark):
        self.add_vm(name)
        with self.cloud.edit(VMS, name) as vm:
            vm["properties"]["vmId"], vm["tags"] = identity, vm["tags"] | {SWEEP_TAG: mark}
        self.set_running(name, False)
        stopped = datetime.fromtimestamp(int(mark.split("-")[1]) + 90, UTC)  # a deallocation takes a while
        with self.cloud.edit(DISKS, f"{name}-os-disk") as disk:
            disk["properties"]["LastOwnershipUpdateTime"] = stopped.isoformat()


@contextmanager
def dead_cluster(provider, folder):
    face, emulator = {"aws": (Aws, ec2.EC2), "gcp": (Gcp, gce.GCE), "azure": (Azure, arm.Arm)}[provider]
    with emulator(page_size=3) as cloud:
        yield face(cloud, folder)
