"""Where EM starts. Random numbers are drawn on the host, in scikit-learn's order."""

from typing import NamedTuple, Self

import numpy as np

from tenalgos.algorithms import covariance
from tenalgos.algorithms.covariance import Kind, kernel_shape
from tenalgos.algorithms.kmeans.lloyd import assign, lloyd
from tenalgos.algorithms.kmeans.starts import plus_plus, random_rows
from tenalgos.algorithms.mixture.em import Problem
from tenalgos.algorithms.mixture.maximize import Estimate, Mixture
from tenalgos.core import checks
from tenalgos.core.backend import Array, Backend, HostArray, add, step, tiles
from tenalgos.core.block import Block
from tenalgos.core.checks import Random
from tenalgos.core.transfer import move
from tenalgos.kernels.clusters import row_weights
from tenalgos.kernels.gaussian import Moments, moments_of, rows_per_tile


def _from_kmeans(problem: Problem, random: Random) -> Estimate:
    """One component for each cluster of k-means with its defaults."""
    rows, weights, ops = problem.rows, problem.weights, problem.rows.ops
    seeds = plus_plus(rows, weights, problem.k, random, verbose=False)
    centers = lloyd(rows, weights, seeds, max_iter=300, tol=1e-4, verbose=False).centers
    # Under equal Gaussians as narrow as this, each row belongs wholly to its nearest centre.
    spikes = _spikes(ops, centers, problem.spreads, rows.largest or 1.0, kind=problem.kind)
    return problem.iterate(Estimate(spikes, 0.0, suits_float32=False))[1]


def _from_random_shares(problem: Problem, random: Random) -> Estimate:
    """Each row is shared out among the components at random."""
    rows, k = problem.rows, problem.k
    origins = _overall_mean(problem)
    shape = kernel_shape(problem.kind, k, rows.n_features)

    # Workers cannot share one stream of numbers, so there each block gets its own.
    seed = random.bytes(16) if rows.is_remote else None

    def of_block(ops: Backend, block: Block, weights: Array | None) -> Moments:
        stream = random if seed is None else np.random.default_rng([*seed, block.start])
        total, left = None, block.length
        arrays = block.values, row_weights(ops, block, weights)
        for values, weights in tiles(rows_per_tile(ops, origins, shape), arrays):
            draws, n_real = np.ones((values.shape[0], k)), max(min(values.shape[0], left), 0)
            draws[:n_real], left = stream.uniform(size=(n_real, k)), left - n_real
            draws = move(ops, draws, ops.wide)
            moments = _shared_out(ops, values, weights, draws, origins, shape=shape)
            total = moments if total is None else add(total, moments)
        return total  # type: ignore[return-value]

    return problem.maximize(rows.reduce(of_block, problem.weights), origins, _no_rescues(problem))


def _from_random_rows(problem: Problem, random: Random) -> Estimate:
    rows, k = problem.rows, problem.k
    if problem.weights is None:
        return _on_rows(problem, rows.take(random.choice(rows.n_rows, size=k, replace=False)))
    return _on_rows(problem, random_rows(rows, problem.weights, k, random, verbose=False))


def _from_plus_plus(problem: Problem, random: Random) -> Estimate:
    seeds = plus_plus(problem.rows, problem.weights, problem.k, random, verbose=False)
    return _on_rows(problem, seeds)


STARTS = {
    "kmeans": _from_kmeans,
    "k-means++": _from_plus_plus,
    "random": _from_random_shares,
    "random_from_data": _from_random_rows,
}


def _on_rows(problem: Problem, chosen: Array) -> Estimate:
    """One component on each of the chosen rows, with nothing but the ridge for covariance."""
    ops, (k, d) = problem.rows.ops, chosen.shape
    zeros = (ops.full(shape, 0, ops.wide) for shape in ((k, d), kernel_shape(problem.kind, k, d)))
    start = problem.maximize(
        Moments(ops.full((k,), 1, ops.wide), *zeros), chosen, _no_rescues(problem)
    )
    # Having no spread is the nature of this start, and no collapse.
    return start._replace(mixture=start.mixture._replace(rescues=_no_rescues(problem)))


