"""Kernel values between sparse rows, on any device."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from tenalgos.algorithms.svm.function import Function
from tenalgos.core import checks
from tenalgos.core.backend import Array, Backend, DType, HostArray
from tenalgos.core.matrix import Matrix, canonical_csr
from tenalgos.core.memory import Budget, Scratch, room_to_keep
from tenalgos.core.transfer import host_dtype, load, move
from tenalgos.kernels.similarity import SparseSide, sparse_kernel_rows

PROBES_AT_ONCE = 256
_COPY_BYTES = 28  # for each entry, of what a kernel may keep


def checked_csr(ops: Backend, matrix: Matrix, may_be_tiny: bool = False) -> Matrix:
    """On the host in the wide type, with one entry for each cell."""
    rows = canonical_csr(matrix, host_dtype(ops.wide, ops.xp))
    if not np.isfinite(rows.data).all():
        checks.refuse_non_finite(rows, "X")
    checks.check_magnitude(np.abs(rows.data).max(initial=0), "X", may_be_tiny)
    return rows


def squared_lengths(rows: Matrix) -> HostArray:
    owners = np.repeat(np.arange(rows.shape[0]), np.diff(rows.indptr))
    return np.bincount(owners, np.square(rows.data), rows.shape[0]).astype(np.float64)


def origin_of(rows: Matrix) -> Matrix:
    """(1, d) the median row. Only features that most rows have can be other than 0 in it."""
    features = _features_of(rows)
    cells = _within(features, rows)
    common = np.flatnonzero(2 * np.bincount(cells.indices) > rows.shape[0])
    medians = np.median(cells[:, common].toarray(), axis=0) if len(common) else np.empty(0)
    return sparse.csr_array((medians, features[common], [0, len(common)]), (1, rows.shape[1]))


def about(origin: Matrix, rows: Matrix) -> Matrix:
    """`rows - origin`, whose products do not cancel where a feature has a large offset."""
    return rows - repeated(origin, rows.shape[0]) if origin.nnz else rows


def repeated(row: Matrix, count: int) -> Matrix:
    return row[np.zeros(count, np.int32)]


def combined(weights: Matrix, rows: Matrix) -> Matrix:
    """`weights @ rows`. SciPy takes memory for each feature, so it sees only those in use."""
    features = _features_of(rows)
    sums = weights @ _within(features, rows)
    shape = weights.shape[0], rows.shape[1]
    return sparse.csr_array(
        (sums.data, features[sums.indices], sums.indptr), shape
    ).sorted_indices()


def _features_of(rows: Matrix) -> HostArray:
    """In order: all, or if they outnumber the entries, those in use and at least one."""
    is_narrow = rows.shape[1] <= rows.nnz
    return np.arange(rows.shape[1]) if is_narrow else np.unique(np.append(rows.indices, 0))


def _within(features: HostArray, rows: Matrix) -> Matrix:
    """`rows[:, features]`, for which SciPy would take memory for each feature of the rows."""
    if len(features) == rows.shape[1]:
        return rows
    columns = np.searchsorted(features, rows.indices).clip(max=len(features) - 1)
    kept = np.flatnonzero(features[columns] == rows.indices)
    entries = rows.data[kept], columns[kept], np.searchsorted(kept, rows.indptr)
    return sparse.csr_array(entries, (rows.shape[0], len(features)))


class SparseKernel:
    """Sparse rows that stay on the device, against which a few probes at a time are measured."""

    def __init__(self, ops: Backend, rows: Matrix, function: Function, dtype: DType) -> None:
        self._ops, self._dtype, self._features = ops, dtype, _features_of(rows)
        self._shape, self._form = function.on(ops, ops.wide)
        room = room_to_keep(ops, _COPY_BYTES * (rows.nnz + 1))
        self._rows = self._side(rows, rows.shape[0], ops.padded, Scratch(Budget(room)))

    def against(self, probes: Matrix) -> Array:
        """(probes, rows) values."""
        ops, d = self._ops, self._ops.padded(len(self._features))
        side = self._side(probes, ops.padded(probes.shape[0]), ops.coarse, Scratch())
        values = sparse_kernel_rows(
            ops, self._rows, side, self._shape, form=self._form, d=d, dtype=self._dtype
        )
        return values[: probes.shape[0], :]

    def _side(
        self, rows: Matrix, length: int, padded: Callable[[int], int], scratch: Scratch
    ) -> SparseSide:
        ops, shared = self._ops, _within(self._features, rows)
        n_entries = padded(max(shared.nnz, 1))
        return SparseSide(
            load(ops, shared.data, ops.wide, n_entries),
            load(ops, shared.indices, ops.xp.int32, n_entries),
            move(
                ops,
                np.append(shared.indptr, np.full(length - rows.shape[0], shared.nnz)),
                ops.index,
            ),
            load(ops, squared_lengths(rows), ops.wide, length),
            scratch,
        )
