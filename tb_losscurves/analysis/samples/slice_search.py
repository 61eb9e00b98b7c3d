"""Searching classes, columns and pairs of them for the groups whose loss is significantly worse than the rest's.

The most significant slice is taken, its samples are set aside, and the search goes on among the others. So a
slice that is bad only because it overlaps a worse one is not reported.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.special import logsumexp, ndtri

from tb_losscurves.analysis.samples.records import Records
from tb_losscurves.analysis.samples.slices import (
    BINS,
    MEASURED,
    TARGET,
    Levels,
    Slicer,
    measures,
    number_text,
)

FALSE_ALARMS = 0.03  # the chance of reporting anything where nothing is worse
MOST_SLICES, FEWEST_SAMPLES = 20, 5
_MOST_CELLS, _MOST_PAIRS = 1 << 21, 200
_CAP = 0.995  # the quantile at which losses are capped for the test, so that one sample cannot make a slice
_QUANTILES, _DRAWS = 400, 100_000


class Condition(NamedTuple):
    """A column's levels from `first` to `last`."""

    column: str
    first: int
    last: int
    text: str


class _Column:
    def __init__(self, name: str, levels: Levels) -> None:
        self.codes, self.size = levels.codes, len(levels.labels)
        is_binned, last = levels.edges is not None, self.size - 2
        self.conditions = [
            Condition(name, code, code, _text(name, label, is_binned))
            for code, label in enumerate(levels.labels)
        ]
        for place, edge in enumerate(() if levels.edges is None else map(number_text, levels.edges)):
            ranges = (0, place, f"{name} < {edge}"), (place + 1, last, f"{name} ≥ {edge}")
            self.conditions += [Condition(name, *each) for each in ranges if each[0] < each[1]]
        self._ranges = np.array(
            [[c.first <= code <= c.last for code in range(self.size)] for c in self.conditions[self.size :]]
        )

    def widened(self, sums: np.ndarray, axis: int) -> np.ndarray:
        """From a sum for each level to one for each condition."""
        if not len(self._ranges):
            return sums
        return np.concatenate([sums, np.moveaxis(np.tensordot(self._ranges, sums, (1, axis)), 0, axis)], axis)


def _text(name: str, label: object, is_binned: bool) -> str:
    joint = " = " if not is_binned or str(label)[0] == "(" else " in " if str(label)[0] == "[" else " "
    return f"{name}{joint}{label}"


class _Grid:
    """The count and the summed loss in each cell of one column or two."""

    def __init__(self, columns: Sequence[_Column], losses: np.ndarray, rows: slice | np.ndarray) -> None:
        self.columns, self._shape = columns, [column.size for column in columns]
        self._sums = self._sums_of(losses, rows)

    def remove(self, losses: np.ndarray, rows: np.ndarray) -> None:
        self._sums -= self._sums_of(losses, rows)

    def candidates(self) -> tuple[np.ndarray, np.ndarray]:
        sums = self._sums
        for axis, column in enumerate(self.columns, 1):
            sums = column.widened(sums, axis)
        return sums[0], sums[1]

    def _sums_of(self, losses: np.ndarray, rows: slice | np.ndarray) -> np.ndarray:
        cells = self.columns[0].codes[rows]
        if len(self.columns) == 2:
            cells = cells * self._shape[1]
            cells += self.columns[1].codes[rows]
        sums = [np.bincount(cells, values, np.prod(self._shape)) for values in (None, losses[rows])]
        return np.array(sums).reshape(2, *self._shape)


class _Tails:
    """How unlikely a high mean is among samples drawn at random from these losses, however skewed they are."""

    def __init__(self, losses: np.ndarray) -> None:
        self._count, self._mean, self._deviation = len(losses), losses.mean(), losses.std()
        drawn = np.random.default_rng(0).choice(losses, _DRAWS) if len(losses) > _DRAWS else losses
        points = np.array(
            [part.mean() for part in np.array_split(np.sort(drawn), min(_QUANTILES, len(drawn)))]
        )
        points = (points - points.mean()) / (points.std() or 1)
        # Cramér's rate at each mean, found by tilting the distribution until it has that mean.
        tilts = np.append(0, np.geomspace(1e-3, 30, 120))
        norms = logsumexp(tilts[:, None] * points, axis=1)
        self._means = np.maximum.accumulate(np.exp(tilts[:, None] * points - norms[:, None]) @ points)
        self._roots = np.sqrt(np.maximum(2 * (tilts * self._means - norms + np.log(len(points))), 0))

    def deviations(self, counts: np.ndarray, sums: np.ndarray) -> np.ndarray:
        """As for a normal distribution. 0 for a slice that is too small, or leaves too small a rest."""
        rest = self._count - counts
        with np.errstate(all="ignore"):
            roots = np.interp((sums / counts - self._mean) / self._deviation, self._means, self._roots)
            deviations = roots * np.sqrt(counts * self._count / rest)
        return np.where((np.minimum(counts, rest) >= FEWEST_SAMPLES) & (self._deviation > 0), deviations, 0)


