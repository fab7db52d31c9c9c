"""What all commands have in common: Kubernetes' way of writing flags, MCM_<FLAG>, `-v` and `-o wide`."""

import gc
import importlib
import logging
import math
import os
import re
import signal
import sys
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import StrEnum
from itertools import chain
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperOption
from typer.main import get_command

from mcm.cli import exit_at_once
from mcm.cli.commands import COMMANDS, Entry
from mcm.cli.output import wide_tables
from mcm.cli.variables import check_variables, variable_for

_BOOLEANS = (("true", True), ("t", True), ("1", True), ("false", False), ("f", False), ("0", False))
_LARGEST_NUMBER = 1_000_000_000
_OUTPUT, _VERBOSITY = "--output", "--v"
_WIDE = "wide"
"""The value of `--output` that every command with a table takes."""
_LEVEL_KEY, _WIDE_KEY = "mcm.verbosity", "mcm.wide"


def _note_verbosity(ctx: typer.Context, level: int) -> int:
    ctx.meta[_LEVEL_KEY] = level
    return level


Verbosity = Annotated[
    int,
    typer.Option(
        _VERBOSITY,
        "-v",
        min=0,
        max=99,
        metavar="[LEVEL]",
        callback=_note_verbosity,
        show_default=False,
        help="Log more: 1, or no level, for settings and verdicts; 2 also for HTTP requests.",
    ),
]


class _TablesOnly(StrEnum):
    TABLE = "table"


def _common_flags(
    verbosity: Verbosity = 0,
    output: Annotated[_TablesOnly, typer.Option(_OUTPUT, "-o", help="The format.")] = _TablesOnly.TABLE,
) -> None:
    """The flags that a command gets unless it declares them itself."""


def is_log_level(word: str) -> bool:
    return re.fullmatch("[0-9]{1,2}", word) is not None


class KubeStyleCommand(TyperCommand):
    """A command that takes `--switch=false`, `-n=value`, and MCM_<FLAG> variables."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        for param in self.params:
            if long := next((name for name in param.opts if name.startswith("--")), None):
                param.envvar = variable_for(long)
                param.show_envvar = False  # type: ignore[attr-defined]

    @property
    def options(self) -> dict[str, TyperOption]:
        """The options by each of their flags."""
        return {flag: each for each in self.params if isinstance(each, TyperOption) for flag in each.opts}

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        output = self.options.get(_OUTPUT)
        if output and output.envvar and os.environ.get(str(output.envvar)) == _WIDE:
            args = [_OUTPUT, _WIDE, *args]
        if ctx.resilient_parsing:  # a shell asks for completions of a line that is not finished
            return super().parse_args(ctx, args)
        switches, rest = self._translate(ctx, args)
        try:
            remaining = super().parse_args(ctx, rest)
            for option in self.options.values():
                _check_value(ctx, option)
        except typer.BadParameter as error:
            source = error.param and ctx.get_parameter_source(error.param.name)
            if error.param and source and source.name == "ENVIRONMENT":
                error.param_hint = f"the variable {error.param.envvar}"
            raise
        for name, state in switches.items():
            ctx.params[name] = state
            ctx.set_parameter_source(name, type(ctx.get_parameter_source(name)).COMMANDLINE)
        return remaining

    def _translate(self, ctx: Any, args: list[str]) -> tuple[dict[str, bool], list[str]]:
        """Return the switches that were given, and the other arguments in a form that Typer parses."""
        options, words = self.options, deque(args)
        switches: dict[str, bool] = {}
        rest: list[str] = []
        while words and words[0] != "--":
            word = words.popleft()
            if re.fullmatch("-vv+", word):
                word = f"-v={len(word) - 1}"
            elif word[:2] in options and not options[word[:2]].is_flag and word[2:3] not in ("", "="):
                word = f"{word[:2]}={word[2:]}"  # -owide
            flag, equals, value = word.partition("=")
            if not (option := options.get(flag)):
                rest.append(word)
            elif option.is_flag:
                state = dict(_BOOLEANS).get(value.lower()) if equals else True
                if state is None:
                    raise typer.BadParameter(f"{value!r} is neither true nor false", ctx, param_hint=flag)
                switches[option.name] = state
            else:
                value = value if equals else self._take_value(ctx, option, words)
                if _OUTPUT in option.opts:
                    ctx.meta[_WIDE_KEY] = value == _WIDE
                    if value == _WIDE and _WIDE not in (option.type_descriptor.choices or ()):
                        value = _TablesOnly.TABLE.value
                rest += [flag, value]
        return switches, [*rest, *words]

    def _take_value(self, ctx: Any, option: TyperOption, words: deque[str]) -> str:
        if _VERBOSITY in option.opts:
            return words.popleft() if words and is_log_level(words[0]) else "1"
        # Otherwise `--reason $UNSET --dry-run` would take --dry-run as the reason, and act.
        if not words or words[0].partition("=")[0] in (*self.options, *ctx.help_option_names):
            raise typer.BadParameter("it needs a value", ctx, option)
        return words.popleft()

    def invoke(self, ctx: Any) -> Any:
        from mcm.cli.verbosity import log_requests, log_settings
        from mcm.runtime.logs import configure_logs

        commands = chain([self], map(load_command, COMMANDS))
        check_variables({str(each.envvar) for each in command.params if each.envvar} for command in commands)
        level = ctx.meta.get(_LEVEL_KEY, 0)
        configure_logs(logging.DEBUG if level else logging.ERROR)
        log_settings(ctx)
        if level >= 2:
            log_requests()
        gc.freeze()
        gc.enable()
        variables = self._variables_in_use(ctx)
        try:
            with _raising_on_ctrl_c(), wide_tables(ctx.meta.get(_WIDE_KEY, False)):
                return super().invoke(ctx)
        except typer.BadParameter as error:
            for flag in re.findall("--[-a-z]+", error.format_message()):
                if flag in variables:
                    error.message += f"; {flag} comes from the variable {variables.pop(flag)}"
            raise

    def _variables_in_use(self, ctx: Any) -> dict[str, str]:
        """The variable of each flag that has its value from one, unless that turns a switch off."""
        return {
            flag: str(option.envvar)
            for flag, option in self.options.items()
            if (source := ctx.get_parameter_source(option.name))
            and source.name == "ENVIRONMENT"
            and ctx.params.get(option.name) is not False
        }

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        arguments = (each for each in self.params if not isinstance(each, TyperOption))
        return ["[OPTIONS]", *(each.metavar or each.name.upper() for each in arguments)]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        """Group Typer's lines by `rich_help_panel`. Its own panels would cut our long flags short."""
        sections: dict[str, list[tuple[str, str]]] = {}
        for param in self.get_params(ctx):
            if line := param.get_help_record(ctx):
                title = getattr(param, "rich_help_panel", None) or f"{param.param_type_name.title()}s"
                sections.setdefault(title, []).append(line)
        for title, lines in sections.items():
            with formatter.section(title):
                formatter.write_dl(lines)


