"""Full-size Azure resources, shaped as the REST reference shows them."""

import base64
import uuid

VMS = "Microsoft.Compute/virtualMachines"
DISKS = "Microsoft.Compute/disks"
NICS = "Microsoft.Network/networkInterfaces"
IPS = "Microsoft.Network/publicIPAddresses"
BALANCERS = "Microsoft.Network/loadBalancers"
SNAPSHOTS = "Microsoft.Compute/snapshots"
SCALE_SETS = "Microsoft.Compute/virtualMachineScaleSets"
NETWORKS = "Microsoft.Network/virtualNetworks"
GATEWAYS = "Microsoft.Network/natGateways"
SECURITY_GROUPS = "Microsoft.Network/networkSecurityGroups"
ROUTE_TABLES = "Microsoft.Network/routeTables"
AKS = "Microsoft.ContainerService/managedClusters"
SUBNET_LINKS = {GATEWAYS: "natGateway", SECURITY_GROUPS: "networkSecurityGroup", ROUTE_TABLES: "routeTable"}
"""By type, the field in which a subnet refers to what serves it."""
TYPES = (VMS, DISKS, NICS, IPS, BALANCERS, SNAPSHOTS, SCALE_SETS, NETWORKS, *SUBNET_LINKS, AKS)

CREATED = "2025-03-04T05:06:07.1234567+00:00"
_KEY = "ssh-rsa " + base64.b64encode(bytes(range(256)) * 2 + bytes(23)).decode()
_IMAGE = (
    "/CommunityGalleries/examplelinux-00000000-0000-4000-8000-000000000000/Images/linux/Versions/1592.4.0"
)


def _envelope(resource_id, resource_type, location, tags):
    envelope = {
        "name": resource_id.rpartition("/")[2],
        "id": resource_id,
        "type": resource_type,
        "location": location,
    }
    # Azure leaves the field out of a resource that never had tags.
    return envelope | ({"tags": dict(tags)} if tags else {})


def _sibling(resource_id, path):
    return f"{resource_id.partition('/providers/')[0]}/providers/{path}"


def etag():
    return f'W/"{uuid.uuid4()}"'


def vm(resource_id, location, tags, *, size, created):
    return _envelope(resource_id, VMS, location, tags) | {
        "zones": ["1"],
        "etag": '"1"',
        "identity": {
            "type": "UserAssigned",
            "userAssignedIdentities": {
                _sibling(resource_id, "Microsoft.ManagedIdentity/userAssignedIdentities/nodes"): {
                    "principalId": "00000000-0000-4000-8000-0000000000aa",
                    "clientId": "00000000-0000-4000-8000-0000000000bb",
                }
            },
        },
        "properties": {
            "vmId": str(uuid.uuid4()),
            "provisioningState": "Succeeded",
            "timeCreated": created,
            "hardwareProfile": {"vmSize": size},
            "storageProfile": {
                "imageReference": {"communityGalleryImageId": _IMAGE, "exactVersion": "1592.4.0"},
                "dataDisks": [],
                "diskControllerType": "SCSI",
            },
            "osProfile": {
                "computerName": resource_id.rpartition("/")[2],
                "adminUsername": "core",
                "linuxConfiguration": {
                    "disablePasswordAuthentication": True,
                    "ssh": {"publicKeys": [{"path": "/home/core/.ssh/authorized_keys", "keyData": _KEY}]},
                    "provisionVMAgent": True,
                    "patchSettings": {"patchMode": "ImageDefault", "assessmentMode": "ImageDefault"},
                    "enableVMAgentPlatformUpdates": False,
                },
                "secrets": [],
                "allowExtensionOperations": True,
                "requireGuestProvisionSignal": True,
            },
            "securityProfile": {"securityType": "Standard"},
            "networkProfile": {"networkInterfaces": []},
            "diagnosticsProfile": {"bootDiagnostics": {"enabled": False}},
        },
    }


def disk_reference(disk_id, *, create_option, delete_option, lun=None):
    return {
        "name": disk_id.rpartition("/")[2],
        "createOption": create_option,
        "caching": "None",
        "managedDisk": {"storageAccountType": "StandardSSD_LRS", "id": disk_id},
        "deleteOption": delete_option,
        "diskSizeGB": 50,
    } | ({"osType": "Linux"} if lun is None else {"lun": lun, "toBeDetached": False})


