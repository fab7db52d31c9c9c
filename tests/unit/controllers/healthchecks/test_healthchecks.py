import contextlib
import threading
from dataclasses import MISSING, fields, replace
from unittest.mock import Mock

import pytest
from structlog.testing import capture_logs

from mcm.controllers.healthchecks import controller
from mcm.controllers.healthchecks.blueprint import blueprint, owner_id
from mcm.controllers.healthchecks.memory import Memory
from mcm.controllers.healthchecks.service import Claim, ServiceObject, parse
from mcm.driver import ConfigurationError, UnavailableError, hookimpl
from mcm.errors import Problem
from mcm.kube.resources import SERVICES
from mcm.operator import controllers
from mcm.runtime.clock import SystemClock
from mcm.runtime.ratelimit import RateLimits
from mcm.runtime.tasks import Tasks
from mcm.testing.fakes.clock import FakeClock
from mcm.testing.fakes.health_checks import FakeHealthChecks
from tests.support.healthchecks_scene import FINALIZER, LINK, OPT_IN, OWNER, Services, a_class
from tests.support.waiting import eventually


@pytest.fixture
def cloud():
    return FakeHealthChecks()


@pytest.fixture
def services(cloud):
    return Services(cloud, [a_class()], cloud.lock)


@pytest.fixture
def tasks():
    started = Tasks(SystemClock())
    yield started
    started.stop()
    started.join(30)


def kinds(cloud):
    """Such as "global shared" and "rule web"."""
    return sorted(f"{path.split('/')[0]} {path.split('-')[3]}" for path in cloud.resources())


def changes(cloud):
    made = []
    cloud.on_call(lambda verb, path: verb == "read" or made.append(f"{verb} {path.split('/')[0]}"))
    return made


def test_names_and_marks_never_change(services):
    services.add_local("a-service-with-a-very-long-name")
    service = parse(
        services.client.get(SERVICES, ServiceObject, "a-service-with-a-very-long-name", "default")
    )
    owner = owner_id("6f1c", "gcp:my-project europe-west1 kubernetes-io-cluster-shoot")

    shared, own = (blueprint(owner, service, claim) for claim in (Claim.SHARED_INTERNAL, Claim.OWN_INTERNAL))

    assert shared.check.name == shared.rule.name == "mcm-l4-90f776371b472cab-shared"
    assert own.check.name == own.rule.name == "mcm-l4-90f776371b472cab-a-service-with-a-ver-7f7d16dba1bba9e9"
    assert own.mark == "safety.mcm.internal/owner=90f776371b472cab"


def test_cluster_services_share_a_check_of_their_kind_and_one_rule(cloud, services):
    for name, kind in (("a", "internal"), ("b", "internal"), ("c", "external"), ("bystander", None)):
        services.add(name, kind)

    services.settle()

    assert kinds(cloud) == ["global shared", "regional shared", "rule shared"]
    assert services.link("a") == services.link("b") != services.link("c")
    assert [services.claims(name) for name in "ac"] == [["shared-internal"], ["shared-external"]]
    assert services.events("a", "HealthCheckReady") == [f"Its health check is {services.link('a')}"]
    assert services.annotations("bystander") == {}
    assert services.states() == {"ready": 3}


def test_an_unchanged_world_causes_no_writes(cloud, services):
    services.add("a")
    services.add_local("b")
    services.add("c", "yes")
    services.run()
    made, writes = changes(cloud), services.client.writes

    services.run()

    assert (made, services.client.writes) == ([], writes)


def test_a_shared_check_is_not_read_once_for_each_of_its_users(cloud, services):
    for number in range(40):
        services.add(f"web{number}")
    services.settle()
    reads = []
    cloud.on_call(lambda verb, path: reads.append(path))

    services.settle()

    assert 0 < len(reads) <= 8


def test_shared_resources_go_with_their_last_user(cloud, services):
    services.add("a")
    services.add("b")
    services.settle()

    services.delete("a")
    services.settle()
    assert (services.get("a"), kinds(cloud)) == (None, ["global shared", "rule shared"])

    services.delete("b")
    services.settle()
    assert (services.get("b"), kinds(cloud), services.states()) == (None, [], {})


def test_users_that_leave_together_leave_nothing(cloud, services):
    for number in range(12):
        services.add(f"web{number}", ("internal", "external")[number % 2])
    services.settle()

    for number in range(12):
        services.delete(f"web{number}")
    services.settle()

    assert kinds(cloud) == []


