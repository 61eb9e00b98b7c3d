"""The logger against logging by hand, in CPU time with the defaults on."""

import tempfile
import tracemalloc
from collections.abc import Callable
from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import torch
import torchmetrics
from ignite.metrics import Accuracy, Average
from torch.nn import functional
from torch.utils.tensorboard import SummaryWriter

from benchmarks.timing import report, row, side_by_side
from tb_losscurves import LossLogger
from tb_losscurves.format.histogram import Histogram

IMAGENET = 1_281_167
EPOCHS_A_TURN = 8


def classifier_batch(rows: int, classes: int) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    logits, targets = torch.randn(rows, classes, requires_grad=True), torch.randint(classes, (rows,))
    return functional.cross_entropy(logits, targets, reduction="none"), logits, targets


def batches(folder: Path, rows: int, classes: int, count: int, target: float) -> None:
    """A whole epoch each, of changing batches. Ours has ids, live curves, the histogram and the sample file."""
    made = [classifier_batch(rows, classes) for _ in range(50)]
    epoch = [
        (*made[number % 50], made[number % 50][0].mean(), ids)
        for number, ids in enumerate(torch.randperm(rows * count).split(rows))
    ]
    log = LossLogger(folder / f"batches-{classes}")

    def ours() -> None:
        # Several epochs a turn, since the others' turns also earn it time for figures.
        for _ in range(EPOCHS_A_TURN):
            for losses, logits, targets, _, ids in epoch:
                log.add_batch("train", losses, logits, targets, ids=ids)
            log.end_epoch()
        log.flush()

    def by_hand() -> None:
        total = correct = 0.0
        for _, logits, targets, mean, _ in epoch:
            total += mean.item() * rows
            correct += (logits.argmax(1) == targets).sum().item()

    def with_ignite() -> None:
        average, accuracy = Average(), Accuracy()
        for _, logits, targets, mean, _ in epoch:
            average.update(mean)
            accuracy.update((logits, targets))
        average.compute(), accuracy.compute()

    def with_torchmetrics() -> None:
        average = torchmetrics.MeanMetric()
        accuracy = torchmetrics.classification.MulticlassAccuracy(classes, average="micro")
        for losses, logits, targets, *_ in epoch:
            average.update(losses.detach())
            accuracy.update(logits.detach(), targets)
        average.compute(), accuracy.compute()

    mine, *others = (time / count for time in side_by_side(ours, by_hand, with_ignite, with_torchmetrics))
    log.close()
    rivals = [("hand-written lines", target), ("Ignite", None), ("torchmetrics", None)]
    for (name, goal), theirs in zip(rivals, others, strict=True):
        report(f"`add_batch`, {rows}×{classes}", mine / EPOCHS_A_TURN, name, theirs, goal)


def scalars(folder: Path, count: int = 5000) -> None:
    def through(writer: SummaryWriter) -> Callable[[], None]:
        def write() -> None:
            for step in range(count):
                writer.add_scalar("lr", 0.1 * step, step)
            writer.flush()

        return write

    with LossLogger(folder / "scalars") as log, SummaryWriter(folder / "stock-scalars") as stock:
        ours, theirs = side_by_side(through(log), through(stock))
    report("`add_scalar`, flushed", ours / count, "`SummaryWriter`", theirs / count, 5)


def histogram(folder: Path) -> None:
    losses = torch.randn(IMAGENET).mul(2).exp()
    with SummaryWriter(folder / "stock-histogram") as stock:
        ours, theirs = side_by_side(
            lambda: Histogram().add(losses.numpy()),
            lambda: stock.add_histogram("loss", losses),
        )
    report("Histogram of 1.28 million losses", ours, "`add_histogram`", theirs)


def figure(folder: Path, points: int) -> None:
    """Ours is a whole epoch that draws its two panels, on new values each time."""
    log = LossLogger(folder / f"figure-{points}", figure_every=1, store_samples=False)
    stock = SummaryWriter(folder / f"stock-figure-{points}")
    targets = torch.randn(points)
    epochs = [targets + torch.randn(points) / (1 + epoch) for epoch in range(10)]
    losses = (epochs[0] - targets).square()
    for_us, for_them = iter(epochs), iter(epochs)
    name, draw = ("scatter", plt.scatter) if points <= 3000 else ("hist2d", partial(plt.hist2d, bins=80))

    def ours() -> None:
        log.add_batch("val", losses, next(for_us), targets)
        log.end_epoch()
        log.flush()

    def theirs() -> None:
        picture = plt.figure()
        draw(targets.numpy(), next(for_them).numpy())
        stock.add_figure("predictions", picture)
        stock.flush()

    mine, other = side_by_side(ours, theirs, rounds=5)
    log.close(), stock.close()
    report(f"Prediction figure, {points:,} points", mine, f"`plt.{name}`, `add_figure`", other, 3)


def short_epochs(folder: Path, count: int = 2000) -> None:
    phases = {}
    for phase, rows in [("train", 40), ("val", 10)]:
        outputs, targets = torch.randn(rows, 1), torch.randn(rows, 1)
        phases[phase] = (outputs - targets).abs(), outputs, targets

    def ours() -> None:
        with LossLogger(tempfile.mkdtemp(dir=folder)) as log:
            for _ in range(count):
                for phase, batch in phases.items():
                    log.add_batch(phase, *batch)
                log.end_epoch()

    def theirs() -> None:
        with SummaryWriter(tempfile.mkdtemp(dir=folder)) as stock:
            for epoch in range(count):
                for phase, (losses, _, _) in phases.items():
                    stock.add_scalar(f"loss/{phase}", losses.mean().item(), epoch)
                    stock.add_histogram(f"sample_loss/{phase}", losses, epoch)

    mine, other = side_by_side(ours, theirs, rounds=3)
    report("2,000 epochs of 50 samples, open to close", mine, "`SummaryWriter`", other, 4)


def footprint(folder: Path, rows: int = 256) -> None:
    order = torch.randperm(IMAGENET // rows * rows)
    pool = [classifier_batch(rows, 1000) for _ in range(64)]
    with LossLogger(folder / "footprint") as log:
        tracemalloc.start()
        for number, ids in enumerate(order.split(rows)):
            losses, logits, targets = pool[number % len(pool)]
            # Repeated values would compress better than real ones.
            jitter = 1 + np.float32(number) / 7919
            log.add_batch("train", losses.detach() * jitter, logits.detach() * jitter, targets, ids=ids)
        held = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
    stored = sum(file.stat().st_size for file in (folder / "footprint").rglob("*.parquet"))
    for what, size, limit in [("Memory during", held, 64), ("Disk for", stored, 16)]:
        each = size / len(order)
        verdict = f"{limit} B" + (", missed" if each > limit else "")
        row(f"{what} an epoch of 1.28 million × 1,000 classes", f"{each:.1f} B a sample", "", "", "", verdict)


def main() -> None:
    plt.switch_backend("agg")
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for shape in [(48, 12, 2000, 1), (40, 600, 2000, 2), (256, 1000, 500, 2)]:
            batches(folder, *shape)
        scalars(folder)
        histogram(folder)
        for points in (100, 3000, 10_000, 200_000):
            figure(folder, points)
        short_epochs(folder)
        footprint(folder)


if __name__ == "__main__":
    main()
