"""Loops put together at random, against the same loop without a logger, worked out in float64."""

import copy
import tempfile
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from torch.nn import functional as F
from torch.utils.data import DataLoader, Subset, TensorDataset

from tb_losscurves import LossLogger, load_run
from tests.loops.helpers import ROWS, VALUES, X, Y, model_and_optimizer

DATA = TensorDataset(X, Y, VALUES, torch.arange(ROWS))
HELD_OUT = Subset(DATA, range(16, ROWS))


@dataclass
class Loop:
    epochs: int
    batch_size: int
    mse_weight: float
    penalty_weight: float  # of a term that is written by hand, in training only
    accumulation: int
    scale: float
    validates_every: int | None  # updates, besides at each epoch's end
    subset: str
    stops_at: tuple[int, int] | None  # the epoch and the batch of a Ctrl-C, after which the run is resumed


LOOPS = st.builds(
    Loop,
    epochs=st.integers(1, 3),
    batch_size=st.integers(2, 5),  # so that an epoch fills an update, which is what shows accumulation
    mse_weight=st.sampled_from([0, 0.3, 2]),
    penalty_weight=st.sampled_from([0, 0.05]),
    accumulation=st.integers(1, 3),
    scale=st.sampled_from([1, 1024.0]),
    validates_every=st.sampled_from([None, 1, 2]),
    subset=st.sampled_from(["fixed", "nested", "changing"]),
    stops_at=st.none() | st.tuples(st.integers(0, 2), st.integers(0, 3)),
)


@dataclass
class State:
    """A checkpoint. It also holds the reference, so that resuming rewinds both."""

    weights: dict
    generator: torch.Tensor
    epoch: int = 0
    step: int = 0
    samples: dict = field(default_factory=dict)  # by phase and epoch, each id's loss in the latest pass
    by_step: dict = field(default_factory=lambda: {"train": [], "val": []})


def training_data(loop, epoch):
    if loop.subset == "nested":
        return Subset(Subset(DATA, range(15, -1, -1)), [7, 1, 12, 3, 9, 0, 15, 4, 10, 5, 13])
    return Subset(DATA, range(epoch, 13 + epoch) if loop.subset == "changing" else range(16))


def losses(loop, out, y, values, trains):
    """The script's loss, and each sample's in float64, without any of torch's loss functions."""
    loss, wide = F.cross_entropy(out, y), out.detach().double()
    exact = wide.logsumexp(1) - wide[torch.arange(len(y)), y]
    if loop.mse_weight:
        loss = loss + loop.mse_weight * F.mse_loss(out, values)
        exact += loop.mse_weight * (wide - values).square().mean(1)
    if trains and loop.penalty_weight:
        loss = loss + loop.penalty_weight * out.abs().mean()
        exact += loop.penalty_weight * wide.abs().mean()
    return loss, exact.tolist()


def mean(values):
    return sum(values) / len(values)


def launch(loop, checkpoints, log, stops_at):
    state, (model, optimizer) = copy.deepcopy(checkpoints[-1]), model_and_optimizer(0.1)
    model.load_state_dict(state.weights)
    torch.set_rng_state(state.generator)
    if log:
        log.watch(), log.watch(optimizer)
        if not state.epoch:  # with no epoch to go back to, a resumed run would count on from its last step
            log.step = 0

    def batches(data, phase):
        loader = DataLoader(data, loop.batch_size, shuffle=True)
        state.samples[phase, state.epoch] = {}
        return log.track(loader, phase, progress=False) if log else loader

    @torch.no_grad()
    def validate():
        for x, y, values, ids in batches(HELD_OUT, "val"):
            exact = losses(loop, model(x), y, values, trains=False)[1]
            state.samples["val", state.epoch].update(zip(ids.tolist(), exact, strict=True))
        state.by_step["val"].append((state.step, mean(state.samples["val", state.epoch].values())))

    while state.epoch < loop.epochs:
        loader, pending = batches(training_data(loop, state.epoch), "train"), []
        for number, (x, y, values, ids) in enumerate(loader):
            if (state.epoch, number) == stops_at:
                raise KeyboardInterrupt
            loss, exact = losses(loop, model(F.dropout(x, 0.1)), y, values, trains=True)
            state.samples["train", state.epoch].update(zip(ids.tolist(), exact, strict=True))
            (loss / loop.accumulation * loop.scale).backward()
            pending += exact
            is_last = number == len(loader) - 1
            if (number + 1) % loop.accumulation == 0 or is_last:
                for weight in model.parameters():
                    weight.grad /= loop.scale
                optimizer.step()
                optimizer.zero_grad()
                state.step += 1
                state.by_step["train"].append((state.step, mean(pending)))
                pending = []
                if loop.validates_every and state.step % loop.validates_every == 0 and not is_last:
                    validate()
        validate()
        if log:
            log.end_epoch(state.epoch)
        state.epoch, state.weights, state.generator = (
            state.epoch + 1,
            model.state_dict(),
            torch.get_rng_state(),
        )
        checkpoints.append(copy.deepcopy(state))


def train(loop, folder):
    checkpoints = [State(model_and_optimizer()[0].state_dict(), torch.get_rng_state())]
    for stops_at in [loop.stops_at, None]:
        opened = LossLogger(folder, resume=True, figure_every=0) if folder else nullcontext()
        with suppress(KeyboardInterrupt), opened as log:
            launch(loop, checkpoints, log, stops_at)
    return checkpoints[-1]


@pytest.mark.filterwarnings("ignore::tb_losscurves.messages.LossCurvesWarning")
@settings(max_examples=80)
@given(LOOPS)
def test_any_loop_is_logged_exactly_and_left_alone(loop):
    plain = train(loop, None)
    with tempfile.TemporaryDirectory() as folder:
        logged, run = train(loop, folder), load_run(folder)
        assert all(torch.equal(weight, logged.weights[name]) for name, weight in plain.weights.items())
        assert torch.equal(plain.generator, logged.generator)
        for phase, points in plain.by_step.items():
            curve, (steps, values) = run.curve("step_loss", phase), zip(*points, strict=True)
            assert curve.steps.tolist() == list(steps)
            assert curve.values.tolist() == approx(values, rel=1e-5)
            epochs = [plain.samples[phase, epoch] for epoch in range(loop.epochs)]
            assert run.curve("loss", phase).values.tolist() == approx(
                [mean(e.values()) for e in epochs], rel=1e-5
            )
            for epoch, expected in enumerate(epochs):
                rows = run.samples(phase, epoch)
                assert len(rows) == len(expected)
                assert dict(zip(rows.id, rows.loss, strict=True)) == approx(expected, rel=1e-4)
