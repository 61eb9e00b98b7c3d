"""A batch's arrays, and the refusal of shapes that make no sense."""

from math import prod
from typing import Any, NamedTuple

import numpy as np

from tb_losscurves.accumulate.arrays import Array, as_array, on_one_device

TASKS = ("multiclass", "binary", "multilabel", "regression")
MAX_CLASSES = 1 << 24
_HOST_TYPES = {np.ndarray, type(None)}


class Batch(NamedTuple):
    losses: Array
    outputs: Array = None
    targets: Array = None
    weights: Array = None


class Hints(NamedTuple):
    """What the user or the criterion has said about the batches."""

    task: str | None = None
    ignore_index: int | None = None
    class_dim: int | None = None
    from_logits: bool | None = None
    metrics: frozenset[str] = frozenset()

    @property
    def ignored(self) -> int:
        return -100 if self.ignore_index is None else self.ignore_index


class ShapeError(ValueError):
    """The outputs cannot be compared with the targets."""


def as_batch(losses: Any, outputs: Any = None, targets: Any = None, weights: Any = None) -> Batch:
    given = (
        as_array(losses, "losses"),
        as_array(outputs, "outputs"),
        as_array(targets, "targets"),
        None if weights is None else as_array(weights, "weights"),
    )
    return Batch._make(given if _HOST_TYPES.issuperset(map(type, given)) else on_one_device(given))


def size(array: Array) -> int:
    return prod(array.shape)


def with_batch_dimension(batch: Batch) -> Batch:
    """Undo what users commonly do to shapes: `squeeze()` on a last batch of one, and flattened losses."""
    losses, outputs, targets, weights = batch
    if (outputs is not None and not outputs.ndim) or (targets is not None and not targets.ndim):
        if size(losses) == 1:
            lone = (None if a is None else a.reshape(1) if size(a) == 1 else a.reshape(1, -1) for a in batch)
            return Batch(*lone)
    elif targets is not None and losses.ndim == 1 and len(targets) != len(losses) == size(targets):
        weights = (
            weights.reshape(targets.shape)
            if weights is not None and weights.shape == losses.shape
            else weights
        )
        return Batch(losses.reshape(targets.shape), outputs, targets, weights)
    return batch


def count_rows(batch: Batch, ids: int | None, otherwise: int | None = None) -> int:
    """The batch size, on which everything given has to agree. A lone number shows none."""
    lengths = {
        name: len(array) if array.ndim else 1
        for name, array in zip(batch._fields, batch, strict=True)
        if array is not None and (array.ndim or name != "losses")
    }
    if ids is not None:
        lengths["ids"] = ids
    if not lengths:
        if otherwise is not None:
            return otherwise
        raise ValueError(
            "The loss is a single number, and nothing shows the batch size. Pass outputs or targets too, or "
            'per-sample losses from a criterion with reduction="none".'
        )
    if len(set(lengths.values())) > 1:
        listed = ", ".join(f"{name} has {length}" for name, length in lengths.items())
        raise ValueError(f"The lengths disagree: {listed}. Each needs one row for every sample in the batch.")
    return next(iter(lengths.values()))


def check_losses(batch: Batch) -> None:
    losses, outputs, targets, weights = batch
    if outputs is not None and targets is not None and {outputs.ndim, targets.ndim} == {1, 2}:
        rows = len(outputs)
        if rows > 1 and size(outputs) == size(targets) and tuple(losses.shape) == (rows, rows):
            raise ValueError(
                f"Outputs {list(outputs.shape)} against targets {list(targets.shape)} were broadcast to a "
                f"{list(losses.shape)} loss, which compares every output with every target. Give them one "
                "shape before the criterion, for example with squeeze(-1)."
            )
    if weights is not None and losses.ndim > 1 and size(weights) != len(losses):
        pairs = zip(weights.shape, losses.shape, strict=False)
        if weights.ndim != losses.ndim or any(mine not in (1, theirs) for mine, theirs in pairs):
            raise ValueError(
                f"weights {list(weights.shape)} do not fit losses {list(losses.shape)}. Give one weight for "
                "each sample, or one for each loss."
            )


def by_sample(batch: Batch, positions: int) -> Batch:
    """Regroup rows that are tokens or pixels, `positions` to a sample."""
    return Batch(*[a if a is None or not a.ndim else a.reshape(-1, positions, *a.shape[1:]) for a in batch])
