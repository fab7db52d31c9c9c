"""Gives the new cloud what all tests share."""

import sys

import requests
from settings import HOST, REGION, SERVICES


def seed(state, ports, password, wait):
    """Fill the catalog, and make an image, a flavor and an external network."""
    http = requests.Session()
    http.trust_env = False
    url = {name: f"http://{HOST}:{port}" for name, port in ports.items()}

    def call(method, service, path, body=None, **kwargs):
        reply = http.request(method, url[service] + path, json=body, timeout=120, **kwargs)
        if not reply.ok:
            sys.exit(f"{method} {service}{path}: {reply.status_code} {reply.text}; see {state}/{service}.log")
        return reply

    def make(service, path, **fields):
        kind = path.rsplit("/", 1)[1][:-1]
        return call("POST", service, path, {kind: fields}).json()[kind]["id"]

    def log_in():
        default = {"name": "admin", "domain": {"id": "default"}}
        identity = {"methods": ["password"], "password": {"user": {**default, "password": password}}}
        reply = call(
            "POST",
            "keystone",
            "/v3/auth/tokens",
            {"auth": {"identity": identity, "scope": {"project": default}}},
        )
        http.headers["X-Auth-Token"] = reply.headers["X-Subject-Token"]
        return reply.json()["token"]

    wait("keystone")
    token = log_in()
    roles = {role["name"]: role["id"] for role in call("GET", "keystone", "/v3/roles").json()["roles"]}
    for name, (kind, path) in list(SERVICES.items())[1:]:
        service = make("keystone", "/v3/services", name=name, type=kind)
        make(
            "keystone",
            "/v3/endpoints",
            service_id=service,
            interface="public",
            region_id=REGION,
            url=url[name] + path,
        )
    call(
        "PUT",
        "keystone",
        f"/v3/projects/{token['project']['id']}/users/{token['user']['id']}/roles/{roles['service']}",
    )
    log_in()
    (state / "catalog.done").touch()
    wait("glance")
    image = call(
        "POST",
        "glance",
        "/v2/images",
        {"name": "image", "disk_format": "raw", "container_format": "bare", "visibility": "public"},
    ).json()["id"]
    call(
        "PUT",
        "glance",
        f"/v2/images/{image}/file",
        data=bytes(4096),
        headers={"Content-Type": "application/octet-stream"},
    )
    wait("neutron", "placement", "cinder", "nova")
    flavor = make("nova", "/v2.1/flavors", name="tiny", ram=64, vcpus=1, disk=1)
    outside = make("neutron", "/v2.0/networks", name="outside", **{"router:external": True})
    # These addresses are rows in a database. Nothing is ever sent to them.
    make(
        "neutron", "/v2.0/subnets", network_id=outside, ip_version=4, cidr="198.18.0.0/16", enable_dhcp=False
    )
    return {
        "urls": url,
        "password": password,
        "roles": roles,
        "image": image,
        "flavor": flavor,
        "outside": outside,
    }
