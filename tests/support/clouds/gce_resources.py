"""The GCE emulator's disks, addresses and load balancers, and its lists of a whole project.

A resource is known by its path in the project, such as `zones/ZONE/disks/NAME`. Each `add_` method returns
the resource's ID as an inventory spells it, which is that path after `projects/PROJECT/`.
"""

import itertools
import json
import re
from collections import defaultdict
from functools import partial

from tests.support.clouds import gce_wire as wire
from tests.support.clouds.gce_changes import set_labels

_REGION, _ZONE = "europe-west1", "europe-west1-b"
# Each collection's path, and its name in IAM.
_COLLECTIONS = {
    "zones/[^/]+/disks": "disks",
    "regions/[^/]+/disks": "disks",
    "regions/[^/]+/addresses": "addresses",
    "global/addresses": "globalAddresses",
    "regions/[^/]+/forwardingRules": "forwardingRules",
    "global/forwardingRules": "globalForwardingRules",
    "regions/[^/]+/targetPools": "targetPools",
    "global/targetTcpProxies": "targetTcpProxies",
    "regions/[^/]+/backendServices": "regionBackendServices",
    "global/backendServices": "backendServices",
    "global/httpHealthChecks": "httpHealthChecks",
    "global/snapshots": "snapshots",
    "global/networks": "networks",
    "global/routes": "routes",
    "regions/[^/]+/subnetworks": "subnetworks",
    "regions/[^/]+/routers": "routers",
    "zones/[^/]+/instanceGroups": "instanceGroups",
}
_LABELLED = re.compile("/(disks|addresses|forwardingRules|snapshots)(/|$)")
_AGGREGATED = {
    "instances": "instance",
    "disks": "disk",
    "addresses": "address",
    "forwardingRules": "forwardingRule",
    "routers": "router",
    "subnetworks": "subnetwork",
    "instanceGroups": "instanceGroup",
}


