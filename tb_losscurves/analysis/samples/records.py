"""One phase's records, with a clear refusal when a question needs something that the run did not store."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import groupby, pairwise
from operator import itemgetter
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from tb_losscurves.analysis.samples.errors import NotRecorded
from tb_losscurves.analysis.samples.metadata import Metadata, shown_name
from tb_losscurves.reading.sample_reader import SampleStore
from tb_losscurves.reading.stretches import stretch_starts
from tb_losscurves.reading.table_file import Id

BLOCK_ROWS = 1 << 16  # small enough for a block's temporary arrays to stay in the CPU's cache
_LONG_EPOCH = 2000  # rows; below this, the cost of a NumPy call outweighs its work

_REMEDIES = {
    "id": (
        "has no sample ids, and a position means nothing under shuffling. Iterate over "
        "`log.track(loader, phase)`, or pass `ids=` to `log.add_batch`."
    ),
    "loss": (
        'holds only batch means. Give `log.add_batch` per-sample losses (`reduction="none"`), or give a '
        "watched criterion of your own a `reduction` argument."
    ),
    "classes": (
        "has no single class for each sample. For a classifier, give `log.add_batch` the outputs and "
        "targets, and set `task=` where the tensors do not show it."
    ),
}


class Epochs(NamedTuple):
    """Whole epochs, one after another in a table."""

    table: pa.Table
    numbers: np.ndarray
    sizes: np.ndarray

    @property
    def starts(self) -> np.ndarray:
        return np.cumsum(self.sizes) - self.sizes

    def for_each_row(self, values: np.ndarray) -> np.ndarray:
        """A value for each epoch, repeated for its rows. A single epoch's stays one number."""
        return np.repeat(values, self.sizes) if len(values) > 1 else values[0]


