"""A Gardener namespace on the real API server, with its VMs on the EC2 emulator."""

import json
import subprocess

from mcm.api.orphan_vm import OrphanVM
from mcm.kube.resources import ORPHAN_VMS
from mcm.testing.binaries import find_program
from tests.integration.process import AT_ONCE, run_mcm
from tests.support.clouds.ec2 import REGION, gardener_tags

NOW = "--orphan-grace-period=0s"
OFTEN = "--machine-safety-orphan-vms-period=300ms"


class Shoot:
    """It starts with a healthy Machine and a crash-looping one, each with a VM."""

    def __init__(self, plane, scene, ec2, start_mcm):
        self.plane, self.scene, self.ec2, self._start = plane, scene, ec2, start_mcm
        self.namespace = scene.namespace
        self.env = ec2.env | AT_ONCE | {"KUBECONFIG": str(plane.kubeconfig), "MCM_NAMESPACE": self.namespace}
        self.add_class("pool")
        self.healthy = self.vm("healthy")
        scene.add_machine("healthy", provider_id=self.healthy.provider_id)
        self.crashing = self.vm("crashing")
        scene.add_machine("crashing", phase="CrashLoopBackOff")

    def add_class(self, name, cluster=None, **options):
        spec = {"region": REGION, "tags": gardener_tags(cluster or self.namespace)}
        self.scene.add_class(
            name, **{"provider": "AWS", "provider_spec": spec, "secret": self.ec2.secret} | options
        )

    def vm(self, name, cluster=None, tags=None, **fields):
        return self.ec2.add_instance(name, gardener_tags(cluster or self.namespace) | (tags or {}), **fields)

    def mcm(self, *arguments, **options):
        return run_mcm(*arguments, **{"env": self.env} | options)

    def scan(self, *arguments):
        return json.loads(self.mcm("scan", "-o=json", *arguments).stdout)

    def start(self, *arguments):
        return self._start(*arguments, env=self.env)

    def kubectl(self, *arguments, **options):
        command = [find_program("kubectl"), f"--kubeconfig={self.plane.kubeconfig}", "-n", self.namespace]
        cache = f"--cache-dir={self.plane.kubeconfig.with_name('cache')}"
        return subprocess.run(
            [*command, cache, *arguments], capture_output=True, text=True, **{"check": True} | options
        )

    @property
    def records(self):
        return {r.spec.vm_id: r for r in self.plane.client.list(ORPHAN_VMS, OrphanVM, self.namespace).items}

    def state(self, vm):
        record = self.records.get(vm.id)
        return record and record.status.state

    @property
    def deleted(self):
        return sorted(self.ec2.instance(each).name for each in self.ec2.terminated)
