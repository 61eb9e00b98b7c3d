"""What the logger asks of an accelerator, counted on tensors that have no values."""

import weakref
from contextlib import contextmanager
from unittest import mock

import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.data import DataLoader

from tb_losscurves.accumulate.shapes import Hints
from tb_losscurves.capture.phase_data import Extras
from tb_losscurves.capture.recorder import Recorder
from tb_losscurves.capture.tracking import TrackedLoader
from tb_losscurves.capture.watching import Watcher
from tb_losscurves.messages import LossCurvesWarning
from tests.helpers import ROOT, run_python


class Count(TorchDispatchMode):
    """Kernels, and the most memory that their results hold at once."""

    def __init__(self):
        super().__init__()
        self.operations = self.held = self.peak = 0
        self.is_on = True

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        made = [each for each in tree_leaves(result) if isinstance(each, torch.Tensor) and each.is_meta]
        if self.is_on and made and not function.is_view and "unsafe_view" not in str(function):
            self.operations += 1
            wider = (kwargs or {}).get("dtype") if function.overloadpacket is torch.ops.aten.sum else None
            casts_first = wider is not None and wider != args[0].dtype
            copied = args[0].numel() * wider.itemsize if casts_first else 0
            for tensor in () if function._schema.is_mutable else made:
                self.held += (size := tensor.untyped_storage().nbytes())
                weakref.finalize(tensor.untyped_storage(), self.free, size)
            self.peak = max(self.peak, self.held + copied)
        return result

    def free(self, size):
        self.held -= size


def floats(*shape, dtype=torch.float32):
    return torch.empty(shape, device="meta", dtype=dtype)


def classes(*shape):
    return floats(*shape, dtype=torch.long)


@contextmanager
def watching(recorder):
    watcher = Watcher(recorder)
    watcher.watch_everything()
    try:
        yield watcher
    finally:
        watcher.close()


def hooks_cost(criterion, outputs, targets, samples, batches=1, trains=True):
    """The operations a batch beyond the loop's own."""
    recorder, count = Recorder(Hints()), Count()
    outputs.requires_grad_(trains)
    with count, torch.set_grad_enabled(trains):
        loss = criterion(outputs, targets)
        loss.backward() if trains else None
    own, count, outputs.grad = count.operations, Count(), None
    with watching(recorder), count, torch.set_grad_enabled(trains):
        for _ in TrackedLoader(
            recorder, DataLoader(range(samples * batches), samples), "train", Extras(), False
        ):
            loss, outputs.grad = criterion(outputs, targets), None
            loss.backward() if trains else None
        (open_pass,) = recorder.passes.open.values()
        recorder.collect(open_pass, wait=False)
    assert open_pass.problem is None and open_pass.batches.seen
    return count.operations / batches - own


@pytest.fixture(autouse=True)
def never_wait(monkeypatch):
    monkeypatch.setattr("tb_losscurves.accumulate.transfer.SECONDS_BETWEEN_WAITS", 1e18)


@pytest.mark.parametrize(
    ("outputs", "samples", "batches", "trains", "limit"),
    [
        (floats(128, 10), 128, 128, True, 10),
        (floats(256, 1000, dtype=torch.bfloat16), 256, 64, True, 10),
        (floats(512, 100_000), 512, 1, True, 60),
        (floats(8192, 128_000), 8, 1, True, 60),
        (floats(8191, 128_000), 8, 1, True, 60),
        (floats(8192, 128_000), 8, 1, False, 100),
    ],
    ids=["ordinary", "bfloat16", "many classes", "tokens", "packed tokens", "evaluating tokens"],
)
@pytest.mark.skipif(torch.__version__ < (2, 9), reason="older ones hide the saved softmax")
def test_operations_a_batch_under_the_hooks(outputs, samples, batches, trains, limit):
    added = hooks_cost(nn.CrossEntropyLoss(), outputs, classes(len(outputs)), samples, batches, trains)
    assert 0 < added <= limit


@pytest.mark.parametrize(("shape", "batches", "limit"), [((128, 10), 128, 10), ((8192, 50_257), 1, 60)])
def test_operations_a_batch_in_add_batch(shape, batches, limit):
    recorder, given = Recorder(Hints()), (floats(shape[0]), floats(*shape), classes(shape[0]))
    with Count() as count:
        for _ in range(batches):
            recorder.add("train", *given, None, None)
        recorder.collect(recorder.passes.open["train"], wait=False)
    assert 0 < count.operations / batches <= limit


@pytest.mark.parametrize("criterion", [nn.MSELoss(), nn.BCEWithLogitsLoss()])
def test_a_dense_loss_adds_at_most_half_its_output(criterion):
    recorder, count, (outputs, targets) = Recorder(Hints()), Count(), floats(2, 8, 20, 512, 512)
    count.is_on, observe = False, Watcher.observe

    def counted(*args):
        count.is_on = True
        return observe(*args)

    with watching(recorder), count, mock.patch.object(Watcher, "observe", counted):
        for _ in TrackedLoader(recorder, DataLoader(range(8), 8), "val", Extras(), False):
            criterion(outputs, targets)
    assert recorder.passes.open["val"].problem is None and 0 < count.peak <= 0.5 * 4 * outputs.numel()


def test_the_generator_of_every_device_is_restored(log, monkeypatch):
    second = torch.Generator().manual_seed(1)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_rng_state_all", lambda: [None, second.get_state()])
    monkeypatch.setattr(torch.cuda, "set_rng_state_all", lambda states: second.set_state(states[1]))
    monkeypatch.setattr(torch.cuda, "second_generator", second, raising=False)

    def noisy(x, y, reduction="mean"):
        return nn.functional.mse_loss(
            x + torch.rand(1, generator=torch.cuda.second_generator), y, reduction=reduction
        )

    watched, ones = log.watch(noisy), torch.ones(2)
    seen = [watched(ones, ones).item() for _ in log.track(range(3), "val")]
    second.manual_seed(1)
    assert seen == [noisy(ones, ones).item() for _ in range(3)]


def test_capturing_a_cuda_graph_says_that_replays_are_not_seen(log, monkeypatch):
    class OnCuda(torch.Tensor):
        is_cuda = True

    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: True)
    log.watch()
    with pytest.warns(LossCurvesWarning, match="replays no hook can see"):
        for _ in log.track(range(1), "train"):
            ones = torch.ones(2, requires_grad=True).as_subclass(OnCuda)
            nn.functional.mse_loss(ones, ones.detach()).backward()
            log.add_batch("train", [5.0])
    assert log.end_epoch()["train"].loss == 5


def test_the_gpu_check_rehearses_and_fails_without_a_gpu(monkeypatch):
    printed = run_python("-m", "benchmarks.check_gpu", "--rehearse", cwd=ROOT).stdout
    assert printed.count("\nok ") == 6
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    refused = run_python("-m", "benchmarks.check_gpu", cwd=ROOT, check=False)
    assert refused.returncode == 1 and "no CUDA GPU" in refused.stderr


def test_the_gpu_check_notices_other_numbers(tmp_path):
    from benchmarks.check_gpu import agree, classifier, train

    train(classifier(), str(tmp_path / "a"))
    train(classifier()._replace(batch_size=50), str(tmp_path / "b"))
    assert agree(tmp_path / "a", tmp_path / "a") and not agree(tmp_path / "b", tmp_path / "a")
