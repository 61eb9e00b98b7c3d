from contextlib import nullcontext

import lightning
import pytest
import torch
import transformers
from omegaconf import OmegaConf
from pytest import approx
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

from tb_losscurves import load_run
from tb_losscurves.integrations.huggingface import attach
from tb_losscurves.integrations.lightning import LossCurvesCallback
from tests.helpers import ROOT, classified, run_python, torchrun

LOSSES, LOGITS, TARGETS = classified(30)
pytestmark = pytest.mark.filterwarnings("error::tb_losscurves.messages.LossCurvesWarning")


class Frozen(lightning.LightningModule):
    """Its inputs are its logits, so every sample's loss is known."""

    def __init__(self, criterion, fail_at=None):
        super().__init__()
        self.criterion, self.fail_at = criterion, fail_at
        self.unused = nn.Parameter(torch.zeros(()))

    def training_step(self, batch, index):
        assert (self.current_epoch, index) != self.fail_at
        return self.criterion(batch[0] + 0 * self.unused, batch[1])

    def validation_step(self, batch, index, dataloader_idx=0):
        return self.criterion(*batch)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


def fit(folder, module, epochs=2, checkpoint=None, **options):
    data = TensorDataset(LOGITS, TARGETS)
    trainer = lightning.Trainer(
        default_root_dir=folder,
        max_epochs=epochs,
        callbacks=[LossCurvesCallback(folder / "run", figure_every=0)],
        logger=False,
        accelerator="cpu",
        enable_progress_bar=False,
        **options,
    )
    validation = [DataLoader(data, 8), DataLoader(TensorDataset(LOGITS[:5], TARGETS[:5]), 8)]
    trainer.fit(module, DataLoader(data, 4, shuffle=True, num_workers=1), validation, ckpt_path=checkpoint)
    return trainer


@pytest.mark.parametrize("criterion", [nn.CrossEntropyLoss(), lambda x, y: functional.cross_entropy(x, y)])
def test_lightning_logs_each_loader_with_ids(tmp_path, criterion):
    plain = functional.cross_entropy
    fit(tmp_path, Frozen(criterion), accumulate_grad_batches=3, val_check_interval=0.5)
    assert functional.cross_entropy is plain
    run = load_run(tmp_path / "run")
    for phase, rows in [("train", 30), ("val", 30), ("val_1", 5)]:
        samples = run.samples(phase)
        assert samples.id.tolist() == 2 * list(range(rows))
        assert samples.loss.tolist() == approx(2 * LOSSES[:rows].tolist())


def test_a_loss_that_a_library_has_replaced_is_still_watched(tmp_path, monkeypatch):
    def fused(x, y, reduction="mean", plain=functional.cross_entropy):
        return plain(x, y, reduction=reduction)

    monkeypatch.setattr(functional, "cross_entropy", fused)
    fit(tmp_path, Frozen(lambda x, y: functional.cross_entropy(x, y)), epochs=1)
    assert load_run(tmp_path / "run").samples("train").loss.tolist() == approx(LOSSES)
    assert functional.cross_entropy is fused


def test_lightning_falls_back_on_the_steps_loss(tmp_path):
    fit(tmp_path, Frozen(lambda x, y: x.mean()), accumulate_grad_batches=3)
    assert load_run(tmp_path / "run").best(phase="train").value == approx(LOGITS.mean().item(), rel=1e-5)


@pytest.mark.parametrize(
    "loss",
    [
        lambda x, y: functional.cross_entropy(x, y) + 0.5 * functional.cross_entropy(-x, y),
        lambda x, y: functional.cross_entropy(x, y) + 5,
    ],
)
def test_lightning_logs_the_whole_loss(tmp_path, loss):
    fit(tmp_path, Frozen(loss), epochs=1, accumulate_grad_batches=3)
    run = load_run(tmp_path / "run")
    assert [run.best(phase=phase).value for phase in ("train", "val")] == approx(
        [loss(LOGITS, TARGETS).item()] * 2
    )
    assert (
        run.curve("step_loss", "train").steps.tolist() == run.curve("lr", "train").steps.tolist() == [1, 2, 3]
    )


def test_lightning_resumes_the_run_that_the_checkpoint_came_from(tmp_path):
    fit(tmp_path, Frozen(nn.CrossEntropyLoss()), epochs=1, enable_checkpointing=False)
    with pytest.warns(UserWarning, match="already holds a run"), pytest.raises(AssertionError):
        fit(tmp_path, Frozen(nn.CrossEntropyLoss(), fail_at=(2, 3)), epochs=4)
    assert load_run(tmp_path / "run-2").store.stored_epochs("train") == [0, 1]
    fit(tmp_path, Frozen(nn.CrossEntropyLoss()), epochs=4, checkpoint=next(tmp_path.rglob("*.ckpt")))
    assert load_run(tmp_path / "run").store.stored_epochs("train") == [0]
    assert load_run(tmp_path / "run-2").samples("train").groupby("epoch").size().tolist() == [30] * 4


@pytest.mark.parametrize("logged", [True, False])
def test_lightning_logs_only_the_hyperparameters_that_it_would_itself(tmp_path, monkeypatch, logged):
    monkeypatch.setenv("PRIVATE", "hunter2")
    module = Frozen(nn.CrossEntropyLoss())
    module.save_hyperparameters(OmegaConf.create({"lr": 1, "home": "${oc.env:PRIVATE}"}), logger=logged)
    fit(tmp_path, module, epochs=1, enable_checkpointing=False)
    assert load_run(tmp_path / "run").hparams == ({"lr": 1, "home": "${oc.env:PRIVATE}"} if logged else {})


