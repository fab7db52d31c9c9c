"""Finds the cluster, the backends and the pieces of a load balancer, which GCP calls a forwarding rule.

Neither Kubernetes' cloud controller nor Cluster API labels a forwarding rule or its address with the cluster.
Their firewall rules name it, and outlive the cluster's VMs.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

import msgspec

from mcm.driver import DriverError, Role, paginate
from mcm_gcp import names
from mcm_gcp.aggregated import field_mask
from mcm_gcp.api import API
from mcm_gcp.errors import Call
from mcm_gcp.listing import ListPage
from mcm_gcp.marks import Marks, read_marks
from mcm_gcp.names import Link
from mcm_gcp.resources import UNKNOWN_USER, Document, ForwardingRule

_SERVICE_KEY = 'kubernetes.io/service-name"'
_API_SERVER = re.compile(r"(.+)-(?:apiserver|api-internal)")
_GKE_NODES = re.compile(r"gke-(.+)-[0-9a-f]{8}-node")
_CLUSTER_API_NODES = re.compile(r"(.+?)(?:-node|-control-plane)?")
_FIREWALLS = "global/firewalls"


class _Named(msgspec.Struct, frozen=True, rename="camel", kw_only=True):
    name: str


class _Firewall(_Named, frozen=True):
    description: str = ""
    network: str = ""
    target_tags: tuple[str, ...] = ()


class _Backend(msgspec.Struct, frozen=True):
    group: str = ""


class _Target(_Named, frozen=True):
    """A target pool, a TCP proxy or a backend service."""

    instances: tuple[str, ...] = ()
    backup_pool: str = ""
    service: str = ""
    backends: tuple[_Backend, ...] = ()
    health_checks: tuple[str, ...] = ()


class _Page(ListPage):
    kind: str
    items: tuple[msgspec.Raw, ...] = ()


class _Member(msgspec.Struct):
    instance: str


class _MemberPage(ListPage):
    kind: str
    items: tuple[_Member, ...] = ()


@dataclass(frozen=True, slots=True)
class Topology:
    backends: tuple[str, ...]
    """The IDs of the VMs behind a rule, and of anything else there that the driver cannot see into."""
    pieces: tuple[Link, ...] = ()
    """What serves only this rule and so has its name, in the order in which it can be deleted."""


class LoadBalancerReader:
    """Serves one driver call. It lists each collection at most once, and only when it is needed."""

    def __init__(self, api: API) -> None:
        self._api = api
        self._collections: dict[str, dict[str, msgspec.Raw] | DriverError] = {}
        self._members: dict[Link, list[str]] = {}

    def read_marks(self, document: Document) -> Marks:
        """The marks of a forwarding rule or an address."""
        marks = read_marks(document.labels)
        if _SERVICE_KEY in document.description:
            if firewall := self._service_firewall(f"k8s-fw-{document.name}"):
                for tag in firewall.target_tags:
                    marks |= self._read_node_tag(tag, firewall.network)
        elif (match := _API_SERVER.fullmatch(document.name)) and (network := self._capg_network(match[1])):
            marks |= Marks(clusters=frozenset({match[1]}), role=Role.CONTROL_PLANE, network=network)
        return marks

    def read_topology(self, rule: ForwardingRule) -> Topology:
        project = names.parse_link(rule.self_link).project
        backends: list[str] = []
        pieces: list[Link] = []
        url = rule.target or rule.backend_service
        # A TCP proxy leads to a backend service. Nothing else leads further.
        for collections in (("targetPools", "backendServices", "targetTcpProxies"), ("backendServices",)):
            link = names.match_link(url)
            if link is None or link.project != project or link.collection not in collections:
                return Topology(UNKNOWN_USER)
            found = self._collection(link.parent, _Target).get(link.name)
            if found is None:
                return Topology(UNKNOWN_USER)
            target = msgspec.json.decode(found, type=_Target)
            pieces += [link, *map(names.parse_link, target.health_checks)]
            backends += self._read_backends(target, project)
            if not (url := target.service):
                break
        pieces = [piece for piece in pieces if (piece.project, piece.name) == (project, rule.name)]
        if _SERVICE_KEY in rule.description:
            name = rule.name
            for firewall in (f"k8s-{name}-http-hc", f"{name}-hc", f"k8s-fw-{name}-deny", f"k8s-fw-{name}"):
                if self._service_firewall(firewall):
                    pieces.append(Link(project, "global", "firewalls", firewall))
        return Topology(tuple(sorted(set(backends))), tuple(pieces))

    def _read_node_tag(self, tag: str, network_link: str) -> Marks:
        """The cluster whose nodes have this network tag. A tag of no known form names none."""
        network = names.path_of(network_link)
        if match := _GKE_NODES.fullmatch(tag):
            return Marks(clusters=frozenset({match[1]}), gke=True, network=network)
        if (match := _CLUSTER_API_NODES.fullmatch(tag)) and self._capg_network(match[1]) == network:
            return Marks(clusters=frozenset({match[1]}), network=network)
        # Gardener uses the shoot's technical ID.
        clusters = frozenset({tag}) if tag.startswith("shoot-") else read_marks({}, [tag]).clusters
        return Marks(clusters=clusters, network=network)

    def _capg_network(self, cluster: str) -> str | None:
        """The network of the Cluster API cluster of this name; None if no firewall rule shows one."""
        firewall = self._firewall(f"allow-{cluster}-cluster")
        if firewall is None or f"{cluster}-control-plane" not in firewall.target_tags:
            return None
        return names.path_of(firewall.network)

    def _service_firewall(self, name: str) -> _Firewall | None:
        firewall = self._firewall(name)
        return firewall if firewall and _SERVICE_KEY in firewall.description else None

    def _firewall(self, name: str) -> _Firewall | None:
        found = self._collection(_FIREWALLS, _Firewall).get(name)
        return None if found is None else msgspec.json.decode(found, type=_Firewall)

    def _read_backends(self, target: _Target, project: str) -> Iterator[str]:
        for url in target.instances:
            # A target pool may go on naming an instance that was deleted.
            link = names.parse_link(url)
            if link.project != project or link.name in self._collection(link.parent, _Named):
                yield names.path_of(url)
        if target.backup_pool:
            yield names.path_of(target.backup_pool)
        for backend in target.backends:
            link = names.parse_link(backend.group)
            if (link.project, link.collection) == (project, "instanceGroups"):
                yield from self._group_members(link)
            else:
                yield names.path_of(backend.group)

    def _group_members(self, group: Link) -> list[str]:
        call = Call(f"list the members of {group.path}", "compute.instanceGroups.list")

        def fetch(token: str) -> tuple[list[str], str]:
            query = {"pageToken": token} if token else {}
            page = self._api.request(call, "POST", f"{group.path}/listInstances", _MemberPage, query, body={})
            page.require_complete(call)
            return [names.path_of(member.instance) for member in page.items], page.next_page_token

        if group not in self._members:
            with call.naming_limits():
                self._members[group] = list(paginate(fetch))
        return self._members[group]

    def _collection(self, path: str, shape: type[_Named]) -> dict[str, msgspec.Raw]:
        """The undecoded resources of one collection, by name. A failure is remembered too."""
        place, _, collection = path.rpartition("/")
        call = Call(f"list {self._api.project}/{path}", names.permission(place, collection, "list"))
        # The API rejects a mask with a field that the collection lacks, and targets differ in theirs.
        items = "items" if shape is _Target else f"items({field_mask(shape)})"
        query = {"maxResults": "500", "fields": f"kind,nextPageToken,warning,{items}"}

        def unpack(page: _Page) -> tuple[list[tuple[str, msgspec.Raw]], str]:
            page.require_complete(call)
            named = [(msgspec.json.decode(item, type=_Named).name, item) for item in page.items]
            return named, page.next_page_token

        if path not in self._collections:
            try:
                self._collections[path] = dict(self._api.read_pages(call, path, _Page, query, unpack))
            except DriverError as error:
                self._collections[path] = error
        found = self._collections[path]
        if isinstance(found, DriverError):
            raise found.with_traceback(None)
        return found
