"""The open epoch: every phase's feeds, and the tracked batches that are being worked on."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from tb_losscurves.accumulate.arrays import Array
from tb_losscurves.accumulate.form import Batch, Hints, ShapeError, as_batch
from tb_losscurves.accumulate.ids import as_ids
from tb_losscurves.accumulate.share import Share
from tb_losscurves.capture.feed import Feed
from tb_losscurves.capture.previews import Previewer
from tb_losscurves.capture.tracked_batch import Source, TrackedBatch
from tb_losscurves.messages import warn

MAX_PHASES = 1000
_ADDED = Source.ADDED  # looking it up on every batch is slow


class _Current(threading.local):
    def __init__(self) -> None:
        self.batches: list[TrackedBatch] = []  # the latest first


class Recorder:
    def __init__(self, hints: Hints) -> None:
        self.hints = hints
        self.lock = threading.RLock()
        self.closed = False
        self.has_hooks = False  # `watch` or `track` was called
        self.around_batches: Callable[[bool], None] | None = None  # told whether one is being worked on
        self._pid = os.getpid()
        self._feeds: dict[str, dict[Source, Feed]] = {}
        self._current = _Current()
        self._said: set[str] = set()

    @property
    def forked(self) -> bool:
        return os.getpid() != self._pid

    def check_process(self) -> None:
        if os.getpid() != self._pid:
            raise RuntimeError(
                "This LossLogger belongs to another process, and a forked worker cannot use it. Return the "
                "values with the batch, and log them in the training loop."
            )

    def check_usable(self) -> None:
        self.check_process()
        if self.closed:
            raise RuntimeError(
                "This LossLogger is closed. Make a new one, with resume=True to continue the run."
            )

    def enter(self, batch: TrackedBatch) -> None:
        self._current.batches.insert(0, batch)
        if self.around_batches is not None:
            self.around_batches(True)

    def leave(self, batch: TrackedBatch) -> None:
        if batch in self._current.batches:
            self._current.batches.remove(batch)
        if self.around_batches is not None:
            self.around_batches(bool(self._current.batches))

    def tracked(self) -> TrackedBatch | None:
        """The batch that this thread was given last, which a watched criterion is taken to be working on."""
        batches = self._current.batches
        return batches[0] if batches and not self.closed and os.getpid() == self._pid else None

    def add(self, phase: str, losses: Any, outputs: Any, targets: Any, ids: Any, weights: Any) -> None:
        if self.closed or os.getpid() != self._pid:
            self.check_usable()
        batch = as_batch(losses, outputs, targets, weights)
        ids = None if ids is None else as_ids(ids)
        with self.lock:
            feed = self._feed(phase, _ADDED)
            for tracked in self._current.batches:
                if tracked.phase == phase:
                    return feed.add(batch, ids, self.hints, tracked)
            return feed.add_untracked(batch, ids, self.hints)

    def observe(self, tracked: TrackedBatch, source: Source, given: Batch, hints: Hints) -> None:
        """Record what a hook saw."""
        with self.lock:
            feed = self._feed(tracked.phase, source)
            if feed.problem is not None:
                return
            try:
                batch = as_batch(*given)
                try:
                    feed.add(batch, None, hints, tracked)
                except ShapeError:
                    feed.add(batch._replace(outputs=None), None, hints, tracked)
            except Exception as error:
                self.give_up(tracked.phase, source, error)

    def put_off(self, tracked: TrackedBatch, source: Source, *call: Any) -> bool:
        with self.lock:
            return self._feed(tracked.phase, source).put_off(tracked, *call)

    def give_up(self, phase: str, source: Source, error: Exception) -> None:
        """A hook never stops training. It leaves the phase off the curves, and says why."""
        with self.lock:
            feed = self._feeds.setdefault(phase, {}).setdefault(source, Feed(phase, source))
            feed.problem = feed.problem or str(error).rstrip(".") or type(error).__name__

    @contextmanager
    def _guarding(self, feed: Feed) -> Iterator[None]:
        """For work that a hook has put off."""
        try:
            yield
        except Exception as error:
            if feed.source is _ADDED:
                raise
            self.give_up(feed.recorder.phase, feed.source, error)

    def report_problem(self, phase: str) -> None:
        feeds = self._feeds.get(phase, {})
        problem = next((feeds[source].problem for source in sorted(feeds) if feeds[source].problem), None)
        is_covered = Source.ADDED in feeds or (Source.WATCHED in feeds and not feeds[Source.WATCHED].problem)
        if problem is not None and not is_covered:
            has_means = Source.STEP in feeds and not feeds[Source.STEP].problem
            outcome = "has only the mean of its steps' losses" if has_means else "is not logged"
            self.say_once(
                f"Phase {phase!r} {outcome}: {problem}. Call add_batch({phase!r}, losses, outputs, targets) "
                "with the loss that you train on; it takes precedence over the hook."
            )

    def say_once(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            warn(message)

    def recent_loss(self, phase: str) -> Array:
        with self.lock:
            if (feed := self._chosen(phase)) is not None:
                with self._guarding(feed):
                    feed.catch_up()
                    return feed.recorder.recent_loss()
            return None

    def has_batches(self) -> bool:
        return any(
            feed.recorder.rows or feed.problem for feeds in self._feeds.values() for feed in feeds.values()
        )

    def discard(self, phase: str) -> None:
        with self.lock:
            for feed in self._feeds.get(phase, {}).values():
                feed.restart()

    def end(self) -> tuple[dict[str, Share], dict[str, Previewer]]:
        shares, previewers = {}, {}
        for phase, feeds in self._feeds.items():
            while phase not in shares and (chosen := self._chosen(phase)) is not None:
                if chosen.previewer is not None:
                    previewers[phase] = chosen.previewer
                with self._guarding(chosen):
                    shares[phase] = chosen.end()
            self.report_problem(phase)
            for feed in feeds.values():
                feed.restart()
        return shares, previewers

    def _chosen(self, phase: str) -> Feed | None:
        feeds = self._feeds.get(phase, {})
        usable = [source for source, feed in feeds.items() if feed.recorder.rows and feed.problem is None]
        return feeds[min(usable)] if usable else None

    def _feed(self, phase: str, source: Source) -> Feed:
        try:
            return self._feeds[phase][source]
        except (KeyError, TypeError):
            check_phase(phase)
        if phase not in self._feeds and len(self._feeds) == MAX_PHASES:
            raise ValueError(
                f"A run can have {MAX_PHASES} phases. Does the name {phase!r} hold a step number?"
            )
        return self._feeds.setdefault(phase, {}).setdefault(source, Feed(phase, source))


def check_phase(phase: str) -> None:
    if not isinstance(phase, str) or not phase:
        raise TypeError(
            f"The phase must be a name such as 'train', not {type(phase).__name__} {phase!r:.40}."
        )
