"""Listing and deleting, and what EC2 and the way to it can do to them."""

import ssl
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from unittest import mock

import pytest
import trustme

from mcm.driver import (
    KEEP_TAG,
    VM,
    ConfigurationError,
    Location,
    PermissionDeniedError,
    PowerState,
    RefusedError,
    ThrottledError,
    UnavailableError,
)
from mcm_aws import listing
from mcm_aws.parsing import memo
from tests.support.clouds.ec2 import EC2, action, gardener_tags
from tests.support.clouds.ec2_drivers import TAGS, gardener_driver, names
from tests.support.clouds.ec2_xml import ec2_error, ec2_reply, reservation
from tests.support.clouds.server import Reply

OTHER_MANAGERS = [
    ({"aws:autoscaling:groupName": "web"}, "Auto Scaling group web"),
    ({"eks:nodegroup-name": "web"}, "EKS node group web"),
    ({"karpenter.sh/nodepool": "web"}, "Karpenter node pool web"),
    ({"karpenter.sh/nodeclaim": "web-x7k2p"}, "Karpenter"),
    ({"karpenter.sh/provisioner-name": "web"}, "Karpenter"),
    ({"aws:ec2:fleet-id": "fleet-1"}, "EC2 Fleet fleet-1"),
    ({"sigs.k8s.io/cluster-api-provider-aws/role": "node"}, "Cluster API"),
]
GARBLED = {
    "html": Reply(200, "<html><body>Sign in to the proxy</body></html>"),
    "empty": Reply(200),
    "json": Reply(200, '{"Reservations": []}'),
    "no content": Reply(204),
    "half the xml": Reply(200, "<DescribeInstancesResponse><reservationSet><item>"),
    "another action": ec2_reply("DescribeVolumes", b"<volumeSet/>"),
    "not found": Reply(404, "Not Found"),
    "redirect": Reply(302, "", {"Location": "http://127.0.0.1:9/"}),
}


@pytest.fixture
def ec2(ec2, aws_waits):
    ec2.page_size = 2
    return ec2


@pytest.fixture
def driver(ec2):
    return gardener_driver(ec2.secret)


@pytest.fixture
def workers(ec2):
    return [ec2.add_instance(f"worker-{number}", TAGS).name for number in range(5)]


@pytest.fixture
def leaked(ec2, driver):
    ec2.add_instance("leaked", TAGS)
    [vm] = driver.list_vms()
    ec2.requests.clear()
    return vm


@pytest.mark.parametrize("most_packed", [0, 500])
def test_a_listing_shows_each_change_and_parses_nothing_else(ec2, driver, monkeypatch, most_packed):
    monkeypatch.setattr(memo, "_MOST_PACKED", most_packed)
    ec2.page_size = 1000
    kept, stopped, retagged, gone, _, _ = (ec2.add_instance(f"worker-{n}", TAGS) for n in range(6))
    before = {vm.machine_name: vm for vm in driver.list_vms()}
    ec2.update(kept.id, tags=kept.tags | {KEEP_TAG: ""})
    ec2.update(stopped.id, state="stopped")
    ec2.update(retagged.id, tags={"Name": retagged.name})
    ec2.forget(gone.id)
    ec2.add_instance("worker-6", TAGS)

    with mock.patch.object(listing, "from_reservation", wraps=listing.from_reservation) as parse:
        after = {vm.machine_name: vm for vm in driver.list_vms()}

    assert list(after) == [f"worker-{n}" for n in (0, 1, 4, 5, 6)]
    assert after["worker-0"].protected
    assert after["worker-1"].state == PowerState.STOPPED
    assert parse.call_count == 3
    assert repr(after["worker-4"]) == repr(before["worker-4"])


def test_describes_an_instance_and_dates_it_from_before_its_last_start(ec2, driver):
    created = datetime(2023, 1, 2, 3, 4, 5, tzinfo=UTC)
    instance_id = "i-0123456789abcdef0"
    started = created + timedelta(days=9)
    ec2.add_instance("a<&>ü", TAGS, id=instance_id, private_ip="10.1.2.3", created=created, started=started)

    assert list(driver.list_vms()) == [
        VM(
            provider_id=f"aws:///eu-west-1/{instance_id}",
            machine_name="a<&>ü",
            uid=instance_id,
            node_names=("ip-10-1-2-3.eu-west-1.compute.internal", "ip-10-1-2-3", instance_id),
            created=created,
            size="m5.large",
        )
    ]


