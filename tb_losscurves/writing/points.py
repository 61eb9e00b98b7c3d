"""Turning passes that have ended into the run's points: their records, figures, previews and verdicts."""

from dataclasses import replace
from typing import NamedTuple

from tb_losscurves.accumulate.pairs import Pairs
from tb_losscurves.accumulate.rows import sums_by_step
from tb_losscurves.format import tags
from tb_losscurves.format.journal import PASS, REPEAT
from tb_losscurves.format.record import PassRecord
from tb_losscurves.writing.history import History
from tb_losscurves.writing.outcome import Outcome
from tb_losscurves.writing.retention import Retention
from tb_losscurves.writing.run_output import RunOutput
from tb_losscurves.writing.step_curves import StepCurves
from tb_losscurves.writing.summary import EpochSummary, PhaseSummary


class _Point(NamedTuple):
    record: PassRecord
    pairs: Pairs | None


class Points:
    def __init__(
        self, history: History, retention: Retention, metrics: frozenset[str], are_merged: bool
    ) -> None:
        """`are_merged`: the passes come from several ranks, so their exact steps are still to be written."""
        self.output: RunOutput | None = None  # None on a rank that only works out its own summary
        self.notes: list[str] = []
        self.mistakes: list[str] = []  # of add_batch's, to be raised
        self.latest: dict[str, _Point] = {}  # of the open epoch
        self._history, self._retention, self._metrics = history, retention, metrics
        self._are_merged = are_merged
        self._exact_steps: StepCurves | None = None
        self._by_step: set[str] = set()  # phases that have had a pass between two ends of epochs
        self._non_finite: set[str] = set()

    def add(self, outcome: Outcome) -> None:
        """A pass that ends no epoch, or rows that go ahead of their pass."""
        if (point := self._point(outcome, None)) is None:
            return
        record, output, history = point.record, self.output, self._history
        if record.kind == PASS:
            history.add_pass(record)
            self.latest[record.phase] = point
            self._by_step.add(record.phase)
        if output is None or not (record.kind == PASS or record.samples or record.previews):
            return
        self._store([point], None)
        if point.pairs is not None and not history.spans:
            output.figures.offer("step", record.step, outcome.ordinal, {record.phase: point.pairs})

    def end_epoch(self, epoch: int, outcomes: list[Outcome], step: int) -> EpochSummary:
        """Of each phase's passes in the epoch, the last stands for it."""
        last = {outcome.share.phase: outcome for outcome in outcomes}
        for outcome in outcomes:
            if outcome is not last[outcome.share.phase]:
                self.add(outcome)
        points = {
            phase: _Point(replace(record, kind=REPEAT, samples={}, previews=[], metadata={}), pairs)
            for phase, (record, pairs) in self.latest.items()
        }
        points |= {p: point for p, outcome in last.items() if (point := self._point(outcome, epoch))}
        self.latest = {}
        in_order = sorted(points, key=lambda phase: not points[phase].record.fields["trains"])
        summaries = {phase: PhaseSummary.of(points[phase].record) for phase in in_order}
        points = {
            phase: points[phase] for phase in summaries if not self._is_a_tail(epoch, points[phase].record)
        }

        records = [point.record for point in points.values()]
        for record in records:
            if record.kind == PASS:
                self._history.add_pass(record)
        self._history.end_epoch(epoch, records)
        if self.output is not None and points:
            self._store(list(points.values()), epoch)
            drawn = {phase: point.pairs for phase, point in points.items() if point.pairs is not None}
            self.output.figures.offer("epoch", epoch, epoch, drawn)
        return EpochSummary(epoch, summaries, *self._history.verdict(points, step), step)

    def summary_of(self, phase: str, step: int) -> EpochSummary:
        if (point := self.latest.get(phase)) is None:
            return EpochSummary(None, {}, *self._history.verdict((), step), step)
        summaries = {phase: PhaseSummary.of(point.record)}
        return EpochSummary(None, summaries, *self._history.verdict(summaries, step), point.record.step)

    def _point(self, outcome: Outcome, epoch: int | None) -> _Point | None:
        share, history, output = outcome.share, self._history, self.output
        if self._are_merged and share.trains and output is not None:
            self._exact_steps = self._exact_steps or StepCurves(output, is_one_of_several=False)
            self._exact_steps.add_losses(share.phase, sums_by_step(share.rows), outcome.finished)
        counted = (history.next_epoch or outcome.ordinal) if epoch is None else epoch
        try:
            record = outcome.record(self._retention, counted)
        except Exception as error:
            if not share.watched:
                raise
            self.notes.append(f"Phase {share.phase!r} is not logged: {error}.")
            return None
        finally:
            self.notes += share.notes
        if record is None and share.is_point:
            self.notes.append(f"Phase {share.phase!r} is not logged where all its targets are ignored.")
        if record is None:
            return None
        is_stored = outcome.is_last and outcome.trail.keeps_rows and share.has_ids and outcome.tally.hardest
        hardest = self._retention.choose(outcome.tally.hardest) if is_stored else None
        if output is not None and (previewer := outcome.source.previewer) and hardest and outcome.is_traced:
            output.add_previews(record, hardest, previewer)
        if output is not None and (share.is_point or record.samples):
            output.describe(record, outcome.facts())
        self._note_non_finite(outcome, record, epoch)
        if not share.is_point:
            return _Point(record, None)

        self.notes += outcome.notes(record, self._metrics)
        self.mistakes += [] if share.watched else outcome.tally.mistakes
        return _Point(record, outcome.tally.pairs(share))

    def _note_non_finite(self, outcome: Outcome, record: PassRecord, epoch: int | None) -> None:
        if (note := outcome.describe_non_finite(record, epoch)) is None:
            self._non_finite.discard(record.phase)
        elif record.phase not in self._non_finite:  # a diverged run stays so, and is told once
            self._non_finite.add(record.phase)
            self.notes.append(note)

    def _store(self, points: list[_Point], epoch: int | None) -> None:
        output = self.output
        assert output is not None
        for record, _ in points:
            phase, fields, place = record.phase, record.fields, record.step if epoch is None else epoch
            if record.kind != PASS:
                continue
            if fields["partial"]:
                output.add_note(tags.PARTIAL, phase, place, f"These numbers cover {fields['partial']}.")
            if fields["holds"]:
                output.add_note(
                    tags.PARTIAL, phase, place, f"This loss holds only {' and '.join(fields['holds'])}."
                )
            if not fields["trains"] and (record.step or epoch is None):
                for metric, value in record.numbers.items():
                    if metric == tags.LOSS or phase in self._by_step:
                        output.add_points(tags.BY_STEP + metric, phase, [record.step], [value])
        output.commit([replace(point.record) for point in points], epoch, self._history.next_epoch or 0)

    def _is_a_tail(self, epoch: int, record: PassRecord) -> bool:
        stored = self._history.stored_in_full(epoch, record)
        if stored is not None and self._history.began_within_epoch is None:
            self.notes.append(
                f"Epoch {epoch} had {stored:,} {record.phase!r} samples before the run was resumed and has "
                f"{record.fields['count']:,} now, so it is taken to have resumed part of the way through. The "
                "fuller record stays."
            )
        return stored is not None
