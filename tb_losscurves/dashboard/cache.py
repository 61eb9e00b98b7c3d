"""The server's one cache of sample data, bounded in bytes."""

import sys
import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from cachetools import LRUCache, cached

MAX_BYTES = 400_000_000

Value = TypeVar("Value")


def _size(value: Any) -> int:
    """Arrow and pandas objects report their buffers to `getsizeof`. A result of `diff` holds tables."""
    if isinstance(value, dict):
        return sys.getsizeof(value) + sum(map(_size, value.values()))
    if isinstance(value, list | tuple):
        return sys.getsizeof(value) + sum(map(_size, value))
    return sys.getsizeof(value)


store: LRUCache[Hashable, Any] = LRUCache(MAX_BYTES, getsizeof=_size)


@cached(store, key=lambda key, compute: key, condition=threading.Condition())
def remembered(key: Hashable, compute: Callable[[], Value]) -> Value:
    """The value for this key. Requests that want it at the same moment share one computation."""
    return compute()
