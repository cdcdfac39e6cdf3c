"""The ladder of precisions. Each level decides what its error bound allows, and leaves the rest.

1. Byte products, for Euclidean keys in very many dimensions. They only make a shortlist.
2. int16 products, for Euclidean keys in many dimensions. The error grows with the rows' lengths.
3. Differences in the rows' own type, with fused multiply-adds. The error is a share of the key.
4. float64 differences in feature order: the reference itself.
"""

import math
import sys
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tenalgos.core.backend import HostArray
from tenalgos.core.block import Block
from tenalgos_numpy import byte_rows
from tenalgos_numpy.jit import frozen, inline
from tenalgos_numpy.quantize import RADIUS, Frame, Quantized, frame_of, quantize
from tenalgos_numpy.rowwise import NOTHING, Source, source_of, wide
from tenalgos_numpy.simd import HAS_INTEGER_PRODUCTS, may_use_matrices
from tenalgos_numpy.sweep import PROBES

FLOAT32_RUN = 64  # features that a float32 tile sums before it starts afresh
FEWEST_FEATURES, _MOST_FEATURES = 10, 2**16  # between which the quick levels pay
_FEWEST_INT8_FEATURES = 96
_FEWEST_MATRIX_PROBES = 9
_LEAST_QUANTIZED_WORK = 2**19  # multiply-adds; fewer take less time than quantizing the probes
_PROBES_PER_READ = 16  # reading the rows from memory takes as long as this many probes do
_PROBES_THAT_REPAY_QUANTIZING = 96
_PROBE_BYTES_THAT_REPAY_A_PANEL = 40  # the probes times the size of a cell
_NO_LENGTHS = frozen(np.empty(0, np.float32))
NO_BYTES = Quantized(frozen(np.empty((0, 0), np.uint32)), _NO_LENGTHS)
_EPS32, _TINY32, _MAX32 = 2.0**-23, 2.0**-126, float(np.finfo(np.float32).max)
_EPS64, _MAX64 = sys.float_info.epsilon, sys.float_info.max


class Error(NamedTuple):
    """How far the key of a pair can be from a tile's score for it. See `floor` and `ceiling`."""

    unit: float  # the key that a score of 1 stands for
    relative: float
    absolute: float
    per_square: float  # of |x|² + |y|², and
    per_product: float  # of 2 |x| |y|: a quantized score already has both taken off
    largest: float  # a score at or above this may have overflowed


class Level(NamedTuple):
    """Both sides of a tile, in one precision. The probes' type is the type of the arithmetic.

    Quantized probes have lengths. They, and their terms, are padded to whole tiles.
    """

    rows: HostArray
    row_scale: HostArray
    row_lengths: HostArray
    probes: HostArray
    error: Error
    probe_lengths: HostArray = _NO_LENGTHS
    terms: HostArray = frozen(np.empty((0, 0), np.float32))  # of a score, for each probe
    frame: Frame = Frame(NOTHING, 1.0)  # of quantized probes
    in_matrices: bool = False  # whether the probes are bytes for the matrix unit


@inline
def probe_count(level: Level) -> int:
    return len(level.probe_lengths) or len(level.probes)


@inline
def has_unbounded_probe(level: Level) -> bool:
    """Whether any lies too far out for its scores to be numbers."""
    total = 0.0
    for length in level.probe_lengths:
        total += length
    return math.isnan(total)


@inline
def floor(error: Error, score: Any) -> Any:
    """The least that the key can be, in units, given a score of at most `error.largest`."""
    return score * (1 - error.relative) - error.absolute


@inline
def ceiling(error: Error, score: Any, squares: Any, product: Any) -> Any:
    """The most that the key can be, in units, given bounds on |x|² + |y|² and |x| |y|."""
    spread = squares * (2 * error.per_square) + product * (4 * error.per_product) + error.absolute
    return score * (1 + error.relative) + spread


@inline
def cutoff(error: Error, key: Any) -> Any:
    """A score above this means a key above `key`; also once the cutoff is rounded to float32."""
    return (key * (1 / error.unit) + error.absolute) * ((1 + error.relative) / (1 - error.relative))


