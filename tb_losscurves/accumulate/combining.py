"""Giving each sample its share of each term, and of whatever the terms leave over."""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from tb_losscurves.accumulate.mix import Role
from tb_losscurves.accumulate.rows import TermRows
from tb_losscurves.accumulate.terms import Plan

_ROUNDING = 0.01  # of a total; bfloat16 is this coarse


class Batches(NamedTuple):
    """A block's rows are these batches, one after another."""

    length: int
    rows: int  # of each

    def term_rows(
        self,
        role: Role,
        plan: Plan,
        losses: np.ndarray,
        weights: np.ndarray | None,
        factors: Any,
        leads: bool,
    ) -> TermRows:
        """`factors` is one number, or one for each batch."""
        if isinstance(factors, np.ndarray):
            factors = factors.repeat(self.rows) if factors.any() else 0.0
        if role.as_sum and weights is not None:
            losses, weights = losses * weights.astype(losses.dtype), None
        # Only the first term's regrouping of flattened rows is checked against the loader's batches.
        if plan.rows == self.rows and (plan.positions == 1 or leads):
            return TermRows(role.name, losses, weights, factors, not plan.are_means or plan.rows == 1)
        means = self._means(losses, weights) * (plan.rows / self.rows if role.as_sum else 1)
        shares = None if weights is None else self._sums(weights).repeat(self.rows) / self.rows
        return TermRows(role.name, means.repeat(self.rows), shares, factors, False)

    def rest(
        self, name: str, has_rest: bool, totals: np.ndarray, terms: list[TermRows], weights: Any
    ) -> TermRows:
        """`weights` are for a total that has no terms."""
        parts = [self._means(term.factors * term.losses, term.weights) for term in terms if term.counts]
        explained = sum(parts, np.zeros(self.length))
        # A term that is not finite has already said so, and must not spread to the batch's other samples.
        rest = np.where(np.isfinite(explained), totals - explained, 0)
        is_rounding = (
            parts and not has_rest and (abs(rest) <= _ROUNDING * abs(explained)).all(where=rest != 0)
        )
        return TermRows(
            None if is_rounding else name, rest.repeat(self.rows), None if parts else weights, 1.0, False
        )

    def _sums(self, column: np.ndarray) -> np.ndarray:
        return column.reshape(self.length, -1).sum(1, dtype=np.float64)

    def _means(self, losses: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        if weights is None:
            return self._sums(losses) * (self.length / len(losses))
        total = self._sums(weights)
        return self._sums(np.where(weights != 0, losses * weights, 0)) / (total + (total == 0))


def one_for_each_name(terms: list[TermRows]) -> list[TermRows]:
    """Terms that share a name become their weighted sum."""
    named = defaultdict(list)
    for term in terms:
        named[term.name].append(term)
    return [alike[0] if len(alike) == 1 else _summed(alike) for alike in named.values()]


def _summed(terms: list[TermRows]) -> TermRows:
    parts = [term for term in terms if term.counts]
    if not parts:
        return terms[0]
    losses = np.sum([term.factors * term.losses for term in parts], 0).astype(parts[0].losses.dtype)
    return TermRows(terms[0].name, losses, parts[0].weights, 1.0, any(term.is_own for term in parts))
