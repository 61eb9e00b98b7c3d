import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.io import loadmat

from examples.market1501 import evaluation
from examples.market1501.data import InputError, Record, open_market
from examples.market1501.evaluation import Gallery, evaluate, similarity_rows


def shot(identity, camera):
    return Record(f"{identity}_c{camera}", identity, camera, "")


def shots(lowest_identity, most):
    return st.lists(
        st.builds(shot, st.integers(lowest_identity, 3), st.integers(1, 3)), min_size=1, max_size=most
    )


def walk_the_ranking(row, query, gallery):
    """The protocol, one image at a time: the top three, the first match's rank and both precisions."""
    ranking = [
        index
        for index in sorted(range(len(gallery)), key=lambda index: -row[index])
        if gallery[index].identity != -1 and gallery[index][1:3] != query[1:3]
    ]
    hits = [gallery[index].identity == query.identity for index in ranking]
    if not any(hits):
        return None
    found, previous, trapezoid, stepwise = 0, 1.0, 0.0, 0.0
    for rank, hit in enumerate(hits, 1):
        found += hit
        precision = found / rank
        trapezoid += hit * (previous + precision) / 2
        stepwise += hit * precision
        previous = precision
    return ranking[:3], hits.index(True) + 1, trapezoid / found, stepwise / found


@settings(max_examples=300, derandomize=True, deadline=None)
@given(shots(1, 5), shots(-1, 40), st.sampled_from([0, 1, 3, 1000]), st.data())
def test_scores_agree_with_walking_the_ranking(queries, records, spread, data):
    levels = st.integers(-spread, spread)
    rows = data.draw(arrays(np.float32, (len(queries), len(records)), elements=levels, fill=st.nothing()))
    walks = [walk_the_ranking(row, query, records) for row, query in zip(rows, queries, strict=True)]
    gallery = Gallery(records)
    if not any(walks):
        with pytest.raises(InputError, match="No query"):
            evaluate(rows, queries, gallery)
        return
    scores = evaluate(rows, queries, gallery)
    tops, first_match, trapezoid, stepwise = zip(*filter(None, walks), strict=True)
    assert scores.query.tolist() == [index for index, walk in enumerate(walks) if walk]
    assert scores.nearest.tolist() == [top[0] for top in tops]
    assert tuple(gallery.nearest(queries[i], rows[i], 3).tolist() for i in scores.query) == tops
    assert tuple(scores.first_match) == first_match
    np.testing.assert_allclose(scores.ap_trapezoid, trapezoid)
    np.testing.assert_allclose(scores.ap_stepwise, stepwise)


def test_junk_and_the_same_camera_are_ignored_but_a_distractor_counts():
    gallery = Gallery([shot(-1, 2), shot(5, 1), shot(0, 2), shot(5, 2)])
    scores = evaluate(np.array([[4.0, 3, 2, 1]]), [shot(5, 1)], gallery)
    assert scores.summary() == {"rank1": 0, "rank5": 1, "rank10": 1, "mAP": 0.25, "mAP_stepwise": 0.5}


def test_nan_is_never_scored():
    with pytest.raises(FloatingPointError, match="5_c1"):
        evaluate(np.array([[np.nan, 1]]), [shot(5, 1)], Gallery([shot(0, 2), shot(5, 2)]))


def test_chunks_are_bounded_and_make_up_the_whole_matrix(monkeypatch):
    monkeypatch.setattr(evaluation, "CHUNK_SIMILARITIES", 100)
    rng = np.random.default_rng(0)
    queries, gallery = rng.normal(size=(10, 4)), rng.normal(size=(30, 4))
    rows = list(similarity_rows(queries, gallery))
    np.testing.assert_allclose(rows, queries @ gallery.T)
    assert max(row.base.size for row in rows) == 90


@pytest.mark.skipif("MARKET1501" not in os.environ, reason="set MARKET1501 to the unpacked download")
def test_match_and_junk_sets_agree_with_the_official_files():
    root = Path(os.environ["MARKET1501"])
    market = open_market(root)
    gallery = Gallery(market.gallery)
    junk_identity = set(np.flatnonzero(gallery.identities == -1).tolist())

    def official(query, kind):
        numbers = loadmat(root / "gt_query" / f"{query.name.split('.')[0]}_{kind}.mat")[f"{kind}_index"]
        return {int(number) - 1 for number in numbers.flat if number}

    assert len(market.query) == 3368
    for query in market.query:
        matches, counted = gallery.judge(query)
        assert set(matches.tolist()) == official(query, "good"), query.name
        assert set(np.flatnonzero(~counted).tolist()) == official(query, "junk") | junk_identity, query.name
