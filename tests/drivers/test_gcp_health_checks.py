"""The health-check controller on the emulator."""

import threading

import pytest
from google.cloud import compute_v1

import mcm_gcp
from mcm.driver import ConfigurationError, Location
from mcm.runtime.runner import ThreadRunner
from tests.support.clouds import gce_wire as wire
from tests.support.clouds.gce import is_deletion
from tests.support.clouds.gce_drivers import cloud_fixture  # noqa: F401
from tests.support.clouds.gce_health_checks import PERMISSIONS, PROBERS, PROJECT, assert_serves_exactly, paths
from tests.support.healthchecks_scene import Services, a_class
from tests.support.waiting import eventually


def in_thread(call):
    return ThreadRunner(idle_seconds=0).submit(call)


def gcp_class(cloud, name="pool", *, valid=True, **spec):
    return a_class(name, provider="GCP", spec=cloud.provider_spec() | spec, secret=cloud.secret(valid=valid))


def build(found):
    return mcm_gcp.mcm_health_check_driver(found.machine_class, found.secret, False)


@pytest.fixture
def services(cloud):
    cloud.permissions = set(PERMISSIONS)
    return Services(mcm_gcp, [gcp_class(cloud)], threading.Lock())


def test_its_location_has_the_project_as_the_account(cloud):
    tags = ("kubernetes-io-cluster-shoot",)

    assert build(gcp_class(cloud)).location == Location(
        account="my-project", region="europe-west1", cluster="shoot", tags=tags
    )


def test_the_scope_never_changes_its_spelling_and_building_calls_nothing(cloud):
    assert build(gcp_class(cloud)).scope == "gcp:my-project europe-west1 kubernetes-io-cluster-shoot"
    assert build(a_class(provider="AWS")) is None
    assert cloud.requests == []


@pytest.mark.parametrize(
    "interfaces", [None, [], "net", ["net"], [{}], [{"network": "../x"}], [{"subnetwork": 7}]]
)
def test_refuses_a_class_without_a_usable_network(cloud, interfaces):
    with pytest.raises(ConfigurationError, match=r"providerSpec.networkInterfaces\[0\]"):
        build(gcp_class(cloud, networkInterfaces=interfaces))


@pytest.mark.parametrize(("kind", "place"), [("internal", "global"), ("external", "regions/europe-west1")])
@pytest.mark.parametrize(
    ("add", "port", "interval", "unhealthy"), [(Services.add, 10256, 8, 3), (Services.add_local, 31000, 3, 2)]
)
def test_makes_and_removes_a_check_and_its_rule(cloud, services, kind, place, add, port, interval, unhealthy):
    add(services, "web", kind)

    services.settle()

    check, rule = map(cloud.balancing.resources().get, paths(services, "web"))
    assert check["selfLink"] == f"{PROJECT}{place}/healthChecks/{check['name']}"
    assert check["httpHealthCheck"] == {"port": port, "requestPath": "/healthz", "proxyHeader": "NONE"}
    timing = [
        check[key] for key in ("checkIntervalSec", "timeoutSec", "healthyThreshold", "unhealthyThreshold")
    ]
    assert timing == [interval, 1, 1, unhealthy]
    assert rule["allowed"] == [{"IPProtocol": "tcp", "ports": [str(port)]}]
    assert (rule["sourceRanges"], rule["targetTags"]) == (PROBERS, ["kubernetes-io-cluster-shoot"])
    assert rule["network"] == f"{PROJECT}global/networks/cluster"

    services.settle()
    assert len(cloud.balancing.changes()) == 2

    services.delete("web")
    services.settle()
    assert_serves_exactly(cloud, services)


@pytest.mark.parametrize(("first", "last"), [("internal", "external"), ("external", "internal")])
def test_ingress_gce_1625_1705_the_shared_rule_stays_until_its_last_user_goes(cloud, services, first, last):
    for kind in (first, last):
        services.add(kind, kind)
    services.settle()
    _, rule = paths(services, last)
    before = cloud.balancing.resources()[rule]

    services.delete(first)
    services.settle()
    assert_serves_exactly(cloud, services, last)
    assert cloud.balancing.resources()[rule] == before

    services.delete(last)
    services.settle()
    assert_serves_exactly(cloud, services)


