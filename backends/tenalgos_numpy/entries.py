"""Sums and scores of sparse rows."""

import numpy as np

from tenalgos.core.backend import Backend, HostArray
from tenalgos.core.block import Entries
from tenalgos.kernels.classes import Linear
from tenalgos_numpy import threads
from tenalgos_numpy.jit import compiled, frozen, inline, unsigned
from tenalgos_numpy.rowwise import factor_at, optional
from tenalgos_numpy.simd import (
    Vector,
    fma,
    lanes_of,
    load_part,
    panel_zeros,
    prefetch,
    register_zeros,
    store_part,
)

_AHEAD = 16  # entries


def _frozen(entries: Entries) -> Entries:
    return Entries(*map(frozen, entries))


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
    """One row against the classes from `first` on."""
    data, columns, bounds = entries
    total, last = like, unsigned(len(columns) - 1)
    for at in range(unsigned(bounds[row]), unsigned(bounds[row + 1])):
        prefetch(linear.coefficients, (columns[min(at + unsigned(_AHEAD), last)], first))
        total = fma(load_part(linear.coefficients, (columns[at], first), like), data[at], total)
    store_part(joint, (row, first), total + load_part(linear.offsets, first, like))


@inline
def _score_two(entries: Entries, row: int, linear: Linear, joint: HostArray) -> None:
    """One row against one or two classes, for which a masked load would take the longest."""
    (data, columns, bounds), last = entries, unsigned(joint.shape[1] - 1)
    first = second = 0.0
    for at in range(unsigned(bounds[row]), unsigned(bounds[row + 1])):
        coefficients = linear.coefficients[unsigned(columns[at])]
        first, second = first + coefficients[0] * data[at], second + coefficients[last] * data[at]
    joint[row, 0], joint[row, last] = first + linear.offsets[0], second + linear.offsets[last]


@compiled
def _scores(entries: Entries, linear: Linear, start: int, stop: int, joint: HostArray) -> None:
    few, many, k = register_zeros(joint), panel_zeros(joint), joint.shape[1]
    for row in range(start, stop):
        if k <= 2:
            _score_two(entries, row, linear, joint)
        elif k <= lanes_of(few):
            _score(entries, row, linear, 0, few, joint)
        else:
            for first in range(0, k, lanes_of(many)):
                _score(entries, row, linear, first, many, joint)


def sparse_scores(ops: Backend, entries: Entries, linear: Linear) -> HostArray:
    (n_rows,), k = entries.shape, len(linear.offsets)
    entries, linear, joint = _frozen(entries), Linear(*map(frozen, linear)), np.empty((n_rows, k))
    threads.run(
        lambda some: _scores(entries, linear, some.start, some.stop, joint),
        threads.ranges(n_rows, (len(entries.data) / n_rows + 1) * (32 + 4 * k)),
    )
    return joint
