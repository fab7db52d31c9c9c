"""A Compute Engine emulator for one project.

    with GCE() as cloud:
        worker = cloud.add_instance("worker-1")
        # A class with cloud.provider_spec() and cloud.secret(), in a process with cloud.environment(),
        # lists it as worker.provider_id.
        assert cloud.names() == ["worker-1"]

Faults come from `Server` (`fail`, `drop`, `hang`), with the replies in `gce_wire`, and from
`cloud.operations`. `cloud.denied` takes single permissions away, and `cloud.calls` counts requests by
permission. Health checks and firewall rules are in `cloud.balancing`; disks, addresses and load balancers in
`cloud.resources`; networks and their parts in `cloud.networks`; GKE and the list of projects in
`cloud.services`; prices in `cloud.catalog`.
An audit needs `cloud.login(folder)` in its environment.
"""

import itertools
import json
import re
import threading
import uuid
from collections import Counter
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from urllib.parse import unquote

from tests.support.clouds import gce_wire as wire
from tests.support.clouds.gce_auth import Accounts
from tests.support.clouds.gce_balancing import Balancing
from tests.support.clouds.gce_catalog import Catalog
from tests.support.clouds.gce_changes import InstanceChanges
from tests.support.clouds.gce_networks import Networks
from tests.support.clouds.gce_operations import Operations
from tests.support.clouds.gce_resources import Resources
from tests.support.clouds.gce_services import Services
from tests.support.clouds.server import Server

PROJECT = "my-project"
PROJECT_NUMBER = "424242424242"
REGION = "europe-west1"
ZONE = "europe-west1-b"
CLUSTER = "shoot"
ZONES = ("europe-west1-b", "europe-west1-c", "europe-west1-d", "europe-west10-a", "us-central1-a")


def gardener_tags(cluster=CLUSTER, role="node"):
    return (cluster, f"kubernetes-io-cluster-{cluster}", f"kubernetes-io-role-{role}")


def cluster_api_labels(cluster, role="node"):
    return {f"capg-cluster-{cluster}": "owned", "capg-role": role}


def is_listing(request):
    return request.method == "GET" and request.path.endswith("/instances")


def is_last_look(request):
    return request.method == "GET" and "/instances/" in request.path


def is_deletion(request):
    return request.method == "DELETE"


def is_call(method):
    """Matches the requests for an instance method, such as `stop` or `setDeletionProtection`."""
    return lambda request: request.path.endswith(f"/{method}")


def is_wait(request):
    return "/operations/" in request.path


@dataclass(frozen=True, kw_only=True)
class Instance:
    project: str
    id: int
    name: str
    zone: str = ZONE
    status: str = "RUNNING"
    tags: tuple[str, ...] = gardener_tags()
    labels: dict[str, str] = field(default_factory=dict)
    metadata: dict[str, str] = field(default_factory=dict)
    disks: dict[str, bool] = field(default_factory=dict)
    """Whether each disk is deleted with the instance. The boot disk, of the instance's name, is implied."""
    spot: bool = False
    gpus: dict[str, int] = field(default_factory=dict)
    local_ssds: int = 0
    network: str = "cluster"
    subnetwork: str = "cluster-nodes"
    deletion_protection: bool = False
    graceful_shutdown: bool = False
    shutdown_target: str = ""
    """STOPPED or DELETED during a graceful shutdown."""
    machine_type: str = "n2-standard-4"
    hostname: str = ""
    created: datetime = datetime(2025, 3, 1, 12, tzinfo=UTC)
    started: datetime | None = field(default=None, compare=False)
    """None if it was started only when it was created."""
    _encoded: dict = field(default_factory=dict, init=False, repr=False, compare=False)

    @property
    def provider_id(self):
        """As a Gardener Machine spells it."""
        return f"gce:///{self.project}/{self.zone}/{self.name}"

    @property
    def node_provider_id(self):
        """As a Node and a Cluster API Machine spell it."""
        return f"gce://{self.project}/{self.zone}/{self.name}"

    @property
    def all_disks(self):
        return {self.name: True, **self.disks}

    @property
    def resource_id(self):
        """As an inventory spells it."""
        return f"projects/{self.project}/zones/{self.zone}/instances/{self.name}"

    def encoded(self, mask):
        key = repr(mask)
        if key not in self._encoded:
            self._encoded[key] = wire.encode(wire.masked(wire.instance_document(self), mask))
        return self._encoded[key]


