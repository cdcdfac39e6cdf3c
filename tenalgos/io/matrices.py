"""A table's columns as matrices, with errors that name the cell."""

from collections.abc import Hashable

import numpy as np
import pandas as pd
from scipy import sparse

from tenalgos.core.backend import HostArray
from tenalgos.core.matrix import Matrix
from tenalgos.core.memory import check_result_fits
from tenalgos.core.schema import MISSING, Column, Kind, Schema
from tenalgos.io.sparse_table import SparseTable


def cell_error(table: pd.DataFrame, row: int, name: Hashable, fault: str) -> ValueError:
    return ValueError(
        f"column {name!r} {fault} in data row {table.index[row]}; "
        "correct or empty such cells, or train with the column ignored"
    )


def first_cell(matrix: Matrix, marked: HostArray) -> tuple[int, int]:
    """The row and column of the first marked cell, among those that the matrix stores."""
    first = int(marked.argmax())
    if sparse.issparse(matrix):
        return int(matrix.indptr.searchsorted(first, "right")) - 1, int(matrix.indices[first])
    return divmod(first, int(matrix.shape[1]))


def finite_numbers(schema: Schema, table: pd.DataFrame) -> Matrix:
    """The columns, which are in their places, as a matrix of finite numbers and NaN."""
    if not schema.columns:
        return np.empty((len(table), 0), np.float32)
    if isinstance(table, SparseTable):
        numbers = table.numbers([column.position for column in schema.columns])
    else:
        numbers = schema.numbers(_with_numbers(schema, table))
    cells = numbers.data if sparse.issparse(numbers) else numbers
    if cells.dtype.kind == "f" and (infinite := np.isinf(cells)).any():
        row, at = first_cell(numbers, infinite)
        raise cell_error(table, row, schema.columns[at].name, "is infinite")
    return numbers


def _with_numbers(schema: Schema, table: pd.DataFrame) -> pd.DataFrame:
    """The table with plain numbers in the schema's numeric columns."""
    table, dtypes = table.copy(deep=False), table.dtypes.tolist()
    for column in schema.of_kind(Kind.NUMERIC):
        dtype = dtypes[column.position]
        if dtype.kind not in "biuf" or not isinstance(dtype, np.dtype | pd.SparseDtype):
            values = table.iloc[:, column.position].astype(object)
            numbers = pd.to_numeric(values, errors="coerce").to_numpy(float, na_value=np.nan)
            if (text := np.isnan(numbers) & values.notna().to_numpy()).any():
                row = text.argmax()
                raise cell_error(table, row, column.name, f"holds text, {values.iloc[row]!r},")
            table.isetitem(column.position, numbers)
    return table


def with_known_categories(schema: Schema, table: pd.DataFrame) -> pd.DataFrame:
    table = _with_numbers(schema, table.iloc[:, :])
    numeric = schema.only(Kind.NUMERIC)
    if np.isinf(table.iloc[:, [column.position for column in numeric.columns]]).any(axis=None):
        finite_numbers(numeric, table)  # names the cell
    for column in schema.of_kind(Kind.CATEGORICAL):
        codes = np.maximum(column.codes(table.iloc[:, column.position]), MISSING)
        table.isetitem(column.position, pd.Categorical.from_codes(codes, column.categories))
    positions, names = zip(*((c.position, c.name) for c in schema.columns), strict=True)
    return table.iloc[:, list(positions)].set_axis(list(names), axis=1)


def one_hot(column: Column, table: pd.DataFrame, fill: int) -> Matrix:
    codes = column.codes(table.iloc[:, column.position])
    codes[codes == MISSING] = fill
    known = (codes >= 0) & (codes < len(column.categories))
    entries = np.ones(known.sum(), np.float32), codes[known], np.append(0, known.cumsum())
    return sparse.csr_array(entries, (len(table), len(column.categories)))


def side_by_side(parts: list[Matrix], as_sparse: bool) -> Matrix:
    if len(parts) == 1 and sparse.issparse(parts[0]) == as_sparse:
        return parts[0]
    dtype = np.result_type(np.float32, *(part.dtype for part in parts))
    if as_sparse:
        return sparse.hstack([sparse.csr_array(part, dtype=dtype) for part in parts], "csr")
    n_rows, ends = parts[0].shape[0], np.cumsum([part.shape[1] for part in parts])
    what = f"A dense table of {n_rows:,} x {ends[-1]:,} features"
    remedy = "leave columns out, or use a model that takes sparse rows"
    check_result_fits(n_rows * int(ends[-1]) * dtype.itemsize, what, remedy)
    matrix = np.zeros((n_rows, ends[-1]), dtype)
    for part, end in zip(parts, ends, strict=True):
        own = matrix[:, end - part.shape[1] : end]
        if sparse.issparse(part):
            own[part.tocoo().coords] = part.data
        else:
            own[:] = part
    return matrix
