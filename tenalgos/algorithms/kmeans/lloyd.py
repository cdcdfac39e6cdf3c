"""Lloyd's algorithm ("Least squares quantization in PCM", 1982).

On rows of unit length it is spherical k-means (Dhillon and Modha, 2001): centres are scaled back
to unit length after each move.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tenalgos.core.backend import Array, Backend, HostArray, power_above, step
from tenalgos.core.block import Block, unit_vectors
from tenalgos.core.progress import Progress
from tenalgos.core.source import MatrixSource, PerBlock
from tenalgos.core.transfer import move
from tenalgos.kernels.clusters import Totals, mean_offsets, move_to_means, row_weights
from tenalgos.kernels.either_layout import cluster_totals, nearest_center, pair_keys
from tenalgos.kernels.primitives import dots, smallest

_MOST_CANCELLED = 100  # inertia over the rows' squares; with more, their variance is found again


class Assignment(NamedTuple):
    centers: Array  # (k, d) as the kernels measure from them: of unit length, if the rows are
    labels: PerBlock
    totals: Totals
    n_changed: Array  # rows whose label is not the previous one, if that was given


class Clustering(NamedTuple):
    centers: Array  # (k, d) in the type of the rows
    labels: PerBlock  # the nearest of those centres
    inertias: list[float]  # of the start, and after each iteration
    totals: Totals  # about those centres
    n_filled: int  # clusters that have weight
    n_iter: int
    converged: bool


def lloyd(
    rows: MatrixSource,
    weights: PerBlock | None,
    centers: Array,
    max_iter: int,
    tol: float,
    verbose: bool,
) -> Clustering:
    """Move each centre to the mean of its rows until nothing changes.

    It stops when no row changes cluster, or when the centres' squared moves add up to at most
    `tol` times the mean variance of the features.
    """
    ops = rows.ops
    to_means = partial(move_to_means, ops, spherical=rows.unit_length)
    current, inertias = assign(rows, weights, centers), []
    n_iter, settled, converged, inertia_at_refill = 0, False, False, math.inf
    variance, is_measured = 0.0, False
    with Progress("k-means iterations", max_iter, verbose) as progress:
        while n_iter < max_iter and not converged:
            n_iter += 1
            moved, report = to_means(centers, current.centers, current.totals)
            shift, inertia, n_filled = ops.to_host(report).tolist()
            inertias.append(inertia)
            if not is_measured:
                spread = _spread(ops, current.centers, current.totals)
                squares, variance = ops.to_host(spread).tolist()
                is_measured = inertia <= _MOST_CANCELLED * squares
            refill = None
            # Where rounding alone parts rows from centres, refills would go on without gain.
            if n_filled < centers.shape[0] and inertia < inertia_at_refill:
                refill, inertia_at_refill = _refill_empty(rows, weights, current), inertia
            if refill:
                moved = to_means(centers, *refill)[0]
            else:
                converged = settled or shift <= tol * variance
            if refill or shift > 0:
                centers, current = moved, assign(rows, weights, moved, current.labels)
                settled = not current.n_changed and not refill
            progress.advance()
    return clustering_of(ops, centers, current, inertias, n_iter, converged or settled)


def clustering_of(
    ops: Backend,
    centers: Array,
    last: Assignment,
    inertias: list[float],
    n_iter: int,
    converged: bool,
) -> Clustering:
    """`inertias` are those before the last assignment."""
    inertia, n_filled = map(float, _summary(ops, last.totals))
    inertias = [*inertias, inertia]
    return Clustering(centers, last.labels, inertias, last.totals, int(n_filled), n_iter, converged)


def assign(
    rows: MatrixSource, weights: PerBlock | None, centers: Array, previous: PerBlock | None = None
) -> Assignment:
    """Label each row with its nearest centre, and total each cluster."""
    if rows.unit_length:
        centers = unit_vectors(rows.ops, centers)

    def of_block(ops: Backend, block: Block, weights: Array | None, previous: Array | None) -> Any:
        labels = nearest_center(ops, block, centers)
        n_changed = 0 if previous is None else _n_changed(ops, previous, labels)
        return labels, (cluster_totals(ops, block, weights, labels, centers), n_changed)

    labels, (totals, n_changed) = rows.map_and_add(of_block, weights, previous)
    return Assignment(centers, labels, totals, n_changed)


@step
def _spread(ops: Backend, centers: Array, totals: Totals) -> Array:
    """The rows' squares about their mean, and their mean variance, by the law of total variance."""
    xp, (weight, residual, inertia), offsets = ops.xp, totals, mean_offsets(ops, totals)
    means, total_weight = ops.cast(centers, ops.wide) + offsets, xp.sum(weight)
    apart = means - weight @ means / total_weight
    squares = xp.sum(inertia + weight * dots(ops, apart, apart) - dots(ops, residual, offsets))
    return xp.abs(xp.stack([squares, squares / (total_weight * centers.shape[1])]))


