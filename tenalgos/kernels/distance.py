"""Distances by differences: the reference that every faster route must reproduce.

Kernels work with *keys*, which order pairs as their Minkowski distance of order `p` does. For
p = 2 the key is the squared distance; for every other p it is the distance itself.
"""

import math

from tenalgos.core.backend import Array, Backend, kernel, step
from tenalgos.core.block import Block, ordered_sum, points_at, widen


def keys_of(ops: Backend, differences: Array, p: float, in_order: bool = False) -> Array:
    """Reduce the last axis of wide differences to keys; `in_order` needs a 2-D array."""
    xp = ops.xp

    def total(terms: Array) -> Array:
        return ordered_sum(ops, terms) if in_order else xp.sum(terms, axis=-1)

    if p == 2:
        return total(differences * differences)
    sizes = xp.abs(differences)
    if p == 1:
        return total(sizes)
    largest = xp.max(sizes, axis=-1)
    if p == math.inf:
        return largest
    # Dividing by the largest term keeps powers in range. It also rounds, and so would part equal
    # distances between whole numbers: it is done only where it is needed.
    in_range = xp.abs(p * xp.log2(largest)) < 0.875 * math.log2(xp.finfo(ops.wide).max)
    unit = xp.where(in_range | (largest == 0), 1.0, largest)
    return unit * total((sizes / unit[..., None]) ** p) ** (1 / p)


@kernel
@step
def pair_keys(
    ops: Backend, block: Block, rows: Array | None, probes: Array, partners: Array, *, p: float
) -> Array:
    """The exact key of each pair `block[rows[i]]`, `probes[partners[i]]`. None means every row.

    Exact means in the wide type, summed in feature order, with no fused multiply-add.
    """

    def of_tile(partners: Array, rows: Array) -> Array:
        left = ops.cast(points_at(ops, block, rows), ops.wide)
        right = ops.cast(ops.xp.take(probes, partners, axis=0), ops.wide)
        return keys_of(ops, left - right, p, in_order=True)

    rows = ops.arange(block.values.shape[0]) if rows is None else rows
    return ops.map_tiles(of_tile, ops.tile_rows(32 * probes.shape[1]), partners, rows)


@kernel
@step
def all_keys(ops: Backend, left: Array, right: Array, *, p: float) -> Array:
    """(n, m) keys between the rows of two wide matrices, summed in any order."""
    pair_bytes = 8 * left.shape[1]
    columns = min(ops.tile_rows(pair_bytes), right.shape[0])

    def of_rows(rows: Array) -> Array:
        return ops.map_tiles(lambda r: keys_of(ops, r[:, None, :] - rows, p), columns, right).T

    return ops.map_tiles(of_rows, ops.tile_rows(pair_bytes * columns), left)


@step
def block_keys(ops: Backend, block: Block, probes: Array, *, p: float) -> Array:
    """`all_keys` between a block and (m, d) probes, widening a tile at a time."""
    probes = ops.cast(probes, ops.wide)

    def of_tile(values: Array, scale: Array | None) -> Array:
        return all_keys(ops, widen(ops, values, scale), probes, p=p)

    return ops.map_tiles(of_tile, ops.tile_rows(8 * max(probes.shape)), block.values, block.scale)
