"""A pass's numbers, added up a share at a time, so that its rows need not stay in memory."""

from collections import defaultdict
from typing import Any

import numpy as np

from tb_losscurves.accumulate.criterion import describe_criterion
from tb_losscurves.accumulate.metrics import Statistics, compute_metrics, merge_statistics
from tb_losscurves.accumulate.mix import Makeup
from tb_losscurves.accumulate.pairs import SAMPLE_LIMIT, EvenSample, Pairs
from tb_losscurves.accumulate.rows import LossSums, Rows
from tb_losscurves.accumulate.shapes import Hints
from tb_losscurves.accumulate.share import Share
from tb_losscurves.accumulate.tasks import DenseBinary, Task, Values
from tb_losscurves.format import tags
from tb_losscurves.format.histogram import Histogram
from tb_losscurves.format.record import Columns, join_columns, take_rows

HARDEST = 128  # kept for the previews
_NAMED_SAMPLES = 5
_CROSS_ENTROPIES = ("cross_entropy", "nll_loss", "linear_cross_entropy")


class Tally:
    def __init__(self, phase: str, hints: Hints) -> None:
        self.phase, self.task, self.count = phase, Task(hints), 0
        self.classes: int | None = None
        self.makeup = Makeup()
        self.histogram: Histogram | None = Histogram()
        self.hardest: Columns = {}
        self.keeps_hardest = False
        self._hints, self._are_logits = hints, False
        self._sums: LossSums | None = None
        self._statistics: Statistics = {}
        self._pairs = EvenSample(SAMPLE_LIMIT)
        self._strays, self._has_bad_weights = 0, False
        self._non_finite = 0
        self._first_non_finite: list[Any] = []
        self._has_ids = False
        self.criterion = ""
        self.first_fault: tuple[int, list[str]] | None = (
            None  # the first step that is not finite, and its terms
        )

    def add(self, share: Share) -> Columns:
        """Gives the rows as they are stored."""
        blocks = [rows for rows in map(Rows.without_ignored, share.rows) if len(rows)]
        if not blocks:
            return {}
        by_task = defaultdict(list)
        for rows in blocks:
            by_task[type(rows.task)].append(rows)
            self._note(rows)
        with np.errstate(all="ignore"):
            sums = list(map(LossSums.of, blocks))
            self._sums = LossSums.merge([*filter(None, [self._sums]), *sums], by_step=False)
            self.criterion = self.criterion or describe_criterion(blocks[0])
            if self.first_fault is None and self._sums.first_fault():
                self.first_fault = LossSums.merge(sums).first_fault()
            columns = join_columns([self._predict(alike) for alike in by_task.values()])
        if not share.has_ids:
            columns.pop("id", None)
        if share.per_sample and all(any(term.is_own for term in rows.parts) for rows in blocks):
            self._add_losses(columns)
        else:
            self.histogram = None
            del columns["loss"]
            columns.pop("weight", None)
        self.count += len(columns["step"])
        is_whole_pass = share.is_point and share.is_whole
        if is_whole_pass and "weight" in columns and columns["weight"].min() == columns["weight"].max():
            del columns["weight"]  # equal throughout the pass
        if self.mistakes:
            return {name: columns[name] for name in ("id", "step", "loss", "weight") if name in columns}
        return {name: column for name, column in columns.items() if not name.startswith("_")}

    def compute(self) -> dict[str, float]:
        """The loss, its terms and the metrics, by their curves' names."""
        assert self._sums is not None
        with np.errstate(all="ignore"):
            numbers = {name: float(values[0]) for name, (_, values) in self._sums.compute().items()}
            statistics = {} if self.mistakes else self._statistics
            statistics = statistics | {"cross_entropy": self._cross_entropy(self._sums, numbers)}
            return numbers | compute_metrics([tags.TOP1_ERROR, *sorted(self._hints.metrics)], statistics)

    @property
    def mistakes(self) -> list[str]:
        """Bad input that only the values could show."""
        found = []
        if self._has_bad_weights:
            found.append(
                f"Some {self.phase!r} weights are negative or NaN. They are the mean's denominators."
            )
        if self._strays:
            span = "below 0" if self.classes is None else f"outside 0 to {self.classes - 1}"
            found.append(
                f"{self._strays} {self.phase!r} samples have a target {span}, so the outputs are not their class "
                "scores. Count classes from 0, pass ignore_index= to LossLogger, or leave out the outputs."
            )
        return found

    def describe_non_finite(self) -> str:
        if self.histogram is None or not self._non_finite:
            return ". Log per-sample losses to see which samples caused it."
        first = self._first_non_finite[:_NAMED_SAMPLES]
        which = f"{'ids' if self._has_ids else 'positions'} {first}" + " and others" * (
            self._non_finite > len(first)
        )
        return f": {self._non_finite} of {self.count} samples have a NaN or infinite loss, at {which}."

    def pairs(self, share: Share) -> Pairs | None:
        """What the figure shows. Dense pairs come with the pass's last share."""
        if self.mistakes or type(self.task) is Task:
            return None
        are_classes, losses = not isinstance(self.task, Values), None
        if (sample := self._pairs.to_host()) is not None:
            (targets, predictions, losses), are_all = sample, self._pairs.is_whole
        elif share.pairs is not None:
            (targets, predictions), are_all = share.pairs, share.pairs_are_all
            if isinstance(self.task, DenseBinary):
                predictions = predictions > (0 if self._are_logits else 0.5)
            if are_classes:
                targets, predictions = targets[targets >= 0], predictions[targets >= 0]
        else:
            return None
        if are_classes:
            targets, predictions = targets.astype(np.int32), predictions.astype(np.int32)
        return (
            Pairs(targets, predictions, are_classes, self.classes, are_all, losses) if len(targets) else None
        )

    def _note(self, rows: Rows) -> None:
        if type(self.task) is Task:
            self.task = rows.task
        self.classes = max(self.classes or 0, rows.task.classes or 0) or None
        if rows.makeup.holds is not None or rows.makeup.has_rivals:
            self.makeup = rows.makeup
        self._strays += int(np.count_nonzero(rows.columns.pop("_stray", ())))
        self._has_bad_weights |= any(t.weights is not None and not (t.weights >= 0).all() for t in rows.terms)

    def _predict(self, blocks: list[Rows]) -> Columns:
        task = blocks[0].task
        tables = [rows.columns | _loss_columns(rows) for rows in blocks]
        if any("weight" in table for table in tables):
            for table in tables:
                table.setdefault("weight", np.ones(len(table["loss"]), np.float32))
        columns = join_columns(tables)
        if self._strays or (isinstance(task, Values) and not columns.keys() & {"target", "_moments"}):
            return columns
        told = task.hints.from_logits
        self._are_logits = (self._are_logits or task.shows_logits(columns)) if told is None else bool(told)
        merge_statistics(self._statistics, task.predict(columns, self._are_logits))
        if "prediction" in columns:
            self._pairs.add(columns["target"], columns["prediction"], columns["loss"])
        return columns

    def _add_losses(self, columns: Columns) -> None:
        losses, ids = columns["loss"], columns.get("id")
        self._has_ids = ids is not None
        if self.histogram is not None:
            self.histogram.add(losses)
        if not (finite := np.isfinite(losses)).all():
            rows = np.flatnonzero(~finite)
            self._non_finite += len(rows)
            rows = rows[:_NAMED_SAMPLES]
            self._first_non_finite += (rows + self.count if ids is None else ids.take(rows)).tolist()
            del self._first_non_finite[_NAMED_SAMPLES:]
        if self.keeps_hardest and ids is not None:
            both = join_columns([*filter(None, [self.hardest]), {"id": ids, "loss": losses}])
            kept = min(HARDEST, len(both["id"]))
            self.hardest = take_rows(both, np.argpartition(both["loss"], -kept)[-kept:])  # NaN sorts last

    def _cross_entropy(self, sums: LossSums, numbers: dict[str, float]) -> float | None:
        """That term where the loss has one. A loss without a name is taken to be it."""
        for name in _CROSS_ENTROPIES:
            if name in sums.terms:
                own, _, weight, _ = sums.terms[name]
                return float(own[0] / weight[0])
        return numbers.get(tags.LOSS) if self.task.name in (None, "multiclass") else None


def _loss_columns(rows: Rows) -> Columns:
    weights = next((term.weights for term in rows.parts if term.is_own), None)
    columns = {"loss": rows.losses()} | ({} if weights is None else {"weight": weights})
    shown = [term for term in rows.terms if rows.makeup.shows_terms and term.name and term.is_own]
    return columns | {tags.term(str(term.name)): term.losses for term in shown}
