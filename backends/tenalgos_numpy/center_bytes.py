"""The nearest of many centres, from a shortlist that byte products make.

Bytes seldom tell the nearest centre from the next. So each centre whose floor is under the leader's
key is measured by differences. Rows of which no copy is kept are encoded whenever they are met.
"""

from typing import Any, NamedTuple

import numpy as np

from tenalgos.core.backend import HostArray
from tenalgos_numpy import simd
from tenalgos_numpy.byte_rows import encode_row, new_cells, new_records
from tenalgos_numpy.jit import compiled, frozen, inline, signed
from tenalgos_numpy.levels import (
    Level,
    ceiling,
    cutoff,
    float64_level,
    floor,
    has_unbounded_probe,
    probe_count,
)
from tenalgos_numpy.margins import Leads, record_leads
from tenalgos_numpy.quantize import Quantized
from tenalgos_numpy.rowwise import Source, fused_key, prefetch_row
from tenalgos_numpy.simd import convert, fill, load, minimum, store, unset_bits, where
from tenalgos_numpy.sweep import PROBES
from tenalgos_numpy.tile import fill_panel, lanes, new_panel, next_bit, panel_lengths, tile

_CENTERS_PER_RECHECK = 64  # with more rechecks than this share, int16 products are quicker
_PANELS_ON_TRIAL = 8


class _Work(NamedTuple):
    """For one panel."""

    cells: HostArray
    records: Quantized  # none, if the level has a copy of all rows
    in_order: HostArray  # the numbers of the lanes
    scores: HostArray  # (centres, lanes)
    lowest: HostArray  # (tiles, lanes)
    rivals: HostArray  # the centres on any shortlist, and
    shortlisted: HostArray  # a bit for each lane that has them on its own
    label: HostArray
    best: HostArray
    second: HostArray


def assign_by_bytes(
    source: Source, level: Level, centers: HostArray, ids: HostArray, count: int, leads: Leads
) -> int:
    """Label rows `ids[:count]`. Those left in doubt move to the front; returns how many."""
    (k, n_features), n_lanes = centers.shape, simd.panel_lanes(np.uint32)
    records = new_records(0 if len(level.rows) else n_lanes, n_features)
    if len(records.words):
        level = level._replace(rows=frozen(records.words), row_lengths=frozen(records.lengths))
    work = _Work(
        new_cells(n_features),
        records,
        np.arange(2 * n_lanes, dtype=np.int32),
        simd.aligned((k + PROBES, n_lanes), np.float32),
        simd.aligned((k // PROBES + 1, n_lanes), np.float32),
        np.empty(k + 1, np.int32),
        np.empty(k + 1, np.uint64),
        np.empty(n_lanes, np.int32),
        *np.empty((2, n_lanes)),
    )
    fine = float64_level(source, 2, centers, fused=True)
    return _assign(source, level, fine, new_panel(level), work, ids, count, leads)


@inline
def _score(panel: HostArray, level: Level, work: _Work) -> None:
    """Keep all floors, the lowest of each tile, and the centre with the lowest of all."""
    lowest = convert(fill(np.inf, panel_lengths(panel)), np.float32)
    label = fill(np.int32(0), lowest)
    for j in range(0, probe_count(level), PROBES):
        a, b, c, d = tile(panel, level, j, None)
        store(work.scores, (j, 0), a)
        store(work.scores, (j + 1, 0), b)
        store(work.scores, (j + 2, 0), c)
        store(work.scores, (j + 3, 0), d)
        a = minimum(minimum(a, b), minimum(c, d))
        store(work.lowest, (j // PROBES, 0), a)
        label, lowest = where(a < lowest, j, label), minimum(a, lowest)
    store(work.label, 0, label)
    for lane in range(lanes(panel)):
        first = leader = work.label[lane]
        for j in range(first + 1, first + PROBES):  # a repeat of the last centre is never lower
            leader = j if work.scores[j, lane] < work.scores[leader, lane] else leader
        work.label[lane] = leader


@inline
def _shortlist(work: _Work, k: int, reach: Any) -> tuple[int, int, Any]:
    """The numbers of centres and of pairs with a floor within reach; and the lowest other floor."""
    n_rivals, n_pairs, rest = 0, 0, convert(fill(np.inf, reach), np.float32)
    for first in range(0, k, PROBES):
        lowest = load(work.lowest, (first // PROBES, 0), reach)
        if not unset_bits(lowest > reach):
            rest = minimum(lowest, rest)
            continue
        for j in range(first, min(first + PROBES, k)):
            score = load(work.scores, (j, 0), reach)
            near = unset_bits(score > reach)
            rest = minimum(where(score > reach, score, np.inf), rest)
            work.rivals[n_rivals], work.shortlisted[n_rivals] = j, near
            n_rivals, n_pairs = n_rivals + (near != 0), n_pairs + signed(simd.count_ones(near))
    return n_rivals, n_pairs, rest


@compiled
def _assign(
    source: Source,
    level: Level,
    fine: Level,
    panel: HostArray,
    work: _Work,
    ids: HostArray,
    count: int,
    leads: Leads,
) -> int:
    if has_unbounded_probe(level):
        return count
    k, centers, like, n_doubtful = probe_count(level), fine.probes, simd.panel_zeros(panel), 0
    per_panel = lanes(panel) * k // _CENTERS_PER_RECHECK
    allowance, encodes = _PANELS_ON_TRIAL * per_panel, len(work.records.words) > 0
    for at in range(0, count, lanes(panel)):
        for spare in range(count, at + lanes(panel)):
            ids[spare] = ids[at]
        for lane in range(lanes(panel)):
            prefetch_row(source.values, ids[min(at + lane + 2, count - 1)])
            if encodes:
                encode_row(source, level.frame, ids[at + lane], work.cells, work.records, lane)
        fill_panel(panel, level, work.in_order if encodes else ids, 0 if encodes else at)
        _score(panel, level, work)
        for lane in range(lanes(panel)):
            work.best[lane] = fused_key(source, ids[at + lane], centers, work.label[lane])
            work.second[lane] = work.scores[work.label[lane], lane] = np.inf
        reach = convert(cutoff(level.error, load(work.best, 0, like)), np.float32)
        n_rivals, n_pairs, rest = _shortlist(work, k, reach)
        allowance += per_panel - n_pairs
        if allowance < 0:
            for i in range(at, count):
                ids[n_doubtful + i - at] = ids[i]
            return n_doubtful + count - at

        for i in range(n_rivals):
            bits, center = work.shortlisted[i], work.rivals[i]
            while bits:
                lane, bits = next_bit(bits)
                key, best = fused_key(source, ids[at + lane], centers, center), work.best[lane]
                work.label[lane] = center if key < best else work.label[lane]
                work.best[lane] = min(key, best)
                work.second[lane] = min(max(key, best), work.second[lane])
        rest = convert(floor(level.error, minimum(rest, level.error.largest)), np.float64)
        rest = minimum(floor(fine.error, load(work.second, 0, like)), rest * level.error.unit)
        nearest = ceiling(fine.error, load(work.best, 0, like), 0.0, 0.0)
        label = load(work.label, 0, like)
        n_doubtful = record_leads(leads, ids, at, count, n_doubtful, label, nearest, rest, 1.0)
    return n_doubtful
