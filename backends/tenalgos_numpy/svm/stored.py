"""Kernel values that are read from a table: a precomputed kernel, or cached rows."""

import numpy as np

from tenalgos.core.backend import Backend, HostArray
from tenalgos_numpy import simd, threads
from tenalgos_numpy.jit import compiled, frozen, inline, unsigned

_READ_WORK = 64  # multiply-adds that take as long as one scattered read


def stored_matrices(ops: Backend, table: HostArray, left: HostArray, right: HostArray) -> HostArray:
    table, left, right = (frozen(ops.contiguous(array)) for array in (table, left, right))
    values = simd.aligned((*left.shape, right.shape[1]), table.dtype)
    threads.run(
        lambda some: _gather(table, left, right, some.start, some.stop, values),
        threads.ranges(left.size, 2 * _READ_WORK * right.shape[1], multiple=1),
    )
    return values


@compiled
def _gather(
    table: HostArray, left: HostArray, right: HostArray, start: int, stop: int, values: HostArray
) -> None:
    for number in range(start, stop):
        p, i = divmod(number, left.shape[1])
        row = table[left[p, i]]
        for j in range(right.shape[1]):
            values[p, i, j] = row[unsigned(right[p, j])]


def stored_sums(
    ops: Backend, table: HostArray, members: HostArray, probes: HostArray, weights: HostArray
) -> HostArray:
    table, members, probes, weights = (
        frozen(ops.contiguous(array)) for array in (table, members, probes, weights)
    )
    sums, n_terms = np.zeros(members.shape), int(np.count_nonzero(weights)) // len(members)

    def task(some: slice) -> None:
        seats = np.zeros(probes.shape[1], np.int64)
        _add_rows(table, members, probes, weights, some.start, some.stop, seats, sums)

    threads.run(task, threads.ranges(members.size, _READ_WORK * n_terms))
    return sums


@compiled
def _add_rows(
    table: HostArray,
    members: HostArray,
    probes: HostArray,
    weights: HostArray,
    start: int,
    stop: int,
    seats: HostArray,
    sums: HostArray,
) -> None:
    """For the members from `start` to `stop`, counted through all the problems."""
    width = members.shape[1]
    for p in range(start // width, (stop + width - 1) // width):
        first, last = unsigned(max(start - p * width, 0)), unsigned(min(stop - p * width, width))
        count = 0
        for j in range(len(seats)):
            seats[count] = j
            count += weights[p, j] != 0
        for j in range(0, count, 4):  # rows that are read together share a pass over the sums
            (a, wa), (b, wb), (c, wc), (d, wd) = (
                _term(table, probes[p], weights[p], seats[:count], j),
                _term(table, probes[p], weights[p], seats[:count], j + 1),
                _term(table, probes[p], weights[p], seats[:count], j + 2),
                _term(table, probes[p], weights[p], seats[:count], j + 3),
            )
            for i in range(first, last):
                at = unsigned(np.uint32(members[p, i]))
                sums[p, i] += (wa * a[at] + wb * b[at]) + (wc * c[at] + wd * d[at])


@inline
def _term(
    table: HostArray, probes: HostArray, weights: HostArray, seats: HostArray, j: int
) -> tuple[HostArray, float]:
    """The row and the weight of the j-th seat. Past the end, the last row with no weight."""
    seat = seats[min(j, len(seats) - 1)]
    return table[probes[seat]], weights[seat] if j < len(seats) else 0.0
