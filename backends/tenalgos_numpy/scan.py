"""The k nearest rows by a scan of all of them.

Each query has a cutoff, and a tile with no score under it touches nothing else. A row that does
pass is only noted: its ceiling lowers the cutoff, and most noted rows are outclassed before their
exact key is ever needed. A query that needs too many exact keys moves on to the next level.

Most rows are noted early, while the cutoff is loose. So for a long ranking, a sample of the rows
first gives a limit under which k rows very likely lie. A query that finds fewer starts again.
"""

import math
from typing import NamedTuple

import numpy as np

from tenalgos.core.backend import HostArray
from tenalgos.kernels.nearest import Neighbors
from tenalgos_numpy import ranking, simd, threads
from tenalgos_numpy.jit import compiled, frozen, inline, signed, unsigned
from tenalgos_numpy.levels import Level, Rung, ceiling, cutoff, floor
from tenalgos_numpy.rowwise import Source, four_exact_keys, four_of, prefetch_row, wide
from tenalgos_numpy.simd import all_above, unset_bits
from tenalgos_numpy.sweep import PROBES
from tenalgos_numpy.tile import (
    cone,
    fill_from,
    lanes,
    new_ids,
    new_panel,
    next_bit,
    sizes,
    tile_in_cones,
)

_RUN = 1024  # rows visited in order
_SAMPLE_STEP = 31  # a prime, so that rows in a repeating order are seldom all of one kind
_LONG_RANKING, _PLACES_THAT_REPAY_A_SAMPLE = 24, 1000


class Wanted(NamedTuple):
    first_row: int  # the number that the source's first row has in the results
    limit: float  # of the keys
    p: float


class _Search(NamedTuple):
    """The state of a batch of queries, a row for each."""

    queries: HostArray
    limits: HostArray  # of the keys: the wanted one, or less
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
    cones: HostArray


def scan(
    source: Source,
    rungs: list[Rung],
    queries: HostArray,
    part: slice,
    wanted: Wanted,
    found: Neighbors,
    may_guess: bool = True,
) -> int:
    """Fill `found` with the nearest among the rows in `part`, on this thread.

    Returns what the first level cost beyond its tiles, in exact keys.
    """
    queries, n_rows = wide(queries), part.stop - part.start
    level, may_give_up = rungs[0](queries), len(rungs) > 1
    limits = np.full(len(queries), wanted.limit)
    k, repays = found.keys.shape[1], found.keys.size >= _PLACES_THAT_REPAY_A_SAMPLE
    if may_guess and repays and _LONG_RANKING <= k <= n_rows // 8:
        limits = _likely_limits(source, level, queries, part, wanted, k)
    left, cost = attempt(source, level, queries, part, wanted, found, may_give_up, limits)

    def redo(numbers: HostArray, levels: list[Rung], guesses: bool) -> None:
        for some in threads.steps(slice(0, len(numbers)), n_rows * queries.shape[1], multiple=64):
            rest = ranking.new_result(len(again := numbers[some]), k)
            scan(source, levels, queries[again], part, wanted, rest, guesses)
            found.keys[again], found.rows[again] = rest

    is_short = (found.keys[:, -1] == np.inf) & (limits < wanted.limit)
    is_short[left] = False
    redo(is_short.nonzero()[0], rungs, guesses=False)
    redo(left, rungs[1:], guesses=may_guess)
    return cost


def _likely_limits(
    source: Source, level: Level, queries: HostArray, part: slice, wanted: Wanted, k: int
) -> HostArray:
    """Unless the rows' order has a pattern, about one query in 1,000 has under k rows below."""

    def sampled(array: HostArray) -> HostArray:
        return frozen(array[part][::_SAMPLE_STEP].copy())

    source = Source(*map(sampled, source))
    rows, scale, lengths = map(sampled, (level.rows, level.row_scale, level.row_lengths))
    level = level._replace(rows=rows, row_scale=scale, row_lengths=lengths)
    expected = k / _SAMPLE_STEP
    found = ranking.new_result(len(queries), math.ceil(expected + 3 * math.sqrt(expected) + 1.5))
    left, _ = attempt(source, level, queries, slice(0, len(source.values)), wanted, found)
    found.keys[left] = np.inf
    limits: HostArray = np.minimum(found.keys[:, -1], wanted.limit)
    return limits


