"""A whole training, logged by LossLogger."""

from collections.abc import Sequence
from dataclasses import asdict
from itertools import islice
from pathlib import Path

import torch
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

from tb_losscurves import LossLogger, load_run
from tb_losscurves.figures.curves import plot_curves

from .batches import IdentityBatches
from .checkpoints import restore, save_checkpoint
from .data import InputError, Market, Record, identity_name, names_and_cameras
from .model import ReidModel, pretrained_resnet
from .processes import Process
from .recipes import Recipe
from .retrieval import Retrieval
from .training import Trainer


def train(
    market: Market,
    recipe: Recipe,
    process: Process,
    *,
    weights: str,
    log_dir: Path,
    resume: bool,
    preview: bool,
    evaluate_every: int,
) -> None:
    torch.manual_seed(recipe.seed)
    resnet = pretrained_resnet(recipe.backbone, "random" if resume else weights)  # the checkpoint has them
    model = ReidModel(resnet, recipe, len({record.identity for record in market.train})).to(process.device)
    classes = market.classes()
    train_set, val_set = (labelled(market, records, classes) for records in (market.train, market.val))
    train_table, val_table = names_and_cameras(market.train), names_and_cameras(market.val)
    batches = IdentityBatches(train_set.tensors[1], recipe, process.rank, process.ranks)
    if not len(batches):
        raise InputError(
            f"{len(train_set)} images don't fill a batch of {recipe.batch_size} on each process."
        )
    train_loader = DataLoader(train_set, batch_sampler=batches, pin_memory=process.on_gpu)
    val_share: DistributedSampler = DistributedSampler(val_set, process.ranks, process.rank, shuffle=False)
    val_loader = DataLoader(val_set, recipe.batch_size, sampler=val_share)

    trainer = Trainer(model, recipe, process, len(batches))
    first_epoch = restore(trainer, log_dir / "last.pt") if resume else 0
    if first_epoch == recipe.epochs:
        process.say(f"{log_dir} has finished all its epochs.")
        return
    retrieval = Retrieval(market, recipe, process)

    with LossLogger(
        log_dir,
        hparams=None if resume else asdict(recipe) | {"weights": weights, "processes": process.ranks},
        class_names=[identity_name(identity) for identity in classes],
        monitor="val" if recipe.validate else "train",  # never the test queries
        resume=resume,
    ) as log:
        process.say(f"Training on {process.device}, logging to {log.log_dir}")
        log.watch(trainer.criterion)
        trainer.triplet = log.watch(trainer.triplet)  # so that this term has its own name and samples
        log.watch(trainer.optimizer)
        log.step = trainer.schedule.last_epoch  # the checkpoint's step, by torch's name for it
        for epoch in range(first_epoch, recipe.epochs):
            # Seeded by epoch, so that a resumed training repeats an unbroken one.
            torch.manual_seed(hash((recipe.seed, epoch, process.rank)))
            batches.epoch = epoch
            trainer.train(log.track(train_loader, "train", preview=preview, metadata=train_table))
            val_batches = log.track(val_loader, "val", preview=preview, metadata=val_table)
            trainer.validate(islice(val_batches, recipe.max_batches))
            if epoch + 1 == recipe.epochs or (epoch + 1) % evaluate_every == 0:
                process.say(retrieval.describe(retrieval.log(model, log, classes, epoch, preview)))
            summary = log.end_epoch(epoch)
            process.say(summary)
            if process.rank == 0:
                log.flush()  # a checkpoint is never ahead of the curves
                if summary.is_best:
                    save_checkpoint(Path(log.log_dir, "best.pt"), trainer, epoch)
                save_checkpoint(Path(log.log_dir, "last.pt"), trainer, epoch)
                save_curves(log.log_dir)


def labelled(market: Market, records: Sequence[Record], classes: dict[int, int]) -> TensorDataset:
    labels = torch.tensor([classes[record.identity] for record in records])
    return TensorDataset(torch.from_numpy(market.decode(records)), labels)


def save_curves(log_dir: str) -> None:
    plot_curves(load_run(log_dir), ["loss", "top1_error"]).savefig(Path(log_dir, "train.jpg"), dpi=120)
