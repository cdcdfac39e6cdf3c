"""The support vector regressor."""

import math
from typing import Any, Self

import numpy as np

from tenalgos.algorithms.svm.base import KernelMachine
from tenalgos.algorithms.svm.machine import Machine
from tenalgos.algorithms.svm.solver import Problems, solve
from tenalgos.algorithms.svm.training import training_of
from tenalgos.core import checks
from tenalgos.core.backend import Array, HostArray
from tenalgos.core.estimator import by_partition
from tenalgos.core.selection import BackendLike
from tenalgos.core.targets import Regressor, as_labels, as_regression_targets
from tenalgos.core.weights import as_sample_weight, in_units


class SVR(Regressor, KernelMachine):
    """A support vector regressor. Its other parameters and its attributes are those of `SVC`.

    Args:
        epsilon: Errors up to this size cost nothing.
        tol: The largest violation of the optimality conditions that may remain, as a share of
            10 x epsilon, or of the spread of y or C x the largest kernel value if less.

    >>> model = SVR(kernel="linear", epsilon=0.5, C=10).fit([[0], [1], [2]], [0, 2, 4])
    >>> model.coef_, model.predict([[3]])
    (array([[1.5]]), array([5.]))
    """

    def __init__(
        self,
        *,
        kernel: str = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        C: float = 1.0,
        epsilon: float = 0.1,
        shrinking: bool = True,
        cache_size: float = 200,
        verbose: bool | int = False,
        max_iter: int | str = "auto",
        backend: BackendLike = None,
    ) -> None:
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.tol = tol
        self.C = C
        self.epsilon = epsilon
        self.shrinking = shrinking
        self.cache_size = cache_size
        self.verbose = verbose
        self.max_iter = max_iter
        self.backend = backend

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Rows of weight 0 count as deleted."""
        settings, epsilon = self._settings(), checks.check_amount(self.epsilon, "epsilon")
        with self._fitting(X) as call, self._progress() as progress:
            n_rows = call.X.shape[0]
            targets = as_regression_targets(as_labels(y, n_rows), n_rows).astype(np.float64)
            weights = as_sample_weight(sample_weight, call.X)
            shares, _ = in_units(weights)
            costs = (
                np.full(n_rows, float(self.C))
                if weights is None
                else self.C * weights.astype(np.float64)
            )
            rows = np.flatnonzero(costs > 0)

            # The solver works on targets about their mean, in units of about their spread.
            mean, spread = _mean_and_spread(targets[rows], None if shares is None else shares[rows])
            unit = math.ldexp(0.5, math.frexp(spread)[1])
            targets, costs = (targets[None, rows] - mean) / unit, costs[None, rows] / unit

            scale = _error_scale(unit * targets, spread, epsilon)
            request = self._request(call.X, costs * unit / scale)
            training = training_of(call.ops, call.X, shares, request)
            scale = min(scale, self.C * training.function.largest or scale)
            settings = settings._replace(tol=settings.tol * scale / unit, epsilon=epsilon / unit)
            gram, numbers = training.gram(rows)
            problems = Problems(numbers[None, :], targets, -costs, costs)
            solution = solve(call.ops, gram, problems, settings, progress)
            self._check_solution(solution)
            values, biases = (unit * a.astype(np.float64) for a in solution[:2])
            machine = Machine.of(training, rows, np.array([len(rows), 0]), values.T, biases + mean)
            self._store(call, machine)
            self.n_support_ = call.home.receive(machine.counts[:1].astype(np.int32))
            self.n_iter_ = int(solution.steps[0])
        return self

    @by_partition
    def predict(self, X: Any) -> Array:
        with self._predicting(X) as call:
            return self._decide(call, lambda ops, decisions: decisions[:, 0])


def _mean_and_spread(targets: HostArray, weights: HostArray | None) -> tuple[float, float]:
    """The spread is the standard deviation, or 1 for a constant."""
    checks.check_magnitude(np.abs(targets).max(), "y")
    mean = targets[0] + np.average(targets - targets[0], weights=weights)
    return mean, math.sqrt(np.average((targets - mean) ** 2, weights=weights)) or 1.0


def _error_scale(targets: HostArray, spread: float, epsilon: float) -> float:
    """What `tol` is a share of. The errors that matter may be far smaller than the spread."""
    typical = float(np.median(np.abs(targets - np.median(targets)))) or spread
    return min(spread, max(10 * epsilon, typical / 100))
