"""Ending epochs and closing: joins the recorder, the other ranks and the run's output.

It is apart from LossLogger so that it can still close once the logger has been garbage-collected.
"""

import math
import operator
from contextlib import suppress
from typing import NamedTuple

from torch.distributed import DistError

from tb_losscurves.accumulate.outcome import Outcome, describe_non_finite, work_out
from tb_losscurves.accumulate.share import Share
from tb_losscurves.capture.recorder import Recorder
from tb_losscurves.capture.watching import Watcher
from tb_losscurves.messages import warn
from tb_losscurves.ranks.exchange import Follower, Leader, Rank
from tb_losscurves.ranks.gathering import gather
from tb_losscurves.ranks.introductions import Greeting
from tb_losscurves.writing.event_route import EventRoute
from tb_losscurves.writing.run_output import RunOutput
from tb_losscurves.writing.run_so_far import RunSoFar
from tb_losscurves.writing.summary import EpochSummary, PhaseSummary

_NOTHING_SEEN = (
    "end_epoch found no batches. Call add_batch first, or call a watched criterion in a loop over "
    "track(loader, phase). A watched function that is not called as F.name(...) must be replaced: "
    "loss_fn = log.watch(loss_fn)."
)


class Result(NamedTuple):
    summary: EpochSummary | None  # None if no rank had batches
    mistakes: list[str]


class Epochs:
    def __init__(self, recorder: Recorder, route: EventRoute, rank: Rank | None, so_far: RunSoFar) -> None:
        self.recorder, self._route, self._rank, self.so_far = recorder, route, rank, so_far
        self.watcher: Watcher | None = None
        self._non_finite: set[str] = set()
        greeting = None
        if (output := route.output) is not None:
            so_far.continue_from(output.earlier)
            if rank is not None:
                greeting = Greeting(rank.asked_for, str(output.folder), output.run_id, self.next_epoch)
        if rank is not None:
            rank.others.greet(greeting)

    @property
    def next_epoch(self) -> int:
        if self.so_far.next_epoch is not None:
            return self.so_far.next_epoch
        leader = self._rank.greeting() if isinstance(self._rank, Follower) else None
        return 0 if leader is None else leader.epoch

    def run(self) -> tuple[str, str | None]:
        """The folder and the id of the run that this rank's epochs go to."""
        rank, output = self._rank, self._route.output
        if isinstance(rank, Follower):
            if rank.has_numbered_folder():
                output = output or self._route.open(wait=True)
            elif leader := rank.greeting():
                return leader.folder, leader.run_id
        return self._route.folder(), None if output is None else output.run_id

    def end(self, epoch: int | None) -> EpochSummary:
        self.recorder.check_usable()
        if epoch is not None:
            epoch = operator.index(epoch)
            if not 0 <= epoch < 1 << 62:
                raise ValueError(f"An epoch is a whole number from 0 up, not {epoch}.")
        with self.recorder.lock:
            summary, mistakes = self._end(epoch)
        if mistakes:
            raise ValueError(" ".join(mistakes))
        if summary is None:
            raise ValueError(_NOTHING_SEEN)
        return summary

    def close(self, end_open_epoch: bool, was_forgotten: bool = False) -> None:
        recorder, output = self.recorder, self._route.output
        if recorder.forked:
            return
        if was_forgotten and output is not None and output.was_replaced:
            end_open_epoch = False
        with recorder.lock:
            try:
                if not recorder.closed:
                    self._finish(end_open_epoch)
            finally:
                self._route.close()

    def _finish(self, end_open_epoch: bool) -> None:
        try:
            if end_open_epoch and self.recorder.has_batches():
                for mistake in self._end(None).mistakes:
                    warn(mistake)
        finally:
            self.recorder.closed = True
            if self.watcher is not None:
                self.watcher.remove_hooks()
            if self._rank is not None:
                with suppress(DistError):
                    self._rank.others.leave(with_batches=not end_open_epoch)

    def _end(self, epoch: int | None) -> Result:
        had_batches = self.recorder.has_batches()
        shares, previewers = self.recorder.end()
        rank, output, agreed = self._rank, self._route.output, None
        if isinstance(rank, Follower):
            with suppress(DistError):
                agreed = rank.submit(epoch, shares)
            if agreed is not None and agreed.summary is not None:
                epoch, self.so_far.next_epoch = agreed.summary.epoch, agreed.summary.epoch + 1
            if agreed is not None and not (shares and rank.has_numbered_folder()):
                return agreed
            output = self._open_own_run() if shares else None

        shares = gather(self._rank, epoch, shares)
        number = self.next_epoch if epoch is None else epoch
        outcomes = self._work_out(shares)
        whole = self.so_far.without_tails(number, outcomes, shares)
        is_empty = not shares and not had_batches
        if is_empty and not self.recorder.has_hooks:
            result = Result(None, [])
        else:
            result = self._summarise(number, shares, outcomes, whole)
        if isinstance(rank, Leader):
            with suppress(DistError):
                rank.announce(result)

        if output is not None and whole:
            output.add_epoch(number, whole, previewers)
        if agreed is not None:
            return agreed
        notes = self._notes(number, shares, outcomes)
        if is_empty and self.recorder.has_hooks:
            notes.append(_NOTHING_SEEN)
        for note in notes:  # last, since a filter may turn a warning into an exception
            self.recorder.say_once(note)
        return result

    def _open_own_run(self) -> RunOutput | None:
        output = self._route.open(wait=True)
        if output is not None and not self.so_far.has_begun:
            self.so_far.continue_from(output.earlier)
        return output

    def _work_out(self, shares: dict[str, Share]) -> dict[str, Outcome]:
        outcomes = {}
        for phase, share in shares.items():
            try:
                if (outcome := work_out(phase, share)) is not None:
                    outcomes[phase] = outcome
                else:
                    share.notes.append(f"Phase {phase!r} is not logged where all its targets are ignored.")
            except Exception as error:
                if not share.watched:
                    raise
                share.notes.append(f"Phase {phase!r} is not logged: {error}.")
        return outcomes

    def _summarise(
        self, epoch: int, shares: dict[str, Share], outcomes: dict[str, Outcome], whole: dict[str, Outcome]
    ) -> Result:
        phases = {
            phase: PhaseSummary(o.record.loss, o.record.top1_error, o.record.count, o.record.partial)
            for phase, o in outcomes.items()
        }
        is_best = self.so_far.add(epoch, {phase: outcome.record.loss for phase, outcome in whole.items()})
        mistakes = [m for phase, o in outcomes.items() if not shares[phase].watched for m in o.mistakes]
        return Result(EpochSummary(epoch, phases, is_best), mistakes)

    def _notes(self, epoch: int, shares: dict[str, Share], outcomes: dict[str, Outcome]) -> list[str]:
        notes = [note for share in shares.values() for note in share.notes]
        if isinstance(self._rank, Leader) and self._rank.numbers_differ:
            notes.append("The ranks passed different numbers to end_epoch. Rank 0's are the ones logged.")
        for phase, outcome in outcomes.items():
            if shares[phase].watched:
                notes += outcome.mistakes
            if math.isfinite(outcome.record.loss):
                self._non_finite.discard(phase)
            elif phase not in self._non_finite:  # a diverged run stays so, and is told once
                self._non_finite.add(phase)
                notes.append(describe_non_finite(phase, epoch, outcome.record))
        return notes
