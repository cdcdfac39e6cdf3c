"""Three ways to serve a kernel matrix: computed as needed, given whole, and through a cache."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from tenalgos.algorithms.svm.places import looked_up
from tenalgos.algorithms.svm.sizes import SMALLEST_SET
from tenalgos.core.backend import Array, Backend, DType, HostArray
from tenalgos.core.transfer import move
from tenalgos.kernels.primitives import put_rows
from tenalgos.kernels.similarity import (
    Form,
    Shape,
    kernel_matrices,
    kernel_sums,
    stored_matrices,
    stored_sums,
)

_UNLIMITED = 2**30


class Gram(Protocol):
    """The kernel matrix of some rows, served in parts. Arguments are int32 row numbers."""

    @property
    def most_rows(self) -> int:
        """The largest working set that it can serve."""

    def focus(self, members: Array) -> None:
        """Until the next call, only values against these rows are asked for."""

    def matrices(self, rows: Array) -> Array:
        """(problems, size, size) values among each problem's rows."""

    def sums(self, members: Array, probes: Array, weights: Array) -> Array:
        """As `kernel_sums`."""


class RowMaker(NamedTuple):
    rows: Callable[[HostArray], Array]  # from row numbers to their values against some columns
    at_once: int  # the most rows to ask for


class ComputedGram(NamedTuple):
    """With few features, a value is quicker to compute than to fetch from memory."""

    ops: Backend
    X: Array
    shape: Shape
    form: Form
    most_rows: int = _UNLIMITED

    def between(self, left: Array, right: Array) -> Array:
        return kernel_matrices(self.ops, self.X, left, right, self.shape, form=self.form)

    def focus(self, members: Array) -> None:
        pass

    def matrices(self, rows: Array) -> Array:
        return self.between(rows, rows)

    def sums(self, members: Array, probes: Array, weights: Array) -> Array:
        return kernel_sums(self.ops, self.X, members, probes, weights, self.shape, form=self.form)


class StoredGram(NamedTuple):
    ops: Backend
    table: Array
    most_rows: int = _UNLIMITED

    def focus(self, members: Array) -> None:
        pass

    def matrices(self, rows: Array) -> Array:
        return stored_matrices(self.ops, self.table, rows, rows)

    def sums(self, members: Array, probes: Array, weights: Array) -> Array:
        return stored_sums(self.ops, self.table, members, probes, weights)


class CachedGram:
    """Rows of values, shared by all the problems of a batch. The least recently used make way.

    If the whole matrix does not fit, the batch is one problem, and the rows may span only the
    members in focus; so more of them fit as the problem shrinks.

    Args:
        against: From the numbers of some columns to the function that computes rows of them.
        n_rows: Rows and columns are numbered below this.
    """

    def __init__(
        self,
        ops: Backend,
        against: Callable[[HostArray], RowMaker],
        n_rows: int,
        dtype: DType,
        cache_bytes: int,
    ) -> None:
        self._ops, self._against, self._n_rows, self._dtype = ops, against, n_rows, dtype
        self._n_cells = cache_bytes * 8 // ops.xp.finfo(dtype).bits
        self._holds_all = ops.padded(n_rows) ** 2 <= self._n_cells
        self._focus: Array | None = None
        self._rows: _CachedRows | None = None
        self.most_rows = _UNLIMITED if self._holds_all else self._n_slots(ops.padded(n_rows))

    def focus(self, members: Array) -> None:
        # Whole rows serve any members. Narrower ones pay only if these would overflow the slots.
        would_overflow = self.most_rows < members.shape[1] < self._n_rows
        is_whole = self._rows is not None and self._rows.spans_all
        if not self._holds_all and (would_overflow or not is_whole):
            self._focus, self._rows = members, None

    def matrices(self, rows: Array) -> Array:
        cache = self._cache()
        slots = cache.fetch(rows)
        return stored_matrices(self._ops, cache.table, slots, cache.columns(rows))

    def sums(self, members: Array, probes: Array, weights: Array) -> Array:
        cache, n_probes = self._cache(), probes.shape[1]
        columns, at_once = cache.columns(members), cache.table.shape[0]

        def of_probes(start: int) -> Array:
            some = slice(start, min(start + at_once, n_probes))
            slots = cache.fetch(probes[:, some])
            return stored_sums(self._ops, cache.table, columns, slots, weights[:, some])

        return sum(map(of_probes, range(at_once, n_probes, at_once)), of_probes(0))

    def _n_slots(self, width: int) -> int:
        return max(min(self._n_cells // width, self._ops.padded(self._n_rows)), SMALLEST_SET)

    def _cache(self) -> "_CachedRows":
        if self._rows is None:
            ops, focus = self._ops, self._focus
            columns = np.arange(self._n_rows) if focus is None else np.unique(ops.to_host(focus))
            width = ops.padded(len(columns)) if focus is None else focus.shape[1]
            width = min(width, ops.padded(self._n_rows))
            table = ops.empty((self._n_slots(width), width), self._dtype)
            make = self._against(np.resize(columns, width))
            self._rows = _CachedRows(ops, make, columns, self._n_rows, table)
        return self._rows


class _CachedRows:
    def __init__(
        self, ops: Backend, make: RowMaker, columns: HostArray, n_rows: int, table: Array
    ) -> None:
        self._ops, self._make, self.table = ops, make, table
        self.spans_all = len(columns) == n_rows
        column_of = np.zeros(ops.padded(n_rows), np.int32)
        column_of[columns] = np.arange(len(columns))
        self._column_of = move(ops, column_of)
        self._slot_of = np.full(n_rows + 1, -1, np.int32)
        self._row_in = np.full(table.shape[0], n_rows)
        self._last_used, self._clock = np.zeros(table.shape[0], np.int64), 0

    def columns(self, members: Array) -> Array:
        return looked_up(self._ops, self._column_of, members)

    def fetch(self, rows: Array) -> Array:
        """The slots of the rows, which all have to fit at once."""
        wanted = self._ops.to_host(rows)
        self._clock += 1
        found = self._slot_of[wanted]
        self._last_used[found[found >= 0]] = self._clock
        if found.min() < 0:
            self._admit(np.unique(wanted[found < 0]))
        return move(self._ops, self._slot_of[wanted])

    def _admit(self, missing: HostArray) -> None:
        ops, n_slots = self._ops, self.table.shape[0]
        slots = np.argsort(self._last_used, kind="stable")[: len(missing)]
        self._slot_of[self._row_in[slots]] = -1
        self._slot_of[missing], self._row_in[slots] = slots, missing
        self._last_used[slots] = self._clock
        at_once = min(self._make.at_once, n_slots)
        for start in range(0, len(missing), at_once):
            some = missing[start : start + at_once]
            some = np.resize(some, at_once) if ops.compiles_each_shape else some
            places = move(ops, self._slot_of[some])
            self.table = put_rows(ops, self.table, places, self._make.rows(some))
