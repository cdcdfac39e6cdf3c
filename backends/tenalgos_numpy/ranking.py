"""The k least (key, row) pairs seen so far, with the worst of them first.

A short ranking is kept sorted, by vector shifts with no branch to mispredict. A long one is a heap.
"""

import math
from typing import Any

import numpy as np

from tenalgos.core.backend import HostArray
from tenalgos.kernels.nearest import Neighbors
from tenalgos_numpy.jit import inline, signed, unsigned
from tenalgos_numpy.simd import ROW_LANES, aligned, load, row_zeros, shift_in, store, where

NO_ROW = np.int32(2**31 - 1)  # loses every tie
_LONGEST_SORTED = 64


def new_rankings(count: int, k: int) -> tuple[HostArray, HostArray]:
    """Keys and rows for `count` rankings, each with room after it for whole vectors."""
    width = (k // ROW_LANES + 1) * ROW_LANES
    return aligned((count, width), np.float64), aligned((count, width), np.int32)


def new_result(n_queries: int, k: int) -> Neighbors:
    return Neighbors(np.empty((n_queries, k)), np.empty((n_queries, k), np.int64))


@inline
def precedes(key: Any, row: Any, other_key: Any, other_row: Any) -> Any:
    return (key < other_key) | ((key == other_key) & (row < other_row))


@inline
def clear(keys: HostArray, rows: HostArray, k: int, limit: float) -> None:
    """Start a ranking that admits keys up to `limit`."""
    for i in range(len(keys)):
        keys[i], rows[i] = limit if i < k else -math.inf, NO_ROW


@inline
def offer(keys: HostArray, rows: HostArray, k: int, key: float, row: int) -> None:
    if k <= _LONGEST_SORTED:
        _insert_sorted(keys, rows, k, key, row)
    elif precedes(key, row, keys[0], rows[0]):
        _replace_top(keys, rows, k, key, row)


@inline
def _insert_sorted(keys: HostArray, rows: HostArray, k: int, key: float, row: int) -> None:
    at, is_last = 0, False
    while not is_last:
        end = unsigned(min(at + ROW_LANES, k))
        own_keys, own_rows = load(keys, at, row_zeros()), load(rows, at, row_zeros())
        next_keys, next_rows = shift_in(own_keys, keys[end]), shift_in(own_rows, rows[end])
        beats_own = precedes(key, row, own_keys, own_rows)
        beats_next = precedes(key, row, next_keys, next_rows)
        store(keys, at, where(beats_next, next_keys, where(beats_own, key, own_keys)))
        store(rows, at, where(beats_next, next_rows, where(beats_own, row, own_rows)))
        at, is_last = at + ROW_LANES, at + ROW_LANES >= k or key > keys[end]


@inline
def _replace_top(keys: HostArray, rows: HostArray, size: int, key: float, row: int) -> None:
    one, end = unsigned(1), unsigned(size)
    at, child = unsigned(0), one
    while child < end:
        sibling = min(child + one, end - one)
        child += unsigned(precedes(keys[child], rows[child], keys[sibling], rows[sibling]))
        if not precedes(key, row, keys[child], rows[child]):
            break
        keys[at], rows[at] = keys[child], rows[child]
        at, child = child, child + child + one
    keys[at], rows[at] = key, row


@inline
def finish(keys: HostArray, rows: HostArray, found: Neighbors, j: int, first_row: int) -> None:
    """Write the ranking as row j of `found`, best first, numbered within the whole input."""
    k = found.keys.shape[1]
    for place in range(k - 1, -1, -1):
        worst = k - 1 - place if k <= _LONGEST_SORTED else 0
        is_filled = rows[worst] != NO_ROW
        found.keys[j, place] = keys[worst] if is_filled else math.inf
        found.rows[j, place] = first_row + rows[worst] * is_filled
        if k > _LONGEST_SORTED:
            _replace_top(keys, rows, place, keys[place], signed(rows[place]))
