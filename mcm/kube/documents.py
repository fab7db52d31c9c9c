"""Parses YAML and JSON, with limits on size, depth and aliases."""

import json
import re
from collections.abc import Iterator
from typing import Any

import yaml

from mcm.errors import Failure

MAX_BYTES = 256 * 2**20
MAX_DEPTH = 100
MAX_ALIASED = 1_000_000
"""Values and characters that aliases may add to one input."""

MAX_VALUES = 8_000_000
"""Bounds memory: a value of two bytes, such as `{}`, takes 70 once it is parsed."""
_FREE_VALUES = 500_000
_LEAST_BYTES_A_VALUE = 6

_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_SPACE = re.compile(r"\s*")
_PLAIN = (("", None), ("~", None), *((word, None) for word in ("null", "Null", "NULL")))
_WORDS = (
    *_PLAIN,
    *((w, True) for w in ("true", "True", "TRUE")),
    *((w, False) for w in ("false", "False", "FALSE")),
)
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")


class _Refused(Exception):
    pass


def parse_documents(data: bytes, name: str) -> list[Any]:
    """Return the documents that are not empty. An error never quotes the input, which may hold a Secret."""
    if len(data) > MAX_BYTES:
        raise Failure(name, f"is larger than {MAX_BYTES >> 20} MiB; export only the kinds that mcm reads")
    most_values = min(MAX_VALUES, _FREE_VALUES + len(data) // _LEAST_BYTES_A_VALUE)
    try:
        if estimate_values(data) > most_values:
            raise _too_many_values()
        # The reader ends the text with a NUL. Files joined with `cat` have a byte order mark in each part.
        text = yaml.reader.Reader(data).prefix(len(data)).rstrip("\0").replace("\ufeff", "")
        documents = _json(text)
        if documents is None:
            documents = list(_Yaml(text, most_values).documents())
    except _Refused as refusal:
        raise Failure(name, str(refusal)) from None
    except yaml.MarkedYAMLError as error:
        if "nesting" in (error.problem or ""):  # libyaml looks ahead, and can meet its own limit first
            raise Failure(name, str(_too_deep())) from None
        mark = error.problem_mark
        place = f" at line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        raise Failure(name, f"is not valid YAML or JSON{place}; correct it or export it again") from None
    except yaml.reader.ReaderError as error:
        cause = f"has a control character, or a byte that is not text, at position {error.position}"
        raise Failure(name, f"{cause}; save it as YAML or JSON in UTF-8") from None
    return [document for document in documents if document is not None]


def estimate_values(data: bytes) -> int:
    """Estimate from the punctuation how many values the input holds, which is far quicker than parsing."""
    return data.count(b"{") + data.count(b"[") + max(data.count(b","), data.count(b"\n"))


def _too_deep() -> _Refused:
    return _Refused(f"is nested more than {MAX_DEPTH} deep; no manifest needs that")


def _too_many_values() -> _Refused:
    return _Refused("holds too many values; export only the kinds that mcm reads")


def _no_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) != len(pairs):
        raise _Refused("repeats a key within one JSON object; remove one of them")
    return mapping


def _json(text: str) -> list[Any] | None:
    """Parse JSON values in a row, as `kubectl ... >> file` and jq leave them. None if it is not JSON."""
    documents: list[Any] = []
    decoder = json.JSONDecoder(object_pairs_hook=_no_repeats)
    position = 0
    while (position := _SPACE.match(text, position).end()) < len(text):  # type: ignore[union-attr]
        if text[position] not in "{[":
            return None
        try:
            document, position = decoder.raw_decode(text, position)
        except RecursionError:
            raise _too_deep() from None
        except ValueError:
            return None
        documents.append(document)
    level = documents
    for _ in range(MAX_DEPTH):
        inner = (each.values() if isinstance(each, dict) else each for each in level)
        level = [item for items in inner for item in items if isinstance(item, dict | list)]
    if level:
        raise _too_deep()
    return documents


class _Yaml:
    """Builds values from parser events, because PyYAML's loaders bound neither depth nor aliases.

    They also let a repeated key win silently, which would drop a List that was appended without `---`,
    and they read `no`, `0123` and `1.10` as other values than were typed.
    """

    def __init__(self, text: str, most_values: int) -> None:
        self._nodes_left = 2 * most_values  # keys are nodes too
        self._events = yaml.parse(text, Loader=_Loader)
        self._anchors: dict[str, tuple[Any, int, int]] = {}
        self._words = dict(_WORDS)
        self._size = self._aliased = self._deepest = 0

    def documents(self) -> Iterator[Any]:
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                self._anchors.clear()
                yield self._value(next(self._events), 0)

    def _value(self, event: Any, depth: int) -> Any:
        self._nodes_left -= 1
        if self._nodes_left < 0:  # the estimate misses some forms, such as `- - -`
            raise _too_many_values()
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event, depth)
        size_before, outer_deepest, self._deepest = self._size, self._deepest, depth
        self._size += 1
        if isinstance(event, yaml.ScalarEvent):
            self._size += len(event.value)
            value = self._scalar(event)
        elif depth >= MAX_DEPTH:
            raise _too_deep()
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self._value(each, depth + 1) for each in self._until(yaml.SequenceEndEvent)]
        else:
            value = self._mapping(depth + 1)
        if event.anchor:
            self._anchors[event.anchor] = (value, self._size - size_before, self._deepest - depth)
        self._deepest = max(self._deepest, outer_deepest)
        return value

    def _until(self, end: type) -> Iterator[Any]:
        while not isinstance(event := next(self._events), end):
            yield event

    def _scalar(self, event: yaml.ScalarEvent) -> Any:
        text: str = event.value
        if event.style or event.tag == "tag:yaml.org,2002:str":
            return text
        return int(text) if _INTEGER.fullmatch(text) else self._words.get(text, text)

    def _alias(self, event: Any, depth: int) -> Any:
        if event.anchor not in self._anchors:
            raise _Refused(
                f"line {event.start_mark.line + 1} has an alias to no finished anchor; quote the value"
            )
        value, size, height = self._anchors[event.anchor]
        self._size += size
        self._aliased += size
        self._deepest = max(self._deepest, depth + height)
        if self._aliased > MAX_ALIASED:
            raise _Refused(
                f"its aliases expand to more than {MAX_ALIASED:,} characters; write it without them"
            )
        if self._deepest > MAX_DEPTH:
            raise _too_deep()
        return value

    def _mapping(self, depth: int) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        for event in self._until(yaml.MappingEndEvent):
            line = event.start_mark.line + 1
            key = self._value(event, depth)
            key = event.value if isinstance(event, yaml.ScalarEvent) else key
            if not isinstance(key, str):
                raise _Refused(f"line {line} has a key that is not text; is it an unrendered template?")
            value = self._value(next(self._events), depth)
            if key == "<<":
                for source in value if isinstance(value, list) else [value]:
                    if not isinstance(source, dict):
                        raise _Refused(f"line {line} merges something that is not a mapping; correct it")
                    for name, item in source.items():
                        merged.setdefault(name, item)
            elif key in own:
                raise _Refused(f"line {line} repeats a key; if documents were joined, put `---` between them")
            else:
                own[key] = value
        return merged | own if merged else own
