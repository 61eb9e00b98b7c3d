"""The Market-1501 example's evaluation, loading and logging, on generated data of the real sizes."""

import tempfile
import tracemalloc
from collections import deque
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader, TensorDataset
from torchvision import transforms
from torchvision.datasets import ImageFolder

from benchmarks.timing import duration, report, row, side_by_side
from examples.market1501.batches import IdentityBatches, training_input
from examples.market1501.data import JUNK, Record, open_market
from examples.market1501.evaluation import Gallery, evaluate, similarity_rows
from examples.market1501.model import FEATURES, ReidModel, pretrained_resnet
from examples.market1501.processes import Process
from examples.market1501.recipes import PRESETS, Recipe
from examples.market1501.train import labelled, save_curves
from examples.market1501.training import Trainer
from tb_losscurves import LossLogger

QUERIES, GALLERY, TRAIN, IDENTITIES = 3368, 19_732, 12_185, 751


def people(identities: np.ndarray, noise: float, rng: np.random.Generator) -> tuple[list[Record], np.ndarray]:
    """Records, and unit features scattered around each identity's centre. Distractors have no centre."""
    centres = np.random.default_rng(0).standard_normal((IDENTITIES, FEATURES), np.float32) / noise
    features = rng.standard_normal((len(identities), FEATURES), np.float32)
    features[identities > 0] += centres[identities[identities > 0]]
    features /= np.linalg.norm(features, axis=1, keepdims=True)
    cameras = rng.integers(1, 7, len(identities))
    return [
        Record("", i, c, "") for i, c in zip(identities.tolist(), cameras.tolist(), strict=True)
    ], features


def search_problem(
    gallery_size: int, noise: float
) -> tuple[list[Record], list[Record], np.ndarray, np.ndarray]:
    rng = np.random.default_rng(1)
    identities = np.zeros(gallery_size, int)
    identities[:3819], identities[-13_115:] = JUNK, np.sort(rng.integers(1, IDENTITIES, 13_115))
    queries, query_features = people(rng.integers(1, IDENTITIES, QUERIES), noise, rng)
    gallery, gallery_features = people(identities, noise, rng)
    return queries, gallery, query_features, gallery_features


def time_evaluation(noise: float) -> None:
    queries, gallery, query_features, gallery_features = search_problem(GALLERY, noise)
    similarities = query_features @ gallery_features.T

    def ours() -> float:
        return evaluate(similarities, queries, Gallery(gallery)).summary()["mAP"]

    seconds = side_by_side(ours, partial(np.argsort, similarities), rounds=2)
    work = f"Score {QUERIES:,} × {GALLERY:,} similarities, mAP {ours():.0%}"
    report(work, seconds[0], "`np.argsort` alone", seconds[1], 5)


def measure_large_gallery() -> None:
    queries, gallery, query_features, gallery_features = search_problem(500_000, 2.4)
    tracemalloc.start()
    evaluate(similarity_rows(query_features, gallery_features), queries, Gallery(gallery))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    verdict = "2 GB" + ", missed" * (peak > 2e9)
    row("Peak memory beyond the features, gallery of 500,000", f"{peak / 1e9:.2f} GB", "", "", "", verdict)


def write_images(root: Path) -> None:
    """Smooth pictures, which compress about as well as the real ones."""
    rng = np.random.default_rng(0)
    for part, count in (("train_all", 1024), ("query", 1), ("gallery", 1)):
        for frame in range(count):
            identity = f"{1 + frame % 64:04d}"
            (root / part / identity).mkdir(parents=True, exist_ok=True)
            image = Image.fromarray(rng.integers(0, 256, (16, 8, 3), np.uint8)).resize((64, 128))
            image.save(root / part / identity / f"{identity}_c1s1_{frame:06d}_00.jpg")


