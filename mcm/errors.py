"""Failures that a person can act on. They are shown as one line, never as a traceback."""

import errno
import traceback
from dataclasses import dataclass

OUT_OF_FILES = "this process has run out of file descriptors; raise its limit (`ulimit -n`)"
_TOO_MANY_FILES = (errno.EMFILE, errno.ENFILE)
_LONGEST_CHAIN = 20


@dataclass(frozen=True, slots=True)
class Problem:
    """Something that went wrong with one object."""

    object: str
    message: str
    """The cause and the fix."""

    def __str__(self) -> str:
        return f"{self.object}: {self.message}"


class Failure(Exception):
    """An expected error, whose text is safe to show."""

    def __init__(self, object: str, message: str) -> None:
        self.problem = Problem(object, message)
        super().__init__(str(self.problem))


def explain(error: BaseException) -> str:
    """Describe an error in one line. An unexpected error's text is left out, as it could hold a Secret."""
    if isinstance(error, Failure):
        return str(error)
    if was_out_of_files(error):
        return OUT_OF_FILES
    frames = traceback.extract_tb(error.__traceback__)[-4:]
    where = " < ".join(f"{frame.filename.rpartition('/')[2]}:{frame.lineno}" for frame in reversed(frames))
    return f"unexpected {type(error).__name__} at {where}; report this"


def was_out_of_files(error: BaseException) -> bool:
    """Whether a lack of file descriptors caused `error`. Libraries report that as all sorts of errors."""
    cause: BaseException | None = error
    for _ in range(_LONGEST_CHAIN):
        if isinstance(cause, OSError) and cause.errno in _TOO_MANY_FILES:
            return True
        cause = cause and (cause.__cause__ or cause.__context__)
    return False
