"""Fit a line with the L1 loss, and log both curves and the predictions before and after."""

import argparse

import torch
from torch import nn

from tb_losscurves import LossLogger


class Line(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(1))
        self.bias = nn.Parameter(torch.randn(1))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.weight * x + self.bias


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--log-dir", default="runs/linear_regression")
    parser.add_argument("--epochs", type=int, default=100)
    parser.add_argument("--lr", type=float, default=0.01)
    args = parser.parse_args()

    x = torch.arange(0, 1, 0.02).unsqueeze(1)
    y = 0.7 * x + 0.3
    x_train, y_train, x_test, y_test = x[:40], y[:40], x[40:], y[40:]

    torch.manual_seed(42)
    model = Line()
    criterion = nn.L1Loss(reduction="none")  # one loss a sample
    optimizer = torch.optim.SGD(model.parameters(), lr=args.lr)

    with LossLogger(args.log_dir, hparams={"lr": args.lr, "loss": "L1"}, task="regression") as log:
        data = {"train": (x_train, y_train), "test": (x_test, y_test)}
        log.add_fit_figure("fit/before", predictions=(x_test, model(x_test)), global_step=0, **data)

        for _ in range(args.epochs):
            predictions = model(x_train)
            losses = criterion(predictions, y_train)
            log.add_batch("train", losses, predictions, y_train, ids=range(40))
            optimizer.zero_grad()
            losses.mean().backward()
            optimizer.step()

            with torch.no_grad():
                predictions = model(x_test)
                log.add_batch("test", criterion(predictions, y_test), predictions, y_test, ids=range(40, 50))
            summary = log.end_epoch()
            if summary.epoch % 10 == 0:
                print(summary)

        log.add_fit_figure(
            "fit/after", predictions=(x_test, model(x_test)), global_step=args.epochs - 1, **data
        )
    print(f"y = {model.weight.item():.3f}x + {model.bias.item():.3f}, logged in {log.log_dir}")


if __name__ == "__main__":
    main()
