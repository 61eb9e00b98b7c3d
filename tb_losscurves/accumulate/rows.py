"""Samples' rows on the host, and the sums that give the loss of a step or a pass."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from tb_losscurves.accumulate.mix import REST, Makeup
from tb_losscurves.accumulate.tasks import Task
from tb_losscurves.format import tags
from tb_losscurves.format.record import Columns, take_rows


class TermRows(NamedTuple):
    name: str | None  # "" for a loss that has no name, and None for rounding
    losses: np.ndarray
    weights: np.ndarray | None
    factors: Any  # one number, or one a row
    is_own: bool  # False where each row has only its batch's mean

    @property
    def counts(self) -> bool:
        """False for a term that only has a curve, and is no part of the loss."""
        return isinstance(self.factors, np.ndarray) or self.factors != 0

    def take(self, rows: Any) -> "TermRows":
        weights = None if self.weights is None else self.weights[rows]
        factors = self.factors[rows] if isinstance(self.factors, np.ndarray) else self.factors
        return TermRows(self.name, self.losses[rows], weights, factors, self.is_own)


@dataclass(slots=True)
class Rows:
    task: Task
    columns: Columns  # the step, the id and the predictions
    terms: list[TermRows]
    makeup: Makeup
    setups: dict[str, str]  # of the terms, by name
    counted: np.ndarray | None = None  # where some rows are ignored
    known_sums: "LossSums | None" = None

    def __len__(self) -> int:
        return len(self.columns["step"])

    def take(self, rows: np.ndarray) -> "Rows":
        counted = None if self.counted is None else self.counted[rows]
        terms = [term.take(rows) for term in self.terms]
        return replace(
            self, columns=take_rows(self.columns, rows), terms=terms, counted=counted, known_sums=None
        )

    def without_ignored(self) -> "Rows":
        return (
            self if self.counted is None else replace(self, counted=None).take(np.flatnonzero(self.counted))
        )

    @property
    def parts(self) -> list[TermRows]:
        """The terms that the loss is made of."""
        return [term for term in self.terms if term.counts]

    def losses(self) -> np.ndarray:
        parts = [term for term in self.parts if term.name is not None]
        if len(parts) == 1 and not isinstance(parts[0].factors, np.ndarray) and parts[0].factors == 1:
            return parts[0].losses
        total = sum((term.factors * term.losses for term in parts), np.zeros(len(self)))
        return total.astype(parts[0].losses.dtype if parts else np.float32)


@dataclass(slots=True)
class LossSums:
    """Mergeable sums, with a column for each step. Each term keeps its own denominator."""

    steps: np.ndarray
    counts: np.ndarray
    # Four rows a term: its weighted losses, the same times their factors, its weights, and its samples.
    terms: dict[str | None, np.ndarray] = field(default_factory=dict)
    shows_terms: bool = False
    has_loss: bool = False

    @classmethod
    def of(cls, rows: Rows) -> "LossSums":
        """Of rows that are not empty, and not ignored."""
        if rows.known_sums is not None:
            return rows.known_sums
        steps = rows.columns["step"]
        edges = np.array([0, *((steps[1:] != steps[:-1]).nonzero()[0] + 1).tolist(), len(steps)])
        starts, counts = edges[:-1], (edges[1:] - edges[:-1]).astype(np.float64)
        sums = rows.known_sums = cls(steps[starts], counts, {}, rows.makeup.shows_terms, bool(rows.parts))
        for name, losses, weights, factors, _ in rows.terms:
            weighted = losses.astype(np.float64)
            weight = counts
            if weights is not None:
                weighted = np.where(weights != 0, weighted * weights, 0)
                weight = np.add.reduceat(weights, starts, dtype=np.float64)
            own = np.add.reduceat(weighted, starts)
            if isinstance(factors, np.ndarray):
                part = np.add.reduceat(weighted * factors, starts)
            else:
                part = own * factors if factors else np.zeros_like(own)
            sums.terms[name] = np.array([own, part, weight, counts])
        return sums

    @classmethod
    def merge(cls, parts: Sequence["LossSums"], by_step: bool = True) -> "LossSums":
        """Without `by_step`, all steps become one."""
        if len(parts) == 1 and (by_step or len(parts[0].steps) == 1):
            return parts[0]
        all_steps = np.concatenate([part.steps for part in parts])
        steps, places = np.unique(all_steps * by_step, return_inverse=True)
        counts = np.bincount(places, np.concatenate([part.counts for part in parts]))
        merged = cls(steps, counts, {}, any(p.shows_terms for p in parts), any(p.has_loss for p in parts))
        for name in dict.fromkeys(name for part in parts for name in part.terms):
            sums = [p.terms[name] if name in p.terms else np.zeros((4, len(p.steps))) for p in parts]
            merged.terms[name] = np.array([np.bincount(places, row) for row in np.concatenate(sums, 1)])
        return merged

    def take(self, columns: np.ndarray) -> "LossSums":
        terms = {name: sums[:, columns] for name, sums in self.terms.items()}
        return replace(self, steps=self.steps[columns], counts=self.counts[columns], terms=terms)

    def first_fault(self) -> tuple[int, list[str]] | None:
        """The first step whose loss is NaN or infinite, and the named terms that are so."""
        faults = {name: ~np.isfinite(sums[1]) for name, sums in self.terms.items()}
        if not len(places := np.flatnonzero(np.any(list(faults.values()), 0))):
            return None
        # What is left over of a total is not finite whenever a term is not.
        names = [name for name, fault in faults.items() if name and fault[places[0]]]
        return int(self.steps[places[0]]), [name for name in names if name != REST] or names

    def compute(self) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """The steps and values of the loss and of each term, by their curves' names."""
        total, curves = np.zeros(len(self.steps)), {}
        for name, (own, part, weight, count) in self.terms.items():
            present = slice(None) if weight.all() else weight != 0
            # A term that only some batches have counts for their share of the samples.
            total[present] += part[present] / weight[present] * (count[present] / self.counts[present])
            if name and self.shows_terms and weight.any():
                curves[tags.term(name)] = self.steps[present], own[present] / weight[present]
        return ({tags.LOSS: (self.steps, total)} if self.has_loss else {}) | curves


def sums_by_step(blocks: Sequence[Rows]) -> list[LossSums]:
    with np.errstate(all="ignore"):
        return [LossSums.of(rows) for rows in map(Rows.without_ignored, blocks) if len(rows)]
