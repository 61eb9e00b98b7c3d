"""Giving the losses that arrive during a tracked batch their ids."""

from dataclasses import dataclass, field
from enum import IntEnum, auto
from typing import Any

import numpy as np

from tb_losscurves.recording.cross_entropy import WaitingCalls
from tb_losscurves.recording.form import Batch, Hints, as_batch, count_rows, with_batch_dimension
from tb_losscurves.recording.ordering import Order, TargetCheck, tensors_in
from tb_losscurves.recording.phase import PhaseRecorder
from tb_losscurves.recording.previews import Previewer
from tb_losscurves.recording.share import Share
from tb_losscurves.recording.tap import LoaderTap, Origin


class Source(IntEnum):
    """Who reported a phase's losses. Of several, the first here counts."""

    ADDED = auto()
    WATCHED = auto()
    STEP = auto()  # the number that a framework's step returned


@dataclass(slots=True, eq=False)
class TrackedBatch:
    phase: str
    content: Any
    number: int  # within its pass over the loader
    tap: LoaderTap | None
    origin: Origin = field(default_factory=Origin)
    previewer: Previewer | None = None
    follows_unused: bool = False  # the batch before it was given no losses
    rows_given: dict[Source, int] = field(default_factory=dict)
    trained: bool = False  # a watched loss had a gradient

    @property
    def is_due_a_check(self) -> bool:
        return not self.number & (self.number - 1)  # 0, 1, 2, 4, 8 and so on

    @property
    def size(self) -> int | None:
        if self.origin.ids is not None:
            return len(self.origin.ids)
        return next((len(tensor) for tensor in tensors_in(self.content)), None)


class RepeatedLoss(Exception):
    """A watched criterion was called again on samples that it has already seen."""


