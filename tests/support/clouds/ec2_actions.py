"""The actions of the emulator's EC2 API. Each method serves the action of its name."""

import itertools
import re
from datetime import UTC, datetime
from types import SimpleNamespace

from tests.support.clouds import ec2_xml
from tests.support.clouds.ec2_network import PARTS, NatGateway
from tests.support.clouds.ec2_resources import NIC, Address, Instance, Volume
from tests.support.clouds.ec2_store import GONE
from tests.support.clouds.ec2_xml import ec2_reply

_KINDS = {
    Instance: ("i", "InvalidInstanceID"),
    Volume: ("vol", "InvalidVolume"),
    NIC: ("eni", "InvalidNetworkInterfaceID"),
    Address: ("eipalloc", "InvalidAllocationID"),
} | {kind: (kind.prefix, kind.not_found) for kind in PARTS}


class ApiError(Exception):
    """Becomes an error reply in the format of the service that was called."""

    def __init__(self, code, message="", status=400):
        self.code, self.message, self.status = code, message, status


class Actions:
    """One request, with the account and the region that it was signed for."""

    def __init__(self, cloud, form, account, region):
        self.cloud, self.form, self.account, self.region = cloud, form, account, region

    def numbered(self, pattern):
        keys = itertools.takewhile(self.form.__contains__, map(pattern.format, itertools.count(1)))
        return [self.form[key] for key in keys]

    def local(self, kind):
        return list(filter(None, map(self.cloud.get, self.cloud.ids(kind, self.account, self.region))))


