"""The passes of k-means++.

One pass of quick tiles bounds each candidate's gain, and marks the few rows that it may come closer
to. Only those are measured in float64, and mostly only for the candidate that wins.
"""

import weakref
from typing import Any, NamedTuple

import numpy as np

from tenalgos.core.backend import Backend, HostArray
from tenalgos.core.block import Block
from tenalgos_numpy import simd, threads
from tenalgos_numpy.jit import compiled, frozen, inline, unsigned
from tenalgos_numpy.levels import (
    Level,
    ceiling,
    floor,
    frame_if_repaid,
    ladder,
    level_along_rows,
    probe_count,
)
from tenalgos_numpy.rowwise import (
    Source,
    factor_at,
    fused_key,
    optional,
    prefetch_row,
    source_of,
    wide,
)
from tenalgos_numpy.simd import (
    Vector,
    convert,
    fma,
    lane_sum,
    load_part,
    maximum,
    minimum,
)
from tenalgos_numpy.sweep import PROBES
from tenalgos_numpy.tile import (
    fill_from,
    first_bits,
    lanes,
    list_bits,
    new_ids,
    new_panel,
    panel_lengths,
    tile,
)

_RUN = 2048  # rows that share one partial sum, whatever the thread count
_AHEAD = 8
_FEWEST_FEATURES_ALONG = 16
_SAFETY = 1 + 2e-6  # covers the rounding of the bounds themselves, which may be in float32
_LEAST_SHARE = 1e-12  # stands in for weights that float32 would lose; the largest is about 1


class _Marks(NamedTuple):
    """The rows that each candidate may improve. They hold as long as `closest` is the same."""

    candidates: HostArray
    bits: HostArray  # (candidates, panels), a bit for each lane
    lanes: int


def gain_bounds(
    ops: Backend, block: Block, weights: HostArray | None, closest: HostArray, candidates: HostArray
) -> Any:
    return _survey(block, weights, closest, candidates)[1]


