"""What the writer is given for one pass."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tb_losscurves.format.histogram import Histogram

# NumPy arrays of equal length, named as in the sample files. String ids are an Arrow array.
Columns = dict[str, Any]


class PreviewRow(NamedTuple):
    id: int
    image: bytes | None
    text: str | None


@dataclass(slots=True)
class Trail:
    """Links the records of one pass: its rows that went ahead, its end, and the epoch that it stands for."""

    key: int | None = None  # the serial of the first
    keeps_rows: bool | None = None


@dataclass(slots=True)
class PassRecord:
    kind: str  # one of the journal's
    phase: str
    step: int
    trail: Trail = field(default_factory=Trail)
    fields: dict[str, Any] = field(default_factory=dict)  # the rest of its journal record
    numbers: dict[str, float] = field(default_factory=dict)  # by the names of their curves
    histogram: Histogram | None = None
    samples: Columns = field(default_factory=dict)  # the rows to store: all, some or none
    encoded: tuple[Any, int] | None = None  # those rows as a finished file, and how many they are
    previews: list[PreviewRow] = field(default_factory=list)

    @property
    def nbytes(self) -> int:
        return sum(column.nbytes for column in self.samples.values()) + len(
            self.encoded[0] if self.encoded else ""
        )


def join(columns: Sequence) -> np.ndarray | pa.Array:
    if len(columns) == 1:
        return columns[0]
    return np.concatenate(columns) if isinstance(columns[0], np.ndarray) else pa.concat_arrays(columns)


def join_columns(tables: Sequence[Columns]) -> Columns:
    """The columns that all the tables have, in one type and width."""
    if len(tables) == 1:
        return dict(tables[0])
    joined = {}
    for name in tables[0]:
        parts = [table.get(name) for table in tables]
        if len({(type(part), getattr(part, "shape", ())[1:]) for part in parts}) == 1:
            joined[name] = join(parts)
    return joined


def take_rows(columns: Columns, rows: np.ndarray) -> Columns:
    return {
        name: column[rows] if isinstance(column, np.ndarray) else column.take(rows)
        for name, column in columns.items()
    }


def to_arrow(column: np.ndarray | pa.Array) -> pa.Array:
    if isinstance(column, np.ndarray) and column.ndim == 2:
        return pa.FixedSizeListArray.from_arrays(pa.array(column.ravel()), column.shape[1])
    return pa.array(column) if isinstance(column, np.ndarray) else column
