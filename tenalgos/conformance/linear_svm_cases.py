"""`LinearSVC` on a backend, judged by SciPy's solution of the dual."""

import warnings
from functools import cache
from typing import Any

import numpy as np
from scipy import optimize, sparse
from sklearn.exceptions import ConvergenceWarning

from tenalgos.algorithms.linear_svm import LinearSVC
from tenalgos.conformance.case import (
    case,
    expect_close,
    expect_equal,
    expect_on_device,
    has_float64,
    held,
    in_uneven_blocks,
    put,
    require,
)
from tenalgos.core.backend import Backend, HostArray
from tenalgos.core.transfer import to_host

_LOSSES = "squared_hinge", "hinge"
_N_ROWS = 90


@cache
def _examples(layout: str) -> tuple[HostArray, HostArray, HostArray]:
    """The wide rows are too wide to factor. Class 2 is only in the last block."""
    random = np.random.default_rng(0)
    y = np.where(np.arange(_N_ROWS) < 70, np.arange(_N_ROWS) % 2, 2)
    if layout == "wide":
        X = np.zeros((_N_ROWS, 520))
        X[np.arange(_N_ROWS)[:, None], random.integers(0, 30, (_N_ROWS, 4)) + 9 * y[:, None]] = 0.5
        X[5], y = 0, y // 2
    else:
        X = random.normal(size=(_N_ROWS, 5)) + random.normal(size=(3, 5))[y]
    return X.astype(np.float32), y, random.choice([0, 0.5, 2], _N_ROWS)


def _lower_bound(signed: HostArray, costs: HostArray, loss: str) -> float:
    """The dual's maximum, for rows that are multiplied by their y."""

    def negated(alpha: HostArray) -> tuple[float, HostArray]:
        slope = signed @ (alpha @ signed) + (0 if loss == "hinge" else alpha / (2 * costs))
        return alpha @ slope / 2 - alpha.sum(), slope - 1

    bounds = optimize.Bounds(0, costs if loss == "hinge" else np.inf)
    options = {"ftol": 1e-14, "gtol": 1e-9}
    return -float(
        optimize.minimize(negated, 0 * costs, jac=True, bounds=bounds, options=options).fun
    )


@case(each=["dense,hinge", "wide,squared_hinge"], heavy=True)
def linear_svc_reaches_the_minimum_on_uneven_blocks(ops: Backend, variant: str) -> None:
    layout, loss = variant.split(",")
    X, y, weights = _examples(layout)
    given = sparse.csr_array(X) if layout == "wide" else put(ops, X)
    model = LinearSVC(loss=loss, C=0.5, intercept_scaling=2, backend=in_uneven_blocks(ops))
    model.fit(given, y, weights)
    fitted = np.column_stack([to_host(model.coef_), to_host(model.intercept_) / 2])
    rows, kept = np.column_stack([X, np.full(_N_ROWS, 2)]), weights > 0
    for w, positive in zip(
        fitted.astype(float), [1] if layout == "wide" else range(3), strict=True
    ):
        signed, costs = (np.where(y == positive, 1, -1)[:, None] * rows)[kept], weights[kept] / 2
        objective = w @ w / 2 + costs @ (1 - signed @ w).clip(0) ** (1 if loss == "hinge" else 2)
        expect_close(ops, objective, _lower_bound(signed, costs, loss), within=1.1e-4)
    scores = rows @ fitted.T
    expect_close(ops, model.decision_function(given), scores.squeeze(), within=1e-6, of=1)
    expect_equal(model.predict(given), scores[:, 0] > 0 if layout == "wide" else scores.argmax(1))
    if layout == "dense":
        expect_on_device(ops, model.coef_, model.intercept_, model.predict(given))


@case(each=_LOSSES)
def linear_svc_has_no_bias_between_mirrored_rows(ops: Backend, loss: str) -> None:
    """½w² + 0.2 (1 - w)² is least at 2/7, and ½w² + 0.2 (1 - w) at 0.2."""
    model = LinearSVC(loss=loss, C=0.1, backend=ops).fit([[-1], [1]], [0, 1])
    expect_close(ops, model.coef_, [[0.2 if loss == "hinge" else 2 / 7]], within=1e-9)
    expect_close(ops, model.intercept_, [0], within=1e-9, of=1)


@case(heavy=True)
def linear_svc_forgets_a_class_of_no_weight(ops: Backend) -> None:
    X, y = np.array([[0], [1], [10], [11], [20], [21]]), np.repeat([0, 1, 2], 2)
    model = LinearSVC(backend=ops).fit(X, y, y > 0)
    without = LinearSVC(backend=ops).fit(X[2:], y[2:])
    expect_equal(model.classes_, [1, 2])
    expect_close(ops, model.decision_function(X), without.decision_function(X), within=1e-9)
    expect_equal(model.predict(X), [1, 1, 1, 1, 2, 2])


@case(each=_LOSSES, heavy=True)
def linear_svc_ends_on_huge_noise(ops: Backend, loss: str) -> None:
    """In float64 it converges. Otherwise it may warn, but must still beat the model of zeros."""
    random = np.random.default_rng(0)
    X, y = held(ops, random.normal(size=(60, 2)) * 1e5), random.choice([-1, 1], 60)
    with warnings.catch_warnings():
        warnings.simplefilter("error" if has_float64(ops) else "ignore", ConvergenceWarning)
        model: Any = LinearSVC(loss=loss, max_iter=60, backend=ops).fit(X, y)
    losses = (1 - y * model.decision_function(X)).clip(0) ** (1 if loss == "hinge" else 2)
    require(losses.sum() < 60, f"The losses add up to {losses.sum()}.")