def worst_slices(
    records: Records, class_names: list[str] | None, columns: Sequence[str] | None
) -> pd.DataFrame:
    """With a column `conditions`, which gives each slice's columns and their first and last codes."""
    if columns is None:
        columns = [TARGET] * (records.has("classes")) + list(records.metadata.names)
    slicers = [Slicer(records.require("loss"), column, BINS, class_names) for column in columns]
    table = records.require("loss").with_metadata(MEASURED, [slicer.stored for slicer in slicers])
    cut = [(slicer.name, slicer.levels(table)) for slicer in slicers]
    # A column with a value for each sample, such as a file name, has no groups.
    usable = [_Column(name, levels) for name, levels in cut if 2 < len(levels.labels) <= len(table) // 2 + 1]
    rows = []
    for conditions, members in _search(usable, _tested_losses(table), _first_visits(table)):
        both = measures(table, members.astype(np.intp), 2)
        text = " and ".join(condition.text for condition in conditions)
        excess = both["loss"][1] - both["loss"][0]
        rows.append({"slice": text} | both.loc[1].to_dict() | {"excess": excess, "conditions": conditions})
    names = [
        "slice",
        "count",
        "loss",
        "excess",
        *["error"] * (records.has("classes") or records.has("wrong")),
    ]
    frame = pd.DataFrame(rows, columns=[*names, "conditions"]).astype({"count": int})
    return frame.sort_values("excess", ascending=False, kind="stable", na_position="first", ignore_index=True)


def _tested_losses(table: pa.Table) -> np.ndarray:
    losses = table["loss"].to_numpy().astype(float)
    finite = np.isfinite(losses)
    drawn = np.random.default_rng(0).choice(losses, _DRAWS) if len(losses) > _DRAWS else losses
    drawn = drawn[np.isfinite(drawn)]
    if not len(drawn):
        return np.zeros(len(losses))
    cap = np.quantile(drawn, _CAP)
    return np.where(
        finite,
        np.minimum(losses, cap if cap > drawn.min() else drawn.max()),
        drawn.max() if cap == drawn.min() else cap,
    )


def _first_visits(table: pa.Table) -> np.ndarray:
    """A sample that was drawn again is no new evidence."""
    if "id" not in table.column_names:
        return np.ones(len(table), bool)
    ids = table["id"].to_numpy()
    return np.append(True, ids[1:] != ids[:-1])


def _search(
    columns: list[_Column], losses: np.ndarray, left: np.ndarray
) -> Iterator[tuple[list[Condition], np.ndarray]]:
    pairs = sorted(combinations(columns, 2), key=lambda pair: pair[0].size * pair[1].size)[:_MOST_PAIRS]
    groups = [
        *([column] for column in columns),
        *(pair for pair in pairs if pair[0].size * pair[1].size <= _MOST_CELLS),
    ]
    grids = [_Grid(group, losses, slice(None) if left.all() else left) for group in groups]
    # Single columns are few, and get half of the allowance for themselves.
    tests = [
        sum((g.candidates()[0] >= FEWEST_SAMPLES).sum() for g in grids if len(g.columns) == n) for n in (1, 2)
    ]
    bars = [-ndtri(FALSE_ALARMS / 2 / max(count, 1)) for count in tests]
    for _ in range(MOST_SLICES * bool(grids)):
        tails = _Tails(losses[left])
        scores = [tails.deviations(*grid.candidates()) for grid in grids]
        margins = [score.max() ** 2 - bars[score.ndim - 1] ** 2 for score in scores]
        if margins[best := int(np.argmax(margins))] <= 0:
            return
        places = np.unravel_index(scores[best].argmax(), scores[best].shape)
        chosen = [
            (column, column.conditions[place])
            for column, place in zip(grids[best].columns, places, strict=True)
        ]
        members = np.logical_and.reduce(
            [(column.codes >= c.first) & (column.codes <= c.last) for column, c in chosen]
        )
        if losses[members].mean() > losses[~members].mean():
            yield [condition for _, condition in chosen], members
        removed = np.flatnonzero(members & left)
        left[removed] = False
        for grid in grids:
            grid.remove(losses, removed)
