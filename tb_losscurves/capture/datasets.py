"""What a data set tells about itself, without loading any of its samples."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from hashlib import blake2b
from pathlib import PurePath
from typing import Any

import numpy as np
import torch
from torch.utils.data import ConcatDataset, Subset

from tb_losscurves.accumulate.arrays import as_array, to_host

_DIGESTED = 16  # samples, evenly spaced
_DIGESTED_VALUES = 4096  # of each
_FILE_NAME = re.compile(r"[^\n]*\w\.[A-Za-z][A-Za-z0-9]{1,4}")


def underlying(dataset: Any) -> Any:
    while isinstance(dataset, Subset):
        dataset = dataset.dataset
    return dataset


def underlying_indices(dataset: Any) -> np.ndarray | None:
    """Each sample's index in the underlying data set. None unless this is a Subset."""
    if not isinstance(dataset, Subset):
        return None
    indices, inner = np.asarray(to_host(dataset.indices)), underlying_indices(dataset.dataset)
    if indices.dtype.kind not in "iu":
        raise TypeError("a Subset's indices are not whole numbers")
    if inner is not None:
        return inner[indices]
    return indices % len(dataset.dataset) if (indices < 0).any() else indices  # type: ignore[arg-type]


def digest(*parts: bytes) -> str:
    return blake2b(b"\0".join(parts), digest_size=8).hexdigest()


def listing_digest(dataset: Any) -> str | None:
    """Of some samples as the data set holds them, before any transform: files' names and sizes, or arrays' rows."""
    places = np.linspace(0, len(dataset) - 1, _DIGESTED).astype(int).tolist()
    if (files := _files(dataset)) is not None:
        return digest(*(_describe_file(_path_in(files[place])) for place in places))
    for held in _per_sample(dataset):
        is_on_host = isinstance(held, np.ndarray) or (isinstance(held, torch.Tensor) and held.is_cpu)
        if is_on_host and held.ndim > 1 and held.dtype != object:
            rows = (as_array(held[place], "data").reshape(-1) for place in places)
            return digest(*(row[:: len(row) // _DIGESTED_VALUES + 1].tobytes() for row in rows))
    return None


def file_names(dataset: Any) -> list[str] | None:
    """Relative to the data set's root, where it has one."""
    if isinstance(dataset, ConcatDataset | Subset):
        parts = [file_names(part) for part in getattr(dataset, "datasets", [underlying(dataset)])]
        if any(part is None for part in parts):
            return None
        names, indices = [name for part in parts for name in part or ()], underlying_indices(dataset)
        return names if indices is None else [names[index] for index in indices.tolist()]
    if (files := _files(dataset)) is None:
        return None
    root = getattr(dataset, "root", None)
    prefix = os.path.join(root, "") if isinstance(root, str | os.PathLike) else ""
    names = [str(_path_in(entry)).removeprefix(prefix) for entry in files]
    return [name.encode(errors="backslashreplace").decode() for name in names]


def class_names(dataset: Any) -> list[str] | None:
    if getattr(dataset, "target_transform", None) is not None:  # it may number the classes anew
        return None
    features = getattr(dataset, "features", None)  # of a Hugging Face data set
    labels = [features.get(name) for name in ("label", "labels")] if isinstance(features, dict) else []
    found = [getattr(dataset, name, None) for name in ("classes", "class_names")]
    for names in found + [getattr(label, "names", None) for label in labels]:
        if isinstance(names, list | tuple) and names and all(isinstance(name, str) for name in names):
            return list(names)
    return None


def _per_sample(dataset: Any) -> Iterator[Any]:
    """Its attributes that have an entry for each sample."""
    for held in [*getattr(dataset, "tensors", ()), *getattr(dataset, "__dict__", {}).values()]:
        is_sequence = (
            isinstance(held, list | tuple | np.ndarray | torch.Tensor) and getattr(held, "ndim", 1) > 0
        )
        if is_sequence and len(held) == len(dataset) > 0:
            yield held


def _files(dataset: Any) -> Sequence | None:
    for held in [*_per_sample(dataset), *_per_sample(getattr(dataset, "reader", ()))]:  # timm has a reader
        if not isinstance(held, torch.Tensor) and all(_path_in(held[i]) for i in (0, len(held) // 2, -1)):
            return held
    return None


def _path_in(entry: Any) -> Any:
    """An entry is a path, or begins with one, as ImageFolder's (path, class) does."""
    path = entry[0] if isinstance(entry, list | tuple) and entry else entry
    return (
        path
        if isinstance(path, os.PathLike) or (isinstance(path, str) and _FILE_NAME.fullmatch(path))
        else ""
    )


def _describe_file(path: Any) -> bytes:
    size = None
    with suppress(OSError, ValueError):  # it may be relative to a folder that only the data set knows
        size = os.path.getsize(path)
    return ascii((PurePath(path).parts[-2:], size)).encode()
