"""EC2's and STS's replies, shaped and sized like the real ones."""

import uuid
from xml.sax.saxutils import escape

from tests.clouds.server import Reply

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


def sts_reply(action, key, expires):
    body = (
        f'<{action}Response xmlns="{STS_NAMESPACE}"><{action}Result><Credentials>'
        f"<AccessKeyId>{key.id}</AccessKeyId><SecretAccessKey>{key.secret}</SecretAccessKey>"
        f"<SessionToken>{key.token}</SessionToken><Expiration>{_time(expires)}</Expiration>"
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


def _time(moment):
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def reservation(instance):
    """One instance in a reservation of its own, as both providers launch them."""
    suffix, ip, dns = instance.id[2:], instance.private_ip, instance.private_dns_name
    created = _time(instance.created)
    tags = "".join(
        f"<item><key>{escape(key)}</key><value>{escape(value)}</value></item>"
        if value
        else f"<item><key>{escape(key)}</key><value/></item>"
        for key, value in instance.tags.items()
    )
    operator = "<managed>false</managed>"
    if instance.operator:
        operator = f"<managed>true</managed><principal>{instance.operator}</principal>"
    network = "<subnetId>subnet-0a1b2c3d4e5f60718</subnetId><vpcId>vpc-0f1e2d3c4b5a69788</vpcId>"
    group = "<groupId>sg-0123456789abcdef0</groupId><groupName>nodes</groupName>"
    groups = f"<groupSet><item>{group}</item></groupSet>"
    address = f"<privateIpAddress>{ip}</privateIpAddress><privateDnsName>{dns}</privateDnsName>"
    return (
        f"<item><reservationId>r-{suffix}</reservationId><ownerId>{instance.account}</ownerId><groupSet/>"
        f"<instancesSet><item><instanceId>{instance.id}</instanceId><imageId>ami-0abcdef1234567890</imageId>"
        f"<instanceState>{state(instance.state)}</instanceState>"
        f"<privateDnsName>{dns}</privateDnsName><dnsName/><reason/><keyName>nodes</keyName>"
        f"<amiLaunchIndex>0</amiLaunchIndex><productCodes/><instanceType>{instance.type}</instanceType>"
        f"<launchTime>{_time(instance.started or instance.created)}</launchTime>"
        f"<placement><availabilityZone>{instance.zone}</availabilityZone><groupName/>"
        "<tenancy>default</tenancy></placement><monitoring><state>disabled</state></monitoring>"
        f"{network}<privateIpAddress>{ip}</privateIpAddress><sourceDestCheck>false</sourceDestCheck>{groups}"
        "<architecture>x86_64</architecture><rootDeviceType>ebs</rootDeviceType>"
        "<rootDeviceName>/dev/xvda</rootDeviceName><blockDeviceMapping><item><deviceName>/dev/xvda</deviceName>"
        f"<ebs><volumeId>vol-{suffix}</volumeId><status>attached</status><attachTime>{created}</attachTime>"
        "<deleteOnTermination>true</deleteOnTermination></ebs></item></blockDeviceMapping>"
        f"<virtualizationType>hvm</virtualizationType><clientToken>{suffix}</clientToken>"
        f"{f'<tagSet>{tags}</tagSet>' if tags else ''}<hypervisor>xen</hypervisor>"
        f"<networkInterfaceSet><item><networkInterfaceId>eni-{suffix}</networkInterfaceId>{network}"
        f"<description/><ownerId>{instance.account}</ownerId><status>in-use</status>"
        f"<macAddress>02:42:ac:11:00:02</macAddress>{address}<sourceDestCheck>false</sourceDestCheck>{groups}"
        f"<attachment><attachmentId>eni-attach-{suffix}</attachmentId><deviceIndex>0</deviceIndex>"
        f"<status>attached</status><attachTime>{created}</attachTime>"
        "<deleteOnTermination>true</deleteOnTermination><networkCardIndex>0</networkCardIndex></attachment>"
        f"<privateIpAddressesSet><item>{address}<primary>true</primary></item></privateIpAddressesSet>"
        "<ipv6AddressesSet/><interfaceType>interface</interfaceType><operator><managed>false</managed></operator>"
        "</item></networkInterfaceSet>"
        f"<iamInstanceProfile><arn>arn:aws:iam::{instance.account}:instance-profile/nodes</arn>"
        "<id>AIPAEXAMPLEEXAMPLE000</id></iamInstanceProfile><ebsOptimized>true</ebsOptimized>"
        "<enaSupport>true</enaSupport><cpuOptions><coreCount>1</coreCount><threadsPerCore>2</threadsPerCore>"
        "</cpuOptions><hibernationOptions><configured>false</configured></hibernationOptions>"
        "<metadataOptions><state>applied</state><httpTokens>required</httpTokens>"
        "<httpPutResponseHopLimit>2</httpPutResponseHopLimit><httpEndpoint>enabled</httpEndpoint></metadataOptions>"
        "<platformDetails>Linux/UNIX</platformDetails><usageOperation>RunInstances</usageOperation>"
        f"<operator>{operator}</operator></item></instancesSet></item>"
    ).encode()
