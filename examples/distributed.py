"""One run from several processes. Start it with `torchrun --nproc-per-node 2 examples/distributed.py`."""

import argparse
import os

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

from tb_losscurves import LossLogger


def make_blobs(samples: int) -> TensorDataset:
    labels = torch.randint(4, (samples,))
    return TensorDataset(2 * torch.eye(4, 8)[labels] + torch.randn(samples, 8), labels)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--log-dir", default="runs/distributed")
    parser.add_argument("--epochs", type=int, default=5)
    args = parser.parse_args()

    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")

    torch.manual_seed(0)
    train_set, val_set = (
        make_blobs(1999),
        make_blobs(499),
    )  # the samplers pad these; the logger counts each once
    train_sampler = DistributedSampler(train_set)
    train_loader = DataLoader(train_set, batch_size=32, sampler=train_sampler)
    val_loader = DataLoader(val_set, batch_size=32, sampler=DistributedSampler(val_set, shuffle=False))
    model = DistributedDataParallel(nn.Linear(8, 4).to(device))
    criterion = nn.CrossEntropyLoss()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)

    # Every rank makes the logger and ends the epoch. Rank 0 alone writes.
    with LossLogger(args.log_dir, hparams={"lr": 0.05, "ranks": dist.get_world_size()}) as log:
        log.watch(criterion)
        for epoch in range(args.epochs):
            train_sampler.set_epoch(epoch)
            for x, y in log.track(train_loader, "train"):
                optimizer.zero_grad()
                criterion(model(x.to(device)), y.to(device)).backward()
                optimizer.step()
            with torch.no_grad():
                for x, y in log.track(val_loader, "val"):
                    criterion(model(x.to(device)), y.to(device))
            summary = log.end_epoch()
            if dist.get_rank() == 0:
                print(summary)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
