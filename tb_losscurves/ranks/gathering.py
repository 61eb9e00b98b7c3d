"""An epoch's shares from every rank that sent any, merged, and marked where some are missing."""

from contextlib import suppress

from torch.distributed import DistError

from tb_losscurves.accumulate.share import Share
from tb_losscurves.ranks.exchange import Leader, Rank
from tb_losscurves.ranks.merging import merge


def gather(ranks: Rank | None, epoch: int | None, own: dict[str, Share]) -> dict[str, Share]:
    """On a follower, which gets nothing from the others, that is its own share marked as partial."""
    if ranks is None:
        return {phase: merge(phase, [share], 1) for phase, share in own.items()}
    sent: dict[int, dict[str, Share] | None] = {}
    if isinstance(ranks, Leader):
        with suppress(DistError):
            sent = ranks.collect(epoch)
    everyone = [own, *(shares or {} for shares in sent.values())]
    phases = dict.fromkeys(phase for shares in everyone for phase in shares)
    merged = {p: merge(p, [shares[p] for shares in everyone if p in shares], ranks.size) for p in phases}
    for phase, share in own.items():
        if not share.tracked and not share.partial and not any(phase in shares for shares in everyone[1:]):
            share.notes.append(
                f"Only rank 0 of {ranks.size} logged phase {phase!r}. Its numbers are the whole only if that "
                "rank went through all the data. With log.track(loader, phase) the logger can tell."
            )
    if len(everyone) < ranks.size:
        cover = (
            f"{len(everyone)} of {ranks.size} ranks only"
            if sent
            else f"rank {ranks.rank} of {ranks.size} only"
        )
        for share in merged.values():
            share.partial = cover
            share.notes = [
                f"The logged numbers cover {cover}, and are marked as partial. Make the LossLogger and call "
                "end_epoch on every rank, in a job that has a process group. If each "
                "process is a run of its own, pass distributed=False."
            ]
    return merged
