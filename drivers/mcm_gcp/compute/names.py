"""The names that go into URLs and filters, and the provider IDs that are made of them."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from mcm.driver import GLOBAL, ConfigurationError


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

# Kubernetes' GCE provider also accepts a host name, so a domain may follow the instance's name.
_PROVIDER_ID = re.compile(rf"gce:///?({_PROJECT})/({_ZONE})/({_NAME})(?:\.[-.a-z0-9]+)?")

_LINK = re.compile(rf"projects/({_PROJECT})/(zones/{_ZONE}|regions/{_REGION}|global)/([a-zA-Z]+)/({_NAME})")


class Link(NamedTuple):
    """The parts of a resource's URL. Each is safe to put into another URL."""

    project: str
    place: str
    """`zones/ZONE`, `regions/REGION` or `global`."""
    collection: str
    name: str

    @property
    def location(self) -> str:
        return last_part(self.place)

    @property
    def region(self) -> str:
        return region_of_place(self.place)

    @property
    def parent(self) -> str:
        return f"{self.place}/{self.collection}"

    @property
    def path(self) -> str:
        return f"{self.parent}/{self.name}"


def match_link(url: str) -> Link | None:
    match = _LINK.fullmatch(path_of(url))
    return Link(*match.groups()) if match else None


def parse_link(url: str) -> Link:
    if link := match_link(url):
        return link
    raise ValueError(f"{url!r:.200} is not the link of a resource")


def region_of_place(place: str) -> str:
    """The region of a zone or region, with or without its `zones/` or `regions/`; empty if it is neither."""
    name = last_part(place)
    if ZONE.fits(name):
        return region_of(name)
    return name if name == GLOBAL or REGION.fits(name) else ""


def permission(path: str, verb: str) -> str:
    """The IAM permission for a call on a collection. Its name in IAM can depend on its place."""
    place, _, collection = path.rpartition("/")
    capitalised = collection[:1].upper() + collection[1:]
    if place == GLOBAL and collection in ("addresses", "forwardingRules"):
        collection = f"global{capitalised}"
    elif place != GLOBAL and collection in ("backendServices", "healthChecks", "targetTcpProxies"):
        collection = f"region{capitalised}"
    changes_network = collection in ("firewalls", "routes") and verb not in ("get", "list")
    also = " and compute.networks.updatePolicy" if changes_network else ""
    return f"compute.{collection}.{'update' if verb == 'patch' else verb}{also}"


def last_part(link: str) -> str:
    return link.rpartition("/")[2]


def path_of(link: str) -> str:
    """A resource's link from `projects/` on, without the host and API version, which vary."""
    return link[max(link.find("projects/"), 0) :]


def region_of(zone: str) -> str:
    return zone.rpartition("-")[0]


def locate(provider_id: str, project: str) -> tuple[str, str, str] | None:
    """Split a provider ID into project, zone and name; None if it is not a Compute Engine ID."""
    match = _PROVIDER_ID.fullmatch(provider_id.strip().lower())
    if match is None:
        return None
    named, zone, name = match.groups()
    # Only the cloud knows which number goes with which project ID, so a number counts as `project`.
    # A wrong guess that way leaves a VM undeleted. The opposite guess could delete one.
    if named.isdigit() != project.isdigit():
        named = project
    return named, zone, name
