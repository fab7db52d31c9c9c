"""What Compute Engine's replies look like: error bodies, field masks and full-size instances."""

import base64
import hashlib
import json
import re
from datetime import timedelta, timezone
from functools import cache

from tests.support.clouds.server import Reply

LINK = "https://www.googleapis.com/compute/v1"
OS_IMAGE = {
    "sourceImage": f"{LINK}/projects/debian-cloud/global/images/debian-12",
    "licenses": [f"{LINK}/projects/debian-cloud/global/licenses/debian-12-bookworm"],
}
"""The fields of a disk that was made from an operating system's image."""
_PACIFIC = timezone(timedelta(hours=-7))
_USER_DATA = "#cloud-config\nwrite_files:\n" + "- path: /etc/kubelet/part\n  content: c2V0IC1ldXgK\n" * 24


def encode(document):
    return json.dumps(document, separators=(",", ":")).encode()


def reply(document, status=200, headers=None):
    body = document if isinstance(document, bytes) else encode(document)
    return Reply(status, body, {"Content-Type": "application/json; charset=UTF-8", **(headers or {})})


def error(status, reason, message, *, domain="global", headers=None):
    errors = [{"message": message, "domain": domain, "reason": reason}]
    return reply({"error": {"code": status, "message": message, "errors": errors}}, status, headers)


def not_found(resource):
    return error(404, "notFound", f"The resource '{resource}' was not found")


def throttled(status=403, retry_after=None):
    """Rate limits arrive as 403 or as 429."""
    message = "Quota exceeded for quota metric 'Queries' and limit 'Queries per minute'"
    headers = None if retry_after is None else {"Retry-After": str(retry_after)}
    return error(status, "rateLimitExceeded", message, domain="usageLimits", headers=headers)


def timestamp(moment):
    return moment.astimezone(_PACIFIC).isoformat(timespec="milliseconds")


@cache
def parse_mask(text):
    """`a,b/c,d(e,f)` as a tree whose leaves are empty."""
    root = {}
    open_groups, node = [root], root
    for token in re.findall(r"\w+|[^\s/.]", text):
        if token == "(":
            open_groups.append(node)
        elif token == ")":
            open_groups.pop()
        elif token == ",":
            node = open_groups[-1]
        else:
            node = node.setdefault(token, {})
    return root


def masked(value, mask):
    if not mask:
        return value
    if isinstance(value, list):
        return [masked(item, mask) for item in value]
    return {
        key: masked(item, mask.get(key, mask.get("*")))
        for key, item in value.items()
        if {key, "*"} & mask.keys()
    }


def page_of(request, keys, page_size):
    """The sorted keys that a list request gets, and the `nextPageToken` field if there are more."""
    limit = min(int(request.query.get("maxResults", 0)) or 500, page_size)
    after = base64.b64decode(request.query.get("pageToken", "")).decode()
    rest = sorted(key for key in keys if key > after)
    more = {"nextPageToken": base64.b64encode(rest[limit - 1].encode()).decode()} if rest[limit:] else {}
    return rest[:limit], more


def label_fingerprint(labels):
    return base64.b64encode(hashlib.sha256(encode(sorted(labels.items()))).digest()[:8]).decode()


