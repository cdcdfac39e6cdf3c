"""The one table reader."""

import os
from collections.abc import Collection, Hashable, Mapping
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
import pandas as pd

from tenalgos.core.backend import HostArray
from tenalgos.io.cells import check_decimal
from tenalgos.io.columns import AllowText
from tenalgos.io.delimited import read_delimited
from tenalgos.io.joining import joined
from tenalgos.io.layout import Training
from tenalgos.io.samples import read_sample
from tenalgos.io.sparse_table import SparseTable
from tenalgos.io.svmlight import is_named_svmlight, looks_like_svmlight, read_svmlight
from tenalgos.io.text import TextFile, is_parquet, reading, refuse_options

_WORKBOOKS, _ARFF = (".xlsx", ".xlsm"), (".arff", ".arff.gz")


def read_table(
    path: str | os.PathLike[str],
    *,
    sep: str | None = None,
    header: bool | None = None,
    decimal: str | None = None,
    sheet: str | int | None = None,
    encoding: str = "utf-8",
    allow_text: Collection[str | int] | bool = (),
    codes: Collection[str | int] | bool = (),
    training_columns: Collection[Hashable] | None = None,
    mapped: bool = False,
) -> pd.DataFrame:
    """Read CSV, TSV, ARFF or SVMlight (gzip too), xlsx, Parquet, `.npy` or a `sample:NAME`.

    A folder is read as one table, from the Parquet files in it.

    Args:
        sep: The character between cells. Found from the file by default.
        header: Whether the first row names the columns. Found from the file by default.
        decimal: The decimal mark, "." or ",". Found from the file by default.
        sheet: A workbook's sheet, by name or position. By default the first with a table.
        allow_text: Names or positions of columns to read as text if they mix numbers and text,
            or True for all. Any other such column is refused. In ARFF the declared type decides.
        codes: Columns, or True for all, in which `1.10` is not `1.1`. One that has such a cell is
            read as text.
        training_columns: The columns of the training table, for a file to test on. They help to
            tell a header from data, and give an SVMlight file its features.
        mapped: Whether a `.npy` file is mapped and not loaded. The table is then read-only.

    Returns:
        Columns of numbers or of text, with NaN for missing cells. Dates are ISO text. Without
        a header, the columns are named by their positions. Nominal ARFF attributes and Parquet's
        categoricals keep their declared order.
        SVMlight gives sparse columns named by their feature numbers, and then `label`.

    Raises:
        ValueError: The file is malformed or can be read in two ways. It names line and remedy.

    >>> read_table("sample:iris").shape
    (150, 5)
    """
    options = {"sep": sep, "header": header, "decimal": decimal, "sheet": sheet}
    table = open_table(path, options, encoding, mapped, allow_text, codes, training_columns)
    return table.iloc[:, :] if isinstance(table, SparseTable) else table


def open_table(
    path: str | os.PathLike[str],
    options: Mapping[str, Any],
    encoding: str,
    mapped: bool,
    allow_text: AllowText,
    codes: AllowText,
    training_columns: Training = None,
) -> pd.DataFrame | SparseTable:
    """`read_table`, with its options of layout together, and SVMlight left as one matrix."""
    if isinstance(path, str) and path.startswith("sample:"):
        return read_sample(path.removeprefix("sample:"))
    sep, header, decimal, sheet = map(options.get, ("sep", "header", "decimal", "sheet"))
    check_decimal(decimal)

    # The libraries behind xlsx, Parquet and ARFF are slow to import, so each waits for its file.
    with reading(path) as file:
        name = file.name.lower()
        if is_parquet(file):
            from tenalgos.io.parquet import read_parquet

            refuse_options("Parquet", options, but=options_of(file))
            return read_parquet(file, decimal, allow_text, codes)
        if name.endswith(".npy"):
            return _read_npy(file, mapped)
        if name.endswith(_WORKBOOKS):
            from tenalgos.io.xlsx import read_xlsx

            refuse_options("a workbook", options, but=options_of(file))
            return read_xlsx(file, sheet, header, decimal, allow_text, codes, training_columns)
        text = TextFile(file, encoding)
        if name.endswith(_ARFF):
            from tenalgos.io.arff import read_arff

            refuse_options("ARFF", options)
            return read_arff(text)
        if is_named_svmlight(text) or (sep is None and looks_like_svmlight(text)):
            refuse_options("SVMlight", options)
            return read_svmlight(text, training_columns)
        refuse_options("delimited text", options, but=options_of(file))
        return read_delimited(text, sep, header, decimal, allow_text, codes, training_columns)


def options_of(path: str | os.PathLike[str]) -> list[str]:
    """Those of `read_table`'s options of layout that this file may take."""
    if is_parquet(path):
        return ["decimal"]
    if (name := os.fspath(path).lower()).endswith(_WORKBOOKS):
        return ["header", "decimal", "sheet"]
    return [] if name.endswith(_ARFF) else ["sep", "header", "decimal"]


def _read_npy(path: Path, mapped: bool) -> pd.DataFrame:
    try:
        if mapped:
            array: HostArray = np.lib.format.open_memmap(path, "r")
        else:
            with path.open("rb") as file:
                array = np.lib.format.read_array(file, allow_pickle=False)
    except (ValueError, TypeError, SyntaxError, TokenError) as error:  # NumPy parses it as Python
        raise ValueError(f"not a whole array of numbers written by numpy.save ({error})") from error
    if array.dtype.kind not in "biuf" or array.ndim not in (1, 2) or array.size == 0:
        raise ValueError(
            f"the array has shape {array.shape} and dtype {array.dtype}; "
            "save real numbers of shape (rows, columns)"
        )
    # pandas and Arrow take neither another machine's byte order nor extended floats.
    dtype = np.dtype(np.float64) if array.itemsize > 8 else array.dtype.newbyteorder("=")
    if dtype != array.dtype:
        array = joined([array], array[:0].astype(dtype), len(array))
    return pd.DataFrame(array, copy=False)
