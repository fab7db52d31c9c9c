"""Azure on loopback: Resource Manager and Entra behind one TLS port.

    with Arm() as arm:
        provider_id = arm.add_machine("worker-1")
        ...  # run mcm with arm.environment(), on a class made of arm.provider_spec() and arm.secret()
        assert arm.vm_names() == []

Faults are `Server`'s; `arm_api` has replies (`error`, `throttled`) and filters (`call`) for them.
"""

import ssl
import tempfile
import uuid
from contextlib import contextmanager
from pathlib import Path

import msgspec
import trustme

from tests.support.clouds import arm_resources as shapes
from tests.support.clouds.arm_api import SUBSCRIPTION, ResourceManager
from tests.support.clouds.arm_entra import CLIENT, CLIENT_SECRET, TENANT
from tests.support.clouds.arm_resources import BALANCERS, CREATED, DISKS, IPS, NICS, VMS

GROUP = "Shoot-Group"
LOCATION = "westeurope"
CLUSTER = "shoot"
CAPZ_CLUSTER = "sigs.k8s.io_cluster-api-provider-azure_cluster_"
CAPZ_ROLE = "sigs.k8s.io_cluster-api-provider-azure_role"


def gardener_tags(cluster=CLUSTER, role="node"):
    return {
        "Name": cluster,
        f"kubernetes.io-cluster-{cluster}": "1",
        f"kubernetes.io-role-{role}": "1",
        "node.kubernetes.io_role": role,
        "worker.gardener.cloud_pool": "pool",
        "worker.gardener.cloud_system-components": "true",
    }


def resource_id(resource_type, name, group=GROUP):
    return f"/subscriptions/{SUBSCRIPTION}/resourceGroups/{group}/providers/{resource_type}/{name}"


def scale_set_id(name, group=GROUP):
    return resource_id("Microsoft.Compute/virtualMachineScaleSets", name, group)


def node_provider_id(name, group=GROUP):
    return f"azure://{resource_id(VMS, name, group.lower())}"


