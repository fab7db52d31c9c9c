"""Azure Resource Manager's behaviour over HTTP, for one subscription. `arm.Arm` adds the Python API."""

import bisect
import re
import threading
import time
import uuid
from collections import defaultdict
from contextlib import contextmanager
from dataclasses import dataclass
from urllib.parse import quote, unquote

import msgspec

from tests.clouds.arm_entra import CLIENT, Entra, json_reply
from tests.clouds.arm_resources import DISKS, IPS, NICS, VMS
from tests.clouds.server import Reply, Server

SUBSCRIPTION = "00000000-0000-4000-8000-00000000000c"

_TYPES = {name.lower(): name for name in (VMS, DISKS, NICS, IPS)}
_RESOURCE = re.compile(
    r"/subscriptions/[^/]+/resourcegroups/([^/]+)/providers/([^/]+/[^/]+)(?:/([^/]+))?", re.IGNORECASE
)
_VERBS = {"GET": "read", "DELETE": "delete", "PATCH": "write"}
_JSON = {"Content-Type": "application/json; charset=utf-8"}


def error(status, code, message="", headers=None):
    return json_reply(status, {"error": {"code": code, "message": message}}, headers)


def throttled(seconds=1):
    message = f"Too many requests. Please try again after '{seconds}' seconds."
    return error(429, "SubscriptionRequestsThrottled", message, {"Retry-After": str(seconds)})


def is_management(request):
    """For a fault's `when`: any call but a sign-in."""
    return request.path.lower().startswith("/subscriptions/")


def call(method, suffix=""):
    """For a fault's `when`: the management calls of one method whose path ends so."""
    return lambda request: (
        is_management(request) and request.method == method and request.path.lower().endswith(suffix.lower())
    )


@dataclass
class _Operation:
    resource_id: str
    finish: object
    started: float
    failure: str | None
    status: str = "InProgress"


