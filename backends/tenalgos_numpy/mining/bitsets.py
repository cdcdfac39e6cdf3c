"""Counting itemsets by intersecting rows of bits.

Neighbouring itemsets share their first items, so each prefix is intersected once and kept on a
stack. A prefix that few baskets hold is kept as a list of its words that are not zero.
"""

from typing import NamedTuple

import numpy as np

from tenalgos.core.backend import Backend, HostArray
from tenalgos.core.block import Entries
from tenalgos.kernels.itemsets import WORD_BITS
from tenalgos_numpy import threads
from tenalgos_numpy.jit import compiled, frozen, inline, unsigned
from tenalgos_numpy.simd import (
    aligned,
    aligned_zeros,
    count_ones,
    lane_sum,
    lanes_of,
    load,
    register_zeros,
    store,
)

_WHOLE = -1
_WORDS_PER_BASKET = 4  # with this many or more, a list is quicker than whole vectors


class _Stack(NamedTuple):
    words: HostArray  # (k - 1, words) int64
    places: HostArray  # (k - 1, words) int32, of the words of a list
    sizes: HostArray  # (k - 1,) of a list, or `_WHOLE`


@inline
def _push(stack: _Stack, depth: int, row: HostArray) -> None:
    """Intersect the prefix below `depth`, if any, with a row."""
    words, places, size = stack.words[depth], stack.places[depth], 0
    if depth and stack.sizes[depth - 1] != _WHOLE:
        for i in range(unsigned(stack.sizes[depth - 1])):
            place = places[unsigned(size)] = stack.places[depth - 1, i]
            word = words[unsigned(size)] = stack.words[depth - 1, i] & row[unsigned(place)]
            size += word != 0
        stack.sizes[depth] = size
        return
    ones, below = register_zeros(words), stack.words[max(depth - 1, 0)]
    for at in range(0, len(row), lanes_of(ones)):
        common = load(row, at, ones) & load(below, at, ones) if depth else load(row, at, ones)
        store(words, at, common)
        ones = ones + count_ones(common)
    stack.sizes[depth] = _WHOLE
    if _WORDS_PER_BASKET * lane_sum(ones) <= len(row):
        for at in range(unsigned(len(row))):
            word = words[at]
            words[unsigned(size)], places[unsigned(size)] = word, at
            size += word != 0
        stack.sizes[depth] = size


@inline
def _count(stack: _Stack, row: HostArray) -> int:
    words, places, size = stack.words[-1], stack.places[-1], stack.sizes[-1]
    if size == _WHOLE:
        ones = register_zeros(words)
        for at in range(0, len(row), lanes_of(ones)):
            ones = ones + count_ones(load(row, at, ones) & load(words, at, ones))
        return lane_sum(ones)  # type: ignore[no-any-return]
    total = 0
    for i in range(unsigned(size)):
        total += count_ones(words[i] & row[unsigned(places[i])])
    return total


@compiled
def _count_all(
    bits: HostArray, itemsets: HostArray, start: int, stop: int, stack: _Stack, counts: HostArray
) -> None:
    last = len(itemsets) - 1
    for at in range(start, stop):
        shared = last if at > start else 0
        for depth in range(shared - 1, -1, -1):
            row = itemsets[unsigned(depth)]
            shared = depth if row[unsigned(at)] != row[unsigned(at - 1)] else shared
        for depth in range(shared, last):
            _push(stack, depth, bits[unsigned(itemsets[depth, at])])
        counts[at] = _count(stack, bits[unsigned(itemsets[last, at])])


def support_counts(ops: Backend, bits: HostArray, itemsets: HostArray) -> HostArray:
    (k, n), rows = itemsets.shape, frozen(bits.view(np.int64))
    counts, shape = np.empty(n, np.int32), (k - 1, rows.shape[1])

    def task(some: slice) -> None:
        stack = _Stack(aligned(shape, np.int64), np.empty(shape, np.int32), np.empty(k - 1, int))
        _count_all(rows, frozen(itemsets), some.start, some.stop, stack, counts)

    threads.run(task, threads.ranges(n, 8 * rows.shape[1] + 64 * k))
    return counts


@compiled
def _set_bits(
    items: HostArray, bounds: HostArray, rows: HostArray, start: int, stop: int, bits: HostArray
) -> None:
    for basket in range(start, stop):
        word, bit = unsigned(basket // WORD_BITS), np.uint32(1 << basket % WORD_BITS)
        for at in range(unsigned(bounds[basket]), unsigned(bounds[basket + 1])):
            bits[unsigned(rows[unsigned(items[at])] + 1), word] |= bit


def basket_bits(
    ops: Backend, baskets: Entries, rows: HostArray, n_rows: int, n_words: int
) -> HostArray:
    """The items that are left out go to a spare first row, which saves a branch."""
    bits, (n_baskets,) = aligned_zeros((n_rows + 1, n_words), np.uint32), baskets.shape
    items, bounds, rows = map(frozen, (baskets.columns, baskets.bounds, rows))
    tasks = threads.ranges(n_baskets, 64 * len(baskets.columns) / n_baskets, multiple=512)
    threads.run(lambda some: _set_bits(items, bounds, rows, some.start, some.stop, bits), tasks)
    return bits[1:]
