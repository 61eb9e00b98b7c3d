"""Joining the ranks' shares of a phase into what one process would have seen."""

import numpy as np

from tb_losscurves.accumulate.buffers import join_if_alike
from tb_losscurves.accumulate.form import Kind
from tb_losscurves.accumulate.share import Share
from tb_losscurves.format.record import Columns, take_rows


def merge(phase: str, shares: list[Share], ranks: int) -> Share:
    """`shares` are in rank order, from those of the `ranks` that had batches."""
    first = shares[0]
    if len(shares) < first.shards and not (len(shares) > 1 and all(share.rows == 1 for share in shares)):
        first.partial = f"{len(shares)} of {first.shards} shards only"
        first.notes.append(
            f"Phase {phase!r} is marked as partial: its sampler splits the data {first.shards} ways, but only "
            f"{len(shares)} of the ranks logged it. Run it on every rank, or give it a loader over all the data."
        )
    if len(shares) == 1 or (first.shards == 1 and all(_is_repeat(first, share) for share in shares[1:])):
        return first
    if len(shares) == ranks and not first.tracked:
        _drop_padding(shares)

    notes = list(dict.fromkeys(note for share in shares for note in share.notes))
    columns = _join_columns(shares)
    if first.tracked and first.shards == 1 and _ids_collide(columns):
        del columns["id"]
        notes.append(
            f"The {phase!r} samples are stored without ids: each rank numbers a data set of its own."
        )
    alike = all(share.form.kind is first.form.kind for share in shares)
    classes = max(share.form.classes or 0 for share in shares) or None
    form = first.form._replace(classes=classes) if alike else first.form._replace(kind=Kind.LOSS_ONLY)
    merged = Share(columns, form, first.hints, all(share.per_sample for share in shares), notes=notes)
    merged.watched, merged.partial = first.watched, first.partial
    if pairs := [share.pairs for share in shares if share.pairs is not None]:
        targets, predictions = zip(*pairs, strict=True)
        merged.pairs = np.concatenate(targets), np.concatenate(predictions)
        merged.pairs_are_all = all(share.pairs_are_all for share in shares)
    return merged


def _join_columns(shares: list[Share]) -> Columns:
    if any("weight" in share.columns for share in shares):
        for share in shares:
            share.columns.setdefault("weight", np.ones(share.rows, np.float32))
    joined = {}
    for name in shares[0].columns:
        parts = [share.columns.get(name) for share in shares]
        if len(set(map(type, parts))) == 1 and (column := join_if_alike(parts)) is not None:
            joined[name] = column
    return joined


def _ids(share: Share, rows: slice = slice(None)) -> np.ndarray:
    ids = share.columns["id"][rows]
    return ids if isinstance(ids, np.ndarray) else ids.to_numpy(zero_copy_only=False)


def _is_repeat(first: Share, other: Share) -> bool:
    """Whether both ranks went through the same samples with the same model, as unsharded validation does."""
    if first.rows != other.rows or "id" not in first.columns or "id" not in other.columns:
        return False
    if _ids(first, slice(1))[0] != _ids(other, slice(1))[0] or not np.array_equal(_ids(first), _ids(other)):
        return False
    return np.allclose(first.columns["loss"], other.columns["loss"], rtol=1e-3, atol=1e-5, equal_nan=True)


def _drop_padding(shares: list[Share]) -> None:
    """Where the ids are the user's own, DistributedSampler's padding shows as a pattern in them.

    All ranks have equally many, the last ranks end with the ids that the first began with, and no other repeats.
    """
    if any(share.rows != shares[0].rows or "id" not in share.columns for share in shares):
        return
    firsts = [_ids(share, slice(1))[0] for share in shares]
    lasts = [_ids(share, slice(share.rows - 1, None))[0] for share in shares]
    padding = next((n for n in range(len(shares) - 1, 0, -1) if lasts[-n:] == firsts[:n]), 0)
    if not padding:
        return
    everything = np.concatenate([_ids(share) for share in shares])
    if len(np.unique(everything)) == len(everything) - padding:
        for share in shares[-padding:]:
            share.columns = take_rows(share.columns, np.arange(share.rows - 1))


def _ids_collide(columns: Columns) -> bool:
    """Whether one id has two targets. With no targets to tell by, any repeat may be a collision."""
    if "id" not in columns:
        return False
    order = columns["id"].argsort()
    repeats = np.flatnonzero(np.diff(columns["id"][order]) == 0)
    if "target" not in columns:
        return len(repeats) > 0
    return not np.array_equal(columns["target"][order[repeats]], columns["target"][order[repeats + 1]])