def candidate_gains(
    ops: Backend, block: Block, weights: HostArray | None, closest: HostArray, candidates: HostArray
) -> Any:
    source, marks = source_of(block), _marks_for(block, closest, candidates)
    gains = np.zeros((-(-block.length // _RUN), len(candidates)))

    def task(part: slice) -> None:
        rows, keys = np.empty(_RUN, np.int32), np.empty(_RUN)
        _add_gains(
            source,
            optional(weights),
            frozen(closest),
            marks,
            part.start,
            part.stop,
            rows,
            keys,
            gains,
        )

    threads.run(task, _tasks(block))
    return np.add.reduce(gains)


def closest_keys(ops: Backend, block: Block, closest: HostArray | None, centers: HostArray) -> Any:
    if len(centers) > 1:
        return NotImplemented  # the definition uses `nearest_center`
    closest = np.full(block.length, np.inf) if closest is None else closest
    source, marks, lowered = (
        source_of(block),
        _marks_for(block, closest, centers),
        np.empty(block.length),
    )

    def task(part: slice) -> None:
        rows, keys = np.empty(_RUN, np.int32), np.empty(_RUN)
        _lower(source, frozen(closest), marks, part.start, part.stop, rows, keys, lowered)

    threads.run(task, _tasks(block))
    block.scratch.pop("marks")
    return lowered


def running_mass(
    ops: Backend, block: Block, weights: HostArray | None, closest: HostArray | None
) -> HostArray:
    sums = np.empty(block.length)
    _accumulate(optional(weights), optional(closest), sums)
    return sums


def _tasks(block: Block) -> list[slice]:
    return threads.ranges(block.length, 16 * block.values.shape[1] + 64, multiple=_RUN)


def _marks_for(block: Block, closest: HostArray, candidates: HostArray) -> _Marks:
    """Those of the last survey, if it covered these candidates."""
    surveyed, marks = block.scratch.get("marks") or (None, None)
    if surveyed is not None and marks is not None and surveyed() is closest:
        known, wanted = marks.candidates.tolist(), candidates.tolist()
        if all(candidate in known for candidate in wanted):
            return _Marks(
                wide(candidates), marks.bits[[known.index(c) for c in wanted]], marks.lanes
            )
    return _survey(block, None, closest, candidates)[0]


def _survey(
    block: Block, weights: HostArray | None, closest: HostArray, candidates: HostArray
) -> tuple[_Marks, HostArray]:
    probes = wide(candidates)
    # With so few probes, transposing float rows into a panel would take most of the time.
    is_wide = probes.shape[1] >= max(_FEWEST_FEATURES_ALONG, len(probes)) and block.scale is None
    frame = frame_if_repaid(block, len(probes), iterating=True)
    level, mark = ladder(block, candidates, 2, frame)[0](probes), _mark
    if is_wide and not len(level.row_lengths):
        level, mark = level_along_rows(source_of(block), candidates), _mark_along_rows
    width = simd.panel_lanes(level.probes.dtype)
    marks = _Marks(probes, np.empty((len(probes), -(-block.length // width)), np.uint64), width)
    bounds = np.zeros((-(-block.length // _RUN), 2, len(probes)))

    def task(part: slice) -> None:
        panel, rows = new_panel(level), (optional(weights), frozen(closest))
        mark(level, panel, new_ids(panel), *rows, part.start, part.stop, marks.bits, bounds)

    threads.run(task, _tasks(block))
    block.scratch.keep("marks", (weakref.ref(closest), marks), marks.bits.nbytes, is_copy=False)
    return marks, np.add.reduce(bounds)


@inline
def _key_range(level: Level, j: int, score: Vector, lengths: Vector) -> tuple[Vector, Vector]:
    """The least and the most that keys to candidate j can be, in units; NaN if unknown."""
    length = level.probe_lengths[j] if len(level.probe_lengths) else 0
    highest = ceiling(level.error, score, fma(lengths, lengths, length * length), lengths * length)
    return floor(level.error, minimum(level.error.largest, score)), highest


@compiled
def _mark(
    level: Level,
    panel: HostArray,
    ids: HostArray,
    weights: HostArray,
    closest: HostArray,
    start: int,
    stop: int,
    bits: HostArray,
    bounds: HostArray,
) -> None:
    for first in range(start, stop, lanes(panel)):
        real, lengths = fill_from(panel, level, ids, first, stop), panel_lengths(panel)
        rows = _rows_at(level, weights, closest, first, real, lengths)
        for group in range(0, probe_count(level), PROBES):
            a, b, c, d = tile(panel, level, group, None)
            for j in range(group, min(group + PROBES, probe_count(level))):
                bits[j, first // lanes(panel)] = _tally(level, j, a, rows, bounds[first // _RUN])
                a, b, c = b, c, d


@compiled
def _mark_along_rows(
    level: Level,
    panel: HostArray,
    ids: HostArray,
    weights: HostArray,
    closest: HostArray,
    start: int,
    stop: int,
    bits: HostArray,
    bounds: HostArray,
) -> None:
    """`_mark` with no tile. The panel takes the scores, a row for each candidate."""
    zeros, width = simd.panel_zeros(panel), level.rows.shape[1]
    size = simd.lanes_of(simd.register_zeros(panel))
    per_probe = -(-size * width // len(level.probes))
    for first in range(start, stop, lanes(panel)):
        for lane in range(0, lanes(panel), size):
            ahead = (first + lane + lanes(panel)) * width
            for j in range(len(level.probes)):
                squares = simd.row_squares(level.rows, first + lane, level.probes, j, ahead)
                simd.store(panel, (j, lane), squares)
                ahead += per_probe
        real = first_bits(min(stop - first, lanes(panel)))
        rows = _rows_at(level, weights, closest, first, real, zeros)
        for j in range(len(level.probes)):
            score = simd.load(panel, (j, 0), zeros)
            bits[j, first // lanes(panel)] = _tally(level, j, score, rows, bounds[first // _RUN])


@inline
def _rows_at(
    level: Level, weights: HostArray, closest: HostArray, first: int, real: Any, lengths: Vector
) -> Any:
    """What `_tally` needs to know of a panel's rows."""
    keys = convert(load_part(closest, first, lengths) * (1 / level.error.unit), lengths)
    under = minimum(keys, level.error.largest / 128) * (1 / _SAFETY)  # no sum may overflow
    over = fma(keys, _SAFETY, level.error.absolute)
    w = load_part(weights, first, keys) if len(weights) else simd.fill(1.0, keys)
    return real, lengths, under, over, simd.where(simd.flags_of(real, keys), convert(w, keys), 0)


@inline
def _tally(level: Level, j: int, score: Vector, rows: Any, sums: HostArray) -> Any:
    """Add to the bounds of candidate j's gain. Returns a bit for each row that it may improve."""
    (real, lengths, under, over, shares), unit = rows, level.error.unit
    lowest, highest = _key_range(level, j, score, lengths)
    marked = simd.unset_bits(lowest > over) & real
    if marked:
        sums[0, j] += unit * lane_sum(shares * maximum(under - highest, 0))
        most = maximum(over - maximum(lowest, 0), 0)
        sums[1, j] += unit * lane_sum(fma(shares, most, most * _LEAST_SHARE))
    return marked


@inline
def _measure(
    source: Source, marks: _Marks, j: int, first: int, stop: int, rows: HostArray, keys: HostArray
) -> int:
    """List the rows of a run that are marked for candidate j, with their keys. Returns how many."""
    count = 0
    for panel in range(first // marks.lanes, -(-min(first + _RUN, stop) // marks.lanes)):
        count = list_bits(marks.bits[j, panel], panel * marks.lanes, rows, count)
    for row in rows[: min(_AHEAD, count)]:
        prefetch_row(source.values, row)
    for i in range(count):
        prefetch_row(source.values, rows[min(i + _AHEAD, count - 1)])
        keys[i] = fused_key(source, rows[i], marks.candidates, j)
    return count


@compiled
def _add_gains(
    source: Source,
    weights: HostArray,
    closest: HostArray,
    marks: _Marks,
    start: int,
    stop: int,
    rows: HostArray,
    keys: HostArray,
    gains: HostArray,
) -> None:
    for first in range(start, stop, _RUN):
        for j in range(len(marks.candidates)):
            for i in range(_measure(source, marks, j, first, stop, rows, keys)):
                fall = max(closest[rows[i]] - keys[i], 0.0)
                gains[first // _RUN, j] += factor_at(weights, rows[i]) * fall


@compiled
def _lower(
    source: Source,
    closest: HostArray,
    marks: _Marks,
    start: int,
    stop: int,
    rows: HostArray,
    keys: HostArray,
    lowered: HostArray,
) -> None:
    for first in range(start, stop, _RUN):
        for row in range(unsigned(first), unsigned(min(first + _RUN, stop))):
            lowered[row] = closest[row]
        for i in range(_measure(source, marks, 0, first, stop, rows, keys)):
            lowered[rows[i]] = min(closest[rows[i]], keys[i])


@compiled
def _accumulate(weights: HostArray, closest: HostArray, sums: HostArray) -> None:
    total = 0.0
    for row in range(len(sums)):
        total += factor_at(weights, row) * factor_at(closest, row)
        sums[row] = total
