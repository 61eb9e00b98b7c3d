"""Ending passes and epochs, and closing: joins the recorder, the other ranks and the run's output.

It is apart from LossLogger so that it can still close once the logger has been garbage-collected.
"""

import operator
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from torch.distributed import DistError
from torch.utils.tensorboard.summary import scalar

from tb_losscurves.accumulate.share import Share
from tb_losscurves.accumulate.tally import Tally
from tb_losscurves.capture.optimizers import Optimizers
from tb_losscurves.capture.passes import check_phase
from tb_losscurves.capture.phase_data import PhaseData
from tb_losscurves.capture.recorder import Recorder
from tb_losscurves.capture.watching import Watcher
from tb_losscurves.format.monitor import Monitor
from tb_losscurves.ranks.exchange import Follower, Leader, Rank
from tb_losscurves.ranks.gathering import gather
from tb_losscurves.ranks.introductions import Greeting
from tb_losscurves.writing.closing import sort_out
from tb_losscurves.writing.event_route import EventRoute
from tb_losscurves.writing.flow import Flow
from tb_losscurves.writing.history import History
from tb_losscurves.writing.outcome import Outcome
from tb_losscurves.writing.points import Points
from tb_losscurves.writing.run_output import Request, RunOutput
from tb_losscurves.writing.summary import EpochSummary

_NO_BATCHES = "{} found no batches. Call add_batch first, or loop over track(loader, phase)."
_OUTSIDE_TRACK = (
    "A loss was back-propagated outside any tracked batch, so it is not logged. Loop over log.track(...) itself: "
    "log.track(cycle(loader), 'train'), or log.track(itertools.count(), 'train') in place of `while True`."
)


class Verdict(NamedTuple):
    summary: EpochSummary | None  # None if no rank had batches
    mistakes: list[str]


