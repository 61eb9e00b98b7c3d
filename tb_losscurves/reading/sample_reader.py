"""Reading a run's per-sample records and previews."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tb_losscurves.format.folder import FormatError, RunFolder
from tb_losscurves.format.journal import ABSENT, Journal, PhaseEntry
from tb_losscurves.reading.table_file import ChosenIds, Id, Spans, open_table

_NO_ROWS = np.empty(0, np.intp)


class Preview(NamedTuple):
    image: bytes | None  # a PNG file
    text: str | None


class Placement(NamedTuple):
    """Where a phase's stored epochs lie: an entry for each, in ascending order."""

    epoch: np.ndarray  # where the phase has no epochs, this counts its passes
    file: np.ndarray  # below zero for rows that were stored before their epoch had a number
    start: np.ndarray
    rows: np.ndarray

    def by_file(self) -> Iterator[tuple[int, int]]:
        """The ranges of entries that share a file."""
        return pairwise([*np.flatnonzero(np.diff(self.file, prepend=ABSENT)).tolist(), len(self.file)])


class SampleStore:
    """The sample rows that a run's journal points to. Superseded epochs are left out."""

    def __init__(self, folder: RunFolder, journal: Journal, with_unfinished: bool = False) -> None:
        self.folder, self._journal, self._with_unfinished = folder, journal, with_unfinished
        self.phases = list(journal.by_phase)
        self._stored: dict[str, tuple[np.ndarray, Placement]] = {}
        self._scattered: dict[int, list[int]] = {}  # the journal's rows, by the number in Placement.file

    def with_unfinished(self) -> "SampleStore":
        return SampleStore(self.folder, self._journal, with_unfinished=True)

    def unit(self, phase: str) -> str:
        """What the phase's numbers count."""
        return "epoch" if phase in self._journal.current else "pass"

    def stored_epochs(self, phase: str) -> list[int]:
        return self.layout(phase).epoch.tolist()

    def layout(self, phase: str) -> Placement:
        return self._rows_and_layout(phase)[1]

    def entry(self, phase: str, epoch: int) -> PhaseEntry:
        """What the journal says of a stored epoch."""
        rows, layout = self._rows_and_layout(phase)
        return self._journal.entry(rows[layout.epoch.searchsorted(epoch)])

    def schema(self, phase: str, epoch: int | None = None) -> pa.Schema:
        """A stored epoch's columns, by default the last one's. Empty if none is stored."""
        files = self._layout_of(phase, None if epoch is None else [epoch]).file
        if not len(files):
            return pa.schema([])
        parts = [self._journal["file"][row] for row in self._scattered.get(files[-1], ())] or [files[-1]]
        schemas = []
        for number in dict.fromkeys(parts):
            with open_table(self.folder, self.folder.sample_file(phase, number), "samples") as file:
                schemas.append(file.schema)
        return _shared(schemas)

    def tables(
        self,
        phase: str,
        epochs: Iterable[int] | None = None,
        columns: Sequence[str] | None = None,
        ids: Sequence[Id] | None = None,
    ) -> Iterator[pa.Table]:
        """One table for each file that holds these stored epochs: a long epoch, or many short ones.

        `epochs` ascend. Columns that a file lacks are left out. With `ids`, only the row groups that
        may hold them are read.
        """
        layout = self._layout_of(phase, epochs)
        chosen = None if ids is None else ChosenIds(ids)
        for first, end in layout.by_file():
            if layout.file[first] < 0:
                yield self._gathered(phase, layout.epoch[first], layout.file[first], columns, chosen)
                continue
            spans = self._spans(layout.start[first:end], layout.rows[first:end])
            path = self.folder.sample_file(phase, layout.file[first])
            with open_table(self.folder, path, "samples") as file:
                table = file.read(columns, spans, chosen, one_epoch=end - first == 1)
            yield table

    def previews(self, phase: str, ids: Sequence[Id] | None = None) -> dict[Any, Preview]:
        """The latest preview of each of these samples, by default of all that have one."""
        tables = self._preview_tables(phase, ["id", "image", "text"], ids)
        return {
            row["id"]: Preview(row["image"], row["text"]) for table in tables for row in table.to_pylist()
        }

    def preview_ids(self, phase: str) -> set[Any]:
        return {
            each for table in self._preview_tables(phase, ["id"], None) for each in table["id"].to_pylist()
        }

    def _preview_tables(self, phase: str, names: list[str], ids: Sequence[Id] | None) -> Iterator[pa.Table]:
        chosen = None if ids is None else ChosenIds(ids)
        # Superseded epochs count too, since a sample's preview is stored only once.
        numbers = self._journal["previews"][self._journal.by_phase.get(phase, _NO_ROWS)]
        for number in numbers[numbers != ABSENT].tolist():
            with open_table(self.folder, self.folder.preview_file(phase, number), "previews") as file:
                table = file.read(names, None, chosen)
            yield table

    def _gathered(
        self, phase: str, epoch: int, number: int, columns: Sequence[str] | None, chosen: ChosenIds | None
    ) -> pa.Table:
        """One epoch from several files, as if it had been stored in one."""
        journal, tables = self._journal, []
        for row in self._scattered[number]:
            spans = self._spans(journal["start"][[row]], journal["rows"][[row]])
            with open_table(
                self.folder, self.folder.sample_file(phase, journal["file"][row]), "samples"
            ) as file:
                tables.append(
                    file.read(columns and list({"id": 0} | dict.fromkeys(columns)), spans, chosen, True)
                )
        schema = _shared([table.schema for table in tables])
        table = pa.concat_tables([each.select(schema.names).cast(schema) for each in tables])
        if "id" in schema.names and len(tables) > 1:
            table = table.take(pc.sort_indices(table["id"]))
        if "epoch" in schema.names:
            numbers = pa.array(np.full(len(table), epoch, np.int64))
            table = table.set_column(schema.get_field_index("epoch"), schema.field("epoch"), numbers)
        return table.select([name for name in columns or schema.names if name in schema.names])

    def _rows_and_layout(self, phase: str) -> tuple[np.ndarray, Placement]:
        if phase not in self._stored:
            journal = self._journal
            rows, epochs, parts = journal.stored_rows(phase, self._with_unfinished)
            layout = Placement(epochs, *(journal[name][rows] for name in Placement._fields[1:]))
            for place, scattered in parts.items():
                layout.file[place] = number = ABSENT - 1 - len(self._scattered)
                layout.rows[place], self._scattered[number] = journal["rows"][scattered].sum(), scattered
            stored = layout.file != ABSENT
            if not layout.rows[stored].all() or not all(
                journal["rows"][each].all() for each in parts.values()
            ):
                raise self._damaged()
            self._stored[phase] = rows[stored], Placement(*(column[stored] for column in layout))
        return self._stored[phase]

    def _layout_of(self, phase: str, epochs: Iterable[int] | None) -> Placement:
        layout = self.layout(phase)
        if epochs is None:
            return layout
        wanted = np.fromiter(epochs, np.int64)
        places = np.searchsorted(layout.epoch, wanted)
        if (places == len(layout.epoch)).any() or (layout.epoch[places] != wanted).any():
            raise KeyError(f"Phase {phase!r} has no stored samples for some of the epochs {wanted}.")
        return Placement(*(column[places] for column in layout))

    def _spans(self, starts: np.ndarray, rows: np.ndarray) -> Spans:
        """Ranges of rows, with neighbours joined."""
        ends = starts + rows
        if (starts[1:] < ends[:-1]).any():
            raise self._damaged()
        apart = starts[1:] > ends[:-1]
        firsts, lasts = np.append(True, apart), np.append(apart, True)
        return list(zip(starts[firsts].tolist(), ends[lasts].tolist(), strict=True))

    def _damaged(self) -> FormatError:
        return FormatError(f"The journal of {self.folder} is damaged: an entry points to impossible rows.")


def _shared(schemas: Sequence[pa.Schema]) -> pa.Schema:
    """The last one's columns that all have."""
    return pa.schema([field for field in schemas[-1] if all(field in list(schema) for schema in schemas)])
