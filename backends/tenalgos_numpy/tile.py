"""The register tile: a panel of rows, one in each lane, against four probes.

Every distance and likelihood kernel is this tile with a different ending.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types

from tenalgos.core.backend import HostArray
from tenalgos_numpy import integer_tile, simd
from tenalgos_numpy.jit import by_type, inline, unsigned
from tenalgos_numpy.levels import FLOAT32_RUN, Level
from tenalgos_numpy.powers import exp2, log2
from tenalgos_numpy.simd import Vector, absolute, convert, fma, load, maximum, panel_zeros
from tenalgos_numpy.sweep import PROBES, Scores, sweep_of

_REGISTER_BYTES = simd.REGISTER_BITS // 8


def panel_for(n_features: int, dtype: Any) -> HostArray:
    """Room for a panel, feature by feature. Its last rows take figures of quantized rows."""
    square = simd.register_lanes(dtype)
    n_rows = -(-n_features // square) * square + integer_tile.N_FIGURES
    return simd.aligned((n_rows, simd.panel_lanes(dtype)), dtype)


def new_panel(level: Level) -> HostArray:
    return panel_for(level.rows.shape[1] + simd.MATRIX_SIDE * level.in_matrices, level.probes.dtype)


def _by_precision(
    quantized: Callable[..., Any],
    floating: Callable[..., Any],
    of_bytes: Callable[..., Any] | None = None,
) -> Callable[..., Any]:
    """A function of a panel. One of int16 has int32 words, and one of bytes uint32."""
    of_words = {types.int32: quantized, types.uint32: of_bytes or quantized}
    return by_type(lambda panel: of_words.get(panel.dtype, floating))


@inline
def lanes(panel: HostArray) -> int:
    """How many rows the panel holds, as a constant."""
    return simd.lanes_of(panel_zeros(panel))  # type: ignore[no-any-return]


def new_ids(panel: HostArray) -> HostArray:
    """Room for the row numbers of this panel and the next."""
    return np.empty(2 * panel.shape[1], np.int32)


@inline
def transpose(panel: HostArray, rows: HostArray, ids: HostArray, at: int) -> None:
    """Put rows `ids[at:]` in the lanes, as they are."""
    square = _REGISTER_BYTES // simd.cell_bytes(panel)
    for lane in range(0, lanes(panel), square):
        for column in range(0, rows.shape[1], square):
            simd.transpose_square(rows, ids, at + lane, column, panel, lane)


@inline
def fill_panel(panel: HostArray, level: Level, ids: HostArray, at: int) -> None:
    """Put rows `ids[at:]` in the lanes. `ids` must reach to the end of the next panel."""
    transpose(panel, level.rows, ids, at)
    _finish_panel(panel, level, ids, at)


def _apply_scale(panel: HostArray, level: Level, ids: HostArray, at: int) -> None:
    if len(level.row_scale):
        scale = simd.take(level.row_scale, ids, at, panel_zeros(panel))
        for f in range(level.rows.shape[1]):
            simd.store(panel, (f, 0), convert(load(panel, (f, 0), scale), np.float64) * scale)


_finish_panel = _by_precision(integer_tile.finish_int16, _apply_scale, integer_tile.finish_bytes)

# The lengths of the panel's rows; zeros where the level has none. It has the type of the scores.
panel_lengths = _by_precision(integer_tile.stored_lengths, lambda panel: panel_zeros(panel))

# sizes(panel, level, lane, probe): the squares and the product that the pair's `ceiling` takes.
sizes = _by_precision(
    integer_tile.int16_sizes, lambda panel, level, lane, probe: (0.0, 0.0), integer_tile.byte_sizes
)


def _in_runs(sweep: Callable[..., Scores]) -> Callable[..., Scores]:
    """A sum over all features. In float32 it goes in runs, so that rounding cannot pile up."""

    @inline
    def total(panel: HostArray, probes: HostArray, which: Any) -> Scores:
        width = probes.shape[1]
        if simd.cell_bytes(panel) == 8 or width <= FLOAT32_RUN:
            return sweep(panel, probes, which, 0, width)
        a = b = c = d = panel_zeros(panel)
        for start in range(0, width, FLOAT32_RUN):
            run = sweep(panel, probes, which, start, min(start + FLOAT32_RUN, width))
            a, b, c, d = a + run[0], b + run[1], c + run[2], d + run[3]
        return a, b, c, d

    return total


@inline
def add_square(total: Vector, x: Vector, y: Any) -> Vector:
    """Rounded twice, as the reference is."""
    return total + (x - y) * (x - y)


@inline
def _fuse_square(total: Vector, x: Vector, y: Any) -> Vector:
    return fma(x - y, x - y, total)


@inline
def add_size(total: Vector, x: Vector, y: Any) -> Vector:
    return total + absolute(x - y)


@inline
def keep_largest(total: Vector, x: Vector, y: Any) -> Vector:
    return maximum(absolute(x - y), total)


products = sweep_of(inline(lambda total, x, y: fma(x, y, total)))
fused_squares, _sizes = _in_runs(sweep_of(_fuse_square)), _in_runs(sweep_of(add_size))
_exact_squares, _largest = sweep_of(add_square), sweep_of(keep_largest)


@inline
def _squares(panel: HostArray, level: Level, which: Any) -> Scores:
    if simd.cell_bytes(panel) == 8 and level.error.relative == 0:
        return _exact_squares(panel, level.probes, which, 0, level.probes.shape[1])
    return fused_squares(panel, level.probes, which)


@inline
def four_from(probes: HostArray, first: int) -> Any:
    """Past the end, the last probe repeats."""
    last = len(probes) - 1
    return (
        unsigned(first),
        unsigned(min(first + 1, last)),
        unsigned(min(first + 2, last)),
        unsigned(min(first + 3, last)),
    )


@inline
def _minkowski(
    panel: HostArray, probes: HostArray, probe: Any, largest: Vector, p: float
) -> Vector:
    """largest x (sum of (size / largest)^p)^(1/p), in which no power can overflow."""
    unit = simd.where(largest > 0, largest, 1)
    total = convert(panel_zeros(panel), np.float64)
    for f in range(probes.shape[1]):
        share = absolute(load(panel, (f, 0), unit) - probes[probe, f]) / unit
        total = total + convert(exp2(log2(convert(share, np.float32)) * p), np.float64)
    return largest * convert(exp2(log2(convert(total, np.float32)) * (1 / p)), panel.dtype)


def _floating_tile(panel: HostArray, level: Level, first: int, p: float | None) -> Scores:
    probes, which = level.probes, four_from(level.probes, first)
    if p is None:
        return _squares(panel, level, which)
    if p == 2:
        return _squares(panel, level, which)
    if p == 1:
        return _sizes(panel, probes, which)
    a, b, c, d = _largest(panel, probes, which, 0, probes.shape[1])
    if p != math.inf:
        for i in range(PROBES):
            a, b, c, d = b, c, d, _minkowski(panel, probes, which[i], a, p)
    return a, b, c, d


def _whole_tile(
    panel: HostArray, level: Level, first: int, p: float | None, cones: HostArray
) -> tuple[bool, Scores]:
    return True, tile(panel, level, first, p)


def _no_cone(panel: HostArray, level: Level, probe: int, cutoff: float) -> int:
    return 0


# tile(panel, level, first, p): scores against probes first to first + 3. A p of None means 2, and
# leaves the other metrics out of the machine code.
tile = _by_precision(integer_tile.int16_tile, _floating_tile, integer_tile.byte_tile)


# cone(panel, level, probe, cutoff), and tile_in_cones(panel, level, first, p, cones): whether any
# row may lie within its probe's cone, and if so the tile. Only int16 rows are told by direction.
cone = _by_precision(integer_tile.int16_cone, _no_cone, _no_cone)
tile_in_cones = _by_precision(integer_tile.int16_tile_in_cones, _whole_tile, _whole_tile)


@inline
def transpose_from(panel: HostArray, rows: HostArray, ids: HostArray, first: int, stop: int) -> Any:
    """Put the rows from `first` on in the lanes. Returns a bit for each that is below `stop`."""
    for lane in range(2 * lanes(panel)):
        ids[lane] = first + lane if first + lane < stop else first
    transpose(panel, rows, ids, 0)
    return first_bits(min(stop - first, lanes(panel)))


@inline
def fill_from(panel: HostArray, level: Level, ids: HostArray, first: int, stop: int) -> Any:
    """`transpose_from` for the rows of a level."""
    real = transpose_from(panel, level.rows, ids, first, stop)
    _finish_panel(panel, level, ids, 0)
    return real


@inline
def first_bits(count: int) -> Any:
    return ~unsigned(0) >> unsigned(64 - min(count, 64))


@inline
def next_bit(bits: Any) -> tuple[int, Any]:
    """The position of the lowest set bit, and the word without it."""
    return simd.lowest_bit(bits), bits & (bits - unsigned(1))


@inline
def list_bits(bits: Any, first: int, numbers: HostArray, count: int) -> int:
    """Append `first` plus each set bit's position to `numbers[:count]`. Returns the new count."""
    while bits:
        lane, bits = next_bit(bits)
        numbers[count] = first + lane
        count += 1
    return count
