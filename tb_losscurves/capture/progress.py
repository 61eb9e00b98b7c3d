"""A progress bar whose loss never waits for the device."""

import sys
from collections.abc import Sized
from contextlib import suppress
from typing import Any

import torch

from tb_losscurves.accumulate.arrays import Array


class Progress:
    def __init__(self, phase: str, total: int | None) -> None:
        from tqdm.auto import tqdm

        self._bar = tqdm(desc=phase, total=total, unit="batch", leave=False, mininterval=0.25)
        self._arriving: tuple[torch.Tensor, torch.cuda.Event] | None = None

    @classmethod
    def start(cls, phase: str, loader: Any, wanted: bool | None) -> "Progress | None":
        """With `wanted` None, there is a bar on a terminal and in a notebook."""
        if wanted is None:
            wanted = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
        if not wanted:
            return None
        total = None
        with suppress(TypeError):  # a loader over a stream has __len__ but no length
            total = len(loader) if isinstance(loader, Sized) else None
        return cls(phase, total)

    def advance(self) -> bool:
        """Count a batch. True if the bar was redrawn, which is when the loss is worth updating."""
        return bool(self._bar.update()) or self._bar.n == 1

    def show_loss(self, loss: Array) -> None:
        if isinstance(loss, torch.Tensor) and not loss.is_cpu:
            loss = self._exchange(loss) if loss.is_cuda else None
        if loss is not None:
            self._bar.set_postfix_str(f"loss {float(loss):.4g}")

    def close(self) -> None:
        self._bar.close()

    def _exchange(self, loss: torch.Tensor) -> torch.Tensor | None:
        """Start copying this loss to the host, and give the one before it if that has arrived."""
        if self._arriving is not None and not self._arriving[1].query():
            return None
        arrived = None if self._arriving is None else self._arriving[0]
        self._arriving = (
            loss.to("cpu", non_blocking=True),
            torch.cuda.current_stream(loss.device).record_event(),
        )
        return arrived
