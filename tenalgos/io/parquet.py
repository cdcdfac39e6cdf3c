"""Read a Parquet file, with the column types that its table has as CSV."""

from contextlib import suppress
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import parquet

from tenalgos.io.cells import tidy
from tenalgos.io.column_types import Typed, typed
from tenalgos.io.columns import AllowText, allowed, as_frame, as_table, named, refuse_strays
from tenalgos.io.layout import check_names

_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}


def read_parquet(path: Path, decimal: str | None, allow_text: AllowText) -> pd.DataFrame:
    with path.open("rb") as file:
        try:
            table = parquet.ParquetFile(file).read()
        except (pa.ArrowException, OSError) as error:
            raise ValueError(
                f"this is no whole Parquet file ({error}); if it is cut short, copy it again"
            ) from error
    table = _index_first(table)
    if not table.num_rows or not table.num_columns:
        raise ValueError("there are no rows of data")
    names = tidy(pa.array(table.column_names)).to_pylist()
    check_names(names, "the file")
    columns = named([_typed(column, decimal) for column in table.columns], names)
    for position, (name, (values, *_)) in enumerate(columns.items()):
        if not _is_plain(values.type):
            if position not in allowed(list(columns), allow_text):
                raise ValueError(
                    f"column {name!r} has the type {values.type}; save one number or text in "
                    "each cell, or give the column to allow_text (--ignore)"
                )
            text = [None if cell is None else str(cell) for cell in values.to_pylist()]
            columns[name] = Typed(pa.chunked_array([text], pa.large_string()))
    refuse_strays(columns, allow_text, lambda row: f"row {row + 1}")
    return as_frame(as_table(columns), columns)


def _index_first(table: pa.Table) -> pa.Table:
    """pandas stores its index last. As in its CSV, one with a name leads and one without goes."""
    names = table.column_names
    index = [n for n in (table.schema.pandas_metadata or {}).get("index_columns", []) if n in names]
    kept = [at for at, name in enumerate(names) if not name.startswith("__index_level_")]
    return table.select(sorted(kept, key=lambda at: names[at] not in index))


def _typed(column: pa.ChunkedArray, decimal: str | None) -> Typed:
    kind = column.type
    # A categorical's order is declared, and what an extension type stores is not its value.
    if isinstance(kind, pa.DictionaryType | pa.ExtensionType):
        return Typed(column)
    if pa.types.is_duration(kind):
        ticks = column.cast(pa.int64()).cast(pa.float64(), safe=False)
        return Typed(pc.divide(ticks, _PER_SECOND[kind.unit]))
    if pa.types.is_decimal(kind):  # by way of text, which rounds correctly
        return Typed(column.cast(pa.string()).cast(pa.float64()))
    with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
        found = typed(column, decimal)
        if found.values.type == pa.int64() != kind:
            text = column.cast(pa.large_string())
            if pc.any(pc.match_substring_regex(text, r"^0\d")).as_py():  # codes such as 007
                return Typed(text)
        return found
    return Typed(column)


def _is_plain(kind: pa.DataType) -> bool:
    tests = pa.types.is_integer, pa.types.is_floating, pa.types.is_dictionary
    return kind == pa.large_string() or any(test(kind) for test in tests)