def attempt(
    source: Source,
    level: Level,
    queries: HostArray,
    part: slice,
    wanted: Wanted,
    found: Neighbors,
    may_give_up: bool = True,
    limits: HostArray | None = None,
) -> tuple[HostArray, int]:
    """`scan` on one level. Returns the queries that gave up, and the cost."""
    (m, k), n_rows = found.keys.shape, part.stop - part.start
    panel, score_type = new_panel(level), np.float64 if level.probes.itemsize == 8 else np.float32
    n_notes = (2 * k + 32) * (3 if panel.dtype == np.uint32 else 1)  # bytes leave more in doubt
    allowance = 8 * k + 128 + n_rows // 256 if may_give_up else n_rows
    search = _Search(
        queries,
        np.full(m, wanted.limit) if limits is None else limits,
        k,
        *ranking.new_rankings(m, k),
        *ranking.new_rankings(m, k),
        noted_floors=np.empty((m, n_notes)),
        noted_rows=np.empty((m, n_notes), np.int32),
        n_noted=np.zeros(m, np.int64),
        allowance=np.full(m, allowance),
        cutoffs=np.full(m + PROBES, -np.inf, score_type),
        cones=np.full(m + PROBES, 2**31 - 1, np.int32),
    )
    scores = np.empty((PROBES, panel.shape[1]), score_type)
    span = part.start, part.stop, _scattering_stride(-(-n_rows // _RUN))
    _scan(source, level, panel, new_ids(panel), scores, span, wanted, search, found)
    left = np.flatnonzero(search.allowance < 0)
    return left, int((m + len(left)) * allowance - search.allowance.sum())


def _scattering_stride(n_runs: int) -> int:
    """Visits every run once, spread out: in sorted data each next row could be the nearest yet."""
    return next(s for s in range(int(0.618 * n_runs) or 1, n_runs + 1) if math.gcd(s, n_runs) == 1)


@inline
def _settle(source: Source, search: _Search, j: int, p: float, most_left: int) -> None:
    """Drop the notes that are outclassed. If too many are left, find their exact keys."""
    keys, rows, noted = search.keys[j], search.rows[j], search.noted_rows[j]
    floors, reach, count = search.noted_floors[j], min(keys[0], search.ceilings[j, 0]), 0
    for i in range(search.n_noted[j]):
        lowest = floors[i]
        noted[count], floors[count] = noted[i], lowest
        count += not lowest > reach
    search.n_noted[j] = count
    if count <= most_left:
        return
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
    pair: tuple[float, float],
    p: float,
) -> None:
    error = level.error
    if error.relative == 0:
        ranking.offer(search.keys[j], search.rows[j], search.k, score, row)
    else:
        if search.n_noted[j] == search.noted_rows.shape[1]:
            _settle(source, search, j, p, 2 * search.n_noted[j] // 3)
        most = ceiling(error, score, *pair) * error.unit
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
    wanted: Wanted,
    search: _Search,
    found: Neighbors,
) -> None:
    (start, stop, stride), m, cutoffs = span, len(search.queries), search.cutoffs
    (first_row, _, p), cones = wanted, search.cones
    for j in range(m):
        limit = search.limits[j]
        ranking.clear(search.keys[j], search.rows[j], search.k, limit)
        ranking.clear(search.ceilings[j], search.ceiling_rows[j], search.k, limit)
        cutoffs[j] = cutoff(level.error, limit)
        cones[j] = cone(panel, level, j, cutoffs[j])
    n_runs = -(-(stop - start) // _RUN)
    for turn in range(n_runs):
        run_start = start + turn * stride % n_runs * _RUN
        for first in range(run_start, min(run_start + _RUN, stop), lanes(panel)):
            real = fill_from(panel, level, ids, first, stop)
            for j in range(0, m, PROBES):
                is_inside, (a, b, c, d) = tile_in_cones(panel, level, j, p, cones)
                if not is_inside:
                    continue
                at = unsigned(j)
                far = all_above(a, cutoffs[at]) & all_above(b, cutoffs[at + unsigned(1)])
                far = far & all_above(c, cutoffs[at + unsigned(2)])
                far = far & all_above(d, cutoffs[at + unsigned(3)])
                if not unset_bits(far):
                    continue
                simd.store(scores, (0, 0), a)
                simd.store(scores, (1, 0), b)
                simd.store(scores, (2, 0), c)
                simd.store(scores, (3, 0), d)
                for i in range(min(PROBES, m - j)):
                    bits = unset_bits(simd.load(scores, (i, 0), a) > cutoffs[j + i]) & real
                    while bits and search.allowance[j + i] >= 0:
                        lane, bits = next_bit(bits)
                        if not scores[i, lane] > cutoffs[j + i]:
                            score, pair = (
                                np.float64(scores[i, lane]),
                                sizes(panel, level, lane, j + i),
                            )
                            _note(source, level, search, j + i, first + lane, score, pair, p)
                            cones[j + i] = cone(panel, level, j + i, cutoffs[j + i])
    for j in range(m):
        if search.allowance[j] >= 0:
            _settle(source, search, j, p, 0)
            search.allowance[j] = max(search.allowance[j], 0)
            ranking.finish(search.keys[j], search.rows[j], found, j, first_row)
