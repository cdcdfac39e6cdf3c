"""The k nearest rows in a k-d tree: nearest box first, and sixteen boxes to a vector.

The search takes four levels in one step, since a node's descendants on a level lie side by side.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from tenalgos.core.backend import HostArray
from tenalgos.kernels.nearest import Neighbors
from tenalgos_numpy import ranking, simd, threads
from tenalgos_numpy.jit import compiled, inline, signed, unsigned
from tenalgos_numpy.kdtree import Tree
from tenalgos_numpy.rowwise import Source, exact_key, prefetch_row, wide
from tenalgos_numpy.simd import ROW_LANES, Vector, convert, load, maximum, row_zeros, unset_bits
from tenalgos_numpy.tile import add_size, add_square, first_bits, keep_largest, next_bit

_LEVELS = ROW_LANES.bit_length() - 1
_DEEPEST = 16  # steps


class _Walk(NamedTuple):
    """For each step down: the first of its nodes, those left to visit, and their boxes' keys."""

    n_top: int  # the nodes of the first step
    first_nodes: HostArray
    unvisited: HostArray
    floors: HostArray
    keys: HostArray  # the ranking
    rows: HostArray
    scores: HostArray  # of the rows of a leaf


def new_walk(tree: Tree, k: int) -> _Walk:
    depth = len(tree.pivots).bit_length() - 1
    n_top = 2 << (depth - 1) % _LEVELS  # the first step takes the levels that are left over
    keys, rows = ranking.new_rankings(1, k)
    vectors = simd.aligned((_DEEPEST + 1, ROW_LANES), np.float64)
    steps = np.empty(_DEEPEST, np.int64), np.empty(_DEEPEST, np.uint64), vectors[1:]
    return _Walk(n_top, *steps, keys[0], rows[0], vectors[0])


def search_tree(
    source: Source,
    tree: Tree,
    queries: HostArray,
    first_row: int,
    limit: float,
    p: float,
    found: Neighbors,
) -> Neighbors:
    queries, (m, k) = wide(queries), found.keys.shape
    leaves = np.ones(m, np.int64)
    threads.run(lambda part: _descend(tree, queries[part], leaves[part]), threads.ranges(m, 2**12))
    order = np.argsort(leaves)  # queries that follow one another then share cached leaves

    def task(part: slice) -> None:
        _search(source, tree, queries, order[part], first_row, limit, p, new_walk(tree, k), found)

    threads.run(task, threads.ranges(m, (k + 16) << (9 + queries.shape[1]), multiple=1))
    return found


@compiled
def _descend(tree: Tree, queries: HostArray, nodes: HostArray) -> None:
    while nodes[0] < len(tree.pivots):  # a level at a time, so that the loads overlap
        for j in range(len(queries)):
            node = nodes[j]
            nodes[j] = 2 * node + (queries[j, tree.features[node]] >= tree.pivots[node])


@inline
def _is_exact(p: float) -> bool:
    return p == 2 or p == 1 or p == math.inf


@inline
def _extend(total: Vector, x: Vector, y: float, p: float) -> Vector:
    """Add a feature to keys. For other orders, to floors: no distance is below its largest gap."""
    if p == 2:
        return add_square(total, x, y)
    if p == 1:
        return add_size(total, x, y)
    if p == math.inf:
        return keep_largest(total, x, y)
    return maximum(simd.absolute(x - y) * (1 - 1e-9), total)  # their root may round downwards


@inline
def _step_to(
    tree: Tree, first_node: int, count: int, query: HostArray, p: float, walk: _Walk, step: int
) -> None:
    """No row in a box has a key below the box's, since rounding keeps the order of like sums."""
    total = row_zeros()
    for f in range(len(query)):
        low = convert(load(tree.boxes, (0, f, first_node), total), np.float64)
        high = convert(load(tree.boxes, (1, f, first_node), total), np.float64)
        total = _extend(total, maximum(simd.minimum(high, query[f]), low), query[f], p)
    simd.store(walk.floors, (step, 0), total)
    walk.first_nodes[step], walk.unvisited[step] = first_node, first_bits(count)


