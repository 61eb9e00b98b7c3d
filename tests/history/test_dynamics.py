import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, log_softmax

from tb_losscurves.analysis.samples import labels
from tests.history.helpers import assert_dynamics, classified, dynamics_by_pandas, log_epochs, random_epochs

SAMPLERS = {
    "all": lambda rng, size: rng.permutation(size),
    "drop_last": lambda rng, size: rng.permutation(size)[3:],
    "two thirds": lambda rng, size: rng.permutation(size)[size // 3 :],
    "with replacement": lambda rng, size: rng.integers(size, size=size),
    "padded": lambda rng, size: np.append(rng.permutation(size)[2:], [0, 0, 5]),
    "short and long": lambda rng, size: rng.permutation(size)[: rng.choice([5, size])],
}
NAMES = {"indices": None, "hashes": lambda each: int(each) * -(10**12) + 5, "strings": "é/{}.jpg".format}


@pytest.mark.parametrize("size", [30, 3300])
@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("sampler", SAMPLERS)
def test_matches_pandas(tmp_path, sampler, name, size):
    epochs = random_epochs(size, choose=lambda rng: SAMPLERS[sampler](rng, size), name=NAMES[name])
    run = log_epochs(tmp_path, epochs, flush_every=4)
    assert_dynamics(run.dynamics("train"), dynamics_by_pandas(run.samples("train")))


@pytest.mark.parametrize(("size", "count"), [(70_000, 3), (500, 300)])
def test_matches_pandas_across_blocks(tmp_path, size, count):
    run = log_epochs(tmp_path, random_epochs(size, count, choose=lambda rng: rng.permutation(size)[9:]))
    assert_dynamics(run.dynamics("train"), dynamics_by_pandas(run.samples("train")))


def test_learning_and_forgetting_by_hand(tmp_path):
    margins = [[-1, 1, -1], [1, 1, -2], [-1, 1, 0], [2, 1, -1], [-1, 1, -1]]
    epochs = [classified([[each, 0] for each in row], [0, 0, 0], range(3)) for row in margins]
    table = log_epochs(tmp_path, epochs, first=10).dynamics("train")
    assert table["first_learned"].tolist() == [11, 10, pd.NA]
    assert table["forgotten"].tolist() == [2, 0, 0]
    assert table["never_learned"].tolist() == [False, False, True]
    assert table["mean_margin"].tolist() == [0, 1, -1]


def test_a_resumed_run_leaves_out_superseded_epochs(tmp_path):
    kept, again = random_epochs(), random_epochs()[::-1]
    log_epochs(tmp_path / "resumed", kept)
    resumed = log_epochs(tmp_path / "resumed", again[:2], first=3, resume=True)
    straight = log_epochs(tmp_path / "straight", kept[:3] + again[:2], flush_every=1)
    for question in ("samples", "dynamics", "suspects", "loss_quantiles"):
        pd.testing.assert_frame_equal(
            *(
                getattr(run, question)("train").drop(columns="step", errors="ignore")
                for run in (resumed, straight)
            )
        )


@pytest.mark.parametrize("earlier_ids", [None, [f"#{each}" for each in range(40)]])
def test_a_launch_without_comparable_ids_is_left_out(tmp_path, earlier_ids):
    epochs = random_epochs()
    log_epochs(tmp_path, [batch | {"ids": earlier_ids} for batch in epochs[:2]])
    run = log_epochs(tmp_path, epochs[2:], resume=True)
    assert set(run.dynamics("train")["visits"]) == {4}
    assert run.history("train", 3)["epoch"].tolist() == [2, 3, 4, 5]
    assert len(run.samples("train")) == 6 * 40


@pytest.mark.parametrize("size", [60, 2500])
def test_mixup_counts_only_visits_under_a_samples_own_label(tmp_path, monkeypatch, size):
    monkeypatch.setattr(labels, "_PENDING_VOTES", 10_000)
    rng = np.random.default_rng(0)
    own, epochs = rng.integers(30, size=size), []
    for _ in range(40):
        ids = rng.permutation(size)[2:]
        share, hard = rng.uniform(size=(len(ids), 1)), np.eye(30, dtype=np.float32)[own[ids]]
        soft = share * hard + (1 - share) * hard[::-1]
        logits = 5 * soft + rng.normal(size=soft.shape)
        losses = -(soft * log_softmax(logits, axis=1)).sum(1)
        epochs.append({"losses": losses, "outputs": logits, "targets": soft, "ids": ids})
    run = log_epochs(tmp_path, epochs, task="multiclass")
    rows = run.samples("train")
    expected = dynamics_by_pandas(rows[rows["target"] == own[rows["id"]]])
    assert_dynamics(run.dynamics("train"), expected.drop(columns=["confidence", "variability"]))
    assert run.suspects().sort_values("id")["target"].tolist() == own.tolist()


def test_a_corrected_label_starts_a_new_history(tmp_path):
    logits = 5 * np.eye(3)
    epochs = [classified(logits, [1, 1, 2], range(3))] * 4 + [classified(logits, [0, 1, 2], range(3))]
    run = log_epochs(tmp_path, epochs)
    assert run.dynamics("train")[["target", "visits"]].to_numpy().tolist() == [[0, 1], [1, 5], [2, 5]]
    assert run.estimate_wrong_labels() == 0


def test_non_finite_visits_are_counted_and_left_out_of_means(tmp_path):
    epochs = [{"losses": np.array(row), "ids": range(3)} for row in ([1, 2, np.nan], [3, np.inf, np.nan])]
    with pytest.warns(UserWarning):
        run = log_epochs(tmp_path, epochs)
    table = run.dynamics("train")
    np.testing.assert_array_equal(
        table[["mean_loss", "loss_std", "non_finite"]], [[2, 1, 0], [2, 0, 1], [np.nan, np.nan, 2]]
    )
    assert run.suspects()["id"][0] == 2


def test_thinned_storage_keeps_whole_histories(tmp_path):
    run = log_epochs(tmp_path, random_epochs(400), store_samples=0.25, store_every=2)
    table = run.dynamics("train")
    assert 80 < len(table) < 120
    assert set(table["visits"]) == {3}
    assert set(run.hardest("train")["epoch"]) == {4}
    assert len(run.suspects()) == len(table)


@pytest.mark.parametrize(
    "losses", [lambda batch: batch["losses"].mean(), lambda batch: 0.9 * batch["losses"] + 0.5]
)
def test_confidence_comes_from_margins_unless_the_loss_is_cross_entropy(tmp_path, losses):
    run = log_epochs(tmp_path, [batch | {"losses": losses(batch)} for batch in random_epochs()])
    rows = run.samples("train")
    expected = expit(rows["margin"]).groupby(rows["id"]).mean()
    np.testing.assert_allclose(run.dynamics("train")["confidence"], expected, rtol=1e-5)


def test_predicted_classes_without_scores(tmp_path):
    epochs = [
        {
            "losses": np.array([1.0, 2.0]),
            "outputs": np.array(row),
            "targets": np.array([0, 1]),
            "ids": ["a", "b"],
        }
        for row in ([0, 0], [1, 0])
    ]
    run = log_epochs(tmp_path, epochs)
    assert run.dynamics("train")[["error", "forgotten"]].to_numpy().tolist() == [[0.5, 1], [1, 0]]
    assert run.suspects()[["id", "target"]].to_numpy().tolist() == [["b", 1], ["a", 0]]


def test_dense_targets(tmp_path):
    targets = np.array([[0, 1, 2, -100], [0, 0, 0, 0]])
    epochs = [
        {
            "losses": np.ones((2, 4)) * [[1], [2]],
            "outputs": np.eye(3)[rows],
            "targets": targets,
            "ids": range(2),
        }
        for rows in ([[0, 1, 2, 0], [0, 0, 1, 1]], [[0, 1, 1, 0], [0, 0, 0, 1]])
    ]
    run = log_epochs(tmp_path, epochs)
    table = run.dynamics("train")
    np.testing.assert_allclose(table["error"], [1 / 6, 3 / 8])
    assert table["forgotten"].tolist() == [1, 0]
    assert table["never_learned"].tolist() == [False, True]
    assert list(run.suspects()) == ["id", "score", "target", "suggested"]
    assert run.suspects()["id"].tolist() == [1, 0]
