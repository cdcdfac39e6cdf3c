"""Three ways to serve a kernel matrix: computed as needed, given whole, and through a cache."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tenalgos.algorithms.svm.solver import SMALLEST_SET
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


class ComputedGram(NamedTuple):
    """With few features, a value is quicker to compute than to fetch from memory."""

    ops: Backend
    X: Array
    shape: Shape
    form: Form
    most_rows: int = _UNLIMITED

    def between(self, left: Array, right: Array) -> Array:
        return kernel_matrices(self.ops, self.X, left, right, self.shape, form=self.form)

    def matrices(self, rows: Array) -> Array:
        return self.between(rows, rows)

    def sums(self, members: Array, probes: Array, weights: Array) -> Array:
        return kernel_sums(self.ops, self.X, members, probes, weights, self.shape, form=self.form)


class StoredGram(NamedTuple):
    ops: Backend
    table: Array
    most_rows: int = _UNLIMITED

    def matrices(self, rows: Array) -> Array:
        return stored_matrices(self.ops, self.table, rows, rows)

    def sums(self, members: Array, probes: Array, weights: Array) -> Array:
        return stored_sums(self.ops, self.table, members, probes, weights)


class CachedGram:
    """Whole rows, shared by all the problems of a batch. The least recently used make way.

    Args:
        compute: (count, width) values of the rows with the given numbers.
        at_once: The most rows to ask it for.
    """

    def __init__(
        self,
        ops: Backend,
        compute: Callable[[HostArray], Array],
        width: int,
        dtype: DType,
        cache_bytes: int,
        at_once: int,
    ) -> None:
        row_bytes = width * ops.xp.finfo(dtype).bits // 8
        self.most_rows = max(min(cache_bytes // row_bytes, 2 * width), SMALLEST_SET)
        n_slots = min(self.most_rows, width)
        self._ops, self._compute, self._at_once = ops, compute, min(at_once, n_slots)
        self._table = ops.empty((n_slots, width), dtype)
        self._slot_of = np.full(width + 1, -1, np.int32)
        self._row_in = np.full(n_slots, width)
        self._last_used, self._clock = np.zeros(n_slots, np.int64), 0

    def matrices(self, rows: Array) -> Array:
        slots = self._fetch(rows)
        return stored_matrices(self._ops, self._table, slots, rows)

    def sums(self, members: Array, probes: Array, weights: Array) -> Array:
        (n_slots, width), (n_problems, n_probes) = self._table.shape, probes.shape
        at_once = n_probes if n_slots == width else n_slots // n_problems

        def of_columns(start: int) -> Array:
            some = slice(start, min(start + at_once, n_probes))
            slots = self._fetch(probes[:, some])
            return stored_sums(self._ops, self._table, members, slots, weights[:, some])

        return sum(map(of_columns, range(at_once, n_probes, at_once)), of_columns(0))

    def _fetch(self, rows: Array) -> Array:
        """The slots of the rows, which all have to fit at once."""
        ops, wanted = self._ops, self._ops.to_host(rows)
        self._clock += 1
        found = self._slot_of[wanted]
        self._last_used[found[found >= 0]] = self._clock
        if found.min() >= 0:
            return move(ops, found)
        missing = np.unique(wanted[found < 0])
        slots = np.argsort(self._last_used, kind="stable")[: len(missing)]
        self._slot_of[self._row_in[slots]] = -1
        self._slot_of[missing], self._row_in[slots] = slots, missing
        self._last_used[slots] = self._clock
        for start in range(0, len(missing), self._at_once):
            some = missing[start : start + self._at_once]
            some = np.resize(some, self._at_once) if ops.compiles_each_shape else some
            places = move(ops, self._slot_of[some])
            self._table = put_rows(ops, self._table, places, self._compute(some))
        return move(ops, self._slot_of[wanted])
