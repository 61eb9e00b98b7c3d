"""Learning which indices each batch of a DataLoader holds, by listening to its sampler."""

import numbers
from collections import deque
from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from torch.utils.data import (
    DataLoader,
    DistributedSampler,
    IterableDataset,
    SubsetRandomSampler,
    default_collate,
)

from tb_losscurves.capture import torch_private
from tb_losscurves.capture.datasets import underlying, underlying_indices
from tb_losscurves.capture.ordering import CheckedCollate
from tb_losscurves.capture.stand_in import StandIn

Indices = tuple[int, ...]


class Origin(NamedTuple):
    ids: Indices | None = None
    real_rows: int | None = None  # where fewer than all: the rest pad the ranks to equal lengths


class _ListeningSampler(StandIn):
    def __init__(self, sampler: Any, tap: "LoaderTap") -> None:
        vars(self).update(_wrapped=sampler, _tap=tap)

    def __iter__(self) -> Iterator[Any]:
        # No generator: the sampler must start now, since it draws its seed then, and may go on after an error.
        return map(partial(_record, self._tap.restart()), self._wrapped)

    def __len__(self) -> int:
        return len(self._wrapped)


def _record(queue: deque, indices: Any) -> Any:
    try:
        queue.append(_as_ids(indices))
    except Exception:  # ragged or other keys of a custom data set, or indices on a device
        queue.append(None)
    return indices


def _as_ids(indices: Any) -> Indices | None:
    if type(indices) is list and indices and type(indices[0]) is int:
        return tuple(indices)
    if isinstance(indices, numbers.Integral) or not hasattr(indices, "__len__") or not len(indices):
        return None  # one index with no batching: the item may be a whole batch
    ids = np.array(indices)
    return tuple(ids.tolist()) if ids.ndim == 1 and ids.dtype.kind in "iu" else None


class LoaderTap:
    """Between `install` and `remove`, each pass that the loader starts queues its batches' indices."""

    def __init__(self, loader: Any) -> None:
        accelerated = type(loader).__name__ == "DataLoaderShard"
        self._loader = loader.base_dataloader if accelerated else loader
        self.starts_late = accelerated  # at its first batch, not when it is asked for an iterator
        # A subclass with its own __iter__ may skip or reorder batches.
        self.has_ids = (
            getattr(type(self._loader), "__iter__", None) is DataLoader.__iter__
            and not isinstance(self._loader.dataset, IterableDataset)
            and (getattr(self._loader, "in_order", True) or not self._loader.num_workers)
            and not (accelerated and loader.skip_batches)
        )
        self.dataset = self._loader.dataset if self.has_ids else None
        self._queue: deque[Indices | None] = deque()
        self._rows = 0
        self._replaced: list[tuple[Any, str, Any]] = []
        self._collate: CheckedCollate | None = None
        batcher = getattr(self._loader, "batch_sampler", None)
        self._splitter = getattr(batcher, "sampler", getattr(self._loader, "sampler", None))
        if type(batcher).__name__ == "BatchSamplerShard":
            self._splitter = batcher
        # How many ranks share the data.
        self.shards = getattr(self._splitter, "num_replicas", None) or getattr(
            self._splitter, "num_processes", 1
        )

    @cached_property
    def indices(self) -> np.ndarray | None:
        """Where the data set is a Subset, each sample's index in the underlying one."""
        try:
            return underlying_indices(self.dataset)
        except (TypeError, IndexError):  # its keys are of another kind, so its own places serve
            return None

    @property
    def underlying(self) -> Any:
        """The data set that the ids index."""
        return self.dataset if self.indices is None else underlying(self.dataset)

    def members(self) -> np.ndarray | None:
        """The ids that the loader may give, where those are not all."""
        chosen = self._splitter.indices if isinstance(self._splitter, SubsetRandomSampler) else None
        if chosen is None:
            return self.indices
        return np.asarray(chosen) if self.indices is None else self.indices[np.asarray(chosen)]

    @property
    def reorders(self) -> bool:
        return self._collate is not None and bool(self._collate.saw_reordering)

    def __enter__(self) -> None:
        self.install()

    def __exit__(self, *exception: object) -> None:
        self.remove()

    def install(self) -> None:
        if not self.has_ids:
            return
        loader = self._loader
        name = "sampler" if loader.batch_sampler is None else "batch_sampler"
        listener = _ListeningSampler(getattr(loader, name), self)
        self._replace(loader, name, listener)
        if started_with := torch_private.restart_workers_with(loader):
            self._collate = started_with if isinstance(started_with, CheckedCollate) else None
        elif loader.collate_fn is not default_collate and name == "batch_sampler":
            self._collate = CheckedCollate(loader.collate_fn)
            self._replace(loader, "collate_fn", self._collate)

    def remove(self) -> None:
        while self._replaced:
            owner, name, original = self._replaced.pop()
            vars(owner)[name] = original
        if self.has_ids:
            torch_private.restart_workers_with(self._loader)

    def restart(self) -> deque:
        self._queue, self._rows = deque(), 0
        return self._queue

    def next_origin(self) -> Origin:
        ids = self._queue.popleft() if self._queue else None
        if ids is None:
            return Origin()
        if self.indices is not None:
            ids = tuple(self.indices.take(ids, mode="wrap").tolist())
        if self.shards == 1:
            return Origin(ids)
        before, self._rows = self._rows, self._rows + len(ids)
        real = self._real_rows(before, len(ids))
        return Origin(ids, max(real, 0) if real < len(ids) else None)

    def skip_failed_batch(self, batches: Any) -> None:
        """An error may have used up a batch, as a corrupt sample does, or not, as a timeout does not."""
        ahead = torch_private.batches_with_workers(batches)
        if self.has_ids and self._loader.num_workers and ahead is None:
            self._queue = deque()  # no more ids, since there is no telling
        while len(self._queue) > (ahead or 0):
            self.next_origin()

    def _real_rows(self, before: int, rows: int) -> int:
        splitter: Any = self._splitter
        if isinstance(splitter, DistributedSampler):
            total = len(splitter.dataset)  # type: ignore[arg-type]
            if len(splitter) == -(-total // splitter.num_replicas):  # a subclass may repeat on purpose
                return len(range(splitter.rank, total, splitter.num_replicas)) - before
        elif getattr(splitter, "even_batches", False) and hasattr(splitter.batch_sampler, "sampler"):
            # Accelerate deals out whole batches, and fills the last round from the start.
            position = before * splitter.num_processes + splitter.process_index * rows
            return len(splitter.batch_sampler.sampler) - position
        return rows

    def _replace(self, owner: Any, name: str, value: Any) -> None:
        self._replaced.append((owner, name, vars(owner)[name]))
        vars(owner)[name] = value  # DataLoader refuses setattr for its samplers