class ResourceManager(Server):
    def __init__(self, *, page_size, operation_seconds, **server):
        super().__init__(**server)
        self.page_size = page_size
        self.operation_seconds = operation_seconds
        """How long a deletion or an update takes. It may be changed while one runs."""
        self.actions = None
        """What the application's role allows, such as Microsoft.Compute/disks/read; None for everything."""
        self.entra = Entra()
        self.groups = set()
        self.locks = set()
        """The IDs of the resources and groups with a CanNotDelete lock, in lower case."""
        self.reserved_nics = set()
        """The names of the NICs that a failed VM creation still holds."""
        self.failing_operations = {}
        """By a resource's name, the error code with which its next operation ends."""
        self.deleted = []
        """The name of each resource that has been deleted, in order."""
        # Kept encoded, which is small and makes a page a join.
        self._resources = defaultdict(dict)
        self._operations = {}
        self._running = []
        self._lock = threading.RLock()

    def _slot(self, resource_id):
        group, resource_type, name = _RESOURCE.fullmatch(resource_id.lower()).groups()
        return self._resources[group, resource_type], name

    def _put(self, resource):
        with self._lock:
            self.groups.add(_RESOURCE.fullmatch(resource["id"].lower())[1])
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
                    if not operation.failure:
                        operation.finish()

    def _set_state(self, resource_id, state):
        with self._editing(resource_id) as resource:
            resource["properties"]["provisioningState"] = state

    def handle(self, request):
        if not is_management(request):
            return self.entra.handle(request, self.url)
        if request.headers.get("Authorization", "").removeprefix("Bearer ") not in self.entra.tokens:
            challenge = {"WWW-Authenticate": f'Bearer authorization_uri="{self.url}", error="invalid_token"'}
            return error(401, "InvalidAuthenticationToken", "The access token is invalid.", challenge)
        if not re.fullmatch(r"\d{4}-\d\d-\d\d", request.query.get("api-version", "")):
            return error(400, "MissingApiVersionParameter", "The api-version query parameter is required.")
        path = unquote(request.path)
        if path.split("/")[2].lower() != SUBSCRIPTION:
            return error(404, "SubscriptionNotFound", "The subscription could not be found.")
        with self._lock:
            self._settle()
            if "/locations/" in path:
                return self._poll(request, self._operations[path.rpartition("/")[2]])
            return self._route(request, path)

    def _route(self, request, path):
        match = _RESOURCE.fullmatch(path.lower())
        if not match or match[2] not in _TYPES or request.method not in _VERBS:
            return error(400, "InvalidResourceType", "No such resource type or method.")
        group, resource_type, name = match.groups()
        if denial := self._denial(f"{_TYPES[resource_type]}/{_VERBS[request.method]}", path):
            return denial
        if group not in self.groups:
            return error(404, "ResourceGroupNotFound", f"Resource group '{group}' could not be found.")
        if not name:
            return self._page(request, self._resources[group, resource_type])
        resource = self._get(path)
        if request.method == "DELETE":
            return self._delete(request, resource) if resource else Reply(204)
        if not resource:
            return error(404, "ResourceNotFound", f"The Resource '{resource_type}/{name}' was not found.")
        return self._update(request, resource) if request.method == "PATCH" else json_reply(200, resource)

    def _denial(self, action, path):
        if self.actions is None or action in self.actions:
            return None
        message = (
            f"The client '{CLIENT}' does not have authorization to perform action '{action}' over '{path}'."
        )
        return error(403, "AuthorizationFailed", message)

    def _page(self, request, table):
        names = sorted(table)
        start = bisect.bisect_right(names, request.query.get("$skiptoken", ""))
        page = names[start : start + self.page_size]
        link = ""
        if start + self.page_size < len(names):
            query = f"api-version={request.query['api-version']}&%24skiptoken={quote(page[-1])}"
            link = f',"nextLink":"{self.url}{request.path}?{query}"'
        return Reply(
            200, b'{"value":[%b]%b}' % (b",".join(table[name] for name in page), link.encode()), _JSON
        )

    def _start(self, request, resource, state, finish):
        """Returns the headers that point to the operation."""
        failure = self.failing_operations.pop(resource["name"].lower(), None)
        key = str(uuid.uuid4())
        self._operations[key] = _Operation(resource["id"], finish, time.monotonic(), failure)
        self._running.append(self._operations[key])
        self._set_state(resource["id"], state)
        provider = f"{self.url}/subscriptions/{SUBSCRIPTION}/providers/{resource['type'].partition('/')[0]}"
        link = f"{provider}/locations/{quote(resource['location'])}/operations/{key}"
        link += f"?api-version={request.query['api-version']}"
        location = {"Location": f"{link}&monitor=true"} if state == "Deleting" else {}
        return {"Azure-AsyncOperation": link, "Retry-After": "1"} | location

    def _poll(self, request, operation):
        wait = {"Retry-After": "1"} if operation.status == "InProgress" else {}
        if "monitor" in request.query:
            return (
                error(409, operation.failure) if operation.failure else Reply(202 if wait else 200, "", wait)
            )
        failure = {"error": {"code": operation.failure, "message": "The operation failed."}}
        body = {"status": operation.status} | (failure if operation.status == "Failed" else {})
        return json_reply(200, body, wait)

    def _is_locked(self, resource_id):
        return any(f"{resource_id.lower()}/".startswith(f"{scope}/") for scope in self.locks)

    def _delete(self, request, resource):
        name, properties = resource["name"], resource["properties"]
        if self._is_locked(resource["id"]):
            message = f"The scope '{resource['id']}' cannot perform delete operation because it is locked."
            return error(409, "ScopeLocked", message)
        if resource["type"] == NICS and name.lower() in self.reserved_nics:
            return error(400, "NicReservedForAnotherVm", "Nic(s) in request is reserved for 180 seconds.")
        if resource["type"] == NICS and "virtualMachine" in properties:
            return error(400, "NicInUse", f"Network Interface {name} is used by an existing resource.")
        if resource["type"] == IPS and "ipConfiguration" in properties:
            return error(400, "PublicIPAddressCannotBeDeleted", f"{name} is still allocated.")
        if resource["type"] == DISKS and "managedBy" in resource:
            return error(409, "OperationNotAllowed", f"Disk {name} is attached to a VM.")
        return Reply(
            202, "", self._start(request, resource, "Deleting", lambda: self._remove(resource["id"]))
        )

    def _remove(self, resource_id):
        resource = self._get(resource_id)
        table, name = self._slot(resource_id)
        del table[name]
        self.deleted.append(name)
        properties = resource["properties"]
        if resource["type"] == NICS:
            for configuration in properties["ipConfigurations"]:
                if address := configuration["properties"].get("publicIPAddress"):
                    self._release(address["id"], "Detach")
        if resource["type"] == VMS:
            for nic in properties["networkProfile"]["networkInterfaces"]:
                self._release(nic["id"], nic["properties"].get("deleteOption"))
            for disk in (properties["storageProfile"]["osDisk"], *properties["storageProfile"]["dataDisks"]):
                self._release(disk["managedDisk"]["id"], disk.get("deleteOption"))

    def _release(self, resource_id, delete_option):
        if not self._get(resource_id):
            return
        with self._editing(resource_id) as resource:
            resource.pop("managedBy", None)
            for key in ("virtualMachine", "ipConfiguration"):
                resource["properties"].pop(key, None)
            if resource["type"] == DISKS:
                resource["properties"]["diskState"] = "Unattached"
        if delete_option == "Delete" and not self._is_locked(resource_id):
            self._remove(resource_id)

    def _update(self, request, vm):
        if request.headers.get("If-Match", vm["etag"]) != vm["etag"]:
            return error(412, "PreconditionFailed", "The ETag does not match.")
        if vm["properties"]["provisioningState"] == "Deleting":
            return error(409, "OperationNotAllowed", "The VM is marked for deletion.")
        disks = msgspec.json.decode(request.body)["properties"]["storageProfile"]["dataDisks"]
        if denial := self._denial(f"{DISKS}/write", vm["id"]):
            return denial

        # The array is replaced whole: a disk that is left out is detached.
        def finish():
            with self._editing(vm["id"]) as current:
                storage = current["properties"]["storageProfile"]
                before, storage["dataDisks"] = storage["dataDisks"], disks
            for disk in before:
                if disk["lun"] not in [kept["lun"] for kept in disks]:
                    self._release(disk["managedDisk"]["id"], "Detach")

        headers = self._start(request, vm, "Updating", finish)
        return json_reply(200, self._get(vm["id"]), headers)
