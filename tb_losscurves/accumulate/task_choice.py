"""Which task a batch's shapes and types show."""

from tb_losscurves.accumulate.arrays import Array, is_bool, is_float
from tb_losscurves.accumulate.shapes import MAX_CLASSES, Batch, Hints, ShapeError, size
from tb_losscurves.accumulate.tasks import Binary, DenseBinary, DenseClasses, Labels, Scores, Task, Values


def choose_task(batch: Batch, hints: Hints, earlier_class_dim: int | None) -> Task:
    outputs, targets, told = batch.outputs, batch.targets, hints.task
    if outputs is None or targets is None:
        return Task(hints, told)
    if _squeezed(outputs) == _squeezed(targets):
        return _for_equal_shapes(batch, hints, earlier_class_dim)
    if told is None and is_float(targets) and outputs.ndim > targets.ndim:
        return Task(hints)  # quantiles or a distribution's parameters look just like class scores
    if told in ("regression", "multilabel"):
        raise _mismatch(batch, f"task={told!r} needs one output for each target")
    fitting = [dim for dim in {1, outputs.ndim - 1} if _squeezed(outputs, without=dim) == _squeezed(targets)]
    if outputs.ndim < 2 or not fitting:
        raise _mismatch(batch, "they need the same shape, or one more dimension for the classes")
    return _for_class_scores(outputs, hints, _class_dim(batch, fitting, hints, earlier_class_dim), soft=False)


def _squeezed(array: Array, without: int = 0) -> list[int]:
    return [length for dim, length in enumerate(array.shape) if dim not in (0, without) and length != 1]


def _for_equal_shapes(batch: Batch, hints: Hints, earlier_class_dim: int | None) -> Task:
    outputs, targets, told = batch.outputs, batch.targets, hints.task
    single = size(outputs) == len(outputs)
    are_whole_numbers = not is_float(targets) and (single or not (is_bool(outputs) or is_bool(targets)))
    if not is_float(outputs) and (told == "multiclass" or (told is None and are_whole_numbers)):
        return (Labels if single else DenseClasses)(hints, "multiclass")
    if told == "multiclass":
        if single:
            raise _mismatch(
                batch, "task='multiclass' needs a score for each class; for one score use 'binary'"
            )
        dim = _class_dim(batch, list({1, outputs.ndim - 1}), hints, earlier_class_dim)
        return _for_class_scores(outputs, hints, dim, soft=True)
    if told in ("binary", "multilabel") or (told is None and is_bool(targets) and single):
        if single:
            return Binary(hints, "binary", 2)
        return DenseBinary(hints, "multilabel" if outputs.ndim == 2 else "binary", 2)
    return Values(hints, told)


def _class_dim(batch: Batch, fitting: list[int], hints: Hints, earlier: int | None) -> int:
    outputs = batch.outputs
    if len(fitting) == 1:
        return fitting[0]
    if hints.class_dim is not None:
        return hints.class_dim % outputs.ndim
    if earlier is not None and earlier in fitting:
        return earlier
    by_losses = [dim for dim in fitting if _squeezed(outputs, without=dim) == _squeezed(batch.losses)]
    if len(by_losses) == 1:
        return by_losses[0]
    raise _mismatch(
        batch, "the classes could be dimension 1 or the last; pass class_dim=1 or -1 to LossLogger"
    )


def _for_class_scores(outputs: Array, hints: Hints, class_dim: int, soft: bool) -> Task:
    classes = outputs.shape[class_dim]
    if classes > MAX_CLASSES:
        raise ShapeError(
            f"The outputs have {classes:,} classes; the limit is {MAX_CLASSES:,}. Leave them out."
        )
    return (Scores if outputs.ndim == 2 else DenseClasses)(hints, "multiclass", classes, class_dim, soft)


def _mismatch(batch: Batch, reason: str) -> ShapeError:
    return ShapeError(
        f"Outputs {list(batch.outputs.shape)} cannot be compared with targets {list(batch.targets.shape)}: "
        f"{reason}. To log the loss alone, leave out the outputs."
    )
