"""Reads the records of releases 0.1.0 and 0.2.0. No other module knows what they looked like.

An OrphanVM is converted as it is decoded, so every reader sees it whole. Only the collector stores the
result, because a controller of 0.2.0 that still runs needs its annotations.
"""

import contextlib
from typing import Any

import msgspec

from mcm.text import format_time, parse_time

_PREFIX = "safety.mcm.internal/"
_TIMES = (
    ("suspect-since", "suspectSince"),
    ("missing-since", "missingSince"),
    ("quarantined-at", "quarantinedAt"),
    ("quarantined-until", "quarantinedUntil"),
)
_OTHERS = "needs-approval breaker blocked wrong-target parts-only unrecorded-vms stop restore actions"
ANNOTATIONS = frozenset(
    _PREFIX + name for name in (*dict(_TIMES), *_OTHERS.split(), "requests", "last-signed")
)
WRONG_TARGET = _PREFIX + "wrong-target"
_EPOCH = "1970-01-01T00:00:00Z"


def migrate(annotations: dict[str, str], spec: dict[str, Any], status: dict[str, Any]) -> None:
    """Move what the annotations say into `spec` and `status`, and add what 0.1.0 left out."""
    notes = {name.removeprefix(_PREFIX): text for name, text in annotations.items()}
    # The API server would refuse the whole record for a time that somebody has made unreadable.
    status |= {field: _time(notes[name]) for name, field in _TIMES if name in notes}
    if "quarantined-at" in notes and not status["quarantinedAt"]:
        status |= {"quarantinedAt": _EPOCH, "quarantinedUntil": None}  # it then begins again
    status["stop"] = notes.get("stop", status["stop"])
    status["partsOnly"] = status["partsOnly"] or "parts-only" in notes
    if "needs-approval" in notes or "breaker" in notes or status["reason"] == "MassDeletion":
        status["needsApproval"] = "MassDeletion"
    elif "wrong-target" in notes:
        status["needsApproval"] = "WrongTarget"
    elif status["reason"] in ("Lookalike", "Restarted"):
        status["needsApproval"] = status["reason"]
    elif status["state"] == "AwaitingApproval":
        status["needsApproval"] = status["needsApproval"] or "ApprovalRequired"
    if status["state"] not in ("Kept", "Reclaimed"):
        status["suspectSince"] = status["suspectSince"] or status["since"]

    with contextlib.suppress(KeyError, msgspec.DecodeError):
        actions = msgspec.json.decode(notes["actions"], type=list[dict[str, str]])
        status["actions"] = [each for each in actions if _time(each["at"]) and each["action"]]
    if status["state"] == "Deleted" and not status["actions"] and status["since"]:
        approval = status["since"] if status["approved"] else None
        status["actions"] = [{"at": status["since"], "action": "Deleted", "approvedAt": approval}]

    if "restore" in notes:
        spec["restoreAt"] = _time(notes["restore"]) or _EPOCH
    rows = (line.split("\t") for line in notes.get("requests", "").split("\n"))
    fields = ("at", "verb", "value", "user", "reason")
    signed = [dict(zip(fields, row, strict=True)) for row in rows if len(row) == 5 and _time(row[0])]
    older = [each for each in signed if each not in spec["requests"]]
    spec["requests"] = sorted([*older, *spec["requests"]], key=lambda each: each["at"])
    # A command of 0.2.0 does not see a converted record's stop, so its restore asks for no start.
    if older and "stop" not in notes and spec["requests"][-1]["verb"] == "restore":
        spec["restoreAt"] = spec["requests"][-1]["at"]
    status["lastSigned"] = status["lastSigned"] or notes.get("last-signed")


def _time(text: str) -> str | None:
    time = parse_time(text)
    return format_time(time) if time else None
