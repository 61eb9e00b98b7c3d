"""What stock TensorBoard is given."""

import argparse
import dataclasses
import enum
import io
from pathlib import Path

import matplotlib
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from tensorboard.compat.proto.summary_pb2 import HistogramProto
from torch.utils.tensorboard import SummaryWriter

from tb_losscurves import load_run
from tb_losscurves.analysis.confusion import count_confusions, most_confused
from tb_losscurves.figures.regression import regression_figure
from tb_losscurves.format.histogram import Histogram
from tests.helpers import classified, logged, run_code


def fill_histogram(proto, *parts):
    counted = Histogram()
    for part in parts:
        counted.add(part)
    if counted:
        counted.fill(proto)
    return bool(counted)


@given(st.lists(st.floats(width=32), min_size=1, max_size=200))
def test_histogram_buckets_hold_exactly_their_values(values):
    values, histogram = np.array(values, np.float32), HistogramProto()
    finite = values[np.isfinite(values)].astype(float)
    assert fill_histogram(histogram, *np.array_split(values, min(3, len(values)))) == bool(len(finite))
    if len(finite):
        limits = np.array(histogram.bucket_limit)
        assert (np.diff(limits) >= 0).all() and limits[-1] == histogram.max == finite.max()
        places = np.searchsorted(limits[:-1], finite, side="right")
        assert np.bincount(places, minlength=len(limits)).tolist() == list(histogram.bucket)
        assert (histogram.num, histogram.min) == (len(finite), finite.min())


@pytest.mark.parametrize("values", [np.r_[0, -0.0, np.logspace(-6, 3, 100_000)], np.linspace(-3, 1, 1000)])
def test_histogram_resolves_tails_and_negative_losses(values):
    histogram = HistogramProto()
    fill_histogram(histogram, values)
    assert max(histogram.bucket) < 0.07 * len(values) and len(histogram.bucket) < 400
    assert histogram.sum == pytest.approx(values.sum())


def test_hyperparameters_of_every_kind(make_log, tmp_path):
    @dataclasses.dataclass
    class Model:
        widths: tuple = (64, 32)
        activation: type = torch.nn.ReLU

    mode = enum.Enum("Mode", "FAST").FAST
    given = {
        "lr": np.float64(0.1),
        "model": Model(),
        "args": argparse.Namespace(data=Path("a"), amp=True, tag=None),
    }
    log = make_log(hparams=given | {"mode": mode, "seed": 2**63 + 1, "opaque": object()})
    log.close()
    assert load_run(log.log_dir).hparams == {
        "lr": 0.1,
        "model.widths": "[64, 32]",
        "model.activation": "ReLU",
        "args.data": "a",
        "args.amp": True,
        "args.tag": "None",
        "mode": "FAST",
        "seed": str(2**63 + 1),
        "opaque": "object",
    }
    assert len(list(tmp_path.rglob("*tfevents*"))) == 1


def test_inherited_methods_write_what_the_stock_writer_does(log, tmp_path):
    def use(writer):
        writer.add_scalar("mAP/val", 0.5, 3)
        writer.add_scalar(tag="new", scalar_value=torch.tensor(2.0), global_step=1, new_style=True)
        writer.add_histogram("weights", torch.arange(9.0), 1)
        writer.add_image("picture", torch.ones(3, 4, 4), 2)
        writer.add_text("note", "hello", 0)
        writer.add_pr_curve("pr", np.array([0, 1]), np.array([0.2, 0.9]), 0)
        writer.add_scalars("both/x", {"a": 1, "b": 2}, 4)
        writer.add_hparams({"lr": 1}, {"score": 3}, run_name="row")
        writer.add_embedding(torch.eye(3))
        writer.add_graph(torch.nn.Linear(2, 2), torch.ones(2))
        writer.close()
        writer.add_scalar("mAP/val", 0.75, 4)
        writer.close()

    stock = SummaryWriter(tmp_path / "stock")
    use(log), use(stock)
    assert isinstance(log, SummaryWriter)
    tags = [("", tag) for tag in ("mAP/val", "new", "weights", "picture", "note/text_summary", "pr")]
    for folder, tag in [*tags, ("both_x_b", "both/x"), ("row", "score")]:
        assert logged(Path(log.log_dir, folder), tag) == logged(Path(stock.log_dir, folder), tag) != []
    assert Path(log.get_logdir(), "00000/default/tensors.tsv").exists()


def drawn(log, tag="predictions/val"):
    return {
        step: Image.open(io.BytesIO(value.image.encoded_image_string))
        for step, value in logged(log.log_dir, tag)
    }


