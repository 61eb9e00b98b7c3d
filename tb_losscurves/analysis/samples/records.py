"""One phase's records, with a clear refusal when a question needs something that the run did not store."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from tb_losscurves.storage.sample_reader import SampleStore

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


class NotRecorded(ValueError):
    """The run did not store what the question needs. The message says how to store it."""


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

    def all_epochs(self, columns: Sequence[str]) -> Iterator[pa.Table]:
        """These columns, a file at a time, leaving out a launch that lacked one or gave it another type."""
        for table in self.store.tables(self.phase, self.epochs, columns):
            if table.column_names == list(columns) and all(
                _comparable(field.type, self.schema.field(field.name).type) for field in table.schema
            ):
                yield table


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


def name_classes(
    classes: Sequence[int] | np.ndarray | pd.Series, class_names: Sequence[str] | None
) -> list[str]:
    """Each class's name, or its number as text where it has none."""
    names = class_names or ()
    return [names[each] if 0 <= each < len(names) else str(each) for each in np.asarray(classes).tolist()]
