"""Runs' points as one tidy DataFrame."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from tb_losscurves.analysis.curve import Curve

if TYPE_CHECKING:
    import pandas as pd

NamedCurves = tuple[str, Iterable[Curve]]
CURVE_COLUMNS = ("metric", "phase", "step", "epoch", "value", "wall_time")
_NUMBER_TYPES = {"step": np.int64, "epoch": float, "value": float, "wall_time": float}


def points_frame(runs: Iterable[NamedCurves], columns: Sequence[str]) -> pd.DataFrame:
    """One row a point. Other columns are `run`, `tag`, and `superseded`, which adds those points too."""
    import pandas as pd

    pieces = list(_pieces(runs, "superseded" in columns))
    piece_of_row = np.arange(len(pieces)).repeat([len(piece["step"]) for piece in pieces])
    data = {}
    for place, name in enumerate(columns):
        parts = tuple([piece[name] for piece in pieces])
        if name in _NUMBER_TYPES:
            data[place] = np.concatenate([np.empty(0, _NUMBER_TYPES[name]), *parts])
        else:
            labels = np.array(parts, bool) if name == "superseded" else _texts(parts).values
            data[place] = labels.take(piece_of_row)
    frame = pd.DataFrame(data, copy=False)
    frame.columns = _texts(tuple(columns)).view()
    return frame


@lru_cache(maxsize=32)
def _texts(labels: tuple[str, ...]) -> pd.Index:
    """Pandas is slow to make an array of strings, and most runs in a folder have the same names."""
    import pandas as pd

    return pd.Index(pd.Series(labels, dtype=str))


def _pieces(runs: Iterable[NamedCurves], with_superseded: bool) -> Iterator[dict[str, Any]]:
    for name, curves in runs:
        for curve in curves:
            labels = {"run": name, "metric": curve.metric, "phase": curve.phase, "tag": curve.tag}
            current = curve.steps, curve.epochs, curve.values, curve.wall_times
            yield dict(zip(_NUMBER_TYPES, current, strict=True), **labels, superseded=False)
            if with_superseded and len(old := curve.superseded):
                steps_are_epochs = len(curve.steps) and curve.counts_epochs
                epochs = old["step"] if steps_are_epochs else np.full(len(old), np.nan)
                replaced = old["step"], epochs, old["value"], old["wall_time"]
                yield dict(zip(_NUMBER_TYPES, replaced, strict=True), **labels, superseded=True)
