"""Reads the fields of unvalidated specs. Errors never quote a value, as it may be a misplaced secret."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from mcm.driver import ConfigurationError


class Fields:
    def __init__(self, values: object, path: str) -> None:
        if values is not None and not isinstance(values, Mapping):
            raise ConfigurationError(f"{path} is not an object; correct it")
        self.values: Mapping[str, Any] = values or {}
        self.path = path

    def child(self, key: str) -> Fields:
        return Fields(self.values.get(key), f"{self.path}.{key}")

    def children(self, key: str) -> list[Fields]:
        items = self.values.get(key)
        if items is not None and not isinstance(items, list | tuple):
            raise ConfigurationError(f"{self.path}.{key} is not a list; correct it")
        return [Fields(item, f"{self.path}.{key}[{index}]") for index, item in enumerate(items or ())]

    def text(self, key: str) -> str:
        value = self.values.get(key)
        if value is not None and not isinstance(value, str):
            raise ConfigurationError(f"{self.path}.{key} is not a string; correct it")
        return (value or "").strip()

    def required(self, key: str, pattern: str = r".+") -> str:
        return checked(self.text(key), f"{self.path}.{key}", pattern)


def checked(value: str, what: str, pattern: str) -> str:
    if not value:
        raise ConfigurationError(f"{what} is missing; set it")
    if not re.fullmatch(pattern, value):
        raise ConfigurationError(f"{what} is not a name or ID that Azure allows; correct it")
    return value
