"""Failures that a person can act on. They are shown as one line, never as a traceback."""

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
