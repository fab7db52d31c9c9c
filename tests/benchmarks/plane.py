"""A real control plane that can be filled with 50,000 Machines and Nodes in a minute.

The API server builds a model of each. Copies of the bytes that it stored go straight into its etcd, since
450,000 writes through the server would take longer than all the rows together.
"""

import base64
import json
import uuid
from dataclasses import astuple, dataclass

import msgspec
import urllib3

from mcm.api.crds import own_crds
from mcm.api.orphan_vm import OrphanVM
from mcm.kube.kubeconfig import Kubeconfig
from mcm.kube.resources import GARDENER, MACHINES, NAMESPACES, NODES, ORPHAN_VMS
from mcm.runtime.clock import SystemClock
from mcm.testing.control_plane import ControlPlane
from mcm.testing.machine_crds import machine_crds
from mcm.testing.scenery import Scenery
from tests.benchmarks import objects
from tests.benchmarks.traffic import Traffic
from tests.support.waiting import eventually

_BATCH = 64  # under etcd's limits of 128 operations and 1.5 MiB a transaction


@dataclass(frozen=True)
class Worker:
    name: str
    provider_id: str
    node: str
    node_provider_id: str


class Plane(ControlPlane):
    """A control plane with Gardener's machine API and no other, like a seed."""

    def __init__(self):
        super().__init__(crds=False)
        self._models = {}
        self._newest = {}

    def __enter__(self):
        super().__enter__()
        try:
            self.install([*(crd for crd in machine_crds() if crd["spec"]["group"] == GARDENER), *own_crds()])
            self._write_service_account()
            self._connection = Kubeconfig(str(self.kubeconfig)).connect(renew=False)
            self._etcd = urllib3.HTTPConnectionPool("127.0.0.1", self._etcd_port, timeout=120)
        except BaseException:
            self.__exit__()
            raise
        return self

    def namespace(self, name):
        self.client.create(NAMESPACES, {"metadata": {"name": name}})
        return Scenery(self.client, SystemClock(), name)

    def add_machines(self, namespace, workers):
        path = f"/apis/{MACHINES.api_version}/namespaces/{namespace}/machines"
        prefix = f"/registry/{GARDENER}/machines/{namespace}/"
        self._add(MACHINES, path, prefix, objects.machine_steps, workers, namespace)

    def add_nodes(self, workers):
        self._add(NODES, "/api/v1/nodes", "/registry/minions/", objects.node_steps, workers)

    def wait_until_served(self, *, machines, nodes):
        """Wait until the server's caches have all that was added, and check how many objects it holds."""
        for path in self._newest.values():
            # Version 0 is answered from the cache, which takes the objects in the order of their creation.
            eventually(lambda p=path: self._send("GET", f"{p}?resourceVersion=0").status == 200, path, 600)
        for path, expected in (
            (f"/apis/{MACHINES.api_version}/machines", machines),
            ("/api/v1/nodes", nodes),
        ):
            page = json.loads(self.request("GET", f"{path}?limit=1"))
            found = len(page["items"]) + page["metadata"].get("remainingItemCount", 0)
            assert found == expected, f"{path} has {found} objects, not {expected}"

    def _write_service_account(self):
        """The files that a pod has for this server."""
        folder = self.kubeconfig.with_name("serviceaccount")
        folder.mkdir()
        (folder / "ca.crt").write_bytes((self._folder / "apiserver.crt").read_bytes())
        (folder / "token").write_text(self._token)

    def records(self, namespace=""):
        return self.client.list(ORPHAN_VMS, OrphanVM, namespace).items

    def remove_records(self):
        for record in self.records():
            self.client.delete(ORPHAN_VMS, record.metadata.name, record.metadata.namespace)

    def traffic(self):
        return Traffic.parse(self.request("GET", "/metrics").decode())

    def request(self, method, path, body=None):
        reply = self._send(method, path, body)
        assert reply.status < 300, f"{method} {path}: {reply.data[:500]}"
        return reply.data

    def _add(self, resource, collection, prefix, steps, workers, namespace=""):
        puts = []
        for worker in workers:
            # Nodes are stored as protobuf, where a text can be swapped only for one of its length.
            fields = astuple(worker)
            blanks = tuple(f"blank{index}".ljust(len(text), "x") for index, text in enumerate(fields))
            assert list(map(len, blanks)) == list(map(len, fields)), f"{worker} has too short a name"
            if (resource, blanks) not in self._models:
                model = self._model(resource, collection, prefix, steps(Worker(*blanks)))
                self._models[resource, blanks] = (*model, namespace)
            name, value, uid, home = self._models[resource, blanks]
            key = (prefix + name).encode()
            value = value.replace(f'"namespace":"{home}"'.encode(), f'"namespace":"{namespace}"'.encode())
            for blank, text in zip((*blanks, uid), (*fields, str(uuid.uuid4())), strict=True):
                key, value = (each.replace(blank.encode(), text.encode()) for each in (key, value))
            puts.append({"requestPut": {"key": key, "value": value}})
            self._newest[resource] = f"{collection}/{key.decode().removeprefix(prefix)}"
        for start in range(0, len(puts), _BATCH):
            self._ask_etcd("txn", {"success": puts[start : start + _BATCH]})

    def _model(self, resource, collection, prefix, steps):
        """The name, stored value and UID of the object that these steps make. It is removed again."""
        (manager, _, body), *patches = steps
        name = body["metadata"]["name"]
        typed = {"apiVersion": resource.api_version, "kind": resource.kind, **body}
        created = json.loads(self.request("POST", f"{collection}?fieldManager={manager}", typed))
        for manager, subresource, patch in patches:
            self.request("PATCH", f"{collection}/{name}{subresource}?fieldManager={manager}", patch)
        key = (prefix + name).encode()
        (stored,) = self._ask_etcd("deleterange", {"key": key, "prev_kv": True})["prev_kvs"]
        return name, base64.b64decode(stored["value"]), created["metadata"]["uid"]

    def _send(self, method, path, body=None):
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": self._connection.authorization(), "Content-Type": kind}
        return self._connection.pool.request(
            method, self.url + path, body=body and json.dumps(body), headers=headers, timeout=120
        )

    def _ask_etcd(self, call, body):
        reply = self._etcd.request(
            "POST", f"/v3/kv/{call}", body=msgspec.json.encode(body)
        )  # bytes as base64
        assert reply.status == 200, f"etcd: {reply.data[:500]}"
        return json.loads(reply.data)
