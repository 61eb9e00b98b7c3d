"""What `watch`, `track` and gathering from other ranks add to a loop."""

import os
import tempfile
import time
from collections.abc import Callable, Iterator
from itertools import cycle
from pathlib import Path

import torch
import torch.distributed as dist
import torch.multiprocessing
from ignite.metrics import Accuracy, Loss
from torch import Tensor, nn
from torch.nn import functional
from torch.profiler import ProfilerActivity, profile
from torch.utils.data import DataLoader, TensorDataset

from benchmarks.timing import duration, report, row, side_by_side
from benchmarks.writing import EPOCHS_A_TURN, IMAGENET
from tb_losscurves import LossLogger
from tb_losscurves.ranks.exchange import Follower, Leader


def report_overhead(work: str, added: float, whole: float, limit: float, unit: Callable = duration) -> None:
    verdict = f"under {limit:.0%}" + (", missed" if added / whole >= limit else "")
    row(work, f"+{unit(max(added, 0))}", "the same without", unit(whole), f"{added / whole:+.1%}", verdict)


class ReadyBatches:
    """A data set that costs nothing, so that the hooks' cost stands out. Its batches change, as real ones do."""

    def __init__(self, samples: int, make: Callable[[], tuple]) -> None:
        self.samples, self._batches = samples, cycle([make() for _ in range(50)])

    def __len__(self) -> int:
        return self.samples

    def __getitems__(self, indices: list[int]) -> tuple:
        return next(self._batches)


def three_loops(
    folder: Path, loader: DataLoader, criterion: nn.Module, rival: Callable[[], None]
) -> list[float]:
    """Seconds a batch of the bare loop, of ours with storage and live curves, and of the rival."""
    log = LossLogger(tempfile.mkdtemp(dir=folder))

    def bare() -> None:
        for outputs, targets in loader:
            criterion(outputs, targets)

    def ours() -> None:
        log.watch()
        for _ in range(EPOCHS_A_TURN):
            for outputs, targets in log.track(loader, "train", progress=False):
                criterion(outputs, targets)
            log.end_epoch()
        log.flush()
        log._session._watcher.close()  # or the other loops would pay for its hooks too
        log._session._watcher = None

    base, mine, theirs = side_by_side(bare, ours, rival, rounds=7)
    log.close()
    return [seconds / len(loader) for seconds in (base, mine / EPOCHS_A_TURN, theirs)]


def per_batch(folder: Path, rows: int, classes: int, count: int = 1000) -> None:
    def make() -> tuple:
        return torch.randn(rows, classes, requires_grad=True), torch.randint(classes, (rows,))

    loader, criterion = (
        DataLoader(ReadyBatches(rows * count, make), rows, collate_fn=tuple),
        nn.CrossEntropyLoss(),
    )

    def with_ignite() -> None:
        loss, accuracy = Loss(criterion), Accuracy()
        for logits, targets in loader:
            criterion(logits, targets)
            loss.update((logits, targets))
            accuracy.update((logits, targets))
        loss.compute(), accuracy.compute()

    base, mine, theirs = three_loops(folder, loader, criterion, with_ignite)
    report(
        f"`watch` + `track`, {rows}×{classes}", mine - base, "Ignite's `Loss` + `Accuracy`", theirs - base, 2
    )


def elementwise(folder: Path, kind: type[nn.Module], rows: int, width: int, count: int = 1000) -> None:
    def make() -> tuple:
        return torch.randn(rows, width, requires_grad=True), torch.rand(rows, width).round()

    loader, unreduced = (
        DataLoader(ReadyBatches(rows * count, make), rows, collate_fn=tuple),
        kind(reduction="none"),
    )

    def rewritten() -> None:
        kept = []
        for outputs, targets in loader:
            losses = unreduced(outputs, targets).mean(1)
            losses.mean()
            kept.append(losses.detach())
        torch.cat(kept).mean().item()

    _, mine, theirs = three_loops(folder, loader, kind(), rewritten)
    report(
        f"Hooks on `{kind.__name__}`, {rows}×{width}", mine, 'the loop with `reduction="none"`', theirs, 0.9
    )


def one_term(logits: Tensor, labels: Tensor) -> Tensor:
    return functional.cross_entropy(logits, labels)


def three_terms(logits: Tensor, labels: Tensor) -> Tensor:
    mixed = 0.7 * functional.cross_entropy(logits, labels) + 0.3 * functional.cross_entropy(
        logits, labels.flip(0)
    )
    return mixed + 0.01 * functional.mse_loss(logits, torch.zeros_like(logits))


