"""Under Lightning, an id stays with its batch, whatever the loaders do."""

import lightning
import pytest
import torch
from lightning.pytorch.utilities import CombinedLoader
from pytest import approx
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset, default_collate

from tb_losscurves import load_run
from tb_losscurves.integrations.lightning import LossCurvesCallback
from tests.hooks.test_frameworks import LOGITS, LOSSES, TARGETS, Frozen

pytestmark = pytest.mark.filterwarnings("error::tb_losscurves.messages.LossCurvesWarning")
DATA = TensorDataset(LOGITS, TARGETS)
QUIET = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False, "accelerator": "cpu"}


def shuffled(**options):
    return DataLoader(DATA, 4, shuffle=True, **options)


def fit(folder, module, *loaders, monitor=None, **options):
    callback = LossCurvesCallback(folder, figure_every=0, monitor=monitor)
    lightning.Trainer(callbacks=[callback], **QUIET | {"max_epochs": 2} | options).fit(module, *loaders)
    return load_run(folder)


def assert_right_ids(run, phase, rows=60):
    samples = run.samples(phase)
    assert len(samples) == rows and samples.loss.tolist() == approx(LOSSES[samples.id.tolist()].tolist())


def test_a_skipped_batch(tmp_path):
    def skip_the_corrupt(samples):
        return None if any(torch.equal(x, LOGITS[5]) for x, _ in samples) else default_collate(samples)

    run = fit(tmp_path, Frozen(nn.CrossEntropyLoss()), DataLoader(DATA, 4, collate_fn=skip_the_corrupt))
    assert_right_ids(run, "train", 52)


def test_one_loader_for_two_phases(tmp_path):
    loader = shuffled()
    run = fit(tmp_path, Frozen(nn.CrossEntropyLoss()), loader, loader, val_check_interval=3)
    assert_right_ids(run, "train"), assert_right_ids(run, "val")
    assert run.curve("step_loss", "val").steps.tolist() == [3, 6, 11, 14]


def test_nested_validation_loaders(tmp_path):
    run = fit(
        tmp_path, Frozen(nn.CrossEntropyLoss()), shuffled(), {"a": [shuffled(), shuffled()], "b": shuffled()}
    )
    for phase in ("val_a_0", "val_a_1", "val_b"):
        assert_right_ids(run, phase)


def test_combined_loaders_give_no_ids(tmp_path):
    class Labelled(Frozen):
        def training_step(self, batch, index):
            return super().training_step(batch["labelled"], index)

        def validation_step(self, batch, index):
            return super().validation_step(batch["labelled"], index)

    both = [CombinedLoader({"other": shuffled(), "labelled": shuffled()}, "min_size") for _ in range(2)]
    run = fit(tmp_path, Labelled(nn.CrossEntropyLoss()), *both)
    for phase in ("train", "val"):
        assert run.curve("loss", phase).values.tolist() == approx([LOSSES.mean().item()] * 2)
        assert "id" not in run.samples(phase)


def test_a_logged_metric_can_be_monitored_and_returned_losses_get_curves(tmp_path):
    class Scored(Frozen):
        def training_step(self, batch, index):
            return {"loss": super().training_step(batch, index), "kl_loss": torch.tensor(7.0), "other": batch}

        def validation_step(self, batch, index):
            self.log("val_score", -abs(self.global_step - 4.0))
            return super().validation_step(batch, index)

    options = {"max_epochs": 1, "val_check_interval": 2, "monitor": "val_score"}
    run = fit(tmp_path, Scored(nn.CrossEntropyLoss()), shuffled(), shuffled(), **options)
    assert run.best()[:3] == (0, 4, None) and run.curve("loss", "val").steps.tolist() == [2, 4, 6, 8]
    assert run.curve("loss.kl_loss", "train").values.tolist() == [7] * 8


class OwnLoss(nn.Module):
    def forward(self, x, y):
        return functional.cross_entropy(x, y)


@pytest.mark.parametrize("criterion", [nn.CrossEntropyLoss(), OwnLoss()])
def test_a_compiled_step_stays_whole_and_its_total_is_right(tmp_path, criterion):
    class Compiled(Frozen):
        def training_step(self, batch, index):
            return loss_of(batch[0] + 0 * self.unused, batch[1])

    loss_of = torch.compile(lambda x, y: criterion(x, y), backend="aot_eager", fullgraph=True)
    run = fit(tmp_path, Compiled(criterion), shuffled())
    assert run.curve("loss", "train").values.tolist() == approx([LOSSES.mean().item()] * 2)


@pytest.mark.parametrize("epochs", [1, 2])
def test_evaluations_after_fit_are_points_of_their_own(tmp_path, epochs):
    class Tested(Frozen):
        test_step = Frozen.validation_step

    module, callback = Tested(nn.CrossEntropyLoss()), LossCurvesCallback(tmp_path, figure_every=0)
    trainer = lightning.Trainer(callbacks=[callback], max_epochs=epochs, **QUIET)
    trainer.fit(module, shuffled(), shuffled())
    trainer.validate(module, shuffled(), verbose=False)
    trainer.test(module, shuffled(), verbose=False)
    run = load_run(tmp_path)
    assert run.curve("loss", "val").steps.tolist() == list(range(epochs))
    for phase in ("final_val", "final_test"):
        assert_right_ids(run, phase, 30)
        assert run.curve("step_loss", phase).steps.tolist() == [8 * epochs]
