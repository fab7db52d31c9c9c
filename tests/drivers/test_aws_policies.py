"""The manual's IAM policies against the calls that the driver makes."""

import json
import re
from pathlib import Path

import mcm_aws
from mcm.driver import KEEP_TAG
from tests.support.clouds.ec2 import REGION, action_of
from tests.support.clouds.ec2_drivers import TAGS, ambient_inventory, delete_all, gardener_driver, list_all
from tests.support.clouds.ec2_network import SecurityGroup, Snapshot

PAGE = (Path(__file__).parents[2] / "docs/aws.md").read_text()
RUN, AUDIT, SWEEP = (
    {name for each in json.loads(policy)["Statement"] if each["Effect"] == "Allow" for name in each["Action"]}
    for policy in re.findall(r"(?s)```json\n(.*?)```", PAGE)
)


def calls_made(ec2):
    """As a policy names them. Asking who one is needs no permission."""
    services = (re.search(r"/(\w+)/aws4_request", each.headers["Authorization"])[1] for each in ec2.requests)
    return set(map("{}:{}".format, services, map(action_of, ec2.requests))) - {"sts:GetCallerIdentity"}


def test_the_controllers_policy_allows_exactly_its_calls(ec2):
    driver = gardener_driver(ec2.secret)
    kept_parts = ec2.add_instance("locked", TAGS)
    ec2.add_instance("spot", TAGS, spot="one-time")
    for part in (kept_parts.root_volume_id, kept_parts.nic_id):
        ec2.update(part, tags={KEEP_TAG: ""})
    vm, spot = driver.list_vms()
    assert calls_made(ec2) == {"ec2:DescribeInstances"}

    for change in (driver.lock_vm, driver.unlock_vm, driver.stop_vm, driver.start_vm, driver.delete_vm):
        change(vm)
    driver.delete_vm(spot)
    assert calls_made(ec2) == RUN


def test_the_policies_of_an_audit_and_a_sweep_allow_exactly_their_calls(ec2, monkeypatch):
    inventory, net = ambient_inventory(monkeypatch, ec2.ambient_env), ec2.add_network(TAGS)
    other = ec2.add(SecurityGroup, TAGS, vpc=net.vpc.id, ingress=(net.group.id,), egress=(net.group.id,))
    ec2.update(net.group.id, ingress=(other.id,))
    ec2.add(Snapshot, TAGS)
    ec2.add_instance("spot", TAGS, spot="one-time")
    worker, balancer = ec2.add_instance("worker", TAGS), ec2.add_load_balancer("web", TAGS)

    inventory.list_regions()
    inventory.list_prices("ip", REGION, {"public"})
    list(inventory.list_managed_clusters(REGION))
    listed = list_all(inventory)
    assert calls_made(ec2) == AUDIT

    for each in (worker, balancer):
        for value in ("swept", ""):
            inventory.set_sweep_tag(listed[each.id], value)
    inventory.stop_resource(listed[worker.id])
    inventory.start_resource(listed[worker.id])
    inventory.delete_resource(listed[worker.id])
    delete_all(inventory)
    only_on_moto = {
        "ec2:DeleteDhcpOptions",
        "ec2:DeleteEgressOnlyInternetGateway",
        "ec2:DisassociateRouteTable",
    }
    assert calls_made(ec2) | only_on_moto == AUDIT | SWEEP


def test_the_manual_has_each_call_that_the_source_names():
    source = "".join(path.read_text() for path in Path(mcm_aws.__file__).parent.rglob("*.py"))
    calls = re.findall(r'"(ec2|elb|eks|organizations|pricing)(?:v2)?:([A-Z]\w+)"', source)
    named = {f"{service.replace('elb', 'elasticloadbalancing')}:{name}" for service, name in calls}
    assert named - RUN - AUDIT - SWEEP == {"organizations:ListAccounts"}
    assert "`organizations:ListAccounts`" in PAGE
