"""Terms, totals and predictions that the script gives by hand."""

import pytest
import torch
from pytest import approx
from torch.nn.functional import cross_entropy

from tests.loops.helpers import NO_WARNINGS, ROWS, X, Y, closed, loader

pytestmark = NO_WARNINGS
LOSSES = cross_entropy(X, Y, reduction="none")
ERROR = (X.argmax(1) != Y).double().mean().item()


def test_a_dicts_terms_add_up_and_each_gets_a_curve(log):
    for ids in torch.arange(ROWS).split(5):
        log.add_batch(
            "train", {"decay": 0.5, "ce": LOSSES[ids], "size": X[ids].abs()}, X[ids], Y[ids], ids=ids
        )
    train, terms = (
        log.end_epoch()["train"],
        {"ce": LOSSES.mean().item(), "decay": 0.5, "size": X.abs().mean().item()},
    )
    assert (train.loss, train.terms, train.top1_error) == (approx(sum(terms.values())), approx(terms), ERROR)
    run = closed(log)
    assert run.curve("loss.ce", "train").values.tolist() == approx([terms["ce"]])
    assert run.curve("step_loss.decay", "train").values.tolist() == [0.5] * 5
    samples = run.samples("train")
    assert (
        samples.loss.tolist() == approx((LOSSES + X.abs().mean(1) + 0.5).tolist())
        and "loss.decay" not in samples
    )
    assert samples["loss.ce"].tolist() == approx(LOSSES.tolist())


def test_the_entry_named_loss_is_the_total(log):
    log.add_batch("train", {"a": [1.0, 3], "loss": [10.0, 20]})
    train = log.end_epoch()["train"]
    assert (train.loss, train.terms) == (15, {"a": 2})


@pytest.mark.parametrize("terms", [{}, {1: [1.0]}, {"a": [1.0], "b": [1.0, 2]}, {"a": "text"}])
def test_a_bad_dict_is_refused(log, terms):
    with pytest.raises((ValueError, TypeError)):
        log.add_batch("train", terms)


def test_predictions_without_a_loss_decide_the_best_by_their_error(log):
    verdicts = []
    for loss, scores in [(3, -X), (2, torch.eye(5)[Y]), (1, X)]:
        log.add_batch("train", [float(loss)])
        for _, y, ids in log.track(loader(5, X, Y, torch.arange(ROWS)), "val"):
            log.add_batch("val", None, scores[ids], y)
        verdicts.append((summary := log.end_epoch()).is_best)
    assert (verdicts, summary["val"].loss, summary["val"].top1_error) == ([True, True, False], None, ERROR)
    run = closed(log)
    assert (run.best().metric, run.best().epoch, run.find("loss", "val")) == ("top1_error", 1, None)
    assert run.samples("val", 2).prediction.tolist() == X.argmax(1).tolist()


def test_a_lone_number_sets_the_total_and_keeps_what_the_hooks_saw(log):
    log.watch()
    for x, y in log.track(loader(), "val"):
        log.add_batch("val", cross_entropy(x, y) + 2)
    val = log.end_epoch()["val"]
    assert (val.loss, val.top1_error, val.terms["other"]) == (
        approx(LOSSES.mean().item() + 2),
        ERROR,
        approx(2),
    )
    assert closed(log).samples("val").loss.tolist() == approx((LOSSES + 2).tolist())


def test_a_number_under_another_name_counts_by_the_tracked_batch(log):
    for x, _ in log.track(loader(), "train"):
        log.add_batch("generator", x.mean())
    generator = log.end_epoch()["generator"]
    assert (generator.loss, generator.count) == (approx(X.mean().item()), ROWS)


def test_some_batches_by_hand_lose_none_of_the_others(log):
    log.watch()
    expected = LOSSES.clone()
    for number, (x, y, ids) in enumerate(log.track(loader(5, X, Y, torch.arange(ROWS)), "train")):
        cross_entropy(x, y)
        if number % 2:
            expected[ids] = 7
            log.add_batch("train", expected[ids], x, y)
    assert log.end_epoch()["train"].loss == approx(expected.mean().item())
    assert closed(log).samples("train").loss.tolist() == approx(expected.tolist())


@pytest.mark.parametrize(("first", "second", "offset"), [({"a": 1.0}, {"b": 2.0}, 3), (1.0, 2.0, 1.5)])
def test_two_calls_on_one_batch_count_its_samples_once(log, first, second, offset):
    for x, y in log.track(loader(), "train"):
        log.add_batch("train", first), log.add_batch("train", second), log.add_batch("train", None, x, y)
    train = log.end_epoch()["train"]
    assert (train.loss, train.count, train.top1_error) == (approx(offset), ROWS, ERROR)
