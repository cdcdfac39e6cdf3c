"""The rows within a radius: tiles or a k-d tree, ending in a list for each probe."""

import math
from collections.abc import Iterator
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from tenalgos.core.backend import Backend, HostArray
from tenalgos.core.block import Block
from tenalgos.core.memory import within_limit
from tenalgos.kernels.metric import Metric
from tenalgos.kernels.pairwise import Near
from tenalgos_numpy import simd, threads
from tenalgos_numpy.jit import compiled, inline, signed, unsigned
from tenalgos_numpy.kdtree import Tree
from tenalgos_numpy.levels import (
    FEWEST_FEATURES,
    Level,
    Rung,
    cutoff,
    float64_level,
    frame_if_repaid,
    ladder,
    probe_count,
)
from tenalgos_numpy.neighbors import tree_of
from tenalgos_numpy.rowwise import pair_keys, source_of, wide
from tenalgos_numpy.sweep import PROBES
from tenalgos_numpy.tile import fill_from, lanes, new_ids, new_panel, next_bit, tile
from tenalgos_numpy.tree_search import list_within, new_walk

_RECHECKED_SHARE = 1 / 16  # of the pairs; the exact tile does all in the time that these take
_BATCH_PAIRS = 2**20  # NumPy asks for huge pages for so many, which are quicker to touch
_PROBES_AT_ONCE = 64
_FEW_BITS = 3  # so many rows of a panel are quicker to list one by one
_FIRST_ROOM, _GROWTH = 2**11, 4  # of each probe's list
_SPILL = 16  # a vector is stored whole at a list's end
_COPY_WORK = 128  # for each pair, most of which goes into the first touch of its memory


class Listed(NamedTuple):
    """How many rows of a block may be near each probe, and those with their keys, ascending."""

    counts: HostArray
    keys: HostArray
    rows: HostArray

    def at_most(self, limit: float) -> "Listed":
        """Those of lists that lie end to end, in new arrays. These are overwritten."""
        end = _drop_above(limit, self)
        return Listed(self.counts.copy(), self.keys[:end].copy(), self.rows[:end].copy())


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


def joined(ops: Backend, block: Block, parts: list[Listed], metric: Metric) -> Near:
    """Of exact keys, with rows numbered within the whole input."""
    starts = list(accumulate((len(part.rows) for part in parts), initial=0))
    distances, rows = np.empty(starts[-1]), np.empty(starts[-1], np.int64)

    def task(some: slice) -> None:
        for part, start in zip(parts[some], starts[some], strict=True):
            own = slice(start, start + len(part.rows))
            distances[own] = metric.distances(ops, part.keys)
            np.add(part.rows, block.start, out=rows[own], dtype=np.int64)

    threads.run(task, threads.ranges(len(parts), _COPY_WORK * len(rows) / len(parts), multiple=1))
    return Near(np.concatenate([part.counts for part in parts]), distances, rows)


def within_radius(
    ops: Backend, block: Block, probes: HostArray, radius: float, *, metric: Metric
) -> Any:
    if metric.p not in (1, 2, math.inf):
        return NotImplemented  # the tile's powers are not exact
    if block.scale is not None and not (block.scale.all() and probes.any(axis=1).all()):
        return NotImplemented  # a row of zeros has a distance of its own
    (m, n_features), wanted = probes.shape, (metric.last_key(float(radius)), metric.p)
    tree, rough = tree_of(block, source_of(block), m, k=0), None
    if not tree and n_features >= FEWEST_FEATURES:
        frame = frame_if_repaid(block, m) if metric.p == 2 else None
        rough = ladder(block, probes, metric.p, frame)[0]

    def task(some: slice) -> list[Listed]:
        own = wide(probes[some])
        return list(
            _walked(tree, own, *wanted) if tree else _scanned(ops, block, rough, own, *wanted)
        )

    per_probe = block.length * (n_features + (0 if tree else 8)) * 4
    parts = threads.run(task, threads.ranges(m, per_probe, PROBES))
    return joined(ops, block, [batch for part in parts for batch in part], metric)


