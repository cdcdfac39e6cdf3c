"""The M step: weights, means and covariances from moments, kept positive definite."""

from typing import NamedTuple

from tenalgos.algorithms.covariance import Kind, diagonals, factors_of, inflation, is_singular
from tenalgos.core.backend import Array, Backend, step
from tenalgos.kernels.gaussian import Moments

# The automatic ridge raises a variance to these shares of its column's variance within and across
# components. They are small so that a tight component beside a broad or distant one keeps its own.
_FLOOR_WITHIN, _FLOOR_ACROSS = 1e-8, 1e-16
_OWN_SHARE = 1e-6  # of its diagonal, added to a matrix so that dependent columns leave it definite
_RESCUE_GROWTH, _MOST_RESCUES = 100.0, 8

# float32 serves only estimates that keep four or more of its digits, and are well within its range.
_NARROW_INFLATION, _NARROW_DRIFT, _NARROW_RANGE, _NARROW_WEIGHT = 1e3, 1e2, 1e24, 1e-6


class Mixture(NamedTuple):
    """All wide. Covariances and factors are in their `kernel_shape`."""

    weights: Array
    means: Array
    covariances: Array
    factors: Array
    rescues: Array  # (m,) for each covariance, how many times it has needed more ridge


class Estimate(NamedTuple):
    mixture: Mixture
    drift: float  # the largest squared move of a mean from its origin, in variances
    suits_float32: bool


def maximize(
    ops: Backend,
    moments: Moments,
    origins: Array,
    rescues: Array,
    spreads: Array,
    kind: Kind,
    ridge: float | None,
) -> Estimate:
    """The most likely mixture. A covariance that is singular gets the automatic ridge from now on.

    Args:
        spreads: The columns' `robust_spreads`.
        ridge: What to add to every variance, or None for the automatic ridge.
    """
    for _ in range(_MOST_RESCUES):
        mixture, report = _estimate(
            ops,
            moments,
            origins,
            rescues,
            spreads,
            ridge or 0.0,
            kind=kind,
            automatic=ridge is None,
        )
        n_singular, drift, is_finite, suits_float32 = ops.to_host(report).tolist()
        if not (n_singular and is_finite):
            break
        rescues = mixture.rescues
    is_valid = is_finite and not n_singular
    return Estimate(mixture, drift if is_valid else float("inf"), bool(is_valid and suits_float32))


@step
def _estimate(
    ops: Backend,
    moments: Moments,
    origins: Array,
    rescues: Array,
    spreads: Array,
    ridge: float,
    *,
    kind: Kind,
    automatic: bool,
) -> tuple[Mixture, Array]:
    xp, eps = ops.xp, float(ops.xp.finfo(ops.wide).eps)
    weights = moments.mass / xp.sum(moments.mass)
    shifts, variances = _about_means(ops, moments, kind)
    means, has_matrices = ops.cast(origins, ops.wide) + shifts, moments.second.ndim == 3
    # An outlier inflates any variance that it is part of, and must not raise the others' floor.
    floors = xp.minimum(_floors(ops, weights, means, shifts, variances), _FLOOR_WITHIN * spreads**2)
    floors = xp.maximum(floors, xp.finfo(ops.wide).smallest_normal)
    if kind == "spherical":
        variances = xp.broadcast_to(xp.mean(variances, axis=1)[:, None], variances.shape)
        floors = xp.mean(floors)

    times = (rescues + float(automatic))[:, None]
    least = xp.maximum(floors - variances, _OWN_SHARE * variances if has_matrices else 0.0)
    final = variances + ridge + xp.where(times > 0, least * _RESCUE_GROWTH ** (times - 1), 0.0)
    covariances = _matrices(ops, moments, shifts, variances > 0, final) if has_matrices else final
    factors = factors_of(ops, covariances)

    inflations = inflation(ops, covariances, factors)
    singular = is_singular(ops, inflations) | xp.any(final <= eps * eps * floors, axis=1)
    drift = xp.max(shifts * shifts / final)
    suits_float32 = (
        xp.all((variances > 1 / _NARROW_RANGE) & (variances < _NARROW_RANGE))
        & xp.all(inflations < _NARROW_INFLATION)
        & xp.all(weights > _NARROW_WEIGHT)
        & (drift < _NARROW_DRIFT)
    )
    report = xp.count_nonzero(singular), drift, xp.all(xp.isfinite(final)), suits_float32
    mixture = Mixture(weights, means, covariances, factors, rescues + ops.cast(singular, ops.wide))
    return mixture, xp.stack([ops.cast(value, ops.wide) for value in report])


