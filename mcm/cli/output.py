"""Prints reports to standard output and everything else to standard error. Nothing is read as markup."""

import shutil
import sys
import textwrap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import accumulate

from mcm.text import printable

_GAP, _FOLD_INDENT = "  ", "    "
_NARROWEST_WRAP = 30
_wide = ContextVar("wide", default=False)


def say(text: str = "") -> None:
    print(printable(text), flush=True)


def complain(level: str, message: object) -> None:
    print(printable(f"{level}: {message}"), file=sys.stderr, flush=True)


@contextmanager
def wide_tables(wide: bool) -> Iterator[None]:
    """Apply `-o wide` to the tables that are printed within."""
    token = _wide.set(wide)
    try:
        yield
    finally:
        _wide.reset(token)


def is_wide() -> bool:
    return _wide.get()


def table(header: Sequence[str], rows: Sequence[Sequence[object]], indent: str = "") -> None:
    """Print a table that fits the terminal. In a pipe or with `-o wide`, each row is one whole line."""
    cells = [header, *([printable(str(cell)) or "-" for cell in row] for row in rows)]
    fits_terminal = sys.stdout.isatty() and not is_wide()
    room = shutil.get_terminal_size().columns - len(indent) if fits_terminal else sys.maxsize
    print("\n".join(indent + line.rstrip() for line in _lay_out(cells, room)), flush=True)


def _lay_out(cells: Sequence[Sequence[str]], room: int) -> Iterator[str]:
    """Yield the lines of a header and its rows. No word is ever cut, so that IDs can be copied.

    A last column that is too long wraps in place if there is room. Otherwise the columns that do not fit
    go below their row, each with its name.
    """
    header = cells[0]
    widths = [max(len(row[column]) for row in cells) for column in range(len(header))]
    starts = [0, *accumulate(width + len(_GAP) for width in widths)]
    fitting = max(1, sum(start + width <= room for start, width in zip(starts, widths, strict=False)))
    left = room - starts[fitting]
    wraps = fitting == len(header) - 1 and left >= _NARROWEST_WRAP
    wraps = wraps and all(len(word) <= left for row in cells for word in row[-1].split())
    for row in cells:
        line = "".join(cell.ljust(width) + _GAP for cell, width in zip(row[:fitting], widths, strict=False))
        if wraps:
            yield from _wrap(row[-1], room, line, " " * len(line))
            continue
        yield line
        if row is not header:
            rest = zip(header[fitting:], row[fitting:], strict=True)
            yield from _fold([f"{name}: {cell.strip()}" for name, cell in rest if cell.strip() != "-"], room)


def _fold(fields: Sequence[str], room: int) -> Iterator[str]:
    lines: list[str] = []
    for field in fields:
        if lines and len(_FOLD_INDENT + lines[-1] + _GAP + field) <= room:
            lines[-1] += _GAP + field
        else:
            lines.append(field)
    for line in lines:
        yield from _wrap(line, room, _FOLD_INDENT, _FOLD_INDENT + _GAP)


def _wrap(text: str, room: int, first: str, later: str) -> list[str]:
    wrapper = textwrap.TextWrapper(max(1, room), first, later, break_long_words=False, break_on_hyphens=False)
    return wrapper.wrap(text) or [first]


def ask(question: str) -> str:
    print(printable(question), end="", file=sys.stderr, flush=True)
    answer = sys.stdin.readline()
    if not answer.endswith("\n") or not sys.stdin.isatty():
        print(file=sys.stderr)
    return answer.strip()


Advance = Callable[[int], None]


@contextmanager
def progress(*lines: tuple[str, int | None]) -> Iterator[list[Advance]]:
    """On a terminal, show a progress bar for each label and total, and remove them afterwards."""
    if not sys.stderr.isatty():
        yield [lambda _: None for _ in lines]
        return
    from functools import partial

    from rich import progress as bars
    from rich.console import Console

    columns = (bars.SpinnerColumn(), "{task.description}", bars.BarColumn(), bars.MofNCompleteColumn())
    with bars.Progress(
        *columns, bars.TimeElapsedColumn(), console=Console(stderr=True), transient=True
    ) as shown:
        yield [partial(shown.advance, shown.add_task(label, total=total)) for label, total in lines]
