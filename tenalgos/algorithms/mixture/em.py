"""Expectation-maximisation (Dempster, Laird and Rubin, 1977), with scikit-learn's stopping rule."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from tenalgos.algorithms.covariance import Kind, gaussians_of
from tenalgos.algorithms.mixture.maximize import Estimate, Mixture, maximize
from tenalgos.core.backend import Array, Backend, DType, step
from tenalgos.core.progress import Progress
from tenalgos.core.source import MatrixSource, PerBlock
from tenalgos.kernels.gaussian import Gaussians, Moments, em_statistics

_MOST_DRIFT = 1e4  # past this, moments about the old means lose too many digits
_NARROW_LIKELIHOOD = -1e20  # under this, a squared distance may have overflowed float32


class Run(NamedTuple):
    mixture: Mixture
    likelihoods: list[float]  # the mean log-likelihood that each iteration started from
    converged: bool

    @property
    def likelihood(self) -> float:
        return self.likelihoods[-1] if self.likelihoods else -math.inf


@dataclass(frozen=True)
class Problem:
    """The data and the model to fit to it."""

    rows: MatrixSource
    weights: PerBlock | None
    spreads: Array
    k: int
    kind: Kind
    ridge: float | None  # None for the automatic one

    def run(
        self, start: Estimate, previous: float, max_iter: int, tol: float, progress: Progress
    ) -> Run:
        """Iterate until the mean log-likelihood changes by less than `tol` from the `previous`."""
        current, likelihoods, converged = start, list[float](), False
        while len(likelihoods) < max_iter and not converged:
            likelihood, current = self.iterate(current)
            converged, previous = abs(likelihood - previous) < tol, likelihood
            likelihoods.append(likelihood)
            progress.advance()
        return Run(current.mixture, likelihoods, converged)

    def iterate(self, current: Estimate) -> tuple[float, Estimate]:
        """The mean log-likelihood of a mixture, and the next mixture.

        float32 rows are tried in float32. A pass that turns out to have lost too many digits is
        made again: in the wide type, and then about the new means.
        """
        wide, mixture = self.rows.ops.wide, current.mixture
        if current.suits_float32 and self.rows.dtype != wide:
            likelihood, following = self._pass(mixture, mixture.means, self.rows.dtype)
            if following.suits_float32 and likelihood > _NARROW_LIKELIHOOD:
                return likelihood, following
        likelihood, following = self._pass(mixture, mixture.means, wide)
        if following.drift > _MOST_DRIFT:
            likelihood, following = self._pass(mixture, following.mixture.means, wide)
        if following.drift == math.inf:
            raise ValueError("The variances of X are beyond what this device can hold; rescale X.")
        return likelihood, following

    def maximize(self, moments: Moments, origins: Array, rescues: Array) -> Estimate:
        return maximize(
            self.rows.ops, moments, origins, rescues, self.spreads, self.kind, self.ridge
        )

    def _pass(self, mixture: Mixture, origins: Array, dtype: DType) -> tuple[float, Estimate]:
        ops = self.rows.ops
        gaussians, origins, highest = _in_type(ops, mixture, origins, dtype=dtype)
        likelihood, moments = self.rows.reduce(
            lambda ops, b, weights: em_statistics(ops, b, weights, gaussians, origins), self.weights
        )
        mean = float(_mean_likelihood(ops, likelihood, moments.mass, highest))
        return mean, self.maximize(moments, origins, mixture.rescues)


@step
def _in_type(
    ops: Backend, mixture: Mixture, origins: Array, *, dtype: DType
) -> tuple[Gaussians, Array, Array]:
    """The kernel's arguments. Offsets are taken from the highest, which holds the data's units."""
    means, factors, offsets, *_ = gaussians_of(ops, mixture.weights, mixture.means, mixture.factors)
    highest = ops.xp.max(offsets)
    gaussians = Gaussians(
        *(ops.cast(array, dtype) for array in (means, factors, offsets - highest))
    )
    return gaussians, ops.cast(origins, dtype), highest


@step
def _mean_likelihood(ops: Backend, total: Array, mass: Array, highest: Array) -> Array:
    return total / ops.xp.sum(mass) + highest
