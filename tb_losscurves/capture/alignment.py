"""Whether an epoch's losses line up with the rows of the loader's batches, so that their ids can be trusted."""

from tb_losscurves.accumulate.arrays import Array
from tb_losscurves.capture.ordering import Order, TargetCheck
from tb_losscurves.capture.tap import LoaderTap
from tb_losscurves.capture.tracked_batch import TrackedBatch

_MOST_CHECKS = 32


class Alignment:
    """The evidence, gathered without reading a device and weighed at the epoch's end."""

    def __init__(self, gives_ids: bool, flattened: bool, began_late: bool) -> None:
        self.gives_ids = gives_ids  # the loader's indices are the ids
        self.flattened = flattened  # the loop makes each token or pixel a row
        self.taps: set[LoaderTap] = set()
        self.is_broken = False
        self._began_late = began_late
        self._checks: list[TargetCheck] = []
        self._needs_proof = False
        self._rows_owed = 0  # of the latest batch, to come in further calls

    @property
    def is_routine(self) -> bool:
        return self.gives_ids and not self.flattened and not self._rows_owed

    def follow(self, span: slice, size: int) -> None:
        """Note that a call covered these rows of a batch of `size`."""
        self.is_broken |= self.gives_ids and not span.start and self._rows_owed > 0  # rows were filtered out
        self._rows_owed = size - span.stop

    def check(
        self, targets: Array, ignored: int, tracked: TrackedBatch, span: slice, size: int, is_repeat: bool
    ) -> None:
        """Keep some calls' targets, to compare with the batch that they should have come from."""
        if not (self.gives_ids or self.flattened):
            return
        whole = span.stop - span.start == size
        newly_irregular = not self._needs_proof and (self.flattened or not whole or is_repeat)
        self._needs_proof |= newly_irregular
        if (
            newly_irregular
            or not self._checks
            or (tracked.is_due_a_check and len(self._checks) < _MOST_CHECKS)
        ):
            if targets is not None:
                self._checks.append(TargetCheck(targets, tracked.content, span, size, ignored))
            elif not whole:
                self.is_broken = True

    def doubt(self) -> str | None:
        """Why the rows cannot be told apart as samples, if they cannot."""
        if not (self.gives_ids or self.flattened):
            return None
        if any(tap.reorders for tap in self.taps):
            return "the loader's collate function reorders its samples"
        if len({id(tap.dataset) for tap in self.taps}) > 1:
            return "the phase was fed from several data sets"
        orders = {check.order() for check in self._checks}
        is_proven = orders == {Order.SAME}
        if self._began_late and not is_proven:
            return "the loop seems to fetch a batch ahead, which also hides its last batch from watch"
        is_broken = self.is_broken or (self.gives_ids and self._rows_owed > 0)
        if is_broken or Order.PERMUTED in orders or (self._needs_proof and not is_proven):
            return "the losses do not line up with the rows of the loader's batches"
        return None
