"""Exact keys between every sparse row and some queries, with no merge for each pair.

A tile of rows has a running sum for each row and query, and goes through the features in order. A
stored cell adds its term to its row's sums, and a query's feature adds one to those of all rows.
Terms of 0 change nothing, so each sum has the reference's bits.
"""

from typing import Any, NamedTuple

import numpy as np

from tenalgos.core.backend import HostArray
from tenalgos.core.block import Entries
from tenalgos_numpy import simd, threads
from tenalgos_numpy.jit import compiled, inline, unsigned
from tenalgos_numpy.simd import Vector, load, store
from tenalgos_numpy.sparse_keys import terms

QUERIES = simd.register_lanes(np.float64)  # in a group, one in each lane
_TILE_ROWS = 256  # whose sums stay in the first-level cache
_END = 2**31 - 1  # above every feature


class Tiles(NamedTuple):
    """The stored cells of each tile, by feature. One more, of the feature `_END`, closes it."""

    data: HostArray
    features: HostArray
    rows: HostArray  # within the tile
    starts: HostArray


class _Groups(NamedTuple):
    features: HostArray  # that any query of a group has, ascending
    values: HostArray  # (features, QUERIES)
    bounds: HostArray


def tiles_of(entries: Entries) -> Tiles:
    (data, columns, bounds), firsts = entries, range(0, entries.shape[0], _TILE_ROWS)
    size, starts = bounds[-1] + len(firsts), bounds[:-1:_TILE_ROWS] + np.arange(len(firsts))
    tiles = Tiles(np.empty(size), np.full(size, _END, np.int32), np.empty(size, np.uint8), starts)

    def task(some: slice) -> None:
        for first, start in zip(firsts[some], starts[some], strict=True):
            ends = bounds[first : first + _TILE_ROWS + 1]
            own, rows = slice(ends[0], ends[-1]), np.arange(len(ends) - 1).repeat(np.diff(ends))
            order = columns[own].argsort()
            for target, values in zip(tiles, (data[own], columns[own], rows), strict=False):
                target[start : start + len(order)] = values.take(order)

    threads.run(task, threads.ranges(len(firsts), 512 * size / len(firsts), multiple=1))
    return tiles


def all_keys(tiles: Tiles, n_rows: int, queries: Entries, some: slice, p: float) -> HostArray:
    """(queries, rows) for some of the queries."""
    ends = queries.bounds[some.start : some.stop + 1]
    own, m = slice(ends[0], ends[-1]), len(ends) - 1
    group, lane = np.divmod(np.arange(m).repeat(np.diff(ends)), QUERIES)
    pairs, places = np.unique(group << 32 | queries.columns[own], return_inverse=True)
    values = simd.aligned_zeros((len(pairs), QUERIES), np.float64)
    values[places, lane] = queries.data[own]
    bounds = pairs.searchsorted(np.arange(-(-m // QUERIES) + 1) << 32)
    sums, spare = simd.aligned((2, _TILE_ROWS, QUERIES), np.float64)
    groups, keys = _Groups(pairs.astype(np.int32), values, bounds), np.empty((m, n_rows))
    _fill(tiles, groups, p, sums.reshape(-1), spare.reshape(-1), keys)
    return keys


@inline
def _place(row: Any) -> Any:
    return unsigned(row) * unsigned(QUERIES)


@inline
def _add_below(tiles: Tiles, at: Any, feature: int, p: float, sums: HostArray) -> Any:
    """Add the cells from `at` up to those of a feature, where no query has a value."""
    like = simd.register_zeros(sums)
    while tiles.features[at] < feature:
        own, value = _place(tiles.rows[at]), simd.fill(tiles.data[at], like)
        store(sums, own, load(sums, own, like) + terms(value, p))
        at += unsigned(1)
    return at


@inline
def _add_feature(
    tiles: Tiles, first: Any, feature: int, x: Vector, p: float, sums: HostArray, spare: HostArray
) -> Any:
    """All rows get the terms of a cell of 0, and then the few that have a cell are put right."""
    at, of_zero = first, terms(x, p)
    while tiles.features[at] == feature:
        total = load(sums, _place(tiles.rows[at]), x) + terms(x - tiles.data[at], p)
        store(spare, _place(at - first), total)
        at += unsigned(1)
    for row in range(_TILE_ROWS):
        store(sums, _place(row), load(sums, _place(row), x) + of_zero)
    for cell in range(first, at):
        store(sums, _place(tiles.rows[cell]), load(spare, _place(cell - first), x))
    return at


@compiled
def _fill(
    tiles: Tiles, groups: _Groups, p: float, sums: HostArray, spare: HostArray, keys: HostArray
) -> None:
    like = simd.register_zeros(sums)
    for tile in range(len(tiles.starts)):
        for group in range(len(groups.bounds) - 1):
            sums[:], at = 0, unsigned(tiles.starts[tile])
            for i in range(groups.bounds[group], groups.bounds[group + 1]):
                feature, x = groups.features[i], load(groups.values, (i, 0), like)
                at = _add_below(tiles, at, feature, p, sums)
                at = _add_feature(tiles, at, feature, x, p, sums, spare)
            _add_below(tiles, at, _END, p, sums)
            for lane in range(min(QUERIES, len(keys) - group * QUERIES)):
                own = keys[group * QUERIES + lane, tile * _TILE_ROWS : (tile + 1) * _TILE_ROWS]
                for row in range(unsigned(len(own))):
                    own[row] = sums[_place(row) + unsigned(lane)]
