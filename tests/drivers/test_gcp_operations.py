import msgspec
import pytest

from mcm.driver import RefusedError
from mcm_gcp.compute import operations
from mcm_gcp.connection import Connection
from mcm_gcp.credentials import read_identity
from mcm_gcp.errors import Call
from mcm_gcp.transport import open_api
from tests.support.clouds.gce import PROJECT, REGION, ZONE
from tests.support.clouds.gce_drivers import cloud_fixture  # noqa: F401
from tests.support.clouds.server import Request


@pytest.mark.parametrize("place", [f"zones/{ZONE}", f"regions/{REGION}", "global"])
def test_awaits_an_operation_where_it_runs_and_reads_its_outcome(cloud, place):
    connection = Connection(PROJECT, read_identity(cloud.secret("key"), "key"))
    request, outcomes = Request("DELETE", "", {}, None, b""), []

    def run():
        started = cloud.operations.start(
            request, f"projects/{PROJECT}/{place}", "delete", "a", outcomes.append
        )
        operation = msgspec.convert(started.document(), operations.Operation)
        with open_api(connection) as api:
            operations.wait_until_done(api, operation, Call("delete a", "compute.a.delete"), place, 60)

    cloud.operations.fail_next(400, "RESOURCE_IN_USE_BY_ANOTHER_RESOURCE", "It is in use.")
    with pytest.raises(RefusedError, match="It is in use"):
        run()
    run()

    assert outcomes == [False, True]
