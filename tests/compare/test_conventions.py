"""Other tools' logs are judged as their authors would judge them."""

import math

import numpy as np
import pytest

from tb_losscurves import leaderboard, load_run, load_runs
from tb_losscurves.cli import main
from tests.reading.helpers import append, log_losses, quiet_logger, scalar, write_curves

EPOCHS = np.arange(25)
FALLING, TURNING = 1.2 * 0.85**EPOCHS, 0.4 + 0.03 * abs(EPOCHS - 8)


def findings(folder):
    return {finding.kind: finding for finding in load_run(folder).diagnose()}


def launch(folder, number, events):
    timed = [scalar(*event, wall_time=1000.0 * number + place) for place, event in enumerate(events)]
    append(folder, timed, f"events.out.tfevents.{1700000000 + number}.host")


@pytest.mark.parametrize("tag", ["val_loss/dataloader_idx_0", "eval/news_loss", "loss/val_news"])
def test_every_validation_loss_counts(tmp_path, tag):
    write_curves(tmp_path / "runs/memorises", {"train/loss": FALLING / 9, tag: TURNING})
    write_curves(tmp_path / "runs/learns", {"train/loss": FALLING, tag: FALLING + 0.1})
    assert leaderboard(tmp_path / "runs")["run"].tolist() == ["learns", "memorises"]
    assert "overfitting" in findings(tmp_path / "runs/memorises")
    write_curves(tmp_path / "nan", {"train/loss": FALLING, tag: np.where(EPOCHS < 20, FALLING, np.nan)})
    assert main(["check", str(tmp_path / "nan")]) == 1


@pytest.mark.parametrize(
    ("better", "worse"),
    [
        ({"loss": 8, "coco/bbox_mAP": 0.5}, {"loss": 1, "coco/bbox_mAP": 0.3}),
        ({"total_loss": 8, "bbox/AP": 50, "bbox/APs": 1}, {"total_loss": 1, "bbox/AP": 30, "bbox/APs": 2}),
        (
            {"episode_reward_max": 5, "episode_reward_mean": 4},
            {"episode_reward_max": 9, "episode_reward_mean": 1},
        ),
        ({"fold0-val_loss": 4, "fold1-val_loss": 4}, {"fold0-val_loss": 3, "fold1-val_loss": 9}),
    ],
)
def test_the_metric_that_people_report_decides(tmp_path, better, worse):
    for name, levels in {"z_better": better, "a_worse": worse}.items():
        write_curves(tmp_path / name, {tag: [level] * 6 for tag, level in levels.items()})
    assert leaderboard(tmp_path)["run"].tolist() == ["z_better", "a_worse"]


def test_the_best_checkpoint_scored_again_is_no_training_point(tmp_path):
    events = [
        (tag, step, values[step])
        for step in EPOCHS
        for tag, values in (("train/loss", FALLING), ("eval/loss", TURNING))
    ]
    launch(tmp_path, 1, [*events, ("eval/loss", 24, 0.399)])
    assert load_run(tmp_path).best().step == 8 and "overfitting" in findings(tmp_path)


def test_validation_logged_for_each_batch_is_judged_by_pass(tmp_path):
    events = []
    for epoch in range(6):
        events += [("train/loss", epoch * 40 + batch, 1.0) for batch in range(40)]
        events += [
            ("val/loss", epoch * 4 + batch, (6 - epoch) * share) for batch, share in enumerate([1, 1, 1, 0.2])
        ]
    launch(tmp_path, 1, events)
    assert load_run(tmp_path).best().value == pytest.approx(0.8)