@pytest.mark.parametrize("ignore_filters", [False, True])
def test_lists_only_living_instances_with_both_tags(ec2, driver, ignore_filters):
    ec2.ignore_filters = ignore_filters
    for state in ("pending", "running", "stopping", "stopped", "shutting-down", "terminated"):
        ec2.add_instance(state, TAGS, state=state)
    ec2.add_instance(None, dict.fromkeys(TAGS, ""))
    ec2.add_instance("untagged", {})
    ec2.add_instance("other role", gardener_tags("shoot", "bastion"))
    ec2.add_instance("other cluster", gardener_tags("Shoot"))
    ec2.add_instance("other region", TAGS, region="us-east-1")
    ec2.add_instance("other account", TAGS, account="222222222222")

    assert {vm.machine_name: vm.deleting for vm in driver.list_vms()} == {
        "pending": False,
        "running": False,
        "stopping": False,
        "stopped": False,
        "shutting-down": True,
        "": False,
    }


def test_a_wildcard_in_a_cluster_name_is_plain_text(ec2):
    ec2.add_instance("theirs", TAGS)
    ec2.add_instance("ours", gardener_tags("sh*"))
    assert names(gardener_driver(ec2.secret, tags=gardener_tags("sh*"))) == ["ours"]


@pytest.mark.parametrize(("tags", "owner"), OTHER_MANAGERS)
def test_names_another_manager(ec2, driver, tags, owner):
    ec2.add_instance("theirs", TAGS | tags)
    assert [vm.owner for vm in driver.list_vms()] == [owner]


def test_karpenters_discovery_tag_does_not_hide_a_leak(ec2, driver):
    leaked = ec2.add_instance("leaked", TAGS | {"karpenter.sh/discovery": "shoot"})
    [vm] = driver.list_vms()
    driver.delete_vm(vm)
    assert (vm.owner, ec2.terminated) == ("", [leaked.id])


def test_reports_tags_network_zone_and_power_state(ec2, driver):
    for state in ("pending", "running", "stopping", "stopped"):
        ec2.add_instance(state, TAGS | {"team": "a"}, state=state, vpc="vpc-1")
    vms = list(driver.list_vms())

    assert [vm.state for vm in vms] == [*[PowerState.RUNNING] * 2, PowerState.STOPPING, PowerState.STOPPED]
    assert (vms[0].network, vms[0].zone) == ("vpc-1", "eu-west-1a")
    assert vms[0].tags == TAGS | {"team": "a", "Name": "pending"}


def test_states_its_location(driver):
    account = driver.scope.split()[0].removeprefix("aws:")
    assert driver.location == Location(account=account, region="eu-west-1", cluster="shoot", tags=tuple(TAGS))


def test_names_the_service_that_operates_an_instance(ec2, driver):
    ec2.hides_managed = False
    ec2.add_instance("theirs", TAGS, operator="eks.amazonaws.com")
    assert [vm.owner for vm in driver.list_vms()] == ["eks.amazonaws.com"]


def test_goes_on_past_short_and_empty_pages(ec2, driver, workers):
    ec2.empty_pages = True
    assert names(driver) == workers
    assert (ec2.listings, len(ec2.requests)) == (1, 6)


def test_yields_a_page_before_it_asks_for_the_next(ec2, driver, workers):
    next(iter(driver.list_vms()))
    assert len(ec2.requests) == 1


def test_pages_that_go_round_fail(ec2, driver):
    ec2.fail(ec2_reply("DescribeInstances", b"<reservationSet/><nextToken>same</nextToken>"), times=None)
    with pytest.raises(UnavailableError, match="circle"):
        names(driver)


@pytest.mark.parametrize("reply", GARBLED.values(), ids=GARBLED)
def test_a_garbled_second_page_fails_the_listing(ec2, driver, workers, reply):
    ec2.fail(reply, skip=1, times=None)
    with pytest.raises(UnavailableError, match="AWS_ENDPOINT_URL"):
        names(driver)


def test_backs_off_and_resumes_at_the_page_that_failed(ec2, driver, workers, aws_waits):
    def second(request):
        return "NextToken" in request.form

    ec2.throttle(when=second)
    ec2.drop(when=second)
    ec2.fail(Reply(502, "Bad Gateway"), when=second)
    ec2.fail(Reply(200, "<Describe", {"Content-Length": "999"}), when=second)

    assert names(driver) == workers
    assert ec2.listings == 1
    assert len(aws_waits) == 4 and aws_waits == sorted(aws_waits) and aws_waits[-1] >= 1


@pytest.mark.parametrize("as_date", [False, True])
def test_waits_as_long_as_it_is_told(ec2, driver, workers, aws_waits, as_date):
    date = format_datetime(datetime.now(UTC) + timedelta(seconds=50), usegmt=True)
    ec2.throttle(retry_after=date if as_date else 50)
    assert names(driver) == workers
    assert len(aws_waits) == 1 and 20 < aws_waits[0] <= 50


