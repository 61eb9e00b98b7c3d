"""Which run a training from a checkpoint is logged to."""

import json
import shutil

import lightning
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from tb_losscurves import load_run, load_runs
from tb_losscurves.integrations.lightning import LossCurvesCallback
from tests.helpers import bytes_under
from tests.hooks.test_frameworks import LOGITS, TARGETS, Frozen, make_trainer, tiny

STEPS = 6  # in an epoch of either framework


def fit(root, name, epochs, step=None, rows=24):
    savers = [
        ModelCheckpoint(root / "checkpoints", "{step}", save_top_k=-1, **when)
        for when in ({"every_n_epochs": 1}, {"every_n_train_steps": STEPS + 3})
    ]
    callbacks = [LossCurvesCallback(name and root / name, figure_every=0), *savers * (not step)]
    quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": not step}
    trainer = lightning.Trainer(max_epochs=epochs, callbacks=callbacks, accelerator="cpu", **quiet)
    loader = DataLoader(TensorDataset(LOGITS[:rows], TARGETS[:rows]), 4)
    checkpoint = step and root / f"checkpoints/step={step}.ckpt"
    trainer.fit(Frozen(nn.CrossEntropyLoss()), loader, loader, ckpt_path=checkpoint)


def train(root, name, epochs, step=None):
    saving = {"save_strategy": "no"} if step else {"save_steps": 3}
    trainer = make_trainer(root, *tiny("classifier"), name, num_train_epochs=epochs, **saving)
    trainer.train(step and str(root / f"checkpoints/checkpoint-{step}"))


def epochs_by_run(folder):
    return {name: run.curve("loss", "train").steps.tolist() for name, run in load_runs(folder).items()}


both = pytest.mark.parametrize("go", [fit, train])


@both
def test_a_branch_is_a_new_run_that_names_its_parent(tmp_path, go):
    go(tmp_path, "runs/baseline", 3)
    before = bytes_under(tmp_path / "runs/baseline")
    go(tmp_path, "runs/branch", 2, STEPS)
    assert bytes_under(tmp_path / "runs/baseline") == before
    assert epochs_by_run(tmp_path / "runs") == {"baseline": [0, 1, 2], "branch": [1]}
    marker = json.loads((tmp_path / "runs/baseline/losscurves.json").read_text())
    assert load_run(tmp_path / "runs/branch").parent == {
        "name": "baseline",
        "id": marker["id"],
        "step": STEPS,
    }
    assert load_run(tmp_path / "runs/baseline").parent is None


@both
def test_a_moved_run_is_continued_where_it_is_now(tmp_path, go):
    go(tmp_path, "old/run", 2)
    (tmp_path / "old").rename(tmp_path / "new")
    (tmp_path / "old").touch()
    go(tmp_path, "new/run", 3, 2 * STEPS)
    assert epochs_by_run(tmp_path / "new") == {"run": [0, 1, 2]}


@both
def test_another_run_under_the_checkpoints_name_is_left_alone(tmp_path, make_log, go):
    go(tmp_path, "runs/run", 1)
    shutil.rmtree(tmp_path / "runs/run")
    with make_log("runs/run") as other:
        other.add_batch("train", [1.0])
    with pytest.warns(UserWarning, match="not that run's"):
        go(tmp_path, "runs/run", 2, STEPS)
    assert epochs_by_run(tmp_path / "runs") == {"run": [0], "run-2": [1]}


def test_a_name_that_only_looks_like_a_sibling_is_not_one(tmp_path):
    fit(tmp_path, "runs/net-2", 2)
    fit(tmp_path, "runs/net", 2, STEPS)
    assert epochs_by_run(tmp_path / "runs") == {"net": [1], "net-2": [0, 1]}


@pytest.mark.parametrize("is_there", [True, False])
def test_without_a_name_the_checkpoints_run_is_continued_if_it_is_there(tmp_path, monkeypatch, is_there):
    monkeypatch.chdir(tmp_path)
    fit(tmp_path, "runs/first", 1)
    if not is_there:
        shutil.rmtree(tmp_path / "runs/first")
    fit(tmp_path, None, 2, STEPS)
    ((name, epochs),) = epochs_by_run(tmp_path / "runs").items()
    assert (name == "first", epochs) == (is_there, [0, 1] if is_there else [1])


@pytest.mark.parametrize(
    ("name", "expected"), [("run", {"run": [0, 1]}), ("branch", {"branch": [1], "run": [0]})]
)
def test_a_checkpoint_from_before_runs_had_ids(tmp_path, name, expected):
    fit(tmp_path, "runs/run", 1)
    (tmp_path / "runs/run/losscurves.json").write_text('{"format": 1, "class_names": null}')
    path = tmp_path / f"checkpoints/step={STEPS}.ckpt"
    checkpoint = torch.load(path, weights_only=False)
    checkpoint["callbacks"]["LossCurvesCallback"] = {"log_dir": (tmp_path / "runs/run").as_posix()}
    torch.save(checkpoint, path)
    fit(tmp_path, f"runs/{name}", 2, STEPS)
    assert epochs_by_run(tmp_path / "runs") == expected


@pytest.mark.filterwarnings("error::tb_losscurves.messages.LossCurvesWarning")
@pytest.mark.parametrize(("step", "rows", "counts"), [(STEPS + 3, 24, [24, 24]), (STEPS, 12, [24, 12])])
def test_lightning_replaces_an_epoch_only_with_a_whole_one(tmp_path, step, rows, counts):
    fit(tmp_path, "run", 2)
    fit(tmp_path, "run", 2, step, rows)
    assert load_run(tmp_path / "run").samples("train").groupby("epoch").size().tolist() == counts
