"""The GCE emulator's health checks, firewall rules and subnetworks.

A resource is known by its path in the project, such as `global/firewalls/NAME`.
"""

import copy
import itertools
import json
import re
from functools import partial

from tests.support.clouds import gce_wire as wire

_NAME = re.compile(r"[a-z](?:[-a-z0-9]{0,61}[a-z0-9])?")
_COLLECTIONS = {
    "global/healthChecks": "healthChecks",
    "regions/[^/]+/healthChecks": "regionHealthChecks",
    "global/firewalls": "firewalls",
}


class _Invalid(Exception):
    pass


class Balancing:
    def __init__(self, cloud, lock):
        self.subnetworks = {"regions/europe-west1/subnetworks/cluster-nodes": "cluster"}
        """The network of each."""
        self.networks = {"default", "cluster"}
        self.used_by = {}
        """For the path of a health check, the backend service that refers to it."""
        self._cloud, self._lock = cloud, lock
        self._project = f"projects/{cloud.project}"
        self._documents = {}
        self._busy = set()
        self._ids = itertools.count(2**63 + 1)
        # A subnetwork of `cloud.networks` is read by its numeric ID.
        cloud.route(
            "GET", r"(regions/[^/]+/subnetworks/[a-z][^/]*)", "compute.subnetworks.get", self._subnetwork
        )
        for path, kind in _COLLECTIONS.items():
            cloud.route("POST", f"({path})", f"compute.{kind}.create", partial(self._change, "insert"))
            one = f"({path}/[^/]+)"
            cloud.route("GET", one, f"compute.{kind}.get", self._get)
            cloud.route("PUT", one, f"compute.{kind}.update", partial(self._change, "update"))
            cloud.route("DELETE", one, f"compute.{kind}.delete", partial(self._change, "delete"))

    # The world, behind the API's back

    def resources(self):
        with self._lock:
            self._cloud.operations.settle()
            return copy.deepcopy(self._documents)

    def put(self, path, **fields):
        """Creates a resource or changes its fields. None removes one."""
        with self._lock:
            merged = {**self._documents.get(path, {}), **fields}
            body = {key: value for key, value in merged.items() if value is not None}
            self._documents[path] = self._complete(path, body)

    def remove(self, path):
        with self._lock:
            del self._documents[path]

    def changes(self):
        """The requests that asked for a change."""
        return [
            request
            for request in list(self._cloud.requests)
            if request.method != "GET" and re.search("/(healthChecks|firewalls)", request.path)
        ]

    # The API

    def _subnetwork(self, request, path):
        if path not in self.subnetworks:
            return wire.not_found(f"{self._project}/{path}")
        network = f"{wire.LINK}/{self._project}/global/networks/{self.subnetworks[path]}"
        identity = {
            "id": "7",
            "name": path.rpartition("/")[2],
            "selfLink": f"{wire.LINK}/{self._project}/{path}",
        }
        return wire.reply({"kind": "compute#subnetwork", "network": network, **identity})

    def _by_name(self, path):
        collection, _, name_or_id = path.rpartition("/")
        found = (key for key, each in self._documents.items() if each["id"] == name_or_id)
        return next((key for key in found if key.startswith(collection)), path)

    def _get(self, request, path):
        path = self._by_name(path)
        if path not in self._documents:
            return wire.not_found(f"{self._project}/{path}")
        return wire.reply(self._documents[path])

    def _change(self, type, request, path):
        operations = self._cloud.operations
        if operation := operations.repeated(request):
            return wire.reply(operation.document())
        path = self._by_name(path)
        body = json.loads(request.body) if type != "delete" else None
        if type == "insert":
            path = f"{path}/{body.get('name', '')}"
        if refusal := self._refusal(type, path):
            return refusal
        try:
            document = None if body is None else self._complete(path, body)
        except _Invalid as error:
            return wire.error(400, "invalid", f"Invalid value for field 'resource.{error}'.")
        if document and (network := document.get("network")):
            if network.rpartition("/")[2] not in self.networks:
                return wire.not_found(network.removeprefix(f"{wire.LINK}/"))
            if network != self._documents.get(path, document)["network"]:
                return wire.error(400, "invalid", "Invalid value for field 'resource.network'.")

        def finish(succeeded):
            self._busy.remove(path)
            if succeeded and document:
                self._documents[path] = document
            elif succeeded:
                self._documents.pop(path, None)

        self._busy.add(path)
        place, target = f"{self._project}/{path.rsplit('/', 2)[0]}", f"{self._project}/{path}"
        return wire.reply(operations.start(request, place, type, target, finish).document())

    def _refusal(self, type, path):
        target = f"{self._project}/{path}"
        if "/firewalls/" in path and not self._cloud.allows("compute.networks.updatePolicy"):
            return wire.error(403, "forbidden", "Required 'compute.networks.updatePolicy' permission")
        if type == "insert" and (path in self._documents or path in self._busy):
            return wire.error(409, "alreadyExists", f"The resource '{target}' already exists")
        if path in self._busy:
            return wire.error(400, "resourceNotReady", f"The resource '{target}' is not ready")
        if type != "insert" and path not in self._documents:
            return wire.not_found(target)
        if type == "delete" and path in self.used_by:
            user = f"{self._project}/regions/europe-west1/backendServices/{self.used_by[path]}"
            message = f"The health_check resource '{target}' is already being used by '{user}'"
            return wire.error(400, "resourceInUseByAnotherResource", message)
        return None

    def _complete(self, path, body):
        name = path.rpartition("/")[2]
        if not _NAME.fullmatch(name):
            raise _Invalid("name")
        document = self._firewall(body) if "/firewalls/" in path else self._check(body)
        identity = self._documents.get(path, {}).get("id") or str(next(self._ids))
        return document | {"id": identity, "name": name, "selfLink": f"{wire.LINK}/{self._project}/{path}"}

    def _check(self, body):
        defaults = {"checkIntervalSec": 5, "timeoutSec": 5, "healthyThreshold": 2, "unhealthyThreshold": 2}
        document = {"kind": "compute#healthCheck", **defaults, **body}
        details = f"{document.get('type', '').lower()}HealthCheck"
        if [key for key in document if key.endswith("HealthCheck")] != [details]:
            raise _Invalid("type")
        if document["timeoutSec"] > document["checkIntervalSec"]:
            raise _Invalid("timeoutSec")
        return document | {details: {"port": 80, "proxyHeader": "NONE", **document[details]}}

    def _firewall(self, body):
        defaults = {
            "creationTimestamp": "2025-03-01T05:00:00.000-07:00",
            "priority": 1000,
            "direction": "INGRESS",
            "disabled": False,
        }
        document = {"kind": "compute#firewall", "logConfig": {"enable": False}, **defaults, **body}
        if bool(document.get("allowed")) == bool(document.get("denied")):
            raise _Invalid("allowed")
        network = document.get("network", "default").rpartition("/")[2]
        return document | {"network": f"{wire.LINK}/{self._project}/global/networks/{network}"}
