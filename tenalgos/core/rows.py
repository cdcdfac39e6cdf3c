"""The row source for a matrix in memory or in a mapped file."""

import math
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import pairwise

import numpy as np
from scipy import sparse

from tenalgos.core.backend import Array, Backend, HostArray, step
from tenalgos.core.block import Block, inverse_lengths, inverse_norms, largest_magnitude, points
from tenalgos.core.checks import SMALLEST_MAGNITUDE, check_magnitude, refuse_non_finite
from tenalgos.core.local_source import LocalSource, Span
from tenalgos.core.matrix import (
    Matrix,
    canonical_csr,
    dense,
    derived,
    float_type,
    is_large,
    is_mapped,
    size_in_bytes,
    slice_rows,
    take_rows,
)
from tenalgos.core.memory import Budget, Scratch, chosen_limit, limit_for
from tenalgos.core.selection import backend_holding, is_array
from tenalgos.core.source import MatrixSource
from tenalgos.core.sparse_rows import entries_on
from tenalgos.core.transfer import host_dtype, move, to_host, with_padding

_BEYOND_ONE_COPY = 96 * 2**20  # what may be kept between passes, on top of one copy of the input
_STATE_BYTES = 8  # of that, what an algorithm itself keeps for each row
_MOST_STATE_BYTES = 64  # for each row, with the kernels' scratch
_WORK_BYTES = 32  # of the temporary arrays that kernels make for each row
_MAPPED_AND_SMALL = 2**25  # a larger mapped file is never copied whole
_UNPLANNED = 1 / 8  # of a limit: for models, sums and the queries of a search
_ENTRIES_DENSITY = 0.01  # about where gathers cost what a dense product does
_FIXED_BYTES = 2**22  # that a call or a command takes whatever its input


