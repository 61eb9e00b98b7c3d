"""Per-position cross-entropy without a second softmax, or else without a second copy of the logits."""

from contextlib import nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from tb_losscurves.capture.spies import unwatched
from tb_losscurves.capture.torch_private import saved_log_softmax

cross_entropy, nll_loss = unwatched(functional.cross_entropy), unwatched(functional.nll_loss)
_HOST_CHUNK, _DEVICE_CHUNK = 1 << 20, 1 << 23  # elements
_MOST_DEVICE_CHUNKS = 16


class Settings(NamedTuple):
    weight: Tensor | None
    ignore_index: int
    label_smoothing: float


def cross_entropy_by_position(loss: Tensor, logits: Tensor, targets: Tensor, settings: Settings) -> Tensor:
    log_probabilities = saved_log_softmax(loss.grad_fn, logits)
    if log_probabilities is not None:
        return from_log_probabilities(log_probabilities, targets, settings)
    elements = _HOST_CHUNK if logits.is_cpu else max(_DEVICE_CHUNK, logits.numel() // _MOST_DEVICE_CHUNKS)
    rows = max(1, elements * len(logits) // logits.numel())
    options: dict[str, Any] = {**settings._asdict(), "reduction": "none"}
    if rows >= len(logits):
        return cross_entropy(logits, targets, **options)
    chunks = zip(logits.split(rows), targets.split(rows), strict=True)
    return torch.cat([cross_entropy(x, y, **options) for x, y in chunks])


def from_log_probabilities(scores: Tensor, targets: Tensor, settings: Settings) -> Tensor:
    weight, ignore_index, smoothing = settings
    losses = nll_loss(scores, targets, weight, ignore_index=ignore_index, reduction="none")
    if not smoothing:
        return losses
    by_class = scores.movedim(1, -1)
    with (
        torch.autocast(scores.device.type, enabled=False)
        if scores.is_cpu or scores.is_cuda
        else nullcontext()
    ):
        uniform = -(
            by_class.mean(-1) if weight is None else by_class @ (weight / len(weight)).to(scores.dtype)
        )
    return (1 - smoothing) * losses + smoothing * uniform.masked_fill(targets == ignore_index, 0)
