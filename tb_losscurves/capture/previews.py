"""Small pictures or texts of samples, fetched from the data set."""

import io
import math
import sys
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import Subset

from tb_losscurves.accumulate.arrays import as_array, to_host
from tb_losscurves.accumulate.tally import HARDEST
from tb_losscurves.capture.ordering import leaves
from tb_losscurves.capture.randomness import generators_restored
from tb_losscurves.format.record import PreviewRow

Preview = bool | Callable[[Any], Any] | None

MAX_PREVIEWS = 2000
_WANTED, _ALWAYS_WANTED = HARDEST, 24  # of each epoch's hardest samples
_SIDE, _CHARACTERS = 128, 500
_IMAGENET_MEAN, _IMAGENET_STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


class PreviewBudget:
    """Chooses a phase's samples. The allowance grows slowly, so that late epochs still get theirs."""

    def __init__(self, stored: Iterable[Any], epochs: int) -> None:
        self._stored, self._epochs = set(stored), epochs

    def choose(self, ids: Any, losses: np.ndarray) -> list[Any]:
        self._epochs += 1
        allowance = min(MAX_PREVIEWS, 256 + 128 * math.log2(self._epochs))
        hardness = np.nan_to_num(losses, nan=np.inf)
        top = np.argpartition(hardness, -_WANTED)[-_WANTED:] if len(ids) > _WANTED else np.arange(len(ids))
        chosen = []
        for rank, sample in enumerate(ids.take(top[np.argsort(-hardness[top])]).tolist()):
            room = allowance if rank < _ALWAYS_WANTED else allowance - 4 * _ALWAYS_WANTED
            if sample not in self._stored and len(self._stored) < room:
                self._stored.add(sample)
                chosen.append(sample)
        return chosen


class Previewer:
    def __init__(
        self, dataset: Any, preview: Preview, places: dict[Any, int] | None = None, by_place: bool = False
    ) -> None:
        """`places` holds the index of each id that is not its own index."""
        self._dataset, self.places, self._by_place = dataset, places or {}, by_place
        self._pick = preview if callable(preview) else _first_picture_or_text

    def fetch(self, ids: list[Any]) -> list[PreviewRow]:
        if not ids:
            return []
        dataset = self._dataset if self._by_place else _stand_in(self._dataset)
        with generators_restored(dataset, self._pick), torch.no_grad():
            return [_encode(sample, self._pick(dataset[self.places.get(sample, sample)])) for sample in ids]


def _stand_in(dataset: Any) -> Any:
    """A shallow copy, so that a file opened on first use is not left open for workers to inherit."""
    if not hasattr(dataset, "__dict__") or isinstance(dataset, list | dict) or hasattr(dataset, "__del__"):
        return dataset
    twin = object.__new__(type(dataset))
    vars(twin).update(vars(dataset))
    if isinstance(twin, Subset):  # ids index the underlying data set, but a subclass may have a transform
        twin.dataset, twin.indices = _stand_in(twin.dataset), range(sys.maxsize)
    return twin


def _first_picture_or_text(sample: Any) -> Any:
    parts = list(leaves(sample))
    pictures = (part for part in parts if isinstance(part, Image.Image) or _is_picture(part))
    texts = (part for part in parts if isinstance(part, str))
    found = next(pictures, None)
    found = next(texts, None) if found is None else found
    if found is None:
        raise ValueError("the sample holds no picture or text; pass preview=lambda sample: ... to make one")
    return found


def _is_picture(part: Any) -> bool:
    if not isinstance(part, torch.Tensor | np.ndarray):
        return False
    return part.ndim == 2 or (part.ndim == 3 and min(part.shape[0], part.shape[2]) <= 4)


def _encode(sample: Any, content: Any) -> PreviewRow:
    if not isinstance(content, Image.Image) and not _is_picture(content):
        text = str(content)
        return PreviewRow(sample, None, text if len(text) <= _CHARACTERS else text[: _CHARACTERS - 1] + "…")
    picture = content if isinstance(content, Image.Image) else Image.fromarray(_pixels(content))
    picture = picture.convert("L" if picture.mode == "L" else "RGB")
    picture.thumbnail((_SIDE, _SIDE))
    file = io.BytesIO()
    picture.save(file, "PNG")
    return PreviewRow(sample, file.getvalue(), None)


def _pixels(content: Any) -> np.ndarray:
    values = to_host(as_array(content, "preview"))
    if values.ndim == 3:
        values = np.moveaxis(values, 0, 2) if values.shape[0] <= 4 else values
        values = values[..., :3] if values.shape[2] >= 3 else values[..., 0]
    if values.dtype == np.uint8:
        return np.ascontiguousarray(values)
    return (_to_unit_range(np.nan_to_num(values.astype(np.float64))) * 255).round().astype(np.uint8)


def _to_unit_range(values: np.ndarray) -> np.ndarray:
    """Undo the first of the usual normalisations that fits, or else stretch."""
    candidates = [values, (values + 1) / 2]
    if values.ndim == 3:
        candidates.append(values * _IMAGENET_STD + _IMAGENET_MEAN)
    for candidate in candidates:
        if candidate.min() > -0.01 and candidate.max() < 1.01:
            return candidate.clip(0, 1)
    return (values - values.min()) / (np.ptp(values) or 1)
