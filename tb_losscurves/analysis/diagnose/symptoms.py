"""The shapes of a loss curve in trouble. Each rule returns a finding or None.

Thresholds on levels are relative changes: 0.05 is about 5%. benchmarks/diagnosis.py measures them.
"""

import math

import numpy as np

from tb_losscurves.analysis.curve import Curve
from tb_losscurves.analysis.diagnose.findings import Finding, finding
from tb_losscurves.analysis.diagnose.trend import Trend, median, noise

_SPIKES_EXAMINED = 10
_SPIKE_CONTEXT = 25


def _title(curve: Curve) -> str:
    return f"{curve.phase} {curve.metric}".strip()


def non_finite(curve: Curve) -> Finding | None:
    broken = np.flatnonzero(~np.isfinite(curve.values))
    if not len(broken):
        return None
    first = curve.point(int(broken[0]))
    before = f", after {curve.values[broken[0] - 1]:.4g}" if broken[0] else ""
    advice = (
        "Lower the learning rate or clip gradients, and look for NaN inputs, log(0) or half-precision overflow."
        if broken[-1] == len(curve.values) - 1
        else "It recovered, so look for a bad or empty batch, or half-precision overflow."
    )
    return finding(
        "non_finite",
        first,
        f"The {_title(curve)} became {first.value} at {first.place}{before}; {len(broken):,} of "
        f"{len(curve.values):,} points are not finite. {advice}",
    )


def divergence(trend: Trend) -> Finding | None:
    """The loss ends well above its best, and has given back much of what it had gained."""
    if len(trend) < 3:
        return None
    lowest = int(trend.smooth[:-1].argmin())
    best, end = min(trend.smooth[lowest], trend.start), trend.end(lowest)
    if trend.block_size == 1 and trend.levels[-1] > max(trend.levels[:-1].max() + math.log(2), end):
        end = trend.levels[-1]  # It has only just blown up.
    rise = end - best
    gained, lost = trend.value(trend.start) - trend.value(best), trend.value(end) - trend.value(best)
    gave_back = lost > 0.3 * gained or rise > 0.6 * (trend.start - best)
    stays_up = len(trend.blocks) - lowest > 10 and trend.blocks[-9:].min() > best + 0.25
    if not gave_back or rise < 0.2 or not (stays_up or rise > min(4 * trend.noise, math.log(5))):
        return None
    last_good = int(
        np.flatnonzero(trend.smooth[:-1] <= max(best + min(rise / 4, 0.4), trend.smooth[lowest]))[-1]
    )
    onset = trend.point(trend.first_index_of(last_good + 1))
    return finding(
        "divergence",
        onset,
        f"The {_title(trend.curve)} climbed from {trend.quote(best):.4g} to {trend.quote_end(end, best):.4g}, starting "
        f"at {onset.place}. Lower the learning rate, add warm-up or clip gradients, and restart from an "
        "earlier checkpoint.",
    )


