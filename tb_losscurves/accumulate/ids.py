"""Sample ids as users give them, turned into int64 or Arrow strings."""

import os
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from tb_losscurves.accumulate import arrays

_STRING = pa.string()
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def as_ids(ids: Any) -> Any:
    """A flat copy of `ids`."""
    if isinstance(ids, torch.Tensor):
        ids = arrays.as_array(ids, "ids")
    elif isinstance(ids, str | os.PathLike):
        return as_ids([ids])
    elif isinstance(ids, list | tuple) and ids and isinstance(ids[0], str | os.PathLike):
        return _as_strings(ids)
    else:
        given, ids = ids, np.asarray(ids)
        if (
            ids.dtype.kind in "UO"
            and ids.size
            and isinstance(np.asarray(given, object).flat[0], str | os.PathLike)
        ):
            return as_ids(ids.ravel().tolist())
        if ids.dtype.kind not in "iuf":
            raise TypeError("ids must be all 64-bit integers or all strings.")
        if ids.dtype == np.uint64 and ids.size and ids.max() >= 1 << 63:
            raise ValueError("ids past 2**63 do not fit. Pass them as strings.")
    if arrays.is_float(ids) and len(ids):
        raise TypeError("ids must be integers or strings, not floats, which lose digits. Convert them first.")
    return arrays.cast(ids.reshape(-1), "int64", copy=True)


def _as_strings(ids: Sequence[Any]) -> pa.Array:
    with suppress(TypeError):
        if not (strings := pa.array(ids, _STRING)).null_count:
            return strings
    try:
        return pa.array(map(os.fspath, ids), _STRING)
    except TypeError:
        raise TypeError("ids mix strings with other things. Make them all integers or all strings.") from None


def scrambled(ids: np.ndarray) -> np.ndarray:
    """Any regular run of ids, spread evenly over the unsigned 64-bit numbers."""
    return ids.astype(np.uint64) * _GOLDEN


def id_kind(ids: Any) -> str:
    return "no ids" if ids is None else "string ids" if isinstance(ids, pa.Array) else "integer ids"


def join_ids(parts: Sequence[Any]) -> Any:
    """A sampler's indices stay the tuples that they came as until here, since many convert faster at once."""
    if isinstance(parts[0], tuple):
        return np.fromiter(chain.from_iterable(parts), np.int64, sum(map(len, parts)))
    return pa.concat_arrays(parts) if isinstance(parts[0], pa.Array) else arrays.concatenate(parts)


def are_same_ids(first: Any, second: Any) -> bool:
    """Ids on a device would have to be waited for, so equally many of them are taken to be the same."""
    if isinstance(first, torch.Tensor) or isinstance(second, torch.Tensor):
        return len(first) == len(second)
    return np.array_equal(first, second)
