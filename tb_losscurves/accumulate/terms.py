"""A term is one loss of one batch, with its outputs and targets. Small ones wait, to be reduced together."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import ceil, prod
from typing import Any, NamedTuple

import numpy as np
import torch

from tb_losscurves.accumulate import arrays
from tb_losscurves.accumulate.arrays import Array, as_float, cast, namespace, row_sums
from tb_losscurves.accumulate.pairs import spread
from tb_losscurves.accumulate.shapes import (
    Batch,
    Hints,
    as_batch,
    by_sample,
    check_losses,
    count_rows,
    size,
    with_batch_dimension,
)
from tb_losscurves.accumulate.task_choice import choose_task
from tb_losscurves.accumulate.tasks import Scores, Task
from tb_losscurves.format.record import Columns

HOST_BYTES = 1 << 20  # this much stays in the processor's caches
DEVICE_BYTES = 1 << 23  # this much makes kernel launches cheap beside their work
_REMEMBERED_PLANS = 256
_PAIRS_OF_A_BATCH = 1 << 12  # of a large one, for the figure
_DEVICE_SLICES = 16

Recipe = Callable[[Any, Any], Any]  # unreduced losses from outputs and targets


@dataclass(frozen=True, slots=True, eq=False)
class Plan:
    """How terms of one shape are handled. Remembering it lets later ones skip the checks."""

    task: Task
    rows: int
    positions: int  # above 1 where the loop has flattened each sample's tokens or pixels into rows
    are_means: bool  # the loss is one number for the whole batch
    has_weights: bool
    fill: float  # the share of a block that one such term takes
    recipe: Recipe | None = None  # where even the losses can wait
    reduction: str = "mean"  # of the calls that the recipe is for
    setup: str = ""  # likewise

    @property
    def can_wait(self) -> bool:
        """A larger term is cheaper to reduce where it lies than to copy."""
        return self.fill <= 0.25


class Reduced(NamedTuple):
    columns: Columns  # "loss", "weight" where weights differ from 1, and the predictions
    pairs: tuple[Array, Array] | None = None
    pairs_are_all: bool = True


@dataclass(slots=True, eq=False)
class Term:
    name: str
    plan: Plan
    batch: Batch  # its own copies, until it is reduced; then only the targets
    reduced: Reduced | None = None
    # What a hook adds:
    node: Any = None  # the result's place in the autograd graph
    reduction: str = "mean"
    elements: int = 1  # of the result
    setup: str = ""  # the settings that make it another loss, such as "(delta=2.0)"
    is_in_order: bool = False  # it was seen to be given one of the batch's own tensors as its targets
    is_watched: bool = False  # the user named this criterion

    def release(self) -> None:
        self.batch, self.reduced = Batch(None), None


class Planner:
    def __init__(self) -> None:
        self.plans: dict[tuple, Plan] = {}
        self._class_dim: int | None = None

    def remember(self, key: tuple, plan: Plan) -> None:
        if len(self.plans) == _REMEMBERED_PLANS:
            self.plans.clear()
        self.plans[key] = plan

    def term(
        self,
        name: str,
        batch: Batch,
        hints: Hints,
        samples: int | None,
        ids: int | None = None,
        recipe: Recipe | None = None,
    ) -> Term:
        """Raises if the shapes make no sense. `samples` is how many the loader delivered.

        With a `recipe`, the batch's losses only show their shape, and are worked out when they are needed.
        """
        losses, outputs, targets, weights = batch
        key = (
            hints,
            samples,
            ids,
            type(losses) is np.ndarray or losses.device,
            (losses.shape, losses.dtype),
            None if outputs is None else (outputs.shape, outputs.dtype),
            None if targets is None else (targets.shape, targets.dtype),
            None if weights is None else (weights.shape, weights.dtype),
        )
        if (plan := self.plans.get(key)) is None:
            if (reshaped := with_batch_dimension(batch)) is not batch:
                return self.term(name, reshaped, hints, samples, ids, recipe)
            self.remember(key, plan := self._plan(batch, hints, samples, ids))
        if plan.can_wait:
            if recipe is not None:
                batch = _worked_out(batch, recipe)
            return Term(name, plan, Batch._make([None if a is None else arrays.copy_of(a) for a in batch]))
        return Term(name, plan, Batch(None, None, targets), _reduce_in_slices(plan, batch, recipe))

    def _plan(self, batch: Batch, hints: Hints, samples: int | None, ids: int | None) -> Plan:
        rows, positions = count_rows(batch, ids, samples), 1
        check_losses(batch)
        is_flat = batch.losses.ndim <= 1 and all(array is None or array.ndim <= 2 for array in batch)
        if (
            samples
            and not ids
            and is_flat
            and batch.targets is not None
            and rows > samples
            and not rows % samples
        ):
            rows, positions = samples, rows // samples
            batch, hints = by_sample(batch, positions), hints._replace(class_dim=-1)
        task = choose_task(batch, hints, self._class_dim) if rows else Task(hints)
        self._class_dim = task.class_dim if task.class_dim and batch.outputs.ndim > 2 else self._class_dim
        budget = HOST_BYTES if isinstance(batch.losses, np.ndarray) else DEVICE_BYTES
        fill = sum(size(array) * array.dtype.itemsize for array in batch if array is not None) / budget
        return Plan(task, rows, positions, not batch.losses.ndim, batch.weights is not None, fill)


def reduce_terms(terms: Sequence[Term], with_predictions: bool) -> Reduced:
    """All have one plan."""
    plan = terms[0].plan
    if terms[0].reduced is not None:
        return _joined([term.reduced for term in terms if term.reduced is not None])
    losses, *others = zip(*[term.batch for term in terms], strict=True)
    outputs, targets, weights = (
        None if parts[0] is None else namespace(parts[0]).concatenate(parts) for parts in others
    )
    if plan.recipe is not None:
        batch = with_batch_dimension(as_batch(plan.recipe(outputs, targets), outputs, targets))
    elif plan.are_means:
        batch = Batch(namespace(losses[0]).stack(losses), outputs, targets, weights)
    else:
        batch = Batch(arrays.concatenate(losses), outputs, targets, weights)
    return _reduce(plan, batch, plan.rows, with_predictions)


def _reduce_in_slices(plan: Plan, batch: Batch, recipe: Recipe | None) -> Reduced:
    """A large term is reduced at once, and only a slice of it at a time takes more memory."""
    on_host = isinstance(batch.outputs, np.ndarray)
    overwrites = on_host and isinstance(plan.task, Scores)
    is_sliced = (overwrites or plan.task.is_elementwise) and plan.positions == 1
    step = max(1, round(plan.rows / (plan.fill if on_host else _DEVICE_SLICES)))
    parts = []
    for start in range(0, plan.rows, step) if is_sliced else [0]:
        part = Batch(
            *[a[start : start + step] if is_sliced and a is not None and a.ndim else a for a in batch]
        )
        if recipe is not None:
            part = _worked_out(part, recipe)
        if overwrites:
            part = part._replace(outputs=part.outputs.copy())
        rows = len(part.outputs) if is_sliced else plan.rows
        columns, pairs, _ = _reduce(
            plan, part._replace(losses=part.losses.reshape(1)) if plan.are_means else part, rows
        )
        parts.append(Reduced(columns) if pairs is None else _with_sample_of(pairs, columns, rows / plan.rows))
    return _joined(parts)


def _worked_out(batch: Batch, recipe: Recipe) -> Batch:
    losses = recipe(torch.as_tensor(batch.outputs), torch.as_tensor(batch.targets))
    return batch._replace(losses=arrays.as_array(losses, "losses"))


def _with_sample_of(pairs: tuple[Array, Array], columns: Columns, share: float) -> Reduced:
    count = min(len(pairs[0]), ceil(_PAIRS_OF_A_BATCH * share))
    targets, predictions = spread(pairs, count, 0)
    return Reduced(columns, (targets, predictions), count == len(pairs[0]))


def _joined(parts: Sequence[Reduced]) -> Reduced:
    if len(parts) == 1:
        return parts[0]
    if any("weight" in part.columns for part in parts):
        for columns, *_ in parts:
            columns.setdefault("weight", arrays.filled(1, len(columns["loss"]), columns["loss"]))
    columns = {name: arrays.concatenate([part.columns[name] for part in parts]) for name in parts[0].columns}
    if not (pairs := [part.pairs for part in parts if part.pairs is not None]):
        return Reduced(columns)
    targets, predictions = map(arrays.concatenate, zip(*pairs, strict=True))
    return Reduced(columns, (targets, predictions), parts[0].pairs_are_all)


def _reduce(plan: Plan, batch: Batch, rows_a_mean: int, with_predictions: bool = True) -> Reduced:
    losses = batch.losses
    if plan.positions > 1:
        batch = by_sample(batch._replace(losses=None) if plan.are_means else batch, plan.positions)
    if plan.are_means:
        one_a_row = namespace(losses).broadcast_to(losses[:, None], (len(losses), rows_a_mean))
        batch = batch._replace(losses=one_a_row.reshape(-1))
    task = plan.task if with_predictions else Task(plan.task.hints, plan.task.name)
    with np.errstate(all="ignore"):  # NaNs are reported once, when the pass ends
        columns, counted, pairs = task.reduce(batch)
        columns.update((_weigh_means if plan.are_means else _weigh_losses)(batch, counted))
    return Reduced(columns, pairs)


def _weigh_means(batch: Batch, counted: Array) -> Columns:
    columns = {"loss": as_float(batch.losses, copy=True)}
    denominators = batch.weights if batch.weights is not None else counted
    if denominators is not None:
        columns["weight"] = cast(row_sums(denominators), "float32")
    elif batch.targets is not None and batch.targets.ndim > 2:  # sequences and pictures vary in size
        columns["weight"] = arrays.filled(prod(batch.targets.shape[1:]), len(batch.targets), batch.losses)
    return columns


def _weigh_losses(batch: Batch, counted: Array) -> Columns:
    """Each sample's loss and weight, such that the weighted mean is the sum of losses over the sum of weights."""
    losses, weights = batch.losses, batch.weights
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
        return {"loss": cast(row_sums(losses) / width, dtype), "weight": arrays.filled(width, rows, losses)}
    if losses.ndim > 1 and size(weights) > rows:
        weights = xp.broadcast_to(weights, losses.shape)
        losses = xp.where(weights != 0, losses, 0)
    weight = row_sums(weights)
    return {"loss": cast(row_sums(losses) / (weight + (weight == 0)), dtype), "weight": cast(weight, dtype)}
