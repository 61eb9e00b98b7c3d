"""The official single-query protocol, on NumPy arrays. Equal similarities rank in gallery order."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from .data import JUNK, InputError, Record

CHUNK_SIMILARITIES = 2**26  # 256 MB of float32


class Gallery:
    """Knows which gallery images are right for a query, and which count at all."""

    def __init__(self, records: Sequence[Record]) -> None:
        self.identities = np.array([record.identity for record in records])
        self.cameras = np.array([record.camera for record in records])
        self._not_junk = self.identities != JUNK
        order = np.argsort(self.identities, kind="stable")
        identities, starts = np.unique(self.identities[order], return_index=True)
        self._images_of = dict(zip(identities.tolist(), np.split(order, starts[1:]), strict=True))

    def judge(self, query: Record) -> tuple[np.ndarray, np.ndarray]:
        """The matches' indices, and a mask without junk or the query's identity on the query's camera."""
        own = self._images_of.get(query.identity, np.empty(0, int))
        same_camera = self.cameras[own] == query.camera
        counted = self._not_junk.copy()
        counted[own[same_camera]] = False
        return own[~same_camera], counted

    def nearest(self, query: Record, similarities: np.ndarray, k: int) -> np.ndarray:
        """The indices of the `k` most similar images that count."""
        candidates = np.flatnonzero(self.judge(query)[1])
        return candidates[np.argsort(-similarities[candidates], kind="stable")[:k]]


@dataclass(frozen=True)
class Scores:
    """One entry for each query that has a match in the gallery. The protocol leaves out the others."""

    query: np.ndarray  # index among the queries
    nearest: np.ndarray  # index of the gallery image ranked first
    first_match: np.ndarray  # rank, from 1
    ap_trapezoid: np.ndarray  # as in the original evaluation kit
    ap_stepwise: np.ndarray  # as in torchreid

    def rank(self, k: int) -> float:
        return float(np.mean(self.first_match <= k))

    def summary(self) -> dict[str, float]:
        return {
            **{f"rank{k}": self.rank(k) for k in (1, 5, 10)},
            "mAP": float(self.ap_trapezoid.mean()),
            "mAP_stepwise": float(self.ap_stepwise.mean()),
        }


def similarity_rows(query_features: np.ndarray, gallery_features: np.ndarray) -> Iterator[np.ndarray]:
    """Each query's dot products with the gallery, computed a chunk of queries at a time."""
    step = max(1, CHUNK_SIMILARITIES // len(gallery_features))
    for start in range(0, len(query_features), step):
        yield from query_features[start : start + step] @ gallery_features.T


def evaluate(similarities: Iterable[np.ndarray], queries: Sequence[Record], gallery: Gallery) -> Scores:
    """Score a matrix of queries by gallery images, or any other source of its rows."""
    scored, nearest, ranks = [], [], []
    for index, (query, row) in enumerate(zip(queries, similarities, strict=True)):
        if np.isnan(row.max()):
            raise FloatingPointError(f"The similarities of {query.name} hold NaN: the model has diverged.")
        matches, counted = gallery.judge(query)
        if len(matches):
            first, match_ranks = rank_matches(row, matches, counted)
            scored.append(index)
            nearest.append(first)
            ranks.append(match_ranks)
    if not scored:
        raise InputError("No query's identity is in the gallery under another camera.")
    first_match = np.array([match_ranks[0] for match_ranks in ranks])
    return Scores(np.array(scored), np.array(nearest), first_match, *average_precisions(ranks))


def rank_matches(row: np.ndarray, matches: np.ndarray, counted: np.ndarray) -> tuple[int, np.ndarray]:
    """The image ranked first, and the matches' ranks in rising order."""
    # Images behind the worst match change no score, so only the few ahead of it are sorted.
    match_values = row[matches]
    contenders = (counted & (row >= match_values.min())).nonzero()[0]
    values = row.take(contenders)
    first = contenders[values.argmax()]
    values.sort()
    not_above = values.searchsorted(match_values, "right")
    ranks = len(values) + 1 - not_above
    for tied in (not_above - values.searchsorted(match_values, "left") > 1).nonzero()[0]:
        earlier = slice(matches[tied])
        ranks[tied] += np.count_nonzero(counted[earlier] & (row[earlier] == match_values[tied]))
    ranks.sort()
    return first, ranks


def average_precisions(ranks_by_query: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Each query's trapezoid and stepwise average precision."""
    sizes = np.array([len(ranks) for ranks in ranks_by_query])
    starts = sizes.cumsum() - sizes
    ranks = np.concatenate(ranks_by_query)
    found = np.arange(1, len(ranks) + 1) - starts.repeat(sizes)
    at_match = found / ranks
    before_match = np.divide(found - 1, ranks - 1, out=np.ones(len(ranks)), where=ranks > 1)
    trapezoid = np.add.reduceat((before_match + at_match) / 2, starts) / sizes
    return trapezoid, np.add.reduceat(at_match, starts) / sizes
