"""Joining the ranks' shares of a pass into what one process would have seen."""

from dataclasses import replace

import numpy as np

from tb_losscurves.accumulate.share import Share
from tb_losscurves.format.record import Columns, join_columns


def merge(shares: list[Share], ranks: int) -> Share:
    """`shares` are in rank order, from those of the `ranks` that had batches."""
    first, phase = shares[0], shares[0].phase
    if len(shares) < first.shards and not (len(shares) > 1 and all(len(share) == 1 for share in shares)):
        first.partial = f"{len(shares)} of {first.shards} shards only"
        first.notes.append(
            f"Phase {phase!r} is marked as partial: its sampler splits the data {first.shards} ways, but only "
            f"{len(shares)} of the ranks logged it. Run it on every rank, or give it a loader over all the data."
        )
    if len(shares) == 1:
        return first
    if len(shares) == ranks and not first.tracked and all(share.is_whole for share in shares):
        for share in shares[len(shares) - _padding(_tables(shares)) :]:
            share.rows[-1] = share.rows[-1].take(np.arange(len(share.rows[-1]) - 1))

    merged = replace(
        first,
        rows=[rows for share in shares for rows in share.rows],
        notes=list(dict.fromkeys(note for share in shares for note in share.notes)),
        is_whole=all(share.is_whole for share in shares),
        has_ids=all(share.has_ids for share in shares),
        per_sample=all(share.per_sample for share in shares),
        pairs_are_all=all(share.pairs_are_all for share in shares),
    )
    if (
        first.tracked
        and first.shards == 1
        and (tables := _tables(shares))
        and _ids_collide(join_columns(tables))
    ):
        merged.has_ids = False
        merged.notes.append(
            f"The {phase!r} samples are stored without ids: each rank numbers a data set of its own."
        )
    if pairs := [share.pairs for share in shares if share.pairs is not None]:
        merged.pairs = [np.concatenate(column) for column in zip(*pairs, strict=True)]
    return merged


def _tables(shares: list[Share]) -> list[Columns]:
    return [identifying_columns(share) for share in shares if share.rows]


def identifying_columns(share: Share) -> Columns:
    names = ("id", "target") if share.has_ids else ("target",)
    parts = [
        {name: rows.columns.get(name) for name in names} | {"loss": rows.losses()} for rows in share.rows
    ]
    table = join_columns(
        [{name: column for name, column in part.items() if column is not None} for part in parts]
    )
    if "id" in table and not isinstance(table["id"], np.ndarray):
        table["id"] = table["id"].to_numpy(zero_copy_only=False)
    return table


def _padding(tables: list[Columns]) -> int:
    """Where the ids are the user's own, DistributedSampler's padding shows as a pattern in them.

    All ranks have equally many, the last ranks end with the ids that the first began with, and no other repeats.
    """
    if any("id" not in table or len(table["id"]) != len(tables[0]["id"]) for table in tables):
        return 0
    firsts, lasts = ([table["id"][end] for table in tables] for end in (0, -1))
    padding = next((n for n in range(len(tables) - 1, 0, -1) if lasts[-n:] == firsts[:n]), 0)
    if not padding:
        return 0
    everything = np.concatenate([table["id"] for table in tables])
    return padding if len(np.unique(everything)) == len(everything) - padding else 0


def _ids_collide(columns: Columns) -> bool:
    """Whether one id has two targets. With no targets to tell by, any repeat may be a collision."""
    if "id" not in columns:
        return False
    order = columns["id"].argsort()
    repeats = np.flatnonzero(np.diff(columns["id"][order]) == 0)
    if "target" not in columns:
        return len(repeats) > 0
    return not np.array_equal(columns["target"][order[repeats]], columns["target"][order[repeats + 1]])
