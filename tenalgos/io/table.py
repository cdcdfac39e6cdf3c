"""The one table reader."""

import os
from collections.abc import Collection, Hashable
from pathlib import Path
from tokenize import TokenError

import numpy as np
import pandas as pd

from tenalgos.io.cells import check_decimal
from tenalgos.io.delimited import read_delimited
from tenalgos.io.samples import read_sample
from tenalgos.io.svmlight import is_named_svmlight, looks_like_svmlight, read_svmlight
from tenalgos.io.text import TextFile, reading

_WORKBOOKS, _PARQUET, _ARFF = (".xlsx", ".xlsm"), (".parquet", ".pq"), (".arff", ".arff.gz")


def read_table(
    path: str | os.PathLike[str],
    *,
    sep: str | None = None,
    header: bool | None = None,
    decimal: str | None = None,
    sheet: str | int | None = None,
    encoding: str = "utf-8",
    allow_text: Collection[str | int] | bool = (),
    training_columns: Collection[Hashable] | None = None,
) -> pd.DataFrame:
    """Read CSV, TSV, ARFF or SVMlight (gzip too), xlsx, Parquet, `.npy` or a `sample:NAME`.

    Args:
        sep: The character between cells. Found from the file by default.
        header: Whether the first row names the columns. Found from the file by default.
        decimal: The decimal mark, "." or ",". Found from the file by default.
        sheet: A workbook's sheet, by name or position. By default the first with a table.
        allow_text: Names or positions of columns to read as text if they mix numbers and text,
            or True for all. Any other such column is refused. In ARFF the declared type decides.
        training_columns: The columns of the training table, for a file to test on. They help to
            tell a header from data, and give an SVMlight file its features.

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
    if isinstance(path, str) and path.startswith("sample:"):
        return read_sample(path.removeprefix("sample:"))
    check_decimal(decimal)
    options = {"sep": sep, "header": header, "decimal": decimal, "sheet": sheet}

    def refuse_options(kind: str, but: Collection[str] = ()) -> None:
        for name, value in options.items():
            if value is not None and name not in but:
                raise ValueError(f"{name} does not apply to {kind}; leave it out")

    # The libraries behind xlsx, Parquet and ARFF are slow to import, so each waits for its file.
    with reading(path) as file:
        name = file.name.lower()
        if name.endswith(".npy"):
            return _read_npy(file)
        if name.endswith(_WORKBOOKS):
            from tenalgos.io.xlsx import read_xlsx

            refuse_options("a workbook", but=options_of(name))
            return read_xlsx(file, sheet, header, decimal, allow_text, training_columns)
        if name.endswith(_PARQUET):
            from tenalgos.io.parquet import read_parquet

            refuse_options("Parquet", but=options_of(name))
            return read_parquet(file, decimal, allow_text)
        text = TextFile(file, encoding)
        if name.endswith(_ARFF):
            from tenalgos.io.arff import read_arff

            refuse_options("ARFF")
            return read_arff(text)
        if is_named_svmlight(text) or (sep is None and looks_like_svmlight(text)):
            refuse_options("SVMlight")
            return read_svmlight(text, training_columns)
        refuse_options("delimited text", but=options_of(name))
        return read_delimited(text, sep, header, decimal, allow_text, training_columns)


def options_of(file_name: str) -> list[str]:
    """Those of `read_table`'s options of layout that a file of this name may take."""
    if (name := file_name.lower()).endswith(_WORKBOOKS):
        return ["header", "decimal", "sheet"]
    if name.endswith(_PARQUET):
        return ["decimal"]
    return [] if name.endswith(_ARFF) else ["sep", "header", "decimal"]


def _read_npy(path: Path) -> pd.DataFrame:
    try:
        with path.open("rb") as file:
            array = np.lib.format.read_array(file, allow_pickle=False)
    except (ValueError, TypeError, SyntaxError, TokenError) as error:  # NumPy parses it as Python
        raise ValueError(f"not a whole array of numbers written by numpy.save ({error})") from error
    if array.dtype.kind not in "biuf" or array.ndim not in (1, 2) or array.size == 0:
        raise ValueError(
            f"the array has shape {array.shape} and dtype {array.dtype}; "
            "save real numbers of shape (rows, columns)"
        )
    return pd.DataFrame(array.astype(array.dtype.newbyteorder("="), copy=False), copy=False)
