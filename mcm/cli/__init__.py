"""The command line: one module a command, and the only place where parts are wired together."""

import logging
import os
import sys
from typing import Annotated

import typer

from mcm import __version__
from mcm.cli import approve, audit, crds, demo, drivers, keep, run, sandbox, scan, sweep
from mcm.cli.flags import KubeStyleCommand
from mcm.cli.output import complain
from mcm.errors import explain
from mcm.runtime.logs import configure_logs

_EXAMPLES = """Examples:

\b
  mcm demo                           watch it work, offline
  mcm scan -n shoot--dev--web        report, changing nothing
  mcm run --deletion=approved        record orphans; delete only what a person approves
"""


def _version(asked: bool) -> None:
    if asked:
        print(f"mcm {__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Find and delete the cloud VMs that no Machine owns."""


def build_app() -> typer.Typer:
    app = typer.Typer(
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,  # its tracebacks can show local variables, and so Secrets
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )
    app.callback(epilog=_EXAMPLES)(_root)
    commands = (scan.scan, audit.audit, run.run, approve.approve, keep.keep, sweep.sweep)
    for command in (*commands, crds.crds, drivers.drivers, demo.demo, sandbox.sandbox):
        app.command(cls=KubeStyleCommand)(command)
    return app


def main() -> None:
    configure_logs(logging.ERROR)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        build_app()(prog_name="mcm")
    except BrokenPipeError:  # `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except Exception as error:
        complain("error", explain(error))
        sys.exit(1)
