"""Logging in unusual shapes, each at two sizes ten times apart, against the hand-written lines."""

import tempfile
from collections.abc import Callable
from pathlib import Path

import torch
from torch.nn import functional
from torch.utils.tensorboard import SummaryWriter

from benchmarks.timing import report, side_by_side
from benchmarks.writing import classifier_batch
from tb_losscurves import LossLogger, load_run

Batch = tuple[torch.Tensor, torch.Tensor, torch.Tensor]


def masks() -> Batch:
    logits, targets = torch.randn(4, 21, 128, 128), torch.randint(21, (4, 128, 128))
    return functional.cross_entropy(logits, targets, reduction="none"), logits, targets


def outputs(width: int) -> Batch:
    predictions, targets = torch.randn(2, 64, width)
    return (predictions - targets).square(), predictions, targets


def labels() -> Batch:
    logits, targets = torch.randn(64, 80), torch.randint(2, (64, 80)).float()
    return functional.binary_cross_entropy_with_logits(logits, targets, reduction="none"), logits, targets


def by_hand(task: str | None, batch: Batch) -> Callable[[], object]:
    """What a loop would do for the same numbers: keep each sample's loss, and count the right answers."""
    losses, scores, targets = (tensor.detach() for tensor in batch)

    def kept() -> list[float]:
        return (losses.flatten(1).mean(1) if losses.ndim > 1 else losses).tolist()

    if task == "regression":
        return lambda: (kept(), scores.clone(), targets.clone())
    if task == "multilabel":
        return lambda: (kept(), float(((scores > 0) == targets).sum()))
    return lambda: (kept(), float((torch.max(scores, 1)[1] == targets).sum()))


def batches(
    folder: Path, name: str, batch: Batch, count: int, task: str | None = None, named: bool = False
) -> None:
    """An epoch's whole cost, shared out over its batches. Figures are left out: they have a time budget."""
    rows, manual = len(batch[0]), by_hand(task, batch)
    ids = [
        [f"images/{n * rows + row:08d}.jpg" for row in range(rows)] if named else None for n in range(count)
    ]
    with LossLogger(tempfile.mkdtemp(dir=folder), task=task, figure_every=0) as log:

        def ours() -> None:
            for batch_ids in ids:
                log.add_batch("train", *batch, ids=batch_ids)
            log.end_epoch()
            log.flush()

        mine, theirs = side_by_side(ours, lambda: [manual() and None for _ in ids], rounds=3)
    report(f"`add_batch`, {name}, {count:,} batches", mine / count, "hand-written lines", theirs / count)


def epochs(folder: Path, count: int, phases: int) -> None:
    batch, names = classifier_batch(20, 5), [f"phase {number}" for number in range(phases)]
    sample = 500 // phases
    place = tempfile.mkdtemp(dir=folder)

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
    work = f"{count:,} epochs of {phases} phase{'s' * (phases > 1)}"
    report(f"An epoch, of {work}", mine / count, "`SummaryWriter`", other / sample)
    resuming, loading = side_by_side(
        lambda: LossLogger(place, resume=True).close(), lambda: load_run(place), rounds=1
    )
    report(f"Resuming {work}", resuming, "`load_run`", loading)


def main() -> None:
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for scale in (1, 10):
            batches(folder, "one sample", classifier_batch(1, 10), 2000 * scale)
            batches(folder, "64 string ids", classifier_batch(64, 10), 500 * scale, named=True)
            batches(folder, "64×21,000", classifier_batch(64, 21_000), 20 * scale)
            batches(folder, "masks of 4×21×128×128", masks(), 10 * scale)
            batches(folder, "64×4 outputs", outputs(4), 500 * scale, "regression")
            batches(folder, "64×784 outputs", outputs(784), 200 * scale, "regression")
            batches(folder, "64×80 labels", labels(), 500 * scale, "multilabel")
            epochs(folder, 50 * scale, 50)
            epochs(folder, 10_000 * scale, 1)


if __name__ == "__main__":
    main()
