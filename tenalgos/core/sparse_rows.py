"""The row source for a sparse matrix that stays sparse on every backend."""

from itertools import pairwise

import numpy as np

from tenalgos.core.backend import Backend
from tenalgos.core.block import Block, Entries
from tenalgos.core.matrix import Matrix, float_type
from tenalgos.core.memory import Budget, Scratch, within_limit
from tenalgos.core.source import RowSource, Span
from tenalgos.core.transfer import move, to_host

_ENTRY_BYTES = 16  # its value and column, and what a kernel makes of them


class SparseRows(RowSource):
    """A CSR matrix of SciPy or CuPy, served as blocks of `Entries`. The caller checks the cells.

    Args:
        result_bytes: What the caller computes for each row; blocks shrink to keep it small.
    """

    def __init__(self, ops: Backend, matrix: Matrix, *, result_bytes: int = 0) -> None:
        self.ops, (self.n_rows, self.n_features) = ops, matrix.shape
        if self.n_features >= 2**31:
            raise ValueError(f"X has {self.n_features:,} features; the most is 2**31 - 1.")
        self.dtype = float_type(ops, matrix.data, "X")
        self._matrix, self._bounds = matrix, to_host(matrix.indptr).astype(np.int64)
        # Rows differ in length, so the cuts follow the bytes that come before each.
        block_bytes = within_limit(ops.block_bytes, share=0.25)
        row_bytes = max(4 * result_bytes, 96)
        before = _ENTRY_BYTES * self._bounds + row_bytes * np.arange(self.n_rows + 1)
        by_bytes = np.searchsorted(before, np.arange(0, before[-1], block_bytes))
        cuts = sorted({*ops.cuts(self.n_rows, self.n_rows), *by_bytes.tolist()})
        budget = Budget(n_rows=self.n_rows)
        self._spans = [Span(a, b, None, Scratch(budget)) for a, b in pairwise(cuts)]

    def _block(self, span: Span) -> Block:
        ops, length = self.ops, span.stop - span.start
        bounds = self._bounds[span.start : span.stop + 1]
        data, columns = (
            a[bounds[0] : bounds[-1]] for a in (self._matrix.data, self._matrix.indices)
        )
        if data.shape[0] == 0:  # kernels need not allow for empty arrays
            data = columns = np.zeros(1, np.int32)
        if ops.padded(length) > length:
            bounds = np.pad(bounds, (0, ops.padded(length) - length), "edge")
        entries = Entries(
            self._load(data, self.dtype),
            self._load(columns, ops.xp.int32),
            move(ops, bounds - bounds[0], ops.index),
        )
        return Block(entries, None, length, span.start, span.scratch)
