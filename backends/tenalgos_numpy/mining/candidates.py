"""Counting the pairs of each basket, and joining itemsets."""

import numpy as np

from tenalgos.core.backend import Backend, HostArray
from tenalgos.core.block import Entries
from tenalgos.kernels.itemsets import Level
from tenalgos_numpy import threads
from tenalgos_numpy.jit import compiled, frozen, unsigned


@compiled
def _count_pairs(
    items: HostArray, bounds: HostArray, first: int, start: int, counts: HostArray
) -> None:
    """The rows of `counts` are the items from `first` on, and its columns those from `start`."""
    stop = first + len(counts)
    counts[:] = 0
    for basket in range(unsigned(len(bounds) - 1)):
        end = unsigned(bounds[basket + unsigned(1)])
        for at in range(unsigned(bounds[basket]), end):
            if items[at] >= stop:
                break
            if items[at] >= first:
                row = counts[unsigned(items[at] - first)]
                for later in range(at + unsigned(1), end):
                    row[unsigned(items[later] - start)] += 1


def pair_counts(
    ops: Backend, baskets: Entries, start: int, *, n_rows: int, width: int
) -> HostArray:
    counts = np.empty((n_rows, width), np.int32)
    items, bounds = frozen(baskets.columns), frozen(baskets.bounds)
    # Every task reads all the baskets, so there is no more than one for each thread.
    n_tasks = min(len(threads.ranges(len(items), 64)), threads.thread_count())
    threads.run(
        lambda some: _count_pairs(items, bounds, start + some.start, start, counts[some]),
        threads.even_ranges(n_rows, n_tasks),
    )
    return counts


@compiled
def _join(
    level: Level, firsts: HostArray, start: int, stop: int, cursors: HostArray, joined: Level
) -> int:
    """An itemset's later siblings ascend, so one walk finds each kind of subset for them all."""
    (items, subsets), k, count = level, len(level.items), unsigned(0)
    lasts, one = items[k - 1], unsigned(1)
    for first in range(unsigned(start), unsigned(stop)):
        end = unsigned(firsts[subsets[k - 1, first] + 1])
        for j in range(unsigned(k - 1 if first + one < end else 0)):
            prefix = unsigned(subsets[j, first])
            cursors[j, 0], cursors[j, 1] = firsts[prefix], firsts[prefix + one]
        for second in range(first + one, end):
            last, is_kept = lasts[second], True
            for j in range(unsigned(k - 1)):
                at, limit = cursors[j, 0], cursors[j, 1]
                while at < limit and lasts[at] < last:
                    at += one
                is_kept = at < limit and lasts[at] == last
                cursors[j, 0] = at + unsigned(is_kept)
                if not is_kept:
                    break
                joined.subsets[j, count], joined.items[j, count] = at, items[j, first]
            if is_kept:
                joined.subsets[k - 1, count], joined.items[k - 1, count] = second, lasts[first]
                joined.subsets[k, count], joined.items[k, count] = first, last
                count += one
    return int(count)


def join(ops: Backend, level: Level, firsts: HostArray, start: int, stop: int) -> Level:
    k, level = len(level.items), Level(*map(frozen, level))

    def task(some: slice) -> HostArray:
        first, end = start + some.start, start + some.stop
        most = int(level.later_siblings(firsts, first, end).sum())
        tables, cursors = np.empty((2, k + 1, most), np.int32), np.empty((k, 2), np.uint64)
        return tables[:, :, : _join(level, frozen(firsts), first, end, cursors, Level(*tables))]

    return Level(*np.concatenate(threads.run(task, threads.ranges(stop - start, 256 * k)), axis=2))
