"""The shares of every rank that sent any, merged, and marked where some are missing."""

from collections import Counter, defaultdict
from collections.abc import Container
from contextlib import suppress
from dataclasses import replace

from torch.distributed import DistError

from tb_losscurves.accumulate.share import Share
from tb_losscurves.ranks.exchange import Leader, Rank
from tb_losscurves.ranks.merging import merge
from tb_losscurves.ranks.replicas import Replicas


class Ahead:
    """Rank 0's view of the training rows that ranks hand in before their pass ends."""

    def __init__(self, ranks: Rank) -> None:
        self.replicas: dict[str, Replicas] = defaultdict(Replicas)
        self._ranks = ranks
        self._posted: list[Share] = []
        self._reached: dict[str, dict[int, int]] = defaultdict(dict)  # the latest step of each rank's rows

    def take(self, phases: Container[str]) -> list[Share]:
        """What the others have posted of these phases."""
        if isinstance(self._ranks, Leader):
            with suppress(DistError):
                self._posted += self._ranks.take_posted()
        taken = [share for share in self._posted if share.phase in phases]
        self._posted = [share for share in self._posted if share.phase not in phases]
        return taken

    def finished_step(self, share: Share) -> int:
        """With this share, every rank's rows have come up to that step."""
        reached = self._reached[share.phase]
        reached[share.rank] = int(share.rows[-1].columns["step"].max(initial=reached.get(share.rank, 0)))
        return min(reached.values()) - 1 if len(reached) == self._ranks.size else -1


def gather(ranks: Rank, epoch: int | None, phase: str | None, own: list[Share], ahead: Ahead) -> list[Share]:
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
        replicas = ahead.replicas.pop(first.phase, Replicas())
        posted = [share for share in ahead.take([first.phase]) if not replicas.is_replica(share)]
        distinct = [share for share in shares if not replicas.is_replica(share)] or [replace(first, rows=[])]
        merged.append(share := merge(distinct, ranks.size))
        share.rows = [rows for each in posted for rows in each.rows] + share.rows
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
