"""The epoch's loss is what the criterion would give on all the samples as one batch."""

import gc
import math
import weakref

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from torch.nn import functional

from tb_losscurves import LossLogger, load_run
from tb_losscurves.messages import LossCurvesWarning
from tests.helpers import classified, logged


@pytest.fixture(scope="module")
def shared_log(tmp_path_factory):
    with LossLogger(tmp_path_factory.mktemp("run"), figure_every=0) as log:
        yield log


@given(
    sizes=st.lists(st.integers(1, 300), min_size=1, max_size=8),
    classes=st.sampled_from([2, 10, 5000]),
    weighted=st.booleans(),
    ignoring=st.booleans(),
    means=st.booleans(),
)
def test_batching_changes_nothing(shared_log, sizes, classes, weighted, ignoring, means):
    _, logits, targets = classified(sum(sizes), classes)
    if ignoring:
        targets[1::3] = -100
    weight = torch.linspace(0.2, 3, classes) if weighted else None
    for x, y in zip(logits.split(sizes), targets.split(sizes), strict=True):
        losses = functional.cross_entropy(x, y, weight, reduction="mean" if means else "none")
        weights = weight[y.clamp(min=0)] if weighted else None
        shared_log.add_batch("train", losses, x, y, weights=weights)
    result, counted = shared_log.end_epoch()["train"], targets != -100
    assert result.loss == approx(functional.cross_entropy(logits, targets, weight).item(), rel=1e-5)
    assert result.top1_error == approx((logits.argmax(1) != targets)[counted].double().mean().item())
    assert result.count == counted.sum()


def test_sums_are_float64(log):
    log.add_batch("train", torch.tensor([1e8] + [1.0] * 9999))
    assert log.end_epoch()["train"].loss == (1e8 + 9999) / 10_000


@pytest.mark.parametrize("value", [1e5, 1e-9])
def test_bfloat16_keeps_its_range(log, value):
    losses = torch.full((3,), value, dtype=torch.bfloat16)
    log.add_batch("train", losses)
    log.add_scalar("own", losses[0], 0)
    assert log.end_epoch()["train"].loss == losses[0].item()
    log.flush()
    assert logged(log.log_dir, "own")[0][1].simple_value == losses[0].item()


@pytest.mark.parametrize(
    "convert",
    [
        torch.Tensor.half,
        torch.Tensor.double,
        torch.Tensor.bfloat16,
        torch.Tensor.numpy,
        torch.Tensor.tolist,
        list,
    ],
)
def test_any_kind_of_number(log, convert):
    logits, losses = np.array([[2, 0], [1, 3], [0.5, 0.25]]), torch.tensor([0.5, 1, 3])
    log.add_batch("train", convert(losses), logits, [0, 1, 1])
    log.add_batch("plain", 0.25, logits.tolist(), np.array([0, 1, 1], np.uint8))
    summary = log.end_epoch()
    assert (summary["train"].loss, summary["plain"].loss) == (1.5, 0.25)
    assert summary["train"].top1_error == summary["plain"].top1_error == 1 / 3


def test_losses_of_several_values_count_by_element(log):
    short, long = torch.rand(4, 3), torch.rand(2, 9)
    log.add_batch("train", short, ids=range(4))
    log.add_batch("train", long, ids=[4, 5])
    assert log.end_epoch()["train"].loss == approx(torch.cat([short.flatten(), long.flatten()]).mean().item())
    log.close()
    assert load_run(log.log_dir).samples("train").loss.tolist() == approx(
        short.mean(1).tolist() + long.mean(1).tolist()
    )


def test_a_mask_as_weights_hides_what_it_masks(log):
    losses = torch.tensor([[1, 3, math.nan], [2, 9, 9]])
    log.add_batch("train", losses, weights=torch.tensor([[1, 1, 0], [1, 0, 0]]).bool())
    assert log.end_epoch()["train"].loss == 2


def test_a_squeezed_last_batch_of_one_is_a_sample(log):
    for outputs in torch.tensor([[1.0], [2], [6]]).split(2):
        outputs = outputs.squeeze()
        log.add_batch("train", outputs.abs(), outputs, torch.zeros_like(outputs))
    log.close()
    assert load_run(log.log_dir).samples("train").loss.tolist() == [1, 2, 6]


@pytest.mark.parametrize("classes", [3, 200_000])
def test_tensors_are_neither_kept_nor_changed(log, classes):
    losses, logits, targets = classified(8, classes)
    logits, ids, original = logits.requires_grad_() * 1, torch.arange(8), logits.detach().clone()
    expected = losses.tolist(), logits.argmax(1).tolist(), targets.tolist(), list(range(8))
    log.add_batch("train", losses, logits, targets, ids=ids)
    assert torch.equal(logits, original)
    for tensor in (losses, logits.data, targets, ids):
        tensor.zero_()
    alive = weakref.ref(logits)
    del logits
    gc.collect()
    assert alive() is None
    log.close()
    samples = load_run(log.log_dir).samples("train")
    assert tuple(samples[name].tolist() for name in ("loss", "prediction", "target", "id")) == expected


@pytest.mark.parametrize("bad", [math.nan, math.inf])
def test_a_non_finite_loss_is_shown_and_named_once(log, bad):
    with pytest.warns(LossCurvesWarning) as caught:
        for epoch in (3, 4):
            log.add_batch("train", [1.0, bad, 2.0], ids=["a", "b", "c"])
            summary = log.end_epoch(epoch)
    assert not math.isfinite(summary["train"].loss) and not summary.is_best
    (warning,) = caught
    assert all(part in str(warning.message) for part in ("'train'", "epoch 3", "['b']"))
    log.close()
    assert not math.isfinite(logged(log.log_dir, "loss/train")[0][1].simple_value)
    histogram = logged(log.log_dir, "sample_loss/train")[0][1].histo
    assert (histogram.num, histogram.sum, histogram.max) == (2, 3, 2)


def test_best_follows_validation_once_there_is_any(log):
    verdicts = []
    for train, val in [(5, None), (4, 3), (3, None), (2, 3.5), (9, 2), (1, 2)]:
        log.add_batch("train", [train])
        if val is not None:
            log.add_batch("valid", [val])
        verdicts.append(log.end_epoch().is_best)
    assert verdicts == [True, True, False, False, True, False]
    log.close()
    assert load_run(log.log_dir).hardest("val").loss.tolist() == [2]


def test_the_summary_is_one_line(log):
    log.add_batch("train", [0.5, 0.25], [[1.0, 0], [1, 0]], [0, 1])
    log.add_batch("val", [2])
    assert str(log.end_epoch(7)) == "epoch 7 | train loss 0.375, top-1 error 50.00% | val loss 2 | best"
    assert log.epoch == 8
