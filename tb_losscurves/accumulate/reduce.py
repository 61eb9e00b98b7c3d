"""Reducing a block of rows to a few numbers a sample, on whichever device it lies.

Nothing returned shares memory with the block, and nothing here waits for a device.
"""

from typing import NamedTuple

from tb_losscurves.accumulate import arrays
from tb_losscurves.accumulate.arrays import Array, as_float, cast, namespace, row_counts, row_sums
from tb_losscurves.accumulate.form import MAX_KEPT_OUTPUTS, Batch, Form, Kind, size
from tb_losscurves.format.record import Columns


class Reduced(NamedTuple):
    columns: Columns
    counted: Array = None  # which dense positions are not ignored
    pairs: tuple[Array, Array] | None = None  # flat targets and predictions, too many to keep


def reduce_block(block: Batch, form: Form, ignore_index: int, are_means: bool) -> Reduced:
    """`are_means`: each row's loss is its batch's mean. A block of class scores is overwritten."""
    reduced = _REDUCERS[form.kind](block, form, ignore_index)
    weigh = _weigh_means if are_means else _weigh_losses
    reduced.columns.update(weigh(block, reduced.counted))
    return reduced


def _loss_only(block: Batch, form: Form, ignore_index: int) -> Reduced:
    targets = block.targets
    if targets is None or arrays.is_float(targets) or form.task == "regression":
        return Reduced({})
    return Reduced({}, cast(targets, "int64") != ignore_index)


def _scores(block: Batch, form: Form, ignore_index: int) -> Reduced:
    scores = block.outputs if arrays.is_float(block.outputs) else as_float(block.outputs)
    target = as_float(block.targets).argmax(1) if form.soft else cast(block.targets.reshape(-1), "int64")
    starts = arrays.arange(len(scores), scores) * scores.shape[1]
    # Ignored and impossible targets are sorted out at the epoch's end.
    places = starts + target % scores.shape[1]
    flat = scores.reshape(-1)
    own = flat[places]
    arrays.strike_out(scores, places)
    rival = scores.argmax(1)
    margin = cast(as_float(own) - as_float(flat[starts + rival]), "float32")
    return Reduced({"target": cast(target, "int32"), "rival": cast(rival, "int32"), "margin": margin})


def _labels(block: Batch, form: Form, ignore_index: int) -> Reduced:
    target, prediction = (
        cast(array.reshape(-1), "int32", copy=True) for array in (block.targets, block.outputs)
    )
    return Reduced({"target": target, "prediction": prediction})


def _binary(block: Batch, form: Form, ignore_index: int) -> Reduced:
    target, score = (
        cast(array.reshape(-1), "float32", copy=True) for array in (block.targets, block.outputs)
    )
    return Reduced({"target": target, "score": score})


def _values(block: Batch, form: Form, ignore_index: int) -> Reduced:
    rows = len(block.outputs)
    width = size(block.outputs) // rows
    if width > MAX_KEPT_OUTPUTS:
        return Reduced({}, pairs=(block.targets.reshape(-1), block.outputs.reshape(-1)))
    shape = (rows,) if width == 1 else (rows, width)
    dtype = arrays.float_name(block.outputs)
    target, prediction = (
        cast(array.reshape(shape), dtype, copy=True) for array in (block.targets, block.outputs)
    )
    return Reduced({"target": target, "prediction": prediction})


def _dense_classes(block: Batch, form: Form, ignore_index: int) -> Reduced:
    rows, xp, dim = len(block.outputs), namespace(block.outputs), form.class_dim or 0
    target = cast(arrays.argmax(block.targets, dim) if form.soft else block.targets, "int64")
    prediction = block.outputs if not dim else arrays.argmax(block.outputs, dim)
    target, prediction = target.reshape(rows, -1), prediction.reshape(rows, -1)
    wanted = target != ignore_index
    counted = wanted & (target >= 0)
    if form.classes is not None:
        counted &= target < form.classes
    columns = {"wrong": row_counts((prediction != target) & counted), "positions": row_counts(counted)}
    if size(block.losses) == size(target):
        # A criterion gives zero where it ignores a target, such as 255 in a mask. Any other is a mistake.
        columns["stray"] = (wanted & ~counted & (block.losses.reshape(rows, -1) != 0)).any(1)
    return Reduced(columns, counted, (xp.where(counted, target, -1).reshape(-1), prediction.reshape(-1)))


def _dense_binary(block: Batch, form: Form, ignore_index: int) -> Reduced:
    """Whether scores are logits or probabilities shows only in their values, so both are counted."""
    rows, xp = len(block.outputs), namespace(block.outputs)
    scores, targets = block.outputs.reshape(rows, -1), as_float(block.targets.reshape(rows, -1))
    counted, positive = targets != ignore_index, targets > 0.5
    if block.weights is not None and size(block.weights) == size(targets):
        counted &= block.weights.reshape(rows, -1) != 0
    wrong, wrong_as_logits = (scores > 0.5) != positive, (scores > 0) != positive
    labels = cast(positive, "int8")
    if not arrays.surely_all(counted):
        wrong, wrong_as_logits, labels = (
            wrong & counted,
            wrong_as_logits & counted,
            xp.where(counted, labels, -1),
        )
    columns = {
        "wrong": row_counts(wrong),
        "wrong_as_logits": row_counts(wrong_as_logits),
        "beyond_unit": row_counts((scores < 0) | (scores > 1)),
        "positions": row_counts(counted),
    }
    return Reduced(columns, counted, (labels.reshape(-1), scores.reshape(-1)))


_REDUCERS = {
    Kind.LOSS_ONLY: _loss_only,
    Kind.SCORES: _scores,
    Kind.LABELS: _labels,
    Kind.BINARY: _binary,
    Kind.VALUES: _values,
    Kind.DENSE_CLASSES: _dense_classes,
    Kind.DENSE_BINARY: _dense_binary,
}


def _weigh_means(block: Batch, counted: Array) -> Columns:
    columns = {"loss": as_float(block.losses, copy=True)}
    denominators = block.weights if block.weights is not None else counted
    if denominators is not None:
        columns["weight"] = cast(row_sums(denominators), "float32")
    elif block.targets is not None and block.targets.ndim > 2:  # sequences and pictures vary in size
        rows = len(block.targets)
        columns["weight"] = arrays.filled(size(block.targets) // rows, rows, block.losses)
    return columns


def _weigh_losses(block: Batch, counted: Array) -> Columns:
    """Each sample's loss and weight, such that the weighted mean is the sum of losses over the sum of weights."""
    losses, weights = block.losses, block.weights
    rows, dtype, xp = len(losses), arrays.float_name(losses), namespace(losses)
    if counted is not None and size(counted) == size(losses) and not arrays.surely_all(counted):
        counted = counted.reshape(losses.shape)
        if weights is None:
            weights = counted
        elif size(weights) == size(losses):
            weights = weights.reshape(losses.shape) * counted
    if weights is None:
        width = size(losses) // rows
        if width == 1:
            return {"loss": cast(losses.reshape(rows), dtype, copy=True)}
        return {
            "loss": cast(row_sums(losses) / width, dtype),
            "weight": arrays.filled(width, rows, losses),
        }
    if losses.ndim > 1 and size(weights) > rows:
        weights = xp.broadcast_to(weights, losses.shape)
        losses = xp.where(weights != 0, losses, 0)
    weight = row_sums(weights)
    return {"loss": cast(row_sums(losses) / (weight + (weight == 0)), dtype), "weight": cast(weight, dtype)}
