"""Small real trainings, each with one fault induced or none. The seed picks the data, model and settings."""

import random
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from sklearn import datasets
from torch import nn

from tb_losscurves import LossLogger

HEALTHY = "healthy"
FAULTS = ("overfitting", "divergence", "non_finite", "spike", "plateau", "not_learning", "still_improving")


@dataclass(frozen=True)
class Recipe:
    data: str
    width: int
    dropout: float
    optimizer: str
    lr: float
    weight_decay: float
    schedule: str
    batch_size: int
    epochs: int
    samples: int = 1200
    label_noise: float = 0.0
    mishap: str = ""
    mishap_epoch: int = -1


def recipe_for(condition: str, rng: random.Random) -> Recipe:
    optimizer = rng.choice(["adam", "sgd"])
    epochs = rng.randint(12, 25)
    healthy = Recipe(
        data=rng.choice(["digits", "blobs", "friedman"]),
        width=rng.choice([16, 32, 64]),
        dropout=rng.choice([0, 0, 0.1, 0.3]),
        optimizer=optimizer,
        lr={"adam": 3e-3, "sgd": 2e-2}[optimizer] * 2 ** rng.uniform(-1, 1),
        weight_decay=1e-3,
        schedule=rng.choice(["constant", "cosine", "step", "warm restarts"]),
        batch_size=rng.choice([64, 128]),
        epochs=epochs,
        mishap_epoch=rng.randint(epochs // 3, 2 * epochs // 3),
    )
    steady = replace(healthy, schedule="constant")
    if condition == "overfitting":
        memorising = replace(steady, width=128, dropout=0, weight_decay=0, optimizer="adam", lr=5e-3)
        return replace(
            memorising, samples=rng.randint(100, 300), label_noise=rng.uniform(0.1, 0.4), epochs=3 * epochs
        )
    if condition == "divergence":
        return replace(steady, mishap=rng.choice(["rate keeps growing", "rate jumps", "sign flips"]))
    if condition == "non_finite":
        return replace(healthy, mishap=rng.choice(["nan input", "overflow"]))
    if condition == "spike":
        return replace(healthy, mishap="unscaled batch")
    if condition == "plateau":
        return replace(steady, mishap="rate collapses", mishap_epoch=rng.randint(3, epochs // 3))
    if condition == "not_learning":
        return replace(healthy, mishap=rng.choice(["no step", "tiny rate", "labels out of order"]))
    if condition == "still_improving":
        return replace(steady, lr=steady.lr / 2, epochs=rng.randint(4, 7))
    return healthy


def load_data(name: str, seed: int) -> tuple[torch.Tensor, torch.Tensor]:
    if name == "digits":
        x, y = datasets.load_digits(return_X_y=True)
    elif name == "blobs":
        x, y = datasets.make_classification(1800, 20, n_informative=10, n_classes=4, random_state=seed)
    else:
        x, y = datasets.make_friedman1(1800, noise=1.0, random_state=seed)
        y = ((y - y.mean()) / y.std()).astype(np.float32)[:, None]
    order = np.random.default_rng(seed).permutation(len(x))
    return torch.tensor((x - x.mean(0)) / x.std(), dtype=torch.float32)[order], torch.tensor(y)[order]


def rate_factor(recipe: Recipe, epoch: int) -> float:
    since = epoch - recipe.mishap_epoch
    if recipe.mishap == "tiny rate":
        return 1e-5
    if since >= 0 and recipe.mishap.startswith(("rate", "overflow")):
        return {
            "rate keeps growing": 4.0**since,
            "rate jumps": 300,
            "rate collapses": 1e-4,
            "overflow": 1e25,
        }[recipe.mishap]
    progress = epoch / recipe.epochs
    return {
        "constant": 1,
        "cosine": (1 + np.cos(np.pi * progress)) / 2,
        "step": 0.1 if progress > 0.7 else 1,
        "warm restarts": (1 + np.cos(np.pi * (3 * progress % 1))) / 2,
    }[recipe.schedule]


def train(folder: Path, condition: str, seed: int) -> None:
    rng = random.Random(f"{condition} {seed}")
    recipe = recipe_for(condition, rng)
    torch.manual_seed(seed)
    x, y = load_data(recipe.data, seed)
    held_out = rng.choice([200, 500])
    x_val, y_val, x, y = x[-held_out:], y[-held_out:], x[: recipe.samples], y[: recipe.samples].clone()
    noisy = int(recipe.label_noise * len(y))
    y[:noisy] = y[torch.randperm(len(y))[:noisy]]

    is_regression = y.is_floating_point()
    criterion = nn.MSELoss(reduction="none") if is_regression else nn.CrossEntropyLoss(reduction="none")
    hidden = [nn.Linear(x.shape[1], recipe.width), nn.ReLU(), nn.Dropout(recipe.dropout)]
    hidden += [nn.Linear(recipe.width, recipe.width), nn.ReLU()]
    model = nn.Sequential(*hidden, nn.Linear(recipe.width, 1 if is_regression else int(y_val.max()) + 1))
    optimizer = (
        torch.optim.Adam(model.parameters(), weight_decay=recipe.weight_decay)
        if recipe.optimizer == "adam"
        else torch.optim.SGD(model.parameters(), momentum=0.9, weight_decay=recipe.weight_decay)
    )
    with LossLogger(folder, hparams=recipe, figure_every=0, store_samples=False) as log:
        for epoch in range(recipe.epochs):
            optimizer.param_groups[0]["lr"] = recipe.lr * rate_factor(recipe, epoch)
            model.train()
            for number, batch in enumerate(torch.randperm(len(x)).split(recipe.batch_size)):
                inputs = x[batch]
                targets = y[
                    torch.randint(len(y), batch.shape) if recipe.mishap == "labels out of order" else batch
                ]
                if (epoch, number) == (recipe.mishap_epoch, 1):
                    inputs = inputs * {"nan input": torch.nan, "unscaled batch": 255}.get(recipe.mishap, 1)
                outputs = model(inputs)
                losses = criterion(outputs, targets)
                log.add_batch("train", losses, outputs, targets)
                is_flipped = recipe.mishap == "sign flips" and epoch >= recipe.mishap_epoch
                optimizer.zero_grad()
                (-losses if is_flipped else losses).mean().backward()
                if recipe.mishap != "overflow":
                    nn.utils.clip_grad_norm_(model.parameters(), 5.0)
                if recipe.mishap != "no step":
                    optimizer.step()
            with torch.no_grad():
                outputs = model.eval()(x_val)
                log.add_batch("val", criterion(outputs, y_val), outputs, y_val)
            log.end_epoch()
