"""Train a Fashion-MNIST classifier, keep its best checkpoint, and find wrong labels at no extra cost.

    python examples/fashion_mnist.py                            # downloads the data through torchvision
    python examples/fashion_mnist.py --data /usr/share/datasets/fashion-mnist
    python examples/fashion_mnist.py --flip 0.1 --noise look-alike
    tensorboard --logdir runs

Fashion-MNIST is by Han Xiao, Kashif Rasul and Roland Vollgraf, of Zalando Research.
"""

import argparse
import gzip
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from tb_losscurves import LossLogger, load_run
from tb_losscurves.figures.data_map import data_map

CLASSES = (
    "T-shirt",
    "trouser",
    "pullover",
    "dress",
    "coat",
    "sandal",
    "shirt",
    "sneaker",
    "bag",
    "ankle boot",
)
LOOK_ALIKES = (6, 1, 4, 0, 4, 7, 6, 7, 8, 7)  # a T-shirt is taken for a shirt, a trouser for nothing else...
NOISES = ("uniform", "next", "look-alike")


def read_idx(folder: Path, name: str, header_bytes: int) -> np.ndarray:
    """The values of an IDX file, gzipped as Debian ships it or unpacked as torchvision leaves it."""
    plain, packed = folder / name, folder / f"{name}.gz"
    if not plain.exists() and not packed.exists():
        raise SystemExit(
            f"{folder} holds neither {plain.name} nor {packed.name}. Omit --data to download them."
        )
    content = plain.read_bytes() if plain.exists() else gzip.decompress(packed.read_bytes())
    return np.frombuffer(content, np.uint8, offset=header_bytes)


def read_split(folder: Path, split: str, limit: int | None = None) -> tuple[torch.Tensor, torch.Tensor]:
    images = read_idx(folder, f"{split}-images-idx3-ubyte", 16).reshape(-1, 1, 28, 28)[:limit]
    labels = read_idx(folder, f"{split}-labels-idx1-ubyte", 8)[:limit]
    return torch.tensor(images) / 255, torch.tensor(labels).long()


def download() -> Path:
    from torchvision.datasets import FashionMNIST

    return Path(FashionMNIST("data", download=True).raw_folder)


def flip_labels(
    labels: torch.Tensor, fraction: float, noise: str, look_alikes: tuple[int, ...] = LOOK_ALIKES
) -> torch.Tensor:
    """Change this fraction of the labels: to any other class, to the next class, or to one that looks alike."""
    classes = len(look_alikes)
    if noise == "look-alike":
        wrong = torch.tensor(look_alikes)[labels]
    else:
        wrong = (labels + (torch.randint_like(labels, 1, classes) if noise == "uniform" else 1)) % classes
    changeable, count = torch.where(wrong != labels)[0], round(fraction * len(labels))
    if not 0 <= count <= len(changeable):
        raise SystemExit(f"With {noise} noise, --flip can be from 0 to {len(changeable) / len(labels):.2f}.")
    chosen = changeable[torch.randperm(len(changeable))[:count]]
    return labels.index_put((chosen,), wrong[chosen])


def train(
    log: LossLogger, train_set: TensorDataset, val_set: TensorDataset, args: argparse.Namespace
) -> None:
    model = nn.Sequential(nn.Flatten(), nn.Linear(784, 128), nn.ReLU(), nn.Linear(128, len(CLASSES)))
    optimizer = torch.optim.Adam(model.parameters(), args.lr)
    train_loader = DataLoader(train_set, args.batch_size, shuffle=True)
    val_loader = DataLoader(val_set, 1000)
    criterion = log.watch(nn.CrossEntropyLoss())

    for _ in range(args.epochs):
        model.train()
        for images, labels in log.track(train_loader, "train", preview=True, progress=True):
            loss = criterion(model(images), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()

        model.eval()
        with torch.no_grad():
            for images, labels in log.track(val_loader, "val", preview=True, progress=True):
                criterion(model(images), labels)

        summary = log.end_epoch()
        print(summary)
        if summary.is_best:
            torch.save(model.state_dict(), Path(log.log_dir) / "best.pt")


def report_suspects(log_dir: str, true_labels: np.ndarray) -> None:
    run = load_run(log_dir)
    suspects = run.suspects("train")
    print("\nThe likeliest wrong labels:")
    print(suspects[["id", "score", "target_name", "suggested_name"]].head(10).to_string(index=False))
    print(f"\nEstimated wrong labels: {suspects['likely_wrong'].sum():,} of {len(suspects):,}.")

    truth = true_labels[suspects["id"]]
    flipped = suspects["target"] != truth
    if count := flipped.sum():
        restored = (suspects["suggested"] == truth) & flipped
        print(
            f"Flipped: {count:,}. The first {count:,} suspects hold {flipped.head(count).sum():,} of them, "
            f"and suggest the original label for {restored.head(count).sum():,}."
        )
    picture = Path(log_dir) / "data_map.png"
    data_map(run.dynamics("train"), "Fashion-MNIST training set").savefig(picture)
    print(f"The data map is in {picture}.")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--data", type=Path, help="a folder of the four IDX files (default: download them)")
    parser.add_argument("--log-dir", default="runs/fashion_mnist")
    parser.add_argument("--epochs", type=int, default=12)
    parser.add_argument("--batch-size", type=int, default=128)
    parser.add_argument("--lr", type=float, default=1e-3)
    parser.add_argument("--limit", type=int, help="use only the first LIMIT images of each set")
    parser.add_argument("--flip", type=float, default=0.0, help="the fraction of training labels to change")
    parser.add_argument("--noise", choices=NOISES, default="uniform", help="what they are changed to")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    folder = args.data or download()
    images, true_labels = read_split(folder, "train", args.limit)
    val_set = TensorDataset(*read_split(folder, "t10k", args.limit))
    torch.manual_seed(args.seed)
    train_set = TensorDataset(images, flip_labels(true_labels, args.flip, args.noise))

    hparams = {name: value for name, value in vars(args).items() if name not in ("data", "log_dir")}
    with LossLogger(args.log_dir, hparams=hparams, class_names=CLASSES) as log:
        train(log, train_set, val_set, args)
    report_suspects(log.log_dir, true_labels.numpy())


if __name__ == "__main__":
    main()
