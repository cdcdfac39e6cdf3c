"""Gaussian naive Bayes: a diagonal mixture whose components are the known classes."""

from typing import Any, NamedTuple

import numpy as np

from tenalgos.algorithms.covariance import gaussians_of
from tenalgos.algorithms.naive_bayes.base import Batch, NaiveBayes
from tenalgos.algorithms.scoring import bytes_per_row
from tenalgos.core import checks
from tenalgos.core.backend import Array, Backend, HostArray, leafwise
from tenalgos.core.block import Block
from tenalgos.core.cluster.source import rows_of
from tenalgos.core.estimator import Call
from tenalgos.core.rows import Rows
from tenalgos.core.selection import BackendLike
from tenalgos.core.source import MatrixSource
from tenalgos.core.survey import survey
from tenalgos.core.transfer import move, to_host
from tenalgos.kernels.classes import class_moments
from tenalgos.kernels.gaussian import Gaussians, gaussian_scores, log_heights
from tenalgos.kernels.posterior import Report

_EPS = np.finfo(np.float64).eps
_MOST_CANCELLED = {64: 1e5, 32: 10.0}  # squared shift over variance, by the bits of the sums
# Smoothing follows a column's variance up to this many times a class's own, so that it does
# not swamp a class for being far from the rest, or for their outliers.
_MOST_SEPARATION = 1e6
_MOST_PASSES = 24  # each gains at least half the digits, so these span all magnitudes


class GaussianNB(NaiveBayes):
    """Naive Bayes for real-valued features, with scikit-learn's interface. NaN is a missing value.

    Args:
        priors: The probability of each class. By default, its share of the rows.
        var_smoothing: The share of each column's own variance to add to its classes' variances.
        backend: Where to compute, such as "numpy", "cupy:1" or "jax".

    Attributes:
        theta_, var_: (classes, d) means and variances. A constant column has variance 0, and plays
            no part in predictions.
        epsilon_: (d,) what smoothing added.
        classes_, class_count_, class_prior_: (classes,).

    >>> GaussianNB().fit([[1], [2], [8], [9]], ["lo", "lo", "hi", "hi"]).predict([[3]]).tolist()
    ['lo']
    """

    def __init__(
        self, *, priors: Any = None, var_smoothing: float = 1e-9, backend: BackendLike = None
    ) -> None:
        self.priors = priors
        self.var_smoothing = var_smoothing
        self.backend = backend

    def _learn(self, call: Call, batch: Batch) -> None:
        smoothing = checks.check_amount(self.var_smoothing, "var_smoothing")
        priors = self._priors(self.priors)
        spread = _Spread.of(rows_of(call.ops, call.X, once=True, unchecked=True), batch)
        self._spread: _Spread = spread if batch.is_first else self._spread.joined(spread)
        means, variances, added = self._spread.smoothed(smoothing)
        fits_float32 = np.all((variances == 0) | ((variances > 1e-37) & (variances < 1e37)))
        receive = (call.home if fits_float32 else call.home.widened()).receive
        self.theta_, self.var_, self.epsilon_, self.class_prior_ = map(
            receive, (means, variances, added, priors)
        )

    def _scores(self, call: Call, report: Report) -> Array:
        ops = call.ops
        gaussians = self._on_device(ops, "class_prior_ theta_ var_", lambda *a: _gaussians(ops, *a))
        complete = gaussians._replace(heights=None)
        row_bytes = bytes_per_row(report, call.X.shape[0], len(self._classes))
        rows = Rows(ops, call.X, result_bytes=row_bytes, once=True, unchecked=True)

        def of_block(ops: Backend, block: Block) -> Array:
            result = gaussian_scores(ops, block, complete, report=report, dtype=ops.wide)
            if survey(ops, block).has_missing:
                return gaussian_scores(ops, block, gaussians, report=report, dtype=ops.wide)
            return result

        return rows.collect(call.home, of_block)


