"""What the writer is given for one pass."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa

from tb_losscurves.format.histogram import Histogram

if TYPE_CHECKING:
    import pandas as pd

# NumPy arrays of equal length, named as in the sample files. String ids are an Arrow array.
Columns = dict[str, Any]
METADATA = "metadata."  # begins the name of a column of the user's
FILE = "file"  # the one that names a sample
INDEX = "index"  # a sample's place in its data set, where its id is the script's own. It is never stored.


class PreviewRow(NamedTuple):
    id: int | str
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
    metadata: Columns = field(default_factory=dict)  # of the samples that had none stored yet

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


def to_arrow(column: np.ndarray | pa.Array, from_pandas: bool = False) -> pa.Array:
    """`from_pandas` makes NaN a missing value, which equals itself."""
    if isinstance(column, np.ndarray) and column.ndim == 2:
        return pa.FixedSizeListArray.from_arrays(pa.array(column.ravel()), column.shape[1])
    return pa.array(column, from_pandas=from_pandas) if isinstance(column, np.ndarray) else column


def is_metadata(name: str) -> bool:
    return name.startswith(METADATA)


def as_index(ids: Any) -> "pd.Index":
    import pandas as pd

    return pd.Index(ids if isinstance(ids, np.ndarray) else ids.to_pandas())
