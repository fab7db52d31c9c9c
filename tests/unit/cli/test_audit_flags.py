"""Slips in the flags that choose a place or protect a cluster, which an audit and a sweep share."""

import json
import os
from types import SimpleNamespace

import pytest
import typer
from typer.testing import CliRunner

from mcm.cli import audit_flags
from mcm.cli.subcommands.audit import audit
from mcm.cli.subcommands.sweep import sweep
from mcm.cloud.plugins import Plugins
from mcm.driver import Charge, PermissionDeniedError, hookimpl
from mcm.errors import Failure
from mcm.sources.connection import ConnectionOptions
from mcm.testing import FakeInventory

DELETE_OLD = ("--cluster=old", "--confirm=old", "--now", "--include=all", "--prices=none")
NO_WITNESS = "--kubeconfig=none"


@pytest.fixture
def cloud(monkeypatch):
    cloud = FakeInventory()
    cloud.add("vm", "a", "old", network="net-1")
    monkeypatch.setattr(Plugins, "discover", lambda: Plugins({"fake": cloud}))
    monkeypatch.setenv("KUBECONFIG", os.devnull)
    for name in ("gc.set_threshold", "gc.freeze"):  # An audit tunes the collector for its whole process.
        monkeypatch.setattr(name, lambda *_: None)
    return cloud


def run(command, *flags):
    app = typer.Typer()
    app.command()(command)
    return CliRunner().invoke(app, ["--provider=fake", *flags], catch_exceptions=False)


def test_known_takes_a_list_with_commas(cloud):
    refused = run(sweep, *DELETE_OLD, NO_WITNESS, "--known=web, old")
    assert (refused.exit_code, cloud.changes) == (1, [])

    assert run(sweep, *DELETE_OLD, NO_WITNESS, "--known=web,old-2").exit_code == 0
    assert not cloud.resources


def test_a_check_after_a_teardown_takes_a_list_with_commas(cloud):
    flags = "--fail-on=unknown-cluster", "--prices=none"

    assert run(audit, "--cluster=web,old", *flags).exit_code == 3
    assert run(audit, "--cluster=web,old-2", *flags).exit_code == 0


TEARDOWN = "--cluster=gone", "--fail-on=unknown-cluster,orphan,unattached", "--prices=none"


@pytest.mark.parametrize("kind", ["nat-gateway", "network", "snapshot"])
def test_a_check_after_a_teardown_fails_for_any_kind_that_is_left(cloud, kind):
    cloud.add(kind, "left", "gone")

    assert run(audit, *TEARDOWN).exit_code == 3


@pytest.mark.parametrize("fields", [{"shared": True}, {"clusters": ("gone", "old")}, {"attached_to": ("a",)}])
def test_a_shared_address_with_a_stale_mark_is_shown_and_fails_no_check(cloud, fields):
    cloud.add("ip", "egress", "gone", **fields)

    result = run(audit, *TEARDOWN, "--known=old", "--output=json")

    assert result.exit_code == 0
    assert [(each["id"], each["finding"]) for each in json.loads(result.stdout)["resources"]] == [
        ("egress", "shared")
    ]


def test_a_check_does_not_pass_because_the_managed_service_could_not_be_asked(cloud):
    cloud.managed_service = "EKS"
    cloud.add("vm", "karpenter", "gone", managed_by="EKS")
    assert run(audit, *TEARDOWN).exit_code == 3

    cloud.fail("list_managed_clusters", PermissionDeniedError("denied"), times=None)
    check, plain = run(audit, *TEARDOWN), run(audit)

    assert (check.exit_code, plain.exit_code) == (1, 0)
    assert "managed (EKS, not checked)" in plain.stdout and "EKS did not say" in check.stderr


class Organisation:
    """A plugin with three accounts, of which `locked` refuses the role."""

    def __init__(self):
        self.accounts = {name: FakeInventory(name) for name in ("dev", "locked", "prod")}
        self.accounts["locked"].fail("account_id", PermissionDeniedError("no such role"), times=None)
        for name, team in (("dev", "blue"), ("prod", "../Red")):
            self.accounts[name].prices = {"small": 70.0}
            self.accounts[name].add(
                "vm", f"{name}-vm", "old", charges=(Charge("small"),), tags={"team": team}
            )

    @hookimpl
    def mcm_accounts(self, provider, role_name):
        return list(self.accounts)

    @hookimpl
    def mcm_inventory(self, account, role_name):
        return self.accounts[account] if role_name == "audit" else None


@pytest.fixture
def organisation(cloud, monkeypatch, tmp_path):
    organisation = Organisation()
    monkeypatch.setattr(Plugins, "discover", lambda: Plugins({"fake": organisation}))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return organisation


