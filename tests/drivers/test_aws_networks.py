"""What a VPC's parts need of each other, and what the last look makes of that."""

import pytest

from mcm.driver import KEEP_TAG, InUseError, RefusedError, Role, UnavailableError
from tests.support.clouds.ec2 import REGION, action, cluster_api_tags
from tests.support.clouds.ec2_drivers import ambient_inventory, delete_all, list_all
from tests.support.clouds.ec2_network import Endpoint, Network, Part, SecurityGroup, Snapshot, Subnet
from tests.support.clouds.ec2_xml import ec2_reply

OWNED = {"kubernetes.io/cluster/dead": "owned"}


@pytest.fixture
def inventory(ec2, aws_waits, monkeypatch):
    return ambient_inventory(monkeypatch, ec2.ambient_env)


@pytest.fixture
def net(ec2):
    return ec2.add_network(OWNED)


def test_each_part_says_what_it_needs(ec2, inventory, net):
    vm = ec2.add_instance("worker", OWNED, vpc=net.vpc.id, subnet=net.private.id, group=net.group.id)
    listed = list_all(inventory)

    assert listed[vm.nic_id].uses == (net.private.id, net.group.id)
    assert set(listed[net.private.id].uses) == {net.table.id, net.nat.id, net.endpoint.id}
    assert net.gateway.id in listed[net.public.id].uses
    assert listed[net.nat.id].uses == (net.public.id, net.address.id)
    assert (listed[net.address.id].attached_to, listed[net.nat.nic].attached_to) == (
        (net.nat.nic,),
        (net.nat.id,),
    )
    assert {each.network for each in listed.values() if each.kind not in ("ip", "disk")} == {net.vpc.id}
    assert listed.keys().isdisjoint([net.main_table.id, net.default_group.id])


def test_a_whole_network_goes_and_takes_its_default_group_and_main_table(ec2, inventory, net):
    ec2.update(net.group.id, ingress=(net.group.id,))
    delete_all(inventory)
    assert ([each.state for each in ec2.all(Part)], list_all(inventory)) == (["deleted"], {})


@pytest.mark.parametrize("part", ["nat", "gateway", "endpoint"])
def test_a_gateway_stays_while_a_neighbours_subnet_is_routed_through_it(ec2, inventory, net, part):
    gateway = list_all(inventory)[getattr(net, part).id]
    ec2.update(net.main_table.id, gateways=(gateway.id,))
    neighbour = ec2.add(Subnet, {}, vpc=net.vpc.id)
    delete_all(inventory)
    with pytest.raises(InUseError, match=neighbour.id):
        inventory.delete_resource(gateway)

    ec2.update(net.main_table.id, gateways=())
    inventory.delete_resource(gateway)
    assert gateway.id not in list_all(inventory)


def test_a_refusal_names_the_user_and_changes_nothing(ec2, inventory, net):
    nic = ec2.add_nic({}, vpc=net.vpc.id, subnet=net.private.id, group=net.group.id)
    listed = list_all(inventory)
    for part, user in ((net.private, nic), (net.group, nic), (net.table, net.private), (net.vpc, net.public)):
        with pytest.raises(InUseError, match=user.id):
            inventory.delete_resource(listed[part.id])
    assert ec2.writes == []


def test_groups_that_refer_to_each_other_go_together(ec2, inventory):
    first, third = (ec2.add(SecurityGroup, OWNED) for _ in range(2))
    second = ec2.add(SecurityGroup, OWNED, ingress=(first.id, third.id), egress=(first.id,))
    ec2.update(first.id, ingress=(second.id,))
    listed = list_all(inventory)

    inventory.delete_resource(listed[first.id], [listed[second.id], listed[third.id]])

    assert (ec2.get(first.id), ec2.get(second.id).ingress, ec2.get(second.id).egress) == (
        None,
        (third.id,),
        (),
    )


@pytest.mark.parametrize("outsider", [{}, {"default": True}, {"vpc": "vpc-0000beef"}])
def test_no_rule_is_revoked_while_a_group_that_stays_refers_to_it(ec2, inventory, outsider):
    group = ec2.add(SecurityGroup, OWNED)
    sibling = ec2.add(SecurityGroup, OWNED, ingress=(group.id,))
    stays = ec2.add(SecurityGroup, {}, ingress=(group.id,), **outsider)
    listed = list_all(inventory)
    with pytest.raises(InUseError, match=stays.id):
        inventory.delete_resource(listed[group.id], [listed[sibling.id]])
    assert ec2.writes == []


def test_a_group_that_was_kept_since_the_listing_keeps_its_rules(ec2, inventory):
    group = ec2.add(SecurityGroup, OWNED)
    sibling = ec2.add(SecurityGroup, OWNED, ingress=(group.id,))
    listed = list_all(inventory)
    ec2.update(sibling.id, tags=OWNED | {KEEP_TAG: ""})
    with pytest.raises(RefusedError, match="keep tag"):
        inventory.delete_resource(listed[group.id], [listed[sibling.id]])
    assert ec2.writes == []


@pytest.mark.parametrize("part", ["default_group", "main_table"])
def test_a_kept_default_part_keeps_its_network(ec2, inventory, net, part):
    kept = ec2.update(getattr(net, part).id, tags={KEEP_TAG: ""})
    delete_all(inventory)
    assert set(list_all(inventory)) == {net.vpc.id, kept.id}


def test_a_default_vpc_and_another_accounts_subnet_stay_whatever_their_tags(ec2, inventory):
    stay = [ec2.add(Network, OWNED, default=True), ec2.add(Subnet, OWNED, shared_by="222222222222")]
    ec2.add(Network, OWNED)
    delete_all(inventory)
    assert ec2.all(Part) == stay


def test_a_role_tag_does_not_make_a_group_a_bastion_or_a_snapshot_a_volume(ec2, inventory):
    ec2.add(SecurityGroup, cluster_api_tags("dead", None, "bastion"))
    ec2.add(Snapshot, OWNED | {"CSIVolumeName": "pv"})
    assert [each.role for each in list_all(inventory).values()] == [Role.UNSPECIFIED] * 2


def test_a_snapshot_stays_while_it_backs_an_image(ec2, inventory):
    backing, _ = ec2.add(Snapshot, OWNED, image="ami-0000beef"), ec2.add(Snapshot, OWNED)
    delete_all(inventory)
    assert [(each.id, each.attached_to) for each in list_all(inventory).values()] == [
        (backing.id, ("ami-0000beef",))
    ]


def test_an_endpoints_interface_is_that_endpoints(ec2, inventory):
    nic = ec2.add_nic({}, requester="123456789012")
    endpoint = ec2.add(Endpoint, OWNED, type="Interface", nics=(nic.id,))
    assert [each.attached_to for each in inventory.list_resources("nic", REGION)] == [(endpoint.id,)]


def test_an_endpoint_that_ec2_lists_as_unsuccessful_is_not_deleted(ec2, inventory):
    endpoint = ec2.add(Endpoint, OWNED)
    failure = b"<unsuccessful><item><error><code>InvalidState</code></error></item></unsuccessful>"
    ec2.fail(ec2_reply("DeleteVpcEndpoints", failure), when=action("DeleteVpcEndpoints"))
    with pytest.raises(UnavailableError, match="failed"):
        inventory.delete_resource(list_all(inventory)[endpoint.id])
