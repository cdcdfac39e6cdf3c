"""Joining itemsets, and counting the baskets that hold them. Items are int32 codes.

Joining and packing give arrays whose sizes depend on the data, so they run on the host.
"""

from typing import NamedTuple

import numpy as np

from tenalgos.core.backend import Array, Backend, HostArray, kernel, step
from tenalgos.core.block import Entries, row_of_each
from tenalgos.kernels.primitives import scatter_add

WORD_BITS = 32
LINE_WORDS = 16  # a row of bits is whole cache lines


class Level(NamedTuple):
    """Itemsets of k items in lexicographic order, one in each column, on the host."""

    items: HostArray  # (k, n) int32, ascending down each column
    subsets: HostArray  # (k, n) int32: the itemset without that item, as a column of the last level

    @property
    def prefixes(self) -> HostArray:
        """(n,) ascending."""
        return self.subsets[-1]  # type: ignore[no-any-return]

    def later_siblings(self, firsts: HostArray, start: int, stop: int) -> HostArray:
        """How many later itemsets have the prefix of each; `firsts` is as `join` takes it."""
        ends: HostArray = firsts[1:].take(self.prefixes[start:stop])
        return ends - np.arange(start + 1, stop + 1)

    def at(self, columns: HostArray) -> "Level":
        return Level(*(table.take(columns, axis=1, mode="clip") for table in self))


def find(level: Level, prefixes: HostArray, items: HostArray) -> HostArray:
    """The column of each prefix with one more item, or -1."""
    keys, wanted = (
        high.astype(np.int64) << 32 | low
        for high, low in ((level.prefixes, level.items[-1]), (prefixes, items))
    )
    places = np.minimum(keys.searchsorted(wanted), len(keys) - 1)
    return np.where(keys[places] == wanted, places, -1).astype(np.int32)


@kernel
def join(ops: Backend, level: Level, firsts: HostArray, start: int, stop: int) -> Level:
    """The candidates that the itemsets from `start` to `stop` begin.

    Each is joined with every later one of the same prefix. A union is kept if all its other
    subsets are in the level too.

    Args:
        firsts: int32. The itemsets of prefix p are those from `firsts[p]` to `firsts[p + 1]`.
    """
    own = np.arange(start, stop, dtype=np.int32)
    n_later = level.later_siblings(firsts, start, stop)
    first = np.repeat(own, n_later)
    second = np.arange(len(first)) + np.repeat(own + 1 + n_later - n_later.cumsum(), n_later)
    last = level.items[-1, second]
    subsets = [find(level, without[first], last) for without in level.subsets[:-1]]
    table = np.stack([*subsets, second, first], dtype=np.int32)
    (kept,) = np.nonzero(table.min(axis=0) >= 0)
    return Level(np.vstack([level.items[:, first[kept]], last[kept]]), table.take(kept, axis=1))


@kernel
def basket_bits(
    ops: Backend, baskets: Entries, rows: HostArray, n_rows: int, n_words: int
) -> HostArray:
    """(n_rows, n_words) uint32: for each item, a bit for each basket that holds it.

    Args:
        baskets: On the host, with no item twice in a basket.
        rows: int32. The row of each item, or -1 to leave it out.
    """
    bits = np.zeros((n_rows + 1) * n_words, np.uint32)
    owners = np.repeat(np.arange(baskets.shape[0], dtype=np.uint32), np.diff(baskets.bounds))
    words = rows[baskets.columns].astype(np.int64) * n_words + owners // WORD_BITS
    np.add.at(bits, words, np.uint32(1) << owners % WORD_BITS)
    return bits.reshape(-1, n_words)[:-1]


@kernel
@step
def popcount(ops: Backend, words: Array) -> Array:
    """How many bits of each uint32 are set, as whole numbers of any type."""
    pairs = words - (words >> 1 & 0x55555555)
    nibbles = (pairs & 0x33333333) + (pairs >> 2 & 0x33333333)
    return (nibbles + (nibbles >> 4) & 0x0F0F0F0F) * 0x01010101 >> 24


@kernel
@step
def support_counts(ops: Backend, bits: Array, itemsets: Array) -> Array:
    """(n,) int32: how many baskets hold all the items in each column of the (k, n) `itemsets`.

    Items are rows of the `basket_bits`, which are a multiple of `LINE_WORDS` long. k is 2 or more.
    """
    xp = ops.xp

    def of_tile(itemsets: Array) -> Array:
        common = xp.take(bits, itemsets[:, 0], axis=0)
        for place in range(1, itemsets.shape[1]):
            common = common & xp.take(bits, itemsets[:, place], axis=0)
        return xp.sum(ops.cast(popcount(ops, common), xp.int32), axis=1, dtype=xp.int32)

    return ops.map_tiles(of_tile, ops.tile_rows(32 * bits.shape[1]), itemsets.T)


@kernel
def pair_counts(ops: Backend, baskets: Entries, start: int, *, n_rows: int, width: int) -> Array:
    """(n_rows, width) int32: how many baskets hold both the items `start + i` and `start + j`.

    Cells with j <= i are 0. Each basket's items ascend, and are all under `start + width`.
    """
    ends, n_pairs = _pair_ends(ops, baskets, start, n_rows=n_rows)
    total, counts = int(n_pairs), ops.full((n_rows, width), 0, ops.xp.int32)
    at_once = ops.coarse(max(min(total, max(ops.tile_rows(16), n_rows * width // 4)), 1))
    for first in range(0, total, at_once):
        counts = _add_pairs(ops, counts, baskets, ends, start, first, count=at_once)
    return counts


@step
def _pair_ends(ops: Backend, baskets: Entries, start: int, *, n_rows: int) -> tuple[Array, Array]:
    """Running counts of the pairs that each entry makes with the later ones of its basket."""
    xp, (_, items, bounds) = ops.xp, baskets
    n_later = xp.take(bounds, row_of_each(ops, baskets) + 1) - ops.arange(items.shape[0]) - 1
    counts = (items >= start) & (items < start + n_rows) & (n_later > 0)
    ends = xp.cumulative_sum(xp.where(counts, n_later, 0), dtype=ops.index, include_initial=True)
    return ends, ends[-1]


@step
def _add_pairs(
    ops: Backend,
    counts: Array,
    baskets: Entries,
    ends: Array,
    start: int,
    first: int,
    *,
    count: int,
) -> Array:
    xp, (n_rows, width), pairs = ops.xp, counts.shape, first + ops.arange(count)
    left = row_of_each(ops, Entries(pairs, pairs, xp.clip(ends - first, 0, count)))
    is_pair = pairs < ends[-1]
    right = xp.where(is_pair, left + 1 + pairs - xp.take(ends, left), left)
    row, column = (xp.take(baskets.columns, entries) - start for entries in (left, right))
    cells, ones = xp.where(is_pair, row * width + column, 0), ops.cast(is_pair, xp.float32)
    sums = scatter_add(ops, cells, ones[:, None], n_bins=n_rows * width)
    return counts + xp.reshape(ops.cast(sums, xp.int32), counts.shape)
