"""Real logs from public repositories, where a copy lies beside the checkout or EVENT_LOGS names one."""

import os
from pathlib import Path

import pytest

from tb_losscurves import leaderboard, load_run, load_runs

LOGS = Path(os.environ.get("EVENT_LOGS", Path(__file__).parents[3] / "shared" / "event-logs"))
pytestmark = pytest.mark.skipif(not LOGS.is_dir(), reason="the public logs are not here")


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