class Session:
    def __init__(self, recorder: Recorder, route: EventRoute, rank: Rank | None, request: Request) -> None:
        self.recorder, self._route, self._rank = recorder, route, rank
        self.history = History(request.monitor, request.purge_step)
        self._points = Points(self.history, request.retention, recorder.hints.metrics, rank is not None)
        self._watcher: Watcher | None = None
        if (output := route.output) is not None:
            self._continue_from(output)
        self._flow = recorder.listener = Flow(recorder, self.history, self._points, rank, output)
        self._flow.knows_step |= not (request.resume or request.checkpoint)
        if rank is not None:
            run = (
                None
                if output is None
                else Greeting(rank.asked_for, str(output.folder), output.run_id, self.next_epoch, self.step)
            )
            rank.others.greet(run)

    @property
    def next_epoch(self) -> int:
        if self.history.next_epoch is not None:
            return self.history.next_epoch
        leader = self._rank.greeting() if isinstance(self._rank, Follower) else None
        return 0 if leader is None else leader.epoch

    @property
    def step(self) -> int:
        self._flow.on_first_batch()
        return self.recorder.clock.step

    def set_step(self, step: int) -> None:
        with self.recorder.lock:
            self._flow.set_step(_whole_number(step, "A step"))

    def run(self) -> tuple[str, str | None]:
        """The folder and the id of the run that this rank's epochs go to."""
        rank, output = self._rank, self._route.output
        if isinstance(rank, Follower):
            if rank.has_numbered_folder():
                output = output or self._route.open(wait=True)
            elif leader := rank.greeting():
                return leader.folder, leader.run_id
        return self._route.folder(), None if output is None else output.run_id

    def watcher(self) -> Watcher:
        self.optimizers()  # their steps show which losses belong together
        self._watcher = self._watcher or Watcher(self.recorder)
        return self._watcher

    def optimizers(self) -> Optimizers:
        self._flow.optimizers = self._flow.optimizers or Optimizers(self.recorder, self._route.leads)
        return self._flow.optimizers

    def add_monitored(self, tag: str, value: Any, step: int | None) -> None:
        """The script has logged the monitored metric itself."""
        if (output := self._route.output) is None or output.is_scripts(tag):
            with self.recorder.lock:
                self.history.add_own(int(step or 0), scalar(tag, value).value[0].simple_value, self.step)

    def flush(self) -> None:
        self.recorder.check_process()
        with self.recorder.lock:
            if not self.recorder.closed:
                self.recorder.passes.end_evaluations(even_if_left=False)
                self._flow.on_tick()
        self._route.flush()

    def end_epoch(self, epoch: int | None) -> EpochSummary:
        self.recorder.check_usable()
        epoch = None if epoch is None else _whole_number(epoch, "An epoch")
        with self.recorder.lock:
            self.recorder.settle_current()
            return self._accepted(self._end_epoch(epoch), "end_epoch")

    def end_phase(self, phase: str, step: int | None) -> EpochSummary:
        def conclude(outcomes: list[Outcome]) -> EpochSummary | None:
            self._add_points(outcomes)
            summary = self._points.summary_of(phase, self.step)
            return summary if summary or self.recorder.has_hooks else None

        self.recorder.check_usable()
        check_phase(phase)
        step, passes = None if step is None else _whole_number(step, "A step"), self.recorder.passes
        with self.recorder.lock:
            self.recorder.settle_current(phase)
            if step is not None and phase in passes.open:
                passes.open[phase].step = step
            passes.end(phase)
            self._flow.catch_up(wait=False)
            outcomes = self._flow.outcomes(passes.take_ended(phase))
            return self._accepted(self._meet(phase, None, outcomes, conclude), "end_phase")

    def close(self, is_orderly: bool, was_forgotten: bool = False) -> None:
        """`is_orderly` is False during an exception, when an open epoch is left off."""
        recorder, output = self.recorder, self._route.output
        if recorder.forked:
            return
        was_replaced = was_forgotten and output is not None and output.was_replaced
        with recorder.lock:
            try:
                if not recorder.closed and not was_replaced:
                    self._finish(is_orderly)
            finally:
                self._leave(with_batches=was_replaced or not is_orderly)

    def _finish(self, is_orderly: bool) -> None:
        passes, flow, notes = self.recorder.passes, self._flow, self._points.notes
        self.recorder.settle_current()
        if sort_out(passes, self.history, is_orderly, notes):
            mistakes = self._end_epoch(None).mistakes
        else:
            if not self.recorder.clock.has_trained:
                self._note_missed_training()
            flow.catch_up(wait=True)
            outcomes, mistakes = flow.outcomes(passes.take_ended()) + flow.leftovers(), []
            if outcomes and (is_orderly or self._rank is None):  # after an error, the other ranks may be gone
                mistakes = self._meet(None, None, outcomes, self._add_points).mistakes
        self._points.notes += mistakes
        flow.tell(was_evaluated=is_orderly and bool(passes.counts))

    def _leave(self, with_batches: bool) -> None:
        try:
            for hooks in (self._watcher, self._flow.optimizers):
                if hooks is not None:
                    hooks.close()
            if self._rank is not None and not self.recorder.closed:
                with suppress(DistError):
                    self._rank.others.leave(with_batches)
        finally:
            self.recorder.closed = True
            self.recorder.sources.clear()
            self._route.close()

    def _end_epoch(self, epoch: int | None) -> Verdict:
        def conclude(outcomes: list[Outcome]) -> EpochSummary | None:
            if not outcomes and not had_batches:
                if not recorder.has_hooks:
                    return None
                self._points.notes += [_NO_BATCHES.format("end_epoch")] * (not recorder.has_advised)
            number, note = self.history.number_epoch(epoch, {outcome.share.phase for outcome in outcomes})
            self._points.notes += filter(None, [note])
            return self._points.end_epoch(number, outcomes, self.step)

        recorder, passes = self.recorder, self.recorder.passes
        had_batches = bool(passes.open or passes.ended or self._points.latest)
        self._note_missed_training()
        for phase in list(passes.open):
            passes.end(phase)
        self._flow.catch_up(wait=True)
        passes.dropped.clear()
        verdict = self._meet(None, epoch, self._flow.outcomes(passes.take_ended()), conclude)
        if verdict.summary is not None and verdict.summary.epoch is not None:
            self.history.next_epoch = verdict.summary.epoch + 1
        return verdict

    def _add_points(self, outcomes: list[Outcome]) -> None:
        for outcome in outcomes:
            self._points.add(outcome)

    def _meet(self, phase: str | None, epoch: int | None, own: list[Outcome], conclude: Callable) -> Verdict:
        """Merge with the other ranks' shares, and `conclude` on the rank that writes."""
        rank, points, agreed = self._rank, self._points, None
        shares = [outcome.share for outcome in own]
        if isinstance(rank, Follower):
            with suppress(DistError):
                agreed = rank.submit(epoch, shares, phase)
            if agreed is not None and not (own and rank.has_numbered_folder()):
                return agreed
            if own and (output := self._route.open(wait=True)) is not None and not self.history.has_begun:
                self._continue_from(output)
            self.history.next_epoch = self.next_epoch
        if rank is not None and self._flow.ahead is not None:
            own = self._merged(own, gather(rank, epoch, phase, shares, self._flow.ahead))
        verdict = Verdict(conclude(own), points.mistakes)
        points.mistakes = []
        if isinstance(rank, Leader):
            with suppress(DistError):
                rank.announce(verdict)
            if rank.numbers_differ:
                points.notes.append(
                    "The ranks passed different numbers to end_epoch. Rank 0's are the ones logged."
                )
        if agreed is not None:
            points.notes.clear()
        return agreed or verdict

    def _merged(self, own: list[Outcome], shares: list[Share]) -> list[Outcome]:
        """Training goes on with the tally of the rows that went ahead."""
        by_phase, outcomes = {outcome.share.phase: outcome for outcome in own}, []
        for share in shares:
            mine = by_phase.get(share.phase)
            if mine is not None and share.trains:
                outcomes.append(replace(mine, share=share))
            else:
                source = PhaseData() if mine is None else mine.source
                outcomes.append(Outcome(share, Tally(share.phase, self.recorder.hints), source=source))
        return outcomes

    def _accepted(self, verdict: Verdict, call: str) -> EpochSummary:
        summary, trains = verdict.summary, self.recorder.passes.trains
        self._flow.tell(was_evaluated=not all(map(trains.get, summary or ())))
        if verdict.mistakes:
            raise ValueError(" ".join(verdict.mistakes))
        if summary is None:
            raise ValueError(_NO_BATCHES.format(call))
        return summary

    def _note_missed_training(self) -> None:
        """Between epochs, a script may well back-propagate for other reasons."""
        if self._watcher is not None:
            was_trained = any(each.trains for each in self.recorder.passes)
            if self._watcher.missed_backward and not was_trained:
                self._points.notes.append(_OUTSIDE_TRACK)
                self.recorder.has_advised = True
            self._watcher.missed_backward = False

    def _continue_from(self, output: RunOutput) -> None:
        stored = Monitor.stored_in(output.folder.read_marker()) if output.earlier_files else Monitor()
        self.history.continue_from(output.earlier, output.earlier_files, stored)
        self._points.output, output.earlier_files = output, []


def _whole_number(number: int, what: str) -> int:
    if not 0 <= (number := operator.index(number)) < 1 << 62:
        raise ValueError(f"{what} is a whole number from 0 up, not {number}.")
    return number
