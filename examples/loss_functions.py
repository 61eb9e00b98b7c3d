"""Four things that a loss shows, and that its mean or the accuracy hides."""

import argparse
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional

from tb_losscurves import LossLogger


def outliers(folder: Path) -> None:
    """Squared error lets three outliers pull the line. Absolute error ignores them."""
    x = torch.linspace(-1, 1, 60).unsqueeze(1)
    y = 2 * x + 0.1 * torch.randn_like(x)
    y[-3:] = -10
    for name, criterion in [("mse", functional.mse_loss), ("mae", functional.l1_loss)]:
        model = nn.Linear(1, 1)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        with LossLogger(folder / name, hparams={"loss": name}, task="regression") as log:
            for _ in range(100):
                predictions = model(x)
                losses = criterion(predictions, y, reduction="none")
                log.add_batch("train", losses, predictions, y, ids=range(len(x)))
                log.end_epoch()
                optimizer.zero_grad()
                losses.mean().backward()
                optimizer.step()
            log.add_fit_figure("fit", train=(x, y), predictions=(x, model(x)))
        share = losses[-3:].sum() / losses.sum()
        print(
            f"{name}: slope {model.weight.item():.2f} (truly 2); the outliers carry {share:.0%} of the loss"
        )


def confidence(folder: Path) -> None:
    """Cross-entropy is minus the logarithm of the probability given to the right class."""
    right_class = {"confident and right": 0.99, "unsure and right": 0.6, "unsure and wrong": 0.4}
    right_class["confident and wrong"] = 0.01
    logits = torch.tensor([[p, 1 - p] for p in right_class.values()]).log()
    targets = torch.zeros(len(logits), dtype=torch.long)
    losses = functional.cross_entropy(logits, targets, reduction="none")
    with LossLogger(folder / "confidence") as log:
        log.add_batch("val", losses, logits, targets, ids=list(right_class))
    for name, loss in zip(right_class, losses, strict=True):
        print(f"{name}: loss {loss:.3f}")


def equal_accuracy(folder: Path) -> None:
    """Scaling the logits changes no prediction, but makes every mistake a confident one."""
    targets = torch.randint(5, (500,))
    evidence = 2 * functional.one_hot(targets) + torch.randn(500, 5)
    for name, scale in [("calibrated", 2), ("overconfident", 12)]:
        logits = scale * evidence
        with LossLogger(folder / name, hparams={"logit_scale": scale}) as log:
            losses = functional.cross_entropy(logits, targets, reduction="none")
            log.add_batch("val", losses, logits, targets, ids=range(len(targets)))
            print(f"{name}: {log.end_epoch()['val']}")


def overfitting(folder: Path) -> None:
    """A wide network on few noisy samples: validation loss turns upwards while training loss falls."""
    x = torch.randn(1200, 10)
    y = (x[:, :2].sum(1) + 0.7 * torch.randn(1200) > 0).long()
    model = nn.Sequential(nn.Linear(10, 128), nn.ReLU(), nn.Linear(128, 2))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
    with LossLogger(folder / "overfitting") as log:
        for _ in range(150):
            logits = model(x)
            losses = functional.cross_entropy(logits, y, reduction="none")
            log.add_batch("train", losses[:200], logits[:200], y[:200], ids=range(200))
            log.add_batch("val", losses[200:], logits[200:], y[200:], ids=range(200, 1200))
            optimizer.zero_grad()
            losses[:200].mean().backward()
            optimizer.step()
            summary = log.end_epoch()
            if summary.is_best:
                best = summary
    print(f"overfitting, at its best: {best}\noverfitting, at the end: {summary}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--log-dir", type=Path, default=Path("runs/loss_functions"))
    args = parser.parse_args()
    torch.manual_seed(0)
    for lesson in (outliers, confidence, equal_accuracy, overfitting):
        lesson(args.log_dir)


if __name__ == "__main__":
    main()
