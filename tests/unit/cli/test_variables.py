from importlib.metadata import EntryPoint

import pytest
import typer

from mcm.cli.command import load_command
from mcm.cli.commands import COMMANDS
from mcm.cloud.plugins import Plugins


@pytest.fixture
def run(monkeypatch):
    """Runs a command up to its own function, and returns what that would get."""
    # A command otherwise changes these for the whole process.
    monkeypatch.setattr("mcm.runtime.logs.configure_logs", lambda _: None)
    monkeypatch.setattr("gc.freeze", lambda: None)

    def run(name, **variables):
        for variable, value in variables.items():
            monkeypatch.setenv(variable, value)
        command = load_command(next(each for each in COMMANDS if each.name == name))
        command.callback = lambda **parameters: parameters
        return command.invoke(command.make_context(name, []))

    return run


def refusal(run, command, **variables):
    with pytest.raises(typer.BadParameter) as raised:
        run(command, **variables)
    assert raised.value.exit_code == 2
    return raised.value.format_message()


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ("MCM_DRYRUN", "MCM_DRY_RUN"),
        ("mcm_dry_run", "MCM_DRY_RUN"),
        ("MCM_DELETION_MODE", "MCM_DELETION"),
        ("MCM_FAILON", "MCM_FAIL_ON"),
        ("MCM_AWS_IDENTITY_NAMESPACES", "MCM_AWS_IDENTITY_NAMESPACE"),
    ],
)
def test_a_misspelt_variable_is_refused_with_the_name_that_was_meant(run, given, meant):
    message = refusal(run, "run", **{given: "hunter2"})

    assert f"the variable {given}: mcm has no such variable; the nearest is {meant}." in message
    assert "hunter2" not in message


@pytest.mark.parametrize(
    "flag", ["yes", "confirm", "all", "now", "delete", "wait", "include", "leftovers", "undo", "for"]
)
def test_a_one_off_decision_is_not_taken_from_the_environment(run, flag):
    assert f"--{flag} is a decision for one run" in refusal(run, "sweep", **{f"MCM_{flag.upper()}": "true"})


def test_a_variable_cannot_waive_a_sweeps_look_at_the_cluster(run):
    assert "a decision for one run" in refusal(run, "sweep", MCM_KUBECONFIG="none")


def test_a_variable_that_contradicts_a_flag_is_named(run, monkeypatch):
    monkeypatch.setenv("MCM_NAMESPACE", "old")
    command = load_command(next(each for each in COMMANDS if each.name == "pause"))

    with pytest.raises(typer.BadParameter, match="--namespace comes from the variable MCM_NAMESPACE"):
        command.invoke(command.make_context("pause", ["-A", "--reason=why"]))


def test_another_commands_variable_is_no_error(run):
    assert run("run", MCM_FAIL_ON="orphans", MCM_DRY_RUN="true")["dry_run"]


def test_the_links_to_a_service_named_mcm_are_no_error_and_set_no_port(run):
    links = {
        "SERVICE_HOST": "127.0.0.1",
        "SERVICE_PORT": "80",
        "SERVICE_PORT_METRICS": "80",
        "PORT": "tcp://127.0.0.1:80",
        "PORT_80_TCP": "tcp://127.0.0.1:80",
        "PORT_80_TCP_PROTO": "tcp",
        "PORT_80_TCP_PORT": "80",
        "PORT_80_TCP_ADDR": "127.0.0.1",
    }
    variables = {
        service + name: value for service in ("MCM_", "MCM_SAFETY_") for name, value in links.items()
    }

    assert run("run", **variables)["port"] == 10259
    assert run("run", MCM_PORT="8080")["port"] == 8080
    assert "MCM_SAFETY_PORT:" in refusal(run, "run", MCM_SAFETY_PORT="8080")


def test_an_installed_driver_owns_its_prefix_or_the_variables_that_it_lists(run, monkeypatch, tmp_path):
    (tmp_path / "driver_without_list.py").touch()
    (tmp_path / "driver_with_list.py").write_text("VARIABLES = ('MCM_OTHER_URL',)")
    monkeypatch.syspath_prepend(tmp_path)
    added = [EntryPoint("my-cloud", "driver_without_list", ""), EntryPoint("listed", "driver_with_list", "")]
    plugins = Plugins(entry_points=[*added, *(each.entry_point for each in Plugins.discover().installed)])
    monkeypatch.setattr(Plugins, "discover", lambda: plugins)

    assert run("run", MCM_MY_CLOUD_TOKEN="t", MCM_OTHER_URL="u", MCM_ONCE="true")["once"]
    assert "MCM_LISTED_URL:" in refusal(run, "run", MCM_LISTED_URL="u")
