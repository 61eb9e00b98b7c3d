"""Run by torchrun. Each scenario logs a run, and every rank reports what it was told."""

import json
import os
import warnings
from dataclasses import asdict
from inspect import signature
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset, WeightedRandomSampler

from tb_losscurves import LossLogger, load_run
from tb_losscurves.capture import recorder
from tb_losscurves.messages import LossCurvesWarning
from tb_losscurves.ranks import exchange as ranks
from tb_losscurves.writing import flow
from tests.helpers import classified, logged

LOSSES, LOGITS, TARGETS = classified(499)
DATA = TensorDataset(LOGITS, TARGETS)
METRICS = ["macro_f1", "balanced_accuracy", "auc"]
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


def one_shard(log):
    if RANK == 0:
        go(log, sharded())
    go(log, sharded(), "train")


def ended_on_rank_0(log):
    go(log, sharded())
    if RANK:
        dist.barrier()
        log._recorder.passes.open.clear()
        return None
    summary = log.end_epoch()
    dist.barrier()
    return summary


def untracked_on_rank_0(log):
    if RANK == 0:
        log.add_batch("val", LOSSES[::WORLD])


def resumed(log):
    log.add_batch("val", [float(log.epoch)])


def numbered_differently(log):
    for epoch in (1, 2):
        go(log, sharded())
        summary = log.end_epoch(epoch * (4 - 2 * bool(RANK)))  # rank 0's first number is the others' second
        dist.barrier()
    return summary


def once_more_on_other_ranks(log):
    if RANK:
        go(log, sharded())
        assert log.end_epoch()["val"].partial
    dist.barrier()
    go(log, sharded())


def long_epoch(log):
    """Rows go ahead of the epoch's end, and each step's loss ends up that of all the ranks."""
    recorder.TICK_ROWS, flow.STORE_ROWS = 1, 40
    weight = torch.zeros((), requires_grad=True)
    log.watch()
    for x, y in log.track(sharded(10), "train"):
        (functional.cross_entropy(x + weight, y) + 2 * functional.mse_loss(x + weight, x + 1)).backward()
        dist.barrier()
    log.flush()
    if RANK == 0:
        run = load_run(log.log_dir)
        assert len(run.samples("train")) > 300 and run.curve("step_loss", "train").rank_0_from > 10
        assert "one_rank" in [finding.kind for finding in run.diagnose()]
    recorder.TICK_ROWS, flow.STORE_ROWS = 1 << 17, 1 << 18


def sharing_a_shard(log):
    """As under tensor parallelism: ranks 0 and 1 have the same samples. Their rows go ahead in other portions."""
    recorder.TICK_ROWS, flow.STORE_ROWS = 1, 40 + 30 * RANK
    for phase in ("train", "val"):
        go(log, DataLoader(DATA, 10, sampler=DistributedSampler(DATA, WORLD - 1, max(RANK - 1, 0))), phase)
    recorder.TICK_ROWS, flow.STORE_ROWS = 1 << 17, 1 << 18


def without_epochs():
    with LossLogger("runs/without_epochs", figure_every=0, metrics=METRICS) as log:
        for number in log.track(range(1, 7), "train"):
            log.add_batch("train", [float(number + RANK)])
            if number % 2 == 0:
                go(log, sharded())
            if number == 4:
                summary = log.end_phase("val")
    return summary


def a_pass_ended_by_rank_0_alone(log):
    go(log, sharded(), "train")
    if RANK == 0:
        unsharded_on_all(log)
        assert log.end_phase("val").is_best


def make(folder):
    return LossLogger(folder, figure_every=0)


def extra_logger_on_rank_0():
    extra = None if RANK else make("runs/extra")
    with make("runs/beside_extra") as log:
        log.add_scalar("own", RANK, 0)
        go(log, sharded())
        summary = log.end_epoch()
        dist.barrier()
    assert log.log_dir.endswith("beside_extra")
    if extra is not None:
        extra.close()
    return summary


def a_folder_each():
    with LossLogger(f"runs/each/rank{RANK}", figure_every=0) as log:
        log.add_scalar("own", RANK, 0)
        dist.barrier()
        log.flush()
        assert logged(f"runs/each/rank{RANK}", "own") and log.log_dir.endswith(f"rank{RANK}")
        go(log, sharded())
        return log.end_epoch()


