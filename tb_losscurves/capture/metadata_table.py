"""The metadata of a whole data set, and which of its rows belongs to a sample."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from tb_losscurves.accumulate.arrays import to_host
from tb_losscurves.accumulate.metadata import as_columns
from tb_losscurves.capture.datasets import file_names, underlying
from tb_losscurves.format.record import FILE, Columns, as_index, to_arrow


class FromDataset(NamedTuple):
    """For a framework whose loader has a copy of the data set with fewer columns."""

    metadata: Any
    dataset: Any


class MetadataTable:
    def __init__(self, given: Any, dataset: Any) -> None:
        """`given` is `track`'s argument, and `dataset` the underlying one, if there is any."""
        self.given, self._size = given, None if dataset is None else len(dataset)
        self.subset: np.ndarray | None = None  # the indices of the loader's Subset
        if isinstance(given, FromDataset) and dataset is not None:
            dataset = underlying(given.dataset)
        given = given.metadata if isinstance(given, FromDataset) else given
        table = _table(given(dataset) if callable(given) else given, dataset)
        self._columns = {
            name: to_arrow(to_host(column), from_pandas=True) for name, column in as_columns(table).items()
        }
        self._rows = len(next(iter(self._columns.values()), ()))
        self._labels = table.index if isinstance(table, pd.DataFrame) else pd.RangeIndex(self._rows)
        self._is_in_order = self._labels.equals(pd.RangeIndex(self._rows))

    def columns_for(self, ids: Any, indices: np.ndarray | None, are_own: bool) -> Columns:
        """`are_own`: the script gave the ids, and then `indices` may say where the samples lie in the data set."""
        by_index = self._by_index()
        if not are_own:
            if by_index is None:
                raise ValueError(f"it has {self._rows:,} rows, and the data set has {self._size:,} samples")
            rows = by_index.get_indexer(ids)
        elif indices is not None and by_index is not None and self._is_in_order:
            rows = by_index.get_indexer(indices)
        elif not self._labels.is_unique:
            raise ValueError("its index holds an id more than once")
        else:
            rows = self._labels.get_indexer(as_index(ids))
        if (rows < 0).all():
            raise ValueError("its index holds none of the samples' ids")
        return {name: column.take(pa.array(rows, mask=rows < 0)) for name, column in self._columns.items()}

    def _by_index(self) -> pd.Index | None:
        """The data set index of each row."""
        labels, size = self._labels, self._size or 0
        are_indices = (
            labels.dtype.kind in "iu" and labels.is_unique and 0 <= labels.min() <= labels.max() < size
        )
        if are_indices and not self._is_in_order:
            return labels
        if self._rows == size:
            return pd.RangeIndex(size)
        if self.subset is not None and self._rows == len(self.subset) and pd.Index(self.subset).is_unique:
            return pd.Index(self.subset)
        return None


def _table(metadata: Any, dataset: Any) -> Any:
    if metadata is not True and not isinstance(metadata, str | list | tuple):
        return metadata.to_frame() if isinstance(metadata, pd.Series) else metadata
    if dataset is None:
        raise ValueError("the loader has no indices. Pass each batch's columns to add_batch(metadata=)")
    if metadata is not True:
        return {
            name: _named_column(dataset, name)
            for name in ([metadata] if isinstance(metadata, str) else metadata)
        }
    if (names := file_names(dataset)) is None:
        raise ValueError(f"a {type(dataset).__name__} lists no files. Pass metadata={{{FILE!r}: names}}")
    return {FILE: names}


def _named_column(dataset: Any, name: str) -> Any:
    """Of a Hugging Face data set, whose classes are given by name, or of a list of dicts."""
    if isinstance(dataset, list) and name in dataset[0]:
        return [row.get(name) for row in dataset]
    if name not in getattr(dataset, "column_names", ()):
        raise ValueError(f"the data set has no column {name!r}")
    values = dataset.with_format("arrow", [name])[:][name].to_pandas()
    classes = getattr(dataset.features[name], "names", None)
    return values if classes is None else values.map(dict(enumerate(classes)))
