"""What to rank runs by, where the caller doesn't say."""

from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from tb_losscurves.analysis.axes import Axis, Placed
from tb_losscurves.analysis.run import Run
from tb_losscurves.format.monitor import Mode, known_mode, resolve_mode
from tb_losscurves.format.spellings import ACCURACY, TRAIN, VAL, meaning, words
from tb_losscurves.format.tags import LOSS, TOP1_ERROR
from tb_losscurves.reading.foreign.conventions import HEADLINE_WORDS, SPREAD_WORDS


class Ranking(NamedTuple):
    metric: str
    phase: str
    mode: Mode
    note: str  # a sentence that says what the order is, and why

    def best_row(self, run: Run, other: Placed, axis: Axis) -> int | None:
        """Which point of one of the run's curves was logged with its best value."""
        if (ranked := run.placed(self.metric, self.phase, axis, is_finest=False)) is None:
            return None
        best = ranked.curve.best_index(self.mode)
        if not np.isfinite(ranked.curve.values[best]) or not len(
            rows := np.flatnonzero(other.x == ranked.x[best])
        ):
            return None
        # Where the step repeats, the time tells.
        return int(rows[np.abs(other.curve.wall_times[rows] - ranked.curve.wall_times[best]).argmin()])


def choose_ranking(
    runs: Collection[Run], metric: str | None = None, phase: str | None = None, mode: str | None = None
) -> Ranking:
    """By default the runs' monitor, or the validation loss, or another validation metric, or the train loss."""
    monitored = {run.monitored for run in runs if any(run.monitor)}
    if metric is None and phase is None and len(monitored) == 1:
        ((its_metric, its_phase, its_mode),) = monitored
        ranking = _explained(runs, its_metric, its_phase, mode or its_mode, is_default=False)
        if any(run.find(its_metric, its_phase) for run in runs):
            return ranking
    others = sorted({p for run in runs for _, p in run.series})
    phases = [phase] if phase is not None else [VAL, "", TRAIN, *others]
    for place, candidate in enumerate(phases):
        # Without a phase, a score is likely to be of validation, as mmengine's is, and a loss of training.
        name = _usual_name(metric) or _best_covered_metric(runs, candidate, only_scores=place == 1)
        if name and any(run.find(name, candidate) for run in runs):
            return _explained(runs, name, candidate, mode, is_default=metric is None and phase is None)
    if metric is None and phase is None:
        return Ranking(LOSS, VAL, resolve_mode(LOSS, mode), "No run has a loss or a score to rank by.")
    if phase is None and metric and (spelled := meaning(metric)).phase:
        return choose_ranking(runs, spelled.metric, spelled.phase, mode)
    known = sorted({"/".join(filter(None, name)) for run in runs for name in run.series})
    wanted = (metric or "a loss or a score") + (f" in phase {phase!r}" if phase else "")
    raise ValueError(
        f"No run has {wanted}. They have {', '.join(known[:20])}{', ...' if known[20:] else ''}."
    )


def _usual_name(metric: str | None) -> str | None:
    """`acc` is `accuracy`. Any other name stays as it was given."""
    spelled = meaning(metric or "")
    return spelled.metric if not spelled.phase and not spelled.cost else metric


def _best_covered_metric(runs: Collection[Run], phase: str, only_scores: bool) -> str | None:
    curves = [
        curve for run in runs for curve in run.series.values() if curve.phase == run.resolve_phase(phase)
    ]
    coverage, points = Counter(curve.metric for curve in curves), Counter[str]()
    for curve in curves:
        points[curve.metric] += len(curve.steps)
    if coverage[TOP1_ERROR] and coverage[ACCURACY]:
        coverage[TOP1_ERROR] = sum(run.find(TOP1_ERROR, phase) is not None for run in runs)

    def merit(metric: str) -> tuple:
        spelled = words(metric)
        usual = [metric == name for name in (LOSS, ACCURACY, TOP1_ERROR)]
        headline = [word in spelled for word in HEADLINE_WORDS]
        # What is logged at every batch is measured on the training data.
        order = [*headline, -points[metric], *usual] if only_scores else [*usual, *headline]
        return (
            SPREAD_WORDS.isdisjoint(spelled),
            coverage[metric],
            *order,
            known_mode(metric) == "max",
            -len(spelled),
        )

    known = [
        name
        for name in coverage
        if known_mode(name) and not (only_scores and known_mode(name) == "min" and name != TOP1_ERROR)
    ]
    return max(sorted(known), key=merit, default=None)


def _explained(runs: Collection[Run], metric: str, phase: str, mode: str | None, is_default: bool) -> Ranking:
    ranking = Ranking(metric, phase, resolve_mode(metric, mode), "")
    curves = [curve for run in runs if (curve := run.find(metric, phase))]
    title = f"{' or '.join(sorted({curve.phase for curve in curves}))} {metric}".strip()
    note = f"Ranked by {'lowest' if ranking.mode == 'min' else 'highest'} {title}"
    if is_default and (metric, phase) != (LOSS, VAL):
        with_loss = sum(run.find(LOSS, VAL) is not None for run in runs)
        note += f", since {f'only {with_loss} of {len(runs)} runs have' if with_loss else 'no run has'} a val loss"
    note += "."
    if missing := len(runs) - len(curves):
        note += f" {missing} without it {'is' if missing == 1 else 'are'} listed last."
    return ranking._replace(note=note)
