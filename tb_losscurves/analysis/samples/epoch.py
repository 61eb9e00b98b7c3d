"""Summaries within an epoch: its worst rows, how its loss is spread, and its classes."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from tb_losscurves.analysis.samples.records import Epochs, Records, to_frame
from tb_losscurves.reading.attachments import Preview


def worst_rows(losses: np.ndarray, k: int) -> np.ndarray:
    """The rows of the k largest losses, largest first. NaN is the worst of all, and ties keep their order."""
    keys = np.where(np.isnan(losses), -np.inf, -losses)
    rows = np.flatnonzero(keys <= np.partition(keys, k)[k]) if k < len(keys) else np.arange(len(keys))
    return rows[np.argsort(keys[rows], kind="stable")[:k]]


def largest_first(scores: np.ndarray) -> np.ndarray:
    """The order of descending scores. NaN comes last, and ties keep their order."""
    return np.argsort(-scores, kind="stable")


def hardest(records: Records, k: int, previews_of: Callable[[list], dict[Any, Preview]]) -> pd.DataFrame:
    table = records.require("loss").one_epoch()
    frame = to_frame([records.metadata.joined(table.take(worst_rows(table["loss"].to_numpy(), k)))])
    if not records.has("id") or not (previews := previews_of(frame["id"].tolist())):
        return frame
    found = pd.DataFrame([previews.get(each, Preview(None, None)) for each in frame["id"]], dtype=object)
    return frame.join(found.dropna(axis="columns", how="all"))


def loss_share(records: Records, fractions: Sequence[float]) -> dict[float, float]:
    table = records.require("loss").one_epoch(["loss", "weight"])
    carried = table["loss"].to_numpy()
    if records.has("weight"):
        carried = carried * table["weight"].to_numpy()
    carried = np.sort(carried[np.isfinite(carried)])[::-1]
    total = carried.sum(dtype=float)
    if total <= 0 or carried[-1] < 0:
        return dict.fromkeys(fractions, float("nan"))
    # Rounded first, since 0.07 * 100 is a hair over 7.
    counts = np.ceil(np.round(np.multiply(fractions, len(carried)), 6)).astype(int)
    return {
        share: float(carried[:count].sum(dtype=float) / total)
        for share, count in zip(fractions, counts, strict=True)
    }


def loss_quantiles(records: Records, quantiles: Sequence[float]) -> pd.DataFrame:
    return pd.concat(
        [_quantiles(epochs, quantiles) for epochs in records.require("loss").all_epochs(["loss"])]
    )


def _quantiles(epochs: Epochs, quantiles: Sequence[float]) -> pd.DataFrame:
    """Quantiles of the finite losses of each epoch, interpolated as NumPy does by default."""
    starts, losses = epochs.starts, epochs.table["loss"].to_numpy()
    finite = np.isfinite(losses)
    ordered = np.where(finite, losses, np.nan)
    for start, end in zip(starts.tolist(), [*starts[1:].tolist(), len(ordered)], strict=True):
        ordered[start:end].sort()
    # One interpolation for all epochs: np.quantile costs more than a short epoch's sort.
    last = np.maximum(np.add.reduceat(finite, starts, dtype=np.int64) - 1, 0)
    ranks = np.outer(last, quantiles)
    below, above = (
        ordered[starts[:, None] + side(ranks).astype(int)].astype(float) for side in (np.floor, np.ceil)
    )
    values = below + (above - below) * (ranks % 1)
    return pd.DataFrame(values, index=pd.Index(epochs.numbers, name="epoch"), columns=list(quantiles))


def by_class(records: Records) -> pd.DataFrame:
    table = records.require("classes").one_epoch(["target", "prediction", "loss"])
    targets = table["target"].to_numpy()
    rows, classes = pd.factorize(targets, sort=True)
    count = np.bincount(rows)
    wrong = np.bincount(rows[targets != table["prediction"].to_numpy()], minlength=len(classes))
    frame = pd.DataFrame({"target": classes, "count": count, "wrong": wrong, "error": wrong / count})
    if "loss" in table.column_names:
        # Not weighted: a class's weight is the same for all its samples.
        frame.insert(2, "loss", np.bincount(rows, table["loss"].to_numpy()) / count)
    return frame


def confused_pairs(records: Records, k: int) -> pd.DataFrame:
    table = records.require("classes").one_epoch(["target", "prediction"])
    targets, predictions = table["target"].to_numpy(), table["prediction"].to_numpy()
    wrong = targets != predictions
    # Two int32 classes side by side make one int64, which needs no classes-by-classes matrix.
    packed = np.stack([predictions[wrong], targets[wrong]], axis=1).view(np.int64)
    pairs, counts = np.unique(packed, return_counts=True)
    top = worst_rows(counts, k)
    predicted, target = pairs[top].view(np.int32).reshape(-1, 2).T
    sizes = pd.Series(targets).value_counts()[target].to_numpy()
    return pd.DataFrame(
        {"target": target, "prediction": predicted, "count": counts[top], "share": counts[top] / sizes}
    )
