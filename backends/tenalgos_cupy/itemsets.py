"""Counting itemsets. Whole numbers add up alike in any order, so pairs may use atomics."""

import triton
import triton.language as tl

from tenalgos.core.backend import Array
from tenalgos.core.block import Entries, row_of_each
from tenalgos_cupy import tiles
from tenalgos_cupy.addressing import jit, span
from tenalgos_cupy.backend import CupyBackend


@jit
def _ones(words: tl.tensor) -> tl.tensor:
    """The compiler knows this form, and makes one instruction of it."""
    pairs = words - (words >> 1 & 0x55555555)
    nibbles = (pairs & 0x33333333) + (pairs >> 2 & 0x33333333)
    return (nibbles + (nibbles >> 4) & 0x0F0F0F0F) * 0x01010101 >> 24


@jit
def _support_counts(
    counts: tl.tensor,
    bits: tl.tensor,
    itemsets: tl.tensor,
    k: tl.tensor,
    n_itemsets: tl.tensor,
    n_features: tl.tensor,
    run_words: tl.tensor,
    ROWS: tl.constexpr,
    WORDS: tl.constexpr,
) -> None:
    """Each program takes a tile of itemsets over a run of words. Neighbours share cached runs."""
    number, down = tl.program_id(0).to(tl.int64), tl.cdiv(n_itemsets, ROWS)
    sets, own = span(number % down, n_itemsets, ROWS)
    run, totals = number // down, tl.zeros((ROWS, WORDS), tl.uint32)
    for tile in range(
        run * run_words // WORDS, tl.cdiv(tl.minimum((run + 1) * run_words, n_features), WORDS)
    ):
        words = tl.cast(tile, tl.int64) * WORDS + tl.arange(0, WORDS)[None, :]
        common = ~tl.zeros_like(totals)
        for place in range(k):
            items = tl.load(itemsets + tl.cast(place, tl.int64) * n_itemsets + sets[:, None])
            common &= tl.load(bits + items.to(tl.int64) * n_features + words, words < n_features, 0)
        totals += _ones(common)
    tl.store(counts + run * n_itemsets + sets, tl.sum(totals, axis=1).to(tl.int32), own)


def support_counts(ops: CupyBackend, bits: Array, itemsets: Array) -> Array:
    (k, n), n_words, tile = itemsets.shape, bits.shape[1], tiles.SUPPORTS
    most_runs = ops.tile_rows(4 * n)
    run_words = max(
        tiles.SUPPORT_RUN, triton.cdiv(n_words, most_runs * tile["WORDS"]) * tile["WORDS"]
    )
    counts = ops.output((triton.cdiv(n_words, run_words), n), ops.xp.int32)
    arguments = counts, ops.contiguous(bits), ops.contiguous(itemsets), k, n, n_words, run_words
    ops.launch(_support_counts, counts.shape[0] * triton.cdiv(n, tile["ROWS"]), *arguments, **tile)
    return ops.xp.sum(counts, axis=0, dtype=ops.xp.int32)


@jit
def _count_pairs(
    counts: tl.tensor,
    items: tl.tensor,
    ends: tl.tensor,
    n_entries: tl.tensor,
    start: tl.tensor,
    n_rows: tl.tensor,
    width: tl.tensor,
    ROWS: tl.constexpr,
) -> None:
    """Each lane pairs an entry with the later ones, up to the end of its basket."""
    entries, own = span(tl.program_id(0), n_entries, ROWS)
    rows = tl.load(items + entries).to(tl.int64) - start
    n_later = tl.where(
        own & (rows >= 0) & (rows < n_rows), tl.load(ends + entries) - entries - 1, 0
    )
    for gap in range(tl.max(n_later)):
        columns = tl.load(items + entries + 1 + gap, gap < n_later, 0) - start
        tl.atomic_add(counts + rows * width + columns, 1, gap < n_later, sem="relaxed")


def pair_counts(
    ops: CupyBackend, baskets: Entries, start: int, *, n_rows: int, width: int
) -> Array:
    ends, tile = ops.xp.take(baskets.bounds, row_of_each(ops, baskets) + 1), tiles.PAIR_COUNTS
    counts, n_entries = ops.full((n_rows, width), 0, ops.xp.int32), baskets.columns.shape[0]
    arguments = counts, baskets.columns, ends, n_entries, start, n_rows, width
    ops.launch(_count_pairs, triton.cdiv(n_entries, tile["ROWS"]), *arguments, **tile)
    return counts
