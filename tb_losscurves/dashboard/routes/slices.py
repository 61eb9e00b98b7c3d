"""The loss by a metadata column, the worst slices, and the spikes of the training loss."""

import numpy as np

from tb_losscurves.analysis.run import Run
from tb_losscurves.analysis.samples.records import Records
from tb_losscurves.analysis.samples.slice_search import worst_slices as search
from tb_losscurves.analysis.samples.slices import BINS, MEASURED, TARGET, Slicer, measures
from tb_losscurves.analysis.samples.spikes import SAMPLE
from tb_losscurves.analysis.short_names import shorten
from tb_losscurves.dashboard.cache import remembered
from tb_losscurves.dashboard.placing import as_places
from tb_losscurves.dashboard.plain import Answer, drawable, plain
from tb_losscurves.dashboard.routes.stored import Stored
from tb_losscurves.dashboard.thinning import line_points
from tb_losscurves.format.tags import STEP_LOSS

LISTED, DRAWN = 50, 8  # slices of one column
STEP_POINTS = 1500
_LABEL_CHARACTERS = 32


def sliceable(stored: Stored) -> list[str]:
    """A column with a value for each sample, such as a file name, has no groups."""

    def has_groups(column: str) -> bool:
        slicer = Slicer(stored, column, BINS, None)
        table = stored.with_metadata([], [slicer.stored])
        return 2 < len(slicer.levels(table).labels) <= len(table) // 2 + 1

    columns = [*stored.metadata.names, *[TARGET] * stored.has("classes")]
    return remembered(stored.key("sliceable"), lambda: list(filter(has_groups, columns)))


def slices(run: Run, phase: str, epoch: int, column: str) -> Answer:
    """The worst first."""
    stored = Stored(run, phase, epoch)
    slicer = Slicer(stored, column, BINS, run.class_names)
    table = stored.with_metadata(MEASURED, [slicer.stored])
    codes, labels, _ = slicer.levels(table)
    frame = measures(table, codes, len(labels))
    frame = frame.sort_values(
        frame.columns[-1 if "loss" not in frame else 1], ascending=False, na_position="first"
    )
    rows = [
        {"name": f"{column} {labels[code]}", "value": str(labels[code]), "conditions": [[column, code, code]]}
        | _numbers(row)
        for code, row in frame.head(LISTED).to_dict("index").items()
    ]
    return {"rows": rows, "total": len(frame)}


def slice_curves(run: Run, phase: str, column: str) -> Answer:
    def compute() -> Answer:
        frame = run.slice_curves(phase, column)
        measure, values = "loss" if "loss" in frame else "error", frame.iloc[:, 2].map(str)
        is_by_epoch = (
            frame["epoch"].notna().all()
            and not frame.assign(value=values).duplicated(["epoch", "value"]).any()
        )
        axis = "epoch" if is_by_epoch else "step"
        worst = frame[measure].groupby(values, sort=False).last().nlargest(DRAWN).index.tolist()
        lines = [
            {
                "label": label,
                "x": as_places(rows[axis].to_numpy(float)),
                "y": drawable(rows[measure].to_numpy()),
            }
            for value, label in zip(worst, shorten(worst, _LABEL_CHARACTERS), strict=True)
            if len(rows := frame[values == value])
        ]
        return {"lines": lines, "total": values.nunique(), "axis": axis, "measure": measure}

    return remembered(Stored(run, phase).key(("slice curves", column, len(run.journal["serial"]))), compute)


def worst_slices(run: Run, phase: str, epoch: int, columns: list[str]) -> Answer:
    stored = Stored(run, phase, epoch)
    table = remembered(
        stored.key(("worst slices", *columns)), lambda: search(stored, run.class_names, columns)
    )
    return {
        "rows": [
            {"name": row.pop("slice"), "conditions": [each[:3] for each in row.pop("conditions")]}
            | _numbers(row)
            for row in table.to_dict("records")
        ]
    }


def _numbers(row: dict) -> Answer:
    return {name: plain(value) for name, value in row.items()}


def spikes(run: Run, phase: str) -> Answer:
    """The loss by step, and for each jump in it what is to blame."""

    def compute() -> Answer:
        table, curve = run.spikes(phase), run.curve(STEP_LOSS, phase)
        rows = line_points(curve.values, STEP_POINTS)
        found = [
            {
                "step": step,
                "loss": plain(its["step_loss"].iloc[0]),
                "cause": its["cause"].iloc[0],
                "samples": int(np.sum(its["cause"] == SAMPLE)),
            }
            for step, its in table.groupby("step", sort=False)
        ]
        return {"x": as_places(curve.steps[rows]), "y": drawable(curve.values[rows]), "spikes": found}

    Records(run.name, run.store.with_unfinished(), phase)
    return remembered(("spikes", str(run.folder), phase, run.wall_times), compute)