@pytest.mark.parametrize(("every", "epochs"), [(None, [0, 5]), (1, range(6)), (2, [0, 2, 4, 5]), (0, [])])
def test_which_epochs_get_a_figure(make_log, monkeypatch, every, epochs):
    monkeypatch.setattr("tb_losscurves.writing.figure_schedule._SHARE_OF_TIME", 1e-9)
    with make_log(figure_every=every) as log:
        for _ in range(6):
            log.add_batch("val", *classified())
            log.end_epoch()
    assert list(drawn(log)) == list(epochs)


@pytest.mark.parametrize(
    "outputs",
    [
        [1.0],
        [2.0, 2.0],
        [np.nan, np.inf],
        [0, 1e300, -1e300, 1e100],
        [1e9, 1e9 + 1e-6],
        [0, 1e-320],
        np.ones((5000, 6)),
    ],
)
def test_awkward_values_can_be_drawn(make_log, outputs):
    with make_log(figure_every=1) as log:
        log.add_batch("val", np.ones(len(outputs)), outputs, outputs)
    assert drawn(log)[0].getextrema()[0][0] < 100


def test_a_lone_outlier_shows_among_a_million_points():
    targets = np.linspace(0, 1, 1_000_000)
    predictions = targets.copy()
    predictions[50_000] = 0.95

    def blue_in_the_top_left(values):
        pixels = np.asarray(Image.open(io.BytesIO(regression_figure(targets, values, "").png))).astype(int)
        corner = pixels[:250, :250]
        return (corner[..., 2] - corner[..., 0] > 40).sum()

    assert blue_in_the_top_left(predictions) >= 9 and blue_in_the_top_left(targets) == 0


@pytest.mark.parametrize("outputs", [1, 2, 3, 6])
def test_a_figure_keeps_the_shape_of_a_card_however_many_outputs_it_shows(outputs):
    values = np.random.default_rng(0).normal(size=(50, outputs))
    pixels = np.asarray(Image.open(io.BytesIO(regression_figure(values, values, "").png))).astype(int)
    assert pixels.shape[1] / pixels.shape[0] == pytest.approx(340 / 215)
    is_blue = pixels[..., 2] - pixels[..., 0] > 40
    assert is_blue[:, :500].any() and is_blue[:, 520:].any()


def test_the_most_confused_classes_are_the_ones_shown():
    targets = np.r_[np.arange(1000), [700] * 5, [31] * 4]
    predictions = np.r_[np.arange(1000), [912] * 5, [500] * 4]
    shown, classes = most_confused(targets, predictions)
    assert classes == 1000 and {700, 912, 31, 500} < set(shown) and len(shown) == 20
    assert count_confusions(targets, predictions, shown)[shown == 700, :-1][0, shown == 912] == 5


def test_equal_confusions_are_ranked_by_loss():
    targets = np.arange(500)
    shown, _ = most_confused(targets, targets + 500, losses=targets.astype(float))
    assert shown[:4].tolist() == [499, 999, 498, 998]


def test_figures_ignore_the_users_style_and_take_names_as_text(make_log):
    def figure(name):
        with make_log(name, figure_every=1, class_names={r"$\bad{$": 0, "猫\n": 1, "c": 3}) as log:
            log.add_batch("val", *classified())
        return drawn(log)[0].tobytes()

    with matplotlib.rc_context({"text.usetex": True, "font.size": 40, "text.color": "red"}):
        styled = figure("styled")
    assert styled == figure("plain")


def test_the_one_input_figure(log):
    x = torch.linspace(0, 1, 20).unsqueeze(1).requires_grad_()
    log.add_fit_figure("fit", train=(x, x), test=([2], [2]), predictions=(x, -x), global_step=3)
    with pytest.raises(ValueError, match="one input"):
        log.add_fit_figure("fit", train=(torch.ones(4, 2), torch.ones(4)))
    log.flush()
    pixels = np.asarray(drawn(log, "fit")[3])[100:, :, :3].astype(int)
    assert {0, 1, 2} == set(pixels[np.ptp(pixels, axis=2) > 100].argmax(1))  # red, green and blue points


def test_pyplot_is_never_imported(tmp_path):
    code = """
        import sys, tb_losscurves
        with tb_losscurves.LossLogger("run") as log:
            log.add_batch("val", [1.0], [1.0], [2.0])
        print([name for name in ("matplotlib", "matplotlib.pyplot") if name in sys.modules])
    """
    assert run_code(code, tmp_path).stdout.strip() == "['matplotlib']"
