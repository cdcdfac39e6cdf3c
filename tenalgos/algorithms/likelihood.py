"""The log density of rows under Gaussians."""

import math
from collections.abc import Iterator
from typing import Any, cast

import numpy as np

from tenalgos.algorithms import covariance
from tenalgos.algorithms.batches import as_batch, batch_shape, members, stacked
from tenalgos.algorithms.covariance import KINDS, Kind
from tenalgos.algorithms.scoring import bytes_per_row
from tenalgos.core import checks
from tenalgos.core.backend import Array, Backend, DType, HostArray, step, tiles
from tenalgos.core.estimator import Call
from tenalgos.core.matrix import Matrix, slice_rows
from tenalgos.core.rows import Rows
from tenalgos.core.selection import BackendLike, backend_holding, get_backend
from tenalgos.core.transfer import Home, move
from tenalgos.kernels.gaussian import Gaussians, gaussian_scores, log_joint

_SMALL_PROBLEM = 2**14  # n k d; below this, problems of a batch share one array operation
_OWN_AXES = {"full": 3, "tied": 2, "diag": 2, "spherical": 1}


def gaussian_log_likelihood(
    X: Any,
    means: Any,
    covariances: Any,
    *,
    covariance_type: str | None = None,
    backend: BackendLike = None,
) -> Array:
    """The log density of each row of X under each Gaussian, with no loss to cancellation.

    Args:
        X: (..., n, d). Leading axes are a batch, and broadcast among the three inputs.
        means: (..., k, d).
        covariances: (..., k, d, d) if "full", (..., d, d) if "tied", (..., k, d) if "diag" and
            (..., k) if "spherical".
        covariance_type: By default "full" if `covariances` has more axes than `means`, "diag" if
            as many and "spherical" if fewer.

    Returns:
        (..., n, k) in the array type of X; float32 if X is, else float64.

    >>> gaussian_log_likelihood([[0.0]], [[0.0], [1.0]], [1.0, 1.0]).round(3)
    array([[-0.919, -1.419]])
    """
    batches = as_batch(X, "X")
    ops, home = get_backend(backend, X), Home.of(X)
    means = checks.as_numbers(means, "means")
    covariances = checks.as_numbers(covariances, "covariances")
    n, d = batches.shape[-2:]
    kind = _checked_kind(covariance_type, tuple(means.shape), tuple(covariances.shape), d)
    k = means.shape[-2]
    axes = (batches.shape[:-2], means.shape[:-2], covariances.shape[: -_OWN_AXES[kind]])
    batch = batch_shape(**dict(zip(("X", "means", "covariances"), axes, strict=True)))
    n_problems = math.prod(batch)
    bytes_per_row("joint", n_problems * n, k)
    with home.ops.scope(), backend_holding(means).scope(), ops.scope():
        matrix, model = stacked(batches, "X"), _checked_gaussians(ops, means, covariances, kind)
        which = [members(tuple(each), batch) for each in axes]
        if model.means.shape[0] == model.factors.shape[0] == 1:  # then it is all one problem
            flat = _densities(ops, home, matrix, _member(ops, model, 0, 0))
        else:
            parts = _one_by_one if n * k * d > _SMALL_PROBLEM else _many_at_once
            flat = home.assemble(parts(Call(ops, matrix, home), n, model, which), n_problems * n)
        return home.ops.xp.reshape(flat, (*batch, n, k)) if batch else flat


def _checked_kind(
    given: str | None, means: tuple[int, ...], covariances: tuple[int, ...], d: int
) -> Kind:
    if len(means) < 2 or means[-1] != d or 0 in means:
        raise ValueError(f"The shape of means is {means}; for this X it must be (..., k, {d}).")
    if given is None:
        extra = len(covariances) - len(means)
        given = "full" if extra > 0 else "diag" if extra == 0 else "spherical"
    kind = cast(Kind, checks.check_choice(given, "covariance_type", KINDS))
    wanted = covariance.public_shape(kind, means[-2], d)
    if covariances[-len(wanted) :] != wanted or 0 in covariances:
        raise ValueError(
            f"The shape of covariances is {covariances}; for covariance_type={kind!r} it must end "
            f"in ({covariance.AXES[kind]}) = {wanted}. If another type was meant, name it."
        )
    return kind


