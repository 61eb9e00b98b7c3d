"""Two runs, sample by sample."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from tb_losscurves.analysis.compare.diff import diff, most_changed
from tb_losscurves.analysis.run import Run
from tb_losscurves.analysis.samples import name_classes
from tb_losscurves.analysis.samples.epoch import worst_rows
from tb_losscurves.analysis.samples.metadata import Metadata
from tb_losscurves.analysis.short_names import shorten
from tb_losscurves.dashboard.cache import remembered
from tb_losscurves.dashboard.plain import Answer, plain
from tb_losscurves.dashboard.routes.stored import (
    CLASS_CHARACTERS,
    SCATTER_POINTS,
    Stored,
    paged,
    readable,
    with_metadata,
)
from tb_losscurves.dashboard.thinning import cloud_points
from tb_losscurves.format.record import Columns, take_rows

CLASS_BARS = 16
_SHOWN = ("id", "loss_a", "loss_b", "target", "prediction_a", "prediction_b")
_BEST = ("best", "best")
_CHANGES = ("broken", "unchanged", "fixed")


def _compared(a: Run, b: Run, phase: str, at: Sequence[Any]) -> tuple[Answer, Columns, Metadata]:
    """The summary, and a row for each sample with its `change` and how much its loss `rose`."""

    def compute() -> tuple[Answer, Columns, Metadata]:
        steps: Any = [
            int(each.removeprefix("step ")) if str(each).startswith("step ") else None for each in at
        ]
        result = diff(a, b, phase, (at[0], at[1]), step=steps)
        is_graded = result.error_a is not None
        columns = result.columns
        table = {name: columns[name] for name in _SHOWN if name in columns}
        with np.errstate(invalid="ignore", over="ignore"):
            table["rose"] = columns["loss_b"] - columns["loss_a"]
        if is_graded:
            table["change"] = columns["right_b"].astype(np.int8) - columns["right_a"] + 1
        summary = {
            "sentence": result.summary,
            "caveat": " ".join(result.caveats),
            "fixed": len(result.fixed) if is_graded else None,
            "broken": len(result.broken) if is_graded else None,
            "loss_delta": plain(result.loss_delta),
            "loss_interval": plain(result.loss_interval),
            "p_value": plain(result.p_value),
            "test": "exact McNemar test" if is_graded else "paired t-test",
            "has_one_loss": result.has_one_loss,
            "phases": [run.resolve_phase(phase) for run in (a, b)],
            "total": result.count,
            "class_count": len(result.by_class),
            "classes": _changed_classes(result.by_class, a),
        }
        return summary, table, result.metadata

    key = [
        Stored(run, run.resolve_phase(phase)).key((run.name, len(run.journal["serial"]), *at))
        for run in (a, b)
    ]
    return remembered(("compare", *key), compute)


def _changed_classes(table: pd.DataFrame, run: Run) -> list[Answer]:
    if not len(table):
        return []
    changed = most_changed(table, CLASS_BARS)
    changed = changed.sort_values("net", ascending=False, kind="stable")
    changed["name"] = shorten(name_classes(changed["target"], run.class_names), CLASS_CHARACTERS)
    return [
        {"target": int(target), "name": name, "fixed": int(fixed), "broken": int(broken)}
        for target, name, fixed, broken in changed[["target", "name", "fixed", "broken"]].itertuples(False)
    ]


def _cards(table: Columns, rows: np.ndarray, run: Run, metadata: Metadata) -> list[Answer]:
    chosen = {name: column.tolist() for name, column in take_rows(table, rows).items() if name != "rose"}
    if "change" in chosen:
        chosen["change"] = [_CHANGES[code] for code in chosen["change"]]
    cards = [dict(zip(chosen, row, strict=True)) for row in zip(*chosen.values(), strict=True)]
    return readable(with_metadata(cards, metadata), run)


def compare(a: Run, b: Run, phase: str, at: Sequence[Any] = _BEST) -> Answer:
    summary, table, metadata = _compared(a, b, phase, at)
    return summary | {"samples": _cards(table, cloud_points(SCATTER_POINTS, table["rose"]), a, metadata)}


def changes(
    a: Run,
    b: Run,
    phase: str,
    change: str,
    at: Sequence[Any] = _BEST,
    target: int | None = None,
    page: int = 0,
) -> Answer:
    """Fixed or broken samples, largest change of loss first. Without classes: better or worse ones."""
    _, table, metadata = _compared(a, b, phase, at)
    sign = 1 if change == "broken" else -1
    wanted = table["change"] == _CHANGES.index(change) if "change" in table else sign * table["rose"] > 0
    if target is not None and "change" in table and "target" in table:
        wanted &= table["target"] == target
    rows = np.flatnonzero(wanted)
    pager, part = paged(len(rows), page)
    return pager | {
        "samples": _cards(table, rows[worst_rows(sign * table["rose"][rows], part.stop)[part]], a, metadata)
    }
