"""The k nearest rows by a scan of all of them.

Each query has a cutoff, and a tile with no score under it touches nothing else. A row that does
pass is only noted: its ceiling lowers the cutoff, and most noted rows are outclassed before their
exact key is ever needed. A query that needs too many exact keys moves on to the next level.
"""

import math
from typing import NamedTuple

import numpy as np

from tenalgos.core.backend import HostArray
from tenalgos.kernels.nearest import Neighbors
from tenalgos_numpy import ranking, simd, threads
from tenalgos_numpy.jit import compiled, inline, signed, unsigned
from tenalgos_numpy.levels import Level, Rung, ceiling, cutoff, floor
from tenalgos_numpy.rowwise import Source, four_exact_keys, four_of, prefetch_row, wide
from tenalgos_numpy.simd import unset_bits
from tenalgos_numpy.tile import (
    PROBES,
    fill_from,
    lanes,
    new_ids,
    new_panel,
    next_bit,
    panel_lengths,
    tile,
)

_RUN = 1024  # rows visited in order


class _Search(NamedTuple):
    """The state of a batch of queries, a row for each."""

    queries: HostArray
    k: int
    keys: HostArray  # the ranking of exact keys
    rows: HostArray
    ceilings: HostArray  # the ranking of ceilings
    ceiling_rows: HostArray
    noted_floors: HostArray
    noted_rows: HostArray
    n_noted: HostArray
    allowance: HostArray  # exact keys left before the query gives up on this level
    cutoffs: HostArray


