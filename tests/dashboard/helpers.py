"""Runs whose right answers are known by construction."""

import json
import warnings

import numpy as np
import torch
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, TensorDataset

from tb_losscurves import LossLogger
from tb_losscurves.dashboard.live import LiveRuns

CLASSES = ["cat", "dog", "fox"]
SAMPLES = 60
TARGETS = torch.arange(SAMPLES) % 3
CORRUPT = 103
MARKUP = "<b>&amp;%{y}$x$<img src=x>"


def logits(strength, wrong):
    """Confident in the target, or for the ids in `wrong` in the next class. Higher ids are more confident."""
    predicted = TARGETS.clone()
    predicted[wrong] = (predicted[wrong] + 1) % 3
    return strength * (1 + torch.arange(SAMPLES) / SAMPLES)[:, None] * torch.eye(3)[predicted]


def losses(strength, wrong):
    return cross_entropy(logits(strength, wrong), TARGETS, reduction="none")


def write_classifier(folder, strengths, wrong, *, ids=True, previews=False, class_names=CLASSES, **options):
    """One epoch for each strength. In the first, samples 10 to 19 are wrong as well."""
    images = torch.rand(SAMPLES, 1, 8, 8, generator=torch.Generator().manual_seed(0))
    loader = DataLoader(TensorDataset(images, TARGETS), SAMPLES)
    with LossLogger(folder, class_names=class_names, figure_every=0, **options) as log:
        for strength in strengths:
            mistaken = [*wrong, *range(10, 20)] if log.epoch == 0 else list(wrong)
            for phase in ("train", "val"):
                batch = phase, losses(strength, mistaken), logits(strength, mistaken), TARGETS
                if previews:
                    for _ in log.track(loader, phase, preview=True, progress=False):
                        log.add_batch(*batch)
                else:
                    log.add_batch(*batch, ids=torch.arange(SAMPLES) if ids is True else ids or None)
            log.end_epoch()


def write_regression(folder, slope, outputs=1):
    targets = torch.linspace(1, 2, 20)[:, None] * torch.arange(1, outputs + 1)
    with LossLogger(folder, task="regression", figure_every=0) as log:
        for epoch in range(3):
            predictions = targets * slope * (epoch + 1) / 3
            log.add_batch("val", (predictions - targets) ** 2, predictions, targets, ids=torch.arange(20))
            log.end_epoch()


def write_losses(folder, epochs, **options):
    """Each epoch is a list of per-sample training losses."""
    with warnings.catch_warnings(), LossLogger(folder, figure_every=0, **options) as log:
        warnings.simplefilter("ignore")  # The logger warns of the NaNs that some tests log on purpose.
        for values in epochs:
            log.add_batch(
                "train", torch.tensor(np.asarray(values, np.float32)), ids=torch.arange(len(values))
            )
            log.end_epoch()


def asker(folder):
    """Asks the routes as the page would, without a server."""
    runs = LiveRuns([("", str(folder))])
    return lambda route, **parameters: json.loads(runs.answer(route, parameters))


def write_predictions(folder, targets, epochs, phase="val"):
    """Each epoch is the predicted classes, or None for outputs that are NaN."""
    targets = torch.as_tensor(targets)
    with warnings.catch_warnings(), LossLogger(folder, figure_every=0) as log:
        warnings.simplefilter("ignore")
        for predicted in epochs:
            scores = 9 * torch.eye(int(targets.max()) + 1)[targets if predicted is None else predicted]
            scores *= torch.nan if predicted is None else 1
            log.add_batch(
                phase,
                cross_entropy(scores, targets, reduction="none"),
                scores,
                targets,
                ids=range(len(targets)),
            )
            log.end_epoch()


def write_steps(folder, epochs):
    """30 steps an epoch, with two terms. The web's loss is higher, and CORRUPT's explodes at step 41."""
    ids = torch.arange(300)
    loader = DataLoader(TensorDataset(ids, ids), 10)
    table = {"source": ["web", "books", "code"] * 100, "file": [f"page-{each}.txt" for each in range(300)]}
    noise = torch.Generator().manual_seed(0)
    with LossLogger(folder, figure_every=0) as log:
        optimizer = log.watch(torch.optim.SGD([torch.zeros(1, requires_grad=True)], 0.1))
        for epoch in range(epochs):
            for phase in ("train", "val"):
                for batch, _ in log.track(loader, phase, metadata=table):
                    fit = 1 + (batch % 3 == 0) + torch.rand(10, generator=noise) / 10
                    fit[batch == CORRUPT] += 1000 * (epoch == 1 and phase == "train")
                    log.add_batch(phase, {"fit": fit, "penalty": torch.full((10,), 0.25)}, ids=batch)
                    if phase == "train":
                        optimizer.step()
            log.end_epoch()
