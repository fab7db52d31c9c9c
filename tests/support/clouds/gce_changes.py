"""The GCE emulator's methods that change an instance.

Each method returns an error reply, or the operation's effect: the instance's fields while the operation
runs, and its fields afterwards (None if it is deleted).
"""

import json
import re
from functools import partial

from tests.support.clouds import gce_wire as wire

_LABEL_KEY = re.compile(r"[a-z][-_a-z0-9]{0,62}")
_LABEL_VALUE = re.compile(r"[-_a-z0-9]{0,63}")


class InstanceChanges:
    def __init__(self, cloud):
        self._cloud = cloud
        path = r"zones/([^/]+)/instances/([^/]+)"
        cloud.route("DELETE", path, "compute.instances.delete", partial(self._serve, "delete", _delete))
        methods = {
            "stop": _stop,
            "start": _start,
            "resume": _resume,
            "setDiskAutoDelete": _set_disk_auto_delete,
            "setLabels": lambda request, instance: set_labels(request, instance.labels),
            "setDeletionProtection": _set_deletion_protection,
        }
        for name, method in methods.items():
            cloud.route(
                "POST", f"{path}/{name}", f"compute.instances.{name}", partial(self._serve, name, method)
            )

    def _serve(self, name, method, request, zone, name_or_id):
        cloud = self._cloud
        if operation := cloud.operations.repeated(request):
            return wire.reply(operation.document())
        place = f"projects/{cloud.project}/zones/{zone}"
        instance = cloud.find_instance(zone, name_or_id)
        if instance is None:
            return wire.not_found(f"{place}/instances/{name_or_id}")
        effect = method(request, instance)
        if isinstance(effect, wire.Reply):
            return effect
        meanwhile, afterwards = effect

        def finish(succeeded):
            current = cloud.find_instance(zone, str(instance.id))
            if current is None:
                return
            if not succeeded:
                cloud.update_instance(current, **{key: getattr(instance, key) for key in meanwhile})
            elif afterwards is None:
                cloud.remove_instance(current)
                cloud.deleted.append(instance)
            else:
                cloud.update_instance(current, **afterwards)

        if meanwhile and not cloud.operations.queued:
            cloud.update_instance(instance, **meanwhile)
        target = f"{place}/instances/{instance.name}"
        return wire.reply(cloud.operations.start(request, place, name, target, finish).document())


def _shutting_down(instance, target):
    if instance.graceful_shutdown:
        return {"status": "PENDING_STOP", "shutdown_target": target}
    return {"status": "STOPPING"}


def _not_ready(instance):
    return wire.error(400, "resourceNotReady", f"The resource '{instance.name}' is not ready")


def _delete(request, instance):
    if instance.deletion_protection:
        cause = "Resource cannot be deleted if it's protected against deletion."
        return wire.error(400, "invalid", f"Invalid resource usage: '{cause}'.")
    return _shutting_down(instance, "DELETED"), None


def _stop(request, instance):
    if instance.local_ssds and "discardLocalSsd" not in request.query:
        message = "VM has a Local SSD attached but an undefined value for `discard-local-ssd`."
        return wire.error(400, "badRequest", message)
    meanwhile = {} if instance.status == "TERMINATED" else _shutting_down(instance, "STOPPED")
    return meanwhile, {"status": "TERMINATED", "shutdown_target": ""}


def _start(request, instance):
    if instance.status == "RUNNING":
        return {}, {}
    if instance.status != "TERMINATED":
        return _not_ready(instance)
    return {"status": "STAGING"}, {"status": "RUNNING"}


def _resume(request, instance):
    if instance.status != "SUSPENDED":
        return _not_ready(instance)
    return {"status": "STAGING"}, {"status": "RUNNING"}


def _set_disk_auto_delete(request, instance):
    devices = {f"persistent-disk-{index}": disk for index, disk in enumerate(instance.all_disks)}
    if (disk := devices.get(request.query.get("deviceName"))) is None:
        return wire.error(400, "invalid", "Invalid value for field 'deviceName'.")
    return {}, {"disks": instance.disks | {disk: request.query["autoDelete"] == "true"}}


def set_labels(request, current):
    body = json.loads(request.body)
    labels = body.get("labels", {})
    if body.get("labelFingerprint") != wire.label_fingerprint(current):
        message = "Labels fingerprint either invalid or resource labels have changed"
        return wire.error(412, "conditionNotMet", message)
    valid = all(_LABEL_KEY.fullmatch(key) and _LABEL_VALUE.fullmatch(value) for key, value in labels.items())
    if len(labels) > 64 or not valid:
        return wire.error(400, "invalid", "Invalid value for field 'labels'.")
    return {}, {"labels": labels}


def _set_deletion_protection(request, instance):
    if "/instanceGroupManagers/" in instance.metadata.get("created-by", ""):
        return wire.error(400, "invalid", "Deletion protection cannot be set in a managed instance group.")
    return {}, {"deletion_protection": request.query.get("deletionProtection", "true") == "true"}
