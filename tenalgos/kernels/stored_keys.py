"""Euclidean and Manhattan keys between a block of `Entries` and probes, dense or `Packed`.

A rough key is each side's key to the origin, less twice what the two have in common. Sparse rows
cannot be centred, so that may cancel. An exact key adds differences in feature order, as ever.
"""

import math
from functools import partial
from typing import Any, NamedTuple

from tenalgos.core.backend import Array, Backend, Kernel, add, power_below, step, tiles
from tenalgos.core.block import (
    NO_COLUMN,
    Block,
    Entries,
    Packed,
    is_data,
    longest_row,
    packed_rows,
    row_of_each,
)
from tenalgos.core.memory import within_limit
from tenalgos.kernels import distance
from tenalgos.kernels.classes import Linear, sparse_scores
from tenalgos.kernels.nearest import as_block
from tenalgos.kernels.primitives import scatter_add, smallest
from tenalgos.kernels.segments import entry_sums
from tenalgos.kernels.shortlist import slack_of, underflow

CANCELLED = 2**-7  # a rough key below this share of the two keys to the origin is measured again
_PACKED_SHARE = 1 / 16  # of the features; fuller probes are quicker dense
_PAIR_BYTES = 2048  # keeps the rows that are merged together in the cache


class Points(NamedTuple):
    entries: Entries  # wide and scaled
    own: Array  # (rows,) keys to the origin


def most_bytes(ops: Backend) -> int:
    """Of temporary arrays."""
    return within_limit(ops.block_bytes, share=1 / 8)


def _terms(ops: Backend, differences: Array, p: float) -> Array:
    return differences * differences if p == 2 else ops.xp.abs(differences)


def scaled_entries(ops: Backend, block: Block) -> Entries:
    """In the wide type."""
    data = ops.cast(block.values.data, ops.wide)
    if block.scale is not None:
        data = data * ops.xp.take(block.scale, row_of_each(ops, block.values))
    return block.values._replace(data=data)  # type: ignore[no-any-return]


@step
def points_of(ops: Backend, block: Block, *, p: float = 2) -> Points:
    entries = scaled_entries(ops, block)
    terms = _terms(ops, entries.data, p)[:, None]
    own = scatter_add(ops, row_of_each(ops, entries), terms, n_bins=entries.shape[0])
    return Points(entries, own[:, 0])


def packed_if_sparse(ops: Backend, probes: Array) -> Array:
    if isinstance(probes, Packed):
        return probes
    width = ops.coarse(max(int(_most_cells(ops, probes)), 1))
    return _packed(ops, probes, width=width) if width < _PACKED_SHARE * probes.shape[1] else probes


@step
def _most_cells(ops: Backend, probes: Array) -> Array:
    return ops.xp.max(ops.xp.count_nonzero(probes, axis=1))


@step
def _packed(ops: Backend, probes: Array, *, width: int) -> Packed:
    xp, columns = ops.xp, smallest(ops, ops.cast(probes == 0, ops.xp.float32), k=width)
    data = ops.cast(xp.take_along_axis(probes, columns, axis=1), ops.wide)
    return Packed(data, xp.where(data == 0, NO_COLUMN, ops.cast(columns, xp.int32)))


def rough_keys(ops: Backend, points: Points, probes: Array, p: float = 2) -> tuple[Array, Array]:
    """(rows, m) keys, and the sums of two keys to the origin, of which their error is a share."""
    xp, is_packed = ops.xp, isinstance(probes, Packed)
    cells = ops.cast(probes.data if is_packed else probes, ops.wide)
    own = xp.sum(_terms(ops, cells, p), axis=1)
    entries, table = _table(ops, points.entries, probes) if is_packed else (points.entries, cells.T)

    def in_common(x: Array, y: Array) -> Array:
        return xp.where((x < 0) == (y < 0), xp.minimum(xp.abs(x), xp.abs(y)), 0.0)

    if p == 2:
        rest = sparse_scores(ops, entries, Linear(-2 * table, own))
    else:
        rest = own - 2 * entry_sums(ops, in_common, entries, table)
    return rest + points.own[:, None], points.own[:, None] + own


def _table(ops: Backend, entries: Entries, probes: Packed) -> tuple[Entries, Array]:
    """A row for each feature that a probe has, and one of zeros; the entries, numbered by those."""
    xp, (m, width) = ops.xp, probes.data.shape
    listed, n_rows = xp.reshape(probes.columns, (-1,)), m * width + 1
    known = xp.sort(listed)
    cells = ops.cast(xp.searchsorted(known, listed), ops.index) * m + ops.arange(m * width) // width
    table = scatter_add(ops, cells, xp.reshape(probes.data, (-1, 1)), n_bins=n_rows * m)
    places = xp.minimum(xp.searchsorted(known, entries.columns), m * width - 1)
    places = xp.where(xp.take(known, places) == entries.columns, places, n_rows - 1)
    return entries._replace(columns=ops.cast(places, xp.int32)), xp.reshape(table, (n_rows, m))