def test_a_user_that_lost_its_finalizer_still_counts(cloud, services):
    services.add("leaver")
    services.add("stripped")
    services.settle()
    services.drop_finalizers("stripped")
    services.delete("leaver")
    made = changes(cloud)

    services.settle()

    assert (made, services.get("leaver"), services.claims("stripped")) == ([], None, ["shared-internal"])


def test_a_newcomer_inherits_the_check_even_if_it_leaves_before_its_turn(cloud, services):
    services.add("leaver")
    services.settle()
    services.delete("leaver")
    reads = iter([lambda: services.add("newcomer")])
    services.client.on_call(lambda verb, kind: verb == "get" and next(reads, lambda: None)())

    services.settle()
    assert (kinds(cloud), services.get("leaver")) == (["global shared", "rule shared"], None)

    services.delete("newcomer")
    services.settle()
    assert kinds(cloud) == []


def test_a_service_that_changes_its_mind_in_time_keeps_its_check(cloud, services):
    services.add_local("stays")
    services.add_local("goes", port=31001)
    services.settle()
    services.delete("goes")
    services.settle()
    services.annotate("stays", OPT_IN, None)
    made = changes(cloud)

    def opt_in_again(verb, kind):
        if verb == "get" and not busy:
            busy.append(True)
            if services.link("stays") is None:
                services.annotate("stays", OPT_IN, "internal")
            busy.clear()

    busy = []
    services.client.on_call(opt_in_again)
    services.settle()

    assert (made, kinds(cloud)) == ([], ["global stays", "rule stays"])


@pytest.mark.parametrize(
    "leave",
    [lambda s: s.annotate("web", OPT_IN, None), lambda s: s.edit("web", type="ClusterIP")],
    ids=["opts out", "changes type"],
)
def test_a_service_that_leaves_keeps_only_what_others_put_on_it(cloud, services, leave):
    services.add("web", metadata={"finalizers": ["example.com/other"]})
    services.settle()

    leave(services)
    services.run()

    assert (kinds(cloud), services.claims("web")) == ([], ["example.com/other"])
    assert services.annotations("web").keys() <= {OPT_IN}


def test_a_change_of_policy_makes_and_publishes_the_new_before_the_old_goes(cloud, services):
    services.add("web")
    services.settle()
    old, made = services.link("web"), changes(cloud)
    cloud.set_in_use(old)

    services.edit("web", externalTrafficPolicy="Local", healthCheckNodePort=31000)
    assert "is in use" in services.run()[0]
    assert made == ["create rule", "create global", "delete global"]
    assert cloud.resources()[services.link("web")].port == 31000
    assert len(services.events("web", "HealthCheckReady")) == 2

    cloud.set_in_use()
    services.settle()
    assert (kinds(cloud), services.claims("web")) == (["global web", "rule web"], ["own-internal"])

    services.edit("web", externalTrafficPolicy="Cluster", healthCheckNodePort=None)
    services.settle()
    assert (kinds(cloud), services.link("web")) == (["global shared", "rule shared"], old)


@pytest.mark.parametrize("add", [Services.add, Services.add_local])
def test_a_change_from_internal_to_external_keeps_the_rule(cloud, services, add):
    add(services, "web")
    services.settle()
    made = changes(cloud)

    services.annotate("web", OPT_IN, "external")
    services.settle()

    assert made == ["create regional", "delete global"]


def test_a_check_in_use_keeps_its_rule_and_the_finalizer(cloud, services):
    services.add("web")
    services.settle()
    cloud.set_in_use(services.link("web"))
    services.delete("web")

    assert len(services.run()) == len(services.run()) == 1
    assert (kinds(cloud), services.states()) == (["global shared", "rule shared"], {"waiting": 1})
    assert len(services.events("web", "HealthCheckInUse")) == 1

    cloud.set_in_use()
    services.settle()
    assert (kinds(cloud), services.get("web")) == ([], None)


def test_the_rule_stays_for_a_check_that_was_abandoned(cloud, services):
    services.add("a", "internal")
    services.add("b", "external")
    services.settle()
    services.drop_finalizers("a")
    services.delete("a")
    services.delete("b")

    services.settle()

    assert kinds(cloud) == ["global shared", "rule shared"]


class Crash(BaseException):
    pass


