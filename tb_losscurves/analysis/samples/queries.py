"""The questions that a run answers from its per-sample records.

Every run inherits these, so what needs pandas or Arrow is imported only when a question is asked.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from numbers import Integral
from typing import TYPE_CHECKING, Any

from tb_losscurves.analysis.samples.errors import NotRecorded
from tb_losscurves.analysis.samples.names import with_names
from tb_losscurves.format.identity import Sameness
from tb_losscurves.format.tags import STEP_LOSS

if TYPE_CHECKING:
    import pandas as pd

    from tb_losscurves.analysis.curve import Curve
    from tb_losscurves.analysis.samples.records import Records
    from tb_losscurves.reading.attachments import Attachments, Preview
    from tb_losscurves.reading.sample_reader import SampleStore
    from tb_losscurves.reading.table_file import Id

_MOST_LENDERS = 8  # of previews


class SampleQueries(ABC):
    """The base of `Run`. A question that the records cannot answer raises `NotRecorded`, a ValueError.

    Where `epoch` is optional it defaults to the last one stored, except in `samples`.
    """

    name: str
    store: SampleStore
    class_names: list[str] | None
    peers: Callable[[], Iterable[SampleQueries]]

    @abstractmethod
    def resolve_phase(self, phase: str) -> str: ...

    @abstractmethod
    def find(self, metric: str, phase: str) -> Curve | None: ...

    def samples(self, phase: str, epoch: int | None = None, *, unfinished: bool = False) -> pd.DataFrame:
        """One row a sample and epoch, for one epoch or all. `unfinished` adds an epoch that has not ended."""
        from tb_losscurves.analysis.samples.records import Records

        store = self.store.with_unfinished() if unfinished else self.store
        return Records(self.name, store, self.resolve_phase(phase), epoch).rows(
            None if epoch is None else [epoch]
        )

    def history(self, phase: str, ids: Id | Iterable[Id]) -> pd.DataFrame:
        """The rows of `samples` for one id or a few, in epoch order. Other samples are not loaded."""
        from tb_losscurves.analysis.samples.constancy import history

        return history(self._records(phase), id_list(ids))

    def previews(self, phase: str, ids: Id | Iterable[Id] | None = None) -> dict[Any, Preview]:
        """What `track(preview=...)` stored, by id. Each has an `image` (PNG bytes) or a `text`.

        Of the ids asked for, those that have none get it from a run on the same data that was loaded with this one.
        """
        phase = self.resolve_phase(phase)
        return (
            self.store.attachments(phase).previews()
            if ids is None
            else self._previews(phase, None, id_list(ids))
        )

    def _previews(self, phase: str, epoch: int | None, ids: list[Id]) -> dict[Any, Preview]:
        found, lenders = self.store.attachments(phase, epoch).previews(ids), self._lenders(phase, epoch)
        for _ in range(_MOST_LENDERS):
            if not (missing := [each for each in ids if each not in found]) or not (
                lender := next(lenders, None)
            ):
                break
            found |= lender.previews(missing)
        return found

    def _lenders(self, phase: str, epoch: int | None) -> Iterator[Attachments]:
        from tb_losscurves.analysis.samples.sameness import sameness

        for peer in self.peers() if self.store.stored_epochs(phase) else ():
            theirs, store = peer.resolve_phase(phase), peer.store
            can_lend = peer is not self and store.has_previews(theirs)
            if can_lend and sameness(self.store, store, (phase, theirs), (epoch, None)) is Sameness.SAME:
                yield store.attachments(theirs)

    def hardest(self, phase: str, k: int = 20, epoch: int | None = None) -> pd.DataFrame:
        """An epoch's k highest losses, NaN first, with `image` and `text` where previews exist."""
        from tb_losscurves.analysis.samples.epoch import hardest

        records = self._records(phase, epoch)
        previews_of = partial(self._previews, records.phase, records.epoch)
        return with_names(hardest(records, _count(k), previews_of), self.class_names)

    def loss_share(
        self, phase: str, fractions: Sequence[float] = (0.01, 0.05), epoch: int | None = None
    ) -> dict[float, float]:
        """The share of an epoch's finite loss that its worst samples carry. NaN if any loss is negative."""
        from tb_losscurves.analysis.samples.epoch import loss_share

        return loss_share(self._records(phase, epoch), _fractions(fractions))

    def loss_quantiles(
        self, phase: str, quantiles: Sequence[float] = (0.25, 0.5, 0.75, 0.95, 0.99)
    ) -> pd.DataFrame:
        """Quantiles of the finite per-sample losses, indexed by epoch, with a column for each quantile."""
        from tb_losscurves.analysis.samples.epoch import loss_quantiles

        return loss_quantiles(self._records(phase), _fractions(quantiles))

    def by_class(self, phase: str, epoch: int | None = None) -> pd.DataFrame:
        """One row a class: `target, count, loss, wrong, error`."""
        from tb_losscurves.analysis.samples.epoch import by_class

        return with_names(by_class(self._records(phase, epoch)), self.class_names)

    def confused_pairs(self, phase: str, k: int = 10, epoch: int | None = None) -> pd.DataFrame:
        """The k commonest mistakes: `target, prediction, count`, and their `share` of that target."""
        from tb_losscurves.analysis.samples.epoch import confused_pairs

        return with_names(confused_pairs(self._records(phase, epoch), _count(k)), self.class_names)

    def by_slice(
        self, phase: str, column: str, epoch: int | None = None, *, bins: int | None = 10
    ) -> pd.DataFrame:
        """One row a value of a metadata column: that column, `count, loss`, and `error` for classes.

        Numbers with many values are cut into about `bins` equal groups. With None, each value has its row.
        """
        from tb_losscurves.analysis.samples.slices import Slicer, by_slice

        records = self._records(phase, epoch)
        return by_slice(records, Slicer(records, column, bins, self.class_names))

    def slice_curves(
        self, phase: str, column: str, *, every: int | None = None, bins: int | None = 10
    ) -> pd.DataFrame:
        """The rows of `by_slice` for each pass, with its `epoch` and `step`. `every` cuts training by steps."""
        from tb_losscurves.analysis.samples.records import Records
        from tb_losscurves.analysis.samples.slices import Slicer, slice_curves

        phase = self._records(phase).phase
        store = self.store.with_unfinished() if self.store.span(phase).trains else self.store.by_pass()
        records = Records(self.name, store, phase)
        return slice_curves(records, Slicer(records, column, bins, self.class_names), every)

    def worst_slices(
        self, phase: str, epoch: int | None = None, *, columns: Sequence[str] | None = None
    ) -> pd.DataFrame:
        """The groups that are significantly worse than the rest, worst first: `slice, count, loss, excess`."""
        from tb_losscurves.analysis.samples.slice_search import worst_slices

        return worst_slices(self._records(phase, epoch), self.class_names, columns).drop(columns="conditions")

    def spikes(self, phase: str = "train") -> pd.DataFrame:
        """One row a sample behind each jump or non-finite step, the likeliest cause first: `step, id, loss, share`.

        Where no sample is to blame, the step has one row without an id, and `cause` says so.
        """
        from tb_losscurves.analysis.samples.records import Records
        from tb_losscurves.analysis.samples.spikes import spikes

        records = Records(self.name, self.store.with_unfinished(), self.resolve_phase(phase))
        if (curve := self.find(STEP_LOSS, phase)) is None or not records.store.span(records.phase).trains:
            raise NotRecorded(f"{records.title} has no loss for each training step.")
        return with_names(spikes(records, curve), self.class_names)

    def dynamics(self, phase: str) -> pd.DataFrame:
        """One row a sample, by id: its mean loss, confidence, when it was learned, how often forgotten."""
        from tb_losscurves.analysis.samples.dynamics import dynamics

        records = self._records(phase)
        return records.metadata.beside(with_names(dynamics(records), self.class_names))

    def suspects(self, phase: str = "train") -> pd.DataFrame:
        """Every sample, likeliest wrong label first: `id, score, target, suggested`.

        Classifiers and regressions also get `likely_wrong`, which marks as many rows as are estimated wrong.
        """
        from tb_losscurves.analysis.samples.records import with_array_cells
        from tb_losscurves.analysis.samples.suspects import suspects

        records = self._records(phase)
        return records.metadata.beside(with_names(with_array_cells(suspects(records)), self.class_names))

    def estimate_wrong_labels(self, phase: str = "train") -> int:
        """How many of the stored samples' labels are wrong; for a regression, how many are outliers."""
        suspects = self.suspects(phase)
        if "likely_wrong" not in suspects:
            raise NotRecorded(
                f"{self._records(phase).title} holds neither class scores nor regression outputs, so its "
                "samples can be ranked by loss, but wrong labels cannot be counted."
            )
        return int(suspects["likely_wrong"].sum())

    def _records(self, phase: str, epoch: int | None = None) -> Records:
        from tb_losscurves.analysis.samples.records import Records

        return Records(self.name, self.store, self.resolve_phase(phase), epoch)


def id_list(ids: Any) -> list[Id]:
    listed = ids.tolist() if hasattr(ids, "tolist") else ids
    listed = [listed] if isinstance(listed, str) or not isinstance(listed, Iterable) else list(listed)
    if not all(isinstance(each, str | Integral) for each in listed):
        raise TypeError("Sample ids are integers or strings.")
    return listed


def _count(k: int) -> int:
    if k < 0:
        raise ValueError(f"k is a number of rows, so it cannot be {k}.")
    return k


def _fractions(values: Sequence[float]) -> Sequence[float]:
    if not all(0 <= value <= 1 for value in values):
        raise ValueError(f"Expected fractions from 0 to 1, such as 0.05 for 5%, but got {list(values)}.")
    return values
