"""Logs as each tool lays them out, written by the tool itself where it is installed for the tests."""

import math

import pytest
import tensorboardX
import torch
from torch.utils.tensorboard import SummaryWriter

from tb_losscurves import leaderboard, load_run, load_runs
from tb_losscurves.messages import LossCurvesWarning
from tests.reading.helpers import FILE, append, keras_scalar, points, write_curves

TRAIN, VAL = [3.0, 2.0, 1.0], [4.0, 2.5, 3.0]


def assert_is_the_run(run):
    assert points(run) == list(enumerate(TRAIN))
    assert run.best()[:3] == (2.5, 1, 1)


@pytest.mark.parametrize("writer_class", [SummaryWriter, tensorboardX.SummaryWriter])
@pytest.mark.parametrize(
    ("title", "train", "val"),
    [
        ("Loss", "train", "val"),
        ("data/loss", "train", "test"),
        ("Training vs. Validation Loss", "Training", "Validation"),
        ("my experiment", "train_loss", "valid_loss"),
    ],
)
def test_add_scalars_and_add_hparams_make_one_run(tmp_path, writer_class, title, train, val):
    with writer_class(str(tmp_path / "run")) as writer:
        for epoch in range(3):
            writer.add_scalars(title, {train: TRAIN[epoch], val: VAL[epoch]}, epoch)
            writer.add_scalars("rates", {"head": 1, "body": 2}, epoch)
        writer.add_hparams({"lr": 0.1, "batch": 64, "net": "mlp"}, {"loss/val": 9})
    runs = load_runs(tmp_path)
    assert list(runs) == ["run"]
    assert_is_the_run(runs["run"])
    assert runs["run"].hparams == {"lr": 0.1, "batch": 64, "net": "mlp"}
    assert {("rates/head", ""), ("rates/body", "")} <= runs["run"].series.keys()


def test_a_sweep_of_add_hparams_calls_is_several_runs(tmp_path):
    with SummaryWriter(tmp_path) as writer:
        for rate in (1, 2):
            writer.add_hparams({"lr": rate}, {"hparam/accuracy": rate / 4}, run_name=f"trial{rate}")
    assert leaderboard(tmp_path)[["run", "best", "lr"]].values.tolist() == [
        ["trial2", 0.5, 2],
        ["trial1", 0.25, 1],
    ]


@pytest.mark.parametrize(
    ("train", "val", "tag"),
    [
        ("a/train", "a/validation", "epoch_loss"),
        ("a/train", "a/test", "loss"),
        ("a", "a/eval", "loss"),
        ("a", "a/eval_dev", "loss"),
        ("a_train", "a_val", "Loss"),
        ("train/a", "valid/a", "cross_entropy"),
        ("a/logs_train", "a/logs_val", "loss"),
    ],
)
def test_a_folder_for_each_phase_makes_one_run(tmp_path, train, val, tag):
    write_curves(tmp_path / train, {tag: TRAIN}, make=keras_scalar)
    write_curves(tmp_path / val, {tag: VAL}, make=keras_scalar)
    write_curves(tmp_path / "b", {"loss": TRAIN})
    runs = load_runs(tmp_path)
    assert [name[0] for name in runs] == ["a", "b"]
    assert_is_the_run(next(iter(runs.values())))


def test_keras_with_per_iteration_copies_and_custom_scalars(tmp_path):
    write_curves(tmp_path / "train", {"epoch_loss": TRAIN, "batch_loss": [9] * 30}, make=keras_scalar)
    by_iteration = {10 * (epoch + 1): loss for epoch, loss in enumerate(VAL)}
    write_curves(tmp_path / "validation", {"evaluation_loss_vs_iterations": by_iteration, "epoch_loss": VAL})
    write_curves(tmp_path / "metrics", {"learning rate": [1, 1, 1]})
    run = load_run(tmp_path)
    assert_is_the_run(run)
    assert len(run.series) == 5
    assert not run.series["evaluation_loss_vs_iterations", "val"].has_epochs


def test_an_estimators_several_evaluations_stay_apart(tmp_path):
    write_curves(tmp_path, {"loss": {1: 3, 101: 2}, "global_step/sec": {101: 50}})
    write_curves(tmp_path / "eval", {"loss": {100: 4, 200: 3}})
    write_curves(tmp_path / "eval_noisy", {"loss": {100: 6, 200: 5}})
    run = load_run(tmp_path)
    assert run.best()[:3] == (3, 200, None)
    assert run.best("eval_noisy/loss").value == 5


@pytest.mark.parametrize(
    "names", [["loss_adam", "loss_sgd"], ["baseline", "test"], ["a", "a_test"], ["a", "a/b"]]
)
def test_separate_runs_stay_separate(tmp_path, names):
    for name in names:
        write_curves(tmp_path / name, {"loss": TRAIN})
    assert list(load_runs(tmp_path)) == names


def test_ultralytics_runs_called_train(tmp_path):
    for name, score in (("train", 0.5), ("train2", 0.75)):
        tags = {"train/box_loss": TRAIN, "val/box_loss": VAL, "metrics/mAP50(B)": [1, 1, 1]}
        write_curves(tmp_path / name, tags | {"metrics/mAP50-95(B)": [0, score, 0.25]})
        (tmp_path / name / "args.yaml").write_text(f"lr0: {score}\nmodel: yolov8n.pt\n")
    table = leaderboard(tmp_path)
    assert table[["run", "best", "best_epoch", "lr0"]].values.tolist() == [
        ["train2", 0.75, 1, 0.75],
        ["train", 0.5, 1, 0.5],
    ]
    assert table.attrs["note"].startswith("Ranked by highest val metrics/mAP50-95(B)")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("default_hp_metric", [True, False])
