"""A LossLogger's own curves: by epoch from its journal, and by step from that and its live scalars."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tb_losscurves.analysis.curve import Curve
from tb_losscurves.format import tags
from tb_losscurves.format.journal import ABSENT, Journal
from tb_losscurves.format.spellings import TRAIN
from tb_losscurves.reading.event_scalars import POINT
from tb_losscurves.reading.foreign.naming import Name
from tb_losscurves.reading.restarts import Resolved, Track


def logger_curves(journal: Journal, live: Mapping[str, list[np.ndarray]]) -> dict[Name, Curve]:
    """`live` has each launch's points of the scalars that were written at steps, by their standard tags."""
    curves = [curve for phase in journal.by_phase for curve in _journal_curves(journal, phase)]
    by_name = {(curve.metric, curve.phase): curve for curve in curves}
    for tag, launches in live.items():
        metric, phase = _split(tag, journal)
        if metric == tags.RANK_0_LOSS or _trains(journal, phase):
            by_name[metric, phase] = _live_curve(
                journal, (metric, phase), Track(tag, phase, launches, True).resolved()
            )
    for metric, phase in list(by_name):
        if metric == tags.RANK_0_LOSS:
            exact = by_name.get((tags.STEP_LOSS, phase))
            by_name[tags.STEP_LOSS, phase] = _continued(exact, by_name.pop((metric, phase)))

    # Where a phase has no epochs, its curves by step are its curves.
    for (metric, phase), curve in list(by_name.items()):
        if metric.startswith(tags.BY_STEP) and phase not in journal.current:
            plain = metric.removeprefix(tags.BY_STEP)
            by_name[plain, phase] = replace(curve, metric=plain)
            if plain != tags.LOSS:
                del by_name[metric, phase]
    return {name: replace(curve, is_ours=True) for name, curve in by_name.items()}


def _trains(journal: Journal, phase: str) -> bool:
    """Or has yet to end a pass."""
    return phase not in journal.by_phase or bool(journal["trains"][journal.by_phase[phase]].any())


def training_tracks(journal: Journal, live: Mapping[str, list[np.ndarray]]) -> list[Track]:
    """Those whose restarts take the script's own scalars back too."""
    tracks = [
        Track(tag, TRAIN, launches, True)
        for tag, launches in live.items()
        if (name := _split(tag, journal))[0] == tags.STEP_LOSS and _trains(journal, name[1])
    ]
    for phase in journal.training_phases:
        points = journal_points(
            journal, "epoch", journal.logged[phase], journal["loss"][journal.logged[phase]]
        )
        tracks.append(
            Track(phase, TRAIN, np.split(points, np.flatnonzero(np.diff(points["step"]) <= 0) + 1), True)
        )
    return tracks


def journal_points(journal: Journal, axis: str, rows: np.ndarray, values: np.ndarray) -> np.ndarray:
    points = np.empty(len(rows), POINT)
    points["step"], points["value"], points["wall_time"] = (
        journal[axis][rows],
        values,
        journal["wall_time"][rows],
    )
    return points


def _split(tag: str, journal: Journal) -> Name:
    """A phase may hold a slash, and so may a term."""
    phase = max(
        (p for p in journal.by_phase if tag.endswith(f"/{p}")), key=len, default=tag.rpartition("/")[2]
    )
    return tag[: -len(phase) - 1], phase


def _journal_curves(journal: Journal, phase: str) -> Iterator[Curve]:
    passes, epochs = (rows.get(phase, np.empty(0, np.intp)) for rows in (journal.passes, journal.current))
    has_more = not len(epochs) or not np.array_equal(journal["pass"][passes], journal["pass"][epochs])
    is_evaluation = len(passes) > 0 and not journal["trains"][passes].any()
    holds = journal.detail(passes[-1], "holds") if len(passes) else None
    for metric in journal.metrics(np.union1d(passes, epochs) if has_more else passes):
        held = holds if metric == tags.LOSS else None
        rows, values = journal.values(metric, passes)
        by_step = None
        if len(rows) and (has_more or metric == tags.LOSS) and (is_evaluation or not len(epochs)):
            by_step = replace(_by_step(journal, (tags.BY_STEP + metric, phase), rows, values), holds=held)
            if has_more or by_step.steps[-1] > 0:
                yield by_step
        if len((own := journal.values(metric, epochs))[0]):
            every_pass = replace(by_step, metric=metric, is_ours=True) if has_more and by_step else None
            yield replace(_by_epoch(journal, (metric, phase), *own), every_pass=every_pass, holds=held)


def _by_epoch(journal: Journal, name: Name, rows: np.ndarray, values: np.ndarray) -> Curve:
    (metric, phase), resolved = name, Resolved(journal_points(journal, "epoch", rows, values))
    if len(logged := journal.logged[phase]) > len(journal.current[phase]):
        epochs, replaced = journal["epoch"][logged], np.setdiff1d(logged, journal.current[phase])
        superseded = journal_points(journal, "epoch", *journal.values(metric, replaced))
        resolved = Resolved(resolved.current, epochs[1:][epochs[1:] <= epochs[:-1]], superseded)
    return Curve.of(name, tags.tag(*name), resolved, journal["epoch"][rows].astype(float))


def _by_step(journal: Journal, name: Name, rows: np.ndarray, values: np.ndarray) -> Curve:
    points = journal_points(journal, "step", rows, values)
    points["step"] = np.maximum.accumulate(points["step"].clip(0))  # format 1 has no steps
    return Curve.of(name, tags.tag(*name), Resolved(points), journal.epochs_of(name[1], rows))


def _live_curve(journal: Journal, name: Name, resolved: Resolved) -> Curve:
    """Each step is in the first epoch that ended at or after it."""
    points, phase = resolved.current, name[1]
    if not journal.current:
        return Curve.of(name, tags.tag(*name), resolved, np.full(len(points), np.nan))
    phase = phase if phase in journal.current else next(iter(journal.current))
    ends = journal.current[phase]
    places = np.maximum.accumulate(journal["step"][ends]).searchsorted(points["step"])
    if len(journal.logged[phase]) > len(ends) and journal["trains"][ends].any():
        # The steps of an epoch that was done again lie between those of the epochs that stand.
        stands = points["step"] >= np.append(journal["first_step"][ends], ABSENT)[places]
        superseded = np.concatenate([resolved.superseded, points[~stands]])
        resolved, places = Resolved(points[stands], resolved.restarts, superseded), places[stands]
        resolved = resolved if stands.any() else Resolved(points)
        places = places if stands.any() else np.zeros(len(points), np.intp)
    epochs = np.append(journal["epoch"][ends], journal["epoch"][ends[-1]] + 1)
    return Curve.of(name, tags.tag(*name), resolved, epochs[places].astype(float))


def _continued(exact: Curve | None, rank_0: Curve) -> Curve:
    """Rank 0's own points stand in until the exact ones come."""
    later = rank_0.steps > (ABSENT if exact is None else exact.steps[-1])
    if exact is not None and not later.any():
        return exact
    columns: dict[str, Any] = {
        name: np.concatenate(
            [getattr(exact or rank_0, name)[: None if exact else 0], getattr(rank_0, name)[later]]
        )
        for name in ("steps", "epochs", "values", "wall_times")
    }
    first = int(rank_0.steps[later][0])
    return replace(exact or rank_0, metric=tags.STEP_LOSS, rank_0_from=first, **columns)
