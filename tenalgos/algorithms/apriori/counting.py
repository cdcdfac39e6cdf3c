"""Baskets of frequent items as a row source, and the passes that count itemsets in them."""

from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

from tenalgos.core.backend import Array, Backend, HostArray
from tenalgos.core.block import Block, Entries
from tenalgos.core.cluster.partitions import from_parts
from tenalgos.core.cluster.source import source_of
from tenalgos.core.local_source import LocalSource, Span
from tenalgos.core.memory import Budget, Scratch, within_limit
from tenalgos.core.selection import on_host
from tenalgos.core.transfer import load, move
from tenalgos.kernels.itemsets import (
    LINE_WORDS,
    WORD_BITS,
    basket_bits,
    pair_counts,
    support_counts,
)

_LINE_BITS = LINE_WORDS * WORD_BITS
_KEPT_BLOCKS = 8  # of bits, beyond the size of the baskets themselves


class BasketRows(LocalSource):
    """A CSR matrix of baskets by items, each basket in order. Blocks are `Entries` on the host."""

    def __init__(self, ops: Backend, matrix: Any, first_row: int = 0) -> None:
        self.ops, self._matrix, (self.n_rows, self.n_features) = ops, matrix, matrix.shape
        block_bytes = within_limit(ops.block_bytes, share=0.25)
        row_bytes = max(self.n_features / 8, 8 * matrix.nnz / self.n_rows)
        cuts = ops.cuts(self.n_rows, max(int(block_bytes / row_bytes), _LINE_BITS))
        budget = Budget(within_limit(4 * matrix.nnz + _KEPT_BLOCKS * ops.block_bytes, share=0.5))
        self._spans = [Span(a, b, None, Scratch(budget)) for a, b in pairwise(cuts) if b > a]

    def _block(self, span: Span) -> Block:
        bounds = self._matrix.indptr[span.start : span.stop + 1].astype(np.int64)
        items = self._matrix.indices[bounds[0] : bounds[-1]].astype(np.int32, copy=False)
        entries = Entries(items, items, bounds - bounds[0])  # baskets have no values
        return Block(entries, None, span.stop - span.start, span.start, span.scratch)


class Counter:
    """Counts in each block of baskets, and adds.

    Args:
        matrix: As `BasketRows` takes it, or partitions of it.

    Attributes:
        host: The backend for the kernels that run on the host.
        n_pairs: How many pairs all the baskets hold.
    """

    def __init__(self, ops: Backend, matrix: Any) -> None:
        self.ops, self.host, self._rows = ops, on_host(ops), source_of(ops, matrix, BasketRows)
        self.n_baskets, self.n_items = self._rows.n_rows, self._rows.n_features
        self.n_pairs = sum(from_parts(_n_pairs, matrix))
        self._bit_rows = np.arange(self.n_items, dtype=np.int32)

    def pairs(self, least: int) -> Iterator[tuple[HostArray, HostArray]]:
        """(2, n) pairs that `least` baskets hold, and their counts; a band of items at a time."""
        ops, start = self.ops, 0
        while start < self.n_items - 1:
            width = ops.coarse(self.n_items - start)
            n_rows = min(ops.tile_rows(2 * width), width)
            band = partial(_pair_counts, start=start, n_rows=n_rows, width=width)
            table = ops.to_host(self._rows.reduce(band)).reshape(-1)
            cells = np.flatnonzero(table >= least)
            yield np.array(np.divmod(cells, width), np.int32) + np.int32(start), table[cells]
            start += n_rows

    def rare_pairs(self, least: int) -> Iterator[tuple[HostArray, HostArray]]:
        """`pairs` by a sparse product on the host, for when few of all possible pairs occur."""
        work = np.cumsum(self._rows.reduce(partial(_partners, n_items=self.n_items)))
        cuts = work.searchsorted(np.arange(0, work[-1], self.host.block_bytes // 32))
        for start, stop in pairwise([*np.unique(cuts).tolist(), self.n_items]):
            band = partial(_together, items=slice(start, stop), n_items=self.n_items)
            together = self._rows.reduce(band).sorted_indices().tocoo()
            pairs = np.array([together.row + start, together.col], np.int32)
            kept = (pairs[0] < pairs[1]) & (together.data >= least)
            yield pairs.compress(kept, axis=1), together.data[kept]

    def only(self, items: HostArray) -> None:
        """Promise that no other items will be counted, before the first call of `counts`."""
        is_used = np.bincount(items.reshape(-1), minlength=self.n_items) > 0
        self._bit_rows = np.where(is_used, is_used.cumsum() - 1, -1).astype(np.int32)

    def counts(self, itemsets: HostArray) -> HostArray:
        """(n,) how many baskets hold each column of the (k, n) itemsets."""
        ops, bit_rows, (k, n) = self.ops, self._bit_rows, itemsets.shape
        if bit_rows[-1] < self.n_items - 1:
            itemsets = bit_rows.take(itemsets, mode="clip")
        if ops.compiles_each_shape:  # an item that is repeated changes nothing
            itemsets = np.pad(itemsets, ((0, -k % 4), (0, ops.coarse(n) - n)), "edge")
        wanted = move(ops, itemsets)
        found = self._rows.reduce(
            lambda ops, block: support_counts(ops, _bits(ops, block, bit_rows), wanted)
        )
        return ops.to_host(found)[:n]


def _n_pairs(matrix: Any) -> int:
    lengths = np.diff(matrix.indptr).astype(np.int64)
    return int((lengths * (lengths - 1)).sum()) // 2


def _pair_counts(ops: Backend, block: Block, *, start: int, n_rows: int, width: int) -> Array:
    if (entries := block.scratch.get("entries")) is None:
        _, items, bounds = block.values
        items = load(ops, items, ops.xp.int32, ops.padded(max(len(items), 1)))
        bounds = np.pad(bounds, (0, ops.padded(block.length) - block.length), "edge")
        entries = Entries(items, items, move(ops, bounds, ops.index))
        block.scratch.keep("entries", entries, 4 * items.shape[0] + bounds.nbytes)
    return pair_counts(ops, entries, start, n_rows=n_rows, width=width)


def _partners(ops: Backend, block: Block, *, n_items: int) -> HostArray:
    """(n_items,) the total length of the baskets that hold each item."""
    lengths = np.diff(block.values.bounds)
    return np.bincount(block.values.columns, np.repeat(lengths, lengths), n_items)


def _together(ops: Backend, block: Block, *, items: slice, n_items: int) -> Any:
    """A sparse table of how many baskets hold one of some items, and any item."""
    _, columns, bounds = block.values
    ones = np.ones(len(columns), np.int32)
    baskets = sparse.csr_array((ones, columns, bounds), (block.length, n_items))
    return baskets[:, items].T.tocsr() @ baskets


def _bits(ops: Backend, block: Block, bit_rows: HostArray) -> Array:
    if (bits := block.scratch.get("bits")) is None:
        n_rows = ops.padded(int(bit_rows.max()) + 1)
        n_words = -(-ops.padded(block.length) // _LINE_BITS) * LINE_WORDS
        packed = basket_bits(on_host(ops), block.values, bit_rows, n_rows, n_words)
        bits = move(ops, packed)
        block.scratch.keep("bits", bits, packed.nbytes)
    return bits
