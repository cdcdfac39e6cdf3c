"""Writing a table of results as CSV or Parquet."""

import os
from collections.abc import Iterable, Mapping
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv, parquet

from tenalgos.core.text import braced

_FORMULA = r"^[\t\r]|^[\s\p{Z}]*[=+\-@＝＋－＠]"  # noqa: RUF001  (Excel takes the wide signs too)
_NUMBER = r"^[+-]?\d+(\.\d+)?$"


def write_table(parts: Iterable[Mapping[str, Any]], path: str | os.PathLike[str]) -> None:
    """Write runs of rows, in the format that the suffix names. A column may hold lists."""
    tables = (
        pa.table({name: pa.array(cells, from_pandas=True) for name, cells in columns.items()})
        for columns in parts
    )
    suffix = Path(path).suffix.lower()
    tables = tables if suffix == ".parquet" else (_for_csv(table) for table in tables)
    for first in tables:
        if len(first):  # without cells, the types are not known
            break
    kind = parquet.ParquetWriter if suffix == ".parquet" else csv.CSVWriter
    with (
        pa.output_stream(path, "gzip" if suffix == ".gz" else None) as file,
        kind(file, first.schema) as writer,
    ):
        for table in filter(len, chain([first], tables)):
            writer.write_table(table)


def _for_csv(table: pa.Table) -> pa.Table:
    names = _as_cells(pa.array(table.column_names)).to_pylist()
    return pa.table([_as_cells(column) for column in table.columns], names)


def _as_cells(column: Any) -> Any:
    """With an apostrophe before any text that a spreadsheet would run as a formula."""
    if pa.types.is_list(column.type):
        return pa.array(map(braced, column.to_pylist()), pa.string())
    if not (pa.types.is_string(column.type) or pa.types.is_large_string(column.type)):
        return column
    runs, is_number = (pc.match_substring_regex(column, kind) for kind in (_FORMULA, _NUMBER))
    return pc.if_else(pc.and_not(runs, is_number), pc.utf8_replace_slice(column, 0, 0, "'"), column)
