"""Where the centres start.

Random numbers are drawn on the host, in the order in which scikit-learn draws them, so one seed
gives one start on every backend and, unless rounding decides, scikit-learn's start.
"""

import math
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
import pandas as pd

from tenalgos.algorithms.kmeans.lloyd import lloyd
from tenalgos.core.backend import Array, Backend, HostArray, Kernel, step
from tenalgos.core.block import Block
from tenalgos.core.checks import Random
from tenalgos.core.progress import Progress
from tenalgos.core.source import MatrixSource, PerBlock
from tenalgos.core.transfer import move
from tenalgos.kernels.clusters import row_weights, running_mass
from tenalgos.kernels.either_layout import (
    candidate_gains,
    closest_keys,
    gain_bounds,
    nearest_center,
)
from tenalgos.kernels.primitives import scatter_add

_PARALLEL_ROUNDS = 5
_KEPT_BLOCKS = 8  # with more, running sums are found twice rather than all held at once
_EQUAL_GAIN = 1 - 1e-9  # equal gains are common, and rounding must not choose between them


def random_rows(
    rows: MatrixSource, weights: PerBlock | None, k: int, random: Random, verbose: bool
) -> Array:
    """k different rows, drawn by weight."""
    numbers = _draw(rows, weights, None, random.uniform(size=k))
    if weights is not None and rows.reduce(_n_weighted, weights) < k:
        return rows.take(numbers)
    while len(numbers := pd.unique(numbers)) < k:
        drawn = move(rows.ops, np.sort(np.resize(numbers, k)), rows.ops.index)
        left = rows.map(partial(_without, drawn=drawn), weights)
        numbers = np.append(numbers, _draw(rows, left, None, random.uniform(size=k - len(numbers))))
    return rows.take(numbers)


def evenly_spaced_rows(rows: MatrixSource, weights: PerBlock | None, count: int) -> Array:
    """Of those that have any weight."""
    places = np.linspace(0, 1, count, endpoint=False)
    if weights is None:
        return rows.take((places * rows.n_rows).astype(int))
    return rows.take(_draw(rows, rows.map(_has_weight, weights), None, places))


def greedy_plus_plus(
    rows: MatrixSource, weights: PerBlock | None, k: int, random: Random, verbose: bool
) -> Array:
    """Greedy k-means++ (Arthur and Vassilvitskii, 2007).

    Each centre is the best of a few rows drawn by their squared distance to the centres so far.
    """
    n_candidates = 2 + int(math.log(k))
    chosen = [_draw(rows, weights, None, random.uniform(size=1))[0]]
    newest, closest = rows.take(np.array(chosen)), None
    with Progress("k-means++ centres", k - 1, verbose) as progress:
        while len(chosen) < k:
            closest = rows.update(partial(_closest_keys, centers=newest), closest)
            numbers = _draw(rows, weights, closest, random.uniform(size=n_candidates))
            candidates = rows.take(numbers)
            best = _best_candidate(rows, weights, closest, candidates)
            chosen.append(numbers[best])
            newest = _row(rows.ops, candidates, best)
            progress.advance()
    return rows.take(np.array(chosen))


def parallel_plus_plus(
    rows: MatrixSource, weights: PerBlock | None, k: int, random: Random, verbose: bool
) -> Array:
    """k-means|| (Bahmani et al., 2012): a few passes instead of k, then k-means on their picks.

    Each round draws exactly 2k rows, where the paper draws that many on average.
    """
    picked = [_draw(rows, weights, None, random.uniform(size=1))]
    closest = None
    with Progress("k-means|| rounds", _PARALLEL_ROUNDS, verbose) as progress:
        for _ in range(_PARALLEL_ROUNDS):
            closest = rows.update(partial(_closest_keys, centers=rows.take(picked[-1])), closest)
            picked.append(_draw(rows, weights, closest, random.uniform(size=2 * k)))
            progress.advance()
    numbers = np.concatenate(picked)
    shares = rows.reduce(partial(_weight_nearest, centers=rows.take(numbers)), weights)
    pool = rows.subset(numbers)
    shares = pool.split(shares[:, 0])
    start = greedy_plus_plus(pool, shares, k, random, verbose)
    return lloyd(pool, shares, start, max_iter=30, tol=1e-4, verbose=False).centers


