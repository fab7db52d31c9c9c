import re
from pathlib import Path

import pytest
import typer

from mcm.cli import commands
from mcm.cli.command import load_command
from mcm.cli.flags import duration
from mcm.cli.root import RootCommand
from mcm.errors import Failure
from mcm.kube.kubeconfig import Kubeconfig, list_contexts
from mcm.sources.base import DiscoveredCluster
from mcm.sources.connection import ConnectionOptions, LiveConnection
from mcm.sources.registry import MACHINE_APIS
from mcm.text import printable

COMMANDS = {each.name: load_command(each) for each in commands.COMMANDS}


def parse(command, *arguments):
    return COMMANDS[command].make_context(command, list(arguments)).params


def test_flags_are_written_as_in_kubernetes():
    parsed = parse(
        "run", "--leader-elect=false", "--dry-run", "-n=shoot", "--orphan-grace-period=1h30m", "--v=2"
    )

    wanted = {"leader_elect": False, "dry_run": True, "namespace": "shoot", "grace": 5400, "verbosity": 2}
    assert {name: parsed[name] for name in wanted} == wanted


def test_the_defaults_are_the_documented_ones():
    parsed = parse("run")

    wanted = {
        "period": 300,
        "grace": None,
        "count": 3,
        "percent": 20,
        "limit": 50,
        "leader_elect": True,
        "port": 10259,
    }
    assert {name: parsed[name] for name in wanted} == wanted


def test_each_flag_reads_the_environment_and_the_flag_wins(monkeypatch):
    for name, value in {
        "DRY_RUN": "true",
        "ONCE": "1",
        "LEADER_ELECT": "false",
        "MASS_DELETION_LIMIT": "7",
    }.items():
        monkeypatch.setenv(f"MCM_{name}", value)

    parsed = parse("run", "--once=false")

    assert [parsed[name] for name in ("dry_run", "once", "leader_elect", "limit")] == [True, False, False, 7]


@pytest.mark.parametrize(
    "argument",
    [
        "--dry-run=maybe",
        "--mass-deletion-percent=nan",
        "--mass-deletion-count=-1",
        "--machine-safety-orphan-vms-period=0s",
        "--cluster-selector=a b",
        "--namespace=../x",
        "--kube-api-qps=0",
        "--cloud-qps=1e-300",
        "--leader-elect-resource-name=My_Lease",
        "--leader-elect-resource-name=" + "a" * 254,
        "--leader-elect-resource-namespace=a.b",
        "--leader-elect-lease-duration=36000d",
        "--leader-elect-retry-period=0.001ms",
        "--cloud-list-timeout=30d",
        "--target-kubeconfig-secret=a/b",
        "--concurrent-deletions=1000000",
        "--address=0.0.0.0:8080",
        "--address=300.1.1.1",
        "--context=\udcff",
    ],
)
def test_bad_values_are_bad_usage(argument):
    with pytest.raises(typer.BadParameter):
        parse("run", argument)


@pytest.mark.parametrize("name", COMMANDS)
def test_no_number_or_duration_of_any_command_takes_an_absurd_value(name):
    command = COMMANDS[name]
    numeric = [each for each in command.options.values() if each.bare_type() in ("int", "float")]
    required = ["bash" for each in command.params if each.required and each not in command.options.values()]
    required += [f"{each.opts[0]}=x" for each in command.options.values() if each.required]

    assert numeric
    for option in numeric:
        for value in ("-1", "nan", "inf", "1e300", "9" * 30, "9" * 10 + "d", "many"):
            with pytest.raises(typer.BadParameter) as refusal:
                parse(name, *required, f"{option.opts[0]}={value}")
            assert refusal.value.param is option


def test_a_bad_variable_is_named(monkeypatch):
    monkeypatch.setenv("MCM_DRY_RUN", "maybe")

    with pytest.raises(typer.BadParameter) as refusal:
        parse("run")

    assert "the variable MCM_DRY_RUN: " in refusal.value.format_message()


def test_a_flag_whose_value_is_missing_does_not_swallow_the_next_flag():
    with pytest.raises(typer.BadParameter, match="needs a value"):
        parse("run", "--context", "--dry-run")


@pytest.mark.parametrize(
    ("words", "level"),
    [("", 0), ("-v", 1), ("-v --once", 1), ("-v 3", 3), ("-v3", 3), ("-vv", 2), ("--v 0", 0)],
)
def test_the_log_level_is_optional(words, level):
    assert parse("run", *words.split())["verbosity"] == level


@pytest.mark.parametrize(
    "words",
    [
        "-n run --context c -v 2 -A scan",
        "--namespace=run -A -vv scan --context c",
        "-nrun -n other scan -n run --context=c -A --v=2",
    ],
)
def test_flags_may_stand_before_the_command(words):
    root = RootCommand()
    context = root.make_context("mcm", words.split())

    parsed = parse("scan", *context.args)

    wanted = {"namespace": "run", "context": "c", "all_namespaces": True, "verbosity": 2}
    assert {name: parsed[name] for name in wanted} == wanted


