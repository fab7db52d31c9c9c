"""What a collector remembers from pass to pass, so that a fault cannot hide what it has already seen."""

from collections.abc import Mapping, Set
from dataclasses import dataclass, field

from mcm.controllers.orphans.judging.findings import Approval
from mcm.model import Key, ScopeListing


@dataclass(frozen=True, slots=True, kw_only=True)
class PassHistory:
    """The records hold most of this too, but a write can fail and a person can delete them."""

    suspects: Set[Key] = frozenset()
    deleted: Mapping[Key, bool] = field(default_factory=dict)
    """The VMs deleted or stopped without approval in the last hour, each with its `parts_only`."""
    ended_approvals: Set[Approval] = frozenset()
    """Approvals whose VM has been found claimed or protected since."""
    need_approval: Mapping[Key, str] = field(default_factory=dict)
    """The VMs that only an approval or a claim releases, each with its `Wait`."""
    unrecorded_waits: bool = False
    """The GuardedCluster says that some such VM has no record that says so."""
    wrong_target: bool = False
    listings: tuple[ScopeListing, ...] = ()
    """The last good listing of each scope."""
    scope_of: Mapping[Key, str] = field(default_factory=dict)
    """The scope that last listed each suspect and each VM with a record."""
