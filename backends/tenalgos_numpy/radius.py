"""The rows within a radius: the exact tile or a k-d tree, ending in a list for each probe."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tenalgos.core.backend import Backend, HostArray
from tenalgos.core.block import Block
from tenalgos.kernels.metric import Metric
from tenalgos.kernels.pairwise import Near
from tenalgos_numpy import simd, threads
from tenalgos_numpy.jit import compiled, unsigned
from tenalgos_numpy.kdtree import Tree
from tenalgos_numpy.levels import Level, float64_level
from tenalgos_numpy.neighbors import queries_at_once, tree_of
from tenalgos_numpy.rowwise import Source, source_of, wide
from tenalgos_numpy.sweep import PROBES
from tenalgos_numpy.tile import fill_from, lanes, new_ids, new_panel, next_bit, tile
from tenalgos_numpy.tree_search import mark_within, new_walk


class _Reach(NamedTuple):
    limit: float  # no higher key is within the radius
    beyond: float  # the least distance that is not
    takes_root: bool
    factor: float


def within_radius(
    ops: Backend, block: Block, probes: HostArray, radius: float, *, metric: Metric
) -> Any:
    if metric.p not in (1, 2, math.inf):
        return NotImplemented  # the tile's powers are not exact
    if block.scale is not None and not (block.scale.all() and probes.any(axis=1).all()):
        return NotImplemented  # a row of zeros has a distance of its own
    source, (m, n_features), probes = source_of(block), probes.shape, wide(probes)
    factor = 0.5 if metric.is_cosine else 1.0
    beyond = math.nextafter(radius, math.inf)
    reach = _Reach(float(metric.key_above(radius)), beyond, metric.takes_root, factor)
    at_once = min(queries_at_once(block), m)
    tree = tree_of(block, source, m, k=0)

    def task(some: slice) -> list[tuple[HostArray, ...]]:
        shape, found = (at_once, block.length + 16), []
        lists = np.empty(shape), np.empty(shape, np.int32)
        fill = (
            _from_tree(tree, metric.p, reach) if tree else partial(_scan, source, metric.p, reach)
        )
        for start in range(some.start, some.stop, at_once):
            batch = probes[start : min(start + at_once, some.stop)]
            fill(batch, near := Near(np.zeros(len(batch), np.int64), *lists))
            ends = list(enumerate(near.counts.tolist()))
            joined = (np.concatenate([each[j, :end] for j, end in ends]) for each in lists)
            found.append((near.counts, *joined))
        return found

    parts = threads.run(task, threads.ranges(m, 4 * block.length * (n_features + 8), PROBES))
    counts, distances, rows = zip(*(batch for part in parts for batch in part), strict=True)
    numbers = np.concatenate(rows, dtype=np.int64)
    if block.start:
        numbers += block.start
    return Near(np.concatenate(counts), np.concatenate(distances), numbers)


def _scan(source: Source, p: float, reach: _Reach, probes: HostArray, near: Near) -> None:
    panel = new_panel(level := float64_level(source, p, probes))
    _list(level, panel, new_ids(panel), p, reach, np.empty(panel.shape[1]), near)


def _from_tree(tree: Tree, p: float, reach: _Reach) -> Callable[[HostArray, Near], None]:
    marks, keys = np.zeros(len(tree.rows) // 64 + 1, np.uint64), np.empty(len(tree.rows))
    return partial(_list_marked, tree, p, reach, new_walk(tree, 1), marks, keys)


@compiled
def _list_marked(
    tree: Tree,
    p: float,
    reach: _Reach,
    walk: Any,
    marks: HostArray,
    keys: HostArray,
    probes: HostArray,
    near: Near,
) -> None:
    """Reading the marks in order sorts the rows."""
    for j in range(len(probes)):
        mark_within(tree, probes[j], reach.limit, p, walk, marks, keys)
        count = unsigned(0)
        for word in range(len(marks)):
            bits, marks[word] = marks[word], 0
            while bits:
                lane, bits = next_bit(bits)
                row = unsigned(64 * word + lane)
                distance = math.sqrt(keys[row]) if reach.takes_root else keys[row] * reach.factor
                near.distances[j, count], near.rows[j, count] = distance, row
                count += unsigned(distance < reach.beyond)
        near.counts[j] = count


@compiled
def _list(
    level: Level,
    panel: HostArray,
    ids: HostArray,
    p: float,
    reach: _Reach,
    keys: HostArray,
    near: Near,
) -> None:
    """`near` has a row of distances and one of rows for each probe."""
    like, n_rows = simd.register_zeros(keys), len(level.rows)
    for first in range(0, n_rows, lanes(panel)):
        real = fill_from(panel, level, ids, first, n_rows)
        for j in range(0, len(level.probes), PROBES):
            a, b, c, d = tile(panel, level, j, p)
            for probe in range(j, min(j + PROBES, len(level.probes))):
                if simd.unset_bits(a > reach.limit) & real:
                    simd.store(keys, 0, simd.sqrt(a) if reach.takes_root else a * reach.factor)
                    for lane in range(0, lanes(panel), simd.lanes_of(like)):
                        found, rows = simd.load(keys, lane, like), simd.lane_numbers(like)
                        inside = (found < reach.beyond) & (rows < n_rows - first - lane)
                        end = probe, near.counts[probe]
                        simd.store(near.distances, end, simd.compress(found, inside))
                        simd.store(near.rows, end, simd.compress(rows + (first + lane), inside))
                        near.counts[probe] += simd.count_true(inside)
                a, b, c = b, c, d
