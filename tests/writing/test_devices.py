"""The path that accelerator tensors take, run on the CPU."""

from contextlib import nullcontext

import pandas as pd
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.data import DataLoader

from tb_losscurves import load_run
from tb_losscurves.accumulate.shapes import Hints
from tb_losscurves.capture.phase_data import Extras
from tb_losscurves.capture.recorder import Recorder
from tb_losscurves.capture.tracking import TrackedLoader
from tb_losscurves.capture.watching import Watcher

ROWS = 6
generator = torch.Generator().manual_seed(0)


def real(*shape):
    return torch.randn(ROWS, *shape, generator=generator)


def whole(high, *shape):
    return torch.randint(high, (ROWS, *shape), generator=generator)


CASES = {
    "classes": (None, real(), real(5), whole(5), None),
    "many classes": (None, real(), real(400_000), whole(5), None),
    "bfloat16": (None, real().bfloat16(), real(5).bfloat16(), whole(5), None),
    "weighted mean": (None, real().mean(), real(5), whole(5), real().abs()),
    "soft": ("multiclass", real(), real(5), real(5).softmax(1), None),
    "labels": (None, real(), whole(3), whole(3), None),
    "binary": ("binary", real(), real(), whole(2).float(), None),
    "multilabel": ("multilabel", real(4), real(4), whole(2, 4), None),
    "values": (None, real(2), real(2), real(2), None),
    "wide values": (None, real(50_000), real(50_000), real(50_000), None),
    "tokens": (None, real(7), real(7, 5), whole(5, 7).masked_fill(whole(4, 7) == 0, -100), None),
    "masked": (None, real(7), None, None, whole(2, 7) + 1),
}


class OnDevice(torch.Tensor):
    """Counts as an accelerator's tensor, since it is not a plain one, and notes each read by the host."""

    reads: list[str] = []  # noqa: RUF012

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        name = getattr(function, "__name__", "")
        if name in (
            "item",
            "tolist",
            "numpy",
            "cpu",
            "__array__",
            "__bool__",
            "__int__",
            "__float__",
            "__index__",
        ):
            cls.reads.append(name)
        return super().__torch_function__(function, types, args, kwargs or {})


class RefuseWaiting(TorchDispatchMode):
    """Refuses the operations that wait for a real device, because the host needs their values or sizes."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        waits = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(function.tags)
        is_gather = function is torch.ops.aten.index.Tensor and all(i.dtype == torch.long for i in args[1])
        assert is_gather or not waits, function
        return function(*args, **(kwargs or {}))


@pytest.fixture(autouse=True)
def never_wait(monkeypatch):
    """These tensors cannot say when a copy has arrived, as CUDA's can."""
    monkeypatch.setattr("tb_losscurves.accumulate.transfer.SECONDS_BETWEEN_WAITS", 1e18)


def feed(log, case, convert, batches=1, mode=nullcontext):
    tensors = (None if tensor is None else convert(tensor) for tensor in (*case, torch.arange(ROWS)))
    losses, outputs, targets, weights, ids = tensors
    with mode():
        for _ in range(batches):
            log.add_batch("train", losses, outputs, targets, weights=weights, ids=ids)


@pytest.mark.parametrize("name", CASES)
def test_no_host_read_inside_an_epoch_and_the_same_result(make_log, name):
    task, *case = CASES[name]
    host, device = make_log("host", task=task), make_log("device", task=task, figure_every=1)
    feed(host, case, torch.clone, 70)
    OnDevice.reads.clear()
    mode = RefuseWaiting if torch.__version__ >= (2, 9) else nullcontext  # older ones refuse subclasses in it
    feed(device, case, lambda tensor: tensor.as_subclass(OnDevice), 70, mode)
    assert OnDevice.reads == []
    expected, result = host.end_epoch()["train"], device.end_epoch()["train"]
    assert OnDevice.reads, "the epoch's end has to read, so the interception works"
    assert (result.loss, result.top1_error) == pytest.approx((expected.loss, expected.top1_error))
    host.close(), device.close()
    first, second = (next(load_run(log.log_dir).store.tables("train")) for log in (host, device))
    pd.testing.assert_frame_equal(
        first.to_pandas(), second.to_pandas(), atol=1e-6
    )  # a device sums in float32


@pytest.mark.parametrize("name", CASES)
def test_tensors_without_values_are_enough_inside_an_epoch(name):
    task, *case = CASES[name]
    recorder = Recorder(Hints(task))
    losses, outputs, targets, weights = case
    for _ in range(70):  # the targets and ids stay on the host, as loaders leave them
        recorder.add(
            "train",
            losses.to("meta"),
            outputs if outputs is None else outputs.to("meta"),
            targets,
            range(ROWS),
            weights,
        )
    assert (
        recorder.recent_rows("train") is None
        and recorder.passes.open["train"].batches.seen
        and not recorder.passes.open["train"].problem
    )


@pytest.mark.parametrize(
    "criterion",
    [
        nn.CrossEntropyLoss(torch.rand(5), label_smoothing=0.1).to("meta"),
        lambda x, y, reduction="mean": functional.cross_entropy(x, y, reduction=reduction),
    ],
)
@pytest.mark.parametrize("length", [1, 3])
def test_the_hooks_need_no_values_either(criterion, length):
    recorder = Recorder(Hints())
    criterion = (watcher := Watcher(recorder)).watch(criterion)
    for targets in TrackedLoader(recorder, DataLoader(whole(5, length), 2), "train", Extras(), True):
        logits = torch.empty(2 * length, 5, device="meta", requires_grad=True)
        loss = criterion(logits, targets.view(-1).to("meta")) + logits.sum() * logits.detach().mean()
        (loss * loss.new_ones(())).backward()
    watcher.close()
    assert (
        recorder.recent_rows("train") is None
        and recorder.passes.open["train"].batches.seen
        and not recorder.passes.open["train"].problem
    )


def test_the_buffer_works_in_and_out_of_inference_mode(log):
    with torch.inference_mode():
        feed(log, CASES["classes"][1:], lambda tensor: tensor.clone().as_subclass(OnDevice))
    feed(log, CASES["classes"][1:], lambda tensor: tensor.as_subclass(OnDevice))
    assert log.end_epoch()["train"].count == 2 * ROWS