class Records:
    """A phase's stored epochs. `epoch`, by default the last, is the one whose columns describe them."""

    def __init__(self, run_name: str, store: SampleStore, phase: str, epoch: int | None = None) -> None:
        self.run_name, self.store, self.phase = run_name, store, phase
        self.title = f"Phase {phase!r} of run {run_name!r}"
        if not store.phases:
            raise NotRecorded(
                f"Run {run_name!r} has no per-sample records. A LossLogger writes them every half minute."
            )
        if phase not in store.phases:
            raise NotRecorded(f"Run {run_name!r} has no phase {phase!r}. Its phases are {store.phases}.")
        self._layout = store.layout(phase)
        epochs = self._layout.epoch
        if not len(epochs):
            raise NotRecorded(
                f"{self.title} has no per-sample records. See the logger's `store_samples` option."
            )
        if epoch is not None and epoch not in epochs:
            raise NotRecorded(
                f"{self.title} has no per-sample records for epoch {epoch!r}. It has them for "
                f"{len(epochs):,} epochs, from {epochs[0]} to {epochs[-1]}."
            )
        self.epoch = int(epochs[-1] if epoch is None else epoch)
        self.entry = store.entry(phase, self.epoch)
        self.schema = store.schema(phase, self.epoch)

    @property
    def classes(self) -> int:
        return max(self.entry.classes or 0, 2)

    @property
    def outputs(self) -> int:
        """How many values each sample's target has."""
        return getattr(self.schema.field("target").type, "list_size", 1)

    @cached_property
    def metadata(self) -> Metadata:
        return Metadata(self.store.attachments(self.phase, self.epoch), self.schema.names)

    def epochs_of_same_ids(self) -> np.ndarray:
        """Before and after them, the phase had other data."""
        return self.store.epochs_of_same_ids(self.phase, self.epoch)

    def with_metadata(self, columns: Sequence[str], names: Sequence[str]) -> pa.Table:
        """The epoch's ids, and those of these columns and this metadata that it has."""
        return self.metadata.joined(self.one_epoch(list(dict.fromkeys(["id", *columns, *names]))), names)

    def parse_ids(self, texts: Sequence[str]) -> Sequence[Id]:
        """Ids as typed or sent in a request. What cannot be one of this phase's is left out."""
        if not pa.types.is_integer(self.require("id").schema.field("id").type):
            return texts
        return [int(text) for text in texts if re.fullmatch(r"-?[0-9]{1,19}", text)]

    def has(self, *needs: str) -> bool:
        """Whether each column is stored. "classes" and "values" are the two kinds of target."""
        stored = set(self.schema.names)
        if {"target", "prediction"} <= stored:
            whole = [pa.types.is_integer(self.schema.field(name).type) for name in ("target", "prediction")]
            stored.add("classes" if all(whole) else "values")
        return stored.issuperset(needs)

    def require(self, *needs: str) -> "Records":
        for need in needs:
            if not self.has(need):
                raise NotRecorded(f"{self.title} {_REMEDIES[need]}")
        return self

    def one_epoch(self, columns: Sequence[str] | None = None) -> pa.Table:
        return next(self.store.tables(self.phase, [self.epoch], columns))

    def rows(self, epochs: Sequence[int] | None = None, ids: Sequence[Id] | None = None) -> pd.DataFrame:
        tables = list(self.store.tables(self.phase, epochs, ids=ids))
        tables = [table for table in tables if len(table)] or tables[-1:]
        return to_frame([self._with_own_metadata(table) for table in tables])

    def _with_own_metadata(self, table: pa.Table) -> pa.Table:
        epoch = table["epoch"][-1].as_py() if len(table) else self.epoch
        return Metadata(self.store.attachments(self.phase, epoch), table.column_names).joined(table)

    def all_epochs(self, columns: Sequence[str]) -> Iterator[Epochs]:
        """These columns in time order: one long epoch at a time, or a block of short ones.

        Blocks do not depend on which epochs happened to share a file, so neither do results. A launch that
        lacked one of the columns, or gave it another type, is left out.
        """
        for _, group in groupby(self._parts(columns), key=itemgetter(0)):
            tables, numbers, sizes = zip(*(part for _, part in group), strict=True)
            table = pa.concat_tables(tables, promote_options="permissive")
            yield Epochs(table, np.concatenate(numbers), np.concatenate(sizes))

    def _parts(self, columns: Sequence[str]) -> Iterator[tuple[int, Epochs]]:
        """Each file's epochs, cut where a block ends, with the number of their block."""
        epochs = self.epochs_of_same_ids() if "id" in columns else None
        layout, types = (
            self.store.layout_of(self.phase, epochs),
            [self.schema.field(name).type for name in columns],
        )
        before, long = np.cumsum(layout.rows) - layout.rows, layout.rows >= _LONG_EPOCH
        blocks = np.cumsum(long | np.roll(long, 1) | (np.diff(before // BLOCK_ROWS, prepend=0) > 0))
        tables = self.store.tables(self.phase, epochs, columns)
        for table, (first, end) in zip(tables, layout.by_file(), strict=True):
            if table.column_names == list(columns) and all(map(_comparable, table.schema.types, types)):
                for low, high in pairwise([*(first + stretch_starts(blocks[first:end])).tolist(), end]):
                    sizes = layout.rows[low:high]
                    rows = table.slice(before[low] - before[first], sizes.sum())
                    yield blocks[low], Epochs(rows, layout.epoch[low:high], sizes)


def _comparable(one: pa.DataType, other: pa.DataType) -> bool:
    return one == other or (pa.types.is_floating(one) and pa.types.is_floating(other))


def to_array(column: pa.ChunkedArray) -> np.ndarray:
    """A numeric column. Several outputs a sample become a second axis."""
    if pa.types.is_fixed_size_list(column.type):
        return column.combine_chunks().flatten().to_numpy().reshape(-1, column.type.list_size)
    return column.to_numpy()


def to_series(column: np.ndarray | pa.Array) -> pd.Series:
    """A second axis becomes an array in each cell."""
    if not isinstance(column, np.ndarray):
        return column.to_pandas()
    return pd.Series(column if column.ndim == 1 else np.fromiter(column, object, len(column)), copy=False)


def with_array_cells(frame: pd.DataFrame) -> pd.DataFrame:
    """For users, who would rather compute with NumPy's arrays than with Arrow's lists."""
    lists = [name for name, kind in frame.dtypes.items() if isinstance(kind, pd.ArrowDtype)]
    for name in lists:
        frame[name] = to_series(to_array(pa.chunked_array([pa.array(frame[name])])))
    return frame


def to_frame(tables: Sequence[pa.Table]) -> pd.DataFrame:
    """Rows for a user: the main columns first, and no bookkeeping."""
    if all(table.schema == tables[0].schema for table in tables):
        frame = pa.concat_tables(tables).to_pandas()
    else:
        frame = pd.concat([table.to_pandas() for table in tables], ignore_index=True)
    first = [name for name in ("id", "epoch", "loss", "target", "prediction", "step") if name in frame]
    return frame[first + [name for name in frame if name not in (*first, "serial")]].rename(
        columns=shown_name
    )
