"""Gaussian log-likelihoods, and the sums from which Gaussians are estimated.

Every row is measured from each mean before anything is squared, so no offset can cancel.
"""

import math
from typing import NamedTuple

from tenalgos.core.backend import Array, Backend, DType, kernel, power_above, step
from tenalgos.core.block import Block
from tenalgos.core.memory import Scratch
from tenalgos.kernels.clusters import row_weights
from tenalgos.kernels.posterior import Report, normalize, reported

_LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2


class Gaussians(NamedTuple):
    """k Gaussians. Kernels compute in the type of these arrays, no narrower than the rows'.

    A row x scores `offset - |(x - mean) @ factor|² / 2` against each.

    Attributes:
        means: (k, d).
        factors: (k, d, d) upper triangular, with `factor @ factor.T` the precision; (1, d, d) if
            all share one; or (k, d), the diagonals alone.
        offsets: (k,) the log of each one's weight, plus the sum of its `log_heights`.
        heights: None, or with diagonal factors their (k, d) `log_heights`. A NaN cell then drops
            out of the score, and so does its height.
        scratch: If they serve many calls unchanged, where a kernel may keep its own form of them.
    """

    means: Array
    factors: Array
    offsets: Array
    heights: Array | None = None
    scratch: Scratch | None = None


class Moments(NamedTuple):
    """Sums over rows of r, a row's weight times its posterior, and of y = x - origin. All wide."""

    mass: Array  # (k,) sum of r
    first: Array  # (k, d) sum of r y
    second: Array  # sum of r y yᵀ in the shape of the factors: each, pooled, or diagonals


def log_heights(ops: Backend, diagonals: Array) -> Array:
    """Each feature's part of the log density at the mean; none where its factor is 0."""
    return ops.xp.where(diagonals > 0, ops.xp.log(diagonals) - _LOG_ROOT_TWO_PI, 0.0)


def largest_square(ops: Backend, dtype: DType) -> float:
    """Squared distances stop here, so that a row too far to measure still gets finite scores."""
    return float(ops.xp.finfo(dtype).max)


def vanishing(ops: Backend, dtype: DType) -> float:
    """A posterior of this size or less counts as 0."""
    return float(ops.xp.finfo(dtype).eps) ** 2


def scored(ops: Backend, offsets: Array, squares: Array) -> Array:
    """(..., n, k) scores, from squared distances in deviations."""
    most = largest_square(ops, squares.dtype)
    return offsets[..., None, :] - ops.xp.where(squares < most, squares, most) / 2


def log_joint(ops: Backend, values: Array, gaussians: Gaussians) -> Array:
    """(..., n, k) scores of (..., n, d) rows; the Gaussians may have the same leading axes."""
    xp, (means, factors, offsets, heights, _) = ops.xp, gaussians
    values = ops.cast(values, means.dtype)
    if factors.ndim > means.ndim:
        whitened = (values[..., None, :, :] - means[..., None, :]) @ factors
        return scored(ops, offsets, xp.sum(whitened * whitened, axis=-1).mT)
    whitened = (values[..., None, :] - means[..., None, :, :]) * factors[..., None, :, :]
    terms = whitened * whitened
    if heights is not None:
        terms = xp.where(xp.isnan(values)[..., None, :], 2 * heights[..., None, :, :], terms)
    return scored(ops, offsets, xp.sum(terms, axis=-1))


def shares_of(ops: Backend, joint: Array, weights: Array) -> tuple[Array, Array]:
    """The weighted sum of the rows' log totals, and the (n, k) values of r."""
    xp, (posterior, totals) = ops.xp, normalize(ops, joint)
    posterior = xp.where(posterior > vanishing(ops, joint.dtype), posterior, 0.0)
    shares = posterior * ops.cast(weights, joint.dtype)[:, None]
    return xp.sum(weights * ops.cast(totals, ops.wide)), shares


def moments_of(
    ops: Backend, values: Array, shares: Array, origins: Array, shape: tuple[int, ...]
) -> Moments:
    """The moments of (n, d) rows with (n, k) values of r. The second has the given shape."""
    xp = ops.xp
    apart = ops.cast(values, origins.dtype)[None, :, :] - origins[:, None, :]
    weighted = shares.T[:, :, None] * apart
    second = weighted.mT @ apart if len(shape) == 3 else xp.sum(weighted * apart, axis=1)
    second = ops.cast(second, ops.wide)
    return Moments(
        xp.sum(ops.cast(shares, ops.wide), axis=0),
        ops.cast(xp.sum(weighted, axis=1), ops.wide),
        second if second.shape == shape else xp.sum(second, axis=0, keepdims=True),
    )


def rows_per_tile(ops: Backend, origins: Array, shape: tuple[int, ...]) -> int:
    """Enough rows that a tile's work outweighs adding up its matrices."""
    k, n_features = origins.shape
    least = power_above(n_features) if shape == (k, n_features, n_features) else 1
    return max(ops.tile_rows(16 * k * n_features), least)


@kernel
@step
def gaussian_scores(
    ops: Backend, block: Block, gaussians: Gaussians, *, report: Report, dtype: DType
) -> Array:
    """The report on each row's scores against wide Gaussians."""

    def of_tile(values: Array) -> Array:
        return reported(ops, log_joint(ops, values, gaussians), report, dtype)

    rows = rows_per_tile(ops, gaussians.means, gaussians.factors.shape)
    return ops.map_tiles(of_tile, rows, block.values)


@kernel
@step
def em_statistics(
    ops: Backend, block: Block, weights: Array | None, gaussians: Gaussians, origins: Array
) -> tuple[Array, Moments]:
    """The E step, and the sums for the M step, with no posteriors kept.

    Args:
        origins: (k, d) in the type of the Gaussians. The nearer the new means, the less cancels.

    Returns:
        The weighted sum of the rows' log totals, and the block's moments.
    """
    shape = gaussians.factors.shape

    def of_tile(values: Array, weights: Array) -> tuple[Array, Moments]:
        likelihood, shares = shares_of(ops, log_joint(ops, values, gaussians), weights)
        return likelihood, moments_of(ops, values, shares, origins, shape)

    rows, weights = rows_per_tile(ops, origins, shape), row_weights(ops, block, weights)
    return ops.sum_tiles(of_tile, rows, block.values, weights)  # type: ignore[no-any-return]


@kernel
@step
def precision_factors(ops: Backend, covariances: Array) -> Array:
    """Upper triangular U with U Uᵀ the inverse of each of the (m, d, d) wide matrices.

    One that is not positive definite gets some value that is not finite. Libraries' own Cholesky
    routines raise for the whole batch or fail in silence, so this one goes by halves.
    """
    xp, half = ops.xp, covariances.shape[1] // 2
    if half == 0:
        return 1 / xp.sqrt(covariances)
    upper = precision_factors(ops, covariances[:, :half, :half])
    linked = upper.mT @ covariances[:, :half, half:]
    lower = precision_factors(ops, covariances[:, half:, half:] - linked.mT @ linked)
    corner = -upper @ linked @ lower
    rows = xp.concat([upper, corner], axis=2), xp.concat([xp.zeros_like(corner.mT), lower], axis=2)
    return xp.concat(rows, axis=1)
