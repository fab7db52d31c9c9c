"""The OrphanPolicy as it is stored. It says how the VMs of the clusters that it selects are deleted.

Users carry these objects from release to release: add fields, but never rename or reinterpret one.
"""

from collections.abc import Mapping
from datetime import datetime
from typing import Literal

import msgspec

from mcm.api.pause import Pause, PolicyPause
from mcm.kube.api import Meta, Wire
from mcm.kube.selectors import LabelSelector, Selector
from mcm.text import parse_duration

FLEET_PAUSE = "mcm-pause"
"""The policy of `mcm pause -A`. The CRD and the chart's rights have the same name."""


class ClusterSelector(LabelSelector, frozen=True, forbid_unknown_fields=True):
    pass


class PolicySpec(Wire, frozen=True, forbid_unknown_fields=True):
    """A field that this release does not know may be a restriction, so it makes the policy unreadable."""

    cluster_selector: ClusterSelector = ClusterSelector()
    deletion: Literal["auto", "approved"] | None = None
    grace_period: str | None = None
    quarantine: str | None = None
    pause: Pause | None = None

    def __post_init__(self) -> None:
        """Make decoding fail on a value that cannot be used."""
        Selector.of(self.cluster_selector)
        for duration in (self.grace_period, self.quarantine):
            if duration is not None:
                parse_duration(duration)


class OrphanPolicy(Wire, frozen=True):
    metadata: Meta
    spec: PolicySpec

    @property
    def selects_all(self) -> bool:
        selector = self.spec.cluster_selector
        return not (selector.match_labels or selector.match_expressions)

    def selects(self, labels: Mapping[str, str]) -> bool:
        return Selector.of(self.spec.cluster_selector).matches(labels)

    def pause_in_force(self, now: datetime) -> PolicyPause | None:
        pause = self.spec.pause
        if pause is None or not pause.in_force(now):
            return None
        return PolicyPause(**msgspec.structs.asdict(pause), policy=self.metadata.name)