def time_loading(root: Path, recipe: Recipe) -> None:
    size = (128 * recipe.scale, 64 * recipe.scale)
    steps = [
        transforms.Resize(size, transforms.InterpolationMode.BICUBIC),
        transforms.RandomCrop(size, recipe.padding),
        transforms.RandomHorizontalFlip(),
        *([transforms.ColorJitter(recipe.brightness)] if recipe.brightness else []),
        transforms.ToTensor(),
        transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
        *([transforms.RandomErasing(recipe.erasing)] if recipe.erasing else []),
    ]
    usual = DataLoader(ImageFolder(root / "train_all", transforms.Compose(steps)), recipe.batch_size, True)
    market = open_market(root, validate=False)
    decode = partial(labelled, market, market.train, market.classes())
    dataset = decode()
    loader = DataLoader(dataset, batch_sampler=IdentityBatches(dataset.tensors[1], recipe))

    def epoch() -> None:
        for pixels, _ in loader:
            training_input(pixels, recipe)

    decoding, ours, theirs = side_by_side(decode, epoch, lambda: deque(usual, 0), rounds=3)
    work = f"Load {len(dataset):,} images at {size[0]} × {size[1]}"
    report(
        f"{work}, decoded once in {recipe.epochs} epochs",
        ours + decoding / recipe.epochs,
        "`ImageFolder`",
        theirs,
        2,
    )
    report(f"{work}, in a training of one epoch", ours + decoding, "`ImageFolder`", theirs)


def time_logging(log_dir: Path) -> None:
    """An epoch's loop without the model, logged and not, against the CPU preset's steps."""
    recipe = PRESETS["cpu"]
    labels = torch.randint(IDENTITIES, (TRAIN,))
    pixels = torch.randint(256, (128, 64, 3), dtype=torch.uint8).expand(TRAIN, -1, -1, -1)
    dataset, batches = TensorDataset(pixels, labels), IdentityBatches(labels, recipe)
    loaders = {
        "train": DataLoader(dataset, batch_sampler=batches),
        "val": DataLoader(dataset, recipe.batch_size, sampler=range(IDENTITIES)),
    }
    logits = torch.randn(recipe.batch_size, IDENTITIES, requires_grad=True)
    model = ReidModel(pretrained_resnet(recipe.backbone, "random"), recipe, IDENTITIES)
    trainer = Trainer(model, recipe, Process(torch.device("cpu")), len(batches))
    few = DataLoader(dataset, batch_sampler=IdentityBatches(labels, replace(recipe, max_batches=4)))

    with LossLogger(log_dir, figure_every=1) as log:
        watched = log.watch(torch.nn.CrossEntropyLoss(label_smoothing=recipe.label_smoothing))

        def logged() -> None:
            for phase, loader in loaders.items():
                for _, targets in log.track(loader, phase, preview=True, progress=False):
                    watched(logits[: len(targets)], targets).backward()
            log.end_epoch()
            log.flush()
            save_curves(log.log_dir)

        def unlogged() -> None:
            for loader in loaders.values():
                for _, targets in loader:
                    trainer.criterion(logits[: len(targets)], targets).backward()

        with_log, without, steps = side_by_side(logged, unlogged, partial(trainer.train, few), rounds=3)
    added, epoch = with_log - without, steps * len(batches) / len(few)
    work = "Log an epoch, with figures, previews and `train.jpg`"
    verdict = "under 1%" + ", missed" * (added > epoch / 100)
    row(work, duration(added), "the CPU preset's epoch", duration(epoch), f"{added / epoch:.2%}", verdict)


def main() -> None:
    torch.set_num_threads(1)  # as in a loader's worker; idle threads would spin and be counted
    for noise in (2.0, 2.5, 1000):
        time_evaluation(noise)
    measure_large_gallery()
    with tempfile.TemporaryDirectory() as folder:
        write_images(Path(folder))
        for preset in ("baseline", "cpu"):
            time_loading(Path(folder), PRESETS[preset])
        time_logging(Path(folder, "run"))


if __name__ == "__main__":
    main()
