"""The cloud, resource group and location that a driver lists, and the IDs of the VMs there."""

from __future__ import annotations

import os
import re
import sys
from dataclasses import dataclass

from mcm.driver import ConfigurationError

# Each of these ends up in a URL, so none admits a separator or a dot segment.
ID = r"[A-Za-z0-9][A-Za-z0-9._-]{0,252}"
GROUP = r"[\w.()-]{0,89}[\w()-]"
LOCATION = r"[A-Za-z0-9][A-Za-z0-9 ]*"
NAME = r"\w[\w.-]*"

_SHORT_ID = re.compile(rf"azure:///([^/]+)/({NAME})")
_LONG_ID = re.compile(rf"azure:/{{2,3}}(subscriptions/.+)/({NAME})")


@dataclass(frozen=True, slots=True)
class Cloud:
    name: str
    endpoint: str
    authority: str

    def with_overrides(self) -> Cloud:
        """Apply the environment's overrides. No class or Secret can supply an address."""
        return Cloud(
            self.name,
            _origin("MCM_AZURE_ENDPOINT") or self.endpoint,
            _origin("MCM_AZURE_AUTHORITY") or self.authority,
        )


PUBLIC = Cloud("AzurePublic", "https://management.azure.com", "https://login.microsoftonline.com")
CHINA = Cloud("AzureChina", "https://management.chinacloudapi.cn", "https://login.chinacloudapi.cn")
GOVERNMENT = Cloud(
    "AzureGovernment", "https://management.usgovcloudapi.net", "https://login.microsoftonline.us"
)


def choose_cloud(name: str, what: str, clouds: dict[str, Cloud]) -> Cloud:
    for known, cloud in clouds.items():
        if known.lower() == name.lower():
            return cloud.with_overrides()
    if name:
        raise ConfigurationError(f"{what} names no known cloud; use one of {', '.join(clouds)}")
    return PUBLIC.with_overrides()


def price_list() -> Cloud:
    """Where the Retail Prices API is. It follows MCM_AZURE_ENDPOINT unless it has an override of its own."""
    endpoint = _origin("MCM_AZURE_PRICES_ENDPOINT") or _origin("MCM_AZURE_ENDPOINT")
    return Cloud(PUBLIC.name, endpoint or "https://prices.azure.com", authority="")


def _origin(variable: str) -> str:
    value = os.environ.get(variable, "").strip().rstrip("/").lower()
    if value and not re.fullmatch(r"https://([a-z0-9.-]+|\[[0-9a-f:]+\])(:[0-9]{1,5})?", value):
        raise ConfigurationError(f"{variable} is not of the form https://HOST[:PORT]; correct or unset it")
    return value.removesuffix(":443")


def location_name(location: str) -> str:
    """Normalise a location, such as "West Europe" to westeurope."""
    return sys.intern(location.replace(" ", "").lower())


@dataclass(frozen=True, slots=True)
class Place:
    """A location in a resource group. Names are in lower case, since their case varies in Azure's replies."""

    cloud: Cloud
    subscription: str
    group: str
    location: str

    @classmethod
    def of(cls, cloud: Cloud, subscription: str, group: str, location: str) -> Place:
        return cls(cloud, subscription.lower(), group.lower(), location_name(location))

    def __str__(self) -> str:
        cloud = "" if self.cloud.name == PUBLIC.name else f" cloud={self.cloud.name}"
        return f"azure:{self.subscription} {self.group}/{self.location}{cloud}"

    @property
    def group_id(self) -> str:
        return f"/subscriptions/{self.subscription}/resourceGroups/{self.group}"

    def path(self, resource_type: str) -> str:
        return f"{self.group_id}/providers/{resource_type}"

    def resource_id(self, resource_type: str, name: str) -> str:
        return f"{self.path(resource_type)}/{name}".lower()

    def name_in(self, resource_type: str, resource_id: str) -> str:
        """The name of a resource of this group and type; empty for any other."""
        parent, _, name = resource_id.lower().rpartition("/")
        return name if parent == self.path(resource_type).lower() else ""

    def vm_name(self, provider_id: str) -> str:
        """The name of the VM with this provider ID; empty for an ID of another place."""
        provider_id = provider_id.strip().lower()
        if long := _LONG_ID.fullmatch(provider_id):
            return self.name_in("Microsoft.Compute/virtualMachines", f"/{long[1]}/{long[2]}")
        short = _SHORT_ID.fullmatch(provider_id)
        return short[2] if short and location_name(short[1]) == self.location else ""