def plus_plus(
    rows: MatrixSource, weights: PerBlock | None, k: int, random: Random, verbose: bool
) -> Array:
    """On a cluster, the passes for each centre would take longer than the fit does."""
    start = parallel_plus_plus if rows.is_remote else greedy_plus_plus
    return start(rows, weights, k, random, verbose)


STARTS = {"k-means++": plus_plus, "k-means||": parallel_plus_plus, "random": random_rows}


@step
def _n_weighted(ops: Backend, block: Block, weights: Array) -> Array:
    return ops.xp.count_nonzero(weights)


@step
def _has_weight(ops: Backend, block: Block, weights: Array) -> Array:
    return ops.cast(weights > 0, ops.wide)


def _without(ops: Backend, block: Block, weights: Array | None, *, drawn: Array) -> Array:
    return _zero_at(ops, block, weights, drawn)


@step
def _zero_at(ops: Backend, block: Block, weights: Array | None, ascending: Array) -> Array:
    """The rows' weights, with 0 for those whose numbers are given."""
    xp, numbers = ops.xp, ops.arange(block.values.shape[0]) + block.start
    listed = xp.searchsorted(ascending, numbers, side="right") > xp.searchsorted(ascending, numbers)
    return xp.where(listed, 0.0, row_weights(ops, block, weights))


def _closest_keys(ops: Backend, block: Block, closest: Array | None, *, centers: Array) -> Array:
    return closest_keys(ops, block, closest, centers)


def _weight_nearest(ops: Backend, block: Block, weights: Array | None, *, centers: Array) -> Array:
    """(k, 1) total weight of the rows nearest to each centre."""
    labels, weights = nearest_center(ops, block, centers), row_weights(ops, block, weights)
    return scatter_add(ops, labels, weights[:, None], n_bins=centers.shape[0])


def _best_candidate(
    rows: MatrixSource, weights: PerBlock | None, closest: PerBlock, candidates: Array
) -> int:
    """The first of those that would lower the inertia most."""

    def total(kernel: Kernel) -> Any:
        sums = rows.reduce(lambda *arguments: kernel(*arguments, candidates), weights, closest)
        return rows.ops.to_host(sums).tolist()

    def contenders(lower: list[float], upper: list[float]) -> list[int]:
        enough = _EQUAL_GAIN * max(lower)
        return [i for i, gain in enumerate(upper) if not gain < enough]

    lower, upper = total(gain_bounds)
    if lower != upper and len(contenders(lower, upper)) > 1:
        lower = upper = total(candidate_gains)
    return contenders(lower, upper)[0]


def _draw(
    rows: MatrixSource, weights: PerBlock | None, closest: PerBlock | None, uniform: HostArray
) -> HostArray:
    """A row number for each uniform number, with chances in proportion to weight x `closest`."""

    keeps_sums = len(rows) <= _KEPT_BLOCKS

    def sums_and_mass(ops: Backend, block: Block, *state: Array | None) -> tuple[Array, Any]:
        sums = running_mass(ops, block, *state)
        return sums if keeps_sums else None, [(block.start, float(_last(ops, sums)))]

    running, listed = rows.map_and_add(sums_and_mass, weights, closest)
    starts, masses = zip(*sorted(listed), strict=True)
    *ends, total = accumulate(masses, initial=0.0)
    if closest is not None and not 0 < total < math.inf:  # every row sits on a centre
        return _draw(rows, weights, None, uniform)
    targets, before = uniform * total, dict(zip(starts, ends, strict=True))
    mass_of = dict(listed)

    def rows_passed(ops: Backend, block: Block, sums: Array, *state: Array | None) -> Array:
        left = targets - before[block.start]
        if sums is None:
            if not np.any((left >= 0) & (left < mass_of[block.start])):  # none is drawn here
                return move(ops, block.length * (left >= 0), ops.index)
            sums = running_mass(ops, block, *state)
        return _n_at_most(ops, sums, move(ops, left, ops.wide), block.length)

    passed = rows.reduce(rows_passed, running, weights, closest)
    drawn: HostArray = np.minimum(rows.ops.to_host(passed), rows.n_rows - 1)
    return drawn


@step
def _row(ops: Backend, rows: Array, number: int) -> Array:
    return rows[number, :][None, :]


@step
def _last(ops: Backend, sums: Array) -> Array:
    return sums[-1]


@step
def _n_at_most(ops: Backend, sums: Array, targets: Array, length: int) -> Array:
    """How many of a block's running sums each target reaches."""
    return ops.xp.minimum(ops.xp.searchsorted(sums, targets, side="right"), length)
