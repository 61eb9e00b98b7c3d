"""A small variational autoencoder, whose loss has two terms: each gets a curve, and each sample gets both."""

import argparse

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

from tb_losscurves import LossLogger

SIDE = 12


class Autoencoder(nn.Module):
    def __init__(self, latents: int = 3) -> None:
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(SIDE**2, 64), nn.ReLU(), nn.Linear(64, 2 * latents))
        self.decoder = nn.Sequential(nn.Linear(latents, 64), nn.ReLU(), nn.Linear(64, SIDE**2))

    def forward(self, pictures: Tensor) -> dict[str, Tensor]:
        """Each picture's two losses."""
        pixels = pictures.flatten(1)
        mean, log_variance = self.encoder(pixels).chunk(2, dim=1)
        logits = self.decoder(mean + torch.randn_like(mean) * (log_variance / 2).exp())
        return {
            "reconstruction": functional.binary_cross_entropy_with_logits(
                logits, pixels, reduction="none"
            ).sum(1),
            "kl": (mean.square() + log_variance.exp() - 1 - log_variance).sum(1) / 2,
        }


def discs(count: int) -> TensorDataset:
    """Pictures of one disc each, of any size and anywhere."""
    row, column, size = torch.rand(3, count, 1, 1)
    grid = torch.linspace(0, 1, SIDE)
    return TensorDataset((torch.hypot(grid[:, None] - row, grid - column) < 0.15 + size / 4).float())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--log-dir", default="runs/vae")
    parser.add_argument("--epochs", type=int, default=15)
    args = parser.parse_args()

    torch.manual_seed(0)
    train_loader, val_loader = DataLoader(discs(4000), 64, shuffle=True), DataLoader(discs(500), 250)
    model = Autoencoder()
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)

    with LossLogger(args.log_dir, hparams={"lr": 3e-3}) as log:
        log.watch(optimizer)
        for _ in range(args.epochs):
            for (pictures,) in log.track(train_loader, "train", preview=True):
                terms = model(pictures)
                log.add_batch("train", terms)
                optimizer.zero_grad()
                (terms["reconstruction"] + terms["kl"]).mean().backward()
                optimizer.step()
            with torch.no_grad():
                for (pictures,) in log.track(val_loader, "val", preview=True):
                    log.add_batch("val", model(pictures))
            print(log.end_epoch())


if __name__ == "__main__":
    main()
