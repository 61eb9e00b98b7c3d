"""What storage is given for one phase of one epoch."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

# NumPy arrays of equal length, named as in the sample files. String ids are an Arrow array.
Columns = dict[str, Any]


class PreviewRow(NamedTuple):
    id: int
    image: bytes | None
    text: str | None


@dataclass(slots=True)
class PhaseRecord:
    count: int
    loss: float
    top1_error: float | None
    task: str | None
    classes: int | None
    partial: str | None
    losses: np.ndarray | None  # every sample's, for the histogram
    samples: Columns  # the rows to store: all, some or none
    previews: list[PreviewRow] = field(default_factory=list)

    @property
    def nbytes(self) -> int:
        columns = self.samples if self.losses is None else self.samples | {"loss": self.losses}
        return sum(column.nbytes for column in columns.values())


def join(columns: Sequence) -> np.ndarray | pa.Array:
    if len(columns) == 1:
        return columns[0]
    return np.concatenate(columns) if isinstance(columns[0], np.ndarray) else pa.concat_arrays(columns)


def take_rows(columns: Columns, rows: np.ndarray) -> Columns:
    return {
        name: column[rows] if isinstance(column, np.ndarray) else column.take(rows)
        for name, column in columns.items()
    }


def to_arrow(column: np.ndarray | pa.Array) -> pa.Array:
    if isinstance(column, np.ndarray) and column.ndim == 2:
        return pa.FixedSizeListArray.from_arrays(pa.array(column.ravel()), column.shape[1])
    return pa.array(column) if isinstance(column, np.ndarray) else column
