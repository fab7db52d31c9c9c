"""Nodes, as the collector needs them."""

import re
from collections.abc import Sequence

import msgspec

from mcm.errors import Failure, Problem
from mcm.kube.api import Named, Reader, Wire
from mcm.kube.resources import NODES
from mcm.model import Node
from mcm.text import parse_time

_LABEL_VALUE = re.compile(r"[a-z0-9]([-.a-z0-9]{0,61}[a-z0-9])?")


class _Meta(Wire, frozen=True):
    name: str
    namespace: str = ""
    creation_timestamp: str | None = None


class _Spec(Wire, frozen=True):
    provider_id: str = msgspec.field(name="providerID", default="")
    unschedulable: bool = False


class _Condition(Wire, frozen=True):
    type: str
    status: str | bool = ""
    last_transition_time: str | None = None


_READY = (_Condition("Ready", "True"),)


class _Status(Wire, frozen=True):
    conditions: tuple[_Condition, ...] = ()
    """Only Ready, and shared where it is true. Conditions would be most of the memory that Nodes take."""

    def __post_init__(self) -> None:
        found = tuple(each for each in self.conditions if each.type == "Ready")
        ready = found and found[0].status in ("True", True)
        msgspec.structs.force_setattr(self, "conditions", _READY if ready else found)


class _Node(Wire, frozen=True):
    metadata: _Meta
    spec: _Spec = _Spec()
    status: _Status = _Status()


def read_nodes(target: Reader | None) -> tuple[tuple[Node, ...] | None, Problem | None]:
    """Read the target's Nodes. A failure is returned and not raised, because it still allows a report."""
    if target is None:
        return None, None
    try:
        return tuple(map(_node, target.list(NODES, _Node).items)), None
    except Failure as failure:
        return None, Problem(
            failure.problem.object, f"the target's Nodes cannot be read: {failure.problem.message}"
        )


def shows_a_node(target: Reader, names: Sequence[str]) -> bool:
    """Look for a few of these Nodes in the server's cache, by their host name. False proves nothing."""
    wanted = [each for each in names if _LABEL_VALUE.fullmatch(each)][:20]
    if not wanted:
        return False
    found = target.list(
        NODES, Named, labels=f"kubernetes.io/hostname in ({','.join(wanted)})", not_older_than="0"
    )
    return any(each.metadata.name in wanted for each in found.items)


def _node(wire: _Node) -> Node:
    condition = next(iter(wire.status.conditions), None)
    ready = wire.status.conditions == _READY
    # A Node that has only just registered has no condition yet.
    since = condition.last_transition_time if condition else wire.metadata.creation_timestamp
    return Node(
        name=wire.metadata.name,
        provider_id=wire.spec.provider_id.strip(),
        ready=ready,
        unready_since=None if ready else parse_time(since),
        cordoned=wire.spec.unschedulable,
    )
