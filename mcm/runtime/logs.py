"""Logs go to standard error: readable on a terminal, and JSON anywhere else."""

import atexit
import contextlib
import logging
import sys
from typing import Any

import structlog

from mcm.errors import explain
from mcm.runtime.log_writer import LogWriter
from mcm.text import printable


class _StandardError:
    """The logger, and its own factory, that structlog hands finished lines to."""

    def __init__(self) -> None:
        self.writer = LogWriter(2)
        atexit.register(self.writer.flush)

    def __call__(self, *arguments: object) -> "_StandardError":
        return self

    def msg(self, line: str) -> None:
        if sys.stderr is not sys.__stderr__:  # redirected within the process, as under a progress bar
            with contextlib.suppress(OSError, ValueError):
                print(line, file=sys.stderr, flush=True)
        elif sys.stderr:  # if it was closed at the start, its descriptor may now be another file's
            self.writer.write(line)

    debug = info = warning = error = critical = msg


def configure_logs(level: int = logging.INFO) -> None:
    """Log from `level` up. Lines that are still buffered at exit are written then."""
    # The SDKs' own logs can hold requests, and so credentials.
    logging.getLogger().addHandler(logging.NullHandler())
    logging.captureWarnings(True)
    terminal = sys.stderr is not None and sys.stderr.isatty()
    structlog.configure(
        processors=[
            structlog.contextvars.merge_contextvars,
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="%H:%M:%S" if terminal else "iso", utc=not terminal),
            *(
                [_escape_values, structlog.dev.ConsoleRenderer()]
                if terminal
                else [structlog.processors.JSONRenderer()]
            ),
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=_configured_output() or _StandardError(),
    )


def dropped_log_lines() -> int:
    output = _configured_output()
    return output.writer.dropped if output else 0


def log_failure(event: str, error: BaseException, **fields: object) -> None:
    """Log an error as `explain` describes it. Never raises, because error handlers call it."""
    with contextlib.suppress(Exception):
        structlog.get_logger().error(event, error=explain(error), **fields)


def _configured_output() -> _StandardError | None:
    factory = structlog.get_config()["logger_factory"]
    return factory if isinstance(factory, _StandardError) else None


def _escape_values(logger: object, method: str, event: Any) -> Any:
    return {key: printable(value) if isinstance(value, str) else value for key, value in event.items()}