def _scanned(
    ops: Backend, block: Block, rough: Rung | None, probes: HostArray, limit: float, p: float
) -> Iterator[Listed]:
    """The rough level makes shortlists, until one is too long. The float64 level is exact."""
    at_once = min(_PROBES_AT_ONCE, len(probes))
    keys = np.empty((at_once, _FIRST_ROOM))
    rows = np.empty(keys.shape, np.int32)

    def listed(level: Level) -> Listed:
        nonlocal keys, rows
        panel, counts, done = new_panel(level), np.zeros(len(batch), np.int64), 0
        scores, ids = np.empty(panel.shape[1]), new_ids(panel)
        spare = panel.shape[1] + _SPILL
        while done < block.length:
            longest = int(counts.max())
            if keys.shape[1] < longest + spare:
                width = min(_GROWTH * longest, block.length) + spare
                keys, rows = (_widened(each, longest, width) for each in (keys, rows))
            done = _list(level, panel, ids, p, limit, scores, Listed(counts, keys, rows), done)
        ends = list(enumerate(counts.tolist()))
        return Listed(counts, *(np.concatenate([a[j, :n] for j, n in ends]) for a in (keys, rows)))

    for start in range(0, len(probes), at_once):
        batch = probes[start : start + at_once]
        if rough:
            found = listed(rough(batch))
            if len(found.rows) <= _RECHECKED_SHARE * len(batch) * block.length:
                partners = np.arange(len(batch)).repeat(found.counts)
                exact = pair_keys(ops, block, found.rows, batch, partners, p=p)
                yield found._replace(keys=exact).at_most(limit)
                continue
            rough = None
        yield listed(float64_level(source_of(block), p, batch))


def _widened(lists: HostArray, used: int, width: int) -> HostArray:
    wider = np.empty((len(lists), width), lists.dtype)
    wider[:, :used] = lists[:, :used]
    return wider


@compiled
def _list(
    level: Level,
    panel: HostArray,
    ids: HostArray,
    p: float,
    limit: float,
    scores: HostArray,
    lists: Listed,
    start: int,
) -> int:
    """`lists` has a row of scores and one of rows for each probe.

    Returns the row to go on from, once one of them is nearly full.
    """
    n_rows, reach = len(level.rows), cutoff(level.error, limit)
    longest, most = 0, lists.keys.shape[1] - lanes(panel) - _SPILL
    for first in range(start, n_rows, lanes(panel)):
        if longest > most:
            return first
        real = fill_from(panel, level, ids, first, n_rows)
        for j in range(0, probe_count(level), PROBES):
            a, b, c, d = tile(panel, level, j, p)
            for probe in range(j, min(j + PROBES, probe_count(level))):
                bits = simd.unset_bits(a > reach) & real
                if bits:
                    simd.store(scores, 0, a)
                    _append(lists, probe, scores, bits, first, lanes(panel))
                    longest = max(longest, lists.counts[probe])
                a, b, c = b, c, d
    return n_rows


@inline
def _append(
    lists: Listed, probe: int, scores: HostArray, bits: Any, first: int, n_lanes: int
) -> None:
    """The rows of a panel whose bits are set."""
    like, end = simd.register_zeros(scores), lists.counts[probe]
    if simd.count_ones(bits) <= _FEW_BITS:
        while bits:
            lane, bits = next_bit(bits)
            lists.keys[probe, end], lists.rows[probe, end] = scores[lane], first + lane
            end += 1
    else:
        for lane in range(0, n_lanes, simd.lanes_of(like)):
            found, rows = simd.load(scores, lane, like), simd.lane_numbers(like) + (first + lane)
            inside = simd.flags_of(bits >> unsigned(lane), like)
            simd.store(lists.keys, (probe, end), simd.compress(found, inside))
            simd.store(lists.rows, (probe, end), simd.compress(rows, inside))
            end += simd.count_true(inside)
    lists.counts[probe] = end


class _Sorting(NamedTuple):
    keys: HostArray  # and
    rows: HostArray  # of one probe, as the tree gives them
    marks: HostArray  # a bit for each row of the block
    before: HostArray  # the marks in earlier words


def _walked(tree: Tree, probes: HostArray, limit: float, p: float) -> Iterator[Listed]:
    n_rows, walk = len(tree.rows), new_walk(tree, 1)
    batch = within_limit(12 * _BATCH_PAIRS, share=1 / 8 / threads.thread_count()) // 12
    marks, room = np.zeros(n_rows // 64 + 1, np.uint64), n_rows + batch
    sorting = _Sorting(np.empty(n_rows), np.empty_like(tree.rows), marks, np.empty_like(marks))
    while len(probes):
        lists = Listed(np.empty(len(probes), np.int64), np.empty(room), np.empty(room, np.int32))
        n_done, end = _list_in_order(tree, probes, limit, p, walk, sorting, lists)
        found = Listed(lists.counts[:n_done], lists.keys[:end], lists.rows[:end])
        yield found if 2 * end > room else Listed(*(each.copy() for each in found))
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
    while n_done < len(probes) and signed(end) + len(rows) <= len(lists.rows):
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
