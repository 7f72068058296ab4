"""Fitting a table to Excel and SPSS, whose cells hold only a float64 or a text of limited size."""

from datetime import datetime

import pyarrow as pa
import pyarrow.compute as pc

from fairaa_dask.errors import InputError
from fairaa_dask.records.table_files.streamed import times_as_text

ADVICE = "Write a .csv or .parquet file instead."

_LONGEST_TEXT = 32_767
"""Excel counts this in UTF-16 units and SPSS in bytes, of which a text has no fewer."""
_EXACT_INTEGERS = 10**15
"""Excel keeps 15 digits, and turns any more into zeros."""
_FIRST_DAY = datetime(1900, 3, 1)
"""Excel's calendar begins in 1900, and is a day off before March."""


def as_cells(table: pa.Table) -> pa.Table:
    """Turn into text each column that would lose something as numbers, such as long IDs."""
    columns = list(map(_lossless, table.columns))
    for name, column in zip(table.column_names, columns, strict=True):
        if column.type != pa.string():
            continue
        if (pc.max(pc.binary_length(column)).as_py() or 0) > _LONGEST_TEXT:
            raise InputError(f"A text in {name!r} has over {_LONGEST_TEXT:,} bytes. {ADVICE}")
        if pc.any(pc.match_substring(column, "\0")).as_py():
            raise InputError(f"A text in {name!r} holds a NUL, which would end it. {ADVICE}")
    return pa.table(columns, names=table.column_names)


def _lossless(column: pa.ChunkedArray) -> pa.ChunkedArray:
    kind = column.type
    if pa.types.is_floating(kind) or pa.types.is_boolean(kind):
        return column
    if pa.types.is_integer(kind):
        largest = max(abs(end or 0) for end in pc.min_max(column).as_py().values())
        return column if largest < _EXACT_INTEGERS else column.cast(pa.string())
    if pa.types.is_timestamp(kind):
        seconds = column.cast(pa.timestamp("s"), safe=False)
        is_exact = seconds.cast(kind).equals(column) and not kind.tz
        is_early = pc.any(pc.less(seconds, _FIRST_DAY)).as_py()
        if is_early or not is_exact:
            return times_as_text(column)
        return column.cast(pa.timestamp("us"))  # pyreadstat writes wrong times from seconds
    if kind == pa.string():
        return column
    return pa.chunked_array([[x if x is None else str(x) for x in column.to_pylist()]], pa.string())