def test_all_accounts_are_found_and_one_that_fails_hides_no_other(organisation):
    result = run(audit, "--all-accounts", "--role-name=audit", "--group-by=account", "--output=json")

    report = json.loads(result.stdout)
    assert (result.exit_code, report["failedAccounts"], report["total"]["partial"]) == (1, ["locked"], True)
    shares = [(each["value"], each["monthlyCost"], each["partial"]) for each in report["groups"]]
    assert shares == [("dev", 70, False), ("prod", 70, False)]


def test_all_accounts_needs_a_driver_that_can_find_them_and_no_named_account(cloud):
    assert "name each one with --account" in run(audit, "--all-accounts").stderr
    assert run(audit, "--all-accounts", "--account=dev").exit_code == 2


def test_a_weekly_job_gets_each_teams_markdown_and_the_report_for_next_week(organisation, tmp_path):
    flags = "--account=dev", "--account=prod", "--role-name=audit", "--group-by=tag:team"
    first, second = tmp_path / "1", tmp_path / "2"
    run(audit, *flags, f"--output-dir={first}")
    organisation.accounts["dev"].remove("dev-vm")

    assert run(audit, *flags, f"--output-dir={second}", f"--compare={first}/audit.json").exit_code == 0

    red, blue = (path.read_text() for path in sorted(second.glob("share-*.md")))
    assert "0 new, 1 gone, 0 changed; -70.00 USD a month" in blue and "prod-vm" not in blue
    assert "only team: ../Red" in red and "prod-vm" in red and "dev-vm" not in red
    assert "it is not empty" in run(audit, *flags, f"--output-dir={second}").stderr


def test_an_unset_variable_does_not_choose_the_loose_disks_of_two_namesakes(cloud):
    cloud.add("vm", "b", "old", network="net-2")
    cloud.add("disk", "loose", "old")

    assert (run(sweep, *DELETE_OLD, NO_WITNESS, "--network=").exit_code, cloud.changes) == (2, [])
    assert "--network=none" in run(sweep, *DELETE_OLD).stderr

    report = json.loads(run(sweep, *DELETE_OLD, NO_WITNESS, "--network=none", "-o", "json").stdout)
    assert cloud.changes == [("delete", "loose")]
    assert any("may belong to any" in each for each in report["warnings"])


def test_a_sweep_by_name_needs_the_default_kubeconfig_to_answer(cloud, tmp_path, monkeypatch):
    config = {
        "current-context": "seed",
        "contexts": [{"name": "seed", "context": {"cluster": "seed", "user": "me"}}],
        "clusters": [{"name": "seed", "cluster": {"server": "https://127.0.0.1:9"}}],
        "users": [{"name": "me", "user": {"token": "dummy"}}],
    }
    (tmp_path / "down").write_text(json.dumps(config))
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "down"))

    refused = run(sweep, *DELETE_OLD, "--probe-timeout=200ms")
    assert (refused.exit_code, cloud.changes) == (1, [])
    assert "cannot see that the cluster is gone" in refused.stderr

    missing = run(sweep, *DELETE_OLD, f"--kubeconfig={os.devnull}")
    assert (missing.exit_code, cloud.changes, "without a witness" in missing.stderr) == (1, [], True)
    assert run(sweep, *DELETE_OLD, NO_WITNESS).exit_code == 0
    assert not cloud.resources


@pytest.mark.parametrize("names", [["empty"], [os.devnull, "typo"]])
def test_an_audit_does_not_take_a_wrong_kubeconfig_variable_for_none(names, tmp_path, monkeypatch):
    (tmp_path / "empty").touch()
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(str(tmp_path / name) for name in names))

    with pytest.raises(Failure, match="correct the path"):
        audit_flags.connect_kubeconfigs(None, ConnectionOptions())
    assert audit_flags.connect_kubeconfigs([os.devnull], ConnectionOptions()) == {}


def test_include_takes_a_plugins_own_kind_and_no_misspelling(cloud):
    cloud.kinds = ("vm", "bucket")
    cloud.add("bucket", "logs", "old")
    flags = "--cluster=old", "--confirm=old", "--now", "--prices=none", NO_WITNESS

    misspelt = run(sweep, *flags, "--include=volume")
    assert (misspelt.exit_code, "'volume' is not one of" in misspelt.stderr, cloud.changes) == (2, True, [])

    report = run(sweep, *flags, "--include=bastion,bucket").stdout
    assert not cloud.resources and "Examined: vm, bucket\nNot examined: disk, nic," in report


def test_a_read_only_inventory_is_refused_before_the_question(cloud, monkeypatch):
    members = "lists_by_region", "account_id", "list_regions", "list_resources", "list_prices"
    read_only = SimpleNamespace(**{name: getattr(cloud, name) for name in members})
    monkeypatch.setattr(Plugins, "ask", lambda *_, **__: read_only)

    refused = run(sweep, "--cluster=old", NO_WITNESS)

    assert (refused.exit_code, refused.stdout, "can only list it" in refused.stderr) == (1, "", True)
