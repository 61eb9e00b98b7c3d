"""Training behaves with the hooks as it does without them."""

import copy
import io
import pickle
from collections.abc import Sized

import pytest
import torch
from pytest import approx
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset, TensorDataset

from tb_losscurves import load_run
from tb_losscurves.messages import LossCurvesWarning
from tests.helpers import classified

LOSSES, LOGITS, TARGETS = classified(40)
LOADER = DataLoader(TensorDataset(LOGITS, TARGETS), 4)
pytestmark = pytest.mark.filterwarnings("error::tb_losscurves.messages.LossCurvesWarning")


class PartlyCorrupt(Dataset):
    def __len__(self):
        return 40

    def __getitem__(self, index):
        if index in (0, 13, 17, 39):
            raise OSError("truncated image")
        return float(index)


def survivors(loader, use=lambda batch: None):
    batches, seen = iter(loader), []
    for _ in range(len(batches)):
        try:
            batch = next(batches)
        except OSError:
            continue
        use(batch)
        seen += batch.tolist()
    assert next(batches, None) is None
    return seen


@pytest.mark.parametrize("workers", [0, 2])
def test_a_loop_that_skips_corrupt_batches_gets_all_the_others_with_their_ids(log, workers):
    def loader():
        return DataLoader(PartlyCorrupt(), 4, num_workers=workers)

    seen = survivors(log.track(loader(), "train"), lambda batch: log.add_batch("train", batch))
    assert seen == survivors(loader()) and len(seen) == 24
    log.close()
    samples = load_run(log.log_dir).samples("train")
    assert samples.id.tolist() == samples.loss.tolist() == seen


def test_a_timeout_uses_up_no_ids(log):
    go_on = torch.multiprocessing.Event()
    slow = DataLoader(range(8), 2, num_workers=1, timeout=0.2, collate_fn=WaitFor(go_on))
    batches, seen = iter(log.track(slow, "train")), 0
    while seen < 4:
        try:
            log.add_batch("train", next(batches))
            seen += 1
        except RuntimeError:
            go_on.set()
    log.close()
    samples = load_run(log.log_dir).samples("train")
    assert samples.id.tolist() == samples.loss.tolist() == list(range(8))


class WaitFor:
    def __init__(self, event):
        self.event = event

    def __call__(self, samples):
        self.event.wait()
        return torch.tensor(samples)


def test_odd_keys_and_samples_pass_through(log):
    table = dict.fromkeys((0, "a", 2**70), 10**400)
    loader = DataLoader(table, batch_sampler=[[0, "a"], [2**70]], collate_fn=len)
    with pytest.warns(LossCurvesWarning, match="No loss was seen"):
        assert list(log.track(loader, "train")) == [2, 1]


def test_a_tracked_loader_can_do_just_what_the_real_one_can(log):
    listed, stream = log.track([5, 6], "train"), log.track(iter([5, 6]), "train")
    assert (len(listed), listed[1], isinstance(listed, Sized), hasattr(listed, "__next__")) == (
        2,
        6,
        True,
        False,
    )
    with pytest.warns(LossCurvesWarning, match="No loss was seen"):
        assert (next(stream), list(stream), bool(stream), isinstance(stream, Sized)) == (5, [6], True, False)
    tracked = log.track(LOADER, "train")
    assert isinstance(tracked, DataLoader) and len(iter(tracked)) == 10
    assert type(pickle.loads(pickle.dumps(tracked))) is type(copy.deepcopy(tracked)) is DataLoader


def test_lightning_cannot_be_left_with_an_unsharded_loader(log):
    from lightning.fabric.utilities.data import _update_dataloader

    with pytest.raises(TypeError, match="Set the loader up first"):
        _update_dataloader(log.track(LOADER, "train"), torch.utils.data.SequentialSampler(range(4)))