class Feed:
    """One source's losses for one phase."""

    def __init__(self, phase: str, source: Source) -> None:
        self.recorder, self._source = PhaseRecorder(phase), source
        self.restart()

    def restart(self) -> None:
        self.recorder.discard()
        self.problem: str | None = None  # why this epoch's losses cannot be used
        self.previewer: Previewer | None = None
        self._taps: set[LoaderTap] = set()
        self._checks: list[TargetCheck] = []
        self._flattened: bool | None = None
        self._is_routine = False
        self._rows_owed = 0  # of the latest batch, to come in further calls
        self._waiting = WaitingCalls()
        self._gives_ids = self._placeholders = self._began_late = False
        self._needs_proof = self._misaligned = False

    def add(self, batch: Batch, ids: Any, hints: Hints, tracked: TrackedBatch) -> None:
        self.catch_up()
        known = self._routine_ids(tracked)
        if ids is None and known is not None and batch.losses.shape[:1] == known.shape:
            self.recorder.add(batch, known, hints)
            tracked.rows_given[self._source] = len(known)
        else:
            self._add_carefully(with_batch_dimension(batch), ids, hints, tracked)
            self._is_routine = self._gives_ids and not self._flattened and not self._rows_owed
        self._hints = hints

    def add_untracked(self, batch: Batch, ids: Any, hints: Hints) -> None:
        if ids is None and self._gives_ids:  # such as the last batch of a loop that fetches ahead
            self._misaligned = True
            ids = np.zeros(count_rows(with_batch_dimension(batch), None), np.int64)
        self.recorder.add(batch, ids, hints)

    def put_off(self, tracked: TrackedBatch, settings: tuple, loss: Any, logits: Any, targets: Any) -> bool:
        """Whether this call of a plain cross-entropy will be recorded later, along with others."""
        known = self._routine_ids(tracked)
        if known is None or self.problem or not self._waiting.offer(settings, loss, logits, targets, known):
            return False
        tracked.rows_given[self._source] = len(known)
        return True

    def catch_up(self) -> None:
        if (waiting := self._waiting.take()) is not None:
            *tensors, ids = waiting
            self.recorder.add(as_batch(*tensors), ids, self._hints)

    def _routine_ids(self, tracked: TrackedBatch) -> np.ndarray | None:
        """The batch's ids, if there is nothing to check, cut or regroup."""
        ids, real_rows = tracked.origin
        is_first_call = self._source not in tracked.rows_given
        return (
            ids
            if self._is_routine and is_first_call and real_rows is None and not tracked.is_due_a_check
            else None
        )

    def _add_carefully(self, batch: Batch, ids: Any, hints: Hints, tracked: TrackedBatch) -> None:
        size, start = tracked.size, tracked.rows_given.get(self._source, 0)
        only_a_mean = not batch.losses.ndim and batch.outputs is None and batch.targets is None
        rows = (
            size
            if only_a_mean and size and ids is None
            else count_rows(batch, None if ids is None else len(ids))
        )
        size = size or rows
        if self._flattened is None:
            self._begin(batch, ids, tracked, rows, size)
        if self._flattened:
            batch, hints = self._unflatten(batch, rows, size), hints._replace(class_dim=-1)
            rows = size if rows % size == 0 else 1
        is_repeat = False
        if start and start + rows > size:
            if self._source is Source.WATCHED:
                raise RepeatedLoss
            start, is_repeat = 0, True
        span = slice(start, start + rows)
        self._misaligned |= self._gives_ids and not start and self._rows_owed > 0  # rows were filtered out
        self._rows_owed = size - span.stop

        if ids is None and (self._gives_ids or only_a_mean):
            ids = self._ids(tracked, span)
        if (self._gives_ids or self._flattened) and 0 < rows <= size:
            self._check(batch, hints, tracked, span, size, is_repeat)
        real = tracked.origin.real_rows
        if real is not None and start + rows > real and rows <= size:
            kept = max(real - start, 0)
            batch = Batch(*[array if array is None or not array.ndim else array[:kept] for array in batch])
            ids = None if ids is None else ids[:kept]
        self.recorder.add(batch, ids, hints)
        tracked.rows_given[self._source] = start + rows
        if tracked.tap is not None:
            self._taps.add(tracked.tap)

    def end(self) -> Share:
        self.catch_up()
        share = self.recorder.end()
        share.watched, share.tracked = self._source is not Source.ADDED, bool(self._taps) and self._gives_ids
        share.shards = max((tap.shards for tap in self._taps), default=1)
        if (self._gives_ids or self._flattened) and (reason := self._why_ids_are_unsafe()):
            share.columns.pop("id", None)
            share.per_sample &= not self._flattened
            share.notes.append(
                f"The {self.recorder.phase!r} samples are stored without ids, because {reason}. For each "
                "sample's history, call add_batch with ids=."
            )
        elif self._placeholders:
            share.columns.pop("id", None)
        self.restart()
        return share

    def _begin(self, batch: Batch, ids: Any, tracked: TrackedBatch, rows: int, size: int) -> None:
        """The epoch's first batch shows how the loop treats its batches."""
        flat = all(array is None or array.ndim <= 2 for array in batch) and batch.losses.ndim <= 1
        self._flattened = (
            ids is None and flat and batch.targets is not None and rows > size and rows % size == 0
        )
        self._gives_ids = ids is None and tracked.origin.ids is not None
        self._placeholders = ids is None and not self._gives_ids
        # Losses that first arrive with a later batch may come from a loop that fetches ahead.
        self._began_late = tracked.follows_unused
        self.previewer = tracked.previewer if self._gives_ids else None

    def _unflatten(self, batch: Batch, rows: int, size: int) -> Batch:
        if rows % size:
            self._misaligned, size = True, 1
        return Batch(
            *[a if a is None or not a.ndim else a.reshape(size, rows // size, *a.shape[1:]) for a in batch]
        )

    def _ids(self, tracked: TrackedBatch, span: slice) -> np.ndarray:
        ids = tracked.origin.ids
        if ids is not None and span.stop <= len(ids):
            return ids[span]
        self._misaligned = True
        return np.zeros(span.stop - span.start, np.int64)

    def _check(
        self, batch: Batch, hints: Hints, tracked: TrackedBatch, span: slice, size: int, is_repeat: bool
    ) -> None:
        whole = span.stop - span.start == size
        newly_irregular = not self._needs_proof and bool(self._flattened or not whole or is_repeat)
        self._needs_proof |= newly_irregular
        if (tracked.is_due_a_check and len(self._checks) < 32) or newly_irregular or not self.recorder.rows:
            if batch.targets is not None:
                self._checks.append(TargetCheck(batch.targets, tracked.content, span, size, hints.ignored))
            elif not whole:
                self._misaligned = True

    def _why_ids_are_unsafe(self) -> str | None:
        if any(tap.reorders for tap in self._taps):
            return "the loader's collate function reorders its samples"
        if len({id(tap.dataset) for tap in self._taps}) > 1:
            return "the phase was fed from several data sets"
        orders = {check.order() for check in self._checks}
        if self._began_late and orders != {Order.SAME}:
            return "the loop seems to fetch a batch ahead, which also hides its last batch from watch"
        is_misaligned = self._misaligned or (self._gives_ids and self._rows_owed > 0)
        if is_misaligned or Order.PERMUTED in orders or (self._needs_proof and orders != {Order.SAME}):
            return "the losses do not line up with the rows of the loader's batches"
        return None
