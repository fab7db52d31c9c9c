"""The contracts of a driver and of an inventory, on the real servers."""

import pytest

from mcm.driver import KEEP_TAG, ResourceKind
from mcm.testing.contract import DriverContract, InventoryContract
from mcm_openstack.inventory.kinds import KINDS
from tests.support.openstack.cloud import PAGE_SIZE, REGION, cluster_api_description, gardener_marks
from tests.support.openstack.drivers import SHOOT, gardener_driver, open_inventory


@pytest.fixture
def break_cloud(proxy):
    return lambda: proxy.answer("/", 403)


def _server_id(provider_id):
    return provider_id.rpartition("/")[2]


class TestDriver(DriverContract):
    page_size = PAGE_SIZE

    def spellings(self, provider_id):
        server = _server_id(provider_id)
        return [f"openstack:///{server}", f"openstack://{REGION}/{server}", f"openstack:///{server.upper()}"]

    @pytest.fixture
    def neighbour_driver(self, project, proxy):
        self.secrets = (project.member.password,)
        return lambda suffix: gardener_driver(project.secret(auth_url=proxy.auth_url), SHOOT + suffix)

    @pytest.fixture
    def driver(self, neighbour_driver):
        return neighbour_driver("")

    @pytest.fixture
    def add_vm(self, project):
        def add(name, *, foreign=False, stopped=False, keep=False):
            marks = gardener_marks("theirs" if foreign else SHOOT)
            server = project.add_server(name, marks, tags=[KEEP_TAG] if keep else [])
            if stopped:
                project.act(server, "os-stop", then="SHUTOFF")
            return f"openstack:///{REGION}/{server}"

        return add

    @pytest.fixture
    def retag_vm(self, project):
        def retag(provider_id, suffix):
            path = f"/servers/{_server_id(provider_id)}/metadata"
            project.member.call("nova", "PUT", path, {"metadata": gardener_marks(SHOOT + suffix)})

        return retag

    @pytest.fixture
    def is_locked(self, project):
        return lambda provider_id: project.server(_server_id(provider_id))["locked"]

    @pytest.fixture
    def set_cloud_lock(self, project):
        return lambda provider_id, locked: project.act(
            _server_id(provider_id), "lock" if locked else "unlock"
        )


class TestInventory(InventoryContract):
    page_size = PAGE_SIZE
    kinds = tuple(KINDS)
    patience = 60

    @pytest.fixture
    def inventory(self, project, proxy, tmp_path, monkeypatch):
        self.secrets = (project.member.password,)
        return open_inventory(project.clouds_yaml(auth_url=proxy.auth_url), tmp_path, monkeypatch)

    @pytest.fixture
    def add_resource(self, project):
        def add(kind, name, *, cluster="", part_of=""):
            marks = gardener_marks(cluster) if cluster else {}
            described = {"description": cluster_api_description(cluster) if cluster else ""}
            id = {
                ResourceKind.VM: lambda: project.add_server(name, marks),
                ResourceKind.DISK: lambda: project.add_volume(name, marks),
                ResourceKind.NIC: lambda: project.add_port(name, marks),
                ResourceKind.IP: lambda: project.add_address(**described),
                ResourceKind.SNAPSHOT: lambda: project.add_snapshot(name, project.add_volume(name), marks),
                ResourceKind.SECURITY_GROUP: lambda: project.member.make(
                    "neutron", "security_group", name=name, **described
                ),
                ResourceKind.ROUTER: lambda: project.add_router(name, **described),
                ResourceKind.NETWORK: lambda: project.add_network(name, **described),
            }[kind]()
            if part_of:
                project.attach(id, part_of)
            return id

        return add

    @pytest.fixture
    def set_tag(self, project):
        def set_tag(id, key, value):
            service, kind = ("nova", "servers") if project.server(id) else ("cinder", "volumes")
            project.member.call(service, "POST", f"/{kind}/{id}/metadata", {"metadata": {key: value}})

        return set_tag
