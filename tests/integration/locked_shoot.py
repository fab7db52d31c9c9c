"""A Gardener namespace with a class on each cloud, and the clouds' locks as Gardener and people meet them."""

import contextlib
import json

import boto3
import requests
from botocore.exceptions import ClientError

from mcm.driver import LOCK_MARK
from mcm.kube.api import Named
from mcm.kube.resources import MACHINES
from tests.integration.process import AT_ONCE, run_mcm
from tests.support.clouds import arm, ec2
from tests.support.clouds.gce import PROJECT, ZONE, is_call

WITH_LOCKS = "--controllers=orphan-vms,vm-locks"


class AwsLocks:
    permission = "ModifyInstanceAttribute"
    is_unlock = staticmethod(ec2.action("ModifyInstanceAttribute"))

    def __init__(self, cloud):
        self.cloud, key = cloud, cloud.key
        keys = {"aws_access_key_id": key.id, "aws_secret_access_key": key.secret}
        self._sdk = boto3.client("ec2", ec2.REGION, endpoint_url=cloud.url, **keys)

    def _vm(self, name):
        return next(each for each in self.cloud.alive() if each.name == name)

    def state(self, name):
        """Whether the VM is locked, and whether it has mcm's mark."""
        return self._vm(name).termination_protection, LOCK_MARK in self._vm(name).tags

    def lock_by_hand(self, name):
        self.cloud.update(self._vm(name).id, termination_protection=True)

    def try_delete(self, name):
        with contextlib.suppress(ClientError):
            self._sdk.terminate_instances(InstanceIds=[self._vm(name).id])


class GcpLocks:
    permission = "compute.instances.setLabels"
    is_unlock = staticmethod(is_call("setDeletionProtection"))

    def __init__(self, cloud):
        self.cloud = cloud

    def _vm(self, name):
        return next(each for each in self.cloud.instances() if each.name == name)

    def state(self, name):
        return self._vm(name).deletion_protection, LOCK_MARK in self._vm(name).labels

    def lock_by_hand(self, name):
        self.cloud.update_instance(self._vm(name), deletion_protection=True)

    def try_delete(self, name):
        from google.api_core.exceptions import BadRequest
        from google.cloud import compute_v1
        from google.oauth2 import service_account

        info = json.loads(self.cloud.secret()["serviceAccountJSON"])
        credentials = service_account.Credentials.from_service_account_info(info)
        options = {"api_endpoint": self.cloud.url}
        with (
            compute_v1.InstancesClient(credentials=credentials, client_options=options) as sdk,
            contextlib.suppress(BadRequest),
        ):
            sdk.delete_unary(project=PROJECT, zone=ZONE, instance=name)


class AzureLocks:
    permission = "Microsoft.Authorization/locks/write"

    def __init__(self, cloud):
        self.cloud = cloud

    @staticmethod
    def is_unlock(request):
        return request.method == "DELETE" and request.path.endswith(LOCK_MARK)

    def state(self, name):
        locks = self.cloud.lock_names(name)
        return bool(locks), LOCK_MARK in locks

    def lock_by_hand(self, name):
        self.cloud.lock(arm.VMS, name)

    def try_delete(self, name):
        requests.delete(
            self.cloud.url + arm.resource_id(arm.VMS, name),
            params={"api-version": "2024-07-01"},
            headers={"Authorization": f"Bearer {next(iter(self.cloud.entra.tokens))}"},
            verify=self.cloud.environment()["REQUESTS_CA_BUNDLE"],
            timeout=30,
        )


class LockedShoot:
    """A role, such as `worker`, stands for one VM on each cloud: aws-worker, gcp-worker and azure-worker."""

    def __init__(self, plane, scene, accounts, start_mcm):
        self.plane, self.scene, self.accounts, self._start = plane, scene, accounts, start_mcm
        self.env = (
            accounts.env | AT_ONCE | {"KUBECONFIG": str(plane.kubeconfig), "MCM_NAMESPACE": scene.namespace}
        )
        self.clouds = {
            "aws": AwsLocks(accounts.aws.cloud),
            "gcp": GcpLocks(accounts.gcp.cloud),
            "azure": AzureLocks(accounts.azure.cloud),
        }
        for account in accounts:
            account.add_class(scene)

    def names(self, *roles):
        return sorted(f"{cloud}-{role}" for cloud in self.clouds for role in roles)

    def add(self, role, *, machine=True):
        for account in self.accounts:
            name = f"{account.provider.lower()}-{role}"
            provider_id = account.add_gardener_vm(self.scene, name)
            if machine:
                self.scene.add_machine(name, provider_id=provider_id)

    def lose(self, role):
        for name in self.names(role):
            self.scene.remove_machine(name)

    def scale_down(self, role):
        for name in self.names(role):
            self.scene.put(MACHINES, name, {"metadata": {"finalizers": ["machine.sapcloud.io/mcm"]}})
            self.scene.remove_machine(name)

    def remove_finalizers(self):
        for each in self.plane.client.list(MACHINES, Named, self.scene.namespace).items:
            self.scene.put(MACHINES, each.metadata.name, {"metadata": {"finalizers": None}})

    def states(self, role):
        """The distinct pairs of (locked, marked) among a role's VMs."""
        return {cloud.state(f"{name}-{role}") for name, cloud in self.clouds.items()}

    def is_locked(self, *roles):
        return all(self.states(role) == {(True, True)} for role in roles)

    def is_unlocked(self, *roles):
        return all(self.states(role) == {(False, False)} for role in roles)

    def delete_as_gardener(self, *roles):
        for name in self.names(*roles):
            self.clouds[name.partition("-")[0]].try_delete(name)

    def start(self, *arguments):
        return self._start(WITH_LOCKS, *arguments, env=self.env)

    def mcm(self, *arguments, **options):
        return run_mcm(*arguments, **{"env": self.env} | options)
