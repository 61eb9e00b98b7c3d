"""One metric of one phase over time, and which of its values is best."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np

from tb_losscurves.format.spellings import words

Mode = Literal["min", "max"]

_LOWER_IS_BETTER = """
    loss losses cost error err mse mae rmse nll wer cer eer perplexity ppl fid distance crossentropy brier false
"""
_HIGHER_IS_BETTER = """
    accuracy acc top prec precision recall f fscore fbeta score auc auroc auprc aucpr roc map ap ar iou miou
    dice r jaccard bleu sacrebleu rouge meteor cider psnr ssim snr sdr reward rewards rew return returns success
    rank cmc ndcg mrr hit hits em match mcc kappa correlation corr pearson pck spearman spearmanr sensitivity
    specificity fitness correct
"""


@lru_cache(maxsize=2**12)
def known_mode(metric: str) -> Mode | None:
    """Which end of a metric is good, where its name tells. `dice_loss` is a loss."""
    spelled = set(words(metric))
    if spelled.intersection(_LOWER_IS_BETTER.split()):
        return "min"
    return "max" if spelled.intersection(_HIGHER_IS_BETTER.split()) else None


def resolve_mode(metric: str, mode: str | None) -> Mode:
    if mode is None:
        return known_mode(metric) or "min"
    if mode not in ("min", "max"):
        raise ValueError(f"mode must be 'min' or 'max', not {mode!r}.")
    return "min" if mode == "min" else "max"


class Point(NamedTuple):
    value: float
    step: int
    epoch: float | None  # None where the log doesn't tell; a fraction only where the log has fractions
    metric: str
    phase: str

    @property
    def place(self) -> str:
        return f"step {self.step}" if self.epoch is None else f"epoch {self.epoch:.6g}"


@dataclass(frozen=True, eq=False)
class Curve:
    """The current points, in the order written. Steps never fall, and may repeat."""

    metric: str
    phase: str  # empty where the tag names none
    tag: str  # as logged, after its sub-folder if it has one
    steps: np.ndarray
    epochs: np.ndarray  # NaN where the log doesn't tell
    values: np.ndarray
    wall_times: np.ndarray
    restarts: np.ndarray  # the steps at which logging began again
    superseded: np.ndarray  # the points that restarts replaced, with fields step, value and wall_time

    @property
    def has_epochs(self) -> bool:
        return not np.isnan(self.epochs).any()

    @property
    def epoch_axis(self) -> np.ndarray:
        """Points that share an epoch are spread over it, ending at its number, where its validation lies."""
        if (self.epochs[1:] > self.epochs[:-1]).all():
            return self.epochs
        _, first, which, counts = np.unique(
            self.epochs, return_index=True, return_inverse=True, return_counts=True
        )
        if np.median(counts) == 1:
            return self.epochs
        return self.epochs - 1 + (np.arange(len(which)) - first[which] + 1) / counts[which]

    def point(self, index: int) -> Point:
        epoch = float(self.epochs[index])
        known = None if np.isnan(epoch) else int(epoch) if epoch.is_integer() else epoch
        return Point(float(self.values[index]), int(self.steps[index]), known, self.metric, self.phase)

    def best(self, mode: Mode | None = None) -> Point:
        return self.point(self.best_index(mode))

    def best_index(self, mode: Mode | None = None) -> int:
        """The first best finite point, or the last point if none is finite."""
        finite = np.isfinite(self.values)
        if not finite.any():
            return len(self.values) - 1
        signed = -self.values if resolve_mode(self.metric, mode) == "max" else self.values
        return int(np.where(finite, signed, np.inf).argmin())
