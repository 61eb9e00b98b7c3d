"""An ordinary LightningModule, logged by adding one callback."""

import argparse

import lightning
import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset, random_split

from tb_losscurves.integrations.lightning import LossCurvesCallback


class Classifier(lightning.LightningModule):
    def __init__(self, lr: float) -> None:
        super().__init__()
        self.save_hyperparameters()
        self.net = nn.Sequential(nn.Linear(2, 32), nn.ReLU(), nn.Linear(32, 2))

    def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        x, y = batch
        return functional.cross_entropy(self.net(x), y)

    def validation_step(self, batch: list[torch.Tensor]) -> None:
        x, y = batch
        self.log("val_loss", functional.cross_entropy(self.net(x), y))

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), lr=self.hparams.lr)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--log-dir", default="runs/lightning")
    parser.add_argument("--epochs", type=int, default=10)
    args = parser.parse_args()

    lightning.seed_everything(0)
    points = torch.randn(1000, 2)
    train_set, val_set = random_split(TensorDataset(points, (points.norm(dim=1) > 1.2).long()), [800, 200])
    callback = LossCurvesCallback(args.log_dir, class_names=["inside", "outside"])
    trainer = lightning.Trainer(
        max_epochs=args.epochs, callbacks=[callback], logger=False, enable_checkpointing=False
    )
    trainer.fit(Classifier(lr=0.01), DataLoader(train_set, 32, shuffle=True), DataLoader(val_set, 100))


if __name__ == "__main__":
    main()
