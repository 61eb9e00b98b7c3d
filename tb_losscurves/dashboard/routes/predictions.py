"""One epoch's confusion matrix, or its predictions against its targets."""

import numpy as np
import pandas as pd

from tb_losscurves.analysis.confusion import MOST_CLASSES, count_confusions, most_confused
from tb_losscurves.analysis.run import Run
from tb_losscurves.analysis.samples import NotRecorded, name_classes
from tb_losscurves.analysis.samples.epoch import by_class, confused_pairs
from tb_losscurves.analysis.samples.names import with_names
from tb_losscurves.analysis.short_names import shorten
from tb_losscurves.dashboard.cache import remembered
from tb_losscurves.dashboard.plain import Answer, as_address, plain
from tb_losscurves.dashboard.routes.stored import CLASS_CHARACTERS, SCATTER_POINTS, Stored
from tb_losscurves.dashboard.thinning import cloud_points
from tb_losscurves.format import tags

TABLE_ROWS = 8


def predictions(run: Run, phase: str, epoch: int) -> Answer:
    stored = Stored(run, phase, epoch)
    if not stored.has("classes") and not stored.has("values"):
        return _stored_picture(stored)
    finite = _finite(stored)
    targets, predicted = finite.array("target"), finite.array("prediction")
    answer = {"total": len(targets), "not_finite": len(stored.array("target")) - len(targets)}
    if stored.has("values"):
        with np.errstate(all="ignore"):
            outputs = (predicted - targets).reshape(len(targets), -1).T
        return answer | {"samples": finite.cards(cloud_points(SCATTER_POINTS, *outputs))}
    classes, class_count = shown_classes(stored)
    counts, names = count_confusions(targets, predicted, classes), name_classes(classes, run.class_names)
    return answer | {
        "classes": classes.tolist(),
        "names": names,
        "labels": shorten(names, CLASS_CHARACTERS),
        # The last column is for the other classes.
        "counts": (counts if counts[:, -1].any() else counts[:, :-1]).tolist(),
        "totals": counts.sum(axis=1).tolist(),
        "class_count": class_count,
        "wrong": int(np.count_nonzero(targets != predicted)),
    }


def shown_classes(stored: Stored) -> tuple[np.ndarray, int]:
    """Those that this epoch confuses most, and how many there are in all."""

    def choose() -> tuple[np.ndarray, int]:
        finite = _finite(stored)
        targets, predicted = finite.array("target"), finite.array("prediction")
        low, high = int(min(targets.min(), predicted.min())), int(max(targets.max(), predicted.max()))
        if high - low < MOST_CLASSES:
            return np.arange(low, high + 1), high + 1 - low
        return most_confused(targets, predicted, finite.array("loss") if finite.has("loss") else None)

    return remembered(stored.key("confused classes"), choose)


def mistakes(run: Run, phase: str, epoch: int) -> Answer:
    finite = _finite(Stored(run, phase, epoch))
    hardest = by_class(finite).sort_values("error", ascending=False, kind="stable").head(TABLE_ROWS)
    return {"pairs": _rows(confused_pairs(finite, TABLE_ROWS), run), "worst_classes": _rows(hardest, run)}


def _finite(stored: Stored) -> Stored:
    """NaN scores have no highest, so the class that was stored for them is no prediction."""
    if not (is_lost := stored.lost_outputs()).any():
        return stored
    if is_lost.all():
        when = f"{stored.store.unit(stored.phase)} {stored.epoch}"
        raise NotRecorded(f"The outputs were not finite in {when}, so there are no predictions.")
    return stored.only(~is_lost)


def _stored_picture(stored: Stored) -> Answer:
    """Masks, tokens and wide outputs are too many to store, so the logger drew a sample of them."""
    run, phase, span = stored.run, stored.phase, stored.store.span(stored.phase, stored.epoch)
    unit, place = ("epoch", stored.epoch) if stored.store.unit(phase) == "epoch" else ("step", span.step or 0)
    tag = tags.BY_STEP * (unit == "step") + tags.tag(tags.PREDICTIONS, phase)
    if (found := run.picture(tag, place)) is not None:
        return {
            "picture": as_address(found[1]),
            "drawn_at": f"{unit} {found[0]}",
            "of_values": not stored.has("wrong"),
        }
    if stored.has("wrong") or stored.entry.task is not None:
        raise NotRecorded(
            f"{stored.title} has too many outputs to store each, and no figure was drawn by then. See the "
            "logger's `figure_every` option."
        )
    raise NotRecorded(f"{stored.title} has no predictions. Give `log.add_batch` the outputs and targets.")


def _rows(table: pd.DataFrame, run: Run) -> list[Answer]:
    named = with_names(table.copy(), run.class_names, always=True)
    for column in named.columns.intersection(["target_name", "prediction_name"]):
        named[column] = shorten(named[column].tolist(), CLASS_CHARACTERS)
    return [{str(name): plain(value) for name, value in row.items()} for row in named.to_dict("records")]
