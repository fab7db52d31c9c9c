"""What the last listing made of each item, by the digest of its XML, so that none can be out of date."""

import io
import pickle
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Generic, TypeVar

T = TypeVar("T")
Records = Mapping[bytes, tuple[T, ...]]
_MOST_PACKED = 500


@dataclass(frozen=True, slots=True)
class Memo(Generic[T]):
    earlier: Records[T]
    current: dict[bytes, tuple[T, ...]] = field(default_factory=dict)


def store(records: Records[T]) -> Callable[[], Records[T]]:
    """Hold records until the next listing, and return the function that gives them back.

    A short list is packed to a tenth, as a fleet holds a thousand. Packing a long one would raise the peak.
    """
    if len(records) > _MOST_PACKED:
        return lambda: records
    pickler = pickle.Pickler(buffer := io.BytesIO())
    pickler.dispatch_table = {MappingProxyType: lambda tags: (_read_only, (dict(tags),))}
    pickler.dump(records)
    packed = zlib.compress(buffer.getvalue(), 1)
    return lambda: pickle.loads(zlib.decompress(packed))


def _read_only(tags: dict[str, str]) -> Mapping[str, str]:
    return MappingProxyType(tags)
