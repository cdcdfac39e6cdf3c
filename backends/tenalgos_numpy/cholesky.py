"""Precision factors, one matrix to a thread. LAPACK's own threads would keep spinning afterwards.

With Rᵀ R the covariance C, forward substitution by Rᵀ turns C into R, and the identity into the
transposed factor. So one routine does both, on a panel of columns at a time.
"""

import math

import numpy as np

from tenalgos.core.backend import Backend, HostArray
from tenalgos_numpy import threads
from tenalgos_numpy.jit import compiled, frozen, inline
from tenalgos_numpy.simd import (
    aligned,
    convert,
    fma,
    lane_numbers,
    load,
    load_part,
    panel_lanes,
    panel_zeros,
    store,
    where,
)
from tenalgos_numpy.sweep import PROBES
from tenalgos_numpy.tile import lanes, products


def precision_factors(ops: Backend, covariances: HostArray) -> HostArray:
    (m, d, _), width = covariances.shape, panel_lanes(np.float64)
    covariances, factors = frozen(np.ascontiguousarray(covariances)), np.zeros((m, d, d))

    def task(some: slice) -> None:
        panels = aligned((-(-d // width) + 1, d, width), np.float64)
        n_turns = 2 * (len(panels) - 1)
        for turns in threads.steps(slice(some.start * n_turns, some.stop * n_turns), d * d * width):
            _factor(covariances, panels[:-1], panels[-1], factors, turns.start, turns.stop)

    threads.run(task, threads.ranges(m, d**3 + 512 * d * d, multiple=1))
    return factors


@compiled
def _factor(
    covariances: HostArray,
    roots: HostArray,
    panel: HostArray,
    factors: HostArray,
    start: int,
    stop: int,
) -> None:
    """A matrix takes a turn for each panel of its root, and then one for each of its factor."""
    like, d = panel_zeros(panel), len(panel)
    for turn in range(start, stop):
        j, place = divmod(turn, 2 * len(roots))
        first = place % len(roots) * lanes(panel)
        if place < len(roots):
            end, root = min(first + lanes(panel), d), roots[place]
            for row in range(end):
                store(root, (row, 0), load_part(covariances[j], (row, first), like))
            _substitute(roots, root, 0, end, first)
        else:
            columns = convert(lane_numbers(like), np.float64) + first
            for row in range(first, d):
                store(panel, (row, 0), where(columns == row, like + 1, 0))
            _substitute(roots, panel, first, d, d)
            for column in range(first, min(first + lanes(panel), d)):
                for row in range(column, d):
                    factors[j, column, row] = panel[row, column - first]


@inline
def _substitute(
    roots: HostArray, panel: HostArray, start: int, stop: int, first_pivot: int
) -> None:
    """Solve for a range of the panel's rows. From `first_pivot` on they hold R's own diagonal."""
    for top in range(start, stop, PROBES):
        root, at = roots[top // lanes(panel)].T, top % lanes(panel)
        a, b, c, d = products(panel, root, (at, at + 1, at + 2, at + 3), start, top)
        for row in range(top, min(top + PROBES, stop)):
            column = at + row - top
            rest = load(panel, (row, 0), a) - a
            for earlier in range(top, row):
                rest = fma(load(panel, (earlier, 0), a), -root[column, earlier], rest)
            store(panel, (row, 0), rest)
            pivot = math.sqrt(root[column, row]) if row >= first_pivot else root[column, row]
            store(panel, (row, 0), rest / pivot)
            a, b, c = b, c, d
