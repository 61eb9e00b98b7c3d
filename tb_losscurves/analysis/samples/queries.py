"""The questions that a run answers from its per-sample records."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from tb_losscurves.analysis.samples import epoch as within_epoch
from tb_losscurves.analysis.samples.dynamics import dynamics
from tb_losscurves.analysis.samples.outliers import loss_outliers, value_outliers
from tb_losscurves.analysis.samples.records import NotRecorded, Records, name_classes, to_frame
from tb_losscurves.analysis.samples.suspects import wrong_labels
from tb_losscurves.storage.sample_reader import Id, Preview, SampleStore


class SampleQueries:
    """The base of `Run`. A question that the records cannot answer raises `NotRecorded`, a ValueError.

    Where `epoch` is optional it defaults to the last one stored, except in `samples`.
    """

    name: str
    store: SampleStore
    class_names: list[str] | None

    def samples(self, phase: str, epoch: int | None = None) -> pd.DataFrame:
        """One row a sample and epoch, for one epoch or all of them."""
        records = self._records(phase, epoch)
        return to_frame(list(self.store.tables(phase, records.epochs if epoch is None else [epoch])))

    def history(self, phase: str, ids: Id | Iterable[Id]) -> pd.DataFrame:
        """The rows of `samples` for one id or a few, in epoch order. Other samples are not loaded."""
        self._records(phase).require("id")
        tables = list(self.store.tables(phase, ids=_id_list(ids)))
        return to_frame([table for table in tables if len(table)] or tables[-1:])

    def previews(self, phase: str, ids: Id | Iterable[Id] | None = None) -> dict[Any, Preview]:
        """What `track(preview=...)` stored, by id. Each has an `image` (PNG bytes) or a `text`."""
        return self.store.previews(phase, None if ids is None else _id_list(ids))

    def hardest(self, phase: str, k: int = 20, epoch: int | None = None) -> pd.DataFrame:
        """An epoch's k highest losses, NaN first, with `image` and `text` where previews exist."""
        records = self._records(phase, epoch).require("loss")
        table = records.one_epoch()
        frame = to_frame([table.take(within_epoch.worst_rows(table["loss"].to_numpy(), _count(k)))])
        if records.has("id") and (previews := self.previews(phase, frame["id"])):
            found = [previews.get(each, Preview(None, None)) for each in frame["id"]]
            frame = frame.join(pd.DataFrame(found, dtype=object).dropna(axis="columns", how="all"))
        return self._with_names(frame)

    def loss_share(
        self, phase: str, fractions: Sequence[float] = (0.01, 0.05), epoch: int | None = None
    ) -> dict[float, float]:
        """The share of an epoch's finite loss that its worst samples carry. NaN if any loss is negative."""
        table = self._records(phase, epoch).require("loss").one_epoch(["loss", "weight"])
        return within_epoch.loss_share(table, _fractions(fractions))

    def loss_quantiles(
        self, phase: str, quantiles: Sequence[float] = (0.25, 0.5, 0.75, 0.95, 0.99)
    ) -> pd.DataFrame:
        """Quantiles of the finite per-sample losses, indexed by epoch, with a column for each quantile."""
        tables = self._records(phase).require("loss").all_epochs(["epoch", "loss"])
        return pd.concat([within_epoch.loss_quantiles(table, _fractions(quantiles)) for table in tables])

    def by_class(self, phase: str, epoch: int | None = None) -> pd.DataFrame:
        """One row a class: `target, count, loss, wrong, error`."""
        table = self._records(phase, epoch).require("classes").one_epoch(["target", "prediction", "loss"])
        return self._with_names(within_epoch.by_class(table))

    def confused_pairs(self, phase: str, k: int = 10, epoch: int | None = None) -> pd.DataFrame:
        """The k commonest mistakes: `target, prediction, count`, and their `share` of that target."""
        table = self._records(phase, epoch).require("classes").one_epoch(["target", "prediction"])
        return self._with_names(within_epoch.confused_pairs(table, _count(k)))

    def dynamics(self, phase: str) -> pd.DataFrame:
        """One row a sample, by id: its mean loss, confidence, when it was learned, how often forgotten."""
        return self._with_names(dynamics(self._records(phase)))

    def suspects(self, phase: str = "train") -> pd.DataFrame:
        """Every sample, likeliest wrong label first: `id, score, target, suggested`.

        Classifiers and regressions also get `likely_wrong`, which marks as many rows as are estimated wrong.
        """
        records = self._records(phase).require("id")
        if records.has("classes", "margin"):
            return self._with_names(wrong_labels(records))
        return self._with_names(value_outliers(records) if records.has("values") else loss_outliers(records))

    def estimate_wrong_labels(self, phase: str = "train") -> int:
        """How many labels are wrong; for a regression, how many targets are outliers."""
        suspects = self.suspects(phase)
        if "likely_wrong" not in suspects:
            raise NotRecorded(
                f"{self._records(phase).title} holds neither class scores nor regression outputs, so its "
                "samples can be ranked by loss, but wrong labels cannot be counted."
            )
        return int(suspects["likely_wrong"].sum())

    def _records(self, phase: str, epoch: int | None = None) -> Records:
        return Records(self.name, self.store, phase, epoch)

    def _with_names(self, frame: pd.DataFrame) -> pd.DataFrame:
        for column in ("target", "prediction", "suggested"):
            if self.class_names and column in frame and pd.api.types.is_integer_dtype(frame[column]):
                rows, classes = pd.factorize(frame[column])
                names = pd.Series(name_classes(classes, self.class_names)).array.take(rows)
                frame.insert(list(frame).index(column) + 1, f"{column}_name", names)
        return frame


def _id_list(ids: Any) -> list[Id]:
    listed = ids.tolist() if hasattr(ids, "tolist") else ids
    listed = [listed] if isinstance(listed, str) or not isinstance(listed, Iterable) else list(listed)
    if not all(isinstance(each, str | int | np.integer) for each in listed):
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
