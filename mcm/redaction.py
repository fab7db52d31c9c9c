"""Removes Secret values from the messages that drivers and their SDKs write."""

import base64
import contextlib
import json
import re
from collections.abc import Iterable, Iterator
from urllib.parse import quote

from mcm.driver import DriverError
from mcm.errors import OUT_OF_FILES, was_out_of_files
from mcm.text import printable

_SHORTEST = 4
_LONGEST_MESSAGE = 700
_SENSITIVE_FIELD = re.compile("secret|key|token$|password", re.IGNORECASE)


class Redactor:
    def __init__(self, secrets: Iterable[bytes] = ()) -> None:
        self._secrets = tuple(secrets)

    def describe(self, error: BaseException) -> str:
        """Describe any exception from a driver in one line, without the secrets."""
        if was_out_of_files(error):  # drivers would blame the network or the credentials
            return OUT_OF_FILES
        text = str(error)
        spellings = {spelling for secret in self._secrets for spelling in _spellings(secret)}
        for spelling in sorted(spellings, key=len, reverse=True):
            if len(spelling) >= _SHORTEST:
                text = text.replace(spelling, "[redacted]")
        text = printable(" ".join(text.split()))[:_LONGEST_MESSAGE]
        if isinstance(error, DriverError) and text:
            return text
        return f"the driver raised {type(error).__name__}: {text}; report this to the driver's authors"


def _spellings(secret: bytes) -> Iterator[str]:
    """Yield the forms in which a secret can appear in a message."""
    text = secret.decode(errors="replace").strip()
    yield repr(secret.strip())[2:-1]
    yield base64.b64encode(secret).decode()
    for value in (text, *_sensitive_fields(text)):
        yield from (value, repr(value)[1:-1], json.dumps(value)[1:-1], quote(value, safe=""))
        yield from (line.strip() for line in value.splitlines() if len(line.strip()) >= 16)


def _sensitive_fields(text: str) -> Iterator[str]:
    with contextlib.suppress(ValueError, AttributeError, RecursionError):
        for key, value in json.loads(text).items():
            if isinstance(value, str) and _SENSITIVE_FIELD.search(key):
                yield value
