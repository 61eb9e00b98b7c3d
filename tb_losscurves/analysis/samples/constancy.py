"""Whether an id keeps its target from epoch to epoch, as it would if it named one sample."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pandas as pd

from tb_losscurves.analysis.samples.errors import NotRecorded
from tb_losscurves.analysis.samples.records import Records, to_array
from tb_losscurves.reading.table_file import Id

_EPOCHS, _ROWS = 4, 4096  # the latest ones, and the first of each
_LEAST_RELATION = 0.05


def history(records: Records, ids: Sequence[Id]) -> pd.DataFrame:
    rows = records.require("id").rows(records.epochs_of_same_ids().tolist(), ids)
    if (
        "target" in rows
        and len(rows.assign(target=rows["target"].map(str)).drop_duplicates(["id", "target"]))
        > rows["id"].nunique()
    ):
        require_history(records)
    return rows


def require_history(records: Records) -> Records:
    """Mixup, augmentation and corrections change targets too, but leave them related to what they were."""
    if not records.require("id").has("target"):
        return records
    kind, stored = records.schema.field("target").type, []
    for epoch in records.epochs_of_same_ids()[-_EPOCHS:].tolist():
        table = next(records.store.tables(records.phase, [epoch], ["id", "target"])).slice(0, _ROWS)
        if table.column_names == ["id", "target"] and table["target"].type == kind:
            targets = pd.DataFrame(to_array(table["target"]), table["id"].to_pandas())[0]
            stored.append(targets[~targets.index.duplicated()].dropna())
    pairs = [one.align(other, "inner") for one, other in pairwise(stored)]
    if not pairs:
        return records
    before, after = (np.concatenate(side) for side in zip(*pairs, strict=True))
    noise = 3 / np.sqrt(max(len(before), 1))
    # Too few samples could never show a relation.
    if noise < 0.5 and (before != after).any() and not _relation(before, after) > max(noise, _LEAST_RELATION):
        raise NotRecorded(
            f"{records.title} has no history: the target of an id is unrelated from one epoch to the next, so "
            "the ids do not name samples. To shuffle or redraw the data, use a sampler or a Subset, or pass ids= "
            "to `log.add_batch`."
        )
    return records


def _relation(before: np.ndarray, after: np.ndarray) -> float:
    """About 0 for unrelated values, and 1 for equal ones."""
    chance = (pd.Series(before).value_counts(True) * pd.Series(after).value_counts(True)).sum()
    measures = [((before == after).mean() - chance) / (1 - chance)]
    if before.dtype.kind == "f":  # mirroring changes a sign
        frames = (
            pd.DataFrame({"before": side(before), "after": side(after)}) for side in (np.positive, np.abs)
        )
        measures += [frame.rank().corr().iloc[0, 1] for frame in frames]
    return float(np.nanmax(measures))
