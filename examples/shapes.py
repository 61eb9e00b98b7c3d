"""Classify generated shapes with two recipes, so that every view of the tab has something to show.

    python examples/shapes.py
    tensorboard --logdir runs

Nothing is downloaded. Of the training labels 5% are wrong, one image is corrupt, and those from the "night"
camera are dim.
"""

import argparse
import random

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from tb_losscurves import LossLogger

SHAPES = ("disc", "ring", "square", "triangle", "cross", "star")
BRIGHTNESS = {"studio": 1.0, "street": 0.7, "night": 0.22}
RECIPES = {"plain": {"augment": False, "lr": 0.004}, "augmented": {"augment": True, "lr": 0.006}}
SIDE, DRAWN_SIDE = 24, 96
WRONG_LABELS, CORRUPT_ID = 0.05, 7


def draw(shape: str) -> np.ndarray:
    canvas = Image.new("L", (DRAWN_SIDE, DRAWN_SIDE))
    pen, centre, radius = ImageDraw.Draw(canvas), DRAWN_SIDE / 2, random.uniform(22, 38)
    box = [centre - radius] * 2 + [centre + radius] * 2
    if shape in ("disc", "ring"):
        pen.ellipse(box, fill=255 * (shape == "disc"), outline=255, width=10)
    elif shape == "cross":
        pen.line([box[0], centre, box[2], centre], 255, 14)
        pen.line([centre, box[1], centre, box[3]], 255, 14)
    else:
        reach = {"square": [1] * 4, "triangle": [1] * 3, "star": [1, 0.45] * 5}[shape]
        corners = radius * np.array(reach) * np.exp(2j * np.pi * np.arange(len(reach)) / len(reach))
        pen.polygon([(centre + corner.real, centre + corner.imag) for corner in corners], 255)
    shift = random.randint(-10, 10), random.randint(-10, 10)
    return np.asarray(canvas.rotate(random.uniform(0, 360), translate=shift).reduce(DRAWN_SIDE // SIDE)) / 255


def generate(count: int) -> tuple[TensorDataset, dict[str, list[str]]]:
    """The images and labels, and a table of what else is known about each."""
    labels, cameras = torch.randint(len(SHAPES), (count,)), random.choices(list(BRIGHTNESS), k=count)
    masks = torch.tensor(np.stack([draw(SHAPES[label]) for label in labels]), dtype=torch.float32)
    light = torch.tensor([BRIGHTNESS[camera] for camera in cameras])[:, None] * (
        0.6 + 0.4 * torch.rand(count, 3)
    )
    images = masks[:, None] * light[:, :, None, None] + 0.1 * torch.randn(count, 3, SIDE, SIDE)
    return TensorDataset(images.clamp(0, 1), labels), {"camera": cameras}


def spoil(data: TensorDataset) -> None:
    images, labels = data.tensors
    wrong = torch.rand(len(labels)) < WRONG_LABELS
    labels[wrong] = (labels[wrong] + torch.randint_like(labels[wrong], 1, len(SHAPES))) % len(SHAPES)
    images[CORRUPT_ID] *= 16  # as if its scale had been misread
    labels[CORRUPT_ID] = (labels[CORRUPT_ID] + 1) % len(SHAPES)


def network() -> nn.Module:
    layers: list[nn.Module] = []
    for before, after in ((3, 16), (16, 32), (32, 64)):
        layers += [nn.Conv2d(before, after, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(64 * (SIDE // 8) ** 2, len(SHAPES)))


def train(log: LossLogger, splits: dict, epochs: int, augment: bool, lr: float) -> None:
    (train_set, train_table), (val_set, val_table) = splits["train"], splits["val"]
    train_loader, val_loader = DataLoader(train_set, 50, shuffle=True), DataLoader(val_set, 500)
    model = network()
    optimizer = log.watch(torch.optim.Adam(model.parameters(), lr))
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs)
    criterion = log.watch(nn.CrossEntropyLoss())

    for _ in range(epochs):
        for images, labels in log.track(train_loader, "train", preview=True, metadata=train_table):
            if augment:
                images = images.rot90(random.randrange(4), (2, 3))[:, torch.randperm(3)]
            optimizer.zero_grad()
            criterion(model(images), labels).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
        schedule.step()

        with torch.no_grad():
            for images, labels in log.track(val_loader, "val", preview=True, metadata=val_table):
                criterion(model(images), labels)
        print(log.end_epoch())


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--log-dir", default="runs/shapes")
    parser.add_argument("--epochs", type=int, default=36)
    parser.add_argument("--images", type=int, default=2500, help="how many to train on")
    args = parser.parse_args()

    random.seed(0)
    torch.manual_seed(0)
    splits = {"train": generate(args.images), "val": generate(args.images * 2 // 5)}
    spoil(splits["train"][0])
    for name, recipe in RECIPES.items():
        with LossLogger(f"{args.log_dir}/{name}", hparams=recipe, class_names=SHAPES) as log:
            train(log, splits, args.epochs, **recipe)


if __name__ == "__main__":
    main()
