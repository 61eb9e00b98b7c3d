"""The journal: a record for each pass that ended, in the same event as its epoch's scalars if it ends one.

Sample files are written before the event that points to them, so curves and samples agree after a crash.
"""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from tb_losscurves.format.spellings import ACCURACY, TRAIN, phase_role
from tb_losscurves.format.tags import LOSS, TOP1_ERROR

ABSENT = -1  # in a column of whole numbers, where the record has None
OPTIONAL_NUMBERS = ("classes", "file", "previews")

PASS = "pass"  # one that has ended
REPEAT = "repeat"  # an earlier pass, which stands for the epoch that now ends
ROWS = "rows"  # of a pass that is still open
REWIND = "rewind"  # training goes on from this step
TAGS = "tags"  # of the scalars that the logger writes at training steps
KINDS = (PASS, REPEAT, ROWS, REWIND, TAGS)


class PhaseEntry(NamedTuple):
    """In this order, the fields of a record in format 1."""

    count: int  # type: ignore[assignment]
    loss: float
    task: str | None  # "multiclass", "binary", "multilabel" or "regression"; None where it was not told
    classes: int | None = None
    file: int | None = None  # None where no samples were stored
    start: int = 0  # the first row in that file
    rows: int = 0  # fewer than `count` where storage was thinned
    previews: int | None = None  # the number of a preview file written with this record
    partial: str | None = None  # says which ranks are missing, where the numbers cover only some


def encode_entry(serial: int, epoch: int | None, records: Sequence[Mapping[str, Any]]) -> bytes:
    """`serial` counts the run's entries, superseded ones too."""
    plain = [{key: value for key, value in record.items() if value is not None} for record in records]
    return json.dumps({"serial": serial, "epoch": epoch, "records": plain}, separators=(",", ":")).encode()


# An array for each of these, with a row for each record. `error` is NaN where there is none.
JournalColumns = dict[str, np.ndarray]
_NAMES = (
    *("kind", "epoch", "serial", "phase", "wall_time", "error", "has_loss", "trains", "details"),
    *("step", "first_step", "pass", "lap", *PhaseEntry._fields),
)


def still_standing(steps: np.ndarray, goes_back: np.ndarray) -> np.ndarray:
    """A step that goes back supersedes the earlier points from that step on, as TensorBoard rewinds a tag."""
    restarts = np.where(goes_back, steps[1:], np.iinfo(np.int64).max)
    return np.append(steps[:-1] < np.minimum.accumulate(restarts[::-1])[::-1], True)


def stands_before(steps: np.ndarray, restart: int) -> np.ndarray:
    """Which points stand once logging begins again at this step or epoch."""
    goes_back = np.arange(len(steps)) == len(steps) - 1
    return still_standing(np.append(steps, restart), goes_back)[:-1]