class Rows(LocalSource, MatrixSource):
    """A checked matrix, served in blocks on a backend's device.

    A block that had to be converted (from integers, sparse, column-major or another device) is
    kept if the budget allows, and otherwise converted again for each pass.

    Args:
        unit_length: Serve each row divided by its length, for the cosine metric.
        result_bytes: What the caller computes for each row; blocks shrink to keep it small.
        may_stay_sparse: Only the Euclidean and Manhattan kernels will see the blocks.
        may_be_entries: Only the kernels of `either_layout` will see them.
        once: The caller makes a single pass, so nothing is worth keeping.
        unchecked: Make no pass to check the cells; the caller will `survey` each block.
        searched: The caller keeps nothing for each row, so a block may take most of the limit.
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
        may_stay_sparse: bool = False,
        may_be_entries: bool = False,
        once: bool = False,
        unchecked: bool = False,
        searched: bool = False,
        first_row: int | None = None,
    ) -> None:
        self.ops, self.name, self.unit_length = ops, name, unit_length
        self.n_rows, self.n_features = matrix.shape
        self._first_row, self._searched = first_row or 0, searched
        self.dtype = float_type(ops, matrix, name)
        self._matrix = backend_holding(matrix).sliceable(matrix)
        self._host_dtype = host_dtype(self.dtype, ops.xp)
        self._row_bytes = self.n_features * self._host_dtype.itemsize
        density = _density(matrix)
        self.stays_sparse = may_stay_sparse and ops.keeps_sparse(density)
        may_be_entries &= density < _ENTRIES_DENSITY and not self.stays_sparse
        self.holds_entries = may_be_entries and ops.takes_entries
        if self.stays_sparse or self.holds_entries:
            self._row_bytes = 12 * matrix.nnz // self.n_rows + 8
        self._in_place = self._is_usable_in_place()
        most_rows, budget = self._plan(result_bytes, once, searched)
        cuts = ops.cuts(self.n_rows, most_rows)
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
        def picked(numbers: HostArray, _first_row: int) -> Array:
            return dense(take_rows(matrix, numbers[:, 0]), dtype)

        matrix, dtype = self._matrix, self._host_dtype
        is_most = 2 * len(rows) > self.n_rows and is_large(matrix)
        return Rows(
            self.ops,
            derived(picked, rows[:, None]) if is_most else take_rows(matrix, rows),
            self.name,
            unit_length=self.unit_length,
            may_stay_sparse=self.stays_sparse,
            may_be_entries=self.holds_entries,
            searched=self._searched,
        )

    def _block(self, span: Span, coming: Future[Array] | None = None) -> Block:
        length = span.stop - span.start
        values = span.scratch.get("values")
        if values is None:
            values = coming.result() if coming else self._read(span)
            span.scratch.keep("values", values, 0 if self._in_place else length * self._row_bytes)
        scale = None if span.scale is None else self._at_hand(span.scale)
        return Block(values, scale, length, self._first_row + span.start, span.scratch)

    def _read(self, span: Span) -> Array:
        part = slice_rows(self._matrix, span.start, span.stop)
        if self.stays_sparse:
            return canonical_csr(part, self.dtype)
        if self.holds_entries:
            part = canonical_csr(part, self._host_dtype)
            return entries_on(self.ops, part.data, part.indices, part.indptr, self.dtype)
        return self._load(dense(part, self._host_dtype), self.dtype)

    def _blocks(self) -> Iterator[Block]:
        is_sent = self.ops.has_own_memory and backend_holding(self._matrix).xp is np
        reads_ahead = is_sent and len(self) > 1 and not self.holds_entries
        return self._reading_ahead() if reads_ahead else super()._blocks()

    def _reading_ahead(self) -> Iterator[Block]:
        """The blocks, each of which travels to the device while the one before is worked on."""
        with ThreadPoolExecutor(1, "tenalgos-reader") as reader:

            def request(span: Span) -> Future[Array] | None:
                is_kept = span.scratch.get("values") is not None
                return None if is_kept else reader.submit(self._sender(span))

            coming = request(self._spans[0])
            for span, following in pairwise([*self._spans, None]):
                assert span is not None
                block = self._block(span, coming)
                coming = following and request(following)
                yield block

    def _sender(self, span: Span) -> Callable[[], Array]:
        length = self.ops.padded(span.stop - span.start)
        receive = self.ops.receiver((length, self.n_features), self._host_dtype)

        def send() -> Array:
            part = dense(slice_rows(self._matrix, span.start, span.stop), self._host_dtype)
            return receive(with_padding(part, length))

        return send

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

    def _plan(self, result_bytes: int, once: bool, searched: bool) -> tuple[int, Budget]:
        """The most rows in a block, and the budget for what outlasts one."""
        ops, n_rows, size = self.ops, self.n_rows, size_in_bytes(self._matrix)
        # Copies and results take real memory, so their blocks are smaller than views are.
        own_bytes = result_bytes + (0 if self._in_place else self._row_bytes)
        row_bytes = max(self._row_bytes, 4 * own_bytes)
        most_rows = _rounded_down(ops.block_bytes // max(row_bytes, 96), n_bits=1)
        kept = max(size + _BEYOND_ONE_COPY - _STATE_BYTES * n_rows, 0)
        if once:
            kept = min(ops.block_bytes // 4, kept)
        elif size > _MAPPED_AND_SMALL and not ops.has_own_memory and is_mapped(self._matrix):
            kept = size * 3 // 4
        wanted = min(most_rows, n_rows) * row_bytes
        if not once:
            wanted += min(kept, 4 * n_rows * self._row_bytes) + _MOST_STATE_BYTES * n_rows
        if (limit := limit_for(ops, wanted)) is None:
            return most_rows, Budget(kept, n_rows, reused=not once)

        # The CPU's kernels for repeated passes copy no block, and each call costs them time.
        is_view = self._in_place and not (once or searched or ops.has_own_memory)
        share, row_bytes = 1 / 4, max(row_bytes // (1 + is_view), _WORK_BYTES + own_bytes)
        if searched:  # which may copy a block into a tree, in the wide type if its rows are scaled
            tree_bytes = max(self._row_bytes, 8 * self.n_features * self.unit_length) + 16
            share, row_bytes = 3 / 4, tree_bytes + 3 * own_bytes
        # What is free varies from run to run, and the bits of sums depend on the cuts.
        steady = chosen_limit() or _rounded_down(limit, n_bits=1)
        most_rows = min(most_rows, _rounded_down(int(share * steady) // row_bytes, n_bits=3))
        working = min(most_rows, n_rows) * (_WORK_BYTES + own_bytes if is_view else row_bytes)
        unplanned = max(int(limit * _UNPLANNED), min(_FIXED_BYTES, limit // 4))
        left = max(limit - unplanned - working, 0)
        if once:
            return most_rows, Budget(min(kept, limit // 32), n_rows)
        return most_rows, Budget(left, n_rows, reused=True, is_strict=True, for_copies=kept)

    def _checked_magnitude(self, ops: Backend, block: Block) -> float:
        cells = block.values.data[:, None] if self.holds_entries else block.values
        largest = float(largest_magnitude(ops, cells))
        if not math.isfinite(largest):
            start = block.start - self._first_row
            part = slice_rows(self._matrix, start, start + block.length)
            is_sparse = sparse.issparse(part)
            values = (
                canonical_csr(part, self._host_dtype) if is_sparse else ops.to_host(block.values)
            )
            refuse_non_finite(values, self.name, block.start)
        return largest

    def _checked_scale(self, ops: Backend, block: Block) -> Array:
        scale = inverse_lengths(ops, block.values)
        if self.dtype != ops.xp.float32 and _has_tiny_length(ops, scale):
            # Such a row is all zeros, or else its squares underflowed.
            factors = ops.to_host(scale)[: block.length]
            suspects = np.flatnonzero((factors == 0) | (factors > 1 / SMALLEST_MAGNITUDE))
            values = take_rows(self._matrix, block.start - self._first_row + suspects)
            cells = values.data if sparse.issparse(values) else to_host(values)
            check_magnitude(np.abs(cells).max(initial=0), f"the shortest rows of {self.name}")
        return scale


def probe_bytes(matrix: Matrix, may_be_packed: bool) -> int:
    """Of a kernel's own copy of each row. `Packed` rows are all as wide as the longest."""
    if may_be_packed and _density(matrix) < _ENTRIES_DENSITY:
        return 48 * int(np.diff(matrix.indptr).max())
    return 8 * int(matrix.shape[1])


def _density(matrix: Matrix) -> float:
    is_sparse = sparse.issparse(matrix) and matrix.shape[1] < 2**31
    return float(matrix.nnz / math.prod(matrix.shape)) if is_sparse else 1.0


def _rounded_down(count: int, n_bits: int) -> int:
    """To its leading bits, and at least 1. Such lengths need no padding."""
    shift = max(count.bit_length() - n_bits, 0)
    return max(count >> shift << shift, 1)


@step
def _has_tiny_length(ops: Backend, scale: Array) -> Array:
    return ops.xp.any((scale == 0) | (scale > 1 / SMALLEST_MAGNITUDE))
