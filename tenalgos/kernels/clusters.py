"""Sums over the rows of each cluster, and the passes that choose starting centres."""

from typing import NamedTuple

from tenalgos.core.backend import Array, Backend, kernel, step
from tenalgos.core.block import Block, is_data, unit_vectors, widen
from tenalgos.kernels.distance import all_keys, block_keys, pair_keys
from tenalgos.kernels.metric import has_direction
from tenalgos.kernels.nearest import nearest_center
from tenalgos.kernels.primitives import dots, sum_terms


class Totals(NamedTuple):
    """Weighted sums over each cluster's rows, about its centre so that nothing cancels."""

    weight: Array  # (k,) sum of w
    residual: Array  # (k, d) sum of w (x - centre)
    inertia: Array  # (k,) sum of w |x - centre|²


def row_weights(ops: Backend, block: Block, weights: Array | None) -> Array:
    """(rows,) wide weights: those given, else ones; zero for padding."""
    return ops.cast(is_data(ops, block), ops.wide) if weights is None else weights


@kernel
@step
def cluster_totals(
    ops: Backend, block: Block, weights: Array | None, labels: Array, centers: Array
) -> Totals:
    """The block's share of each cluster's totals, in the wide type."""
    xp, (k, n_features) = ops.xp, centers.shape
    centers = ops.cast(centers, ops.wide)

    def terms_of(labels: Array, values: Array, scale: Array | None, weights: Array) -> Array:
        residuals = widen(ops, values, scale) - xp.take(centers, labels, axis=0)
        squares = xp.sum(residuals * residuals, axis=1, keepdims=True)
        return weights[:, None] * xp.concat([xp.ones_like(squares), squares, residuals], axis=1)

    rows, weights = ops.tile_rows(32 * n_features), row_weights(ops, block, weights)
    sums = sum_terms(ops, terms_of, rows, labels, block.values, block.scale, weights, n_bins=k)
    return Totals(sums[:, 0], sums[:, 2:], sums[:, 1])


def mean_offsets(ops: Backend, totals: Totals) -> Array:
    """From each centre to the mean of its rows."""
    return totals.residual / ops.xp.where(totals.weight > 0, totals.weight, ops.xp.inf)[:, None]


@kernel
@step
def move_to_means(
    ops: Backend, stored: Array, centers: Array, totals: Totals, *, spherical: bool
) -> tuple[Array, Array]:
    """New centres in the type of the `stored` ones, and a report in one array, to be read at once.

    It holds their squared move, the inertia before the move, and how many clusters have rows.

    Args:
        centers: The stored ones as the totals were taken about them.
    """
    xp, filled = ops.xp, totals.weight > 0
    means = ops.cast(centers, ops.wide) + mean_offsets(ops, totals)
    n_filled = xp.sum(ops.cast(filled, ops.wide))
    if spherical:
        means = unit_vectors(ops, means)
        filled = filled & has_direction(ops, means)  # opposite rows leave no mean direction
    moved = xp.where(filled[:, None], ops.cast(means, stored.dtype), stored)
    moves = ops.cast(moved, ops.wide) - stored
    return moved, xp.stack([xp.sum(dots(ops, moves, moves)), xp.sum(totals.inertia), n_filled])


@kernel
def closest_keys(ops: Backend, block: Block, closest: Array | None, centers: Array) -> Array:
    """(rows,) wide squared distances to the nearest centre, or `closest` where that is less."""
    if centers.shape[0] == 1:
        return _lower(ops, closest, block_keys(ops, block, centers, p=2))
    labels = nearest_center(ops, block, centers)
    return _lower(ops, closest, pair_keys(ops, block, None, centers, labels, p=2))


@step
def _lower(ops: Backend, closest: Array | None, keys: Array) -> Array:
    keys = ops.xp.reshape(keys, (-1,))
    return keys if closest is None else ops.xp.minimum(closest, keys)


@kernel
@step
def candidate_gains(
    ops: Backend, block: Block, weights: Array | None, closest: Array, candidates: Array
) -> Array:
    """(m,) amounts by which the weighted sum of `closest` would fall with each new centre."""
    xp = ops.xp
    candidates = ops.cast(candidates, ops.wide)

    def of_tile(values: Array, scale: Array | None, weights: Array, closest: Array) -> Array:
        keys = all_keys(ops, widen(ops, values, scale), candidates, p=2)
        return weights @ xp.maximum(closest[:, None] - keys, 0.0)

    rows_per_tile = ops.tile_rows(8 * max(candidates.shape))
    weights = row_weights(ops, block, weights)
    return ops.sum_tiles(of_tile, rows_per_tile, block.values, block.scale, weights, closest)


@kernel
def gain_bounds(
    ops: Backend, block: Block, weights: Array | None, closest: Array, candidates: Array
) -> Array:
    """(2, m) lower and upper bounds on `candidate_gains`. These mostly settle which is largest."""
    return _twice(ops, candidate_gains(ops, block, weights, closest, candidates))


@step
def _twice(ops: Backend, gains: Array) -> Array:
    return ops.xp.stack([gains, gains])


@kernel
@step
def running_mass(ops: Backend, block: Block, weights: Array | None, closest: Array | None) -> Array:
    """(rows,) cumulative sums of weight x `closest`, or of the weights alone."""
    weights = row_weights(ops, block, weights)
    return ops.xp.cumulative_sum(weights if closest is None else weights * closest)
