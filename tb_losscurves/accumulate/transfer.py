"""Bringing small arrays to the host while training goes on."""

import time
from typing import Any

import torch
from torch import Tensor

from tb_losscurves.accumulate.arrays import Array, to_host

SECONDS_BETWEEN_WAITS = 5.0  # for devices that cannot say when a copy has arrived


class Transfer:
    def __init__(self, arrays: dict[Any, Array]) -> None:
        self._arrays, self._period = arrays, _period()
        on_cuda = {key: array for key, array in arrays.items() if isinstance(array, Tensor) and array.is_cuda}
        self._needs_a_wait = sum(isinstance(array, Tensor) for array in arrays.values()) > len(on_cuda)
        arrays.update((key, array.to("cpu", non_blocking=True)) for key, array in on_cuda.items())
        devices = {array.device for array in on_cuda.values()}
        self._events = [torch.cuda.current_stream(device).record_event() for device in devices]

    def is_ready(self) -> bool:
        return _period() > self._period if self._needs_a_wait else all(e.query() for e in self._events)

    def result(self) -> dict[Any, Any]:
        for event in self._events:
            event.synchronize()
        return {key: to_host(array) for key, array in self._arrays.items()}


def _period() -> float:
    """Transfers of one period are fetched together, so that only the first of them waits."""
    return time.monotonic() // SECONDS_BETWEEN_WAITS