class Journal:
    """A run's records as columns, in the order written, which the serial gives even where clocks disagree."""

    def __init__(self, parts: Sequence[JournalColumns] = ()) -> None:
        if len(parts) > 1:
            self._columns = {name: np.concatenate([part[name] for part in parts]) for name in _NAMES}
        else:
            self._columns = parts[0] if parts else dict.fromkeys(_NAMES, np.empty(0, np.int64))
        serial = self["serial"]
        if (serial[1:] < serial[:-1]).any():
            order = serial.argsort(kind="stable")
            self._columns = {name: column[order] for name, column in self._columns.items()}

    def __getitem__(self, name: str) -> np.ndarray:
        return self._columns[name]

    def __bool__(self) -> bool:
        return len(self["serial"]) > 0

    def __len__(self) -> int:
        """How many epochs were ended."""
        return len(self.first_rows)

    def is_kind(self, kind: str, rows: Any = slice(None)) -> np.ndarray:
        return self["kind"][rows] == KINDS.index(kind)

    @cached_property
    def first_rows(self) -> np.ndarray:
        """The row at which each epoch's entry begins."""
        serial = self["serial"]
        return np.flatnonzero((serial != np.append(ABSENT, serial[:-1])) & (self["epoch"] != ABSENT))

    @cached_property
    def by_phase(self) -> dict[str, np.ndarray]:
        """Each phase's rows."""
        names = self["phase"].tolist()
        numbers = {name: number for number, name in enumerate(dict.fromkeys(names))}
        codes = np.fromiter(map(numbers.__getitem__, names), np.min_scalar_type(len(numbers)), len(names))
        order, ends = codes.argsort(kind="stable"), np.bincount(codes).cumsum().tolist()
        spans = zip(numbers, [0, *ends], ends, strict=False)
        return {name: order[start:end] for name, start, end in spans if name}

    @cached_property
    def logged(self) -> dict[str, np.ndarray]:
        """Each phase's rows that end an epoch. A phase that has none is left out."""
        ending = {phase: rows[self["epoch"][rows] != ABSENT] for phase, rows in self.by_phase.items()}
        return {phase: rows for phase, rows in ending.items() if len(rows)}

    @cached_property
    def current(self) -> dict[str, np.ndarray]:
        """Those that still count. Their epochs ascend."""
        current, redone = {}, []
        for rows in map(self.logged.__getitem__, self.training_phases):
            redone += [rows[place : place + 2] for place in np.flatnonzero(np.diff(self["epoch"][rows]) <= 0)]
        for phase, rows in self.logged.items():
            epochs = self["epoch"][rows]
            goes_back = epochs[1:] <= epochs[:-1]
            stands = still_standing(epochs, goes_back) if goes_back.any() else np.ones(len(rows), bool)
            for before, again in redone:  # training that is done again takes every phase back with it
                is_earlier = self["serial"][rows] < self["serial"][again]
                is_of_the_new = (self["serial"][rows] > self["serial"][before]) & (
                    epochs == self["epoch"][again]
                )
                stands &= ~is_earlier | is_of_the_new | (epochs < self["epoch"][again])
            if stands.any():
                current[phase] = rows[stands]
        return current

    @cached_property
    def training_phases(self) -> list[str]:
        """Of those that have epochs. Format 1 tells only by the name."""
        return [p for p, rows in self.logged.items() if self["trains"][rows].any() or phase_role(p) == TRAIN]

    @cached_property
    def passes(self) -> dict[str, np.ndarray]:
        """Each phase's ended passes that still count, whether or not they end an epoch."""
        passes = {}
        for phase, rows in self.by_phase.items():
            rows, ends = rows[self.is_kind(PASS, rows)], self.logged.get(phase, rows[:0])
            if len(ends) > len(self.current.get(phase, ())):
                rows = rows[
                    np.append(np.isin(ends, self.current.get(phase, ())), True)[ends.searchsorted(rows)]
                ]
            if len(rows := rows[self._outlasts_rewinds(rows, "step") | (self["epoch"][rows] != ABSENT)]):
                passes[phase] = rows
        return passes

    def epochs_of(self, phase: str, rows: np.ndarray) -> np.ndarray:
        """The epoch that each row belongs to. NaN in a phase that has none."""
        if (ends := self.logged.get(phase)) is None:
            return np.full(len(rows), np.nan)
        still_open = self["epoch"][self.first_rows[-1]] + 1
        return np.append(self["epoch"][ends], still_open)[ends.searchsorted(rows)].astype(float)

    @cached_property
    def own_tags(self) -> dict[str, str]:
        """The standard tag of each that the logger wrote its steps' scalars under."""
        declared = (details.get("tags", {}) for details in self["details"][self.is_kind(TAGS)] if details)
        return {own: standard for tags in declared for own, standard in tags.items()}

    def detail(self, row: int, name: str) -> Any:
        return (self["details"][row] or {}).get(name)

    def mentions(self, phase: str, name: str) -> list[tuple[int, Any]]:
        """The rows of a phase that have this detail, each with its value."""
        return self._mentions.get((phase, name), [])

    def described(self, phase: str, name: str, row: int | None = None) -> Any:
        """A detail that is written only when it changes, as it stood at a row, by default the last."""
        return next(
            (value for at, value in reversed(self.mentions(phase, name)) if row is None or at <= row), None
        )

    @cached_property
    def _mentions(self) -> dict[tuple[str, str], list[tuple[int, Any]]]:
        mentions = defaultdict(list)
        for row in np.flatnonzero(self["details"]).tolist():
            for name, value in self["details"][row].items():
                if name != "numbers":
                    mentions[self["phase"][row], name].append((row, value))
        return mentions

    def metrics(self, rows: np.ndarray) -> list[str]:
        named = (
            name for details in filter(None, self["details"][rows]) for name in details.get("numbers", ())
        )
        return [LOSS, TOP1_ERROR, *dict.fromkeys(named)]

    def values(self, metric: str, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Those of the rows that have the metric, and its values."""
        if metric == LOSS:
            rows = rows[self["has_loss"][rows].astype(bool)]
            return rows, self["loss"][rows]
        if metric in (TOP1_ERROR, ACCURACY):
            rows = rows[~np.isnan(self["error"][rows])]
            return rows, self["error"][rows] if metric == TOP1_ERROR else 1 - self["error"][rows]
        values = [(details or {}).get("numbers", {}).get(metric) for details in self["details"][rows]]
        present = np.array([value is not None for value in values], bool)
        return rows[present], np.array(values, float)[present]

    def stored_rows(
        self, phase: str, with_unfinished: bool, by_pass: bool = False
    ) -> tuple[np.ndarray, np.ndarray, dict[int, list[int]]]:
        """The record and the number of each epoch, or pass, and for some of them the records that hold their rows."""
        every = self.by_phase.get(phase, np.empty(0, np.intp))
        ahead = every[(self["epoch"][every] == ABSENT) & (self["file"][every] != ABSENT)]
        if by_pass or phase not in self.current:
            ahead = every[self["file"][every] != ABSENT] if by_pass else ahead
            is_point = np.isin(self["pass"][ahead], self["pass"][self.passes.get(phase, ahead[:0])])
            trained = self["trains"][ahead].astype(bool) & self._outlasts_rewinds(ahead, "first_step")
            laps = self._grouped(ahead[is_point | trained], "pass", "lap")
            return (
                np.array([r[-1] for r in laps.values()], np.intp),
                np.arange(len(laps)),
                dict(enumerate(laps.values())),
            )

        rows, of_pass = self.current[phase], self._grouped(ahead, "pass")
        epochs, parts = self["epoch"][rows], {}
        for place in np.flatnonzero(np.isin(self["pass"][rows], self["pass"][ahead])).tolist():
            row = rows[place]
            parts[place] = of_pass[(self["pass"][row],)] + [row] * bool(self["file"][row] != ABSENT)
        if with_unfinished and len(ahead) and ahead[-1] > rows[-1] and self.is_kind(ROWS, ahead[-1]):
            parts[len(rows)] = of_pass[(self["pass"][ahead[-1]],)]
            rows, epochs = np.append(rows, ahead[-1]), np.append(epochs, epochs[-1] + 1)
        return rows, epochs, parts

    def entry(self, row: int) -> PhaseEntry:
        values = {name: self[name].item(row) for name in PhaseEntry._fields}
        values.update((name, None) for name in OPTIONAL_NUMBERS if values[name] == ABSENT)
        if not self["has_loss"][row]:
            values["loss"] = 0.0  # with NaN, the entry would not equal itself
        return PhaseEntry(**values)

    def _outlasts_rewinds(self, rows: np.ndarray, column: str) -> np.ndarray:
        stands = np.ones(len(rows), bool)
        for rewind in np.flatnonzero(self.is_kind(REWIND)).tolist():
            stands &= (rows > rewind) | stands_before(self[column][rows], self["step"][rewind] + 1)
        return stands

    def _grouped(self, rows: np.ndarray, *columns: str) -> dict[tuple, list[int]]:
        groups = defaultdict(list)
        for row, *key in zip(rows.tolist(), *(self[name][rows].tolist() for name in columns), strict=True):
            groups[tuple(key)].append(row)
        return groups
