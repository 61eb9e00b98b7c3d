"""Per-position cross-entropy of logits too large to go through a second time."""

import torch
from torch import Tensor
from torch.nn import functional

LARGE_LOGITS = 1 << 14
_HOST_CHUNK, _DEVICE_CHUNK = 1 << 20, 1 << 23  # elements


def large_cross_entropy(
    loss: Tensor, logits: Tensor, targets: Tensor, weight: Tensor | None, ignore_index: int, smoothing: float
) -> Tensor:
    log_probabilities = _saved_log_softmax(loss, logits)
    if log_probabilities is None:
        rows = max(1, (_HOST_CHUNK if logits.is_cpu else _DEVICE_CHUNK) * len(logits) // logits.numel())
        options = {"ignore_index": ignore_index, "reduction": "none", "label_smoothing": smoothing}
        chunks = zip(logits.split(rows), targets.split(rows), strict=True)
        return torch.cat([functional.cross_entropy(*chunk, weight, **options) for chunk in chunks])  # type: ignore[arg-type]
    losses = functional.nll_loss(
        log_probabilities, targets, weight, ignore_index=ignore_index, reduction="none"
    )
    if not smoothing:
        return losses
    by_class = log_probabilities.movedim(1, -1)
    uniform = -(by_class.sum(-1) if weight is None else by_class @ weight) / by_class.shape[-1]
    return (1 - smoothing) * losses + smoothing * uniform.masked_fill(targets == ignore_index, 0)


def _saved_log_softmax(loss: Tensor, logits: Tensor) -> Tensor | None:
    """What autograd has kept for the backward pass, where reading it has no effect."""
    node = loss.grad_fn
    for _ in range(6):
        if node is None:
            break
        if node.name() == "LogSoftmaxBackward0":
            # Unpacking through a hook would recompute a checkpoint or fetch offloaded memory.
            if getattr(node._raw_saved_result, "unpack_hook", True) is not None:  # type: ignore[attr-defined]
                break
            saved = node._saved_result  # type: ignore[attr-defined]
            return saved if saved.shape == logits.shape else None
        node = node.next_functions[0][0] if node.next_functions else None
    return None
