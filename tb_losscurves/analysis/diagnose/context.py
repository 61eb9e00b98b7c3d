"""What a run's other curves say about its loss: its terms, its learning rate and its rewards."""

from collections.abc import Mapping

import numpy as np

from tb_losscurves.analysis.curve import Curve
from tb_losscurves.analysis.diagnose.findings import Finding
from tb_losscurves.format.phases import FINAL, role_of
from tb_losscurves.format.spellings import VAL, words
from tb_losscurves.format.tags import BY_STEP, LOSS, STEP_LOSS, is_term
from tb_losscurves.reading.foreign import conventions
from tb_losscurves.reading.foreign.naming import Name

Curves = Mapping[Name, Curve]
_DECAYED = 0.02  # of the highest rate


def validation_losses(curves: Curves, train: str) -> list[Curve]:
    """Whatever their names, but not the terms of one."""
    return [
        curve
        for (metric, phase), curve in curves.items()
        if role_of(phase) == VAL
        and not phase.startswith(FINAL)
        and _is_a_loss(metric)
        and not is_term(metric)
        if metric == LOSS or (metric, train) not in curves
    ]


def _is_a_loss(metric: str) -> bool:
    spelled = set(words(metric))
    return LOSS in spelled and spelled.isdisjoint({"scale", "weight", "step", "batch"})


def rate_has_decayed(curves: Curves) -> bool:
    rates = [
        curve.values
        for (metric, _), curve in curves.items()
        if any(each <= set(words(metric)) for each in conventions.LEARNING_RATE_WORDS)
        and {"momentum", "decay"}.isdisjoint(words(metric))
    ]
    # A rate that is logged once an epoch has one more fall to come.
    ends = [2 * values[-1] - values[-2:].max() for values in rates]
    return bool(rates) and all(
        end <= _DECAYED * values.max() for end, values in zip(ends, rates, strict=True)
    )


def reward_climbs(curves: Curves) -> bool:
    """Then the loss is a policy's, which need not fall."""
    for (metric, _), curve in curves.items():
        spelled = set(words(metric))
        is_other = spelled & (conventions.PREFERENCE_WORDS | conventions.SPREAD_WORDS | {LOSS})
        if spelled & conventions.REWARD_WORDS and not is_other and len(curve.values) > 3:
            first, *_, last = np.array_split(curve.values, 4)
            if last.mean() - first.mean() > last.std() / 2:
                return True
    return False


def explained(found: Finding, loss: Curve, curves: Curves) -> Finding:
    """With the term that is to blame, and the step whose samples are."""
    index, added = min(int(loss.steps.searchsorted(found.step)), len(loss.steps) - 1), ""
    terms = [
        curve
        for (metric, phase), curve in curves.items()
        if phase == loss.phase and loss.metric == LOSS != metric and (is_term(metric) or _is_a_loss(metric))
        if not metric.startswith(BY_STEP) and np.array_equal(curve.steps, loss.steps)
    ]
    if len(terms) > 1 and found.kind in ("non_finite", "divergence", "spike"):
        added = _blamed_term(found.kind, terms, index, curves)
    by_step = curves.get((STEP_LOSS, loss.phase))
    if (
        found.kind in ("non_finite", "spike")
        and by_step is not None
        and role_of(loss.phase) != VAL
        and loss.is_ours
    ):
        inside = np.flatnonzero(
            by_step.epochs == found.epoch if loss.counts_epochs else by_step.steps == found.step
        )
        if len(inside):
            step = by_step.steps[
                inside[np.nan_to_num(by_step.values[inside], nan=np.inf, posinf=np.inf).argmax()]
            ]
            added += f" `tb-losscurves samples --show spikes` lists the samples behind step {step}."
    return found._replace(message=found.message + added)


def _blamed_term(kind: str, terms: list[Curve], index: int, curves: Curves) -> str:
    if kind == "non_finite":
        by_step = [curves.get((BY_STEP + each.metric, each.phase), each) for each in terms]
        firsts = [each.steps[~np.isfinite(each.values)].min(initial=1 << 62) for each in by_step]
        names = [
            _name(each) for each, first in zip(terms, firsts, strict=True) if first == min(firsts) < 1 << 62
        ]
        return f" It began in {' and '.join(names)}." if 0 < len(names) < len(terms) else ""
    last = (
        index
        if kind == "spike"
        else int(np.flatnonzero(np.isfinite([t.values for t in terms]).all(0)).max(initial=0))
    )
    before, after = (np.array([each.values[place] for each in terms]) for place in (max(index - 1, 0), last))
    worst = int(np.nan_to_num(after - before).argmax())
    return f" Of its terms, {_name(terms[worst])} rose most, from {before[worst]:.4g} to {after[worst]:.4g}."


def _name(term: Curve) -> str:
    return term.metric.removeprefix(f"{LOSS}.")
