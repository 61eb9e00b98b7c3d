"""One phase's batches, from the first of an epoch to its end."""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from tb_losscurves.accumulate import arrays
from tb_losscurves.accumulate.arrays import Array
from tb_losscurves.accumulate.buffers import Column, PairSample, Stage, block_rows
from tb_losscurves.accumulate.form import (
    Batch,
    Form,
    Hints,
    Kind,
    check_losses,
    count_rows,
    read_form,
    with_batch_dimension,
)
from tb_losscurves.accumulate.ids import id_kind
from tb_losscurves.accumulate.reduce import reduce_block
from tb_losscurves.accumulate.share import Share

_REMEMBERED_PLANS = 256
_MIN_STAGED_ROWS = 256  # wider rows are cheaper to reduce where they lie than to copy


class Plan(NamedTuple):
    """How batches of one shape are handled. Remembering it lets later ones skip the checks."""

    form: Form
    hints: Hints
    rows: int
    are_means: bool
    layout: tuple  # equal for batches that can share a stage
    capacity: int  # of that stage; 0 for none
    contents: tuple[str, ...]  # must be equal throughout an epoch


class PhaseRecorder:
    def __init__(self, phase: str) -> None:
        self.phase = phase
        self._plans: dict[tuple, Plan] = {}
        self._plan: Plan | None = None
        self._stage: Stage | None = None
        self.discard()

    def discard(self) -> None:
        self.rows = 0
        self._key: tuple = ()  # the shapes and types of the latest batch
        self._columns: dict[str, Column] = defaultdict(Column)
        self._pairs: PairSample | None = None
        self._latest: dict[str, Array] = {}
        self._per_sample = True
        self._classes = 0
        if self._stage is not None:
            self._stage.rows = 0

    def add(self, batch: Batch, ids: Any, hints: Hints) -> None:
        """Nothing changes if this raises."""
        losses, outputs, targets, weights = batch
        key = (
            hints,
            None if ids is None else (len(ids), type(ids)),
            type(losses) is np.ndarray or losses.device,
            (losses.shape, losses.dtype),
            None if outputs is None else (outputs.shape, outputs.dtype),
            None if targets is None else (targets.shape, targets.dtype),
            None if weights is None else (weights.shape, weights.dtype),
        )
        plan = self._plan
        if key != self._key or plan is None:
            plan = self._plans.get(key)
            if plan is None:
                reshaped = with_batch_dimension(batch)
                if reshaped is not batch:
                    return self.add(reshaped, ids, hints)
                if len(self._plans) == _REMEMBERED_PLANS:
                    self._plans.clear()
                plan = self._plans[key] = self._make_plan(batch, ids, hints)
            if not plan.rows:
                return None
            self._switch_to(plan, batch)
            self._key = key

        stage, rows = self._stage, plan.rows
        if stage is None:
            self._reduce(batch._replace(losses=_one_a_row(batch.losses, rows)))
        elif rows <= stage.capacity:
            if stage.rows + rows > stage.capacity:
                self._drain()
            stage.add(batch, rows)
        else:
            self._add_in_slices(stage, batch, rows)
        if ids is not None:
            self._columns["id"].append(ids)
        self.rows += rows
        return None

    def recent_loss(self) -> Array:
        """The mean loss of the latest rows, still on its device."""
        self._drain()
        losses, weights = self._latest["loss"], self._latest.get("weight")
        with np.errstate(all="ignore"):
            return losses.mean() if weights is None else (losses * weights).sum() / weights.sum()

    def end(self) -> Share:
        """Bring the epoch to the host, and start the next."""
        assert self._plan is not None
        self._drain()
        whole = {name: column.to_host() for name, column in self._columns.items() if column.rows == self.rows}
        columns = {name: column for name, column in whole.items() if column is not None}
        form = self._plan.form
        if form.classes is not None and form.classes != self._classes:
            form = form._replace(classes=self._classes)
        share = Share(columns, form, self._plan.hints, self._per_sample)
        if self._pairs is not None:
            share.pairs, share.pairs_are_all = self._pairs.to_host(), self._pairs.one_in == 1
        self.discard()
        return share

    def _make_plan(self, batch: Batch, ids: Any, hints: Hints) -> Plan:
        rows = count_rows(batch, None if ids is None else len(ids))
        check_losses(batch)
        form = read_form(batch, hints, self._plan and self._plan.form) if rows else Form(Kind.LOSS_ONLY)
        capacity = block_rows(batch, rows)
        if form.kind is Kind.SCORES:  # always staged, because its reduction overwrites the scores
            capacity = max(capacity, 1)
        elif capacity < _MIN_STAGED_ROWS or form.kind is Kind.DENSE_CLASSES:
            capacity = 0
        are_means = not batch.losses.ndim
        shapes = [None if array is None else (array.shape[1:], array.dtype) for array in batch]
        layout = (form, hints, are_means, getattr(batch.losses, "device", None), *shapes)
        contents = (
            id_kind(ids),
            "no weights" if batch.weights is None else "weights",
            "no predictions" if form.kind is Kind.LOSS_ONLY else form.kind.name.lower().replace("_", " "),
        )
        return Plan(form, hints, rows, are_means, layout, capacity, contents)

    def _switch_to(self, plan: Plan, batch: Batch) -> None:
        current = self._plan
        if self.rows and current is not None and plan.contents != current.contents:
            now, before = next(
                pair for pair in zip(plan.contents, current.contents, strict=True) if pair[0] != pair[1]
            )
            raise ValueError(
                f"This {self.phase!r} batch has {now}, but earlier batches of the epoch had {before}. Pass the "
                "same arguments with every batch of a phase."
            )
        if current is None or plan.layout != current.layout:
            self._drain()
            self._stage = Stage(batch, plan.capacity) if plan.capacity else None
        self._plan = plan
        self._per_sample &= not plan.are_means or plan.rows == 1
        self._classes = max(self._classes, plan.form.classes or 0)

    def _add_in_slices(self, stage: Stage, batch: Batch, rows: int) -> None:
        for start in range(0, rows, stage.capacity):
            self._drain()
            stop = min(rows, start + stage.capacity)
            stage.add(
                [array if array is None or not array.ndim else array[start:stop] for array in batch],
                stop - start,
            )

    def _drain(self) -> None:
        if self._stage is not None and self._stage.rows:
            self._reduce(self._stage.drain())

    def _reduce(self, block: Batch) -> None:
        assert self._plan is not None
        with np.errstate(all="ignore"):  # NaNs are reported once, at the epoch's end
            columns, _, pairs = reduce_block(
                block, self._plan.form, self._plan.hints.ignored, self._plan.are_means
            )
        done = self._columns["loss"].rows
        if "weight" in self._columns and "weight" not in columns:
            columns["weight"] = arrays.filled(1, len(block.losses), block.losses)
        elif done and "weight" in columns and "weight" not in self._columns:
            self._columns["weight"].append(arrays.filled(1, done, block.losses))
        for name, chunk in columns.items():
            self._columns[name].append(chunk)
        if pairs is not None:
            self._pairs = self._pairs or PairSample()
            self._pairs.add(*pairs)
        self._latest = columns


def _one_a_row(losses: Array, rows: int) -> Array:
    return losses if losses.ndim else arrays.namespace(losses).broadcast_to(losses, (rows,))
