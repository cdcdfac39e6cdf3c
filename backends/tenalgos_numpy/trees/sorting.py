"""Sorting each column once.

NumPy sorts integers several times faster than it finds an order. So each row's number replaces the
last bits of its value, and the few values that only those bits told apart are put right afterwards.
"""

import numpy as np

from tenalgos.core.backend import Backend, HostArray
from tenalgos.kernels.cases import MISSING_RANK, Lists
from tenalgos_numpy import threads
from tenalgos_numpy.jit import compiled, frozen, signed, unsigned
from tenalgos_numpy.simd import prefetch

_MOST_TOGETHER = 8  # columns that are copied out in one pass over the rows
_AHEAD = 64  # rows
_HIGHEST = 2**63 - 1


def sort_columns(ops: Backend, values: HostArray, n_rows: int) -> Lists:
    values, n_features = frozen(values), values.shape[1]
    lists = Lists(*np.empty((2, n_features, n_rows), np.int32))
    together = min(max(n_features // (4 * threads.thread_count()), 1), _MOST_TOGETHER)
    mask = (1 << n_rows.bit_length()) - 1

    def task(some: slice) -> None:
        columns, keys = np.empty((together, n_rows), values.dtype), np.empty(n_rows, np.int64)
        as_floats = keys.view(np.float64)
        for f in range(some.start, some.stop):
            threads.stop_if_abandoned()
            if (f - some.start) % together == 0:
                _copy_columns(values, f, columns[: some.stop - f])
            column, own = columns[(f - some.start) % together], (lists.cases[f], lists.ranks[f])
            _make_keys(column, mask, as_floats, keys)
            keys.sort()
            if not _rank(column, keys, mask, as_floats, *own):
                _rank(column, np.argsort(column, kind="stable"), mask, as_floats, *own)

    threads.run(task, threads.ranges(n_features, 256 * n_rows, multiple=together))
    return lists


@compiled
def _copy_columns(values: HostArray, first: int, columns: HostArray) -> None:
    for row in range(unsigned(0), unsigned(len(values))):
        prefetch(values, (min(signed(row) + _AHEAD, len(values) - 1), first))
        for i in range(unsigned(0), unsigned(len(columns))):
            columns[i, row] = values[row, unsigned(first) + i]


@compiled
def _make_keys(column: HostArray, mask: int, as_floats: HostArray, keys: HostArray) -> None:
    for row in range(len(column)):
        as_floats[row] = column[row] + 0.0  # -0.0 becomes 0.0
    for row in range(len(column)):
        ordered = keys[row] ^ ((keys[row] >> 63) & _HIGHEST)
        keys[row] = (_HIGHEST if np.isnan(column[row]) else ordered) & ~mask | row


@compiled
def _rank(
    column: HostArray,
    keys: HostArray,
    mask: int,
    ordered: HostArray,
    cases: HostArray,
    ranks: HostArray,
) -> bool:
    """False if the keys are too far from the values' order. `ordered` may overwrite them."""
    allowance = 4 * len(column)
    for i in range(unsigned(0), unsigned(len(column))):
        cases[i] = keys[i] & mask
    for i in range(unsigned(0), unsigned(len(column))):
        ordered[i] = column[unsigned(cases[i])]
    for i in range(1, len(column)):
        at = i
        while at > 0 and ordered[unsigned(at - 1)] > ordered[unsigned(at)]:
            ordered[at - 1], ordered[at] = ordered[at], ordered[at - 1]
            cases[at - 1], cases[at] = cases[at], cases[at - 1]
            at, allowance = at - 1, allowance - 1
        if allowance < 0:
            return False
    rank, before = 0, ordered[0]
    for i in range(unsigned(0), unsigned(len(column))):
        rank, before = rank + (ordered[i] > before), ordered[i]
        ranks[i] = MISSING_RANK if np.isnan(before) else rank
    return True
