"""Giving the losses that arrive during a tracked batch their ids."""

from typing import Any

import numpy as np

from tb_losscurves.accumulate.form import Batch, Hints, as_batch, count_rows, with_batch_dimension
from tb_losscurves.accumulate.phase import PhaseRecorder
from tb_losscurves.accumulate.share import Share
from tb_losscurves.capture.alignment import Alignment
from tb_losscurves.capture.previews import Previewer
from tb_losscurves.capture.tracked_batch import Source, TrackedBatch
from tb_losscurves.capture.waiting import Recipe, WaitingCalls


class Feed:
    """One source's losses for one phase."""

    def __init__(self, phase: str, source: Source) -> None:
        self.recorder, self.source = PhaseRecorder(phase), source
        self.restart()

    def restart(self) -> None:
        self.recorder.discard()
        self.problem: str | None = None  # why this epoch's losses cannot be used
        self.previewer: Previewer | None = None
        self._alignment: Alignment | None = None  # None until a tracked batch comes
        self._is_routine = False
        self._has_placeholder_ids = False  # they only tell a lone mean's batch size
        self._waiting = WaitingCalls()

    def add(self, batch: Batch, ids: Any, hints: Hints, tracked: TrackedBatch) -> None:
        self.catch_up()
        known = self._routine_ids(tracked)
        if ids is None and known is not None and batch.losses.shape[:1] == known.shape:
            self.recorder.add(batch, known, hints)
            tracked.rows_given[self.source] = len(known)
        else:
            self._add_carefully(with_batch_dimension(batch), ids, hints, tracked)
        self._hints = hints

    def add_untracked(self, batch: Batch, ids: Any, hints: Hints) -> None:
        if ids is None and self._alignment is not None and self._alignment.gives_ids:
            self._alignment.is_broken = True  # such as the last batch of a loop that fetches ahead
            ids = np.zeros(count_rows(with_batch_dimension(batch), None), np.int64)
        self.recorder.add(batch, ids, hints)

    def put_off(self, tracked: TrackedBatch, recipe: Recipe, loss: Any, outputs: Any, targets: Any) -> bool:
        """Whether this call of a plain loss will be recorded later, along with others."""
        known = self._routine_ids(tracked)
        if known is None or self.problem or not self._waiting.offer(recipe, loss, outputs, targets, known):
            return False
        tracked.rows_given[self.source] = len(known)
        return True

    def catch_up(self) -> None:
        if (waiting := self._waiting.take()) is not None:
            *tensors, ids = waiting
            self.recorder.add(as_batch(*tensors), ids, self._hints)

    def _routine_ids(self, tracked: TrackedBatch) -> np.ndarray | None:
        """The batch's ids, if there is nothing to check, cut or regroup."""
        ids, real_rows = tracked.origin
        is_first_call = self.source not in tracked.rows_given
        return (
            ids
            if self._is_routine and is_first_call and real_rows is None and not tracked.is_due_a_check
            else None
        )

    def _add_carefully(self, batch: Batch, ids: Any, hints: Hints, tracked: TrackedBatch) -> None:
        size, start = tracked.size, tracked.rows_given.get(self.source, 0)
        only_a_mean = not batch.losses.ndim and batch.outputs is None and batch.targets is None
        rows = (
            size
            if only_a_mean and size and ids is None
            else count_rows(batch, None if ids is None else len(ids))
        )
        size = size or rows
        alignment = self._alignment = self._alignment or self._begin(batch, ids, tracked, rows, size)
        if alignment.flattened:
            alignment.is_broken |= rows % size > 0
            samples = 1 if rows % size else size
            batch, hints, rows = _unflattened(batch, rows, samples), hints._replace(class_dim=-1), samples
        is_repeat = start > 0 and start + rows > size
        if is_repeat and self.source is not Source.ADDED:
            raise ValueError(
                "a watched loss was computed more than once on one batch, as with mixup or auxiliary heads or a "
                "loop that fetches ahead, and only your loop knows how they combine"
            )
        span = slice(0, rows) if is_repeat else slice(start, start + rows)
        alignment.follow(span, size)

        if ids is None and (alignment.gives_ids or only_a_mean):
            ids = tracked.origin.ids
            if ids is None or span.stop > len(ids):
                alignment.is_broken, ids = True, np.zeros(span.stop, np.int64)
            ids = ids[span]
        if 0 < rows <= size:
            alignment.check(batch.targets, hints.ignored, tracked, span, size, is_repeat)
        real = tracked.origin.real_rows
        if real is not None and span.stop > real and rows <= size:
            kept = max(real - span.start, 0)
            batch = Batch(*[array if array is None or not array.ndim else array[:kept] for array in batch])
            ids = None if ids is None else ids[:kept]
        self.recorder.add(batch, ids, hints)
        tracked.rows_given[self.source] = span.stop
        if tracked.tap is not None:
            alignment.taps.add(tracked.tap)
        self._is_routine = alignment.is_routine

    def end(self) -> Share:
        self.catch_up()
        share = self.recorder.end()
        share.watched = self.source is not Source.ADDED
        if (alignment := self._alignment) is not None:
            share.tracked = bool(alignment.taps) and alignment.gives_ids
            share.shards = max((tap.shards for tap in alignment.taps), default=1)
            if doubt := alignment.doubt():
                share.per_sample &= not alignment.flattened
                share.notes.append(
                    f"The {self.recorder.phase!r} samples are stored without ids, because {doubt}. For each "
                    "sample's history, call add_batch with ids=."
                )
            if doubt or self._has_placeholder_ids:
                share.columns.pop("id", None)
        return share

    def _begin(self, batch: Batch, ids: Any, tracked: TrackedBatch, rows: int, size: int) -> Alignment:
        """The epoch's first batch shows how the loop treats its batches."""
        flat = all(array is None or array.ndim <= 2 for array in batch) and batch.losses.ndim <= 1
        flattened = ids is None and flat and batch.targets is not None and rows > size and rows % size == 0
        gives_ids = ids is None and tracked.origin.ids is not None
        self._has_placeholder_ids = ids is None and not gives_ids
        self.previewer = tracked.previewer if gives_ids else None
        # Losses that first arrive with a later batch may come from a loop that fetches ahead.
        return Alignment(gives_ids, flattened, began_late=tracked.follows_unused)


def _unflattened(batch: Batch, rows: int, samples: int) -> Batch:
    return Batch(
        *[a if a is None or not a.ndim else a.reshape(samples, rows // samples, *a.shape[1:]) for a in batch]
    )
