"""Wrote the runs in `stored/`, which every later version must open. A new format gets a new folder there."""

import sys

import torch
from torch.nn import functional

from tb_losscurves import LossLogger
from tb_losscurves.capture import recorder
from tb_losscurves.writing import flow

TARGETS = torch.tensor([0, 1, 2, 1])


def logits(epoch):
    return torch.tensor([[2.0, 0, 0], [0, 1, 0], [0, 0, 3], [2, 0, 1]]) * (epoch + 1)


def write_epoch(log, epoch, scores):
    criterion = log.watch(functional.cross_entropy)
    dataset = [(x, y, f"sample {number}") for number, (x, y) in enumerate(zip(scores, TARGETS, strict=True))]
    for x, y, _ in log.track(torch.utils.data.DataLoader(dataset, 3), "train", preview=True):
        criterion(x, y)
    log.add_batch("val", [0.5 / (epoch + 1), 2], [[1.0, 2], [3, 4]], [[1.0, 3], [3, 6]], ids=["a", "b"])
    log.add_batch(
        "tokens", [[1.0, 3], [2, 0]], torch.eye(3)[torch.tensor([[0, 1], [2, 2]])], [[0, 2], [2, -100]]
    )
    log.add_scalar("mAP/val", epoch / 4, epoch)
    log.end_epoch(epoch)


def write_steps(folder):
    """What format 2 adds: terms, steps, a monitor, several validations, and rows ahead of their epoch."""
    weight = torch.zeros((), requires_grad=True)
    optimizer, batches = (
        torch.optim.SGD([weight], 0.0),
        list(zip(logits(0).split(2), TARGETS.split(2), strict=True)),
    )
    with LossLogger(folder, metrics=["macro_f1"], monitor="macro_f1/val", figure_every=0) as log:
        log.watch(), log.watch(optimizer)
        for _ in range(2):
            for x, y in log.track(batches, "train"):
                (functional.cross_entropy(x + weight, y) + (weight + 1) ** 2).backward()
                optimizer.step(), optimizer.zero_grad()
                scores = torch.eye(3)[TARGETS] if log.step == 3 else logits(0)
                log.add_batch("val", [float(log.step)] * 4, scores, TARGETS, ids=range(4))
                log.end_phase("val")
            log.end_epoch()


def main(folder):
    flow.STORE_ROWS = recorder.TICK_ROWS = 2
    write_steps(f"{folder}/steps")
    flow.STORE_ROWS = recorder.TICK_ROWS = 1000
    folder = f"{folder}/epochs"
    options = {
        "hparams": {"lr": 0.1, "net": {"name": "tiny"}},
        "class_names": ["a", "b", "c"],
        "figure_every": 0,
    }
    with LossLogger(folder, **options) as log:
        write_epoch(log, 0, logits(0))
        write_epoch(log, 1, -logits(1))  # superseded below
    with LossLogger(folder, resume=True, **options) as log:
        for epoch in (1, 2):
            write_epoch(log, epoch, logits(epoch))


if __name__ == "__main__":
    main(sys.argv[1])
