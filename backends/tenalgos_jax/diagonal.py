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
    """The rows less the origin, and their (n, k) scores."""
    means, factors, offsets, *_ = gaussians
    origin, precisions = means.mean(axis=0), factors * factors
    rows, apart = values.astype(means.dtype) - origin, means - origin
    squares = (rows * rows) @ precisions.T - rows @ (2 * apart * precisions).T
    squares += (apart * apart * precisions).sum(axis=1)
    return rows, gaussian.scored(ops, offsets, squares)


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
        rows, joint = _expanded(ops, values, gaussians)
        likelihood, shares = gaussian.shares_of(ops, joint, weights)
        sums = shares.sum(axis=0), shares.T @ rows, shares.T @ (rows * rows)
        return likelihood, *(each.astype(ops.wide) for each in sums)

    weights, at_once = row_weights(ops, block, weights), _rows_per_tile(ops, gaussians)
    likelihood, mass, linear, squares = ops.sum_tiles(of_tile, at_once, block.values, weights)
    apart = origins.astype(ops.wide) - gaussians.means.mean(axis=0)
    first = linear - mass[:, None] * apart
    second = squares - apart * (linear + first)
    left = second - first * first / jnp.where(mass > 0, mass, 1)[:, None]
    has_held = (squares <= _MOST_CANCELLED[origins.dtype.itemsize] * left).all()
    return (likelihood, Moments(mass, first, second)), has_held
