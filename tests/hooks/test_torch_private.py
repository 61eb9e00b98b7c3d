"""Each private name of torch's does what is expected of it, and training carries on without it."""

import re
from types import SimpleNamespace

import pytest
import torch
import torch.distributed as dist
from pytest import approx
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader

from tb_losscurves.capture import torch_private
from tests.helpers import ROOT
from tests.loops.helpers import X, Y, loader, model_and_optimizer, update


def test_no_other_file_uses_one():
    private = re.compile(
        r"\b(torch|dist|functional|nn)(\.\w+)*\._[a-zA-Z]|\b_(raw_)?saved_|\._iterator|_forward_hooks|_orig_mod"
    )
    users = {
        file.name
        for file in (ROOT / "tb_losscurves").rglob("*.py")
        if private.search(file.read_text("utf-8"))
    }
    assert users == {"torch_private.py"}


def test_replaying_and_tracing():
    seen = []

    def note(x):
        seen.append(torch_private.is_replaying())
        return x.sin()

    checkpoint(note, X.clone().requires_grad_(), use_reentrant=False).sum().backward()
    torch.func.vmap(note)(X)
    assert seen == [False, True, True]

    def backend(graph, inputs):
        seen.append(torch_private.is_being_traced())
        return graph

    torch.compile(lambda x: x.cos(), backend=backend)(X)
    assert seen[-1] and not torch_private.is_being_traced()
    module = nn.MSELoss()
    assert torch_private.uncompiled(torch.compile(module, backend="eager")) is module


def test_saved_values():
    logits = X.clone().requires_grad_()
    loss = functional.cross_entropy(logits, Y)
    assert torch_private.saved_tensor((loss * 3).grad_fn, "other") == 3
    assert torch_private.saved(logits.sum().grad_fn, "self_sym_sizes") == X.shape
    assert torch_private.saved(loss.grad_fn, "nothing") is None
    if torch.__version__ >= (2, 9):
        assert torch.equal(torch_private.saved_log_softmax(loss.grad_fn, logits), X.log_softmax(1))
    assert torch_private.gradient_norms([X])[0] == approx(X.norm())


def test_loaders():
    persistent = DataLoader(range(8), 2, num_workers=1, persistent_workers=True)
    assert torch_private.restart_workers_with(persistent) is None
    assert torch_private.batches_with_workers(iter(persistent)) == 2
    assert torch_private.restart_workers_with(persistent) is persistent.collate_fn
    assert torch_private.batches_with_workers(iter([])) is torch_private.restart_workers_with([]) is None


def test_process_groups_and_flattened_shards():
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    try:
        before = sum(torch_private.collectives().values())
        dist.barrier()
        assert (
            sum(torch_private.collectives().values()) == before + 1 and torch_private.job_store() is not None
        )
    finally:
        dist.destroy_process_group()
    from torch.distributed.fsdp import FlatParameter

    assert torch_private.is_flattened_shard(FlatParameter(X)) and not torch_private.is_flattened_shard(X)


@pytest.mark.filterwarnings("error::tb_losscurves.messages.LossCurvesWarning")
def test_training_and_its_total_survive_the_loss_of_them_all(log, monkeypatch):
    monkeypatch.setattr(torch_private, "torch", SimpleNamespace())
    monkeypatch.setattr(torch_private, "dist", SimpleNamespace())
    for user in (
        "graph.saved",
        "graph.saved_tensor",
        "known_losses.saved_log_softmax",
        "cross_entropy.saved_log_softmax",
    ):
        function = getattr(torch_private, user.partition(".")[2])
        monkeypatch.setattr(f"tb_losscurves.capture.{user}", lambda _, *rest, f=function: f(object(), *rest))
    model, optimizer = model_and_optimizer()
    log.watch(), log.watch(optimizer)
    for x, y in log.track(loader(), "train"):
        update(optimizer, functional.cross_entropy(model(x), y) + 2 * model(x).mean())
    assert log.end_epoch()["train"].loss == approx(
        (functional.cross_entropy(model(X), Y) + 2 * model(X).mean()).item()
    )
    assert torch_private.collectives() == {} and torch_private.job_store() is None
