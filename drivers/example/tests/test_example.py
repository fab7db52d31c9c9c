import pytest
from example_cloud import PAGE_SIZE, TOKEN, Cloud
from mcm_example import mcm_driver

from mcm.driver import KEEP_TAG, MachineClass
from mcm.testing.contract import DriverContract


class TestExample(DriverContract):
    page_size = PAGE_SIZE
    secrets = (TOKEN,)

    def spellings(self, provider_id):
        return [provider_id.replace("///", "//")]

    @pytest.fixture
    def cloud(self):
        with Cloud() as cloud:
            yield cloud

    @pytest.fixture
    def neighbour_driver(self, cloud, monkeypatch):
        monkeypatch.setenv("MCM_EXAMPLE_ENDPOINT", cloud.url)

        def build(suffix):
            spec = {"tags": (f"cluster/ours{suffix}",)}
            pool = MachineClass(name="pool", namespace="demo", provider="Example", provider_spec=spec)
            return mcm_driver(pool, {"token": TOKEN.encode()})

        return build

    @pytest.fixture
    def driver(self, neighbour_driver):
        return neighbour_driver("")

    @pytest.fixture
    def add_vm(self, cloud):
        def add(name, *, foreign=False, stopped=False, keep=False):
            tags = ["cluster/theirs" if foreign else "cluster/ours"] + ([KEEP_TAG] if keep else [])
            return cloud.add(name, tags, running=not stopped)

        return add

    @pytest.fixture
    def retag_vm(self, cloud):
        return lambda provider_id, suffix: cloud.set_tags(provider_id, [f"cluster/ours{suffix}"])

    @pytest.fixture
    def break_cloud(self, cloud):
        return lambda: setattr(cloud, "token", "rotated")