type Rung = Callable[[HostArray], Level]  # from float64 probes


def ladder(
    block: Block, probes: HostArray, p: float, frame: Frame | None, may_copy: bool = True
) -> list[Rung]:
    """The levels worth trying for these probes, quickest first; with a frame, from int16 on."""
    source = source_of(block)
    rungs = _int16_rungs(block, frame, len(probes), may_copy) if frame else []
    # Rounding float64 probes to float32 is harmless only for unit vectors.
    narrow = block.scale is not None or probes.dtype == np.float32
    if block.values.dtype == np.float32 and narrow and probes.shape[1] <= _MOST_FEATURES:
        rungs.append(partial(float32_level, source, p))
    elif p == 2 and probes.shape[1] >= FEWEST_FEATURES:
        rungs.append(partial(float64_level, source, p, fused=True))
    return [*rungs, partial(float64_level, source, p)]


def frame_if_repaid(block: Block, n_probes: int, iterating: bool = False) -> Frame | None:
    """The frame of the block's quantized rows, once enough probes have come to repay them.

    `iterating` says that a block which is reused at all will meet many more such probes.
    """
    scratch, n_features = block.scratch, block.values.shape[1]
    suitable = HAS_INTEGER_PRODUCTS and FEWEST_FEATURES <= n_features <= _MOST_FEATURES
    # An iteration skips most rows, so with few probes there is little left to save.
    least_work = _LEAST_QUANTIZED_WORK * (8 if iterating and n_probes <= _PROBES_PER_READ else 1)
    if not suitable or block.values.size * n_probes < least_work:
        return None
    frame: Frame | None = scratch.get("frame")
    if frame is None:
        certain = iterating and scratch.budget.reused
        if not certain and not repaid(block, "quantizing", n_probes, _PROBES_THAT_REPAY_QUANTIZING):
            return None
        scratch.keep("frame", frame := frame_of(source_of(block)), 0)
    return frame


def kept_copy(block: Block, name: str, row_bytes: int, make: Callable[[], Any]) -> Quantized | None:
    """A quantized copy of the block, if it will be used again and has room."""
    scratch, n_bytes = block.scratch, len(block.values) * row_bytes
    copy: Quantized | None = scratch.get(name)
    if copy is None and scratch.budget.reused and scratch.has_room(n_bytes):
        scratch.keep(name, copy := make(), n_bytes)
    return copy


def _int16_rungs(block: Block, frame: Frame, n_probes: int, may_copy: bool) -> list[Rung]:
    source = source_of(block)
    row_bytes, make = 2 * source.values.shape[1] + 6, partial(quantize, source, frame)
    if may_copy and (copy := kept_copy(block, "int16", row_bytes, make)):
        return [partial(_int16_level, frame, copy)]
    pays = n_probes * source.values.itemsize >= _PROBE_BYTES_THAT_REPAY_A_PANEL
    return [partial(_passing_level, frame, source)] * pays


def repaid(block: Block, investment: str, n_probes: int, price: int) -> bool:
    """Whether the probes so far have cost as much as an investment that makes them cheaper."""
    spent = n_probes + _PROBES_PER_READ + (block.scratch.pop(investment) or 0)
    if spent < price:
        block.scratch.keep(investment, spent, 0)
    return spent >= price


def suits_bytes(frame: Frame) -> bool:
    return len(frame.origin) >= _FEWEST_INT8_FEATURES


def kept_bytes(block: Block, frame: Frame) -> Quantized | None:
    row_bytes = 4 * byte_rows.record_words(len(frame.origin)) + 4
    return kept_copy(
        block, "bytes", row_bytes, partial(byte_rows.as_bytes, source_of(block), frame)
    )


def byte_level(frame: Frame, rows: Quantized, probes: HostArray) -> Level:
    """Its `product` is the most by which the rows' product can be off: see `byte_rows`."""
    slack = byte_rows.slack.py_func(probes.shape[1])  # type: ignore[attr-defined]
    error = Error(frame.unit**2, _EPS32, 1e-29, slack, 1.0, _MAX32)
    coded = byte_rows.as_bytes(Source(probes, NOTHING), frame)
    steps, residuals = coded.words.view(np.float32).T[[byte_rows.STEP, byte_rows.RESIDUAL]]
    level = _quantized_level(frame, rows, coded, error, steps, coded.lengths, residuals)
    in_matrices = len(probes) >= _FEWEST_MATRIX_PROBES and may_use_matrices()
    words = byte_rows.as_probes(level.probes, probes.shape[1], in_matrices)
    return level._replace(probes=words, in_matrices=in_matrices)


