"""Finding one epoch's ids among another's."""

from bisect import bisect_left

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_HASHED_TOGETHER = 2048  # few enough for the hash table to stay in the processor's cache


def places_among(known: pa.Array, ids: pa.Array) -> np.ndarray:
    """Where each id is in `known`, or -1. Both must ascend without repeats, or some may be missed.

    Two epochs mostly hold the same ids, so they are halved until the halves are equal or small.
    """
    places = np.empty(len(ids), np.intp)
    pending = [(0, len(ids), 0, len(known))]
    while pending:
        start, end, low, high = pending.pop()
        some, among = ids[start:end], known[low:high]
        if some.equals(among):
            places[start:end] = np.arange(low, high)
        elif end - start <= _HASHED_TOGETHER:
            found = pc.index_in(some, among).fill_null(-1).to_numpy()
            places[start:end] = np.where(found < 0, -1, found + low)
        else:
            middle = (start + end) // 2
            cut = bisect_left(known, ids[middle].as_py(), low, high, key=lambda each: each.as_py())
            pending += [(start, middle, low, cut), (middle, end, cut, high)]
    return places
