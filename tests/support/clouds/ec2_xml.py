"""AWS's XML replies, shaped and sized like the real ones."""

import uuid
from xml.sax.saxutils import escape

from tests.support.clouds.ec2_resources import NIC, Volume
from tests.support.clouds.server import Reply

EC2_NAMESPACE = "http://ec2.amazonaws.com/doc/2016-11-15/"
STS_NAMESPACE = "https://sts.amazonaws.com/doc/2011-06-15/"
STATE_CODES = {
    "pending": 0,
    "running": 16,
    "shutting-down": 32,
    "terminated": 48,
    "stopping": 64,
    "stopped": 80,
}
_XML = {"Content-Type": "text/xml;charset=UTF-8"}


def ec2_reply(action, *content):
    head = (
        f'<?xml version="1.0" encoding="UTF-8"?>\n<{action}Response xmlns="{EC2_NAMESPACE}">'
        f"<requestId>{uuid.uuid4()}</requestId>"
    )
    return Reply(200, b"".join([head.encode(), *content, f"</{action}Response>".encode()]), _XML)


def ec2_error(status, code, message="", headers=None):
    body = (
        f'<?xml version="1.0" encoding="UTF-8"?>\n<Response><Errors><Error><Code>{code}</Code>'
        f"<Message>{escape(message)}</Message></Error></Errors><RequestID>{uuid.uuid4()}</RequestID></Response>"
    )
    return Reply(status, body, _XML | (headers or {}))


def query_reply(action, content):
    """A reply of STS or Elastic Load Balancing."""
    return Reply(
        200, f"<{action}Response><{action}Result>{content}</{action}Result></{action}Response>", _XML
    )


def sts_reply(action, key, expires):
    body = (
        f'<{action}Response xmlns="{STS_NAMESPACE}"><{action}Result><Credentials>'
        f"<AccessKeyId>{key.id}</AccessKeyId><SecretAccessKey>{key.secret}</SecretAccessKey>"
        f"<SessionToken>{key.token}</SessionToken><Expiration>{timestamp(expires)}</Expiration>"
        f"</Credentials></{action}Result></{action}Response>"
    )
    return Reply(200, body, _XML)


def sts_error(status, code, message=""):
    body = (
        f'<ErrorResponse xmlns="{STS_NAMESPACE}"><Error><Type>Sender</Type><Code>{code}</Code>'
        f"<Message>{escape(message)}</Message></Error><RequestId>{uuid.uuid4()}</RequestId></ErrorResponse>"
    )
    return Reply(status, body, _XML)


def state(name):
    return f"<code>{STATE_CODES[name]}</code><name>{name}</name>"


def timestamp(moment):
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def flag(value):
    return "true" if value else "false"


def attachment_id(interface):
    return f"eni-attach-{interface.id[4:]}"


def tag_set(record):
    tags = "".join(
        f"<item><key>{escape(key)}</key><value>{escape(value)}</value></item>"
        if value
        else f"<item><key>{escape(key)}</key><value/></item>"
        for key, value in record.tags.items()
    )
    return f"<tagSet>{tags}</tagSet>" if tags else ""


def _network(record):
    return (
        f"<subnetId>{record.subnet}</subnetId><vpcId>{record.vpc}</vpcId>"
        f"<privateIpAddress>{record.private_ip}</privateIpAddress><sourceDestCheck>false</sourceDestCheck>"
        f"<groupSet><item><groupId>{record.group}</groupId><groupName>nodes</groupName></item></groupSet>"
    )


def _attachment(part):
    return (
        f"<status>attached</status><attachTime>{timestamp(part.created)}</attachTime>"
        f"<deleteOnTermination>{flag(part.delete_on_termination)}</deleteOnTermination>"
    )


def _interface(interface, holder=""):
    """The fields that a NIC has both in its own listing and in its instance's."""
    ip = interface.private_ip
    dns = f"<privateDnsName>ip-{ip.replace('.', '-')}.{interface.region}.compute.internal</privateDnsName>"
    in_use = interface.instance or interface.requester
    attachment = (
        f"<attachment><attachmentId>{attachment_id(interface)}</attachmentId>{holder}<deviceIndex>0</deviceIndex>"
        f"{_attachment(interface)}<networkCardIndex>0</networkCardIndex></attachment>"
    )
    prefix = f"<ipv4PrefixSet><item><ipv4Prefix>{interface.prefix}</ipv4Prefix></item></ipv4PrefixSet>"
    return (
        f"<networkInterfaceId>{interface.id}</networkInterfaceId>{_network(interface)}"
        f"<description>{escape(interface.description)}</description><ownerId>{interface.account}</ownerId>"
        f"<status>{'in-use' if in_use else 'available'}</status>"
        f"<macAddress>02:42:ac:11:00:02</macAddress>{dns}"
        f"{attachment if in_use else ''}"
        f"<privateIpAddressesSet><item><privateIpAddress>{ip}</privateIpAddress>"
        f"{dns}<primary>true</primary></item></privateIpAddressesSet>{prefix if interface.prefix else ''}"
        "<ipv6AddressesSet/><interfaceType>interface</interfaceType><operator><managed>false</managed></operator>"
    )