def folders_by_the_clock():
    with LossLogger(f"runs/clock/12-00-0{RANK}", figure_every=0) as log:
        go(log, sharded())
        assert log.log_dir.endswith("12-00-00")
        return log.end_epoch()


def made_on_the_last_rank():
    if RANK == WORLD - 1:
        with LossLogger("runs/last", figure_every=0) as log:
            log.add_scalar("own", RANK, 0)
            go(log, sharded())
            return log.end_epoch()
    return None


def made_on_rank_0():
    if RANK == 0:
        with LossLogger("runs/made_on_rank_0", figure_every=0) as log:
            go(log, sharded())
            return log.end_epoch()
    return None


def tracked_before_accelerate_prepares():
    from accelerate import Accelerator, PartialState

    PartialState._reset_state()  # an earlier scenario made one for a single process
    accelerator = Accelerator(cpu=True)
    with LossLogger("runs/tracked_before_accelerate_prepares", figure_every=0) as log:
        criterion = log.watch(nn.CrossEntropyLoss())
        loader = accelerator.prepare(accelerator.prepare(log.track(DataLoader(DATA, 32), "val")))
        assert len([criterion(x, y) for x, y in loader]) == len(loader) == -(-16 // WORLD)
        return log.end_epoch()


def tensor_parallel():
    if torch.__version__ < (2, 5):
        return None
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.tensor import Shard, distribute_tensor
    from torch.distributed.tensor.parallel import loss_parallel

    mesh = init_device_mesh("cpu", (WORLD,))
    with LossLogger(f"runs/tensor_parallel/{RANK}", figure_every=0, distributed=False) as log:
        criterion = log.watch(nn.CrossEntropyLoss())
        for x, y in log.track(DataLoader(TensorDataset(LOGITS.repeat(1, 3), TARGETS), 50), "val"):
            with loss_parallel():
                criterion(distribute_tensor(x, mesh, [Shard(1)]), y)
        return log.end_epoch()


def in_one_logger(scenario):
    # Other ranks may be given a folder that cannot exist, as on a machine of their own.
    name = scenario.__name__
    folder = (
        f"runs/{name}"
        if RANK == 0 or scenario in (padded, long_epoch, sharing_a_shard)
        else f"{os.devnull}/{name}"
    )
    with LossLogger(folder, figure_every=0, resume=scenario is resumed) as log:
        summary = scenario(log)
        return summary if scenario in (ended_on_rank_0, numbered_differently) else log.end_epoch()


def main():
    report = {}
    everyone_comes = [
        made_before_the_group,
        padded,
        own_ids,
        uneven,
        unsharded_on_all,
        unsharded_on_rank_0,
        accelerated,
        repeated_on_purpose,
        large,
        one_shard,
        untracked_on_rank_0,
        resumed,
        resumed,
        numbered_differently,
        extra_logger_on_rank_0,
        a_folder_each,
        folders_by_the_clock,
        tracked_before_accelerate_prepares,
        tensor_parallel,
        long_epoch,
        sharing_a_shard,
        without_epochs,
    ]
    some_stay_away = [
        a_pass_ended_by_rank_0_alone,
        once_more_on_other_ranks,
        ended_on_rank_0,
        made_on_rank_0,
        made_on_the_last_rank,
    ]
    for scenario in everyone_comes + some_stay_away:
        ranks.SHORT_SECONDS = 3 if scenario is extra_logger_on_rank_0 else 0.1
        ranks.JOIN_SECONDS, ranks.LATE_SECONDS = (60, (60, 60)) if scenario in everyone_comes else (2, (2, 2))
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("ignore")
            warnings.simplefilter("always", LossCurvesWarning)
            summary = in_one_logger(scenario) if signature(scenario).parameters else scenario()
        messages = [str(warning.message) for warning in caught]
        report[scenario.__name__] = {"summary": summary and asdict(summary), "warnings": messages}
        dist.barrier()
    Path(f"rank-{RANK}.json").write_text(json.dumps(report))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
