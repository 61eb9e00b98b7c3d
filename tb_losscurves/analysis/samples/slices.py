"""Loss and error for each value of a column, in one epoch or as curves."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from tb_losscurves.analysis.samples.errors import NotRecorded
from tb_losscurves.analysis.samples.metadata import shown_name
from tb_losscurves.analysis.samples.names import name_classes
from tb_losscurves.analysis.samples.records import Records

BINS = 10
TARGET = "target"
MISSING = "(missing)"
MEASURED = ("loss", "weight", "target", "prediction", "wrong", "positions")
_WINDOWS = 50  # of a training curve that has too few epochs to show anything
_EDGE_SAMPLE = 100_000


class Levels(NamedTuple):
    """The slices of one column."""

    codes: np.ndarray  # each row's
    labels: list  # in order, and `MISSING` last
    edges: np.ndarray | None = None  # between bins, where numbers were binned


def bin_edges(values: pa.ChunkedArray, bins: int | None) -> np.ndarray | None:
    """Round numbers near the quantiles. None for text, and for numbers with few enough values to list."""
    if bins is None or not (pa.types.is_integer(values.type) or pa.types.is_floating(values.type)):
        return None
    numbers = values.to_numpy()
    if len(numbers) > _EDGE_SAMPLE:
        numbers = np.random.default_rng(0).choice(numbers, _EDGE_SAMPLE)
    if len(np.unique(numbers := numbers[np.isfinite(numbers)])) <= 2 * bins:
        return None
    edges = np.unique(np.quantile(numbers, np.arange(1, bins) / bins, method="higher"))
    edges = (
        edges[edges > numbers.min()]
        if edges[-1] > numbers.min()
        else numbers[numbers > edges[-1]].min(keepdims=True)
    )
    if numbers.dtype.kind != "f":
        return edges
    gap = np.diff(edges, prepend=numbers.min()).min()
    return np.unique(edges.astype(float).round(1 - int(np.floor(np.log10(gap)))))


def levels_of(
    values: pa.ChunkedArray, edges: np.ndarray | None, class_names: list[str] | None = None
) -> Levels:
    if edges is not None:
        numbers, ends = values.to_numpy(), [number_text(edge) for edge in edges]
        codes = np.zeros(len(numbers), np.intp) if len(edges) > 255 else np.zeros(len(numbers), np.uint8)
        for edge in edges:  # several times as fast as a binary search among so few
            codes += numbers >= edge
        labels = [f"< {ends[0]}", *(f"[{low}, {high})" for low, high in pairwise(ends)), f"≥ {ends[-1]}"]
        return Levels(
            np.where(np.isnan(numbers), len(labels), codes).astype(np.intp), [*labels, MISSING], edges
        )
    coded = values.combine_chunks().dictionary_encode()
    distinct = coded.dictionary.to_pandas().dropna().sort_values()
    places = np.full(len(coded.dictionary) + 1, len(distinct))
    places[distinct.index] = np.arange(len(distinct))
    labels = name_classes(distinct, class_names) if class_names else distinct.tolist()
    return Levels(places[coded.indices.fill_null(-1).to_numpy()], [*labels, MISSING])


def number_text(value: float) -> str:
    return f"{value:.15g}"


class Slicer:
    """Cuts any epoch of a phase by one column, at the bins that fit the records' own epoch."""

    def __init__(
        self, records: Records, column: str, bins: int | None, class_names: list[str] | None
    ) -> None:
        if bins is not None and bins < 2:
            raise ValueError(f"bins must be at least 2, or None for a row for each value, not {bins}.")
        stored = TARGET if column == TARGET and records.has(TARGET) and records.outputs == 1 else None
        if not (stored := stored or records.metadata.stored_name(column)):
            known = (
                f"Its columns are {list(records.metadata.names)}." if records.metadata.names else NO_METADATA
            )
            raise NotRecorded(f"{records.title} has no column {column!r}. {known}")
        is_class = stored == TARGET and records.has("classes")
        self.stored, self.name = stored, stored if stored == TARGET else shown_name(stored)
        self._bins = None if is_class else bins
        self._class_names = class_names if is_class else None
        self._edges: np.ndarray | None = None
        self._has_edges = False

    def levels(self, table: pa.Table) -> Levels:
        """The first table that it is given decides the bins."""
        if not self._has_edges:
            self._edges, self._has_edges = bin_edges(table[self.stored], self._bins), True
        return levels_of(table[self.stored], self._edges, self._class_names)


