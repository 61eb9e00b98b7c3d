"""Checks that the losses are in the order of the data set's indices, so that no id is ever wrong.

A collate function may sort its samples, and a loop may sort, split or flatten a batch. The values give it away.
"""

import numbers
from collections.abc import Callable, Iterable, Iterator, Mapping
from enum import Enum, auto
from typing import Any

import numpy as np
import torch

from tb_losscurves.accumulate.arrays import Array
from tb_losscurves.capture.stand_in import StandIn

_CHECKED_COLLATIONS = 4


class Order(Enum):
    SAME = auto()
    PERMUTED = auto()
    UNKNOWN = auto()


def leaves(value: Any) -> Iterator[Any]:
    """What a sample or batch holds, through its dicts, lists and tuples. A list of numbers is one leaf."""
    is_numbers = isinstance(value, list) and all(
        isinstance(item, numbers.Real) for item in value[:8] + value[-8:]
    )
    if is_numbers or not isinstance(value, Mapping | list | tuple):
        yield value
    else:
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from leaves(item)


def tensors_in(batch: Any) -> list[Array]:
    return [leaf for leaf in leaves(batch) if _is_dense(leaf) and leaf.ndim]


def _is_dense(leaf: Any) -> bool:
    if isinstance(leaf, torch.Tensor):
        return leaf.layout is torch.strided and not (leaf.is_nested or leaf.is_complex() or leaf.is_quantized)
    return isinstance(leaf, np.ndarray) and leaf.dtype.kind in "biuf"


def compare(pairs: Iterable[tuple[np.ndarray, np.ndarray]]) -> Order:
    """One pair in the same order outweighs any that are permuted, as mixup's second targets are."""
    order = Order.UNKNOWN
    for first, second in pairs:
        if np.array_equal(first, second):
            return Order.SAME
        if sorted(first.tolist()) == sorted(second.tolist()):
            order = Order.PERMUTED
    return order


class CheckedCollate(StandIn):
    """Runs a collate function unchanged, and raises a flag that all processes share if it reorders."""

    def __init__(self, collate: Callable[[list], Any]) -> None:
        flag = torch.zeros((), dtype=torch.bool, device="cpu").share_memory_()
        vars(self).update(_wrapped=collate, saw_reordering=flag, _checks_left=_CHECKED_COLLATIONS)

    def __call__(self, samples: Any) -> Any:
        if not self._checks_left or not isinstance(samples, list):
            return self._wrapped(samples)
        self._checks_left: int = self._checks_left - 1
        before = list(samples)
        traits = _or_nothing(lambda: _varying(zip(*map(_traits, before), strict=False)))
        batch = self._wrapped(samples)
        collated = _or_nothing(lambda: _varying(_firsts(batch, len(before))))
        moved = any(old is not new for old, new in zip(before, samples, strict=False))
        if moved or compare((a, b) for a in traits for b in collated) is Order.PERMUTED:
            self.saw_reordering.fill_(True)
        return batch


def _or_nothing(read: Callable[[], list[np.ndarray]]) -> list[np.ndarray]:
    try:
        return read()
    except Exception:  # samples may hold anything, and a check must not cost a batch
        return []


def is_readable(leaf: Any) -> bool:
    return isinstance(leaf, torch.Tensor) and leaf.is_cpu and _is_dense(leaf)


def _traits(sample: Any) -> Iterator[float]:
    """Each part's first number and its length: what survives stacking and padding."""
    for leaf in leaves(sample):
        if isinstance(leaf, numbers.Real):
            yield float(leaf)
        elif isinstance(leaf, np.ndarray | list) or is_readable(leaf):
            values = leaf if isinstance(leaf, list) else leaf.reshape(-1)
            first = values[0] if len(values) else 0
            yield float(first) if isinstance(first, numbers.Real) or is_readable(first) else 0
            yield len(leaf) if getattr(leaf, "ndim", 1) else 0


def _firsts(batch: Any, rows: int) -> Iterator[list[float]]:
    for leaf in leaves(batch):
        if isinstance(leaf, list) and len(leaf) == rows:
            yield leaf
        elif is_readable(leaf) and leaf.ndim and leaf.numel():
            # Padded sequences may have the batch as their second dimension.
            for dim in range(min(2, leaf.ndim)):
                if leaf.shape[dim] == rows:
                    yield leaf.movedim(dim, 0).reshape(rows, -1)[:, 0].tolist()


def _varying(columns: Iterable[Iterable[float]]) -> list[np.ndarray]:
    values = [np.array(column, np.float32) for column in columns]
    return [column for column in values if (column != column[0]).any()]
