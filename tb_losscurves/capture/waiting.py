"""Small calls of a plain torch.nn loss, held until there are enough to record as one.

Between a model's kernels the processor's caches are cold, and each line of Python costs several times more.
"""

import numpy as np
import torch
from torch import Tensor

# By name, so that an adapter does not watch them.
from torch.nn.functional import (
    binary_cross_entropy_with_logits,
    huber_loss,
    l1_loss,
    mse_loss,
    smooth_l1_loss,
)

from tb_losscurves.capture.cross_entropy import Settings, from_log_probabilities, saved_log_softmax

_MOST_ELEMENTS, _MOST_CALLS = 1 << 19, 128
_ELEMENTWISE = {
    loss.__name__: loss
    for loss in (binary_cross_entropy_with_logits, huber_loss, l1_loss, mse_loss, smooth_l1_loss)
}
# The losses that can wait, and their options that are numbers.
OPTIONS: dict[str, tuple[str, ...]] = dict.fromkeys(_ELEMENTWISE, ()) | {
    "cross_entropy": ("ignore_index", "label_smoothing"),
    "huber_loss": ("delta",),
    "smooth_l1_loss": ("beta",),
}

Recipe = tuple  # a loss's name, then the values of its options


class WaitingCalls:
    def __init__(self) -> None:
        self._key: tuple = ()
        self._room = 0
        self._calls: list[tuple[Tensor, Tensor, np.ndarray]] = []

    def offer(self, recipe: Recipe, loss: Tensor, outputs: Tensor, targets: Tensor, ids: np.ndarray) -> bool:
        """False if the call has to be recorded now, as the first of each shape is."""
        key = recipe, len(ids), outputs.shape, outputs.dtype, outputs.device, targets.shape, targets.dtype
        is_elementwise = recipe[0] in _ELEMENTWISE
        if key != self._key:
            self._key = key
            fits = outputs.dtype is torch.float32 and outputs.shape[:1] == ids.shape
            if is_elementwise:
                fits = fits and targets.shape == outputs.shape
            else:
                fits = fits and outputs.ndim == 2 and targets.shape == ids.shape
            self._room = min(_MOST_CALLS, _MOST_ELEMENTS // max(outputs.numel(), 1)) if fits else 0
            return False
        if len(self._calls) >= self._room:
            return False
        if is_elementwise:
            kept, targets = outputs.detach().clone(), targets.detach()
        else:
            saved = saved_log_softmax(loss, outputs)
            kept = outputs.detach().log_softmax(1) if saved is None else saved
        self._calls.append((kept, targets.clone(), ids))
        self._recipe = recipe
        return True

    def take(self) -> tuple[Tensor, Tensor, Tensor, np.ndarray] | None:
        """Losses, outputs, targets and ids of the calls that wait."""
        calls, self._calls = self._calls, []
        if not calls:
            return None
        outputs, targets, ids = zip(*calls, strict=True)
        block, (name, *values) = (torch.cat(outputs), torch.cat(targets)), self._recipe
        options = dict(zip(OPTIONS[name], values, strict=True))
        if name in _ELEMENTWISE:
            losses = _ELEMENTWISE[name](*block, reduction="none", **options)
        else:
            losses = from_log_probabilities(*block, Settings(None, **options))
        return losses, *block, np.concatenate(ids)
