"""From what the hooks and `add_batch` put into a batch, to the pieces that count."""

from collections import Counter
from collections.abc import Sequence

from tb_losscurves.accumulate.blocks import Piece
from tb_losscurves.accumulate.ids import are_same_ids
from tb_losscurves.accumulate.mix import REST, Makeup, Mix, Role, Scale, Total, lone, numbered
from tb_losscurves.accumulate.tasks import Task
from tb_losscurves.accumulate.terms import Term
from tb_losscurves.capture.graph import Reading
from tb_losscurves.capture.open_batch import Backward, OpenBatch

_PLAIN, _RIVALS = Makeup(), Makeup(shows_terms=True, has_rivals=True)


def settle(batch: OpenBatch, names_optimizers: bool) -> list[Piece]:
    pieces = _pieces(batch, names_optimizers)
    if len(pieces) == 1 and (batch.given or batch.metadata):
        given = [batch.metadata, *(piece.metadata for piece in batch.given)]
        columns = (pair for each in given if each for pair in each.items())
        pieces[0].metadata = {name: column for name, column in columns if len(column) == pieces[0].rows}
    if batch.asides and len(pieces) == 1:
        pieces[0].asides = list(batch.asides.values())
    return pieces


def _pieces(batch: OpenBatch, names_optimizers: bool) -> list[Piece]:
    """`add_batch` has the last word, then the graph, and then the calls that were seen."""
    if not batch.given and batch.total is None:
        return _from_hooks(batch, names_optimizers)
    with_loss = [piece for piece in batch.given if piece.mix and any(role.factor for role in piece.mix.roles)]
    if with_loss and batch.total is None:
        return with_loss if _are_apart(with_loss, batch.size) else [_merged(batch.given)]
    pieces = _from_hooks(batch, names_optimizers)
    if batch.total is None and not pieces:
        return batch.given if _are_apart(batch.given, batch.size) else batch.given[-1:]

    # The script's own total or predictions join what the hooks saw.
    rows = batch.given[-1].rows if batch.given else None
    if len(pieces) != 1 or rows not in (None, pieces[0].rows):
        if batch.total is None:
            return pieces
        pieces = [Piece([], rows or batch.size or 1, Mix(()))]
    (piece,) = pieces
    piece.total = batch.total
    if batch.given:
        given = batch.given[-1]
        piece.terms, piece.ids = [given.terms[0], *piece.terms], given.ids
        if piece.mix is None:
            piece.names = ["", *piece.names]
        else:
            piece.mix = piece.mix._replace(roles=(Role("", 0.0), *piece.mix.roles))
    return pieces


def _from_hooks(batch: OpenBatch, names_optimizers: bool) -> list[Piece]:
    if batch.backwards:
        return _from_graphs(batch, names_optimizers)
    return _from_calls(batch.terms, batch.size)


def _are_apart(pieces: Sequence[Piece], size: int | None) -> bool:
    """Whether they hold different samples: slices of the batch, or whatever the loop fetched for itself."""
    if len(pieces) < 2 or size is None or sum(piece.rows for piece in pieces) <= size:
        return True
    ids = [piece.ids for piece in pieces]
    return all(each is not None for each in ids) and not are_same_ids(ids[0], ids[1])


def _merged(pieces: Sequence[Piece]) -> Piece:
    """Calls on the same samples: terms of different names add up, and those of one name are averaged."""
    pairs = [pair for piece in pieces if piece.mix for pair in zip(piece.terms, piece.mix.roles, strict=True)]
    pairs.sort(key=lambda pair: not _predicts(pair[0]))
    calls = Counter(role.name for _, role in pairs if role.factor)
    roles = tuple(role._replace(factor=role.factor / (calls[role.name] or 1)) for _, role in pairs)
    mix = Mix(roles, makeup=Makeup(shows_terms=any(role.name for role in roles)))
    return Piece([term for term, _ in pairs], max(piece.rows for piece in pieces), mix, ids=pieces[0].ids)