def nic(interface):
    holder = f"<instanceId>{interface.instance}</instanceId>" if interface.instance else ""
    holder += f"<instanceOwnerId>{interface.requester or interface.account}</instanceOwnerId>"
    requester = f"<requesterId>{interface.requester}</requesterId>" if interface.requester else ""
    return (
        f"<item>{_interface(interface, holder)}<availabilityZone>{interface.zone}</availabilityZone>"
        f"{requester}<requesterManaged>{flag(requester)}</requesterManaged>"
        f"{tag_set(interface) or '<tagSet/>'}</item>"
    ).encode()


def volume(disk):
    attachment = (
        f"<item><volumeId>{disk.id}</volumeId><instanceId>{disk.instance}</instanceId>"
        f"<device>{disk.device}</device>{_attachment(disk)}</item>"
    )
    throughput = f"<throughput>{disk.throughput}</throughput>" if disk.type == "gp3" else ""
    return (
        f"<item><volumeId>{disk.id}</volumeId><size>{disk.size}</size>"
        "<snapshotId>snap-0abcdef1234567890</snapshotId>"
        f"<availabilityZone>{disk.zone}</availabilityZone>"
        f"<status>{'in-use' if disk.instance else 'available'}</status>"
        f"<createTime>{timestamp(disk.created)}</createTime>"
        f"<attachmentSet>{attachment if disk.instance else ''}</attachmentSet>{tag_set(disk)}"
        f"<volumeType>{disk.type}</volumeType><iops>{disk.iops}</iops><encrypted>true</encrypted>{throughput}"
        "<multiAttachEnabled>false</multiAttachEnabled><operator><managed>false</managed></operator></item>"
    ).encode()


def address(record):
    field = "carrierIp" if record.carrier_zone else "publicIp"
    association = (
        f"<associationId>eipassoc-{record.id[9:]}</associationId>"
        f"<networkInterfaceId>{record.nic}</networkInterfaceId>"
    )
    return (
        f"<item><{field}>{record.public_ip}</{field}><allocationId>{record.id}</allocationId>"
        f"<domain>vpc</domain>{association if record.nic else ''}{tag_set(record)}"
        f"<publicIpv4Pool>{record.pool}</publicIpv4Pool>"
        f"<networkBorderGroup>{record.carrier_zone or record.region}</networkBorderGroup></item>"
    ).encode()


def reservation(instance, parts=None):
    """One instance in a reservation of its own, as both providers launch them."""
    parts = instance.launch_parts() if parts is None else parts
    suffix = instance.id[2:]
    operator = "<managed>false</managed>"
    if instance.operator:
        operator = f"<managed>true</managed><principal>{instance.operator}</principal>"
    volumes = "".join(
        f"<item><deviceName>{part.device}</deviceName>"
        f"<ebs><volumeId>{part.id}</volumeId>{_attachment(part)}</ebs></item>"
        for part in parts
        if isinstance(part, Volume)
    )
    nics = "".join(f"<item>{_interface(part)}</item>" for part in parts if isinstance(part, NIC))
    spot = "<instanceLifecycle>spot</instanceLifecycle>"
    spot += f"<spotInstanceRequestId>sir-{suffix}</spotInstanceRequestId>"
    platform, operation = ("Windows", ":0002") if instance.windows else ("Linux/UNIX", "")
    return (
        f"<item><reservationId>r-{suffix}</reservationId><ownerId>{instance.account}</ownerId><groupSet/>"
        f"<instancesSet><item><instanceId>{instance.id}</instanceId><imageId>ami-0abcdef1234567890</imageId>"
        f"<instanceState>{state(instance.state)}</instanceState>"
        f"<privateDnsName>{instance.private_dns_name}</privateDnsName><dnsName/><reason/><keyName>nodes</keyName>"
        f"<amiLaunchIndex>0</amiLaunchIndex><productCodes/><instanceType>{instance.type}</instanceType>"
        f"<launchTime>{timestamp(instance.started or instance.created)}</launchTime>"
        f"<placement><availabilityZone>{instance.zone}</availabilityZone><groupName/>"
        "<tenancy>default</tenancy></placement><monitoring><state>disabled</state></monitoring>"
        f"{_network(instance)}<architecture>x86_64</architecture>"
        f"<rootDeviceType>{instance.root_device}</rootDeviceType>"
        f"<rootDeviceName>/dev/xvda</rootDeviceName><blockDeviceMapping>{volumes}</blockDeviceMapping>"
        f"{spot if instance.spot else ''}"
        f"<virtualizationType>hvm</virtualizationType><clientToken>{suffix}</clientToken>"
        f"{tag_set(instance)}<hypervisor>xen</hypervisor><networkInterfaceSet>{nics}</networkInterfaceSet>"
        f"<iamInstanceProfile><arn>arn:aws:iam::{instance.account}:instance-profile/nodes</arn>"
        "<id>AIPAEXAMPLEEXAMPLE000</id></iamInstanceProfile><ebsOptimized>true</ebsOptimized>"
        "<enaSupport>true</enaSupport><cpuOptions><coreCount>1</coreCount><threadsPerCore>2</threadsPerCore>"
        "</cpuOptions><hibernationOptions><configured>false</configured></hibernationOptions>"
        "<metadataOptions><state>applied</state><httpTokens>required</httpTokens>"
        "<httpPutResponseHopLimit>2</httpPutResponseHopLimit><httpEndpoint>enabled</httpEndpoint></metadataOptions>"
        f"<platformDetails>{platform}</platformDetails><usageOperation>RunInstances{operation}</usageOperation>"
        f"<operator>{operator}</operator></item></instancesSet></item>"
    ).encode()
