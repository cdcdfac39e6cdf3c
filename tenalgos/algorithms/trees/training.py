"""A tree's training data on the device, which boosting uses again for every round."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from tenalgos.algorithms.trees.columns import Columns
from tenalgos.algorithms.trees.segments import starts_of
from tenalgos.core.backend import Array, Backend, DType, HostArray, step
from tenalgos.core.block import Block
from tenalgos.core.estimator import Call
from tenalgos.core.matrix import Matrix, dense, float_type, is_sparse, take_rows
from tenalgos.core.memory import Budget, Scratch, check_result_fits, within_limit
from tenalgos.core.selection import backend_holding
from tenalgos.core.survey import survey
from tenalgos.core.transfer import host_dtype, load, move
from tenalgos.kernels.cases import MISSING_RANK, Cases, Lists, sort_columns

MOST_CASES = 2**31 - 2
LIST_BYTES = 8  # for each case and feature


class Training:
    """The rows that have weight, whole on one device.

    Args:
        targets: (outputs, n) as kernels take them, on the host.
        widths: The number of classes of each output; empty for regression.
        counted: The rows that have weight, or None for all.

    Attributes:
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
        self._counted, dtype = counted, cell_type(ops, matrix)
        _check_fits(matrix, host_dtype(dtype, ops.xp).itemsize)
        whole = dense(backend_holding(matrix).sliceable(matrix), host_dtype(dtype, ops.xp))
        self.block = self._checked(whole, dtype, self.size if counted is None else self.n_given)
        if counted is not None:
            self.block = self._checked(take_rows(whole, counted), dtype, self.size)
            targets = targets[:, counted]
        padded = (
            np.pad(targets, ((0, 0), (0, self.size - self.n_rows)))
            if self.size > self.n_rows
            else targets
        )
        self.targets = move(ops, padded, ops.xp.int32 if widths else ops.wide)
        self._lists: Lists | None = None
        self._sorted: dict[int, HostArray] = {}

        self.categorical = np.array(sorted(columns.categorical), np.int32)
        self.n_categories = np.zeros(self.n_features, int)
        self.n_categories[self.categorical] = [
            len(columns.categorical[f].categories) for f in self.categorical
        ]
        self.is_numeric = np.ones(self.n_features, bool)
        self.is_numeric[self.categorical] = False

    def _checked(self, array: Array, dtype: DType, size: int) -> Block:
        scratch = Scratch(Budget(n_rows=array.shape[0]))
        block = Block(load(self.ops, array, dtype, size), None, array.shape[0], 0, scratch)
        self.has_missing = survey(self.ops, block, any_size=True).has_missing
        return block

    def per_row(self, numbers: HostArray) -> Array:
        """Wide numbers on the device, from one for each row that was given."""
        counted = numbers if self._counted is None else numbers[self._counted]
        return load(self.ops, counted, self.ops.wide, self.size)

    def root(self, weights: Array | None) -> tuple[Cases, Lists]:
        lists = self._lists or sort_columns(self.ops, self.block.values, self.n_rows)
        self._lists = lists if self.is_shared else None
        return self._cases._replace(weights=weights), lists

    @cached_property
    def _cases(self) -> Cases:
        rows, nodes = (
            move(self.ops, make(self.size, dtype=np.int32)) for make in (np.arange, np.zeros)
        )
        return Cases(rows, None, nodes, self.n_rows)

    def sorted_column(self, feature: int) -> HostArray:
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


def _check_fits(matrix: Matrix, itemsize: int) -> None:
    n_bytes = math.prod(matrix.shape) * (itemsize + LIST_BYTES)
    if matrix.shape[0] > MOST_CASES:
        raise ValueError(f"X has {matrix.shape[0]:,} rows; a tree takes at most {MOST_CASES:,}.")
    check_result_fits(n_bytes, "X, dense and sorted by every column,", "use fewer rows or features")
    if is_sparse(matrix) and within_limit(n_bytes, share=1) < n_bytes:
        raise MemoryError(
            f"A tree needs X dense and sorted, {n_bytes / 1e6:,.0f} MB, which is over the memory "
            "limit; raise it with set_memory_limit, or use fewer features."
        )


@step
def _column(ops: Backend, values: Array, feature: int) -> Array:
    return values[:, feature]