@inline
def _score_rows(tree: Tree, first: int, stop: int, query: HostArray, p: float, walk: _Walk) -> Any:
    """Put a vector of keys in `walk.scores`. Returns a bit for each that the ranking may admit."""
    total = row_zeros()
    for f in range(len(query)):
        x = convert(load(tree.columns, (f, first), total), np.float64)
        total = _extend(total, x, query[f], p)
    simd.store(walk.scores, 0, total)
    return unset_bits(total > walk.keys[0]) & first_bits(min(stop - first, ROW_LANES))


@inline
def list_within(
    tree: Tree, query: HostArray, limit: float, p: float, walk: Any, keys: HostArray, rows: Any
) -> Any:
    """List and count the rows whose key is at most `limit`; p is 1, 2 or infinity."""
    step, count, walk.keys[0] = 0, unsigned(0), limit
    _step_to(tree, walk.n_top, walk.n_top, query, p, walk, step)
    while step >= 0:
        floors = load(walk.floors, (step, 0), row_zeros())
        open_lanes = walk.unvisited[step] & unset_bits(floors > limit)
        if not open_lanes:
            step -= 1
            continue
        lane, walk.unvisited[step] = next_bit(open_lanes)
        node = walk.first_nodes[step] + lane
        if node < len(tree.pivots):
            step += 1
            _step_to(tree, node << _LEVELS, ROW_LANES, query, p, walk, step)
            continue
        for first in range(tree.spans[node, 0], tree.spans[node, 1], ROW_LANES):
            bits = _score_rows(tree, first, tree.spans[node, 1], query, p, walk)
            while bits:
                lane, bits = next_bit(bits)
                keys[count] = walk.scores[unsigned(lane)]
                rows[count], count = tree.rows[unsigned(first + lane)], count + unsigned(1)
    return count


@inline
def _search_leaf(
    source: Source, tree: Tree, leaf: int, queries: HostArray, j: int, k: int, p: float, walk: _Walk
) -> None:
    query, stop = queries[j], tree.spans[leaf, 1]
    for first in range(tree.spans[leaf, 0], stop, ROW_LANES):
        bits = _score_rows(tree, first, stop, query, p, walk)
        while bits:
            lane, bits = next_bit(bits)
            row = signed(tree.rows[unsigned(first + lane)])
            key = (
                walk.scores[unsigned(lane)]
                if _is_exact(p)
                else exact_key(source, row, queries, j, p)
            )
            ranking.offer(walk.keys, walk.rows, k, key, row)


@compiled
def _search(
    source: Source,
    tree: Tree,
    queries: HostArray,
    order: HostArray,
    first_row: int,
    limit: float,
    p: float,
    walk: _Walk,
    found: Neighbors,
) -> None:
    k = found.keys.shape[1]
    for i in range(len(order)):
        j, coming, step = order[i], order[min(i + 2, len(order) - 1)], 0
        prefetch_row(queries, coming)
        prefetch_row(found.keys, coming)
        prefetch_row(found.rows, coming)
        ranking.clear(walk.keys, walk.rows, k, limit)
        _step_to(tree, walk.n_top, walk.n_top, queries[j], p, walk, step)
        while step >= 0:
            floors = load(walk.floors, (step, 0), row_zeros())
            open_lanes = walk.unvisited[step] & unset_bits(floors > walk.keys[0])
            if not open_lanes:
                step -= 1
                continue
            nearest = simd.lane_min(simd.where(simd.flags_of(open_lanes, floors), floors, math.inf))
            lane = simd.lowest_bit(open_lanes & unset_bits(floors > nearest))
            walk.unvisited[step] = open_lanes ^ (unsigned(1) << unsigned(lane))
            node = walk.first_nodes[step] + lane
            if nearest == walk.keys[0] and tree.lowest_rows[node] > walk.rows[0]:
                continue
            if node >= len(tree.pivots):
                _search_leaf(source, tree, node, queries, j, k, p, walk)
            else:
                step += 1
                _step_to(tree, node << _LEVELS, ROW_LANES, queries[j], p, walk, step)
        ranking.finish(walk.keys, walk.rows, found, j, first_row)
