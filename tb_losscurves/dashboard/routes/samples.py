"""Which epochs a run stored, how their losses are spread, and the samples themselves."""

import base64
import re
from functools import cache, partial

import numpy as np
import pyarrow as pa

from tb_losscurves.analysis.epoch_choice import choose_epoch
from tb_losscurves.analysis.pairing import pair_samples, read_side
from tb_losscurves.analysis.run import Run
from tb_losscurves.analysis.sameness import sameness
from tb_losscurves.analysis.samples.constancy import require_history
from tb_losscurves.analysis.samples.epoch import loss_share, worst_rows
from tb_losscurves.dashboard.cache import remembered
from tb_losscurves.dashboard.parameters import BadRequest
from tb_losscurves.dashboard.plain import Answer, drawable, plain
from tb_losscurves.dashboard.routes.stored import Stored, paged
from tb_losscurves.dashboard.thinning import line_points
from tb_losscurves.format.identity import Sameness

BINS_PER_DECADE = 4
HEATMAP_EPOCHS = 100
HISTORY_POINTS = 120

# Bin k holds the losses from 10^(k/4) up to the next edge. These bins span all that a float64 can hold.
_FIRST_BIN, _LAST_BIN = -1300, 1300


def records(run: Run, phase: str) -> Answer:
    stored = Stored(run, phase)
    epochs = stored.epochs
    breaks = np.flatnonzero(np.diff(epochs) != 1)
    kind = next((kind for kind in ("classes", "values") if stored.has(kind)), None)
    return {
        "epochs": np.column_stack([epochs[np.r_[0, breaks + 1]], epochs[np.r_[breaks, -1]]]).tolist(),
        "best": choose_epoch(run, phase, "best").epoch,
        "unit": run.store.unit(phase),
        "kind": kind,
        "outputs": stored.outputs if kind else 0,
    }


@cache
def _edges(kind: np.dtype) -> np.ndarray:
    """In the losses' own precision, so that a loss of 0.1 lies in the bin that starts at 0.1."""
    with np.errstate(over="ignore", under="ignore"):
        edges = (10.0 ** (np.arange(_FIRST_BIN, _LAST_BIN + 2) / BINS_PER_DECADE)).astype(kind)
    return np.maximum(edges, np.finfo(kind).smallest_subnormal)


def _histogram(epoch: int, losses: np.ndarray) -> Answer:
    ordered = np.sort(losses)  # Quicker than taking logarithms.
    places = np.searchsorted(ordered, _edges(losses.dtype))
    minus_infinite = np.searchsorted(ordered, losses.dtype.type(-np.inf), side="right")
    counts = np.diff(places)
    bins = {str(place + _FIRST_BIN): counts[place] for place in np.flatnonzero(counts)}
    bins |= {"zero": places[0] - minus_infinite, "non_finite": len(losses) - places[-1] + minus_infinite}
    return {"epoch": epoch, "total": len(losses), "bins": {name: int(n) for name, n in bins.items() if n}}


def histogram(run: Run, phase: str, epoch: int) -> Answer:
    stored = Stored(run, phase, epoch)
    stored.require("loss")
    shares = drawable(np.array(list(loss_share(stored, (0.01, 0.05)).values())))
    return _histogram(epoch, stored.array("loss")) | {"run": run.name, "shares": shares}


