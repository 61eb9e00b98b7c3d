"""The metrics, as pure functions of statistics that add up over batches and ranks.

| Statistic | Holds |
|---|---|
| `errors`, `top5` | Wrong and counted predictions |
| `classes`, `labels` | Right, true and predicted counts, with a column for each class or yes-or-no label |
| `moments` | Sums of 1, absolute error, squared error, target and squared target, with a column for each output |
| `ranked` | A list of (scores, labels). A label below zero is ignored |
| `cross_entropy` | The mean of that term of the loss |
"""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from tb_losscurves.format.spellings import ACCURACY
from tb_losscurves.format.tags import TOP1_ERROR

Statistics = dict[str, Any]
MAX_RANKED_SCORES = 1 << 24  # an exact AUC needs them all at once


def merge_statistics(into: Statistics, more: Statistics) -> None:
    for name, value in more.items():
        known = into.get(name)
        if name == "ranked":
            ranked = [*into.get(name, ()), *value] if known is not None or name not in into else []
            into[name] = ranked if 0 < sum(scores.size for scores, _ in ranked) <= MAX_RANKED_SCORES else None
        elif known is None:
            into[name] = value
        else:  # later batches may show more classes
            wide, narrow = sorted([known, value], key=lambda counts: -counts.shape[-1])
            wide[..., : narrow.shape[-1]] += narrow
            into[name] = wide


def _share(counts: np.ndarray) -> float | None:
    return counts[0] / counts[1] if counts[1] else None


def _mean_over_present(numerators: np.ndarray, denominators: np.ndarray) -> float | None:
    present = denominators > 0
    return (numerators[present] / denominators[present]).mean() if present.any() else None


def _f1(counts: np.ndarray) -> float | None:
    right, true, predicted = counts
    return _mean_over_present(2 * right, true + predicted)


def _iou(counts: np.ndarray) -> float | None:
    right, true, predicted = counts
    return _mean_over_present(right, true + predicted - right)


def _r2(moments: np.ndarray) -> float:
    count, _, squared_error, total, squares = moments
    spread = squares - total**2 / count
    is_constant = spread <= 1e-14 * squares
    return np.where(is_constant, squared_error == 0, 1 - squared_error / spread).mean()


def _auc(ranked: list[tuple[np.ndarray, np.ndarray]]) -> float | None:
    """The mean over the classes or labels that have both outcomes. A tie counts half."""
    if len({scores.shape[1] for scores, _ in ranked}) > 1:
        return None
    scores, labels = (np.concatenate(part) for part in zip(*ranked, strict=True))
    areas = []
    for score, label in zip(scores.T, labels.T, strict=True):
        positives, negatives = score[label == 1], np.sort(score[label == 0])
        if len(positives) and len(negatives):
            below = sum(negatives.searchsorted(positives, side).sum() for side in ("left", "right"))
            areas.append(np.nan if np.isnan(score).any() else below / (2 * len(positives) * len(negatives)))
    return float(np.mean(areas)) if areas else None


# The statistics that each metric can be worked out from, and how.
_METRICS: dict[str, tuple[tuple[str, ...], Callable[[Any], float | None]]] = {
    TOP1_ERROR: (("errors",), _share),
    ACCURACY: (("errors",), lambda counts: _share(np.array([counts[1] - counts[0], counts[1]]))),
    "top5_error": (("top5",), _share),
    "macro_f1": (("classes", "labels"), _f1),
    "balanced_accuracy": (("classes",), lambda counts: _mean_over_present(counts[0], counts[1])),
    "auc": (("ranked",), _auc),
    "miou": (("classes", "labels"), _iou),
    "dice": (("classes", "labels"), _f1),
    "rmse": (("moments",), lambda moments: np.sqrt(moments[2].sum() / moments[0].sum())),
    "mae": (("moments",), lambda moments: moments[1].sum() / moments[0].sum()),
    "r2": (("moments",), _r2),
    "perplexity": (("cross_entropy",), np.exp),
}
METRICS = tuple(_METRICS)
BY_CLASS = frozenset(name for name, (needs, _) in _METRICS.items() if "classes" in needs)
OF_VALUES = frozenset(name for name, (needs, _) in _METRICS.items() if "moments" in needs)


def compute_metrics(names: Iterable[str], statistics: Statistics) -> dict[str, float]:
    """Those that the statistics allow."""
    values = {}
    for name in names:
        needs, compute = _METRICS[name]
        given = next((statistics[need] for need in needs if statistics.get(need) is not None), None)
        if given is not None and (value := compute(given)) is not None:
            values[name] = float(value)
    return values
