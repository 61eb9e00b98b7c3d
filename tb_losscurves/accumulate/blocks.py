"""Settled batches of one shape: reduced together on their device, and combined once they reach the host."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tb_losscurves.accumulate import arrays
from tb_losscurves.accumulate.arrays import Number
from tb_losscurves.accumulate.combining import Batches, one_for_each_name
from tb_losscurves.accumulate.ids import join_ids
from tb_losscurves.accumulate.mix import REST, Mix, without_graph
from tb_losscurves.accumulate.pairs import EvenSample
from tb_losscurves.accumulate.rows import Rows, TermRows
from tb_losscurves.accumulate.tasks import Task
from tb_losscurves.accumulate.terms import Term, reduce_terms
from tb_losscurves.accumulate.transfer import Transfer
from tb_losscurves.format.record import INDEX, Columns


@dataclass(slots=True)
class Piece:
    """A batch, or a slice of one that had a loss of its own. The first term gives the predictions."""

    terms: Sequence[Term]
    rows: int
    mix: Mix | None  # None where there was no graph to read it from
    names: Sequence[str] = ()  # the terms', in that case
    total: Number = None  # what the script says the whole loss is
    ids: Any = None
    indices: tuple[int, ...] | None = None  # in the data set, where the ids are the script's own
    metadata: Columns | None = None
    real_rows: int | None = None  # where the rest pad the ranks to equal lengths
    step: int = 0
    trained: Mix | None = None  # the latest training batch's
    asides: Sequence[Term] = ()  # losses that only get a curve

    def layout(self) -> tuple:
        """Equal for pieces that can share a block."""
        plans = self.terms[0].plan if len(self.terms) == 1 else [term.plan for term in self.terms]
        mix: Any = self.mix
        if mix is None or mix.totals:
            mix = (self.names, id(self.trained)) if mix is None else mix.layout
        return (
            plans,
            self.rows,
            type(self.ids),
            self.indices is None,
            self.metadata and [(name, type(column)) for name, column in self.metadata.items()],
            self.total is None,
            mix,
            self.asides and [t.name for t in self.asides],
        )


class Block:
    """It keeps only its first piece, since thousands of small objects would keep the garbage collector busy."""

    def __init__(self, pieces: list[Piece], task_without_terms: Task, figure: EvenSample) -> None:
        self._first = first = pieces[0]
        self._batches = Batches(len(pieces), first.rows)
        self._predicts = bool(first.terms) and first.terms[0].plan.rows == first.rows
        self._task = first.terms[0].plan.task if self._predicts else task_without_terms
        self._steps = np.array([piece.step for piece in pieces], np.int64)
        self._real_rows = [first.rows if piece.real_rows is None else piece.real_rows for piece in pieces]
        mixes = [piece.mix for piece in pieces if piece.mix is not None and piece.mix.totals]
        self._scales = [mix.scale for mix in mixes if mix.scale is not None]

        moving: dict[Any, Any] = {}
        for place in range(len(first.terms)):
            leads = self._predicts and not place
            columns, pairs, are_all = reduce_terms([piece.terms[place] for piece in pieces], leads)
            moving |= {(place, name): a for name, a in columns.items() if leads or name in ("loss", "weight")}
            if leads and pairs is not None:
                figure.add(*pairs)
                figure.is_whole &= are_all
        for place, roles in enumerate(zip(*[mix.roles for mix in mixes], strict=True)):
            moving["factor", place] = arrays.stack_numbers([role.factor for role in roles])
        for place, totals in enumerate(zip(*[mix.totals for mix in mixes], strict=True)):
            moving["total", place] = arrays.stack_numbers([total.value for total in totals])
        for place, asides in enumerate(zip(*[piece.asides for piece in pieces], strict=True)):
            moving["aside", place] = arrays.concatenate([aside.batch.losses.reshape(1) for aside in asides])
        if first.total is not None:
            moving["total"] = arrays.stack_numbers([piece.total for piece in pieces])
        if first.ids is not None:
            moving["id"] = join_ids([piece.ids for piece in pieces])
        if first.indices is not None:
            moving[0, INDEX] = join_ids([piece.indices for piece in pieces])
        for name in first.metadata or ():
            moving[0, name] = join_ids([(piece.metadata or {})[name] for piece in pieces])
        self._transfer = Transfer(moving)
        for term in first.terms:
            term.release()

    @property
    def needs_training(self) -> bool:
        """Whether it was evaluated before any training showed how terms combine."""
        return self._first.mix is None and self._first.trained is None

    def is_ready(self) -> bool:
        return all(scale.is_known for scale in self._scales[-1:]) and self._transfer.is_ready()

    def to_rows(self, trained: Mix | None) -> Rows:
        """`trained` stands in where the batches came before any training."""
        first, host = self._first, self._transfer.result()
        mix = first.mix or without_graph(first.terms, first.names, first.trained or trained)
        columns = {"id": host["id"]} if "id" in host else {}
        columns |= {key[1]: array for key, array in host.items() if isinstance(key, tuple) and key[0] == 0}
        columns["step"] = self._steps.repeat(first.rows)
        losses, weights = columns.pop("loss", None), columns.pop("weight", None)
        ignored = self._task.ignored_rows(columns, losses) if self._predicts else None
        if ignored is not None and ignored.any():
            weights = host[0, "weight"] = (~ignored).astype(np.float32) * (1 if weights is None else weights)
        weights = weights if self._predicts else None

        with np.errstate(all="ignore"):
            terms = one_for_each_name(self._combined(host, mix, weights))
        makeup = mix.makeup if first.total is None else mix.makeup._replace(holds=None)
        if len(terms) > 1 and sum(bool(term.name) for term in terms) > 1:
            makeup = makeup._replace(shows_terms=True)
        for place, aside in enumerate(first.asides):
            if all(term.name != aside.name for term in terms):
                terms.append(TermRows(aside.name, host["aside", place].repeat(first.rows), None, 0.0, False))
                makeup = makeup._replace(shows_terms=True)
        rows = Rows(self._task, columns, terms, makeup, {term.name: term.setup for term in first.terms})
        if weights is not None and not weights.all():
            # A sample is ignored only if each of its own terms ignores it.
            others: list[Any] = [term.weights for term in rows.parts if term.is_own]
            rows.counted = None if any(each is None for each in others) else np.any([weights, *others], 0)
        if min(self._real_rows) < first.rows:
            return rows.take(np.flatnonzero(np.arange(first.rows) < np.array(self._real_rows)[:, None]))
        return rows

    def _combined(self, host: dict[Any, Any], mix: Mix, lead_weights: np.ndarray | None) -> list[TermRows]:
        batches, terms = self._batches, []
        scales = np.array([scale.value for scale in self._scales]) if self._scales else 1
        for place, (role, term) in enumerate(zip(mix.roles, self._first.terms, strict=True)):
            factors = host["factor", place] * scales if mix.totals else role.factor
            own = host[place, "loss"], host.get((place, "weight"))
            terms.append(batches.term_rows(role, term.plan, *own, factors, leads=not place))
        if "total" in host:
            return [*terms, batches.rest(REST, False, host["total"], terms, lead_weights)]
        rests = []
        for place, (name, _, has_rest) in enumerate(mix.totals):
            parts = [term for term, role in zip(terms, mix.roles, strict=True) if role.total == place]
            rests.append(batches.rest(name, has_rest, host["total", place] * scales, parts, lead_weights))
        return terms + rests
