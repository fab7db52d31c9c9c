"""Azure Resource Manager's behaviour over HTTP, for one subscription. `arm.Arm` adds the Python API."""

import bisect
import re
import time
import uuid
from collections import Counter
from functools import partial
from urllib.parse import quote, unquote, urlencode

import msgspec

from tests.support.clouds.arm_entra import CLIENT, Entra, json_reply
from tests.support.clouds.arm_locks import LOCKS
from tests.support.clouds.arm_prices import PRICES_PATH, example_meters, price_page
from tests.support.clouds.arm_resources import (
    DISKS,
    IPS,
    NETWORKS,
    NICS,
    SCALE_SETS,
    SUBNET_LINKS,
    TYPES,
    VMS,
)
from tests.support.clouds.arm_state import RESOURCE, Operation, Subscription
from tests.support.clouds.server import Reply

SUBSCRIPTION = "00000000-0000-4000-8000-00000000000c"

LOCATIONS = ("eastus", "northeurope", "westeurope")
GROUPS = "Microsoft.Resources/subscriptions/resourceGroups"
TAGS = "Microsoft.Resources/tags"

_TYPES = {name.lower(): name for name in TYPES}
_VERBS = {"GET": "read", "DELETE": "delete", "PATCH": "write", "PUT": "write"}
_POWER = {"deallocate": ("deallocating", "deallocated"), "start": ("starting", "running")}
_JSON = {"Content-Type": "application/json; charset=utf-8"}


def error(status, code, message="", headers=None):
    return json_reply(status, {"error": {"code": code, "message": message}}, headers)


def throttled(seconds=1):
    message = f"Too many requests. Please try again after '{seconds}' seconds."
    return error(429, "SubscriptionRequestsThrottled", message, {"Retry-After": str(seconds)})


def is_management(request):
    """For a fault's `when`: any call but a sign-in."""
    return request.path.lower().startswith("/subscriptions")


def call(method, suffix=""):
    """For a fault's `when`: the management calls of one method whose path ends so."""
    return lambda request: (
        is_management(request) and request.method == method and request.path.lower().endswith(suffix.lower())
    )


class _ReplyError(Exception):
    """Ends a request early with the reply in `args[0]`."""


