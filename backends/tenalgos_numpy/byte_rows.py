"""Rows as bytes, whose products run at up to four times float32's rate.

Each row is rounded to multiples of its own *step*, and records its *residual*: how far that moved
it. A product of two rows is then off by at most each residual times the other's length.

Vector units multiply signed bytes by unsigned ones. So probes have 128 added, and a row records
what takes that off again: a *start* for each run of words. Without VNNI, a run is summed in two
int16, which may wrap on the way; the step is chosen so that each final sum fits.

A record is int32 words: the bytes, then the starts, the step and the residual. Word i of w has the
features i, w + i, 2w + i and 3w + i.
"""

from typing import Any

import numpy as np

from tenalgos.core.backend import HostArray
from tenalgos_numpy import threads
from tenalgos_numpy.jit import compiled, frozen, inline
from tenalgos_numpy.quantize import LONGEST, Frame, Quantized, offset_from
from tenalgos_numpy.rowwise import Source
from tenalgos_numpy.simd import (
    HAS_BYTE_DOTS,
    MATRIX_SIDE,
    ROW_LANES,
    Vector,
    absolute,
    aligned_zeros,
    convert,
    fma,
    lane_min,
    lane_numbers,
    lane_sum,
    load,
    maximum,
    reinterpret,
    rint,
    row_zeros,
    store,
    store_part,
    where,
)

RUN = ROW_LANES  # words
STEP, RESIDUAL = -2, -1  # from the end of a record
_LARGEST_SIZE = 127  # of a byte or, without VNNI, of two: 255 times their sum must fit int16
_LONGEST_HALF = 178  # of a run's 32 low or high bytes; once rounded, its square fits int16
_SHORTEST = 1e-15  # in units; a shorter row, whose squares could underflow, counts as zero
_EPS32 = 2.0**-23


@inline
def layout(n_features: int) -> tuple[int, int]:
    """The words of a record's bytes, and of all of it."""
    n_words = (n_features + 3) // 4
    return n_words, n_words + (n_words + RUN - 1) // RUN - STEP


@inline
def slack(n_features: int) -> float:
    """The relative error of a row's squared length, and of all else in float32."""
    return (n_features / ROW_LANES + 64) * _EPS32


def record_words(n_features: int) -> int:
    return layout.py_func(n_features)[1]  # type: ignore[attr-defined, no-any-return]


def new_records(n_rows: int, n_features: int) -> Quantized:
    width = record_words(n_features)
    return Quantized(np.empty((n_rows, width), np.uint32), np.empty(n_rows, np.float32))


def new_cells(n_features: int) -> HostArray:
    """Room for one row in float32."""
    return aligned_zeros((n_features + 4 * ROW_LANES,), np.float32)


def as_bytes(source: Source, frame: Frame) -> Quantized:
    n_rows, n_features = source.values.shape
    records = new_records(n_rows, n_features)
    threads.run(
        lambda part: _encode(source, frame, part.start, part.stop, new_cells(n_features), records),
        threads.ranges(n_rows, 64 * n_features),
    )
    return Quantized(*map(frozen, records))


def as_probes(records: HostArray, n_features: int, in_matrices: bool) -> HostArray:
    """Only the bytes: unsigned or, for the matrix unit, signed and padded to whole squares."""
    words = records[:, : -(-n_features // 4)]
    if not in_matrices:
        return frozen(words ^ 0x80808080)
    padded = aligned_zeros(tuple(n + -n % MATRIX_SIDE for n in words.shape), words.dtype)
    padded[: len(words), : words.shape[1]] = words
    return frozen(padded)


@compiled
def _encode(
    source: Source, frame: Frame, start: int, stop: int, cells: HostArray, records: Quantized
) -> None:
    for row in range(start, stop):
        encode_row(source, frame, row, cells, records, row)


@inline
def _quarters(cells: HostArray, n_words: int, first: int) -> Any:
    """The features of the run of words from `first` on."""
    like = row_zeros()
    inside = lane_numbers(like) < n_words - first
    return (
        where(inside, load(cells, first, like), 0),
        where(inside, load(cells, n_words + first, like), 0),
        where(inside, load(cells, 2 * n_words + first, like), 0),
        where(inside, load(cells, 3 * n_words + first, like), 0),
    )


@inline
def _rounded(cells: Vector, per_step: Any, misses: Vector) -> tuple[Vector, Vector]:
    """Whole steps; and `misses`, plus the squares of what is left over."""
    scaled = cells * per_step
    steps = rint(scaled)
    return convert(steps, np.int32), fma(scaled - steps, scaled - steps, misses)


@inline
def _start(low: Vector, high: Vector) -> Any:
    """Minus the products of a run with a probe of 128s, as the CPU would have summed them."""
    if HAS_BYTE_DOTS:
        return -128 * lane_sum(low + high)
    return (-128 * lane_sum(low) & 0xFFFF) | -128 * lane_sum(high) << 16


@inline
def _length_and_step(cells: HostArray, n_words: int) -> tuple[Any, Any]:
    """The step is the least with which nothing overflows."""
    sizes = squares = convert(row_zeros(), np.float32)
    longest = np.float32(0)
    for first in range(0, n_words, RUN):
        a, b, c, d = _quarters(cells, n_words, first)
        low, high = fma(a, a, b * b), fma(c, c, d * d)
        a, b, c, d, squares = (
            absolute(a),
            absolute(b),
            absolute(c),
            absolute(d),
            squares + (low + high),
        )
        if HAS_BYTE_DOTS:
            sizes = maximum(maximum(maximum(a, b), maximum(c, d)), sizes)
        else:
            sizes = maximum(maximum(a + b, c + d), sizes)
            longest = max(longest, lane_sum(low), lane_sum(high))
    step = max(-lane_min(0 - sizes) / _LARGEST_SIZE, np.sqrt(longest) / _LONGEST_HALF)
    return np.sqrt(lane_sum(squares)), np.float32(step)


@inline
def encode_row(
    source: Source, frame: Frame, row: int, cells: HostArray, records: Quantized, place: int
) -> None:
    n_features, per_unit = source.values.shape[1], 1 / frame.unit
    (n_words, width), record = layout(n_features), records.words[place]
    for column in range(0, n_features, ROW_LANES):
        store(cells, column, offset_from(source, frame, row, column) * per_unit)

    (length, step), misses = _length_and_step(cells, n_words), convert(row_zeros(), np.float32)
    per_step = np.float32(1 / step if _SHORTEST < length < LONGEST else 0)

    for run, first in enumerate(range(0, n_words, RUN)):
        a, b, c, d = _quarters(cells, n_words, first)
        p, misses = _rounded(a, per_step, misses)
        q, misses = _rounded(b, per_step, misses)
        r, misses = _rounded(c, per_step, misses)
        s, misses = _rounded(d, per_step, misses)
        words = (p & 0xFF) | (q & 0xFF) * 2**8 | (r & 0xFF) * 2**16 | s * 2**24
        store_part(record[:n_words], first, reinterpret(words, np.int32))
        record[n_words + run] = _start(p + q, r + s)
    residual = np.sqrt(lane_sum(misses)) * step + slack(n_features) * length + 2 * _SHORTEST
    record[width + STEP] = np.float32(step).view(np.uint32)
    record[width + RESIDUAL] = np.float32(residual).view(np.uint32)
    records.lengths[place] = length if length < LONGEST else np.nan
