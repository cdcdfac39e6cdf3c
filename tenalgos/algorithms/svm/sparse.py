"""Kernel values between sparse rows, on any device."""

import numpy as np
from scipy import sparse

from tenalgos.algorithms.svm.function import Function
from tenalgos.core import checks
from tenalgos.core.backend import Array, Backend, DType, HostArray
from tenalgos.core.block import Entries
from tenalgos.core.matrix import Matrix, canonical_csr
from tenalgos.core.transfer import host_dtype, load, move
from tenalgos.kernels.similarity import Lines, sparse_kernel_rows

PROBES_AT_ONCE = 256


def checked_csr(ops: Backend, matrix: Matrix, may_be_tiny: bool = False) -> Matrix:
    """On the host in the wide type, with one entry for each cell."""
    rows = canonical_csr(matrix, host_dtype(ops.wide, ops.xp))
    if not np.isfinite(rows.data).all():
        checks.refuse_non_finite(rows, "X")
    checks.check_magnitude(np.abs(rows.data).max(initial=0), "X", may_be_tiny)
    return rows


def squared_lengths(rows: Matrix) -> HostArray:
    return np.bincount(_owners(rows), np.square(rows.data), rows.shape[0]).astype(np.float64)


def origin_of(rows: Matrix) -> Matrix:
    """(1, d) the median row. Only features that most rows have can be other than 0 in it."""
    features, columns = _features_in_use(rows)
    common = np.flatnonzero(2 * np.bincount(columns) > rows.shape[0])
    cells = sparse.csr_array((rows.data, columns, rows.indptr), (rows.shape[0], len(features)))
    medians = np.median(cells[:, common].toarray(), axis=0) if len(common) else np.empty(0)
    return sparse.csr_array((medians, features[common], [0, len(common)]), (1, rows.shape[1]))


def about(origin: Matrix, rows: Matrix) -> Matrix:
    """`rows - origin`, whose products do not cancel where a feature has a large offset."""
    return rows - repeated(origin, rows.shape[0]) if origin.nnz else rows


def repeated(row: Matrix, count: int) -> Matrix:
    return row[np.zeros(count, np.int32)]


def combined(weights: Matrix, rows: Matrix) -> Matrix:
    """`weights @ rows`. SciPy takes memory for each feature, so it sees only those in use."""
    features, columns = _features_in_use(rows)
    sums = weights @ sparse.csr_array(
        (rows.data, columns, rows.indptr), (rows.shape[0], len(features))
    )
    shape = weights.shape[0], rows.shape[1]
    return sparse.csr_array(
        (sums.data, features[sums.indices], sums.indptr), shape
    ).sorted_indices()


def _features_in_use(rows: Matrix) -> tuple[HostArray, HostArray]:
    """At least one, in order; and each entry's place among them."""
    features, columns = np.unique(np.append(rows.indices, 0), return_inverse=True)
    return features, columns[:-1]


def _owners(rows: Matrix) -> HostArray:
    return np.repeat(np.arange(rows.shape[0]), np.diff(rows.indptr))


class SparseKernel:
    """Sparse rows that stay on the device, against which a few probes at a time are measured."""

    def __init__(self, ops: Backend, rows: Matrix, function: Function, dtype: DType) -> None:
        self._ops, self._dtype = ops, dtype
        self._shape, self._form = function.on(ops, ops.wide)
        self._features, columns = _features_in_use(rows)
        n_entries = ops.padded(max(rows.nnz, 1))
        self._entries = Entries(
            load(ops, rows.data, ops.wide, n_entries),
            load(ops, columns, ops.xp.int32, n_entries),
            move(ops, rows.indptr, ops.index),
        )
        self._norms = move(ops, squared_lengths(rows), ops.wide)

    def against(self, probes: Matrix) -> Array:
        """(probes, rows) values."""
        ops, features = self._ops, self._features
        columns = np.minimum(np.searchsorted(features, probes.indices), len(features) - 1)
        shared = features[columns] == probes.indices
        used, places = np.unique(columns[shared], return_inverse=True)
        dense = np.zeros((ops.coarse(len(used) + 1), ops.padded(probes.shape[0])))
        dense[places + 1, _owners(probes)[shared]] = probes.data[shared]
        line_of = np.zeros(ops.padded(len(features)), np.int32)  # line 0 has only zeros
        line_of[used] = np.arange(1, len(used) + 1)
        lines = Lines(
            move(ops, dense, ops.wide),
            move(ops, line_of),
            load(ops, squared_lengths(probes), ops.wide, dense.shape[1]),
        )
        values = sparse_kernel_rows(
            ops, self._entries, self._norms, lines, self._shape, form=self._form, dtype=self._dtype
        )
        return values[: probes.shape[0], :]