def _check_value(ctx: Any, option: TyperOption) -> None:
    """Refuse what makes sense for no flag: a number beyond all use, and text that is not UTF-8."""
    given = ctx.params.get(option.name)
    for value in given if isinstance(given, list | tuple) else [given]:
        if isinstance(value, int) and abs(value) > _LARGEST_NUMBER:
            raise typer.BadParameter(f"it must be at most {_LARGEST_NUMBER}", ctx, option)
        if isinstance(value, float) and not math.isfinite(value):
            raise typer.BadParameter("it must be a finite number", ctx, option)
        is_path = option.metavar in ("FILE", "FOLDER", "PATH")
        if isinstance(value, str) and not is_path and re.search("[\ud800-\udfff]", value):
            raise typer.BadParameter("it is not valid UTF-8; type it again", ctx, option)


@contextmanager
def _raising_on_ctrl_c() -> Iterator[None]:
    """Let Ctrl-C raise KeyboardInterrupt, so that a running command can clean up."""
    if signal.getsignal(signal.SIGINT) is not exit_at_once:
        yield
        return
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, exit_at_once)


def load_command(entry: Entry) -> KubeStyleCommand:
    """Import a command's module, and give the command the flags that all have."""
    _import_structlog_quickly()
    command = _build(
        getattr(importlib.import_module(f"mcm.cli.subcommands.{entry.module or entry.name}"), entry.name)
    )
    common = _build(_common_flags).options
    common[_OUTPUT].envvar = None  # MCM_OUTPUT=json is meant for the commands that have that format
    for flag in (_OUTPUT, _VERBOSITY) if entry.tables else (_VERBOSITY,):
        if flag not in command.options:
            common[flag].expose_value = False
            command.params.append(common[flag])
    if entry.tables:
        output = command.options[_OUTPUT]
        formats = dict.fromkeys(("table", _WIDE, *map(str, output.type_descriptor.choices or ())))
        output.metavar = f"<{'|'.join(formats)}>"
    return command


def _build(function: Callable[..., None]) -> KubeStyleCommand:
    app = typer.Typer(add_completion=False, rich_markup_mode=None)
    app.command(cls=KubeStyleCommand)(function)
    command = get_command(app)
    assert isinstance(command, KubeStyleCommand)
    return command


def _import_structlog_quickly() -> None:
    """Hide rich from structlog, which would spend a tenth of the start-up on tracebacks that we never log."""
    if "rich" not in sys.modules:
        sys.modules["rich"] = None  # type: ignore[assignment]
        try:
            importlib.import_module("structlog")
        finally:
            del sys.modules["rich"]