def test_a_git_lfs_pointer_is_named(tmp_path):
    append(tmp_path, b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 40000\n")
    with pytest.raises(ValueError, match="Git LFS"):
        load_runs(tmp_path)


def test_a_restart_rewinds_every_curve_and_compare_says_so(tmp_path, capsys):
    killed = [("loss/train", epoch, 1.0) for epoch in range(17)] + [
        ("loss/val", 4, 3),
        ("loss/val", 9, 2),
        ("loss/val", 14, 0.5),
    ]
    launch(tmp_path, 1, sorted(killed, key=lambda event: event[1]))
    launch(tmp_path, 2, [("loss/train", epoch, 1.0) for epoch in (10, 11, 12)])
    assert (load_run(tmp_path).best().step, load_run(tmp_path).best().value) == (9, 2)
    main(["compare", str(tmp_path)])
    assert "set aside (1 of 3" in capsys.readouterr().out


def test_a_resumed_logger_takes_back_the_phases_that_it_has_not_reached(tmp_path):
    log_losses(tmp_path, [1] * 6, [6, 5, 4, 3, 2, 1])
    log_losses(tmp_path, [1], first_epoch=3, resume=True)
    assert load_run(tmp_path).best().epoch == 2


def test_a_step_that_starts_again_while_the_epoch_goes_on_continues_the_run(tmp_path):
    for number, epochs in enumerate([(0, 1, 2), (3, 4)], 1):
        steps = [(100 * (place + 1) - 1, epoch) for place, epoch in enumerate(epochs)]
        launch(
            tmp_path,
            number,
            [
                each
                for step, epoch in steps
                for each in (("val_loss", step, 9 - epoch), ("epoch", step, epoch))
            ],
        )
    curve = load_run(tmp_path).curve("loss", "val")
    assert (curve.epochs.tolist(), curve.values.tolist()) == ([0, 1, 2, 3, 4], [9, 8, 7, 6, 5])


@pytest.mark.parametrize(("slope", "is_serious"), [(3, False), (0, True)])
def test_a_policys_loss_may_wander_while_its_reward_climbs(tmp_path, slope, is_serious):
    steps = np.arange(100)
    loss = 0.03 - 0.04 * np.exp(-(((steps - 25) / 12) ** 2)) + 0.003 * np.sin(steps * 2.3)
    write_curves(tmp_path, {"train/loss": loss, "eval/mean_reward": slope * steps})
    assert any(finding.severity == "serious" for finding in findings(tmp_path).values()) == is_serious


def test_a_term_that_is_zero_by_design_is_no_fault(tmp_path):
    write_curves(tmp_path, {"train/loss": FALLING, "val/loss": FALLING, "val/aux_loss": 0 * FALLING})
    assert set(findings(tmp_path)) <= {"still_improving"}


def test_advice_quotes_real_values_and_knows_the_rate(tmp_path):
    write_curves(tmp_path / "steady", {"val_loss": FALLING, "lr": np.ones(25)})
    write_curves(tmp_path / "decayed", {"val_loss": FALLING, "lr": np.linspace(1, 0, 25)})
    steady = findings(tmp_path / "steady")["still_improving"].message
    assert f"to {FALLING[-1]:.4g} " in steady and "Train for longer" in steady
    assert not any("Train for longer" in each.message for each in findings(tmp_path / "decayed").values())


def test_a_finding_names_the_term_and_the_step(tmp_path):
    with quiet_logger(tmp_path) as log, pytest.warns(UserWarning):
        for epoch in range(6):
            for batch in range(3):
                kl = math.nan if (epoch, batch) >= (4, 1) else 0.1
                log.add_batch("train", {"fit": np.ones(4) / (1 + epoch), "kl": np.full(4, kl)})
            log.end_epoch()
    message = findings(tmp_path)["non_finite"].message
    assert "It began in kl." in message and "behind step 14." in message


def test_a_noisy_loss_by_step_does_not_hide_a_plateau(tmp_path):
    steps = np.arange(400)
    level = 0.1 + 2 * 0.9**steps
    noisy = level * np.random.default_rng(1).lognormal(0, 0.6, 400)
    write_curves(
        tmp_path, {"train/loss": noisy, "val/loss": dict(zip(range(19, 400, 20), level[19::20], strict=True))}
    )
    assert "plateau" in findings(tmp_path)