def _no_rescues(problem: Problem) -> Array:
    ops = problem.rows.ops
    return ops.full(kernel_shape(problem.kind, problem.k, 1)[:1], 0, ops.wide)


def _overall_mean(problem: Problem) -> Array:
    """(k, d) copies of it."""
    rows, ops = problem.rows, problem.rows.ops
    first = rows.take(np.zeros(1, np.int64))
    weight, residual, _ = assign(rows, problem.weights, first).totals
    mean = ops.cast(first, ops.wide) + residual / weight
    return ops.xp.broadcast_to(mean, (problem.k, rows.n_features))


@step
def _spikes(ops: Backend, centers: Array, spreads: Array, largest: float, *, kind: Kind) -> Mixture:
    k, d = centers.shape
    sharpness = 1 / ops.xp.finfo(ops.wide).eps / ops.xp.minimum(ops.xp.min(spreads), largest)
    shape = kernel_shape(kind, k, d)
    factors = ops.full(shape, 1, ops.wide) * sharpness * (ops.identity(d) if len(shape) == 3 else 1)
    weights, rescues = ops.full((k,), 1, ops.wide), ops.full(shape[:1], 0, ops.wide)
    return Mixture(weights, ops.cast(centers, ops.wide), None, factors, rescues)


@step
def _shared_out(
    ops: Backend,
    values: Array,
    weights: Array,
    draws: Array,
    origins: Array,
    *,
    shape: tuple[int, ...],
) -> Moments:
    shares = draws * (weights / ops.xp.sum(draws, axis=1))[:, None]
    return moments_of(ops, values, shares, origins, shape)


class Given(NamedTuple):
    """The parts of a mixture that the caller supplies, checked and on the host; None for others."""

    weights: HostArray | None
    means: HostArray | None
    covariances: HostArray | None
    factors: HostArray | None

    @property
    def is_whole(self) -> bool:
        return all(part is not None for part in self)

    @classmethod
    def checked(cls, problem: Problem, weights: object, means: object, precisions: object) -> Self:
        k, d, kind = problem.k, problem.rows.n_features, problem.kind
        given = cls(None, None, None, None)
        if weights is not None:
            shares = checks.as_shares(weights, "weights_init", k, "n_components,")
            given = given._replace(weights=shares)
        if means is not None:
            means = checks.as_parameter(means, "means_init", (k, d), "n_components, n_features")
            checks.check_magnitude(np.abs(means).max(), "means_init", may_be_tiny=True)
            given = given._replace(means=means)
        if precisions is not None:
            shape, axes = covariance.public_shape(kind, k, d), covariance.AXES[kind]
            precisions = checks.as_parameter(precisions, "precisions_init", shape, axes)
            covariances, factors = _inverted(covariance.for_kernels(precisions, kind, d))
            given = given._replace(covariances=covariances, factors=factors)
        return given


def _inverted(precisions: HostArray) -> tuple[HostArray, HostArray]:
    """The covariances and factors of precisions."""
    if precisions.ndim == 2:
        if precisions.min() <= 0:
            raise ValueError(f"precisions_init must be positive, but has {precisions.min():g}.")
        return 1 / precisions, np.sqrt(precisions)
    try:
        factors = covariance.upper_factors(precisions)
    except np.linalg.LinAlgError:
        factors = None
    if factors is None or not covariance.are_symmetric(np, precisions):
        raise ValueError("precisions_init must be symmetric and positive-definite.")
    roots = np.linalg.inv(factors)
    return roots.mT @ roots, factors


def start_from(problem: Problem, given: Given, method: str, random: Random) -> Estimate:
    """The given parts of a mixture, and the rest by the named method."""
    ops = problem.rows.ops
    parts = {n: move(ops, a, ops.wide) for n, a in given._asdict().items() if a is not None}
    if given.is_whole:
        return Estimate(Mixture(**parts, rescues=_no_rescues(problem)), 0.0, suits_float32=True)
    start = STARTS[method](problem, random)
    return start._replace(mixture=start.mixture._replace(**parts))
