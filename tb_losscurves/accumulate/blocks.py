"""Settled batches of one shape: reduced together on their device, and combined once they reach the host."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tb_losscurves.accumulate import arrays
from tb_losscurves.accumulate.arrays import Number
from tb_losscurves.accumulate.ids import join_ids
from tb_losscurves.accumulate.mix import REST, Mix, without_graph
from tb_losscurves.accumulate.pairs import EvenSample
from tb_losscurves.accumulate.rows import Rows, TermRows
from tb_losscurves.accumulate.tasks import Task
from tb_losscurves.accumulate.terms import Term, reduce_terms
from tb_losscurves.accumulate.transfer import Transfer

_ROUNDING = 0.01  # of a total; bfloat16 is this coarse


@dataclass(slots=True)
class Piece:
    """A batch, or a slice of one that had a loss of its own. The first term gives the predictions."""

    terms: Sequence[Term]
    rows: int
    mix: Mix | None  # None where there was no graph to read it from
    names: Sequence[str] = ()  # the terms', in that case
    total: Number = None  # what the script says the whole loss is
    ids: Any = None
    real_rows: int | None = None  # where the rest pad the ranks to equal lengths
    step: int = 0
    trained: Mix | None = None  # the latest training batch's

    def layout(self) -> tuple:
        """Equal for pieces that can share a block."""
        plans = self.terms[0].plan if len(self.terms) == 1 else [term.plan for term in self.terms]
        mix: Any = self.mix
        if mix is None or mix.totals:
            mix = (self.names, id(self.trained)) if mix is None else mix.layout
        return plans, self.rows, type(self.ids), self.total is None, mix


class Block:
    def __init__(self, pieces: list[Piece], task_without_terms: Task, figure: EvenSample) -> None:
        first = pieces[0]
        self._pieces, self._rows = pieces, first.rows
        self._predicts = bool(first.terms) and first.terms[0].plan.rows == first.rows
        self._task = first.terms[0].plan.task if self._predicts else task_without_terms
        moving: dict[Any, Any] = {}
        for place in range(len(first.terms)):
            leads = self._predicts and not place
            columns, pairs, are_all = reduce_terms([piece.terms[place] for piece in pieces], leads)
            if leads and pairs is not None:
                figure.add(*pairs)
                figure.is_whole &= are_all
            moving |= {(place, name): a for name, a in columns.items() if leads or name in ("loss", "weight")}
        if first.mix is not None and (mixes := [piece.mix for piece in pieces if piece.mix])[0].totals:
            for place in range(len(first.mix.roles)):
                moving["factor", place] = arrays.stack_numbers([mix.roles[place].factor for mix in mixes])
            for place in range(len(first.mix.totals)):
                moving["total", place] = arrays.stack_numbers([mix.totals[place].value for mix in mixes])
        if first.total is not None:
            moving["total"] = arrays.stack_numbers([piece.total for piece in pieces])
        if first.ids is not None:
            moving["id"] = join_ids([piece.ids for piece in pieces])
        self._transfer = Transfer(moving)
        for piece in pieces:
            for term in piece.terms:
                term.batch = term.reduced = None  # type: ignore[assignment]

    @property
    def needs_training(self) -> bool:
        """Whether it was evaluated before any training showed how terms combine."""
        return self._pieces[0].mix is None and self._pieces[0].trained is None

    def is_ready(self) -> bool:
        mix = self._pieces[-1].mix
        return (mix is None or mix.scale is None or mix.scale.is_known) and self._transfer.is_ready()

    def to_rows(self, trained: Mix | None) -> Rows:
        """`trained` stands in where the batches came before any training."""
        first, host = self._pieces[0], self._transfer.result()
        mix = first.mix or without_graph(first.terms, first.names, first.trained or trained)
        columns = {key[1]: array for key, array in host.items() if isinstance(key, tuple) and key[0] == 0}
        losses, weights = columns.pop("loss", None), columns.pop("weight", None)
        if (
            self._predicts
            and (ignored := self._task.ignored_rows(columns, losses)) is not None
            and ignored.any()
        ):
            weights = host[0, "weight"] = (
                np.ones(len(losses), np.float32) if weights is None else weights
            ) * ~ignored
        columns["step"] = np.repeat(np.array([piece.step for piece in self._pieces], np.int64), self._rows)
        if "id" in host:
            columns["id"] = host["id"]

        with np.errstate(all="ignore"):
            terms = _one_for_each_name(self._combined(host, mix, weights if self._predicts else None))
        shows_terms = mix.makeup.shows_terms or sum(bool(term.name) for term in terms) > 1
        holds = mix.makeup.holds if first.total is None else None
        rows = Rows(self._task, columns, terms, mix.makeup._replace(shows_terms=shows_terms, holds=holds))
        if self._predicts and weights is not None and not weights.all():
            others: list[Any] = [term.weights for term in rows.parts if term.is_own]
            if all(each is not None for each in others):
                rows.counted = np.any([weights, *others], 0)
        real = [self._rows if piece.real_rows is None else piece.real_rows for piece in self._pieces]
        if min(real) < self._rows:
            return rows.take(np.flatnonzero(np.arange(self._rows) < np.array(real)[:, None]))
        return rows

    def _combined(self, host: dict[Any, Any], mix: Mix, lead_weights: np.ndarray | None) -> list[TermRows]:
        terms = [self._term(host, place, mix) for place in range(len(mix.roles))]
        if "total" in host:
            return [*terms, self._rest(REST, False, host["total"], terms, lead_weights)]
        if not mix.totals:
            return terms
        scales = np.array([p.mix.scale.value if p.mix and p.mix.scale else 1 for p in self._pieces])
        for place, term in enumerate(terms):
            if (factors := host["factor", place] * scales).any():
                terms[place] = term._replace(factors=factors.repeat(self._rows))
        rests = []
        for place, (name, _, has_rest) in enumerate(mix.totals):
            own = [term for term, role in zip(terms, mix.roles, strict=True) if role.total == place]
            rests.append(self._rest(name, has_rest, host["total", place] * scales, own, lead_weights))
        return terms + rests

    def _term(self, host: dict[Any, Any], place: int, mix: Mix) -> TermRows:
        (name, factor, as_sum, _), plan = mix.roles[place], self._pieces[0].terms[place].plan
        losses, weights = host[place, "loss"], host.get((place, "weight"))
        if as_sum and weights is not None:
            losses, weights = losses * weights.astype(losses.dtype), None
        factor = 0.0 if mix.totals else factor  # those that were read from a graph differ from batch to batch
        # Rows beyond the first term's are trusted to be the samples only if they came as many.
        if plan.rows == self._rows and (plan.positions == 1 or not place):
            return TermRows(name, losses, weights, factor, not plan.are_means or plan.rows == 1)
        means = self._batch_means(losses, weights) * (plan.rows / self._rows if as_sum else 1)
        shares = None if weights is None else self._by_batch(weights).sum(1).repeat(self._rows) / self._rows
        return TermRows(name, means.repeat(self._rows), shares, factor, False)

    def _rest(
        self, name: str, has_rest: bool, totals: np.ndarray, terms: list[TermRows], lead_weights: Any
    ) -> TermRows:
        parts = [self._batch_means(t.factors * t.losses, t.weights) for t in terms if np.any(t.factors)]
        explained = sum(parts, np.zeros(len(totals)))
        # A term that is not finite has already said so, and must not spread to the batch's other samples.
        rest = np.where(np.isfinite(explained), totals - explained, 0)
        is_rounding = (
            parts and not has_rest and bool((abs(rest) <= _ROUNDING * abs(explained)).all(where=rest != 0))
        )
        weights = None if parts else lead_weights
        return TermRows(None if is_rounding else name, rest.repeat(self._rows), weights, 1.0, False)

    def _by_batch(self, column: np.ndarray) -> np.ndarray:
        return column.reshape(len(self._pieces), -1).astype(np.float64)

    def _batch_means(self, losses: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        if weights is None:
            return self._by_batch(losses).mean(1)
        total = self._by_batch(weights).sum(1)
        return self._by_batch(np.where(weights != 0, losses * weights, 0)).sum(1) / (total + (total == 0))


def _one_for_each_name(terms: list[TermRows]) -> list[TermRows]:
    """Terms that share a name become their weighted sum."""
    named = defaultdict(list)
    for term in terms:
        named[term.name].append(term)
    return [alike[0] if len(alike) == 1 else _summed(alike) for alike in named.values()]


def _summed(terms: list[TermRows]) -> TermRows:
    parts = [term for term in terms if np.any(term.factors)]
    if not parts:
        return terms[0]
    losses = np.sum([term.factors * term.losses for term in parts], 0).astype(parts[0].losses.dtype)
    return TermRows(terms[0].name, losses, parts[0].weights, 1.0, any(term.is_own for term in parts))
