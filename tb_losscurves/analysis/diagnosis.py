"""What went wrong in a run, read from its loss curves."""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from tb_losscurves.analysis import symptoms
from tb_losscurves.analysis.curve import Curve, Point
from tb_losscurves.analysis.findings import SEVERITY_OF_KIND, Finding, finding
from tb_losscurves.analysis.naming import Name
from tb_losscurves.analysis.trend import Trend
from tb_losscurves.format.journal import Journal
from tb_losscurves.format.spellings import words
from tb_losscurves.format.tags import LOSS

_ORDER = list(SEVERITY_OF_KIND)


def loss_metrics(curves: Mapping[Name, Curve]) -> list[str]:
    """`loss`, or where a run logs only its parts, those."""
    metrics = dict.fromkeys(metric for metric, _ in curves)
    if LOSS in metrics:
        return [LOSS]
    spelled = {metric: set(words(metric)) for metric in metrics}
    return [m for m in metrics if spelled[m] & {LOSS, "losses", "mse", "nll"} and "scale" not in spelled[m]]


def diagnose(curves: Mapping[Name, Curve], train: str, val: str, journal: Journal) -> list[Finding]:
    """Findings, most serious first."""
    metrics = loss_metrics(curves)
    losses = [curve for curve in curves.values() if curve.metric in metrics]
    found = [symptoms.non_finite(curve) for curve in losses]
    for metric in metrics:
        trends = [_trend(curves.get((metric, phase))) for phase in (train, val)]
        if metric == LOSS and not any(trends):
            trends[0] = _trend(losses[0])
        # One part of a loss, such as a discriminator's, may rise or stall by design.
        if metric == LOSS or len(metrics) == 1 or all(trends):
            classes = journal.entry(journal.current[train][0]).classes if train in journal.current else None
            found += _shapes(trends[0], trends[1], classes)
    found += _partial_epochs(journal)
    if not all(math.isfinite(curve.values[-1]) for curve in losses):
        # A run that ends in NaN is not "still improving", whatever it did before.
        found = [each for each in found if each and each.severity != "note"]
    return sorted(filter(None, found), key=lambda each: (_ORDER.index(each.kind), each.step))


def _trend(curve: Curve | None) -> Trend | None:
    return Trend(curve) if curve and np.isfinite(curve.values).any() else None


def _shapes(train: Trend | None, val: Trend | None, classes: int | None) -> list[Finding | None]:
    """One verdict on the run's course, and a spike if there was one."""
    main = train or val
    if main is None:
        return []
    # With no train loss to compare, a validation loss that rises may be overfitting or divergence.
    if train and (diverged := symptoms.divergence(train)):
        return [diverged]
    verdict = (
        (symptoms.overfitting(train, val) if train and val else None)
        or symptoms.not_learning(main, val, classes)
        or symptoms.plateau(main, val)
        or symptoms.still_improving(val or main, val is not None)
    )
    # A validation loss is one snapshot of the weights, and jumps about more than an average over an epoch.
    return [
        verdict,
        (symptoms.spike(train, 1.5) if train else None) or (symptoms.spike(val, 2) if val else None),
    ]


def _partial_epochs(journal: Journal) -> Iterator[Finding]:
    for phase, rows in journal.current.items():
        if len(partial := rows[journal["partial"][rows].nonzero()]):
            first, epoch = journal.entry(partial[0]), int(journal["epoch"][partial[0]])
            yield finding(
                "partial",
                Point(first.loss, epoch, epoch, LOSS, phase),
                f"In {len(partial):,} of {len(rows):,} epochs, first in epoch {epoch}, the {phase} "
                f"numbers cover only part of the data ({first.partial}). Run it on every rank, or give it "
                "a loader over all the data.",
            )
