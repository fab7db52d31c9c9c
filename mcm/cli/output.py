"""Prints reports to standard output and everything else to standard error. Nothing is read as markup."""

import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial

from mcm.text import printable

_GAP = 2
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
    """Print a table that fits the terminal. In a pipe or with `-o wide`, each row is one whole line.

    No word is ever cut, so that IDs can be copied. If the words alone are too wide, the rows stay whole too.
    """
    from rich.cells import cell_len, set_cell_size

    cells = [header, *([printable(str(cell)) or "-" for cell in row] for row in rows)]
    columns = list(zip(*cells, strict=True))
    widths = [max(map(cell_len, column)) for column in columns]
    room = shutil.get_terminal_size().columns - len(indent) - _GAP * (len(header) - 1)
    if sys.stdout.isatty() and not is_wide() and (narrower := _narrow(columns, widths, room)):
        lines = _wrap_cells(cells, narrower)
    else:  # rich takes half a millisecond for a row, which is too slow for a fleet's VMs in a pipe
        lines = [(" " * _GAP).join(map(set_cell_size, row, widths)) for row in cells]
    print("\n".join(indent + line.rstrip() for line in lines), flush=True)


def _narrow(columns: Sequence[Sequence[str]], widths: Sequence[int], room: int) -> list[int] | None:
    """Narrow the widest columns until all fit, each down to its longest word. None if that gains nothing."""
    from rich.cells import cell_len

    least = [max(map(cell_len, " ".join(column).split()), default=0) for column in columns]
    if not sum(least) <= room < sum(widths):
        return None
    choices = (
        [max(word, min(width, most)) for word, width in zip(least, widths, strict=True)]
        for most in range(room, -1, -1)
    )
    return next(each for each in choices if sum(each) <= room)


def _wrap_cells(cells: Sequence[Sequence[str]], widths: Sequence[int]) -> list[str]:
    from rich.console import Console
    from rich.table import Column, Table

    grid = Table.grid(*(Column(width=width) for width in widths), padding=(0, _GAP, 0, 0))
    for row in cells:
        grid.add_row(*row)
    console = Console(width=sum(widths) + _GAP * len(widths), markup=False, emoji=False, highlight=False)
    return ["".join(part.text for part in line) for line in console.render_lines(grid, pad=False)]


def ask(question: str) -> str:
    print(printable(question), end="", file=sys.stderr, flush=True)
    answer = sys.stdin.readline()
    if not answer.endswith("\n") or not sys.stdin.isatty():
        print(file=sys.stderr)
    return answer.strip()


Advance = Callable[..., None]
"""Takes how many more steps are done and, for a bar whose total grows, how many more are planned."""


@contextmanager
def progress(*lines: tuple[str, int | None]) -> Iterator[list[Advance]]:
    """On a terminal, show a progress bar for each label and total, and remove them afterwards."""
    if not sys.stderr.isatty():
        yield [lambda *_: None for _ in lines]
        return
    from rich import progress as bars
    from rich.console import Console

    columns = (bars.SpinnerColumn(), "{task.description}", bars.BarColumn(), bars.MofNCompleteColumn())
    shown = bars.Progress(*columns, bars.TimeElapsedColumn(), console=Console(stderr=True), transient=True)

    def advance(task: bars.TaskID, plans: list[int], done: int, planned: int = 0) -> None:
        if planned:
            plans.append(planned)
            shown.update(task, total=sum(plans))
        shown.advance(task, done)

    with shown:
        yield [partial(advance, shown.add_task(label, total=total), []) for label, total in lines]
