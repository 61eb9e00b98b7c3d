"""From what a run's folders hold to its curves."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from tb_losscurves.analysis.curve import Curve
from tb_losscurves.analysis.logger_curves import journal_points, logger_curves, training_tracks
from tb_losscurves.format.event_names import launch_of
from tb_losscurves.format.journal import Journal
from tb_losscurves.format.spellings import TEST, TRAIN, VAL, counts_epochs, meaning, words
from tb_losscurves.format.tags import BY_STEP, LOSS
from tb_losscurves.reading.event_folder import FolderContents
from tb_losscurves.reading.foreign.conventions import FOLD
from tb_losscurves.reading.foreign.epochs import Series, epochs_beside_journal, epochs_of_other_tools
from tb_losscurves.reading.foreign.evaluations import mean_curve, pass_means, without_final_rescoring
from tb_losscurves.reading.foreign.layout import Part
from tb_losscurves.reading.foreign.naming import Name, Source, name_sources
from tb_losscurves.reading.restarts import (
    Resolved,
    Track,
    drop_earlier_jobs,
    join_continuations,
    rewind_together,
)

Found = dict[Name, tuple[str, Resolved]]  # each with its tag


def assemble(
    parts: Sequence[tuple[Part, FolderContents]],
    journal: Journal,
    is_ours: bool,
    overrides: Mapping[str, Name],
) -> dict[Name, Curve]:
    """A curve whose points were all superseded is among them, and is empty."""
    by_launch: dict[Source, dict[str, list[np.ndarray]]] = defaultdict(lambda: defaultdict(list))
    launched: dict[tuple[Part, str], float] = {}
    for part, contents in parts:
        for file in (file for file in contents.files if file.sizes):
            launched.setdefault((part, launch_of(file.name)), file.started)
            for tag in file.sizes:
                by_launch[Source(part, tag)][launch_of(file.name)].append(file.points(tag))
    launches = {source: list(map(_joined, files.values())) for source, files in by_launch.items()}
    own = {journal.own_tags[s.tag]: launches.pop(s) for s in list(launches) if s.full_tag in journal.own_tags}
    curves = logger_curves(journal, own)
    if not launches:
        return curves
    named = dict(zip(name_sources(list(launches), curves.keys(), overrides), launches, strict=True))
    tracks = {
        name: Track(source.full_tag, name[1], launches[source], is_ours) for name, source in named.items()
    }
    progress = [tracks[name] for name, source in named.items() if not source.part.is_result]
    _restart(progress, training_tracks(journal, own), np.sort(list(launched.values())))
    found = {name: (track.tag, track.resolved()) for name, track in tracks.items()}
    if not journal:
        found = _one_point_a_pass(found)
        found |= dict(_means(found))
    counters = [
        tracks[name].points[~tracks[name].is_undone] for name, s in named.items() if counts_epochs(s.tag)
    ]
    epochs = _epochs({name: each for name, each in found.items() if len(each[1].current)}, journal, counters)
    return curves | {
        name: Curve.of(name, tag, one, epochs.get(name, np.empty(0))) for name, (tag, one) in found.items()
    }


def _joined(parts: list[np.ndarray]) -> np.ndarray:
    return np.concatenate(parts) if len(parts) > 1 else parts[0]


def _restart(tracks: list[Track], loggers: list[Track], launched: np.ndarray) -> None:
    if not loggers:
        join_continuations(tracks)
        drop_earlier_jobs(tracks, launched)
    rewind_together(tracks, loggers or [track for track in tracks if track.phase == TRAIN], launched)


def _one_point_a_pass(found: Found) -> Found:
    trained = (one.current for (_, phase), (_, one) in found.items() if phase == TRAIN)
    training, made = max(trained, key=len, default=()), dict(found)
    for (metric, phase), (tag, one) in found.items():
        if phase not in (VAL, TEST) or not len(one.current) or (metric == tag and "step" in words(tag)):
            continue
        if len(training) and (means := pass_means(one.current, np.asarray(training))) is not None:
            made[metric, phase], made[f"batch_{metric}", phase] = (tag, Resolved(means)), (tag, one)
        elif len((split := without_final_rescoring(one.current)).set_aside):
            made[metric, phase] = (
                tag,
                Resolved(split.kept, one.restarts, np.append(one.superseded, split.set_aside)),
            )
    return made


def _means(found: Found) -> Iterator[tuple[Name, tuple[str, Resolved]]]:
    """Folds stand for the run together. So do the losses of several validation sets, where there is no whole one."""
    parts: dict[Name, list[Name]] = defaultdict(list)
    for (metric, phase), (_, one) in found.items():
        if not len(one.current) or metric.startswith(("batch_", BY_STEP)) or "step" in words(metric):
            continue
        if (rest := FOLD.sub("", metric).strip("-_/. ")) != metric.strip("-_/. ") and rest:
            parts[meaning(rest).metric, phase].append((metric, phase))
        elif phase == VAL and LOSS in words(metric) and (metric, TRAIN) not in found:
            parts[LOSS, VAL].append((metric, phase))
    for name, members in parts.items():
        if name not in found:
            tags = [found[member][0] for member in members]
            tag = f"mean of {', '.join(tags)}" if tags[1:] else tags[0]
            yield name, (tag, Resolved(mean_curve([found[member][1].current for member in members])))


def _epochs(found: Found, journal: Journal, counters: list[np.ndarray]) -> dict[Name, np.ndarray]:
    if journal:
        ended = journal_points(journal, "epoch", journal.first_rows, journal["loss"][journal.first_rows])
        return {name: epochs_beside_journal(one.current, ended) for name, (_, one) in found.items()}
    series = [Series(tag, phase, one.current) for (_, phase), (tag, one) in found.items()]
    counter = np.concatenate(counters) if any(map(len, counters)) else None
    return dict(zip(found, epochs_of_other_tools(series, counter), strict=True))
