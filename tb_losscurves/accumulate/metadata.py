"""Metadata as users give it, turned into columns of numbers or of text."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import torch

from tb_losscurves.accumulate import arrays
from tb_losscurves.format.record import METADATA, Columns

MAX_COLUMNS = 64


def as_columns(metadata: Any) -> Columns:
    """Copies, under the names that they are stored by."""
    if not isinstance(metadata, Mapping | pd.DataFrame):
        raise TypeError(
            f"metadata must be a DataFrame or a dict of columns, not a {type(metadata).__name__}."
        )
    columns = {f"{METADATA}{name}": _as_column(values, name) for name, values in metadata.items()}
    if len(columns) > MAX_COLUMNS:
        raise ValueError(f"metadata has {len(columns):,} columns, and the limit is {MAX_COLUMNS}.")
    if len(lengths := {len(column) for column in columns.values()}) > 1:
        raise ValueError(f"The columns of metadata differ in length: {sorted(lengths)}.")
    return columns


def _as_column(values: Any, name: Any) -> Any:
    if (
        isinstance(values, torch.Tensor | np.ndarray)
        and values.ndim == 1
        and getattr(values.dtype, "kind", "f") in "biuf"
    ):
        array = arrays.as_array(values, "metadata")
        return arrays.as_float(array, copy=True) if arrays.is_float(array) else arrays.copy_of(array)
    if isinstance(values, str | Mapping) or getattr(values, "ndim", 1) != 1 or not hasattr(values, "__len__"):
        raise TypeError(f"The metadata column {name!r} must hold one number or text for each sample.")
    series = pd.Series(values if hasattr(values, "dtype") else list(values))
    present = series.dropna()
    if series.dtype.kind in "biuf" and len(present) == len(series):
        return _as_column(series.to_numpy(getattr(series.dtype, "numpy_dtype", None)), name)
    if len(present) and all(isinstance(value, Real) for value in present):
        return pd.to_numeric(series.astype(object)).to_numpy(float)
    return pa.array(series.astype("string"), pa.string())
