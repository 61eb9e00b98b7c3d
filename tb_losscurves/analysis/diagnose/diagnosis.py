"""What went wrong in a run, read from its loss curves."""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from tb_losscurves.analysis.curve import Curve, Point
from tb_losscurves.analysis.diagnose import symptoms
from tb_losscurves.analysis.diagnose.context import (
    explained,
    rate_has_decayed,
    reward_climbs,
    validation_losses,
)
from tb_losscurves.analysis.diagnose.findings import SEVERITY_OF_KIND, Finding, finding
from tb_losscurves.analysis.diagnose.trend import Trend
from tb_losscurves.format.journal import Journal
from tb_losscurves.format.spellings import words
from tb_losscurves.format.tags import LOSS, STEP_LOSS, term
from tb_losscurves.reading.foreign.naming import Name

_ORDER = list(SEVERITY_OF_KIND)
_OF_A_FALLING_LOSS = ("divergence", "not_learning", "spike", "plateau", "still_improving")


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
    named = [curve for curve in validation_losses(curves, train) if not curve.tag.startswith("mean of ")]
    losses = list(
        {
            curve.tag: curve for curve in [*(c for c in curves.values() if c.metric in metrics), *named]
        }.values()
    )
    found = [explained(each, curve, curves) for curve in losses if (each := symptoms.non_finite(curve))]
    rows = list(journal.by_phase[train][[0, -1]]) if train in journal.by_phase else []
    # One optimizer's loss, such as a discriminator's, may rise or stall by design.
    for metric in () if rows and journal.detail(rows[-1], "rivals") else metrics:
        trends = [_trend(curves.get((metric, phase))) for phase in (train, val)]
        if metric == LOSS and (held := curves.get((LOSS, val))) is not None and held.holds and trends[0]:
            trends[0] = _trend(_same_terms(curves, train, held.holds)) or trends[0]
        if metric == LOSS and not any(trends):
            trends[0] = _trend(losses[0])
        if metric == LOSS or len(metrics) == 1 or all(trends):
            shapes = _shapes(trends[0], trends[1], journal.entry(rows[0]).classes if rows else None)
            found += [
                explained(each, curves.get((metric, each.phase), losses[0]), curves)
                for each in shapes
                if each
            ]
        if (
            metric == LOSS
            and trends[0]
            and not any(each.kind in ("divergence", "overfitting") for each in found)
        ):
            others = filter(None, (_trend(curve) for curve in named if curve is not curves.get((LOSS, val))))
            found += filter(None, [symptoms.overfitting(trends[0], other) for other in others])
    unfitting = (
        _OF_A_FALLING_LOSS if reward_climbs(curves) else ("still_improving",) * rate_has_decayed(curves)
    )
    found = [each for each in found if each.kind not in unfitting]
    found += [*_partial_passes(journal), *_incomplete_curves(curves)]
    if not all(math.isfinite(curve.values[-1]) for curve in losses):
        # A run that ends in NaN is not "still improving", whatever it did before.
        found = [each for each in found if each.severity != "note"]
    return sorted(found, key=lambda each: (_ORDER.index(each.kind), each.step))


def _same_terms(curves: Mapping[Name, Curve], train: str, holds: Mapping[str, float]) -> Curve | None:
    """The part of the training loss that a validation loss holds."""
    terms = [curves.get((term(name), train)) for name in holds]
    if not terms[0] or not all(each and np.array_equal(each.steps, terms[0].steps) for each in terms):
        return None
    total = sum(factor * each.values for factor, each in zip(holds.values(), terms, strict=True) if each)
    return terms[0].with_values(LOSS, lambda _: np.asarray(total))


def _trend(curve: Curve | None) -> Trend | None:
    """A term that is switched off is zero throughout, and one that is phased in begins so."""
    return Trend(curve) if curve and (np.isfinite(curve.values) & (curve.values != 0)).any() else None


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


def _partial_passes(journal: Journal) -> Iterator[Finding]:
    for phase, rows in journal.passes.items():
        rows, unit = (journal.current[phase], "epoch") if phase in journal.current else (rows, "step")
        if len(partial := rows[journal["partial"][rows].nonzero()]):
            first, number = journal.entry(partial[0]), int(journal[unit][partial[0]])
            point = Point(first.loss, number, number if unit == "epoch" else None, LOSS, phase)
            yield finding(
                "partial",
                point,
                f"In {len(partial):,} of {len(rows):,} {'epochs' if unit == 'epoch' else 'passes'}, first in "
                f"{point.place}, the {phase} numbers cover only part of the data ({first.partial}). Run it on every "
                "rank, or give it a loader over all the data.",
            )


def _incomplete_curves(curves: Mapping[Name, Curve]) -> Iterator[Finding]:
    for (metric, phase), curve in curves.items():
        if metric == LOSS and curve.holds:
            yield finding(
                "fewer_terms",
                curve.point(0),
                f"The {phase} loss holds only {' and '.join(curve.holds)}, so its level is not comparable with the "
                f"whole training loss. To log the whole, call add_batch({phase!r}, loss) in that loop.",
            )
        if metric == STEP_LOSS and curve.rank_0_from is not None:
            yield finding(
                "one_rank",
                curve.point(int(curve.steps.searchsorted(curve.rank_0_from))),
                f"From step {curve.rank_0_from:,}, the {phase} loss by step is rank 0's alone. The exact one replaces "
                "it when every rank ends the epoch or the pass.",
            )
