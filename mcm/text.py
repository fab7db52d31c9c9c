"""Times, durations and untrusted names, as people and the API server read and write them."""

import re
from datetime import UTC, datetime, timedelta

_RFC3339 = re.compile(r"\d{4}-\d\d-\d\d[Tt ]\d\d:\d\d:\d\d(\.\d+)?([Zz]|[+-]\d\d:\d\d)")


def parse_time(text: str | None) -> datetime | None:
    """None unless the time is complete: a guess at the zone or the hour could make a VM due early."""
    if not text or not _RFC3339.fullmatch(text):
        return None
    try:
        return datetime.fromisoformat(text.upper()).astimezone(UTC)
    except (ValueError, OverflowError):
        return None


def format_time(time: datetime) -> str:
    return time.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def round_up(time: datetime) -> datetime:
    """To the second, so that a wait counted from the stored time is never short."""
    return time + timedelta(microseconds=-time.microsecond % 1_000_000)


def format_duration(seconds: float) -> str:
    """At most two units, as in `1h30m`."""
    if 0 < seconds < 1:
        return f"{round(seconds * 1000)}ms"
    rest = max(0, round(seconds))
    for unit, size, smaller, part in (("d", 86400, "h", 3600), ("h", 3600, "m", 60), ("m", 60, "s", 1)):
        if rest >= size:
            fraction = rest % size // part
            return f"{rest // size}{unit}" + (f"{fraction}{smaller}" if fraction else "")
    return f"{rest}s"


def printable(text: str) -> str:
    """Escapes what a terminal would obey instead of show. Anyone who can tag a VM chooses its name."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def count(number: int, noun: str) -> str:
    return f"{number} {noun}" + ("" if number == 1 else "es" if noun.endswith("s") else "s")
