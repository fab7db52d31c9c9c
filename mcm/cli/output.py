"""Reports go to standard output, all else to standard error. Nothing is ever read as markup."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from mcm.text import printable


def say(text: str = "") -> None:
    print(printable(text), flush=True)


def complain(level: str, message: object) -> None:
    print(printable(f"{level}: {message}"), file=sys.stderr, flush=True)


def table(header: Sequence[str], rows: Sequence[Sequence[object]], indent: str = "") -> None:
    """As kubectl prints them: one line a row and nothing cut, so that IDs can be copied and searched."""
    cells = [header, *([printable(str(cell)) or "-" for cell in row] for row in rows)]
    widths = [max(len(row[column]) for row in cells) for column in range(len(header))]
    lines = ("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)) for row in cells)
    print("\n".join(indent + line.rstrip() for line in lines), flush=True)


def ask(question: str) -> str:
    print(printable(question), end="", file=sys.stderr, flush=True)
    answer = sys.stdin.readline()
    if not answer.endswith("\n") or not sys.stdin.isatty():
        print(file=sys.stderr)
    return answer.strip()


Advance = Callable[[int], None]


@contextmanager
def progress(*lines: tuple[str, int | None]) -> Iterator[list[Advance]]:
    """On a terminal, a line for each label and total. It is gone afterwards."""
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