def _predicts(term: Term) -> bool:
    return type(term.plan.task) is not Task


def _from_calls(terms: list[Term], size: int | None) -> list[Piece]:
    if len(terms) == 1 or (
        size and len({t.name for t in terms}) == 1 and sum(t.plan.rows for t in terms) <= size
    ):
        return [Piece([term], term.plan.rows, None, [term.name]) for term in terms]
    if not terms:
        return []
    terms = sorted(terms, key=lambda term: not term.is_watched)
    names, (order, rows) = numbered(terms), _lead_first(terms, size)
    return [Piece([terms[place] for place in order], rows, None, [names[place] for place in order])]


def _lead_first(terms: Sequence[Term], size: int | None) -> tuple[list[int], int]:
    """An order in which the first term gives the predictions, and how many rows the piece has."""
    fitting = [place for place, term in enumerate(terms) if size in (None, term.plan.rows)]
    if not fitting:
        return list(range(len(terms))), terms[0].plan.rows if len(terms) == 1 else size or 1
    lead = next((place for place in fitting if _predicts(terms[place])), fitting[0])
    return [lead, *(place for place in range(len(terms)) if place != lead)], terms[lead].plan.rows


def _from_graphs(batch: OpenBatch, names_optimizers: bool) -> list[Piece]:
    backwards, size = batch.backwards, batch.size
    if len(backwards) == 1:
        groups = [backwards]
    elif size is None and len({backward.site for backward in backwards}) == 1:
        groups = [[backward] for backward in backwards]  # the loop fetches a batch for each
    elif size and all(b.terms for b in backwards) and sum(b.terms[0].plan.rows for b in backwards) <= size:
        groups, size = [[backward] for backward in backwards], None  # slices
    else:
        groups = [backwards]
    return [_combined(group, size, names_optimizers, batch.shared_by) for group in groups]


def _combined(backwards: list[Backward], size: int | None, names_optimizers: bool, shared_by: int) -> Piece:
    """The losses of one update add up, and an optimizer's several updates are averaged."""
    first = backwards[0]
    if len(backwards) == 1 and not names_optimizers and first.reading.is_lone_term:
        (term,) = first.terms
        first.window.add_batch(term.plan.rows)
        # A class loss is per position, such as a token, however it was reduced.
        as_sum = _is_a_sum(term, first.reading) and term.plan.task.hints.task != "multiclass"
        return Piece(first.terms, term.plan.rows, lone(term.name, as_sum))

    terms = [term for backward in backwards for term in backward.terms]
    order, rows = _lead_first(terms, size)
    first.window.add_batch(rows)
    roles, totals, is_summed = [], [], True
    for place, backward in enumerate(backwards):
        reading, whole = backward.reading, backward.optimizer if names_optimizers else ""
        share = 1 / len({other.update for other in backwards if other.optimizer == backward.optimizer})
        for term, name in zip(backward.terms, numbered(backward.terms), strict=True):
            as_sum = _is_a_sum(term, reading)
            factor = reading.weights.get(term, 0.0) * (share * rows / term.elements if as_sum else share)
            roles.append(Role(whole or name, factor, as_sum, place))
        has_rest = reading.has_rest or bool(whole)
        totals.append(Total(whole or (REST if terms else ""), reading.value * share, has_rest))
        is_summed &= reading.is_summed
    # A sum that is multiplied by a small weight is still a sum.
    reciprocals = [each for each in first.reading.reciprocals if not is_summed or each == rows]
    scale = Scale((*first.reading.divisors, *reciprocals), first.window, rows, is_summed, shared_by)
    mix = Mix(
        tuple([roles[place] for place in order]),
        tuple(totals),
        scale,
        _RIVALS if names_optimizers else _PLAIN,
    )
    return Piece([terms[place] for place in order], rows, mix)


def _is_a_sum(term: Term, reading: Reading) -> bool:
    return term.reduction == "sum" or (term.reduction == "none" and term in reading.summed)
