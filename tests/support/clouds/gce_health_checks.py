"""What the health checks of some Services look like in the GCE emulator."""

from tests.support.clouds import gce_wire as wire

PROJECT = f"{wire.LINK}/projects/my-project/"
PROBERS = ["130.211.0.0/22", "35.191.0.0/16", "209.85.152.0/22", "209.85.204.0/22"]
VERBS = ("get", "create", "update", "delete")
PERMISSIONS = {
    *(
        f"compute.{kind}.{verb}"
        for kind in ("healthChecks", "regionHealthChecks", "firewalls")
        for verb in VERBS
    ),
    "compute.networks.updatePolicy",
    "compute.subnetworks.get",
    "compute.globalOperations.get",
    "compute.regionOperations.get",
}


def paths(services, name):
    """Of the Service's check and of its rule."""
    check = services.link(name).removeprefix(PROJECT)
    return check, f"global/firewalls/{check.rpartition('/')[2]}"


def assert_serves_exactly(cloud, services, *names):
    assert cloud.balancing.resources().keys() == {path for name in names for path in paths(services, name)}
