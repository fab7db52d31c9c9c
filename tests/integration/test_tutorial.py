"""The tutorial's commands, run in the sandbox exactly as the page has them."""

import os
import re
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.integration.process import COMMAND

TUTORIAL = Path(__file__).parents[2] / "docs/tutorial.md"
VARYING = {
    r"i-[0-9a-f]{17}": "ID",
    r"\d{4}-\d\d-\d\dT[\d:]+Z": "TIME",
    r"(?<=  )(\d+[hms])+(?=  )": "AGE",
    r"127\.0\.0\.1:\d+": "ADDRESS",
    r"\S+/kubeconfig": "KUBECONFIG",
    r"\d+ regions": "REGIONS",
    r" +": " ",
}


def steps(page):
    """Yield each command with the output that the page shows, or None if it shows none."""
    for kind, block in re.findall(r"```(sh|console)\n(.*?)```", page, re.DOTALL):
        if kind == "sh":
            yield from ((command, None) for command in block.splitlines())
        else:
            command, _, output = block.partition("\n")
            yield command.removeprefix("$ "), output


def comparable(output):
    """Mask what varies. Rows and hints come in the order of random IDs, so sort them by Machine and verb."""
    for pattern, name in VARYING.items():
        output = re.sub(pattern, name, output)
    subject = re.compile(r"^(?:(?:TIME )?aws:\S+|To) (\S+)")
    return sorted(output.splitlines(), key=subject.findall)


@contextmanager
def sandbox_terminal(folder):
    """Start a sandbox, and yield a function that runs a command after the sandbox's first line."""
    environment = os.environ | {"TMPDIR": str(folder), "HOME": str(folder / "home")}
    environment.setdefault("XDG_CACHE_HOME", str(Path.home() / ".cache"))
    with subprocess.Popen([*COMMAND, "sandbox"], env=environment, stdout=subprocess.PIPE, text=True) as box:
        try:
            setup = next((line for line in box.stdout if line.startswith("  . ")), None)
            assert setup, "the sandbox ended"
            yield lambda command: subprocess.run(
                ["sh", "-ec", setup + command],
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
            )
        finally:
            box.terminate()


@pytest.mark.timeout(600)  # twenty processes in a row
def test_the_tutorials_commands_print_what_it_shows(tmp_path):
    outputs = {}
    with sandbox_terminal(tmp_path) as run:
        for command, shown in steps(TUTORIAL.read_text()):
            result = run(command)

            assert result.returncode == 0, f"{command}\n{result.stdout}"
            assert shown is None or comparable(result.stdout) == comparable(shown), command
            outputs[command] = result.stdout

    history = [line.split()[2:4] for line in outputs["mcm status --history"].splitlines()[1:]]
    assert [machine for machine, action in history if action == "Deleted"] == ["web-old", "web-1"]
    assert [action for machine, action in history if machine == "web-2"] == [
        "approve",
        "Quarantined",
        "restore",
        "start",
        "Started",
    ]
