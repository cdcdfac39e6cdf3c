"""The one table reader."""

import os
from collections.abc import Collection, Hashable
from pathlib import Path

import numpy as np
import pandas as pd

from tenalgos.io.delimited import read_delimited
from tenalgos.io.layout import find_layout
from tenalgos.io.samples import read_sample
from tenalgos.io.svmlight import is_named_svmlight, looks_like_svmlight, read_svmlight
from tenalgos.io.text import TextFile


def read_table(
    path: str | os.PathLike[str],
    *,
    sep: str | None = None,
    header: bool | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8",
    allow_text: Collection[str | int] | bool = (),
    svmlight_columns: Collection[Hashable] | None = None,
) -> pd.DataFrame:
    """Read CSV, TSV, ARFF or SVMlight (gzip too), `.npy`, or `sample:iris`, `digits` or `wine`.

    Args:
        sep: The character between cells. Found from the file by default.
        header: Whether the first row names the columns. Found from the file by default.
        decimal: The decimal mark, "." or ",". Found from the file by default.
        allow_text: Names or positions of columns to read as text if they mix numbers and text,
            or True for all. Any other such column is refused. In ARFF the declared type decides.
        svmlight_columns: The columns of the training table, for an SVMlight file to test on,
            whose highest feature number may differ. Other formats ignore it.

    Returns:
        Columns of numbers or of text, with NaN for missing cells. Without a header, the columns
        are named by their positions. Nominal ARFF attributes are categoricals in declared order.
        SVMlight gives sparse columns named by their feature numbers, and then `label`.

    Raises:
        ValueError: The file is malformed or can be read in two ways. It names line and remedy.

    >>> read_table("sample:iris").shape
    (150, 5)
    """
    if isinstance(path, str) and path.startswith("sample:"):
        return read_sample(path.removeprefix("sample:"))
    file = Path(path)
    file.stat()  # raises the usual error for a missing file
    try:
        if not file.is_file():
            raise ValueError("this is a folder or a pipe; give a file")
        if file.suffix.lower() == ".npy":
            return _read_npy(file)
        text, options = TextFile(file, encoding), {"sep": sep, "header": header, "decimal": decimal}
        given = [name for name, value in options.items() if value is not None]
        if file.name.lower().endswith((".arff", ".arff.gz")):
            from tenalgos.io.arff import read_arff  # scipy.io is slow to import

            _refuse_layout(given, "ARFF")
            return read_arff(text)
        if is_named_svmlight(text) or (sep is None and looks_like_svmlight(text)):
            _refuse_layout(given, "SVMlight")
            return read_svmlight(text, svmlight_columns)
        return read_delimited(find_layout(text, sep, header, decimal), allow_text)
    except ValueError as error:
        raise ValueError(f"{file}: {error}") from error


def _refuse_layout(given: list[str], kind: str) -> None:
    if given:
        raise ValueError(
            f"{given[0]} does not apply to {kind}, whose layout is fixed; leave it out"
        )


def _read_npy(path: Path) -> pd.DataFrame:
    try:
        with path.open("rb") as file:
            array = np.lib.format.read_array(file, allow_pickle=False)
    except ValueError as error:
        raise ValueError(f"not a whole array of numbers written by numpy.save ({error})") from error
    if array.dtype.kind not in "biuf" or array.ndim not in (1, 2) or array.size == 0:
        raise ValueError(
            f"the array has shape {array.shape} and dtype {array.dtype}; "
            "save real numbers of shape (rows, columns)"
        )
    return pd.DataFrame(array.astype(array.dtype.newbyteorder("="), copy=False), copy=False)
