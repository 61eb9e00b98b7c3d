"""What the logger knows of a phase's data: what identifies it, its class names, its metadata and its pictures."""

from collections.abc import Sized
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch

from tb_losscurves.accumulate.blocks import Piece
from tb_losscurves.capture import datasets
from tb_losscurves.capture.fingerprint import Fingerprint
from tb_losscurves.capture.metadata_table import MetadataTable
from tb_losscurves.capture.ordering import tensors_in
from tb_losscurves.capture.previews import Preview, Previewer
from tb_losscurves.capture.tap import LoaderTap

if TYPE_CHECKING:
    from tb_losscurves.capture.open_batch import OpenBatch


class Extras(NamedTuple):
    """What the user asked to have stored beside the losses."""

    preview: Preview = None
    metadata: Any = None


class PhaseData:
    """It lasts while a phase's loaders have the same underlying data set."""

    def __init__(self, tap: LoaderTap | None = None) -> None:
        self.dataset: Any = None if tap is None else tap.underlying
        self.previewer: Previewer | None = None
        self.table: MetadataTable | None = None
        self.class_names: list[str] | None = None
        self._facts: dict[str, Any] = {}
        self._by_index: Fingerprint | None = None
        self._by_own_id: Fingerprint | None = None  # made once the script gives ids
        if tap is not None and isinstance(self.dataset, Sized):
            try:
                self._examine(tap)
            except Exception:  # a data set may hold anything, and then has less to identify it
                self._by_index = None

    def _examine(self, tap: LoaderTap) -> None:
        everything, members = np.arange(len(self.dataset)), tap.members()
        self._facts["size"] = len(everything)
        if tap.indices is not None and not np.array_equal(tap.indices, everything[: len(tap.indices)]):
            self._facts["renumbered"] = True
        if members is not None:
            self._facts["subset"] = datasets.digest(np.unique(members).astype(np.int64).tobytes())
        self._by_index = Fingerprint(everything if members is None else members, tap.shards)
        self.class_names = datasets.class_names(self.dataset)
        self._facts["listing"] = datasets.listing_digest(self.dataset)

    def ask_for(self, extras: Extras, tap: LoaderTap | None) -> None:
        """Raises if the metadata cannot be read."""
        if extras.preview and tap is not None and tap.dataset is not None:
            places = {} if self.previewer is None else self.previewer.places
            self.previewer = Previewer(tap.dataset, extras.preview, places)
        if extras.metadata is not None and extras.metadata is not False:
            if self.table is None or self.table.given is not extras.metadata:
                self.table = MetadataTable(extras.metadata, self.dataset)
            self.table.subset = None if tap is None else tap.indices

    @property
    def needs_indices(self) -> bool:
        return self.previewer is not None or self.table is not None

    def note(self, piece: Piece, batch: "OpenBatch | None") -> None:
        """Call it before the piece is given its batch's ids."""
        if piece.ids is None:
            ids, fingerprint = batch and batch.origin.ids, self._by_index
            if not ids or fingerprint is None or not fingerprint.wants(ids):
                return
        else:
            fingerprint = self._by_own_id = self._by_own_id or Fingerprint(None)
            if not fingerprint.wants() or isinstance(piece.ids, torch.Tensor):
                return
            ids = piece.ids.tolist()
        targets = piece.terms[0].batch.targets if piece.terms else None
        try:
            with np.errstate(all="ignore"):
                fingerprint.note(ids, tensors_in([targets] if batch is None else batch.content))
        except Exception:  # so may a batch
            self._by_index = None

    def describe(self, wait: bool) -> dict[str, Any]:
        if self._by_own_id is not None:  # the data set's size and order say nothing about those ids
            return self._by_own_id.describe(wait)
        facts = {name: value for name, value in self._facts.items() if value is not None}
        return facts | ({} if self._by_index is None else self._by_index.describe(wait))
