"""Starts the real OpenStack, and makes projects and resources in it without the driver."""

import json
import sqlite3
import subprocess
import tempfile
import uuid
from contextlib import closing, contextmanager
from pathlib import Path

import requests

from tests.support.openstack.install import SERVERS, install
from tests.support.waiting import eventually

REGION = "RegionOne"
PAGE_SIZE = 3
_ROOTS = {"keystone": "/v3", "nova": "/v2.1", "neutron": "/v2.0", "cinder": "/v3"}
_VERSIONS = {"nova": "compute 2.85", "cinder": "volume 3.0"}


@contextmanager
def run_openstack(page_size=PAGE_SIZE):
    with tempfile.TemporaryDirectory(prefix="mcm-openstack-") as state:
        command = [install(), SERVERS / "launch.py", state, str(page_size)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(command, text=True, start_new_session=True, **pipes) as process:
            if not (line := process.stdout.readline()):
                logs = "\n".join(each.read_text()[-1500:] for each in Path(state).glob("*.log"))
                raise RuntimeError(f"OpenStack did not start:\n{logs}")
            yield OpenStack(Path(state), json.loads(line))
        refused = Path(state, "refused.log")
        assert not refused.exists(), f"a server tried to leave loopback: {refused.read_text()}"


class User:
    def __init__(self, cloud, name, project, password):
        self.cloud, self.name, self.password = cloud, name, password
        self._http = requests.Session()
        self._http.trust_env = False
        domain = {"domain": {"id": "default"}}
        identity = {
            "methods": ["password"],
            "password": {"user": {"name": name, "password": password, **domain}},
        }
        scope = {"project": {"name": project, **domain}}
        reply = self.request(
            "keystone", "POST", "/auth/tokens", {"auth": {"identity": identity, "scope": scope}}
        )
        self._http.headers["X-Auth-Token"] = reply.headers["X-Subject-Token"]
        self.id = reply.json()["token"]["user"]["id"]

    def request(self, service, method, path, body=None):
        headers = {"OpenStack-API-Version": _VERSIONS[service]} if service in _VERSIONS else {}
        url = self.cloud.urls[service] + _ROOTS[service] + path
        return self._http.request(method, url, json=body, headers=headers, timeout=120)

    def call(self, service, method, path, body=None):
        reply = self.request(service, method, path, body)
        assert reply.ok, f"{method} {service}{path}: {reply.status_code} {reply.text}"
        return reply.json() if reply.content else None

    def make(self, service, kind, **fields):
        return self.call(service, "POST", f"/{kind.replace('_', '-')}s", {kind: fields})[kind]["id"]

    def get(self, service, kind, id):
        """The resource, or None if it is gone."""
        reply = self.request(service, "GET", f"/{kind.replace('_', '-')}s/{id}")
        assert reply.status_code in (200, 404), reply.text
        found = reply.json()[kind] if reply.ok else None
        return found if found and found.get("status") != "DELETED" else None


class OpenStack:
    def __init__(self, state, ready):
        self._state, self.urls, self.roles = state, ready["urls"], ready["roles"]
        self.image, self.flavor, self.outside = ready["image"], ready["flavor"], ready["outside"]
        self.auth_url = self.urls["keystone"] + "/v3"
        self.admin = User(self, "admin", "admin", ready["password"])

    @contextmanager
    def cell_down(self):
        """Make every query of the cell's servers fail, as when its database is down."""
        self._rename_table("instances", "hidden")
        try:
            yield
        finally:
            self._rename_table("hidden", "instances")

    def _rename_table(self, old, new):
        with closing(sqlite3.connect(self._state / "nova.db", timeout=60)) as database:
            database.execute(f"ALTER TABLE {old} RENAME TO {new}")


def gardener_marks(cluster):
    return {f"kubernetes.io-cluster-{cluster}": "1", "kubernetes.io-role-node": "1"}


def cluster_api_description(cluster):
    return f"Created by cluster-api-provider-openstack cluster {cluster}"


class Project:
    """A new, empty project. Its methods act as a member, and return once the cloud has finished."""

    def __init__(self, cloud):
        self.cloud, self.name = cloud, f"project-{uuid.uuid4().hex[:8]}"
        self.id = cloud.admin.make("keystone", "project", name=self.name, domain_id="default")
        self.member = self.add_user("member")
        self._network = None

    def add_user(self, role):
        name, password, admin = f"user-{uuid.uuid4().hex[:8]}", uuid.uuid4().hex, self.cloud.admin
        user = admin.make("keystone", "user", name=name, password=password, domain_id="default")
        admin.call("keystone", "PUT", f"/projects/{self.id}/users/{user}/roles/{self.cloud.roles[role]}")
        return User(self.cloud, name, self.name, password)

    def secret(self, user=None, auth_url=None):
        """The data of a Gardener class's Secret."""
        user = user or self.member
        place = {"authURL": auth_url or self.cloud.auth_url, "domainName": "Default", "tenantName": self.name}
        return place | {"username": user.name, "password": user.password + "\n"}

    def clouds_yaml(self, user=None, auth_url=None):
        user = user or self.member
        auth = {"auth_url": auth_url or self.cloud.auth_url, "username": user.name, "password": user.password}
        auth |= {"project_name": self.name, "user_domain_name": "Default", "project_domain_name": "Default"}
        return json.dumps({"clouds": {"test": {"region_name": REGION, "auth": auth}}})

    @property
    def network(self):
        self._network = self._network or self.add_network("net")
        return self._network

    def add_network(self, name, router=None, **fields):
        network = self.member.make("neutron", "network", name=name, **fields)
        # These addresses are rows in a database. Nothing is ever sent to them.
        addresses = {"ip_version": 4, "cidr": f"10.{int(network[:2], 16)}.{int(network[2:4], 16) & ~1}.0/23"}
        subnet = self.member.make("neutron", "subnet", network_id=network, enable_dhcp=False, **addresses)
        if router:
            self.member.call(
                "neutron", "PUT", f"/routers/{router}/add_router_interface", {"subnet_id": subnet}
            )
        return network

    def add_router(self, name, **fields):
        gateway = {"network_id": self.cloud.outside}
        return self.member.make("neutron", "router", name=name, external_gateway_info=gateway, **fields)

    def add_address(self, **fields):
        return self.member.make("neutron", "floatingip", floating_network_id=self.cloud.outside, **fields)

    def add_port(self, name, tags=(), network=None, **fields):
        port = self.member.make("neutron", "port", name=name, network_id=network or self.network, **fields)
        if tags:
            self.member.call("neutron", "PUT", f"/ports/{port}/tags", {"tags": list(tags)})
        return port

    def add_volume(self, name, metadata=None, *, boot=False, **fields):
        fields |= {"imageRef": self.cloud.image} if boot else {}
        volume = self.member.make("cinder", "volume", name=name, size=1, metadata=metadata or {}, **fields)
        eventually(lambda: self.volume(volume)["status"] == "available")
        return volume

    def add_snapshot(self, name, volume, metadata=None, **fields):
        snapshot = self.member.make(
            "cinder", "snapshot", name=name, volume_id=volume, metadata=metadata or {}, **fields
        )
        eventually(lambda: self.member.get("cinder", "snapshot", snapshot)["status"] == "available")
        return snapshot

    def add_server(self, name, metadata=None, *, port=None, boot_volume=None, status="ACTIVE", **fields):
        body = {"name": name, "flavorRef": self.cloud.flavor, "metadata": metadata or {}}
        body |= {"networks": [{"port": port}] if port else "none", "imageRef": self.cloud.image}
        if boot_volume:
            root = {
                "uuid": boot_volume,
                "source_type": "volume",
                "destination_type": "volume",
                "boot_index": 0,
            }
            body |= {"imageRef": "", "block_device_mapping_v2": [root]}
        server = self.member.make("nova", "server", **(body | fields))
        return self.settle(server, status) if status else server

    def add_machine(self, name, cluster, network=None):
        """A server with its port and boot volume, as Gardener makes them."""
        marks = gardener_marks(cluster)
        port, volume = self.add_port(name, marks, network), self.add_volume(name, marks, boot=True)
        return self.add_server(name, marks, port=port, boot_volume=volume), port, volume

    def attach(self, volume, server, *, delete_on_termination=True):
        body = {"volumeAttachment": {"volumeId": volume, "delete_on_termination": delete_on_termination}}
        self.member.call("nova", "POST", f"/servers/{server}/os-volume_attachments", body)
        eventually(lambda: self.volume(volume)["status"] == "in-use")

    def act(self, server, action, arguments=None, then=None):
        self.member.call("nova", "POST", f"/servers/{server}/action", {action: arguments})
        return then and self.settle(server, then)

    def settle(self, server, status):
        def is_settled():
            now = self.server(server)
            assert now["status"] != "ERROR" or status == "ERROR", now.get("fault")
            return now["status"] == status and not now["OS-EXT-STS:task_state"]

        eventually(is_settled)
        return server

    def server(self, id):
        return self.member.get("nova", "server", id)

    def volume(self, id):
        return self.member.get("cinder", "volume", id)

    def port(self, id):
        return self.member.get("neutron", "port", id)