@pytest.mark.parametrize("entry", commands.COMMANDS, ids=lambda each: each.name)
def test_every_command_takes_v_and_wide(entry):
    command = COMMANDS[entry.name]

    text = command.get_help(command.make_context(entry.name, [], resilient_parsing=True))

    assert "-v, --v" in text
    assert ("|wide" in text) == entry.tables


def test_the_machine_apis_are_those_of_the_registry():
    for api in ("auto", *MACHINE_APIS):
        assert parse("run", f"--machine-api={api}")["machine_api"] == api


@pytest.mark.parametrize(
    "text", ["10", "-5m", "", "5 m", "1h30", "ten minutes", "1e3s", "10M", "9" * 15 + "h"]
)
def test_a_duration_is_never_guessed(text):
    with pytest.raises(typer.BadParameter):
        duration(text)


def test_every_command_has_examples_and_every_flag_is_in_the_manual():
    manual = (Path(__file__).parents[3] / "docs" / "command-line.md").read_text()

    for name, command in COMMANDS.items():
        assert f"mcm {name}" in command.help.partition("Example")[2]
        flags = {flag for param in command.params for flag in param.opts if flag.startswith("--")}
        assert flags <= set(re.findall(r"--[-a-z]+", manual))


def test_names_cannot_drive_a_terminal():
    assert printable("é\x1b[2J\r\n\x9b\u202e[red]") == "é\\x1b[2J\\r\\n\\x9b\\u202e[red]"


@pytest.fixture
def configs(tmp_path, monkeypatch):
    for name in ("plain", "control", "target", "ambient"):
        (tmp_path / name).write_text(
            f"current-context: {name}\n"
            f"clusters: [{{name: {name}, cluster: {{server: 'https://127.0.0.1:9/{name}'}}}}]\n"
            f"users: [{{name: {name}, user: {{token: hunter2}}}}]\n"
            f"contexts: [{{name: {name}, context: {{cluster: {name}, user: {name}, namespace: {name}}}}}]\n"
        )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KUBECONFIG", "ambient")


@pytest.mark.parametrize(
    ("flags", "control", "target"),
    [
        ({}, "ambient", "ambient"),
        ({"kubeconfig": "plain"}, "plain", "plain"),
        ({"target": "target"}, "target", "target"),
        ({"control": "control"}, "control", None),
        ({"control": "control", "target": "target"}, "control", "target"),
        ({"control": "control", "kubeconfig": "plain"}, "control", "plain"),
        ({"target": "target", "kubeconfig": "plain"}, "plain", "target"),
        ({"target": "none"}, "ambient", None),
        ({"all_namespaces": True}, "ambient", None),
    ],
)
def test_control_defaults_to_target_and_never_the_reverse(configs, flags, control, target):
    def server(client):
        return client and client._connector.connect(renew=False).host.rpartition("/")[2]

    live = LiveConnection(ConnectionOptions(**flags))

    found = DiscoveredCluster(name="shoot", namespace="shoot", api="gardener", open=None)
    assert (server(live.control), server(live.target(found))) == (control, target)
    assert live.namespace == ("" if "all_namespaces" in flags else control)


def test_the_first_of_several_kubeconfigs_chooses_the_context_as_in_kubectl(configs, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", "plain:control")

    assert Kubeconfig().namespace == "plain"
    assert Kubeconfig("", "control").namespace == "control"
    assert list_contexts() == ("plain", {"plain": "plain", "control": "control"})

    # kubectl skips a missing entry. A typing mistake would then select another cluster.
    monkeypatch.setenv("KUBECONFIG", "missing:plain:control")
    with pytest.raises(Failure, match="kubeconfig missing: is not a file"):
        Kubeconfig()


def test_new_credentials_are_read_but_not_a_new_server(configs):
    config, path = Kubeconfig("plain"), Path("plain")

    path.write_text(path.read_text().replace("hunter2", "rotated"))
    assert config.connect(renew=True).authorization() == "Bearer rotated"

    path.write_text(path.read_text().replace(":9/", ":10/"))
    with pytest.raises(Failure, match="another server"):
        config.connect(renew=True)


@pytest.mark.parametrize(
    "text", ["", "token: hunter2: [", "- hunter2", "current-context: x\nusers: [hunter2]"]
)
def test_a_bad_kubeconfig_is_named_and_never_quoted(tmp_path, text):
    (tmp_path / "config").write_text(text)

    with pytest.raises(Failure, match=r"kubeconfig .*config: ") as failure:
        Kubeconfig(str(tmp_path / "config"))

    assert "hunter2" not in str(failure.value)
