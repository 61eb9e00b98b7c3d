import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, strategies

from tb_losscurves import diff
from tb_losscurves.analysis.samples import matching
from tests.history.helpers import log_epochs

SETS = strategies.sets(strategies.text("aé/\U0001f600", max_size=3))


@given(SETS, SETS, SETS)
def test_places_are_those_of_a_plain_search(shared, only_known, only_new):
    known, ids = sorted(shared | only_known), sorted(shared | only_new)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(matching, "_HASHED_TOGETHER", 2)
        places = matching.places_among(pa.array(known, pa.string()), pa.array(ids, pa.string()))
    assert places.tolist() == [known.index(each) if each in known else -1 for each in ids]


def test_string_ids_that_come_go_and_repeat(tmp_path):
    rng = np.random.default_rng(0)
    names = np.array([f"image {number}" for number in range(9000)])
    chosen = [rng.permutation(9000)[:8950], rng.integers(9000, size=9000), rng.permutation(9000)[:8950]]
    run = log_epochs(tmp_path, [{"losses": rows + 1.0, "ids": names[rows]} for rows in chosen])
    table = run.dynamics("train").set_index("id")
    seen, visits = np.unique(np.concatenate(chosen), return_counts=True)
    assert len(table) == len(seen)
    assert table.loc[names[seen], ["visits", "mean_loss"]].to_numpy().T.tolist() == [
        list(visits),
        list(seen + 1),
    ]
    paired = diff(run, run, "train", (1, 2)).samples
    assert set(paired.id) == set(names[np.intersect1d(*chosen[1:])])
    assert paired.loss_a.equals(paired.loss_b)