def test_googles_sdk_understands_every_field_that_is_sent(cloud, services):
    services.add("web")
    services.settle()

    rule, check = cloud.balancing.changes()

    assert compute_v1.Firewall.from_json(rule.body).allowed[0].I_p_protocol == "tcp"
    assert compute_v1.HealthCheck.from_json(check.body).http_health_check.request_path == "/healthz"


def test_repairs_every_kind_of_drift(cloud, services):
    services.add("web", "external")
    services.settle()
    check, rule = paths(services, "web")
    good = cloud.balancing.resources()
    http = good[check]["httpHealthCheck"]
    probes = [
        {"port": 80},
        {"requestPath": "/"},
        {"host": "a"},
        {"response": "ok"},
        {"proxyHeader": "PROXY_V1"},
    ]
    drifts = [
        *((check, {"httpHealthCheck": http | probe}) for probe in probes),
        (check, {"httpHealthCheck": http | {"portSpecification": "USE_SERVING_PORT"}}),
        (check, {"type": "TCP", "httpHealthCheck": None, "tcpHealthCheck": {"port": 10256}}),
        (check, {"checkIntervalSec": 2}),
        (rule, {"disabled": True}),
        (rule, {"sourceRanges": [*PROBERS, "0.0.0.0/0"]}),
        (rule, {"sourceRanges": PROBERS[1:]}),
        (rule, {"sourceTags": ["bastion"]}),
        (rule, {"destinationRanges": ["10.0.0.1/32"]}),
        (rule, {"targetTags": None}),
        (rule, {"allowed": [{"IPProtocol": "tcp", "ports": ["10256", "22"]}]}),
        (rule, {"allowed": [{"IPProtocol": "tcp", "ports": ["1-65535"]}]}),
        (rule, {"allowed": [{"IPProtocol": "all"}]}),
    ]
    for path, fields in drifts:
        cloud.balancing.put(path, **fields)
        services.settle()
        assert cloud.balancing.resources() == good, fields


def test_a_repair_keeps_an_operators_intervals_priority_and_logging(cloud, services):
    services.add("web")
    services.settle()
    check, rule = paths(services, "web")
    cloud.balancing.put(
        check, checkIntervalSec=60, timeoutSec=10, healthyThreshold=4, logConfig={"enable": True}
    )
    cloud.balancing.put(rule, priority=0, logConfig={"enable": True})
    tuned = cloud.balancing.resources()
    cloud.balancing.put(check, httpHealthCheck={"port": 80})
    cloud.balancing.put(rule, disabled=True)

    services.settle()

    assert cloud.balancing.resources() == tuned


@pytest.mark.parametrize("told_by", ["reply", "operation"])
def test_a_check_in_use_stays_with_its_rule(cloud, services, told_by):
    services.add("web")
    services.settle()
    check, rule = paths(services, "web")
    if told_by == "reply":
        cloud.balancing.used_by[check] = "shop"
    else:
        cloud.operations.fail_next(400, "RESOURCE_IN_USE_BY_ANOTHER_RESOURCE", "Used by backendServices/shop")
    services.delete("web")

    services.run()
    assert cloud.balancing.resources().keys() == {check, rule}
    assert "backendServices/shop" in services.events("web", "HealthCheckInUse")[0]

    cloud.balancing.used_by.clear()
    services.settle()
    assert_serves_exactly(cloud, services)


@pytest.mark.parametrize(
    "reply",
    [
        wire.Reply(404, "<html>Not Found</html>"),
        wire.not_found("projects/my-project"),
        wire.reply({}),
        wire.throttled(),
    ],
    ids=["a proxy's 404", "no project", "empty", "throttled"],
)
def test_a_bad_reply_is_not_taken_for_a_check_that_is_gone(cloud, services, reply):
    services.add("web")
    services.settle()
    services.delete("web")
    cloud.fail(reply, when=lambda request: "/healthChecks/" in request.path)

    assert "cannot read global health check" in services.run()[0]
    assert (len(cloud.balancing.resources()), services.claims("web")) == (2, ["shared-internal"])

    services.settle()
    assert_serves_exactly(cloud, services)


