"""Suspects where a sample has no single class: targets far from what the model expects, or high losses."""

import numpy as np
import pandas as pd

from tb_losscurves.analysis.samples.dynamics import dynamics
from tb_losscurves.analysis.samples.epoch import worst_rows
from tb_losscurves.analysis.samples.records import Records
from tb_losscurves.analysis.samples.visits import PerSample, SampleStream

OUTLIER_DEVIATIONS = 6
_PAIRS = 20_000
_MEDIAN_TO_DEVIATION = 1.4826  # for a normal distribution


def value_outliers(records: Records) -> pd.DataFrame:
    """Rank regression targets by their distance from a robust line through target against mean prediction.

    The loss alone misleads: outliers drag the model towards themselves and away from good samples, and an
    underfitted model is wrong wherever targets are large. The line undoes both.
    """
    stream = SampleStream(records)
    with np.errstate(all="ignore"):
        targets, predictions = _targets_and_mean_predictions(stream)
        if records.has("loss") and np.isin(targets, (0, 1)).all():
            return loss_outliers(records)  # labels of a task that was not told, not quantities
        expected = np.column_stack(
            [_robust_line(x, y) for x, y in zip(predictions.T, targets.T, strict=True)]
        )
        distances = np.abs(targets - expected)
        scores = np.max([_in_deviations(*pair) for pair in zip(distances.T, targets.T, strict=True)], axis=0)
    scores[~np.isfinite(targets).all(axis=1)] = np.inf
    target, suggested = (each[:, 0] if each.shape[1] == 1 else list(each) for each in (targets, expected))
    columns = {"score": scores, "target": target, "suggested": suggested}
    return stream.frame(
        columns | {"likely_wrong": scores > OUTLIER_DEVIATIONS}, np.argsort(-scores, kind="stable")
    )


def loss_outliers(records: Records) -> pd.DataFrame:
    """Rank by mean loss. Nothing here tells a wrong label from a hard sample, so none is called wrong."""
    table = dynamics(records.require("loss"))
    ranked = table.iloc[worst_rows(table["mean_loss"].to_numpy(), len(table))].reset_index(drop=True)
    return pd.DataFrame(
        {"id": ranked["id"], "score": ranked["mean_loss"], "target": ranked.get("target"), "suggested": None}
    )


def _targets_and_mean_predictions(stream: SampleStream) -> tuple[np.ndarray, np.ndarray]:
    outputs = getattr(stream.records.schema.field("target").type, "list_size", 1)
    state = PerSample(target=np.zeros(outputs), total=np.zeros(outputs), count=np.zeros(outputs, np.int32))
    for visits in stream.visits(["target", "prediction"]):
        state.grow(visits.end)
        predictions = visits["prediction"].reshape(-1, outputs)
        finite = np.isfinite(predictions)
        visits.fold(state["total"], np.where(finite, predictions, 0))
        visits.fold(state["count"], finite)
        state["target"][visits.samples] = visits.last(visits["target"].reshape(-1, outputs))
    return state["target"], state["total"] / state["count"]


def _robust_line(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The Theil-Sen line at each x, from a fixed number of pairs. SciPy's takes all n² of them."""
    known = np.flatnonzero(np.isfinite(x) & np.isfinite(y))
    if not len(known):
        return x
    one, other = np.random.default_rng(0).choice(known, (2, _PAIRS))
    slopes = (y[one] - y[other]) / (x[one] - x[other])
    # Pairs with equal targets are left out, or data that is mostly zeros would always give a flat line.
    slopes = slopes[np.isfinite(slopes) & (slopes != 0)]
    line = x * (np.median(slopes) if len(slopes) else 0)
    return line + np.median((y - line)[known])


def _in_deviations(distances: np.ndarray, targets: np.ndarray) -> np.ndarray:
    known = np.isfinite(distances)
    if not known.any():
        return distances
    # Where the fit is exact, rounding errors must not pass for outliers.
    floor = 1e-4 * np.abs(targets[known]).mean() or 1.0
    return distances / max(_MEDIAN_TO_DEVIATION * np.median(distances[known]), floor)
