"""One epoch's confusion matrix, or its predictions against its targets."""

import numpy as np
import pandas as pd

from tb_losscurves.analysis.run import Run
from tb_losscurves.analysis.samples import name_classes
from tb_losscurves.analysis.samples.epoch import by_class, confused_pairs
from tb_losscurves.dashboard.cache import remembered
from tb_losscurves.dashboard.plain import Answer, plain
from tb_losscurves.dashboard.routes.stored import SCATTER_POINTS, Stored
from tb_losscurves.dashboard.thinning import cloud_points

MATRIX_CLASSES = 20
TABLE_ROWS = 8


def predictions(run: Run, phase: str, epoch: int, like: Run | None = None) -> Answer:
    """With many classes, the matrix holds those that `like` confuses most, so that matrices line up."""
    stored = Stored(run, phase, epoch)
    if stored.has("values"):
        with np.errstate(all="ignore"):
            errors = stored.array("prediction") - stored.array("target")
        outputs = errors.reshape(len(errors), -1).T
        return {"total": len(errors), "samples": stored.cards(cloud_points(SCATTER_POINTS, *outputs))}

    classes = by_class(stored)
    model = Stored(like or run, phase)
    if (model.classes, model.run.class_names) != (stored.classes, run.class_names):
        model = Stored(run, phase)
    present = classes["target"].to_numpy()
    if len(present) <= MATRIX_CLASSES:
        present = np.union1d(present, pd.unique(stored.array("prediction")))
    shown = present
    if len(present) > MATRIX_CLASSES:
        shown = remembered(model.key("confused classes"), lambda: _most_confused(model))
    hardest = classes.sort_values("error", ascending=False, kind="stable").head(TABLE_ROWS)
    return {
        "classes": shown.tolist(),
        "names": name_classes(shown, run.class_names),
        "counts": _matrix(stored, shown).tolist(),
        "totals": classes.set_index("target")["count"].reindex(shown, fill_value=0).tolist(),
        "class_count": len(present),
        "total": int(classes["count"].sum()),
        "wrong": int(classes["wrong"].sum()),
        "pairs": _rows(confused_pairs(stored, TABLE_ROWS), run),
        "worst_classes": _rows(hardest, run),
    }


def _most_confused(stored: Stored) -> np.ndarray:
    """The classes of the commonest mistakes, with each pair's two side by side."""
    pairs = confused_pairs(stored, MATRIX_CLASSES**2)[["target", "prediction"]].to_numpy()
    return pd.unique(np.r_[pairs.ravel(), pd.unique(stored.array("target"))])[:MATRIX_CLASSES].copy()


def _matrix(stored: Stored, classes: np.ndarray) -> np.ndarray:
    index, size = pd.Index(classes), len(classes)
    rows = np.flatnonzero(np.isin(stored.array("target"), classes))
    targets, predicted = (index.get_indexer(stored.array(name)[rows]) for name in ("target", "prediction"))
    return np.bincount((targets * size + predicted)[predicted >= 0], minlength=size**2).reshape(size, size)


def _rows(table: pd.DataFrame, run: Run) -> list[Answer]:
    rows = [{str(name): plain(value) for name, value in row.items()} for row in table.to_dict("records")]
    for name in {"target", "prediction"}.intersection(table):
        for row, label in zip(rows, name_classes(table[name], run.class_names), strict=True):
            row[f"{name}_name"] = label
    return rows
