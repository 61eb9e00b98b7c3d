"""Whether a pass's losses line up with the rows of the loader's batches, so that their ids can be trusted."""

from collections.abc import Sequence

from tb_losscurves.accumulate.blocks import Piece
from tb_losscurves.capture.open_batch import OpenBatch
from tb_losscurves.capture.ordering import Order, TargetCheck
from tb_losscurves.capture.tap import LoaderTap

_MOST_CHECKS = 32


class Alignment:
    """The evidence, gathered without reading a device and weighed when the rows are stored."""

    def __init__(self, began_late: bool) -> None:
        """Losses that first arrive with a later batch may come from a loop that fetches ahead."""
        self.gives_ids = False  # the loader's indices are the ids
        self.flattened = False  # the loop makes each token or pixel a row
        self.taps: dict[int, LoaderTap] = {}  # the first of each data set
        self.is_broken = False
        self._began_late, self._needs_proof = began_late, False
        self._checks: list[TargetCheck] = []

    def place(self, batch: OpenBatch, pieces: Sequence[Piece]) -> None:
        """Give each piece the ids of the next rows of its batch."""
        (ids, real_rows), size, start = batch.origin, batch.size, 0
        number = batch.lap.batches
        is_due = (
            not number & (number - 1) and len(self._checks) < _MOST_CHECKS
        )  # batches 1, 2, 4, 8 and so on
        for piece in pieces:
            stop, is_flat = start + piece.rows, bool(piece.terms) and piece.terms[0].plan.positions > 1
            takes_ids = ids is not None and piece.ids is None
            self.gives_ids |= takes_ids
            self.flattened |= is_flat
            if size is not None and stop <= size:
                piece.ids = ids[start:stop] if ids is not None and takes_ids else piece.ids
                piece.real_rows = None if real_rows is None else max(real_rows - start, 0)
                is_irregular = is_flat or piece.rows < size
                if (takes_ids or is_flat) and (
                    is_due or not self._checks or is_irregular > self._needs_proof
                ):
                    self._check(batch, piece, slice(start, stop), is_irregular)
            start = stop
        self.is_broken |= start != size and (self.gives_ids or self.flattened)
        if (number == 1 or not self.taps) and batch.lap.tap is not None:
            self.taps.setdefault(id(batch.lap.dataset), batch.lap.tap)

    def _check(self, batch: OpenBatch, piece: Piece, rows: slice, is_irregular: bool) -> None:
        """Keep some pieces' targets, to compare with the batch that they should have come from."""
        self._needs_proof |= is_irregular
        lead = piece.terms[0] if piece.terms and piece.terms[0].plan.rows == piece.rows else None
        if lead is not None and (targets := lead.batch.targets) is not None and batch.size is not None:
            self._checks.append(
                TargetCheck(targets, batch.content, rows, batch.size, lead.plan.task.hints.ignored)
            )
        elif is_irregular:
            self.is_broken = True

    def doubt(self) -> str | None:
        """Why the rows cannot be told apart as samples, if they cannot."""
        if not (self.gives_ids or self.flattened):
            return None
        if any(tap.reorders for tap in self.taps.values()):
            return "the loader's collate function reorders its samples"
        if len(self.taps) > 1:
            return "the phase was fed from several data sets"
        orders = {check.order() for check in self._checks}
        is_proven = orders == {Order.SAME}
        if self._began_late and not is_proven:
            return "the loop seems to fetch a batch ahead, which also hides its last batch from watch"
        if self.is_broken or Order.PERMUTED in orders or (self._needs_proof and not is_proven):
            return "the losses do not line up with the rows of the loader's batches"
        return None
