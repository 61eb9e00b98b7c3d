"""From what a run's folders hold to its curves."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tb_losscurves.analysis.curve import Curve
from tb_losscurves.analysis.epochs import Series, epochs_beside_journal, epochs_of_other_tools
from tb_losscurves.analysis.naming import Name, Source, name_sources
from tb_losscurves.format import tags
from tb_losscurves.format.event_names import launch_of
from tb_losscurves.format.journal import Journal, still_standing
from tb_losscurves.format.spellings import counts_epochs
from tb_losscurves.reading.event_folder import FolderContents
from tb_losscurves.reading.event_layout import Part
from tb_losscurves.reading.event_scalars import POINT

_NO_STEPS = np.empty(0, np.int64)
_NO_POINTS = np.empty(0, POINT)


class _Resolved(NamedTuple):
    current: np.ndarray
    restarts: np.ndarray = _NO_STEPS
    superseded: np.ndarray = _NO_POINTS

    def curve(self, name: Name, tag: str, epochs: np.ndarray) -> Curve:
        steps, values, wall_times = (self.current[column].copy() for column in ("step", "value", "wall_time"))
        return Curve(*name, tag, steps, epochs, values, wall_times, self.restarts, self.superseded)


def assemble(
    parts: Sequence[tuple[Part, FolderContents]],
    journal: Journal,
    is_ours: bool,
    overrides: Mapping[str, Name],
) -> dict[Name, Curve]:
    curves = dict(_journal_curves(journal))
    by_launch: dict[Source, dict[str, list[np.ndarray]]] = defaultdict(lambda: defaultdict(list))
    for part, contents in parts:
        for file in contents.files:
            for tag in file.sizes:
                by_launch[Source(part, tag)][launch_of(file.name)].append(file.points(tag))
    launches = {source: list(map(_joined, files.values())) for source, files in by_launch.items()}

    if not (sources := list(launches)):
        return curves
    names = name_sources(sources, curves.keys(), overrides)
    resolved = [_resolve_restarts(launches[source], is_ours) for source in sources]
    if journal:
        ended = _points(journal, "loss", journal.first_rows)
        epochs = [epochs_beside_journal(one.current, ended) for one in resolved]
    else:
        series = [
            Series(s.tag, name[1], one.current) for s, name, one in zip(sources, names, resolved, strict=True)
        ]
        counters = [np.concatenate(launches[source]) for source in sources if counts_epochs(source.tag)]
        epochs = epochs_of_other_tools(series, np.concatenate(counters) if counters else None)
    for source, name, one, axis in zip(sources, names, resolved, epochs, strict=True):
        curves[name] = one.curve(name, source.full_tag, axis)
    return curves


def _joined(parts: list[np.ndarray]) -> np.ndarray:
    return np.concatenate(parts) if len(parts) > 1 else parts[0]


def _resolve_restarts(launches: list[np.ndarray], is_ours: bool) -> _Resolved:
    points = _joined(launches)
    steps = points["step"]
    goes_back = steps[1:] < steps[:-1]
    if is_ours and len(launches) > 1:
        # A resumed LossLogger that repeats only its last epoch must not show that epoch twice.
        firsts = np.cumsum([len(launch) for launch in launches[:-1]])
        goes_back[firsts - 1] |= steps[firsts] == steps[firsts - 1]
    if not goes_back.any():
        return _Resolved(points)
    stands = still_standing(steps, goes_back)
    return _Resolved(points[stands], steps[1:][goes_back], points[~stands])


def _points(journal: Journal, column: str, rows: np.ndarray) -> np.ndarray:
    points = np.empty(len(rows), POINT)
    for field, name in zip(("step", "value", "wall_time"), ("epoch", column, "wall_time"), strict=True):
        points[field] = journal[name][rows]
    return points


def _journal_curves(journal: Journal) -> Iterator[tuple[Name, Curve]]:
    for phase, rows in journal.current.items():
        restarts, replaced = _NO_STEPS, rows[:0]
        if len(logged := journal.logged[phase]) > len(rows):
            epochs = journal["epoch"][logged]
            restarts, replaced = epochs[1:][epochs[1:] <= epochs[:-1]], np.setdiff1d(logged, rows)
        for metric, column in ((tags.LOSS, "loss"), (tags.TOP1_ERROR, "error")):
            if metric == tags.TOP1_ERROR:
                rows, replaced = (some[~np.isnan(journal[column][some])] for some in (rows, replaced))
            if len(rows):
                steps, values, wall_times = (journal[name][rows] for name in ("epoch", column, "wall_time"))
                superseded = _points(journal, column, replaced) if len(replaced) else _NO_POINTS
                name, epochs = (metric, phase), steps.astype(float)
                yield (
                    name,
                    Curve(*name, tags.tag(*name), steps, epochs, values, wall_times, restarts, superseded),
                )
