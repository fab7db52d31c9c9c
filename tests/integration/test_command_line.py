"""What every command has in common, seen from a shell: help, completion, Ctrl-C and a lack of descriptors."""

import json
import os
import shlex
import subprocess
import sys

import pytest
import yaml

from mcm import __version__
from tests.integration.process import COMMAND, run_mcm


def run_with_import_hook(hook, *arguments):
    """Run mcm, and run the statement `hook` in its process whenever it imports a module `name`."""
    script = f"""
import resource, signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits SIGINT as ignored
class Hook:
    def find_spec(self, name, *_):
        {hook}
sys.meta_path.insert(0, Hook())
from mcm.cli import main
main()
"""
    return subprocess.run(
        [sys.executable, "-c", script, *arguments], input="", capture_output=True, text=True
    )


def at_import_of(module, action, *arguments):
    return run_with_import_hook(f"if name == {module!r}: {action}", *arguments)


def imports_of(*arguments):
    result = run_with_import_hook("print(name, file=sys.stderr)", *arguments)
    assert result.returncode == 0
    return set(result.stderr.split())


def test_only_the_command_that_is_used_is_imported():
    commands = {
        "mcm.cli.subcommands.run",
        "mcm.cli.subcommands.scan",
        "mcm.cli.subcommands.audit",
        "mcm.cli.subcommands.approve",
    }

    assert imports_of("run", "--help") & commands == {"mcm.cli.subcommands.run"}
    assert not imports_of("--help") & {*commands, "mcm.kube", "structlog"}
    assert "kubernetes" not in imports_of("run", "--help")


def test_a_misspelt_variable_ends_a_run_before_it_begins():
    result = run_mcm("run", "--once", env={"MCM_DRYRUN": "true"})

    assert (result.returncode, "the nearest is MCM_DRY_RUN" in result.stderr) == (2, True)


@pytest.mark.parametrize("words", ["pause --reason=why", "resume", "keep vm", "approve vm", "unlock vm"])
def test_a_command_that_changes_something_names_its_context_and_server(plane, words):
    config = yaml.safe_load(plane.kubeconfig.read_text())

    result = run_mcm(*words.split(), "--dry-run", f"--kubeconfig={plane.kubeconfig}")

    server = config["clusters"][0]["cluster"]["server"]
    assert result.stdout.startswith(f"Using context {config['current-context']}, server {server}.\n")


@pytest.mark.parametrize("admin", [True, False])
@pytest.mark.parametrize("words", ["pause --reason=why", "scan"])
def test_a_wrong_path_in_the_servers_url_is_not_taken_for_a_missing_crd(plane, tmp_path, words, admin):
    config = yaml.safe_load(plane.kubeconfig.read_text())
    config["clusters"][0]["cluster"]["server"] += "/wrong"
    config["users"][0]["user"] |= {} if admin else {"as": "viewer"}
    (tmp_path / "config").write_text(json.dumps(config))

    result = run_mcm(*words.split(), f"--kubeconfig={tmp_path / 'config'}")

    assert result.returncode == 1
    assert "no Kubernetes API is served at this URL" in result.stderr
    assert "CRD" not in result.stderr


def test_version_is_a_command_too():
    assert run_mcm("version").stdout == f"mcm {__version__}\n"
    assert json.loads(run_mcm("version", "-ojson").stdout)["version"] == __version__


@pytest.mark.parametrize("module", ["mcm.errors", "typer", "mcm.operator.operator", "pydantic"])
def test_ctrl_c_during_start_up_shows_no_traceback(module):
    result = at_import_of(module, "signal.raise_signal(signal.SIGINT)", "run", "--once")

    assert (result.returncode, result.stderr) == (130, "")


@pytest.mark.parametrize("module", ["typer", "_ssl", "mcm.cli.subcommands.scan"])
def test_a_lack_of_descriptors_during_start_up_is_named(module):
    result = at_import_of(module, "resource.setrlimit(resource.RLIMIT_NOFILE, (3, 3))", "scan")

    assert result.returncode == 1
    assert (
        result.stderr
        == "error: this process has run out of file descriptors; raise its limit (`ulimit -n`)\n"
    )


def test_bash_completes_commands_flags_and_values(tmp_path):
    expected = {
        "mcm sc": ["scan"],
        "mcm -n scan ver": ["version"],
        "mcm -n shoot run --leader-elect-re": [
            *("--leader-elect-resource-name", "--leader-elect-resource-namespace"),
            *("--leader-elect-renew-deadline", "--leader-elect-retry-period"),
        ],
        "mcm scan -o ": ["table", "json", "yaml"],
        "mcm scan --fail-on orphans,h": ["orphans,holds"],
        "mcm scan --kubeconfig ": [],
        "mcm completion z": ["zsh"],
    }
    (tmp_path / "mcm").write_text(f'#!/bin/sh\nexec {shlex.join(COMMAND)} "$@"\n')
    (tmp_path / "mcm").chmod(0o755)
    script = """
        source <(mcm completion bash)
        read -ra registered < <(complete -p mcm)
        for line in "$@"; do
            read -ra COMP_WORDS <<< "$line"
            [[ $line == *' ' ]] && COMP_WORDS+=('')
            COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
            "${registered[-2]}" mcm
            echo "${COMPREPLY[@]}"
        done
    """

    result = subprocess.run(
        ["bash", "--norc", "-c", script, "bash", *expected],
        env=os.environ | {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"},
        capture_output=True,
        text=True,
    )

    assert dict(zip(expected, map(str.split, result.stdout.splitlines()), strict=True)) == expected
