import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

from examples.fashion_mnist import flip_labels
from tb_losscurves import load_runs
from tests.history.helpers import classified, log_epochs, random_epochs
from tests.loops.helpers import closed


def train_on_blobs(noise, rate, classes=6, samples=3000, epochs=10, smoothing=0.0):
    """Real training on overlapping clusters, in which classes 2n and 2n + 1 look alike."""
    torch.manual_seed(0)
    centres = torch.randn(classes // 2, 16).repeat_interleave(2, 0) + 0.7 * torch.randn(classes, 16)
    truth = torch.randint(classes, (samples,))
    inputs = centres[truth] + torch.randn(samples, 16)
    labels = flip_labels(truth, rate, noise, tuple(each | 1 for each in range(classes)))
    if noise == "annotator":
        labels = torch.cdist(inputs + 1.5 * torch.randn(samples, 16), centres).argmin(1)
    model = nn.Sequential(nn.Linear(16, 64), nn.ReLU(), nn.Linear(64, classes))
    optimizer = torch.optim.Adam(model.parameters(), 5e-3)
    batches = []
    for _ in range(epochs):
        for rows in torch.randperm(samples).split(128):
            optimizer.zero_grad()
            nn.functional.cross_entropy(
                model(inputs[rows]), labels[rows], label_smoothing=smoothing
            ).backward()
            optimizer.step()
        outputs = model(inputs).detach()
        losses = nn.functional.cross_entropy(outputs, labels, reduction="none", label_smoothing=smoothing)
        batches.append({"losses": losses, "outputs": outputs, "targets": labels, "ids": range(samples)})
    return batches, truth.numpy()


def average_precision(ranked, truth):
    hits = (ranked["target"] != truth[ranked["id"]]).to_numpy()
    return np.mean(np.arange(1, hits.sum() + 1) / (np.flatnonzero(hits) + 1))


@pytest.mark.parametrize(
    ("noise", "options", "least", "gain"),
    [
        ("uniform", {}, 0.9, -0.01),
        ("uniform", {"smoothing": 0.1}, 0.9, -0.01),
        ("uniform", {"classes": 120, "samples": 12_000}, 0.9, -0.02),
        ("next", {}, 0.95, 0.01),
        ("look-alike", {}, 0.95, 0.1),
    ],
)
def test_finds_changed_labels(tmp_path, noise, options, least, gain):
    batches, truth = train_on_blobs(noise, 0.1, **options)
    run = log_epochs(tmp_path, batches)
    suspects = run.suspects()
    by_margin = average_precision(run.dynamics("train").sort_values("mean_margin"), truth)
    assert average_precision(suspects, truth) > max(least, by_margin + gain)
    assert 0.07 < run.estimate_wrong_labels() / len(truth) < 0.135
    assert suspects["score"].is_monotonic_decreasing
    assert sorted(suspects["id"]) == list(range(len(truth)))
    top, bottom = suspects.head(100), suspects.tail(100)
    assert (top["suggested"] == truth[top["id"]]).mean() > 0.7
    assert (bottom["suggested"] == bottom["target"]).all()


def test_clean_data_has_a_small_estimate(tmp_path):
    run = log_epochs(tmp_path, train_on_blobs("uniform", 0)[0])
    misclassified = run.by_class("train")["wrong"].sum()
    assert run.estimate_wrong_labels() < min(30, misclassified / 4)


def test_diverged_epochs_do_not_spoil_the_ranking(tmp_path):
    batches, truth = train_on_blobs("next", 0.1)
    labels, noise = batches[0]["targets"], np.random.default_rng(0).normal(size=(3000, 6))
    spoilt = [classified(noise * scale, labels, range(3000)) for scale in (1e4, np.nan)]
    with pytest.warns(UserWarning):
        diverged = log_epochs(tmp_path / "diverged", batches + spoilt)
    healthy = log_epochs(tmp_path / "healthy", batches)
    assert average_precision(diverged.suspects(), truth) > average_precision(healthy.suspects(), truth) - 0.01


@pytest.mark.parametrize("size", [300, 2500])
def test_the_ranking_does_not_depend_on_how_epochs_share_files(tmp_path, size):
    epochs = random_epochs(size, 12, choose=lambda rng: rng.integers(size, size=size), name=str)
    one, other = (log_epochs(tmp_path / str(every), epochs, flush_every=every) for every in (1, 5))
    pd.testing.assert_frame_equal(one.suspects(), other.suspects(), check_exact=True)


@pytest.mark.parametrize("size", [5, 2500])
def test_the_suggestion_is_the_rival_of_most_epochs(tmp_path, size):
    epochs = []
    for rival in (2, 3, 2, 2, 1):
        logits = 6 * np.eye(4)[[rival] + [0] * (size - 1)]
        epochs.append(classified(logits, [0] * size, range(size)))
    assert log_epochs(tmp_path, epochs).suspects()[["id", "suggested"]].iloc[0].tolist() == [0, 2]


@pytest.mark.parametrize("as_probabilities", [False, True])
def test_binary(tmp_path, as_probabilities):
    logits = torch.linspace(-6, 6, 200)
    targets = (logits > 0).float()
    targets[[3, 190]] = 1 - targets[[3, 190]]
    losses = nn.functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")
    outputs = logits.sigmoid() if as_probabilities else logits
    batch = {"losses": losses, "outputs": outputs, "targets": targets, "ids": range(200)}
    suspects = log_epochs(tmp_path / "told", [batch], task="binary").suspects()
    assert suspects[["id", "target", "suggested"]].head(2).to_numpy().tolist() == [[3, 1, 0], [190, 0, 1]]
    untold = log_epochs(tmp_path / "untold", [batch]).suspects()
    assert untold["id"].head(2).tolist() == [3, 190]
    assert untold["suggested"].isna().all()


def test_the_outliers_of_the_learning_rate_example_come_first_at_every_rate(tmp_path):
    example = Path(__file__).parents[2] / "examples" / "learning_rate_sweep.py"
    subprocess.run([sys.executable, example, "--log-dir", tmp_path], check=True)
    runs = load_runs(tmp_path)
    assert len(runs) == 4
    for run in runs.values():
        suspects = run.suspects()
        assert set(suspects["id"].head(6)) == {0, 50, 51, 52, 53, 54}
        assert suspects.set_index("id")["suggested"][0] == pytest.approx(10, abs=0.2)
        assert (run.estimate_wrong_labels("train"), run.estimate_wrong_labels("val")) == (6, 0)


def regression(predictions, targets):
    losses = (predictions - targets) ** 2
    return {"losses": losses, "outputs": predictions, "targets": targets, "ids": range(len(targets))}


def test_each_output_is_judged_on_its_own_scale(tmp_path):
    rng = np.random.default_rng(0)
    truth = rng.normal(size=(300, 2)) * [1000, 0.01]
    targets = truth + rng.normal(size=(300, 2)) * [50, 0.0005]
    targets[7, 1] += 0.02
    targets[9, 0] = np.nan
    with pytest.warns(UserWarning):
        run = log_epochs(
            tmp_path, [regression(truth * fit, targets) for fit in (0.2, 0.6)], task="regression"
        )
    suspects = run.suspects()
    assert suspects["id"][suspects["likely_wrong"]].tolist() == [9, 7]
    assert suspects["suggested"][1][1] == pytest.approx(truth[7, 1], abs=0.001)


def test_augmented_targets_and_exact_fits_are_not_outliers(tmp_path):
    values = (np.linspace(1, 3, 100) * np.random.default_rng(0).choice([-1, 1], (4, 100))).astype(np.float32)
    run = log_epochs(
        tmp_path, [regression(each * np.float32(0.3), each) for each in values], task="regression"
    )
    assert run.estimate_wrong_labels() == 0


@pytest.mark.parametrize("offset", [0, 10_000])
def test_noise_that_grows_with_the_target_is_not_taken_for_outliers(tmp_path, offset):
    rng = np.random.default_rng(0)
    truth = np.exp(rng.normal(size=2000))
    truth[0] = 0.5
    targets = truth * (1 + 0.2 * rng.normal(size=2000))
    targets[0] += 2
    suspects = log_epochs(
        tmp_path, [regression(truth + offset, targets + offset)], task="regression"
    ).suspects()
    assert suspects["id"][0] == 0
    assert 1 <= suspects["likely_wrong"].sum() < 6


def test_a_barely_trained_model_accuses_few_labels(tmp_path):
    run = log_epochs(tmp_path, train_on_blobs("uniform", 0, classes=40, samples=1000, epochs=1)[0])
    assert run.by_class("train")["wrong"].sum() > 500
    assert run.estimate_wrong_labels() < 10


@pytest.mark.parametrize("batch_size", [16, 100, 600])
def test_clean_easy_data_has_no_wrong_labels(log, batch_size):
    torch.manual_seed(batch_size)
    inputs, model = torch.randn(600, 8), nn.Linear(8, 4)
    labels, optimizer = inputs[:, :4].argmax(1), torch.optim.SGD(model.parameters(), 0.3)
    for _ in range(30):
        for ids in torch.randperm(600).split(batch_size):
            losses = nn.functional.cross_entropy(outputs := model(inputs[ids]), labels[ids], reduction="none")
            optimizer.zero_grad(), losses.mean().backward(), optimizer.step()
            log.add_batch("train", losses, outputs, labels[ids], ids=ids)
        log.end_epoch()
    run = closed(log)
    assert run.estimate_wrong_labels() <= 3
    assert run.dynamics("train").set_index("id")["mean_loss"][run.suspects()["id"][0]] > 0.5


def test_mistakes_that_crowd_among_the_hard_samples_are_counted(tmp_path):
    """As people's do: an annotator sees each sample through noise of their own."""
    batches, truth = train_on_blobs("annotator", 0, classes=10, samples=8000)
    flagged = log_epochs(tmp_path, batches).suspects().sort_values("id")["likely_wrong"].to_numpy()
    wrong = batches[0]["targets"].numpy() != truth
    assert 2 * (flagged & wrong).sum() / (flagged.sum() + wrong.sum()) > 0.7
