"""Read delimited text: with Arrow, or in Python where its rows are too irregular for that."""

from collections import deque
from contextlib import suppress
from functools import partial

import pandas as pd
import pyarrow as pa
from pyarrow import csv

from tenalgos.io.aligned import aligned_rows
from tenalgos.io.cells import MISSING
from tenalgos.io.columns import AllowText, all_typed, frame_of, text_columns
from tenalgos.io.layout import Layout, Training, find_layout
from tenalgos.io.rows import find_decimal
from tenalgos.io.separator import find_separator, has_bare_quotes
from tenalgos.io.text import SPACES, TextFile, check_separator


def read_delimited(
    file: TextFile,
    sep: str | None,
    header: bool | None,
    decimal: str | None,
    allow_text: AllowText,
    codes: AllowText,
    training: Training,
) -> pd.DataFrame:
    sep = find_separator(file) if sep is None else check_separator(sep)
    try:
        return _read_separated(file, sep, header, decimal, allow_text, codes, training)
    except ValueError:
        if sep != SPACES or not (rows := aligned_rows(file)):
            raise
    layout = find_layout(lambda: rows, header, training, allow_text)
    found = all_typed(text_columns(layout), decimal or find_decimal(layout.head, sep))
    return frame_of(found, layout, allow_text, codes)


def _read_separated(
    file: TextFile,
    sep: str,
    header: bool | None,
    decimal: str | None,
    allow_text: AllowText,
    codes: AllowText,
    training: Training,
) -> pd.DataFrame:
    has_quoting = sep != "\t" or not has_bare_quotes(file)
    rows = partial(file.rows, sep, has_quoting=has_quoting)
    layout = find_layout(rows, header, training, allow_text, next(file.lines(), ""))
    decimal = decimal or find_decimal(layout.head, sep)
    found = None
    with suppress(pa.ArrowInvalid, UnicodeError, OSError):  # Python's parser will name the line
        found = all_typed(_parse(file, sep, has_quoting, layout, decimal).columns, decimal)
    found = found or all_typed(text_columns(layout), decimal)
    if any(column.spans_lines for column in found):
        deque(rows(strict=True), maxlen=0)  # a quote that never closes swallows the lines after it
    return frame_of(found, layout, allow_text, codes)


def _parse(
    file: TextFile, sep: str, has_quoting: bool, layout: Layout, decimal: str | None
) -> pa.Table:
    reading = csv.ReadOptions(
        skip_rows=layout.first_line - 1,
        column_names=[str(position) for position in range(layout.width)],
        encoding=file.encoding,
        block_size=min(max(1 << 20, layout.width << 12), 1 << 30),  # hundreds of rows, however wide
    )
    converting = csv.ConvertOptions(
        null_values=MISSING,
        true_values=[],
        false_values=[],
        decimal_point=decimal or ".",
        auto_dict_encode=True,
        auto_dict_max_cardinality=1000,
    )
    parsing = csv.ParseOptions(
        delimiter=sep,
        quote_char=has_quoting and '"',
        newlines_in_values=has_quoting and _may_have_quotes(file),
    )
    with file.open() as stream:
        return csv.read_csv(stream, reading, parsing, converting)


def _may_have_quotes(file: TextFile) -> bool:
    """This search takes less time than Arrow's own for the line breaks within quotes."""
    if file.is_gzipped:
        return True
    with file.path.open("rb") as raw:
        return any(b'"' in block for block in iter(partial(raw.read, 1 << 18), b""))
