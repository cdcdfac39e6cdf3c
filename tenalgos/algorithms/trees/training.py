"""A tree's training data on the device, which boosting uses again for every round."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from tenalgos.algorithms.trees.columns import Columns
from tenalgos.algorithms.trees.segments import starts_of
from tenalgos.core.backend import Array, Backend, DType, HostArray, step
from tenalgos.core.block import Block, Entries
from tenalgos.core.estimator import Call
from tenalgos.core.matrix import Matrix, canonical_csr, dense, float_type, take_rows
from tenalgos.core.memory import Budget, Scratch, chosen_limit
from tenalgos.core.selection import backend_holding
from tenalgos.core.sparse_rows import entries_on
from tenalgos.core.survey import survey
from tenalgos.core.transfer import host_dtype, is_view_on, load, move
from tenalgos.kernels.cases import MISSING_RANK, Cases, Lists, sort_columns
from tenalgos.kernels.sparse_splits import Runs, sparse_cuts

MOST_CASES = 2**31 - 2
LIST_BYTES = 8  # for each case and feature
_CELL_BYTES = 112  # for each stored cell, if it has a run to itself; array code takes twice that
_SPARSE_DENSITY = 0.1  # fuller rows are quicker dense
_SURELY_FREE = 2**27


class Training:
    """The rows that have weight, whole on one device.

    Args:
        targets: (outputs, n) as kernels take them, on the host.
        widths: The number of classes of each output; empty for regression.
        counted: The rows that have weight, or None for all.

    Attributes:
        stays_sparse: Whether `block` has `Entries`, and trees grow on `runs` and not on `lists`.
        bits: Of the floats in which it is summed.
        is_shared: Whether several trees will grow on it, so that its sorted lists must be kept.
    """

    def __init__(
        self,
        call: Call,
        columns: Columns,
        targets: HostArray,
        widths: Sequence[int],
        counted: HostArray | None,
    ) -> None:
        ops, matrix, self.home = call
        self.ops, self.columns, self.widths, self.is_shared = ops, columns, widths, False
        self.n_given, self.n_features = matrix.shape
        self.n_rows = self.n_given if counted is None else len(counted)
        self.width, self.n_outputs = sum(widths) or len(targets), len(targets)
        self.size = min(ops.coarse(self.n_rows), max(ops.padded(self.n_rows), ops.coarse(1)))
        self._counted, self.dtype = counted, cell_type(ops, matrix)
        dtype = host_dtype(self.dtype, ops.xp)
        matrix = canonical_csr(matrix, dtype) if sparse.issparse(matrix) else matrix
        self.stays_sparse = _may_stay_sparse(ops, matrix)
        _check_fits(ops, matrix, dtype, self.stays_sparse)
        whole = (
            matrix if self.stays_sparse else dense(backend_holding(matrix).sliceable(matrix), dtype)
        )
        self.block = self._checked(whole, self.size if counted is None else self.n_given)
        if counted is not None:
            whole, targets = take_rows(whole, counted), targets[:, counted]
            self.block = self._checked(whole, self.size)
        self._stored: Matrix = whole if self.stays_sparse else None
        padded = (
            np.pad(targets, ((0, 0), (0, self.size - self.n_rows)))
            if self.size > self.n_rows
            else targets
        )
        self.targets = move(ops, padded, ops.xp.int32 if widths else ops.wide)
        self.bits = int(ops.xp.finfo(ops.wide).bits)
        self.kept_lists: Lists | None = None
        self._sorted: dict[int, HostArray] = {}

        self.categorical = np.array(sorted(columns.categorical), np.int32)
        self.n_categories = np.zeros(self.n_features, int)
        self.n_categories[self.categorical] = [
            len(columns.categorical[f].categories) for f in self.categorical
        ]
        self.is_numeric = np.ones(self.n_features, bool)
        self.is_numeric[self.categorical] = False

    def _checked(self, matrix: Matrix, size: int) -> Block:
        n_rows = matrix.shape[0]
        values = (_entries if self.stays_sparse else load)(self.ops, matrix, self.dtype, size)
        spare = 16 * values.data.size if self.stays_sparse else 0  # for `descend` to look cells up
        block = Block(values, None, n_rows, 0, Scratch(Budget(spare, n_rows)))
        self.has_missing = survey(self.ops, block, any_size=True).has_missing
        return block

    def per_row(self, numbers: HostArray) -> Array:
        """Wide numbers on the device, from one for each row that was given."""
        counted = numbers if self._counted is None else numbers[self._counted]
        return load(self.ops, counted, self.ops.wide, self.size)

    def cases(self, weights: Array | None) -> Cases:
        """Of the root."""
        return self._cases._replace(weights=weights)

    def lists(self) -> Lists:
        """Of the root."""
        lists = self.kept_lists or sort_columns(self.ops, self.block.values, self.n_rows)
        self.kept_lists = lists if self.is_shared else None
        return lists

    @cached_property
    def runs(self) -> Runs:
        """Of the root."""
        ops, (cases, values, bounds, *of_runs) = self.ops, self._runs_on_host
        size, n_runs = ops.coarse(len(cases)), ops.coarse(len(bounds) - 1)
        return Runs(
            load(ops, cases, ops.xp.int32, size),
            load(ops, values, self.dtype, size),
            move(ops, np.pad(bounds, (0, n_runs + 1 - len(bounds)), "edge")),
            *(load(ops, array, ops.xp.int32, n_runs) for array in of_runs),
        )

    @cached_property
    def _runs_on_host(self) -> Runs:
        features, bounds = self._stored.indices, self._stored.indptr
        values = self._stored.data[: bounds[-1]]
        rows = np.arange(self.n_rows, dtype=np.int32).repeat(np.diff(bounds))
        # Some devices take subnormal cells for zeros, and no cut could part those from the rest.
        order = self.ops.to_host(self.block.values.data != 0).nonzero()[0]
        order = order[values[order].argsort()]
        # Transposing is a stable sort by counting.
        ranked = order, features[order], np.arange(len(order) + 1)
        columns = sparse.csr_array(ranked, (len(order), self.n_features)).tocsc()
        order, used = columns.data, np.diff(columns.indptr).nonzero()[0].astype(np.int32)
        bounds = np.append(columns.indptr[used], len(order)).astype(np.int32)
        return Runs(rows[order], values[order], bounds, used, 0 * used)

    @cached_property
    def _cases(self) -> Cases:
        rows, nodes = (
            move(self.ops, make(self.size, dtype=np.int32)) for make in (np.arange, np.zeros)
        )
        return Cases(rows, None, nodes, self.n_rows)

    def sorted_column(self, feature: int) -> HostArray:
        """Of a feature that is not 0 throughout. It may have a repeated value only once."""
        if self.stays_sparse:
            runs = self._runs_on_host
            run = runs.feature.searchsorted(np.int32(feature))
            stored = runs.values[runs.bounds[run] : runs.bounds[run + 1]]
            return np.insert(stored, stored.searchsorted(0), [0] * (len(stored) < self.n_rows))
        if feature not in self._sorted:
            column = self.ops.to_host(_column(self.ops, self.block.values, feature))
            self._sorted[feature] = np.sort(column[: self.n_rows])
        return self._sorted[feature]

    def codes_at(self, places: HostArray, ranks: HostArray) -> HostArray:
        """The codes, -1 if missing, for ranks of the features at places in `categorical`."""
        codes, starts = self._seen
        return codes[np.where(ranks == MISSING_RANK, -1, starts[places] + ranks)]

    @cached_property
    def _seen(self) -> tuple[HostArray, HostArray]:
        seen = [self.columns.seen[feature] for feature in self.categorical]
        return np.concatenate([*seen, [-1]]), starts_of(np.array([len(codes) for codes in seen]))


def cell_type(ops: Backend, matrix: Matrix) -> DType:
    """float32 where that is exact, as it is for short integers."""
    is_short = getattr(getattr(matrix, "dtype", None), "itemsize", 8) <= 2
    return ops.xp.float32 if is_short else float_type(ops, matrix, "X")


def _may_stay_sparse(ops: Backend, matrix: Matrix) -> bool:
    return (
        sparse.issparse(matrix)
        and max(matrix.nnz, matrix.shape[1]) <= MOST_CASES
        and matrix.nnz < _SPARSE_DENSITY * math.prod(matrix.shape)
        and ops.takes_entries
        and not np.isnan(matrix.data).any()
    )


def _entries(ops: Backend, matrix: Matrix, dtype: DType, size: int) -> Entries:
    bounds = np.pad(matrix.indptr, (0, size - matrix.shape[0]), "edge")
    return entries_on(ops, matrix.data[: matrix.nnz], matrix.indices[: matrix.nnz], bounds, dtype)


def _check_fits(ops: Backend, matrix: Matrix, dtype: np.dtype[Any], stays_sparse: bool) -> None:
    if matrix.shape[0] > MOST_CASES:
        raise ValueError(f"X has {matrix.shape[0]:,} rows; a tree takes at most {MOST_CASES:,}.")
    if stays_sparse:
        form, n_bytes = (
            "sorted",
            ops.coarse(matrix.nnz) * _CELL_BYTES * (2 - ops.fuses(sparse_cuts)),
        )
    else:
        is_copied = not (is_view_on(ops, matrix) and matrix.dtype == dtype)
        cell_bytes = LIST_BYTES + dtype.itemsize * is_copied
        form, n_bytes = "dense and sorted", math.prod(matrix.shape) * cell_bytes
    check_room(ops, n_bytes, f"X, {form} by every column,", "use fewer rows or features")


def check_room(ops: Backend, n_bytes: int, what: str, remedy: str) -> None:
    """A tree cannot work a block at a time, so what exceeds the limit is refused."""
    if limit := chosen_limit():
        bound, remedy = "the memory limit", f"raise that with set_memory_limit, or {remedy}"
    else:
        bound, limit = "the free memory", ops.free_bytes() if n_bytes > _SURELY_FREE else n_bytes
    if n_bytes > limit:
        raise MemoryError(
            f"{what} would take {n_bytes / 1e6:,.1f} MB, which is over {bound} of "
            f"{limit / 1e6:,.1f} MB; {remedy}."
        )


@step
def _column(ops: Backend, values: Array, feature: int) -> Array:
    return values[:, feature]
