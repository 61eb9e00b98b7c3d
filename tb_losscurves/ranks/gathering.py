"""The shares of every rank that sent any, merged, and marked where some are missing."""

from collections import Counter, defaultdict
from contextlib import suppress

from torch.distributed import DistError

from tb_losscurves.accumulate.share import Share
from tb_losscurves.ranks.exchange import Leader, Rank
from tb_losscurves.ranks.merging import merge


def gather(ranks: Rank, epoch: int | None, phase: str | None, own: list[Share]) -> list[Share]:
    """On a follower, which gets nothing from the others, that is its own shares marked as partial."""
    sent: dict[int, list[Share] | None] = {}
    if isinstance(ranks, Leader):
        with suppress(DistError):
            sent = ranks.collect(epoch, phase)
    passes = defaultdict(list)
    for shares in [own, *sent.values()]:
        seen: Counter[str] = Counter()
        for share in shares or ():
            passes[share.phase, seen[share.phase]].append(share)
            seen[share.phase] += 1

    merged = []
    for shares in passes.values():
        first, is_alone = shares[0], len(shares) == 1
        merged.append(share := merge(shares, ranks.size))
        # One rank may validate, and end that pass, by itself.
        is_by_itself = phase is not None and is_alone and not first.trains
        if 1 + len(sent) < ranks.size and not is_by_itself:
            cover = f"{1 + len(sent)} of {ranks.size} ranks" if sent else f"rank {ranks.rank} of {ranks.size}"
            share.partial = f"{cover} only"
            share.notes = [
                f"The logged numbers cover {cover} only, and are marked as partial. Make the LossLogger and call "
                "end_epoch on every rank, in a job that has a process group. If each "
                "process is a run of its own, pass distributed=False."
            ]
        elif is_alone and not first.tracked and not first.partial and any(first is each for each in own):
            share.notes.append(
                f"Only rank {ranks.rank} of {ranks.size} logged phase {share.phase!r}. Its numbers are the whole only "
                "if that rank went through all the data. With log.track(loader, phase) the logger can tell."
            )
    return merged
