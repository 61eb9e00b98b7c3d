"""Real logs from public repositories, which are not ours to ship. So this is no part of the usual tests.

EVENT_LOGS=FOLDER python -m pytest tests/reading/public_logs.py
"""

import os
from pathlib import Path

import pytest

from tb_losscurves import leaderboard, load_run, load_runs

# Each folder holds event files from this GitHub repository:
# torch-*, lightning-*  phlippe/saved_models
# tbx-add-scalars       lilei2333/cifar-10-by-resnet32
# keras-tf2-simple      lyhue1991/eat_tensorflow2_in_30_days
# keras-restarts        davidADSP/Generative_Deep_Learning_2nd_Edition
# yolo-classify         5PCD3/Weather-Prediction-Using-YOLOV8
LOGS = Path(os.environ["EVENT_LOGS"])


def kinds(run):
    return {finding.kind for finding in run.diagnose()}


@pytest.mark.parametrize(
    ("name", "value", "step", "epoch"),
    [
        ("torch-scalar-overfit", 1.0557, 10, 10),
        ("tbx-add-scalars", 0.229957, 103, 103),
        ("lightning-vit-overfit", 0.78406, 11933, 33),
        ("keras-tf2-simple", 0.164223, 1, 1),
        ("yolo-classify", 0.78237, 18, 18),
    ],
)
def test_best_validation_loss(name, value, step, epoch):
    (run,) = load_runs(LOGS / name).values()
    assert run.best()[:3] == (pytest.approx(value, rel=1e-5), step, epoch)
    assert not run.problems


@pytest.mark.parametrize("name", ["torch-scalar-overfit", "lightning-vit-overfit"])
def test_overfitting_begins_at_the_best_step(name):
    run = load_run(LOGS / name)
    assert [(finding.kind, finding.step) for finding in run.diagnose()] == [("overfitting", run.best().step)]


def test_runs_without_a_validation_loss_rank_by_accuracy():
    runs = load_runs(LOGS / "torch-4-architectures")
    table = leaderboard(runs)
    assert table["run"].tolist() == ["ResNet", "PreActResNet", "DenseNet", "GoogleNet"]
    assert table.attrs["note"] == "Ranked by highest val accuracy, since no run has a val loss."
    assert all(kinds(run) <= {"still_improving"} for run in runs.values())


def test_restarts_and_repeats():
    restarted = load_run(LOGS / "keras-restarts")
    assert restarted.curve("loss", "train").values.tolist() == [pytest.approx(2.2502, rel=1e-5)]
    assert (restarted.all_points["metric"] == "loss").sum() == 6
    repeated = load_run(LOGS / "yolo-classify")
    assert (len(repeated.curve("accuracy").values), len(repeated.curve("accuracy").superseded)) == (20, 1)
    assert not kinds(repeated)
