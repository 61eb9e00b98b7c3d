"""The one definition of "best", for `is_best` and for every reader."""

import math
from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import numpy as np

from tb_losscurves.format.phases import held_out_phase
from tb_losscurves.format.spellings import VAL, meaning, phase_role, words
from tb_losscurves.format.tags import LOSS, TOP1_ERROR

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


def is_better(value: float, best: float, mode: Mode) -> bool:
    """Whether `best_index` moves on to a value that is added."""
    if not math.isfinite(best):
        return True
    return math.isfinite(value) and (value > best if mode == "max" else value < best)


def best_index(values: np.ndarray, mode: Mode) -> int:
    """The first best finite value, or the last if none is finite."""
    finite = np.isfinite(values)
    if not finite.any():
        return len(values) - 1
    return int(np.where(finite, -values if mode == "max" else values, np.inf).argmin())


class Monitor(NamedTuple):
    name: str | None = None  # a phase, "metric/phase", or a tag of the script's own
    mode: str | None = None

    @classmethod
    def checked(cls, name: Any, mode: Any) -> "Monitor":
        if name is not None and not isinstance(name, str):
            raise TypeError(f"monitor must be a phase or a name such as 'macro_f1/val', not {name!r}.")
        resolve_mode(LOSS, mode)
        return cls(name, mode)

    @classmethod
    def stored_in(cls, marker: Mapping[str, Any] | None) -> "Monitor":
        try:
            stored = (marker or {})["monitor"]
            return cls.checked(stored["name"], stored["mode"])
        except (KeyError, TypeError, ValueError):
            return cls()

    @property
    def metric(self) -> str:
        """As the name reads if it is not that of a phase."""
        return self._split(())[0]

    def target(self, phases: Mapping[str, bool], default_phase: str) -> tuple[str, str]:
        """The metric and the phase, given whether each of the run's phases has a loss."""
        metric, phase = self._split(phases)
        if not phase:
            phase = default_phase
        elif phase not in phases and (role := phase_role(phase)):
            same_role = next((each for each in phases if phase_role(each) == role), None)
            phase = same_role or (held_out_phase(phases) if role == VAL else None) or phase
        return TOP1_ERROR if metric == LOSS and not phases.get(phase, True) else metric, phase

    def _split(self, phases: Collection[str]) -> tuple[str, str]:
        if self.name is None or self.name in phases or phase_role(self.name):
            return LOSS, self.name or ""
        metric, _, phase = self.name.partition("/")
        if phase and not phase_role(metric):
            return metric, phase
        spelled = meaning(self.name)
        return spelled.metric, spelled.phase
