"""One phase's records, with a clear refusal when a question needs something that the run did not store."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby

import numpy as np
import pandas as pd
import pyarrow as pa

from tb_losscurves.analysis.samples.errors import NotRecorded
from tb_losscurves.storage.sample_reader import Id, SampleStore

BLOCK_ROWS = 1 << 16  # small enough for a block's temporary arrays to stay in the CPU's cache
_LONG_EPOCH = 2000  # rows; below this, the cost of a NumPy call outweighs its work

_REMEDIES = {
    "id": (
        "has no sample ids, and a position means nothing under shuffling. Iterate over "
        "`log.track(loader, phase)`, or pass `ids=` to `log.add_batch`."
    ),
    "loss": (
        'holds only batch means. Give `log.add_batch` per-sample losses (`reduction="none"`), or call '
        "`log.watch(criterion)`."
    ),
    "classes": (
        "has no single class for each sample. For a classifier, give `log.add_batch` the outputs and "
        "targets, and set `task=` where the tensors do not show it."
    ),
}


class Records:
    """A phase's stored epochs. `epoch`, by default the last, is the one whose columns describe them."""

    def __init__(self, run_name: str, store: SampleStore, phase: str, epoch: int | None = None) -> None:
        self.store, self.phase = store, phase
        self.title = f"Phase {phase!r} of run {run_name!r}"
        if not store.phases:
            raise NotRecorded(
                f"Run {run_name!r} has no per-sample records. A LossLogger writes them as each epoch ends."
            )
        if phase not in store.phases:
            raise NotRecorded(
                f"Run {run_name!r} has no phase {phase!r}. Its phases are {list(store.phases)}."
            )
        self.epochs = store.stored_epochs(phase)
        if not self.epochs:
            raise NotRecorded(f"{self.title} has no per-sample records: they were not stored.")
        if epoch is not None and epoch not in self.epochs:
            raise NotRecorded(
                f"{self.title} has no per-sample records for epoch {epoch!r}. It has them for "
                f"{len(self.epochs):,} epochs, from {self.epochs[0]} to {self.epochs[-1]}."
            )
        self.epoch = self.epochs[-1] if epoch is None else epoch
        self.schema = store.schema(phase, self.epoch)

    @property
    def classes(self) -> int:
        stated = self.store.phases[self.phase][self.epoch].classes
        return stated if isinstance(stated, int) and 2 < stated < 2**31 else 2

    @property
    def task(self) -> str | None:
        return self.store.phases[self.phase][self.epoch].task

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
        return to_frame([table for table in tables if len(table)] or tables[-1:])

    def all_epochs(self, columns: Sequence[str]) -> Iterator[pa.Table]:
        """These columns in time order: each table is one long epoch, or many short ones.

        A launch that lacked one of the columns, or gave it another type, is left out.
        """
        wanted = pa.schema([self.schema.field(name) for name in columns])
        short: list[pa.Table] = []
        short_rows = 0
        for table in self._epoch_tables(wanted):
            if short and (len(table) >= _LONG_EPOCH or short_rows >= BLOCK_ROWS):
                yield pa.concat_tables(short, promote_options="permissive").combine_chunks()
                short, short_rows = [], 0
            if len(table) >= _LONG_EPOCH:
                yield table
            else:
                short.append(table)
                short_rows += len(table)
        if short:
            yield pa.concat_tables(short, promote_options="permissive").combine_chunks()

    def _epoch_tables(self, wanted: pa.Schema) -> Iterator[pa.Table]:
        """A table for each file, or for each of its epochs if they are long."""
        entries = self.store.phases[self.phase]
        files = groupby((entries[epoch] for epoch in self.epochs), key=lambda entry: entry.file)
        tables = self.store.tables(self.phase, self.epochs, wanted.names)
        for table, (_, sharing) in zip(tables, files, strict=True):
            if table.column_names != wanted.names or not all(
                map(_comparable, table.schema.types, wanted.types)
            ):
                continue
            sizes = [entry.rows for entry in sharing]
            sizes = sizes if len(table) >= _LONG_EPOCH * len(sizes) else [len(table)]
            yield from (
                table.slice(end - size, size)
                for end, size in zip(accumulate(sizes), sizes, strict=True)
                if size
            )


def _comparable(one: pa.DataType, other: pa.DataType) -> bool:
    return one == other or (pa.types.is_floating(one) and pa.types.is_floating(other))


def to_array(column: pa.ChunkedArray) -> np.ndarray:
    """A numeric column. Several outputs a sample become a second axis."""
    if pa.types.is_fixed_size_list(column.type):
        return column.combine_chunks().flatten().to_numpy().reshape(-1, column.type.list_size)
    return column.to_numpy()


def to_frame(tables: Sequence[pa.Table]) -> pd.DataFrame:
    """Rows for a user: `id`, `epoch` and `loss` first, and no bookkeeping."""
    if all(table.schema == tables[0].schema for table in tables):
        frame = pa.concat_tables(tables).to_pandas()
    else:
        frame = pd.concat([table.to_pandas() for table in tables], ignore_index=True)
    first = [name for name in ("id", "epoch", "loss") if name in frame]
    return frame[first + [name for name in frame if name not in (*first, "serial")]]
