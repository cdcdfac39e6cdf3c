"""`SVC` and `SVR` on a backend. The problems take few steps, since an interpreter takes each."""

import pickle
import warnings
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from tenalgos.algorithms.svm import SVC, SVR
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
from tenalgos.conformance.inputs import blobs
from tenalgos.conformance.svm_reference import as_dense, kernel_values, verdict
from tenalgos.core.backend import Backend, HostArray
from tenalgos.core.transfer import to_host


def _column(*values: float) -> HostArray:
    return np.array(values, np.float32)[:, None]


def _expect_optimal(model: Any, X: Any, y: Any, weights: Any = None, unit: float = 1) -> None:
    violation = verdict(model, X, y, weights).violation
    require(violation < 1.1 * model.tol * unit, f"A condition is violated by {violation:.3g}.")


@case(each=["rbf", "linear", "precomputed"], heavy=True)
def svc_is_optimal(ops: Backend, kind: str) -> None:
    X, y, weights = blobs(ops, 41, 7, "float32"), np.arange(41) % 3, np.arange(41) % 4 / 2
    values = kernel_values(X, X, "rbf" if kind == "precomputed" else kind, 0.1)
    X = values.astype(np.float32) if kind == "precomputed" else X
    model = SVC(kernel=kind, C=0.3, gamma=0.1, tol=0.01, decision_function_shape="ovo")
    model.set_params(backend=in_uneven_blocks(ops), class_weight={1: 2})
    model.fit(put(ops, X), put(ops, y.astype(np.int32)), weights)
    _expect_optimal(model, X, y, weights)
    decisions, support = model.decision_function(put(ops, X)), to_host(model.support_)
    expect_on_device(ops, model.support_, model.dual_coef_, model.intercept_, decisions)
    coefficients = to_host(model.dual_coef_)
    of_last_pair = np.where(y[support] > 0, coefficients[1], 0)
    expected = values[:, support] @ of_last_pair + to_host(model.intercept_)[2]
    expect_close(ops, decisions[:, 2], expected, within=1e-5, of=1)
    elsewhere = pickle.loads(pickle.dumps(model)).set_params(backend="numpy")
    expect_equal(model.predict(put(ops, X)), elsewhere.predict(X))


@case(each=["dense", "cached", "sparse"], heavy=True)
def svm_shrinks_and_caches(ops: Backend, layout: str) -> None:
    """Far more rows than a working set, of which few matter; the cache holds only some."""
    random = np.random.default_rng(0)
    X = np.zeros((1400, {"dense": 2, "cached": 200, "sparse": 400}[layout]), np.float32)
    X[:, :2] = random.normal(size=(1400, 2))
    y = X[:, 0] > 0
    X[:, 0] += np.where(y, 0.3, -0.3)
    rows = sparse.csr_array(X) if layout == "sparse" else X
    model = SVC(
        C=3, gamma=0.2, tol=0.01, cache_size=7.3 if layout == "cached" else 1.7, backend=ops
    ).fit(rows, y)
    _expect_optimal(model, X, y)
    values = kernel_values(X[:70], model.support_vectors_, "rbf", 0.2)
    expected = values @ as_dense(model.dual_coef_)[0] + model.intercept_
    expect_close(ops, model.decision_function(rows[:70]), expected, within=1e-5, of=1)


@case(heavy=True)
def svr_is_optimal(ops: Backend) -> None:
    X = blobs(ops, 30, 3)
    y, weights = np.sin(X[:, 0]) + X[:, 1], np.arange(30) % 3
    model = SVR(epsilon=0.3, tol=0.01, backend=ops).fit(X, y, weights)
    _expect_optimal(model, X, y, weights)
    values = kernel_values(X, X[model.support_], "rbf", model._gamma)
    expect_close(
        ops, model.predict(X), values @ model.dual_coef_[0] + model.intercept_, 1e-12, of=1
    )
    flat = SVR(epsilon=99, backend=ops).fit(X, y)  # which has no support vectors
    expect_close(ops, flat.predict(X), np.full(30, (y.min() + y.max()) / 2), within=1e-12, of=99)


