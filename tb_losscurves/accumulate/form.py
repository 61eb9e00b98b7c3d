"""What a batch's shapes and types say it is, and the refusal of those that make no sense."""

from enum import Enum, auto
from math import prod
from typing import Any, NamedTuple

import numpy as np

from tb_losscurves.accumulate.arrays import Array, as_array, is_bool, is_float, on_one_device

TASKS = ("multiclass", "binary", "multilabel", "regression")
MAX_CLASSES = 1 << 24
MAX_KEPT_OUTPUTS = 6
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

    @property
    def ignored(self) -> int:
        return -100 if self.ignore_index is None else self.ignore_index


class Kind(Enum):
    LOSS_ONLY = auto()
    SCORES = auto()  # [B, C] against one class a sample
    LABELS = auto()  # predicted classes against classes
    BINARY = auto()  # one score a sample
    VALUES = auto()  # regression, or a task that was not told
    DENSE_CLASSES = auto()  # a class for each token or pixel
    DENSE_BINARY = auto()  # several yes-or-no targets a sample


class Form(NamedTuple):
    kind: Kind
    task: str | None = None
    classes: int | None = None
    class_dim: int | None = None  # None where the outputs are already classes
    soft: bool = False  # the targets have a class dimension too


class ShapeError(ValueError):
    """The outputs cannot be compared with the targets."""


def as_batch(losses: Any, outputs: Any = None, targets: Any = None, weights: Any = None) -> Batch:
    if losses is None:
        raise TypeError("losses is None. Pass the criterion's result.")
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


def count_rows(batch: Batch, ids: int | None) -> int:
    """The batch size, on which everything given has to agree."""
    lengths = {
        name: len(array) if array.ndim else 1
        for name, array in zip(batch._fields, batch, strict=True)
        if array is not None and (array.ndim or name != "losses")
    }
    if ids is not None:
        lengths["ids"] = ids
    if not lengths:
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


def read_form(batch: Batch, hints: Hints, earlier: Form | None) -> Form:
    outputs, targets, task = batch.outputs, batch.targets, hints.task
    if outputs is None or targets is None:
        return Form(Kind.LOSS_ONLY, task)
    if _squeezed(outputs) == _squeezed(targets):
        return _matching_form(batch, hints, earlier)
    if task is None and is_float(targets) and outputs.ndim > targets.ndim:
        return Form(Kind.LOSS_ONLY)  # quantiles or a distribution's parameters look just like class scores
    if task in ("regression", "multilabel"):
        raise _mismatch(batch, f"task={task!r} needs one output for each target")
    fitting = [dim for dim in {1, outputs.ndim - 1} if _squeezed(outputs, without=dim) == _squeezed(targets)]
    if outputs.ndim < 2 or not fitting:
        raise _mismatch(batch, "they need the same shape, or one more dimension for the classes")
    return _class_form(outputs, _choose_class_dim(batch, fitting, hints, earlier), soft=False)


def _squeezed(array: Array, without: int = 0) -> list[int]:
    return [length for dim, length in enumerate(array.shape) if dim not in (0, without) and length != 1]


def _matching_form(batch: Batch, hints: Hints, earlier: Form | None) -> Form:
    outputs, targets, task = batch.outputs, batch.targets, hints.task
    single = size(outputs) == len(outputs)
    are_whole_numbers = not is_float(targets) and (single or not (is_bool(outputs) or is_bool(targets)))
    if not is_float(outputs) and (task == "multiclass" or (task is None and are_whole_numbers)):
        return Form(Kind.LABELS if single else Kind.DENSE_CLASSES, "multiclass")
    if task == "multiclass":
        if single:
            raise _mismatch(
                batch, "task='multiclass' needs a score for each class; for one score use 'binary'"
            )
        fitting = list({1, outputs.ndim - 1})
        return _class_form(outputs, _choose_class_dim(batch, fitting, hints, earlier), soft=True)
    if task in ("binary", "multilabel") or (task is None and is_bool(targets) and single):
        if single:
            return Form(Kind.BINARY, "binary", 2)
        return Form(Kind.DENSE_BINARY, "multilabel" if outputs.ndim == 2 else "binary", 2)
    return Form(Kind.VALUES, task)


def _choose_class_dim(batch: Batch, fitting: list[int], hints: Hints, earlier: Form | None) -> int:
    outputs = batch.outputs
    if len(fitting) == 1:
        return fitting[0]
    if hints.class_dim is not None:
        return hints.class_dim % outputs.ndim
    if earlier is not None and earlier.class_dim in fitting:
        return earlier.class_dim
    by_losses = [dim for dim in fitting if _squeezed(outputs, without=dim) == _squeezed(batch.losses)]
    if len(by_losses) == 1:
        return by_losses[0]
    raise _mismatch(
        batch, "the classes could be dimension 1 or the last; pass class_dim=1 or -1 to LossLogger"
    )


def _class_form(outputs: Array, class_dim: int, soft: bool) -> Form:
    classes = outputs.shape[class_dim]
    if classes > MAX_CLASSES:
        raise ShapeError(
            f"The outputs have {classes:,} classes; the limit is {MAX_CLASSES:,}. Leave them out."
        )
    return Form(
        Kind.SCORES if outputs.ndim == 2 else Kind.DENSE_CLASSES, "multiclass", classes, class_dim, soft
    )


def _mismatch(batch: Batch, reason: str) -> ShapeError:
    return ShapeError(
        f"Outputs {list(batch.outputs.shape)} cannot be compared with targets {list(batch.targets.shape)}: "
        f"{reason}. To log the loss alone, leave out the outputs."
    )
