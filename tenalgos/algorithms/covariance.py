"""The four kinds of covariance, and their shapes for users and for kernels."""

from typing import Any, Literal, get_args

import numpy as np

from tenalgos.core.backend import Array, Backend, HostArray, step
from tenalgos.kernels.gaussian import Gaussians, log_heights, precision_factors

type Kind = Literal["full", "tied", "diag", "spherical"]
KINDS: tuple[Kind, ...] = get_args(Kind.__value__)
AXES = {
    "full": "n_components, n_features, n_features",
    "tied": "n_features, n_features",
    "diag": "n_components, n_features",
    "spherical": "n_components,",
}


def public_shape(kind: Kind, k: int, d: int) -> tuple[int, ...]:
    return {"full": (k, d, d), "tied": (d, d), "diag": (k, d), "spherical": (k,)}[kind]


def kernel_shape(kind: Kind, k: int, d: int) -> tuple[int, ...]:
    return {"full": (k, d, d), "tied": (1, d, d)}.get(kind, (k, d))


def for_kernels(public: HostArray, kind: Kind, d: int) -> HostArray:
    if kind == "spherical":
        return np.repeat(public[:, None], d, axis=1)
    return public[None] if kind == "tied" else public


def for_users(array: Array, kind: Kind) -> Array:
    return array[0, ...] if kind == "tied" else array[:, 0] if kind == "spherical" else array


def n_free_numbers(kind: Kind, k: int, d: int) -> int:
    triangle = d * (d + 1) // 2
    return {"full": k * triangle, "tied": triangle, "diag": k * d, "spherical": k}[kind]


def diagonals(ops: Backend, array: Array) -> Array:
    """(m, d), of matrices or of what are diagonals already."""
    return ops.xp.linalg.diagonal(array) if array.ndim == 3 else array


def factors_of(ops: Backend, covariances: Array) -> Array:
    return (
        precision_factors(ops, covariances)
        if covariances.ndim == 3
        else 1 / ops.xp.sqrt(covariances)
    )


def inflation(ops: Backend, covariances: Array, factors: Array) -> Array:
    """(m,) the largest variance inflation factor of each; infinite if not positive definite.

    It is 1 for independent features, whatever their units, and says how much rounding can grow.
    """
    xp = ops.xp
    precisions = xp.vecdot(factors, factors) if factors.ndim == 3 else factors * factors
    each = precisions * diagonals(ops, covariances)
    return xp.max(xp.where(xp.isnan(each), xp.inf, each), axis=1)


def is_singular(ops: Backend, inflations: Array) -> Array:
    """Whether nothing but rounding, if anything, keeps each covariance positive definite."""
    return inflations > 1 / (64 * float(ops.xp.finfo(ops.wide).eps))


def are_symmetric(xp: Any, matrices: Array) -> bool:
    """To within what float32, or an inversion in float64, may leave."""
    scales = xp.sqrt(xp.abs(xp.linalg.diagonal(matrices)))
    return bool(
        xp.all(xp.abs(matrices - matrices.mT) <= 1e-4 * scales[:, :, None] * scales[:, None, :])
    )


def upper_factors(precisions: HostArray) -> HostArray:
    """Cholesky's factor is lower; that of the matrix in reverse order, reversed, is upper."""
    return np.linalg.cholesky(precisions[:, ::-1, ::-1])[:, ::-1, ::-1]


@step
def gaussians_of(ops: Backend, weights: Array, means: Array, factors: Array) -> Gaussians:
    heights = ops.xp.sum(log_heights(ops, diagonals(ops, factors)), axis=1)
    return Gaussians(means, factors, ops.xp.log(weights) + heights)
