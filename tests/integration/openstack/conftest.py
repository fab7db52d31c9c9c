import pytest

from tests.support.openstack.cloud import Project, run_openstack
from tests.support.openstack.proxy import Proxy


@pytest.fixture(scope="session")
def openstack():
    with run_openstack() as cloud:
        yield cloud


@pytest.fixture
def project(openstack):
    return Project(openstack)


@pytest.fixture
def proxy(openstack):
    with Proxy(openstack) as proxy:
        yield proxy


@pytest.fixture(autouse=True)
def _allow_endpoints(openstack, proxy, monkeypatch):
    monkeypatch.setenv("MCM_OPENSTACK_AUTH_URLS", f"{openstack.auth_url},{proxy.auth_url}")