@case(heavy=True)
def svc_rows_of_no_weight_are_deleted(ops: Backend) -> None:
    X, y = _column(0, 1, 10, 11, 20, 21), [0, 0, 1, 1, 2, 2]
    model = SVC(kernel="linear", backend=ops).fit(X, y, [0, 0, 1, 1, 1, 1])
    expect_equal(model.classes_, [1, 2])
    expect_equal(model.support_, [3, 4])
    expect_equal(model.predict(X), [1, 1, 1, 1, 2, 2])
    expect_close(ops, model.decision_function(X), (X[:, 0].astype(float) - 15.5) / 4.5, 1e-12)


@case(heavy=True)
def svc_bias_with_no_free_vector(ops: Backend) -> None:
    model = SVC(kernel="linear", C=0.1, backend=ops).fit(_column(-1, 1), [0, 1])
    expect_equal(model.intercept_, [0])
    expect_close(ops, model.coef_, [[0.2]], within=1e-15)


@case(each=["rbf", "linear"], heavy=True)
def svc_duplicates_with_opposite_labels(ops: Backend, kind: str) -> None:
    X, y = np.tile(blobs(ops, 6, 2), (2, 1)), np.arange(12) < 6
    model = SVC(kernel=kind, C=100, backend=ops).fit(X, y)
    expect_equal(model.dual_coef_, [[-100] * 6 + [100] * 6])
    expect_close(ops, model.decision_function(X), np.zeros(12), within=1e-10, of=10)


def _fit_huge_noise(ops: Backend, max_iter: int | str) -> tuple[SVC, HostArray, HostArray]:
    """Pair steps alone need hundreds of millions here."""
    random = np.random.default_rng(0)
    X, y = held(ops, random.normal(0, 1e5, (60, 2))), random.integers(0, 2, 60)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ConvergenceWarning)
        model = SVC(kernel="linear", max_iter=max_iter, backend=ops).fit(X, y)
    has_warned = any(w.category is ConvergenceWarning for w in caught)
    require(has_warned == model.fit_status_, "The warning and `fit_status_` disagree.")
    return model, X, y


@case(heavy=True)
def svc_says_when_it_is_capped(ops: Backend) -> None:
    model, _, _ = _fit_huge_noise(ops, 50)
    expect_equal([model.fit_status_, *model.n_iter_], [1, 50])


@case(heavy=True)
def svc_ends_by_default(ops: Backend) -> None:
    model, X, y = _fit_huge_noise(ops, "auto")
    expect_equal(model.fit_status_, int(not has_float64(ops)))
    if has_float64(ops):
        _expect_optimal(model, X, y)


@case(each=["rbf", "linear"], heavy=True)
def svm_units_do_not_matter(ops: Backend, kind: str) -> None:
    """The changes of unit are exact, so every fit has the same problem to solve."""
    X = np.round(16 * blobs(ops, 14, 2, "float32")) / 16
    labels, targets = np.arange(14) % 2, X[:, 0] * X[:, 1].astype(float)

    def answers(factor: float, shift: float, y_factor: float) -> HostArray:
        rows, C = (X + np.float32(shift)) * np.float32(factor), 0.25
        C /= factor**2 if kind == "linear" else 1
        svc = SVC(kernel=kind, C=C, tol=1e-4, backend=ops).fit(rows, labels)
        svr = SVR(kernel=kind, C=C * y_factor, epsilon=y_factor / 2, tol=1e-4, backend=ops)
        svr.fit(rows, (targets + shift) * y_factor)
        return np.stack([svc.decision_function(rows), svr.predict(rows) / y_factor - shift])

    extreme, shift = (2.0**70, 2.0**18) if has_float64(ops) else (2.0**20, 16)
    expected = answers(1, 0, 1)
    for units in [(extreme, shift, 1 / extreme), (1 / extreme, 0, extreme)]:
        np.testing.assert_allclose(answers(*units), expected, atol=1e-3)
