"""Sums and scores of sparse rows."""

import numpy as np

from tenalgos.core.backend import Backend, HostArray
from tenalgos.core.block import Entries
from tenalgos.kernels.classes import Linear
from tenalgos_numpy import threads
from tenalgos_numpy.jit import compiled, frozen, inline, unsigned
from tenalgos_numpy.rowwise import factor_at, optional
from tenalgos_numpy.simd import Vector, fma, lanes_of, load, prefetch, store, wide_zeros

_AHEAD, _ROWS_AHEAD = 16, 8  # entries, and rows
_CACHED_ENTRIES = 2**20
_LINE = 8  # float64 cells in a cache line
_one, _two, _four, _eight, _sixteen = map(wide_zeros, (1, 2, 4, 8, 16))


def _frozen(entries: Entries) -> Entries:
    return Entries(*map(frozen, entries))


@inline
def prefetch_entries(entries: Entries, row: int) -> None:
    if len(entries.data) > _CACHED_ENTRIES:
        for at in range(entries.bounds[unsigned(row)], entries.bounds[unsigned(row + 1)], _LINE):
            prefetch(entries.columns, at)
            prefetch(entries.data, at)


@compiled
def _has_repeats(columns: HostArray, bounds: HostArray, last_rows: HostArray) -> bool:
    found = False
    for row in range(1, len(bounds)):
        for at in range(unsigned(bounds[row - 1]), unsigned(bounds[row])):
            found |= last_rows[unsigned(columns[at])] == row
            last_rows[unsigned(columns[at])] = row
    return found


def has_repeats(ops: Backend, entries: Entries, *, d: int) -> bool:
    (_, columns, bounds), (n_rows,) = _frozen(entries), entries.shape

    def task(some: slice) -> bool:
        return _has_repeats(columns, bounds[some.start : some.stop + 1], np.zeros(d, np.int32))

    return any(threads.run(task, threads.ranges(n_rows, 32 * len(columns) / n_rows)))


@compiled
def _add_classes(
    entries: Entries, weights: HostArray, labels: HostArray, first: int, sums: HostArray
) -> None:
    """Add the rows of the classes from `first` on, as many as `sums` has rows."""
    data, columns, bounds = entries
    for row in range(len(labels)):
        coming = min(row + _ROWS_AHEAD, len(labels) - 1)
        if first <= labels[coming] < first + len(sums):
            prefetch_entries(entries, coming)
        if first <= labels[row] < first + len(sums):
            weight, target = factor_at(weights, row), sums[labels[row] - first]
            for at in range(unsigned(bounds[row]), unsigned(bounds[row + 1])):
                target[unsigned(columns[at])] += weight * data[at]


def sparse_class_sums(
    ops: Backend, entries: Entries, weights: HostArray | None, labels: HostArray, *, k: int, d: int
) -> HostArray:
    """Tasks take classes, not rows: the table may be larger than the input, so there is one."""
    arguments, sums = (_frozen(entries), optional(weights), frozen(labels)), np.zeros((k, d))
    threads.run(
        lambda some: _add_classes(*arguments, some.start, sums[some]),
        threads.ranges(k, 32 * len(entries.data) / k, multiple=1),
    )
    return sums


@inline
def _score(
    entries: Entries, row: int, linear: Linear, first: int, like: Vector, joint: HostArray
) -> None:
    """One row against two vectors of classes. They overlap at the end, since masks are slow."""
    (data, columns, bounds), table, width = entries, linear.coefficients, lanes_of(like)
    low = unsigned(min(first, joint.shape[1] - width))
    high, last = unsigned(min(first + width, joint.shape[1] - width)), unsigned(len(columns) - 1)
    left = right = like
    for at in range(unsigned(bounds[row]), unsigned(bounds[row + 1])):
        coming, column = unsigned(columns[min(at + unsigned(_AHEAD), last)]), unsigned(columns[at])
        for line in range(0, width * (width > 2), _LINE):
            prefetch(table, (coming, low + unsigned(line)))
            prefetch(table, (coming, high + unsigned(width - 1 - line)))
        left = fma(load(table, (column, low), like), data[at], left)
        right = fma(load(table, (column, high), like), data[at], right)
    store(joint, (row, low), left + load(linear.offsets, low, like))
    store(joint, (row, high), right + load(linear.offsets, high, like))


@compiled
def _scores(entries: Entries, linear: Linear, start: int, stop: int, joint: HostArray) -> None:
    k = joint.shape[1]
    for row in range(start, stop):
        if k <= 2:
            _score(entries, row, linear, 0, _one(), joint)
        elif k <= 4:
            _score(entries, row, linear, 0, _two(), joint)
        elif k <= 8:
            _score(entries, row, linear, 0, _four(), joint)
        elif k <= 16:
            _score(entries, row, linear, 0, _eight(), joint)
        else:
            for first in range(0, k, 32):
                _score(entries, row, linear, first, _sixteen(), joint)


def sparse_scores(ops: Backend, entries: Entries, linear: Linear) -> HostArray:
    (n_rows,), k = entries.shape, len(linear.offsets)
    entries, linear, joint = _frozen(entries), Linear(*map(frozen, linear)), np.empty((n_rows, k))
    threads.run(
        lambda some: _scores(entries, linear, some.start, some.stop, joint),
        threads.ranges(n_rows, (len(entries.data) / n_rows + 1) * (32 + 4 * k)),
    )
    return joint