def distribution(run: Run, phase: str) -> Answer:
    stored = Stored(run, phase)
    stored.require("loss")
    # With a power of two as the stride, a growing run keeps asking for epochs that are already cached.
    stride = 1 << ((len(stored.epochs) - 1) // HEATMAP_EPOCHS).bit_length()

    def of_epoch(epoch: int) -> Answer:
        table = next(run.store.tables(phase, [epoch], ["loss"]))
        return _histogram(epoch, table["loss"].to_numpy() if table.num_columns else np.empty(0))

    epochs = sorted({*stored.epochs[::stride].tolist(), stored.epoch})
    histograms = [remembered(stored.key("histogram", epoch), partial(of_epoch, epoch)) for epoch in epochs]
    return {"histograms": [each for each in histograms if each["total"]]}


def _in_bin(losses: np.ndarray, name: str) -> np.ndarray:
    if name == "non_finite":
        return ~np.isfinite(losses)
    if name == "zero":
        return np.isfinite(losses) & (losses <= 0)
    if not (re.fullmatch(r"-?[0-9]{1,4}", name) and _FIRST_BIN <= int(name) <= _LAST_BIN):
        raise BadRequest("bin must be zero, non_finite or a bin's number.")
    low, high = _edges(losses.dtype)[int(name) - _FIRST_BIN :][:2]
    return (losses >= low) & (losses < high)


def samples(
    run: Run,
    phase: str,
    epoch: int,
    page: int = 0,
    bin: str | None = None,
    target: int | None = None,
    prediction: int | None = None,
) -> Answer:
    """A page of the samples in a loss bin, a class or a confusion cell, highest loss first."""
    stored = Stored(run, phase, epoch)
    conditions = [
        stored.array(name) == wanted
        for name, wanted in (("target", target), ("prediction", prediction))
        if wanted is not None and stored.require("classes")
    ]
    if bin is not None and stored.require("loss"):
        conditions.append(_in_bin(stored.array("loss"), bin))
    if stored.has("loss") or not stored.has("classes"):
        stored.require("loss")
        badness = stored.array("loss")
    else:
        badness = (stored.array("target") != stored.array("prediction")).astype(float)
    rows = np.flatnonzero(np.logical_and.reduce(conditions)) if conditions else None
    pager, part = paged(len(badness if rows is None else rows), page)
    worst = worst_rows(badness if rows is None else badness[rows], part.stop)[part]
    return pager | {"samples": stored.cards(worst if rows is None else rows[worst])}


def details(run: Run, phase: str, ids: list[str], like: Run | None = None) -> Answer:
    """Each sample's loss history and preview. There are none where the ids are not those of `like`'s samples."""
    stored = Stored(run, run.resolve_phase(phase))
    remembered(stored.key("has a history"), lambda: bool(require_history(stored)))
    if like is not None and like is not run:
        theirs = Stored(like, like.resolve_phase(phase))
        if not remembered(stored.key(("is like", theirs.key(None))), lambda: _are_alike(stored, theirs)):
            return {"samples": []}
    histories = remembered(stored.key(("histories", *ids)), lambda: _histories(stored, ids))
    found = {text: dict(history) for text, history in histories.items()}
    for sample, (image, text) in run.previews(stored.phase, stored.parse_ids(ids)).items():
        address = image and f"data:image/png;base64,{base64.b64encode(image).decode()}"
        found[str(sample)].update(image=address, text=text)
    return {"samples": list(found.values())}


def _are_alike(one: Stored, other: Stored) -> bool:
    verdict = sameness(one.store, other.store, (one.phase, other.phase))
    if verdict is not Sameness.UNKNOWN:
        return verdict is Sameness.SAME
    try:
        return bool(pair_samples(*(read_side(each.run, each.phase, "last") for each in (one, other))))
    except ValueError:
        return False


def _histories(stored: Stored, texts: list[str]) -> dict[str, Answer]:
    ids, unit = stored.parse_ids(texts), stored.store.unit(stored.phase)
    found: dict[str, Answer] = {text: {"id": text, "unit": unit, "x": [], "y": []} for text in texts}
    tables = stored.store.tables(stored.phase, stored.epochs_of_same_ids(), ["id", "epoch", "loss"], ids)
    whole = [table for table in tables if table.num_columns == 3 and len(table)]
    if whole:
        history = pa.concat_tables(whole, promote_options="permissive").to_pandas()
        epochs, losses = history["epoch"].to_numpy(), history["loss"].to_numpy()
        for sample, rows in history.groupby("id", sort=False).indices.items():
            kept = rows[line_points(losses[rows], HISTORY_POINTS)[0]]
            found[str(sample)].update(x=plain(epochs[kept]), y=drawable(losses[kept]))
    return found
