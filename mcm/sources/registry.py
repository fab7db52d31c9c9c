"""The machine APIs that mcm knows. A new one is a Source and a line here."""

from collections.abc import Callable, Mapping
from types import MappingProxyType

from mcm.sources.base import Access, Source
from mcm.sources.cluster_api.source import ClusterApi
from mcm.sources.gardener import Gardener

MACHINE_APIS: Mapping[str, Callable[[Access], Source]] = MappingProxyType(
    {Gardener.api: Gardener, ClusterApi.api: ClusterApi}
)
