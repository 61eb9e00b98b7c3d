"""Whether the targets that a loss was given came from the loader's batch, row for row."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from math import lgamma, log
from numbers import Real
from typing import Any

import numpy as np

from tb_losscurves.accumulate import arrays
from tb_losscurves.accumulate.arrays import Array
from tb_losscurves.accumulate.shapes import size
from tb_losscurves.accumulate.transfer import Transfer
from tb_losscurves.capture.ordering import Order, compare, is_readable, leaves, tensors_in

_COMPARED_COLUMNS = 64
_WIDEST_SEARCHED = 256  # for a column that the targets were made from
_ODDS = log(1000)  # against chance


class TargetCheck:
    """Some of a loss's targets, beside the parts of the batch that they may have come from."""

    def __init__(self, targets: Array, batch: Any, rows: slice, batch_size: int, ignored: int) -> None:
        targets = targets.reshape(rows.stop - rows.start, -1)
        width = targets.shape[1]
        step = -(-width // _COMPARED_COLUMNS)
        self._ignored = ignored
        parts = {("targets", 0): targets[:, ::step]}
        for place, tensor in enumerate([*tensors_in(batch), *_uncollated(batch, batch_size)]):
            own_width = size(tensor) // batch_size if len(tensor) == batch_size else 0
            if own_width not in (width, width + 1) and not 0 < own_width <= _WIDEST_SEARCHED:
                continue
            source = tensor[rows].reshape(len(targets), -1)
            if own_width in (width, width + 1):
                parts["aligned", place] = source[:, -width:][:, ::step]
            if own_width == width > 1:  # a language model's targets are its labels, shifted
                parts["shifted", place] = source[:, 1:][:, ::step]
            if own_width != width and own_width <= _WIDEST_SEARCHED:
                parts["other", place] = source
            if own_width == 1 < width and arrays.is_float(targets) and not arrays.is_float(source):
                parts["share", place] = _share_above_least(targets, source)
        self._transfer = Transfer({key: _copy(part) for key, part in parts.items()})

    def order(self) -> Order:
        parts, pairs = self._transfer.result(), []
        for (kind, _), source in parts.items():
            if kind == "share" and (source > 0).all():
                return Order.SAME
            if kind in ("aligned", "shifted"):
                mine = parts["targets", 0][:, : source.shape[1]]
                pairs += [(mine, source), (mine, np.where(mine == self._ignored, mine, source))]
        return compare(pairs)

    def columns(self) -> tuple[np.ndarray, np.ndarray]:
        """The targets, and every column that they may have been made from."""
        parts = self._transfer.result()
        sources = [part for (kind, _), part in parts.items() if kind in ("aligned", "other")]
        return parts["targets", 0], np.hstack([parts["targets", 0][:, :0], *sources])


def _uncollated(value: Any, samples: int) -> Iterator[np.ndarray]:
    """The numbers of a list with an entry for each sample, which the loop makes into tensors itself."""
    if isinstance(value, list | tuple) and len(value) == samples:
        for column in zip(*map(leaves, value), strict=False):
            if all(isinstance(each, Real) or (is_readable(each) and size(each) == 1) for each in column):
                yield np.array([float(each) for each in column])
    for part in (
        value.values() if isinstance(value, Mapping) else value[:8] if isinstance(value, list | tuple) else ()
    ):
        yield from _uncollated(part, samples)


def _copy(array: Array) -> Array:
    return arrays.cast(arrays.as_array(array, "targets"), "float32", copy=True)


def _share_above_least(targets: Array, classes: Array) -> Array:
    """One-hot, smoothed and mixed targets all give a sample's own class more than the least."""
    pair = [arrays.as_array(targets, "targets"), arrays.as_array(classes, "targets")]
    targets, classes = (
        pair if all(isinstance(each, np.ndarray) for each in pair) else arrays.on_one_device(pair)
    )
    own = arrays.pick(targets, arrays.cast(classes, "int64") % targets.shape[1], 1)
    return own.reshape(-1) - arrays.namespace(targets).amin(targets, 1)


def never_vary(checks: Sequence[TargetCheck]) -> bool:
    """As a GAN's, or those of batches of one. They say no more about the order than no targets would."""
    return all((targets == targets[:1]).all() for targets, _ in map(TargetCheck.columns, checks))


def are_derived(checks: Sequence[TargetCheck]) -> bool:
    """Whether the loop made its targets from a column of the batch, as by scaling or renumbering it."""
    by_shape = defaultdict(list)
    for targets, sources in map(TargetCheck.columns, checks):
        by_shape[targets.shape[1], sources.shape[1]].append((targets, sources))
    alike = max(by_shape.values(), key=len, default=[])
    # Small batches prove it only together, and those scaled by their own mean only one by one.
    return bool(alike) and (
        _follow(*map(np.concatenate, zip(*alike, strict=True)))
        or 2 * sum(_follow(*pair) for pair in alike) > len(alike)
    )


def _follow(targets: np.ndarray, sources: np.ndarray) -> bool:
    target = max(targets.T, key=lambda column: len(np.unique(column)))
    counts = np.unique(target, return_counts=True)[1]
    order, needed = sources.argsort(0), _ODDS + log(2 * sources.shape[1] + 1)
    with np.errstate(invalid="ignore"):
        moves, are_ties = (
            np.diff(target[order], axis=0),
            np.diff(np.take_along_axis(sources, order, 0), axis=0) == 0,
        )
    is_a_function = ~(are_ties & (moves != 0)).any(0)
    is_monotonic = (moves >= 0).all(0) | (moves <= 0).all(0)
    orderings = lgamma(len(target) + 1) - sum(lgamma(count + 1) for count in counts.tolist())
    agreeing_ties = -are_ties.sum(0) * log(np.square(counts / len(target)).sum())
    return bool((is_a_function & ((is_monotonic & (orderings > needed)) | (agreeing_ties > needed))).any())


def likeness(targets: Any, batch: Any) -> int:
    """2 if the batch holds these very targets, 1 if it holds a tensor of their shape, and otherwise 0."""
    shape, tensors = getattr(targets, "shape", None), tensors_in(batch)
    return any(tensor is targets for tensor in tensors) + any(tensor.shape == shape for tensor in tensors)