def _about_means(ops: Backend, moments: Moments, kind: Kind) -> tuple[Array, Array]:
    """Each mean's shift from its origin, and the variances. An empty component has zeros."""
    xp, (mass, first, second) = ops.xp, moments
    divisor = xp.where(mass > 0, mass, xp.inf)[:, None]
    shifts, raw = first / divisor, diagonals(ops, second)
    moved = first * shifts
    if kind == "tied":
        moved, divisor = xp.sum(moved, axis=0), xp.sum(mass)
    # What is left where half the digits have cancelled is rounding, and may be negative.
    is_lost = raw - moved < xp.finfo(ops.wide).eps ** 0.5 * raw
    return shifts, xp.where(is_lost, 0.0, (raw - moved) / divisor)


def _matrices(
    ops: Backend, moments: Moments, shifts: Array, varies: Array, diagonal: Array
) -> Array:
    """Covariances with the given diagonal. A feature that does not vary is independent."""
    xp, (mass, first, second) = ops.xp, moments
    if second.shape[0] < mass.shape[0]:
        scatter, mass = (first.T @ shifts)[None, ...], xp.sum(mass, keepdims=True)
    else:
        scatter = first[:, :, None] * shifts[:, None, :]
    scatter -= second  # in place, since these may be large
    scatter *= xp.where(varies, -1 / mass[:, None], 0.0)[:, :, None]
    scatter *= ops.cast(varies, ops.wide)[:, None, :]
    return xp.where(ops.identity(shifts.shape[1]) > 0, diagonal[:, :, None], scatter)


def _floors(ops: Backend, weights: Array, means: Array, shifts: Array, variances: Array) -> Array:
    """(d,) positive variances that follow each column's scale; a constant one borrows theirs."""
    xp, eps = ops.xp, ops.xp.finfo(ops.wide).eps
    weights = weights[:, None]
    apart = means - xp.sum(weights * means, axis=0)
    within = xp.sum(weights * variances, axis=0)
    across = within + xp.sum(weights * apart * apart, axis=0)
    rounding = eps * xp.sum(weights * (xp.abs(means) + xp.abs(shifts)), axis=0)
    varies = (within > 0) | (xp.sqrt(across) > 4 * rounding)
    typical = xp.mean(xp.where(varies, across, 0.0))
    borrowed = _FLOOR_WITHIN * xp.where(typical > 0, typical, 1.0)
    return xp.where(varies, _FLOOR_WITHIN * within + _FLOOR_ACROSS * across, borrowed)


@step
def robust_spreads(ops: Backend, sample: Array) -> Array:
    """(d,) each column's range if all gaps between its values were the median one; inf if none."""
    xp, ordered = ops.xp, ops.xp.sort(ops.cast(sample, ops.wide), axis=0)
    gaps = xp.concat([ordered[1:, :], ordered[-1:, :]]) - ordered
    counts = xp.count_nonzero(gaps, axis=0)
    gaps = xp.sort(xp.where(gaps > 0, gaps, xp.inf), axis=0)
    medians = xp.take_along_axis(gaps, xp.maximum(counts - 1, 0)[None, :] // 2, axis=0)[0, :]
    return medians * ops.cast(xp.maximum(counts, 1), ops.wide)