NO_METADATA = "Pass metadata= to `log.track` or `log.add_batch`."


def measures(table: pa.Table, codes: np.ndarray, size: int) -> pd.DataFrame:
    """`count`, `loss` and `error` for each code that occurs, worked out as for the whole pass."""

    def total(values: np.ndarray | None) -> np.ndarray:
        return np.bincount(codes, values, size)

    stored, count = set(table.column_names), total(None)
    columns = {"count": count}
    with np.errstate(all="ignore"):
        if {"loss", "weight"} <= stored:
            weights = table["weight"].to_numpy().astype(float)
            columns["loss"] = total(np.where(weights != 0, table["loss"].to_numpy() * weights, 0)) / total(
                weights
            )
        elif "loss" in stored:
            columns["loss"] = total(table["loss"].to_numpy()) / count
        if "wrong" in stored:
            columns["error"] = total(table["wrong"].to_numpy()) / total(table["positions"].to_numpy())
        elif "prediction" in stored and pa.types.is_integer(table["prediction"].type):
            columns["error"] = total(table["target"].to_numpy() != table["prediction"].to_numpy()) / count
    return pd.DataFrame(columns)[count > 0]


def labelled(frame: pd.DataFrame, name: str, labels: list, codes: np.ndarray | None = None) -> pd.DataFrame:
    frame.insert(0, name, [labels[code] for code in (frame.index if codes is None else codes)])
    return frame.reset_index(drop=True)


def by_slice(records: Records, slicer: Slicer) -> pd.DataFrame:
    table = _read(records, slicer)
    codes, labels, _ = slicer.levels(table)
    return labelled(measures(table, codes, len(labels)), slicer.name, labels)


def slice_curves(records: Records, slicer: Slicer, every: int | None) -> pd.DataFrame:
    """`records` number the phase's passes."""
    if every is not None and every < 1:
        raise ValueError(f"every is a number of steps, so it cannot be {every}.")
    store, phase = records.store, records.phase
    numbers = store.layout(phase).epoch.tolist()
    facts = [store.span(phase, number) for number in numbers]
    if every is None and facts[-1].trains and len(facts) < 5 and records.has("step"):
        every = max(1, ((facts[-1].step or 0) - (facts[0].first_step or 0)) // _WINDOWS)
    slicer.levels(_read(records, slicer))
    points = []
    for number, span in zip(numbers, facts, strict=True):
        table = _read(Records(records.run_name, store, phase, number), slicer)
        if slicer.stored in table.column_names:
            points += [part.assign(epoch=span.epoch) for part in _points(table, slicer, span.step, every)]
    frame = pd.concat(points, ignore_index=True)
    return frame[["epoch", "step", *frame.columns.drop(["epoch", "step"])]]


def _points(
    table: pa.Table, slicer: Slicer, last_step: int | None, every: int | None
) -> Iterator[pd.DataFrame]:
    codes, labels, _ = slicer.levels(table)
    if every is None or "step" not in table.column_names:
        yield labelled(measures(table, codes, len(labels)), slicer.name, labels).assign(step=last_step)
        return
    steps = table["step"].to_numpy()
    cells, keys = pd.factorize(-(-steps // every) * len(labels) + codes, sort=True)
    windows, their_codes = np.divmod(keys, len(labels))
    frame = measures(table, cells, len(keys)).assign(step=np.minimum(windows * every, steps.max()))
    yield labelled(frame, slicer.name, labels, their_codes)


def _read(records: Records, slicer: Slicer) -> pa.Table:
    if not records.has("classes") and not records.has("wrong"):
        records.require("loss")
    return records.with_metadata([*MEASURED, "step"], [slicer.stored])
