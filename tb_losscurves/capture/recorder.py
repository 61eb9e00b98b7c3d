"""Takes each batch from the hooks or from `add_batch`, and puts it into its pass."""

import os
import threading
import time
from typing import Any

import torch

from tb_losscurves.accumulate.blocks import Piece
from tb_losscurves.accumulate.mix import Mix
from tb_losscurves.accumulate.rows import Rows
from tb_losscurves.accumulate.shapes import Hints
from tb_losscurves.accumulate.terms import Planner
from tb_losscurves.capture.alignment import Alignment
from tb_losscurves.capture.clock import Clock
from tb_losscurves.capture.given import (
    checked_metadata,
    give_metadata,
    give_to_batch,
    given_piece,
    has_gradient,
)
from tb_losscurves.capture.lap import Lap
from tb_losscurves.capture.open_batch import OpenBatch
from tb_losscurves.capture.open_pass import OpenPass
from tb_losscurves.capture.passes import Passes
from tb_losscurves.capture.phase_data import Extras, PhaseData
from tb_losscurves.capture.settling import settle
from tb_losscurves.capture.tap import LoaderTap, Origin
from tb_losscurves.capture.target_check import likeness
from tb_losscurves.format.phases import is_held_out
from tb_losscurves.messages import as_reason, warn

TICK_SECONDS, TICK_ROWS = 1.0, 1 << 17  # whichever comes first


class Listener:
    """Whoever writes what the recorder holds."""

    def on_first_batch(self) -> None:
        """Before any step is counted."""

    def on_tick(self) -> None:
        """Between two batches, about once a second."""

    def on_next_lap(self, open_pass: OpenPass) -> None:
        """Training begins another trip through its loader, in the same pass."""


class _Current(threading.local):
    def __init__(self) -> None:
        self.batches: list[OpenBatch] = []  # the latest first


