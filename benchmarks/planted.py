"""How often `worst_slices` and `spikes` name what was planted, and how often they report what is not there.

python -m benchmarks.planted [--problems 200] [--first-seed 1000]
"""

import argparse
import tempfile
import warnings

import numpy as np
import pandas as pd
import torch
from scipy.special import log_softmax
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from tb_losscurves import LossLogger, load_run


def slice_problem(seed: int, is_planted: bool) -> tuple[pd.DataFrame, set[str]]:
    """What `worst_slices` reports, and the columns and values that the planted slice is made of."""
    rng = np.random.default_rng(seed)
    size, classes = int(rng.integers(2000, 10_000)), int(rng.choice([2, 5, 10]))
    table = pd.DataFrame(
        {
            "camera": rng.integers(6, size=size),
            "source": rng.choice(list("abcde"), size, p=[0.4, 0.25, 0.15, 0.1, 0.1]),
            "language": rng.choice(["en", "fr", "ja"], size),
            "length": rng.lognormal(4, 0.6, size).astype(int),
            "speaker": rng.choice([f"s{number}" for number in range(30)], size),
            "target": rng.integers(classes, size=size),
        }
    )
    is_regression = rng.random() < 0.3
    kinds = [["camera"], ["source"], ["speaker"], ["camera", "language"], ["source", "language"], ["length"]]
    columns = [*kinds, ["target"], ["target", "language"]][rng.integers(6 if is_regression else 8)]
    planted = {f"{name} = {table[name][0]}" for name in columns}
    members = (table[columns] == table.loc[0, columns]).all(axis=1).to_numpy()
    if columns == ["length"]:
        planted, members = (
            {"length ≥"},
            (table["length"] > table["length"].quantile(rng.uniform(0.6, 0.9))).to_numpy(),
        )
    members, targets = members & is_planted, table.pop("target").to_numpy()
    if is_regression:  # the errors are twice as large there, and heavy-tailed everywhere
        targets = rng.normal(size=size)
        outputs = targets + rng.standard_t(4, size) * (1 + members)
        losses = (outputs - targets) ** 2
    else:  # the right class has half its usual lead there
        outputs = (
            1.5 * rng.normal(size=(size, classes))
            + np.eye(classes)[targets] * np.where(members, 2, 4)[:, None]
        )
        losses = -log_softmax(outputs, 1)[np.arange(size), targets]
    with tempfile.TemporaryDirectory() as folder:
        with LossLogger(folder, figure_every=0) as log:
            log.add_batch("val", losses, outputs, targets, ids=np.arange(size), metadata=table)
        return load_run(folder).worst_slices("val"), planted


def names_first(found: pd.DataFrame, planted: set[str]) -> bool:
    conditions = found["slice"][0].split(" and ") if len(found) else []
    return {"length ≥" if each.startswith("length ≥") else each for each in conditions} == planted


def spike_trial(seed: int, is_planted: bool) -> tuple[pd.DataFrame, int]:
    """A real training's spikes, and the sample whose input or target was corrupted."""
    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)
    size, corrupt, is_regression = 1500, int(rng.integers(1500)), seed % 2
    inputs = torch.randn(size, 12)
    scores = inputs @ torch.randn(12, 5) + 0.5 * torch.randn(size, 5)
    targets = scores[:, :1].clone() if is_regression else scores.argmax(1)
    fault = rng.choice(["scale", "nan", "target"]) if is_planted else None
    if fault == "target" and is_regression:
        targets[corrupt] += 100
    elif fault is not None:  # another sample's input, in the wrong unit or with a hole in it
        inputs[corrupt] = -255 * inputs[corrupt]
        inputs[corrupt, 0] *= np.nan if fault == "nan" else 1
    model = nn.Sequential(nn.Linear(12, 32), nn.ReLU(), nn.Linear(32, 1 if is_regression else 5))
    optimizer = (
        torch.optim.SGD(model.parameters(), 0.02) if seed % 3 else torch.optim.Adam(model.parameters(), 5e-3)
    )
    criterion = nn.MSELoss() if is_regression else nn.CrossEntropyLoss()
    loader = DataLoader(TensorDataset(inputs, targets), int(rng.choice([8, 16, 32, 64])), shuffle=True)
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The 'train' loss")
        with LossLogger(folder, figure_every=0) as log:
            log.watch()
            for _ in range(3):
                for x, y in log.track(loader, "train", progress=False):
                    optimizer.zero_grad()
                    criterion(model(x), y).backward()
                    optimizer.step()
                log.end_epoch()
        return load_run(folder).spikes(), corrupt


def comes_first(spikes: pd.DataFrame, corrupt: int) -> bool:
    return spikes["id"].head(1).dropna().tolist() == [corrupt]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--problems", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=1000)
    args = parser.parse_args()
    seeds = range(args.first_seed, args.first_seed + args.problems)
    shares = {
        "A planted slice is named first": [names_first(*slice_problem(seed, True)) for seed in seeds],
        "Any slice is reported where none is planted": [
            len(slice_problem(seed, False)[0]) > 0 for seed in seeds
        ],
        "A corrupt sample comes first": [comes_first(*spike_trial(seed, True)) for seed in seeds],
        "Any spike is reported where none is planted": [
            len(spike_trial(seed, False)[0]) > 0 for seed in seeds
        ],
    }
    for title, outcomes in shares.items():
        print(f"{title}: {np.mean(outcomes):.1%} of {len(outcomes)}")


if __name__ == "__main__":
    main()