def instance_document(instance):
    """About 4 kB, like a worker with one disk and its user data."""
    project, name = f"{LINK}/projects/{instance.project}", instance.name
    zone = f"{project}/zones/{instance.zone}"
    region = f"{project}/regions/{instance.zone.rpartition('-')[0]}"
    metadata = {"user-data": _USER_DATA, "block-project-ssh-keys": "TRUE", **instance.metadata}
    boot = {
        "boot": True,
        "licenses": [f"{LINK}/projects/debian-cloud/global/licenses/debian-12-bookworm"],
        "guestOsFeatures": [{"type": t} for t in ("UEFI_COMPATIBLE", "VIRTIO_SCSI_MULTIQUEUE", "GVNIC")],
    }
    disks = [
        {
            "kind": "compute#attachedDisk",
            "type": "PERSISTENT",
            "mode": "READ_WRITE",
            "source": f"{zone}/disks/{disk}",
            "deviceName": f"persistent-disk-{index}",
            "index": index,
            "autoDelete": auto_delete,
            "interface": "SCSI",
            "diskSizeGb": "50",
            "architecture": "X86_64",
            **(boot if index == 0 else {"boot": False}),
        }
        for index, (disk, auto_delete) in enumerate(instance.all_disks.items())
    ]
    local_ssd = {"kind": "compute#attachedDisk", "type": "SCRATCH", "autoDelete": True, "diskSizeGb": "375"}
    disks += [local_ssd | {"deviceName": f"local-ssd-{index}"} for index in range(instance.local_ssds)]
    address = f"{instance.id >> 8 & 255}.{instance.id & 255}"
    document = {
        "kind": "compute#instance",
        "id": str(instance.id),
        "creationTimestamp": timestamp(instance.created),
        "name": name,
        "description": "A worker of a Kubernetes cluster.",
        "tags": {"fingerprint": "6smc4R4d39I=", **({"items": list(instance.tags)} if instance.tags else {})},
        "machineType": f"{zone}/machineTypes/{instance.machine_type}",
        "status": instance.status,
        "zone": zone,
        "canIpForward": True,
        "networkInterfaces": [
            {
                "kind": "compute#networkInterface",
                "network": f"{project}/global/networks/{instance.network}",
                "subnetwork": f"{region}/subnetworks/{instance.subnetwork}",
                "networkIP": f"10.250.{address}",
                "name": "nic0",
                "accessConfigs": [
                    {
                        "kind": "compute#accessConfig",
                        "type": "ONE_TO_ONE_NAT",
                        "name": "external-nat",
                        "natIP": f"203.0.113.{instance.id & 255}",
                        "networkTier": "PREMIUM",
                    }
                ],
                "aliasIpRanges": [{"ipCidrRange": f"100.{address}.0/24", "subnetworkRangeName": "pods"}],
                "fingerprint": "Qm3xkD1bP0w=",
                "stackType": "IPV4_ONLY",
            }
        ],
        "disks": disks,
        "metadata": {
            "kind": "compute#metadata",
            "fingerprint": "h1Yt0cV8aZs=",
            "items": [{"key": key, "value": value} for key, value in metadata.items()],
        },
        "serviceAccounts": [
            {
                "email": f"nodes@{instance.project}.iam.gserviceaccount.com",
                "scopes": ["https://www.googleapis.com/auth/compute"],
            }
        ],
        "selfLink": f"{zone}/instances/{name}",
        "scheduling": {
            "onHostMaintenance": "MIGRATE",
            "automaticRestart": True,
            "preemptible": False,
            "provisioningModel": "SPOT" if instance.spot else "STANDARD",
        },
        "cpuPlatform": "Intel Broadwell",
        "labelFingerprint": label_fingerprint(instance.labels),
        "startRestricted": False,
        "deletionProtection": instance.deletion_protection,
        "shieldedInstanceConfig": {
            "enableSecureBoot": False,
            "enableVtpm": True,
            "enableIntegrityMonitoring": True,
        },
        "shieldedInstanceIntegrityPolicy": {"updateAutoLearnPolicy": True},
        "fingerprint": "p9TfX2n7LkE=",
        "lastStartTimestamp": timestamp(instance.started or instance.created + timedelta(seconds=9)),
        "satisfiesPzi": True,
    }
    if instance.labels:
        document["labels"] = dict(instance.labels)
    if instance.shutdown_target:
        details = {"stopState": instance.status, "targetState": instance.shutdown_target}
        document["resourceStatus"] = {"shutdownDetails": details}
    if instance.gpus:
        document["guestAccelerators"] = [
            {"acceleratorType": f"{zone}/acceleratorTypes/{kind}", "acceleratorCount": count}
            for kind, count in instance.gpus.items()
        ]
    if instance.hostname:
        document["hostname"] = instance.hostname
    return document
