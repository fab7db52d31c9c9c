"""Failures that a person can act on. They are shown as one line, never as a traceback."""

import traceback
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Problem:
    object: str
    message: str
    """The cause and the fix."""

    def __str__(self) -> str:
        return f"{self.object}: {self.message}"


class Failure(Exception):
    def __init__(self, object: str, message: str) -> None:
        self.problem = Problem(object, message)
        super().__init__(str(self.problem))


def explain(error: BaseException) -> str:
    """Of an unforeseen error only type and place, as its text could hold a Secret."""
    if isinstance(error, Failure):
        return str(error)
    frames = traceback.extract_tb(error.__traceback__)[-4:]
    where = " < ".join(f"{frame.filename.rpartition('/')[2]}:{frame.lineno}" for frame in reversed(frames))
    return f"unexpected {type(error).__name__} at {where}; report this"
