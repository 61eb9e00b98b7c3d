"""From a pass's rows to its record, and to what its owner should be told."""

import math
from dataclasses import dataclass, field
from typing import Any

from tb_losscurves.accumulate.ids import are_same_ids
from tb_losscurves.accumulate.metrics import MAX_RANKED_SCORES
from tb_losscurves.accumulate.share import Share
from tb_losscurves.accumulate.tally import Tally
from tb_losscurves.accumulate.tasks import Labels
from tb_losscurves.capture.phase_data import PhaseData
from tb_losscurves.format import tags
from tb_losscurves.format.journal import PASS, ROWS
from tb_losscurves.format.record import INDEX, Columns, PassRecord, Trail
from tb_losscurves.writing.retention import Retention


@dataclass(slots=True)
class Outcome:
    """The latest share of a pass, and the tally of those before it."""

    share: Share
    tally: Tally
    trail: Trail = field(default_factory=Trail)
    source: PhaseData = field(default_factory=PhaseData)
    ordinal: int = 0  # among its phase's passes
    finished: float = math.inf  # up to this step, every rank's rows have come
    is_last: bool = True  # False for rows that go ahead of their pass
    is_traced: bool = False  # its ids lead to samples of the data set

    def record(self, retention: Retention, epoch: int) -> PassRecord | None:
        """None if every sample was ignored. `epoch` decides whether its rows are kept."""
        share, tally, trail = self.share, self.tally, self.trail
        tally.keeps_hardest = self.source.previewer is not None
        samples, share.rows = tally.add(share), []
        if not tally.count:
            return None
        trail.keeps_rows = retention.keeps(epoch) if trail.keeps_rows is None else trail.keeps_rows
        fields = {
            "first_step": share.first_step,
            "count": tally.count,
            "task": None if tally.mistakes else tally.task.name,
            "classes": None if tally.mistakes else tally.classes,
            "partial": share.partial,
            "trains": share.trains,
            "lap": share.lap or None,
            "holds": tally.makeup.holds,
            "rivals": tally.makeup.has_rivals or None,
        }
        record = PassRecord(PASS if share.is_point else ROWS, share.phase, share.step, trail, fields)
        samples = self._with_source(samples)
        if trail.keeps_rows and len(samples) > 1:  # steps alone say nothing
            record.samples = retention.choose(samples)
        if share.is_point:
            record.numbers, record.histogram = tally.compute(), tally.histogram
        return record

    def notes(self, record: PassRecord, metrics: frozenset[str]) -> list[str]:
        phase, holds, notes = record.phase, self.tally.makeup.holds, []
        by_hand = (
            f"To log the whole, call log.add_batch({phase!r}, loss) in that loop, or watch the function that "
            "computes it: loss_fn = log.watch(loss_fn)."
        )
        if holds and self.tally.makeup.may_lack_more:
            notes.append(
                f"The {phase!r} loss holds only {' and '.join(holds)}, as torch.nn gives it. Without a backward "
                f"pass, nothing shows what else the loop does to it. {by_hand}"
            )
        elif holds is not None and tags.LOSS not in record.numbers:
            notes.append(
                f"Phase {phase!r} has several terms, and no backward pass shows how they combine. {by_hand}"
            )
        # With predictions in some phases only, a metric is missed only where it is of use.
        if (missing := sorted(metrics - record.numbers.keys())) and not self.share.trains:
            limit = f" An AUC is limited to {MAX_RANKED_SCORES:,} scores." * ("auc" in missing)
            given = self.tally.task.description
            notes.append(f"Phase {phase!r} has {given}, which give no {' or '.join(missing)}.{limit}")
        return notes + (self.tally.mistakes if self.share.watched else [])

    def describe_non_finite(self, record: PassRecord, epoch: int | None) -> str | None:
        tally, loss = self.tally, record.numbers.get(tags.LOSS)
        if tally.first_fault is None and math.isfinite(loss or 0):
            return None
        step, terms = tally.first_fault or (record.step, [])
        text = f"The {record.phase!r} loss{'' if epoch is None else f' of epoch {epoch}'} is {loss or 'not finite'}"
        text += f", first at step {step}" if self.share.trains else f" at step {step}"
        return text + (f", in {' and '.join(terms)}" if terms else "") + tally.describe_non_finite()

    def facts(self) -> dict[str, Any]:
        """What identifies the data and the loss function."""
        names, tally = self.source.class_names, self.tally
        fits = names and isinstance(tally.task, Labels) and len(names) == max(tally.classes or 0, 2)
        facts = {"data": self.source.describe(wait=self.is_last), "criterion": tally.criterion}
        return facts | ({"class_names": names} if fits else {})

    def _with_source(self, samples: Columns) -> Columns:
        """Adds the data set's metadata."""
        source, indices, ids = self.source, samples.pop(INDEX, None), samples.get("id")
        if ids is None:
            return samples
        if source.previewer is not None and indices is not None and not are_same_ids(ids, indices):
            source.previewer.places.update(zip(ids.tolist(), indices.tolist(), strict=True))
        self.is_traced = self.share.tracked or indices is not None
        try:
            if source.table is not None and self.trail.keeps_rows:
                return samples | source.table.columns_for(ids, indices, are_own=not self.share.tracked)
        except ValueError as error:
            self.share.notes.append(f"Phase {self.share.phase!r} gets no metadata: {error}.")
        return samples
