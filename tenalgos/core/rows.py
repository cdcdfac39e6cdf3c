"""The row source for a matrix in memory."""

import math
from itertools import pairwise

import numpy as np
from scipy import sparse

from tenalgos.core.backend import Array, Backend, HostArray, step
from tenalgos.core.block import Block, inverse_norms, largest_magnitude, points
from tenalgos.core.checks import SMALLEST_MAGNITUDE, check_magnitude, refuse_non_finite
from tenalgos.core.local_source import LocalSource, Span
from tenalgos.core.matrix import (
    Matrix,
    canonical_csr,
    dense,
    float_type,
    size_in_bytes,
    slice_rows,
    take_rows,
)
from tenalgos.core.memory import Budget, Scratch, within_limit
from tenalgos.core.selection import backend_holding, is_array
from tenalgos.core.source import MatrixSource
from tenalgos.core.transfer import host_dtype, move, to_host

_BEYOND_ONE_COPY = 96 * 2**20  # what may be kept between passes, on top of one copy of the input
_STATE_BYTES = 8  # of that, what an algorithm itself keeps for each row


class Rows(LocalSource, MatrixSource):
    """A checked matrix in memory, served in blocks on a backend's device.

    A block that had to be converted (from integers, sparse, column-major or another device) is
    kept if the budget allows, and otherwise converted again for each pass.

    Args:
        unit_length: Serve each row divided by its length, for the cosine metric.
        result_bytes: What the caller computes for each row; blocks shrink to keep it small.
        euclidean: Only the Euclidean kernels will see the blocks, so they may stay sparse.
        once: The caller makes a single pass, so nothing is worth keeping.
        unchecked: Make no pass to check the cells; the caller will `survey` each block.
        first_row: If the matrix is one part of the input, the number of its first row there.
    """

    def __init__(
        self,
        ops: Backend,
        matrix: Matrix,
        name: str = "X",
        *,
        unit_length: bool = False,
        result_bytes: int = 0,
        euclidean: bool = False,
        once: bool = False,
        unchecked: bool = False,
        first_row: int | None = None,
    ) -> None:
        self.ops, self.name, self.unit_length = ops, name, unit_length
        self.n_rows, self.n_features = matrix.shape
        self._first_row = first_row or 0
        self.dtype = float_type(ops, matrix, name)
        self._matrix = backend_holding(matrix).sliceable(matrix)
        self._host_dtype = host_dtype(self.dtype, ops.xp)
        self._row_bytes = self.n_features * self._host_dtype.itemsize
        self.stays_sparse = (
            euclidean
            and sparse.issparse(matrix)
            and ops.keeps_sparse(matrix.nnz / math.prod(matrix.shape))
        )
        if self.stays_sparse:
            self._row_bytes = 12 * matrix.nnz // self.n_rows + 8
        self._in_place = self._is_usable_in_place()
        spare_bytes = size_in_bytes(matrix) + _BEYOND_ONE_COPY - _STATE_BYTES * self.n_rows
        kept_bytes = ops.block_bytes // 4 if once else max(spare_bytes, 0)
        budget = Budget(within_limit(kept_bytes, share=0.5), self.n_rows, reused=not once)
        cuts = ops.cuts(self.n_rows, self._rows_per_block(result_bytes))
        self._spans = [Span(a, b, None, Scratch(budget)) for a, b in pairwise(cuts) if b > a]
        if not unchecked:
            self.largest = max(self.map(self._checked_magnitude))
            may_be_tiny = (once or first_row is not None) and not unit_length  # queries, or a part
            check_magnitude(self.largest, name, may_be_tiny)
        if unit_length:
            scales = self.map(self._checked_scale)
            self._spans = [s._replace(scale=f) for s, f in zip(self._spans, scales, strict=True)]

    def take(self, rows: HostArray) -> Array:
        values = move(self.ops, dense(take_rows(self._matrix, rows), self._host_dtype), self.dtype)
        scale = inverse_norms(self.ops, values) if self.unit_length else None
        return points(self.ops, values, scale)

    def subset(self, rows: HostArray) -> "Rows":
        matrix = take_rows(self._matrix, rows)
        return Rows(
            self.ops, matrix, self.name, unit_length=self.unit_length, euclidean=self.stays_sparse
        )

    def _block(self, span: Span) -> Block:
        length = span.stop - span.start
        values = span.scratch.get("values")
        if values is None:
            part = slice_rows(self._matrix, span.start, span.stop)
            if self.stays_sparse:
                values = canonical_csr(part, self.dtype)
            else:
                values = self._load(dense(part, self._host_dtype), self.dtype)
            span.scratch.keep("values", values, 0 if self._in_place else length * self._row_bytes)
        return Block(values, span.scale, length, self._first_row + span.start, span.scratch)

    def _is_usable_in_place(self) -> bool:
        """Whether blocks are views of the input, which cost no memory."""
        source, matrix = backend_holding(self._matrix), self._matrix
        return (
            is_array(matrix)
            and not self.ops.compiles_each_shape
            and (source.xp, source.device) == (self.ops.xp, self.ops.device)
            and matrix.dtype == self.dtype
            and getattr(getattr(matrix, "flags", None), "c_contiguous", True)
        )

    def _rows_per_block(self, result_bytes: int) -> int:
        # Copies and results take real memory, so their blocks are smaller than views are.
        view_bytes = within_limit(self.ops.block_bytes, share=0.25)
        own_bytes = result_bytes + (0 if self._in_place else self._row_bytes)
        row_bytes = max(self._row_bytes, 4 * own_bytes, 96)  # kernels keep a few numbers per row
        return 1 << (max(view_bytes // row_bytes, 1).bit_length() - 1)  # which needs no padding

    def _checked_magnitude(self, ops: Backend, block: Block) -> float:
        largest = float(largest_magnitude(ops, block.values))
        if not math.isfinite(largest):
            values = block.values if self.stays_sparse else ops.to_host(block.values)
            refuse_non_finite(values, self.name, block.start)
        return largest

    def _checked_scale(self, ops: Backend, block: Block) -> Array:
        scale = inverse_norms(ops, block.values)
        if self.dtype != ops.xp.float32 and _has_tiny_length(ops, scale):
            # Such a row is all zeros, or else its squares underflowed.
            factors = ops.to_host(scale)[: block.length]
            suspects = np.flatnonzero((factors == 0) | (factors > 1 / SMALLEST_MAGNITUDE))
            values = take_rows(self._matrix, block.start - self._first_row + suspects)
            cells = values.data if sparse.issparse(values) else to_host(values)
            check_magnitude(np.abs(cells).max(initial=0), f"the shortest rows of {self.name}")
        return scale


@step
def _has_tiny_length(ops: Backend, scale: Array) -> Array:
    return ops.xp.any((scale == 0) | (scale > 1 / SMALLEST_MAGNITUDE))
