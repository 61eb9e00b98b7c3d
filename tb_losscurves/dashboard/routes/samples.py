"""Which epochs a run stored, and the samples of one of them."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tb_losscurves.analysis.epoch_choice import choose_epoch
from tb_losscurves.analysis.run import Run
from tb_losscurves.analysis.samples import NotRecorded
from tb_losscurves.analysis.samples.epoch import worst_rows
from tb_losscurves.analysis.samples.records import Records
from tb_losscurves.analysis.samples.spikes import rows_at
from tb_losscurves.dashboard.plain import Answer
from tb_losscurves.dashboard.routes.distribution import COARSEST, bins_per_decade, in_bin
from tb_losscurves.dashboard.routes.predictions import shown_classes
from tb_losscurves.dashboard.routes.slices import sliceable
from tb_losscurves.dashboard.routes.stored import Stored, as_cards, paged
from tb_losscurves.dashboard.thinning import spread
from tb_losscurves.format.record import FILE

LISTED_STEPS = 1000


def records(run: Run, phase: str) -> Answer:
    """`phase` is the run's own name for the one asked for."""
    stored = Stored(run, phase := run.resolve_phase(phase))
    epochs, trains = stored.epochs, run.store.span(phase).trains
    breaks = np.flatnonzero(np.diff(epochs) != 1)
    kind = next((kind for kind in ("classes", "values") if stored.has(kind)), None)
    steps = np.unique(run.store.by_pass().last_steps(phase)) if not trains else epochs[:0]
    has_steps = len(steps) > len(epochs) or (len(steps) and run.store.unit(phase) != "epoch")
    return {
        "phase": phase,
        "epochs": np.column_stack([epochs[np.r_[0, breaks + 1]], epochs[np.r_[breaks, -1]]]).tolist(),
        "steps": steps[spread(len(steps), LISTED_STEPS)].tolist() if has_steps else [],
        "best": choose_epoch(run, phase, "best").epoch,
        "unit": run.store.unit(phase),
        "kind": kind,
        "outputs": stored.outputs if kind else 0,
        "trains": trains and stored.has("step"),
        "has_ids": stored.has("id"),
        "per_decade": bins_per_decade(stored) if stored.has("loss") else COARSEST,
        "columns": sliceable(stored),
    }


def samples(
    run: Run,
    phase: str,
    epoch: int,
    page: int = 0,
    bin: str | None = None,
    per_decade: int = COARSEST,
    target: int | None = None,
    prediction: int | None = None,
    others: bool = False,
    conditions: Sequence[tuple[str, int, int]] = (),
    search: str | None = None,
) -> Answer:
    """A page of the samples in a loss bin, a class, a confusion cell or a slice, highest loss first.

    `others` keeps the predictions of classes that the matrix does not show. `search` is an id or part of a name.
    """
    stored = Stored(run, phase, epoch)
    masks = [
        stored.array(name) == wanted
        for name, wanted in (("target", target), ("prediction", prediction))
        if wanted is not None and stored.require("classes")
    ]
    if others and stored.require("classes"):
        masks.append(~np.isin(stored.array("prediction"), shown_classes(stored)[0]))
    if others or prediction is not None:
        masks.append(~stored.lost_outputs())
    if bin is not None and stored.require("loss"):
        masks.append(in_bin(stored.array("loss"), bin, per_decade))
    for column, first, last in conditions:
        codes = stored.slice_codes(column)
        masks.append((codes >= first) & (codes <= last))
    if search:
        masks.append(_matching(stored, search.strip()))
    if stored.has("loss") or not stored.has("classes"):
        stored.require("loss")
        badness = stored.array("loss")
    else:
        badness = (stored.array("target") != stored.array("prediction")).astype(float)
    rows = np.flatnonzero(np.logical_and.reduce(masks)) if masks else None
    pager, part = paged(len(badness if rows is None else rows), page)
    worst = worst_rows(badness if rows is None else badness[rows], part.stop)[part]
    return pager | {"samples": stored.cards(worst if rows is None else rows[worst])}


def _matching(stored: Stored, text: str) -> np.ndarray:
    """The sample with this id, or else those whose id or file name holds the text."""
    ids = stored.require("id").one_epoch(["id"])["id"]
    if (exact := pc.equal(ids.cast(pa.string()), text).to_numpy()).any():
        return exact
    table = stored.with_metadata([], list(filter(None, [stored.metadata.stored_name(FILE)])))
    texts = [column for column in table.columns if column.type == pa.string()]
    found = [
        pc.match_substring(column, text, ignore_case=True).fill_null(False).to_numpy() for column in texts
    ]
    return np.logical_or.reduce([exact, *found])


def step_samples(run: Run, phase: str, step: int, page: int = 0) -> Answer:
    """Those of one training step, highest loss first."""
    if (table := rows_at(Records(run.name, run.store.with_unfinished(), phase), [step]).get(step)) is None:
        raise NotRecorded(
            f"The samples of step {step:,} are not stored, or not yet. They are written every half minute."
        )
    pager, part = paged(len(table), page)
    return pager | {
        "samples": as_cards(table.take(worst_rows(table["loss"].to_numpy(), part.stop)[part]), run)
    }
