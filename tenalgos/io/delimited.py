"""Parse a delimited file of known layout with Arrow, and refuse what would be misread."""

import math
from collections import deque
from collections.abc import Collection
from contextlib import suppress
from functools import reduce
from itertools import islice

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from tenalgos.core.schema import find_columns
from tenalgos.io.cells import MISSING, Converted, convert
from tenalgos.io.layout import Layout
from tenalgos.io.rows import ragged

_INDEX_NAMES = ("", "Unnamed: 0")  # what pandas and R call the row labels that they export
_FEWEST_ROWS_TO_TOTAL = 5  # fewer add up to the next row by chance


def read_delimited(layout: Layout, allow_text: Collection[str | int] | bool) -> pd.DataFrame:
    parsed = [_finish(column, layout) for column in _parse(layout).columns]
    if any(column.spans_lines for column in parsed):
        # Arrow lets a quote that is never closed swallow the lines after it.
        deque(layout.file.rows(layout.sep, strict=True), maxlen=0)
    columns = _name_columns(parsed, layout)
    _refuse_strays(columns, layout, allow_text)
    table = pa.table({str(name): column.values for name, column in columns.items()})
    table = _drop_blank_rows(table, layout)
    if _ends_in_totals(table):
        line = max(row.line for row in layout.rows() if row.filled)
        raise ValueError(f"line {line} holds the totals of the rows above it; delete it")
    frame = table.to_pandas(split_blocks=True)
    frame.columns = list(columns)
    return frame


def _parse(layout: Layout) -> pa.Table:
    with suppress(ValueError, OSError):
        return _read_csv(layout, skip_ragged=False)
    # Arrow does not say on which line it failed. If only blank ones are ragged, they can go.
    for row in layout.rows():
        if len(row.cells) != layout.width:
            raise ragged(row, layout.width)
    return _read_csv(layout, skip_ragged=True)


def _read_csv(layout: Layout, *, skip_ragged: bool) -> pa.Table:
    reading = csv.ReadOptions(
        skip_rows=layout.first_line - 1,
        column_names=[str(position) for position in range(layout.width)],
        encoding=layout.file.encoding,
        block_size=min(max(1 << 20, layout.width << 12), 1 << 30),  # hundreds of rows, however wide
    )
    parsing = csv.ParseOptions(
        delimiter=layout.sep,
        newlines_in_values=True,
        invalid_row_handler=(lambda _: "skip") if skip_ragged else None,
    )
    converting = csv.ConvertOptions(
        null_values=MISSING,
        true_values=[],
        false_values=[],
        decimal_point=layout.decimal or ".",
        auto_dict_encode=True,
        auto_dict_max_cardinality=1000,
    )
    with layout.file.open() as stream:
        return csv.read_csv(stream, reading, parsing, converting)


def _finish(column: pa.ChunkedArray, layout: Layout) -> Converted:
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        return Converted(column)
    if pa.types.is_null(column.type):
        return Converted(column.cast(pa.float64()))
    try:
        return convert(column, layout.decimal)
    except pa.ArrowInvalid:
        deque(layout.file.lines(), maxlen=0)  # names the cause if it is the encoding
        raise


def _name_columns(parsed: list[Converted], layout: Layout) -> dict[str | int, Converted]:
    """Name the columns, without an exported index and those that trailing separators make."""
    names = layout.names or [""] * layout.width
    start = int(layout.names is not None and names[0] in _INDEX_NAMES and layout.width > 1)
    stop = layout.width
    while stop > start + 1 and not names[stop - 1] and _is_empty(parsed[stop - 1].values):
        stop -= 1
    if layout.names is None:
        return dict(enumerate(parsed[:stop]))
    return {names[at] or f"unnamed {at - start}": parsed[at] for at in range(start, stop)}


def _is_empty(column: pa.ChunkedArray) -> bool:
    return bool(column.null_count == len(column))


def _refuse_strays(
    columns: dict[str | int, Converted], layout: Layout, allow_text: Collection[str | int] | bool
) -> None:
    if allow_text is True:
        return
    for position, (name, (values, stray, _)) in enumerate(columns.items()):
        if stray is not None and position not in find_columns(list(columns), allow_text or ()):
            row = next(islice(layout.rows(), stray, None))
            raise ValueError(
                f"line {row.line} has {values[stray].as_py()!r} in the numeric column {name!r}; "
                "write a plain number or nothing there, or give the column to allow_text "
                "(--ignore, or --categorical where a command has it)"
            )


def _drop_blank_rows(table: pa.Table, layout: Layout) -> pa.Table:
    """Drop rows of bare separators. Only the text tells them from rows of `?`, which stay."""
    if not all(column.null_count for column in table.columns):
        return table
    if not pc.any(reduce(pc.and_, map(pc.is_null, table.columns))).as_py():
        return table
    return table.filter([row.filled > 0 for row in layout.rows()])


def _ends_in_totals(table: pa.Table) -> bool:
    if len(table) <= _FEWEST_ROWS_TO_TOTAL:
        return False
    totals = 0
    for column in table.columns:
        if isinstance(last := column[-1].as_py(), int | float):
            above = column[:-1]
            if not math.isclose(last, pc.sum(above, min_count=0).as_py(), rel_tol=1e-4):
                return False
            totals += pc.sum(pc.not_equal(above, 0), min_count=0).as_py() >= _FEWEST_ROWS_TO_TOTAL
    return totals > 0
