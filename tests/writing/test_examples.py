"""The examples, against values from plain PyTorch."""

import math

import pytest
from pytest import approx

from tb_losscurves import leaderboard, load_run, load_runs
from tests.helpers import ROOT, logged, run_python


def run_example(name, folder):
    return run_python(ROOT / "examples" / f"{name}.py", cwd=folder).stdout


def losses(run, phase):
    return run.curves.query("metric == 'loss' and phase == @phase").value.to_numpy()


@pytest.fixture(scope="module")
def linear_regression(tmp_path_factory):
    folder = tmp_path_factory.mktemp("example")
    run_example("linear_regression", folder)
    return folder / "runs"


def test_linear_regression(linear_regression):
    run, epochs = load_run(linear_regression / "linear_regression"), [0, 10, 20, 50, 90]
    assert losses(run, "train")[epochs] == approx(
        [0.312881, 0.197671, 0.089087, 0.041679, 0.027887], abs=1e-6
    )
    assert losses(run, "test")[epochs] == approx([0.481065, 0.346355, 0.217297, 0.099199, 0.064736], abs=1e-6)
    assert all(logged(run.folder.path, tag) for tag in ("fit/before", "fit/after", "predictions/test"))


def test_learning_rate_sweep(tmp_path):
    assert "validation data: 0.1" in run_example("learning_rate_sweep", tmp_path)
    runs = sorted(load_runs(tmp_path / "runs").values(), key=lambda run: run.hparams["lr"])
    assert [losses(run, "train")[-1] for run in runs] == approx(
        [49.624233, 43.562664, 43.300472, 73.211357], 1e-5
    )
    assert [losses(run, "val")[-1] for run in runs] == approx(
        [18.309517, 11.235517, 10.245585, 5.346235], 1e-5
    )
    assert all(logged(runs[-1].folder.path, tag) for tag in ("sweep/losses", "sweep/lines"))
    assert len(leaderboard(load_runs(tmp_path / "runs"))) == 4
    for run in runs:
        assert set(run.suspects().id[:6]) == {0, 50, 51, 52, 53, 54}


def test_loss_functions(tmp_path):
    run_example("loss_functions", tmp_path)
    runs = load_runs(tmp_path / "runs/loss_functions")
    squared, absolute = (runs[name].hardest("train", 4) for name in ("mse", "mae"))
    assert set(squared.id[:3]) == set(absolute.id[:3]) == {57, 58, 59}
    assert absolute.loss[3] < 0.5 < 3 < squared.loss[3]  # only the squared error spoils the other points
    by_name = runs["confidence"].samples("val").set_index("id").loss
    assert by_name["confident and wrong"] == approx(-math.log(0.01))
    calm, bold = (runs[name] for name in ("calibrated", "overconfident"))
    assert calm.best("top1_error").value == bold.best("top1_error").value
    assert bold.best().value > 2 * calm.best().value
    assert "overfitting" in [finding.kind for finding in runs["overfitting"].diagnose()]


def test_vae(tmp_path):
    run_example("vae", tmp_path)
    run = load_run(tmp_path / "runs/vae")
    total, reconstruction, kl = (
        run.curve(name, "val").values for name in ("loss", "loss.reconstruction", "loss.kl")
    )
    assert total == approx(reconstruction + kl) and total[-1] < total[0] / 2
    samples = run.samples("train", 0)
    assert samples.loss.tolist() == approx(
        (samples["loss.reconstruction"] + samples["loss.kl"]).tolist(), rel=1e-5
    )
