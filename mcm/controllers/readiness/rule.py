"""A NodeReadinessRule as workers see it: checked, immutable, and without its status."""

import re
from dataclasses import dataclass
from typing import Annotated, Literal

import msgspec

from mcm.immutable import read_only
from mcm.kube.api import Identity, Meta, Wire
from mcm.kube.selectors import LabelSelector, Selector

FINALIZER = "readiness.node.x-k8s.io/cleanup-taints"
TAINT_PREFIX = "readiness.k8s.io/"

_NAME = r"[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?"
_DNS_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_KEY = re.compile(rf"({_DNS_LABEL}(\.{_DNS_LABEL})*/)?{_NAME}", re.ASCII)
_VALUE = re.compile(f"({_NAME})?", re.ASCII)
_SPELLING = "use at most 63 letters, digits, '-', '_' and '.', with a letter or digit at each end"

Status = Literal["True", "False", "Unknown"]


class RuleObject(Wire, frozen=True):
    """Spec and status stay raw, so that one malformed rule cannot fail the listing of all."""

    metadata: Meta
    spec: msgspec.Raw = msgspec.Raw(b"{}")
    status: msgspec.Raw = msgspec.Raw(b"{}")


class Requirement(Wire, frozen=True):
    type: Annotated[str, msgspec.Meta(min_length=1)]
    required_status: Status
    default_status: Status | None = None


class Taint(Wire, frozen=True, omit_defaults=True):
    key: str
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"]
    value: str = ""

    @property
    def id(self) -> str:
        """A Node has at most one taint of a key and effect, whatever the value."""
        return f"{self.key}:{self.effect}"


class Spec(Wire, frozen=True):
    conditions: Annotated[tuple[Requirement, ...], msgspec.Meta(min_length=1)]
    enforcement_mode: Literal["bootstrap-only", "continuous"]
    node_selector: LabelSelector
    taint: Taint
    condition_policy: Literal["allOf", "anyOf"] = "allOf"
    dry_run: bool = False

    @property
    def bootstrap_only(self) -> bool:
        return self.enforcement_mode == "bootstrap-only"


@dataclass(frozen=True, slots=True, kw_only=True)
class Rule:
    name: str
    uid: str
    generation: int
    deleting: bool
    spec: Spec | None
    """None if the rule is invalid; `fault` then has the cause and the fix."""
    selector: Selector
    fault: str

    @property
    def identity(self) -> Identity:
        return Identity(self.name, uid=self.uid)

    @property
    def enforced(self) -> bool:
        return self.spec is not None and not self.spec.dry_run and not self.deleting


def read_rule(source: RuleObject) -> Rule:
    spec, selector, fault = None, Selector(), ""
    try:
        spec, selector = _read_spec(source.spec)
    except ValueError as error:
        fault = f"{error}; replace the rule with a corrected one"
    meta = source.metadata
    return Rule(
        name=meta.name,
        uid=meta.uid,
        generation=meta.generation,
        deleting=meta.deletion_timestamp is not None,
        spec=spec,
        selector=selector,
        fault=fault,
    )


def _read_spec(raw: msgspec.Raw) -> tuple[Spec, Selector]:
    try:
        spec: Spec = read_only(msgspec.json.decode(raw, type=Spec))
    except msgspec.DecodeError as error:
        raise ValueError(f"spec is malformed ({error})") from None
    # The CRD lets a bad value through, and the API server would then refuse the whole patch of a
    # Node, other rules' taints included.
    if not _VALUE.fullmatch(spec.taint.value):
        raise ValueError(f"spec.taint.value {spec.taint.value!r} cannot be put on a Node ({_SPELLING})")
    if not spec.taint.key.startswith(TAINT_PREFIX) or not _KEY.fullmatch(spec.taint.key):
        raise ValueError(f"spec.taint.key {spec.taint.key!r} is not {TAINT_PREFIX}<name> ({_SPELLING})")
    if len({each.type for each in spec.conditions}) < len(spec.conditions):
        raise ValueError("spec.conditions names a type twice")
    if spec.bootstrap_only and spec.condition_policy == "anyOf":
        raise ValueError("spec.conditionPolicy anyOf cannot be used with bootstrap-only")
    if spec.bootstrap_only and any(each.default_status for each in spec.conditions):
        raise ValueError(
            "defaultStatus cannot be used with bootstrap-only, as a Node would pass before it has reported"
        )
    try:
        return spec, _read_selector(spec.node_selector)
    except ValueError as error:
        raise ValueError(f"spec.nodeSelector: {error}") from None


def _read_selector(source: LabelSelector) -> Selector:
    selector = Selector.of(source)
    # No Node can have a misspelt label, so NotIn and DoesNotExist would select them all.
    for each in selector.requirements:
        if not _KEY.fullmatch(each.key):
            raise ValueError(f"{each.key!r} is not a label key ({_SPELLING})")
        for value in each.values or ():
            if not _VALUE.fullmatch(value):
                raise ValueError(f"{value!r} is not a label value ({_SPELLING})")
    return selector
