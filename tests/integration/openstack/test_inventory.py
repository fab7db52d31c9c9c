"""What the inventory says of a project, beyond its contract."""

from datetime import UTC, datetime

import pytest

from mcm.driver import SWEEP_TAG, InUseError, RefusedError, Role
from tests.support.openstack.cloud import REGION, cluster_api_description, gardener_marks
from tests.support.openstack.drivers import SHOOT, open_inventory


@pytest.fixture
def inventory(project, tmp_path, monkeypatch):
    return open_inventory(project.clouds_yaml(), tmp_path, monkeypatch)


def listed(inventory, kind):
    return {each.name: each for each in inventory.list_resources(kind, REGION)}


def test_a_cluster_api_server_needs_its_network_to_agree(project, inventory):
    described = {"description": cluster_api_description("team-web")}
    for name, network in (("sure", project.add_network("own", **described)), ("doubtful", project.network)):
        project.add_server(name, port=project.add_port(name, network=network, **described))

    found = {name: (each.clusters, bool(each.owner)) for name, each in listed(inventory, "vm").items()}

    assert found == {"sure": (("team-web",), False), "doubtful": (("team-web",), True)}


def test_the_default_name_of_the_csi_driver_names_no_cluster(project, inventory):
    project.add_volume("claim", {"cinder.csi.openstack.org/cluster": "kubernetes"})

    volume = listed(inventory, "disk")["claim"]

    assert (volume.clusters, volume.role, volume.boot_disk) == ((), Role.VOLUME, False)


def test_a_locked_server_is_marked_and_a_restart_shows_after_it_is_stopped_again(project, inventory):
    server = project.add_server("worker", gardener_marks(SHOOT))
    project.act(server, "os-stop", then="SHUTOFF")
    before, began = listed(inventory, "vm")["worker"], datetime.now(UTC).replace(microsecond=0)
    project.act(server, "os-start", then="ACTIVE")
    project.act(server, "os-stop", then="SHUTOFF")
    project.act(server, "lock", {"locked_reason": "mcm-safety-lock"})

    inventory.set_sweep_tag(before, "marked")

    after = listed(inventory, "vm")["worker"]
    assert before.started is None and after.started >= began
    assert (after.tags[SWEEP_TAG], project.server(server)["locked"]) == ("marked", True)
    with pytest.raises(RefusedError, match="was started"):
        inventory.delete_resource(before)


def test_a_group_that_a_neighbours_rule_names_stays(project, inventory):
    ours, theirs = (project.member.make("neutron", "security_group", name=name) for name in (SHOOT, "db"))
    rule = {"security_group_id": theirs, "remote_group_id": ours, "direction": "ingress"}
    project.member.make("neutron", "security_group_rule", **rule)
    groups = listed(inventory, "security-group")

    with pytest.raises(InUseError, match=theirs):
        inventory.delete_resource(groups[SHOOT])
    inventory.delete_resource(groups[SHOOT], [groups["db"]])

    assert groups["db"].uses == (ours,)
    assert SHOOT not in listed(inventory, "security-group")


def test_a_router_stays_connected_while_it_serves_a_port_or_another_network(project, inventory):
    router = project.add_router(SHOOT)
    project.add_port("late", network=project.add_network(SHOOT, router))

    with pytest.raises(InUseError, match="still serves the port"):
        inventory.delete_resource(listed(inventory, "router")[SHOOT])
    assert listed(inventory, "network")[SHOOT].attached_to == (router,)
    project.add_network("somebody-elses", router)
    assert listed(inventory, "router")[SHOOT].shared
