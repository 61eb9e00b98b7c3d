"""One process, or several started by torchrun, each with a GPU if there is one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from torch import distributed


@dataclass(frozen=True)
class Process:
    device: torch.device
    rank: int = 0
    ranks: int = 1

    @property
    def on_gpu(self) -> bool:
        return self.device.type == "cuda"

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, enabled=self.on_gpu)

    def say(self, message: object) -> None:
        if self.rank == 0:
            print(message, flush=True)

    def join(self, share: np.ndarray) -> np.ndarray:
        """Every rank's rows, in rank order."""
        if self.ranks == 1:
            return share
        shares = [share] * self.ranks
        distributed.all_gather_object(shares, share)
        return np.concatenate(shares)


@contextmanager
def this_process() -> Iterator[Process]:
    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
        torch.cuda.set_device(device)
        torch.backends.cudnn.benchmark = True
    if not distributed.is_torchelastic_launched():
        yield Process(device)
        return
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield Process(device, distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()
