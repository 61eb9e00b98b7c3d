"""Only what is comparable is ranked together, and only repeats of one recipe are averaged."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from tb_losscurves import diff, leaderboard, load_runs
from tb_losscurves.cli import main
from tb_losscurves.figures.curves import plot_curves
from tests.reading.helpers import quiet_logger, write_curves


def evaluate(folder, data_seed=0, strengths=(1, 2), criterion=None, **options):
    scores = torch.randn(90, 3, generator=torch.Generator().manual_seed(data_seed))
    loader = DataLoader(TensorDataset(scores, scores.argmax(1)), 30)
    with quiet_logger(folder, **options) as log:
        criterion = log.watch(criterion or nn.CrossEntropyLoss())
        for strength in strengths:
            for x, y in log.track(loader, "val"):
                criterion(strength * x, y)
            log.end_epoch()


def grouped(table, column="experiment"):
    return sorted(table.groupby(column)["run"].agg(sorted))


def test_an_experiment_is_one_loss_on_one_validation_set(tmp_path):
    evaluate(tmp_path / "here/a")
    evaluate(tmp_path / "there/b", strengths=(1, 3))
    evaluate(tmp_path / "here/other_data", data_seed=1, strengths=(9,))
    evaluate(tmp_path / "here/smoothed", criterion=nn.CrossEntropyLoss(label_smoothing=0.1))
    runs = load_runs(tmp_path)
    assert grouped(leaderboard(runs)) == [["here/a", "there/b"], ["here/other_data"], ["here/smoothed"]]
    assert grouped(leaderboard(runs, "top1_error")) == [
        ["here/a", "here/smoothed", "there/b"],
        ["here/other_data"],
    ]
    assert leaderboard(runs, together=True)["run"].tolist()[:3] == ["here/other_data", "there/b", "here/a"]
    assert len(plot_curves(runs, ["loss"]).axes) == 3
    assert len(plot_curves(runs, ["loss"], together=True).axes) == 1


def test_without_evidence_folders_and_metrics_tell(tmp_path):
    for name in ("cifar/resnet", "cifar/vit", "mnist/mlp", "mnist/cnn"):
        write_curves(tmp_path / name, {"val_loss": [2, 1], "val_acc": [0.1, 0.2]})
    write_curves(tmp_path / "mnist/segmenter", {"val_loss": [2, 1], "val_iou": [0.1, 0.2]})
    expected = [["cifar/resnet", "cifar/vit"], ["mnist/cnn", "mnist/mlp"], ["mnist/segmenter"]]
    assert grouped(leaderboard(tmp_path)) == expected


def test_the_stored_monitor_decides_every_best(tmp_path):
    for name, scores in {"a": (0.1, 0.5, 0.2), "b": (0.6, 0.1, 0.1)}.items():
        with quiet_logger(tmp_path / name, monitor="mAP/val") as log:
            for epoch, score in enumerate(scores):
                log.add_batch("val", np.arange(1, 5) / (1 + epoch + (name == "a")), ids=range(4))
                log.add_scalar("mAP/val", score, epoch)
                log.end_epoch()
    runs = load_runs(tmp_path)
    assert leaderboard(runs)[["run", "best_epoch"]].values.tolist() == [["b", 0], ["a", 1]]
    assert diff(runs["a"], runs["b"]).loss_delta == pytest.approx(2.5 - 2.5 / 3)


@pytest.mark.parametrize(
    ("pattern", "hparams"),
    [("{}_lr0.01_run{}", True), ("{}/fold_{}", False), ("{}/{}", False), ("{}-seed{}", False)],
)
def test_repeats_group_and_recipes_do_not(tmp_path, pattern, hparams):
    names = {model: [pattern.format(model, seed) for seed in range(3)] for model in ("resnet", "vit")}
    for members in names.values():
        for seed, name in enumerate(members):
            write_curves(tmp_path / name, {"val_loss": [2, 1 + seed]}, hparams and {"lr": 0.01, "seed": seed})
    assert sorted(map(list, leaderboard(tmp_path, group=True)["runs"])) == list(names.values())


@pytest.mark.parametrize(("lead", "is_within"), [(0.01, True), (1.0, False)])
def test_compare_says_when_a_lead_is_within_the_seeds_spread(tmp_path, capsys, lead, is_within):
    for seed in range(3):
        for name, floor in {"a": 1, "b": 1 + lead}.items():
            write_curves(tmp_path / f"{name}_seed{seed}", {"val_loss": [5, floor + 0.1 * seed]})
    main(["compare", str(tmp_path), "--group"])
    assert ("within the spread" in capsys.readouterr().out) == is_within


def test_a_groups_curve_is_as_long_as_its_longest_seed(tmp_path):
    for seed, epochs in enumerate((40, 36, 12)):
        write_curves(tmp_path / f"net_seed{seed}", {"val_loss": np.full(epochs, 1.0 + seed)})
    (axes,) = plot_curves(tmp_path, group=True).axes
    mean = max(axes.lines, key=lambda line: len(line.get_xdata())).get_ydata()
    assert (len(mean), mean[11], mean[12], mean[36]) == (40, 2, 1.5, 1)
    assert [text.get_text() for text in axes.texts] == ["n=2", "n=1"]


def test_a_log_plot_keeps_negative_losses(tmp_path):
    values = -4 + 5 * 0.85 ** np.arange(30)
    (axes,) = plot_curves(write_curves(tmp_path, {"val_loss": values}), log=True).axes
    low, high = axes.get_ylim()
    assert axes.get_yscale() == "symlog" and low < values.min() and high > values.max()
