"""Adding previews to a run once its records show which samples people will look at."""

import os
from collections.abc import Iterable, Sized
from typing import Any

from tb_losscurves.analysis.loading import Location, load_run
from tb_losscurves.analysis.run import Run
from tb_losscurves.analysis.samples.queries import id_list
from tb_losscurves.analysis.samples.records import Records
from tb_losscurves.analysis.samples.shown import shown_samples
from tb_losscurves.capture import datasets
from tb_losscurves.capture.previews import Preview, Previewer
from tb_losscurves.writing.sample_writer import encode_previews, publish

_IN_ONE_FILE = 2000


def add_previews(
    run: Run | Location,
    phase: str,
    dataset: Any,
    ids: Iterable[Any] | None = None,
    *,
    preview: Preview = True,
) -> int:
    """Store previews of these ids, by default of the samples that the views show first. Gives how many are new.

    `dataset[id]` must give that sample. Of a Subset, the underlying data set is used. `preview` is as in `track`.
    """
    run = run if isinstance(run, Run) else load_run(run)
    phase = run.resolve_phase(phase)
    records, whole = Records(run.name, run.store, phase).require("id"), datasets.underlying(dataset)
    data = run.store.span(phase).data
    if data is not None and data.size and isinstance(whole, Sized):
        listing = datasets.listing_digest(whole) if len(whole) == data.size else None
        if len(whole) != data.size or (listing and data.listing and listing != data.listing):
            raise ValueError(
                f"{records.title} was logged on another data set, which had {data.size:,} samples."
            )
    # A run from before data was described numbered a Subset's samples by their places in it.
    previewer = Previewer(dataset, preview, by_place=data is None)
    return store_previews(run, phase, previewer, None if ids is None else id_list(ids))


def store_previews(run: Run, phase: str, previewer: Previewer, ids: list[Any] | None = None) -> int:
    stored = run.store.attachments(phase).preview_ids()
    missing = [
        each
        for each in dict.fromkeys(shown_samples(run, phase) if ids is None else ids)
        if each not in stored
    ]
    for start in range(0, len(missing), _IN_ONE_FILE):
        name = f"{run.journal['serial'][-1]}-{os.urandom(4).hex()}.parquet"
        content = encode_previews(previewer.fetch(missing[start : start + _IN_ONE_FILE]))
        publish(run.folder, f"{run.folder.added_previews(phase)}/{name}", content)
    return len(missing)