@pytest.mark.parametrize("retry_after", ["soon", "-5", "nan", "", "Mon, 01 Jan 2001 00:00:00 -0000"])
def test_backs_off_as_usual_when_retry_after_makes_no_sense(ec2, driver, workers, aws_waits, retry_after):
    ec2.throttle(retry_after=retry_after)
    assert names(driver) == workers
    assert len(aws_waits) == 1 and 0 < aws_waits[0] < 1


def test_gives_up_rather_than_come_back_too_early(ec2, driver, aws_waits):
    ec2.throttle(retry_after=3600)
    with pytest.raises(ThrottledError):
        names(driver)
    assert (aws_waits, len(ec2.requests)) == ([], 1)


@pytest.mark.parametrize(
    ("status", "code", "kind", "fix", "attempts"),
    [
        (401, "AuthFailure", PermissionDeniedError, "check that they are current", 1),
        (403, "UnauthorizedOperation", PermissionDeniedError, "ec2:DescribeInstances.*IAM policy", 1),
        (400, "RequestExpired", PermissionDeniedError, "check the clock", 1),
        (401, "OptInRequired", PermissionDeniedError, "enable the region", 1),
        (400, "InvalidParameterValue", ConfigurationError, "check the tags", 1),
        (400, "InvalidPaginationToken", UnavailableError, "check the region", 1),
        (400, "InvalidInstanceID.NotFound", UnavailableError, "check the region", 1),
        (503, "RequestLimitExceeded", ThrottledError, "less often", 5),
        (429, "TooMany", ThrottledError, "less often", 5),
        (500, "InternalError", UnavailableError, "region's health", 5),
    ],
)
def test_an_error_is_one_line_with_cause_and_fix(ec2, driver, status, code, kind, fix, attempts):
    ec2.fail(ec2_error(status, code, f"first line\n{ec2.key.secret}"), times=None)
    with pytest.raises(kind, match=fix) as raised:
        names(driver)
    message = str(raised.value)
    assert code in message and "\n" not in message and ec2.key.secret not in message
    assert len(ec2.requests) == attempts


def test_an_error_code_that_is_no_code_is_not_quoted(ec2, driver):
    ec2.fail(ec2_error(400, ec2.key.secret))
    with pytest.raises(UnavailableError, match=r"failed \(HTTP 400\)"):
        names(driver)


def test_a_call_that_hangs_times_out(ec2, driver, leaked, monkeypatch):
    monkeypatch.setattr("mcm_aws.transport.READ_TIMEOUT", 0.05)
    ec2.hang(times=None)
    with pytest.raises(UnavailableError, match="timed out"):
        names(driver)
    with pytest.raises(UnavailableError, match="timed out"):
        driver.delete_vm(leaked)


def test_trusts_only_the_operators_certificates(monkeypatch, tmp_path, aws_waits):
    authority = trustme.CA()
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with EC2(tls=tls) as ec2:
        monkeypatch.setenv("AWS_ENDPOINT_URL", ec2.url)
        ec2.add_instance("worker", TAGS)
        driver = gardener_driver(ec2.secret)
        with pytest.raises(UnavailableError, match="AWS_CA_BUNDLE"):
            names(driver)
        monkeypatch.setenv("AWS_CA_BUNDLE", str(tmp_path / "ca.pem"))
        driver = gardener_driver(ec2.secret)
        assert names(driver) == ["worker"]

        # The bundle is read once for all connections, and again when it changes.
        with monkeypatch.context() as patch:
            patch.setattr("ssl.SSLContext.load_verify_locations", None)
            assert names(driver) == ["worker"]
        trustme.CA().cert_pem.write_to_path(tmp_path / "ca.pem")
        with pytest.raises(UnavailableError, match="AWS_CA_BUNDLE"):
            names(driver)


def test_of_two_instances_with_one_name_only_the_given_one_goes(ec2, driver):
    """Gardener's AWS provider, report 54."""
    first, second = ec2.add_instance("worker", TAGS), ec2.add_instance("worker", TAGS)
    [duplicate] = (vm for vm in driver.list_vms() if driver.vm_id(vm.provider_id) != first.id)
    driver.delete_vm(duplicate)
    assert (ec2.alive(), ec2.terminated) == ([first], [second.id])


