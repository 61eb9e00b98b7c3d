import math

import numpy as np
import pytest
from scipy import stats

from tb_losscurves import diff, load_run
from tests.compare.helpers import IDS, TARGETS, classifier, outcome
from tests.reading.helpers import quiet_logger, write_curves


@pytest.mark.parametrize("ids", [IDS, np.array([f"img{i:03}" for i in IDS])], ids=["integers", "strings"])
@pytest.mark.parametrize("error", [0.1, 0.3])
def test_statistics_agree_with_scipy(tmp_path, ids, error):
    (loss_a, said_a), (loss_b, said_b) = outcome(0), outcome(1, error, 0.8)
    a = classifier(tmp_path / "a", [(loss_a, said_a)], ids=ids, class_names=["cat", "dog", "fox"])
    result = diff(load_run(a), load_run(classifier(tmp_path / "bb", [(loss_b, said_b)], ids=ids)))

    fixed, broken = (said_a != TARGETS) & (said_b == TARGETS), (said_a == TARGETS) & (said_b != TARGETS)
    assert (result.fixed, result.broken) == (ids[fixed].tolist(), ids[broken].tolist())
    assert result.p_value == pytest.approx(stats.binomtest(fixed.sum(), fixed.sum() + broken.sum()).pvalue)
    paired = stats.ttest_rel(loss_b, loss_a)
    assert result.loss_delta == pytest.approx((loss_b - loss_a).mean())
    assert result.loss_interval == pytest.approx(paired.confidence_interval())
    assert result.loss_p_value == pytest.approx(paired.pvalue)
    dog = result.by_class.set_index("target_name").loc["dog"]
    assert (dog["fixed"], dog["broken"]) == (fixed[TARGETS == 1].sum(), broken[TARGETS == 1].sum())


def test_epochs_and_caveats(tmp_path):
    a = classifier(tmp_path / "a", [outcome(0, loss=3), outcome(1), outcome(2, loss=2)])
    b = classifier(tmp_path / "b", [outcome(3), outcome(4, loss=2)])
    best, last = diff(a, b), diff(a, b, epoch="last")
    assert (best.epoch_a, best.epoch_b, last.epoch_a, last.epoch_b) == (1, 0, 2, 1)
    assert "not two recipes" in repr(best) and "not two recipes" in repr(last)
    assert "optimistic" in repr(best) and "optimistic" not in repr(last)
    assert diff(a, a, epoch=(0, 1)).loss_interval[1] < 0
    with pytest.raises(ValueError, match="no per-sample records for epoch 2"):
        diff(a, b, epoch=2)


def test_runs_of_one_name_are_told_apart(tmp_path):
    a, b = (load_run(classifier(tmp_path / name / "run", [outcome(0)])) for name in "ab")
    assert (diff(a, b).b, b.name) == ((tmp_path / "b" / "run").as_posix(), "run")


def test_a_run_against_itself(tmp_path):
    result = diff(*[classifier(tmp_path, [outcome(0)])] * 2)
    assert (result.fixed, result.broken, result.loss_interval, result.p_value) == ([], [], (0, 0), 1)


def test_the_delta_is_that_of_the_curves_under_class_weights(tmp_path):
    a, b = (load_run(classifier(tmp_path / f"{n}", [outcome(n)], weights=TARGETS * 4 + 1.0)) for n in (0, 1))
    assert diff(a, b).loss_delta == pytest.approx(b.best().value - a.best().value)


def test_only_shared_samples_count_and_repeats_count_once(tmp_path):
    a = classifier(tmp_path / "a", [outcome(0)])
    b = classifier(tmp_path / "b", [outcome(1)], ids=IDS % 150)
    result = diff(a, b)
    assert result.count == 150
    assert "Only the 150 samples in both" in repr(result) and "more than once" in repr(result)


@pytest.mark.filterwarnings("ignore::tb_losscurves.messages.LossCurvesWarning")
def test_a_nan_loss_is_not_hidden(tmp_path):
    losses, predictions = outcome(1)
    losses[5] = math.nan
    result = diff(
        classifier(tmp_path / "a", [outcome(0)]), classifier(tmp_path / "b", [(losses, predictions)])
    )
    assert math.isnan(result.loss_delta)
    assert "b has 1 non-finite" in repr(result)
    assert result.by_class["loss_delta"].isna().sum() == 1


def test_regression_on_a_phase_that_only_the_last_epoch_has(tmp_path):
    targets = np.random.default_rng(0).random((50, 2))
    for name, miss in (("a", 0.2), ("b", 0.1), ("other", 0.1)):
        y = targets + (name == "other")
        with quiet_logger(tmp_path / name, task="regression") as log:
            for epoch in range(2):
                log.add_batch("val", np.array([1.0 + epoch]))
                if epoch:
                    log.add_batch("query", miss * targets, y + miss, y, ids=range(50))
                log.end_epoch()
    result = diff(tmp_path / "a", tmp_path / "b", "query")
    assert (result.epoch_a, result.fixed, result.error_a) == (1, [], None)
    assert result.p_value == result.loss_p_value < 1e-6
    with pytest.raises(ValueError, match="saw different data"):
        diff(tmp_path / "a", tmp_path / "other", "query")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ids": None}, "has no sample ids"),
        ({"targets": np.roll(TARGETS, 1)}, "saw different data: 300 of 300"),
        ({"ids": IDS + 1000}, "share no sample ids"),
        ({"ids": IDS.astype(str)}, "integer sample ids and the other strings"),
    ],
)
def test_refusals(tmp_path, options, message):
    with pytest.raises(ValueError, match=message):
        diff(classifier(tmp_path / "a", [outcome(0)]), classifier(tmp_path / "b", [outcome(1)], **options))


def test_other_tools_runs_are_refused(tmp_path):
    with pytest.raises(ValueError, match="no per-sample records"):
        diff(*[write_curves(tmp_path, {"val_loss": [1]})] * 2)
