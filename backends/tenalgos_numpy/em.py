"""The E step and the M step's sums in one pass, a cache-sized run of rows at a time."""

import math
from typing import Any, NamedTuple

import numpy as np

from tenalgos.core.backend import Backend, HostArray
from tenalgos.core.block import Block
from tenalgos.kernels.gaussian import Gaussians, Moments, vanishing
from tenalgos_numpy import joint, moments, threads
from tenalgos_numpy.jit import compiled, frozen, inline
from tenalgos_numpy.moments import RUN, Members, Sums
from tenalgos_numpy.powers import log
from tenalgos_numpy.rowwise import optional
from tenalgos_numpy.simd import (
    aligned,
    aligned_zeros,
    convert,
    fill,
    flags_of,
    lane_sum,
    lanes_of,
    load,
    load_part,
    panel_zeros,
    store,
    where,
)
from tenalgos_numpy.tile import lanes, new_ids, panel_for, transpose_from

_SHARES_BYTES = 2**21
_PART_WORK, _PART_ROWS = 2**28, 2**12  # either makes a part worth its own table
_MIRROR = 32  # rows of a square that is mirrored while it is in the cache


class _Work(NamedTuple):
    panel: HostArray
    ids: HostArray
    scores: HostArray
    shares: HostArray  # (k, rows of a run, and a panel more to keep its rows in different sets)
    least_posterior: float


def em_statistics(
    ops: Backend, block: Block, weights: HostArray | None, gaussians: Gaussians, origins: HostArray
) -> tuple[Any, Moments]:
    values = frozen(block.values)
    origins = frozen(np.ascontiguousarray(origins))
    model = joint.model_of(gaussians)
    (k, n_features), dtype, shape = origins.shape, origins.dtype, gaussians.factors.shape
    width, run = moments.padded_width(n_features, dtype), RUN
    if has_matrices := len(shape) == 3:
        # A long run gives each component enough rows even if none shares them.
        run = RUN * max(min(k, _SHARES_BYTES // (RUN * k * dtype.itemsize)), 1)
    padded = (shape[0], width, width) if has_matrices else (k, width)
    work_per_row = 2 * joint.work_per_row(model, width)
    least_rows = min(max(_PART_WORK // work_per_row, RUN), _PART_ROWS)
    size, n_parts = threads.parts(len(values), least_rows, 8 * math.prod(padded))
    likelihoods = np.zeros(n_parts)
    sums = Sums(
        *(aligned_zeros((n_parts, *each), np.float64) for each in ((k,), (k, width), padded))
    )

    def task(parts: slice) -> None:
        panel, scores = panel_for(n_features, dtype), joint.new_scores(model)
        shares = aligned((k, run + panel.shape[1]), dtype)
        work = _Work(panel, new_ids(panel), scores, shares, vanishing(ops, dtype))
        members = moments.new_members(n_features if has_matrices else 0, dtype)
        for part in range(parts.start, parts.stop):
            own, likelihood = Sums(*(table[part] for table in sums)), likelihoods[part:]
            rows = slice(part * size, min((part + 1) * size, len(values)))
            for some in threads.steps(rows, work_per_row, multiple=run):
                given = optional(None if weights is None else weights[some])
                _pass(values[some], given, model, origins, work, members, likelihood, own)

    threads.run(task, threads.ranges(n_parts, size * work_per_row, multiple=1))
    if has_matrices:
        _add_and_mirror(sums.second, second := np.empty(shape))
    else:
        second = sums.second.sum(axis=0)[:, :n_features]
    return likelihoods.sum(), Moments(
        sums.mass.sum(axis=0), sums.first.sum(axis=0)[:, :n_features], second
    )


@compiled
def _pass(
    values: HostArray,
    weights: HostArray,
    model: Any,
    origins: HostArray,
    work: _Work,
    members: Members,
    likelihood: HostArray,
    sums: Sums,
) -> None:
    run = work.shares.shape[1] - lanes(work.panel)
    for start in range(0, len(values), run):
        stop = min(start + run, len(values))
        likelihood[0] += _expect(values, weights, model, start, stop, work)
        for j in range(len(origins)):
            sums.mass[j] += _sum_of(work.shares[j, : stop - start])
        moments.add_run(model, values[start:stop], work.shares, origins, members, sums)


@inline
def _expect(
    values: HostArray, weights: HostArray, model: Any, start: int, stop: int, work: _Work
) -> Any:
    """Write the shares of a run of rows, and return the sum of their weighted log totals."""
    k, scores = len(model.offsets), work.scores
    likelihood = convert(panel_zeros(scores), np.float64)
    for first in range(start, stop, lanes(scores)):
        real = transpose_from(work.panel, values, work.ids, first, stop)
        joint.score_panel(model, work.panel, scores)
        highest = joint.highest_of(scores, k)
        total = joint.odds_of(scores, k, highest, scores)
        weight = load_part(weights, first, total) if len(weights) else fill(1.0, total)
        weight = where(flags_of(real, total), weight, 0)
        likelihood = likelihood + weight * convert(highest + log(total), np.float64)
        least, factor = total * work.least_posterior, convert(weight, scores) / total
        for j in range(k):
            odds = load(scores, (j, 0), total)
            store(work.shares, (j, first - start), where(odds > least, odds, 0) * factor)
    return lane_sum(likelihood)


@inline
def _sum_of(shares: HostArray) -> Any:
    total = panel_zeros(shares)
    for at in range(0, len(shares), lanes_of(total)):
        total = total + load_part(shares, at, total)
    return lane_sum(convert(total, np.float64))


@compiled
def _add_and_mirror(parts: HostArray, whole: HostArray) -> None:
    """Add up the parts' lower triangles into symmetric matrices."""
    for j in range(len(whole)):
        matrix = whole[j]
        for top in range(0, len(matrix), _MIRROR):
            bottom = min(top + _MIRROR, len(matrix))
            matrix[top:bottom] = 0
            for part in range(len(parts)):
                for row in range(top, bottom):
                    source, target = parts[part, j, row], matrix[row]
                    for column in range(row + 1):
                        target[column] += source[column]
            for column in range(bottom):
                for row in range(max(top, column + 1), bottom):
                    matrix[column, row] = matrix[row, column]
