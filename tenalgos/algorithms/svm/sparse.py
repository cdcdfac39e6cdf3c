"""Kernel values between sparse rows, on any device."""

import numpy as np

from tenalgos.algorithms.svm.function import Function
from tenalgos.core import checks
from tenalgos.core.backend import Array, Backend, DType, HostArray, step
from tenalgos.core.block import Entries
from tenalgos.core.matrix import Matrix, canonical_csr
from tenalgos.core.source import load
from tenalgos.core.transfer import move
from tenalgos.kernels.classes import Linear, sparse_scores
from tenalgos.kernels.similarity import Form, Shape, of_products

PROBES_AT_ONCE = 64


def checked_csr(matrix: Matrix, may_be_tiny: bool = False) -> Matrix:
    """A float64 copy with one entry for each cell."""
    rows = canonical_csr(matrix, np.float64)
    if not np.isfinite(rows.data).all():
        checks.refuse_non_finite(rows, "X")
    checks.check_magnitude(np.abs(rows.data).max(initial=0), "X", may_be_tiny)
    return rows


def squared_lengths(rows: Matrix) -> HostArray:
    return np.bincount(_owners(rows), np.square(rows.data), rows.shape[0]).astype(np.float64)


def _owners(rows: Matrix) -> HostArray:
    return np.repeat(np.arange(rows.shape[0]), np.diff(rows.indptr))


class SparseKernel:
    """Sparse rows that stay on the device, against which a few probes at a time are measured.

    The probes are made dense in just the features that they use, so that they fit the CPU's cache
    however many features there are.
    """

    def __init__(self, ops: Backend, rows: Matrix, function: Function, dtype: DType) -> None:
        self.width = ops.padded(rows.shape[0])
        self._ops, self._dtype = ops, dtype
        self._shape, self._form = function.on(ops, ops.wide)
        self._features, columns = np.unique(np.append(rows.indices, 0), return_inverse=True)
        n_entries = ops.padded(max(rows.nnz, 1))
        self._entries = Entries(
            load(ops, rows.data, ops.wide, n_entries),
            load(ops, columns[:-1], ops.xp.int32, n_entries),
            move(ops, np.pad(rows.indptr, (0, self.width - rows.shape[0]), "edge"), ops.index),
        )
        self._norms = load(ops, squared_lengths(rows), ops.wide, self.width)

    def against(self, probes: Matrix) -> Array:
        """(probes, width) values."""
        ops, features = self._ops, self._features
        columns = np.minimum(np.searchsorted(features, probes.indices), len(features) - 1)
        shared = features[columns] == probes.indices
        used, lines = np.unique(columns[shared], return_inverse=True)
        dense = np.zeros((ops.coarse(len(used) + 1), ops.padded(probes.shape[0])))
        dense[lines + 1, _owners(probes)[shared]] = probes.data[shared]
        line_of = np.zeros(ops.padded(len(features)), np.int32)  # line 0 has only zeros
        line_of[used] = np.arange(1, len(used) + 1)
        return _values(
            ops,
            self._entries,
            self._norms,
            move(ops, line_of),
            move(ops, dense, ops.wide),
            load(ops, squared_lengths(probes), ops.wide, dense.shape[1]),
            self._shape,
            form=self._form,
            dtype=self._dtype,
        )[: probes.shape[0], :]


@step
def _values(
    ops: Backend,
    entries: Entries,
    norms: Array,
    line_of: Array,
    probes: Array,
    probe_norms: Array,
    shape: Shape,
    *,
    form: Form,
    dtype: DType,
) -> Array:
    entries = entries._replace(columns=ops.xp.take(line_of, entries.columns))
    products = sparse_scores(ops, entries, Linear(probes, ops.xp.zeros_like(probe_norms)))
    return ops.cast(of_products(ops, products, norms, probe_norms, shape, form), dtype).T
