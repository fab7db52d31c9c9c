"""The resources of one Azure subscription, and the operations that change them. `arm_api` serves them."""

import re
import threading
import time
from collections import defaultdict
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime

import msgspec

from tests.support.clouds.arm_locks import Locks
from tests.support.clouds.arm_resources import BALANCERS, DISKS, GATEWAYS, NETWORKS, NICS, SUBNET_LINKS, VMS
from tests.support.clouds.server import Server

RESOURCE = re.compile(r"/subscriptions/[^/]+/resourcegroups/([^/]+)/providers/([^/]+/[^/]+)(?:/([^/]+))?")


@dataclass
class Operation:
    resource_id: str
    finish: object
    started: float
    failure: str | None
    undo: object
    status: str = "InProgress"


class Subscription(Server):
    def __init__(self, *, operation_seconds, **server):
        super().__init__(**server)
        self.operation_seconds = operation_seconds
        """How long an operation takes. It may be changed while one runs."""
        self.groups = set()
        self.group_fields = {}
        """By a group's name in lower case, its further fields, such as `tags` and `managedBy`."""
        self.locks = Locks()
        self.deleted = []
        """The name of each resource that has been deleted, in order."""
        # Resources are stored encoded, which is small and makes a page a join.
        self._resources = defaultdict(dict)
        self._instances = defaultdict(dict)
        self._power = {}
        self._running = []
        self._lock = threading.RLock()

    def _slot(self, resource_id):
        group, resource_type, name = RESOURCE.fullmatch(resource_id.lower()).groups()
        return self._resources[group, resource_type], name

    def _put(self, resource):
        with self._lock:
            self.groups.add(RESOURCE.fullmatch(resource["id"].lower())[1])
            table, name = self._slot(resource["id"])
            table[name] = msgspec.json.encode(resource)

    def _get(self, resource_id):
        table, name = self._slot(resource_id)
        return msgspec.json.decode(table[name]) if name in table else None

    @contextmanager
    def _editing(self, resource_id):
        with self._lock:
            resource = self._get(resource_id)
            yield resource
            if resource["type"] == VMS:
                resource["etag"] = f'"{int(resource["etag"][1:-1]) + 1}"'
            self._put(resource)

    def _settle(self):
        for operation in list(self._running):
            if time.monotonic() - operation.started >= self.operation_seconds:
                self._running.remove(operation)
                operation.status = "Failed" if operation.failure else "Succeeded"
                if self._get(operation.resource_id):
                    self._set_state(operation.resource_id, operation.status)
                    (operation.undo if operation.failure else operation.finish)()

    def _set_state(self, resource_id, state):
        with self._editing(resource_id) as resource:
            resource["properties"]["provisioningState"] = state

    def _power_of(self, vm):
        return self._power.get(vm["properties"]["vmId"], "running")

    def _set_power(self, vm, power):
        self._power[vm["properties"]["vmId"]] = power
        for reference in _disks(vm):
            if self._get(reference["managedDisk"]["id"]):
                with self._editing(reference["managedDisk"]["id"]) as disk:
                    own, state = disk["properties"], "Reserved" if power == "deallocated" else "Attached"
                    if own.get("diskState") != state:
                        own.update(diskState=state, LastOwnershipUpdateTime=datetime.now(UTC).isoformat())

    def _instance_view(self, vm):
        provisioning = vm["properties"]["provisioningState"].lower()
        codes = [f"ProvisioningState/{provisioning}", f"PowerState/{self._power_of(vm)}"]
        return {"statuses": [{"code": code, "level": "Info"} for code in codes]}

    def _remove(self, resource_id):
        resource = self._get(resource_id)
        table, name = self._slot(resource_id)
        del table[name]
        self.deleted.append(name)
        properties = resource["properties"]
        if resource["type"] in (NICS, BALANCERS):
            for configuration in properties.get(
                "ipConfigurations", properties.get("frontendIPConfigurations")
            ):
                if address := configuration["properties"].get("publicIPAddress"):
                    self._release(address["id"], "Detach")
                for pool in configuration["properties"].get("loadBalancerBackendAddressPools", ()):
                    self._leave_pool(pool["id"], configuration["id"])
        if resource["type"] == GATEWAYS:
            for address in properties["publicIpAddresses"]:
                self._release(address["id"], "Detach")
        if resource["type"] == NETWORKS:
            for subnet in properties["subnets"]:
                for link in filter(None, map(subnet["properties"].get, SUBNET_LINKS.values())):
                    with self._editing(link["id"]) as serving:
                        serving["properties"]["subnets"].remove({"id": subnet["id"]})
        if resource["type"] == VMS:
            for nic in properties["networkProfile"]["networkInterfaces"]:
                self._release(nic["id"], nic["properties"].get("deleteOption"))
            for disk in _disks(resource):
                self._release(disk["managedDisk"]["id"], disk.get("deleteOption"))

    def _with_subnet_users(self, network):
        """A network as Azure serves it: each subnet names the IP configurations that are in it."""
        users = defaultdict(list)
        for (_, resource_type), table in self._resources.items():
            for body in table.values() if resource_type in (NICS.lower(), BALANCERS.lower()) else ():
                own = msgspec.json.decode(body)["properties"]
                for each in own.get("ipConfigurations", own.get("frontendIPConfigurations")):
                    if subnet := each["properties"].get("subnet"):
                        users[subnet["id"].lower()].append({"id": each["id"]})
        for subnet in network["properties"]["subnets"]:
            if found := users[subnet["id"].lower()]:
                subnet["properties"].setdefault("ipConfigurations", []).extend(found)
        return network

    def _leave_pool(self, pool_id, member_id):
        balancer_id = pool_id.partition("/backendAddressPools/")[0]
        if self._get(balancer_id):
            with self._editing(balancer_id) as balancer:
                for pool in balancer["properties"]["backendAddressPools"]:
                    for members in pool["properties"].values():
                        members[:] = [each for each in members if f"'{member_id}'" not in str(each)]

    def _release(self, resource_id, delete_option):
        if not self._get(resource_id):
            return
        with self._editing(resource_id) as resource:
            resource.pop("managedBy", None)
            for key in ("virtualMachine", "ipConfiguration", "natGateway"):
                resource["properties"].pop(key, None)
            if resource["type"] == DISKS:
                resource["properties"]["diskState"] = "Unattached"
        if delete_option == "Delete" and not self.locks.blocks(resource_id, "DELETE"):
            self._remove(resource_id)


def _disks(vm):
    storage = vm["properties"]["storageProfile"]
    return (storage["osDisk"], *storage["dataDisks"])