def scan(
    source: Source,
    rungs: list[Rung],
    queries: HostArray,
    part: slice,
    first_row: int,
    limit: float,
    p: float,
    found: Neighbors,
) -> Neighbors:
    """Fill `found` with the nearest among the rows in `part`, on this thread."""
    (m, k), n_rows = found.keys.shape, part.stop - part.start
    level, n_notes = rungs[0](queries := wide(queries)), 2 * k + 32
    panel, score_type = new_panel(level), np.float64 if level.probes.itemsize == 8 else np.float32
    search = _Search(
        queries,
        k,
        *ranking.new_rankings(m, k),
        *ranking.new_rankings(m, k),
        noted_floors=np.empty((m, n_notes)),
        noted_rows=np.empty((m, n_notes), np.int32),
        n_noted=np.zeros(m, np.int64),
        allowance=np.full(m, 4 * n_notes + n_rows // 256 if len(rungs) > 1 else n_rows),
        cutoffs=np.full(m + PROBES, -np.inf, score_type),
    )
    scores = np.empty((PROBES + 1, panel.shape[1]), score_type)  # and the rows' lengths
    span = part.start, part.stop, _scattering_stride(-(-n_rows // _RUN))
    if _scan(
        source, level, panel, new_ids(panel), scores, span, first_row, limit, p, search, found
    ):
        left = np.flatnonzero(search.allowance < 0)
        for some in threads.steps(slice(0, len(left)), n_rows * queries.shape[1], multiple=64):
            rest = ranking.new_result(len(again := left[some]), k)
            scan(source, rungs[1:], queries[again], part, first_row, limit, p, rest)
            found.keys[again], found.rows[again] = rest
    return found


def _scattering_stride(n_runs: int) -> int:
    """Visits every run once, spread out: in sorted data each next row could be the nearest yet."""
    return next(s for s in range(int(0.618 * n_runs) or 1, n_runs + 1) if math.gcd(s, n_runs) == 1)


@inline
def _settle(source: Source, search: _Search, j: int, p: float) -> None:
    """Find the exact keys of the noted rows that can still be among the nearest."""
    keys, rows, noted = search.keys[j], search.rows[j], search.noted_rows[j]
    reach, count = min(keys[0], search.ceilings[j, 0]), 0
    for i in range(search.n_noted[j]):
        noted[count] = noted[i]
        count += not search.noted_floors[j, i] > reach
    for first in range(0, count, 4):
        for i in range(first + 4, min(first + 8, count)):
            prefetch_row(source.values, noted[i])
        some = four_of(noted, first, count)
        found = four_exact_keys(source, some, search.queries, (j, j, j, j), p)
        for i in range(min(4, count - first)):
            ranking.offer(keys, rows, search.k, found[i], signed(some[i]))
    search.n_noted[j] = 0
    search.allowance[j] -= count


@inline
def _note(
    source: Source,
    level: Level,
    search: _Search,
    j: int,
    row: int,
    score: float,
    length: float,
    p: float,
) -> None:
    error = level.error
    if error.relative == 0:
        ranking.offer(search.keys[j], search.rows[j], search.k, score, row)
    else:
        if search.n_noted[j] == search.noted_rows.shape[1]:
            _settle(source, search, j, p)
        x = y = 0.0
        if len(level.probe_lengths):
            x, y = length, float(level.probe_lengths[j])
        most = ceiling(error, score, x * x + y * y, x * y) * error.unit
        ranking.offer(search.ceilings[j], search.ceiling_rows[j], search.k, most, row)
        at = search.n_noted[j]
        search.noted_floors[j, at] = (
            floor(error, error.largest if score > error.largest else score) * error.unit
        )
        search.noted_rows[j, at], search.n_noted[j] = row, at + 1
    reach = cutoff(error, min(search.keys[j, 0], search.ceilings[j, 0]))
    search.cutoffs[j] = reach if search.allowance[j] >= 0 else -np.inf


@compiled
def _scan(
    source: Source,
    level: Level,
    panel: HostArray,
    ids: HostArray,
    scores: HostArray,
    span: tuple[int, int, int],
    first_row: int,
    limit: float,
    p: float,
    search: _Search,
    found: Neighbors,
) -> int:
    """Returns how many queries gave up."""
    (start, stop, stride), m, cutoffs = span, len(search.queries), search.cutoffs
    for j in range(m):
        ranking.clear(search.keys[j], search.rows[j], search.k, limit)
        ranking.clear(search.ceilings[j], search.ceiling_rows[j], search.k, limit)
        cutoffs[j] = cutoff(level.error, limit)
    n_runs = -(-(stop - start) // _RUN)
    for turn in range(n_runs):
        run_start = start + turn * stride % n_runs * _RUN
        for first in range(run_start, min(run_start + _RUN, stop), lanes(panel)):
            real = fill_from(panel, level, ids, first, stop)
            for j in range(0, m, PROBES):
                a, b, c, d = tile(panel, level, j, p)
                near = (
                    unset_bits(a > cutoffs[unsigned(j)]),
                    unset_bits(b > cutoffs[unsigned(j + 1)]),
                    unset_bits(c > cutoffs[unsigned(j + 2)]),
                    unset_bits(d > cutoffs[unsigned(j + 3)]),
                )
                if not near[0] | near[1] | near[2] | near[3]:
                    continue
                simd.store(scores, (0, 0), a)
                simd.store(scores, (1, 0), b)
                simd.store(scores, (2, 0), c)
                simd.store(scores, (3, 0), d)
                simd.store(scores, (PROBES, 0), panel_lengths(panel))
                for i in range(min(PROBES, m - j)):
                    bits = near[i] & real
                    while bits and search.allowance[j + i] >= 0:
                        lane, bits = next_bit(bits)
                        if not scores[i, lane] > cutoffs[j + i]:
                            _note(
                                source,
                                level,
                                search,
                                j + i,
                                first + lane,
                                np.float64(scores[i, lane]),
                                np.float64(scores[PROBES, lane]),
                                p,
                            )
    n_given_up = 0
    for j in range(m):
        if search.allowance[j] < 0:
            n_given_up += 1
        else:
            _settle(source, search, j, p)
            search.allowance[j] = 0
            ranking.finish(search.keys[j], search.rows[j], found, j, first_row)
    return n_given_up
