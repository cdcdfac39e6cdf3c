"""The `GaussianMixture` estimator."""

import math
import warnings
from typing import Any, Self, cast

import numpy as np
from scipy.linalg import solve_triangular
from sklearn.base import DensityMixin
from sklearn.exceptions import ConvergenceWarning

from tenalgos.algorithms import covariance
from tenalgos.algorithms.covariance import KINDS, Kind
from tenalgos.algorithms.kmeans.starts import evenly_spaced_rows
from tenalgos.algorithms.mixture.em import Problem, Run
from tenalgos.algorithms.mixture.maximize import Estimate, Mixture, robust_spreads
from tenalgos.algorithms.mixture.starts import STARTS, Given, start_from
from tenalgos.algorithms.scoring import bytes_per_row
from tenalgos.core import checks
from tenalgos.core.backend import Array, Backend, HostArray, step
from tenalgos.core.block import Block
from tenalgos.core.cluster.partitions import from_parts
from tenalgos.core.cluster.source import rows_of
from tenalgos.core.estimator import Call, Estimator, by_partition
from tenalgos.core.matrix import Matrix
from tenalgos.core.memory import Scratch, check_result_fits
from tenalgos.core.progress import Progress
from tenalgos.core.rows import Rows
from tenalgos.core.selection import BackendLike
from tenalgos.core.transfer import Home, move, to_host
from tenalgos.core.weights import as_sample_weight, in_units
from tenalgos.kernels.clusters import row_weights
from tenalgos.kernels.gaussian import Gaussians, gaussian_scores
from tenalgos.kernels.posterior import Report

_EQUAL_LIKELIHOOD = 1e-9  # of starts that reach one mixture, the first is kept on any backend
_COPIES = 12  # of the covariances, that an M step holds at once
_FLOAT32_RANGE = 1e37
_SAMPLED_ROWS = 256


