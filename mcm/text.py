"""Parses and formats times, durations, counts and untrusted names."""

import re
import unicodedata
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import durationpy

_RFC3339 = re.compile(r"\d{4}-\d\d-\d\d[Tt ]\d\d:\d\d:\d\d(\.\d+)?([Zz]|[+-]\d\d:\d\d)")

_DURATION = re.compile(r"((\d+\.?\d*|\.\d+)(ms|s|m|h|d))+", re.ASCII)
_LONGEST = 100 * 365 * 86400


def parse_time(text: str | None) -> datetime | None:
    """Parse a complete RFC 3339 time, or return None. Guessing the zone could make a VM due early."""
    if not text or not _RFC3339.fullmatch(text):
        return None
    try:
        return datetime.fromisoformat(text.upper()).astimezone(UTC)
    except (ValueError, OverflowError):
        return None


def format_time(time: datetime) -> str:
    return time.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def round_up(time: datetime) -> datetime:
    """Round up to a whole second, so that a wait counted from the stored time is never short."""
    return time + timedelta(microseconds=-time.microsecond % 1_000_000)


def parse_duration(text: str) -> float:
    """Parse a duration such as `1h30m` into seconds. Raises ValueError."""
    # durationpy by itself skips what it does not understand.
    if len(text) >= 20 or not _DURATION.fullmatch(text):
        raise ValueError(f"{text!r} is not a duration; write it like 90s, 10m or 1h30m")
    with suppress(ValueError, OverflowError):
        if (seconds := float(durationpy.from_str(text).total_seconds())) <= _LONGEST:
            return seconds
    raise ValueError("it must be at most 100 years")


def format_duration(seconds: float) -> str:
    """Format a duration with at most two units, as in `1h30m`."""
    if 0 < seconds < 1:
        return f"{round(seconds * 1000)}ms"
    rest = max(0, round(seconds))
    for unit, size, smaller, part in (("d", 86400, "h", 3600), ("h", 3600, "m", 60), ("m", 60, "s", 1)):
        if rest >= size:
            fraction = rest % size // part
            return f"{rest // size}{unit}" + (f"{fraction}{smaller}" if fraction else "")
    return f"{rest}s"


def printable(text: str) -> str:
    """Escape control characters, because anyone who can tag a VM could send them to a terminal."""
    if text.isprintable():
        return text
    return "".join(c if _is_text(c) else c.encode("unicode_escape").decode() for c in text)


def _is_text(character: str) -> bool:
    """Python calls some ordinary text unprintable: other spaces, and the joiners of emoji and of Persian."""
    return character.isprintable() or character in "\u200c\u200d" or unicodedata.category(character) == "Zs"


def count(number: int, noun: str) -> str:
    return f"{number} {noun}" + ("" if number == 1 else "es" if noun.endswith("s") else "s")
