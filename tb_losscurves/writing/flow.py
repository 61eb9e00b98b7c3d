"""Moving what the recorder holds to disk while training goes on, without waiting for a device or a rank."""

import math
import time
from contextlib import suppress

from torch.distributed import DistError

from tb_losscurves.accumulate.rows import LossSums, sums_by_step
from tb_losscurves.accumulate.share import Share
from tb_losscurves.capture.open_pass import OpenPass
from tb_losscurves.capture.optimizers import Optimizers
from tb_losscurves.capture.recorder import Listener, Recorder
from tb_losscurves.format.journal import REWIND
from tb_losscurves.format.record import PassRecord
from tb_losscurves.ranks.exchange import Follower, Rank
from tb_losscurves.ranks.gathering import Ahead
from tb_losscurves.writing.history import History
from tb_losscurves.writing.outcome import Outcome
from tb_losscurves.writing.points import Points
from tb_losscurves.writing.run_output import RunOutput
from tb_losscurves.writing.step_curves import StepCurves

STORE_SECONDS, STORE_ROWS = 30.0, 1 << 18  # rows go to disk when either is reached


class Flow(Listener):
    """With several ranks, the others post their training rows to rank 0, and points wait for the next meeting."""

    def __init__(
        self,
        recorder: Recorder,
        history: History,
        points: Points,
        rank: Rank | None,
        output: RunOutput | None,
    ) -> None:
        self.optimizers: Optimizers | None = None
        self.ahead = None if rank is None else Ahead(rank)
        self.knows_step = not isinstance(rank, Follower)
        self._recorder, self._history, self._points, self._rank = recorder, history, points, rank
        self._output, self._live = output, None if output is None else StepCurves(output, rank is not None)
        self._has_checked_monitor = False
        self._rewinds_to = history.step if history.was_resumed else None  # written once training goes on
        recorder.clock.set(history.step)

    def set_step(self, step: int) -> None:
        clock = self._recorder.clock
        if step < clock.step or self._rewinds_to is not None:
            self.catch_up(wait=True)
            self._rewinds_to, clock.has_trained = step, False
        clock.set(step)
        self.knows_step = True

    def on_first_batch(self) -> None:
        """A resumed run's other ranks count on from rank 0's step."""
        if not self.knows_step and isinstance(self._rank, Follower):
            self.knows_step, leader, clock = True, self._rank.greeting(), self._recorder.clock
            clock.set(clock.step + (0 if leader is None else leader.step))

    def on_tick(self) -> None:
        passes, was_evaluated = self._recorder.passes, False
        self.catch_up(wait=False)
        for outcome in self.leftovers():
            if self._rank is None:
                self._points.add(outcome)
        while self._rank is None and passes.ended and passes.ended[0].batches.has_arrived:
            for outcome in self.outcomes([passes.ended.pop(0)]):
                self._points.add(outcome)
                was_evaluated = True
        for each in passes.open.values():
            if each.batches.held >= STORE_ROWS or time.monotonic() - each.stored_at >= STORE_SECONDS:
                self._store_rows(each, wait=each.batches.held >= 2 * STORE_ROWS and not each.trains)
        for share in () if self.ahead is None else self.ahead.take(passes.open):
            self._store(passes.open[share.phase], share)
        self.tell(was_evaluated)

    def on_next_lap(self, open_pass: OpenPass) -> None:
        """Without epochs, it is the trips through the loader that give a sample its history."""
        if not self._history.next_epoch:
            self._store_rows(open_pass, wait=True)
            open_pass.lap += 1

    def catch_up(self, wait: bool) -> None:
        """Bring batches to the host, and write the steps that they complete."""
        recorder = self._recorder
        if self._rewinds_to is not None and recorder.clock.has_trained and self._output is not None:
            self._history.rewind(self._rewinds_to)
            self._output.commit([PassRecord(REWIND, "", self._rewinds_to)])
            self._rewinds_to = None
        for each in recorder.passes:
            recorder.collect(each, wait)
            is_closed = recorder.passes.open.get(each.phase) is not each
            self._write_steps(each, is_over=is_closed and each.batches.has_arrived)
        if self._live is not None and self.optimizers is not None:
            self._live.add_values(self.optimizers.values, wait)

    def outcomes(self, passes: list[OpenPass], are_points: bool = True) -> list[Outcome]:
        """This waits for their devices."""
        outcomes = []
        for each in passes:
            self._recorder.collect(each, wait=True)
            self._write_steps(each, is_over=True)
            with each.guarded():
                share = self._take_share(each, is_last=True, is_point=are_points)
            if each.problem is not None:
                self._points.notes.append(each.describe_problem())
            elif each.batches.seen:
                outcomes.append(_outcome(each, share))
        return outcomes

    def leftovers(self) -> list[Outcome]:
        """Interrupted training is no point. Its rows are kept where the run has no epochs, or already has some."""
        passes, has_epochs = self._recorder.passes, bool(self._history.next_epoch)
        dropped, passes.dropped = passes.dropped, []
        kept = [each for each in dropped if each.trains and (not has_epochs or each.trail.key is not None)]
        return self.outcomes(kept, are_points=False)

    def tell(self, was_evaluated: bool) -> None:
        """Call it last of all, since a filter may turn a warning into an exception."""
        notes, self._points.notes = self._points.notes, []
        if was_evaluated and self._output is not None and not self._has_checked_monitor:
            self._has_checked_monitor = True
            notes += filter(None, [self._history.missing_monitor()])
        for note in notes:
            self._recorder.say_once(note)

    def _take_share(self, open_pass: OpenPass, is_last: bool, is_point: bool) -> Share:
        share = open_pass.take_share(is_last, is_point)
        share.rank = 0 if self._rank is None else self._rank.rank
        return share

    def _write_steps(self, open_pass: OpenPass, is_over: bool) -> None:
        sums, open_pass.new_steps = open_pass.new_steps, []
        if self._live is None:
            return
        if open_pass.trains:
            finished: float = math.inf if is_over else self._recorder.clock.step
            if not open_pass.batches.has_arrived:  # those on their way may belong to the latest step
                finished = min(finished, sums[-1].steps[-1] - 1 if sums else -1)
            self._live.add_losses(open_pass.phase, sums, finished)
        elif self._rank is not None and is_over and not open_pass.was_shown:
            open_pass.was_shown = True
            if own := sums_by_step(open_pass.batches.rows):
                self._live.add_evaluation(open_pass.phase, open_pass.step, LossSums.merge(own, by_step=False))

    def _store_rows(self, open_pass: OpenPass, wait: bool) -> None:
        """An evaluation's rows wait for the other ranks', since only whole shares show whether they overlap."""
        rank, open_pass.stored_at = self._rank, time.monotonic()
        if rank is not None and not open_pass.trains:
            return
        with open_pass.guarded(), suppress(DistError):
            self._recorder.collect(open_pass, wait)
            if not open_pass.batches.rows or (isinstance(rank, Follower) and not rank.can_post()):
                return
            share = self._take_share(open_pass, is_last=False, is_point=False)
            if isinstance(rank, Follower):
                rank.post(share)
            else:
                self._store(open_pass, share)

    def _store(self, open_pass: OpenPass, share: Share) -> None:
        outcome = _outcome(open_pass, share)
        outcome.is_last = False
        if self.ahead is not None:
            outcome.finished = self.ahead.finished_step(share)
            if self.ahead.replicas[share.phase].is_replica(share):
                return
        if open_pass.problem is None:
            self._points.add(outcome)


def _outcome(open_pass: OpenPass, share: Share) -> Outcome:
    return Outcome(share, open_pass.tally, open_pass.trail, open_pass.source, open_pass.number)