class Arm(ResourceManager):
    def __init__(self, *, page_size=1000, operation_seconds=0, port=0, ca=None):
        """To restart an emulator, give the new one the old one's `port` and `ca`."""
        self.ca = ca or trustme.CA()
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.ca.issue_cert("127.0.0.1").configure_cert(tls)
        super().__init__(page_size=page_size, operation_seconds=operation_seconds, tls=tls, port=port)
        self.groups.add(GROUP.lower())

    def __enter__(self):
        self._folder = tempfile.TemporaryDirectory()
        self.ca_file = str(Path(self._folder.name, "ca.pem"))
        self.ca.cert_pem.write_to_path(self.ca_file)
        return super().__enter__()

    def __exit__(self, *exc_info):
        self._folder.cleanup()
        super().__exit__(*exc_info)

    # What mcm needs to get here

    def environment(self):
        return {
            "MCM_AZURE_ENDPOINT": self.url,
            "MCM_AZURE_AUTHORITY": self.url,
            "REQUESTS_CA_BUNDLE": self.ca_file,
            # Without this, the SDK's default credential chain goes on to the metadata address.
            "AZURE_TOKEN_CREDENTIALS": "EnvironmentCredential",
        }

    def login_environment(self):
        """`environment()` and a login for the default credential chain, as an audit or a sweep needs."""
        keys = {"TENANT_ID": TENANT, "CLIENT_ID": CLIENT, "CLIENT_SECRET": CLIENT_SECRET}
        login = {f"AZURE_{key}": value for key, value in keys.items()}
        return self.environment() | login | {"AZURE_SUBSCRIPTION_ID": SUBSCRIPTION}

    def secret(self):
        """The data of a Gardener Secret. Its `clientSecret` also serves an AzureClusterIdentity."""
        keys = {
            "subscriptionID": SUBSCRIPTION,
            "tenantID": TENANT,
            "clientID": CLIENT,
            "clientSecret": CLIENT_SECRET,
        }
        return {key: f"{value}\n".encode() for key, value in keys.items()}

    def provider_spec(self, cluster=CLUSTER, *, group=GROUP, data_disks=(), scale_set=None):
        """`data_disks` are (name, LUN) pairs."""
        properties = {
            "hardwareProfile": {"vmSize": "Standard_D4s_v5"},
            "storageProfile": {"dataDisks": [{"name": name, "lun": lun} for name, lun in data_disks]},
        } | ({"virtualMachineScaleSet": {"id": scale_set_id(scale_set, group)}} if scale_set else {"zone": 1})
        tags = gardener_tags(cluster)
        return {"location": LOCATION, "resourceGroup": group, "tags": tags, "properties": properties}

    def cluster_spec(self, *, group=GROUP, identity="azure"):
        """An AzureCluster's."""
        return {
            "subscriptionID": SUBSCRIPTION,
            "resourceGroup": group,
            "location": LOCATION,
            "identityRef": {"kind": "AzureClusterIdentity", "name": identity},
        }

    def identity_spec(self, *, secret="azure", namespace="default"):
        """An AzureClusterIdentity's."""
        return {
            "type": "ServicePrincipal",
            "tenantID": TENANT,
            "clientID": CLIENT,
            "clientSecret": {"name": secret, "namespace": namespace},
            "allowedNamespaces": {},
        }

    # Machines

    def add_machine(self, name, *, cluster=CLUSTER, tags=None, data_disks=(), delete_option="Delete", **vm):
        """A machine as Gardener makes it; returns the Machine's provider ID. `tags` add to the cluster's."""
        tags = gardener_tags(cluster) | (tags or {})
        disks = {lun: "-".join(filter(None, [name, disk, str(lun), "data-disk"])) for disk, lun in data_disks}
        self.add_vm(
            name, tags, os_disk=f"{name}-os-disk", data_disks=disks, delete_option=delete_option, **vm
        )
        return f"azure:///{vm.get('location', LOCATION)}/{name}"

    def add_cluster_api_machine(
        self, name, *, cluster=CLUSTER, role="node", tags=None, data_disks=(), public_ip=False, **vm
    ):
        """A machine as Cluster API makes it; returns its provider ID. `data_disks` are name suffixes."""
        group, owned = vm.get("group", GROUP), {CAPZ_CLUSTER + cluster: "owned"}
        tags = owned | {f"kubernetes.io_cluster_{cluster}": "owned"} | (tags or {})
        address = None
        if public_ip:
            address = self.add_public_ip(f"pip-{name}", owned | {"Name": f"pip-{name}"}, group=group)
        self.add_vm(
            name,
            tags | {"Name": name} | ({CAPZ_ROLE: role} if role else {}),
            nic_tags=tags | {"Name": f"{name}-nic"},
            public_ip=address,
            os_disk=f"{name}_OSDisk",
            data_disks={lun: f"{name}_{suffix}" for lun, suffix in enumerate(data_disks)},
            delete_option="Detach",
            **vm,
        )
        return f"azure://{resource_id(VMS, name, group)}"

    def add_vm(
        self,
        name,
        tags,
        *,
        group=GROUP,
        location=LOCATION,
        size="Standard_D4s_v5",
        created=CREATED,
        stopped=False,
        ephemeral=False,
        network="cluster",
        scale_set=None,
        nic_tags=None,
        public_ip=None,
        os_disk=None,
        data_disks=None,
        delete_option="Delete",
    ):
        """Any VM, with a NIC and disks. The disks inherit its tags; by default Azure names the OS disk."""
        assert not self.get(VMS, name, group=group), f"VM {name} exists"
        where = {"group": group, "location": location}
        vm = shapes.vm(resource_id(VMS, name, group), location, tags, size=size, created=created)
        properties, storage = vm["properties"], vm["properties"]["storageProfile"]
        if scale_set:
            vm["managedBy"] = scale_set_id(scale_set, group.upper())
            properties["virtualMachineScaleSet"] = {"id": scale_set_id(scale_set, group)}
        with self._lock:
            nic = self.add_nic(
                f"{name}-nic", nic_tags or tags, vm=vm["id"], public_ip=public_ip, network=network, **where
            )
            properties["networkProfile"]["networkInterfaces"].append(
                {"id": nic, "properties": {"primary": True, "deleteOption": delete_option}}
            )
            os_disk = os_disk or f"{name}_OsDisk_1_{properties['vmId'].replace('-', '')}"
            for lun, disk_name in {None: os_disk, **(data_disks or {})}.items():
                source = "FromImage" if lun is None else "Empty"
                disk = self.add_disk(disk_name, tags, source=source, created=created, vm=vm["id"], **where)
                reference = shapes.disk_reference(
                    disk, create_option=source, delete_option=delete_option, lun=lun
                )
                if lun is None:
                    storage["osDisk"] = reference
                else:
                    storage["dataDisks"].append(reference)
            if ephemeral:
                storage["osDisk"]["diffDiskSettings"] = {"option": "Local", "placement": "CacheDisk"}
                table, disk_name = self._slot(storage["osDisk"]["managedDisk"]["id"])
                del table[disk_name]
            if stopped:
                self._set_power(vm, "deallocated")
            self._add(vm)

    # Parts; each returns its resource ID

    def add_nic(
        self, name, tags=None, *, group=GROUP, location=LOCATION, vm=None, public_ip=None, network="cluster"
    ):
        tags = gardener_tags() if tags is None else tags
        nic = shapes.nic(resource_id(NICS, name, group), location, tags, public_ip=public_ip, network=network)
        if vm:
            nic["properties"]["virtualMachine"] = {"id": vm}
        if public_ip:
            with self._editing(public_ip) as address:
                address["properties"]["ipConfiguration"] = {"id": f"{nic['id']}/ipConfigurations/primary"}
        self._add(nic)
        return nic["id"]

    def add_disk(
        self,
        name,
        tags=None,
        *,
        group=GROUP,
        location=LOCATION,
        source="Empty",
        created=CREATED,
        vm=None,
        state=None,
    ):
        tags = gardener_tags() if tags is None else tags
        # The disk service reports its group in capitals.
        disk_id = resource_id(DISKS, name, group.upper())
        disk = shapes.disk(disk_id, location, tags, source=source, created=created)
        disk["properties"]["diskState"] = state or ("Attached" if vm else "Unattached")
        self._add(disk | ({"managedBy": vm} if vm else {}))
        return disk_id

    def add_public_ip(self, name, tags, *, group=GROUP, location=LOCATION):
        self._add(shapes.public_ip(resource_id(IPS, name, group), location, tags))
        return resource_id(IPS, name, group)

    def add_load_balancer(
        self, name, tags=None, *, group=GROUP, location=LOCATION, service=True, public_ip=None, nics=()
    ):
        """With `service`, as the cloud controller makes it: named for the cluster. `nics` are names."""
        balancer_id = resource_id(BALANCERS, name, group)
        members = [f"{resource_id(NICS, nic, group)}/ipConfigurations/primary" for nic in nics]
        frontend = "a0123456789abcdef0123456789abcde" if service else "frontend"
        balancer = shapes.load_balancer(
            balancer_id, location, tags, frontend=frontend, public_ip=public_ip, members=members
        )
        for nic_name in nics:
            with self.edit(NICS, nic_name, group=group) as nic:
                configuration = nic["properties"]["ipConfigurations"][0]["properties"]
                pool = {"id": balancer["properties"]["backendAddressPools"][0]["id"]}
                configuration.setdefault("loadBalancerBackendAddressPools", []).append(pool)
        if public_ip:
            with self._editing(public_ip) as address:
                address["properties"]["ipConfiguration"] = {
                    "id": f"{balancer_id}/frontendIPConfigurations/{frontend}"
                }
        self._add(balancer)
        return balancer_id

    def add_other(self, resource_type, name, tags=None, *, group=GROUP, location=LOCATION, **fields):
        self._add(shapes.other(resource_id(resource_type, name, group), location, tags, **fields))
        return resource_id(resource_type, name, group)

    def add_snapshot(self, name, tags=None, *, gib=50, **where):
        fields = {"uniqueId": str(uuid.uuid4()), "diskSizeGB": gib, "diskState": "Unattached"}
        return self.add_other(
            shapes.SNAPSHOTS, name, tags, sku="Standard_LRS", timeCreated=CREATED, **fields, **where
        )

    def add_nat_gateway(self, name, tags=None, *, public_ip=None, **where):
        fields = {"subnets": [], "publicIpAddresses": [{"id": public_ip}] if public_ip else []}
        gateway = self.add_other(shapes.GATEWAYS, name, tags, sku="Standard", **fields, **where)
        if public_ip:
            with self._editing(public_ip) as address:
                address["properties"]["natGateway"] = {"id": gateway}
        return gateway

    def add_security_group(self, name, tags=None, **where):
        return self.add_other(shapes.SECURITY_GROUPS, name, tags, subnets=[], securityRules=[], **where)

    def add_route_table(self, name, tags=None, **where):
        return self.add_other(shapes.ROUTE_TABLES, name, tags, subnets=[], routes=[], **where)

    def add_network(self, name, tags=None, *, served_by=(), group=GROUP):
        """Its subnet `nodes` is `served_by` the NAT gateway, security group and route table given."""
        subnet_id = f"{resource_id(shapes.NETWORKS, name, group)}/subnets/nodes"
        properties = {"addressPrefix": "10.250.0.0/16"}
        for each in served_by:
            with self._editing(each) as serving:
                serving["properties"]["subnets"].append({"id": subnet_id})
                properties[shapes.SUBNET_LINKS[serving["type"]]] = {"id": each}
        subnets = [{"name": "nodes", "id": subnet_id, "properties": properties}]
        return self.add_other(
            shapes.NETWORKS, name, tags, group=group, subnets=subnets, virtualNetworkPeerings=[]
        )

    def add_aks_cluster(self, name, *, group="clusters"):
        """Returns the name of its node resource group."""
        node_group = f"MC_{group}_{name}_{LOCATION}"
        cluster = self.add_other(shapes.AKS, name, group=group, nodeResourceGroup=node_group)
        self.groups.add(node_group.lower())
        self.group_fields[node_group.lower()] = {"managedBy": cluster}
        return node_group

    def add_scale_set(self, name, tags=None, *, instances=0, mode="Uniform", priority="Regular", group=GROUP):
        """A Uniform set's instances, and their OS disks, are in no other list."""
        size, profile = "Standard_D4s_v5", {"priority": priority}
        scale_set = self.add_other(
            shapes.SCALE_SETS,
            name,
            tags,
            group=group,
            sku=size,
            orchestrationMode=mode,
            virtualMachineProfile=profile,
        )
        for number in map(str, range(instances)):
            vm = shapes.vm(
                f"{scale_set}/virtualMachines/{number}", LOCATION, tags, size=size, created=CREATED
            )
            vm |= {"name": f"{name}_{number}", "instanceId": number, "sku": {"name": size}}
            disk = resource_id(DISKS, f"{name}_{number}_OsDisk_1", group)
            reference = shapes.disk_reference(disk, create_option="FromImage", delete_option="Delete")
            vm["properties"]["storageProfile"]["osDisk"] = reference
            vm["properties"]["instanceView"] = self._instance_view(vm)
            self._instances[scale_set.lower()][number] = msgspec.json.encode(vm)
        return scale_set

    def attach_volume(self, vm_name, name, *, delete_option="Detach", csi=True, group=GROUP, disk_group=None):
        """A persistent volume with the VM's tags. Without `csi` it is static, with no tag of its own."""
        marks = {"k8s-azure-created-by": "kubernetes-azure-dd", "kubernetes.io-created-for-pv-name": name}
        with self.edit(VMS, vm_name, group=group) as vm:
            tags = vm.get("tags", {}) | (marks if csi else {})
            disk = self.add_disk(name, tags, group=disk_group or group, vm=vm["id"])
            disks = vm["properties"]["storageProfile"]["dataDisks"]
            lun = min(set(range(64)) - {other["lun"] for other in disks})
            disks.append(
                shapes.disk_reference(disk, create_option="Attach", delete_option=delete_option, lun=lun)
            )
        return disk

    def _add(self, resource):
        with self._lock:
            self._settle()  # so that an earlier deletion of this name does not take the new resource
            self._put(resource)

    # Changes behind mcm's back

    @contextmanager
    def edit(self, resource_type, name, *, group=GROUP):
        """Yields the resource's JSON, and stores it afterwards."""
        with self._editing(resource_id(resource_type, name, group)) as resource:
            yield resource

    def remove(self, resource_type, name, *, group=GROUP):
        """At once. A VM takes the parts whose delete option is Delete."""
        with self._lock:
            self._remove(resource_id(resource_type, name, group))

    def lock(self, resource_type=None, name=None, *, group=GROUP, called="a-person", level="CanNotDelete"):
        """Lock a resource; without a name, the group; with `group=None`, the subscription."""
        scope = resource_id(resource_type, name, group).lower()
        end = None if name else "/providers/" if group else "/resourcegroups/"
        with self._lock:
            self.locks[scope.partition(end)[0] if end else scope, called] = level

    def set_power(self, name, power, *, group=GROUP):
        """At once. `power` is running, stopped (off, but still billed) or deallocated."""
        with self._lock:
            self._set_power(self.get(VMS, name, group=group), power)

    # Inspection

    def get(self, resource_type, name, *, group=GROUP):
        with self._lock:
            self._settle()
            return self._get(resource_id(resource_type, name, group))

    def names(self, *resource_types, group=GROUP):
        """In lower case and sorted; of every type by default."""
        with self._lock:
            self._settle()
            types = resource_types or shapes.TYPES
            return sorted(name for each in types for name in self._resources[group.lower(), each.lower()])

    def power(self, name, *, group=GROUP):
        return self._power_of(self.get(VMS, name, group=group))

    def lock_names(self, name, *, group=GROUP):
        """The names of the locks on this VM itself."""
        with self._lock:
            scope = resource_id(VMS, name, group).lower()
            return sorted(called for locked, called in self.locks if locked == scope)

    def vm_names(self, *, group=GROUP):
        return self.names(VMS, group=group)
