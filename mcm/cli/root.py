"""`mcm` itself: finds the command among the arguments, and loads that one alone."""

from collections.abc import Sequence
from typing import Any

import typer
from typer.core import TyperGroup

from mcm import __version__
from mcm.cli.command import KubeStyleCommand, is_log_level, load_command
from mcm.cli.commands import COMMANDS
from mcm.cli.help import write_root_help

COMPLETE = "__complete"
"""The hidden command that the completion scripts call."""
LEADING_FLAGS = (
    *("-n", "--namespace", "--kubeconfig", "--context", "--control-kubeconfig", "--target-kubeconfig"),
    *("--target-kubeconfig-secret", "--machine-api", "--cluster-selector", "-o", "--output"),
)
"""The flags that may stand before the command with their value as a separate word."""


def find_command(words: Sequence[str]) -> int | None:
    """The index of the first word that is neither a flag nor a flag's value."""
    for index, (before, word) in enumerate(zip(("", *words), words, strict=False)):
        is_value = before in LEADING_FLAGS or (before in ("-v", "--v") and is_log_level(word))
        if not (is_value or word.startswith("-")):
            return index
    return None


class RootCommand(TyperGroup):
    def __init__(self) -> None:
        settings = {"help_option_names": ["-h", "--help"], "max_content_width": 110}
        super().__init__(name="mcm", no_args_is_help=True, rich_markup_mode=None, context_settings=settings)
        # Typer takes its suggestions for a misspelt command from these keys.
        self.commands = dict.fromkeys(each.name for each in COMMANDS)  # type: ignore[assignment]

    def get_command(self, ctx: Any, cmd_name: str) -> KubeStyleCommand | None:
        return next((load_command(each) for each in COMMANDS if each.name == cmd_name), None)

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Move the flags that stand before the command behind it, so that the command parses them all."""
        if args[:1] == [COMPLETE]:
            from mcm.cli.subcommands.completion import print_candidates

            print_candidates(self, ctx, args[1:])
            raise typer.Exit
        index = find_command(args)
        if "--version" in args[:index]:
            print(f"mcm {__version__}")
            raise typer.Exit
        if index is not None and args[index] == "help":
            return self.parse_args(ctx, [*args[index + 1 : index + 2], "--help"])
        if index is not None:
            args = [args[index], *args[:index], *args[index + 1 :]]
        elif {"-h", "--help"}.intersection(args):
            args = ["--help"]
        elif args:
            ctx.fail("Missing command.")
        return super().parse_args(ctx, args)

    def format_help(self, ctx: Any, formatter: Any) -> None:
        write_root_help(formatter)
