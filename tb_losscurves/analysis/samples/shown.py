"""Which samples the views show first, and so which deserve a preview."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import zip_longest
from typing import Any

import numpy as np

from tb_losscurves.analysis.epoch_choice import choose_epoch
from tb_losscurves.analysis.run import Run
from tb_losscurves.analysis.samples.epoch import confused_pairs, worst_rows
from tb_losscurves.analysis.samples.errors import NotRecorded
from tb_losscurves.analysis.samples.records import Records

MOST_SHOWN = 2000
_SUSPECTS, _CELLS, _PAGE, _HARDEST = 250, 10, 16, 64
_WRONG = 1000  # a comparison's broken samples are among these


def shown_samples(run: Run, phase: str) -> list[Any]:
    """At the best epoch and the last. Each list's first entries come before any list's later ones."""
    last = Records(run.name, run.store, phase).require("id")
    trains, lists = run.store.span(phase).trains, []
    for ask in (run.suspects, run.spikes)[: 1 + trains]:
        with suppress(NotRecorded):
            lists.append(ask(phase)["id"].dropna().head(_SUSPECTS).tolist())
    for epoch in {choose_epoch(run, phase, "best").epoch, last.epoch} & set(
        last.epochs_of_same_ids().tolist()
    ):
        lists += _of_epoch(Records(run.name, run.store, phase, epoch), trains)
    in_turn = (sample for place in zip_longest(*lists) for sample in place if sample is not None)
    return list(dict.fromkeys(in_turn))[:MOST_SHOWN]


def _of_epoch(records: Records, trains: bool) -> Iterator[list[Any]]:
    if not records.has("id"):
        return
    table = records.one_epoch(["id", "loss", "target", "prediction"])
    losses = table["loss"].to_numpy() if records.has("loss") else np.zeros(len(table))

    def worst(rows: np.ndarray, count: int) -> list[Any]:
        return table["id"].take(rows[worst_rows(losses[rows], count)]).to_pylist()

    yield worst(np.arange(len(table)), _HARDEST if trains or records.has("classes") else _WRONG)
    if records.has("classes"):
        targets, predictions = table["target"].to_numpy(), table["prediction"].to_numpy()
        for cell in confused_pairs(records, _CELLS).itertuples():
            yield worst(np.flatnonzero((targets == cell.target) & (predictions == cell.prediction)), _PAGE)
        yield worst(np.flatnonzero(targets != predictions), _HARDEST if trains else _WRONG)
