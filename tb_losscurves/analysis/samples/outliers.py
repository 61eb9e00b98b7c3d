"""Suspects where a sample has no single class: targets far from what the model expects, or high losses."""

import numpy as np
import pandas as pd

from tb_losscurves.analysis.samples.dynamics import dynamics
from tb_losscurves.analysis.samples.epoch import largest_first, worst_rows
from tb_losscurves.analysis.samples.records import Records
from tb_losscurves.analysis.samples.stream import SampleStream
from tb_losscurves.analysis.samples.visits import PerSample

OUTLIER_DEVIATIONS = 6
_DRAWS = 20_000  # pairs or samples, enough to estimate a median
_BAND_SAMPLES = 50
_MEDIAN_TO_DEVIATION = 1.4826  # for a normal distribution


def value_outliers(records: Records) -> pd.DataFrame:
    """Rank regression targets by their distance from a robust line through target against mean prediction.

    The loss alone misleads: outliers drag the model towards themselves and away from good samples, and an
    underfitted model is wrong wherever targets are large. The line undoes both.
    """
    stream = SampleStream(records)
    with np.errstate(all="ignore"):
        latest, targets, predictions = _mean_values(stream)
        if records.entry.task != "regression" and records.has("loss") and _look_like_labels(latest):
            return loss_outliers(records)
        lines = [_robust_line(x, y) for x, y in zip(predictions.T, targets.T, strict=True)]
        residuals = targets - np.column_stack(lines)
        scores = np.max(list(map(_in_deviations, np.abs(residuals).T, predictions.T, targets.T)), axis=0)
        scores[~np.isfinite(latest).all(axis=1)] = np.inf
        target, suggested = (each[:, 0] if len(lines) == 1 else each for each in (latest, latest - residuals))
    columns = {"score": scores, "target": target, "suggested": suggested}
    return stream.frame(columns | {"likely_wrong": scores > OUTLIER_DEVIATIONS}, largest_first(scores))


def loss_outliers(records: Records) -> pd.DataFrame:
    """Rank by mean loss. Nothing here tells a wrong label from a hard sample, so none is called wrong."""
    table = dynamics(records.require("id", "loss"))
    ranked = table.iloc[worst_rows(table["mean_loss"].to_numpy(), len(table))].reset_index(drop=True)
    return pd.DataFrame(
        {"id": ranked["id"], "score": ranked["mean_loss"], "target": ranked.get("target"), "suggested": None}
    )


def _mean_values(stream: SampleStream) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each sample's latest target, mean target and mean prediction. Augmentation can move a target."""
    zeros = np.zeros(stream.records.outputs)
    state = PerSample(latest=zeros, target=zeros, prediction=zeros, count=zeros.astype(np.int32))
    for visits in stream.visits(["target", "prediction"]):
        state.grow(visits.end)
        targets, predictions = (visits[name].reshape(-1, len(zeros)) for name in ("target", "prediction"))
        visits.shift(state["latest"], targets)
        finite = np.isfinite(targets - predictions)
        if not finite.all():
            targets, predictions = np.where(finite, targets, 0), np.where(finite, predictions, 0)
        visits.fold(state["target"], targets)
        visits.fold(state["prediction"], predictions)
        visits.fold(state["count"], finite)
    return state["latest"], state["target"] / state["count"], state["prediction"] / state["count"]


def _look_like_labels(targets: np.ndarray) -> bool:
    """Yes-or-no or soft labels, which are stored as values when the task was not told."""
    return bool(np.isin(targets, (0, 1)).all() or np.allclose(targets.sum(axis=1), 1, atol=0.01))


def _robust_line(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The Theil-Sen line at each x, from a fixed number of pairs. SciPy's takes all n² of them."""
    known = np.flatnonzero(np.isfinite(x) & np.isfinite(y))
    if not len(known):
        return x
    one, other = np.random.default_rng(0).choice(known, (2, _DRAWS))
    slopes = (y[one] - y[other]) / (x[one] - x[other])
    # Pairs with equal targets are left out, or data that is mostly zeros would always give a flat line.
    slopes = slopes[np.isfinite(slopes) & (slopes != 0)]
    line = x * (np.median(slopes) if len(slopes) else 0)
    return line + np.median((y - line)[known])


def _in_deviations(distances: np.ndarray, predictions: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Distances in robust standard deviations, which widen where similar predictions are noisier."""
    known = np.flatnonzero(np.isfinite(distances))
    if not len(known):
        return distances
    known = np.random.default_rng(0).choice(known, min(len(known), _DRAWS), replace=False)
    bands = np.array_split(known[np.argsort(predictions[known])], np.clip(len(known) // _BAND_SAMPLES, 1, 50))
    centres, spreads = ([np.median(values[band]) for band in bands] for values in (predictions, distances))
    # Where the fit is exact, rounding errors must not pass for outliers.
    least = max(np.median(distances[known]), 1e-6 * np.abs(targets[known]).mean()) or 1.0
    return distances / (_MEDIAN_TO_DEVIATION * np.maximum(np.interp(predictions, centres, spreads), least))