@step
def _n_changed(ops: Backend, before: Array, after: Array) -> Array:
    return ops.xp.count_nonzero(before != after)


@step
def _summary(ops: Backend, totals: Totals) -> tuple[Array, Array]:
    return ops.xp.sum(totals.inertia), ops.xp.count_nonzero(totals.weight)


def _refill_empty(
    rows: MatrixSource, weights: PerBlock | None, current: Assignment
) -> tuple[Array, Totals] | None:
    """Centres and totals once each empty cluster has taken a row that is far from its centre.

    None if every row sits on its centre. This is rare and touches few rows, so the host does it.
    """
    ops = rows.ops
    weight, residual, inertia, centers = (
        ops.to_host(array).astype(np.float64) for array in (*current.totals, current.centers)
    )
    empty = np.flatnonzero(weight == 0)

    n_empty, measured_from = len(empty), current.centers

    def of_block(ops: Backend, block: Block, weights: Array | None, labels: Array) -> Any:
        count = min(power_above(n_empty), block.values.shape[0])
        keys = pair_keys(ops, block, None, measured_from, labels, p=2)
        return list(map(ops.to_host, _farthest(ops, block, weights, labels, keys, count=count)))

    def farther(earlier: list[HostArray], later: list[HostArray]) -> list[HostArray]:
        columns = list(map(np.append, earlier, later))
        order = np.argsort(-columns[0], kind="stable")[:n_empty]
        return [column[order] for column in columns]

    keys, *far = rows.reduce(of_block, weights, current.labels, combine=farther)
    if not (n_taken := min(n_empty, int(np.count_nonzero(keys)))):
        return None
    numbers, donors, taken = (column[:n_taken] for column in far)
    values = ops.to_host(rows.take(numbers))
    np.subtract.at(weight, donors, taken)
    np.subtract.at(residual, donors, taken[:, None] * (values - centers[donors]))
    weight[weight < 1e-9 * ops.to_host(current.totals.weight)] = 0  # a donor gave its last row
    empty = empty[:n_taken]
    centers[empty], weight[empty], residual[empty] = values, taken, 0
    totals = Totals(*(move(ops, array, ops.wide) for array in (weight, residual, inertia)))
    return move(ops, centers, current.centers.dtype), totals


@step
def _farthest(
    ops: Backend, block: Block, weights: Array | None, labels: Array, keys: Array, *, count: int
) -> tuple[Array, Array, Array, Array]:
    """Key, number, label and weight of the weighted rows that are farthest from their centres."""
    xp = ops.xp
    weights = row_weights(ops, block, weights)
    keys = xp.where(weights > 0, keys, 0.0)
    far = ops.cast(smallest(ops, -keys[None, :], k=count)[0, :], ops.index)
    return xp.take(keys, far), far + block.start, xp.take(labels, far), xp.take(weights, far)
