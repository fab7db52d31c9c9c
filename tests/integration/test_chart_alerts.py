"""The alert rules and the dashboard's queries, checked by promtool. `make test-alerts` runs these."""

import re
import subprocess
from typing import NamedTuple

import pytest
import yaml

from tests.integration.chart import EVERYTHING, MONITORED, alerts, only, panel_queries, render

pytestmark = pytest.mark.promtool

SHOOT = {"cluster": "shoot"}


class Case(NamedTuple):
    alert: str
    metric: str
    labels: dict
    minutes: int
    """How long the bad value lasts before the alert fires."""
    good: str = "0"
    bad: str = "1"
    unsaid: tuple = ()
    """Labels that the alert leaves out."""


CASES = [
    Case("McmNoLeader", "leader", {}, 10, good="1", bad="0"),
    Case("McmLeaderStalled", "leader_stalls_total", {}, 0),
    Case("McmControlFrozen", "frozen", {}, 5),
    Case("McmTargetFrozen", "frozen", SHOOT, 15),
    Case("McmControllerConflict", "controller_conflict", SHOOT, 15),
    Case("McmDiscoveryFailing", "discovery_errors", {}, 15),
    Case("McmNoClusters", "clusters", {}, 60, good="1", bad="0"),
    Case("McmBreakerTripped", "breaker_tripped", SHOOT, 1),
    Case("McmVMsUnreachable", "records", SHOOT | {"state": "Unreachable"}, 15, unsaid=("state",)),
    Case("McmListingStale", "last_good_pass_timestamp_seconds", SHOOT | {"scope": "s"}, 15, "0+60", "0"),
    Case("McmPassFailing", "pass_errors", SHOOT, 30),
    Case("McmDeletionBlocked", "blocked", SHOOT, 120),
    Case("McmLongPause", "pause_start_timestamp_seconds", SHOOT, 60, bad="3600"),
    Case("McmOldSuspect", "oldest_suspect_timestamp_seconds", SHOOT, 135, bad="3600"),
    Case("McmVMsUnrecorded", "unrecorded_vms", SHOOT, 15),
    Case("McmDeletionFailing", "records", SHOOT | {"state": "DeleteFailed"}, 30, unsaid=("state",)),
    Case("McmVMsHeld", "vms", SHOOT | {"verdict": "hold", "reason": "LiveNode"}, 120, unsaid=("verdict",)),
    Case("McmAwaitingApproval", "records", SHOOT | {"state": "AwaitingApproval"}, 60, unsaid=("state",)),
    Case("McmFalseAlarm", "reclaimed_vms_total", SHOOT, 0),
    Case("McmTerminatingMachineLocked", "terminating_machines_locked", SHOOT, 5),
    Case("McmVMsNotLocked", "vm_locks", SHOOT | {"state": "unlocked"}, 15, unsaid=("state",)),
    Case("McmVMsUnlockable", "vm_locks", SHOOT | {"state": "unlockable"}, 60, unsaid=("state",)),
    Case("McmLocksLeftBehind", "locks_left_behind_total", {}, 0),
    Case("McmLockListingFailing", "lock_listing_errors", SHOOT, 15),
    Case("McmMachineSetFrozen", "machine_sets_frozen", SHOOT, 30),
    Case(
        "McmOvershootingFailing", "guard_problems", SHOOT | {"guard": "overshooting"}, 30, unsaid=("guard",)
    ),
    Case(
        "McmUnmanagedNodesFailing",
        "guard_problems",
        SHOOT | {"guard": "unmanaged-nodes"},
        30,
        unsaid=("guard",),
    ),
    Case("McmReadinessRuleInvalid", "readiness_rule_invalid", SHOOT | {"rule": "net"}, 5),
    Case("McmReadinessNodesFailing", "readiness_failed_nodes", SHOOT | {"rule": "net", "reason": "r"}, 15),
    Case("McmHealthChecksFailing", "l4_services", SHOOT | {"state": "failed"}, 15),
]


@pytest.fixture(scope="module")
def objects():
    """The ages are short, because promtool evaluates every minute up to them."""
    ages = {"enabled": True, "pauseHours": 1, "suspectHours": 2}
    return render(EVERYTHING | {"monitoring": MONITORED | {"alerts": ages}})


def promtool(*arguments):
    result = subprocess.run(["promtool", *map(str, arguments)], capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stdout + result.stderr


def selector(name, labels):
    pairs = {"namespace": "home", "job": "mcm"} | labels
    return name + "{" + ", ".join(f'{label}="{value}"' for label, value in pairs.items()) + "}"


def series(metric, values, **labels):
    return {"series": selector(f"mcm_safety_{metric}", {"pod": "a"} | labels), "values": values}


@pytest.fixture
def check(objects, tmp_path):
    """Takes series with a value a minute, and for some minutes the alerts that fire then, and no others."""
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump(only(objects, "PrometheusRule")["spec"]))

    def firing(name, labels):
        severity = alerts(objects)[name]["labels"]["severity"]
        labels = labels | {"alertname": name, "alertstate": "firing", "severity": severity}
        return {"labels": selector("ALERTS", labels), "value": 1}

    def check(inputs, expected, *, leader=True, **more):
        queries = [
            {
                "expr": 'ALERTS{alertstate="firing"}',
                "eval_time": f"{minute}m",
                "exp_samples": [firing(*each) for each in names],
            }
            for minute, names in expected.items()
        ]
        inputs = [*inputs, *([series("leader", "1x300", pod="leader")] if leader else [])]
        test = {"interval": "1m", "input_series": inputs, "promql_expr_test": queries, **more}
        file = {"rule_files": ["rules.yaml"], "evaluation_interval": "1m", "tests": [test]}
        (tmp_path / "test.yaml").write_text(yaml.safe_dump(file))
        promtool("test", "rules", tmp_path / "test.yaml")

    return check