def _gaussians(ops: Backend, *attributes: Array) -> Gaussians:
    priors, means, variances = (to_host(array).astype(np.float64) for array in attributes)
    factors = np.where(variances > 0, 1 / np.sqrt(variances), 0)
    gaussians = gaussians_of(ops, *(move(ops, a, ops.wide) for a in (priors, means, factors)))
    return gaussians._replace(heights=log_heights(ops, gaussians.factors))


class _Spread(NamedTuple):
    """(k, d) statistics of the cells that are not missing, on the host."""

    weight: HostArray
    mean: HostArray
    variance: HostArray

    @classmethod
    def of(cls, rows: MatrixSource, batch: Batch) -> "_Spread":
        """One pass about the first row; while that cancels too much, more about the means."""
        ops, state = rows.ops, batch.by_block(rows)

        def about(origins: HostArray) -> tuple[_Spread, bool]:
            on_device = move(ops, origins, ops.wide)

            def of_block(ops: Backend, block: Block, *state: Array) -> tuple[Any, list[float]]:
                moments = class_moments(ops, block, state[0], state[1], on_device)
                on_host = leafwise(lambda a: ops.to_host(a).astype(np.float64), moments)
                return on_host, [survey(ops, block).largest]  # adding lists joins them

            (weight, first, second), magnitudes = rows.reduce(of_block, *state)
            checks.check_magnitude(max(magnitudes), "X")
            shift, square = _over(first, weight), _over(second, weight)
            variance, limits = square - shift * shift, ops.xp.finfo(ops.wide)
            has_cancelled = bool((shift * shift > _MOST_CANCELLED[limits.bits] * variance).any())
            variance[variance < limits.eps**0.5 * square] = 0  # it is rounding
            return cls(batch.unit * weight, ops.to_host(on_device) + shift, variance), has_cancelled

        first_row = np.nan_to_num(ops.to_host(rows.take(np.zeros(1, np.int64))))
        spread, has_cancelled = about(np.repeat(first_row, len(batch.classes), axis=0))
        for _ in range(_MOST_PASSES):
            if not has_cancelled:
                break
            before, (spread, has_cancelled) = spread.mean, about(spread.mean)
            has_cancelled &= not np.array_equal(before, spread.mean)
        if not np.isfinite(spread.variance).all():
            raise ValueError("The variances of X are beyond what this device can hold; rescale X.")
        return spread

    def joined(self, other: "_Spread") -> "_Spread":
        """Those of both sets of rows together (Chan, Golub and LeVeque, 1979)."""
        weight, gap = self.weight + other.weight, other.mean - self.mean
        mine, theirs = _over(self.weight, weight), _over(other.weight, weight)
        mean = np.where(mine > theirs, self.mean + theirs * gap, other.mean - mine * gap)
        variance = mine * self.variance + theirs * other.variance + (mine * gap) * (theirs * gap)
        return _Spread(weight, mean, variance)

    def smoothed(self, share: float) -> tuple[HostArray, HostArray, HostArray]:
        """Means, variances and what was added. A class with no values gets its column's."""
        shares, seen = _over(self.weight, self.weight.sum(axis=0)), self.weight > 0
        # About one class's mean, so that a constant column has a variance of exactly 0.
        anchor = np.take_along_axis(self.mean, shares.argmax(axis=0)[None], axis=0)[0]
        center = anchor + (shares * (self.mean - anchor)).sum(axis=0)
        within = (shares * self.variance).sum(axis=0)
        across = within + (shares * (self.mean - center) ** 2).sum(axis=0)
        added = share * np.where(within > 0, np.minimum(across, _MOST_SEPARATION * within), across)
        variance = np.where(seen, self.variance, across)
        variance += np.where(
            variance > 0, np.minimum(added, share * _MOST_SEPARATION * variance), added
        )
        # With no smoothing, a class that is constant in a column that is not still needs a width.
        return (
            np.where(seen, self.mean, center),
            np.where(variance > 0, variance, _EPS * across),
            added,
        )


def _over(numerator: HostArray, denominator: HostArray) -> HostArray:
    return numerator / np.where(denominator > 0, denominator, np.inf)
