"""Scripts written for SummaryWriter give the same runs with a LossLogger."""

import gc

import pandas as pd
import pytest
import torch
from torch.utils.tensorboard import SummaryWriter

from tb_losscurves import LossLogger, leaderboard, load_run, load_runs
from tb_losscurves.messages import LossCurvesWarning
from tests.helpers import classified, logged

pytestmark = pytest.mark.filterwarnings("error::tb_losscurves.messages.LossCurvesWarning")
VAL = [1, 0.6, 0.5, 0.7, 0.9, 1.2]


def two_writers(pattern):
    def script(writer, root):
        with writer(root / pattern.format("train")) as train, writer(root / pattern.format("val")) as val:
            for epoch, loss in enumerate(VAL):
                train.add_scalar("loss", 1 / (epoch + 1), epoch)
                val.add_scalar("loss", loss, epoch)

    return script


def purged_from(step):
    def script(writer, root):
        for first, purge_step in ((0, None), (step, step)):
            with writer(root / "run", purge_step=purge_step) as log:
                for number in range(first, first + 6):
                    log.add_scalars("accuracy", {"train": number / 10, "val": number / 20}, number)
                    log.add_scalar("loss/val", 1 / (number + 1) + (purge_step is None), number)

    return script


@pytest.mark.parametrize(
    "script",
    [two_writers("exp/{}"), two_writers("exp_{}"), two_writers("{}/exp"), purged_from(4), purged_from(0)],
)
def test_the_same_curves_and_verdicts(tmp_path, script):
    results = []
    for writer in (SummaryWriter, LossLogger):
        script(writer, tmp_path / writer.__name__)
        ((name, run),) = load_runs(tmp_path / writer.__name__).items()
        table = leaderboard(run).drop(columns="duration")
        results.append((name, run.curves.drop(columns="wall_time"), table))
    (stock_name, *stock), (name, *ours) = results
    assert name == stock_name
    for one, other in zip(stock, ours, strict=True):
        pd.testing.assert_frame_equal(one, other)


def test_a_val_writer_beside_a_logger_that_ends_epochs(make_log, tmp_path):
    with make_log("exp/train") as train, make_log("exp/val") as val:
        train.add_batch("train", [2.0], ids=[0])
        val.add_scalar("loss", 3, 0)
    runs = load_runs(tmp_path)
    assert (runs["exp/train"].samples("train").loss.item(), runs["exp/val"].best().value) == (2, 3)


@pytest.mark.parametrize(("purge_step", "epochs"), [(1, [3, 2]), (500, [3, 1, 0.5, 2])])
def test_purge_step_takes_back_the_epochs_that_tensorboard_drops(make_log, purge_step, epochs):
    with make_log() as log:
        for loss in (3, 1, 0.5):
            log.add_batch("val", [loss]), log.end_epoch()
    with make_log(purge_step=purge_step) as log:
        log.add_batch("val", [2])
        assert log.end_epoch().is_best == (purge_step == 1)
    assert load_run(log.log_dir).curve().values.tolist() == epochs


@pytest.mark.parametrize("store", ["disk", "s3"])
def test_a_helper_opens_the_folder_while_training_goes_on(request, tmp_path, store):
    folder = f"{request.getfixturevalue('s3_bucket') if store == 's3' else tmp_path}/run"
    with LossLogger(folder, hparams={"lr": 1}) as log:
        for epoch in range(2):
            log.add_batch("train", [1.0], ids=[0])
            with LossLogger(f"{folder}/", resume=True, hparams={"judge": "b"}) as helper:
                helper.add_scalar("mAP/val", epoch, epoch)
                helper.add_batch("val", [5.0], ids=[0])
                assert helper.end_epoch(epoch).is_best == (epoch == 0)
            log.add_batch("train", [3.0], ids=[1])
            assert log.end_epoch().epoch == epoch
    run = load_run(folder)
    assert run.curves.groupby(["metric", "phase"]).value.apply(list).to_dict() == {
        ("loss", "train"): [2, 2],
        ("loss", "val"): [5, 5],
        ("mAP", "val"): [0, 1],
        ("step_loss", "train"): [1, 3, 1, 3],
        ("step_loss", "val"): [5, 5],
    }
    assert run.samples("train").loss.tolist() == [1, 3, 1, 3] and run.hparams == {"lr": 1, "judge": "b"}


def test_a_cell_run_again_drops_the_epoch_that_it_left_open(tmp_path):
    for loss in (1.0, 2.0):
        log = LossLogger(tmp_path, resume=True)
        gc.collect()
        log.add_batch("val", [loss]), log.end_epoch()
        log.add_batch("val", [9.0])
    log.close()
    assert load_run(tmp_path).curve().values.tolist() == [1, 2, 9]


def test_a_closed_logger_that_was_used_again_locks_nobody_out(make_log):
    first = make_log(resume=True)
    first.close(), first.add_scalar("x", 1, 0)
    with make_log(resume=True) as second:
        second.add_scalar("x", 2, 1)
    assert load_run(first.log_dir).curves.value.tolist() == [1, 2]


def test_pictures_and_histograms_under_the_loggers_tags_survive_too(make_log):
    for launch in range(2):
        with make_log(resume=True, figure_every=1) as log:
            if not launch:
                log.add_image("predictions/val", torch.ones(3, 2, 2), 50)
                log.add_histogram("top1_error/val", torch.arange(4.0), 50)
            log.add_batch("val", *classified()), log.end_epoch()
            with pytest.warns(LossCurvesWarning, match="sample_loss/val/script"):
                log.add_histogram("sample_loss/val", torch.arange(4.0), 50 + launch)
    expected = {
        "predictions/val": [50],
        "predictions/val/epoch": [0, 1],
        "top1_error/val": [50],
        "top1_error/val/epoch": [0, 1],
        "sample_loss/val": [0, 1],
        "sample_loss/val/script": [50, 51],
    }
    assert {tag: [step for step, _ in logged(log.log_dir, tag)] for tag in expected} == expected
    assert len(load_run(log.log_dir).curve("top1_error").values) == 2
