"""Some samples' losses over the epochs, and their previews."""

import pyarrow as pa

from tb_losscurves.analysis.compare.pairing import pair_samples, read_side
from tb_losscurves.analysis.run import Run
from tb_losscurves.analysis.samples import NotRecorded
from tb_losscurves.analysis.samples.constancy import require_history
from tb_losscurves.analysis.samples.sameness import sameness
from tb_losscurves.dashboard.cache import remembered
from tb_losscurves.dashboard.plain import Answer, as_address, drawable, plain
from tb_losscurves.dashboard.routes.stored import Stored
from tb_losscurves.dashboard.thinning import line_points
from tb_losscurves.format.identity import Sameness

HISTORY_POINTS = 120


def details(run: Run, phase: str, ids: list[str], like: Run | None = None) -> Answer:
    """There are none where the ids are not those of `like`'s samples. `reason` says why there is no history."""
    stored = Stored(run, run.resolve_phase(phase))
    stored.require("id")
    if (
        like is not None
        and like is not run
        and not are_alike(stored, Stored(like, like.resolve_phase(phase)))
    ):
        return {"samples": []}
    reason = remembered(stored.key("no history"), lambda: _why_no_history(stored))
    histories = {} if reason else remembered(stored.key(("histories", *ids)), lambda: _histories(stored, ids))
    blank = {"unit": stored.store.unit(stored.phase), "x": [], "y": [], "reason": reason}
    found = {text: {"id": text} | blank | histories.get(text, {}) for text in ids}
    for sample, (image, text) in run.previews(stored.phase, stored.parse_ids(ids)).items():
        found[str(sample)].update(image=image and as_address(image), text=text)
    return {"samples": list(found.values())}


def are_alike(one: Stored, other: Stored) -> bool:
    def check() -> bool:
        verdict = sameness(one.store, other.store, (one.phase, other.phase))
        if verdict is not Sameness.UNKNOWN:
            return verdict is Sameness.SAME
        try:
            return bool(pair_samples(*(read_side(each.run, each.phase, "last") for each in (one, other))))
        except ValueError:
            return False

    return remembered(one.key(("is like", other.key(None))), check)


def _why_no_history(stored: Stored) -> str | None:
    try:
        require_history(stored).require("loss")
    except NotRecorded as refusal:
        return str(refusal)
    return None


def _histories(stored: Stored, texts: list[str]) -> dict[str, Answer]:
    tables = stored.store.tables(
        stored.phase, stored.epochs_of_same_ids(), ["id", "epoch", "loss"], stored.parse_ids(texts)
    )
    if not (whole := [table for table in tables if table.num_columns == 3 and len(table)]):
        return {}
    history, found = pa.concat_tables(whole, promote_options="permissive").to_pandas(), {}
    epochs, losses = history["epoch"].to_numpy(), history["loss"].to_numpy()
    for sample, rows in history.groupby("id", sort=False).indices.items():
        kept = rows[line_points(losses[rows], HISTORY_POINTS)]
        found[str(sample)] = {"x": plain(epochs[kept]), "y": drawable(losses[kept])}
    return found