class Recorder:
    def __init__(self, hints: Hints) -> None:
        self.hints, self.planner, self.clock, self.passes = hints, Planner(), Clock(), Passes(hints)
        self.listener, self.lock = Listener(), threading.RLock()
        self.closed = False
        self.has_hooks = False  # `watch` or `track` was called
        self.advice = "Call log.watch() before the loop, or add_batch in it."  # for a pass without a loss
        self.has_advised = False
        self.trained: Mix | None = None  # how the latest training batch's terms combined
        self.first_trained: Mix | None = None
        self.back_propagated: set[str] = set()  # phases
        self.names_optimizers = False  # several have each had a loss of their own
        self._counts_steps: str | None = None  # of several training phases outside `track`, the first
        self._pid, self._current = os.getpid(), _Current()
        self._said: set[str] = set()
        self.sources: dict[str, PhaseData] = {}  # the latest of each phase
        self._tick_time, self._tick_rows = 0.0, 0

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

    def say_once(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            warn(message)

    def report_no_loss(self, phase: str) -> None:
        if not self.closed and phase not in self.passes.open:
            self.has_advised = True
            self.say_once(
                f"No loss was seen in a pass over {phase!r}. {self.advice.replace('PHASE', repr(phase))}"
            )

    def is_captured(self, tensor: Any) -> bool:
        """Whether a CUDA graph is recording it, in which case the logger adds nothing to that graph."""
        if not (getattr(tensor, "is_cuda", False) and torch.cuda.is_current_stream_capturing()):
            return False
        self.say_once(
            "A loss is being captured in a CUDA graph, whose replays no hook can see. After each replay, call "
            "log.add_batch(phase, loss) with the graph's loss."
        )
        return True

    def tracked(self) -> OpenBatch | None:
        """The batch that this thread was given last, which a loss is taken to belong to."""
        batches = self._current.batches
        return batches[0] if batches and not self.closed and os.getpid() == self._pid else None

    def owner_of(self, targets: Any) -> OpenBatch | None:
        """Of loaders that are gone through in step, the batch that these targets came from takes the losses."""
        batches = self._current.batches
        if len(batches) > 1 and not batches[0].has_a_loss and not is_held_out(batches[0].lap.phase):
            owner = max(
                batches, key=lambda batch: 0 if batch.has_a_loss else likeness(targets, batch.content)
            )
            batches.remove(owner)
            batches.insert(0, owner)
        return self.tracked()

    def source_for(self, phase: str, tap: LoaderTap | None, extras: Extras) -> PhaseData:
        source = self.sources.get(phase)
        if source is None or source.dataset is not (tap and tap.underlying):
            source = self.sources[phase] = PhaseData(tap)
        try:
            source.ask_for(extras, tap)
        except Exception as error:  # validation may first be tracked after hours of training
            self.say_once(f"Phase {phase!r} gets no metadata: {as_reason(error)}.")
        return source

    def is_training(self, phase: str) -> bool:
        """Whether that phase has been back-propagated, or is being trained on right now."""
        return phase in self.back_propagated or any(
            batch.lap.phase == phase and batch.is_a_step for batch in self._current.batches
        )

    def enter(self, lap: Lap, content: Any, origin: Origin) -> OpenBatch:
        if lap.batches == 1:
            self._start_lap(lap)
        batch = OpenBatch(lap, content, origin)
        if self.passes.trains[lap.phase]:
            self.count_as_step(batch)
        self._current.batches.insert(0, batch)
        return batch

    def count_as_step(self, batch: OpenBatch) -> None:
        if batch.is_a_step:
            return
        self.passes.trains[batch.lap.phase] = True
        for other in self._current.batches:  # of two loaders that are gone through in step, one counts
            if other.is_a_step and not other.has_a_loss and other.lap.batches == batch.lap.batches:
                batch.step = other.step
                return
        batch.step = self.clock.label_batch()

    def leave(self, batch: OpenBatch) -> bool:
        """Whether it had a loss."""
        if batch in (batches := self._current.batches):
            batches.remove(batch)
        if not batch.has_a_loss or self.closed or os.getpid() != self._pid:
            return False
        with self.lock:
            self._settle(batch)
            self.tick_if_due()
        return True

    def settle_current(self, phase: str | None = None) -> None:
        """For a pass that is ended from inside its last batch."""
        for batch in self._current.batches:
            if batch.has_a_loss and phase in (None, batch.lap.phase):
                self._settle(batch)
                batch.clear()

    def add(
        self,
        phase: str,
        losses: Any,
        outputs: Any,
        targets: Any,
        ids: Any,
        weights: Any,
        metadata: Any = None,
    ) -> None:
        if self.closed or os.getpid() != self._pid:
            self.check_usable()
        batches = self._current.batches
        for batch in batches:
            if phase in (batch.lap.phase, batch.lap.asked_phase):
                pieces = len(batch.given)
                give_to_batch(batch, losses, outputs, targets, ids, weights, self.planner, self.hints)
                if metadata is not None:
                    give_metadata(batch, metadata, to_latest_piece=len(batch.given) > pieces)
                if not batch.is_a_step and has_gradient(losses) and not is_held_out(phase):
                    self.count_as_step(batch)
                return
        samples = batches[0].size if batches and outputs is None and targets is None else None
        piece = given_piece(losses, outputs, targets, ids, weights, self.planner, self.hints, samples)
        if metadata is not None:
            piece.metadata = checked_metadata(metadata, piece.rows)
        if piece.rows:
            with self.lock:
                self._add_untracked(phase, piece, losses)
                self.tick_if_due()

    def collect(self, open_pass: OpenPass, wait: bool) -> None:
        """An evaluation from before any training waits for the first steps to show how its terms combine."""
        has_begun = self.first_trained is not None or self.clock.step > open_pass.step + 1
        open_pass.collect(self.first_trained, wait, awaits_training=not open_pass.trains and not has_begun)

    def recent_rows(self, phase: str) -> Rows | None:
        with self.lock:
            if (open_pass := self.passes.open.get(phase)) is not None:
                self.collect(open_pass, wait=False)
                with open_pass.guarded():
                    return open_pass.batches.peek(self.first_trained)
            return None

    def tick_if_due(self) -> None:
        if (now := time.monotonic()) >= self._tick_time or self._tick_rows >= TICK_ROWS:
            self._tick_time, self._tick_rows = now + TICK_SECONDS, 0
            with self.lock:
                self.listener.on_tick()

    def _note_phase(self, phase: str) -> bool:
        if not self.passes.trains:
            self.listener.on_first_batch()
        return self.passes.note_phase(phase)

    def _start_lap(self, lap: Lap) -> None:
        with self.lock:
            trains, interrupted = self._note_phase(lap.phase), self.passes.start_lap(lap)
            if trains and (earlier := self.passes.open.get(lap.phase)) and earlier.laps and earlier.is_whole:
                self.listener.on_next_lap(earlier)
        for phase in interrupted:
            self.say_once(
                f"A pass over {phase!r} stopped early and a new one began, so it is taken as interrupted and is "
                f"no point. If it was meant to stop, call end_epoch() or end_phase({phase!r}) after it."
            )

    def _add_untracked(self, phase: str, piece: Piece, losses: Any) -> None:
        if (open_pass := self.passes.open.get(phase) if type(phase) is str else None) is None:
            if not self._note_phase(phase) and has_gradient(losses) and not is_held_out(phase):
                self.passes.trains[phase] = True
            open_pass = self.passes.begin(phase)
            open_pass.source = self.sources.setdefault(phase, open_pass.source)
        open_pass.check_contents(piece)
        open_pass.source.note(piece, None)
        if batches := self._current.batches:
            batches[0].lap.had_a_loss = True
        if open_pass.trains and batches and batches[0].step is not None:
            piece.step = batches[0].step
        elif open_pass.trains and self._counts_steps in (None, phase):
            self._counts_steps, piece.step = phase, self.clock.label_batch()
        else:
            piece.step = self._steps_taken()
        open_pass.add(piece)
        self._tick_rows += piece.rows
        if open_pass.trains and len(self.passes.open) > 1 and not batches:
            self.passes.end_evaluations(even_if_left=False)

    def _settle(self, batch: OpenBatch) -> None:
        lap, passes = batch.lap, self.passes
        open_pass = passes.open.get(lap.phase) or passes.begin(lap.phase)
        open_pass.note(batch)
        lap.had_a_loss, step = True, self._steps_taken() if batch.step is None else batch.step
        try:
            pieces = settle(batch, self.names_optimizers)
            for piece in pieces[:1]:
                lap.source.note(piece, batch)
            open_pass.alignment = open_pass.alignment or Alignment(began_late=lap.follows_unused)
            open_pass.alignment.place(batch, pieces)
            for term in batch.terms:
                term.node = None  # it holds the whole graph
            for piece in pieces:
                piece.step, piece.trained = step, self.trained
                if batch.backwards and not batch.given:
                    self.trained, self.first_trained = piece.mix, self.first_trained or piece.mix
                open_pass.add(piece)
                self._tick_rows += piece.rows
        except Exception as error:
            open_pass.give_up(error)
        if batch.step is not None and len(passes.open) > 1 and passes.end_evaluations(even_if_left=True):
            self._tick_time = 0.0
        if open_pass.problem:
            self.say_once(open_pass.describe_problem())
        elif batch.problem and not batch.given:
            self.say_once(f"A loss of phase {lap.phase!r} counts only in the total: {batch.problem}.")

    def _steps_taken(self) -> int:
        """An evaluation at the top of a training batch comes before that batch's step."""
        waiting = (batch.step for batch in self._current.batches if batch.step and not batch.has_a_loss)
        return min(self.clock.step, next(waiting, self.clock.step + 1) - 1)
