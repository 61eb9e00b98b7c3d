"""Ending epochs and closing: joins the recorder, the other ranks and the run's output.

It is apart from LossLogger so that it can still close once the logger has been garbage-collected.
"""

import math
import operator
from contextlib import suppress
from typing import NamedTuple

from torch.distributed import DistError

from tb_losscurves.messages import warn
from tb_losscurves.recording.merging import merge
from tb_losscurves.recording.outcome import Outcome, describe_non_finite, work_out
from tb_losscurves.recording.ranks import Ranks
from tb_losscurves.recording.recorder import Recorder
from tb_losscurves.recording.share import Share
from tb_losscurves.recording.summary import BestSoFar, EpochSummary, PhaseSummary
from tb_losscurves.recording.watching import Watcher
from tb_losscurves.run_output import RunOutput


class Start(NamedTuple):
    """What rank 0 knows when it opens the run, and the other ranks do not."""

    folder: str
    epoch: int


class Result(NamedTuple):
    summary: EpochSummary | None  # None if no rank had batches
    mistakes: list[str]


class Epochs:
    def __init__(
        self, recorder: Recorder, output: RunOutput | None, ranks: Ranks | None, monitor: str | None
    ) -> None:
        """`output` is None on ranks that do not write."""
        self.recorder, self.output, self._ranks = recorder, output, ranks
        self.watcher: Watcher | None = None
        self._best = BestSoFar(monitor)
        self._next: int | None = None
        self._non_finite: set[str] = set()
        if output is not None:
            earlier = output.earlier
            self._next = int(earlier["epoch"][-1]) + 1 if earlier else 0
            for phase, rows in earlier.current.items():
                for epoch, loss in zip(
                    earlier["epoch"][rows].tolist(), earlier["loss"][rows].tolist(), strict=True
                ):
                    self._best.update(epoch, {phase: loss})
        if ranks is not None:
            ranks.greet(None if output is None else Start(str(output.folder), self.next_epoch))

    @property
    def next_epoch(self) -> int:
        if self._next is None:
            start = self.leader_start()
            return 0 if start is None else start.epoch
        return self._next

    def leader_start(self) -> Start | None:
        with suppress(DistError):
            return None if self._ranks is None else self._ranks.leader_greeting()
        return None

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
            raise ValueError(
                "end_epoch found no batches. Call add_batch first, or call a watched criterion in a loop over "
                "track(loader, phase). A watched function must be replaced: loss_fn = log.watch(loss_fn)."
            )
        return summary

    def close(self, end_open_epoch: bool) -> None:
        recorder = self.recorder
        if recorder.forked:
            return
        with recorder.lock:
            if recorder.closed:
                return
            try:
                if end_open_epoch and recorder.has_batches():
                    for mistake in self._end(None).mistakes:
                        warn(mistake)
            finally:
                recorder.closed = True
                if self.watcher is not None:
                    self.watcher.remove_hooks()
                if self._ranks is not None:
                    with suppress(DistError):
                        self._ranks.leave(with_batches=not end_open_epoch)
                if self.output is not None:
                    self.output.close()

    def _end(self, epoch: int | None) -> Result:
        had_batches = self.recorder.has_batches()
        shares, previewers = self.recorder.end()
        ranks, result = self._ranks, None
        if ranks is not None and ranks.rank:
            with suppress(DistError):
                result = ranks.submit(epoch, shares)
            if result is not None:
                self._next = self._next if result.summary is None else result.summary.epoch + 1
                return result
        shares = self._gather(epoch, shares)
        number = self.next_epoch if epoch is None else epoch
        outcomes = {phase: o for phase, share in shares.items() if (o := work_out(phase, share)) is not None}
        result = self._summarise(number, shares, outcomes) if shares or had_batches else Result(None, [])
        if ranks is not None and not ranks.rank:
            with suppress(DistError):
                ranks.announce(result)

        notes = self._notes(number, shares, outcomes)
        if self.output is not None and outcomes:
            self.output.add_epoch(number, outcomes, previewers)
        for note in notes:  # last, since a filter may turn a warning into an exception
            self.recorder.say_once(note)
        return result

    def _gather(self, epoch: int | None, own: dict[str, Share]) -> dict[str, Share]:
        ranks = self._ranks
        if ranks is None:
            return {phase: merge(phase, [share], 1) for phase, share in own.items()}
        sent: dict[int, dict[str, Share] | None] = {}
        if not ranks.rank:
            with suppress(DistError):
                sent = ranks.collect(epoch)
        everyone = [own, *(shares or {} for shares in sent.values())]
        phases = dict.fromkeys(phase for shares in everyone for phase in shares)
        merged = {p: merge(p, [shares[p] for shares in everyone if p in shares], ranks.size) for p in phases}
        for phase, share in own.items():
            if (
                not share.tracked
                and not share.partial
                and not any(phase in shares for shares in everyone[1:])
            ):
                share.notes.append(
                    f"Only rank 0 of {ranks.size} logged phase {phase!r}. Its numbers are the whole only if that "
                    "rank went through all the data. With log.track(loader, phase) the logger can tell."
                )
        if len(everyone) < ranks.size:
            cover = (
                f"{len(everyone)} of {ranks.size} ranks only"
                if sent
                else f"rank {ranks.rank} of {ranks.size} only"
            )
            for share in merged.values():
                share.partial = cover
                share.notes = [
                    f"The logged numbers cover {cover}, and are marked as partial. Make the LossLogger and call "
                    "end_epoch on every rank, in a job that has a process group; only rank 0 writes. If each "
                    "process is a run of its own, pass distributed=False."
                ]
        return merged

    def _summarise(self, epoch: int, shares: dict[str, Share], outcomes: dict[str, Outcome]) -> Result:
        phases = {
            phase: PhaseSummary(o.record.loss, o.record.top1_error, o.record.count, o.record.partial)
            for phase, o in outcomes.items()
        }
        is_best = self._best.update(epoch, {phase: numbers.loss for phase, numbers in phases.items()})
        self._next = epoch + 1
        mistakes = [m for phase, o in outcomes.items() if not shares[phase].watched for m in o.mistakes]
        return Result(EpochSummary(epoch, phases, is_best), mistakes)

    def _notes(self, epoch: int, shares: dict[str, Share], outcomes: dict[str, Outcome]) -> list[str]:
        notes = [note for share in shares.values() for note in share.notes]
        notes += [
            f"Phase {p!r} is not logged where all its targets are ignored."
            for p in shares
            if p not in outcomes
        ]
        for phase, outcome in outcomes.items():
            if shares[phase].watched:
                notes += outcome.mistakes
            if math.isfinite(outcome.record.loss):
                self._non_finite.discard(phase)
            elif phase not in self._non_finite:  # a diverged run stays so, and is told once
                self._non_finite.add(phase)
                notes.append(describe_non_finite(phase, epoch, outcome.record))
        return notes
