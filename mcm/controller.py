"""The one way to run a controller: it gets a Context and is started, or run once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from mcm.errors import Problem
from mcm.kube.api import Client
from mcm.runtime.clock import Clock
from mcm.runtime.metrics import MetricSet
from mcm.runtime.tasks import Tasks


@dataclass(frozen=True, slots=True, kw_only=True)
class Context:
    """What a controller has of its one cluster. Both clients drop writes in a dry run."""

    cluster: str
    namespace: str
    control: Client
    target: Client | None
    clock: Clock
    metrics: MetricSet
    dry_run: bool = False
    leading: Callable[[], bool] = lambda: True
    refusal: Callable[[], str] = lambda: ""
    """Why nothing may be changed in the cloud right now; empty if it may. Ask just before each change."""


class Controller(Protocol):
    def start(self, tasks: Tasks) -> None:
        """Start working in the background, until `tasks` stop."""

    def run_once(self) -> Sequence[Problem]:
        """Do what is to be done now, and return what failed."""
