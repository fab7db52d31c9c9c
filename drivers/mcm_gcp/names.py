"""The names that go into URLs and filters, and the provider IDs that are made of them."""

from __future__ import annotations

import re
from dataclasses import dataclass

from mcm.driver import ConfigurationError


@dataclass(frozen=True, slots=True)
class Syntax:
    pattern: re.Pattern[str]
    expected: str

    def fits(self, value: str) -> bool:
        return self.pattern.fullmatch(value) is not None

    def check(self, value: object, where: str) -> str:
        # The value is not quoted, since it may come from a Secret.
        if not isinstance(value, str) or not self.fits(value):
            raise ConfigurationError(f"{where} is {'not valid' if value else 'missing'}; use {self.expected}")
        return value


_NAME = r"[a-z](?:[-a-z0-9]{0,61}[a-z0-9])?"
_PROJECT = rf"(?:(?:[-a-z0-9]{{1,63}}\.)*{_NAME}:)?{_NAME}|[1-9][0-9]{{0,19}}"
_REGION = r"[a-z][a-z0-9]*-[a-z]+[0-9]+"
_ZONE = rf"{_REGION}-[a-z][a-z0-9]*"

PROJECT = Syntax(re.compile(_PROJECT), "a project ID such as my-project")
REGION = Syntax(re.compile(_REGION), "a region such as europe-west1")
ZONE = Syntax(re.compile(_ZONE), "a zone such as europe-west1-b")
TAG = Syntax(re.compile(_NAME), "at most 63 lower-case letters, digits and hyphens")
RESOURCE = TAG
OPERATION = Syntax(re.compile(r"[a-z][-a-z0-9]{0,200}"), "an operation name")
NUMBER = Syntax(re.compile(r"[1-9][0-9]{0,19}"), "a numeric ID")
CLUSTER = Syntax(
    re.compile(r"[-_a-z0-9]{1,50}"),
    "at most 50 lower-case letters, digits and hyphens, as it is part of a GCE label",
)

# Kubernetes' GCE provider takes a host name for its instance, so a domain may follow.
_PROVIDER_ID = re.compile(rf"gce:///?({_PROJECT})/({_ZONE})/({_NAME})(?:\.[-.a-z0-9]+)?")


def locate(provider_id: str, project: str) -> tuple[str, str, str] | None:
    """The project, zone and name in a provider ID, as a driver of `project` must read them."""
    match = _PROVIDER_ID.fullmatch(provider_id.strip().lower())
    if match is None:
        return None
    named, zone, name = match.groups()
    # Only the cloud knows which number goes with which project ID. To take them for the same
    # project may keep a VM; to take them for two could delete one.
    if named.isdigit() != project.isdigit():
        named = project
    return named, zone, name
