"""The training and validation loops. The logger sees them only through `watch` and `track`."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.nn import functional
from torch.nn.parallel import DistributedDataParallel

from .batches import plain_input, training_input
from .model import ReidModel
from .processes import Process
from .recipes import Recipe

Batches = Iterable[tuple[Tensor, Tensor]]


class Trainer:
    def __init__(self, model: ReidModel, recipe: Recipe, process: Process, batches_an_epoch: int) -> None:
        self.model, self.recipe, self.process = model, recipe, process
        self.parallel = DistributedDataParallel(model) if process.ranks > 1 else model
        self.criterion = nn.CrossEntropyLoss(label_smoothing=recipe.label_smoothing)
        self.triplet: Callable[[Tensor, Tensor], Tensor] = triplet
        self.optimizer = make_optimizer(model, recipe)
        steps = recipe.epochs * batches_an_epoch
        self.schedule = torch.optim.lr_scheduler.LambdaLR(
            self.optimizer, lambda step: rate_factor(step, steps, recipe)
        )
        self.scaler = torch.amp.GradScaler(enabled=process.on_gpu)

    def train(self, batches: Batches) -> None:
        self.parallel.train()
        for batch in batches:
            pixels, labels = (tensor.to(self.process.device, non_blocking=True) for tensor in batch)
            images = training_input(pixels, self.recipe)
            with self.process.autocast():
                features, logits = self.parallel(images)
                loss = self.criterion(logits, labels)
            if self.recipe.triplet_weight:
                loss = loss + self.recipe.triplet_weight * self.triplet(features.float(), labels).mean()
            self.optimizer.zero_grad()
            self.scaler.scale(loss).backward()
            self.scaler.step(self.optimizer)
            self.scaler.update()
            self.schedule.step()
        if self.process.ranks > 1:  # every rank must score the model that rank 0 saves
            for statistic in self.model.buffers():
                distributed.broadcast(statistic, 0)

    @torch.no_grad()
    def validate(self, batches: Batches) -> None:
        self.model.eval()
        for batch in batches:
            pixels, labels = (tensor.to(self.process.device, non_blocking=True) for tensor in batch)
            images = plain_input(pixels, self.recipe)
            with self.process.autocast():
                self.criterion(self.model(images)[1], labels)  # the watched criterion records it

    def stateful_parts(self) -> dict[str, Any]:
        return {
            "model": self.model,
            "optimizer": self.optimizer,
            "schedule": self.schedule,
            "scaler": self.scaler,
        }


def make_optimizer(model: ReidModel, recipe: Recipe) -> torch.optim.Optimizer:
    groups = [
        {"params": [p for p in model.backbone.parameters() if p.requires_grad], "lr": recipe.backbone_lr},
        {"params": [*model.neck.parameters(), *model.classifier.parameters()], "lr": recipe.head_lr},
    ]
    if recipe.optimizer == "adamw":
        can_fuse = torch.__version__ >= "2.4"  # on a CPU too
        return torch.optim.AdamW(groups, weight_decay=recipe.weight_decay, fused=can_fuse)
    return torch.optim.SGD(groups, momentum=0.9, nesterov=True, weight_decay=recipe.weight_decay)


def rate_factor(step: int, steps: int, recipe: Recipe) -> float:
    """A linear warm-up, then either a line down to zero or a tenth for the last third."""
    warm_up = recipe.warm_up * steps
    if step + 1 < warm_up:
        return (step + 1) / warm_up
    if recipe.decay == "linear":
        return min(1.0, (steps - step) / (steps - warm_up))
    return 1.0 if 3 * step < 2 * steps else 0.1


def triplet(features: Tensor, labels: Tensor, sharpness: float = 16.0) -> Tensor:
    """Draw each image nearer to its least similar match than to its most similar stranger, softly."""
    directions = functional.normalize(features)
    similarities = sharpness * directions @ directions.T
    same = labels[:, None] == labels
    # Finite, so that a batch of one identity still has a gradient.
    nearest_stranger = similarities.masked_fill(same, -1e4).logsumexp(1)
    farthest_match = -(-similarities).masked_fill(~same, -1e4).logsumexp(1)
    return functional.softplus(nearest_stranger - farthest_match)
