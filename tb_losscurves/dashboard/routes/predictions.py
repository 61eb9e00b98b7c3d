"""One epoch's confusion matrix, or its predictions against its targets."""

import numpy as np
import pandas as pd

from tb_losscurves.analysis.confusion import MOST_CLASSES, count_confusions, most_confused
from tb_losscurves.analysis.run import Run
from tb_losscurves.analysis.samples import name_classes
from tb_losscurves.analysis.samples.epoch import by_class, confused_pairs
from tb_losscurves.analysis.samples.names import with_names
from tb_losscurves.dashboard.cache import remembered
from tb_losscurves.dashboard.plain import Answer, plain
from tb_losscurves.dashboard.routes.stored import SCATTER_POINTS, Stored
from tb_losscurves.dashboard.thinning import cloud_points

TABLE_ROWS = 8


def predictions(run: Run, phase: str, epoch: int, like: Run | None = None) -> Answer:
    """With many classes, the matrix holds those that `like` confuses most, so that matrices line up."""
    stored = Stored(run, phase, epoch)
    if stored.has("values"):
        with np.errstate(all="ignore"):
            errors = stored.array("prediction") - stored.array("target")
        outputs = errors.reshape(len(errors), -1).T
        return {"total": len(errors), "samples": stored.cards(cloud_points(SCATTER_POINTS, *outputs))}

    stored.require("classes")
    targets, predicted = stored.array("target"), stored.array("prediction")
    low, high = int(min(targets.min(), predicted.min())), int(max(targets.max(), predicted.max()))
    if high - low < MOST_CLASSES:
        classes, class_count = np.arange(low, high + 1), high + 1 - low
    else:
        model = _lined_up_with(run, like, phase)
        classes, class_count = remembered(model.key("confused classes"), lambda: _most_confused(model))
    counts = count_confusions(targets, predicted, classes)
    return {
        "classes": classes.tolist(),
        "names": name_classes(classes, run.class_names),
        "counts": (
            counts if counts[:, -1].any() else counts[:, :-1]
        ).tolist(),  # the last is for other classes
        "totals": counts.sum(axis=1).tolist(),
        "class_count": class_count,
        "total": len(targets),
        "wrong": int(np.count_nonzero(targets != predicted)),
    }


def mistakes(run: Run, phase: str, epoch: int) -> Answer:
    stored = Stored(run, phase, epoch)
    hardest = by_class(stored).sort_values("error", ascending=False, kind="stable").head(TABLE_ROWS)
    return {"pairs": _rows(confused_pairs(stored, TABLE_ROWS), run), "worst_classes": _rows(hardest, run)}


def _lined_up_with(run: Run, like: Run | None, phase: str) -> Stored:
    """The last epoch, which picks the classes so that they hold still while the slider moves."""
    own = Stored(run, phase)
    if like is None or like is run or like.class_names != run.class_names:
        return own
    other = Stored(like, phase)
    return other if other.classes == own.classes else own


def _most_confused(stored: Stored) -> tuple[np.ndarray, int]:
    losses = stored.array("loss") if stored.has("loss") else None
    return most_confused(stored.array("target"), stored.array("prediction"), losses)


def _rows(table: pd.DataFrame, run: Run) -> list[Answer]:
    named = with_names(table.copy(), run.class_names, always=True)
    return [{str(name): plain(value) for name, value in row.items()} for row in named.to_dict("records")]
