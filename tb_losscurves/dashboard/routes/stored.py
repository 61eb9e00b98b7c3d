"""A phase's sample records, read through the cache, and the form in which samples reach the page."""

from collections.abc import Hashable, Sequence
from copy import copy
from typing import Any

import numpy as np
import pyarrow as pa

from tb_losscurves.analysis.run import Run
from tb_losscurves.analysis.samples import name_classes
from tb_losscurves.analysis.samples.metadata import Metadata, shown_name
from tb_losscurves.analysis.samples.records import Records, to_array
from tb_losscurves.analysis.samples.slices import BINS, Slicer
from tb_losscurves.dashboard.cache import remembered
from tb_losscurves.dashboard.plain import Answer, plain
from tb_losscurves.format.record import is_metadata

GALLERY_PAGE = 16
SCATTER_POINTS = 2500
CLASS_CHARACTERS = 28
_ON_A_CARD = ("id", "loss", "target", "prediction", "margin", "wrong", "positions")
_CLASS_COLUMNS = ("target", "prediction", "prediction_a", "prediction_b", "suggested")


class Stored(Records):
    """Keys name the data and not the `Run`, so what is cached of old epochs outlives a refresh."""

    def __init__(self, run: Run, phase: str, epoch: int | None = None) -> None:
        super().__init__(run.name, run.store, phase, epoch)
        self.run = run
        self._rows: np.ndarray | None = None
        self.epochs: np.ndarray = run.store.layout(phase).epoch
        # The time tells apart two runs that were written to one folder in turn.
        first_time = next((curve.wall_times[0] for curve in run.series.values()), None)
        self._key = str(run.folder), first_time, phase

    def key(self, what: Hashable, epoch: int | None = None) -> Hashable:
        """A key for something worked out from an epoch, or from all epochs up to it."""
        return what, self._key, self.entry if epoch is None else self.store.entry(self.phase, epoch)

    def only(self, rows: np.ndarray) -> "Stored":
        """With the rows of this mask alone."""
        part = copy(self)
        part._rows = rows
        return part

    def column(self, name: str) -> pa.ChunkedArray:
        read = super().one_epoch
        column = remembered(self.key(("column", name)), lambda: read([name]).combine_chunks()[name])
        return column if self._rows is None else column.filter(self._rows)

    def array(self, name: str) -> np.ndarray:
        return to_array(self.column(name))

    def slice_codes(self, column: str) -> np.ndarray:
        """Which of a column's slices each row is in."""

        def compute() -> np.ndarray:
            slicer = Slicer(self, column, BINS, None)
            codes, labels, _ = slicer.levels(self.with_metadata([], [slicer.stored]))
            return codes.astype(np.min_scalar_type(len(labels)))

        return remembered(self.key(("slice codes", column)), compute)

    def lost_outputs(self) -> np.ndarray:
        """Which rows' outputs were not finite."""
        if self.has("margin"):
            return np.isnan(self.array("margin"))
        predictions = self.array("prediction")
        return ~np.isfinite(predictions).reshape(len(predictions), -1).all(1)

    def one_epoch(self, columns: Sequence[str] | None = None) -> pa.Table:
        return pa.table({name: self.column(name) for name in columns or self.schema.names if self.has(name)})

    def cards(self, rows: np.ndarray) -> list[Answer]:
        table = self.metadata.joined(self.one_epoch([*_ON_A_CARD, *self.metadata.names.values()]).take(rows))
        if self.has("id") and self.store.stretch(self.phase, self.epoch) != self.store.stretch(self.phase):
            table = table.drop_columns("id")  # its histories and previews would be of the later data
        return as_cards(table, self.run)


def as_cards(table: pa.Table, run: Run) -> list[Answer]:
    samples = readable(
        table.select([n for n in table.column_names if n in _ON_A_CARD or is_metadata(n)]).to_pylist(), run
    )
    for sample in samples:
        if sample.pop("margin", None) == "NaN":
            sample["prediction"] = "not finite"
        if "positions" in sample:
            sample["wrong"] = f"{sample['wrong']:,} of {sample.pop('positions'):,}"
    return samples


def readable(rows: list[Any], run: Run) -> list[Answer]:
    """Ids and classes become text, so a target that is a number belongs to a regression."""

    def shown(name: str, value: Any) -> Any:
        if name in _CLASS_COLUMNS and isinstance(value, int):
            return name_classes([value], run.class_names)[0]
        return str(value) if name == "id" else plain(value)

    def card(row: dict[str, Any]) -> Answer:
        about = [[shown_name(name), plain(value)] for name, value in row.items() if is_metadata(name)]
        own = {name: shown(name, value) for name, value in row.items() if not is_metadata(name)}
        return own | ({"about": about} if about else {})

    return list(map(card, rows))


def with_metadata(rows: list[dict[str, Any]], metadata: Metadata) -> list[dict[str, Any]]:
    """Rows that have an id, with the constant columns under their stored names."""
    for name, column in metadata.of(pa.array([row["id"] for row in rows])).items() if rows else ():
        for row, value in zip(rows, column.to_pylist(), strict=True):
            row[name] = value
    return rows


def paged(total: int, page: int, size: int = GALLERY_PAGE) -> tuple[Answer, slice]:
    """What a pager shows, and the page's rows. A page past the end gives the last one."""
    page = min(page, max(total - 1, 0) // size)
    return {"total": total, "page": page, "size": size}, slice(page * size, (page + 1) * size)