def test_a_failed_operation_publishes_no_link_and_a_lost_reply_makes_no_twin(cloud, services):
    services.add("web")
    cloud.operations.fail_next()
    assert "cannot create firewall rule" in services.run()[0]
    cloud.drop(when=lambda request: request.path.endswith("/healthChecks"), takes_effect=True)
    assert "cannot create global health check" in services.run()[0]
    assert services.link("web") is None

    services.settle()

    assert_serves_exactly(cloud, services, "web")


@pytest.mark.parametrize(
    "missing", ["compute.subnetworks.get", "compute.networks.updatePolicy", "compute.healthChecks.create"]
)
def test_a_missing_permission_is_named(cloud, services, missing):
    cloud.permissions.remove(missing)
    services.add("web")

    assert missing in services.run()[0].partition("grant the credentials")[2]


def test_a_class_that_is_broken_or_locked_out_gives_way_to_one_that_works(cloud, services):
    services.classes = [
        gcp_class(cloud, "a", zone=""),
        gcp_class(cloud, "b", valid=False),
        gcp_class(cloud, "c", zone="europe-west1-c", networkInterfaces=[{"network": "cluster"}]),
    ]
    cloud.permissions.remove("compute.subnetworks.get")
    services.add("web")

    services.settle()

    assert_serves_exactly(cloud, services, "web")


def test_cleans_up_after_the_subnetwork_is_gone_and_makes_nothing_without_it(cloud, services):
    services.add_local("old")
    services.settle()
    cloud.balancing.subnetworks.clear()
    services.delete("old")
    services.add("new")

    (problem,) = services.run()

    assert problem.startswith(
        "Service default/new: MachineClass shoot/pool: subnetwork cluster-nodes no longer exists"
    )
    assert_serves_exactly(cloud, services)


def test_a_rule_in_another_network_is_reported(cloud, services):
    services.add("web")
    services.settle()
    services.classes = [gcp_class(cloud, networkInterfaces=[{"network": "default"}])]

    assert "is in the network cluster, but the class's VMs are in default" in services.run()[0]


class WatchedLock:
    def __init__(self):
        self._lock = threading.Lock()
        self.release = self._lock.release
        self.contended = False

    def acquire(self, timeout):
        self.contended |= self._lock.locked()
        return self._lock.acquire(timeout=timeout)


def ensure_during_a_deletion(cloud, services, deleters_lock, ensurers_lock):
    services.add("leaver")
    services.settle()
    services.delete("leaver")
    held = cloud.hang(when=is_deletion)
    deleting = in_thread(services.controller(lock=deleters_lock).run_once)
    eventually(held.reached.is_set)

    services.add("newcomer")
    ensuring = in_thread(services.controller(lock=ensurers_lock).run_once)
    eventually(lambda: ensuring.done() or ensurers_lock.contended)
    held.release()

    assert deleting.result() == ensuring.result() == []
    assert paths(services, "newcomer")[0] in cloud.balancing.resources(), "the link leads nowhere"
    assert_serves_exactly(cloud, services, "newcomer")


def test_a_service_that_arrives_while_the_last_user_leaves_has_its_check(cloud, services):
    lock = WatchedLock()

    ensure_during_a_deletion(cloud, services, lock, lock)

    assert lock.contended


def test_the_same_race_is_lost_without_the_one_lock(cloud, services):
    with pytest.raises(AssertionError, match="the link leads nowhere"):
        ensure_during_a_deletion(cloud, services, WatchedLock(), WatchedLock())


def test_two_instances_ensure_and_delete_in_parallel(cloud, services):
    cloud.operations.seconds = 0.01
    old = []
    for wave in (["internal", "external"] * 2, ["external"] * 3, ["internal"] * 3, []):
        for name in old:
            services.delete(name)
        old = [f"{kind}-{len(cloud.requests)}-{number}" for number, kind in enumerate(wave)]
        for name, kind in zip(old, wave, strict=True):
            services.add(name, kind)

        runs = [in_thread(services.controller().run_once) for _ in range(2)]

        assert [run.result() for run in runs] == [[], []]
        assert_serves_exactly(cloud, services, *old)