class GaussianMixture(DensityMixin, Estimator):  # type: ignore[misc]
    """A mixture of Gaussians fitted by EM, with scikit-learn's interface.

    Args:
        n_components: The number of Gaussians, k.
        covariance_type: "full", "tied", "diag" or "spherical".
        tol: Stop once the mean log-likelihood changes by less than this.
        reg_covar: "auto" for a ridge that follows the data's scale, or a number to add to every
            variance.
        max_iter: The most iterations from one start. With 0, the model is the start.
        n_init: How many starts to try.
        init_params: "kmeans", "k-means++", "random" or "random_from_data".
        weights_init, means_init, precisions_init: These replace their parts of the start.
        random_state: A seed, `RandomState` or `Generator`, for the start and for `sample`.
        warm_start: Start each later fit from the last one's result.
        verbose: Show a progress bar even on a short fit, or outside a terminal.
        verbose_interval: Accepted and without effect: the bar moves with every iteration.
        backend: Where to compute, such as "numpy", "cupy:1" or "jax".

    Attributes:
        weights_, means_: (k,) and (k, d).
        covariances_, precisions_, precisions_cholesky_: (k, d, d) if full, (d, d) if tied,
            (k, d) if diagonal and (k,) if spherical.
        lower_bounds_: The mean log-likelihood that each iteration of the best start began with.
        lower_bound_, n_iter_: The last of those, and their number.
        converged_: False if `max_iter` ended the best start.
        n_rescued_: How many covariances needed more ridge than `reg_covar` to stay definite.

    >>> GaussianMixture(2, random_state=0).fit([[0], [2], [100], [102]]).means_.ravel()
    array([101.,   1.])
    """

    def __init__(
        self,
        n_components: int = 1,
        *,
        covariance_type: str = "full",
        tol: float = 1e-3,
        reg_covar: float | str = "auto",
        max_iter: int = 100,
        n_init: int = 1,
        init_params: str = "kmeans",
        weights_init: Any = None,
        means_init: Any = None,
        precisions_init: Any = None,
        random_state: int | checks.Random | None = None,
        warm_start: bool = False,
        verbose: int = 0,
        verbose_interval: int = 10,
        backend: BackendLike = None,
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.tol = tol
        self.reg_covar = reg_covar
        self.max_iter = max_iter
        self.n_init = n_init
        self.init_params = init_params
        self.weights_init = weights_init
        self.means_init = means_init
        self.precisions_init = precisions_init
        self.random_state = random_state
        self.warm_start = warm_start
        self.verbose = verbose
        self.verbose_interval = verbose_interval
        self.backend = backend

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit to the (n, d) rows of X. A row of weight 2 counts as two rows; y is ignored."""
        resumes = checks.check_flag(self.warm_start, "warm_start") and hasattr(self, "converged_")
        with self._fitting(X, reset=not resumes) as call:
            problem = self._problem(call, sample_weight)
            self._keep(call, problem, self._best_of_starts(problem, resumes))
        if self.n_rescued_:
            warnings.warn(
                f"{self.n_rescued_} covariance(s) became singular under reg_covar="
                f"{self.reg_covar!r} and were given a larger ridge; lower n_components, or drop "
                "constant and dependent columns.",
                ConvergenceWarning,
                stacklevel=2,
            )
        if self.n_iter_ and not self.converged_:
            warnings.warn(
                f"The best start did not converge in {self.n_iter_} iterations; "
                "raise max_iter or tol.",
                ConvergenceWarning,
                stacklevel=2,
            )
        return self

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """Fit, and return the most probable component of each row."""
        return self.fit(X, sample_weight=sample_weight).predict(X)

    @by_partition
    def predict(self, X: Any) -> Array:
        """(n,) the most probable component of each row; of equals, the first."""
        return self._report(X, "best")

    @by_partition
    def predict_proba(self, X: Any) -> Array:
        """(n, k) the probability that each component made each row."""
        return self._report(X, "posterior")

    @by_partition
    def score_samples(self, X: Any) -> Array:
        """(n,) the log density of the mixture at each row."""
        return self._report(X, "total")

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The mean log density of the rows of X."""
        return self._mean_score(X, sample_weight)[0]

    def bic(self, X: Any, sample_weight: Any = None) -> float:
        """The Bayesian information criterion on X; lower is better."""
        mean, n_rows = self._mean_score(X, sample_weight)
        return self._n_parameters() * math.log(n_rows) - 2 * n_rows * mean

    def aic(self, X: Any, sample_weight: Any = None) -> float:
        """The Akaike information criterion on X; lower is better."""
        mean, n_rows = self._mean_score(X, sample_weight)
        return 2 * self._n_parameters() - 2 * n_rows * mean

    def sample(self, n_samples: int = 1) -> tuple[Array, Array]:
        """(n, d) rows drawn from the mixture, ordered by component, and their (n,) components."""
        self._check_fitted()
        n_samples = checks.check_count(n_samples, "n_samples")
        random = checks.as_random(self.random_state)
        weights, means, factors = self._on_host()
        check_result_fits(8 * n_samples * means.shape[1], "The samples", "draw fewer at a time")
        counts = random.multinomial(n_samples, weights / weights.sum())
        drawn = random.standard_normal((n_samples, means.shape[1]))
        for j, part in enumerate(np.split(drawn, np.cumsum(counts[:-1]))):
            factor = factors[j % len(factors)]
            spread = (
                solve_triangular(factor, part.T, trans="T").T if factor.ndim == 2 else part / factor
            )
            part[:] = means[j] + spread
        home = Home.of(self.means_)
        return home.receive(drawn), home.receive(np.repeat(np.arange(len(counts)), counts))

    @property
    def _kind(self) -> Kind:
        return cast(Kind, checks.check_choice(self.covariance_type, "covariance_type", KINDS))

    def _as_matrix(self, X: Any) -> Matrix:
        checks.refuse_sparse(X)
        return checks.as_matrix(X)

    def _problem(self, call: Call, sample_weight: Any) -> Problem:
        (n_rows, d), kind = call.X.shape, self._kind
        k = checks.check_groups(self.n_components, "n_components", n_rows)
        if isinstance(self.reg_covar, str):
            checks.check_choice(self.reg_covar, "reg_covar", ["auto"])
        ridge = (
            None if self.reg_covar == "auto" else checks.check_amount(self.reg_covar, "reg_covar")
        )
        n_bytes = 8 * _COPIES * math.prod(covariance.kernel_shape(kind, k, d))
        check_result_fits(n_bytes, f"Estimating {kind} covariances", "use covariance_type='diag'")
        weights, _ = in_units(as_sample_weight(sample_weight, call.X))
        rows = rows_of(call.ops, call.X)
        weights = None if weights is None else rows.split(weights)
        spreads = robust_spreads(call.ops, evenly_spaced_rows(rows, weights, _SAMPLED_ROWS))
        return Problem(rows, weights, spreads, k, kind, ridge)

    def _best_of_starts(self, problem: Problem, resumes: bool) -> Run:
        max_iter = checks.check_count(self.max_iter, "max_iter", least=0)
        n_init = checks.check_count(self.n_init, "n_init")
        tol = checks.check_non_negative(self.tol, "tol")
        method = checks.check_choice(self.init_params, "init_params", STARTS)
        given = Given.checked(problem, self.weights_init, self.means_init, self.precisions_init)
        random, best = checks.as_random(self.random_state), None
        for _ in range(1 if resumes or given.is_whole else n_init):
            start = (
                self._last_fit(problem) if resumes else start_from(problem, given, method, random)
            )
            previous = self.lower_bound_ if resumes else -math.inf
            with Progress("EM iterations", max_iter, bool(self.verbose)) as progress:
                run = problem.run(start, previous, max_iter, tol, progress)
            if best is None or run.likelihood > best.likelihood + _EQUAL_LIKELIHOOD:
                best = run
        assert best is not None
        return best

    def _last_fit(self, problem: Problem) -> Estimate:
        k, kind = np.shape(self.means_)[0], self._fitted_kind
        if (k, kind) != (problem.k, problem.kind):
            raise ValueError(
                f"warm_start resumes a fit of {k} {kind} components, but n_components is "
                f"{problem.k} and covariance_type is {problem.kind!r}; set warm_start=False to "
                "start afresh."
            )
        weights, means, factors = self._on_host()
        covariances = covariance.for_kernels(
            to_host(self.covariances_), problem.kind, means.shape[1]
        )
        ops, parts = problem.rows.ops, (weights, means, covariances, factors, self._rescues)
        return Estimate(Mixture(*(move(ops, a, ops.wide) for a in parts)), 0.0, suits_float32=True)

    def _keep(self, call: Call, problem: Problem, run: Run) -> None:
        ops, mixture = call.ops, run.mixture
        fits = bool(_fits_float32(ops, mixture.covariances))
        dtype, home = (problem.rows.dtype, call.home) if fits else (ops.wide, call.home.widened())
        attributes = _attributes(ops, mixture, kind=problem.kind, dtype=dtype)
        (
            self.weights_,
            self.means_,
            self.covariances_,
            self.precisions_,
            self.precisions_cholesky_,
        ) = map(home.receive, attributes)
        self._fitted_kind: Kind = problem.kind
        self._rescues = ops.to_host(mixture.rescues)
        self.n_rescued_ = int(np.count_nonzero(self._rescues))
        self.lower_bounds_, self.lower_bound_ = run.likelihoods, run.likelihood
        self.n_iter_, self.converged_ = len(run.likelihoods), run.converged

    def _on_host(self) -> tuple[HostArray, HostArray, HostArray]:
        """Weights, means and factors in float64, checked, since users may set them."""
        kind, k, d = self._kind, np.shape(self.means_)[0], self._n_features()
        shape, axes = covariance.public_shape(kind, k, d), covariance.AXES[kind]
        factors = checks.as_parameter(
            self.precisions_cholesky_, "precisions_cholesky_", shape, axes
        )
        factors = covariance.for_kernels(factors, kind, d)
        if factors.ndim == 3 and np.tril(factors, -1).any():
            factors = covariance.upper_factors(factors @ factors.mT)
        return (
            checks.as_shares(self.weights_, "weights_", k, "n_components,"),
            checks.as_parameter(self.means_, "means_", (k, d), "n_components, n_features"),
            factors,
        )

    def _gaussians(self, ops: Backend) -> Gaussians:
        def prepare(*_: Any) -> Gaussians:
            arrays = (move(ops, array, ops.wide) for array in self._on_host())
            return covariance.gaussians_of(ops, *arrays)._replace(scratch=Scratch())

        return self._on_device(ops, "covariance_type weights_ means_ precisions_cholesky_", prepare)

    def _report(self, X: Any, report: Report) -> Array:
        with self._predicting(X) as (ops, matrix, home):
            gaussians = self._gaussians(ops)
            row_bytes = bytes_per_row(report, matrix.shape[0], gaussians.means.shape[0])
            rows = Rows(ops, matrix, result_bytes=row_bytes, once=True)
            return rows.collect(
                home,
                lambda ops, b: gaussian_scores(ops, b, gaussians, report=report, dtype=rows.dtype),
            )

    def _mean_score(self, X: Any, sample_weight: Any) -> tuple[float, float]:
        """The weighted mean log density, and the total weight."""
        with self._predicting(X, reduces=True) as (ops, matrix, _):
            gaussians, rows = self._gaussians(ops), rows_of(ops, matrix, once=True)
            weights, unit = in_units(as_sample_weight(sample_weight, matrix))

            def of_block(ops: Backend, block: Block, weights: Array | None) -> Array:
                totals = gaussian_scores(ops, block, gaussians, report="total", dtype=ops.wide)
                return _weighted_sum(ops, block, weights, totals)

            total = rows.reduce(of_block, None if weights is None else rows.split(weights))
            count = rows.n_rows if weights is None else float(sum(from_parts(np.sum, weights)))
            return float(total) / count, count * unit

    def _n_parameters(self) -> int:
        k, d = np.shape(self.means_)
        return int(k - 1 + k * d + covariance.n_free_numbers(self._kind, k, d))

    def __sklearn_is_fitted__(self) -> bool:
        """A model may also be built by setting `weights_`, `means_` and `precisions_cholesky_`."""
        return all(hasattr(self, name) for name in ("weights_", "means_", "precisions_cholesky_"))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = False
        return tags

    def _n_features(self) -> int:
        return int(np.shape(self.means_)[-1])


@step
def _fits_float32(ops: Backend, covariances: Array) -> Array:
    variances = covariance.diagonals(ops, covariances)
    # A precision can be as much larger than 1 / variance as the automatic ridge is small.
    return ops.xp.all((variances > 1e7 / _FLOAT32_RANGE) & (variances < _FLOAT32_RANGE))


@step
def _attributes(ops: Backend, mixture: Mixture, *, kind: Kind, dtype: Any) -> tuple[Array, ...]:
    covariances, factors = ops.cast(mixture.covariances, dtype), ops.cast(mixture.factors, dtype)
    if factors.ndim == 3:
        covariances, precisions = covariances / 2 + covariances.mT / 2, factors @ factors.mT
    else:
        precisions = factors * factors
    shaped = (covariance.for_users(array, kind) for array in (covariances, precisions, factors))
    return tuple(ops.cast(array, dtype) for array in (mixture.weights, mixture.means, *shaped))


@step
def _weighted_sum(ops: Backend, block: Block, weights: Array | None, values: Array) -> Array:
    return ops.xp.sum(row_weights(ops, block, weights) * values)