def small_cnn(folder: Path, work: str, loss: Callable | None, limit: float) -> None:
    """Fashion-MNIST's shapes. The two loops take turns by the batch, since drift is larger than the difference.

    Without a `loss`, only the optimizer is watched.
    """
    images, labels = torch.rand(20_000, 1, 28, 28), torch.randint(10, (20_000,))
    loader = DataLoader(TensorDataset(images, labels), 64, shuffle=True)
    stages = [[nn.Conv2d(a, b, 3), nn.ReLU(), nn.MaxPool2d(2)] for a, b in [(1, 16), (16, 32)]]
    model = nn.Sequential(*stages[0], *stages[1], nn.Flatten(), nn.Linear(800, 10))
    optimizers = [torch.optim.SGD(model.parameters(), lr=0.01) for _ in range(2)]
    log = LossLogger(tempfile.mkdtemp(dir=folder))
    log.watch() if loss else log.watch(optimizers[1])

    def epoch(which: int) -> Iterator[None]:
        tracks = loss is not None and which == 1
        batches = iter(log.track(loader, "train", progress=False) if tracks else loader)
        for x, y in batches:
            optimizers[which].zero_grad()
            (loss or one_term)(model(x), y).backward()
            optimizers[which].step()
            if tracks:
                batches._lap.end_batch()  # or the other loop's turn would fall inside this batch
            yield
        if tracks:
            log.end_epoch()
        if which:
            log.flush()
        yield

    seconds, threads = [0.0, 0.0], torch.get_num_threads()
    torch.set_num_threads(1)  # a second one would spin while any Python runs, and count that time twice
    for number in range(6):
        loops = [epoch(0), epoch(1)]
        for _ in range(len(loader) + 1):
            for which, loop in enumerate(loops):
                start = time.process_time()
                next(loop)
                seconds[which] += (time.process_time() - start) / 5 if number else 0
    log.close()
    torch.set_num_threads(threads)
    report_overhead(f"{work}, on an epoch of a small CNN", seconds[1] - seconds[0], seconds[0], limit)


def peak_bytes(work: Callable[[], None]) -> int:
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        work()
    changes = [event for event in profiler.profiler.kineto_results.events() if event.name() == "[memory]"]
    in_order = sorted(changes, key=lambda event: event.start_ns())
    return int(torch.tensor([event.nbytes() for event in in_order]).cumsum(0).max())


def language_model(folder: Path) -> None:
    tokens = torch.randint(32_000, (8, 512))
    logits = torch.randn(8, 512, 32_000, requires_grad=True)
    loader = DataLoader(TensorDataset(tokens), 8)
    log = LossLogger(folder / "tokens", figure_every=0)

    def step(batches: DataLoader, criterion: nn.Module) -> Callable[[], None]:
        def run() -> None:
            for (targets,) in batches:
                torch.autograd.grad(criterion(logits.view(-1, 32_000), targets.view(-1)), logits)

        return run

    bare = step(loader, nn.CrossEntropyLoss())
    ours = step(log.track(loader, "train", progress=False), log.watch(nn.CrossEntropyLoss()))
    base, mine = side_by_side(bare, ours, rounds=7)
    report_overhead("Hooks, on cross-entropy of 8×512×32,000", mine - base, base, 0.15)
    base, mine = peak_bytes(bare), peak_bytes(ours)
    report_overhead(
        "The same, in torch's peak memory", mine - base, base, 0.1, lambda size: f"{size / 1e6:.1f} MB"
    )
    log.close()


def gathering(rank: int) -> None:
    """Wall time on rank 0, from the call until it holds both shares."""
    torch.set_num_threads(1)
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT="29651")
    dist.init_process_group("gloo", rank=rank, world_size=2)
    rows = IMAGENET // 2
    share = {name: torch.rand(rows).numpy() for name in ("loss", "target", "rival", "margin")}
    share["id"] = torch.arange(rows).numpy()
    payload = torch.zeros(sum(column.nbytes for column in share.values()), dtype=torch.uint8)
    gathered = None if rank else [torch.empty_like(payload) for _ in range(2)]
    ranks = Follower(rank, 2, "") if rank else Leader(2, "")
    ranks.others.greet(None)

    def ours() -> None:
        if rank:
            ranks.submit(None, share)
        else:
            assert len(ranks.collect(None)[1]["id"]) == rows
            ranks.announce(True)

    def bare() -> None:
        dist.gather(payload, gathered)

    mine, theirs = side_by_side(ours, bare, rounds=15, clock=lambda: (dist.barrier(), time.perf_counter())[1])
    if rank == 0:
        report("Gathering 1.28 million samples from 2 ranks", mine, "a bare `gather`", theirs)
    ranks.others.leave(with_batches=False)
    dist.destroy_process_group()


def main() -> None:
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for shape in [(64, 10), (40, 600), (128, 1500)]:
            per_batch(folder, *shape)
        elementwise(folder, nn.MSELoss, 64, 3)
        elementwise(folder, nn.BCEWithLogitsLoss, 64, 80)
        small_cnn(folder, "`watch()` with one term", one_term, 0.03)
        small_cnn(folder, "`watch()` with three terms", three_terms, 0.03)
        small_cnn(folder, "`watch(optimizer)`", None, 0.01)
        language_model(folder)
        torch.multiprocessing.spawn(gathering, nprocs=2)


if __name__ == "__main__":
    main()
