"""Deeply read-only copies, which threads can share safely."""

import hashlib
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

import msgspec


def read_only(value: Any) -> Any:
    """A frozen Struct with only read-only fields is its own copy, which halves the memory of a first list."""
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, msgspec.Struct):
        fields = zip(value.__struct_fields__, msgspec.structs.astuple(value), strict=True)
        changed = {name: new for name, old in fields if (new := read_only(old)) is not old}
        return msgspec.structs.replace(value, **changed) if changed else value
    if isinstance(value, Mapping):
        return MappingProxyType({key: read_only(item) for key, item in value.items()})
    if isinstance(value, list | tuple):
        return tuple(read_only(item) for item in value)
    return value


def to_json(value: Any) -> bytes:
    """Encode a value, read-only or not, so that equal values give equal bytes."""
    return msgspec.json.encode(value, enc_hook=dict, order="deterministic")


def digest(value: Any) -> str:
    return hashlib.sha256(to_json(value)).hexdigest()