def _quantized_level(
    frame: Frame, rows: Quantized, probes: Quantized, error: Error, *factors: HostArray
) -> Level:
    """A probe's terms are its lowered square, and -2 times each of the factors."""
    words, lengths = probes
    terms = np.empty((len(words), 1 + len(factors)), np.float32)
    terms[:, 0] = lengths * lengths * (1 - error.per_square)
    for column, factor in enumerate(factors, 1):
        terms[:, column] = -2 * factor
    if spare := -len(words) % PROBES:
        padded = np.minimum(np.arange(len(words) + spare), len(words) - 1)
        words, terms = frozen(words[padded]), terms[padded]
    return Level(rows.words, NOTHING, rows.lengths, words, error, lengths, frozen(terms), frame)


def _int16_level(frame: Frame, rows: Quantized, probes: HostArray, slack: float = 0) -> Level:
    """`slack` is the relative error of the rows' squared lengths, and of their directions."""
    moved = math.sqrt(probes.shape[1]) / (2 * RADIUS) + slack  # as a share of a row's length
    error = Error(frame.unit**2, _EPS32, 1e-30, 16 * _EPS32 + slack, 2 * moved + moved**2, _MAX32)
    coded = quantize(Source(probes, NOTHING), frame)
    return _quantized_level(frame, rows, coded, error, coded.lengths / RADIUS**2)


def _passing_level(frame: Frame, source: Source, probes: HostArray) -> Level:
    """The same, on rows that are quantized in float32 arithmetic as they fill a panel."""
    bits = Quantized(source.values.view(np.int32), _NO_LENGTHS)
    level = _int16_level(frame, bits, probes, slack=(probes.shape[1] / 2 + 16) * _EPS32)
    return level._replace(row_scale=source.scale)


def level_along_rows(source: Source, probes: HostArray) -> Level:
    """For Euclidean keys that are summed along unscaled rows, in four lanes or more."""
    if source.values.dtype != np.float32 or probes.dtype != np.float32:
        return float64_level(source, 2, wide(probes), fused=True)
    level = float32_level(source, 2, probes)
    relative = level.error.relative + probes.shape[1] // 8 * _EPS32
    return level._replace(error=level.error._replace(relative=relative))


def float32_level(source: Source, p: float, probes: HostArray) -> Level:
    narrow = frozen(probes.astype(np.float32))
    return Level(*source, _NO_LENGTHS, narrow, _float32_error(source, p))


def float64_level(source: Source, p: float, probes: HostArray, fused: bool = False) -> Level:
    n_features = probes.shape[1]
    relative = _power_error(n_features, p) + fused * (2 * n_features + 8) * _EPS64
    error = Error(1.0, relative, 1e-300 if relative else 0.0, 0.0, 0.0, _MAX64)
    return Level(*source, _NO_LENGTHS, probes, error)


def _float32_error(source: Source, p: float) -> Error:
    n_features = source.values.shape[1]
    # The additions that one term goes through: within its run, and then between runs.
    additions = min(n_features, FLOAT32_RUN) + n_features // FLOAT32_RUN
    relative = (0.51 * additions + 8) * _EPS32 + _power_error(n_features, p)
    absolute = n_features * _TINY32
    if len(source.scale):  # both unit vectors were rounded, which moves a distance by up to eps
        absolute += 2 * _EPS32**2 / relative
    return Error(1.0, relative, absolute, 0.0, 0.0, _MAX32)


def _power_error(n_features: int, p: float) -> float:
    """The relative error of the tile's powers and root, which are float32 approximations."""
    if p in (1, 2, math.inf):
        return 0.0
    return min(1e-5 + (n_features + 100) * _EPS32 / p, 0.999999)
