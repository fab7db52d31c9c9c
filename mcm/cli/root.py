"""`mcm` itself: finds the command among the arguments, and loads that one alone."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

import typer
from typer.completion import completion_init  # type: ignore[attr-defined]
from typer.core import TyperCommand, TyperGroup

from mcm import __version__
from mcm.cli.command import is_log_level, load_command
from mcm.cli.commands import COMMANDS

_EPILOG = """\b
Examples:
  mcm demo                       # watch it work, offline
  mcm scan -n shoot--dev--web    # report, changing nothing
  mcm run --deletion=approved    # record orphans; delete only what a person approves

As with kubectl, -n, -A, --kubeconfig, --context and -v may also stand before the command.
`mcm COMMAND --help` shows a command's flags and examples.
"""
_LEADING_FLAGS = (
    *("-n", "--namespace", "--kubeconfig", "--context", "--control-kubeconfig", "--target-kubeconfig"),
    *("--target-kubeconfig-secret", "--machine-api", "--cluster-selector", "-o", "--output"),
)
"""The flags that may stand before the command with their value as a separate word."""


def _find_command(words: Sequence[str]) -> int | None:
    """The index of the first word that is neither a flag nor a flag's value."""
    for index, (before, word) in enumerate(zip(("", *words), words, strict=False)):
        is_value = before in _LEADING_FLAGS or (before in ("-v", "--v") and is_log_level(word))
        if not (is_value or word.startswith("-")):
            return index
    return None


class RootCommand(TyperGroup):
    def __init__(self) -> None:
        settings = {"help_option_names": ["-h", "--help"], "max_content_width": 110}
        super().__init__(
            name="mcm",
            help="Find and delete the cloud VMs that no Machine owns.",
            epilog=_EPILOG,
            # Help and completion need only these stand-ins, so they import no command.
            commands=[TyperCommand(each.name, short_help=each.summary) for each in COMMANDS],
            no_args_is_help=True,
            rich_markup_mode=None,
            context_settings=settings,
        )
        completion_init()

    def resolve_command(self, ctx: Any, args: list[str]) -> tuple[str | None, Any, list[str]]:
        name, _, rest = super().resolve_command(ctx, args)
        return name, next((load_command(each) for each in COMMANDS if each.name == name), None), rest

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Move the flags that stand before the command behind it, so that the command parses them all."""
        index = _find_command(args)
        if "--version" in args[:index] and not ctx.resilient_parsing:
            print(f"mcm {__version__}")
            raise typer.Exit
        if index is not None and args[index] == "help":
            return self.parse_args(ctx, [*args[index + 1 : index + 2], "--help"])
        if index is not None:
            args = [args[index], *args[:index], *args[index + 1 :]]
        elif {"-h", "--help"}.intersection(args):
            args = ["--help"]
        elif args and not ctx.resilient_parsing:
            ctx.fail("Missing command.")
        return super().parse_args(ctx, args)

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        for section, entries in groupby(COMMANDS, lambda each: each.section):
            with formatter.section(section):
                formatter.write_dl([(each.name, each.summary) for each in entries])
