"""What differs between the formats that a matrix may come in."""

import gc
import math
import mmap
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from tenalgos.core.backend import Array, Backend, DType, HostArray
from tenalgos.core.memory import within_limit
from tenalgos.core.selection import backend_holding, sparse_library
from tenalgos.core.transfer import move

type Matrix = Any  # a 2-D array of any library, a DataFrame, SciPy CSR or `Derived`
type Conversion = Callable[[Matrix, int], Matrix]  # of rows, given the number of the first

_CONVERTED_WHOLE = 2**25  # bytes
_CHECKED_AT_ONCE = 2**18  # entries


@dataclass(frozen=True, eq=False)
class Derived:
    """A host matrix that is never held whole: its rows are converted from others when read."""

    convert: Conversion
    source: Matrix
    shape: tuple[int, int]
    dtype: np.dtype[Any]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def is_large(matrix: Matrix) -> bool:
    """Whether it is dense, on the host, and too large to convert in one piece."""
    is_dense = isinstance(matrix, np.ndarray | pd.DataFrame | Derived)
    return is_dense and size_in_bytes(matrix) > within_limit(_CONVERTED_WHOLE, share=1 / 8)


def derived(convert: Conversion, source: Matrix) -> Derived:
    """For a conversion that takes each row by itself."""
    row = convert(slice_rows(source, 0, 1), 0)
    return Derived(convert, source, (source.shape[0], row.shape[1]), row.dtype)


def converted(convert: Conversion, matrix: Matrix) -> Matrix:
    """The conversion of all rows, which for a large matrix is put off until they are read."""
    return derived(convert, matrix) if is_large(matrix) else convert(matrix, 0)


def is_sparse(data: object) -> bool:
    """Whether `data` is a sparse matrix of SciPy, CuPy or JAX."""
    if isinstance(data, np.ndarray):
        return False
    return sparse.issparse(data) or sparse_library(data) is not None


def are_sparse(dtypes: Iterable[Any]) -> bool:
    """Whether DataFrame columns of these types all store only their cells that are not 0."""
    return all(isinstance(dtype, pd.SparseDtype) and dtype.fill_value == 0 for dtype in dtypes)


def is_swapped(dtype: Any) -> bool:
    """Whether its bytes are in another machine's order. pandas cannot hash or gather those."""
    return isinstance(dtype, np.dtype) and not dtype.isnative


def csr_of(frame: pd.DataFrame, positions: Iterable[int]) -> Matrix:
    """Numeric columns as a SciPy matrix. Selecting sparse ones in pandas would copy each."""
    arrays = [column.array for _, column in frame.items()]
    chosen = [_sparse_column(arrays[at]) for at in positions]
    data = np.concatenate([array.sp_values for array in chosen])
    rows = np.concatenate([array.sp_index.indices for array in chosen])
    bounds = np.cumsum([0, *(len(array.sp_values) for array in chosen)])
    return sparse.csc_array((data, rows, bounds), (len(frame), len(chosen))).tocsr()


def _sparse_column(array: Any) -> Any:
    if are_sparse([array.dtype]):
        return array
    return pd.arrays.SparseArray(np.asarray(array), fill_value=np.asarray(array).dtype.type(0))


def sparse_frame(X: Matrix, names: Any) -> pd.DataFrame:
    """A SciPy matrix as columns that `are_sparse`, with names that differ."""
    was_collecting = gc.isenabled()
    gc.disable()  # it would go over every column's objects many times, for half of the time
    try:
        frame = pd.DataFrame.sparse.from_spmatrix(X, columns=names)
    finally:
        if was_collecting:
            gc.enable()
    if are_sparse(frame.dtypes[:1]):
        return frame
    arrays = {name: column.array for name, column in frame.items()}
    for array in arrays.values():
        array.fill_value = 0.0  # pandas 3.0 fills with NaN
    return pd.DataFrame(arrays, copy=False)


def sparse_positions(frame: pd.DataFrame) -> tuple[list[int], list[int]]:
    """Of the columns that `are_sparse`, and of the others."""
    flags = np.array([are_sparse([dtype]) for dtype in frame.dtypes])
    return np.flatnonzero(flags).tolist(), np.flatnonzero(~flags).tolist()


def count_missing(frame: pd.DataFrame) -> HostArray:
    """For each column. pandas would visit every cell of a sparse one."""
    stored, others = sparse_positions(frame)
    counts = np.zeros(frame.shape[1], np.int64)
    counts[others] = len(frame) - (frame.iloc[:, others] if stored else frame).count()
    if stored:
        X = csr_of(frame, stored)
        counts[stored] = np.bincount(X.indices[np.isnan(X.data)], minlength=len(stored))
    return counts


