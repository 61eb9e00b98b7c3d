"""Whether a pass's losses line up with the rows of the loader's batches, so that their ids can be trusted."""

from collections.abc import Sequence

from tb_losscurves.accumulate.blocks import Piece
from tb_losscurves.capture.open_batch import OpenBatch
from tb_losscurves.capture.ordering import Order
from tb_losscurves.capture.tap import LoaderTap
from tb_losscurves.capture.target_check import TargetCheck, are_derived, never_vary

_MOST_CHECKS, _CHECKED_TERMS = 32, 3


class Alignment:
    """The evidence, gathered without reading a device and weighed when the rows are stored."""

    def __init__(self, began_late: bool) -> None:
        """Losses that first arrive with a later batch may come from a loop that fetches ahead."""
        self.gives_ids = False  # the loader's indices are the ids
        self.lends_indices = False  # the script gives ids, and previews or metadata need the indices too
        self.flattened = False  # the loop makes each token or pixel a row
        self.taps: dict[int, LoaderTap] = {}  # the first of each data set
        self.is_broken = False
        self._began_late, self._needs_proof = began_late, False
        self._checks: list[list[TargetCheck]] = []  # of some pieces, one for each term, or none if plain

    def place(self, batch: OpenBatch, pieces: Sequence[Piece]) -> None:
        """Give each piece the ids of the next rows of its batch."""
        (ids, real_rows), size, start = batch.origin, batch.size, 0
        number = batch.lap.batches
        is_due = batch.is_checked and len(self._checks) < _MOST_CHECKS
        for piece in pieces:
            stop, is_flat = start + piece.rows, bool(piece.terms) and piece.terms[0].plan.positions > 1
            takes_ids = ids is not None and piece.ids is None
            lends = ids is not None and not takes_ids and batch.lap.source.needs_indices
            self.gives_ids |= takes_ids
            self.lends_indices |= lends
            self.flattened |= is_flat
            if size is not None and stop <= size:
                piece.ids = ids[start:stop] if ids is not None and takes_ids else piece.ids
                piece.indices = ids[start:stop] if ids is not None and lends else None
                piece.real_rows = None if real_rows is None else max(real_rows - start, 0)
                is_irregular = is_flat or piece.rows < size
                if (takes_ids or lends or is_flat) and (
                    is_due or not self._checks or is_irregular > self._needs_proof
                ):
                    self._check(batch, piece, slice(start, stop), is_irregular)
            start = stop
        self.is_broken |= start != size and (self.gives_ids or self.lends_indices or self.flattened)
        if (number == 1 or not self.taps) and batch.lap.tap is not None:
            self.taps.setdefault(id(batch.lap.dataset), batch.lap.tap)

    def _check(self, batch: OpenBatch, piece: Piece, rows: slice, is_irregular: bool) -> None:
        """Keep some pieces' targets, to compare with the batch that they should have come from."""
        self._needs_proof |= is_irregular
        terms = [
            term for term in piece.terms if term.plan.rows == piece.rows and term.batch.targets is not None
        ]
        if not is_irregular and any(term.is_in_order for term in terms):
            self._checks.append([])
        elif terms and batch.size is not None:
            self._checks.append(
                [
                    TargetCheck(
                        term.batch.targets, batch.content, rows, batch.size, term.plan.task.hints.ignored
                    )
                    for term in terms[:_CHECKED_TERMS]
                ]
            )
        elif is_irregular:
            self.is_broken = True

    def doubt(self) -> str | None:
        """Why the rows cannot be told apart as samples, if they cannot."""
        if not (self.gives_ids or self.lends_indices or self.flattened):
            return None
        if any(tap.reorders for tap in self.taps.values()):
            return "the loader's collate function reorders its samples"
        if len(self.taps) > 1:
            return "the phase was fed from several data sets"
        # One term in the same order outweighs any that are permuted, as mixup's second is.
        orders = {
            min((check.order() for check in each), key=list(Order).index, default=Order.SAME)
            for each in self._checks
        }
        leads = [each[0] for each in self._checks if each]
        is_proven = orders == {Order.SAME} or are_derived(leads)
        if self._began_late and not is_proven:
            return "the loop seems to fetch a batch ahead, which also hides its last batch from watch"
        if self.is_broken or (not is_proven and (Order.PERMUTED in orders or self._needs_proof)):
            return "the losses do not line up with the rows of the loader's batches"
        if not is_proven and Order.SAME not in orders and not never_vary(leads):
            return "the loss's targets are not in the loader's batches, so nothing shows which loss is whose"
        return None
