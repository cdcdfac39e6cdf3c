"""The rows within a radius: tiles or a k-d tree, ending in a list for each probe."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tenalgos.core.backend import Backend, HostArray
from tenalgos.core.block import Block
from tenalgos.kernels.metric import Metric
from tenalgos.kernels.pairwise import Near
from tenalgos_numpy import simd, threads
from tenalgos_numpy.jit import compiled, signed, unsigned
from tenalgos_numpy.kdtree import Tree
from tenalgos_numpy.levels import (
    Level,
    Rung,
    cutoff,
    float64_level,
    frame_if_repaid,
    ladder,
    probe_count,
)
from tenalgos_numpy.neighbors import queries_at_once, tree_of
from tenalgos_numpy.rowwise import pair_keys, source_of, wide
from tenalgos_numpy.sweep import PROBES
from tenalgos_numpy.tile import fill_from, lanes, new_ids, new_panel, tile
from tenalgos_numpy.tree_search import list_within, new_walk

_FEWEST_ROUGH_FEATURES = 32
_RECHECKED_SHARE = 1 / 16  # of the pairs; the exact tile does all in the time that these take
_BATCH_PAIRS = 2**14


class Listed(NamedTuple):
    """How many rows of a block may be near each probe, and those with their keys, ascending."""

    counts: HostArray
    keys: HostArray
    rows: HostArray

    def at_most(self, limit: float) -> "Listed":
        """Those of lists that lie end to end, in new arrays. These are overwritten."""
        end = _drop_above(limit, self)
        return Listed(self.counts.copy(), self.keys[:end].copy(), self.rows[:end].copy())

    def within(
        self, ops: Backend, radius: float, metric: Metric, directed: HostArray | None = None
    ) -> Near:
        """For exact keys."""
        distances = metric.distances(ops, self.keys, directed)
        return Near(*self._replace(keys=distances).at_most(radius))


@compiled
def _drop_above(limit: float, lists: Listed) -> Any:
    counts, keys, rows = lists
    start = end = unsigned(0)
    for j in range(len(counts)):
        first, stop = end, start + unsigned(counts[j])
        for i in range(start, stop):
            key = keys[i]
            keys[end], rows[end] = key, rows[i]
            end += unsigned(key <= limit)
        start, counts[j] = stop, end - first
    return end


def joined(block: Block, parts: list[Near]) -> Near:
    """With rows numbered within the whole input."""
    counts, distances, rows = zip(*parts, strict=True)
    numbers = np.concatenate(rows, dtype=np.int64)
    if block.start:
        numbers += block.start
    return Near(np.concatenate(counts), np.concatenate(distances), numbers)


def within_radius(
    ops: Backend, block: Block, probes: HostArray, radius: float, *, metric: Metric
) -> Any:
    if metric.p not in (1, 2, math.inf):
        return NotImplemented  # the tile's powers are not exact
    if block.scale is not None and not (block.scale.all() and probes.any(axis=1).all()):
        return NotImplemented  # a row of zeros has a distance of its own
    (m, n_features), wanted = probes.shape, (float(metric.key_above(radius)), metric.p)
    tree, rough = tree_of(block, source_of(block), m, k=0), None
    if not tree and n_features >= _FEWEST_ROUGH_FEATURES:
        frame = frame_if_repaid(block, m) if metric.p == 2 else None
        rough = ladder(block, probes, metric.p, frame)[0]

    def task(some: slice) -> list[Near]:
        own = wide(probes[some])
        lists = _walked(tree, own, *wanted) if tree else _scanned(ops, block, rough, own, *wanted)
        return [listed.within(ops, float(radius), metric) for listed in lists]

    per_probe = block.length * (n_features + (0 if tree else 8)) * 4
    parts = threads.run(task, threads.ranges(m, per_probe, PROBES))
    return joined(block, [batch for part in parts for batch in part])


def _scanned(
    ops: Backend, block: Block, rough: Rung | None, probes: HostArray, limit: float, p: float
) -> Iterator[Listed]:
    """The rough level makes shortlists, until one is too long."""
    at_once = min(queries_at_once(block), len(probes))
    shape = at_once, block.length + 16
    keys, rows = np.empty(shape), np.empty(shape, np.int32)

    def listed(level: Level) -> Listed:
        panel, counts = new_panel(level), np.zeros(len(batch), np.int64)
        scores = np.empty(panel.shape[1])
        _list(level, panel, new_ids(panel), p, limit, scores, Listed(counts, keys, rows))
        ends = list(enumerate(counts.tolist()))
        return Listed(counts, *(np.concatenate([a[j, :n] for j, n in ends]) for a in (keys, rows)))

    for start in range(0, len(probes), at_once):
        batch = probes[start : start + at_once]
        if rough:
            found = listed(rough(batch))
            if len(found.rows) <= _RECHECKED_SHARE * len(batch) * block.length:
                partners = np.arange(len(batch)).repeat(found.counts)
                yield found._replace(keys=pair_keys(ops, block, found.rows, batch, partners, p=p))
                continue
            rough = None
        yield listed(float64_level(source_of(block), p, batch))


@compiled
def _list(
    level: Level,
    panel: HostArray,
    ids: HostArray,
    p: float,
    limit: float,
    scores: HostArray,
    lists: Listed,
) -> None:
    """`lists` has a row of scores and one of rows for each probe."""
    like, n_rows, reach = simd.register_zeros(scores), len(level.rows), cutoff(level.error, limit)
    for first in range(0, n_rows, lanes(panel)):
        real = fill_from(panel, level, ids, first, n_rows)
        for j in range(0, probe_count(level), PROBES):
            a, b, c, d = tile(panel, level, j, p)
            for probe in range(j, min(j + PROBES, probe_count(level))):
                bits = simd.unset_bits(a > reach) & real
                if bits:
                    simd.store(scores, 0, a)
                    for lane in range(0, lanes(panel), simd.lanes_of(like)):
                        found, rows = simd.load(scores, lane, like), simd.lane_numbers(like)
                        inside = simd.flags_of(bits >> unsigned(lane), like)
                        end = probe, lists.counts[probe]
                        simd.store(lists.keys, end, simd.compress(found, inside))
                        simd.store(lists.rows, end, simd.compress(rows + (first + lane), inside))
                        lists.counts[probe] += simd.count_true(inside)
                a, b, c = b, c, d


class _Sorting(NamedTuple):
    keys: HostArray  # and
    rows: HostArray  # of one probe, as the tree gives them
    marks: HostArray  # a bit for each row of the block
    before: HostArray  # the marks in earlier words


def _walked(tree: Tree, probes: HostArray, limit: float, p: float) -> Iterator[Listed]:
    n_rows, walk = len(tree.rows), new_walk(tree, 1)
    marks, room = np.zeros(n_rows // 64 + 1, np.uint64), n_rows + _BATCH_PAIRS
    sorting = _Sorting(np.empty(n_rows), np.empty_like(tree.rows), marks, np.empty_like(marks))
    lists = Listed(np.empty(len(probes), np.int64), np.empty(room), np.empty(room, np.int32))
    while len(probes):
        n_done, end = _list_in_order(tree, probes, limit, p, walk, sorting, lists)
        yield Listed(lists.counts[:n_done], lists.keys[:end], lists.rows[:end])
        probes = probes[n_done:]


@compiled
def _list_in_order(
    tree: Tree,
    probes: HostArray,
    limit: float,
    p: float,
    walk: Any,
    sorting: _Sorting,
    lists: Listed,
) -> tuple[int, int]:
    """Fill the lists for some of the probes. Returns how many, and where their lists end.

    A row's place is the number of marked rows below it, which takes no branch to find.
    """
    (keys, rows, marks, before), one, n_done, end = sorting, unsigned(1), 0, unsigned(0)
    while n_done < len(probes) and end <= _BATCH_PAIRS:
        count = list_within(tree, probes[n_done], limit, p, walk, keys, rows)
        for row in rows[:count]:
            marks[unsigned(row >> 6)] |= one << unsigned(row & 63)
        for word in range(unsigned(len(marks))):
            before[word], end = end, end + simd.count_ones(marks[word])
        for i in range(count):
            at, lower = unsigned(rows[i] >> 6), (one << unsigned(rows[i] & 63)) - one
            place = before[at] + simd.count_ones(marks[at] & lower)
            lists.keys[place], lists.rows[place] = keys[i], rows[i]
        marks[:] = 0
        lists.counts[n_done], n_done = count, n_done + 1
    return n_done, signed(end)
