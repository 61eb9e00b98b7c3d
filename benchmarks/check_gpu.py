"""What only a GPU can show. `make check-gpu` runs it, and it fails if any check does."""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from statistics import median
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

from tb_losscurves import LossLogger, load_run

COST_LIMIT = 0.01


class Job(NamedTuple):
    model: nn.Module
    data: TensorDataset
    batch_size: int


def classifier() -> Job:
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(20, 64), nn.ReLU(), nn.Linear(64, 10))
    return Job(model, TensorDataset(torch.randn(2000, 20), torch.randint(10, (2000,))), 32)


def resnet(is_small: bool) -> Job:
    from torchvision.models import resnet50

    rows, side = (2, 32) if is_small else (64, 224)
    count = rows * (2 if is_small else 20)
    return Job(
        resnet50(), TensorDataset(torch.randn(count, 3, side, side), torch.randint(1000, (count,))), rows
    )


def language_model(is_small: bool) -> Job:
    words, width, length, layers, count = (50, 16, 8, 1, 16) if is_small else (32_000, 768, 512, 6, 160)
    blocks = [nn.TransformerEncoderLayer(width, 8, 4 * width, batch_first=True) for _ in range(layers)]
    model = nn.Sequential(nn.Embedding(words, width), *blocks, nn.Linear(width, words), nn.Flatten(0, 1))
    return Job(model, TensorDataset(*torch.randint(words, (2, count, length))), 8)


def on_device(job: Job, device: torch.device) -> Job:
    """With the data there too, nothing but the logger could wait for the device."""
    return Job(
        job.model.to(device), TensorDataset(*(each.to(device) for each in job.data.tensors)), job.batch_size
    )


def epoch(job: Job, optimizer: torch.optim.Optimizer, log: LossLogger | None) -> None:
    loader = DataLoader(job.data, job.batch_size)
    for x, y in loader if log is None else log.track(loader, "train", progress=False):
        outputs: Tensor = job.model(x)
        loss = functional.cross_entropy(outputs, y.flatten())
        optimizer.zero_grad()
        (loss if outputs.shape[1] > 10 else loss + 0.01 * outputs.square().mean()).backward()
        optimizer.step()


def train(job: Job, folder: str | None, around_epoch: Callable[[], Any] = nullcontext) -> list[Tensor]:
    """Two epochs, logged in `folder` if there is one. Gives the weights."""
    optimizer = torch.optim.SGD(job.model.parameters(), lr=0.1)
    with nullcontext() if folder is None else LossLogger(folder, metrics=["macro_f1"]) as log:
        if log is not None:
            log.watch(), log.watch(optimizer)
        for _ in range(2):
            with around_epoch():
                epoch(job, optimizer, log)
            if log is not None:
                log.end_epoch()
    return [weight.detach().cpu() for weight in job.model.parameters()]


@contextmanager
def refusing_to_wait() -> Iterator[None]:
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


def agree(folder: str, reference: str) -> bool:
    """Whether a run has every curve and sample of the reference, up to the devices' rounding."""
    run, expected = load_run(folder), load_run(reference)
    pairs = [(run.find(*name), curve) for name, curve in expected.series.items()]
    if not all(found is not None and len(found.values) == len(curve.values) for found, curve in pairs):
        return False
    samples, wanted = run.samples("train"), expected.samples("train")
    close = all(abs(found.values - curve.values).max() < 5e-3 for found, curve in pairs if found is not None)
    return close and samples.id.equals(wanted.id) and bool((samples.loss - wanted.loss).abs().max() < 5e-3)


def cost(job: Job, device: torch.device, folder: str, rounds: int) -> float:
    """The share that logging adds to an epoch's wall time. The two take turns, after one round of warming up."""
    optimizer = torch.optim.SGD(job.model.parameters(), lr=1e-4)
    ratios = []
    with LossLogger(folder) as log:
        log.watch()
        for _ in range(rounds + 1):
            seconds = []
            for logger in (None, log):
                start = time.perf_counter()
                with torch.autocast(
                    device.type, torch.bfloat16, enabled=device.type == "cuda", cache_enabled=False
                ):
                    epoch(job, optimizer, logger)
                next(job.model.parameters()).sum().item()  # waits for the device
                seconds.append(time.perf_counter() - start)
            log.end_epoch()
            ratios.append(seconds[1] / seconds[0] - 1)
    return median(ratios[1:])


def checks(device: torch.device, folder: str) -> Iterator[tuple[str, bool]]:
    is_gpu = device.type == "cuda"
    train(classifier(), f"{folder}/cpu")
    plain = train(on_device(classifier(), device), None)
    logged = train(on_device(classifier(), device), f"{folder}/device")
    yield "The same numbers as on the CPU", agree(f"{folder}/device", f"{folder}/cpu")
    yield "Bit-identical weights", all(map(torch.equal, plain, logged))

    # A hook turns an error into a warning, so a wait shows as missing numbers.
    train(on_device(classifier(), device), f"{folder}/strict", refusing_to_wait if is_gpu else nullcontext)
    yield "No synchronisation within an epoch", agree(f"{folder}/strict", f"{folder}/cpu")

    backend = "nccl" if is_gpu else "gloo"
    dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)
    job = on_device(classifier(), device)
    train(job._replace(model=nn.parallel.DistributedDataParallel(job.model)), f"{folder}/ranks")
    dist.destroy_process_group()
    yield f"One rank over {backend}", agree(f"{folder}/ranks", f"{folder}/cpu")

    for name, make in [("ResNet-50", resnet), ("a small language model", language_model)]:
        added = cost(
            on_device(make(not is_gpu), device), device, f"{folder}/{name}", rounds=7 if is_gpu else 1
        )
        yield f"Cost on {name}: {added:+.2%} of a step", added < COST_LIMIT or not is_gpu


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--rehearse", action="store_true", help="run on the CPU with small models, to test this script"
    )
    rehearses = parser.parse_args().rehearse
    if not rehearses and not torch.cuda.is_available():
        sys.exit("There is no CUDA GPU here, so nothing was checked.")
    device, has_failed = torch.device("cpu" if rehearses else "cuda"), False
    print("A rehearsal, which says nothing about a GPU" if rehearses else torch.cuda.get_device_name())
    with tempfile.TemporaryDirectory() as folder:
        for name, has_passed in checks(device, folder):
            print(f"{'ok    ' if has_passed else 'FAILED'} {name}", flush=True)
            has_failed |= not has_passed
    sys.exit(has_failed)


if __name__ == "__main__":
    main()
