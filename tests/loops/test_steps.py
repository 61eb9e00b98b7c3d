"""Curves by step, several validations in an epoch, and loops without epochs."""

import itertools
import math
import time

import pytest
import torch
from pytest import approx
from torch import nn
from torch.nn.functional import cross_entropy

from tb_losscurves import leaderboard, load_run
from tb_losscurves.messages import LossCurvesWarning
from tests.helpers import logged
from tests.loops.helpers import NO_WARNINGS, ROWS, X, Y, closed, loader, model_and_optimizer, update

pytestmark = NO_WARNINGS


def points(curve):
    return dict(zip(curve.steps.tolist(), curve.values.tolist(), strict=True))


def validate(log, value, batches=None):
    for x, _ in log.track(batches or loader(), "val"):
        log.add_batch("val", torch.full((len(x),), float(value)))


def test_steps_reach_the_disk_during_the_first_epoch_without_a_flush(log):
    deadline = time.monotonic() + 60
    for _ in log.track(itertools.count(), "train"):
        log.add_batch("train", [float(log.step)])
        time.sleep(0.02)
        if len(seen := logged(log.log_dir, "step_loss/train")) > 20 or time.monotonic() > deadline:
            break
    assert len(seen) > 20 and all(step == value.simple_value for step, value in seen)


def test_every_step_has_its_own_point(log):
    values = [1.0] * 12_000
    values[10_500], values[11_000] = 90.0, math.nan
    for value in values:
        log.add_batch("train", [value])
    with pytest.warns(LossCurvesWarning, match="nan"):
        log.end_epoch()
    curve = closed(log).curve("step_loss", "train")
    assert curve.steps.tolist() == list(range(1, 12_001)) and curve.values.tolist() == approx(
        values, nan_ok=True
    )


def test_an_optimizer_gives_the_steps_its_rate_and_the_unscaled_norm(log):
    (model, optimizer), scaler, own = model_and_optimizer(0.1), torch.amp.GradScaler("cpu"), []
    log.watch(), log.watch(optimizer)
    twin, window = nn.Linear(5, 5), []
    for x, y in log.track(loader(4), "train"):
        window.append((x, y))
        scaler.scale(cross_entropy(model(x), y) / 2).backward()
        if len(window) == 2:
            twin.load_state_dict(model.state_dict()), twin.zero_grad()
            with torch.enable_grad():
                parts = [-twin(x).log_softmax(1)[range(len(y)), y] for x, y in window]
                gradients = torch.autograd.grad(
                    sum(part.mean() for part in parts) / 2, list(twin.parameters())
                )
            optimizer.param_groups[0]["lr"] /= 2
            norm = torch.cat([each.flatten() for each in gradients]).norm().item()
            own.append((torch.cat(parts).mean().item(), optimizer.param_groups[0]["lr"], norm))
            scaler.step(optimizer), scaler.update(), optimizer.zero_grad(), window.clear()
    assert log.step == 3
    run = closed(log)
    for metric, expected in zip(("step_loss", "lr", "grad_norm"), zip(*own, strict=True), strict=True):
        assert points(run.curve(metric, "train")) == approx(dict(enumerate(expected, 1)), rel=1e-5)
    assert run.samples("train").step.value_counts().to_dict() == {1: 8, 2: 8, 3: 7}


@pytest.mark.parametrize("logs_first", [True, False])
def test_add_batch_before_or_after_the_update_is_at_the_same_step(log, logs_first):
    _, optimizer = model_and_optimizer()
    log.watch(optimizer)
    for value in (5.0, 6.0, 7.0):
        calls = [lambda value=value: log.add_batch("train", [value]), optimizer.step]
        [call() for call in calls[:: 1 if logs_first else -1]]
    assert points(closed(log).curve("step_loss", "train")) == {1: 5, 2: 6, 3: 7}


def test_each_validation_is_a_point_and_the_epoch_has_the_last(log):
    values = iter([9, 8, 2, 7, 6, 5, 4])
    validate(log, next(values))
    for _ in range(2):
        for x, _ in log.track(loader(6), "train"):
            log.add_batch("train", x[:, 0])
            if log.step % 2 == 0:
                validate(log, next(values))
        validate(log, next(values))  # as for an averaged model
        summary = log.end_epoch()
    assert (summary.is_best, summary.since_best, summary["val"].count) == (False, 4, ROWS)
    run = closed(log)
    curve = run.curve("step_loss", "val")
    assert (curve.steps.tolist(), curve.values.tolist()) == ([0, 2, 4, 4, 6, 8, 8], [9, 8, 2, 7, 6, 5, 4])
    assert (
        points(run.curve("loss", "val"))
        == {0: 7, 1: 4}
        == run.samples("val").groupby("epoch").loss.mean().to_dict()
    )
    assert run.best()[:3] == (2, 4, 0) and leaderboard(run).best.item() == 2
    assert [step for step, _ in logged(log.log_dir, "step_loss/val")] == curve.steps.tolist()


def test_an_epoch_takes_a_validation_from_its_middle(log):
    for number, (x, _) in enumerate(log.track(loader(), "train"), 1):
        log.add_batch("train", x[:, 0])
        if number == 2:
            validate(log, 3)
            assert str(log.end_phase("val")) == "step 2 | val loss 3 | best"
    assert log.end_epoch(7)["val"].loss == 3
    run = closed(log)
    assert (points(run.curve()), run.samples("val").epoch.tolist()) == ({7: 3}, [7] * ROWS)