def not_learning(train: Trend, val: Trend | None, classes: int | None) -> Finding | None:
    """No loss has moved, or a classifier has settled at the loss of guessing."""
    steps = train.curve.steps
    if len(train) < 5 or steps[0] > steps[-1] / 2:  # A log that begins late may continue a trained model.
        return None
    first, end = train.point(0), train.value(train.end())
    chance = math.log(classes) if classes and classes > 1 else math.nan
    is_guessing = abs(end / chance - 1) < 0.02 and train.smooth[len(train.smooth) // 3] - train.end() < 0.01
    if not is_guessing and (_has_fallen(train) or (val is not None and len(val) > 1 and _has_fallen(val))):
        return None
    remark = f", and guessing among {classes:,} classes gives {chance:.4g}" if is_guessing else ""
    return finding(
        "not_learning",
        first,
        f"The {_title(train.curve)} went from {first.value:.4g} at {first.place} to {train.point(-1).value:.4g} at "
        f"{train.point(-1).place}{remark}. Check that optimizer.step() runs on the right parameters and "
        "that labels match inputs, try other learning rates, and try to overfit one batch.",
    )


def _has_fallen(trend: Trend) -> bool:
    end = min(trend.end(), trend.smooth[-1])
    if trend.blocks[0] - end > min(max(0.02, 2.5 * trend.noise), 0.15):
        return True
    # All of the fall may lie within the first block.
    return trend.block_size > 1 and trend.start - end > max(0.05, 3 * noise(trend.levels))


def overfitting(train: Trend, val: Trend) -> Finding | None:
    """The validation loss has risen and stayed up while the train loss fell. A gap alone is nothing."""
    lowest = int(val.smooth.argmin())
    if len(val.blocks) - lowest < 3 or len(train) < 3:
        return None
    best, end = val.smooth[lowest], val.end(lowest)
    if end - best < max(0.05, 0.03 * (val.start - best)) or not _ends_above_its_noise(val):
        return None
    onset = val.point(int(val.values[: val.first_index_of(len(val.blocks) - 2)].argmin()))
    since = train.block_at(onset.step / (int(val.curve.steps[-1]) or 1))
    if since == len(train.blocks) - 1 or train.smooth[since] - train.end(since) < max(0.02, train.noise):
        return None
    then = train.smooth[since]
    return finding(
        "overfitting",
        onset,
        f"The {_title(val.curve)} was lowest at {onset.place} ({onset.value:.4g}) and has risen to "
        f"{val.quote_end(end, best):.4g}, while the {_title(train.curve)} fell from {train.quote(then):.4g} "
        f"to {train.quote_end(train.end(since), then):.4g}. Stop at {onset.place}, or add data, augmentation, weight "
        "decay or dropout.",
    )


def _ends_above_its_noise(trend: Trend) -> bool:
    """Whether the last stretch lies clearly above the lowest stretch of the same length."""
    width = max(1, round(len(trend.blocks) / 6))
    reach = 2 * trend.noise
    tamed = np.clip(trend.blocks, trend.smooth - reach, trend.smooth + reach)
    means = np.convolve(tamed, np.ones(width) / width, "valid")
    return means[-1] - means.min() > 2.5 * trend.noise * math.sqrt(2 / width)


def spike(trend: Trend, least_ratio: float) -> Finding | None:
    """A jump far beyond the noise around it, which soon falls back."""
    levels = trend.levels
    if len(trend) < 6:
        return None
    jumps = levels[2:-1] - np.minimum(levels[1:-2], levels[:-3])
    candidates = np.flatnonzero(jumps > math.log(least_ratio))
    if not len(candidates):
        return None
    spikes = {}
    for index in (candidates[np.argsort(-jumps[candidates])[:_SPIKES_EXAMINED]] + 2).tolist():
        if (usual := _level_before_spike(trend, index, least_ratio)) is not None:
            spikes[index] = usual
    if not spikes:
        return None
    worst = max(spikes, key=lambda index: levels[index] - spikes[index])
    peak = trend.point(worst)
    others = " It is not the only one." if any(abs(index - worst) > 2 for index in spikes) else ""
    return finding(
        "spike",
        peak,
        f"The {_title(trend.curve)} jumped from {trend.quote(spikes[worst]):.4g} to {peak.value:.4g} at "
        f"{peak.place}, then fell back.{others} Look at the batches there, clip gradients, or lower the "
        "learning rate.",
    )


def _level_before_spike(trend: Trend, index: int, least_ratio: float) -> float | None:
    levels = trend.levels
    usual = median(levels[max(0, index - (3 if trend.block_size == 1 else 9)) : index])
    around = noise(levels[max(0, index - _SPIKE_CONTEXT) : index + _SPIKE_CONTEXT])
    # Single batches have heavy tails, and many points give the tails many chances.
    is_rare = levels[index] - usual > max(
        math.log(least_ratio), min((6 + math.log10(len(trend))) * around, math.log(100))
    )
    excess = trend.value(levels[index]) - trend.value(usual)
    matters = excess > 0.1 * (trend.value(trend.start) - trend.value(usual)) or levels[
        index
    ] - usual > math.log(20)
    soon = levels[index + 1 : index + 1 + max(3, len(trend) // 50)]
    falls_back = trend.value(soon.min()) < trend.value(usual) + excess / 3
    return usual if is_rare and matters and falls_back else None


def plateau(train: Trend, val: Trend | None) -> Finding | None:
    """Every loss has been flat for the last half of the run."""
    judge = val if val is not None and len(val) >= 6 else train
    if len(train) < 10 or not _is_flat(judge) or _drift(train) > _chance_drift(train, 3.5):
        return None
    end = train.end()
    arrived = int((train.smooth <= end + max(0.01, 2 * train.noise)).argmax())
    onset = train.point(train.first_index_of(arrived))
    return finding(
        "plateau",
        onset,
        f"The {_title(train.curve)} has stayed near {train.quote(end, arrived):.4g} from {onset.place} to "
        f"{train.point(-1).place}. If that is good enough, stop earlier. If not, check the learning rate "
        "schedule, or try a larger model.",
    )


def _is_flat(trend: Trend) -> bool:
    return _drift(trend) < min(_chance_drift(trend, 2), 0.03)


def _drift(trend: Trend) -> float:
    """Between the first and last thirds of the run's second half."""
    stretch, third = trend.blocks[len(trend.blocks) // 2 :], _third(trend)
    return abs(median(stretch[:third]) - median(stretch[-third:]))


def _chance_drift(trend: Trend, deviations: float) -> float:
    """A loss by step is noisy enough to drift by several percent while the model stands still."""
    return max(0.005, deviations * 1.25 * trend.noise * math.sqrt(2 / _third(trend)))


def _third(trend: Trend) -> int:
    return max(2, (len(trend.blocks) + 1) // 2 // 3)


def still_improving(trend: Trend, is_held_out: bool) -> Finding | None:
    """The loss fell through the last fifth of the run, and is at its lowest."""
    if len(trend) < 3:
        return None
    back = max(2, len(trend.blocks) // 5)
    earlier, now = trend.smooth[: -back or None].min(), median(trend.blocks[-max(1, back // 2) :])
    if (
        earlier - now < max(0.02, min(2 * trend.noise, 0.1))
        or trend.blocks[-1] > trend.blocks.min() + 2 * trend.noise + 0.002
    ):
        return None
    last = trend.point(-1)
    return finding(
        "still_improving",
        last,
        f"The {_title(trend.curve)} is still falling, from {trend.quote(earlier):.4g} to "
        f"{trend.quote_end(now, earlier):.4g} "
        f"between {trend.point(trend.first_index_of(len(trend.blocks) - back - 1)).place} and {last.place}. "
        + (
            "Train for longer."
            if is_held_out
            else "Log a validation loss to see whether longer training helps."
        ),
    )