class ResourceManager(Subscription):
    def __init__(self, *, page_size, **subscription):
        super().__init__(**subscription)
        self.page_size = page_size
        self.actions = None
        """What the application's role allows, such as Microsoft.Compute/disks/read; None for everything."""
        self.denied = set()
        """Actions that are refused, whatever `actions` says."""
        self.calls = Counter()
        """How often each action was asked for."""
        self.entra = Entra()
        self.meters = example_meters()
        """What the Retail Prices API serves."""
        self.reserved_nics = set()
        """The names of the NICs that a failed VM creation still holds."""
        self.failing_operations = {}
        """By a resource's name, the error code with which its next operation ends."""
        self.subscriptions = {SUBSCRIPTION: "Enabled"}
        """The state of each subscription that the application can see. Only SUBSCRIPTION can be read."""
        self.hidden_groups = set()
        """The groups on which the application has no role. Lists leave them out without a word."""
        self._operations = {}

    def handle(self, request):
        if request.path == PRICES_PATH:
            return price_page(request, self.meters, self.url, self.page_size)
        if not is_management(request):
            return self.entra.handle(request, self.url)
        if request.headers.get("Authorization", "").removeprefix("Bearer ") not in self.entra.tokens:
            challenge = {"WWW-Authenticate": f'Bearer authorization_uri="{self.url}", error="invalid_token"'}
            return error(401, "InvalidAuthenticationToken", "The access token is invalid.", challenge)
        if not re.fullmatch(r"\d{4}-\d\d-\d\d", request.query.get("api-version", "")):
            return error(400, "MissingApiVersionParameter", "The api-version query parameter is required.")
        path = unquote(request.path).lower()
        if path == "/subscriptions":
            table = {
                key: msgspec.json.encode({"id": f"{path}/{key}", "subscriptionId": key, "state": state})
                for key, state in self.subscriptions.items()
            }
            return self._page(request, table, more=b',"count":{"type":"Total","value":%d}' % len(table))
        if path.split("/")[2] != SUBSCRIPTION:
            return error(404, "SubscriptionNotFound", "The subscription could not be found.")
        with self._lock:
            self._settle()
            try:
                return self._route(request, path)
            except _ReplyError as ended:
                return ended.args[0]

    def _route(self, request, path):
        if "/locations/" in path:
            return self._poll(request, self._operations[path.rpartition("/")[2]])
        scope, is_lock, name = path.partition(f"/providers/{LOCKS.lower()}")
        if is_lock:
            self._authorize(f"{LOCKS}/{_VERBS[request.method]}", path)
            if RESOURCE.fullmatch(scope):
                self._existing(request, scope, "ParentResourceNotFound", locked=False)
            elif "/resourcegroups/" in scope:
                self._require_group(scope.split("/")[4])
            if name:
                return self.locks.change(request, scope, name[1:])
            return self._page(request, self.locks.around(scope))
        scope, is_tags, _ = path.partition(f"/providers/{TAGS.lower()}/default")
        if is_tags:
            self._authorize(f"{TAGS}/write", path)
            return self._change_tags(request, self._existing(request, scope))
        if f"/{SCALE_SETS.lower()}/" in path and "/virtualmachines" in path.split("/", 8)[8]:
            return self._read_instances(request, path)
        if request.method == "GET" and not RESOURCE.fullmatch(path):
            return self._read_subscription(request, path, *path.split("/", 4)[3:])
        if request.method == "POST":
            scope, _, verb = path.rpartition("/")
            self._authorize(f"{VMS}/{verb}/action", path)
            return self._change_power(request, self._existing(request, scope), *_POWER[verb])

        match = RESOURCE.fullmatch(path)
        if not match or match[2] not in _TYPES or request.method == "PUT":
            return error(400, "InvalidResourceType", "No such resource type or method.")
        group, resource_type, name = match.groups()
        self._authorize(f"{_TYPES[resource_type]}/{_VERBS[request.method]}", path)
        self._require_group(group)
        if not name:
            return self._page(request, self._resources[group, resource_type])
        if request.method == "DELETE":
            return self._delete(request, self._existing(request, path)) if self._get(path) else Reply(204)
        resource = self._existing(request, path)
        if request.method == "PATCH":
            return self._update(request, resource)
        if request.query.get("$expand") == "instanceView":
            resource["properties"]["instanceView"] = self._instance_view(resource)
        return json_reply(
            200, self._with_subnet_users(resource) if resource["type"] == NETWORKS else resource
        )

    def _read_instances(self, request, path):
        scale_set, _, number = path.rpartition("/virtualmachines")
        self._authorize(f"{SCALE_SETS}/virtualMachines/{_VERBS[request.method]}", path)
        self._existing(request, scale_set, "ParentResourceNotFound")
        instances = self._instances[scale_set]
        return Reply(200, instances[number[1:]], _JSON) if number else self._page(request, instances)

    def _read_subscription(self, request, path, section, rest=""):
        prefix = f"/subscriptions/{SUBSCRIPTION}"
        if section == "locations":
            self._authorize("Microsoft.Resources/subscriptions/locations/read", path)
            return json_reply(200, {"value": [{"id": f"{path}/{each}", "name": each} for each in LOCATIONS]})
        if section == "resourcegroups":
            self._authorize(f"{GROUPS}/read", path)
            groups = {
                name: msgspec.json.encode(
                    {"id": f"{prefix}/resourceGroups/{name}", "name": name, "location": "westeurope"}
                    | {"properties": {"provisioningState": "Succeeded"}}
                    | self.group_fields.get(name, {})
                )
                for name in self.groups - self.hidden_groups
            }
            if rest:
                self._require_group(rest)
            return Reply(200, groups[rest], _JSON) if rest else self._page(request, groups)
        if rest not in _TYPES:
            return error(400, "InvalidResourceType", "No such resource type.")
        self._authorize(f"{_TYPES[rest]}/read", path)
        table = {
            f"{group}/{name}": body
            for group in self.groups - self.hidden_groups
            for name, body in self._resources[group, rest].items()
        }
        if rest == NETWORKS.lower():
            networks = {
                key: self._with_subnet_users(msgspec.json.decode(body)) for key, body in table.items()
            }
            return self._page(request, networks, msgspec.json.encode)
        return self._page(request, table, self._status_only if "statusOnly" in request.query else bytes)

    def _status_only(self, body):
        vm = msgspec.json.decode(body)
        properties = {"vmId": vm["properties"]["vmId"], "instanceView": self._instance_view(vm)}
        envelope = {key: vm[key] for key in ("name", "id", "type", "location")}
        return msgspec.json.encode(envelope | {"properties": properties})

    def _change_tags(self, request, resource):
        change = msgspec.json.decode(request.body)
        given = change["properties"]["tags"]
        with self._editing(resource["id"]) as current:
            before = current.get("tags", {})
            remaining = dict(before.items() - given.items())
            current["tags"] = {"Merge": before | given, "Delete": remaining}[change["operation"]]
        return json_reply(200, {"name": "default", "type": TAGS, "properties": {"tags": current["tags"]}})

    def _authorize(self, action, path):
        self.calls[action] += 1
        hidden = any(f"/resourcegroups/{group}/" in path for group in self.hidden_groups)
        if hidden or action in self.denied or (self.actions is not None and action not in self.actions):
            message = f"The client '{CLIENT}' does not have authorization to perform action '{action}'"
            raise _ReplyError(error(403, "AuthorizationFailed", f"{message} over '{path}'."))

    def _require_group(self, group):
        if group not in self.groups:
            message = f"Resource group '{group}' could not be found."
            raise _ReplyError(error(404, "ResourceGroupNotFound", message))

    def _existing(self, request, path, code="ResourceNotFound", *, locked=True):
        """The resource, if it exists and, with `locked`, no lock forbids the request."""
        resource = self._get(path)
        if not resource:
            raise _ReplyError(error(404, code, f"The Resource '{path}' was not found."))
        if locked and self.locks.blocks(path, request.method):
            message = f"The scope '{resource['id']}' cannot perform the operation because it is locked."
            raise _ReplyError(error(409, "ScopeLocked", message))
        return resource

    def _page(self, request, table, shape=bytes, more=b""):
        names = sorted(table)
        start = bisect.bisect_right(names, request.query.get("$skiptoken", ""))
        page = names[start : start + self.page_size]
        link = ""
        if start + self.page_size < len(names):
            query = urlencode(request.query | {"$skiptoken": page[-1]})
            link = f',"nextLink":"{self.url}{request.path}?{query}"'
        return Reply(
            200,
            b'{"value":[%b]%b}' % (b",".join(shape(table[name]) for name in page), link.encode() + more),
            _JSON,
        )

    def _start(self, request, resource, state, finish, undo=lambda: None):
        """Returns the headers that point to the operation."""
        failure = self.failing_operations.pop(resource["name"].lower(), None)
        key = str(uuid.uuid4())
        self._operations[key] = Operation(resource["id"], finish, time.monotonic(), failure, undo)
        self._running.append(self._operations[key])
        self._set_state(resource["id"], state)
        provider = f"{self.url}/subscriptions/{SUBSCRIPTION}/providers/{resource['type'].partition('/')[0]}"
        link = f"{provider}/locations/{quote(resource['location'])}/operations/{key}"
        link += f"?api-version={request.query['api-version']}"
        location = {"Location": f"{link}&monitor=true"} if request.method != "PATCH" else {}
        return {"Azure-AsyncOperation": link, "Retry-After": "1"} | location

    def _poll(self, request, operation):
        provider, resource_type = operation.resource_id.split("/")[6:8]
        kind = "diskOperations" if resource_type == "disks" else "operations"
        self._authorize(f"{provider}/locations/{kind}/read", operation.resource_id)
        wait = {"Retry-After": "1"} if operation.status == "InProgress" else {}
        if "monitor" in request.query:
            return (
                error(409, operation.failure) if operation.failure else Reply(202 if wait else 200, "", wait)
            )
        failure = {"error": {"code": operation.failure, "message": "The operation failed."}}
        body = {"status": operation.status} | (failure if operation.status == "Failed" else {})
        return json_reply(200, body, wait)

    def _delete(self, request, resource):
        name, properties = resource["name"], resource["properties"]
        if resource["type"] == NICS and name.lower() in self.reserved_nics:
            return error(400, "NicReservedForAnotherVm", "Nic(s) in request is reserved for 180 seconds.")
        if resource["type"] == NICS and "virtualMachine" in properties:
            user = properties["virtualMachine"]["id"]
            return error(400, "NicInUse", f"Network Interface {resource['id']} is used by resource {user}.")
        if resource["type"] == IPS and "ipConfiguration" in properties:
            message = (
                f"{resource['id']} is still allocated to resource {properties['ipConfiguration']['id']}."
            )
            return error(400, "PublicIPAddressCannotBeDeleted", message)
        if resource["type"] == IPS and "natGateway" in properties:
            return error(400, "PublicIPAddressCannotBeDeleted", f"{name} is used by a NAT gateway.")
        if resource["type"] in SUBNET_LINKS and properties["subnets"]:
            code = f"InUse{SUBNET_LINKS[resource['type']].title()}CannotBeDeleted"
            return error(400, code, f"{resource['id']} is in use by {properties['subnets'][0]['id']}.")
        if resource["type"] == NETWORKS:
            for subnet in self._with_subnet_users(resource)["properties"]["subnets"]:
                for user in subnet["properties"].get("ipConfigurations", ()):
                    return error(400, "InUseSubnetCannotBeDeleted", f"The subnet is in use by {user['id']}.")
        if resource["type"] == DISKS and "managedBy" in resource:
            return error(409, "OperationNotAllowed", f"Disk {name} is attached to a VM.")
        return Reply(
            202, "", self._start(request, resource, "Deleting", lambda: self._remove(resource["id"]))
        )

    def _change_power(self, request, vm, meanwhile, power):
        if vm["properties"]["provisioningState"] == "Deleting":
            return error(409, "OperationNotAllowed", "The VM is marked for deletion.")
        if power == "deallocated" and "diffDiskSettings" in vm["properties"]["storageProfile"]["osDisk"]:
            return error(409, "OperationNotAllowed", "A VM with an ephemeral OS disk cannot be deallocated.")
        finish, undo = (partial(self._set_power, vm, each) for each in (power, self._power_of(vm)))
        self._set_power(vm, meanwhile)
        return Reply(202, "", self._start(request, vm, "Updating", finish, undo))

    def _update(self, request, vm):
        if request.headers.get("If-Match", vm["etag"]) != vm["etag"]:
            return error(412, "PreconditionFailed", "The ETag does not match.")
        if vm["properties"]["provisioningState"] == "Deleting":
            return error(409, "OperationNotAllowed", "The VM is marked for deletion.")
        changes = msgspec.json.decode(request.body)["properties"]
        self._authorize(f"{DISKS}/write", vm["id"])
        if "networkProfile" in changes:
            self._authorize(f"{NICS}/join/action", vm["id"])

        # An array is replaced whole: a disk that is left out is detached.
        def finish():
            with self._editing(vm["id"]) as current:
                storage = current["properties"]["storageProfile"]
                before = storage["dataDisks"]
                storage["dataDisks"] = changes.get("storageProfile", {}).get("dataDisks", before)
                storage["osDisk"] |= changes.get("storageProfile", {}).get("osDisk", {})
                current["properties"]["networkProfile"] |= changes.get("networkProfile", {})
            for disk in before:
                if disk["lun"] not in [remaining["lun"] for remaining in storage["dataDisks"]]:
                    self._release(disk["managedDisk"]["id"], "Detach")

        headers = self._start(request, vm, "Updating", finish)
        return json_reply(200, self._get(vm["id"]), headers)