@pytest.mark.parametrize("deleted_meanwhile", [False, True])
def test_a_crash_at_any_call_leaks_nothing(deleted_meanwhile):
    for fatal in range(1000):
        cloud = FakeHealthChecks()
        services = Services(cloud, [a_class()], cloud.lock)
        services.add("web")
        services.settle()
        services.edit("web", externalTrafficPolicy="Local", healthCheckNodePort=31000)
        calls = iter(range(fatal, -1, -1))

        def crash(*_, calls=calls):
            if next(calls, None) == 0:
                raise Crash

        cloud.on_call(crash)
        services.client.on_call(crash)
        with contextlib.suppress(Crash):
            services.run()
        survived = bool(list(calls))
        if deleted_meanwhile:
            services.delete("web")

        assert services.controller().run_once() == []
        assert kinds(cloud) == ([] if deleted_meanwhile else ["global web", "rule web"])
        if survived:
            break
    assert fatal > 15


def test_repairs_drift_and_keeps_what_an_operator_made_larger(cloud, services):
    services.add("web")
    services.settle()
    link = services.link("web")
    good = cloud.resources()
    patient = replace(good[link], interval=30, timeout=5, description=f"{good[link].description} Ask ops.")
    cloud.put(replace(patient, port=80, unhealthy_after=1))
    cloud.remove(link.replace("global", "rule"))

    services.settle()

    assert cloud.resources() == good | {link: patient}


def test_never_touches_what_it_did_not_create(cloud, services):
    services.add_local("taken")
    services.add_local("ours", port=31001)
    services.settle()
    link = services.link("taken")
    cloud.put(replace(cloud.resources()[link], description="Somebody else's.", port=80))
    theirs = {path: each for path, each in cloud.resources().items() if "-taken-" in path}

    (problem,) = services.run()
    assert problem.startswith("Service default/taken: global health check mcm-l4-")
    assert "was not made by mcm" in services.events("taken", "HealthCheckFailed")[0]

    services.delete("taken")
    services.delete("ours")
    services.settle()
    assert (cloud.resources(), services.get("taken")) == (theirs, None)


def test_a_rule_that_it_did_not_create_outlasts_the_check(cloud, services):
    services.add("web")
    services.settle()
    cloud.put(replace(cloud.resources()[services.link("web").replace("global", "rule")], description=""))

    services.delete("web")
    services.settle()

    assert kinds(cloud) == ["rule shared"]


def test_clusters_with_one_project_and_tag_do_not_share(cloud, services):
    twin = Services(cloud, [a_class()], cloud.lock)
    for each in (services, twin):
        each.add("web")
        each.settle()

    services.delete("web")
    services.settle()

    assert kinds(cloud) == ["global shared", "rule shared"]
    assert twin.link("web") in cloud.resources()


def test_a_service_served_from_elsewhere_is_left_alone_until_handed_over(cloud, services):
    services.add("web")
    services.settle()
    elsewhere = FakeHealthChecks("elsewhere")
    moved = Services(elsewhere, [a_class()], elsewhere.lock, services.client)

    assert f"remove the annotation {OWNER}" in moved.run()[0]
    assert kinds(elsewhere) == []

    services.annotate("web", OWNER, None)
    moved.settle()
    assert services.link("web") in elsewhere.resources()


def test_annotations_copied_from_another_cluster_are_replaced(cloud, services):
    services.add("web", metadata={"annotations": {OPT_IN: "internal", OWNER: "f00", LINK: "theirs"}})

    services.settle()

    assert services.link("web") in cloud.resources()


@pytest.mark.parametrize(
    ("kind", "spec", "reason", "cause"),
    [
        ("true", {}, "InvalidHealthCheck", "set it to internal or external"),
        ("internal", {"type": "NodePort"}, "InvalidHealthCheck", "is of type NodePort"),
        ("internal", {"externalTrafficPolicy": "Local"}, "InvalidHealthCheck", "no healthCheckNodePort"),
        ("internal", {"ipFamilies": ["IPv6"]}, "IPv6NotSupported", "IPv4 only"),
    ],
)
def test_an_invalid_service_gets_one_event_and_the_others_carry_on(
    cloud, services, kind, spec, reason, cause
):
    services.add("bad", kind, **spec)
    services.add_local("good")

    services.run()
    (problem,) = services.run()

    (event,) = services.events("bad", reason)
    assert cause in event and cause in problem
    assert (kinds(cloud), services.claims("bad")) == (["global good", "rule good"], [])
    assert services.states() == {"ready": 1, "invalid": 1}


def test_a_slip_in_the_annotation_costs_a_service_nothing(cloud, services):
    services.add("slip")
    services.add("leaver")
    services.add_local("own")
    services.settle()
    link = services.link("slip")

    services.annotate("slip", OPT_IN, "Internal")
    services.delete("leaver")
    services.delete("own")
    services.run()

    assert (kinds(cloud), services.link("slip")) == (["global shared", "rule shared"], link)


