"""Lays out `--help`: commands and flags in sections, and values in words instead of Python's types."""

from collections.abc import Sequence
from typing import Any

from typer.core import TyperOption

from mcm.cli.commands import COMMANDS

WIDE = "wide"
"""The value of `--output` that every command with a table takes."""

_EXAMPLES = (
    ("mcm demo", "Watch it work, offline."),
    ("mcm scan -n shoot--dev--web", "Report, changing nothing."),
    ("mcm run --deletion=approved", "Record orphans; delete only what a person approves."),
)
_USAGE = (
    "As with kubectl, -n, -A, --kubeconfig, --context and -v may also stand before the command. "
    "`mcm COMMAND --help` shows a command's flags and examples."
)


def write_root_help(formatter: Any) -> None:
    formatter.write_usage("mcm", "[OPTIONS] COMMAND [ARGS]...")
    formatter.write_paragraph()
    with formatter.indentation():
        formatter.write_text("Find and delete the cloud VMs that no Machine owns.")
    width = max(len(each.name) for each in COMMANDS)
    for section in dict.fromkeys(each.section for each in COMMANDS):
        with formatter.section(section):
            formatter.write_dl([(e.name.ljust(width), e.summary) for e in COMMANDS if e.section == section])
    with formatter.section("Examples"):
        formatter.write_dl(_EXAMPLES)
    formatter.write_paragraph()
    formatter.write_text(_USAGE)


def write_flags(params: Sequence[Any], formatter: Any) -> None:
    """Write a command's arguments and flags. A flag's `rich_help_panel` names its section."""
    sections: dict[str, list[tuple[str, str]]] = {"Arguments": [], "Options": []}
    for param in (each for each in params if not each.hidden):
        if isinstance(param, TyperOption):
            flags = ", ".join(sorted((*param.opts, *param.secondary_opts), key=len))
            row = (f"{flags} {_name_value(param)}".rstrip(), _describe(param))
            sections.setdefault(param.rich_help_panel or "Options", []).append(row)
        else:
            sections["Arguments"].append((param.metavar or param.name.upper(), param.help or ""))
    for title, rows in sections.items():
        if rows:
            with formatter.section(title):
                formatter.write_dl(rows)


def list_choices(param: Any) -> list[str]:
    """The values that a flag or argument takes; empty if there is no fixed set."""
    choices = [str(each) for each in param.type_descriptor.choices or ()]
    if "--output" in param.opts and "table" in choices and WIDE not in choices:
        choices.insert(choices.index("table") + 1, WIDE)
    return choices


def describe_valid(option: TyperOption) -> str:
    """Say which values a switch, choice or number takes, for an error; empty for other flags."""
    if choices := ["true", "false"] if option.is_flag else list_choices(option):
        return f"it must be one of {', '.join(choices)}"
    kind = {"int": "a whole number", "float": "a number"}.get(option.bare_type())
    least = "" if option.min is None else f" from {option.min}"
    most = "" if option.max is None else f" up to {option.max}"
    return f"it must be {kind}{least}{most}" if kind else ""


def _name_value(option: TyperOption) -> str:
    if option.is_flag:
        return ""
    word = {"int": "COUNT", "float": "NUMBER"}.get(option.bare_type(), "TEXT")
    return option.metavar or "|".join(list_choices(option)) or word


def _describe(option: TyperOption) -> str:
    text = option.help or ""
    if option.required:
        return f"{text} Required.".strip()
    default = option.default
    is_shown = option.show_default and not option.is_flag and default not in (None, "", [], ())
    return f"{text} Default: {default}.".strip() if is_shown and "Default:" not in text else text
