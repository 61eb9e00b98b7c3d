"""The user's own columns, beside samples' rows."""

from collections.abc import Sequence
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tb_losscurves.format.record import METADATA, is_metadata
from tb_losscurves.format.tags import is_term
from tb_losscurves.reading.attachments import Attachments

# Of every table that metadata joins.
_TAKEN = frozenset(
    """
    id epoch serial step loss weight target prediction rival margin wrong positions image text count error share
    cause score suggested likely_wrong visits mean_loss loss_std non_finite mean_margin confidence variability
    first_learned forgotten never_learned target_name prediction_name suggested_name fixed broken net loss_delta
    loss_a loss_b weight_a weight_b right_a right_b prediction_a prediction_b
    """.split()  # noqa: SIM905
)


def shown_name(stored: str) -> str:
    """A column keeps its prefix only where its name is one of ours, as in `metadata.target`."""
    name = stored.removeprefix(METADATA)
    return stored if name in _TAKEN or is_term(name) else name


class Metadata:
    """Of a phase at one epoch. A column's constant values are stored once, and any others in the sample files."""

    def __init__(self, attachments: Attachments, in_rows: list[str]) -> None:
        self._attachments = attachments
        self.constant = attachments.metadata_names() if "id" in in_rows else []
        self.names = {shown_name(name): name for name in [*self.constant, *filter(is_metadata, in_rows)]}

    def stored_name(self, column: str) -> str | None:
        return self.names.get(column) or self.names.get(METADATA + str(column))

    def of(
        self, ids: pa.Array | pa.ChunkedArray, names: Sequence[str] | None = None
    ) -> dict[str, pa.ChunkedArray]:
        """The constant columns of these samples."""
        names = [name for name in (self.constant if names is None else names) if name in self.constant]
        if not names:
            return {}
        table, index = self._attachments.metadata(names)
        ids = pa.chunked_array([ids]) if isinstance(ids, pa.Array) else ids
        if not table["id"].equals(ids):
            places = index.get_indexer(ids.to_pandas())
            table = table.take(pa.array(places, mask=places < 0))
        return {name: table[name] for name in names}

    def joined(self, table: pa.Table, names: Sequence[str] | None = None) -> pa.Table:
        """Rows of this epoch with their metadata, by default all."""
        for name, column in self.of(table["id"], names).items() if "id" in table.column_names else ():
            if name not in table.column_names:
                table = table.append_column(name, column)
            elif (
                table[name].null_count and table[name].type == column.type
            ):  # it began to vary within the epoch
                table = table.set_column(
                    table.column_names.index(name), name, pc.coalesce(table[name], column)
                )
        return table

    def beside(self, frame: pd.DataFrame) -> pd.DataFrame:
        """A table of samples with their constant columns, which come last."""
        if not self.constant or not len(frame):
            return frame
        known = frame["id"].dropna()
        columns: dict[str, Any] = self.of(
            pa.array(known.tolist()) if known.dtype == object else pa.array(known)
        )
        added = pa.table({shown_name(name): column for name, column in columns.items()}).to_pandas()
        return frame.join(added.set_axis(known.index))