def steps_without_epochs(log, last, values):
    verdicts = []
    while True:
        for x, y in log.track(loader(), "train"):
            log.add_batch("train", cross_entropy(x, y, reduction="none"), x, y)
            if log.step % 4 == 0:
                validate(log, next(values))
                verdicts.append((summary := log.end_phase("val")).is_best or summary.since_best)
            if log.step == last:
                return verdicts


def test_a_loop_without_epochs_and_its_resumption(make_log):
    with make_log() as log:
        assert steps_without_epochs(log, 13, iter([3, 1, 2])) == [True, True, 1]
    with make_log(resume=True) as log:
        assert log.step == 13 and steps_without_epochs(log, 20, iter([1.5, 0.5])) == [2, True]
    run = load_run(log.log_dir)
    assert points(run.curve("loss", "val")) == {4: 3, 8: 1, 12: 2, 16: 1.5, 20: 0.5}
    assert run.curve("loss", "train").steps.tolist() == list(range(1, 21)) and run.curves.epoch.isna().all()
    assert (run.best().place, leaderboard(run).best_epoch.isna().all()) == ("step 20", True)
    assert run.samples("train").groupby("epoch").size().tolist() == [23, 23, 15, 23, 10]
    assert len(run.dynamics("train")) == len(run.suspects()) == ROWS


def test_resuming_from_an_older_checkpoint_takes_back_the_later_steps(make_log):
    with make_log() as log:
        steps_without_epochs(log, 13, iter([3, 2, 1]))
    with make_log(resume=True) as log:
        log.step = 8
        assert steps_without_epochs(log, 12, iter([1.5])) == [True]
    run = load_run(log.log_dir)
    assert points(run.curve()) == {4: 3, 8: 2, 12: 1.5} and run.curve("loss", "train").steps[-1] == 12


def test_end_phase_at_a_step_of_the_scripts_own(log):
    for step, value in ((100, 2.0), (200, 1.0)):
        log.add_batch("val", [value])
        assert log.end_phase("val", step).step == step
    with pytest.raises(ValueError, match="end_phase found no batches"):
        log.end_phase("test")
    assert points(closed(log).curve()) == {100: 2, 200: 1}


def test_a_loop_that_fetches_its_own_batches_and_scores_the_training_set(log):
    (model, optimizer), own = model_and_optimizer(0.1), []
    log.watch()
    for step in log.track(range(4), "train"):
        if step % 2 == 0:
            with torch.no_grad():
                for _ in log.track(range(2), "train"):
                    cross_entropy(torch.zeros(3, 4), Y[:3] % 4)
        parts = [cross_entropy(model(X[rows]), Y[rows]) / 3 for rows in torch.arange(21).split(7)]
        for part in parts:
            part.backward()
        optimizer.step(), optimizer.zero_grad()
        own.append(sum(parts).item())
    run = closed(log)
    assert run.curve("loss", "train").values.tolist() == approx(own)
    assert points(run.curve("loss", "train_eval")) == approx({0: math.log(4), 2: math.log(4)})


def test_the_steps_of_an_epoch_that_is_done_again_are_set_aside(make_log):
    def epoch(log, number, value):
        (
            log.add_batch("train", [value]),
            log.add_batch("train", [value]),
            validate(log, value),
            log.end_epoch(number),
        )

    with make_log() as log:
        epoch(log, 0, 3.0), epoch(log, 1, 1.0)
    with make_log(resume=True) as log:
        epoch(log, 1, 2.0)
    run = load_run(log.log_dir)
    assert run.curve("step_loss", "train").values.tolist() == [3, 3, 2, 2]
    assert run.curve("step_loss", "val").values.tolist() == [3, 2] and run.best().value == 2


def test_a_last_test_through_the_same_function_is_no_epoch_and_never_the_best(log):
    for value in (3, 2):
        log.add_batch("train", [1.0]), validate(log, value), log.end_epoch()
    validate(log, 1)
    run = closed(log)
    assert (points(run.curve()), run.best().value, points(run.curve("loss", "final_val"))) == (
        {0: 3, 1: 2},
        2,
        {2: 1},
    )


def test_a_second_stage_follows_the_first(log):
    with pytest.warns(LossCurvesWarning, match="numbered on from 3"):
        for stage in ([3, 1, 2], [4, 5]):
            for epoch, value in enumerate(stage):
                validate(log, value)
                summary = log.end_epoch(epoch)
    assert (summary.epoch, summary.since_best) == (4, 3)
    assert closed(log).curve().values.tolist() == [3, 1, 2, 4, 5]


def test_a_pass_without_a_loss_says_so_at_its_end_with_advice_that_fits(make_log):
    for name, watched, advice in [
        ("nothing", None, r"Call log\.watch\(\)"),
        ("criterion", [nn.MSELoss()], "criterion was not called"),
        ("everything", [], r"^(?!.*log\.watch).*add_batch\('val', None"),
    ]:
        log = make_log(name)
        log.watch(*watched) if watched is not None else None
        with pytest.warns(LossCurvesWarning, match=advice):
            list(log.track(loader(), "val"))


def test_training_on_copies_of_tracked_batches_is_named(log):
    (model, optimizer), batches = model_and_optimizer(), itertools.cycle(log.track(loader(), "train"))
    log.watch()
    with pytest.warns(LossCurvesWarning, match="outside any tracked batch"):
        for _ in range(3):
            for x, y in itertools.islice(batches, 4):
                update(optimizer, cross_entropy(model(x), y))
            log.end_epoch()
