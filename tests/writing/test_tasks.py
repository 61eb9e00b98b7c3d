import numpy as np
import pytest
import torch
from pytest import approx
from torch.nn import functional

from tb_losscurves import load_run
from tests.helpers import classified


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def share(flags):
    return approx(flags.double().mean().item())


def test_records_hold_the_rival_and_the_margin(log):
    logits = torch.tensor([[1.0, 5, 3], [4, 0, 1], [2, 2, 0], [2, 2, 0]])
    log.add_batch("val", [1, 2, 3, 4], logits, [1, 2, 0, 1], ids=[40, 30, 20, 10])
    log.close()
    table = next(load_run(log.log_dir).store.tables("val")).to_pydict()
    assert table["id"] == [10, 20, 30, 40]
    assert (table["rival"], table["margin"]) == ([0, 1, 0, 2], [0, 0, -3, 2])
    assert table["prediction"] == logits.argmax(1).flip(0).tolist()


def test_soft_targets_need_the_task(make_log):
    losses, logits, targets = classified()
    soft = 0.9 * functional.one_hot(targets) + 0.025
    for task, expected in [(None, None), ("multiclass", share(logits.argmax(1) != targets))]:
        log = make_log(str(task), task=task)
        log.add_batch("train", losses, logits, soft)
        assert log.end_epoch()["train"].top1_error == expected


def test_predicted_labels(log):
    log.add_batch("val", [1, 1, 1, 1], torch.tensor([0, 7, 2, 2]), torch.tensor([0, 1, 2, 3]))
    assert log.end_epoch()["val"].top1_error == 0.5


@pytest.mark.parametrize("shape", [(50,), (50, 1), (50, 7), (5, 1, 6, 6)])
@pytest.mark.parametrize("as_probabilities", [False, True])
def test_binary_and_multilabel(make_log, shape, as_probabilities):
    log = make_log(task="multilabel" if shape == (50, 7) else "binary")
    logits, targets = torch.randn(shape), torch.randint(2, shape).float()
    losses = functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")
    log.add_batch("train", losses, logits.sigmoid() if as_probabilities else logits, targets)
    result = log.end_epoch()["train"]
    assert (result.loss, result.top1_error) == (approx(losses.mean().item()), share((logits > 0) != targets))


def test_small_logits_are_not_taken_for_probabilities(make_log):
    log = make_log(task="binary")
    logits, targets = torch.tensor([0.1, 0.2, 0.3]), torch.ones(3)
    log.add_batch("train", functional.softplus(-logits), logits, targets)
    assert log.end_epoch()["train"].top1_error == 0


def test_an_ignored_binary_target_does_not_count(make_log):
    log = make_log(task="binary")
    log.add_batch("train", [1, 0], [2.0, 2], [1, -100])
    result = log.end_epoch()["train"]
    assert (result.loss, result.top1_error, result.count) == (1, 0, 1)


def test_zeros_and_ones_could_be_regression(log):
    log.add_batch("train", torch.rand(6), torch.rand(6), torch.randint(2, (6,)).float())
    assert log.end_epoch()["train"].top1_error is None


@pytest.mark.parametrize(("width", "kept"), [(1, True), (3, True), (6, True), (784, False)])
def test_regression_keeps_only_narrow_outputs(log, width, kept):
    outputs, targets = torch.randn(10, width), torch.randn(10, width)
    log.add_batch("val", (outputs - targets).square(), outputs, targets)
    assert log.end_epoch()["val"].loss == approx(functional.mse_loss(outputs, targets).item())
    log.close()
    samples = load_run(log.log_dir).samples("val")
    assert ("prediction" in samples) == kept
    if kept:
        assert np.array_equal(np.vstack(samples.prediction), outputs)


@pytest.mark.parametrize("classes_last", [False, True])
@pytest.mark.parametrize("reduction", ["none", "mean"])
@pytest.mark.parametrize("ignored", [-100, 0])
def test_tokens_of_varying_length(make_log, classes_last, reduction, ignored):
    log = make_log(ignore_index=None if ignored == -100 else ignored)
    seen = []
    for rows, length in [(4, 5), (3, 11), (2, 1)]:
        logits, targets = torch.randn(rows, length, 11), torch.randint(1, 11, (rows, length))
        targets[0, 2:] = ignored
        losses = functional.cross_entropy(
            logits.transpose(1, 2), targets, ignore_index=ignored, reduction=reduction
        )
        log.add_batch("train", losses, logits if classes_last else logits.transpose(1, 2), targets)
        seen.append((logits[targets != ignored], targets[targets != ignored]))
    logits, targets = map(torch.cat, zip(*seen, strict=True))
    result = log.end_epoch()["train"]
    assert result.loss == approx(functional.cross_entropy(logits, targets).item())
    assert (result.top1_error, result.count) == (share(logits.argmax(1) != targets), 9)


def test_pixels_that_the_criterion_ignored_need_no_option(log):
    logits, targets = torch.randn(3, 5, 8, 6), torch.randint(5, (3, 8, 6), dtype=torch.uint8)
    targets[:, :3], logits[0, 1:] = 255, 0  # and some ties
    losses = functional.cross_entropy(logits, targets.long(), ignore_index=255, reduction="none")
    log.add_batch("val", losses, logits, targets)
    result = log.end_epoch()["val"]
    assert result.loss == approx(losses[:, 3:].mean().item())
    assert result.top1_error == share((logits.argmax(1) != targets)[:, 3:])


def test_flattened_token_losses_are_regrouped(log):
    logits, targets = torch.randn(3, 4, 9), torch.randint(9, (3, 4))
    losses = functional.cross_entropy(logits.view(-1, 9), targets.view(-1), reduction="none")
    log.add_batch("train", losses, logits, targets, ids=range(3))
    log.close()
    assert load_run(log.log_dir).samples("train").loss.tolist() == approx(losses.view(3, 4).mean(1).tolist())


def test_in_batch_classes_may_shrink_with_the_last_batch(log):
    for rows in (4, 2):
        log.add_batch("train", torch.ones(rows), torch.eye(rows), torch.arange(rows))
    assert log.end_epoch()["train"].top1_error == 0
