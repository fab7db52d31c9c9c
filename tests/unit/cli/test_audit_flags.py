"""Slips in the flags that choose a place or protect a cluster, which an audit and a sweep share."""

import json
import os

import pytest
import typer
from typer.testing import CliRunner

from mcm.cli import audit_flags
from mcm.cli.subcommands.audit import audit
from mcm.cli.subcommands.sweep import sweep
from mcm.cloud.plugins import Plugins
from mcm.errors import Failure
from mcm.sources.connection import ConnectionOptions
from mcm.testing import FakeInventory

DELETE_OLD = ("--cluster=old", "--confirm=old", "--now", "--leftovers")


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
    refused = run(sweep, *DELETE_OLD, "--known=web, old")
    assert (refused.exit_code, cloud.changes) == (1, [])

    assert run(sweep, *DELETE_OLD, "--known=web,old-2").exit_code == 0
    assert not cloud.resources


def test_a_check_after_a_teardown_takes_a_list_with_commas(cloud):
    flags = "--fail-on=unknown-cluster", "--prices=none"

    assert run(audit, "--cluster=web,old", *flags).exit_code == 3
    assert run(audit, "--cluster=web,old-2", *flags).exit_code == 0


def test_an_unset_variable_does_not_choose_the_loose_disks_of_two_namesakes(cloud):
    cloud.add("vm", "b", "old", network="net-2")
    cloud.add("disk", "loose", "old")

    assert (run(sweep, *DELETE_OLD, "--network=").exit_code, cloud.changes) == (2, [])
    assert "--network=none" in run(sweep, *DELETE_OLD).stderr

    report = json.loads(run(sweep, *DELETE_OLD, "--network=none", "-o", "json").stdout)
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

    assert (run(sweep, *DELETE_OLD, "--kubeconfig=none").exit_code, cloud.changes) == (1, [])
    assert run(sweep, *DELETE_OLD, f"--kubeconfig={os.devnull}").exit_code == 0
    assert not cloud.resources


@pytest.mark.parametrize("names", [["empty"], [os.devnull, "typo"]])
def test_an_audit_does_not_take_a_wrong_kubeconfig_variable_for_none(names, tmp_path, monkeypatch):
    (tmp_path / "empty").touch()
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(str(tmp_path / name) for name in names))

    with pytest.raises(Failure, match="correct the path"):
        audit_flags.connect_kubeconfigs(None, ConnectionOptions())
    assert audit_flags.connect_kubeconfigs([os.devnull], ConnectionOptions()) == {}
