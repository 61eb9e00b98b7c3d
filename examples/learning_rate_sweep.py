"""Try four learning rates, and choose by validation loss: outliers make the training loss mislead."""

import argparse
from pathlib import Path

import torch
from matplotlib.figure import Figure
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from tb_losscurves import EpochSummary, LossLogger

RATES = (0.0001, 0.001, 0.01, 0.1)
EPOCHS = 10


def make_data() -> dict[str, TensorDataset]:
    x = torch.arange(-3, 3, 0.1).unsqueeze(1)
    y_train = -3 * x + 1 + 0.1 * torch.randn(60, 1)
    y_val = -3 * x + 1 + 0.1 * torch.randn(60, 1)
    y_train[0], y_train[50:55] = 0, 20  # the outliers
    return {"train": TensorDataset(x, y_train), "val": TensorDataset(x, y_val)}


def train(rate: float, data: dict[str, TensorDataset], log: LossLogger) -> tuple[nn.Linear, EpochSummary]:
    model = nn.Linear(1, 1)
    criterion = nn.MSELoss(reduction="none")
    optimizer = torch.optim.SGD(model.parameters(), lr=rate)
    for _ in range(EPOCHS):
        for x, y in DataLoader(data["train"], batch_size=1):
            optimizer.zero_grad()
            criterion(model(x), y).mean().backward()
            optimizer.step()

        # Both sets are measured after the epoch's steps, so that the two curves describe one model.
        with torch.no_grad():
            for phase, dataset in data.items():
                x, y = dataset.tensors
                predictions = model(x)
                log.add_batch(phase, criterion(predictions, y), predictions, y, ids=range(len(x)))
        summary = log.end_epoch()
    return model, summary


def draw_losses(summaries: dict[float, EpochSummary]) -> Figure:
    figure = Figure(layout="constrained")
    axes = figure.subplots()
    for phase, style in [("train", "o-"), ("val", "o--")]:
        axes.semilogx(
            list(summaries), [summary[phase].loss for summary in summaries.values()], style, label=phase
        )
    axes.set(xlabel="learning rate", ylabel="final mean squared error")
    axes.legend()
    return figure


def draw_lines(models: dict[float, nn.Linear], validation: TensorDataset) -> Figure:
    figure = Figure(layout="constrained")
    axes = figure.subplots()
    x, y = validation.tensors
    axes.plot(x, y, "k.", label="validation data")
    for rate, model in models.items():
        axes.plot(x, model(x).detach(), label=f"learning rate {rate}")
    axes.set(xlabel="x", ylabel="y")
    axes.legend()
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--log-dir", type=Path, default=Path("runs/learning_rate_sweep"))
    args = parser.parse_args()

    torch.manual_seed(0)
    data = make_data()
    models, summaries, logs = {}, {}, {}
    for rate in RATES:
        logs[rate] = LossLogger(args.log_dir / f"lr={rate}", hparams={"lr": rate}, task="regression")
        models[rate], summaries[rate] = train(rate, data, logs[rate])
        print(f"learning rate {rate}: {summaries[rate]}")

    best = min(RATES, key=lambda rate: summaries[rate]["val"].loss)
    print(f"Best learning rate on validation data: {best}")
    logs[best].add_figure("sweep/losses", draw_losses(summaries))
    logs[best].add_figure("sweep/lines", draw_lines(models, data["val"]))
    for log in logs.values():
        log.close()


if __name__ == "__main__":
    main()
