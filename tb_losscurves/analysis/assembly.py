"""From what a run's folders hold to its curves."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from tb_losscurves.analysis.curve import Curve
from tb_losscurves.analysis.epochs import Series, epochs_beside_journal, epochs_of_other_tools
from tb_losscurves.analysis.logger_curves import journal_points, logger_curves
from tb_losscurves.analysis.naming import Name, Source, name_sources
from tb_losscurves.analysis.restarts import resolve_restarts
from tb_losscurves.format.event_names import launch_of
from tb_losscurves.format.journal import Journal
from tb_losscurves.format.spellings import counts_epochs
from tb_losscurves.reading.event_folder import FolderContents
from tb_losscurves.reading.event_layout import Part


def assemble(
    parts: Sequence[tuple[Part, FolderContents]],
    journal: Journal,
    is_ours: bool,
    overrides: Mapping[str, Name],
) -> dict[Name, Curve]:
    by_launch: dict[Source, dict[str, list[np.ndarray]]] = defaultdict(lambda: defaultdict(list))
    for part, contents in parts:
        for file in contents.files:
            for tag in file.sizes:
                by_launch[Source(part, tag)][launch_of(file.name)].append(file.points(tag))
    launches = {source: list(map(_joined, files.values())) for source, files in by_launch.items()}

    own = {journal.own_tags[s.tag]: launches.pop(s) for s in list(launches) if s.full_tag in journal.own_tags}
    curves = logger_curves(journal, own)
    if not (sources := list(launches)):
        return curves
    names = name_sources(sources, curves.keys(), overrides)
    resolved = [resolve_restarts(launches[source], is_ours) for source in sources]
    if journal:
        ended = journal_points(journal, "epoch", journal.first_rows, journal["loss"][journal.first_rows])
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