class EC2Actions(Actions):
    def describe_regions(self):
        items = "".join(
            f"<item><regionName>{name}</regionName><optInStatus>opt-in-not-required</optInStatus></item>"
            for name in self.cloud.regions
        )
        return self._reply(f"<regionInfo>{items}</regionInfo>")

    def describe_instances(self):
        return self._describe(Instance, "InstanceId", "reservationSet")

    def describe_volumes(self):
        return self._describe(Volume, "VolumeId", "volumeSet")

    def describe_network_interfaces(self):
        return self._describe(NIC, "NetworkInterfaceId", "networkInterfaceSet")

    def describe_addresses(self):
        return self._describe(Address, "AllocationId", "addressesSet")

    def describe_instance_types(self):
        items = "".join(
            f"<item><instanceType>{name}</instanceType><instanceStorageSupported>"
            f"{ec2_xml.flag(re.match(r'i[0-9]|[a-z]+[0-9][a-z]*d', name))}</instanceStorageSupported></item>"
            for name in self.numbered("InstanceType.{}")
        )
        return self._reply(f"<instanceTypeSet>{items}</instanceTypeSet>")

    def describe_instance_attribute(self):
        instance = self._find(Instance, self.form["InstanceId"])
        assert self.form["Attribute"] == "disableApiTermination"
        value = f"<value>{ec2_xml.flag(instance.termination_protection)}</value>"
        return self._reply(
            f"<instanceId>{instance.id}</instanceId><disableApiTermination>{value}</disableApiTermination>"
        )

    def modify_instance_attribute(self):
        instance = self._find(Instance, self.form["InstanceId"])
        if instance.state in GONE:
            raise ApiError("IncorrectInstanceState", f"The instance '{instance.id}' is {instance.state}.")
        if protection := self.form.get("DisableApiTermination.Value"):
            if instance.spot:
                raise ApiError("UnsupportedOperation", "It is not supported for spot instances.")
            self.cloud.update(instance.id, termination_protection=protection == "true")
        volumes = {part.device: part for part in self.cloud.parts_of(instance.id) if isinstance(part, Volume)}
        for number, device in enumerate(self.numbered("BlockDeviceMapping.{}.DeviceName"), 1):
            if device not in volumes:
                raise ApiError("InvalidInstanceAttributeValue", f"No device is currently mapped at {device}")
            value = self.form[f"BlockDeviceMapping.{number}.Ebs.DeleteOnTermination"]
            self.cloud.update(volumes[device].id, delete_on_termination=value == "true")
        return self._reply()

    def modify_network_interface_attribute(self):
        nic = self._find(NIC, self.form["NetworkInterfaceId"])
        if not nic.instance or self.form["Attachment.AttachmentId"] != ec2_xml.attachment_id(nic):
            raise ApiError("InvalidAttachmentID.NotFound")
        self.cloud.update(nic.id, delete_on_termination=self.form["Attachment.DeleteOnTermination"] == "true")
        return self._reply()

    def create_tags(self):
        added = dict(zip(self.numbered("Tag.{}.Key"), self.numbered("Tag.{}.Value"), strict=True))
        for record in self._any_kind("ResourceId"):
            if len(record.tags | added) > 50:
                raise ApiError("TagLimitExceeded", "The maximum number of tags has been reached.")
            self.cloud.update(record.id, tags=record.tags | added)
        return self._reply()

    def delete_tags(self):
        keys = self.numbered("Tag.{}.Key")
        for record in self._any_kind("ResourceId"):
            left = {key: value for key, value in record.tags.items() if keys and key not in keys}
            self.cloud.update(record.id, tags=left)
        return self._reply()

    def describe_spot_instance_requests(self):
        requests = (
            SimpleNamespace(
                id=f"sir-{each.id[2:]}",
                type="one-time" if each.spot == "one-time" else "persistent",
                state="cancelled"
                if each.spot == "cancelled"
                else "disabled"
                if each.state == "stopped"
                else "active",
            )
            for each in self.local(Instance)
            if each.spot
        )
        items = "".join(
            f"<item><spotInstanceRequestId>{each.id}</spotInstanceRequestId><type>{each.type}</type>"
            f"<state>{each.state}</state></item>"
            for each in requests
            if all(matches(each) for matches in self._filters())
        )
        return self._reply(f"<spotInstanceRequestSet>{items}</spotInstanceRequestSet>")

    def terminate_instances(self):
        instances = self._instances("InstanceId")
        if any(each.termination_protection or each.stop_protection or each.operator for each in instances):
            raise ApiError("OperationNotPermitted", "An instance may not be terminated.")
        for instance in instances:
            if instance.state not in GONE:
                self.cloud.update(instance.id, state=self.cloud.state_on_delete)
                self.cloud.terminated.append(instance.id)
        return self._state_changes(instances, "shutting-down", "terminated")

    def stop_instances(self):
        instances = self._instances("InstanceId")
        for instance in instances:
            if instance.spot == "one-time" or instance.root_device != "ebs":
                raise ApiError("UnsupportedOperation", f"The instance '{instance.id}' cannot be stopped.")
            if instance.stop_protection:
                raise ApiError("OperationNotPermitted", f"The instance '{instance.id}' may not be stopped.")
            if instance.state in ("pending", *GONE):
                raise ApiError("IncorrectInstanceState", f"The instance '{instance.id}' is {instance.state}.")
        for instance in instances:
            if instance.state == "running":
                self.cloud.update(instance.id, state=self.cloud.state_on_stop)
        return self._state_changes(instances, "stopping", "stopped")

    def start_instances(self):
        instances = self._instances("InstanceId")
        if any(each.state in ("stopping", *GONE) for each in instances):
            raise ApiError("IncorrectInstanceState", "An instance is not in a state in which it can start.")
        for instance in instances:
            if instance.state == "stopped":
                self.cloud.update(instance.id, state=self.cloud.state_on_start, started=datetime.now(UTC))
        return self._state_changes(instances, "pending", "running")

    def delete_volume(self):
        volume = self._find(Volume, self.form["VolumeId"])
        return self._delete(volume, in_use=volume.instance and "VolumeInUse")

    def delete_network_interface(self):
        nic = self._find(NIC, self.form["NetworkInterfaceId"])
        return self._delete(nic, in_use=(nic.instance or nic.requester) and "InvalidNetworkInterface.InUse")

    def release_address(self):
        address = self._find(Address, self.form["AllocationId"])
        if address.carrier_zone not in ("", self.form.get("NetworkBorderGroup")):
            raise ApiError("InvalidAddress.NotFound")
        return self._delete(address, in_use=address.nic and "InvalidIPAddress.InUse")

    def _delete(self, record, in_use):
        if in_use:
            raise ApiError(in_use, f"{record.id} is in use.")
        self.cloud.forget(record.id)
        return self._reply()

    def _reply(self, content="<return>true</return>"):
        return ec2_reply(self.form["Action"], content.encode())

    def _state_changes(self, instances, moving, arrived):
        items = "".join(
            f"<item><instanceId>{each.id}</instanceId>"
            f"<currentState>{ec2_xml.state(arrived if each.state == arrived else moving)}</currentState>"
            f"<previousState>{ec2_xml.state(each.state)}</previousState></item>"
            for each in instances
        )
        return self._reply(f"<instancesSet>{items}</instancesSet>")

    def _instances(self, parameter):
        """One bad ID fails the whole request."""
        return [self._find(Instance, each) for each in self.numbered(parameter + ".{}")]

    def _any_kind(self, parameter):
        kinds = {prefix: kind for kind, (prefix, _) in _KINDS.items()}
        return [self._find(kinds[each.partition("-")[0]], each) for each in self.numbered(parameter + ".{}")]

    def _filters(self):
        return [
            _filter(name, self.numbered(f"Filter.{number}.Value.{{}}"))
            for number, name in enumerate(self.numbered("Filter.{}.Name"), 1)
        ]

    def _find(self, kind, record_id):
        prefix, code = _KINDS[kind]
        if not re.fullmatch(prefix + r"-([0-9a-f]{8}|[0-9a-f]{17})", record_id):
            raise ApiError(f"{code}.Malformed", f'Invalid id: "{record_id}"')
        record = self.cloud.get(record_id)
        if record is None or (record.account, record.region) != (self.account, self.region):
            raise ApiError(
                f"{code}NotFound" if kind is NatGateway else f"{code}.NotFound",
                f"The ID '{record_id}' does not exist",
            )
        return record

    def _describe(self, kind, id_parameter, list_name):
        cloud, form = self.cloud, self.form
        wanted = [self._find(kind, each).id for each in self.numbered(id_parameter + ".{}")]
        if wanted and "MaxResults" in form:
            raise ApiError("InvalidParameterCombination", "IDs cannot be used with maxResults")
        if not 5 <= int(form.get("MaxResults", 5)) <= 1000:
            raise ApiError("InvalidParameterValue", "maxResults must be between 5 and 1000")
        token = re.fullmatch(r"(page|rest)-(\d+)", form.get("NextToken", "page-0"))
        if not token:
            raise ApiError("InvalidPaginationToken", "The token is not valid")
        filters = self._filters()
        if cloud.hides_managed and not wanted and form.get("IncludeManagedResources") != "true":
            filters.append(lambda record: not getattr(record, "operator", ""))

        def page(items, next_token):
            tail = f"</{list_name}>" + (f"<nextToken>{next_token}</nextToken>" if next_token else "")
            return ec2_reply(form["Action"], f"<{list_name}>".encode(), *items, tail.encode())

        if cloud.empty_pages and not wanted and token[1] == "page" and kind is not Address:
            return page([], f"rest-{token[2]}")
        limit = min(int(form["MaxResults"]), cloud.page_size) if "MaxResults" in form else None
        ids, items = wanted or cloud.ids(kind, self.account, self.region), []
        for position in range(int(token[2]), len(ids)):
            if len(items) == limit:
                return page(items, f"page-{position}")
            record = cloud.get(ids[position])
            if record and (cloud.ignore_filters or all(matches(record) for matches in filters)):
                items.append(cloud.rendered(record.id))
        return page(items, None)


def _filter(name, values):
    """A record passes a filter if any of its values fits, where * and ? are wildcards."""
    if len(values) > 200:
        raise ApiError("FilterLimitExceeded", "The maximum number of filter values is 200")
    wildcards = {"*": ".*", "?": "."}
    patterns = (
        "".join(wildcards.get(part) or re.escape(part[-1]) for part in re.findall(r"(?s)\\?.", value))
        for value in values
    )
    fits = re.compile("|".join(patterns), re.DOTALL).fullmatch
    if name.startswith("tag:"):
        key = name.removeprefix("tag:")
        return lambda record: key in record.tags and fits(record.tags[key])
    if name == "tag-key":
        return lambda record: any(map(fits, record.tags))
    fields = {
        "instance-id": "id",
        "instance-state-name": "state",
        "vpc-id": "vpc",
        "attachment.vpc-id": "vpc",
        "type": "type",
        "state": "state",
    }
    if field := fields.get(name):
        return lambda record: fits(getattr(record, field))
    raise ApiError("InvalidParameterValue", "The filter is invalid")