def test_a_dual_stack_service_gets_its_ipv4_check_and_an_event(cloud, services):
    services.add("web", ipFamilies=["IPv6", "IPv4"])

    services.settle()

    assert services.link("web") in cloud.resources()
    assert len(services.events("web", "IPv6NotSupported")) == 1


def test_nothing_shared_goes_while_its_users_cannot_be_listed(cloud, services):
    services.add("web")
    services.add_local("own")
    services.settle()
    services.delete("web")
    services.delete("own")
    lists = []

    def fail_later_lists(verb, kind):
        if verb == "list":
            lists.append(kind)
            if len(lists) > 1:
                services.client.fail("list", "Service")

    services.client.on_call(fail_later_lists)

    assert len(services.run()) == 1
    assert kinds(cloud) == ["global shared", "rule shared"]


def test_asks_for_a_refusal_before_each_change(cloud, services):
    services.add("web")
    services.settle()
    services.delete("web")
    cloud.on_call(lambda verb, path: verb == "delete" and setattr(services, "refusal", "the lease is lost"))

    (problem,) = services.run()

    assert problem.endswith("was not deleted: the lease is lost")
    assert (kinds(cloud), services.claims("web")) == (["rule shared"], ["shared-internal"])


def test_a_dry_run_says_what_it_would_do_and_does_nothing(cloud, services):
    services.add("moves")
    services.add_local("goes")
    services.settle()
    services.annotate("moves", OPT_IN, "external")
    services.delete("goes")
    made, writes = changes(cloud), services.client.writes

    with capture_logs() as logs:
        assert services.controller(dry_run=True).run_once() == []

    assert (made, services.client.writes) == ([], writes)
    said = [(log["event"], log["object"].split(" mcm-l4-")[0]) for log in logs if "mcm-l4-" in log["object"]]
    assert sorted(said) == [
        ("dry run: would create", "regional health check"),
        ("dry run: would delete", "firewall rule"),
        ("dry run: would delete", "global health check"),
        ("dry run: would delete", "global health check"),
    ]


def test_secrets_stay_out_of_problems_and_events(cloud, services):
    services.classes = [a_class(secret={"key": b"hunter2-hunter2"})]
    services.add("web")

    def leak(verb, path):
        raise UnavailableError("rejected hunter2-hunter2")

    cloud.on_call(leak)

    assert services.run() == ["Service default/web: MachineClass shoot/pool: rejected [redacted]"]
    assert services.events("web", "HealthCheckFailed") == ["MachineClass shoot/pool: rejected [redacted]"]


class ByClassName:
    @hookimpl
    def mcm_health_check_driver(self, machine_class):
        if machine_class.name == "broken":
            raise ConfigurationError("has no zone")
        return FakeHealthChecks(machine_class.name) if machine_class.provider == "Fake" else None


@pytest.mark.parametrize(
    ("classes", "cause"),
    [
        ([a_class(provider="AWS")], "namespace shoot: has no MachineClass whose driver makes health checks"),
        ([Problem("MachineClass shoot/x", "has no Secret")], "MachineClass shoot/x: has no Secret"),
        ([a_class("broken")], "MachineClass shoot/broken: has no zone"),
        ([a_class("a"), a_class("b")], "MachineClass shoot/b: is in b, but MachineClass shoot/a is in a"),
    ],
)
def test_without_one_clear_place_nothing_is_claimed_or_let_go(classes, cause):
    services = Services(ByClassName(), classes, threading.Lock())
    services.settle()
    services.add("new")
    services.add("old", metadata={"finalizers": [f"{FINALIZER}own-internal"]})
    services.delete("old")

    assert [cause in problem for problem in services.run()] == [True, True]
    assert (services.claims("new"), services.claims("old")) == ([], ["own-internal"])


def test_unshared_work_takes_no_lock_and_does_not_queue_behind_it(cloud, services, tasks):
    shared = [f"web{number}" for number in range(4)]
    for name in shared:
        services.add(name)
    with cloud.lock:
        services.controller().start(tasks)
        eventually(lambda: all(map(services.claims, shared)))

        services.add_local("own")
        eventually(lambda: services.link("own"))
        assert kinds(cloud) == ["global own", "rule own"]
        services.delete("own")
        eventually(lambda: services.get("own") is None)
        assert kinds(cloud) == []

    eventually(lambda: all(map(services.link, shared)))


