"""What `add_batch` is given, as a piece."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from torch import Tensor

from tb_losscurves.accumulate.arrays import as_number
from tb_losscurves.accumulate.blocks import Piece
from tb_losscurves.accumulate.ids import as_ids
from tb_losscurves.accumulate.metadata import as_columns
from tb_losscurves.accumulate.mix import Makeup, Mix, Role, lone
from tb_losscurves.accumulate.shapes import Hints, as_batch
from tb_losscurves.accumulate.terms import Planner
from tb_losscurves.capture.open_batch import OpenBatch
from tb_losscurves.format.record import Columns
from tb_losscurves.format.tags import LOSS

MAX_TERMS = 256
_UNNAMED, _NO_LOSS = lone(""), Mix((Role("", 0.0),))
_ZERO = np.zeros((), np.float32)


def given_piece(
    losses: Any,
    outputs: Any,
    targets: Any,
    ids: Any,
    weights: Any,
    planner: Planner,
    hints: Hints,
    samples: int | None,
) -> Piece:
    """Raises on input that makes no sense. `samples` is the size of the tracked batch, if there is one."""
    ids = None if ids is None else as_ids(ids)
    count = None if ids is None else len(ids)
    if losses is None and (outputs is None or targets is None):
        raise TypeError("losses is None. Pass the criterion's result, or else both outputs and targets.")
    if type(losses) is Tensor or not isinstance(losses, Mapping):
        batch = as_batch(_ZERO if losses is None else losses, outputs, targets, weights)
        term = planner.term("", batch, hints, samples, count)
        return Piece([term], term.plan.rows, _NO_LOSS if losses is None else _UNNAMED, ids=ids)

    if not 0 < len(losses) <= MAX_TERMS or not all(isinstance(name, str) and name for name in losses):
        raise ValueError(f"A dict of losses needs from 1 to {MAX_TERMS} terms, each under a name.")
    batches = {name: as_batch(value, outputs, targets, weights) for name, value in losses.items()}
    lead = min(batches, key=lambda name: (not batches[name].losses.ndim, name != LOSS))
    terms = [planner.term(lead, batches[lead], hints, samples, count)]
    rows, shape = terms[0].plan.rows, batches[lead].losses.shape
    for name, batch in batches.items():
        if name != lead:  # the weights and the ignored targets are those of losses of the same shape
            alike = batch._replace(outputs=None) if batch.losses.shape == shape else as_batch(losses[name])
            terms.append(
                planner.term(name, alike, hints, rows, None if terms[0].plan.positions > 1 else rows)
            )
    has_total = LOSS in batches
    roles = tuple(
        Role("", 1.0) if term.name == LOSS else Role(term.name, float(not has_total)) for term in terms
    )
    return Piece(terms, rows, Mix(roles, makeup=Makeup(shows_terms=True)), ids=ids)


def give_to_batch(
    batch: OpenBatch,
    losses: Any,
    outputs: Any,
    targets: Any,
    ids: Any,
    weights: Any,
    planner: Planner,
    hints: Hints,
) -> None:
    """A lone number is the total of what the hooks saw. Where they saw nothing, it is a loss like any other."""
    is_number = isinstance(losses, int | float) or getattr(losses, "shape", None) == ()
    predicts = outputs is not None and targets is not None
    if is_number and (batch.terms or batch.backwards) and weights is None and (predicts or ids is None):
        if predicts:
            batch.given.append(given_piece(None, outputs, targets, ids, None, planner, hints, batch.size))
        batch.total = as_number(losses) if isinstance(losses, Tensor) else float(losses)
        return
    samples = batch.size or (None if predicts or not (is_number or isinstance(losses, Mapping)) else 1)
    if (piece := given_piece(losses, outputs, targets, ids, weights, planner, hints, samples)).rows:
        batch.given.append(piece)


def has_gradient(losses: Any) -> bool:
    parts = losses.values() if isinstance(losses, Mapping) else [losses]
    return any(getattr(part, "requires_grad", False) for part in parts)


def checked_metadata(metadata: Any, rows: int | None) -> Columns:
    columns = as_columns(metadata)
    for column in columns.values():
        if rows not in (None, len(column)):
            raise ValueError(f"metadata has {len(column):,} rows, and the batch has {rows:,} samples.")
    return columns


def give_metadata(batch: OpenBatch, metadata: Any, to_latest_piece: bool) -> None:
    """With a lone number, it describes the whole batch."""
    if to_latest_piece:
        batch.given[-1].metadata = checked_metadata(metadata, batch.given[-1].rows)
    else:
        batch.metadata = checked_metadata(metadata, batch.size)
