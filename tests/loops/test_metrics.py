"""The metrics against scikit-learn, and the monitor."""

import math

import numpy as np
import pytest
import torch
from pytest import approx
from sklearn import metrics as reference
from torch.nn import functional

from tb_losscurves import LossLogger, diff, leaderboard, load_run, load_runs
from tb_losscurves.messages import LossCurvesWarning
from tests.loops.helpers import NO_WARNINGS, closed
from tests.writing.test_devices import OnDevice

pytestmark = [NO_WARNINGS, pytest.mark.filterwarnings("ignore:y_pred contains classes")]
generator = torch.Generator().manual_seed(0)
ROWS = 60


def of_classes(scores, targets):
    scores, targets = scores.movedim(1, -1).flatten(0, -2).double(), targets.flatten()
    scores, targets = scores[targets >= 0], targets[targets >= 0]
    predictions, labels = scores.argmax(1), range(scores.shape[1])
    return {
        "top5_error": 1 - reference.top_k_accuracy_score(targets, scores, k=5, labels=labels),
        "accuracy": reference.accuracy_score(targets, predictions),
        "macro_f1": reference.f1_score(targets, predictions, average="macro"),
        "dice": reference.f1_score(targets, predictions, average="macro"),
        "miou": reference.jaccard_score(targets, predictions, average="macro"),
        "balanced_accuracy": reference.balanced_accuracy_score(targets, predictions),
        "perplexity": math.exp(functional.cross_entropy(scores, targets)),
    }


def of_values(outputs, targets):
    return {
        "rmse": reference.mean_squared_error(targets, outputs) ** 0.5,
        "mae": reference.mean_absolute_error(targets, outputs),
        "r2": reference.r2_score(targets, outputs),
    }


def case(name):
    """A loss, outputs, targets, and the metrics' values."""
    if name in ("classes", "pixels"):
        shape = (ROWS,) if name == "classes" else (ROWS, 3, 4)
        scores = torch.randn(ROWS, 8, *shape[1:], generator=generator)
        targets = torch.randint(8, shape, generator=generator)
        targets.view(-1)[::7] = -100
        expected = of_classes(scores, targets)
        if name == "classes":
            kept = targets >= 0
            chances = scores[kept].double().softmax(1)
            expected["auc"] = reference.roc_auc_score(targets[kept], chances, multi_class="ovr")
        return functional.cross_entropy, scores, targets, expected
    if name in ("binary", "multilabel"):
        shape = (ROWS,) if name == "binary" else (ROWS, 4)
        scores = torch.randn(shape, generator=generator).round(decimals=1)  # with ties
        targets = (scores + torch.randn(shape, generator=generator) > 0).float()
        expected = {
            "auc": reference.roc_auc_score(targets, scores),
            "macro_f1": reference.f1_score(targets, scores > 0, average="macro"),
            "miou": reference.jaccard_score(targets, scores > 0, average="macro"),
        }
        return functional.binary_cross_entropy_with_logits, scores, targets, expected
    targets = torch.randn(ROWS, 3 if name == "values" else 40, generator=generator) + 100
    outputs = targets + torch.randn(targets.shape, generator=generator) / 2
    pooled = (outputs, targets) if name == "values" else (outputs.flatten(), targets.flatten())
    return functional.mse_loss, outputs, targets, of_values(*(each.double() for each in pooled))


CASES = {name: case(name) for name in ("classes", "pixels", "binary", "multilabel", "values", "wide values")}


@pytest.mark.parametrize("on_device", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_metrics_are_exact_over_the_pass(make_log, name, on_device):
    loss, outputs, targets, expected = CASES[name]
    log = make_log(metrics=list(expected))
    log.watch()
    for x, y in log.track(zip(outputs.split(7), targets.split(7), strict=True), "val"):
        loss(*(each.as_subclass(OnDevice) if on_device else each for each in (x, y)))
    found = log.end_epoch()["val"].metrics
    assert {metric: found[metric] for metric in expected} == approx(expected, rel=1e-5)
    run = closed(log)
    assert {metric: run.curve(metric, "val").values.item() for metric in expected} == approx(
        expected, rel=1e-5
    )


def test_a_metric_that_does_not_exist_or_does_not_apply_is_named(make_log, tmp_path):
    with pytest.raises(ValueError, match=r"metrics may hold.*macro_f1.*\['f1'\]"):
        LossLogger(tmp_path, metrics=["f1"])
    log = make_log(metrics=["rmse"])
    log.add_batch("val", [1.0], [[1.0, 0]], [0])
    with pytest.warns(LossCurvesWarning, match="scores, which give no rmse"):
        log.end_epoch()


def epochs(log, right_of_four, first_loss=9):
    """The loss falls all the way, whatever the accuracy does."""
    verdicts = []
    for number, right in enumerate(right_of_four):
        log.add_batch("train", [1.0])
        scores = np.eye(2)[[0] * right + [1] * (4 - right)]
        log.add_batch("valid", [float(first_loss - number)] * 4, scores, [0] * 4, ids=range(4))
        log.add_scalar("mAP/valid", right, log.epoch)
        verdicts.append(log.end_epoch().is_best)
    return verdicts


@pytest.mark.parametrize(
    "options",
    [
        {"monitor": "accuracy/val"},
        {"monitor": "top1_error/valid"},
        {"monitor": "val_accuracy"},
        {"monitor": "balanced_accuracy"},
        {"monitor": "mAP/valid"},
    ],
)
def test_the_monitor_decides_for_the_writer_and_the_readers(make_log, tmp_path, options):
    with make_log("a", **options) as log:
        assert epochs(log, [1, 3]) == [True, True]
    with make_log("a", resume=True, metrics=["balanced_accuracy"]) as log:  # it is stored
        assert epochs(log, [2], 5) == [False]
    with make_log("b", **options) as log:
        epochs(log, [2, 1], 1)
    runs = load_runs(tmp_path)
    assert runs["a"].best().epoch == 1 and leaderboard(runs).run.tolist() == ["a", "b"]
    assert diff(runs["a"], runs["b"]).loss_delta == approx(1 - 8)


def test_mode_overrides_the_direction(make_log):
    with make_log(monitor="val", mode="max") as log:
        assert epochs(log, [1, 1]) == [True, False]
    assert load_run(log.log_dir).best().value == 9


def test_a_scalar_logged_after_the_verdict_is_not_taken_for_the_next_models(make_log):
    log, verdicts = make_log(monitor="mAP"), []
    for epoch in range(3):
        log.add_batch("train", [1.0])
        verdicts.append(log.end_epoch().is_best)
        log.add_scalar("mAP", epoch, epoch)
    assert verdicts == [False] * 3


def test_a_monitor_that_never_appears_is_reported_after_the_first_evaluation(make_log):
    log = make_log(monitor="mPA/val")
    log.add_batch("train", [1.0]), log.end_epoch()
    log.add_batch("val", [1.0])
    with pytest.warns(LossCurvesWarning, match="'mPA/val' has not been logged"):
        assert not log.end_epoch().is_best
