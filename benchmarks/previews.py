"""How many of the samples that the views show first have a picture, on Fashion-MNIST with look-alike noise."""

import tempfile
from pathlib import Path

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from benchmarks.wrong_labels import perceptron
from examples.fashion_mnist import flip_labels, read_split
from tb_losscurves import LossLogger, Run, diff, load_runs

DATA, PAGE = Path("/usr/share/datasets/fashion-mnist"), 16


def train(folder: str, rate: float) -> None:
    torch.manual_seed(0)
    images, labels = read_split(DATA, "train", 20_000)
    loaders = {
        "train": DataLoader(TensorDataset(images, flip_labels(labels, 0.1, "look-alike")), 128, shuffle=True),
        "val": DataLoader(TensorDataset(*read_split(DATA, "t10k")), 500),
    }
    model = perceptron(784, 10)()
    optimizer = torch.optim.Adam(model.parameters(), rate)
    with LossLogger(folder, figure_every=0) as log:
        log.watch()
        for _ in range(12):
            for phase, loader in loaders.items():
                for x, y in log.track(loader, phase, preview=True, progress=False):
                    loss = nn.functional.cross_entropy(model(x), y)
                    if phase == "train":
                        optimizer.zero_grad()
                        loss.backward()
                        optimizer.step()
            log.end_epoch()


def first_of_worst_cells(run: Run, phase: str) -> list[int]:
    epoch = int(run.best().epoch or 0)
    cells = run.samples(phase, epoch).merge(run.confused_pairs(phase, 10, epoch), on=["target", "prediction"])
    return cells.sort_values("loss").groupby(["target", "prediction"]).tail(PAGE)["id"].tolist()


def main() -> None:
    torch.set_flush_denormal(True)
    with tempfile.TemporaryDirectory() as folder:
        train(f"{folder}/a", 1e-3)
        train(f"{folder}/b", 3e-3)
        a, b = load_runs(folder).values()
        changes = diff(a, b).samples.query("right_a and not right_b").eval("rose = loss_b - loss_a")
        shown = {
            "First 200 suspects": ("train", b.suspects()["id"][:200].tolist()),
            "Ten worst cells, train": ("train", first_of_worst_cells(b, "train")),
            "Ten worst cells, val": ("val", first_of_worst_cells(b, "val")),
            "Broken samples": ("val", changes.nlargest(PAGE, "rose")["id"].tolist()),
        }
        for title, (phase, ids) in shown.items():
            print(f"{title}: {len(b.previews(phase, ids))} of {len(ids)}")
        size = sum(file.stat().st_size for file in Path(folder).glob("b/*previews/*/*"))
        print(
            f"One run holds {len(b.previews('train')) + len(b.previews('val')):,} previews, in {size / 1e6:.1f} MB."
        )


if __name__ == "__main__":
    main()
