"""From what a run's folders hold to its curves."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tb_losscurves.analysis.curve import Curve
from tb_losscurves.analysis.epochs import Series, epochs_beside_journal, epochs_of_other_tools
from tb_losscurves.analysis.naming import Name, Source, name_sources
from tb_losscurves.storage import tags
from tb_losscurves.storage.event_file import launch_of
from tb_losscurves.storage.event_folder import FolderContents
from tb_losscurves.storage.event_layout import Part
from tb_losscurves.storage.event_reader import LoggedEpoch
from tb_losscurves.storage.event_scalars import POINT
from tb_losscurves.storage.journal import PhaseEntry
from tb_losscurves.storage.spellings import counts_epochs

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
    journal: Sequence[LoggedEpoch],
    current: Mapping[str, Mapping[int, PhaseEntry]],
    is_ours: bool,
    overrides: Mapping[str, Name],
) -> dict[Name, Curve]:
    curves = _journal_curves(journal, current)
    by_launch: dict[Source, dict[str, list[np.ndarray]]] = defaultdict(lambda: defaultdict(list))
    for part, contents in parts:
        for file in contents.files:
            for tag in file.sizes:
                by_launch[Source(part, tag)][launch_of(file.name)].append(file.points(tag))
    launches = {source: list(map(_joined, files.values())) for source, files in by_launch.items()}

    sources = list(launches)
    names = name_sources(sources, curves.keys(), overrides)
    resolved = [_resolve_restarts(launches[source], is_ours) for source in sources]
    if is_ours:
        ended = np.array([(epoch.entry.epoch, 0, epoch.wall_time) for epoch in journal if sources], POINT)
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
    """A step that goes back supersedes the tag's earlier points from that step on."""
    points = _joined(launches)
    steps = points["step"]
    goes_back = steps[1:] < steps[:-1]
    if is_ours and len(launches) > 1:
        # A resumed LossLogger that repeats only its last epoch must not show that epoch twice.
        firsts = np.cumsum([len(launch) for launch in launches[:-1]])
        goes_back[firsts - 1] |= steps[firsts] == steps[firsts - 1]
    if not goes_back.any():
        return _Resolved(points)
    restart_steps = np.where(goes_back, steps[1:], np.iinfo(np.int64).max)
    lowest_later_restart = np.minimum.accumulate(restart_steps[::-1])[::-1]
    stands = np.append(steps[:-1] < lowest_later_restart, True)
    return _Resolved(points[stands], steps[1:][goes_back], points[~stands])


def _journal_curves(
    journal: Sequence[LoggedEpoch], current: Mapping[str, Mapping[int, PhaseEntry]]
) -> dict[Name, Curve]:
    standing: dict[Name, list[tuple]] = defaultdict(list)
    superseded: dict[Name, list[tuple]] = defaultdict(list)
    restarts: dict[str, list[int]] = defaultdict(list)
    previous: dict[str, int] = {}
    for (epoch, _, phases), wall_time, errors in journal:
        for phase, record in phases.items():
            rows = standing if current[phase].get(epoch) is record else superseded
            rows[tags.LOSS, phase].append((epoch, record.loss, wall_time))
            if phase in errors:
                rows[tags.TOP1_ERROR, phase].append((epoch, errors[phase], wall_time))
            if phase in previous and epoch <= previous[phase]:
                restarts[phase].append(epoch)
            previous[phase] = epoch

    curves = {}
    for name, points in standing.items():
        one = _Resolved(
            np.array(points, POINT), np.array(restarts[name[1]], np.int64), np.array(superseded[name], POINT)
        )
        curves[name] = one.curve(name, tags.tag(*name), one.current["step"].astype(float))
    return curves