def test_production_gives_every_cluster_the_lock_of_its_process(monkeypatch):
    locks = []
    monkeypatch.setattr(controllers, "L4HealthChecks", lambda context, lock, **_: locks.append(lock))
    required = [each.name for each in fields(controllers.Shared) if each.default_factory is MISSING]
    first, second = (controllers.Shared(**dict.fromkeys(required, Mock())) for _ in range(2))

    for shared in (first, first, second):
        controllers.CONTROLLERS["l4-health-checks"].build(shared, Mock(), Mock())

    assert locks[0] is locks[1] is not locks[2]


def test_each_fake_has_its_own_lock(cloud, services):
    services.add("web")

    with FakeHealthChecks().lock:
        services.settle()

    assert services.link("web") in cloud.resources()


def test_repairs_drift_each_period_and_retries_a_deletion(cloud, services, tasks):
    services.add("web")
    services.controller(period=0.05).start(tasks)
    link = eventually(lambda: services.link("web"))

    cloud.remove(link)
    eventually(lambda: link in cloud.resources())

    cloud.set_in_use(link)
    services.delete("web")
    eventually(lambda: services.states() == {"waiting": 1})
    cloud.set_in_use()
    eventually(lambda: services.get("web") is None and services.states() == {})
    assert kinds(cloud) == []


def test_a_failure_is_retried_without_waiting_for_the_period(cloud, services, tasks):
    failures = [UnavailableError("down")] * 2

    def fail(verb, path):
        if failures:
            raise failures.pop()

    cloud.on_call(fail)
    services.add("web")

    services.controller().start(tasks)

    assert eventually(lambda: services.link("web")) in cloud.resources()


def test_a_service_restored_with_its_finalizer_and_link_gets_its_check_back(cloud, services, tasks):
    services.add("web")
    services.controller().start(tasks)
    link = eventually(lambda: services.link("web"))
    saved = {key: services.get("web")["metadata"][key] for key in ("annotations", "finalizers")}
    services.delete("web")
    eventually(lambda: services.get("web") is None and services.states() == {})
    assert kinds(cloud) == []

    services.add("web", metadata=saved)

    eventually(lambda: services.states() == {"ready": 1})
    assert cloud.resources().keys() == {link, link.replace("global", "rule")}


@pytest.mark.parametrize("add", [Services.add, Services.add_local])
@pytest.mark.parametrize("kind", ["global", "rule"])
def test_a_deletion_that_failed_and_takes_effect_later_is_made_good(
    cloud, services, tasks, monkeypatch, add, kind
):
    monkeypatch.setattr(controller, "_CACHE_SECONDS", 0.05)
    add(services, "web")
    services.settle()
    good = cloud.resources().keys()
    doomed = services.link("web").replace("global", kind)

    def no_answer(verb, path):
        if (verb, path) == ("delete", doomed):
            raise UnavailableError("the operation is not done")

    cloud.on_call(no_answer)
    services.annotate("web", OPT_IN, None)
    services.controller().start(tasks)
    eventually(lambda: services.states() == {"failed": 1})
    services.annotate("web", OPT_IN, "internal")
    eventually(lambda: services.states() == {"ready": 1})

    # Twice, since the echo of the link's write brings one more look anyway.
    for _ in range(2):
        cloud.remove(doomed)
        eventually(lambda: cloud.resources().keys() == good)


def test_a_failed_deletion_is_forgotten_after_a_while():
    clock = FakeClock()
    memory = Memory(clock.monotonic)
    memory.note_failed_deletion("doomed")
    assert (memory.may_be_deleted("doomed"), memory.may_be_deleted("other")) == (True, False)

    clock.advance(601)

    assert not memory.may_be_deleted("doomed")


def test_calls_are_rate_limited_and_counted_and_a_refusal_during_the_wait_stops_a_change(cloud, services):
    clock = FakeClock()
    services.rates = RateLimits(clock, 1)
    clock.sleep = lambda seconds: setattr(services, "refusal", "the lease lapsed")
    services.add("web")

    (problem,) = services.controller().run_once()

    assert problem.message.endswith("was not created: the lease lapsed")
    assert kinds(cloud) == []
    calls = next(each for each in services.metrics.collect() if each.name == "mcm_safety_driver_calls")
    succeeded = {each.labels["call"] for each in calls.samples if each.labels["result"] == "ok"}
    assert succeeded == {"read_firewall_rule", "read_health_check"}
