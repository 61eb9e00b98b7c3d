"""Checkpoints of tensors and plain values, which load without running any code."""

import pickle
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from .data import InputError
from .recipes import Recipe
from .training import Trainer


def save_checkpoint(path: Path, trainer: Trainer, epoch: int) -> None:
    state = {name: part.state_dict() for name, part in trainer.stateful_parts().items()}
    about = {"recipe": asdict(trainer.recipe), "epoch": epoch, "ranks": trainer.process.ranks}
    unfinished = path.with_suffix(".partial")
    torch.save(state | about, unfinished)
    unfinished.replace(path)  # a kill while saving leaves the previous checkpoint whole


def read_checkpoint(path: Path) -> tuple[Recipe, dict[str, Any]]:
    try:
        checkpoint = torch.load(path, "cpu", weights_only=True)
        return Recipe(**checkpoint["recipe"]), checkpoint
    except (OSError, EOFError, RuntimeError, LookupError, TypeError, pickle.UnpicklingError) as error:
        raise InputError(f"Can't read {path} as a checkpoint of this example: {error}") from error


def restore(trainer: Trainer, path: Path) -> int:
    """Load the training's state, and return the epoch to do next."""
    _, checkpoint = read_checkpoint(path)
    before = checkpoint["recipe"] | {"processes": checkpoint["ranks"]}
    now = asdict(trainer.recipe) | {"processes": trainer.process.ranks}
    if changes := [
        f"{key} was {before[key]} and is now {now[key]}" for key in now if before[key] != now[key]
    ]:
        raise InputError(f"Can't resume {path} with other settings: {'; '.join(changes)}.")
    for name, part in trainer.stateful_parts().items():
        part.load_state_dict(checkpoint[name])
    return checkpoint["epoch"] + 1
