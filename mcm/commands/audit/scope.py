"""What an audit was asked for, and what it could examine. A report is silent about the rest."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from mcm.driver import GLOBAL, ResourceKind

BY_ACCOUNT = "account"
"""The value of `--group-by` that is not `tag:KEY`."""


@dataclass(frozen=True, slots=True, kw_only=True)
class AuditRequest:
    provider: str
    accounts: tuple[str, ...] = ("",)
    """As `--account` takes them. An empty one is the SDK's default."""
    role_name: str = ""
    regions: tuple[str, ...] = ()
    """Empty for all of them, as are the next two."""
    networks: tuple[str, ...] = ()
    clusters: tuple[str, ...] = ()
    group_by: str = ""
    """BY_ACCOUNT, `tag:KEY` or empty."""
    witness_flags: tuple[str, ...] = ()
    """The flags that said which clusters exist, which a suggested command must repeat."""

    @property
    def tag(self) -> str:
        return self.group_by.partition(":")[2]

    def includes(self, clusters: Iterable[str], network: str) -> bool:
        """Whether the request covers a resource with these marks in this network."""
        is_named = not self.clusters or any(name in self.clusters for name in clusters)
        return is_named and (not self.networks or network in self.networks)


@dataclass(frozen=True, slots=True, kw_only=True)
class Gap:
    """Some kinds that could not be listed in one place."""

    region: str
    """Empty for the whole account."""
    kinds: tuple[str, ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class AuditedAccount:
    id: str
    selector: str = ""
    """What `--account` or its like gave for it; empty for the default."""
    regions: tuple[str, ...]
    """Empty if the cloud listed all of them at once."""
    kinds: tuple[str, ...]
    """The kinds that its driver lists."""
    gaps: tuple[Gap, ...] = ()
    unmarked: Mapping[str, int] = field(default_factory=dict)
    is_read_only: bool = False
    managed_service: str = ""
    managed_service_answered: bool = False

    @property
    def skipped_kinds(self) -> list[str]:
        return [kind for kind in ResourceKind if kind not in self.kinds]

    def examined(self, kind: str, region: str) -> bool:
        """Whether a resource of this kind in this region would have been seen."""
        failed = any(kind in gap.kinds and gap.region in ("", region) for gap in self.gaps)
        return kind in self.kinds and not failed and (not self.regions or region in self.regions)

    def failed_kinds(self, region: str = GLOBAL) -> set[str]:
        """The kinds of which a cluster in this region, or in any, may have more than was listed."""
        gaps = (gap for gap in self.gaps if region == GLOBAL or gap.region in ("", GLOBAL, region))
        return {kind for gap in gaps for kind in gap.kinds}
