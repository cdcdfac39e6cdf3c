"""The tiles of quantized rows: int16 in a panel of int32, and bytes in one of uint32.

A score is |x|² + |y|² - 2 x.y, with each part moved as far down as its error can reach. What it
needs of a row alone lies in the panel's last rows, and of a probe alone in `Level.terms`.
"""

import math
from typing import Any

import numpy as np

from tenalgos.core.backend import HostArray
from tenalgos_numpy import simd
from tenalgos_numpy.byte_rows import RESIDUAL, RUN, STEP
from tenalgos_numpy.jit import inline, unsigned
from tenalgos_numpy.levels import Level
from tenalgos_numpy.quantize import LONGEST, RADIUS, quantize_panel
from tenalgos_numpy.simd import (
    MATRIX_SIDE,
    Vector,
    add_run,
    all_above,
    convert,
    fma,
    load,
    panel_zeros,
    reinterpret,
)
from tenalgos_numpy.sweep import Scores, sweep_of

N_FIGURES = 3
_EVERY_DIRECTION = np.int32(-(2**31))
_LENGTH, _SQUARE, _LEEWAY = range(1, N_FIGURES + 1)  # rows of the panel, from its end
_OWN_SQUARE, _BY_STEP, _BY_LENGTH, _BY_RESIDUAL = range(4)  # a probe's terms

_pair_products = sweep_of(inline(lambda total, x, y: simd.add_pair_products(total, x, y)))
_byte_products = sweep_of(inline(lambda total, x, y: simd.add_byte_products(total, x, y)))


@inline
def _floats(panel: HostArray, row: int) -> Vector:
    return reinterpret(load(panel, (row, 0), panel_zeros(panel)), np.float32)


@inline
def _float(panel: HostArray, row: int, lane: int) -> Any:
    return np.float64(np.uint32(panel[row, lane]).view(np.float32))


@inline
def _keep_figures(panel: HostArray, level: Level, lengths: Vector, leeway: Vector) -> None:
    squares = lengths * lengths * (1 - level.error.per_square)
    simd.store(panel, (len(panel) - _LENGTH, 0), reinterpret(lengths, np.int32))
    simd.store(panel, (len(panel) - _SQUARE, 0), reinterpret(squares, np.int32))
    simd.store(panel, (len(panel) - _LEEWAY, 0), reinterpret(leeway, np.int32))


@inline
def _four(first: int) -> Any:
    return unsigned(first), unsigned(first + 1), unsigned(first + 2), unsigned(first + 3)


def stored_lengths(panel: HostArray) -> Vector:
    return _floats(panel, len(panel) - _LENGTH)


def finish_int16(panel: HostArray, level: Level, ids: HostArray, at: int) -> None:
    if len(level.row_lengths):
        lengths = simd.take(level.row_lengths, ids, at, panel_zeros(panel))
    else:
        is_wide = level.rows.shape[1] > len(level.frame.origin)
        lengths = quantize_panel(panel, level.frame, is_wide, level.row_scale, ids, at)
    _keep_figures(panel, level, lengths, lengths * (level.error.per_product * RADIUS**2))


@inline
def _int16_score(dots: Vector, panel: HostArray, terms: HostArray) -> Vector:
    end, dots = len(panel), convert(dots, np.float32)
    along = fma(dots, _floats(panel, end - _LENGTH), _floats(panel, end - _LEEWAY))
    return fma(along, terms[_BY_STEP], _floats(panel, end - _SQUARE) + terms[_OWN_SQUARE])


@inline
def _int16_scores(dots: Scores, panel: HostArray, level: Level, which: Any) -> Scores:
    return (
        _int16_score(dots[0], panel, level.terms[which[0]]),
        _int16_score(dots[1], panel, level.terms[which[1]]),
        _int16_score(dots[2], panel, level.terms[which[2]]),
        _int16_score(dots[3], panel, level.terms[which[3]]),
    )


def int16_tile(panel: HostArray, level: Level, first: int, p: float | None) -> Scores:
    which = _four(first)
    dots = _pair_products(panel, level.probes, which, 0, level.probes.shape[1])
    return _int16_scores(dots, panel, level, which)


def int16_cone(panel: HostArray, level: Level, probe: int, cutoff: float) -> Any:
    """A product below this scores above the cutoff, however long the row is.

    Seen from the origin, the rows within the cutoff lie in a cone about the probe.
    """
    length, error = np.float64(level.probe_lengths[probe]), level.error
    squared_cosine = 1 - 4 * error.per_square - cutoff / (length * length)
    if not (squared_cosine > 0 and length < LONGEST / 2):
        return _EVERY_DIRECTION
    return np.int32((math.sqrt(min(squared_cosine, 2)) - error.per_product) * RADIUS**2 - 1)


