"""A live shoot and a dead one in a project, for the end-to-end tests and the sandbox."""

from types import SimpleNamespace

from tests.support.openstack.cloud import REGION, Project, gardener_marks
from tests.support.openstack.drivers import provider_spec

DEAD = "shoot--ci--gone"
PRICES = "vm/tiny: 20\ndisk/__DEFAULT__: 0.1\nsnapshot/standard: 0.05\nip/public: 3\n"


def provider_id(server):
    return f"openstack:///{REGION}/{server}"


def add_live_shoot(project, scenery, cluster):
    """Two healthy workers, a leak and a duplicate, and three servers that only look like leaks."""
    marks = gardener_marks(cluster)
    scenery.add_class(
        "pool", provider="OpenStack", provider_spec=provider_spec(cluster), secret=project.secret()
    )

    def add(name, marks=marks):
        return project.add_server(name, marks, port=project.add_port(name, marks))

    workers = [add("worker-1"), add("worker-2")]
    for name, server in zip(("worker-1", "worker-2"), workers, strict=True):
        scenery.add_machine(name, provider_id=provider_id(server), node=name)
        scenery.add_node(name, provider_id=f"openstack:///{server}")
    scenery.add_machine("crashing", phase="CrashLoopBackOff")
    leak, leak_port, leak_volume = project.add_machine("leaked", cluster)
    neighbour = Project(project.cloud)
    return SimpleNamespace(
        workers=workers,
        leak=leak,
        leak_port=leak_port,
        leak_volume=leak_volume,
        duplicate=add("worker-1"),
        crashing=add("crashing"),
        stranger=add("stranger", {}),
        neighbour=neighbour,
        neighbours_server=neighbour.add_server("leaked", marks),
    )


def add_dead_shoot(project):
    """One of each kind, as Gardener and the shoot's own controllers name and mark them."""
    router = project.add_router(DEAD)
    network = project.add_network(DEAD, router)
    group = project.member.make("neutron", "security_group", name=DEAD, description="Cluster Nodes")
    server, port, boot = project.add_machine(f"{DEAD}-worker", DEAD, network)
    project.member.call("neutron", "PUT", f"/ports/{port}", {"port": {"security_groups": [group]}})
    csi = {"cinder.csi.openstack.org/cluster": DEAD}
    data = project.add_volume(f"pv-{DEAD}-0001", csi)
    project.attach(data, server)
    description = f"Floating IP for Kubernetes external service default/web from cluster {DEAD}"
    return {
        "router": router,
        "network": network,
        "security-group": group,
        "vm": server,
        "nic": port,
        "boot": boot,
        "data": data,
        "snapshot": project.add_snapshot("nightly", data, csi, force=True),
        "ip": project.add_address(description=description),
    }