def disk(resource_id, location, tags, *, source, created):
    image = {"galleryImageReference": {"communityGalleryImageId": _IMAGE}} if source == "FromImage" else {}
    return _envelope(resource_id, DISKS, location, tags) | {
        "zones": ["1"],
        "sku": {"name": "StandardSSD_LRS", "tier": "Standard"},
        "properties": {
            "uniqueId": str(uuid.uuid4()),
            "provisioningState": "Succeeded",
            "diskState": "Unattached",
            "timeCreated": created,
            "LastOwnershipUpdateTime": created,
            "creationData": {"createOption": source} | image,
            "hyperVGeneration": "V2",
            "supportedCapabilities": {"acceleratedNetwork": True, "architecture": "x64"},
            "diskSizeGB": 50,
            "diskSizeBytes": 50 << 30,
            "diskIOPSReadWrite": 500,
            "diskMBpsReadWrite": 100,
            "encryption": {"type": "EncryptionAtRestWithPlatformKey"},
            "networkAccessPolicy": "AllowAll",
            "publicNetworkAccess": "Enabled",
        }
        | ({"osType": "Linux"} if image else {}),
    }


def nic(resource_id, location, tags, *, public_ip=None, network="cluster"):
    version = etag()
    address = {
        "provisioningState": "Succeeded",
        "privateIPAddress": "10.250.0.4",
        "privateIPAllocationMethod": "Dynamic",
        "privateIPAddressVersion": "IPv4",
        "subnet": {"id": _sibling(resource_id, f"Microsoft.Network/virtualNetworks/{network}/subnets/nodes")},
        "primary": True,
    } | ({"publicIPAddress": {"id": public_ip}} if public_ip else {})
    return _envelope(resource_id, NICS, location, tags) | {
        "etag": version,
        "kind": "Regular",
        "properties": {
            "resourceGuid": str(uuid.uuid4()),
            "provisioningState": "Succeeded",
            "ipConfigurations": [
                {
                    "name": "primary",
                    "id": f"{resource_id}/ipConfigurations/primary",
                    "etag": version,
                    "type": f"{NICS}/ipConfigurations",
                    "properties": address,
                }
            ],
            "dnsSettings": {
                "dnsServers": [],
                "appliedDnsServers": [],
                "internalDomainNameSuffix": "abcdefghijklmnopqrstuvwxyz.ax.internal.cloudapp.net",
            },
            "macAddress": "00-0D-3A-00-00-01",
            "enableAcceleratedNetworking": True,
            "vnetEncryptionSupported": False,
            "enableIPForwarding": True,
            "disableTcpStateTracking": False,
            "primary": True,
            "hostedWorkloads": [],
            "tapConfigurations": [],
            "nicType": "Standard",
            "allowPort25Out": True,
            "auxiliaryMode": "None",
            "auxiliarySku": "None",
        },
    }


def public_ip(resource_id, location, tags):
    return _envelope(resource_id, IPS, location, tags) | {
        "etag": etag(),
        "sku": {"name": "Standard", "tier": "Regional"},
        "properties": {
            "resourceGuid": str(uuid.uuid4()),
            "provisioningState": "Succeeded",
            "ipAddress": "192.0.2.1",
            "publicIPAddressVersion": "IPv4",
            "publicIPAllocationMethod": "Static",
            "idleTimeoutInMinutes": 4,
            "ipTags": [],
        },
    }


def other(resource_id, location, tags, *, sku=None, **properties):
    """A resource of any further type. Only network resources have a `resourceGuid`."""
    resource_type = "/".join(resource_id.split("/")[6:8])
    guid = {"resourceGuid": str(uuid.uuid4())} if resource_type.startswith("Microsoft.Network") else {}
    return (
        _envelope(resource_id, resource_type, location, tags)
        | ({"sku": {"name": sku}} if sku else {})
        | {"properties": {"provisioningState": "Succeeded"} | guid | properties}
    )


def load_balancer(resource_id, location, tags, *, frontend, public_ip, members):
    name = resource_id.rpartition("/")[2]
    subnet = {"id": _sibling(resource_id, "Microsoft.Network/virtualNetworks/cluster/subnets/nodes")}
    private = {"subnet": subnet, "privateIPAddress": "10.250.0.100"}
    backends = [
        {"name": "nic", "properties": {"networkInterfaceIPConfiguration": {"id": each}}} for each in members
    ]
    return _envelope(resource_id, BALANCERS, location, tags) | {
        "etag": etag(),
        "sku": {"name": "Standard", "tier": "Regional"},
        "properties": {
            "resourceGuid": str(uuid.uuid4()),
            "provisioningState": "Succeeded",
            "frontendIPConfigurations": [
                {
                    "name": frontend,
                    "id": f"{resource_id}/frontendIPConfigurations/{frontend}",
                    "properties": {"publicIPAddress": {"id": public_ip}} if public_ip else private,
                }
            ],
            "backendAddressPools": [
                {
                    "name": name.removesuffix("-internal"),
                    "id": f"{resource_id}/backendAddressPools/{name.removesuffix('-internal')}",
                    "properties": {
                        "backendIPConfigurations": [{"id": each} for each in members],
                        "loadBalancerBackendAddresses": backends,
                    },
                }
            ],
            "loadBalancingRules": [{"name": "web", "id": f"{resource_id}/loadBalancingRules/web"}],
            "probes": [],
            "inboundNatRules": [],
        },
    }
