"""Run by torchrun. Each scenario logs a run, and every rank reports what it was told."""

import json
import os
import warnings
from dataclasses import asdict
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset, WeightedRandomSampler

from tb_losscurves import LossLogger
from tb_losscurves.recording import mail, ranks
from tests.helpers import classified

LOSSES, LOGITS, TARGETS = classified(499)
DATA = TensorDataset(LOGITS, TARGETS)
RANK, WORLD = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])


def go(log, loader, phase="val"):
    criterion = log.watch(nn.CrossEntropyLoss())
    for x, y in log.track(loader, phase):
        criterion(x, y)


def sharded(rows=83):
    return DataLoader(DATA, rows, sampler=DistributedSampler(DATA))


def made_before_the_group(log):
    dist.init_process_group("gloo")
    go(log, sharded())


def padded(log):
    go(log, sharded(50))
    log.add_scalar("own", 1, 0)
    log.add_scalars("several", {"a": 1}, 0)


def own_ids(log):
    for ids in torch.tensor(list(DistributedSampler(DATA))).split(64):
        log.add_batch("val", LOSSES[ids], LOGITS[ids], TARGETS[ids], ids=[f"{i:03}" for i in ids])


def uneven(log):
    if RANK:
        for ids in torch.arange(RANK - 1, 499, WORLD - 1).split(7 * RANK):
            log.add_batch("val", LOSSES[ids], LOGITS[ids], TARGETS[ids], ids=ids)


def unsharded_on_all(log):
    go(log, DataLoader(DATA, 64))


def unsharded_on_rank_0(log):
    go(log, sharded(), "train")
    if RANK == 0:
        unsharded_on_all(log)


def accelerated(log):
    from accelerate.data_loader import prepare_data_loader

    go(log, prepare_data_loader(DataLoader(DATA, 32), num_processes=WORLD, process_index=RANK))


def repeated_on_purpose(log):
    torch.manual_seed(RANK)
    go(log, DataLoader(DATA, 10, sampler=WeightedRandomSampler([1] * 5 + [0] * 494, 40)))


def large(log):
    log.add_batch("val", torch.full((700_000,), float(RANK)), ids=torch.arange(RANK, 700_000 * WORLD, WORLD))


def large_without_gloo(log):
    def refuse(*_):
        raise RuntimeError("no interface")

    mail.dist.ProcessGroupGloo = refuse
    large(log)


def one_shard(log):
    if RANK == 0:
        go(log, sharded())
    go(log, sharded(), "train")


def ended_on_rank_0(log):
    go(log, sharded())
    if RANK:
        dist.barrier()
        log._recorder.discard("val")
        return None
    summary = log.end_epoch()
    dist.barrier()
    return summary


def untracked_on_rank_0(log):
    if RANK == 0:
        log.add_batch("val", LOSSES[::WORLD])


def resumed(log):
    log.add_batch("val", [float(log.epoch)])


def main():
    ranks.JOIN_SECONDS = 60  # generous where every rank does come
    report = {}
    scenarios = [
        made_before_the_group,
        padded,
        own_ids,
        uneven,
        unsharded_on_all,
        unsharded_on_rank_0,
        accelerated,
    ]
    scenarios += [
        repeated_on_purpose,
        large,
        large_without_gloo,
        one_shard,
        untracked_on_rank_0,
        resumed,
        resumed,
    ]
    for scenario in [*scenarios, ended_on_rank_0, "made_on_rank_0"]:
        name = getattr(scenario, "__name__", scenario)
        if name in ("ended_on_rank_0", "made_on_rank_0"):
            ranks.JOIN_SECONDS, ranks.LATE_SECONDS = 1, (1, 1)
        # Other ranks are given a folder that cannot exist, as on a machine of their own.
        folder = f"runs/{name}" if RANK == 0 else f"{os.devnull}/{name}"
        summary = None
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            if scenario == "made_on_rank_0":
                if RANK == 0:
                    with LossLogger(folder, figure_every=0) as log:
                        go(log, sharded())
                        summary = log.end_epoch()
            else:
                with LossLogger(folder, figure_every=0, resume=scenario is resumed) as log:
                    summary = scenario(log)
                    summary = summary if scenario is ended_on_rank_0 else log.end_epoch()
        report[name] = {"summary": summary and asdict(summary), "warnings": [str(w.message) for w in caught]}
        dist.barrier()
    Path(f"rank-{RANK}.json").write_text(json.dumps(report))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
