"""How an epoch's losses are spread. With n bins a decade, bin k holds those from 10^(k/n) up to the next edge."""

import re
from functools import partial

import numpy as np

from tb_losscurves.analysis.run import Run
from tb_losscurves.analysis.samples.epoch import loss_share
from tb_losscurves.dashboard.cache import remembered
from tb_losscurves.dashboard.parameters import BINS_PER_DECADE, BadRequest
from tb_losscurves.dashboard.plain import Answer, drawable
from tb_losscurves.dashboard.routes.stored import Stored
from tb_losscurves.format.histogram import DECADES, count_in_bins, log_edges

COARSEST = BINS_PER_DECADE[0]
HEATMAP_EPOCHS = 100
_ENOUGH_BINS = 10


def bins_per_decade(stored: Stored) -> int:
    """More where the losses lie close together, as label smoothing's do."""
    losses = stored.array("loss")[:: len(stored.array("loss")) // 10_000 + 1]
    if not len(losses := losses[np.isfinite(losses) & (losses > 0)]):
        return COARSEST
    low, high = np.log10(np.quantile(losses.astype(float), [0.01, 0.99]))
    return next(
        (count for count in BINS_PER_DECADE if count * (high - low) >= _ENOUGH_BINS), BINS_PER_DECADE[-1]
    )


def _histogram(epoch: int, losses: np.ndarray, per_decade: int) -> Answer:
    finite = losses[np.isfinite(losses)]
    counts = count_in_bins(finite, log_edges(losses.dtype, per_decade))
    bins = {str(place - DECADES * per_decade): counts[place + 1] for place in np.flatnonzero(counts[1:])}
    bins |= {"zero": counts[0], "non_finite": len(losses) - len(finite)}
    return {"epoch": epoch, "total": len(losses), "bins": {name: int(n) for name, n in bins.items() if n}}


def histogram(run: Run, phase: str, epoch: int, per_decade: int = COARSEST) -> Answer:
    stored = Stored(run, phase, epoch)
    stored.require("loss")
    shares = drawable(np.array(list(loss_share(stored, (0.01, 0.05)).values())))
    return _histogram(epoch, stored.array("loss"), per_decade) | {"run": run.name, "shares": shares}


def distribution(run: Run, phase: str, per_decade: int = COARSEST) -> Answer:
    stored = Stored(run, phase)
    stored.require("loss")
    # With a power of two as the stride, a growing run keeps asking for epochs that are already cached.
    stride = 1 << ((len(stored.epochs) - 1) // HEATMAP_EPOCHS).bit_length()

    def of_epoch(epoch: int) -> Answer:
        table = next(run.store.tables(phase, [epoch], ["loss"]))
        return _histogram(epoch, table["loss"].to_numpy() if table.num_columns else np.empty(0), per_decade)

    epochs = sorted({*stored.epochs[::stride].tolist(), stored.epoch})
    histograms = [
        remembered(stored.key(("histogram", per_decade), epoch), partial(of_epoch, epoch)) for epoch in epochs
    ]
    return {"histograms": [each for each in histograms if each["total"]]}


def in_bin(losses: np.ndarray, name: str, per_decade: int) -> np.ndarray:
    if name == "non_finite":
        return ~np.isfinite(losses)
    if name == "zero":
        return np.isfinite(losses) & (losses <= 0)
    if not (re.fullmatch(r"-?[0-9]{1,5}", name) and abs(int(name)) <= DECADES * per_decade):
        raise BadRequest("bin must be zero, non_finite or a bin's number.")
    low, high = log_edges(losses.dtype, per_decade)[int(name) + DECADES * per_decade :][:2]
    return (losses >= low) & (losses < high)