def float_type(ops: Backend, matrix: Matrix, name: str) -> DType:
    """float32 for input of that precision or less; the wide type for everything else."""
    xp = backend_holding(matrix).xp
    dtypes = set(matrix.dtypes) if isinstance(matrix, pd.DataFrame) else [matrix.dtype]
    bits = [_float_bits(xp, dtype) for dtype in dtypes]
    if all(bits) and max(bits) <= 32:
        return ops.xp.float32
    if max(bits) > _float_bits(ops.xp, ops.wide) == 32:
        raise ValueError(
            f"{name} is float64, which the device {ops.device} does not have; "
            "convert it to float32 or choose another backend."
        )
    return ops.wide


@cache
def _float_bits(xp: Any, dtype: DType) -> int:
    """0 for a type that is not floating."""
    plain = getattr(dtype, "numpy_dtype", getattr(dtype, "subtype", dtype))
    return xp.finfo(plain).bits if xp.isdtype(plain, "real floating") else 0


def take_rows(matrix: Matrix, rows: HostArray) -> Matrix:
    """The given rows of `matrix`, in its own format."""
    if isinstance(matrix, Derived):
        return matrix.convert(take_rows(matrix.source, rows), 0)
    if isinstance(matrix, pd.DataFrame):
        return _take_from_frame(matrix, rows)
    if isinstance(matrix, np.ndarray) or sparse.issparse(matrix):
        return matrix[rows]
    source = backend_holding(matrix)
    with source.scope():
        return source.xp.take(matrix, move(source, rows, source.index), axis=0)


def _take_from_frame(frame: pd.DataFrame, rows: HostArray) -> pd.DataFrame:
    if any(map(is_swapped, frame.dtypes)):
        taken = pd.concat([pd.Series(column.values[rows]) for _, column in frame.items()], axis=1)
        taken.index, taken.columns = frame.index[rows], frame.columns
        return taken
    stored, others = sparse_positions(frame)
    if len(stored) <= len(others):
        return frame.iloc[rows]
    taken = sparse_frame(csr_of(frame, stored)[rows], stored)  # pandas would visit every cell
    for at in others:
        taken.insert(at, at, frame.iloc[rows, at].array)
    taken.index, taken.columns = frame.index[rows], frame.columns
    return taken


def slice_rows(matrix: Matrix, start: int, stop: int) -> Matrix:
    if isinstance(matrix, Derived):
        return matrix.convert(slice_rows(matrix.source, start, stop), start)
    if stop - start == matrix.shape[0]:
        return matrix
    return matrix.iloc[start:stop] if isinstance(matrix, pd.DataFrame) else matrix[start:stop, :]


def dense(matrix: Matrix, dtype: np.dtype[Any]) -> Array:
    """`matrix` as an array. A DataFrame, whose columns may differ in type, is given `dtype`."""
    if isinstance(matrix, pd.DataFrame):
        return matrix.to_numpy(dtype)
    if isinstance(matrix, Derived):
        return slice_rows(matrix, 0, matrix.shape[0])
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def canonical_csr(matrix: Matrix, dtype: DType) -> Matrix:
    """With one entry for each cell, in feature order. It may share the arrays of `matrix`."""
    rows = sparse.csr_array(matrix, dtype=dtype)
    if not is_canonical(rows):
        rows = rows.copy()
        rows.sum_duplicates()
    return rows


def is_canonical(rows: Matrix) -> bool:
    """SciPy's own check takes several times as long, and its flag outlives edits to the indices."""
    columns, bounds = rows.indices, rows.indptr
    for start in range(0, rows.nnz, _CHECKED_AT_ONCE):  # unsorted rows show in the first piece
        stop = min(start + _CHECKED_AT_ONCE + 1, rows.nnz)
        falls = columns[start + 1 : stop] <= columns[start : stop - 1]
        first, end = bounds.searchsorted(np.array([start + 1, stop], bounds.dtype))
        falls[bounds[first:end] - (start + 1)] = False
        if falls.any():
            return False
    return True


def is_mapped(matrix: Matrix) -> bool:
    """Whether the cells lie in a memory-mapped file. Of a DataFrame, the first column decides."""
    if isinstance(matrix, Derived):
        return is_mapped(matrix.source)
    owner = matrix.iloc[:1, 0].values if isinstance(matrix, pd.DataFrame) else matrix
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    return isinstance(owner, mmap.mmap)


def size_in_bytes(matrix: Matrix) -> int:
    if isinstance(matrix, pd.DataFrame):
        return len(matrix) * sum(getattr(dtype, "itemsize", 8) for dtype in matrix.dtypes)
    if sparse.issparse(matrix):
        return int(matrix.data.nbytes + matrix.indices.nbytes)
    return int(getattr(matrix, "nbytes", 4 * math.prod(matrix.shape)))
