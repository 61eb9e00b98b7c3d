"""Reading a run's per-sample records."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tb_losscurves.format.folder import FormatError, RunFolder
from tb_losscurves.format.identity import DataIdentity, Sameness, compare_data
from tb_losscurves.format.journal import ABSENT, Journal, PhaseEntry
from tb_losscurves.format.record import is_metadata
from tb_losscurves.format.spellings import TRAIN, phase_role
from tb_losscurves.reading.attachments import Attachments, concat_loosely
from tb_losscurves.reading.table_file import ChosenIds, Id, Spans, open_table


class Span(NamedTuple):
    """What the journal says of a stored epoch or pass, besides its numbers."""

    epoch: float  # NaN in a phase without epochs
    first_step: int | None  # None in format 1
    step: int | None
    trains: bool
    data: DataIdentity | None
    criterion: str | None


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

    def __init__(
        self, folder: RunFolder, journal: Journal, with_unfinished: bool = False, by_pass: bool = False
    ) -> None:
        """`by_pass` numbers every pass, where an epoch's last would otherwise stand for it."""
        self._by_pass, self._attachments = by_pass, dict[tuple[str, range], Attachments]()
        self._changes: dict[str, list[int]] = {}
        self.folder, self._journal, self._with_unfinished = folder, journal, with_unfinished
        self.phases = list(journal.by_phase)
        self._stored: dict[str, tuple[np.ndarray, Placement]] = {}
        self._scattered: dict[int, list[int]] = {}  # the journal's rows, by the number in Placement.file

    def with_unfinished(self) -> "SampleStore":
        return self._view(with_unfinished=True)

    def by_pass(self) -> "SampleStore":
        return self._view(by_pass=True)

    def _view(self, **numbering: bool) -> "SampleStore":
        view = SampleStore(self.folder, self._journal, **numbering)
        view._attachments = self._attachments  # so that metadata is read once
        return view

    def span(self, phase: str, epoch: int | None = None) -> Span:
        """Of a stored epoch, by default the last."""
        journal, row = self._journal, self._row(phase, epoch)
        steps = (
            None if journal[name][row] == ABSENT else int(journal[name][row])
            for name in ("first_step", "step")
        )
        return Span(
            float(journal.epochs_of(phase, np.array([row]))[0]),
            next(steps),
            next(steps),
            bool(journal["trains"][row]) or phase_role(phase) == TRAIN,
            *(journal.described(phase, name, row) for name in ("data", "criterion")),
        )

    def last_steps(self, phase: str) -> np.ndarray:
        """Of each stored epoch."""
        return self._journal["step"][self._rows_and_layout(phase)[0]]

    def epochs_at(self, phase: str, steps: Sequence[int]) -> list[int | None]:
        """The stored epoch in which each training step was taken, or else the next one stored."""
        rows, layout = self._rows_and_layout(phase)
        places = np.maximum.accumulate(self.last_steps(phase)).searchsorted(steps).tolist()
        return [int(layout.epoch[place]) if place < len(rows) else None for place in places]

    def is_thinned(self, phase: str, epoch: int) -> bool:
        rows, layout = self._rows_and_layout(phase)
        place = layout.epoch.searchsorted(epoch)
        # A lap's record counts the samples of all its pass's laps so far.
        is_later_lap = (
            place > 0 and self._journal["pass"][rows[place - 1]] == self._journal["pass"][rows[place]]
        )
        before = self._journal["count"][rows[place - 1]] * is_later_lap
        return bool(layout.rows[place] < self._journal["count"][rows[place]] - before)

    def stretch(self, phase: str, epoch: int | None = None) -> range:
        """The journal's rows around a stored epoch, by default its last ones, in which ids name the same samples."""
        journal = self._journal
        if phase not in self._changes:
            described = journal.mentions(phase, "data")
            if described and described[0][0] > journal.by_phase[phase][0]:
                described = [(0, None), *described]
            self._changes[phase] = [
                row
                for (_, before), (row, after) in pairwise(described)
                if compare_data(before, after, bool(journal["trains"][row])) is Sameness.DIFFERENT
            ]
        edges = [0, *self._changes[phase], len(journal["serial"])]
        place = len(edges) - 1 if epoch is None else bisect_right(edges, self._row(phase, epoch))
        return range(edges[place - 1], edges[place])

    def epochs_of_same_ids(self, phase: str, epoch: int) -> np.ndarray:
        (rows, layout), stretch = self._rows_and_layout(phase), self.stretch(phase, epoch)
        return layout.epoch[(rows >= stretch.start) & (rows < stretch.stop)]

    def has_previews(self, phase: str) -> bool:
        return bool(self.stored_epochs(phase) and self.attachments(phase).preview_files())

    def attachments(self, phase: str, epoch: int | None = None) -> Attachments:
        key = phase, self.stretch(phase, epoch)
        if key not in self._attachments:
            self._attachments[key] = Attachments(self.folder, self._journal, *key)
        return self._attachments[key]

    def unit(self, phase: str) -> str:
        """What the phase's numbers count."""
        return "epoch" if phase in self._journal.current and not self._by_pass else "pass"

    def stored_epochs(self, phase: str) -> list[int]:
        return self.layout(phase).epoch.tolist()

    def layout(self, phase: str) -> Placement:
        return self._rows_and_layout(phase)[1]

    def entry(self, phase: str, epoch: int) -> PhaseEntry:
        """What the journal says of a stored epoch."""
        return self._journal.entry(self._row(phase, epoch))

    def schema(self, phase: str, epoch: int | None = None) -> pa.Schema:
        """A stored epoch's columns, by default the last one's. Empty if none is stored."""
        files = self.layout_of(phase, None if epoch is None else [epoch]).file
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
        layout = self.layout_of(phase, epochs)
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

    def _row(self, phase: str, epoch: int | None) -> int:
        rows, layout = self._rows_and_layout(phase)
        return int(rows[-1 if epoch is None else layout.epoch.searchsorted(epoch)])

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
        table = concat_loosely(
            [each.select([n for n in schema.names if n in each.column_names]) for each in tables]
        )
        if "id" in schema.names and len(tables) > 1:
            table = table.take(pc.sort_indices(table["id"]))
        if "epoch" in schema.names:
            numbers = pa.array(np.full(len(table), epoch, np.int64))
            table = table.set_column(table.column_names.index("epoch"), schema.field("epoch"), numbers)
        return table.select([name for name in columns or schema.names if name in schema.names])

    def _rows_and_layout(self, phase: str) -> tuple[np.ndarray, Placement]:
        if phase not in self._stored:
            journal = self._journal
            rows, epochs, parts = journal.stored_rows(phase, self._with_unfinished, self._by_pass)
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

    def layout_of(self, phase: str, epochs: Iterable[int] | None) -> Placement:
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
    """The last one's columns that all have, and its metadata."""
    return pa.schema(
        [f for f in schemas[-1] if is_metadata(f.name) or all(f in list(schema) for schema in schemas)]
    )
