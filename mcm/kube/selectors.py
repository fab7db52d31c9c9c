"""Label selectors, as text (`a=b,c in (d)`) and as objects (`matchLabels`)."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from mcm.kube.api import Wire

_KEY = r"[A-Za-z0-9][-\w./]*"
_TERM = re.compile(
    rf"\s*(?:!\s*(?P<absent>{_KEY})|(?P<key>{_KEY})"
    r"(?:\s*(?P<op>==|=|!=)\s*(?P<value>[-\w.]*)|\s+(?P<set>in|notin)\s*\((?P<values>[-\w.,\s]*)\))?)\s*",
    re.ASCII,
)


class Requirement(Wire, frozen=True):
    key: str
    operator: str
    values: tuple[str, ...] | None = None


class LabelSelector(Wire, frozen=True):
    match_labels: Mapping[str, str] | None = None
    match_expressions: tuple[Requirement, ...] | None = None


@dataclass(frozen=True, slots=True)
class Selector:
    """With no requirements it matches everything. Both constructors raise ValueError."""

    requirements: tuple[Requirement, ...] = ()

    @classmethod
    def parse(cls, text: str) -> Self:
        terms = re.split(r",(?![^()]*\))", text) if text.strip() else []
        return cls(tuple(_parse_term(term) for term in terms))

    @classmethod
    def of(cls, selector: LabelSelector) -> Self:
        expressions = selector.match_expressions or ()
        for each in expressions:
            if each.operator not in ("In", "NotIn", "Exists", "DoesNotExist"):
                raise ValueError(f"operator {each.operator!r} is not In, NotIn, Exists or DoesNotExist")
            if bool(each.values) != (each.operator in ("In", "NotIn")):
                need = "takes no" if each.values else "needs"
                raise ValueError(f"operator {each.operator} on {each.key!r} {need} values")
        exact = (Requirement(key, "In", (value,)) for key, value in (selector.match_labels or {}).items())
        return cls((*exact, *expressions))

    def matches(self, labels: Mapping[str, str]) -> bool:
        for each in self.requirements:
            present = labels.get(each.key) in each.values if each.values else each.key in labels
            if present != (each.operator in ("In", "Exists")):
                return False
        return True


def _parse_term(term: str) -> Requirement:
    match = _TERM.fullmatch(term)
    if not match:
        raise ValueError(f"{term.strip()!r} is not like key=value, key!=value, key in (a,b), key or !key")
    if match["absent"]:
        return Requirement(match["absent"], "DoesNotExist")
    if match["op"]:
        return Requirement(match["key"], "NotIn" if match["op"] == "!=" else "In", (match["value"],))
    if match["set"]:
        values = tuple(value.strip() for value in match["values"].split(","))
        return Requirement(match["key"], "In" if match["set"] == "in" else "NotIn", values)
    return Requirement(match["key"], "Exists")
