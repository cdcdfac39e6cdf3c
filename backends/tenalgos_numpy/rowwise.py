"""Compiled pieces that work along one row, and the simple kernels made of them."""

import math
from typing import Any, NamedTuple

import numpy as np

from tenalgos.core.backend import Backend, HostArray
from tenalgos.core.block import Block
from tenalgos.kernels.nearest import as_block
from tenalgos_numpy import threads
from tenalgos_numpy.jit import compiled, frozen, inline, unsigned
from tenalgos_numpy.simd import (
    ROW_LANES,
    Vector,
    absolute,
    cell_bytes,
    convert,
    fma,
    lane_sum,
    lanes_of,
    load_part,
    maximum,
    panel_zeros,
    prefetch,
    row_zeros,
    store,
)

_PAIRS_AHEAD = 8
NOTHING = frozen(np.empty(0))  # for an optional float64 vector; None would compile a second kernel


class Source(NamedTuple):
    """A block as compiled code sees it."""

    values: HostArray
    scale: HostArray


def source_of(block: Block) -> Source:
    return Source(frozen(block.values), optional(block.scale))


def optional(vector: HostArray | None) -> HostArray:
    return NOTHING if vector is None else frozen(vector)


def wide(probes: HostArray) -> HostArray:
    return frozen(np.ascontiguousarray(probes, np.float64))


@inline
def factor_at(factors: HostArray, row: int) -> Any:
    return factors[row] if len(factors) else 1.0


@inline
def row_part(source: Source, row: int, column: int) -> Vector:
    """Features of a row from `column` on, in float64, and zeros past the last."""
    values = convert(load_part(source.values, (row, column), row_zeros()), np.float64)
    return values * factor_at(source.scale, row)


@inline
def prefetch_row(values: HostArray, row: int) -> None:
    """Ask for the start of a row; the hardware follows a long one by itself."""
    line = 64 // cell_bytes(values)
    width = min(values.shape[1], 8 * line)
    for column in range(0, width, line):
        prefetch(values, (row, column))
    prefetch(values, (row, width - 1))  # a row seldom starts on a cache line


@inline
def exact_key(source: Source, row: int, probes: HostArray, probe: int, p: float) -> float:
    """The key of one pair, rounded step for step as `tenalgos.kernels.distance` rounds it."""
    values, scale, total = source.values, factor_at(source.scale, row), 0.0
    if p == 2:
        for f in range(values.shape[1]):
            difference = values[row, f] * scale - probes[probe, f]
            total += difference * difference
        return total
    largest = 0.0
    for f in range(values.shape[1]):
        size = abs(values[row, f] * scale - probes[probe, f])
        total, largest = total + size, max(largest, size)
    if p == 1:
        return total
    if p == math.inf or largest == 0:
        return largest
    unit, total = 1.0 if abs(p * math.log2(largest)) < 896 else largest, 0.0
    for f in range(values.shape[1]):
        total += (abs(values[row, f] * scale - probes[probe, f]) / unit) ** p
    return unit * total ** (1 / p)  # type: ignore[no-any-return]


@inline
def fused_key(source: Source, row: int, probes: HostArray, probe: int) -> Any:
    """The Euclidean key of one pair, in float64 but in no set order."""
    total = row_zeros()
    for column in range(0, probes.shape[1], ROW_LANES):
        difference = row_part(source, row, column) - load_part(probes, (probe, column), total)
        total = fma(difference, difference, total)
    return lane_sum(total)


@inline
def four_exact_keys(source: Source, rows: Any, probes: HostArray, partners: Any, p: float) -> Any:
    """`exact_key` of four pairs. Each addition waits for the last, so their sums take turns."""
    values, a, b, c, d = source.values, 0.0, 0.0, 0.0, 0.0
    if p != 2:
        for i in range(4):
            a, b, c, d = b, c, d, exact_key(source, rows[i], probes, partners[i], p)
        return a, b, c, d
    r, s, t, u = values[rows[0]], values[rows[1]], values[rows[2]], values[rows[3]]
    w, x, y, z = probes[partners[0]], probes[partners[1]], probes[partners[2]], probes[partners[3]]
    k, m = factor_at(source.scale, rows[0]), factor_at(source.scale, rows[1])
    n, o = factor_at(source.scale, rows[2]), factor_at(source.scale, rows[3])
    for f in range(unsigned(values.shape[1])):
        a, b = a + (r[f] * k - w[f]) ** 2, b + (s[f] * m - x[f]) ** 2
        c, d = c + (t[f] * n - y[f]) ** 2, d + (u[f] * o - z[f]) ** 2
    return a, b, c, d


@inline
def four_of(numbers: HostArray, first: int, stop: int) -> Any:
    """Past `stop`, the last repeats."""
    second, third, last = (
        min(first + 1, stop - 1),
        min(first + 2, stop - 1),
        min(first + 3, stop - 1),
    )
    return numbers[first], numbers[second], numbers[third], numbers[last]


@compiled
def _pair_keys(
    source: Source,
    rows: HostArray,
    probes: HostArray,
    partners: HostArray,
    p: float,
    keys: HostArray,
) -> None:
    for first in range(0, len(keys), 4):
        for coming in range(first + _PAIRS_AHEAD, min(first + _PAIRS_AHEAD + 4, len(keys))):
            prefetch_row(source.values, rows[coming])
        left, right = four_of(rows, first, len(keys)), four_of(partners, first, len(keys))
        found = four_exact_keys(source, left, probes, right, p)
        for i in range(min(4, len(keys) - first)):
            keys[first + i] = found[i]


def pair_keys(
    ops: Backend,
    block: Block,
    rows: HostArray | None,
    probes: HostArray,
    partners: HostArray,
    *,
    p: float,
) -> HostArray:
    source, probes, keys = source_of(block), wide(probes), np.empty(len(partners))

    def task(part: slice) -> None:
        ids = np.arange(part.start, part.stop) if rows is None else rows[part].astype(np.int64)
        _pair_keys(source, ids, probes, partners[part].astype(np.int64), float(p), keys[part])

    threads.run(task, threads.ranges(len(keys), 64 * probes.shape[1]))
    return keys


def inverse_norms(ops: Backend, values: HostArray) -> HostArray:
    origin, partners = np.zeros((1, values.shape[1])), np.zeros(len(values), np.int8)
    lengths = np.sqrt(pair_keys(ops, as_block(values), None, origin, partners, p=2))
    return np.divide(1, lengths, out=lengths, where=lengths > 0)


@compiled
def _largest_by_lane(cells: HostArray, by_lane: HostArray) -> None:
    largest = poison = panel_zeros(cells)
    for at in range(0, len(cells), lanes_of(largest)):
        values = load_part(cells, at, largest)
        largest = maximum(absolute(values), largest)
        poison = fma(values, 0, poison)  # NaN from the first value that is not finite
    store(by_lane, 0, largest + poison)


def largest_magnitude(ops: Backend, values: HostArray) -> Any:
    if values.size < 2**18:
        return NotImplemented  # NumPy's own reductions are as quick on one thread
    cells = frozen(values.reshape(-1))

    def task(part: slice) -> Any:
        by_lane = np.zeros(64)
        _largest_by_lane(cells[part], by_lane)
        return by_lane.max()

    return np.max(threads.run(task, threads.ranges(len(cells), 8)))
