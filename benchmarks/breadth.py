"""Logging in unusual shapes, each at three sizes, against doing the same by hand."""

import pickle
import tempfile
from collections.abc import Callable
from functools import partial
from itertools import repeat
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader
from torch.utils.tensorboard import SummaryWriter

from benchmarks.hooks import ReadyBatches
from benchmarks.timing import duration, row, side_by_side
from benchmarks.writing import classifier_batch
from tb_losscurves import LossLogger

Batch = tuple[torch.Tensor, torch.Tensor, torch.Tensor]
SCALES = (0.1, 1, 10)


def masks() -> Batch:
    logits, targets = torch.randn(4, 21, 128, 128), torch.randint(21, (4, 128, 128))
    return functional.cross_entropy(logits, targets, reduction="none"), logits, targets


def outputs(width: int) -> Batch:
    predictions, targets = torch.randn(2, 64, width)
    return (predictions - targets).square(), predictions, targets


def labels() -> Batch:
    logits, targets = torch.randn(64, 80), torch.randint(2, (64, 80)).float()
    return functional.binary_cross_entropy_with_logits(logits, targets, reduction="none"), logits, targets


def cell(ours: float, *theirs: float) -> str:
    return f"{duration(ours)} ({', '.join(f'{each / ours:.1f}×' for each in theirs)})"


def by_hand(task: str | None, batch: Batch) -> tuple[list[float], object]:
    """What a loop would do for the same numbers: each sample's loss, and its values or the right answers."""
    losses, scores, targets = (tensor.detach() for tensor in batch)
    kept = (losses.flatten(1).mean(1) if losses.ndim > 1 else losses).tolist()
    if task == "regression":  # the logger, too, keeps only narrow outputs whole
        return kept, (scores[:, :6].numpy().copy(), targets[:, :6].numpy().copy())
    return kept, float((((scores > 0) if task == "multilabel" else torch.max(scores, 1)[1]) == targets).sum())


def batches(folder: Path, batch: Batch, count: int, task: str | None = None, named: bool = False) -> str:
    """An epoch's whole cost, shared out over its batches. Figures are left out: they have a time budget."""
    numbers = np.random.default_rng(0).permutation(count * len(batch[0])).reshape(count, -1).tolist()
    ids = [[f"images/{number:08d}.jpg" for number in some] if named else None for some in numbers]
    log, stock = LossLogger(tempfile.mkdtemp(dir=folder), task=task, figure_every=0), SummaryWriter(folder)

    def ours() -> None:
        for batch_ids in ids:
            log.add_batch("train", *batch, ids=batch_ids)
        log.end_epoch()
        log.flush()

    def kept() -> list:
        return [(*by_hand(task, batch), batch_ids) for batch_ids in ids]

    def saved() -> None:
        epoch = kept()
        losses = np.concatenate([each[0] for each in epoch])
        stock.add_scalar("loss", losses.mean())
        stock.add_histogram("sample_loss", losses)
        stock.flush()
        (folder / "epoch.pickle").write_bytes(pickle.dumps(epoch))

    with log, stock:
        return cell(*(seconds / count for seconds in side_by_side(ours, saved, kept, rounds=3)))


def hooks(
    folder: Path, batch: Batch, count: int, make: Callable[..., nn.Module], task: str | None = None
) -> str:
    """A loop that only calls the criterion, with hooks against the same with per-sample losses kept by hand."""
    scores, targets = batch[1].detach().requires_grad_(), batch[2]
    data = ReadyBatches(count * len(scores), lambda: (scores, targets))
    loader = DataLoader(data, len(scores), collate_fn=tuple)
    with LossLogger(tempfile.mkdtemp(dir=folder), figure_every=0) as log:
        watched, per_sample = log.watch(make()), make(reduction="none")

        def ours() -> None:
            for pair in log.track(loader, "train", progress=False):
                watched(*pair)
            log.end_epoch()
            log.flush()

        def kept() -> None:
            for pair in loader:
                losses = per_sample(*pair)
                losses.mean(), by_hand(task, (losses, *pair))

        return cell(*(seconds / count for seconds in side_by_side(ours, kept, rounds=3)))


