"""What to rank runs by, where the caller doesn't say."""

from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from tb_losscurves.analysis.curve import Curve
from tb_losscurves.analysis.run import Run
from tb_losscurves.format.monitor import Mode, known_mode, resolve_mode
from tb_losscurves.format.spellings import ACCURACY, TRAIN, VAL, meaning, words
from tb_losscurves.format.tags import BY_STEP, LOSS, TOP1_ERROR


class Ranking(NamedTuple):
    metric: str
    phase: str
    mode: Mode
    note: str  # a sentence that says what the order is, and why

    def best_row(self, run: Run, curve: Curve) -> int | None:
        """Which point of another of the run's curves was logged with its best value."""
        ranked = run.find(self.metric, self.phase)
        if ranked is not None and ranked.every_pass is not None and curve.tag.startswith(BY_STEP):
            ranked = ranked.every_pass
        if ranked is None or not np.isfinite(ranked.values[best := ranked.best_index(self.mode)]):
            return None
        if curve.steps is ranked.steps:
            return best
        rows = np.flatnonzero(curve.steps == ranked.steps[best])
        # Where the step repeats, the time tells.
        return (
            int(rows[np.abs(curve.wall_times[rows] - ranked.wall_times[best]).argmin()])
            if len(rows)
            else None
        )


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
    phases = (
        [phase] if phase is not None else [VAL, TRAIN, *sorted({p for run in runs for _, p in run.series})]
    )
    for candidate in phases:
        name = _usual_name(metric) or _best_covered_metric(runs, candidate)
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


def _best_covered_metric(runs: Collection[Run], phase: str) -> str | None:
    coverage = Counter(
        metric for run in runs for metric, its_phase in run.series if its_phase == run.resolve_phase(phase)
    )
    if coverage[TOP1_ERROR] and coverage[ACCURACY]:
        coverage[TOP1_ERROR] = sum(run.find(TOP1_ERROR, phase) is not None for run in runs)

    def merit(metric: str) -> tuple:
        spelled = words(metric)
        # Of detection's scores, mAP over all thresholds is the one that people report.
        preferences = (
            metric == LOSS,
            metric == ACCURACY,
            metric == TOP1_ERROR,
            "map" in spelled,
            "95" in spelled,
        )
        return coverage[metric], *preferences, known_mode(metric) == "max", -len(spelled)

    return max(sorted(filter(known_mode, coverage)), key=merit, default=None)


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
