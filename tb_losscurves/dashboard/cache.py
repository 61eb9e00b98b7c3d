"""The server's one cache of sample data, bounded in bytes."""

import sys
import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import pyarrow as pa
from cachetools import LRUCache, cached

MAX_BYTES = 400_000_000

Value = TypeVar("Value")


def _size(value: Any) -> int:
    if isinstance(value, dict | list | tuple):
        return sys.getsizeof(value) + sum(map(_size, value.values() if isinstance(value, dict) else value))
    return getattr(value, "nbytes", 0) or sys.getsizeof(value)  # a DataFrame reports its buffers


def _charge(value: Any) -> int:
    """What is too large to keep would be worked out again for each of its pages.

    So two results of any size fit, and so do the four columns of an epoch that its cards show.
    """
    fifths = 1 if isinstance(value, pa.ChunkedArray) else 2
    return min(_size(value), MAX_BYTES * fifths // 5)


store: LRUCache[Hashable, Any] = LRUCache(MAX_BYTES, getsizeof=_charge)


@cached(store, key=lambda key, compute: key, condition=threading.Condition())
def remembered(key: Hashable, compute: Callable[[], Value]) -> Value:
    """The value for this key. Requests that want it at the same moment share one computation."""
    return compute()
