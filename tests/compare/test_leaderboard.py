import math

import numpy as np
import pytest
from scipy import stats

from tb_losscurves import leaderboard, load_run, load_runs
from tb_losscurves.analysis.compare.groups import band, seed_groups
from tests.reading.helpers import append, scalar, write_curves

NAN = math.nan


def test_a_row_has_the_raw_best_and_what_went_with_it(tmp_path):
    curves = {"train_loss": [3, 2, 1, 0.5], "val_loss": [4, 1, 3, 2], "val_acc": [50, 75, 90, 80]}
    write_curves(tmp_path / "a", curves, {"lr": 0.1, "batch": 8, "best": "yes"})
    write_curves(tmp_path / "b", {"Loss/val": [1.5]}, {"lr": 0.2, "batch": 8, "momentum": 0.9})
    table = leaderboard(load_runs(tmp_path))
    first = table.iloc[0]
    assert first[["run", "best", "best_epoch", "last", "top1_error", "duration"]].tolist() == [
        "a",
        1,
        1,
        2,
        0.25,
        3,
    ]
    assert list(table)[-3:] == ["hparams.best", "lr", "momentum"]
    assert math.isnan(first["momentum"])
    assert table.attrs["note"] == "Ranked by lowest val loss."


def test_short_broken_and_unvalidated_runs_all_have_a_place(tmp_path):
    write_curves(tmp_path / "all nan", {"train_loss": [NAN] * 3, "val_loss": [NAN] * 3})
    write_curves(tmp_path / "blew up", {"val_loss": [3, 1, -math.inf, NAN]})
    write_curves(tmp_path / "long", {"val_loss": [4, 3, 2, 2]})
    write_curves(tmp_path / "short", {"val_loss": [5]})
    write_curves(tmp_path / "train only", {"train_loss": [0.2, 0.1]})
    table = leaderboard(tmp_path).set_index("run")
    assert table.index.tolist() == ["blew up", "long", "short", "train only", "all nan"]
    assert table["best"].tolist()[:3] == [1, 2, 5]
    assert table["best"][3:].isna().all()
    assert table["findings"]["blew up"] == table["findings"]["all nan"] == "non_finite"
    assert table.attrs["note"].endswith("1 without it is listed last.")


def test_accuracy_ranks_highest_first_across_percent_and_fractions(tmp_path):
    write_curves(tmp_path / "fraction", {"val/acc": [0.5, 0.875], "train/loss": [2, 1]})
    write_curves(tmp_path / "percent", {"Accuracy/val": [50, 75], "train/loss": [2, 0.5]})
    assert leaderboard(tmp_path)[["run", "best"]].values.tolist() == [["fraction", 0.875], ["percent", 0.75]]
    assert leaderboard(tmp_path, "val/acc")["run"].tolist() == ["fraction", "percent"]
    assert leaderboard(tmp_path, "acc")["best"].tolist() == [0.875, 0.75]
    assert leaderboard(tmp_path, "loss")[["run", "phase"]].values.tolist()[0] == ["percent", "train"]
    assert leaderboard(tmp_path, "loss", mode="max")["best"].tolist() == [2, 2]
    with pytest.raises(ValueError, match=r"No run has bleu\. They have accuracy/val, loss/train"):
        leaderboard(tmp_path, "bleu")


def test_seed_groups_give_students_interval(tmp_path):
    losses = {0.1: [1.0, 1.5, 2.5], 0.2: [0.5, NAN]}
    for lr, values in losses.items():
        for seed, value in enumerate(values):
            hparams = {"lr": lr, "data.seed": seed, "output_dir": f"{lr}-{seed}"}
            write_curves(tmp_path / f"job{lr}{seed}", {"val_loss": [value]}, hparams)
    table = leaderboard(tmp_path, group=True)
    assert table[["group", "n", "failed"]].values.tolist() == [["lr=0.2", 1, 1], ["lr=0.1", 3, 0]]
    row, values = table.iloc[1], losses[0.1]
    assert (row["mean"], row["std"]) == pytest.approx((np.mean(values), np.std(values, ddof=1)))
    assert (row["low"], row["high"]) == pytest.approx(stats.ttest_1samp(values, 0).confidence_interval())
    assert math.isnan(table["low"][0])
    assert leaderboard(tmp_path, group="data.seed")["n"].tolist() == [2, 1, 1]
    with pytest.raises(ValueError, match="No run has the hyperparameter 'rate'"):
        leaderboard(tmp_path, group="rate")


@pytest.mark.parametrize("with_hparams", [False, True])
def test_names_keep_apart_what_hyperparameters_do_not(tmp_path, with_hparams):
    for net in ("resnet18", "resnet50"):
        for seed in (0, 1):
            hparams = {"lr": 0.1, "seed": seed} if with_hparams else None
            write_curves(tmp_path / f"{net}_seed{seed}", {"val_loss": [1]}, hparams)
    assert seed_groups(load_runs(tmp_path)) == {
        n: [f"{n}_seed0", f"{n}_seed1"] for n in ("resnet18", "resnet50")
    }


def test_a_number_in_a_name_is_not_taken_for_a_seed(tmp_path):
    for net in ("resnet18", "resnet50"):
        write_curves(tmp_path / net, {"val_loss": [1]}, {"lr": 0.1})
    assert list(seed_groups(load_runs(tmp_path))) == ["resnet18", "resnet50"]


def test_a_band_goes_on_while_any_run_does(tmp_path):
    append(tmp_path / "a", [scalar("val_loss", step, 4 - step) for step in range(5)])
    append(tmp_path / "b", [scalar("val_loss", 0, 8), scalar("val_loss", 2, 4)])
    _, mean, low, high, runs = band(
        [load_run(tmp_path / name).placed("loss", "val", "epoch") for name in "ab"]
    )
    assert np.array([mean, low, high]).tolist() == [[6, 4.5, 3, 1, 0], [4, 3, 2, 1, 0], [8, 6, 4, 1, 0]]
    assert runs.tolist() == [2, 2, 2, 1, 1]


def test_a_run_stuck_at_one_percent_is_not_the_best(tmp_path):
    write_curves(tmp_path / "good", {"Accuracy/val": [50, 76], "Loss/train": [2, 1]})
    write_curves(tmp_path / "dead", {"Accuracy/val": [0.9, 1], "Loss/train": [4.6, NAN]})
    table = leaderboard(tmp_path)
    assert table[["run", "best"]].values.tolist() == [["good", 76], ["dead", 1]]
    assert table["top1_error"].tolist() == pytest.approx([0.24, 0.99])


def test_sizes_in_names_are_not_seeds_but_a_second_run_in_a_folder_is(tmp_path):
    for name in ("resnet-18", "resnet-50", "vit_s16", "vit_s32", "base", "base-2"):
        write_curves(tmp_path / name, {"val_loss": [1]}, {"lr": 0.1})
    groups = seed_groups(load_runs(tmp_path))
    assert len(groups) == 5 and groups["base"] == ["base", "base-2"]
