"""Training dynamics: one row a sample, summarising its visits."""

from typing import Any

import numpy as np
import pandas as pd

from tb_losscurves.analysis.samples.labels import summarise
from tb_losscurves.analysis.samples.probability import is_cross_entropy, label_probability
from tb_losscurves.analysis.samples.records import Records
from tb_losscurves.analysis.samples.stream import SampleStream
from tb_losscurves.analysis.samples.visits import PerSample, Visits

_NEVER = 2**62


class Moments:
    """Each sample's mean and standard deviation of a value, over the visits where it is finite."""

    def __init__(self) -> None:
        self._sums = PerSample(count=np.int32(0), total=0.0, squares=0.0)

    def add(self, visits: Visits, values: np.ndarray) -> None:
        self._sums.grow(visits.end)
        finite = np.isfinite(values)
        values = (values if finite.all() else np.where(finite, values, 0)).astype(float)
        visits.fold(self._sums["count"], finite)
        visits.fold(self._sums["total"], values)
        visits.fold(self._sums["squares"], np.square(values, out=values))

    @property
    def count(self) -> np.ndarray:
        return self._sums["count"]

    @property
    def mean(self) -> np.ndarray:
        return self._sums["total"] / self.count

    @property
    def deviation(self) -> np.ndarray:
        return np.sqrt(np.maximum(self._sums["squares"] / self.count - self.mean**2, 0))


class _Dynamics:
    def __init__(self, columns: list[str], cross_entropy: bool) -> None:
        self._columns, self._cross_entropy = columns, cross_entropy
        self._loss, self._margin, self._confidence, self._error = Moments(), Moments(), Moments(), Moments()
        self._state = PerSample(
            visits=np.int32(0), right=np.int32(0), forgotten=np.int32(0), was_right=False, learned=_NEVER
        )

    def add(self, visits: Visits) -> None:
        self._state.grow(visits.end)
        visits.count(self._state["visits"])
        if "loss" in visits:
            self._loss.add(visits, visits["loss"])
        if "margin" in visits:
            self._margin.add(visits, visits["margin"])
            self._confidence.add(visits, label_probability(visits, self._cross_entropy))
            self._add_outcomes(visits, visits["margin"] > 0)
        elif "prediction" in visits:
            self._add_outcomes(visits, visits["prediction"] == visits["target"])
        elif "wrong" in visits:
            self._error.add(visits, visits["wrong"] / visits["positions"])
            self._add_outcomes(visits, (visits["wrong"] == 0) & (visits["positions"] > 0))

    def _add_outcomes(self, visits: Visits, right: np.ndarray) -> None:
        state = self._state
        visits.fold(state["right"], right)
        visits.fold(state["forgotten"], visits.shift(state["was_right"], right) & ~right)
        # Arithmetic, since np.where stalls on a condition that the CPU cannot predict.
        visits.fold(state["learned"], (visits["epoch"] - _NEVER) * right + _NEVER, np.minimum)

    def result(self) -> dict[str, Any]:
        state = self._state
        table: dict[str, Any] = {"visits": state["visits"]}
        if "loss" in self._columns:
            table.update(mean_loss=self._loss.mean, loss_std=self._loss.deviation)
            table.update(non_finite=state["visits"] - self._loss.count)
        if "margin" in self._columns:
            table.update(mean_margin=self._margin.mean)
            table.update(confidence=self._confidence.mean, variability=self._confidence.deviation)
        if self._columns != ["loss"]:
            never = state["learned"] == _NEVER
            table.update(
                error=self._error.mean if "wrong" in self._columns else 1 - state["right"] / state["visits"],
                first_learned=pd.arrays.IntegerArray(state["learned"], never),
                forgotten=state["forgotten"],
                never_learned=never,
            )
        return table


def dynamics(records: Records) -> pd.DataFrame:
    stream = SampleStream(records)
    if records.has("classes"):
        columns = ["margin" if records.has("margin") else "prediction"]
    else:
        columns = ["wrong", "positions"] if records.has("wrong") else []
    if not columns or records.has("loss"):
        records.require("loss")
        columns.append("loss")
    with np.errstate(all="ignore"):
        cross_entropy = "margin" in columns and is_cross_entropy(records)
        summary, labels = summarise(stream, columns, lambda: _Dynamics(columns, cross_entropy))
        return stream.frame(({} if labels is None else {"target": labels}) | summary.result())
