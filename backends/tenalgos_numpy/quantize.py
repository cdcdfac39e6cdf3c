"""Rows as int16 directions and float32 lengths, whose products run at twice float32's rate.

A row, less a common origin, is scaled to length `RADIUS` and rounded. No product of two such rows
overflows int32, and rounding moves a row by at most sqrt(d) / 2.
"""

import math
from typing import NamedTuple

import numpy as np

from tenalgos.core.backend import HostArray
from tenalgos_numpy import threads
from tenalgos_numpy.jit import compiled, frozen, inline
from tenalgos_numpy.rowwise import Source, row_part
from tenalgos_numpy.simd import (
    ROW_LANES,
    Vector,
    aligned,
    convert,
    fill,
    fma,
    lane_sum,
    load,
    load_part,
    panel_zeros,
    reinterpret,
    rint,
    row_zeros,
    sqrt,
    store,
    store_part,
    take,
    where,
)

RADIUS = 32767
_SHORTEST, LONGEST = 1e-19, 1e17  # in units; float32 holds the squares of lengths between these
_FEW, _MANY = 15, 512  # rows in a sample
_BATCH = 16  # rows whose lengths are found together, which hides the latency of the root


class Frame(NamedTuple):
    origin: HostArray
    unit: float  # a typical distance from the origin, so that any data fits float32


class Quantized(NamedTuple):
    words: HostArray  # int32 with two features in each, or the uint32 records of `byte_rows`
    lengths: HostArray  # (n,) float32, in units; NaN for a row too far out to bound


def frame_of(source: Source) -> Frame:
    """The mean of a sample, less its outliers. The nearer the origin, the tighter the bounds."""
    n_rows = len(source.values)
    size = min(max(n_rows // 64, _FEW), _MANY)
    rows = np.arange(size) * n_rows // size
    sample = source.values[rows] * (source.scale[rows, None] if len(source.scale) else np.ones(1))
    median = np.sort(sample[np.arange(_FEW) * size // _FEW], axis=0)[_FEW // 2]
    spreads = np.abs(sample - median).max(axis=1)
    typical = np.sort(spreads)[size // 2]
    # With a smaller unit, float64 squares would underflow where the bounds do not allow for it.
    unit = max(float(typical or spreads.max() or 1), 1e-100)
    origin = sample[spreads <= 4 * typical].mean(axis=0)
    if not len(source.scale):  # so that a panel can subtract it in the rows' type
        origin = origin.astype(source.values.dtype).astype(np.float64)
    return Frame(frozen(origin), unit)


def quantize(source: Source, frame: Frame) -> Quantized:
    n_rows, n_features = source.values.shape
    halves, lengths = (
        aligned((n_rows, n_features + n_features % 2), np.int16),
        np.empty(n_rows, np.float32),
    )
    threads.run(
        lambda part: _quantize(
            source, frame, part.start, part.stop, np.empty(_BATCH), halves, lengths
        ),
        threads.ranges(n_rows, 32 * n_features),
    )
    return Quantized(frozen(halves.view(np.int32)), frozen(lengths))


@inline
def _cells(panel: HostArray, feature: int, is_wide: bool) -> Vector:
    """A feature in float64, from a panel that holds the bits of float32 or of float64 rows."""
    like = panel_zeros(panel)
    if not is_wide:
        return convert(reinterpret(load(panel, (feature, 0), like), np.float32), np.float64)
    low = convert(load(panel, (2 * feature, 0), like), np.int64) & 0xFFFFFFFF
    high = convert(load(panel, (2 * feature + 1, 0), like), np.int64)
    return reinterpret(high * 2**32 + low, np.float64)


@inline
def quantize_panel(
    panel: HostArray, frame: Frame, is_wide: bool, row_scale: HostArray, ids: HostArray, at: int
) -> Vector:
    """Quantize in place the bits of rows `ids[at:]`, each in its lane. Returns their lengths."""
    like, origin, per_unit = panel_zeros(panel), frame.origin, 1 / frame.unit
    squares = convert(like, np.float32)
    if is_wide or len(row_scale):
        scale = take(row_scale, ids, at, like) if len(row_scale) else fill(1.0, like)
        for f in range(len(origin)):
            offset = (_cells(panel, f, is_wide) * scale - origin[f]) * per_unit
            narrow = convert(offset, np.float32)
            squares = fma(narrow, narrow, squares)
            store(panel, (f, 0), reinterpret(narrow, np.int32))
    else:
        for f in range(len(origin)):
            narrow = (reinterpret(load(panel, (f, 0), like), np.float32) - origin[f]) * per_unit
            squares = fma(narrow, narrow, squares)
            store(panel, (f, 0), reinterpret(narrow, np.int32))
    store(panel, (len(origin), 0), like)  # the partner of an odd last feature
    lengths = sqrt(squares)
    factors = where((lengths > _SHORTEST) & (lengths < LONGEST), RADIUS / lengths, 0)
    for f in range(0, len(origin), 2):
        low = reinterpret(load(panel, (f, 0), like), np.float32)
        high = reinterpret(load(panel, (f + 1, 0), like), np.float32)
        store(panel, (f // 2, 0), _word(low, factors) + _word(high, factors) * 2**16)
    return where(lengths < LONGEST, where(lengths > _SHORTEST, lengths, 0), np.nan)


@inline
def _word(offsets: Vector, factors: Vector) -> Vector:
    """Rounded, in the low half. Adding 1.5 x 2**23 leaves a whole number in the last bits."""
    return reinterpret(fma(offsets, factors, 1.5 * 2**23), np.int32) & 0xFFFF


@inline
def offset_from(source: Source, frame: Frame, row: int, column: int) -> Vector:
    return row_part(source, row, column) - load_part(frame.origin, column, row_zeros())


@compiled
def _quantize(
    source: Source,
    frame: Frame,
    start: int,
    stop: int,
    factors: HostArray,
    halves: HostArray,
    lengths: HostArray,
) -> None:
    n_features, per_unit = source.values.shape[1], 1 / frame.unit
    for first in range(start, stop, _BATCH):
        last = min(first + _BATCH, stop)
        for row in range(first, last):
            squares = row_zeros()
            for column in range(0, n_features, ROW_LANES):
                offset = offset_from(source, frame, row, column)
                squares = fma(offset, offset, squares)
            norm = math.sqrt(lane_sum(squares))
            length = norm * per_unit
            lengths[row] = 0.0 if length < _SHORTEST else length if length < LONGEST else np.nan
            factors[row - first] = 0.0 if length < _SHORTEST else RADIUS / norm
        for row in range(first, last):
            for column in range(0, n_features, ROW_LANES):
                scaled = offset_from(source, frame, row, column) * factors[row - first]
                store_part(halves, (row, column), convert(rint(scaled), np.int32))
