"""Trainings without epochs. The plateau rule was adjusted on the "tuned" kinds, and no rule on the others.

The faults are those of diagnosis_runs.py, with one validation in the place of each of its epochs.
"""

import random
from pathlib import Path

import torch
from torch import nn

from benchmarks.diagnosis_runs import load_data, rate_factor, recipe_for
from tb_losscurves import LossLogger

KINDS = {"tuned": ("text", "pictures"), "held-out": ("attention", "table")}
TOKENS, CONTEXT, WARM_UP = 12, 6, 10


class Recurrent(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.cell, self.head = (
            nn.RNN(TOKENS, width, nonlinearity="relu", batch_first=True),
            nn.Linear(width, TOKENS),
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.head(self.cell(x)[0][:, -1])


def markov_text(count: int) -> tuple[torch.Tensor, torch.Tensor]:
    """One-hot contexts, and the token that follows each."""
    chances, tokens = (3 * torch.randn(TOKENS, TOKENS)).softmax(1), [torch.randint(TOKENS, (count,))]
    for _ in range(CONTEXT):
        tokens.append(torch.multinomial(chances[tokens[-1]], 1)[:, 0])
    return torch.eye(TOKENS)[torch.stack(tokens[:-1], 1)], tokens[-1]


def problem(kind: str, width: int, seed: int) -> tuple[torch.Tensor, torch.Tensor, nn.Module]:
    if kind == "text":
        return *markov_text(20_000), Recurrent(width)
    if kind == "attention":
        block = nn.TransformerEncoderLayer(TOKENS, 2, width, 0.0, batch_first=True, norm_first=True)
        return *markov_text(20_000), nn.Sequential(block, nn.Flatten(), nn.Linear(TOKENS * CONTEXT, TOKENS))
    if kind == "table":
        layers = nn.Linear(20, 2 * width), nn.SiLU(), nn.Linear(2 * width, 4)
        return *load_data("blobs", seed), nn.Sequential(*layers)
    x, y = load_data("digits", seed)
    features = nn.Conv2d(1, width // 2, 3), nn.GELU(), nn.Flatten()
    return x.view(-1, 1, 8, 8), y, nn.Sequential(*features, nn.Linear(width // 2 * 36, 10))


def train_by_steps(kinds: tuple[str, ...], folder: Path, condition: str, seed: int) -> None:
    rng = random.Random(f"steps {condition} {seed}")
    recipe, every = recipe_for(condition, rng), rng.choice([10, 15, 25])
    torch.manual_seed(seed)
    x, y, model = problem(rng.choice(kinds), recipe.width, seed)
    x_val, y_val, x, y = x[-400:], y[-400:], x[:-400], y[:-400].clone()
    if recipe.label_noise:
        x, y, noisy = x[: recipe.samples], y[: recipe.samples], int(recipe.label_noise * recipe.samples)
        y[:noisy] = y[torch.randperm(len(y))[:noisy]]
    rate = 2e-3 * 2 ** rng.uniform(-1, 1) / (2 if condition == "still_improving" else 1)
    optimizer = rng.choice([torch.optim.AdamW, torch.optim.RMSprop])(model.parameters(), rate)

    with LossLogger(folder, figure_every=0, store_samples=False) as log:
        for step in range(recipe.epochs * every):
            stretch, place = divmod(step, every)
            optimizer.param_groups[0]["lr"] = (
                rate * rate_factor(recipe, stretch) * min(1, (step + 1) / WARM_UP)
            )
            batch, other = torch.randint(len(x), (2, recipe.batch_size // 2))
            inputs, targets = x[batch], y[other if recipe.mishap == "labels out of order" else batch]
            if (stretch, place) == (recipe.mishap_epoch, 1):
                inputs = inputs * {"nan input": torch.nan, "unscaled batch": 255}.get(recipe.mishap, 1)
            outputs = model(inputs)
            losses = nn.functional.cross_entropy(outputs, targets, reduction="none")
            log.add_batch("train", losses, outputs, targets)
            is_flipped = recipe.mishap == "sign flips" and stretch >= recipe.mishap_epoch
            optimizer.zero_grad()
            (-losses if is_flipped else losses).mean().backward()
            if recipe.mishap != "overflow":
                nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            if recipe.mishap != "no step":
                optimizer.step()
            if place == every - 1:
                with torch.no_grad():
                    outputs = model(x_val)
                    log.add_batch(
                        "val", nn.functional.cross_entropy(outputs, y_val, reduction="none"), outputs, y_val
                    )
                log.end_phase("val")