@pytest.mark.parametrize("label", ["cluster", "mcm_cluster"])
def test_rules_and_panels_are_valid(label, tmp_path):
    objects = render(EVERYTHING | {"monitoring": MONITORED | {"clusterLabel": label}})
    panels = [{"record": f"panel:{n}", "expr": query} for n, query in enumerate(panel_queries(objects))]
    groups = [*only(objects, "PrometheusRule")["spec"]["groups"], {"name": "panels", "rules": panels}]
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump({"groups": groups}))

    promtool("check", "rules", tmp_path / "rules.yaml")


def test_each_alert_has_a_case_and_names_only_labels_that_it_has(objects):
    rules = alerts(objects)
    assert [case.alert for case in CASES] == list(rules)
    for case in CASES:
        named = re.findall(r"\$labels\.(\w+)", str(rules[case.alert]["annotations"]))
        assert set(named) <= case.labels.keys() - set(case.unsaid), case.alert


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.alert)
def test_an_alert_fires_after_its_time_and_only_for_its_release(case, check):
    start = 60
    inputs = [
        series(case.metric, f"{case.good}x{start - 1} {case.bad}x200", **case.labels),
        series(case.metric, f"{case.good}x{start - 31} {case.bad}x200", **case.labels, job="another"),
        series(case.metric, f"{case.good}x300", **case.labels, namespace="another"),
    ]
    labels = {label: value for label, value in case.labels.items() if label not in case.unsaid}

    due = start + case.minutes
    check(inputs, {due - 1: [], due: [(case.alert, labels)]}, leader=case.metric != "leader")


def test_no_series_at_all_is_no_leader(check):
    check([], {10: [("McmNoLeader", {})]}, leader=False)


def test_a_change_of_leader_does_not_reset_an_alert(check):
    inputs = [
        series("pass_errors", "1x19 stale", pod="old", **SHOOT),
        series("pass_errors", "_x20 1x20", pod="new", **SHOOT),
    ]
    check(inputs, {30: [("McmPassFailing", SHOOT)]})


def test_a_listing_is_stale_half_an_hour_after_its_last_success(check):
    inputs = [series("last_good_pass_timestamp_seconds", "600x100", scope="s", **SHOOT)]
    check(inputs, {55: [], 56: [("McmListingStale", SHOOT | {"scope": "s"})]})


def test_an_outage_is_one_alert_and_hides_no_other_clusters(check):
    inputs = [series(each, "1x200", **SHOOT) for each in ("frozen", "blocked", "pass_errors")]
    other = series("pass_errors", "1x200", cluster="other")

    check([*inputs, series("frozen", "1x200")], {150: [("McmControlFrozen", {})]})
    check(
        [*inputs, other, series("frozen", "0x200")],
        {150: [("McmTargetFrozen", SHOOT), ("McmPassFailing", {"cluster": "other"})]},
    )


def test_a_pause_is_one_alert_and_hides_no_other_clusters(check):
    since = ("pause_start_timestamp_seconds", "oldest_suspect_timestamp_seconds")
    inputs = [series(each, "1x200", **SHOOT) for each in ("paused", "blocked", *since)]
    other = {"cluster": "other"}
    inputs += [series("blocked", "1x200", **other), series("paused", "0x200", **other)]

    check(inputs, {150: [("McmLongPause", SHOOT), ("McmDeletionBlocked", other)]})


def test_a_timestamp_of_zero_means_none_and_does_not_alert(check):
    since = ("pause_start_timestamp_seconds", "oldest_suspect_timestamp_seconds")
    check([series(each, "0x200", **SHOOT) for each in since], {150: []})


def test_a_deletion_that_is_retried_still_alerts_and_one_that_then_works_does_not(check):
    inputs = [
        series("records", "1x9 0x4 1x40", state="DeleteFailed", **SHOOT),
        series("records", "1x9 0x40", state="DeleteFailed", cluster="mended"),
    ]
    check(inputs, {30: [("McmDeletionFailing", SHOOT)]})


def test_the_breakers_alert_warns_of_gardeners_collector_only_for_gardener(check):
    gardener = (
        " Gardener's own orphan collector is not restrained by this breaker, and can delete those of"
        " these VMs that are not locked: stop machine-controller-manager if they are wanted."
    )
    warnings = {"shoot": gardener, "team/prod": ""}
    expected = [
        {
            "exp_labels": {"cluster": cluster, "namespace": "home", "job": "mcm", "severity": "critical"},
            "exp_annotations": {
                "summary": "So many VMs have no Machine that mcm has stopped deleting.",
                "description": f"Machines of {cluster} may have been lost. "
                f"Find out before you approve anything.{warning}",
            },
        }
        for cluster, warning in warnings.items()
    ]
    inputs = [series("breaker_tripped", "1x5", cluster=cluster) for cluster in warnings]

    check(
        inputs,
        {0: []},
        alert_rule_test=[{"eval_time": "2m", "alertname": "McmBreakerTripped", "exp_alerts": expected}],
    )
