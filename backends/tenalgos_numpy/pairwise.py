"""The full matrix of distances: the tile, ending in a store."""

import math
from typing import Any, NamedTuple

import numpy as np

from tenalgos.core.backend import Backend, HostArray
from tenalgos.core.block import Block, points
from tenalgos.kernels.metric import NO_DIRECTION_KEY, Metric
from tenalgos_numpy import simd, threads
from tenalgos_numpy.jit import compiled, frozen
from tenalgos_numpy.levels import Level, float32_level, float64_level
from tenalgos_numpy.rowwise import NOTHING, Source, exact_key, wide
from tenalgos_numpy.simd import unset_bits
from tenalgos_numpy.sweep import PROBES
from tenalgos_numpy.tile import fill_from, lanes, new_ids, new_panel, next_bit, tile

_MOST_NARROW_FEATURES = 4096  # with more, float32 sums could round by over the promised 1e-5
# A float32 key under this may have lost terms to underflow, or to the rounding of unit vectors.
_LEAST_TRUSTED, _LEAST_TRUSTED_COSINE = 1e-30, 1e-2
_BATCH_BYTES = 2**19  # of rows that meet each panel; they should stay in the second-level cache


class _Ending(NamedTuple):
    takes_root: bool
    factor: float
    least_trusted: float


def distance_matrix(
    ops: Backend, block: Block, probes: HostArray, *, metric: Metric, dtype: Any
) -> Any:
    """The probes go in the lanes, so that each vector is a run of one row of the result."""
    (m, n_features), p = probes.shape, metric.p
    narrow = (
        block.values.dtype == np.dtype(dtype) == np.float32 and n_features <= _MOST_NARROW_FEATURES
    )
    narrow = narrow and (metric.is_cosine or probes.dtype == np.float32)
    is_power = p not in (1, 2, math.inf)
    if is_power and (not narrow or p < 1):
        return NotImplemented  # the tile's powers are not accurate enough
    exact = Source(wide(probes), NOTHING)
    rounded = Source(frozen(probes.astype(np.float32, copy=False)), NOTHING) if narrow else exact
    least = _LEAST_TRUSTED_COSINE if metric.is_cosine else _LEAST_TRUSTED
    ending = _Ending(metric.takes_root, 0.5 if metric.is_cosine else 1.0, least)
    distances = np.empty((block.length, m), dtype)

    def task(some: slice) -> None:
        rows = wide(
            points(ops, block.values[some], None if block.scale is None else block.scale[some])
        )

        def fill(level: Level) -> bool:
            panel = new_panel(level)
            return _fill(exact, rows, level, panel, new_ids(panel), p, ending, distances[some])

        if not (narrow and fill(float32_level(rounded, p, rows))):
            fill(float64_level(exact, p, rows, fused=True))

    n_tasks = len(
        threads.ranges(block.length, max(m, 32) * (n_features + 16) * (32 if is_power else 2))
    )
    n_bytes = block.values.size * 8 + distances.nbytes // 2
    n_tasks = max(n_tasks, min(n_bytes // _BATCH_BYTES, block.length // 64))
    threads.run(task, threads.even_ranges(block.length, n_tasks, multiple=PROBES))
    if block.scale is not None:
        distances[block.scale == 0] = distances[:, ~probes.any(axis=1)] = NO_DIRECTION_KEY / 2
    return distances


def exact_keys(source: Source, queries: HostArray, p: float) -> HostArray:
    """(queries, rows) keys with the reference's bits, on this thread; p is 1, 2 or infinity."""
    level = float64_level(source, p, queries := wide(queries))
    panel, keys = new_panel(level), np.empty((len(queries), len(source.values)))
    unused = Source(queries, NOTHING)  # only float32 keys are redone
    _fill(unused, queries, level, panel, new_ids(panel), p, _Ending(False, 1.0, 0.0), keys)
    return keys


@compiled
def _fill(
    source: Source,
    rows: HostArray,
    level: Level,
    panel: HostArray,
    ids: HostArray,
    p: float,
    ending: _Ending,
    distances: HostArray,
) -> bool:
    """False if so many float32 keys needed redoing that float64 tiles would be quicker."""
    m, allowance = (
        distances.shape[1],
        distances.size // 32 + len(rows) if p == 2 else distances.size,
    )
    for first in range(0, m, lanes(panel)):
        real = fill_from(panel, level, ids, first, m)
        for j in range(0, len(rows), PROBES):
            a, b, c, d = tile(panel, level, j, p)
            for row in range(j, min(j + PROBES, len(rows))):
                simd.store_part(
                    distances,
                    (row, first),
                    simd.sqrt(a) if ending.takes_root else a * ending.factor,
                )
                doubtful = unset_bits((a > ending.least_trusted) & (a < np.inf)) & real
                while doubtful and simd.cell_bytes(panel) == 4:
                    lane, doubtful = next_bit(doubtful)
                    key = exact_key(source, first + lane, rows, row, p)
                    distances[row, first + lane] = (
                        math.sqrt(key) if ending.takes_root else key * ending.factor
                    )
                    allowance -= 1
                a, b, c = b, c, d
        if allowance < 0:
            return False
    return True
