"""What every controller is given, and the two ways in which it can be run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from mcm.errors import Problem
from mcm.kube.api import Client, Reader
from mcm.kube.watches import Watches
from mcm.runtime.clock import Clock
from mcm.runtime.metrics import MetricSet
from mcm.runtime.tasks import Tasks
from mcm.sources.policies import ClusterPolicies


@dataclass(frozen=True, slots=True, kw_only=True)
class Context:
    """A controller's access to its one cluster. Both clients drop writes in a dry run."""

    cluster: str
    namespace: str
    control: Client
    target: Client | None
    control_watches: Watches
    target_watches: Watches | None
    """Set whenever `target` is."""
    node_reader: Reader | None = None
    """Reads the target's Nodes consistently, and cheaply if there are many."""
    policies: ClusterPolicies
    clock: Clock
    metrics: MetricSet
    dry_run: bool = False
    leading: Callable[[], bool] = lambda: True
    refusal: Callable[[], str] = lambda: ""
    """Why nothing may be changed in the cloud right now; empty if it may. Ask just before each change."""
    known_refusal: Callable[[], str] = lambda: ""
    """The same as far as it is known without a read, for a pass that may have nothing to change."""
    has_custody: Callable[[], bool] = lambda: True
    """Whether no other process has the cluster. Ask just before a change that needs no permit."""


class Controller(Protocol):
    def start(self, tasks: Tasks) -> None:
        """Start working in the background, until `tasks` stop."""

    def run_once(self) -> Sequence[Problem]:
        """Do the work that is due now, and return what failed."""