def figure(folder: Path, batch: Batch, count: int, task: str | None = None) -> str:
    """What a figure adds to an epoch."""

    def epoch(every: int) -> None:
        with LossLogger(tempfile.mkdtemp(dir=folder), task=task, figure_every=every) as log:
            for each in repeat(batch, count):
                log.add_batch("train", *each)

    drawn, undrawn = side_by_side(partial(epoch, 1), partial(epoch, 0), rounds=5)
    return duration(drawn - undrawn)


def fit(folder: Path, count: int) -> str:
    points = tuple(torch.randn(2, count))
    with LossLogger(tempfile.mkdtemp(dir=folder)) as log:
        return duration(*side_by_side(lambda: log.add_fit_figure("fit", train=points, predictions=points)))


def epochs(folder: Path, phases: int, count: int) -> str:
    batch, names = classifier_batch(20, 5), [f"phase {number}" for number in range(phases)]
    sample = 500 // phases
    place = ""

    def ours() -> None:
        nonlocal place
        with LossLogger(place := tempfile.mkdtemp(dir=folder)) as log:
            for _ in range(count):
                for name in names:
                    log.add_batch(name, *batch, ids=range(20))
                log.end_epoch()

    def theirs() -> None:
        with SummaryWriter(tempfile.mkdtemp(dir=folder)) as stock:
            for epoch in range(sample):
                for name in names:
                    stock.add_scalar(f"loss/{name}", batch[0].mean().item(), epoch)
                    stock.add_scalar(
                        f"error/{name}", (batch[1].argmax(1) != batch[2]).float().mean().item(), epoch
                    )
                    stock.add_histogram(f"sample_loss/{name}", batch[0], epoch)

    mine, other = side_by_side(ours, theirs, rounds=1)
    (resuming,) = side_by_side(lambda: LossLogger(place, resume=True).close(), rounds=1)
    return f"{cell(mine / count, other / sample)}; resuming {duration(resuming)}"


def main() -> None:
    torch.manual_seed(0)
    row("Work", "Count", "A tenth as many", "That many", "Ten times as many")
    row(*["---"] * 5)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)

        def line(
            work: str, count: int, unit: str, measure: Callable, *given: object, **options: object
        ) -> None:
            cells = (measure(folder, *given, int(count * scale), **options) for scale in SCALES)
            row(work, f"{count:,} {unit}", *cells)

        shapes = {
            "one sample": (classifier_batch(1, 10), 2000, None, nn.CrossEntropyLoss),
            "64×21,000 classes": (classifier_batch(64, 21_000), 50, None, nn.CrossEntropyLoss),
            "masks of 4×21×128×128": (masks(), 20, None, nn.CrossEntropyLoss),
            "64×4 outputs": (outputs(4), 1000, "regression", nn.MSELoss),
            "64×784 outputs": (outputs(784), 500, "regression", nn.MSELoss),
            "64×80 labels": (labels(), 1000, "multilabel", nn.BCEWithLogitsLoss),
        }
        line("`add_batch`, 64 string ids", 1000, "batches", batches, classifier_batch(64, 10), named=True)
        for shape, (batch, count, task, _) in shapes.items():
            line(f"`add_batch`, {shape}", count, "batches", batches, batch, task=task)
        for shape, (batch, count, task, make) in shapes.items():
            line(f"`watch` + `track`, {shape}", count, "batches", hooks, batch, make=make, task=task)
        for shape, (batch, count, task, _) in shapes.items():
            line(f"An epoch's figure, {shape}", count, "batches", figure, batch, task=task)
        line("`add_fit_figure`", 100_000, "points", fit)
        line("An epoch of 50 phases", 50, "epochs", epochs, 50)
        line("An epoch of one phase", 10_000, "epochs", epochs, 1)


if __name__ == "__main__":
    main()