def int16_tile_in_cones(
    panel: HostArray, level: Level, first: int, p: float | None, cones: HostArray
) -> tuple[bool, Scores]:
    which = _four(first)
    a, b, c, d = dots = _pair_products(panel, level.probes, which, 0, level.probes.shape[1])
    outside = all_above(cones[which[0]], a) & all_above(cones[which[1]], b)
    outside = outside & all_above(cones[which[2]], c) & all_above(cones[which[3]], d)
    if not simd.unset_bits(outside):
        unused = convert(a, np.float32)
        return False, (unused, unused, unused, unused)
    return True, _int16_scores(dots, panel, level, which)


def int16_sizes(panel: HostArray, level: Level, lane: int, probe: int) -> tuple[Any, Any]:
    x, y = _float(panel, len(panel) - _LENGTH, lane), np.float64(level.probe_lengths[probe])
    return x * x + y * y, x * y


def finish_bytes(panel: HostArray, level: Level, ids: HostArray, at: int) -> None:
    lengths = simd.take(level.row_lengths, ids, at, panel_zeros(panel))
    _keep_figures(panel, level, lengths, lengths + _floats(panel, level.rows.shape[1] + RESIDUAL))


@inline
def _byte_score(dots: Vector, panel: HostArray, width: int, terms: HostArray) -> Vector:
    end, steps, residuals = (
        len(panel),
        _floats(panel, width + STEP),
        _floats(panel, width + RESIDUAL),
    )
    score = fma(residuals, terms[_BY_LENGTH], _floats(panel, end - _SQUARE) + terms[_OWN_SQUARE])
    score = fma(_floats(panel, end - _LEEWAY), terms[_BY_RESIDUAL], score)
    return fma(convert(dots, np.float32) * steps, terms[_BY_STEP], score)


@inline
def _vector_dots(panel: HostArray, level: Level, first: int) -> Scores:
    which, n_words = _four(first), level.probes.shape[1]
    a = b = c = d = panel_zeros(panel)
    for run in range(level.rows.shape[1] + STEP - n_words):
        starts, stop = load(panel, (n_words + run, 0), a), min(run * RUN + RUN, n_words)
        e, f, g, h = _byte_products(panel, level.probes, which, run * RUN, stop, starts)
        a, b, c, d = add_run(a, e), add_run(b, f), add_run(c, g), add_run(d, h)
    return a, b, c, d


@inline
def _matrix_dots(panel: HostArray, level: Level, first: int) -> Scores:
    """Tiles must come in order: every fourth leaves in the panel what the next three need."""
    kept, place = len(panel) - N_FIGURES - MATRIX_SIDE, first & (MATRIX_SIDE - 1)
    if place == 0:
        if first == 0:
            simd.claim_matrices()
        simd.multiply_matrices(panel, kept, level.probes, first)
        if first + MATRIX_SIDE == len(level.probes):
            simd.release_matrices()
    (a, b, c, d), like = _four(kept + place), panel_zeros(panel)
    return (
        load(panel, (a, 0), like),
        load(panel, (b, 0), like),
        load(panel, (c, 0), like),
        load(panel, (d, 0), like),
    )


@inline
def _either_dots(panel: HostArray, level: Level, first: int) -> Scores:
    if level.in_matrices:
        return _matrix_dots(panel, level, first)
    return _vector_dots(panel, level, first)


_byte_dots = _either_dots if simd.HAS_BYTE_MATRICES else _vector_dots


def byte_tile(panel: HostArray, level: Level, first: int, p: float | None) -> Scores:
    which, width = _four(first), level.rows.shape[1]
    a, b, c, d = _byte_dots(panel, level, first)
    return (
        _byte_score(a, panel, width, level.terms[which[0]]),
        _byte_score(b, panel, width, level.terms[which[1]]),
        _byte_score(c, panel, width, level.terms[which[2]]),
        _byte_score(d, panel, width, level.terms[which[3]]),
    )


def byte_sizes(panel: HostArray, level: Level, lane: int, probe: int) -> tuple[Any, Any]:
    x, y = _float(panel, len(panel) - _LENGTH, lane), np.float64(level.probe_lengths[probe])
    residual = _float(panel, level.rows.shape[1] + RESIDUAL, lane)
    return x * x + y * y, residual * y - (x + residual) * level.terms[probe, _BY_RESIDUAL] / 2