def batch_size(ops: Backend, block: Block, probes: Array) -> int:
    """How many probes `rough_keys` may be given at once."""
    most = most_bytes(ops) // (16 * block.values.shape[0])
    if isinstance(probes, Packed):  # whose table grows with the square
        room = min(most_bytes(ops), 4 * ops.tile_bytes)
        most = min(most, math.isqrt(room // (16 * probes.data.shape[1])))
    return power_below(max(most, 1))


def errors_of(ops: Backend, points: Points, probes: Array, sums: Array) -> Array:
    """How far rough keys may be from exact ones, given the sums that came with them."""
    if isinstance(probes, Packed):
        n_terms = probes.data.shape[1] + ops.xp.diff(points.entries.bounds)[:, None]
        n_terms = ops.cast(n_terms, ops.wide)
    else:
        n_terms = probes.shape[1]
    return slack_of(ops, ops.wide, n_terms) * sums + underflow(ops, ops.wide, n_terms)


@step
def floors_of(ops: Backend, block: Block, probes: Array, *, p: float) -> Array:
    """(m, rows) numbers that the exact keys cannot be below; infinity for padding."""
    points = points_of(ops, block, p=p)
    keys, sums = rough_keys(ops, points, probes, p)
    floors = keys - errors_of(ops, points, probes, sums)
    return ops.xp.where(is_data(ops, block), floors.T, math.inf)


def exact_keys(
    ops: Backend, block: Block, rows: Array | None, probes: Array, partners: Array, *, p: float
) -> Array:
    """`pair_keys`."""

    def by_differences(dense: Block, partners: Array) -> Array:
        return distance.pair_keys(ops, dense, None, probes, partners, p=p)

    rows = ops.arange(block.values.shape[0]) if rows is None else rows
    if isinstance(probes, Packed):
        return _by_merging(ops, block, rows, probes, partners, p=p)
    return on_dense_rows(ops, block, by_differences, probes.shape[1], rows, partners)


class _Merge(NamedTuple):
    """Of pairs of rows."""

    places: tuple[Array, Array]  # of each side's next entry
    columns: tuple[Array, Array]  # of those
    key: Array
    term: Array  # is added a turn late, so that no compiler fuses its product into the sum


@step
def _by_merging(
    ops: Backend, block: Block, rows: Array, probes: Packed, partners: Array, *, p: float
) -> Array:
    """Goes along each row and its partner together."""
    xp, entries, width = ops.xp, scaled_entries(ops, block), probes.data.shape[1]
    data = entries.data, xp.reshape(probes.data, (-1,))
    columns = entries.columns, xp.reshape(probes.columns, (-1,))

    def where_else(flags: Array, array: Array, places: Array, otherwise: float) -> Array:
        return xp.where(flags, xp.take(array, xp.minimum(places, array.shape[0] - 1)), otherwise)

    def arriving(places: Any, ends: Any, key: Array, term: Array) -> _Merge:
        sides = zip(columns, places, ends, strict=True)
        left, right = (where_else(at < end, array, at, NO_COLUMN) for array, at, end in sides)
        return _Merge(places, (left, right), key, term)

    def advance(ends: Any, merge: _Merge) -> _Merge:
        lowest = xp.minimum(*merge.columns)
        is_due = [(column == lowest) & (column < NO_COLUMN) for column in merge.columns]
        x, y = (where_else(*side, 0.0) for side in zip(is_due, data, merge.places, strict=True))
        places = add(merge.places, tuple(ops.cast(flags, ops.index) for flags in is_due))
        return arriving(places, ends, merge.key + merge.term, _terms(ops, x - y, p))

    def goes_on(merge: _Merge) -> Array:
        return xp.min(xp.minimum(*merge.columns)) < NO_COLUMN

    def of_tile(rows: Array, partners: Array) -> Array:
        first, zeros = ops.cast(partners, ops.index) * width, ops.full(rows.shape, 0, ops.wide)
        ends = xp.take(entries.bounds, rows + 1), first + width
        start = arriving((xp.take(entries.bounds, rows), first), ends, zeros, zeros)
        merge = ops.repeat(partial(advance, ends), start, goes_on)
        return merge.key + merge.term

    return ops.map_tiles(of_tile, ops.tile_rows(_PAIR_BYTES), rows, partners)


def on_dense_rows(ops: Backend, block: Block, function: Kernel, d: int, *arrays: Array) -> Array:
    """`function` of dense blocks of the rows that the first array names, and of the others."""
    width, n_bytes = longest_row(ops, block.values), min(4 * ops.tile_bytes, most_bytes(ops))
    parts = []
    for rows, *rest in tiles(1 << (n_bytes // (16 * d)).bit_length(), arrays):
        values, scale = _dense(ops, block, rows, width=width, d=d)
        parts.append(function(as_block(values)._replace(scale=scale), *rest))
    return ops.xp.concat(parts)


@step
def _dense(ops: Backend, block: Block, rows: Array, *, width: int, d: int) -> tuple[Array, Array]:
    xp, (data, columns) = ops.xp, packed_rows(ops, block.values, rows, width)
    cells = xp.reshape(ops.arange(rows.shape[0])[:, None] * d + xp.minimum(columns, d - 1), (-1,))
    sums = scatter_add(ops, cells, xp.reshape(data, (-1, 1)), n_bins=rows.shape[0] * d)
    scale = None if block.scale is None else xp.take(block.scale, rows)
    return ops.cast(xp.reshape(sums, (-1, d)), block.values.data.dtype), scale