def test_a_loss_called_by_name_is_watched_without_rebinding(log):
    plain, module = functional.nll_loss, log.watch(nn.NLLLoss())
    log.watch(functional.nll_loss)
    for x, y in log.track(LOADER, "train"):
        functional.nll_loss(x.log_softmax(1), y)
        for x, y in log.track(LOADER, "val") if log.step == 1 else ():
            module(x.log_softmax(1), y)
    for x, y in log.track(LOADER, "test"):
        functional.nll_loss(x.log_softmax(1), y, reduction="sum")
    assert functional.nll_loss is plain
    summary = log.end_epoch()
    assert [(summary[p].loss, summary[p].count) for p in summary] == [(approx(LOSSES.mean().item()), 40)] * 3


def test_only_the_kept_function_is_watched_where_there_is_one(log):
    criterion = log.watch(functional.cross_entropy)
    for x, y in log.track(LOADER, "train"):
        functional.cross_entropy(-x, y), criterion(x, y)
    assert log.end_epoch()["train"].loss == approx(LOSSES.mean().item())


def test_a_loss_watched_by_name_breaks_no_graph(log):
    log.watch(functional.cross_entropy)
    step = torch.compile(lambda x, y: functional.cross_entropy(x, y), backend="eager", fullgraph=True)
    losses = [step(x, y) for x, y in log.track(LOADER, "train")]
    assert torch.stack(losses).mean() == approx(LOSSES.mean().item())


def test_an_epoch_in_which_the_hooks_saw_nothing_only_warns(log):
    def own_loss(x, y):
        return x.sum()

    log.watch(own_loss)
    with pytest.warns(LossCurvesWarning, match="must be replaced"):
        for x, y in log.track(LOADER, "train"):
            own_loss(x, y)
    summary = log.end_epoch()
    assert (dict(summary), summary.is_best, log.end_epoch().epoch) == ({}, False, 1)


@pytest.mark.parametrize("progress", [False, True])
@pytest.mark.parametrize(
    "part",
    [
        "capture.known_losses.KnownLoss.term",
        "capture.recorder.settle",
        "accumulate.blocks.reduce_terms",
        "accumulate.blocks.Block.to_rows",
        "capture.alignment.Alignment.doubt",
        "accumulate.tasks.Scores.predict",
    ],
)
def test_no_fault_behind_a_hook_reaches_the_loop(log, monkeypatch, part, progress):
    def fail(*_):
        raise RuntimeError("a fault")

    def epoch():
        for x, y in log.track(LOADER, "train", progress=progress):
            criterion(x, y)
        assert torch.is_grad_enabled()
        return log.end_epoch()

    criterion = log.watch(nn.CrossEntropyLoss())
    with monkeypatch.context() as patch, pytest.warns(LossCurvesWarning, match="not logged: a fault"):
        patch.setattr(f"tb_losscurves.{part}", fail)
        assert not epoch()
    assert epoch()["train"].loss == approx(LOSSES.mean().item())


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.criterion = nn.CrossEntropyLoss()

    def forward(self, x, y):
        return self.criterion(x, y)


def users_hook(module, args, result):
    module.was_called = True


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_copies_pickles_and_scripts_of_a_watched_model_hold_no_trace(make_log):
    model, logs = Net(), [make_log("a"), make_log("b")]
    handle = model.criterion.register_forward_hook(users_hook)
    for log in logs:
        log.watch(model.criterion)
    logs.pop().close()
    twin, file = copy.deepcopy(model), io.BytesIO()
    torch.save(model, file)
    assert b"tb_losscurves" not in file.getvalue() + pickle.dumps(twin)
    assert list(twin.criterion._forward_hooks.values()) == [users_hook]
    handle.remove()
    scripted = torch.jit.script(model)
    for x, y in logs[0].track(LOADER, "train"):
        assert model(x, y) == twin(x, y) == scripted(x, y)
    assert logs[0].end_epoch()["train"].count == 40 and not hasattr(model.criterion, "was_called")
    logs[0].close()
    assert vars(model.criterion._forward_hooks) == {} == model.criterion._forward_hooks


def test_a_model_that_0_1_pickled_with_its_hook_still_runs():
    criterion = nn.CrossEntropyLoss()
    hook = pickle.loads(b"ctb_losscurves.recording.watching\n_Hook\n(tR.")
    criterion.register_forward_hook(hook, with_kwargs=True)
    assert criterion(LOGITS, TARGETS) == approx(LOSSES.mean().item())