class GCE(Server):
    def __init__(self, project=PROJECT, *, page_size=500, **options):
        super().__init__(**options)
        self.project = project
        self.page_size = page_size
        self.honour_field_masks = True
        self.honour_filters = True
        self.permissions = None
        """The IAM permissions that callers have; None for all."""
        self.denied = set()
        """IAM permissions that callers lack, whatever `permissions` says."""
        self.calls = Counter()
        """How many requests asked for each permission."""
        self.deleted = []
        """The instances that were deleted through the API, in order."""
        self.accounts = Accounts(project)
        self._lock = threading.Condition()
        self.operations = Operations(self._lock)
        self._zones = {zone: {} for zone in ZONES}
        self._ids = itertools.count(2**63 + 1)  # Real IDs overflow a signed integer too.
        self._routes = []
        self.route("GET", r"regions/([^/]+)", "compute.regions.get", self._get_region)
        self.route("GET", r"zones/([^/]+)/instances", "compute.instances.list", self._list)
        self.route("GET", r"zones/([^/]+)/instances/([^/]+)", "compute.instances.get", self._get)
        for level, place in (("zone", "zones/[^/]+"), ("region", "regions/[^/]+"), ("global", "global")):
            path, permission = rf"({place})/operations/([^/]+)", f"compute.{level}Operations.get"
            self.route("GET", path, permission, self._get_operation)
            self.route("POST", f"{path}/wait", permission, self._get_operation)
        InstanceChanges(self)
        self.balancing = Balancing(self, self._lock)
        self.resources = Resources(self, self._lock)
        self.networks = Networks(self)
        self.services = Services(self)
        self.catalog = Catalog(self)

    # What a client needs

    def environment(self):
        return {
            "MCM_GCP_ENDPOINT": self.url,
            "MCM_GCP_STS_ENDPOINT": self.url,
            "MCM_GCP_IAM_ENDPOINT": self.url,
            "NO_GCE_CHECK": "true",
        }

    def login(self, folder):
        """Write a key file. Returns `environment()` with Application Default Credentials that use it."""
        path = folder / "gcp-key.json"
        path.write_text(json.dumps(self.accounts.service_account()))
        return self.environment() | {"GOOGLE_APPLICATION_CREDENTIALS": str(path)}

    def secret(self, key="serviceAccountJSON", *, valid=True):
        """A Secret's data. Cluster API's key is `credentials`."""
        return {key: json.dumps(self.accounts.service_account(valid=valid)).encode() + b"\n"}

    def provider_spec(self, cluster=CLUSTER, *, zone=ZONE, role="node"):
        return {
            "region": zone.rpartition("-")[0],
            "zone": zone,
            "machineType": "n2-standard-4",
            "networkInterfaces": [{"subnetwork": "cluster-nodes", "disableExternalIP": True}],
            "tags": list(gardener_tags(cluster, role)),
        }

    def cluster_spec(self, secret_name, namespace, *, region=REGION):
        """A GCPCluster's `spec`."""
        reference = {"name": secret_name, "namespace": namespace}
        return {"project": self.project, "region": region, "credentialsRef": reference}

    # The world, behind the API's back

    def add_instance(self, name, *, disk_labels=None, **fields):
        """A worker of the Gardener cluster CLUSTER, unless `fields` (see Instance) say otherwise."""
        with self._lock:
            instance = Instance(project=self.project, id=next(self._ids), name=name, **fields)
            zone = self._zones.setdefault(instance.zone, {})
            assert name not in zone, f"{name} already exists"
            zone[name] = instance
            for disk in instance.all_disks:
                if f"zones/{instance.zone}/disks/{disk}" not in self.resources.documents:
                    image = wire.OS_IMAGE if disk == name else {}
                    self.resources.add_disk(disk, zone=instance.zone, labels=disk_labels, **image)
            return instance

    def add_cluster_api_instance(self, name, cluster, *, role="node", labels=None, **fields):
        labels = {**cluster_api_labels(cluster, role), **(labels or {})}
        return self.add_instance(name, tags=(f"{cluster}-{role}", cluster), labels=labels, **fields)

    def update_instance(self, instance, **fields):
        with self._lock:
            before = self._zones[instance.zone].pop(instance.name)
            if fields.get("status") == "RUNNING" and before.status != "RUNNING":
                fields = {"started": datetime.now(UTC)} | fields
            updated = replace(before, **fields)
            self._zones[updated.zone][updated.name] = updated
            return updated

    def remove_instance(self, instance):
        with self._lock:
            for disk, auto_delete in self._zones[instance.zone].pop(instance.name).all_disks.items():
                if auto_delete:
                    self.resources.documents.pop(f"zones/{instance.zone}/disks/{disk}", None)

    def recreate_instance(self, instance):
        """The same in all but its ID."""
        with self._lock:
            return self.update_instance(instance, id=next(self._ids))

    def current(self, instance):
        """The instance as it is now; None if it is gone."""
        with self._lock:
            self.operations.settle()
            return self.find_instance(instance.zone, str(instance.id))

    def zones(self):
        return list(self._zones)

    def instances(self):
        with self._lock:
            self.operations.settle()
            return [instance for zone in self._zones.values() for instance in zone.values()]

    def names(self):
        return sorted(instance.name for instance in self.instances())

    # The API

    def route(self, method, path, permission, handler):
        """`handler(request, *groups)` runs under the cloud's lock. `path` follows the project."""
        self._routes.append((method, re.compile(path), permission, handler))

    def allows(self, permission):
        return permission not in self.denied and (self.permissions is None or permission in self.permissions)

    def handle(self, request):
        if (
            answer := self.accounts.handle(request)
            or self.catalog.handle(request)
            or self.services.handle(request)
        ):
            return answer
        found = re.fullmatch(r"/compute/v1/projects/([^/]+)/?(.*)", unquote(request.path))
        for method, path, permission, handler in self._routes:
            if found and method == request.method and (match := path.fullmatch(found[2])):
                with self._lock:
                    self.calls[permission] += 1
                if refusal := self._refusal(request, *found.groups(), permission):
                    return refusal
                with self._lock:
                    self.operations.settle()
                    return handler(request, *match.groups())
        return wire.Reply(404, "<html><title>Error 404 (Not Found)</title></html>")

    def __exit__(self, *exc_info):
        self.operations.release()
        super().__exit__(*exc_info)

    def _refusal(self, request, project, path, permission):
        if self.accounts.caller(request) is None:
            return wire.error(401, "authError", "Request had invalid authentication credentials.")
        if project not in (self.project, PROJECT_NUMBER):
            return wire.not_found(f"projects/{project}")
        if not self.allows(permission):
            return wire.error(
                403, "forbidden", f"Required '{permission}' permission for 'projects/{project}'"
            )
        if self.resources.is_unreachable(path):
            return wire.error(503, "backendError", "The service is currently unavailable.")
        if path.startswith("zones/") and (zone := path.split("/")[1]) not in self._zones:
            return wire.error(400, "invalid", f"Invalid value for field 'zone': '{zone}'. Unknown zone.")
        try:
            if "requestId" in request.query and not uuid.UUID(request.query["requestId"]).int:
                raise ValueError
        except ValueError:
            return wire.error(400, "invalid", "Invalid value for field 'requestId'.")
        return None

    def mask(self, request):
        text = request.query.get("fields") or request.headers.get("X-Goog-FieldMask", "")
        return wire.parse_mask(text if self.honour_field_masks else "")

    def _get_region(self, request, region):
        project = f"{wire.LINK}/projects/{self.project}"
        zones = [f"{project}/zones/{zone}" for zone in self._zones if zone.rpartition("-")[0] == region]
        if not zones:
            return wire.not_found(f"projects/{self.project}/regions/{region}")
        document = {"kind": "compute#region", "name": region, "status": "UP", "zones": zones}
        return wire.reply(wire.masked(document, self.mask(request)))

    def _list(self, request, zone):
        limit = int(request.query.get("maxResults", 0)) or 500
        label = re.fullmatch(r'labels\.([-\w]+) ?= ?"?([-\w]*)"?|', request.query.get("filter", ""))
        if limit > 500 or label is None:
            return wire.error(400, "invalid", "Invalid value for field 'maxResults' or 'filter'.")
        instances = self._zones[zone]
        filtered = label[1] and self.honour_filters
        wanted = [
            name for name, each in instances.items() if not filtered or each.labels.get(label[1]) == label[2]
        ]
        names, more = wire.page_of(request, wanted, self.page_size)
        page = [instances[name] for name in names]
        path = f"projects/{self.project}/zones/{zone}/instances"
        document = {"kind": "compute#instanceList", "id": path, "selfLink": f"{wire.LINK}/{path}", **more}
        mask = self.mask(request)
        fields = [wire.encode(wire.masked(document, mask))[1:-1]]
        # An empty list has no `items` at all.
        if page and (not mask or "items" in mask):
            items = b",".join(instance.encoded(mask.get("items")) for instance in page)
            fields.append(b'"items":[%s]' % items)
        return wire.reply(b"{%s}" % b",".join(filter(None, fields)))

    def find_instance(self, zone, name_or_id):
        if not name_or_id.isdigit():
            return self._zones[zone].get(name_or_id)
        wanted = int(name_or_id)
        return next((instance for instance in self._zones[zone].values() if instance.id == wanted), None)

    def _get(self, request, zone, name_or_id):
        if instance := self.find_instance(zone, name_or_id):
            return wire.reply(instance.encoded(self.mask(request)))
        return wire.not_found(f"projects/{self.project}/zones/{zone}/instances/{name_or_id}")

    def _get_operation(self, request, place, name):
        place = f"projects/{self.project}/{place}"
        operation = self.operations.find(place, name)
        if operation is None:
            return wire.not_found(f"{place}/operations/{name}")
        if request.method == "POST":
            self.operations.wait(operation)
        return wire.reply(operation.document())
