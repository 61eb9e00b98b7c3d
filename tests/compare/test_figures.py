import math

import pytest

from tb_losscurves.figures.curves import plot_curves
from tb_losscurves.figures.paper import COLOURS, save
from tb_losscurves.figures.sweep import plot_against
from tests.reading.helpers import write_curves

CURVES = {"train_loss": [3, 2, 1], "val_loss": [4, 2, 3], "train_acc": [25, 50, 75], "val_acc": [25, 50, 100]}


def legend(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]


def lines(axes):
    return {(line.get_color(), line.get_linestyle()): line.get_xydata().tolist() for line in axes.lines}


def test_the_default_figure(tmp_path):
    write_curves(tmp_path / "a", CURVES)
    write_curves(tmp_path / "b", {"train_loss": [5, 4]})
    figure = plot_curves(tmp_path)
    loss, error = figure.axes
    assert [(axes.get_xlabel(), axes.get_ylabel()) for axes in figure.axes] == [
        ("Step", "Loss"),
        ("Step", "Top-1 error"),
    ]
    assert lines(loss) == {
        (COLOURS[0], "-"): [[0, 3], [1, 2], [2, 1]],
        (COLOURS[0], "--"): [[0, 4], [1, 2], [2, 3]],
        (COLOURS[0], "None"): [[1, 2]],
        (COLOURS[1], "-"): [[0, 5], [1, 4]],
    }
    assert lines(error)[COLOURS[0], "None"] == [[1, 0.5]]
    assert legend(figure) == ["a", "b", "train", "val", "best val loss"]
    assert plot_curves(tmp_path / "a").axes[0].get_xlabel() == "Epoch"
    with pytest.raises(ValueError, match="no epochs"):
        plot_curves(tmp_path, x="epoch")


def test_seed_bands_on_a_log_axis(tmp_path):
    for seed in (1, 3):
        write_curves(tmp_path / f"net_seed{seed}", {"val_loss": [4 * seed, seed]})
    figure = plot_curves(tmp_path, group=True, log=True)
    (axes,) = figure.axes
    assert axes.get_yscale() == "log"
    assert lines(axes) == {(COLOURS[0], "--"): [[0, 8], [1, 2]]}
    assert set(axes.collections[0].get_paths()[0].vertices[:, 1]) == {4, 12, 1, 3}
    assert legend(figure) == ["net (n=2)", "val", "lowest to highest of n runs"]


def test_an_exploding_run_does_not_flatten_the_others(tmp_path):
    write_curves(tmp_path / "a", {"val_loss": [2, 1, 0.5]})
    write_curves(tmp_path / "b", {"val_loss": [2, 1e3, 1e30]})
    (axes,) = plot_curves(tmp_path).axes
    assert 2 < axes.get_ylim()[1] < 5 and axes.get_title("right") == "Cut off: values reach 1e+30"


def test_only_the_best_of_many_runs_are_named(tmp_path):
    for number in range(12):
        write_curves(tmp_path / f"r{number}", {"val_loss": [20, 12 - number]})
    assert legend(plot_curves(tmp_path))[:10] == [*(f"r{n}" for n in range(11, 2, -1)), "3 others"]


def test_names_stay_text_and_nan_is_marked(tmp_path):
    name = "_a $x^^{$ b"
    write_curves(tmp_path / "runs" / name, {"val_loss": [1, math.nan], f"{name}/val": [1, 2]}, {name: name})
    write_curves(tmp_path / "runs" / "b", {"val_loss": [1, 2]}, {name: 2})
    figure = plot_curves(tmp_path / "runs", ["loss", name], title=name)
    save(figure, tmp_path / "curves.svg")
    save(plot_against(tmp_path / "runs", name), tmp_path / "sweep.svg")
    assert legend(figure)[0] == name
    assert [text.get_text() for text in figure.axes[0].texts] == ["not finite"]


def test_a_metric_against_a_hyperparameter(tmp_path):
    for number, (lr, loss) in enumerate([(0.001, 3), (0.1, 1), (0.1, 2)]):
        write_curves(tmp_path / str(number), {"val_loss": [9, loss]}, {"lr": lr})
    (axes,) = plot_against(tmp_path, "lr").axes
    assert (axes.get_xscale(), axes.get_xlabel()) == ("log", "lr")
    assert lines(axes) == {
        (COLOURS[0], "None"): [[0.001, 3], [0.1, 1], [0.1, 2]],
        (COLOURS[0], "-"): [[0.001, 3], [0.1, 1.5]],
    }


def test_two_spellings_of_one_metric_share_a_panel(tmp_path):
    write_curves(tmp_path / "a", {"train_loss": [3, 2], "val_loss": [5, 4]})
    (axes,) = plot_curves(tmp_path, ["train_loss", "val_loss"]).axes
    assert {(3, 2), (5, 4)} <= {tuple(line.get_ydata()) for line in axes.lines}