def test_an_instance_being_created_is_listed_under_its_machines_name(ec2, driver):
    """Gardener's AWS provider, report 127: only the name ties it to a Machine without an ID."""
    ec2.add_instance("worker", TAGS, state="pending")
    assert names(driver) == ["worker"]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"tags": {"Name": "leaked"} | gardener_tags("other")}, "no longer has the cluster's tags"),
        ({"tags": {"Name": "leaked"} | gardener_tags("shoot", "other")}, "no longer has the cluster's tags"),
        ({"tags": {"Name": "adopted"} | TAGS}, "renamed to 'adopted'"),
        ({"tags": {"Name": "leaked", KEEP_TAG: ""} | TAGS}, "keep tag"),
        ({"tags": {"Name": "leaked", KEEP_TAG.upper(): "false"} | TAGS}, "keep tag"),
        *(({"tags": {"Name": "leaked"} | TAGS | tags}, owner) for tags, owner in OTHER_MANAGERS),
        ({"operator": "eks.amazonaws.com"}, "belongs to"),
        ({"termination_protection": True}, "termination protection"),
    ],
)
def test_refuses_an_instance_that_changed_since_the_listing(ec2, driver, leaked, changes, cause):
    before = ec2.instance(leaked.uid)
    ec2.update(leaked.uid, **changes)
    with pytest.raises(RefusedError, match=cause):
        driver.delete_vm(leaked)
    assert ec2.terminated == []

    ec2.update(leaked.uid, **{name: getattr(before, name) for name in changes})
    driver.delete_vm(leaked)
    assert ec2.terminated == [leaked.uid]


@pytest.mark.parametrize("changes", [{"uid": "i-0000000000000dead"}, {"provider_id": "gce:///a/b/c"}])
def test_refuses_a_vm_that_it_did_not_list(ec2, driver, leaked, changes):
    with pytest.raises(RefusedError):
        driver.delete_vm(replace(leaked, **changes))
    driver.delete_vm(leaked)
    assert len(ec2.calls("TerminateInstances")) == 1


@pytest.mark.parametrize("state", ["shutting-down", "terminated", "forgotten"])
def test_an_instance_that_is_gone_needs_no_termination(ec2, driver, leaked, state):
    if state == "forgotten":
        ec2.forget(leaked.uid)
    else:
        ec2.update(leaked.uid, state=state, tags={})
    driver.delete_vm(leaked)
    assert [request.form["Action"] for request in ec2.requests] == ["DescribeInstances"]


def test_an_instance_that_vanishes_after_the_last_look_is_a_success(ec2, driver, leaked):
    fault = ec2.fail(ec2_error(400, "InvalidInstanceID.NotFound"), when=action("TerminateInstances"))
    driver.delete_vm(leaked)
    assert fault.reached.is_set()


@pytest.mark.parametrize("call", ["DescribeInstances", "TerminateInstances"])
@pytest.mark.parametrize("reply", GARBLED.values(), ids=GARBLED)
def test_a_garbled_reply_is_neither_leave_to_delete_nor_success(ec2, driver, leaked, call, reply):
    ec2.fail(reply, when=action(call))
    with pytest.raises(UnavailableError):
        driver.delete_vm(leaked)
    assert ec2.terminated == []
    driver.delete_vm(leaked)
    assert ec2.terminated == [leaked.uid]


def test_a_last_look_at_another_instance_does_not_count(ec2, driver, leaked):
    twin = reservation(ec2.add_instance("leaked", TAGS))
    ec2.fail(ec2_reply("DescribeInstances", b"<reservationSet>", twin, b"</reservationSet>"))
    with pytest.raises(UnavailableError, match="not about that one instance"):
        driver.delete_vm(leaked)
    driver.delete_vm(leaked)
    assert len(ec2.calls("TerminateInstances")) == 1


@pytest.mark.parametrize("call", ["DescribeInstances", "TerminateInstances"])
def test_a_deletion_neither_retries_nor_sleeps(ec2, driver, leaked, aws_waits, call, monkeypatch):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "10")
    ec2.throttle(when=action(call), retry_after=1)
    ec2.drop(when=action(call))
    for kind in (ThrottledError, UnavailableError):
        with pytest.raises(kind):
            driver.delete_vm(leaked)
    assert (len(ec2.calls(call)), aws_waits) == (2, [])


def test_a_deletion_whose_answer_was_lost_completes_next_time(ec2, driver, leaked):
    ec2.drop(when=action("TerminateInstances"), takes_effect=True)
    with pytest.raises(UnavailableError):
        driver.delete_vm(leaked)
    driver.delete_vm(leaked)
    assert (ec2.terminated, len(ec2.calls("TerminateInstances"))) == ([leaked.uid], 1)


def test_read_only_credentials_list_and_name_the_permission_that_deleting_lacks(ec2, leaked):
    driver = gardener_driver(ec2.add_key(denied=["TerminateInstances"]).secret_data)
    assert names(driver) == ["leaked"]
    with pytest.raises(PermissionDeniedError, match=f"ec2:TerminateInstances on {leaked.uid}"):
        driver.delete_vm(leaked)


def test_the_last_look_does_not_rest_on_the_lean_parser(ec2, driver, leaked, monkeypatch):
    monkeypatch.setattr(
        "mcm_aws.listing.parse_page", lambda *_, **__: pytest.fail("the lean parser was used")
    )

    driver.delete_vm(leaked)

    assert ec2.terminated == [leaked.uid]
