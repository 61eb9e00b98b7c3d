"""Per-position cross-entropy without a second softmax, or else without a second copy of the logits."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, nll_loss  # by name, so that an adapter does not watch them

_HOST_CHUNK, _DEVICE_CHUNK = 1 << 20, 1 << 23  # elements


class Settings(NamedTuple):
    weight: Tensor | None
    ignore_index: int
    label_smoothing: float


def cross_entropy_by_position(loss: Tensor, logits: Tensor, targets: Tensor, settings: Settings) -> Tensor:
    log_probabilities = saved_log_softmax(loss, logits)
    if log_probabilities is not None:
        return from_log_probabilities(log_probabilities, targets, settings)
    rows = max(1, (_HOST_CHUNK if logits.is_cpu else _DEVICE_CHUNK) * len(logits) // logits.numel())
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
    with torch._C._DisableAutocast():
        uniform = -(
            by_class.mean(-1) if weight is None else by_class @ (weight / len(weight)).to(scores.dtype)
        )
    return (1 - smoothing) * losses + smoothing * uniform.masked_fill(targets == ignore_index, 0)


def saved_log_softmax(loss: Tensor, logits: Tensor) -> Tensor | None:
    """What autograd has kept for the backward pass, where reading it has no effect."""
    node: Any = loss.grad_fn
    for _ in range(5):  # smoothing and reshaping put a few nodes before it
        if type(node).__name__ in ("NllLossBackward0", "NllLoss2DBackward0"):
            # A hook means a checkpoint or offloaded memory. Older versions of torch show neither attribute.
            slot = node._raw_saved_self
            saved = getattr(slot, "data", None) if getattr(slot, "unpack_hook", True) is None else None
            if saved is None:
                break
            return saved.detach() if logits.ndim == 2 else saved.detach().view(logits.shape)
        if node is None or not node.next_functions:
            break
        node = node.next_functions[0][0]
    return None
