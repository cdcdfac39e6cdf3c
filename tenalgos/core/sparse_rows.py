"""The row source for a sparse matrix that stays sparse on every backend."""

from itertools import pairwise

import numpy as np
from scipy import sparse

from tenalgos.core.backend import Array, Backend, DType, HostArray
from tenalgos.core.block import Block, Entries, has_repeats
from tenalgos.core.local_source import LocalSource, Span
from tenalgos.core.matrix import Matrix, canonical_csr, float_type, is_canonical
from tenalgos.core.memory import Budget, Scratch, room_to_keep, within_limit
from tenalgos.core.transfer import host_dtype, load, move, to_host

_ENTRY_BYTES = 16  # its value and column, and what a kernel makes of them


class SparseRows(LocalSource):
    """A CSR matrix of SciPy or CuPy, served as blocks of `Entries`. The caller checks the cells.

    Args:
        result_bytes: What the caller computes for each row; blocks shrink to keep it small.
        whole_cells: Add up the entries of a cell that has several.
        reused: The caller makes many passes, so blocks are kept as far as the memory limit allows.
        first_row: If the matrix is one part of the input, the number of its first row there.
    """

    holds_entries = True

    def __init__(
        self,
        ops: Backend,
        matrix: Matrix,
        *,
        result_bytes: int = 0,
        whole_cells: bool = False,
        reused: bool = False,
        first_row: int = 0,
    ) -> None:
        self._first_row = first_row
        self.ops, (self.n_rows, self.n_features) = ops, matrix.shape
        if self.n_features >= 2**31:
            raise ValueError(f"X has {self.n_features:,} features; the most is 2**31 - 1.")
        self.dtype = float_type(ops, matrix.data, "X")
        self._matrix, self._bounds = matrix, to_host(matrix.indptr).astype(np.int64)
        self._may_repeat = whole_cells and not (sparse.issparse(matrix) and is_canonical(matrix))
        # Rows differ in length, so the cuts follow the bytes that come before each.
        block_bytes = within_limit(ops.block_bytes, share=0.25)
        row_bytes = max(4 * result_bytes, 96)
        before = _ENTRY_BYTES * self._bounds + row_bytes * np.arange(self.n_rows + 1)
        by_bytes = np.searchsorted(before, np.arange(0, before[-1], block_bytes))
        cuts = sorted({*ops.cuts(self.n_rows, self.n_rows), *by_bytes.tolist()})
        kept_bytes = room_to_keep(ops, int(before[-1])) if reused else 0
        budget = Budget(kept_bytes, self.n_rows, reused)
        self._spans = [Span(a, b, None, Scratch(budget)) for a, b in pairwise(cuts)]

    def _block(self, span: Span) -> Block:
        entries, length = span.scratch.get("entries"), span.stop - span.start
        if entries is None:
            entries = self._read(span)
            n_entries = int(self._bounds[span.stop] - self._bounds[span.start])
            span.scratch.keep("entries", entries, _ENTRY_BYTES * n_entries + 8 * length)
        return Block(entries, None, length, self._first_row + span.start, span.scratch)

    def _read(self, span: Span) -> Entries:
        bounds = self._bounds[span.start : span.stop + 1]
        some, bounds = slice(int(bounds[0]), int(bounds[-1])), bounds - bounds[0]
        data, columns = self._matrix.data[some], self._matrix.indices[some]
        entries, length = (
            entries_on(self.ops, data, columns, bounds, self.dtype),
            span.stop - span.start,
        )
        # Looking is much quicker than sorting, and rows that are unsorted seldom have repeats.
        if self._may_repeat and has_repeats(self.ops, entries, d=self.n_features):
            part = sparse.csr_array(
                (to_host(data), to_host(columns), bounds), (length, self.n_features)
            )
            part = canonical_csr(part, host_dtype(self.dtype, self.ops.xp))
            entries = entries_on(self.ops, part.data, part.indices, part.indptr, self.dtype)
        return entries


def entries_on(
    ops: Backend, data: Array, columns: Array, bounds: HostArray, dtype: DType
) -> Entries:
    """The arrays of CSR rows on the device, padded as it likes."""
    if data.shape[0] == 0:  # kernels need not allow for empty arrays
        data = columns = np.zeros(1, np.int32)
    length, n_entries = len(bounds) - 1, ops.padded(data.shape[0])
    if ops.padded(length) > length:
        bounds = np.pad(bounds, (0, ops.padded(length) - length), "edge")
    return Entries(
        load(ops, data, dtype, n_entries),
        load(ops, columns, ops.xp.int32, n_entries),
        move(ops, bounds, ops.index),
    )
