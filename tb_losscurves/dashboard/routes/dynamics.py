"""What needs every epoch: the data map and the suspect labels."""

import threading
from collections.abc import Callable

import pandas as pd

from tb_losscurves.analysis.export import csv_bytes
from tb_losscurves.analysis.run import Run
from tb_losscurves.analysis.samples import NotRecorded, name_classes
from tb_losscurves.analysis.samples.names import with_names
from tb_losscurves.analysis.samples.suspects import suspects as rank_suspects
from tb_losscurves.dashboard.cache import remembered
from tb_losscurves.dashboard.plain import Answer, drawable
from tb_losscurves.dashboard.routes.stored import SCATTER_POINTS, Stored, paged, readable, with_metadata
from tb_losscurves.dashboard.thinning import cloud_points

SUSPECTS_PAGE = 10
CSV_PAGE = 5000  # rows, which stay under 2 MB even with six outputs

# A pass over a large run holds hundreds of megabytes, so only one goes at a time.
_one_pass = threading.Lock()


def data_map(run: Run, phase: str) -> Answer:
    stored = Stored(run, phase)
    stored.require("id")
    if len(stored.epochs) < 2:
        raise NotRecorded(f"{stored.title} has one epoch of samples, and a data map needs at least two.")
    return remembered(stored.key("data map"), lambda: _data_map(run, phase))


def _data_map(run: Run, phase: str) -> Answer:
    with _one_pass:
        table = run.dynamics(phase)
    by_confidence = "confidence" in table
    if not by_confidence:
        Stored(run, phase).require("loss")
    x, y = ("variability", "confidence") if by_confidence else ("loss_std", "mean_loss")
    shown = table.iloc[cloud_points(SCATTER_POINTS, table[x].to_numpy(), table[y].to_numpy())]
    return {
        "total": len(table),
        "by_confidence": by_confidence,
        "x_title": "Variability (std. dev. of the confidence)" if by_confidence else "Std. dev. of the loss",
        "y_title": "Confidence in the label" if by_confidence else "Mean loss",
        "x": drawable(shown[x].to_numpy()),
        "y": drawable(shown[y].to_numpy()),
        "id": [str(each) for each in shown["id"]],
        "error": drawable(shown["error"].to_numpy()) if "error" in shown else None,
        "target": name_classes(shown["target"], run.class_names) if "target" in shown else None,
    }


def _ranking(stored: Stored) -> pd.DataFrame:
    def rank() -> pd.DataFrame:
        with _one_pass:
            return rank_suspects(stored)

    return remembered(stored.key("suspects"), rank)


def suspects(run: Run, phase: str, page: int = 0) -> Answer:
    stored = Stored(run, phase)
    table = _ranking(stored)
    pager, part = paged(len(table), page, SUSPECTS_PAGE)
    return pager | {
        "samples": readable(with_metadata(table.iloc[part].to_dict("records"), stored.metadata), run),
        "estimate": int(table["likely_wrong"].sum()) if "likely_wrong" in table else None,
        "of_classes": stored.has("classes"),
    }


def suspects_csv(run: Run, phase: str, page: int = 0, censor: Callable | None = None) -> Answer:
    stored = Stored(run, phase)
    table = _ranking(stored)
    pager, part = paged(len(table), page, CSV_PAGE)
    rows = with_names(table.iloc[part].copy(), run.class_names)
    described = stored.metadata.beside(rows)
    text = csv_bytes(
        described if censor is None else censor(described, list(described.columns[rows.shape[1] :]))
    ).decode()
    return {
        "text": text.partition("\n")[2] if pager["page"] else text,
        "pages": -(-len(table) // CSV_PAGE),
        "epochs": len(stored.epochs),
    }