def _checked_gaussians(ops: Backend, means: Array, covariances: Array, kind: Kind) -> Gaussians:
    """With one leading axis each: of the batch of means, or else of that of covariances."""
    xp, (k, d) = ops.xp, means.shape[-2:]
    means = xp.reshape(move(ops, means, ops.wide), (-1, k, d))
    if not xp.all(xp.abs(means) <= min(checks.LARGEST_MAGNITUDE, xp.finfo(ops.wide).max)):
        raise ValueError("means contains NaN, infinity or a magnitude above 1e140; correct it.")
    own = {"diag": (d,), "spherical": (1,)}.get(kind, (d, d))
    covariances = xp.reshape(move(ops, covariances, ops.wide), (-1, *own))
    factors, offsets, is_singular = _factored(ops, covariances, d=d)
    if xp.any(is_singular):
        first = int(xp.argmax(ops.cast(is_singular, xp.int32)))
        raise ValueError(
            f"Covariance {first}, counting through any batch, is not finite and positive definite; "
            "correct it, or add a ridge to its diagonal."
        )
    if len(own) == 2 and not covariance.are_symmetric(xp, covariances):
        raise ValueError(
            "covariances must be symmetric; check covariance_type and the axes' order."
        )
    shape = covariance.kernel_shape(kind, k, d)
    offsets = xp.reshape(offsets, (-1, shape[0]))
    offsets = xp.broadcast_to(offsets, (offsets.shape[0], k))
    return Gaussians(means, xp.reshape(factors, (-1, *shape)), offsets)


@step
def _factored(ops: Backend, covariances: Array, *, d: int) -> tuple[Array, Array, Array]:
    xp = ops.xp
    covariances = xp.broadcast_to(covariances, (*covariances.shape[:-1], d))
    factors = covariance.factors_of(ops, covariances)
    offsets = covariance.gaussians_of(ops, ops.full((), 1, ops.wide), None, factors).offsets
    return (
        factors,
        offsets,
        covariance.is_singular(ops, covariance.inflation(ops, covariances, factors)),
    )


@step
def _member(ops: Backend, model: Gaussians, of_means: int, of_covariances: int) -> Gaussians:
    means, factors, offsets, *_ = model
    return Gaussians(
        means[of_means, ...], factors[of_covariances, ...], offsets[of_covariances, ...]
    )


def _one_by_one(call: Call, n: int, model: Gaussians, which: list[HostArray]) -> Iterator[Array]:
    """The densities of each problem. `which` has its members of X, means and covariances."""
    ops, matrix, home = call
    for i, j, m in zip(*(numbers.tolist() for numbers in which), strict=True):
        yield _densities(ops, home, slice_rows(matrix, i * n, i * n + n), _member(ops, model, j, m))


def _many_at_once(call: Call, n: int, model: Gaussians, which: list[HostArray]) -> Iterator[Array]:
    ops, (k, d) = call.ops, model.means.shape[1:]
    rows = Rows(ops, call.X, once=True)
    for i, j, m in tiles(ops.tile_rows(8 * k * d * max(n, d)), which):
        values = rows.take((i[:, None] * n + np.arange(n)).ravel())
        of_means, of_covariances = move(ops, j, ops.index), move(ops, m, ops.index)
        yield _together(ops, values, model, of_means, of_covariances, dtype=rows.dtype)


def _densities(ops: Backend, home: Home, matrix: Matrix, gaussians: Gaussians) -> Array:
    rows = Rows(ops, matrix, result_bytes=8 * gaussians.means.shape[0], once=True)
    return rows.collect(
        home, lambda ops, b: gaussian_scores(ops, b, gaussians, report="joint", dtype=rows.dtype)
    )


@step
def _together(
    ops: Backend,
    values: Array,
    model: Gaussians,
    of_means: Array,
    of_covariances: Array,
    *,
    dtype: DType,
) -> Array:
    xp, (k, d) = ops.xp, model.means.shape[1:]
    factors, offsets = (xp.take(array, of_covariances, axis=0) for array in model[1:3])
    gaussians = Gaussians(xp.take(model.means, of_means, axis=0), factors, offsets)
    joint = log_joint(ops, xp.reshape(values, (of_means.shape[0], -1, d)), gaussians)
    return xp.reshape(ops.cast(joint, dtype), (-1, k))