class Resources:
    def __init__(self, cloud, lock):
        self.documents = {}
        self.unreachable = set()
        """Regions and zones that answer 503, and that a list of the whole project leaves out."""
        self._cloud, self._lock = cloud, lock
        self._project = f"projects/{cloud.project}"
        self._ids = itertools.count(2**62 + 1)
        for path, kind in _COLLECTIONS.items():
            cloud.route("GET", f"({path})", f"compute.{kind}.list", self._list)
            cloud.route("GET", f"({path})/([^/]+)", f"compute.{kind}.get", self._get)
            cloud.route("DELETE", f"({path})/([^/]+)", f"compute.{kind}.delete", self._delete)
            if _LABELLED.search(path):
                cloud.route(
                    "POST", f"({path})/([^/]+)/setLabels", f"compute.{kind}.setLabels", self._set_labels
                )
        for name in _AGGREGATED:
            cloud.route("GET", f"aggregated/{name}", f"compute.{name}.list", partial(self._aggregate, name))
        cloud.route("GET", "(global/firewalls)", "compute.firewalls.list", self._list)
        cloud.route("PATCH", "(regions/[^/]+/routers)/([^/]+)", "compute.routers.update", self._patch)
        cloud.route("GET", "regions", "compute.regions.list", self._regions)
        members = "(zones/[^/]+/instanceGroups/[^/]+)/listInstances"
        cloud.route("POST", members, "compute.instanceGroups.list", self._members)

    # The world, behind the API's back

    def put(self, path, **fields):
        """Create a resource or change its fields. `path` may also be an ID."""
        path = path.removeprefix(f"{self._project}/")
        with self._lock:
            document = self.documents.get(path) or {
                "id": str(next(self._ids)),
                "creationTimestamp": "2025-03-01T05:00:00.000-07:00",
                "name": path.rpartition("/")[2],
                "selfLink": self.link(path),
            }
            self.documents[path] = document | {
                key: value for key, value in fields.items() if value is not None
            }
        return f"{self._project}/{path}"

    def link(self, path):
        return f"{wire.LINK}/{self._project}/{path.removeprefix(f'{self._project}/')}"

    def names(self, collection):
        with self._lock:
            self._cloud.operations.settle()
            return sorted(each["name"] for path, each in self.documents.items() if f"/{collection}/" in path)

    def add_disk(self, name, *, zone=_ZONE, region=None, type="pd-balanced", size=50, **fields):
        place = f"regions/{region}" if region else f"zones/{zone}"
        fields = {
            "status": "READY",
            "sizeGb": str(size),
            "type": self.link(f"{place}/diskTypes/{type}"),
        } | fields
        return self.put(f"{place}/disks/{name}", **fields)

    def add_volume(self, name, cluster, **fields):
        """The disk of a PersistentVolume, as the PD CSI driver makes it in a Gardener cluster."""
        keys = {
            "kubernetes.io/created-for/pv/name": name,
            "storage.gke.io/created-by": "pd.csi.storage.gke.io",
        }
        return self.add_disk(
            name, labels={"k8s-cluster-name": cluster}, description=json.dumps(keys), **fields
        )

    def add_snapshot(self, name, *, size=50, location=_REGION, **fields):
        fields = {"status": "READY", "storageBytes": str(size << 30), "storageLocations": [location]} | fields
        return self.put(f"global/snapshots/{name}", **fields)

    def add_address(self, name, *, region=_REGION, **fields):
        """It is in use while a forwarding rule has its IP address, or if `users` is given."""
        address = f"198.51.100.{len(self.names('addresses')) + 1}"
        fields = {"address": address, "addressType": "EXTERNAL"} | fields
        return self.put(f"{f'regions/{region}' if region else 'global'}/addresses/{name}", **fields)

    def add_service_load_balancer(
        self, name, node_tag, instances=(), *, internal=False, region=_REGION, network="cluster", **fields
    ):
        """What Kubernetes' cloud controller makes for a Service. Only its firewall rule names the cluster."""
        place, description = f"regions/{region}", '{"kubernetes.io/service-name":"default/web"}'
        self.add_firewall(f"k8s-fw-{name}", [node_tag], network, description=description)
        if internal:
            backends = self._add_groups(f"k8s-ig--{node_tag}", instances, network)
            service = self.put(f"{place}/backendServices/{name}", backends=backends)
            fields |= {
                "backendService": self.link(service),
                "network": self.link(f"global/networks/{network}"),
            }
        else:
            check = self.link(self.put(f"global/httpHealthChecks/k8s-{node_tag}-node"))
            links = [self.link(each.resource_id) for each in instances]
            pool = self.put(f"{place}/targetPools/{name}", instances=links, healthChecks=[check])
            fields["target"] = self.link(pool)
        fields["loadBalancingScheme"] = "INTERNAL" if internal else "EXTERNAL"
        return self.put(f"{place}/forwardingRules/{name}", description=description, **fields)

    def add_api_server_load_balancer(self, cluster, instances=(), network="cluster"):
        """What Cluster API makes for a control plane, with its address and the cluster's firewall rule."""
        name = f"{cluster}-apiserver"
        self.add_firewall(
            f"allow-{cluster}-cluster", [f"{cluster}-control-plane", f"{cluster}-node"], network
        )
        self._cloud.balancing.put(f"global/healthChecks/{name}", type="HTTPS", httpsHealthCheck={})
        checks, backends = (
            [self.link(f"global/healthChecks/{name}")],
            self._add_groups(f"{name}-{{zone}}", instances, network),
        )
        service = self.put(f"global/backendServices/{name}", backends=backends, healthChecks=checks)
        proxy = self.put(f"global/targetTcpProxies/{name}", service=self.link(service))
        self.add_address(name, region=None)
        address = self.documents[f"global/addresses/{name}"]["address"]
        fields = {"target": self.link(proxy), "IPAddress": address, "loadBalancingScheme": "EXTERNAL"}
        return self.put(f"global/forwardingRules/{name}", **fields)

    def add_firewall(self, name, target_tags, network, **fields):
        fields |= {"network": network, "targetTags": target_tags, "allowed": [{"IPProtocol": "tcp"}]}
        self._cloud.balancing.put(f"global/firewalls/{name}", **fields)

    def _add_groups(self, name, instances, network):
        backends = []
        for zone in sorted({each.zone for each in instances} or {_ZONE}):
            members = [each.id for each in instances if each.zone == zone]
            path = f"zones/{zone}/instanceGroups/{name.format(zone=zone)}"
            group = self.put(path, members=members, network=self.link(f"global/networks/{network}"))
            backends.append({"group": self.link(group)})
        return backends

    # The API

    def is_unreachable(self, path):
        place = path.split("/")[1] if path.startswith(("zones/", "regions/")) else ""
        return bool({place, place.rpartition("-")[0]} & self.unreachable)

    def _users(self):
        """For each link and IP address, the links of the resources that refer to it."""
        users = defaultdict(list)
        for instance in self._cloud.instances():
            for disk in instance.all_disks:
                users[self.link(f"zones/{instance.zone}/disks/{disk}")].append(
                    self.link(instance.resource_id)
                )
            region = instance.zone.rpartition("-")[0]
            for used in (
                f"global/networks/{instance.network}",
                f"regions/{region}/subnetworks/{instance.subnetwork}",
            ):
                users[self.link(used)].append(self.link(instance.resource_id))
        for each in (*self.documents.values(), *self._cloud.balancing.resources().values()):
            if self._cloud.networks.goes_with_its_network(each):
                continue
            keys = ("target", "backendService", "service", "IPAddress", "network", "subnetwork")
            groups = [backend["group"] for backend in each.get("backends", ())]
            sources = [
                source["name"] for nat in each.get("nats", ()) for source in nat.get("subnetworks", ())
            ]
            for used in (
                *filter(None, map(each.get, keys)),
                *each.get("healthChecks", ()),
                *groups,
                *sources,
            ):
                users[used].append(each["selfLink"])
        return users

    def _shown(self, path, users):
        document = self.documents[path]
        if _LABELLED.search(path):
            document = document | {"labelFingerprint": wire.label_fingerprint(document.get("labels", {}))}
        if not re.search("/(disks|addresses)/", path):
            return document
        used_by = [*document.get("users", ()), *users[document.get("address", document["selfLink"])]]
        status = {"status": "IN_USE" if used_by else "RESERVED"}
        return status | document | ({"users": used_by} if used_by else {})

    def _find(self, collection, name_or_id):
        if not name_or_id.isdigit():
            return path if (path := f"{collection}/{name_or_id}") in self.documents else None
        found = (path for path, each in self.documents.items() if each["id"] == name_or_id)
        return next((path for path in found if path.startswith(f"{collection}/")), None)

    def _get(self, request, collection, name_or_id):
        if path := self._find(collection, name_or_id):
            return wire.reply(self._shown(path, self._users()))
        return wire.not_found(f"{self._project}/{collection}/{name_or_id}")

    def _delete(self, request, collection, name_or_id):
        path = self._find(collection, name_or_id)
        if path is None:
            return wire.not_found(f"{self._project}/{collection}/{name_or_id}")
        users, target = self._users(), f"{self._project}/{path}"
        if used_by := self._shown(path, users).get("users") or users[self.link(path)]:
            message = f"The resource '{target}' is already being used by '{used_by[0]}'"
            return wire.error(400, "resourceInUseByAnotherResource", message)
        return self._start(request, "delete", path, lambda: self._remove(path))

    def _remove(self, path):
        self.documents.pop(path, None)
        self._cloud.networks.remove_dependents(self.link(path))

    def _patch(self, request, collection, name_or_id):
        path = self._find(collection, name_or_id)
        if path is None:
            return wire.not_found(f"{self._project}/{collection}/{name_or_id}")

        def patch():
            if not self.documents[self.put(path, **json.loads(request.body)).split("/", 2)[2]]["nats"]:
                self._cloud.networks.remove_dependents(self.link(path))

        return self._start(request, "patch", path, patch)

    def _set_labels(self, request, collection, name_or_id):
        path = self._find(collection, name_or_id)
        if path is None:
            return wire.not_found(f"{self._project}/{collection}/{name_or_id}")
        effect = set_labels(request, self.documents[path].get("labels", {}))
        if isinstance(effect, wire.Reply):
            return effect
        return self._start(request, "setLabels", path, lambda: self.put(path, **effect[1]))

    def _start(self, request, type, path, effect):
        place, target = f"{self._project}/{path.rsplit('/', 2)[0]}", f"{self._project}/{path}"
        operation = self._cloud.operations.start(request, place, type, target, lambda done: done and effect())
        return wire.reply(operation.document())

    def _page(self, request, kind, documents):
        keys, more = wire.page_of(request, documents, self._cloud.page_size)
        items = {"items": [documents[key] for key in keys]} if keys else {}
        return wire.reply(
            wire.masked({"kind": f"compute#{kind}", **items, **more}, self._cloud.mask(request))
        )

    def _list(self, request, collection):
        source = self._cloud.balancing.resources() if collection == "global/firewalls" else self.documents
        documents = {path: each for path, each in source.items() if path.startswith(f"{collection}/")}
        kind = collection.rpartition("/")[2].removesuffix("s").replace("Proxie", "Proxy").replace("sse", "ss")
        return self._page(request, f"{kind}List", documents)

    def _regions(self, request):
        regions = {zone.rpartition("-")[0] for zone in self._cloud.zones()}
        return self._page(request, "regionList", {name: {"name": name, "status": "UP"} for name in regions})

    def _members(self, request, path):
        if path not in self.documents:
            return wire.not_found(f"{self._project}/{path}")
        members = [each for each in self._cloud.instances() if each.id in self.documents[path]["members"]]
        documents = {each.name: {"instance": self.link(each.resource_id)} for each in members}
        return self._page(request, "instanceGroupsListInstances", documents)

    def _aggregate(self, collection, request):
        places = [f"zones/{zone}" for zone in self._cloud.zones()]
        places += sorted({f"regions/{zone.rpartition('-')[0]}" for zone in self._cloud.zones()})
        unreachable = list(filter(self.is_unreachable, places))
        if unreachable and request.query.get("returnPartialSuccess") != "true":
            return wire.error(503, "backendError", "The service is currently unavailable.")
        if collection == "instances":
            found = {f"zones/{each.zone}/instances/{each.name}": each for each in self._cloud.instances()}
        else:
            found, users = [path for path in self.documents if f"/{collection}/" in path], self._users()
        reachable = [path for path in found if not self.is_unreachable(path)] if unreachable else found
        paths, more = wire.page_of(request, reachable, self._cloud.page_size)
        items = {}
        for path in paths:
            shown = (
                wire.instance_document(found[path]) if collection == "instances" else self._shown(path, users)
            )
            items.setdefault(path.rsplit("/", 2)[0], {collection: []})[collection].append(shown)
        for place in places:
            code = "UNREACHABLE" if place in unreachable else "NO_RESULTS_ON_PAGE"
            items.setdefault(place, {"warning": {"code": code, "data": [{"key": "scope", "value": place}]}})
        document = {"kind": f"compute#{_AGGREGATED[collection]}AggregatedList", "items": items, **more}
        if unreachable:
            document["unreachables"] = unreachable
        return wire.reply(wire.masked(document, self._cloud.mask(request)))
