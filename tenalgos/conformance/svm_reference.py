"""Kernel values and the optimality conditions of support vector machines, in plain float64."""

from collections.abc import Iterator
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist

from tenalgos.core.backend import HostArray
from tenalgos.core.transfer import to_host

_CELLS = 2**22


class Verdict(NamedTuple):
    objective: float  # of the dual, summed over the pairs
    violation: float  # the worst, of any row's condition under the model's own intercept


def as_dense(values: Any) -> HostArray:
    return np.asarray(values.toarray() if sparse.issparse(values) else to_host(values), np.float64)


def kernel_values(
    left: Any, right: Any, kind: str, gamma: float, coef0: float = 0, degree: int = 3
) -> HostArray:
    left, right = as_dense(left), as_dense(right)
    if kind == "rbf":
        return np.exp(-gamma * cdist(left, right, "sqeuclidean"))  # type: ignore[no-any-return]
    products: HostArray = left @ right.T
    if kind == "linear":
        return products
    inner = gamma * products + coef0
    return np.tanh(inner) if kind == "sigmoid" else inner**degree


def verdict(model: Any, X: Any, y: Any, weights: Any = None) -> Verdict:
    """Judge a fitted SVC or SVR, ours or scikit-learn's, from its public attributes and `_gamma`.

    Raises:
        AssertionError: If the coefficients break a bound, or do not add up to zero.
    """
    X, y, support = as_dense(X), to_host(y), to_host(model.support_)
    costs = model.C * (np.ones(len(y)) if weights is None else to_host(weights))
    epsilon, objective, violation = getattr(model, "epsilon", 0), 0.0, 0.0
    for rows, values, targets, lower, upper, intercept in _problems(model, y, support, costs):
        slack = 1e-6 * np.minimum(upper - lower, np.abs(values).max())
        if np.any((values < lower - slack) | (values > upper + slack)):
            raise AssertionError("A dual coefficient is out of bounds.")
        if abs(values.sum()) > 1e-6 * np.abs(values).sum():
            raise AssertionError("The dual coefficients do not add up to zero.")
        sums = _kernel_sums(model, X, rows, values)
        objective += targets @ values - epsilon * np.abs(values).sum() - values @ sums / 2
        errors = targets - sums - intercept
        too_low = (errors - np.where(values < 0, -epsilon, epsilon))[values < upper - slack]
        too_high = (np.where(values > 0, epsilon, -epsilon) - errors)[values > lower + slack]
        violation = max(violation, too_low.max(initial=0), too_high.max(initial=0))
    return Verdict(objective, violation)


def _problems(model: Any, y: HostArray, support: HostArray, costs: HostArray) -> Iterator[Any]:
    """The rows, signed coefficients, targets, bounds and intercept of each dual."""
    intercepts = as_dense(model.intercept_)
    values = np.zeros((model.dual_coef_.shape[0], len(y)))
    values[:, support] = as_dense(model.dual_coef_)
    if not hasattr(model, "classes_"):
        yield np.arange(len(y)), values[0], y, -costs, costs, intercepts[0]
        return
    classes, factors = to_host(model.classes_), to_host(model.class_weight_)
    for intercept, (a, b) in zip(intercepts, combinations(range(len(classes)), 2), strict=True):
        rows = np.flatnonzero((y == classes[a]) | (y == classes[b]))
        in_a = y[rows] == classes[a]
        signs = np.where(in_a, 1, -1) * (-1 if len(classes) == 2 else 1)
        bounds = signs * costs[rows] * np.where(in_a, factors[a], factors[b])
        own = np.where(in_a, values[b - 1, rows], values[a, rows])
        yield rows, own, signs, np.minimum(bounds, 0), np.maximum(bounds, 0), intercept


def _kernel_sums(model: Any, X: HostArray, rows: HostArray, values: HostArray) -> HostArray:
    used, weights = rows[values != 0], values[values != 0]
    if model.kernel == "precomputed":
        return X[np.ix_(rows, used)] @ weights
    function, vectors = (model.kernel, model._gamma, model.coef0, model.degree), X[used]
    parts = np.array_split(rows, len(rows) * len(used) // _CELLS + 1)
    return np.concatenate([kernel_values(X[part], vectors, *function) @ weights for part in parts])