def test_lightning(tmp_path, default_hp_metric):
    import lightning

    class Model(lightning.LightningModule):
        def __init__(self, lr):
            super().__init__()
            self.save_hyperparameters()
            self.weight = torch.nn.Parameter(torch.ones(()))

        def training_step(self, batch):
            self.log("train_loss", TRAIN[self.current_epoch], on_step=True, on_epoch=True)
            return self.weight**2

        def validation_step(self, batch):
            self.log("val_loss", VAL[self.current_epoch])

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), self.hparams.lr)

    logger = lightning.pytorch.loggers.TensorBoardLogger(tmp_path, default_hp_metric=default_hp_metric)
    quiet = {"enable_checkpointing": False, "enable_progress_bar": False, "enable_model_summary": False}
    loader = torch.utils.data.DataLoader(torch.zeros(10, 1))
    trainer = lightning.Trainer(accelerator="cpu", max_epochs=3, logger=logger, log_every_n_steps=3, **quiet)
    trainer.fit(Model(lr=0.25), loader, loader)
    run = load_run(tmp_path)
    assert run.hparams == {"lr": 0.25}
    assert points(run) == [(9, 3), (19, 2), (29, 1)]
    assert run.best()[:3] == (2.5, 19, 1)


def test_hugging_face_trainer(tmp_path):
    from transformers import TrainerState, TrainingArguments
    from transformers.integrations import TensorBoardCallback

    arguments = TrainingArguments(str(tmp_path), learning_rate=0.125, report_to=[], use_cpu=True)
    with SummaryWriter(tmp_path / "runs" / "Jan01_host") as writer:
        callback, state = TensorBoardCallback(writer), TrainerState()
        callback.on_train_begin(arguments, state, None)
        for index in range(3):
            state.global_step, epoch = 50 * (index + 1), (index + 1) / 2
            callback.on_log(arguments, state, None, {"loss": TRAIN[index], "epoch": epoch})
            callback.on_log(
                arguments, state, None, {"eval_loss": VAL[index], "eval_runtime": 1, "epoch": epoch}
            )
        callback.on_log(arguments, state, None, {"train_loss": 2.0, "epoch": epoch})
    run = load_run(tmp_path)
    assert run.hparams["learning_rate"] == 0.125
    assert points(run) == [(50, 3), (100, 2), (150, 1)]
    assert run.curve().epochs.tolist() == [0.5, 1, 1.5]


def test_yaml_builds_no_objects_and_cannot_explode(tmp_path):
    write_curves(tmp_path, {"loss": TRAIN})
    laughs = "".join(f"l{i + 1}: &l{i + 1} [{', '.join([f'*l{i}'] * 9)}]\n" for i in range(30))
    (tmp_path / "hparams.yaml").write_text(
        f"call: !!python/object/apply:os.mkdir ['{tmp_path / 'made'}']\nnet: {{depth: 3}}\nlr: 1e-3\n"
        f"odd: !custom thing\nbad: .nan\nl0: &l0 [1]\n{laughs}pairs: !!pairs [a: *l30]"
    )
    hparams = load_run(tmp_path).hparams
    assert (hparams["net.depth"], hparams["lr"], hparams["odd"]) == (3, 0.001, "thing")
    assert math.isnan(hparams["bad"])
    assert not (tmp_path / "made").exists()
    for text in ("a: [", "a: " + "[" * 200_000):
        (tmp_path / "hparams.yaml").write_text(text)
        with pytest.warns(LossCurvesWarning, match="hparams.yaml cannot be read"):
            assert load_run(tmp_path).hparams == {}


def test_names_from_several_folders_files_and_links(tmp_path):
    for name in ("x/runs/a", "y/runs/a", "x/runs/a10", "x/runs/a9"):
        write_curves(tmp_path / name, {"loss": TRAIN})
    (tmp_path / "x/runs/latest").symlink_to(tmp_path / "x/runs/a9")
    (tmp_path / "x/runs/loop").symlink_to(tmp_path / "x")
    assert list(load_runs(tmp_path / "x/runs")) == ["a", "a9", "a10"]
    assert list(load_runs(tmp_path / "x/runs/a", tmp_path / "y")) == ["x/runs/a", "y/runs/a"]
    assert len(load_runs(tmp_path, tmp_path / "y")) == 4
    assert load_run(tmp_path / "y/runs/a" / FILE).name == "a"
    with pytest.raises(ValueError, match=r"holds 3 runs \(a, a9, a10\)"):
        load_run(tmp_path / "x/runs")


def test_missing_and_empty_folders_say_so(tmp_path):
    with pytest.raises(FileNotFoundError, match="nowhere does not exist"):
        load_runs(tmp_path / "nowhere")
    with pytest.raises(FileNotFoundError, match="No TensorBoard event files"):
        load_run(tmp_path)
    append(tmp_path, b"")
    with pytest.raises(ValueError, match="hold no scalars yet"):
        load_runs(tmp_path)
