"""The one table reader."""

import os
from collections.abc import Collection
from pathlib import Path

import numpy as np
import pandas as pd

from tenalgos.io.delimited import read_delimited
from tenalgos.io.layout import find_layout
from tenalgos.io.samples import read_sample
from tenalgos.io.text import TextFile


def read_table(
    path: str | os.PathLike[str],
    *,
    sep: str | None = None,
    header: bool | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8",
    allow_text: Collection[str | int] | bool = (),
) -> pd.DataFrame:
    """Read CSV, TSV or ARFF (gzip too), a `.npy` array, or `sample:iris`, `digits` or `wine`.

    Args:
        sep: The character between cells. Found from the file by default.
        header: Whether the first row names the columns. Found from the file by default.
        decimal: The decimal mark, "." or ",". Found from the file by default.
        allow_text: Names or positions of columns to read as text if they mix numbers and text,
            or True for all. Any other such column is refused. In ARFF the declared type decides.

    Returns:
        Columns of numbers or of text, with NaN for missing cells. Without a header, the columns
        are named by their positions. Nominal ARFF attributes are categoricals in declared order.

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
        if file.name.lower().endswith((".arff", ".arff.gz")):
            return _read_arff(TextFile(file, encoding), sep=sep, header=header, decimal=decimal)
        layout = find_layout(TextFile(file, encoding), sep, header, decimal)
        return read_delimited(layout, allow_text)
    except ValueError as error:
        raise ValueError(f"{file}: {error}") from error


def _read_arff(file: TextFile, **layout_options: object) -> pd.DataFrame:
    for name, value in layout_options.items():
        if value is not None:
            raise ValueError(f"{name} does not apply to ARFF, whose layout is fixed; leave it out")
    from tenalgos.io.arff import read_arff  # scipy.io is slow to import

    return read_arff(file)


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
