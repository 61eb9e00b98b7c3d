"""What `watch`, `track` and gathering from other ranks add to a loop."""

import os
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import torch
import torch.distributed as dist
import torch.multiprocessing
from ignite.metrics import Accuracy, Loss
from torch import nn
from torch.profiler import ProfilerActivity, profile
from torch.utils.data import DataLoader, TensorDataset

from benchmarks.timing import duration, report, row, side_by_side
from benchmarks.writing import IMAGENET
from tb_losscurves import LossLogger
from tb_losscurves.ranks.exchange import Follower, Leader


def report_overhead(work: str, added: float, whole: float, limit: float, unit: Callable = duration) -> None:
    verdict = f"under {limit:.0%}" + (", missed" if added / whole >= limit else "")
    row(work, f"+{unit(max(added, 0))}", "the same without", unit(whole), f"{added / whole:+.1%}", verdict)


class ReadyBatches:
    """A data set that costs nothing, so that the hooks' cost stands out."""

    def __init__(self, samples: int, batch: tuple) -> None:
        self.samples, self.batch = samples, batch

    def __len__(self) -> int:
        return self.samples

    def __getitems__(self, indices: list[int]) -> tuple:
        return self.batch


def per_batch(folder: Path, rows: int, classes: int, count: int = 1000) -> None:
    batch = torch.randn(rows, classes, requires_grad=True), torch.randint(classes, (rows,))
    loader = DataLoader(ReadyBatches(rows * count, batch), rows, collate_fn=tuple)
    plain, watched = nn.CrossEntropyLoss(), nn.CrossEntropyLoss()
    log = LossLogger(folder / f"batch-{classes}")
    log.watch(watched)

    def bare() -> None:
        for logits, targets in loader:
            plain(logits, targets)

    def ours() -> None:
        for logits, targets in log.track(loader, "train", progress=False):
            watched(logits, targets)
        log.end_epoch()
        log.flush()

    def with_ignite() -> None:
        loss, accuracy = Loss(plain), Accuracy()
        for logits, targets in loader:
            plain(logits, targets)
            loss.update((logits, targets))
            accuracy.update((logits, targets))
        loss.compute(), accuracy.compute()

    base, mine, theirs = (time / count for time in side_by_side(bare, ours, with_ignite, rounds=7))
    log.close()
    report(
        f"`watch` + `track`, {rows}×{classes}", mine - base, "Ignite's `Loss` + `Accuracy`", theirs - base, 2
    )


def small_cnn(folder: Path) -> None:
    """Fashion-MNIST's shapes. The two loops take turns by the batch, since drift is larger than the difference."""
    images, labels = torch.rand(20_000, 1, 28, 28), torch.randint(10, (20_000,))
    loader = DataLoader(TensorDataset(images, labels), 64, shuffle=True)
    stages = [[nn.Conv2d(a, b, 3), nn.ReLU(), nn.MaxPool2d(2)] for a, b in [(1, 16), (16, 32)]]
    model = nn.Sequential(*stages[0], *stages[1], nn.Flatten(), nn.Linear(800, 10))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    log = LossLogger(folder / "cnn")

    def epoch(batches: DataLoader, criterion: nn.Module, end: Callable[[], object]) -> Iterator[None]:
        for x, y in batches:
            optimizer.zero_grad()
            criterion(model(x), y).backward()
            optimizer.step()
            yield
        end()
        yield

    seconds = [0.0, 0.0]
    for number in range(4):
        hooked = epoch(
            log.track(loader, "train", progress=False),
            log.watch(nn.CrossEntropyLoss()),
            lambda: (log.end_epoch(), log.flush()),
        )
        loops = [epoch(loader, nn.CrossEntropyLoss(), lambda: None), hooked]
        for _ in range(len(loader) + 1):
            for which, loop in enumerate(loops):
                start = time.process_time()
                next(loop)
                seconds[which] += (time.process_time() - start) / 3 if number else 0
    log.close()
    report_overhead("Hooks, on an epoch of a small CNN", seconds[1] - seconds[0], seconds[0], 0.03)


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
        report("Gathering 1.28 million samples from 2 ranks", mine, "a bare `gather`", theirs, 0.5)
    ranks.others.leave(with_batches=False)
    dist.destroy_process_group()


def main() -> None:
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for shape in [(64, 10), (32, 751), (256, 1000)]:
            per_batch(folder, *shape)
        small_cnn(folder)
        language_model(folder)
        torch.multiprocessing.spawn(gathering, nprocs=2)


if __name__ == "__main__":
    main()
