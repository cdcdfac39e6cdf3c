"""Diagonal Gaussians in matrix products, which XLA runs several times faster than differences.

Squares are expanded about one origin, so means that are far from it cancel. Each function checks
how much, and leaves the call to the portable kernel if too many digits would go.
"""

from typing import Any

import jax.numpy as jnp

from tenalgos.core.backend import Array, Backend, DType, step
from tenalgos.core.block import Block
from tenalgos.kernels import gaussian
from tenalgos.kernels.clusters import row_weights
from tenalgos.kernels.gaussian import Gaussians, Moments
from tenalgos.kernels.posterior import Report, reported

_MOST_CANCELLED = {4: 256.0, 8: 1e4}  # by the bytes of a number: what is lost over what is left


def gaussian_scores(
    ops: Backend, block: Block, gaussians: Gaussians, *, report: Report, dtype: DType
) -> Any:
    if gaussians.heights is not None or not _suits(ops, gaussians):
        return NotImplemented
    return _scores(ops, block.values, gaussians, report=report, dtype=dtype)


def em_statistics(
    ops: Backend, block: Block, weights: Array | None, gaussians: Gaussians, origins: Array
) -> Any:
    if not _suits(ops, gaussians):
        return NotImplemented
    statistics, has_held = _statistics(ops, block, weights, gaussians, origins)
    return statistics if has_held else NotImplemented


def _suits(ops: Backend, gaussians: Gaussians) -> bool:
    return gaussians.factors.ndim == 2 and bool(_are_close(ops, gaussians))


@step
def _are_close(ops: Backend, gaussians: Gaussians) -> Array:
    apart = (gaussians.means - gaussians.means.mean(axis=0)) * gaussians.factors
    limit = _MOST_CANCELLED[apart.dtype.itemsize]
    return ((apart * apart).sum(axis=1).max() < limit) & jnp.isfinite(gaussians.factors**2).all()


def _expanded(ops: Backend, values: Array, gaussians: Gaussians) -> tuple[Array, Array]:
    """(n, 2d) the rows less the origin and their squares; and the (n, k) scores."""
    means, factors, offsets, _ = gaussians
    origin, precisions = means.mean(axis=0), factors * factors
    rows, apart = values.astype(means.dtype) - origin, means - origin
    powers = jnp.concat([rows, rows * rows], axis=1)
    squares = powers @ jnp.concat([-2 * apart * precisions, precisions], axis=1).T
    squares += (apart * apart * precisions).sum(axis=1)
    return powers, gaussian.scored(ops, offsets, squares)


def _rows_per_tile(ops: Backend, gaussians: Gaussians) -> int:
    return ops.tile_rows(4 * gaussians.means.dtype.itemsize * max(gaussians.means.shape))


@step
def _scores(
    ops: Backend, values: Array, gaussians: Gaussians, *, report: Report, dtype: DType
) -> Array:
    def of_tile(values: Array) -> Array:
        return reported(ops, _expanded(ops, values, gaussians)[1], report, dtype)

    return ops.map_tiles(of_tile, _rows_per_tile(ops, gaussians), values)


@step
def _statistics(
    ops: Backend, block: Block, weights: Array | None, gaussians: Gaussians, origins: Array
) -> tuple[tuple[Array, Moments], Array]:
    def of_tile(values: Array, weights: Array) -> tuple[Array, ...]:
        powers, joint = _expanded(ops, values, gaussians)
        likelihood, shares = gaussian.shares_of(ops, joint, weights)
        return likelihood, shares.sum(axis=0).astype(ops.wide), (shares.T @ powers).astype(ops.wide)

    weights, rows = row_weights(ops, block, weights), _rows_per_tile(ops, gaussians)
    likelihood, mass, sums = ops.sum_tiles(of_tile, rows, block.values, weights)
    linear, squares = jnp.split(sums, 2, axis=1)
    apart = origins.astype(ops.wide) - gaussians.means.mean(axis=0)
    first = linear - mass[:, None] * apart
    second = squares - apart * (linear + first)
    left = second - first * first / jnp.where(mass > 0, mass, 1)[:, None]
    has_held = (squares <= _MOST_CANCELLED[origins.dtype.itemsize] * left).all()
    return (likelihood, Moments(mass, first, second)), has_held
