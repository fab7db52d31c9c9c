"""Logs go to standard error: readable on a terminal, JSON anywhere else."""

import contextlib
import logging
import sys
from typing import Any

import structlog

from mcm.errors import explain
from mcm.text import printable


def configure_logs(level: int = logging.INFO) -> None:
    # The SDKs' own logs can hold requests, and so credentials.
    logging.getLogger().addHandler(logging.NullHandler())
    logging.captureWarnings(True)
    terminal = sys.stderr.isatty()
    structlog.configure(
        processors=[
            structlog.contextvars.merge_contextvars,
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="%H:%M:%S" if terminal else "iso", utc=not terminal),
            *(
                [_plain, structlog.dev.ConsoleRenderer()]
                if terminal
                else [structlog.processors.JSONRenderer()]
            ),
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *_: structlog.WriteLogger(sys.stderr),
    )


def _plain(logger: object, method: str, event: Any) -> Any:
    return {key: printable(value) if isinstance(value, str) else value for key, value in event.items()}


def log_failure(event: str, error: BaseException, **fields: object) -> None:
    """Log an error without its text, unless it is a Failure. Never raises, as error handlers call it."""
    with contextlib.suppress(Exception):
        structlog.get_logger().error(event, error=explain(error), **fields)
