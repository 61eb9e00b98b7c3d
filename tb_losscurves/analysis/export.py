"""Writing runs' points to a file, and CSV that is safe to open in a spreadsheet."""

from __future__ import annotations

import io
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tb_losscurves.analysis.points_frame import CURVE_COLUMNS, points_frame
from tb_losscurves.analysis.samples import NotRecorded

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

    from tb_losscurves.analysis.run import Run

_FORMULA_START = r"^(?:[\t\r\n]|\s*[-=+@＝＋－＠])"


def csv_bytes(table: pd.DataFrame | pa.Table) -> bytes:
    """UTF-8 CSV in which no text can become a formula. All text is quoted, so no `;` in it starts a cell."""
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.csv

    def inert(texts: Any) -> Any:
        return pc.replace_substring_regex(texts, _FORMULA_START, r"'\0")

    table, columns = _as_arrow(table), []
    for column in table.columns:
        if column.type.num_fields:  # Older Arrow's is_nested leaves out fixed-size lists.
            column = pa.chunked_array([list(map(str, column.to_pylist()))], pa.large_string())
        if not (pa.types.is_primitive(column.type) or pa.types.is_null(column.type)):
            # Names repeat, so each is examined once.
            coded = column.cast(pa.large_string()).combine_chunks().dictionary_encode()
            column = inert(coded.dictionary).take(coded.indices)
        columns.append(column)
    buffer = io.BytesIO()
    names = inert(pa.array(table.column_names, pa.string())).to_pylist()
    pyarrow.csv.write_csv(pa.table(columns, names), buffer)
    return buffer.getvalue()


def write_table(table: pd.DataFrame | pa.Table, path: Path) -> None:
    """As Parquet, or as CSV for any other suffix."""
    import pyarrow.parquet as pq

    with path.open("wb") as file:
        if path.suffix.lower() == ".parquet":
            pq.write_table(_as_arrow(table), file)
        else:
            file.write(csv_bytes(table))


def write_points(runs: Iterable[Run], path: Path, *, superseded: bool = False) -> int:
    """Write every point, and return how many there were."""
    import pyarrow as pa

    curves = ((run.name, run.all_series.values()) for run in runs)
    frame = points_frame(curves, ("run", *CURVE_COLUMNS, "tag", *["superseded"] * superseded))
    # An unknown epoch is missing, while a NaN value is a NaN that was logged.
    table = pa.table({name: pa.array(column, from_pandas=name != "value") for name, column in frame.items()})
    write_table(table, path)
    return table.num_rows


def slice_frame(runs: Iterable[Run], column: str, phases: Sequence[str] | None = None) -> pd.DataFrame:
    """The `slice_curves` of each run and phase that has the column."""
    import pandas as pd

    frames, refusal = [], NotRecorded("No run has per-sample records.")
    for run in runs:
        for phase in run.store.phases if phases is None else dict.fromkeys(map(run.resolve_phase, phases)):
            try:
                frame = run.slice_curves(phase, column)
            except NotRecorded as error:
                refusal = error
                continue
            # Runs may cut numbers into different bins, or not at all.
            frame = frame.assign(run=run.name, phase=phase, slice=frame.pop(frame.columns[2]).map(str))
            frames.append(frame[["run", "phase", "slice", *frame.columns[:-3]]])
    if not frames:
        raise refusal
    return pd.concat(frames, ignore_index=True)


def write_slices(runs: Iterable[Run], column: str, path: Path) -> int:
    frame = slice_frame(runs, column)
    write_table(frame, path)
    return len(frame)


def _as_arrow(table: pd.DataFrame | pa.Table) -> pa.Table:
    import pyarrow as pa

    return table if isinstance(table, pa.Table) else pa.Table.from_pandas(table, preserve_index=False)