def test_lightning_under_its_older_name_on_two_ranks(tmp_path):
    example = (ROOT / "examples/lightning_classifier.py").read_text()
    example = example.replace("import lightning", "import pytorch_lightning as lightning", 1).replace(
        "[800, 200]", "[801, 199]"
    )
    script = tmp_path / "job.py"
    script.write_text(
        example.replace("logger=False", "logger=False, accelerator='cpu', devices=2, strategy='ddp'")
    )
    torchrun(2, script, "--epochs=2", cwd=tmp_path)
    run = load_run(tmp_path / "runs/lightning")
    train, val = (run.samples(phase, 1).id.tolist() for phase in ("train", "val"))
    assert (len(val), sorted(train + val)) == (199, list(range(1000)))


def tiny(kind):
    torch.manual_seed(0)
    tokens = torch.randint(1, 20, (21, 6))
    if kind == "classifier":
        sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
        config = transformers.BertConfig(
            vocab_size=20,
            hidden_dropout_prob=0,
            attention_probs_dropout_prob=0,
            initializer_range=0.5,
            **sizes,
        )
        model, labels = transformers.BertForSequenceClassification(config), tokens[:, 0] % 2
    else:
        dropouts = {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0}
        config = transformers.GPT2Config(
            vocab_size=20, n_embd=8, n_layer=1, n_head=1, initializer_range=0.5, **dropouts
        )
        model = transformers.GPT2LMHeadModel(config)
        labels = tokens.masked_fill(torch.arange(6) > 1 + tokens[:, :1] % 5, -100)
    return model, [{"input_ids": x, "labels": y} for x, y in zip(tokens, labels, strict=True)]


def make_trainer(folder, model, data, name="run", **options):
    options = {"learning_rate": 0, "num_train_epochs": 2, "eval_strategy": "epoch"} | options
    arguments = transformers.TrainingArguments(
        str(folder / "checkpoints"),
        per_device_train_batch_size=4,
        report_to="none",
        use_cpu=True,
        disable_tqdm=True,
        **options,
    )
    trainer = transformers.Trainer(model, arguments, train_dataset=data, eval_dataset=data)
    attach(trainer, folder / name, figure_every=0)
    return trainer


@pytest.mark.parametrize("accumulation", [1, 3])
@pytest.mark.parametrize("kind", ["classifier", "language model"])
def test_trainer_logs_each_samples_loss(tmp_path, kind, accumulation):
    """There are six batches. Older Trainers leave out those that do not fill a last update."""
    model, data = tiny(kind)
    alone = [model(**torch.utils.data.default_collate([sample])).loss.item() for sample in data]
    together = model(**torch.utils.data.default_collate(data)).loss.item()
    trainer = make_trainer(tmp_path, model, data, gradient_accumulation_steps=accumulation)
    trainer.train()
    assert trainer.state.epoch == 2
    trainer.evaluate()
    run = load_run(tmp_path / "run")
    for phase in ("train", "val"):
        samples = run.samples(phase)
        assert samples.id.tolist() == 2 * list(range(21))
        assert samples.loss.tolist() == approx(2 * alone, rel=1e-4)
        assert run.best(phase=phase).value == approx(together, rel=1e-5)


@pytest.mark.parametrize("was_ended", [True, False])
def test_trainer_resumes_within_an_epoch_and_keeps_the_most_of_it(tmp_path, was_ended):
    class Kill(transformers.TrainerCallback):
        def on_step_begin(self, args, state, control, **_):
            assert was_ended or state.global_step < 9

    model, data = tiny("classifier")
    first = make_trainer(tmp_path, model, data, save_steps=8)
    first.add_callback(Kill)
    with nullcontext() if was_ended else pytest.raises(AssertionError):
        first.train()
    assert not hasattr(functional.cross_entropy, "__wrapped__")  # the hooks are gone, also after an exception
    make_trainer(tmp_path, model, data, num_train_epochs=3, eval_on_start=True).train(
        str(tmp_path / "checkpoints/checkpoint-8")
    )
    run = load_run(tmp_path / "run")
    assert run.samples("train").groupby("epoch").size().tolist() == [21, 21 if was_ended else 13, 21]
    assert ["id" in run.store.schema("train", epoch).names for epoch in range(3)] == [True, was_ended, True]
    assert run.store.stored_epochs("val") == [0, 1, 2] and not (tmp_path / "run-2").exists()
    assert len(set(run.journal["serial"][run.journal["epoch"] == 0])) == 1


def test_a_loader_prepared_by_accelerate(log):
    from accelerate import Accelerator

    loader = Accelerator(cpu=True).prepare(DataLoader(TensorDataset(LOGITS, TARGETS), 4, shuffle=True))
    criterion = log.watch(nn.CrossEntropyLoss())
    for x, y in log.track(loader, "train"):
        criterion(x, y)
    log.close()
    assert load_run(log.log_dir).samples("train").loss.tolist() == approx(LOSSES)


@pytest.mark.parametrize(
    ("example", "name"), [("lightning_classifier", "lightning"), ("huggingface_trainer", "huggingface")]
)
def test_the_examples(tmp_path, example, name):
    run_python(ROOT / "examples" / f"{example}.py", cwd=tmp_path)
    run = load_run(tmp_path / "runs" / name)
    assert len(run.samples("val", 1)) == 200 and run.best("top1_error").value < 0.2
